"""Puts our code around PyTorch's functions, so that neither the program nor torch.compile can tell."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any, Callable, Optional

# The tripwire fires within models, so it has to be loaded by the time that hide_from_dynamo() runs.
from . import _session, _state, _tripwire  # noqa: F401
from ._timeline import Timeline

Args = tuple[Any, ...]
Keywords = dict[str, Any]
# This runs before a wrapped call, with its arguments. If it pushes a phase, it returns the depth to pop afterwards.
Before = Callable[[Timeline, Args, Keywords], Optional[int]]
# This runs after a wrapped call, with the exception that the call raised, if any.
After = Callable[[Timeline, Optional[BaseException]], None]

# The owner and the name of everything that has a wrapper.
replaced: list[tuple[Any, str]] = []
_wrapper_codes: list[types.CodeType] = []
# This is torch._dynamo.eval_frame, once the program has imported it.
_eval_frame: Any = None


def is_compiling() -> bool:
    """Is replaced by PyTorch's own function, which Dynamo takes for a constant, so it traces none of our code."""
    return False


def argument(args: Args, keywords: Keywords, position: int, name: str, default: Any = None) -> Any:
    """Returns an argument of a call, whether it was given by position or by name."""
    return args[position] if len(args) > position else keywords.get(name, default)


def wrap(owner: Any, name: str, before: Before, after: After | None = None, *, shows_training: bool = False) -> None:
    """Runs before and after around each call that the training thread makes of a module's or a class's function.

    With shows_training, a call from any thread shows that this process trains, and starts the timeline.
    Nothing happens if this release of PyTorch has no such function.
    """
    original = getattr(owner, name, None)
    if original is None:
        return

    # This runs several times in every step, so it is one function and not several.
    def observed_call(args: Args, kwargs: Keywords) -> Any:
        timeline = _state.safely(_session.start) if shows_training else _state.timeline
        if timeline is None or not (shows_training or timeline.is_training_thread()):
            return original(*args, **kwargs)
        # When a stuck job is cancelled, a signal handler may enter a collective. If that were counted, the rank that
        # stopped the run would seem to have arrived.
        if timeline.is_stalled and _state.safely(_state.is_in_signal_handler):
            return original(*args, **kwargs)

        timeline.is_stalled = False
        depth = _state.safely(before, timeline, args, kwargs)
        failure = None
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
            del failure  # Its traceback refers to this frame, and that cycle would keep the step's tensors alive.

    def function(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs) if is_compiling() else observed_call(args, kwargs)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self, *args, **kwargs) if is_compiling() else observed_call((self, *args), kwargs)

    wrapper: Any = method if isinstance(owner, type) else function
    wrapper.__code__ = wrapper.__code__.replace(co_name=name)  # Tracebacks then show the original's name.
    _wrapper_codes.append(wrapper.__code__)
    if _eval_frame is not None:
        _eval_frame.skip_code(wrapper.__code__)
    replace(owner, name, wrapper)


def replace(owner: Any, name: str, wrapper: Any) -> None:
    """Puts a wrapper in the place of a function or a method, so that a program cannot tell the two apart."""
    original = getattr(owner, name)
    functools.update_wrapper(wrapper, original)
    # inspect.getfullargspec does not follow __wrapped__, so it would see our arguments and not the original's.
    if not hasattr(original, "__wrapped__"):
        with contextlib.suppress(ValueError, TypeError):  # A method that is written in C++ has no signature.
            wrapper.__signature__ = inspect.signature(original)
    setattr(owner, name, wrapper)
    if not isinstance(owner, type):
        _replace_aliases(original, wrapper)
    replaced.append((owner, name))


def _replace_aliases(original: Any, wrapper: Any) -> None:
    """Makes every module that has imported a function refer to its wrapper.

    pickle stores a function as the name under which it was defined, and refuses one that is not the object of that
    name. So torch.save can be sent to another process only while it is also torch.serialization.save.
    """
    for module in list(sys.modules.values()):
        # Asking a lazy module for an attribute in the usual way would load it, and so would isinstance().
        if not issubclass(type(module), types.ModuleType):
            continue
        namespace = object.__getattribute__(module, "__dict__")
        for name, value in list(namespace.items()):
            if value is original:
                namespace[name] = wrapper


def hide_from_dynamo(eval_frame: Any) -> None:
    """Tells Dynamo to skip all our code. It would otherwise compile any frame that is entered below a compiled one."""
    global _eval_frame
    _eval_frame = eval_frame

    codes = _wrapper_codes + [function.__code__ for function in _own_functions()]
    while codes:
        code = codes.pop()
        eval_frame.skip_code(code)
        # The code of nested functions and comprehensions is among the constants.
        codes.extend(constant for constant in code.co_consts if isinstance(constant, types.CodeType))


def _own_functions() -> Iterator[types.FunctionType]:
    """Yields the functions and methods of this package's modules, as far as those are loaded."""
    for module_name, module in list(sys.modules.items()):
        if not module_name.startswith(str(__package__)):
            continue
        classes = [value for value in vars(module).values() if isinstance(value, type)]
        for scope in (module, *classes):
            for value in vars(scope).values():
                if isinstance(value, types.FunctionType) and value.__module__ == module_name:
                    yield value
