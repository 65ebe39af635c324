"""Divides the training thread's time into phases and steps."""

from __future__ import annotations

import collections
import math
import threading
import time
from typing import Any

from ._channels import Channels
from ._clocks import CudaClock, HostClock
from ._modes import Modes
from ._position import Position

# What happens within these counts as they do.
ASIDE = frozenset(("checkpoint", "eval", "compile"))
FIELDS: dict[str, tuple[str, ...]] = {
    name: (name + "_ms",) for name in ("data", "forward", "backward", "optimizer", "wait", *ASIDE)
}
FIELDS.update(
    ("wait " + kind, ("wait_ms", kind + "_ms"))
    for kind in ("allreduce", "allgather", "reducescatter", "broadcast", "alltoall", "p2p", "other")
)
MAX_MARKS = 50_000


class Timeline:
    def __init__(self, torch: Any) -> None:
        self.torch, self.clock = torch, HostClock()
        self.thread = threading.get_ident()
        # The first is the phase between those that have a start and an end.
        self.phases = ["other"]
        # A mark has the phase that starts at its stamp, and the line of any step that ends there.
        self.marks: collections.deque[tuple[Any, str, dict[str, Any] | None]] = collections.deque()
        self.marks.append((self.clock.stamp(), "other", None))
        self.times: dict[str, float] = {}
        self.counts: dict[str, Any] = {}
        self.lines: collections.deque[dict[str, Any]] = collections.deque(maxlen=100_000)
        self.step = self.steps = self.progress = self.entered = 0
        self.collective = self.error = ""
        self.device: dict[str, Any] = {}
        # What is known of the loop: that it says where steps end, and shows where forward starts.
        self.by_hand = self.shows_forward = self.side_streams = False
        self.in_backward = self.has_gradients = False
        # The bytes that DistributedDataParallel reduces in the next backward pass.
        self.reducing = 0
        # A weak reference to that model.
        self.reducer: Any = None
        self.channels = Channels()
        self.position = Position()
        self.modes = Modes()
        # How many functional collectives are being launched, one within the other.
        self.launching = 0
        # The index of the GPU that the last loss was on.
        self.loss_device: int | None = None
        # Whether a trainer has said which step this is.
        self.is_numbered = False
        # The counts of the step before, which show the collectives that every step has.
        self.last_counts: dict[str, Any] = {}
        # Whether it made no progress between the last two heartbeats.
        self.is_stalled = False
        # What has happened since training last went on.
        self.saved = False
        self.out_of_data = False
        self.inferring = False

    def is_training_thread(self) -> bool:
        # A GPU's backward pass runs on threads that Python did not make.
        return threading.get_ident() == self.thread or (self.in_backward and threading.current_thread().name.startswith("Dummy"))

    def phase(self) -> str:
        name = "other"
        for name in self.phases:
            if name in ASIDE:
                break
        return name

    def mark(self, line: dict[str, Any] | None = None, *, always: bool = False) -> None:
        self.progress += 1
        phase = self.phase()
        is_needed = always or line is not None or phase != self.marks[-1][1]
        if is_needed and len(self.marks) < MAX_MARKS and self.clock.usable():
            self.marks.append((self.clock.stamp(), phase, line))
            if line is not None or len(self.marks) % 1024 == 0:
                self.resolve()

    def push(self, name: str) -> int:
        """Returns what pop takes."""
        self.phases.append(name)
        self.mark()
        return len(self.phases) - 1

    def pop(self, depth: int) -> None:
        del self.phases[depth:]
        self.mark()

    def rest_in(self, name: str) -> None:
        self.phases[0] = name
        self.mark()

    def relabel(self, name: str) -> None:
        """Gives the phase that is under way another name, from its start."""
        stamp, old, line = self.marks[-1]
        if old == self.phases[0]:
            self.marks[-1] = (stamp, name, line)
        self.phases[0] = name

    def go_on(self) -> None:
        """Ends whatever the loop was doing between steps."""
        self.saved = self.out_of_data = self.inferring = False
        if self.phases[0] == "checkpoint":
            self.phases[0] = "other"

    def is_in_occasional_wait(self) -> bool:
        """Returns whether it waits in a kind of collective that the step before did not have, such as a barrier."""
        innermost, _, kind = self.phases[-1].partition(" ")
        return innermost == "wait" and kind + "_count" not in self.last_counts

    def resume_at(self, number: object) -> None:
        if isinstance(number, int) and not self.by_hand:
            self.step = max(self.step, number)
            self.is_numbered = True

    def count(self, kind: str, size: int) -> None:
        counts = self.counts
        self.entered, self.collective = self.entered + 1, kind
        counts[kind + "_count"] = counts.get(kind + "_count", 0) + 1
        counts[kind + "_bytes"] = counts.get(kind + "_bytes", 0) + size

    def fail(self, error: BaseException) -> None:
        self.counts["failed_collectives"] = self.counts.get("failed_collectives", 0) + 1
        self.error = f"in a collective: {type(error).__name__}: {error}"[:500]

    def end_step(self) -> None:
        line, self.counts = self.counts, {}
        line["step"], line["ts_ms"] = self.step, int(time.time() * 1000)
        upstream = self.position.upstream()
        if upstream is not None:
            line["upstream"] = upstream
        self.position.end_step()
        self.last_counts = line
        self.step += 1
        self.steps += 1
        self.error = ""
        self.has_gradients = False
        self.phases[0] = "other"
        self.go_on()
        self.mark(line)
        if not self.device and self.torch is not None and self.torch.cuda.is_initialized():
            self.use_cuda(self.torch.cuda)

    def end_by_hand(self, number: int | None, tokens: float | None, custom: dict[str, float]) -> None:
        ended_already = not self.by_hand and self.steps > 0 and not self.has_gradients
        self.by_hand, self.thread = True, threading.get_ident()
        if isinstance(number, int) and number >= 0:
            self.step = max(self.step, number + ended_already)
        if ended_already:
            return
        if _is_number(tokens):
            self.counts["tokens"] = tokens
        if custom:
            self.counts["custom"] = {name: value for name, value in custom.items() if _is_number(value)}
        self.end_step()

    def find_device(self, cuda: Any) -> int | None:
        """The current device may be one that the model is not on, and to time it would take memory there."""
        if self.loss_device is not None:
            return self.loss_device
        fullest: int = max(range(cuda.device_count()), key=cuda.memory_allocated)
        return fullest if cuda.memory_allocated(fullest) > 0 else None

    def use_cuda(self, cuda: Any) -> None:
        index = self.find_device(cuda)
        if index is None or cuda.is_current_stream_capturing():
            return
        card = cuda.get_device_properties(index)
        self.device = {"index": index, "model": card.name, "total": card.total_memory, "uuid": getattr(card, "uuid", "")}
        self.clock = CudaClock(cuda, index)
        self.marks = collections.deque([(self.clock.stamp(), self.phase(), None)])

    def resolve(self) -> None:
        """Adds up the phases that are over, as far as the clock can tell."""
        marks = self.marks
        while len(marks) > 1:
            length = self.clock.between(marks[0][0], marks[1][0])
            if length is None:
                return
            times = self.times
            for field in ("step_ms", *FIELDS.get(marks.popleft()[1], ())):
                times[field] = times.get(field, 0) + length
            line = marks[0][2]
            if line is not None:
                self.lines.append({"wait_ms": 0, **line, **times})
                self.times = {}


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and math.isfinite(value)
