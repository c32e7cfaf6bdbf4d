"""Wall-clock time and peak memory of function calls, commands and server processes."""

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from benchmarks.measurements import Measurement

ORION_EXECUTABLE = Path(sys.executable).with_name("orion")
TIMER_SCRIPT = Path(__file__).with_name("time_command.py")


def time_call(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median duration of `repeat_count` calls, in seconds."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def time_orion(*arguments: str | Path, environment: Mapping[str, str] = {}) -> Measurement:
    """Run `orion` in a new process, and return its duration and its peak memory."""
    command = [sys.executable, "-I", TIMER_SCRIPT, ORION_EXECUTABLE, *arguments]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"orion {arguments[0]} failed: {process.stderr}")
    seconds, kibibytes = process.stdout.split()
    return {"seconds": float(seconds), "bytes": int(kibibytes) * 1024}


def select_median_run(runs: Iterable[Measurement]) -> Measurement:
    sorted_runs = sorted(runs, key=lambda run: run["seconds"])
    return sorted_runs[len(sorted_runs) // 2]


def read_peak_bytes(pid: int) -> int:
    """Return the peak resident set size of a running process."""
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) * 1024 if match else 0
