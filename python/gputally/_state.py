"""Holds the hook's state in this process, and turns the hook off when its own code fails."""

from __future__ import annotations

import contextlib
import os
import sys
import time
import types
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from . import _imports

if TYPE_CHECKING:
    from ._timeline import Timeline

T = TypeVar("T")

# This stands for the start of the process, which loads the hook before anything else.
loaded_at = time.time()
is_off = False
has_warned = False
# Whether torch.compile has taken collectives into a graph, where they cannot be timed.
has_hidden_waits = False
# This is None until the process is known to train, and again once the hook is off.
timeline: Timeline | None = None


def safely(work: Callable[..., T], *args: Any) -> T | None:
    """Runs our own code, and turns the hook off if that fails. Once the hook is off, it runs nothing."""
    if is_off:
        return None
    try:
        return work(*args)
    except Exception as error:
        # A signal handler of the program may raise within our code, as for a timeout. The program must get that.
        if _is_from_signal_handler(error):
            raise
        turn_off()
        warn(f"the hook is off, and training goes on: {error!r}")
        return None


def safely_after_import(module_name: str, patch: Callable[[Any], None]) -> None:
    """Calls patch with a module as soon as the program has imported it."""
    _imports.call_after_import(module_name, lambda module: safely(patch, module))


def turn_off() -> None:
    global is_off, timeline
    is_off = True
    timeline = None


def warn(text: str) -> None:
    """Prints the process's first warning, and no later one."""
    global has_warned
    if has_warned:
        return
    has_warned = True
    with contextlib.suppress(Exception):
        os.write(2, f"gputally: warning: {text}\n".encode(errors="replace"))


def is_in_signal_handler() -> bool:
    """Returns whether one of the program's signal handlers is among the callers."""
    handlers = _signal_handler_codes()
    frame: types.FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code in handlers:
            return True
        frame = frame.f_back
    return False


def _is_from_signal_handler(error: Exception) -> bool:
    handlers = _signal_handler_codes()
    trace = error.__traceback__
    while trace is not None:
        if trace.tb_frame.f_code in handlers:
            return True
        trace = trace.tb_next
    return False


def _signal_handler_codes() -> list[types.CodeType]:
    """Returns the code of each signal handler that is written in Python."""
    import signal  # Most processes never need it.

    codes = []
    for number in signal.valid_signals():
        handler = signal.getsignal(number)
        if not callable(handler):
            continue
        # A handler may be an object with __call__, as Lightning's is.
        code = getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)
        if code is not None:
            codes.append(code)
    return codes
