"""The text summary of a discovery result, which is ASCII except for the user's own names."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from orion_core.base.text import (
    escape_controls,
    format_count,
    format_table,
    wrap_hanging,
    wrap_text,
)
from orion_core.messages.findings import CONSTANT_KINDS
from orion_core.results.base import Note
from orion_core.results.discovery import Result
from orion_core.results.graph import Edge, EdgeState, Sign
from orion_core.views.findings import MAX_LISTED, abbreviate_names, format_findings
from orion_core.views.graph_strengths import SIGN_LABELS, format_strength
from orion_core.views.knowledge import suggest_knowledge
from orion_core.views.tables import join_sections

_NO_BREAK = "\0"  # A placeholder for a non-breaking space. Escaped text never contains NUL.
_FULL_HINT = "This is the short summary. For all details, add --full, or call summary(full=True)."
_SIGN_MARKS = SIGN_LABELS | {Sign.POSITIVE: "+", Sign.NEGATIVE: "-", Sign.NON_MONOTONE: "+/-"}
_UNASSESSED_LABELS = {
    "not_measured": "not measured",
    "constant": "constant",
    "too_rare": "too few events",
}


def summarize_graph(result: Result, full: bool) -> str:
    """Return the conclusions, followed by what is undecided or could not be assessed."""
    full_text = _format_summary(result, full=True)
    text = full_text if full else _format_summary(result, full=False)
    return text if text == full_text else f"{text}\n\n{_FULL_HINT}"


def _format_summary(result: Result, full: bool) -> str:
    shift_count = sum(len(site.distinct_shifts) for site in result.sites.values())
    group_shifts = not full and shift_count > MAX_LISTED
    return join_sections(
        _format_heading(result),
        _format_directed_edges(result, full),
        _format_confounded_pairs(result),
        _format_sites(result, full, with_shifts=not group_shifts),
        _format_grouped_shifts(result) if group_shifts else [],
        _format_undecided_edges(result, full),
        _format_weak_edges(result, full),
        _format_unassessed(result, full),
        format_findings([n for n in result.findings if full or not _is_redundant(n, result)], full),
    )


def _format_heading(result: Result) -> Iterator[str]:
    yield (
        f"{format_count(len(result.variables), 'variable')}, "
        f"{format_count(len(result.sites), 'site')}, {format_count(result.row_count, 'row')} "
        f"({result.settings.method} method, {format_count(result.rounds, 'round')}, "
        f"{result.seconds:.2f} s)"
    )
    if not result.edges:
        yield "Global DAG: no edges"
        return
    edges, decided = format_count(len(result.edges), "edge"), sum(e.decided for e in result.edges)
    yield f"Global DAG: {edges}, {decided:,} with a decided direction"
    if isolated := result.isolated_variables:
        yield from wrap_text(f"no edges: {', '.join(isolated)}", indent=2)


def _format_directed_edges(result: Result, full: bool) -> Iterator[str]:
    edges = [edge for edge in result.edges if edge.decided]
    if full or len(edges) <= 2 * MAX_LISTED:
        yield from _tabulate_edges("Directed edges", edges)
    else:
        yield from _format_grouped_edges(edges)
    if any("score" in edge.decided_by for edge in edges):
        yield "  score: oriented by the score difference alone, without a further test"


def _format_grouped_edges(edges: Sequence[Edge]) -> Iterator[str]:
    """Group the edges by orientation rule, with knowledge last, and then by effect."""
    causes = defaultdict[str, defaultdict[str, list[str]]](lambda: defaultdict(list))
    for edge in sorted(edges, key=lambda edge: (edge.effect, -edge.gain_bits)):
        causes[", ".join(edge.decided_by)][edge.effect].append(edge.cause + _format_sign(edge))
    for reason in sorted(causes, key=lambda reason: (reason == "knowledge", reason)):
        yield f"Directed edges decided by {reason}"
        for effect, names in causes[reason].items():
            yield from wrap_text(f"{', '.join(names)} -> {effect}", indent=2)


def _tabulate_edges(title: str, edges: Sequence[Edge]) -> Iterator[str]:
    """Yield a table of `edges`, which must be all decided or all undecided."""
    if not edges:
        return
    width = max(len(escape_controls(edge.cause)) for edge in edges)
    columns = {title: [f"  {_format_edge(edge, width)}" for edge in edges]}
    if any(edge.sign for edge in edges):
        columns["sign"] = [SIGN_LABELS[edge.sign] if edge.sign else "" for edge in edges]
        heading = "strength" if edges[0].decided else "association, right on left"
        columns[f"{heading} (95% CI)"] = list(map(format_strength, edges))
    alignment = "<" * len(columns) + ">"
    columns["gain (bits)"] = [f"{edge.gain_bits:,.0f}" for edge in edges]
    if edges[0].decided:
        columns["decided by"] = [", ".join(edge.decided_by) for edge in edges]
    if any(edge.stability is not None for edge in edges):
        columns["stability"] = [_format_percent(edge.stability) for edge in edges]
        columns["same direction"] = [_format_percent(edge.direction_stability) for edge in edges]
    yield from format_table([list(columns), *zip(*columns.values(), strict=True)], alignment)


def _format_edge(edge: Edge, cause_width: int = 0) -> str:
    cause = escape_controls(edge.cause).ljust(cause_width)
    return f"{cause} {'->' if edge.decided else '--'} {edge.effect}"


def _format_sign(edge: Edge) -> str:
    return f" ({_SIGN_MARKS[edge.sign]})" if edge.sign else ""


def _format_percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.0%}"


def _join_unbroken(items: Iterable[str]) -> str:
    """Join `items` so that `_wrap_unbroken` breaks lines only between them."""
    return ", ".join(escape_controls(item).replace(" ", _NO_BREAK) for item in items)


def _join_edges(edges: Iterable[Edge]) -> str:
    return _join_unbroken(map(_format_edge, edges))


def _wrap_unbroken(text: str, prefix: str, indent: int) -> list[str]:
    return [line.replace(_NO_BREAK, " ") for line in wrap_hanging(text, prefix, indent)]


def _format_confounded_pairs(result: Result) -> Iterator[str]:
    if result.confounded:
        yield "Confounded pairs (a latent confounder explains them better than an edge)"
    for pair in result.confounded:
        yield from wrap_text(f"{' <-> '.join(pair.variables)} ({pair.evidence_bits:,.0f} bits)", 2)


def _format_sites(result: Result, full: bool, with_shifts: bool) -> Iterator[str]:
    yield "Sites"
    details = {name: list(_format_site_details(result, name, with_shifts)) for name in result.sites}
    shown = [name for name in details if details[name] or full or len(details) <= MAX_LISTED]
    rows = [[f"  {name}", result.sites[name].size_label] for name in shown]
    for name, heading in zip(shown, format_table(rows), strict=True):
        yield from _wrap_unbroken(_format_site_dag(result, name), f"{heading}  ", len(heading) + 4)
        yield from details[name]
    omitted = [result.sites[name] for name in details if name not in shown]
    if intact_count := sum(site.assessed for site in omitted):
        sites = format_count(intact_count, "site")
        if intact_count == len(omitted):
            sites = f"the other {sites}" if shown else "any site"
        yield f"  no edge was found to be missing at {sites}"
    if unassessed_count := len(omitted) - intact_count:
        yield f"  {format_count(unassessed_count, 'site')} not assessed"


def _format_site_dag(result: Result, site: str) -> str:
    """List the site's present edges or its missing edges, whichever are fewer."""
    if not result.sites[site].assessed:
        return "not assessed"
    present = result.select_edges(site, EdgeState.PRESENT)
    missing = result.select_edges(site, EdgeState.REMOVED, EdgeState.ABSENT)
    unassessed = result.select_edges(site, EdgeState.UNASSESSED)
    text = "the global DAG" + (f" without {_join_edges(missing)}" if missing else "")
    if unassessed:
        return f"{text}; {format_count(len(unassessed), 'edge')} not assessable"
    if not present:
        return "no edges"
    return f"only {_join_edges(present)}" if len(missing) > len(present) else text


