"""Runs code once a module has been imported, without importing it."""

from __future__ import annotations

import sys
from typing import Any, Callable

# The action for each module that has not been imported yet, by the module's name.
_pending: dict[str, Callable[[Any], object]] = {}


def call_after_import(module_name: str, action: Callable[[Any], object]) -> None:
    """Calls action with the module: at once if it is imported already, and otherwise as soon as it is."""
    if module_name in sys.modules:
        action(sys.modules[module_name])
        return
    _pending[module_name] = action
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


class _Finder:
    """Lets the finders after it find a pending module, and wraps the loader that they give."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _pending:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        for finder in later_finders:
            if not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec is None:
                continue
            if hasattr(spec.loader, "exec_module"):
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
            return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module runs, so that the module itself sees only the real one."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__spec__.loader = self.loader
        module.__loader__ = self.loader
        self.loader.exec_module(module)

        action = _pending.pop(name, None)
        if action is not None:
            action(module)


_finder = _Finder()
