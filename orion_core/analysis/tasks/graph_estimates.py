"""The stage after orientation: pooled fits of the final families, and what follows from them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from orion_core.analysis.client import SiteClient
from orion_core.analysis.heterogeneity.curves import add_site_curves
from orion_core.analysis.heterogeneity.shifts import (
    MechanismComparison,
    RemovedParents,
    fetch_deviations,
)
from orion_core.analysis.mechanisms.edges import EdgeEstimate, estimate_edge
from orion_core.analysis.mechanisms.fits import (
    Mechanism,
    explain_missing_release,
    fit_mechanism,
    needs_log_scale,
)
from orion_core.analysis.regression.rounds import gather_rounds, run_rounds
from orion_core.analysis.structure.search_result import SearchResult
from orion_core.analysis.study import Study, build_note
from orion_core.base.arrays import Bools
from orion_core.base.names import format_names
from orion_core.base.text import format_list
from orion_core.results.base import Note
from orion_core.results.graph import Edge, ResponseCurve, Shift

type NamedPair = tuple[str, str]


class GraphEstimates(NamedTuple):
    """`graph` has only the confirmed removals. `shifts` omits the sites that were not compared."""

    graph: SearchResult
    edge_estimates: Mapping[NamedPair, EdgeEstimate]
    curves: list[ResponseCurve]
    shifts: Mapping[str, list[Shift]]
    findings: list[Note]

    def annotate_edge(self, edge: Edge) -> Edge:
        """Return `edge` with its sign and strength, if it has them."""
        if (estimate := self.edge_estimates.get(edge.variables)) is None:
            return edge
        return edge.model_copy(update={"sign": estimate.sign, "strength": estimate.strength})


def estimate_graph(
    client: SiteClient, graph: SearchResult, is_rare: Bools, may_withdraw: bool
) -> GraphEstimates:
    """Fit each family in shared round trips, describe its edges, and compare the sites.

    With `may_withdraw`, a removal is discarded if the site's range of the parent explains it.
    """
    study, names = client.study, client.study.variables
    if note := explain_missing_release(study, "There are no signs, strengths, curves or shifts"):
        return GraphEstimates(graph, {}, [], {}, [note])
    client.stage = "estimating the edges"
    parents = {
        name: [names[parent] for parent in indices]
        for name, indices in zip(names, graph.parents, strict=True)
    }
    is_compared = sum(map(bool, study.row_counts.values())) > 1
    recorded, comparable = _fit_families(client, parents, is_compared)
    fitted = [(cause, effect) for effect in recorded for cause in recorded[effect].causes]
    rounds = gather_rounds(estimate_edge(recorded[effect], cause) for cause, effect in fitted)
    results = zip(fitted, run_rounds(client.fetch_totals, rounds), strict=True)
    estimates = {edge: estimate for edge, estimate in results if estimate}
    edges = [(cause, effect) for effect, causes in parents.items() for cause in causes]
    findings = list(_describe_missing([edge for edge in edges if edge not in estimates]))
    findings += _withhold_conflicting(study, estimates)

    client.stage = "comparing the sites"
    curves = add_site_curves(client, recorded, estimates)
    comparison = MechanismComparison(study, comparable, fetch_deviations(client, comparable))
    removed = _name_removals(study, graph)
    if may_withdraw:
        removed = comparison.confirm_removals(removed)
        graph = _keep_removals(study, graph, removed)
    constant = {
        site: set(study.list_constant(site)).difference(compress(names, site_is_rare))
        for site, site_is_rare in zip(study.sites, is_rare, strict=True)
    }
    shifts, notes = comparison.assess_shifts(removed, constant)
    return GraphEstimates(graph, estimates, curves, shifts, findings + notes)


def _fit_families(
    client: SiteClient, parents: Mapping[str, Sequence[str]], is_compared: bool
) -> tuple[dict[str, Mechanism], dict[str, Mechanism]]:
    """Return the fits in recorded units, for the edges, and those at which sites are compared.

    The two differ only in families with a skewed variable, which is compared on the log scale.
    """
    study = client.study
    recorded = {name: (name, False) for name in parents if parents[name]}
    comparable = {
        name: (name, needs_log_scale(study, name, parents[name])) for name in parents if is_compared
    }
    keys = list(dict.fromkeys([*recorded.values(), *comparable.values()]))
    fits = (fit_mechanism(study, name, parents[name], allows_log=is_log) for name, is_log in keys)
    fitted = dict(zip(keys, run_rounds(client.fetch_totals, gather_rounds(fits)), strict=True))
    return (
        {name: fit for name, key in recorded.items() if (fit := fitted[key])},
        {name: fit for name, key in comparable.items() if (fit := fitted[key])},
    )


def _describe_missing(edges: Sequence[NamedPair]) -> Iterator[Note]:
    if edges:
        pairs = format_list([f"{cause!r} and {effect!r}" for cause, effect in edges])
        message = f"The edges between {pairs} have no sign, strength or curve."
        hint = "Too few patients have both variables. Merge rare categories, or add sites."
        yield build_note("no_strength", _list_endpoints(edges), message, hint)


def _withhold_conflicting(study: Study, estimates: dict[NamedPair, EdgeEstimate]) -> list[Note]:
    """Keep only the sign of an edge if the sites record one of its ends in different ways."""
    conflicts = study.list_stopping_conflicts(study.variables)
    names = {name for conflict in conflicts for name in conflict.columns}
    if not (edges := [edge for edge in estimates if not names.isdisjoint(edge)]):
        return []
    for edge in edges:
        curve = estimates[edge].curve.model_copy(update={"pooled": [], "low": [], "high": []})
        estimates[edge] = estimates[edge]._replace(strength=None, curve=curve)
    columns = sorted(names.intersection(_list_endpoints(edges)))
    message = (
        f"The edges of {format_names(columns)} have no strength or pooled curve, because the sites "
        "use different units or labels."
    )
    return [build_note("no_strength", columns, message, "Convert them in the study file.")]


def _list_endpoints(edges: Collection[NamedPair]) -> list[str]:
    return sorted({name for edge in edges for name in edge})


def _name_removals(study: Study, graph: SearchResult) -> RemovedParents:
    names = study.variables
    removed: dict[str, dict[str, list[str]]] = {site: {} for site in study.sites}
    for cause, effect in graph.edges:
        for index in graph.scores[cause, effect].removals:
            removed[study.sites[index]].setdefault(names[effect], []).append(names[cause])
    return removed


def _keep_removals(study: Study, graph: SearchResult, removed: RemovedParents) -> SearchResult:
    names, sites = study.variables, study.sites
    return graph.with_removals(
        {
            edge: {
                s: bits for s, bits in score.removals.items() if names[edge[1]] in removed[sites[s]]
            }
            for edge, score in graph.scores.items()
        }
    )
