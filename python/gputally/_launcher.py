"""Makes torchrun report how its workers ended, since a worker that is killed cannot report that itself."""

from __future__ import annotations

import json
import os
import time
from typing import Any

from . import _outputs, _state, _wrap

IDENTITY_KEYS = ("run", "attempt", "rank", "world", "stage", "host", "cluster", "job")
POST_TIMEOUT_SECONDS = 2


def patch(module: Any) -> None:
    agent = module.LocalElasticAgent
    original = agent._monitor_workers

    def monitor_workers(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        _state.safely(_report_failures, result)
        return result

    _wrap.replace(agent, "_monitor_workers", monitor_workers)


def _report_failures(result: Any) -> None:
    """Adds an exit to the step file of each worker that failed, and posts those exits to the server."""
    folder = os.environ.get("GPUTALLY_OUT")
    if not result.failures or not folder:
        return

    exits = b""
    names = os.listdir(folder)
    for failure in result.failures.values():
        suffix = _outputs.file_suffix(failure.pid)
        for name in names:
            if name.endswith(suffix):
                exits += _append_exit(os.path.join(folder, name), failure.exitcode)

    server = os.environ.get("GPUTALLY_SERVER")
    if server and exits:
        _outputs.Poster(server, warns=False).post(exits, POST_TIMEOUT_SECONDS)


def _append_exit(path: str, exit_code: int) -> bytes:
    """Returns the line that it has added. The worker's identity comes from the first line of its file."""
    with open(path) as file:
        first_line = json.loads(file.readline())
    line = {key: first_line[key] for key in IDENTITY_KEYS if key in first_line}
    line.update(kind="exit", exit_code=exit_code, ts_ms=int(time.time() * 1000))
    text = json.dumps(line).encode() + b"\n"
    _outputs.append(path, text)
    return text
