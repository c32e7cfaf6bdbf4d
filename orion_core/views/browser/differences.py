"""The view models of how each site differs from the global graph."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orion_core.base.text import format_count, format_list
from orion_core.results.discovery import Result
from orion_core.results.graph import EdgeState
from orion_core.views.browser.common import ViewModel, format_bits


class DifferenceMarker(NamedTuple):
    """A kind of difference. `style` is a CSS class, whose colour `symbol` makes redundant."""

    symbol: str
    label: str
    style: str


_MARKERS = {
    "hard": DifferenceMarker("✕", "Lost all causes", "intervention"),
    "soft": DifferenceMarker("−", "Lost some causes", "intervention"),
    "absent": DifferenceMarker("∅", "An edge is absent", "absent-edge"),
    "shift": DifferenceMarker("Δ", "Shifted", "shift"),
    "constant": DifferenceMarker("=", "Constant", "unavailable"),
    "too_rare": DifferenceMarker("~", "Too few events", "unavailable"),
    "not_measured": DifferenceMarker("?", "Not measured", "unavailable"),
}
_SHIFT_LABELS = {
    "level": "Level shifted",
    "curve": "Response changed",
    "noise": "Variance changed",
    "population": "Other population",
    "units": "Other units",
    "constant": "Constant",
}
_NO_DIFFERENCE_CELL = {"symbol": "·", "label": "No difference found"}
_UNASSESSED_CELL = {"symbol": "n/a", "label": "No cause lost; shifts not assessed"}
_MAX_LISTED_SITES = 4
_MAX_WIDE_GRID_SITES = 6
_MAX_UNFILTERED_VARIABLES = 15


def format_sites(names: Sequence[str]) -> str:
    """Return the site `names` as a list, or their count if there are many."""
    is_long = len(names) > _MAX_LISTED_SITES
    return format_count(len(names), "site") if is_long else format_list(names)


def build_differences(result: Result, site: str) -> list[ViewModel]:
    """Return the differences at `site`, most severe first. A node shows its variable's first."""
    site_index = list(result.sites).index(site)
    return [
        marker._asdict()
        | {"site_index": site_index, "variable": variable, "text": text, "detail": ", ".join(parts)}
        for marker, variable, text, parts in _find_differences(result, site)
    ]


def _find_differences(
    result: Result, name: str
) -> Iterator[tuple[DifferenceMarker, str, str, list[str]]]:
    """Yield the marker, variable, sentence and details of each difference at the site `name`."""
    site = result.sites[name]
    for target in site.interventions:
        details = [f"{target.kind.capitalize()} intervention", format_bits(target.evidence_bits)]
        if target.stability is not None:
            details.append(f"found in {target.stability:.0%} of resamples")
        text = f"No longer depends on {format_list(target.lost_parents)}."
        yield _MARKERS[target.kind], target.variable, text, details
    absent_neighbours = defaultdict(list)
    for edge in result.select_edges(name, EdgeState.ABSENT):
        absent_neighbours[edge.cause].append(edge.effect)
        absent_neighbours[edge.effect].append(edge.cause)
    for variable, neighbours in absent_neighbours.items():
        yield _MARKERS["absent"], variable, f"No edge to {format_list(neighbours)} here.", []
    for shift in site.distinct_shifts:
        details = [] if shift.evidence_bits is None else [format_bits(shift.evidence_bits)]
        if shift.agrees_with:
            details.append(f"as at {format_sites(shift.agrees_with)}")
        text = f"{shift.description[:1].upper()}{shift.description[1:].removesuffix('.')}."
        marker = _MARKERS["shift"]._replace(label=_SHIFT_LABELS[shift.kind])
        yield marker, shift.variable, text, details
    for variable in site.constant:
        yield _MARKERS["constant"], variable, "Constant here.", []
    for variable in site.too_rare:
        yield _MARKERS["too_rare"], variable, "Too few events here to assess its edges.", []
    for variable in site.not_measured:
        yield _MARKERS["not_measured"], variable, "Not measured here.", []


def build_marker_legend(differences: Sequence[ViewModel]) -> list[ViewModel]:
    """Return a legend entry for each marker that occurs in `differences`."""
    symbols = {difference["symbol"] for difference in differences}
    return [marker._asdict() for marker in _MARKERS.values() if marker.symbol in symbols]


def build_shift_overview(result: Result) -> list[ViewModel]:
    """Return each shifted variable with its sites, in descending order of their count."""
    sites_by_variable = defaultdict(list)
    for name, site in result.sites.items():
        for variable in dict.fromkeys(shift.variable for shift in site.distinct_shifts):
            sites_by_variable[variable].append(name)
    return [
        _MARKERS["shift"]._asdict() | {"variable": variable, "text": f" at {format_sites(names)}"}
        for variable, names in sorted(sites_by_variable.items(), key=lambda item: -len(item[1]))
    ]


def build_grid(result: Result, differences: Sequence[ViewModel]) -> ViewModel:
    """Return the table of variables by sites, given the `differences` at all sites."""
    is_compact = len(result.sites) > _MAX_WIDE_GRID_SITES
    differences_by_cell = defaultdict(list)
    for difference in differences:
        differences_by_cell[difference["site_index"], difference["variable"]].append(difference)
    unassessed = {
        (name, variable)
        for name, site in result.sites.items()
        if site.shifts is None
        for variable in result.variables
    }
    for note in result.findings:
        if note.kind == "shift_not_assessed" and note.site is not None:
            unassessed.update((note.site, variable) for variable in note.columns)

    def build_cell(site_index: int, site: str, variable: str) -> ViewModel:
        markers = differences_by_cell[site_index, variable]
        if not markers:
            return _UNASSESSED_CELL if (site, variable) in unassessed else _NO_DIFFERENCE_CELL
        sentences = " ".join(
            m["text"] if m["text"].startswith(m["label"]) else f"{m['label']}. {m['text']}"
            for m in markers
        )
        if is_compact:
            markers = list({marker["symbol"]: marker for marker in markers}.values())
        return {"label": f"{variable} at {site}: {sentences}", "markers": markers}

    return {
        "is_compact": is_compact,
        "is_filtered": len(result.variables) > _MAX_UNFILTERED_VARIABLES,
        "legend": build_marker_legend(differences),
        "placeholders": [_NO_DIFFERENCE_CELL, *([_UNASSESSED_CELL] if unassessed else [])],
        "rows": [
            {
                "variable": name,
                "cells": [build_cell(*item, name) for item in enumerate(result.sites)],
            }
            for name in result.variables
        ],
    }
