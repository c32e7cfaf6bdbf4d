"""A site's own description of its table, within its limits."""

from dataclasses import replace

import numpy as np

from orion_core.base.constants import MAX_LEVELS, MAX_NAME_LENGTH
from orion_core.base.names import fold_name
from orion_core.messages.describe import (
    ColumnKind,
    ColumnSummary,
    DescribeRequest,
    DescribeResponse,
    RoleColumns,
    ValueSummary,
)
from orion_core.messages.findings import COUNTING_KINDS, MASKED_COUNT, Finding, FindingKind
from orion_core.messages.limits import MAX_PARENTS, SiteLimits
from orion_core.site.codebook.coarsening import Coarsener
from orion_core.site.codebook.tallies import TableTallies
from orion_core.site.tables.table import RecordedColumn, Table

# These state a column's type or place in the layout, so a site of any size may release them.
_STRUCTURAL_KINDS = frozenset(
    {
        FindingKind.IDENTIFIER,
        FindingKind.DATE,
        FindingKind.FREE_TEXT,
        FindingKind.REPEATED_NAME,
        FindingKind.UNSUPPORTED,
        FindingKind.IGNORED,
        FindingKind.FOLLOW_UP,
        FindingKind.VISIT,
    }
)
# These also determine how the columns that are not excluded were read.
_LAYOUT_KINDS = frozenset(
    {FindingKind.FOLLOW_UP, FindingKind.VISIT, FindingKind.DUMMIES, FindingKind.REPEATED_PATIENTS}
)


def describe_table(
    request: DescribeRequest,
    table: Table,
    tallies: TableTallies,
    limits: SiteLimits,
    coarsener: Coarsener,
) -> DescribeResponse:
    """Return all that the site releases of its own before any fit."""
    times = {f.columns[0]: f.columns[-1] for f in table.findings if f.kind is FindingKind.FOLLOW_UP}
    excluded = set(map(fold_name, request.excluded))
    findings = _exclude_findings(table, excluded)
    response = DescribeResponse(
        row_count=None,
        columns=tuple(
            ColumnSummary(column.name, _get_value_free_kind(column, tallies), None)
            for column in table.recorded.columns
            if column.name not in times and fold_name(column.name) not in excluded
        ),
        findings=tuple(f for f in findings if f.kind in _STRUCTURAL_KINDS),
        max_parents=min(limits.max_parents, MAX_PARENTS),
        releases_sums=limits.releases_sums,
        controls_disclosure=limits.controls_disclosure,
        releases_codebook=limits.releases_codebook,
        releases_regression=limits.releases_regression,
        pools_small_counts=limits.pools_small_counts,
        row_keys=table.recorded.row_keys
        if request.roles.names and limits.releases_codebook
        else (),
    )
    if (row_count := table.row_count) < limits.min_rows:
        return response

    def summarise_column(name: str, kind: ColumnKind, observed_count: int) -> ColumnSummary:
        rough_count = coarsener.coarsen_observed(fold_name(name), observed_count, row_count)
        return ColumnSummary(name, kind, rough_count or min(coarsener.min_count, row_count))

    masked = (_withhold_small_count(finding, table, coarsener) for finding in findings)
    response = replace(
        response,
        row_count=row_count,
        columns=tuple(
            summarise_column(c.name, c.kind, c.observed_count)
            for c in table.columns
            if fold_name(c.name) not in excluded
        ),
        # A clipped value is plausible, so the finding alone could reveal one patient.
        findings=tuple(
            f for f in masked if (f.kind, f.count) != (FindingKind.CLIPPED, MASKED_COUNT)
        ),
    )
    if not (request.with_values and limits.releases_codebook):
        return response
    roles, outcome = request.roles, fold_name(request.roles.outcome)
    declared_times = (time for time, event in times.items() if fold_name(event) == outcome)
    roles = replace(roles, times=(*roles.times, *declared_times))
    selected = set(map(fold_name, request.variables or table.recorded.column_indices))
    selected = selected.union(map(fold_name, roles.names)) - excluded
    selected |= {fold_name(time) for time, event in times.items() if fold_name(event) in selected}
    values = tuple(
        _summarise_values(column, tallies, roles, coarsener)
        for column in table.recorded.columns
        if fold_name(column.name) in selected
    )
    return replace(response, values=values)


def _exclude_findings(table: Table, excluded: set[str]) -> list[Finding]:
    """Replace the findings about the values of `excluded` columns by one that they are ignored."""
    names = {*table.recorded.column_indices, *table.column_indices}
    names.update(name for finding in table.findings for name in finding.columns)
    ignored = sorted(name for name in names if fold_name(name) in excluded)
    kept = (
        f for f in table.findings if f.kind in _LAYOUT_KINDS or not set(f.columns) & set(ignored)
    )
    return [*kept, *(Finding(FindingKind.IGNORED, (name,)) for name in ignored)]


def _get_value_free_kind(column: RecordedColumn, tallies: TableTallies) -> ColumnKind:
    """Return the declared kind, or else one that does not reveal the number of distinct values."""
    if column.is_declared and not column.is_grouping:
        return column.kind
    is_text = tallies.get_values(column).numbers is None
    return ColumnKind.CATEGORICAL if is_text else ColumnKind.NUMERIC


def _withhold_small_count(finding: Finding, table: Table, coarsener: Coarsener) -> Finding:
    if finding.kind not in COUNTING_KINDS:
        return finding
    column = table.recorded.find_column(finding.columns[0]) if finding.columns else None
    whole = column.observed_count if column else table.row_count
    is_releasable = coarsener.is_releasable(finding.count, whole)
    return finding if is_releasable else replace(finding, count=MASKED_COUNT)


def _summarise_values(
    column: RecordedColumn, tallies: TableTallies, roles: RoleColumns, coarsener: Coarsener
) -> ValueSummary:
    key, values = fold_name(column.name), tallies.get_values(column)
    tally, numbers = tallies.compute_tally(column, roles), values.numbers
    counts = {
        label: count
        for label, count in values.label_counts.items()
        if count >= coarsener.min_count and 0 < len(label) <= MAX_NAME_LENGTH
    }
    if len(counts) > MAX_LEVELS:  # Without disclosure control, rare labels are listed too.
        counts, tally = {}, tally._replace(continuous_sites=1)
    quantiles = np.empty(0)
    if numbers is not None and len(ranks := coarsener.select_ranks(key, len(numbers))):
        quantiles = coarsener.round_quantiles(numbers[np.rint(ranks).astype(int)])
    flags = coarsener.derive_flags(tally, sum(counts.values()), has_role=column.name in roles)
    return ValueSummary(
        column.name,
        _get_value_free_kind(column, tallies)
        if column.kind is ColumnKind.BINARY or column.is_grouping
        else column.kind,
        coarsener.coarsen_observed(key, tally.observed_count, tally.row_count),
        coarsener.coarsen_count(tally.minority_count, key, "minority"),
        tally.observed_count if coarsener.noise is None else None,
        tuple(counts),
        tuple(coarsener.coarsen_count(count, key, label) for label, count in counts.items()),
        tuple(quantiles.tolist()),
        column.unit[:MAX_NAME_LENGTH] if tally.observed_count >= coarsener.min_count else "",
        flags,
    )
