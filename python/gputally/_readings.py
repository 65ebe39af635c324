"""What a process can read of its own memory, CPU and disks."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any

from ._timeline import Timeline

MB = 1 << 20


class Readings:
    def __init__(self) -> None:
        self.before, self.has_nvml = self.counters(), True

    @staticmethod
    def counters() -> dict[str, float]:
        counters = {"time": time.monotonic(), "cpu_percent": time.process_time() * 100}
        with contextlib.suppress(OSError, KeyError), open("/proc/self/io") as file:
            io = dict(line.split(": ") for line in file)
            counters.update(disk_read_mbps=int(io["read_bytes"]) / 1e6, disk_write_mbps=int(io["write_bytes"]) / 1e6)
        return counters

    def age(self) -> float:
        return time.monotonic() - self.before["time"]

    def take(self, timeline: Timeline) -> dict[str, Any]:
        """Rates are since the last call."""
        before, now = self.before, self.counters()
        self.before, seconds = dict(now), max(now.pop("time") - before["time"], 1e-3)
        values = {name: max(count - before[name], 0) / seconds for name, count in now.items() if name in before}
        with contextlib.suppress(OSError), open("/proc/self/statm") as file:
            values["cpu_memory_mb"] = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / MB
        if timeline.device:
            # This asks PyTorch's allocator, and not the GPU.
            stats = timeline.torch.cuda.memory_stats_as_nested_dict(timeline.device["index"])
            values["total_memory_mb"] = timeline.device["total"] / MB
            if "allocated_bytes" in stats:
                used, count = stats["allocated_bytes"]["all"], stats["allocation"]["all"]["allocated"]
                values.update(gpu_memory_mb=used["current"] / MB, peak_memory_mb=used["peak"] / MB, allocations=count)
                values["ooms"] = stats["num_ooms"]
            values.update(self.utilization(timeline))
        return values

    def utilization(self, timeline: Timeline) -> dict[str, float]:
        try:
            return {"gpu_percent": timeline.torch.cuda.utilization(timeline.device["index"])} if self.has_nvml else {}
        except Exception:  # PyTorch needs nvidia-ml-py for it
            self.has_nvml = False
            return {}
