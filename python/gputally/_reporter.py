"""Writes a timeline's steps and heartbeats, from threads of its own."""

from __future__ import annotations

import atexit
import contextlib
import json
import multiprocessing.util
import os
import sys
import threading
import time
import urllib.parse
from typing import Any

from . import _outputs, _state
from ._readings import Readings
from ._timeline import ASIDE, Timeline
from ._tripwire import Tripwire

PERIOD = 1.0
# Steps are written this many times in a period, since a rank that is killed loses those that wait.
WRITES = 3
# A heartbeat has the training thread's stack once that has made no progress for this long.
STACK_AFTER = 3.0
EXIT_SECONDS = 2.0
COMPILERS = ("/torch/_dynamo/convert_frame.py", "/torch/_inductor/compile_fx.py", "/torch/utils/cpp_extension.py", "/triton/")
ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
OWN_FOLDER = os.path.dirname(__file__) + os.sep


def encode(line: dict[str, Any]) -> bytes:
    rounded = {key: round(value, 3) if type(value) is float else value for key, value in line.items()}
    return ENCODER.encode(rounded).encode() + b"\n"


def stack_of(thread: int) -> list[str]:
    frames, frame = [], sys._current_frames().get(thread)
    while frame is not None:
        if not frame.f_code.co_filename.startswith(OWN_FOLDER):
            frames.append(f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}")
        frame = frame.f_back
    return frames[::-1]


class Reporter:
    def __init__(self, timeline: Timeline, identity: dict[str, Any]) -> None:
        self.timeline, self.identity, self.readings = timeline, identity, Readings()
        self.tripwire = Tripwire(timeline)
        self.pid, self.lock = os.getpid(), threading.Lock()
        # The steps of an exit, in order.
        self.ended, self.written, self.sent = threading.Event(), threading.Event(), threading.Event()
        self.progress, self.moved = -1, time.monotonic()
        out, server = os.environ.get("GPUTALLY_OUT", ""), os.environ.get("GPUTALLY_SERVER", "")
        if not out and not server:
            out = os.path.join("gputally-runs", urllib.parse.quote(identity["run"], safe=""))
        self.path = out and os.path.abspath(os.path.join(out, f"rank{identity['rank']}{_outputs.file_ending(self.pid)}"))
        self.poster = _outputs.Poster(server, speaks=os.environ.get("LOCAL_RANK", "0") == "0") if server else None

    def start(self) -> None:
        if self.path:
            with contextlib.suppress(OSError):  # writing says why
                os.makedirs(os.path.dirname(self.path), exist_ok=True)
        self.write([{"kind": "beat", "step": 0, "phase": "starting", "ts_ms": int(_state.began * 1000)}])
        for loop in (self.keep_reporting, self.keep_sending):
            threading.Thread(target=_state.safely, args=(loop,), name="gputally", daemon=True).start()
        atexit.register(_state.safely, self.finish)
        # A child of multiprocessing leaves without atexit.
        if multiprocessing.parent_process() is not None:
            multiprocessing.util.Finalize(None, _state.safely, (self.finish,), exitpriority=0)

    def keep_reporting(self) -> None:
        turn = 0
        while not self.ended.wait(PERIOD / WRITES) and not _state.broken:
            with self.lock:
                turn += 1
                if not self.ended.is_set():
                    self.write(self.steps() if turn % WRITES else [*self.steps(), self.beat()])

    def keep_sending(self) -> None:
        period, last = PERIOD if self.identity["world"] <= 256 else 3 * PERIOD, False
        try:
            while self.poster is not None and not last:
                last = self.written.wait(period)
                self.poster.flush()
        finally:
            self.sent.set()

    def write(self, lines: list[dict[str, Any]]) -> None:
        if not lines:
            return
        device = self.timeline.device
        if device and "model" not in self.identity:
            self.identity.update(model=device["model"], gpu=f"GPU-{device['uuid']}" if device["uuid"] else str(device["index"]))
        stage = self.timeline.position.stage
        if stage is not None and not os.environ.get("GPUTALLY_STAGE"):
            self.identity["stage"] = stage
        if _state.hidden_waits:
            self.identity["hidden_waits"] = 1
        text = b"".join(encode({**self.identity, **line}) for line in lines)
        if self.poster is not None:
            self.poster.add(text)
        if self.path:
            try:
                _outputs.append(self.path, text)
            except OSError as error:
                _state.warn(f"steps cannot be written, and training goes on: {error}")

    def steps(self) -> list[dict[str, Any]]:
        lines = [self.timeline.lines.popleft() for _ in range(len(self.timeline.lines))]
        if lines and (self.ended.is_set() or self.readings.age() >= PERIOD * 0.9):
            lines[-1].update(self.readings.take(self.timeline))
        return lines

    def whereabouts(self) -> dict[str, Any]:
        """Returns the members of a heartbeat that say what the training thread is doing."""
        timeline = self.timeline
        members: dict[str, Any] = {}
        phase = timeline.phase()
        innermost, _, collective = timeline.phases[-1].partition(" ")
        if innermost == "wait":
            members["collective_name"] = collective
            phase = phase + " wait" if phase in ASIDE else "wait"
        elif timeline.steps == 0:
            phase = "starting"
        elif timeline.saved and phase in ("other", "eval"):
            phase = "checkpoint"
        elif timeline.inferring and phase in ("other", "forward"):
            phase = "inference"
        members["phase"] = phase[:64]
        if timeline.is_in_occasional_wait() or (timeline.out_of_data and innermost != "wait"):
            members["between_steps"] = 1
        return members

    def beat(self) -> dict[str, Any]:
        timeline, now = self.timeline, time.monotonic()
        line = {"kind": "beat", "step": timeline.step, "ts_ms": int(time.time() * 1000), **self.whereabouts()}
        line.update(collective=timeline.entered, progress=timeline.progress)
        if timeline.error:
            line["error"] = timeline.error
        timeline.is_stalled = timeline.progress == self.progress
        if not timeline.is_stalled:
            self.progress, self.moved = timeline.progress, now
            return line
        self.tripwire.set()
        if timeline.channels.counts:
            line["channels"] = timeline.channels.describe()
        stack = stack_of(timeline.thread)
        if any(part in frame for frame in stack for part in COMPILERS):
            line["phase"] = "compile"
        # Sending it now and then is enough, since the last one stands.
        if now - self.moved >= STACK_AFTER and int(now - self.moved - STACK_AFTER) % 10 < 2:
            line["stack"] = "\n".join(stack[-30:])
        return line

    def finish(self) -> None:
        if os.getpid() != self.pid or self.ended.is_set():
            return
        self.ended.set()
        timeline, error = self.timeline, getattr(sys, "last_value", None)
        line: dict[str, Any] = {"kind": "exit", "step": timeline.step, "ts_ms": int(time.time() * 1000)}
        if error is not None or timeline.error:
            line["error"] = timeline.error or f"{type(error).__name__}: {error}"[:500]
            if "out of memory" in line["error"].lower():
                line["ooms"] = 1
        # After a fault of the GPU its events cannot be read, and the exit is worth more than they are.
        with contextlib.suppress(Exception):
            timeline.resolve()
        with self.lock:
            self.write([*self.steps(), line])
        self.written.set()
        self.sent.wait(EXIT_SECONDS)
