"""Counts collectives, and times the waits for them.

It wraps the methods of process groups, which the functions of torch.distributed and FSDP go through.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from . import _session, _state
from ._clocks import CudaClock
from ._timeline import Timeline
from ._wrap import Args, Keywords, argument, replace, wrap


class Methods(NamedTuple):
    """The methods of ProcessGroup for one kind of collective."""

    kind: str
    # The position of the argument that is the whole buffer, counting self as 0.
    buffer_position: int
    # These are the names that any release of PyTorch has given them.
    names: tuple[str, ...]


METHODS = (
    Methods("allreduce", 1, ("allreduce", "allreduce_coalesced")),
    Methods("allgather", 1, ("allgather", "_allgather_base", "allgather_coalesced", "allgather_into_tensor_coalesced")),
    Methods("allgather", 1, ("all_gather_single", "all_gather_single_coalesced")),
    Methods("reducescatter", 2, ("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_tensor_coalesced")),
    Methods("reducescatter", 2, ("reduce_scatter_single", "reduce_scatter_single_coalesced")),
    Methods("broadcast", 1, ("broadcast",)),
    Methods("alltoall", 2, ("alltoall", "alltoall_base", "all_to_all_single")),
    Methods("other", 1, ("reduce", "gather", "scatter")),
)


def patch(torch: Any) -> None:
    process_group = torch.distributed.ProcessGroup
    for methods in METHODS:
        before = functools.partial(_before_collective, methods.kind, methods.buffer_position)
        for name in methods.names:
            wrap(process_group, name, before, after_wait)
    wrap(process_group, "barrier", _before_barrier, after_wait)
    wrap(process_group, "monitored_barrier", _before_barrier, after_wait)
    wrap(process_group, "send", _before_send, after_wait)
    wrap(process_group, "recv", _before_receive, after_wait)
    wrap(process_group, "recv_anysource", _before_point_to_point, after_wait)

    ddp = torch.nn.parallel.DistributedDataParallel
    wrap(torch._C._distributed_c10d.Work, "wait", before_wait, after_wait)
    wrap(ddp, "_distributed_broadcast_coalesced", _before_ddp_broadcast, after_wait)
    wrap(torch.cuda.Stream, "wait_event", _before_stream_wait)
    _patch_init(torch.distributed)


def bytes_of(value: Any) -> int:
    """Returns the size of a tensor or of nested lists of tensors, and 0 for anything else."""
    if isinstance(value, (list, tuple)):
        return sum(map(bytes_of, value))
    if hasattr(value, "element_size"):
        return int(value.numel() * value.element_size())
    return 0


def before_wait(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    """Enters a wait for a collective that was launched earlier, which is taken to be the last one."""
    timeline.position.note_wait()
    return timeline.push("wait " + (timeline.last_collective or "other"))


def after_wait(timeline: Timeline, error: BaseException | None) -> None:
    # Any other error, such as a TypeError, is the caller's own fault and says nothing of the other ranks.
    if isinstance(error, RuntimeError):
        timeline.count_failed_collective(error)


def _patch_init(distributed: Any) -> None:
    original = distributed.init_process_group

    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        _state.safely(_after_init)
        return result

    replace(distributed, "init_process_group", init_process_group)


def _after_init() -> None:
    timeline = _session.start()
    if timeline is not None:
        # New groups take the names of those that were destroyed.
        timeline.channels.members.clear()


def _enter(timeline: Timeline, kind: str, buffer: Any) -> int:
    """Counts a collective, and enters the wait for it."""
    timeline.count_collective(kind, bytes_of(buffer))
    clock = timeline.clock
    if not timeline.uses_side_streams and isinstance(clock, CudaClock):
        timeline.uses_side_streams = clock.is_on_side_stream()
    return timeline.push("wait " + kind)


def _before_collective(kind: str, buffer_position: int, timeline: Timeline, args: Args, keywords: Keywords) -> int:
    group = args[0]
    buffer = args[buffer_position] if len(args) > buffer_position else None
    timeline.channels.count_collective(group)
    return _enter(timeline, kind, buffer)


def _before_barrier(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    group = args[0]
    timeline.channels.count_collective(group)
    return _enter(timeline, "other", None)


def _before_ddp_broadcast(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    """DistributedDataParallel broadcasts a model's buffers from C++, past the wrappers of the group's methods."""
    model = args[0]
    timeline.channels.count_collective(model.process_group)
    return _enter(timeline, "broadcast", argument(args, keywords, 1, "tensors"))


def _before_point_to_point(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    return _enter(timeline, "p2p", argument(args, keywords, 1, "tensors"))


def _before_send(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    group = args[0]
    timeline.channels.count_send(group, argument(args, keywords, 2, "dstRank", -1))
    timeline.position.note_send()
    return _before_point_to_point(timeline, args, keywords)


def _before_receive(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    group = args[0]
    sender = timeline.channels.count_receive(group, argument(args, keywords, 2, "srcRank", -1))
    timeline.position.note_receive(sender)
    return _before_point_to_point(timeline, args, keywords)


def _before_stream_wait(timeline: Timeline, args: Args, keywords: Keywords) -> int | None:
    """FSDP runs its collectives on streams of their own, and the training stream waits for those."""
    clock = timeline.clock
    if timeline.uses_side_streams and isinstance(clock, CudaClock) and args[0] == clock.stream:
        return before_wait(timeline, args, keywords)
    return None
