"""Exact, additive statistics of a site's recorded columns. They never leave the site unmasked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtrc

from orion_core.base.arrays import Floats, Ints
from orion_core.base.labels import is_event_label
from orion_core.messages.describe import (
    MAX_DISCRETE_VALUES,
    NO_FLAGS,
    ColumnKind,
    RoleColumns,
    ValueFlag,
)
from orion_core.messages.limits import MAX_SAMPLE_ROWS
from orion_core.site.tables.table import RecordedColumn, RecordedTable, map_levels

# A false alarm stops a job, so the test of missing times against the outcome has a low level.
_MISSINGNESS_TEST_LEVEL = 1e-3
_MIN_LATENESS_Z = 3.3  # the same level
# Events end follow-up, so they are usually earlier. If they are later in this share of pairs, the
# column may flag censoring. In the second share, the other patients' times are placeholders.
_CENSORING_SHARE, _PLACEHOLDER_SHARE = 0.6, 0.99
# Values outside a declared type are reported. More than this fraction of the rows that differ from
# the most frequent value are probably another coding, and stop the job.
_MAX_INVALID_FRACTION = 0.1
# So few inferred sentinels of a continuous column are reported, and hardly move an estimate.
_MAX_GUESSED_FRACTION = 0.01


class Tally(NamedTuple):
    """Counts that add up over sites. Those with a default are zero unless the column has a role."""

    row_count: int
    observed_count: int
    minority_count: int
    declaring_sites: int
    ordering_sites: int
    continuous_sites: int
    outside_count: int  # Cells outside the declared type, levels or range.
    invalid_count: int = 0
    guessed_count: int = 0
    varying_count: int = 0
    negative_count: int = 0
    missingness_statistic: int = 0  # G, for independence of a missing time and the outcome
    missingness_dof: int = 0
    # Pairs of patients with and without the event, by whether the former has the later time.
    later_pairs: int = 0
    earlier_pairs: int = 0
    pair_variance: int = 0  # of their difference, under independence (Mann and Whitney)

    @property
    def flags(self) -> ValueFlag:
        statistic, dof = self.missingness_statistic, self.missingness_dof
        is_dependent = dof > 0 and chdtrc(dof, statistic) < _MISSINGNESS_TEST_LEVEL
        excess = self.later_pairs - self.earlier_pairs
        is_significant = excess > _MIN_LATENESS_Z * self.pair_variance**0.5
        later_share = is_significant and self.later_pairs / (self.later_pairs + self.earlier_pairs)
        conditions = {
            ValueFlag.DECLARED: self.declaring_sites,
            ValueFlag.ORDERED: self.ordering_sites,
            ValueFlag.MANY_VALUES: self.continuous_sites,
            ValueFlag.INVALID_CELLS: self.invalid_count,
            ValueFlag.GUESSED_CELLS: self.guessed_count,
            ValueFlag.DIFFERS_WITHIN_PATIENT: self.varying_count,
            ValueFlag.OUTSIDE_DICTIONARY: self.outside_count,
            ValueFlag.LATER_WITH_EVENT: excess > 0,
            ValueFlag.NEGATIVE_TIMES: self.negative_count,
            ValueFlag.MISSING_BY_OUTCOME: is_dependent or later_share > _PLACEHOLDER_SHARE,
            ValueFlag.MUCH_LATER_WITH_EVENT: later_share > _CENSORING_SHARE,
        }
        return ValueFlag(sum((flag for flag, is_set in conditions.items() if is_set), NO_FLAGS))


@dataclass(frozen=True)
class ColumnValues:
    label_counts: Mapping[str, int]  # Empty for a continuous column.
    numbers: Floats | None  # The sorted, observed values of the sample. None for text.


class TableTallies:
    """`get_ranks` returns each partition's shuffled row ranks, which sample a large table."""

    def __init__(self, table: RecordedTable, get_ranks: Callable[[], Sequence[Ints]]) -> None:
        self.table, self._get_ranks = table, get_ranks
        self._values: dict[str, ColumnValues] = {}

    @cached_property
    def sample(self) -> Floats:
        """At most MAX_SAMPLE_ROWS rows, as (columns, rows), whatever the order of the table."""
        names = list(self.table.column_indices)
        if self.table.row_count <= MAX_SAMPLE_ROWS:
            return self.table.read_columns(names)
        pairs = zip(self.table.partitions, self._get_ranks(), strict=True)
        return np.hstack([p.read_columns(names)[:, ranks < MAX_SAMPLE_ROWS] for p, ranks in pairs])

    def get_values(self, column: RecordedColumn) -> ColumnValues:
        if column.name not in self._values:
            self._values[column.name] = self._count_values(column)
        return self._values[column.name]

    def compute_tally(self, column: RecordedColumn, roles: RoleColumns) -> Tally:
        counts = self.get_values(column).label_counts
        minority_count = column.observed_count - max(counts.values(), default=0)
        common = self.table.row_count, column.observed_count, minority_count
        tally = Tally(
            *common,
            int(column.is_declared),
            int(column.is_ordered),
            int(not counts),
            column.invalid_count * column.is_declared,
        )
        if column.name in roles:
            is_negligible = (
                not counts and column.guessed_count <= _MAX_GUESSED_FRACTION * column.observed_count
            )
            is_tolerated = (
                column.is_declared
                and column.invalid_count <= _MAX_INVALID_FRACTION * minority_count
            )
            tally = tally._replace(
                invalid_count=0 if is_tolerated else column.invalid_count,
                guessed_count=0 if is_negligible else column.guessed_count,
                varying_count=column.varying_count,
            )
        return self._check_time(column, roles, tally) if roles.is_time(column.name) else tally

    def _count_values(self, column: RecordedColumn) -> ColumnValues:
        if column.is_grouping:
            return ColumnValues({}, None)
        numbers = column.to_numbers(self.sample[self.table.column_indices[column.name]])
        if numbers is not None:
            numbers = np.sort(numbers[np.isfinite(numbers)])
            is_numeric = column.kind is ColumnKind.NUMERIC
            if is_numeric and np.count_nonzero(np.diff(numbers)) >= MAX_DISCRETE_VALUES:
                return ColumnValues({}, numbers)
        counts = self.table.count_labels(column) or {}
        labels = [label for label in column.levels if label in counts] or sorted(counts, key=float)
        return ColumnValues({label: counts[label] for label in labels}, numbers)

    def _check_time(self, time: RecordedColumn, roles: RoleColumns, tally: Tally) -> Tally:
        """Count the negative times, and cross-tabulate the missing ones with the outcome."""
        outcome = self.table.find_column(roles.outcome)
        levels = list(self.get_values(outcome).label_counts) if outcome else []
        negative_count, cells = 0, np.zeros(2 * len(levels), int)
        for partition in self.table.partitions:
            [values] = partition.read_columns([time.name])
            if (numbers := time.to_numbers(values)) is not None:
                negative_count += int((numbers < 0).sum())
            if outcome and levels and time.observed_count < self.table.row_count:
                [outcomes] = partition.read_columns([outcome.name])
                indices = outcome.to_level_indices(outcomes, levels)
                keys = (2 * indices + np.isnan(values))[indices >= 0]
                cells += np.bincount(keys.astype(int), minlength=len(cells))
        statistic, dof = _compute_g_test(cells.reshape(-1, 2))
        later_pairs, earlier_pairs, variance = (
            self._count_pairs(time, outcome) if outcome else (0, 0, 0)
        )
        return tally._replace(
            negative_count=negative_count,
            missingness_statistic=statistic,
            missingness_dof=dof,
            later_pairs=later_pairs,
            earlier_pairs=earlier_pairs,
            pair_variance=variance,
        )

    def _count_pairs(self, time: RecordedColumn, outcome: RecordedColumn) -> tuple[int, int, int]:
        """Return the sample's `later_pairs`, `earlier_pairs` and `pair_variance`."""
        times, outcomes = self.sample[[self.table.column_indices[c.name] for c in (time, outcome)]]
        if outcome.kind is not ColumnKind.BINARY:
            return 0, 0, 0
        meanings = [np.nan if (k := is_event_label(x)) is None else k for x in outcome.levels]
        is_event = map_levels(outcomes, meanings)
        censored, events = (np.sort(times[(is_event == k) & ~np.isnan(times)]) for k in (0, 1))
        variance = len(events) * len(censored) * (len(events) + len(censored) + 1) // 3
        later, earlier = censored.searchsorted(events).sum(), events.searchsorted(censored).sum()
        return int(later), int(earlier), variance


def _compute_g_test(cells: Ints) -> tuple[int, int]:
    """Return the rounded G statistic of a (levels, 2) table, and its degrees of freedom."""
    if not cells.sum(axis=0).all():
        return 0, 0
    expected = np.outer(cells.sum(axis=1), cells.sum(axis=0)) / cells.sum()
    statistic = 2 * cells[cells > 0] @ np.log(cells[cells > 0] / expected[cells > 0])
    return round(float(statistic)), len(cells) - 1
