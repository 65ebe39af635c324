"""What trainers and pipelines know, and plain PyTorch does not: the step after a resume, and a rank's stage."""

from __future__ import annotations

from typing import Any

from . import _state
from ._timeline import Timeline
from ._wrap import Args, Keywords, argument, wrap


def patch() -> None:
    _state.after_import("torch.distributed.pipelining.stage", _patch_pipelines)
    _state.after_import("transformers.trainer_callback", _patch_transformers)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        _state.after_import(package + ".loops.training_epoch_loop", _patch_lightning)


def _patch_pipelines(module: Any) -> None:
    stage = getattr(module, "_PipelineStageBase", None)
    wrap(stage, "forward_one_chunk", _before_forward_chunk)
    for name in ("backward_one_chunk", "backward_weight_one_chunk"):
        wrap(stage, name, _before_backward_chunk)


def _before_forward_chunk(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    # In an interleaved schedule a rank has several stages, and goes by its first.
    position, stage = timeline.position, args[0].stage_index
    if position.stage is None or stage < position.stage:
        position.stage = stage
    timeline.shows_forward = True
    timeline.go_on()
    return timeline.push("forward")


def _before_backward_chunk(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    # Some schedules use autograd.grad, and never call backward.
    timeline.has_gradients = True
    return timeline.push("backward")


def _patch_transformers(module: Any) -> None:
    wrap(getattr(module, "CallbackHandler", None), "on_step_begin", _before_trainer_step, starts=True)


def _before_trainer_step(timeline: Timeline, args: Args, keywords: Keywords) -> None:
    timeline.resume_at(getattr(argument(args, keywords, 2, "state"), "global_step", None))


def _patch_lightning(module: Any) -> None:
    wrap(getattr(module, "_TrainingEpochLoop", None), "advance", _before_lightning_batch, starts=True)


def _before_lightning_batch(timeline: Timeline, args: Args, keywords: Keywords) -> None:
    # Lightning counts a step for each optimizer, so only its first number is taken.
    if timeline.steps == 0:
        timeline.resume_at(getattr(args[0], "global_step", None))
