"""Every column of every site under one name, before a job selects its variables."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import reduce
from operator import attrgetter, or_

from orion_core.analysis.attrition import build_attrition
from orion_core.analysis.codebook.summaries import SiteSummaries
from orion_core.base.declarations import ColumnType
from orion_core.base.errors import InputError
from orion_core.base.names import fold_name, suggest_name
from orion_core.base.study import StudyDefinition
from orion_core.messages.describe import (
    NO_FLAGS,
    ColumnKind,
    ColumnSummary,
    ValueFlag,
)
from orion_core.messages.findings import (
    CONSTANT_KINDS,
    Finding,
    FindingKind,
)
from orion_core.messages.limits import DEFAULT_POLICY
from orion_core.results.base import Note
from orion_core.results.finding_notes import describe_finding

_TYPICAL_SMALL_SITE_ROWS = 25  # Half of the default `min_rows`.


class ColumnCatalogue:
    """The sites' descriptions, in which each column has its most frequent local name.

    `row_count` omits small sites whose rows were not pooled. `released_row_count` is then None.
    A column is usable if some site can model it alone. With `pools_rows`, as in a pooled
    regression, it need only vary within sites over the whole group.
    """

    def __init__(
        self, summaries: SiteSummaries, definition: StudyDefinition | None, *, pools_rows: bool
    ) -> None:
        self.summaries, self._pools_rows = summaries, pools_rows
        self.descriptions = dict(sorted(summaries.descriptions.items()))
        self.row_counts = {site: d.row_count for site, d in self.descriptions.items()}
        self.row_count = summaries.pooled_row_count or sum(filter(None, self.row_counts.values()))
        is_counted = summaries.pooled_row_count or None not in self.row_counts.values()
        total = self.released_row_count = self.row_count if is_counted else None
        self.attrition = build_attrition(
            definition, summaries.attrition_counts, self.row_counts, total
        )
        self.entries = summaries.build_variables(definition)
        self.sites = tuple(self.descriptions)
        self.max_parents = min(site.max_parents for site in self.descriptions.values())
        self._names = summaries.names
        self._columns = {
            site: {self._resolve_name(column.name): column for column in description.columns}
            for site, description in self.descriptions.items()
        }
        self._findings = {
            site: [
                replace(finding, columns=tuple(map(self._resolve_name, finding.columns)))
                for finding in description.findings
            ]
            for site, description in self.descriptions.items()
        }
        self._validate_dictionary(definition)

    def estimate_row_count(self, site: str) -> float:
        """Return the site's row count, or else the mean of those that are withheld."""
        if row_count := self.row_counts[site]:
            return row_count
        released = list(filter(None, self.row_counts.values()))
        withheld_rows = self.row_count - sum(released)
        return withheld_rows / (len(self.sites) - len(released)) or _TYPICAL_SMALL_SITE_ROWS

    def estimate_observed_fraction(self, site: str, variable: str) -> float:
        """Return the rough fraction of the site's rows that have a value. 0 without a column."""
        if (column := self.get_column(site, variable)) is None:
            return 0.0
        if column.observed_count is not None:
            return column.observed_count / self.estimate_row_count(site)
        entry = self.entries[variable]
        row_count = sum(map(self.estimate_row_count, entry.sites))
        return min(entry.rough_observed_count / row_count, 1.0) if entry.is_summarised else 1.0

    def get_column(self, site: str, variable: str) -> ColumnSummary | None:
        """Return the column of `variable` at `site`, or None if it is unmeasured or constant."""
        return self._columns[site].get(variable)

    def get_follow_up_times(self, event: str) -> dict[str, str]:
        """Map each site that declares a follow-up time for `event` to its local column name."""
        return {
            site: f.columns[0]
            for site, description in self.descriptions.items()
            for f in description.findings
            if f.kind is FindingKind.FOLLOW_UP and fold_name(f.columns[-1]) == fold_name(event)
        }

    def _resolve_name(self, name: str) -> str:
        """Return the canonical name of a column, or raise InputError if no site has it."""
        if (folded := fold_name(name)) not in self._names:
            hint = suggest_name(name, self._names.values())
            raise InputError(f"No site offers a column {name!r}. {hint}")
        return self._names[folded]

    def _list_findings(self, kind: FindingKind) -> list[Finding]:
        return [f for findings in self._findings.values() for f in findings if f.kind is kind]

    def _find_flagged(self, site: str, kinds: Collection[FindingKind]) -> set[str]:
        return {name for f in self._findings[site] if f.kind in kinds for name in f.columns}

    def _is_usable(self, name: str) -> bool:
        if (entry := self.entries.get(name)) is None:
            return False
        columns = [column for site in self.sites if (column := self.get_column(site, name))]
        if any(column.observed_count is not None for column in columns):
            return True
        # A small site lists all its columns, so only the group's summary can exclude one.
        if not entry.is_summarised:
            return bool(columns)
        is_number = entry.kind is ColumnKind.NUMERIC and bool(entry.quantiles)
        has_model = is_number or len(entry.levels) > 1
        is_time = any(f.columns[0] == name for f in self._list_findings(FindingKind.FOLLOW_UP))
        is_listed = bool(columns) or (self._pools_rows and not is_time)
        return is_listed and entry.varies_within_sites and has_model

    def _build_site_notes(self, kinds: Collection[FindingKind]) -> list[Note]:
        return [
            describe_finding(finding, site)
            for site, findings in self._findings.items()
            for finding in sorted(findings, key=attrgetter("columns", "kind", "count"))
            if finding.kind in kinds and not self._is_judged_over_group(site, finding)
        ]

    def _is_judged_over_group(self, site: str, finding: Finding) -> bool:
        """Return whether `finding` says only that a site has too few rows to model a column."""
        is_tiny = self.estimate_row_count(site) < DEFAULT_POLICY.min_rows
        is_sparse = finding.kind in (*CONSTANT_KINDS, FindingKind.EMPTY)
        return is_sparse and (is_tiny or self._pools_rows) and self._is_usable(finding.columns[0])

    def _list_pooled_findings(self) -> Iterator[Note]:
        """Yield a note on values outside the dictionary that no site reported as its own."""
        for name, entry in self.entries.items():
            own = (values.flags for values in entry.site_values.values())
            if ValueFlag.OUTSIDE_DICTIONARY in entry.flags & ~reduce(or_, own, NO_FLAGS):
                message = (
                    f"{name!r} has values outside the data dictionary at a site that is too small "
                    "to release a count. They are read as missing."
                )
                hint = "Ask the small sites to check their tables under the study."
                kind = FindingKind.OUTSIDE_DICTIONARY.value
                yield Note(kind=kind, site=None, columns=[name], message=message, remedy=hint)

    def _validate_dictionary(self, definition: StudyDefinition | None) -> None:
        # A variable that was pivoted by visit has the number of the visit as a suffix.
        offered = {*self._names, *(key.rpartition("_")[0] for key in self._names)}
        for name, variable in definition.variables.items() if definition else ():
            if variable.effective_type is not ColumnType.IGNORE and fold_name(name) not in offered:
                raise InputError(
                    f"No site offers the study's variable {name!r}. Give each site's name for it "
                    "under `rename`, or ask the sites to add it to `columns`."
                )
