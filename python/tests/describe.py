"""Prints what a program can see of some of PyTorch's functions, here and in a child process.

Its arguments are "plain", "early" or "late", for no hook, or one from before or after PyTorch's import; a start method
of multiprocessing; and the functions, each as MODULE:NAME or MODULE:CLASS.NAME.
"""

import concurrent.futures
import copy
import functools
import importlib
import inspect
import json
import multiprocessing
import pickle
import re
import sys
import tempfile

import gputally

if sys.argv[1] == "early":
    gputally.install()

import torch
import torch._dynamo.output_graph
import torch.distributed.checkpoint
import torch.distributed.elastic.agent.server.local_elastic_agent
import torch.distributed.pipelining
from torch import save as imported_save

if sys.argv[1] == "late":
    gputally.install()


def find(path):
    module, names = path.split(":")
    return functools.reduce(getattr, names.split("."), importlib.import_module(module))


def outcome(work):
    try:
        return str(work())
    except Exception as error:
        return type(error).__name__


def aliases(function):
    modules = [(name, module) for name, module in list(sys.modules.items()) if name.split(".")[0] == "torch"]
    found = []
    for name, module in modules:
        found += [f"{name}.{key}" for key, value in list(vars(module).items()) if value is function]
    return sorted(found)


def describe(path):
    function = find(path)
    facts = {name: getattr(function, name, None) for name in ("__name__", "__qualname__", "__module__", "__doc__")}
    facts["aliases"] = aliases(function)
    facts["stable"] = find(path) is function
    facts["signature"] = outcome(lambda: inspect.signature(function))
    if facts["signature"] != "ValueError":
        facts["arguments"] = outcome(lambda: inspect.getfullargspec(function)[:3])
        facts["annotations"] = sorted(function.__annotations__)
        facts["attributes"] = sorted(set(vars(function)) - {"__wrapped__", "__signature__"})
        facts["source"] = outcome(lambda: inspect.getsource(function))
        facts["copied"] = outcome(lambda: copy.deepcopy(function) is function)
    facts["pickled"] = outcome(lambda: pickle.loads(pickle.dumps(function)) is function) == "True"
    return facts


def is_the_one_here(function, path):
    return function is find(path)


if __name__ == "__main__":
    paths = sys.argv[3:]
    report = {"parent": {path: describe(path) for path in paths}}
    context = multiprocessing.get_context(sys.argv[2])
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool, tempfile.TemporaryDirectory() as folder:
        report["child"] = {path: pool.submit(describe, path).result() for path in paths}
        picklable = [path for path in paths if report["parent"][path]["pickled"]]
        report["sent"] = {path: pool.submit(is_the_one_here, find(path), path).result() for path in picklable}
        for number, save in enumerate((torch.save, torch.serialization.save, imported_save)):
            pool.submit(save, [number], f"{folder}/{number}.pt").result()
        report["saved"] = [torch.load(f"{folder}/{number}.pt") for number in range(3)]
    # Addresses differ from one process to the next.
    print(re.sub(r"0x[0-9a-f]+", "", json.dumps(report)))
