"""Notices that a model is being run when nothing else shows progress, as in the rollouts of reinforcement learning.

It is set only after a second with no progress, and goes off once, so ordinary steps pay nothing for it.
"""

from __future__ import annotations

import sys
from typing import Any

from . import _state
from ._timeline import Timeline

# Python 3.12 and later have it. It keeps the lower numbers for debuggers, coverage and profilers.
MONITORING: Any = getattr(sys, "monitoring", None)
FREE_TOOLS = (4, 3)


class Tripwire:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.tool: int | None = None
        self.allocations: int | None = None

    def set(self) -> None:
        timeline = self.timeline
        if timeline.torch is None:
            return
        if self.tool is None and MONITORING is not None:
            self._claim_tool()
        if self.tool is not None:
            self._watch(MONITORING.events.PY_START)
        elif timeline.device:
            self._compare_allocations()

    def _claim_tool(self) -> None:
        self.tool = next((tool for tool in FREE_TOOLS if MONITORING.get_tool(tool) is None), None)
        if self.tool is not None:
            MONITORING.use_tool_id(self.tool, "gputally")
            MONITORING.register_callback(self.tool, MONITORING.events.PY_START, self._on_call)

    def _watch(self, events: int) -> None:
        MONITORING.set_local_events(self.tool, self.timeline.torch.nn.Module._call_impl.__code__, events)

    def _on_call(self, code: Any, offset: int) -> None:
        _state.safely(self._go_off)

    def _go_off(self) -> None:
        self._watch(0)
        timeline = self.timeline
        if timeline.is_training_thread():
            timeline.progress += 1
            timeline.inferring = not timeline.torch.is_grad_enabled()

    def _compare_allocations(self) -> None:
        """A model that runs on a GPU allocates memory all the time. This asks the allocator, and not the GPU."""
        timeline, before = self.timeline, self.allocations
        stats = timeline.torch.cuda.memory_stats_as_nested_dict(timeline.device["index"])
        self.allocations = stats.get("allocation", {}).get("all", {}).get("allocated")
        if before is not None and self.allocations != before:
            timeline.progress += 1
