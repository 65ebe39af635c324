"""Tells an evaluation from a frozen part of a model, though the program calls eval() for both."""

from __future__ import annotations

import weakref
from typing import Any


class Modes:
    """Follows the modules that are in eval mode. They are kept by id, since a program's own may not be hashable."""

    def __init__(self) -> None:
        # These modules are being evaluated, as far as is known.
        self.evaluating: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        # These stay in eval mode while others train.
        self.frozen: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        # Module.train calls itself for each child. This counts the calls that are under way.
        self.call_depth = 0

    def note_eval(self, module: Any) -> bool:
        """Takes a module on which the program has called eval(), and returns whether that starts an evaluation."""
        if id(module) in self.frozen:
            return False
        if not any(parameter.requires_grad for parameter in module.parameters()):
            self.frozen[id(module)] = module
            return False
        self.evaluating[id(module)] = module
        return True

    def note_train(self, module: Any) -> None:
        self.frozen.pop(id(module), None)
        self.evaluating.pop(id(module), None)

    def note_backward(self) -> None:
        """A module that is still in eval mode during a backward pass, such as a teacher, is frozen."""
        for key, module in list(self.evaluating.items()):
            if not module.training:
                self.frozen[key] = module
        self.evaluating.clear()

    def end_evaluation_if_restored(self) -> bool:
        """Returns whether the evaluation has ended without a call of train(). Lightning sets the flags directly."""
        modules = list(self.evaluating.values())
        if not modules or not all(module.training for module in modules):
            return False
        self.evaluating.clear()
        return True
