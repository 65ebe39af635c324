"""Loads the hook into a process that `gputally run` started.

`gputally run` puts this folder first on PYTHONPATH, so Python imports this file at start-up. That hides any other
sitecustomize, so this one runs the other first.

A launcher's own helpers may run on an old system Python, so this file must not use newer syntax.
"""

import importlib.machinery
import importlib.util
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
PYTHON_3_9 = 0x03090000


def load(name: str, folders: "list[str]") -> bool:
    """Imports a module from one of some folders, and returns whether it was there."""
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec is None or spec.loader is None:
        return False
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return True


def load_hidden_sitecustomize() -> None:
    # A run within a run has a second folder like this one on its path.
    our_folders = (HERE, os.path.join(".hook", "inject"))
    other_folders = [folder for folder in sys.path if not os.path.abspath(folder).endswith(our_folders)]
    load("sitecustomize", other_folders)


def install_hook() -> None:
    if sys.hexversion < PYTHON_3_9:
        return
    try:
        is_loaded = "gputally" in sys.modules or load("gputally", [os.path.dirname(HERE)])
        if is_loaded:
            sys.modules["gputally"].install()
    except Exception as error:
        print("gputally: warning: the hook is off:", repr(error), file=sys.stderr)


try:
    load_hidden_sitecustomize()
finally:
    install_hook()
