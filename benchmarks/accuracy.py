"""Accuracy of graphs, intervention targets, pair directions, edge stability and the search."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.cases import networks
from benchmarks.cases.case import BenchmarkCase
from benchmarks.markdown import format_table, join_paragraphs
from benchmarks.measurements import Measurement, Measurements, MeasurementStream
from benchmarks.metrics import Metrics, average_metric, evaluate_result
from benchmarks.optimum import compute_optimal_and_search_cost
from benchmarks.options import BenchmarkOptions
from orion_core import Result, discover
from orion_core.site.workers import get_cpu_count

GRAPH_HEADINGS = {
    "skeleton": "Skeleton errors",
    "shd": "SHD",
    "local_shd": "Local SHD",
    "sid": "SID",
    "edge_f1": "Edge F1",
    "target_f1": "Target F1",
    "other_shifts": "Other shifts",
    "rounds": "Rounds",
}
ORIENTATION_HEADINGS = {
    "arrows": "Oriented edges",
    "right_arrows": "Correct",
    "wrong_arrows": "Incorrect",
    "wrong_share": "Orientation error rate",
    "decided_share": "Orientation recall",
    "confounded": "Confounded pairs",
    "wrong_confounded": "False confounded pairs",
    "false_targets": "False targets",
}
METHOD_LABELS = {"local": "refined, local run"}
# The timing benchmarks run one case of each of these families, and report its SHD.
TIMED_FAMILIES = ("wide", "tall", "widest", "extract")
STABILITY_FAMILIES = ("cut", "small", "clinical", "null")
RESAMPLE_COUNT, MIN_STABILITY = 50, 0.9
OPTIMUM_FAMILIES = ("cut", "interact", "linear", "paper10")


# Every site applies the default policy, except in a local run.
discover_by_default = partial(discover, default_policy=True)
METHODS: dict[str, Callable[..., Result]] = {
    "refined": discover_by_default,
    "local": discover,
    "paper": partial(discover_by_default, method="paper"),
}


def run_benchmark(options: BenchmarkOptions) -> MeasurementStream:
    catalogue = options.catalogue
    # A job on small tables mostly holds the GIL, so the cases run in parallel processes.
    with ProcessPoolExecutor(get_cpu_count()) as pool:
        for name in options.select_names(name for name in catalogue if name not in TIMED_FAMILIES):
            # The published method needs one round per edge, and the networks have many edges.
            methods = ["refined"] if name in networks.NETWORK_FAMILIES else list(METHODS)
            metrics = _evaluate_graphs(list(catalogue.iter_cases(name)), methods, pool)
            yield name, {"origin": catalogue.describe_origin(name), **metrics}
    if options.select_names(["tuebingen"]) and (directory := catalogue.pairs_directory):
        yield "tuebingen", _evaluate_pairs(directory, 3 if options.is_trial else None)
    for name, families, count in (
        ("stability", STABILITY_FAMILIES, _count_stable_edges),
        ("optimum", OPTIMUM_FAMILIES, _count_optimal_searches),
    ):
        if options.select_names([name]):
            available = (family for family in families if family in catalogue)
            yield name, {family: count(catalogue.iter_cases(family)) for family in available}


def _evaluate_graphs(cases: list[BenchmarkCase], methods: list[str], pool: Executor) -> Measurement:
    map_cases = pool.map if len(cases) > 1 else map
    runs = {method: map_cases(partial(_evaluate_case, method), cases) for method in methods}
    return {method: list(runs[method]) for method in methods} | {"shape": cases[-1].size_label}


def _evaluate_case(method: str, case: BenchmarkCase) -> Metrics:
    return evaluate_result(case.truth, METHODS[method](case.tables, knowledge=case.knowledge))


def _evaluate_pairs(directory: Path, max_pairs: int | None) -> Measurement:
    """Sum the weights of the cause-effect pairs by method and outcome."""
    pairs = pl.read_csv(directory / "truth.csv").rows(named=True)[:max_pairs]
    outcomes = ("right", "wrong", "right, undecided", "wrong, undecided", "no edge")
    weights = {method: dict.fromkeys(outcomes, 0.0) for method in METHODS}
    rng = np.random.default_rng(0)
    for pair in pairs:
        table = pl.read_csv(directory / "pairs" / f"{pair['pair']}.csv", infer_schema_length=None)
        case = BenchmarkCase.from_pair(table, pair["cause"], is_swapped=rng.random() < 0.5)
        for method, run_method in METHODS.items():
            weights[method][_classify_outcome(case, run_method(case.tables))] += pair["weight"]
    return {"pairs": len(pairs), "weights": weights}


def _classify_outcome(case: BenchmarkCase, result: Result) -> str:
    if not result.edges:
        return "no edge"
    [edge] = result.edges
    outcome = "right" if (edge.cause, edge.effect) in case.truth.edges else "wrong"
    return outcome if edge.decided else f"{outcome}, undecided"


def _count_stable_edges(cases: Iterable[BenchmarkCase]) -> Measurement:
    counts = {"true": 0, "stable": 0, "both": 0}
    for case in cases:
        edges = discover_by_default(case.tables, stability=RESAMPLE_COUNT).edges
        stable = {(e.cause, e.effect) for e in edges if (e.stability or 0) >= MIN_STABILITY}
        counts["true"] += len(case.truth.edges)
        counts["stable"] += len(stable)
        counts["both"] += len(stable.intersection(case.truth.edges))
    return counts


def _count_optimal_searches(cases: Iterable[BenchmarkCase]) -> Measurement:
    costs = [compute_optimal_and_search_cost(case.tables) for case in cases]
    return {"cases": len(costs), "optimal": sum(cost <= optimum for optimum, cost in costs)}


def render_markdown(measurements: Measurements) -> str:
    families = {name: entry for name, entry in measurements.items() if "shape" in entry}
    orientation_rows = (
        [f"`{name}`", *(average_metric(family["refined"], key) for key in ORIENTATION_HEADINGS)]
        for name, family in families.items()
    )
    optimum_rows = (
        [
            name,
            counts["cases"],
            counts["optimal"],
            _compute_ratio(counts["optimal"], counts["cases"]),
        ]
        for name, counts in _append_total(measurements.get("optimum", {})).items()
    )
    return join_paragraphs(
        _format_graph_table(families),
        format_table(["Mean per case", *ORIENTATION_HEADINGS.values()], orientation_rows),
        _format_pair_table(measurements["tuebingen"]) if "tuebingen" in measurements else "",
        _format_stability_table(measurements.get("stability", {})),
        format_table(["Search", "Cases", "At the global optimum", "Proportion"], optimum_rows),
    )


def _format_graph_table(families: Measurements) -> str:
    rows = []
    for name, family in families.items():
        labels = [f"`{name}`", f"{family['shape']}, {family['origin']}"]
        for method in METHODS:
            if (runs := family.get(method)) and "shd" in runs[0]:
                exact = f"{sum(run['shd'] == 0 for run in runs)} of {len(runs)}"
                means = (average_metric(runs, key) for key in GRAPH_HEADINGS)
                rows.append([*labels, METHOD_LABELS.get(method, method), exact, *means])
                labels = ["", ""]
    return format_table(["Family", "Cases", "Method", "Exact", *GRAPH_HEADINGS.values()], rows)


def _format_pair_table(measurement: Measurement) -> str:
    rows = []
    for method, weight in measurement["weights"].items():
        total, oriented = sum(weight.values()), weight["right"] + weight["wrong"]
        correct = weight["right"] + weight["right, undecided"] + weight["no edge"] / 2
        rates = (_compute_ratio(part, total) for part in (correct, weight["no edge"], oriented))
        rows.append(
            [METHOD_LABELS.get(method, method), *rates, _compute_ratio(weight["right"], oriented)]
        )
    title = f"{measurement['pairs']} Tübingen pairs"
    return format_table([title, "Accuracy", "No edge", "Oriented", "Accuracy if oriented"], rows)


def _format_stability_table(families: Measurements) -> str:
    rows = (
        [
            name,
            counts["stable"],
            *(_compute_ratio(counts["both"], counts[k]) for k in ("stable", "true")),
        ]
        for name, counts in _append_total(families).items()
    )
    title = f"Stability ≥ {MIN_STABILITY}, {RESAMPLE_COUNT} resamples"
    return format_table([title, "Stable edges", "Precision", "Recall"], rows)


def _append_total(families: Measurements) -> Measurements:
    if not families:
        return {}
    total = pl.DataFrame(list(families.values())).sum().row(0, named=True)
    return {f"`{name}`": counts for name, counts in families.items()} | {"All": total}


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None
