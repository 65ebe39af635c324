"""Finds which run, rank and job a process is."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import time
from typing import Any

NAMESPACE_FILE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"


def host() -> str:
    names = ("GPUTALLY_NODE", "SLURMD_NODENAME", "NODE_NAME")
    return next((os.environ[name] for name in names if os.environ.get(name)), socket.gethostname())


def _pod() -> str:
    """Returns NAMESPACE/POD, or nothing outside Kubernetes."""
    namespace = os.environ.get("POD_NAMESPACE", "")
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        return ""
    if not namespace:
        with contextlib.suppress(OSError), open(NAMESPACE_FILE) as file:
            namespace = file.read().strip()
    return namespace and f"{namespace}/{os.environ.get('POD_NAME') or socket.gethostname()}"


def _names() -> tuple[str, str]:
    """Returns the run's name and its job."""
    env, pod = os.environ, _pod()
    if env.get("SLURM_JOB_ID"):
        run, job = "slurm-" + env["SLURM_JOB_ID"], env["SLURM_JOB_ID"]
    else:
        # The pods of a PyTorchJob, an indexed Job or a StatefulSet differ only in this ending.
        stem, ranked = re.subn(r"(-(master|worker|launcher|node))?(-\d+)+(-[a-z0-9]{5})?$", "", pod)
        fresh = env.get("GPUTALLY_NEW_RUN") or f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        run, job = stem if ranked else fresh, pod
    return env.get("GPUTALLY_RUN") or run, env.get("GPUTALLY_JOB") or job


def _is_distributed(torch: Any) -> bool:
    return torch is not None and bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def _agree(torch: Any, name: str, proposal: str) -> str:
    """The first rank to ask decides for all. That is no collective, so it waits for nobody."""
    store = torch.distributed.distributed_c10d._get_default_store()
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT") or 0
    return str(store.compare_set(f"gputally/{restarts}/{name}", "", proposal).decode())


def agree_on_step(torch: Any, step: int) -> int:
    """Ranks are compared step by step, so all must count from the same number."""
    return int(_agree(torch, "step", str(step))) if _is_distributed(torch) else step


def identify(torch: Any) -> dict[str, Any]:
    """Returns the members that each line has."""
    env, (run, job) = os.environ, _names()
    restarts = int(env.get("TORCHELASTIC_RESTART_COUNT") or 0)
    rank, world = int(env.get("RANK") or 0), int(env.get("WORLD_SIZE") or 1)
    # An attempt is known by when it began, which no kind of restart repeats.
    attempt = int(time.time() * 1000) if world == 1 else restarts
    if _is_distributed(torch):
        rank = torch.distributed.get_rank()
        world = torch.distributed.get_world_size()
        began, run = _agree(torch, "attempt", f"{int(time.time() * 1000)} {run}").split(" ", 1)
        attempt = int(began)
    members = {
        "run": run,
        "attempt": int(env.get("GPUTALLY_ATTEMPT") or attempt),
        "rank": rank,
        "world": world,
        "stage": int(env.get("GPUTALLY_STAGE") or 0),
        "host": host(),
        "cluster": env.get("GPUTALLY_CLUSTER") or env.get("SLURM_CLUSTER_NAME", ""),
        "job": job,
    }
    return {key: value for key, value in members.items() if value != ""}
