"""The package's modules must import each other in one direction only. These tests do not need PyTorch."""

from __future__ import annotations

import ast
import pathlib
import re
import subprocess
import sys
import unittest

PACKAGE = pathlib.Path(__file__).parents[1] / "gputally"


def documented_order() -> list[str]:
    """Returns the modules as the list in the package's docstring names them, from the lowest layer up."""
    docstring = ast.get_docstring(ast.parse((PACKAGE / "__init__.py").read_text())) or ""
    layers = [line for line in docstring.splitlines() if line.startswith("- ")]
    return [*re.findall(r"\b_\w+", " ".join(layers)), "__init__"]


def imported_modules(source: str) -> set[str]:
    """Returns the package's modules that some source imports anywhere, even in functions or under TYPE_CHECKING."""
    paths = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            paths += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parents = ["gputally" if node.level else "", node.module or ""]
            paths += [".".join(filter(None, [*parents, alias.name])) for alias in node.names]

    modules = set()
    for path in paths:
        package, _, rest = path.partition(".")
        if package == "gputally":
            name = rest.partition(".")[0]
            modules.add(name if (PACKAGE / f"{name}.py").exists() else "__init__")
    return modules


class Layers(unittest.TestCase):
    def test_every_form_of_import_is_seen(self) -> None:
        for source, module in {
            "from . import _state": "_state",
            "def late():\n    from ._wrap import wrap": "_wrap",
            "if TYPE_CHECKING:\n    from gputally._timeline import Timeline": "_timeline",
            "import os, gputally._torch": "_torch",
            "from . import step": "__init__",
        }.items():
            self.assertEqual(imported_modules(source), {module}, source)

    def test_the_docstring_names_each_module_once(self) -> None:
        self.assertCountEqual(documented_order(), [path.stem for path in PACKAGE.glob("*.py")])

    def test_a_module_imports_only_those_before_it(self) -> None:
        order = documented_order()
        for position, name in enumerate(order):
            imported = imported_modules((PACKAGE / f"{name}.py").read_text())
            self.assertEqual(imported - set(order[:position]), set(), f"{name} imports a module that is not below it")

    def test_a_process_that_does_not_train_loads_little(self) -> None:
        program = "import gputally, sys; gputally.install(); print(*sys.modules)"
        command = [sys.executable, "-B", "-c", program]
        loaded = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True, check=True).stdout.split()
        ours = {name.removeprefix("gputally.") for name in loaded if name.startswith("gputally.")}
        self.assertEqual(ours, {"_imports", "_state", "_session", "_install"})
