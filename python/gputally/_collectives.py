"""Counts collectives, and times the waits for them.

It wraps the methods of process groups, which the functions of torch.distributed and FSDP go through.
"""

from __future__ import annotations

import functools
from typing import Any

from . import _state
from ._clocks import CudaClock
from ._timeline import Timeline
from ._wrap import Args, Keywords, argument, replace, wrap

# Each kind's methods, under the names that releases have given them, and the argument that is its whole buffer.
METHODS = {
    ("allreduce", 1): "allreduce allreduce_coalesced",
    ("allgather", 1): "allgather _allgather_base allgather_coalesced allgather_into_tensor_coalesced all_gather_single "
    "all_gather_single_coalesced",
    ("reducescatter", 2): "reduce_scatter _reduce_scatter_base reduce_scatter_tensor_coalesced reduce_scatter_single "
    "reduce_scatter_single_coalesced",
    ("broadcast", 1): "broadcast",
    ("alltoall", 2): "alltoall alltoall_base all_to_all_single",
    ("other", 1): "reduce gather scatter",
}


def size_of(value: Any) -> int:
    if isinstance(value, (list, tuple)):
        return sum(map(size_of, value))
    return int(value.numel() * value.element_size()) if hasattr(value, "element_size") else 0


def patch(torch: Any) -> None:
    dist = torch.distributed
    for (kind, buffer), names in METHODS.items():
        for name in names.split():
            wrap(dist.ProcessGroup, name, functools.partial(_before_collective, kind, buffer), after_wait)
    for name in ("barrier", "monitored_barrier"):
        wrap(dist.ProcessGroup, name, _before_barrier, after_wait)
    wrap(dist.ProcessGroup, "send", _before_send, after_wait)
    wrap(dist.ProcessGroup, "recv", _before_receive, after_wait)
    wrap(dist.ProcessGroup, "recv_anysource", _before_transfer, after_wait)
    wrap(torch._C._distributed_c10d.Work, "wait", before_wait, after_wait)
    wrap(torch.nn.parallel.DistributedDataParallel, "_distributed_broadcast_coalesced", _before_buffers, after_wait)
    wrap(torch.cuda.Stream, "wait_event", _before_stream_wait)

    original = dist.init_process_group

    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        _state.safely(_after_init)
        return result

    replace(dist, "init_process_group", init_process_group)


def _after_init() -> None:
    timeline = _state.start()
    if timeline is not None:
        # New groups take the names of those that were destroyed.
        timeline.channels.members.clear()


def _enter(timeline: Timeline, kind: str, buffer: Any) -> int:
    timeline.count(kind, size_of(buffer))
    clock = timeline.clock
    if not timeline.side_streams and isinstance(clock, CudaClock):
        timeline.side_streams = clock.is_on_side_stream()
    return timeline.push("wait " + kind)


def _before_collective(kind: str, buffer: int, timeline: Timeline, args: Args, keywords: Keywords) -> int:
    timeline.channels.enter_group(args[0])
    return _enter(timeline, kind, args[buffer] if len(args) > buffer else None)


def _before_barrier(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    timeline.channels.enter_group(args[0])
    return _enter(timeline, "other", None)


def _before_buffers(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    timeline.channels.enter_group(args[0].process_group)
    return _enter(timeline, "broadcast", argument(args, keywords, 1, "tensors"))


def _before_transfer(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    return _enter(timeline, "p2p", argument(args, keywords, 1, "tensors"))


def _before_send(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    timeline.channels.send(args[0], argument(args, keywords, 2, "dstRank", -1))
    timeline.position.send()
    return _before_transfer(timeline, args, keywords)


def _before_receive(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    sender = timeline.channels.receive(args[0], argument(args, keywords, 2, "srcRank", -1))
    timeline.position.receive(sender)
    return _before_transfer(timeline, args, keywords)


def before_wait(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    timeline.position.wait()
    return timeline.push("wait " + (timeline.collective or "other"))


def _before_stream_wait(timeline: Timeline, args: Args, keywords: Keywords) -> int | None:
    # FSDP runs its collectives on streams of their own, and the training stream waits for those.
    clock = timeline.clock
    if timeline.side_streams and isinstance(clock, CudaClock) and args[0] == clock.stream:
        return before_wait(timeline, args, keywords)
    return None


def after_wait(timeline: Timeline, error: BaseException | None) -> None:
    # A wrong argument is the caller's own fault, and no sign of another rank's.
    if isinstance(error, RuntimeError):
        timeline.fail(error)
