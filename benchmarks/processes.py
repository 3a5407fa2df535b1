"""CPU and memory usage of processes, from Linux's /proc."""

import os
import re
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

_TICKS = os.sysconf("SC_CLK_TCK")


def read_cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / _TICKS


def read_idle_seconds() -> float:
    """Return the idle time of all cores, including iowait."""
    fields = Path("/proc/stat").read_text().split(maxsplit=6)
    return (int(fields[4]) + int(fields[5])) / _TICKS


def read_memory_megabytes(pid: int, field: str = "VmHWM") -> float:
    """Return `field` of the process's status, by default peak resident memory. 0 if it has exited."""
    return (
        sum(map(int, re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()))) * 1024 / 1e6
    )


def list_process_and_children(pid: int) -> list[int]:
    return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]


class CpuRecord:
    """Samples of each component's CPU time, interpolated for an interval that is known only afterwards."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._used: dict[str, list[float]] = defaultdict(list)

    def record_sample(self, pids_by_component: dict[str, list[int]]) -> None:
        self._times.append(time.perf_counter())
        self._used["idle"].append(read_idle_seconds())
        for name, pids in pids_by_component.items():
            self._used[name].append(sum(map(read_cpu_seconds, pids)))

    def compute_usage(self, start: float, end: float) -> dict[str, float]:
        return {
            name: float(np.ptp(np.interp([start, end], self._times, used)))
            for name, used in self._used.items()
        }