def _format_site_details(result: Result, site: str, with_shifts: bool) -> Iterator[str]:
    for target in result.sites[site].interventions:
        stability = "" if target.stability is None else f", stability {target.stability:.0%}"
        text = f"target {target.variable} ({target.kind}): lost {', '.join(target.lost_parents)}"
        yield from wrap_text(f"{text} ({target.evidence_bits:,.0f} bits{stability})", indent=4)
    if absent := result.select_edges(site, EdgeState.ABSENT):
        yield from _wrap_unbroken(f"absent here: {_join_edges(absent)}", " " * 4, 6)
    for shift in result.sites[site].distinct_shifts if with_shifts else []:
        yield from wrap_text(f"shift  {shift.variable} ({shift.kind}): {shift.description}", 4)


def _format_grouped_shifts(result: Result) -> Iterator[str]:
    yield "Shifts"
    sites = defaultdict(list)
    for name, site in result.sites.items():
        for shift in site.distinct_shifts:
            sites[shift.variable, shift.kind].append(name)
    for (variable, kind), names in sorted(sites.items()):
        yield from wrap_text(f"{variable} ({kind}) at {abbreviate_names(names)}", indent=2)


def _format_undecided_edges(result: Result, full: bool) -> Iterator[str]:
    edges = sorted((e for e in result.edges if not e.decided), key=lambda edge: -edge.gain_bits)
    shown_count = len(edges) if full else MAX_LISTED
    yield from _tabulate_edges("Edges of undecided direction", edges[:shown_count])
    if weaker := edges[shown_count:]:
        items = (_format_edge(edge) + _format_sign(edge) for edge in weaker[:MAX_LISTED])
        text = f"and with a lower gain: {_join_unbroken(items)}"
        remainder = f" and {len(weaker) - MAX_LISTED} more" * (len(weaker) > MAX_LISTED)
        yield from _wrap_unbroken(text + remainder, "  ", 4)
    if edges:
        yield from wrap_text(suggest_knowledge(result), indent=2)
        yield "  `orion check PATH --write-knowledge FILE` writes a template for --knowledge."


