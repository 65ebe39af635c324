"""Times the steps of a PyTorch run, for gputally to say why it is slow or stuck.

`gputally run` loads this into a program that knows nothing of it. Elsewhere, call `install()`.
A step ends with the optimizer's; a loop that has none, or several, calls `step()` itself.
Nothing here raises: a failure turns the hook off, with one warning.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from . import _state

__all__ = ["checkpoint", "install", "phase", "step"]


def install() -> None:
    """Hooks PyTorch, now or when it is imported. Steps go to GPUTALLY_OUT and GPUTALLY_SERVER."""
    _state.safely(_state.install)


def step(number: int | None = None, *, tokens: float | None = None, **custom: float) -> None:
    """Ends a step. From the first call on, the optimizer no longer does.

    `number` carries on from a checkpoint, and `tokens` is the whole run's count so far. Values must be plain
    numbers, since reading a tensor would wait for the GPU.
    """
    timeline = _state.safely(_state.start)
    if timeline is not None:
        _state.safely(timeline.end_by_hand, number, tokens, custom)


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    """Counts a block as data, forward, backward, optimizer, wait, checkpoint, eval or compile.

    The last three may take long without being called a hang. Any other name shows in a hang's verdict.
    """
    timeline = _state.safely(_state.start)
    depth = None if timeline is None else _state.safely(timeline.push, str(name))
    try:
        yield
    finally:
        if timeline is not None and depth is not None:
            _state.safely(timeline.pop, depth)


def checkpoint() -> contextlib.AbstractContextManager[None]:
    """Marks a block that saves a checkpoint other than by torch.save or torch.distributed.checkpoint."""
    return phase("checkpoint")
