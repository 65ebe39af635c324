"""Arranges for PyTorch and torchrun to be patched, if the program ever imports them."""

from __future__ import annotations

import os
from typing import Any

from . import _state

TORCHRUN_AGENT = "torch.distributed.elastic.agent.server.local_elastic_agent"

_is_installed = False


def install() -> None:
    global _is_installed
    if _is_installed:
        return
    _is_installed = True
    os.register_at_fork(after_in_child=_after_fork)
    _state.safely_after_import("torch", _patch_torch)
    _state.safely_after_import(TORCHRUN_AGENT, _patch_launcher)


def _after_fork() -> None:
    """A forked child of a rank is not a rank, and must not use the connection to the store that it inherits."""
    if _state.timeline is not None:
        _state.turn_off()


def _patch_torch(torch: Any) -> None:
    from . import _torch

    _torch.patch(torch)


def _patch_launcher(module: Any) -> None:
    from . import _launcher

    _launcher.patch(module)
