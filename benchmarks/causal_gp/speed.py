"""Run time of `find_causes`, including its graph search, and of scikit-learn on the same sets."""

import warnings
from time import perf_counter

import numpy as np
import polars as pl
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from benchmarks.causal_gp.simulation import OUTCOME, simulate_sites
from orion_core import warm_up
from orion_core.api import find_causes
from orion_core.site.gp.columns import standardise_columns


def print_timings(times_every_set: bool) -> None:
    case = simulate_sites(cause_count=4, site_count=2)
    warm_up()
    start = perf_counter()
    result = find_causes(OUTCOME, case.sources)
    orion_seconds, is_exact = perf_counter() - start, result.causes == case.causes
    print(f"ORION: {orion_seconds:.1f} s for {len(result.sets)} sets, exact: {is_exact}")

    rng, tables, sklearn_seconds = np.random.default_rng(0), list(case.sources.values()), 0.0
    cause_sets = [candidate.causes for candidate in result.sets]
    for size in sorted(set(map(len, cause_sets)) - {0}):
        fits = [(table, causes) for causes in cause_sets if len(causes) == size for table in tables]
        timed_fits = fits if times_every_set else [fits[rng.integers(len(fits))]]
        sklearn_seconds += len(fits) * np.mean([_time_sklearn_fit(*fit) for fit in timed_fits])
    method = "measured" if times_every_set else "estimated from one random fit per set size"
    ratio = sklearn_seconds / orion_seconds
    print(f"scikit-learn: {sklearn_seconds:.0f} s ({method}), {ratio:.0f} times as long")


def _time_sklearn_fit(table: pl.DataFrame, causes: list[str]) -> float:
    kernel = ConstantKernel() * RBF(np.ones(len(causes))) + WhiteKernel()
    inputs = standardise_columns(table.select(causes).to_numpy())
    start = perf_counter()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        GaussianProcessRegressor(kernel, normalize_y=True).fit(inputs, table[OUTCOME].to_numpy())
    return perf_counter() - start
