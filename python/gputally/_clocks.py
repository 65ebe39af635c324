"""Takes timestamps on the host, or on a GPU's stream."""

from __future__ import annotations

import time
from typing import Any, Protocol


class Clock(Protocol):
    def can_stamp(self) -> bool:
        """Returns whether stamp() may be called now."""

    def stamp(self) -> Any:
        """Returns a stamp for this moment."""

    def milliseconds_between(self, first: Any, second: Any) -> float | None:
        """Returns None if it is too soon to say. Once it has returned a number, the first stamp is used up."""


class HostClock:
    def can_stamp(self) -> bool:
        return True

    def stamp(self) -> float:
        return time.perf_counter()

    def milliseconds_between(self, first: float, second: float) -> float:
        return (second - first) * 1000


class CudaClock:
    """The host runs ahead of a GPU, so only CUDA events tell when work was done. Nothing here waits for an event.

    Only the training thread may call it, since a query from another thread would spoil the capture of a CUDA graph.
    """

    def __init__(self, cuda: Any, device_index: int) -> None:
        self.cuda = cuda
        self.device_index = device_index
        # This is the stream that training runs on.
        self.stream = cuda.current_stream(device_index)
        self.spare_events: list[Any] = []

    def is_on_side_stream(self) -> bool:
        return bool(self.cuda.current_stream(self.device_index) != self.stream)

    def can_stamp(self) -> bool:
        return not self.cuda.is_current_stream_capturing()

    def stamp(self) -> Any:
        event = self.spare_events.pop() if self.spare_events else self.cuda.Event(enable_timing=True)
        event.record(self.stream)
        return event

    def milliseconds_between(self, first: Any, second: Any) -> float | None:
        if not second.query():
            return None
        length = float(first.elapsed_time(second))
        self.spare_events.append(first)
        return length
