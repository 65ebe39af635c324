"""Times the optimizer, whose step ends the training step."""

from __future__ import annotations

import sys
from typing import Any

from . import _identity, _state, _wrap
from ._timeline import Timeline
from ._wrap import Args, Keywords, argument

# For each optimizer that is stepping, its place among the timeline's phases.
_depths: list[int] = []
# Whether the last closure ran forward and backward, as Lightning's do. Others do nothing.
_closure_trains = False
_closure_has_trained = False


def patch() -> None:
    module = sys.modules["torch.optim.optimizer"]
    module.register_optimizer_step_pre_hook(_before_step)
    module.register_optimizer_step_post_hook(_after_step)


def _before_step(optimizer: Any, args: Args, keywords: Keywords) -> None:
    if not _wrap.is_compiling():
        _state.safely(_enter, argument(args, keywords, 1, "closure") is not None)


def _after_step(optimizer: Any, args: Args, keywords: Keywords) -> None:
    if not _wrap.is_compiling():
        _state.safely(_leave, optimizer)


def _enter(has_closure: bool) -> None:
    timeline = _state.timeline
    if timeline is not None and timeline.is_training_thread():
        _depths.append(timeline.push("forward" if has_closure and _closure_trains else "optimizer"))


def before_backward(timeline: Timeline) -> None:
    # An optimizer that raised an error never said that it had ended.
    if _depths and _depths[-1] >= len(timeline.phases):
        _depths.clear()


def after_backward(timeline: Timeline) -> None:
    """A backward pass within an optimizer's step is a closure's, and the optimizer's own work follows it."""
    global _closure_has_trained
    for depth in _depths:
        if depth < len(timeline.phases):
            timeline.phases[depth] = "optimizer"
            _closure_has_trained = True


def _leave(optimizer: Any) -> None:
    global _closure_trains, _closure_has_trained
    timeline = _state.timeline
    if timeline is None or not timeline.is_training_thread():
        return
    # The first backward pass may be within the first step, and nothing was timed before it.
    if _depths:
        timeline.pop(_depths.pop())
    # One optimizer may wrap another, or run within backward.
    if _depths or timeline.in_backward:
        return
    _closure_trains = _closure_has_trained
    _closure_has_trained = False
    # Of several optimizers, the first ends the step.
    if not timeline.has_gradients or timeline.by_hand:
        return
    if timeline.steps == 0 and not timeline.is_numbered:
        timeline.resume_at(_identity.agree_on_step(timeline.torch, _steps_before(optimizer)))
    timeline.end_step()


def _steps_before(optimizer: Any) -> int:
    """Adam and its kin count their steps, and a checkpoint restores the count.

    A count that is on a GPU is not read, since that would wait for the GPU.
    """
    most = 1
    for state in optimizer.state.values():
        count: Any = state.get("step") if isinstance(state, dict) else None
        if isinstance(count, int) or (type(count).__name__ == "Tensor" and count.is_cpu and count.numel() == 1):
            most = max(most, int(count))
    return most - 1
