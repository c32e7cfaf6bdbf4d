"""Grouping and abbreviation of a result's findings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from orion_core.base.text import wrap_text
from orion_core.results.base import Note

MAX_LISTED = 10  # A short summary groups or truncates longer lists.
_MAX_FINDINGS_PER_KIND = 3


def abbreviate_names(names: Sequence[str], full: bool = False) -> str:
    if full or len(names) <= MAX_LISTED:
        return ", ".join(names)
    return f"{', '.join(names[: MAX_LISTED - 2])} and {len(names) - MAX_LISTED + 2} more"


def group_findings(notes: Sequence[Note]) -> list[list[list[Note]]]:
    """Group `notes` by kind and then by identical text, in order of first occurrence."""
    kinds = defaultdict[str, dict[str, list[Note]]](dict)
    for note in notes:
        kinds[note.kind].setdefault(note.text, []).append(note)
    return [list(groups.values()) for groups in kinds.values()]


def format_findings(notes: Sequence[Note], full: bool) -> Iterator[str]:
    """Yield each distinct finding once. Unless `full`, a frequent kind gets one example only."""
    if notes:
        yield "Findings"
    for groups in group_findings(notes):
        shown_count = len(groups) if full or len(groups) <= _MAX_FINDINGS_PER_KIND else 1
        for group in groups[:shown_count]:
            sites = abbreviate_names([note.site for note in group if note.site is not None], full)
            yield from wrap_text(f"{sites}: {group[0].text}" if sites else group[0].text, indent=2)
        if omitted := [note for group in groups[shown_count:] for note in group]:
            columns = abbreviate_names(sorted({name for note in omitted for name in note.columns}))
            sites = abbreviate_names(sorted({note.site for note in omitted if note.site}))
            scope = f"{f', about {columns}' if columns else ''}{f'; at {sites}' if sites else ''}"
            yield from wrap_text(f"and {len(omitted)} more of this kind{scope}", indent=4)
