"""The view model of a discovered graph."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import sqrt

from orion_core.base.text import format_count
from orion_core.results.discovery import Result
from orion_core.results.graph import ConfoundedPair, Edge, EdgeState
from orion_core.views.browser import common, differences
from orion_core.views.browser.common import ViewModel, format_bits
from orion_core.views.browser.edges import (
    REASON_SYMBOLS,
    STATE_TITLES,
    SitesByState,
    build_edge_view,
    build_pair_view,
)
from orion_core.views.graph_strengths import SIGN_LABELS, SIGN_SYMBOLS, format_strength
from orion_core.views.knowledge import suggest_knowledge

type _Link = Edge | ConfoundedPair

# Above these sizes, selecting a variable shows only its neighbours, and the view opens on the
# variable of highest degree, because the whole graph is slow to lay out and hard to read.
_MAX_SMALL_GRAPH_VARIABLES = 30
_MAX_INITIAL_EDGES = 300
_STATE_LABELS = {
    EdgeState.REMOVED: "Lost here",
    EdgeState.ABSENT: "Absent here",
    EdgeState.UNASSESSED: "Not assessable here",
}
_KIND_LABELS = {"undecided": "Direction undecided", "confounded": "↔ Latent confounder"}
_EXPORT_LABELS = common.label_figure_formats("Figure") | {
    "csv": "Edge table (CSV)",
    "dagitty": "DAGitty",
    "dot": "Graphviz DOT",
    "graphml": "GraphML",
}


def build_graph_view(result: Result) -> ViewModel:
    """Return the view model that graph-result.js draws.

    Its `edges` include the confounded pairs, in descending order of evidence. Each site's
    `edge_states` has the same order.
    """
    links = sorted(result.get_edge_states(None), key=_get_evidence, reverse=True)
    states = {name: result.get_edge_states(name) for name in result.sites}
    sites_by_state = {link: defaultdict[EdgeState, list[str]](list) for link in links}
    for name, site_states in states.items():
        for link, state in site_states.items():
            sites_by_state[link][state].append(name)
    edges = _build_edge_views(result, sites_by_state)
    sites = [_build_site_view(result, name, [states[name][e] for e in links]) for name in states]
    all_differences = [difference for site in sites for difference in site["differences"]]
    degrees = Counter(variable for link in links for variable in link.variables)
    hub = (
        max(result.variables, key=degrees.__getitem__) if len(links) > _MAX_INITIAL_EDGES else None
    )
    advice = suggest_knowledge(result)
    return {
        "totals": _build_totals(result),
        "variables": result.variables,
        "isolated": result.isolated_variables,
        "is_large": len(result.variables) > _MAX_SMALL_GRAPH_VARIABLES,
        "initial_variable": hub,
        "edges": list(edges.values()),
        "sites": sites,
        "state_suffixes": {state: f", {label.lower()}" for state, label in _STATE_LABELS.items()},
        "legend": list(_build_legend(list(edges.values()))),
        "overview": {
            "undecided_note": advice
            and f"A dashed line is an edge whose direction is not identified. {advice}",
            "interventions": [d for d in all_differences if d["style"] == "intervention"],
            "shifts": differences.build_shift_overview(result),
        },
        "grid": differences.build_grid(result, all_differences),
        "edge_tables": [t for t in _build_tables(edges, sites_by_state) if t["rows"]],
        "weak_edges": [
            f"{edge.cause} — {edge.effect}, {format_bits(edge.evidence_bits)}"
            for edge in sorted(result.weak_edges, key=lambda edge: -edge.evidence_bits)
        ],
        "findings": common.build_findings(result.findings),
        "downloads": common.build_downloads("The shared graph", _EXPORT_LABELS, is_per_site=True),
    }


def _get_evidence(link: _Link) -> float:
    return link.gain_bits if isinstance(link, Edge) else link.evidence_bits


def _build_edge_views(
    result: Result, sites_by_state: Mapping[_Link, SitesByState]
) -> dict[_Link, ViewModel]:
    curves = {(curve.cause, curve.effect): curve for curve in result.curves}
    # Evidence grows with the row count, so `strength` is relative to the strongest edge.
    max_evidence = max([1, *map(_get_evidence, sites_by_state)])
    views = {}
    for index, (link, sites) in enumerate(sites_by_state.items()):
        if isinstance(link, Edge):
            view = build_edge_view(result, link, sites, curves.get(link.variables))
        else:
            view = build_pair_view(link)
        views[link] = view | {
            "index": index,
            "cause": link.variables[0],
            "effect": link.variables[1],
            "evidence": format_bits(_get_evidence(link)),
            "strength": sqrt(max(_get_evidence(link), 0) / max_evidence),
        }
    return views


def _build_site_view(result: Result, name: str, edge_states: Sequence[EdgeState]) -> ViewModel:
    site, site_differences = result.sites[name], differences.build_differences(result, name)
    size = site.size_label
    present_count = len(result.select_edges(name, EdgeState.PRESENT))
    summary = f"{size}. Has {present_count} of the {format_count(len(result.edges), 'edge')}"
    if unassessed := result.select_edges(name, EdgeState.UNASSESSED):
        summary += f", and cannot assess {len(unassessed)}"
    legend = [{"label": text, "style": s} for s, text in _STATE_LABELS.items() if s in edge_states]
    return {
        "name": name,
        "size": size,
        "summary": f"{summary}.",
        "note": "Shifts were not assessed at this site." if site.shifts is None else "",
        "edge_states": edge_states,
        "differences": site_differences,
        "legend": [*legend, *differences.build_marker_legend(site_differences)],
    }


def _build_totals(result: Result) -> list[tuple[str, str]]:
    sites = result.sites.values()
    directed_count = sum(edge.decided for edge in result.edges)
    shift_count = sum(len({shift.variable for shift in site.distinct_shifts}) for site in sites)
    counts = {
        "Sites": len(sites),
        "Rows": result.row_count,
        "Variables": len(result.variables),
        "Arrows": directed_count,
        "Undecided": len(result.edges) - directed_count,
        "Confounded": len(result.confounded) or None,
        "Interventions": sum(len(site.interventions) for site in sites),
        "Shifts": shift_count if any(site.shifts is not None for site in sites) else None,
    }
    return [(label, f"{count:,}") for label, count in counts.items() if count is not None]


def _build_legend(edges: Sequence[ViewModel]) -> Iterator[ViewModel]:
    """Yield entries for the thinnest and thickest line, and the reasons and kinds in `edges`."""
    extremes = {edge["evidence"]: edge["strength"] for edge in (*edges[-1:], *edges[:1])}
    for label, strength in extremes.items():
        yield {"label": label, "style": EdgeState.PRESENT, "strength": strength}
    symbols = {reason["symbol"] for edge in edges for reason in edge["reasons"]}
    for reason, symbol in REASON_SYMBOLS.items():
        if symbol in symbols:
            yield {"label": common.format_reasons([reason]), "style": "reason", "symbol": symbol}
    for sign, symbol in SIGN_SYMBOLS.items():
        if any(edge["sign"] == symbol for edge in edges):
            yield {"label": SIGN_LABELS[sign].capitalize(), "style": "reason", "symbol": symbol}
    for kind, label in _KIND_LABELS.items():
        if any(edge["kind"] == kind for edge in edges):
            yield {"label": label, "style": kind}


def _build_tables(
    views: Mapping[_Link, ViewModel], sites_by_state: Mapping[_Link, SitesByState]
) -> Iterator[ViewModel]:
    """Yield the table of edges, with the directed ones first, and that of confounded pairs."""

    def build_columns(title: str, links: Sequence[_Link]) -> dict[str, Sequence[object]]:
        rows = [views[link] for link in links]
        return {
            title: [{"text": row["name"], "target": row["index"]} for row in rows],
            "Evidence": [{"text": row["evidence"], "fraction": row["strength"]} for row in rows],
        }

    edges = sorted((e for e in views if isinstance(e, Edge)), key=lambda edge: not edge.decided)
    note = (
        f"{format_count(len(edges), 'edge')}: arrows first, and the strongest first. Evidence is "
        "how much worse the data are explained without the edge; 10 bits are like odds of 1,000 "
        "to 1, if the method's assumptions hold."
    )
    columns = build_columns("Edge", edges)
    if any(edge.sign for edge in edges):
        note += " For an undecided edge, the strength is only an association."
        columns["Sign"] = [SIGN_LABELS[e.sign].capitalize() if e.sign else "" for e in edges]
        columns["Strength (95% CI)"] = list(map(format_strength, edges))
    columns["Direction"] = [common.format_reasons(edge.decided_by) for edge in edges]
    if any(edge.stability is not None for edge in edges):
        note += " Stability is the fraction of resamples that selected the edge."
        columns["Stability"] = [f"{edge.stability or 0:.0%}" for edge in edges]
        columns["In this direction"] = [f"{edge.direction_stability or 0:.0%}" for edge in edges]
    for state in (EdgeState.REMOVED, EdgeState.ABSENT):
        if any(cells := [differences.format_sites(sites_by_state[e][state]) for e in edges]):
            columns[STATE_TITLES[state]] = cells
    yield common.build_table("", note, columns)

    pairs = [link for link in views if isinstance(link, ConfoundedPair)]
    note = "A latent confounder explains these better than an edge."
    yield common.build_table("Confounded pairs", note, build_columns("Pair", pairs))
