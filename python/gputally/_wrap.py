"""Puts our code around PyTorch's, so that neither a failure of ours nor torch.compile shows."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import sys
import types
from typing import Any, Callable, Optional

from . import _state
from ._timeline import Timeline

Args = tuple[Any, ...]
Keywords = dict[str, Any]
# Takes the call's arguments, and returns the depth of phases to go back to after it, or None.
Before = Callable[[Timeline, Args, Keywords], Optional[int]]
After = Callable[[Timeline, Optional[BaseException]], None]

_codes: list[types.CodeType] = []
# Dynamo's module, once the program has imported it.
_eval_frame: Any = None
# The owner and the name of everything that has a wrapper.
replaced: list[tuple[Any, str]] = []


def is_compiling() -> bool:
    """Is replaced by PyTorch's, which Dynamo takes for a constant."""
    return False


def argument(args: Args, keywords: Keywords, position: int, name: str, default: Any = None) -> Any:
    """Returns an argument of a call, whether it was given by position or by name."""
    return args[position] if len(args) > position else keywords.get(name, default)


def wrap(owner: Any, name: str, before: Before, after: After | None = None, *, starts: bool = False) -> None:
    """With starts, the call shows that this process and this thread train."""
    original = getattr(owner, name, None)
    if original is None:
        return

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        timeline = _state.safely(_state.start) if starts else _state.timeline
        if timeline is None or not (starts or timeline.is_training_thread()):
            return original(*args, **kwargs)
        # When a stuck job is cancelled, a handler may enter a collective, and the rank that stopped would seem to arrive.
        if timeline.is_stalled and _state.safely(_state.is_in_signal_handler):
            return original(*args, **kwargs)
        timeline.is_stalled = False
        depth, failure = _state.safely(before, timeline, args, kwargs), None
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            failure = error
            raise
        finally:
            if after is not None:
                _state.safely(after, timeline, failure)
            if depth is not None:
                _state.safely(timeline.pop, depth)
            del failure  # or its traceback would keep the step's tensors

    def function(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs) if is_compiling() else call(args, kwargs)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self, *args, **kwargs) if is_compiling() else call((self, *args), kwargs)

    wrapper: Any = method if isinstance(owner, type) else function
    wrapper.__code__ = wrapper.__code__.replace(co_name=name)  # for tracebacks
    _codes.append(wrapper.__code__)
    if _eval_frame is not None:
        _eval_frame.skip_code(wrapper.__code__)
    replace(owner, name, wrapper)


def replace(owner: Any, name: str, wrapper: Any) -> None:
    """Puts a wrapper in the place of a function or a method, so that a program cannot tell the two apart."""
    original = getattr(owner, name)
    functools.update_wrapper(wrapper, original)
    # inspect.getfullargspec does not follow __wrapped__, so it would see our arguments and not the original's.
    if not hasattr(original, "__wrapped__"):
        with contextlib.suppress(ValueError, TypeError):  # a method that is written in C++ has no signature
            wrapper.__signature__ = inspect.signature(original)
    setattr(owner, name, wrapper)
    if not isinstance(owner, type):
        _rename_everywhere(original, wrapper)
    replaced.append((owner, name))


def _rename_everywhere(original: Any, wrapper: Any) -> None:
    """Makes every module that has imported a function refer to its wrapper.

    pickle stores a function as the name under which it was defined, and refuses one that is not the object of that
    name. So torch.save can be sent to another process only while it is also torch.serialization.save.
    """
    for module in list(sys.modules.values()):
        if not issubclass(type(module), types.ModuleType):
            continue
        # Asking a lazy module for an attribute in the usual way would load it.
        names = object.__getattribute__(module, "__dict__")
        for name in [name for name, value in list(names.items()) if value is original]:
            names[name] = wrapper


def hide_from_dynamo(eval_frame: Any) -> None:
    """Dynamo compiles any frame that is entered below a compiled one, unless it is told not to."""
    global _eval_frame
    _eval_frame = eval_frame
    # The reporter imports this later, but it is called from within models.
    importlib.import_module("._tripwire", __package__)
    codes = _codes[:]
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{__package__}"):
            classes = [value for value in vars(module).values() if isinstance(value, type)]
            for value in [value for scope in (module, *classes) for value in vars(scope).values()]:
                if isinstance(value, types.FunctionType) and value.__module__ == name:
                    codes.append(value.__code__)
    while codes:
        code = codes.pop()
        eval_frame.skip_code(code)
        codes.extend(inner for inner in code.co_consts if isinstance(inner, types.CodeType))
