"""What the hook does in one process. Run with `python -m unittest discover -s tests` from the folder above."""

import gc
import json
import os
import pathlib
import signal
import tempfile
import time
import types
import unittest
import weakref
from unittest import mock

import gputally
import torch
import torch.utils.checkpoint
from gputally import _identity, _reporter, _state
from gputally._timeline import Timeline


class Stream:
    """Stands for the second of two GPUs, which has the model, and does its work later than the host asks for it."""

    def __init__(self):
        self.queued = self.done = 0.0
        self.capturing = False
        self.events = 0

    def cuda(self):
        stream = self

        class Event:
            def __init__(self, enable_timing):
                stream.events += 1

            def record(self, on):
                assert on is stream and not stream.capturing
                self.at = stream.queued

            def query(self):
                assert not stream.capturing
                return self.at <= stream.done

            def elapsed_time(self, other):
                assert other.at <= stream.done, "this would wait for the GPU"
                return other.at - self.at

        return types.SimpleNamespace(
            Event=Event,
            is_initialized=lambda: True,
            current_stream={1: self}.__getitem__,
            device_count=lambda: 2,
            memory_allocated=[0, 1 << 30].__getitem__,
            is_current_stream_capturing=lambda: self.capturing,
            get_device_properties=lambda _: types.SimpleNamespace(name="H100", total_memory=1 << 36, uuid="a"),
        )


class Cuda(unittest.TestCase):
    def test_events_are_read_once_they_are_done(self):
        gpu = Stream()
        timeline = Timeline(types.SimpleNamespace(cuda=gpu.cuda()))
        timeline.end_step()
        timeline.lines.clear()
        for step in range(100):
            gpu.done = gpu.queued - 150
            for phase, length in (("forward", 30), ("backward", 60), ("wait allreduce", 10)):
                depth = timeline.push(phase)
                gpu.queued += length
                timeline.pop(depth)
            gpu.capturing = True
            timeline.pop(timeline.push("optimizer"))
            gpu.capturing = False
            timeline.end_step()
            self.assertEqual(len(timeline.lines), max(0, step - 2))
        wanted = {"step_ms": 100, "forward_ms": 30, "backward_ms": 60, "wait_ms": 10, "allreduce_ms": 10, "step": 97}
        self.assertEqual({key: timeline.lines[-1][key] for key in wanted}, wanted)
        self.assertLess(gpu.events, 50)
        self.assertEqual(timeline.device.index, 1)


class Identity(unittest.TestCase):
    def identify(self, **env):
        with mock.patch.dict(os.environ, env, clear=True):
            return _identity.identify(None)

    def test_slurm(self):
        found = self.identify(SLURM_JOB_ID="4711", SLURM_CLUSTER_NAME="c", SLURMD_NODENAME="gpu-17", RANK="5", WORLD_SIZE="8")
        wanted = {"run": "slurm-4711", "job": "4711", "cluster": "c", "host": "gpu-17", "rank": 5, "world": 8}
        self.assertEqual({key: found[key] for key in wanted}, wanted)

    def test_kubernetes(self):
        for pod in ("bert-master-0", "bert-worker-12", "bert-3-x7k2p"):
            found = self.identify(KUBERNETES_SERVICE_HOST="k", POD_NAMESPACE="ml", POD_NAME=pod)
            self.assertEqual((found["run"], found["job"]), ("ml/bert", "ml/" + pod))


class Loops(unittest.TestCase):
    def setUp(self):
        self.out = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(mock.patch.dict(os.environ, GPUTALLY_OUT=str(self.out), GPUTALLY_SERVER=""))
        self.finish = self.enterContext(mock.patch.object(_reporter.atexit, "register"))
        self.said = self.enterContext(mock.patch.object(_state.os, "write"))
        _state.timeline = None
        _state.is_off = False
        _state.has_warned = False
        gputally.install()
        self.model = torch.nn.Linear(4, 4)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)

    def learn(self):
        self.model(torch.ones(4)).sum().backward()
        self.optimizer.step()

    def steps(self):
        self.finish.call_args.args[1]()
        lines = [json.loads(line) for path in self.out.glob("*.jsonl") for line in path.read_text().splitlines()]
        self.assertEqual(lines[-1]["kind"], "exit")
        return [line for line in lines if "kind" not in line]

    def test_steps_by_hand(self):
        for number in range(100, 103):
            self.learn()
            with gputally.checkpoint(), gputally.phase("data"):
                time.sleep(0.02)
            gputally.step(number, tokens=number * 10, loss=0.5, tensor=torch.ones(1), diverged=float("nan"))
        steps = self.steps()
        self.assertEqual([line["step"] for line in steps], [0, 101, 102])
        self.assertEqual((steps[-1]["tokens"], steps[-1]["custom"]), (1020, {"loss": 0.5}))
        self.assertGreaterEqual(steps[-1]["checkpoint_ms"], 20)
        self.assertNotIn("data_ms", steps[-1])
        self.assertGreater(steps[-1]["cpu_memory_mb"], 10)

    def test_several_optimizers_and_nested_passes_make_one_step(self):
        second = torch.optim.SGD(self.model.parameters(), lr=0.1)
        for _ in range(3):
            for _ in range(2):
                x = torch.ones(4, requires_grad=True)
                torch.utils.checkpoint.checkpoint(self.model, x, use_reentrant=True).sum().backward()
            self.optimizer.step()
            second.step()
        self.assertEqual(len(self.steps()), 3)

    def test_a_closure_runs_forward_within_the_optimizer(self):
        def closure():
            time.sleep(0.05)
            self.model(torch.ones(4)).sum().backward()

        for _ in range(4):
            self.optimizer.step(closure)
        last = self.steps()[-1]
        self.assertEqual(last["step"], 3)
        self.assertGreaterEqual(last["forward_ms"], 50)
        self.assertIn("optimizer_ms", last)

    def test_steps_are_numbered_on_from_a_restored_optimizer(self):
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.optimizer.state[self.model.bias] = {
            "step": torch.tensor(500.0),
            "exp_avg": torch.zeros(4),
            "exp_avg_sq": torch.zeros(4),
        }
        for _ in range(2):
            self.learn()
        self.assertEqual([line["step"] for line in self.steps()], [500, 501])

    def test_a_failure_of_ours_is_one_warning(self):
        self.learn()
        with mock.patch.object(Timeline, "push", side_effect=KeyError("bug")):
            before = self.model.bias.clone()
            for _ in range(3):
                self.learn()
                with gputally.phase("eval"):
                    gputally.step()
        self.assertFalse(torch.equal(before, self.model.bias))
        self.assertEqual(self.said.call_count, 1)
        self.steps()

    def test_the_programs_own_errors_pass_and_keep_nothing(self):
        def interrupt(*_):
            raise TimeoutError

        self.learn()
        self.addCleanup(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, interrupt))
        with self.assertRaises(TimeoutError):
            _state.safely(signal.raise_signal, signal.SIGUSR1)
        gc.disable()
        self.addCleanup(gc.enable)
        loss = torch.ones(1)
        kept = weakref.ref(loss)
        with self.assertRaisesRegex(RuntimeError, "does not require grad"):
            loss.backward()
        del loss
        self.assertIsNone(kept())
        self.learn()
        self.assertEqual(len(self.steps()), 2)
        self.said.assert_not_called()
