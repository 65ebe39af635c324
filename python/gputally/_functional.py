"""Counts the functional collectives that DTensor uses, and notices those that torch.compile takes into a graph.

They reach the process group from C++, so the wrappers of its methods never see them.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, NamedTuple

from . import _collectives, _state
from ._timeline import Timeline
from ._wrap import Args, Keywords, argument, replace, wrap

FUNCTIONAL_MODULE = "torch.distributed._functional_collectives"


class Functions(NamedTuple):
    """Some functions of FUNCTIONAL_MODULE that launch one kind of collective."""

    kind: str
    # The position of their argument `group`.
    group_position: int
    # These are the names that any release of PyTorch has given them.
    names: tuple[str, ...]


FUNCTIONS = (
    Functions("allreduce", 2, ("all_reduce", "all_reduce_coalesced")),
    Functions("allgather", 2, ("all_gather_single", "all_gather_tensor")),
    Functions("allgather", 1, ("all_gather_single_coalesced", "all_gather_into_tensor_coalesced")),
    Functions("reducescatter", 3, ("reduce_scatter_single", "reduce_scatter_tensor")),
    Functions("reducescatter", 3, ("reduce_scatter_single_coalesced", "reduce_scatter_tensor_coalesced")),
    Functions("broadcast", 2, ("broadcast",)),
    Functions("alltoall", 3, ("all_to_all_single",)),
)


def patch() -> None:
    _state.safely_after_import(FUNCTIONAL_MODULE, _patch_functions)
    _state.safely_after_import("torch.distributed.tensor._collective_utils", _patch_resharding)
    _state.safely_after_import("torch._dynamo.output_graph", _patch_compiler)


def _patch_functions(module: Any) -> None:
    for functions in FUNCTIONS:
        before = functools.partial(_before_launch, functions.kind, functions.group_position)
        for name in functions.names:
            wrap(module, name, before, _after_launch)
    wrap(module, "wait_tensor", _before_wait, _collectives.after_wait)


def _patch_resharding(module: Any) -> None:
    wrap(module, "shard_dim_alltoall", _before_resharding, _after_launch)


def _before_launch(kind: str, group_position: int, timeline: Timeline, args: Args, keywords: Keywords) -> None:
    buffer = argument(args, keywords, 0, "self")
    group = argument(args, keywords, group_position, "group")
    _count_launch(timeline, kind, buffer, group)


def _before_resharding(timeline: Timeline, args: Args, keywords: Keywords) -> int | None:
    buffer = argument(args, keywords, 0, "input")
    group = (argument(args, keywords, 3, "mesh"), argument(args, keywords, 4, "mesh_dim"))
    _count_launch(timeline, "alltoall", buffer, group)
    # Unlike the other functions, this one waits for its own result.
    return _before_wait(timeline, args, keywords)


def _count_launch(timeline: Timeline, kind: str, buffer: Any, group: Any) -> None:
    # One of these functions may call another, and only the outermost counts.
    timeline.launch_depth += 1
    if timeline.launch_depth > 1 or _is_tracing():
        return

    size = _collectives.bytes_of(buffer)
    # A group may be given as a list of ranks. Looking that up could make a new group, which would change the run.
    if not isinstance(group, list):
        process_group = _resolve_group(group)
        timeline.channels.count_collective(process_group)
        if kind == "allgather" and process_group is not None:
            size *= process_group.size()  # The whole buffer is the output, which has a part from each rank.
    timeline.count_collective(kind, size)


def _after_launch(timeline: Timeline, error: BaseException | None) -> None:
    timeline.launch_depth -= 1


def _before_wait(timeline: Timeline, args: Args, keywords: Keywords) -> int | None:
    if _is_tracing():
        return None
    return _collectives.before_wait(timeline, args, keywords)


def _is_tracing() -> bool:
    return bool(sys.modules[FUNCTIONAL_MODULE]._are_we_tracing())


def _resolve_group(group: Any) -> Any:
    """Returns the process group that an argument names, or None for a bad one, which the call itself will refuse."""
    try:
        name = sys.modules[FUNCTIONAL_MODULE]._resolve_group_name(group)
        return sys.modules["torch.distributed.distributed_c10d"]._resolve_process_group(name)
    except Exception:
        return None


def _patch_compiler(module: Any) -> None:
    original = module.OutputGraph.call_user_compiler

    def call_user_compiler(self: Any, *args: Any, **kwargs: Any) -> Any:
        _state.safely(_look_for_hidden_waits, argument(args, kwargs, 0, "gm"))
        return original(self, *args, **kwargs)

    replace(module.OutputGraph, "call_user_compiler", call_user_compiler)


def _look_for_hidden_waits(graph_module: Any) -> None:
    # A block with activation checkpointing is a graph within the graph.
    for module in graph_module.modules():
        graph = getattr(module, "graph", None)
        if any(_may_communicate(node) for node in getattr(graph, "nodes", ())):
            _state.has_hidden_waits = True


def _may_communicate(node: Any) -> bool:
    if "c10d_functional" in str(node.target):
        return True
    # An operation on a DTensor gets its collectives at a later stage of compilation.
    return type(node.meta.get("example_value")).__name__ == "DTensor"
