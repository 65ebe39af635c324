"""Starts to record and report, once a process shows that it trains."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from . import _state

if TYPE_CHECKING:
    from ._timeline import Timeline


def start() -> Timeline | None:
    """Returns the process's timeline, which the first call creates. A worker of a data loader gets none."""
    if _state.timeline is not None:
        return _state.timeline

    # These are slow to import, and a process that does not train never needs them.
    from . import _identity, _reporter, _timeline

    torch = sys.modules.get("torch")
    if torch is not None and torch.utils.data.get_worker_info() is not None:
        return None
    timeline = _timeline.Timeline(torch)
    _reporter.Reporter(timeline, _identity.identify(torch)).start()
    _state.timeline = timeline
    return timeline
