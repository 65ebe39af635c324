"""Counts collectives, and times the waits for them.

It wraps the methods of process groups, which every way of calling one goes through: the functions of
torch.distributed under any name, and FSDP. torch.compile replaces those functions, and never gets this far.
"""

from __future__ import annotations

import functools
from typing import Any

from . import _state
from ._clocks import CudaClock
from ._timeline import Timeline
from ._wrap import replace, wrap

# Each kind's methods, under the names that releases have given them, and the argument that is its whole buffer.
METHODS = {
    ("allreduce", 1): "allreduce allreduce_coalesced",
    ("allgather", 1): "allgather _allgather_base allgather_coalesced allgather_into_tensor_coalesced all_gather_single "
    "all_gather_single_coalesced",
    ("reducescatter", 2): "reduce_scatter _reduce_scatter_base reduce_scatter_tensor_coalesced reduce_scatter_single "
    "reduce_scatter_single_coalesced",
    ("broadcast", 1): "broadcast",
    ("alltoall", 2): "alltoall alltoall_base all_to_all_single",
    ("p2p", 1): "send recv recv_anysource",
    ("other", 1): "reduce gather scatter barrier monitored_barrier",
}


def size_of(value: Any) -> int:
    if isinstance(value, (list, tuple)):
        return sum(map(size_of, value))
    return int(value.numel() * value.element_size()) if hasattr(value, "element_size") else 0


def patch(torch: Any) -> None:
    dist = torch.distributed
    for (kind, buffer), names in METHODS.items():
        for name in names.split():
            wrap(dist.ProcessGroup, name, functools.partial(_before_collective, kind, buffer), _after_wait)
    wrap(torch._C._distributed_c10d.Work, "wait", _before_wait, _after_wait)
    ddp = torch.nn.parallel.DistributedDataParallel
    wrap(ddp, "_distributed_broadcast_coalesced", functools.partial(_before_collective, "broadcast", 1), _after_wait)
    wrap(torch.cuda.Stream, "wait_event", _before_stream_wait)

    original = dist.init_process_group

    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        _state.safely(_state.start)
        return result

    replace(dist, "init_process_group", init_process_group)


def _before_collective(kind: str, buffer: int, timeline: Timeline, args: tuple[Any, ...], keywords: dict[str, Any]) -> int:
    timeline.count(kind, size_of(args[buffer]) if len(args) > buffer else 0)
    clock = timeline.clock
    if not timeline.side_streams and isinstance(clock, CudaClock):
        timeline.side_streams = clock.cuda.current_stream() != clock.stream
    return timeline.push("wait " + kind)


def _before_wait(timeline: Timeline, args: tuple[Any, ...], keywords: dict[str, Any]) -> int:
    return timeline.push("wait " + (timeline.collective or "other"))


def _before_stream_wait(timeline: Timeline, args: tuple[Any, ...], keywords: dict[str, Any]) -> int | None:
    # FSDP runs its collectives on streams of their own, and the training stream waits for those.
    clock = timeline.clock
    if timeline.side_streams and isinstance(clock, CudaClock) and args[0] == clock.stream:
        return _before_wait(timeline, args, keywords)
    return None


def _after_wait(timeline: Timeline, error: BaseException | None) -> None:
    # A wrong argument is the caller's own fault, and no sign of another rank's.
    if isinstance(error, RuntimeError):
        timeline.fail(error)
