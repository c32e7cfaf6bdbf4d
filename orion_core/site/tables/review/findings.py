"""A text summary of all sites' findings, grouped by kind and sorted by severity."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from orion_core.base.names import format_names
from orion_core.base.text import escape_controls, format_list, wrap_hanging, wrap_text
from orion_core.messages.findings import (
    CONSTANT_KINDS,
    DERIVED_KINDS,
    SENTINEL_KINDS,
    SENTINEL_VALUES,
    Finding,
    FindingKind,
)
from orion_core.messages.limits import DEFAULT_POLICY
from orion_core.results.base import Note
from orion_core.results.finding_notes import describe_finding
from orion_core.site.tables.table import Table

# Most severe first. Unlisted kinds come last.
_SEVERITY_ORDER = (
    # The result may be wrong unless the user acts.
    *("likely_missing_code", "likely_follow_up", "mixed_kinds", "similar_names", "short_rows"),
    "outliers",
    # The reader altered rows or cells.
    *("repeated_patients", "repeated_rows", "rows_of_nobody", "second_unit", "shared_code"),
    *("filled_gaps", "missing_code", "unreadable", "infinite", "skipped", "checkbox", "clipped"),
    # A potentially relevant column is excluded.
    *("formula", "grouping", "duplicate", "dummies", "two_numbers", "too_many_levels"),
    *("repeated_name", "unnamed_columns", "not_measured", "empty", "constant", "nearly_constant"),
)
_MAX_LISTED_SITES = 3


@dataclass
class _FindingGroup:
    """One note about one column, with the sites that reported it and their sentinel values."""

    note: Note
    sites: list[str] = field(default_factory=list)
    sentinels: set[str] = field(default_factory=set)

    def format_details(self, site_count: int, full: bool) -> str:
        details = [", ".join(sorted(self.sentinels))]
        if self.sites and site_count > 1:
            lists_names = full or len(self.sites) <= _MAX_LISTED_SITES
            sites = format_list(self.sites) if lists_names else f"{len(self.sites)} sites"
            details.append("every site" if len(self.sites) == site_count else sites)
        return f" ({' at '.join(filter(None, details))})" if any(details) else ""


def format_findings(
    tables: Mapping[str, Table], study_notes: Sequence[Note], *, full: bool
) -> Iterator[str]:
    """Yield the lines of the summary. Unless `full`, only one message is printed per kind."""
    by_kind: dict[str, dict[object, _FindingGroup]] = defaultdict(dict)
    for site, table in tables.items():
        # Whether a small site's column is constant or too sparse is judged over the group.
        is_small = len(tables) > 1 and table.row_count < DEFAULT_POLICY.min_rows
        omitted = DERIVED_KINDS.union([*CONSTANT_KINDS, FindingKind.EMPTY] if is_small else ())
        for finding in (f for f in table.findings if f.kind not in omitted):
            note = describe_finding(finding, site)
            key = note.message if full else finding.columns[:1]
            group = by_kind[note.kind].setdefault(key, _FindingGroup(note))
            group.sites += [site] * (site not in group.sites)
            group.sentinels.update(_get_sentinels(table, finding))
    for note in study_notes:
        by_kind[note.kind][note.message] = _FindingGroup(note)
    ranks = {kind: rank for rank, kind in enumerate(_SEVERITY_ORDER)}
    for kind in sorted(by_kind, key=lambda kind: (ranks.get(kind, len(ranks)), kind)):
        groups = sorted(by_kind[kind].values(), key=lambda group: -len(group.sites))
        # Study notes describe different relations and outcomes, so each is printed in full.
        printed = groups if full or not groups[0].sites else groups[:1]
        for group in printed:
            message = group.note.message + group.format_details(len(tables), full)
            yield from wrap_hanging(escape_controls(message), "  * ", 4)
            yield f"    {escape_controls(group.note.remedy)}"  # Unwrapped, so it can be copied.
        if others := groups[len(printed) :]:
            names = (
                format_names(group.note.columns[:1]) + group.format_details(len(tables), full)
                for group in others
            )
            yield from wrap_text(f"Likewise {', '.join(names)}.", indent=4)


def _get_sentinels(table: Table, finding: Finding) -> Sequence[str]:
    if finding.kind in SENTINEL_KINDS:
        return [str(SENTINEL_VALUES[finding.count])]
    is_inferred = finding.kind in (FindingKind.SHARED_SENTINEL, FindingKind.IMPUTED_VALUES)
    column = table.recorded.find_column(finding.columns[0]) if is_inferred else None
    return column.guessed_sentinels if column else ()
