"""Has torchrun say how its workers ended, which one that is killed cannot."""

from __future__ import annotations

import json
import os
import time
from typing import Any

from . import _outputs, _state, _wrap

IDENTITY = ("run", "attempt", "rank", "world", "stage", "host", "cluster", "job")


def patch(module: Any) -> None:
    agent = module.LocalElasticAgent
    original = agent._monitor_workers

    def monitor(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        _state.safely(_report, result)
        return result

    _wrap.replace(agent, "_monitor_workers", monitor)


def _report(result: Any) -> None:
    out, server = os.environ.get("GPUTALLY_OUT"), os.environ.get("GPUTALLY_SERVER")
    if not result.failures or not out:
        return
    names, lines = os.listdir(out), b""
    for failure in result.failures.values():
        for path in [os.path.join(out, name) for name in names if name.endswith(_outputs.file_ending(failure.pid))]:
            with open(path) as file:
                first = json.loads(file.readline())
            line = {key: first[key] for key in IDENTITY if key in first}
            line.update(kind="exit", exit_code=failure.exitcode, ts_ms=int(time.time() * 1000))
            text = json.dumps(line).encode() + b"\n"
            _outputs.append(path, text)
            lines += text
    if server and lines:
        _outputs.Poster(server, speaks=False).post(lines, 2)
