"""The parts that the view models of all kinds of result share."""

from collections.abc import Mapping, Sequence
from typing import Any

from orion_core.base.text import format_count, format_list
from orion_core.results.base import Note
from orion_core.views.findings import group_findings

type ViewModel = dict[str, Any]

REASON_LABELS = {
    "knowledge": "knowledge",
    "collider": "a collider",
    "intervention": "an intervention",
    "shape": "the fit's shape",
    "sites": "the sites",
    "score": "the score alone",
}
_MAX_VISIBLE_FINDINGS = 3
_FULL_EXPORT_LABELS = {"html": "Report (HTML)", "txt": "Summary (text)", "json": "Result (JSON)"}


def format_bits(bits: float) -> str:
    return format_count(round(bits), "bit")


def format_reasons(reasons: Sequence[str]) -> str:
    """Return the sentence fragment that names the `reasons` for an edge's direction."""
    labels = format_list([REASON_LABELS[reason] for reason in reasons])
    return f"Decided by {labels}" if reasons else "Direction undecided"


def build_table(title: str, note: str, columns: Mapping[str, Sequence[object]]) -> ViewModel:
    """Return a table of strings, bars `{text, fraction}` and actions `{text, target}`."""
    rows = list(zip(*columns.values(), strict=True))
    return {"title": title, "note": note, "header": list(columns), "rows": rows}


def build_findings(notes: Sequence[Note]) -> list[ViewModel]:
    """Return one group for each kind of note. A large group collapses all but its first text."""
    groups = []
    for notes_by_text in group_findings(notes):
        findings = [
            {
                "sites": ", ".join(note.site or "All sites" for note in duplicates),
                "message": duplicates[0].message,
                "hint": duplicates[0].remedy,
                "options": duplicates[0].options,
            }
            for duplicates in notes_by_text
        ]
        visible_count = len(findings) if len(findings) <= _MAX_VISIBLE_FINDINGS else 1
        groups.append({"visible": findings[:visible_count], "collapsed": findings[visible_count:]})
    return groups


def label_figure_formats(figure_name: str) -> dict[str, str]:
    return {suffix: f"{figure_name} ({suffix.upper()})" for suffix in ("svg", "png", "pdf")}


def build_downloads(
    title: str, labels: Mapping[str, str], *, is_per_site: bool = False
) -> list[ViewModel]:
    """Return the download menu: the formats in `labels`, then those that hold the whole result."""
    return [
        {"title": title, "formats": labels, "is_per_site": is_per_site},
        {"title": "Everything", "formats": _FULL_EXPORT_LABELS, "is_per_site": False},
    ]
