"""Where PyTorch shows the phases of a step. No module or parameter gets a hook."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from typing import Any

from . import _collectives, _frameworks, _functional, _optimizers, _state, _wrap
from ._timeline import Timeline
from ._wrap import Args, Keywords, argument, wrap

_gradient_bytes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_handles: list[Any] = []


def patch(torch: Any) -> None:
    compiler = getattr(torch, "compiler", None)
    for owner in (torch._utils, compiler):  # the later is the newer
        _wrap.is_compiling = getattr(owner, "is_compiling", _wrap.is_compiling)
    wrap(torch.autograd, "backward", _before_backward, _after_backward, starts=True)
    wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", _before_batch, _after_batch)
    wrap(torch.utils.data.DataLoader, "__iter__", _before_batch)
    wrap(torch.nn.Module, "train", _before_mode, _after_mode)
    wrap(torch, "save", _before_checkpoint, _after_checkpoint)
    _optimizers.patch()
    _frameworks.patch()
    if torch.distributed.is_available():
        _collectives.patch(torch)
        _functional.patch()
        wrap(torch.nn.parallel.DistributedDataParallel, "_pre_forward", _before_forward)
        _state.after_import("torch.distributed.checkpoint", _patch_checkpoints)
    _state.after_import("torch._dynamo.eval_frame", _wrap.hide_from_dynamo)


def _patch_checkpoints(module: Any) -> None:
    for name in ("save", "async_save", "save_state_dict"):
        wrap(module, name, _before_checkpoint, _after_checkpoint)


def _before_checkpoint(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    return timeline.push("checkpoint")


def _after_checkpoint(timeline: Timeline, error: BaseException | None) -> None:
    # What follows a save, such as an upload, belongs to it. Its end is known only if the next forward pass shows.
    timeline.saved = True
    if timeline.shows_forward and timeline.phases[0] != "forward":
        timeline.phases[0] = "checkpoint"


def _before_mode(timeline: Timeline, args: Args, keywords: Keywords) -> None:
    modes, module = timeline.modes, args[0]
    modes.depth += 1
    if modes.depth > 1:
        return
    if argument(args, keywords, 1, "mode", True):
        modes.train(module)
        if timeline.phases[0] == "eval":
            timeline.rest_in("other")
    elif modes.starts_evaluation(module):
        timeline.go_on()
        timeline.rest_in("eval")


def _after_mode(timeline: Timeline, error: BaseException | None) -> None:
    timeline.modes.depth -= 1


def _before_batch(timeline: Timeline, args: Args, keywords: Keywords) -> int:
    timeline.go_on()
    if not timeline.torch.is_grad_enabled():
        timeline.phases[0] = "eval"
    elif timeline.phases[0] == "eval" and timeline.modes.were_restored():
        timeline.phases[0] = "other"
    elif timeline.phases[0] == "eval":
        # If this batch turns out to be for training, only the time from here on is taken back from the evaluation.
        timeline.mark(always=True)
    return timeline.push("data")


def _after_batch(timeline: Timeline, error: BaseException | None) -> None:
    timeline.out_of_data = isinstance(error, StopIteration)
    if error is None:
        timeline.shows_forward = True
        if timeline.phases[0] != "eval":
            timeline.phases[0] = "forward"


def _before_forward(timeline: Timeline, args: Args, keywords: Keywords) -> None:
    model, learns = args[0], timeline.torch.is_grad_enabled()
    timeline.shows_forward = True
    timeline.go_on()
    if learns and model.require_backward_grad_sync:
        if model not in _gradient_bytes:
            _gradient_bytes[model] = _collectives.size_of([p for p in model.module.parameters() if p.requires_grad])
        timeline.reducing = _gradient_bytes[model]
        timeline.reducer = weakref.ref(model)
    # A teacher model runs without gradients in the middle of a step.
    timeline.rest_in("forward" if learns or timeline.phases[0] == "forward" else "eval")


def _before_backward(timeline: Timeline, args: Args, keywords: Keywords) -> int | None:
    if timeline.in_backward:
        _handles.append(None)  # a checkpointed block runs a pass of its own
        return None
    _optimizers.before_backward(timeline)
    if timeline.modes.evaluating:
        timeline.modes.learn()
    if timeline.phases[0] == "eval" or not timeline.shows_forward:
        timeline.relabel("forward")
    timeline.go_on()
    timeline.thread = threading.get_ident()
    timeline.in_backward = True
    depth = timeline.push("backward")

    roots = argument(args, keywords, 0, "tensors")
    loss: Any = roots[0] if isinstance(roots, (list, tuple)) and roots else roots
    if not timeline.device and getattr(loss, "is_cuda", False):
        timeline.loss_device = loss.device.index
    _handles.append(_watch_gradients(timeline, loss))
    return depth


def _watch_gradients(timeline: Timeline, loss: Any) -> Any:
    """DDP's all-reduce is in C++, and is waited for in a callback after the last gradient.

    Callbacks run in the order in which they were queued, so one from the root's hook marks that moment.
    """
    node = getattr(loss, "grad_fn", None)
    compiled = getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False)
    if not timeline.reducing or node is None or compiled:
        return None
    engine = timeline.torch.autograd.Variable._execution_engine
    return node.register_prehook(functools.partial(_queue_wait, engine, timeline))


def _queue_wait(engine: Any, timeline: Timeline, gradients: Any) -> None:
    _state.safely(engine.queue_callback, functools.partial(_state.safely, _begin_wait, timeline))


def _begin_wait(timeline: Timeline) -> None:
    timeline.channels.enter_group(getattr(timeline.reducer(), "process_group", None))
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
    _optimizers.after_backward(timeline)
    timeline.in_backward = False
    timeline.has_gradients = True
    timeline.reducing = 0
    timeline.phases[0] = "other"
