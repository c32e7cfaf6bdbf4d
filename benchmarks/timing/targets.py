"""Speed targets, as multiples of the reference time T: the run time of TOPIC on one case.

Stored measurements have T under the key "yardstick".
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.baselines.registry import BASELINES
from benchmarks.cases.case import BenchmarkCase
from benchmarks.markdown import format_cell, format_table
from benchmarks.measurements import Measurement, Measurements
from benchmarks.metrics import evaluate_result
from benchmarks.options import BenchmarkOptions
from benchmarks.timing.timers import time_orion
from orion_core import Result

GB = 1e9
REFERENCE_TIMEOUT_SECONDS = 3600


@dataclass(frozen=True)
class SpeedTarget:
    workload: str
    max_time_ratio: float
    max_gigabytes: float | None = None
    max_shd: int | None = None

    def is_met(self, run: Measurement) -> bool:
        return (
            run["seconds"] <= self.max_time_ratio * run["yardstick"]
            and (self.max_gigabytes is None or run["bytes"] <= self.max_gigabytes * GB)
            and (self.max_shd is None or run["shd"] <= self.max_shd)
        )

    def __str__(self) -> str:
        memory_limit = f", {self.max_gigabytes:g} GB" if self.max_gigabytes else ""
        shd_limit = f", SHD {self.max_shd}" if self.max_shd else ""
        return _format_time_ratio(self.max_time_ratio) + memory_limit + shd_limit


@cache
def time_reference(options: BenchmarkOptions) -> float:
    """Return T in seconds. It is measured once per run, while no other benchmark is running."""
    case = options.catalogue.get_first_case("cut")
    return BASELINES["topic"].run_cases([case], REFERENCE_TIMEOUT_SECONDS)[0]["seconds"]


def time_discover(case: BenchmarkCase, directory: Path, **environment: str) -> Measurement:
    """Time `orion discover` under the default policy on `directory`, and evaluate its result."""
    result_path = directory.with_name("result.json")
    arguments = directory, "--default-policy", "--out", result_path
    run = time_orion("discover", *arguments, environment=environment)
    result = Result.load(result_path)
    metrics = {"shd": evaluate_result(case.truth, result)["shd"], "rounds": result.rounds}
    return run | metrics | {"search_seconds": result.seconds, "shape": case.size_label}


def format_targets(targets: dict[str, SpeedTarget], measurements: Measurements) -> str:
    rows = []
    for name, target in targets.items():
        if run := measurements.get(name):
            seconds, reference_seconds = run["seconds"], run["yardstick"]
            labels = [f"`{name}`", target.workload, run.get("shape")]
            times = [seconds, reference_seconds, _format_time_ratio(seconds / reference_seconds)]
            details = [round(run["bytes"] / 1e6), run.get("shd"), run.get("rounds")]
            rows.append([*labels, *times, *details, target, target.is_met(run)])
    metrics = ["Seconds", "T", "Relative to T", "Peak MB", "SHD", "Rounds"]
    return format_table(["Name", "Workload", "Size", *metrics, "Target", "Met"], rows)


def _format_time_ratio(ratio: float) -> str:
    return f"T/{format_cell(1 / ratio)}" if ratio < 1 else f"{format_cell(float(ratio))} T"