def _format_weak_edges(result: Result, full: bool) -> Iterator[str]:
    if edges := sorted(result.weak_edges, key=lambda edge: -edge.evidence_bits):
        yield "Weak edges (significant, but too small to enter the DAG)"
        shown = edges if full else edges[:MAX_LISTED]
        items = (f"{e.cause} -- {e.effect} ({e.evidence_bits:,.0f} bits)" for e in shown)
        remainder = f" and {len(edges) - len(shown)} more" if shown != edges else ""
        yield from _wrap_unbroken(_join_unbroken(items) + remainder, "  ", 2)


def _format_unassessed(result: Result, full: bool) -> list[str]:
    """Return one line per group of variables that are unassessed at the same sites."""
    lines = []
    for field, label in _UNASSESSED_LABELS.items():
        sites_by_variable, variables_by_sites = defaultdict(list), defaultdict(list)
        for name, site in result.sites.items():
            for variable in getattr(site, field):
                sites_by_variable[variable].append(name)
        for variable, names in sorted(sites_by_variable.items()):
            variables_by_sites[tuple(names)].append(variable)
        for site_names, variables in variables_by_sites.items():
            sites = abbreviate_names(site_names, full)
            lines += wrap_text(f"{abbreviate_names(variables, full)}: {label} at {sites}", indent=2)
    if names := [name for name, site in result.sites.items() if site.shifts is None]:
        sites = "any site" if len(names) == len(result.sites) else abbreviate_names(names, full)
        lines += wrap_text(f"shifts not assessed at {sites}", indent=2)
    return ["Not assessable", *lines] if lines else []


def _is_redundant(note: Note, result: Result) -> bool:
    """Return whether the "Not assessable" section already covers `note` as too few events."""
    rare = result.sites[note.site].too_rare if note.site in result.sites else []
    return note.kind in CONSTANT_KINDS and set(note.columns) <= set(rare)
