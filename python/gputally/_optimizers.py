"""Times the optimizer, whose step ends the training step.

An optimizer's step may be given a closure. Lightning's closures run the forward and the backward pass, while those
of other programs may do nothing. So a step with a closure starts in the phase "forward" if the last closure trained,
and changes to "optimizer" when the backward pass ends.
"""

from __future__ import annotations

import sys
from typing import Any

from . import _identity, _state, _wrap
from ._timeline import Timeline
from ._wrap import Args, Keywords, argument

# For each optimizer whose step is under way, this has the depth of its phase in the timeline's stack.
_depths: list[int] = []
# Whether there was a backward pass within the last optimizer's step, and within the current one.
_last_closure_trained = False
_this_closure_trained = False


def patch() -> None:
    module = sys.modules["torch.optim.optimizer"]
    module.register_optimizer_step_pre_hook(_before_step)
    module.register_optimizer_step_post_hook(_after_step)


def before_backward(timeline: Timeline) -> None:
    # PyTorch calls no hook after a step that raised an error, so its depth may be left over.
    if _depths and _depths[-1] >= len(timeline.phases):
        _depths.clear()


def after_backward(timeline: Timeline) -> None:
    """A backward pass within an optimizer's step is a closure's, and the optimizer's own work follows it."""
    global _this_closure_trained
    for depth in _depths:
        if depth < len(timeline.phases):
            timeline.phases[depth] = "optimizer"
            _this_closure_trained = True


def _before_step(optimizer: Any, args: Args, keywords: Keywords) -> None:
    if not _wrap.is_compiling():
        has_closure = argument(args, keywords, 1, "closure") is not None
        _state.safely(_enter_step, has_closure)


def _after_step(optimizer: Any, args: Args, keywords: Keywords) -> None:
    if not _wrap.is_compiling():
        _state.safely(_leave_step, optimizer)


def _enter_step(has_closure: bool) -> None:
    timeline = _state.timeline
    if timeline is None or not timeline.is_training_thread():
        return
    phase = "forward" if has_closure and _last_closure_trained else "optimizer"
    _depths.append(timeline.push(phase))


def _leave_step(optimizer: Any) -> None:
    global _last_closure_trained, _this_closure_trained
    timeline = _state.timeline
    if timeline is None or not timeline.is_training_thread():
        return
    # There is no depth if the timeline started within this step, as it does with the first closure's backward pass.
    if _depths:
        timeline.pop(_depths.pop())
    # An optimizer that is wrapped by another, or that runs within the backward pass, does not end the step.
    if _depths or timeline.in_backward:
        return

    _last_closure_trained = _this_closure_trained
    _this_closure_trained = False
    # Of several optimizers, the first ends the step. That clears has_gradients, so the others do not.
    if not timeline.has_gradients or timeline.ends_steps_by_hand:
        return
    if timeline.steps_ended == 0 and not timeline.knows_step_number:
        timeline.advance_to_step(_identity.agree_on_step(timeline.torch, _steps_before_this(optimizer)))
    timeline.end_step()


def _steps_before_this(optimizer: Any) -> int:
    """Adam and similar optimizers count their steps, and a checkpoint restores the count. Others give 0."""
    steps_with_this = 1
    for state in optimizer.state.values():
        count: Any = state.get("step") if isinstance(state, dict) else None
        if isinstance(count, int) or _is_scalar_on_cpu(count):
            steps_with_this = max(steps_with_this, int(count))
    return steps_with_this - 1


def _is_scalar_on_cpu(value: Any) -> bool:
    """A tensor on a GPU must not be read, since that would wait for the GPU."""
    return type(value).__name__ == "Tensor" and bool(value.is_cpu) and value.numel() == 1
