"""Asks trainers and pipelines for what plain PyTorch does not know: the step after a resume, and a rank's stage."""

from __future__ import annotations

from typing import Any

from . import _state
from ._timeline import Timeline
from ._wrap import Args, Keywords, argument, wrap


def patch() -> None:
    _state.safely_after_import("torch.distributed.pipelining.stage", _patch_pipelines)
    _state.safely_after_import("transformers.trainer_callback", _patch_transformers)
    _state.safely_after_import("lightning.pytorch.loops.training_epoch_loop", _patch_lightning)
    _state.safely_after_import("pytorch_lightning.loops.training_epoch_loop", _patch_lightning)


def _patch_pipelines(module: Any) -> None:
    stage_class = getattr(module, "_PipelineStageBase", None)
    wrap(stage_class, "forward_one_chunk", _before_forward_chunk)
    wrap(stage_class, "backward_one_chunk", _before_backward_chunk)
    wrap(stage_class, "backward_weight_one_chunk", _before_backward_chunk)


def _before_forward_chunk(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    # In an interleaved schedule a rank has several stages, and is known by its first.
    stage = args[0].stage_index
    position = timeline.position
    if position.stage is None or stage < position.stage:
        position.stage = stage
    timeline.shows_forward = True
    timeline.resume_training()
    return timeline.push("forward")


def _before_backward_chunk(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    # Some schedules use autograd.grad, and never call backward.
    timeline.has_gradients = True
    return timeline.push("backward")


def _patch_transformers(module: Any) -> None:
    handler_class = getattr(module, "CallbackHandler", None)
    wrap(handler_class, "on_step_begin", _before_trainer_step, shows_training=True)


def _before_trainer_step(timeline: Timeline, args: Args, keywords: Keywords) -> None:
    trainer_state = argument(args, keywords, 2, "state")
    timeline.advance_to_step(getattr(trainer_state, "global_step", None))


def _patch_lightning(module: Any) -> None:
    loop_class = getattr(module, "_TrainingEpochLoop", None)
    wrap(loop_class, "advance", _before_lightning_batch, shows_training=True)


def _before_lightning_batch(timeline: Timeline, args: Args, keywords: Keywords) -> None:
    # Lightning counts a step for each optimizer, so only its first number is taken.
    if timeline.steps_ended == 0:
        loop = args[0]
        timeline.advance_to_step(getattr(loop, "global_step", None))
