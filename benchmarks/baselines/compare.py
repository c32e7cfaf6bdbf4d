"""Accuracy and run time of ORION and the baselines on the same cases."""

import os
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import typer

import orion_core
from benchmarks.baselines.plot import plot_shd_against_time
from benchmarks.baselines.registry import BASELINES, COMPARED_FAMILIES, MULTI_SITE_FAMILIES
from benchmarks.cases.case import BenchmarkCase
from benchmarks.markdown import format_cell, format_table, join_paragraphs
from benchmarks.measurements import Measurement, Measurements, MeasurementStream
from benchmarks.metrics import average_metric, evaluate_graph, evaluate_result
from benchmarks.options import BenchmarkOptions

ORION, ORION_ONE_CORE, EMPTY_GRAPH = "ORION", "ORION, one core", "Empty graph"
BASELINE_LABELS = [baseline.label for baseline in BASELINES.values()]
# The heading of each metric's table, and the function that selects its best value.
METRIC_TABLES: dict[str, tuple[str, Callable[..., float]]] = {
    "shd": ("SHD", min),
    "skeleton": ("Skeleton errors", min),
    "edge_f1": ("Edge F1", max),
    "wrong_share": ("Orientation error rate", min),
    "decided_share": ("Orientation recall", max),
    "target_f1": ("Target F1", max),
    "seconds": ("Seconds", min),
}


def run_benchmark(options: BenchmarkOptions) -> MeasurementStream:
    """Yield the runs of one method on one family at a time, for `merge_measurements`."""
    if unknown := set(options.baselines) - {*BASELINES, "orion"}:
        message = f"unknown baseline {min(unknown)!r}. Choose from orion, {', '.join(BASELINES)}."
        raise typer.BadParameter(message, param_hint="--peer")
    catalogue = options.catalogue
    families = {
        name: list(islice(catalogue.iter_cases(name), options.baseline_case_count))
        for name in options.selected_names or COMPARED_FAMILIES
        if name in catalogue
    }
    for method in options.baselines or ["orion", *reversed(BASELINES)]:
        for name, cases in families.items():
            if method == "orion":
                requirements, runs = {}, _run_orion(cases)
            elif name in (baseline := BASELINES[method]).families or name not in COMPARED_FAMILIES:
                requirements = {baseline.label: baseline.requirements}
                runs = {baseline.label: baseline.run_cases(cases, options.baseline_timeout)}
            else:
                continue
            origin = catalogue.describe_origin(name)
            yield name, {"origin": origin, "requirements": requirements, "runs": runs}


def merge_measurements(stored: Measurement, new: Measurement) -> Measurement:
    """Keep the stored runs of other methods, if they used the same cases."""
    if stored["origin"] != new["origin"]:
        return new
    return new | {field: stored[field] | new[field] for field in ("requirements", "runs")}


def _run_orion(cases: Sequence[BenchmarkCase]) -> dict[str, list[Measurement]]:
    _evaluate_orion(cases[0])  # Warm-up. The imports of a baseline are not timed either.
    runs = {ORION: list(map(_evaluate_orion, cases))}
    with _pin_to_one_core():
        runs[ORION_ONE_CORE] = [{"seconds": _evaluate_orion(case)["seconds"]} for case in cases]
    empty_metrics = (evaluate_graph(case.truth, [], [], []) for case in cases)
    return runs | {EMPTY_GRAPH: [{"shd": metrics.get("shd")} for metrics in empty_metrics]}


def _evaluate_orion(case: BenchmarkCase) -> Measurement:
    start = time.perf_counter()
    result = orion_core.discover(case.tables, knowledge=case.knowledge, default_policy=True)
    return {"seconds": time.perf_counter() - start, **evaluate_result(case.truth, result)}


@contextmanager
def _pin_to_one_core() -> Generator[None]:
    """Restrict the CPU affinity of this thread and of the threads that it starts."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def render_markdown(families: Measurements) -> str:
    packages = {pins[0] for family in families.values() for pins in family["requirements"].values()}
    # The two groups have different baselines, so they get separate tables.
    multi_site = {name: family for name, family in families.items() if name in MULTI_SITE_FAMILIES}
    others = {name: family for name, family in families.items() if name not in multi_site}
    return join_paragraphs(
        "![SHD against seconds, for each family and method](images/benchmark-peers.png)",
        *(_format_metric(group, name) for name in METRIC_TABLES for group in (multi_site, others)),
        f"Baseline versions: {', '.join(f'`{package}`' for package in sorted(packages))}.",
    )


def _format_metric(families: Measurements, metric: str) -> str:
    """Format one table. A failure replaces the mean, which the remaining cases would bias."""
    heading, select_best = METRIC_TABLES[metric]
    shows_failures = metric != "target_f1"  # A baseline that always failed still gets a column.
    measured = {
        label
        for family in families.values()
        for label, runs in family["runs"].items()
        if average_metric(runs, metric) is not None or (_get_failure(runs) and shows_failures)
    }
    all_labels = (ORION, ORION_ONE_CORE, *BASELINE_LABELS, EMPTY_GRAPH)
    labels, rows = [label for label in all_labels if label in measured], []
    for name, family in families.items():
        runs = {label: family["runs"].get(label, []) for label in labels}
        case_count = max(map(len, family["runs"].values()))
        means = {k: average_metric(runs[k], metric) for k in labels if not _get_failure(runs[k])}
        if values := [value for value in means.values() if value is not None]:
            cells = []
            for label in labels:
                text = _get_failure(runs[label]) or format_cell(means[label])
                text = f"**{text}**" if text == format_cell(select_best(values)) else text
                is_partial = means.get(label) is not None and len(runs[label]) < case_count
                cells.append(f"{text} ({len(runs[label])})" if is_partial else text)
            rows.append([f"`{name}`", case_count, *cells])
    return format_table([heading, "Cases", *labels], rows)


def _get_failure(runs: Sequence[Measurement]) -> str:
    return runs[-1].get("failure", "") if runs else ""


def save_plot(families: Measurements, path: Path) -> None:
    empty_shds = {
        name: shd
        for name, family in families.items()
        if (shd := average_metric(family["runs"].get(EMPTY_GRAPH, []), "shd")) is not None
    }
    points = {
        name: {
            label: (average_metric(runs, "seconds"), average_metric(runs, "shd"))
            for label, runs in families[name]["runs"].items()
            if label not in (ORION_ONE_CORE, EMPTY_GRAPH) and not _get_failure(runs)
        }
        for name in empty_shds
    }
    if points:
        plot_shd_against_time(points, empty_shds, [ORION, *BASELINE_LABELS]).savefig(path, dpi=110)
