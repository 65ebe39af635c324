"""Loads the hook into a process that `gputally run` started, after any sitecustomize that this one hides."""

import importlib.machinery
import importlib.util
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def load(name: str, path: "list[str]") -> bool:
    spec = importlib.machinery.PathFinder.find_spec(name, path)
    if spec is None or spec.loader is None:
        return False
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return True


def install() -> None:
    try:
        # A launcher's own helpers may run on an old system Python.
        if sys.hexversion >= 0x03090000 and ("gputally" in sys.modules or load("gputally", [os.path.dirname(HERE)])):
            sys.modules["gputally"].install()
    except Exception as error:
        print("gputally: warning: the hook is off:", repr(error), file=sys.stderr)


try:
    # A run within a run has two such folders.
    OURS = (HERE, os.path.join(".hook", "inject"))
    load("sitecustomize", [entry for entry in sys.path if not os.path.abspath(entry).endswith(OURS)])
finally:
    install()
