"""Learns a rank's place in a pipeline."""

from __future__ import annotations


class Position:
    """A stage other than the first begins a step by waiting for the stage before it, and later sends something."""

    def __init__(self) -> None:
        # As torch.distributed.pipelining says, which needs no guess.
        self.stage: int | None = None
        self.first_sender: int | None = None
        self.waited_first = False
        self.has_sent = False

    def receive(self, sender: int | None) -> None:
        if self.first_sender is None:
            self.first_sender = sender

    def wait(self) -> None:
        if not self.has_sent and self.first_sender is not None:
            self.waited_first = True

    def send(self) -> None:
        self.has_sent = True

    def upstream(self) -> int | None:
        """Returns the rank that had the stage before this one in the current step."""
        if self.stage is None and self.waited_first and self.has_sent:
            return self.first_sender
        return None

    def end_step(self) -> None:
        self.first_sender = None
        self.waited_first = False
        self.has_sent = False
