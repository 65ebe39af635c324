"""Where PyTorch shows the phases of a step. No module or parameter gets a hook."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from typing import Any

from . import _collectives, _state, _wrap
from ._timeline import Timeline
from ._wrap import wrap

Args = tuple[Any, ...]
Keywords = dict[str, Any]

_gradient_bytes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_handles: list[Any] = []
_optimizer_depths: list[int] = []


def patch(torch: Any) -> None:
    compiler = getattr(torch, "compiler", None)
    for owner in (torch._utils, compiler):  # the later is the newer
        _wrap.is_compiling = getattr(owner, "is_compiling", _wrap.is_compiling)
    wrap(torch.autograd, "backward", _before_backward, _after_backward, starts=True)
    wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", _before_batch, _after_batch)
    wrap(torch.utils.data.DataLoader, "__iter__", _before_batch)
    wrap(torch.nn.Module, "train", _before_mode)
    wrap(torch, "save", _before_checkpoint)
    optimizer = sys.modules["torch.optim.optimizer"]
    optimizer.register_optimizer_step_pre_hook(_before_optimizer)
    optimizer.register_optimizer_step_post_hook(_after_optimizer)
    if torch.distributed.is_available():
        _collectives.patch(torch)
        wrap(torch.nn.parallel.DistributedDataParallel, "_pre_forward", _before_forward)
        _state.after_import("torch.distributed.checkpoint", _patch_checkpoints)
    _state.after_import("torch._dynamo.eval_frame", _wrap.hide_from_dynamo)


def _patch_checkpoints(module: Any) -> None:
    for name in ("save", "async_save", "save_state_dict"):
        wrap(module, name, _before_checkpoint)


def _before_checkpoint(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    return timeline.push("checkpoint")


def _before_mode(timeline: Timeline, args: Args, keywords: Keywords) -> None:
    training = args[1] if len(args) > 1 else keywords.get("mode", True)
    if bool(training) == (timeline.phases[0] == "eval"):
        timeline.rest_in("other" if training else "eval")


def _before_batch(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    if not timeline.torch.is_grad_enabled():
        timeline.phases[0] = "eval"
    return timeline.push("data")


def _after_batch(timeline: Timeline, error: BaseException | None) -> None:
    if error is None:
        timeline.shows_forward = True
        if timeline.phases[0] != "eval":
            timeline.phases[0] = "forward"


def _before_forward(timeline: Timeline, args: Args, keywords: Keywords) -> None:
    model, learns = args[0], timeline.torch.is_grad_enabled()
    timeline.shows_forward = True
    if learns and model.require_backward_grad_sync:
        if model not in _gradient_bytes:
            _gradient_bytes[model] = _collectives.size_of([p for p in model.module.parameters() if p.requires_grad])
        timeline.reducing = _gradient_bytes[model]
    # A teacher model runs without gradients in the middle of a step.
    timeline.rest_in("forward" if learns or timeline.phases[0] == "forward" else "eval")


def _before_backward(timeline: Timeline, args: Args, keywords: Keywords) -> int | None:
    if timeline.in_backward:
        _handles.append(None)  # a checkpointed block runs a pass of its own
        return None
    if _optimizer_depths and "optimizer" not in timeline.phases:
        _optimizer_depths.clear()
    if timeline.phases[0] == "eval" or not timeline.shows_forward:
        timeline.relabel("forward")
    timeline.thread, timeline.in_backward = threading.get_ident(), True
    depth = timeline.push("backward")
    _handles.append(_watch_gradients(timeline, args[0] if args else keywords.get("tensors")))
    return depth


def _watch_gradients(timeline: Timeline, roots: Any) -> Any:
    """DDP's all-reduce is in C++, and is waited for in a callback after the last gradient.

    Callbacks run in the order in which they were queued, so one from the root's hook marks that moment.
    """
    node = getattr(roots[0] if isinstance(roots, (list, tuple)) and roots else roots, "grad_fn", None)
    compiled = getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False)
    if not timeline.reducing or node is None or compiled:
        return None
    engine = timeline.torch.autograd.Variable._execution_engine
    return node.register_prehook(functools.partial(_queue_wait, engine, timeline))


def _queue_wait(engine: Any, timeline: Timeline, gradients: Any) -> None:
    _state.safely(engine.queue_callback, functools.partial(_state.safely, _begin_wait, timeline))


def _begin_wait(timeline: Timeline) -> None:
    timeline.count("allreduce", timeline.reducing)
    timeline.push("wait allreduce")


def _after_backward(timeline: Timeline, error: BaseException | None) -> None:
    handle = _handles.pop() if _handles else None
    if handle is not None:
        handle.remove()
    if _handles:
        return
    if isinstance(error, Exception) and timeline.phases[-1].startswith("wait"):
        timeline.fail(error)
    timeline.in_backward, timeline.has_gradients, timeline.reducing = False, True, 0
    timeline.phases[0] = "other"


def _before_optimizer(optimizer: Any, args: Args, keywords: Keywords) -> None:
    if not _wrap.is_compiling():
        _state.safely(_enter_optimizer)


def _after_optimizer(optimizer: Any, args: Args, keywords: Keywords) -> None:
    if not _wrap.is_compiling():
        _state.safely(_leave_optimizer)


def _enter_optimizer() -> None:
    timeline = _state.timeline
    if timeline is not None and timeline.is_training_thread():
        _optimizer_depths.append(timeline.push("optimizer"))


def _leave_optimizer() -> None:
    timeline = _state.timeline
    if timeline is not None and timeline.is_training_thread() and _optimizer_depths:
        timeline.pop(_optimizer_depths.pop())
        # Of several optimizers, the first ends the step. One may wrap another, or run within backward.
        if timeline.has_gradients and not (_optimizer_depths or timeline.by_hand or timeline.in_backward):
            timeline.end_step()
