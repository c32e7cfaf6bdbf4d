"""One trial of the coverage benchmark. Worker processes cannot import from `__main__`."""

from time import process_time
from typing import NamedTuple

import numpy as np

from benchmarks.effects.studies import STUDIES
from orion_core.analysis.regression.meta_analysis import Z_CRITICAL
from orion_core.results.effect import Interval, Measure


class CoverageTrial(NamedTuple):
    intervals: dict[str, tuple[bool, float] | None]  # `_assess_interval` of each measure
    cpu_seconds: float


def assess_study(name: str, default_policy: bool, seed: int) -> CoverageTrial:
    start_time, study, intervals = process_time(), STUDIES[name](seed), {}
    estimates = study.estimate_effect(default_policy=default_policy).estimates
    for measure, true_effect in study.truth.items():
        pooled = estimates[measure].pooled if measure in estimates else None
        intervals[measure] = _assess_interval(pooled, true_effect, Measure(measure))
    return CoverageTrial(intervals, process_time() - start_time)


def _assess_interval(
    interval: Interval | None, true_effect: float, measure: Measure
) -> tuple[bool, float] | None:
    """Return whether `interval` covers, and the error in standard errors. None without one."""
    if interval is None or interval.estimate is None:
        return None
    values = np.array([interval.low, interval.estimate, interval.high, true_effect])
    low, estimate, high, truth = np.log(values) if measure.is_ratio else values
    return low <= truth <= high, (estimate - truth) / (high - low) * 2 * Z_CRITICAL
