"""Whether the hook is on in this process. It imports little, since every Python process of a run loads it."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from . import _imports

if TYPE_CHECKING:
    from ._timeline import Timeline

T = TypeVar("T")

began = time.time()
installed = broken = warned = False
# Whether torch.compile has taken collectives into a graph, where they cannot be timed.
hidden_waits = False
# None until this process is known to train.
timeline: Timeline | None = None


def warn(text: str) -> None:
    global warned
    if not warned:
        warned = True
        with contextlib.suppress(Exception):
            os.write(2, f"gputally: warning: {text}\n".encode(errors="replace"))


def safely(work: Callable[..., T], *args: Any) -> T | None:
    """Runs our own code, and turns the hook off if that fails."""
    global broken, timeline
    if broken:
        return None
    try:
        return work(*args)
    except Exception as error:
        # What a signal handler of the program raises, such as its own timeout, is not ours to keep.
        if _is_from_handler(error):
            raise
        broken, timeline = True, None
        warn(f"the hook is off, and training goes on: {error!r}")
        return None


def _signal_handlers() -> list[Any]:
    """Returns the code of the program's own."""
    import signal

    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    # A handler may be an object, as Lightning's is.
    functions = [getattr(h, "__code__", None) or getattr(type(h).__call__, "__code__", None) for h in handlers if callable(h)]
    return [code for code in functions if code is not None]


def is_in_signal_handler() -> bool:
    handlers = _signal_handlers()
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code not in handlers:
        frame = frame.f_back
    return frame is not None


def _is_from_handler(error: Exception) -> bool:
    handlers = _signal_handlers()
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_code not in handlers:
        trace = trace.tb_next
    return trace is not None


def install() -> None:
    global installed
    if installed:
        return
    installed = True
    os.register_at_fork(after_in_child=_forget)
    after_import("torch", _patch_torch)
    after_import("torch.distributed.elastic.agent.server.local_elastic_agent", _patch_launcher)


def after_import(name: str, patch: Callable[[Any], None]) -> None:
    _imports.after(name, lambda module: safely(patch, module))


def _forget() -> None:
    """A child of a rank is no rank, and shares its connection to the store."""
    global broken, timeline
    broken, timeline = broken or timeline is not None, None


def _patch_torch(torch: Any) -> None:
    from . import _torch

    _torch.patch(torch)


def _patch_launcher(module: Any) -> None:
    from . import _launcher

    _launcher.patch(module)


def start() -> Timeline | None:
    """Begins to report, if this process does not yet."""
    global timeline
    if timeline is None:
        from . import _identity, _reporter, _timeline

        install()
        torch = sys.modules.get("torch")
        if torch is not None and torch.utils.data.get_worker_info() is not None:
            return None
        started = _timeline.Timeline(torch)
        _reporter.Reporter(started, _identity.identify(torch)).start()
        timeline = started
    return timeline
