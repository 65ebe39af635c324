"""Notices that a model is being run when nothing else shows progress, as in the rollouts of reinforcement learning.

The tripwire is armed only after a second with no progress, and fires once, so ordinary steps pay nothing for it.
"""

from __future__ import annotations

import sys
import types
from typing import Any

from . import _state
from ._timeline import Device, Timeline

# Python 3.12 and later have sys.monitoring. It reserves the other tool ids for debuggers, coverage and profilers.
MONITORING: Any = getattr(sys, "monitoring", None)
UNRESERVED_TOOL_IDS = (4, 3)
NO_EVENTS = 0


class Tripwire:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.tool_id: int | None = None
        # The allocator's count at the last arm(), for when there is no tool id.
        self.allocations: int | None = None

    def arm(self) -> None:
        """Makes the next call of any torch.nn.Module count as progress, or failing that, any allocation on the GPU."""
        if self.timeline.torch is None:
            return
        if self.tool_id is None and MONITORING is not None:
            self._claim_tool_id()
        if self.tool_id is not None:
            self._watch_module_calls(MONITORING.events.PY_START)
        elif self.timeline.device is not None:
            self._compare_allocations(self.timeline.device)

    def _claim_tool_id(self) -> None:
        for tool_id in UNRESERVED_TOOL_IDS:
            if MONITORING.get_tool(tool_id) is None:
                self.tool_id = tool_id
                MONITORING.use_tool_id(tool_id, "gputally")
                MONITORING.register_callback(tool_id, MONITORING.events.PY_START, self._on_module_call)
                return

    def _watch_module_calls(self, events: int) -> None:
        code = self.timeline.torch.nn.Module._call_impl.__code__
        MONITORING.set_local_events(self.tool_id, code, events)

    def _on_module_call(self, code: types.CodeType, offset: int) -> None:
        _state.safely(self._fire)

    def _fire(self) -> None:
        self._watch_module_calls(NO_EVENTS)
        timeline = self.timeline
        if timeline.is_training_thread():
            timeline.progress += 1
            timeline.is_inferring = not timeline.torch.is_grad_enabled()

    def _compare_allocations(self, device: Device) -> None:
        """A model that runs on a GPU allocates memory all the time. Asking the allocator does not wait for the GPU."""
        stats = self.timeline.torch.cuda.memory_stats_as_nested_dict(device.index)
        allocations = stats.get("allocation", {}).get("all", {}).get("allocated")
        if self.allocations is not None and allocations != self.allocations:
            self.timeline.progress += 1
        self.allocations = allocations
