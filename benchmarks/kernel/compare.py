"""Fit time and held-out error of the MARS kernel, compared with R's earth and py-earth."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.datasets import make_friedman1, make_friedman2, make_friedman3
from threadpoolctl import threadpool_limits

from benchmarks.cases.simulation import SIMULATED_FAMILIES, simulate_case
from benchmarks.kernel import fitters
from benchmarks.kernel.fitters import BaselineFits, RegressionProblem
from benchmarks.markdown import format_table, join_paragraphs
from benchmarks.measurements import Measurement, Measurements, MeasurementStream
from benchmarks.options import BenchmarkOptions
from benchmarks.timing.timers import time_call
from orion_core import Settings, warm_up
from orion_core.analysis.tasks.discover import run_discovery
from orion_core.base.arrays import Ints
from orion_core.messages.aggregation import SiteGroup, SumRequest
from orion_core.messages.score import NO_PARENT, ScoreRequest
from orion_core.site.federation import LocalFederation
from orion_core.site.local import LocalSite
from orion_core.site.tables.reader import read_sites
from orion_core.site.tables.table import Table

Fitters = Mapping[str, Callable[[Sequence[RegressionProblem]], BaselineFits]]

BASELINES: Fitters = {"R earth": fitters.fit_r_earth, "py-earth": fitters.fit_py_earth}
TIMED_FIT_COUNTS = {"R earth": 400, "py-earth": 50}
TRAINING_ROWS, HELD_OUT_ROWS, SEED_COUNT = 1000, 2000, 3
# The noise follows Friedman (1991): a signal-to-noise ratio of 3 in the second and third function.
FRIEDMAN_GENERATORS = {
    "friedman1": partial(make_friedman1, noise=1),
    "friedman2": partial(make_friedman2, noise=125),
    "friedman3": partial(make_friedman3, noise=0.1),
}


class _ScoreRecorder(LocalFederation):
    """A federation that records each site's score requests, but not its independence tests."""

    def __init__(self, tables: Mapping[str, Table]) -> None:
        super().__init__(tables)
        self.batches: dict[str, list[ScoreRequest]] = {site: [] for site in tables}

    def fetch_totals(self, requests: Sequence[SumRequest]) -> list[Ints]:
        for batches in self.batches.values():
            batches += (request for request in requests if isinstance(request, ScoreRequest))
        return super().fetch_totals(requests)


def run_benchmark(options: BenchmarkOptions) -> MeasurementStream:
    baselines = dict(BASELINES)
    if not fitters.has_r_earth():
        del baselines["R earth"]
    warm_up()
    for name in options.select_names(["fit_time", *FRIEDMAN_GENERATORS, "cut", "interact"]):
        measure = _measure_fit_times if name == "fit_time" else partial(_measure_errors, name)
        with threadpool_limits(1):
            measurement = measure(options, baselines)
        yield name, measurement


def _measure_fit_times(options: BenchmarkOptions, baselines: Fitters) -> Measurement:
    case = options.catalogue.get_first_case("cut")
    tables = read_sites(case.tables)
    with _ScoreRecorder(tables) as federation:
        run_discovery(federation, Settings())
    # Families without parents are included in ORION's time, but are not counted as fits.
    families = [
        (site, [batch.columns[index] for index in (child, *parents) if index != NO_PARENT])
        for site, batches in federation.batches.items()
        for batch in batches
        for child, parents in zip(batch.children, batch.parents, strict=True)
        if parents[0] != NO_PARENT
    ]

    def replay_requests() -> None:
        for site, batches in federation.batches.items():
            uncached_site = LocalSite(tables[site], threads=1)
            for batch in batches:
                uncached_site.compute_share(batch, SiteGroup((uncached_site.membership,)))

    seconds = time_call(replay_requests, options.limit_repeats(7)) / len(families)
    measurement: Measurement = {"ORION": {"fits": len(families), "seconds": seconds}}
    shuffled = [families[index] for index in np.random.default_rng(0).permutation(len(families))]
    for name, fit_baseline in baselines.items():
        sample = [
            case.tables[site].select(columns).to_numpy()
            for site, columns in shuffled[: options.limit_repeats(TIMED_FIT_COUNTS[name])]
        ]
        fits = fit_baseline([RegressionProblem(rows, len(rows)) for rows in sample])
        seconds = statistics.fmean(fits.seconds)
        measurement[name] = {"fits": len(sample), "seconds": seconds, "version": fits.version}
    return measurement


def _measure_errors(name: str, options: BenchmarkOptions, baselines: Fitters) -> Measurement:
    """Return the held-out mean squared error of each implementation on each problem."""
    problems = list(_iter_problems(name, options))
    predictions = {"ORION": list(map(fitters.predict_with_orion, problems))}
    predictions |= {label: fit(problems).predictions for label, fit in baselines.items()}
    return {
        label: list(map(RegressionProblem.compute_error, problems, predicted, strict=True))
        for label, predicted in predictions.items()
    }


def _iter_problems(name: str, options: BenchmarkOptions) -> Iterator[RegressionProblem]:
    training_count = 100 if options.is_trial else TRAINING_ROWS
    row_count = training_count + HELD_OUT_ROWS
    for seed in options.catalogue.seeds[:SEED_COUNT]:
        if name in FRIEDMAN_GENERATORS:
            inputs, response = FRIEDMAN_GENERATORS[name](row_count, random_state=seed)
            yield RegressionProblem(np.column_stack([response, inputs]), training_count)
            continue
        spec = replace(SIMULATED_FAMILIES[name], site_count=1, row_count=row_count)
        case = simulate_case(spec, seed)
        [table] = case.tables.values()
        for child in case.truth.variables:
            if parents := [cause for cause, effect in case.truth.edges if effect == child]:
                yield RegressionProblem(table.select(child, *parents).to_numpy(), training_count)


def render_markdown(measurements: Measurements) -> str:
    timings, time_rows = measurements.get("fit_time", {}), []
    for name, timing in timings.items():
        label, seconds = f"{name} {timing.get('version', '')}".strip(), timing["seconds"]
        ratio = seconds / timings["ORION"]["seconds"]
        time_rows.append([label, timing["fits"], seconds * 1000, ratio])
    error_rows = (
        [f"`{name}`", len(errors["ORION"]), *(_format_ratio(errors, other) for other in BASELINES)]
        for name, errors in measurements.items()
        if name != "fit_time"
    )
    ratio_headings = (f"ORION / {baseline}" for baseline in BASELINES)
    return join_paragraphs(
        format_table(["MARS", "Fits timed", "Milliseconds per fit", "Ratio to ORION"], time_rows),
        format_table(["Held-out error", "Regressions", *ratio_headings], error_rows),
    )


def _format_ratio(errors: Measurement, baseline: str) -> str:
    if baseline not in errors:
        return "not installed"
    ratio = np.mean(np.divide(errors["ORION"], errors[baseline]))
    return f"**{ratio:.3f}**" if ratio > 1 else f"{ratio:.3f}"
