"""Makes the heartbeats, which say where the training thread is and whether it makes progress."""

from __future__ import annotations

import os
import sys
import time

from ._timeline import EXCUSED_PHASES, Line, Timeline
from ._tripwire import Tripwire

MAX_PHASE_LENGTH = 64
MAX_FRAMES = 30
# Heartbeats have the training thread's stack once that thread has made no progress for this long. The last stack
# that was sent still holds, so after that only the heartbeats of 2 seconds in every 10 repeat it.
STACK_AFTER_SECONDS = 3.0
STACK_CYCLE_SECONDS = 10
STACK_WINDOW_SECONDS = 2
# A thread with a frame in one of these is compiling.
COMPILER_PATHS = (
    "/torch/_dynamo/convert_frame.py",
    "/torch/_inductor/compile_fx.py",
    "/torch/utils/cpp_extension.py",
    "/triton/",
)
OWN_FOLDER = os.path.dirname(__file__) + os.sep


class Heartbeats:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.tripwire = Tripwire(timeline)
        # The timeline's progress at the last heartbeat, and when that last changed.
        self.last_progress = -1
        self.moved_at = time.monotonic()

    def take(self) -> Line:
        """Returns the next heartbeat. If nothing has moved since the last, it says more about where the rank is."""
        timeline = self.timeline
        now = time.monotonic()
        line: Line = {"kind": "beat", "step": timeline.step_number, "ts_ms": int(time.time() * 1000)}
        line.update(_describe_phase(timeline))
        line["collective"] = timeline.collectives_entered
        line["progress"] = timeline.progress
        if timeline.error:
            line["error"] = timeline.error

        timeline.is_stalled = timeline.progress == self.last_progress
        if timeline.is_stalled:
            self.tripwire.arm()
            line.update(_describe_stall(timeline, now - self.moved_at))
        else:
            self.last_progress = timeline.progress
            self.moved_at = now
        return line


def _describe_phase(timeline: Timeline) -> Line:
    """Returns the members of a heartbeat that say what the training thread is doing."""
    members: Line = {}
    phase = timeline.current_phase()
    innermost, _, collective = timeline.phases[-1].partition(" ")
    is_waiting = innermost == "wait"
    if is_waiting:
        members["collective_name"] = collective
        phase = f"{phase} wait" if phase in EXCUSED_PHASES else "wait"
    elif timeline.steps_ended == 0:
        phase = "starting"
    elif timeline.has_saved and phase in ("other", "eval"):
        phase = "checkpoint"
    elif timeline.is_inferring and phase in ("other", "forward"):
        phase = "inference"
    members["phase"] = phase[:MAX_PHASE_LENGTH]

    if timeline.is_in_occasional_wait() or (timeline.is_out_of_data and not is_waiting):
        members["between_steps"] = 1
    return members


def _describe_stall(timeline: Timeline, stalled_seconds: float) -> Line:
    """Returns the members of a heartbeat that are worth their cost only when there is no progress."""
    members: Line = {}
    if timeline.channels.counts:
        members["channels"] = timeline.channels.describe()

    stack = _stack_of(timeline.training_thread)
    if any(path in frame for frame in stack for path in COMPILER_PATHS):
        members["phase"] = "compile"
    overdue = stalled_seconds - STACK_AFTER_SECONDS
    if overdue >= 0 and overdue % STACK_CYCLE_SECONDS < STACK_WINDOW_SECONDS:
        members["stack"] = "\n".join(stack[-MAX_FRAMES:])
    return members


def _stack_of(thread: int) -> list[str]:
    """Returns a thread's frames with the innermost last, leaving out the hook's own."""
    frames = []
    frame = sys._current_frames().get(thread)
    while frame is not None:
        code = frame.f_code
        if not code.co_filename.startswith(OWN_FOLDER):
            frames.append(f"{code.co_filename}:{frame.f_lineno} in {code.co_name}")
        frame = frame.f_back
    frames.reverse()
    return frames
