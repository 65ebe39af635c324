"""Counts the functional collectives that DTensor uses, and notices those that torch.compile takes into a graph.

They reach the process group from C++, so the wrappers of its methods never see them.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from . import _collectives, _state
from ._timeline import Timeline
from ._wrap import Args, Keywords, argument, replace, wrap

MODULE = "torch.distributed._functional_collectives"

# Each kind's functions, under the names that releases have given them, and the position of their argument `group`.
FUNCTIONS = {
    ("allreduce", 2): "all_reduce all_reduce_coalesced",
    ("allgather", 2): "all_gather_single all_gather_tensor",
    ("allgather", 1): "all_gather_single_coalesced all_gather_into_tensor_coalesced",
    ("reducescatter", 3): "reduce_scatter_single reduce_scatter_tensor reduce_scatter_single_coalesced "
    "reduce_scatter_tensor_coalesced",
    ("broadcast", 2): "broadcast",
    ("alltoall", 3): "all_to_all_single",
}


def patch() -> None:
    _state.after_import(MODULE, _patch_functions)
    _state.after_import("torch.distributed.tensor._collective_utils", _patch_resharding)
    _state.after_import("torch._dynamo.output_graph", _patch_compiler)


def _patch_functions(module: Any) -> None:
    for (kind, position), names in FUNCTIONS.items():
        for name in names.split():
            wrap(module, name, functools.partial(_before_launch, kind, position), _after_launch)
    wrap(module, "wait_tensor", _before_wait, _collectives.after_wait)


def _patch_resharding(module: Any) -> None:
    wrap(module, "shard_dim_alltoall", _before_resharding, _after_launch)


def _is_tracing() -> bool:
    return bool(sys.modules[MODULE]._are_we_tracing())


def _launch(timeline: Timeline, kind: str, buffer: Any, group: Any) -> None:
    # One of these functions may call another.
    timeline.launching += 1
    if timeline.launching > 1 or _is_tracing():
        return
    size = _collectives.size_of(buffer)
    # Looking up a list of ranks could make a new group.
    if not isinstance(group, list):
        group = _process_group(group)
        timeline.channels.enter_group(group)
        if kind == "allgather" and group is not None:
            size *= group.size()
    timeline.count(kind, size)


def _process_group(group: Any) -> Any:
    """Returns None for what is no group, which the function itself will refuse."""
    try:
        name = sys.modules[MODULE]._resolve_group_name(group)
        return sys.modules["torch.distributed.distributed_c10d"]._resolve_process_group(name)
    except Exception:
        return None


def _before_launch(kind: str, position: int, timeline: Timeline, args: Args, keywords: Keywords) -> None:
    _launch(timeline, kind, argument(args, keywords, 0, "self"), argument(args, keywords, position, "group"))


def _before_resharding(timeline: Timeline, args: Args, keywords: Keywords) -> int | None:
    group = (argument(args, keywords, 3, "mesh"), argument(args, keywords, 4, "mesh_dim"))
    _launch(timeline, "alltoall", argument(args, keywords, 0, "input"), group)
    # Unlike the others, it waits for its own result.
    return _before_wait(timeline, args, keywords)


def _after_launch(timeline: Timeline, error: BaseException | None) -> None:
    timeline.launching -= 1


def _before_wait(timeline: Timeline, args: Args, keywords: Keywords) -> int | None:
    return None if _is_tracing() else _collectives.before_wait(timeline, args, keywords)


def _patch_compiler(module: Any) -> None:
    original = module.OutputGraph.call_user_compiler

    def call_user_compiler(self: Any, *args: Any, **kwargs: Any) -> Any:
        _state.safely(_inspect_graph, argument(args, kwargs, 0, "gm"))
        return original(self, *args, **kwargs)

    replace(module.OutputGraph, "call_user_compiler", call_user_compiler)


def _inspect_graph(graph_module: Any) -> None:
    # A checkpointed block is a graph within the graph.
    for module in graph_module.modules():
        if any(map(_may_communicate, getattr(getattr(module, "graph", None), "nodes", ()))):
            _state.hidden_waits = True


def _may_communicate(node: Any) -> bool:
    # An operation on a DTensor gets its collectives at a later stage of compilation.
    return "c10d_functional" in str(node.target) or type(node.meta.get("example_value")).__name__ == "DTensor"
