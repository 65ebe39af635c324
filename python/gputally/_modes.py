"""Tells an evaluation from a frozen part of a model, though both call eval()."""

from __future__ import annotations

import weakref
from typing import Any


class Modes:
    def __init__(self) -> None:
        # Modules are kept by id, since a program's own may not be hashable.
        self.evaluating: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.frozen: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        # Module.train calls itself for each child.
        self.depth = 0

    def starts_evaluation(self, module: Any) -> bool:
        """Takes a module on which the program has called eval()."""
        if id(module) in self.frozen:
            return False
        if not any(parameter.requires_grad for parameter in module.parameters()):
            self.frozen[id(module)] = module
            return False
        self.evaluating[id(module)] = module
        return True

    def train(self, module: Any) -> None:
        self.frozen.pop(id(module), None)
        self.evaluating.pop(id(module), None)

    def were_restored(self) -> bool:
        """Lightning ends an evaluation by setting each module's flag, with no call of train()."""
        modules = list(self.evaluating.values())
        if not modules or not all(module.training for module in modules):
            return False
        self.evaluating.clear()
        return True

    def learn(self) -> None:
        """A module that is still in eval() during a backward pass, such as a teacher, stays so while others train."""
        for key, module in list(self.evaluating.items()):
            if not module.training:
                self.frozen[key] = module
        self.evaluating.clear()
