"""A program must not be able to tell a function that the hook wraps from the original."""

import importlib
import json
import os
import pathlib
import subprocess
import sys
import unittest

import gputally
from gputally import _wrap

HERE = pathlib.Path(__file__).parent


def wrapped_paths():
    gputally.install()
    importlib.import_module("torch.distributed.checkpoint")
    importlib.import_module("torch.distributed.pipelining")
    importlib.import_module("torch._dynamo.output_graph")
    importlib.import_module("torch.distributed.elastic.agent.server.local_elastic_agent")
    return [
        f"{owner.__module__}:{owner.__qualname__}.{name}" if isinstance(owner, type) else f"{owner.__name__}:{name}"
        for owner, name in _wrap.replaced
    ]


def describe(hook, start_method, paths):
    command = [sys.executable, str(HERE / "describe.py"), hook, start_method, *paths]
    environment = {**os.environ, "PYTHONPATH": str(HERE.parent)}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


class Wrappers(unittest.TestCase):
    maxDiff = 4000

    def test_they_look_like_the_originals_in_a_process_and_its_children(self):
        paths = wrapped_paths()
        self.assertLessEqual({"torch:save", "torch.distributed.checkpoint:async_save", "torch.autograd:backward"}, set(paths))
        plain = describe("plain", "fork", paths)
        self.assertEqual(plain["saved"], [[0], [1], [2]])
        self.assertTrue(plain["sent"]["torch:save"])
        for hook, start_method in (("early", "fork"), ("early", "spawn"), ("late", "spawn")):
            with self.subTest(hook=hook, start_method=start_method):
                hooked = describe(hook, start_method, paths)
                for process in ("parent", "child"):
                    for path in paths:
                        self.assertEqual(hooked[process][path], plain[process][path], path)
                self.assertEqual(hooked["sent"], plain["sent"])
                self.assertEqual(hooked["saved"], plain["saved"])
