"""Learns a rank's place in a pipeline."""

from __future__ import annotations


class PipelinePosition:
    """Recognises a stage after the first: it begins a step by waiting for the stage before it, and later sends."""

    def __init__(self) -> None:
        # The stage according to torch.distributed.pipelining. If that is known, nothing has to be inferred.
        self.stage: int | None = None
        # The rest is about the current step.
        self.first_sender: int | None = None
        self.waited_before_sending = False
        self.has_sent = False

    def note_receive(self, sender: int | None) -> None:
        if self.first_sender is None:
            self.first_sender = sender

    def note_wait(self) -> None:
        if not self.has_sent and self.first_sender is not None:
            self.waited_before_sending = True

    def note_send(self) -> None:
        self.has_sent = True

    def upstream(self) -> int | None:
        """Returns the rank that had the stage before this one in the current step, if that has to be inferred."""
        if self.stage is None and self.waited_before_sending and self.has_sent:
            return self.first_sender
        return None

    def end_step(self) -> None:
        self.first_sender = None
        self.waited_before_sending = False
        self.has_sent = False
