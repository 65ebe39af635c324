"""Stamps moments on the host, or on a GPU's stream."""

from __future__ import annotations

import time
from typing import Any


class HostClock:
    def usable(self) -> bool:
        return True

    def stamp(self) -> Any:
        return time.perf_counter()

    def between(self, first: Any, second: Any) -> float | None:
        """Returns milliseconds, or None if it is too soon to say. It uses the first stamp up."""
        return float(second - first) * 1000


class CudaClock(HostClock):
    """The host runs ahead of a GPU, so only events tell when work was done. Nothing here waits for one.

    Only the training thread calls it: a query from another would spoil the capture of a CUDA graph.
    """

    def __init__(self, cuda: Any, index: int) -> None:
        self.cuda = cuda
        self.index = index
        self.stream = cuda.current_stream(index)
        self.spare: list[Any] = []

    def is_on_side_stream(self) -> bool:
        return bool(self.cuda.current_stream(self.index) != self.stream)

    def usable(self) -> bool:
        return not self.cuda.is_current_stream_capturing()

    def stamp(self) -> Any:
        event = self.spare.pop() if self.spare else self.cuda.Event(enable_timing=True)
        event.record(self.stream)
        return event

    def between(self, first: Any, second: Any) -> float | None:
        if not second.query():
            return None
        length = float(first.elapsed_time(second))
        self.spare.append(first)
        return length
