"""Distances between an estimated graph and the ground truth. An undefined metric is None.

In the stored metric names, "arrows" are oriented edges.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean

import gadjid
import networkx as nx
import numpy as np

from benchmarks.cases.case import GroundTruth, Pair
from orion_core.base.knowledge import Knowledge
from orion_core.results.discovery import Result

Metrics = dict[str, float | None]
Pairs = Collection[Pair]

# The numerator and the denominator of each ratio.
RATIO_METRICS = {
    "wrong_share": ("wrong_arrows", "arrows"),
    "decided_share": ("right_arrows", "true_edges"),
}


def compute_shd(expected: Pairs, actual: Pairs) -> int:
    """Return the structural Hamming distance, in which a reversed edge counts once."""
    return len({frozenset(edge) for edge in set(expected) ^ set(actual)})


def count_skeleton_errors(expected: Pairs, actual: Pairs) -> int:
    """Count the missing and extra adjacencies, ignoring direction."""
    return len(set(map(frozenset, expected)) ^ set(map(frozenset, actual)))


def compute_f1(expected: Pairs, actual: Pairs) -> float | None:
    total = len(expected) + len(actual)
    return 2 * len(set(expected) & set(actual)) / total if total else None


def compute_sid(truth: GroundTruth, edges: Pairs) -> float:
    """Return the structural intervention distance, as a proportion of the ordered pairs."""
    indices = {name: index for index, name in enumerate(truth.variables)}
    adjacencies = np.zeros((2, len(indices), len(indices)), dtype=np.int8)
    for adjacency, graph_edges in zip(adjacencies, (truth.edges, edges), strict=True):
        for cause, effect in graph_edges:
            adjacency[indices[cause], indices[effect]] = 1
    return float(gadjid.sid(*adjacencies, edge_direction="from row to column")[0])


def compute_target_f1(truth: GroundTruth, targets: Pairs) -> float | None:
    """Return the F1 score over (site, variable) pairs, or None if there are no true targets."""
    true_targets = _flatten_by_site(truth.targets)
    return compute_f1(true_targets, targets) if true_targets else None


def _flatten_by_site(by_site: Mapping[str, Iterable[str]]) -> set[Pair]:
    return {(site, variable) for site, variables in by_site.items() for variable in variables}


def evaluate_graph(truth: GroundTruth, edges: Pairs, oriented: Pairs, confounded: Pairs) -> Metrics:
    """Compare a graph with `truth`.

    An oriented edge is correct if it is a true edge, and incorrect if the true graph has no
    directed path from its cause to its effect.
    """
    counts = {"edges": len(edges), "arrows": len(oriented), "confounded": len(confounded)}
    if truth.timeline:
        return {**counts, **_evaluate_temporal_order(truth.timeline, oriented)}
    ancestral_pairs = nx.transitive_closure_dag(nx.DiGraph(truth.edges)).edges
    true_confounded = set(map(frozenset, truth.confounded))
    return {
        **counts,
        "true_edges": len(truth.edges),
        "shd": compute_shd(truth.edges, edges),
        "skeleton": count_skeleton_errors(truth.edges, edges),
        "edge_f1": compute_f1(truth.edges, edges),
        "right_arrows": len(set(oriented).intersection(truth.edges)),
        "wrong_arrows": len(set(oriented).difference(ancestral_pairs)),
        "wrong_confounded": len(set(map(frozenset, confounded)) - true_confounded),
    }


def _evaluate_temporal_order(timeline: Knowledge, oriented: Pairs) -> Metrics:
    """Count edges into a root or an earlier tier as incorrect. Ignore edges within a tier."""
    tiers = {name: index for index, names in enumerate(timeline.tiers) for name in names}
    tiers |= dict.fromkeys(timeline.roots, -1)
    tier_pairs = [(tiers[cause], tiers[effect]) for cause, effect in oriented]
    return {
        "right_arrows": sum(cause < effect for cause, effect in tier_pairs),
        "wrong_arrows": sum(cause > effect or effect < 0 for cause, effect in tier_pairs),
    }


def evaluate_result(truth: GroundTruth, result: Result) -> Metrics:
    """Compute all metrics. If the true interventions are shifts, a reported shift is a target."""
    edges = [(edge.cause, edge.effect) for edge in result.edges]
    oriented = [(edge.cause, edge.effect) for edge in result.edges if edge.decided]
    true_targets = _flatten_by_site(truth.targets)
    shifts = _flatten_by_site({name: site.shifts or [] for name, site in result.sites.items()})
    targets = _flatten_by_site({name: site.targets for name, site in result.sites.items()})
    if truth.intervention == "shift":
        targets |= shifts
    metrics = evaluate_graph(truth, edges, oriented, [pair.variables for pair in result.confounded])
    metrics |= {"false_targets": len(targets - true_targets), "rounds": result.rounds}
    if truth.timeline:
        return metrics
    return metrics | {
        "local_shd": fmean(
            compute_shd(set(truth.edges).difference(truth.cut_edges.get(name, [])), site.edges)
            for name, site in result.sites.items()
        ),
        "sid": compute_sid(truth, edges),
        "target_f1": compute_target_f1(truth, targets),
        "other_shifts": len(shifts - true_targets),
    }


def average_metric(runs: Sequence[Metrics], name: str) -> float | None:
    """Average a metric over the runs that define it. A ratio is computed from the totals."""
    if name in RATIO_METRICS:
        numerator, denominator = (average_metric(runs, count) for count in RATIO_METRICS[name])
        return numerator / denominator if numerator is not None and denominator else None
    values = [value for run in runs if (value := run.get(name)) is not None]
    return fmean(values) if values else None
