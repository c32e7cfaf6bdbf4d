"""A site's columns as the contrasts, strata and covariates of signed tests."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.base.names import fold_name
from orion_core.messages.describe import ColumnKind
from orion_core.messages.limits import MAX_SAMPLE_ROWS
from orion_core.messages.signed import ColumnCoding, PairCountSupport
from orion_core.site.preparation.rows import PreparedTable
from orion_core.site.preparation.scales import ColumnScaler
from orion_core.site.tables.censoring import compute_martingale_residuals, split_censored
from orion_core.site.tables.table import PartitionedColumns, RecordedColumn, Table

MISSING = -1
# A trend is clipped at this many SDs and divided by it, so that no row exceeds an indicator's 1.
MAX_TREND_STDS = 3.0
# Fewer rows than this beyond either limit count as missing, so no test depends on an outlier.
MIN_EXTREME_ROWS = 5
# A continuous covariate gets a hinge per this many rows, up to MAX_HINGES.
ROWS_PER_HINGE, MAX_HINGES = 50, 5


class CodedColumn(NamedTuple):
    """Arrays with one entry per row. A column that the site lacks is MISSING throughout."""

    classes: Ints
    trend: Floats | None = None  # standardised, and 0 where it is missing
    strata: Ints | None = None  # the site's own levels, or None if the column is continuous
    exposures: Floats | None = None  # of a censored variable, whose class 1 is the event


class CodedTable:
    """The sample of a table under one coding.

    `values` and `at_risk` have shape (contrasts, rows). A class's contrast is its indicator, among
    the rows in that class or a later one. A trend is at risk wherever it is observed.
    """

    def __init__(
        self, table: Table, support: PairCountSupport, get_rows: Callable[[], PreparedTable]
    ) -> None:
        self.support = support
        self.columns = _code_columns(table, support.codings, get_rows)
        self.is_censored: Bools = np.array([c.exposures is not None for c in self.columns])
        self.is_observed: Bools = np.array([column.classes != MISSING for column in self.columns])
        values, at_risk, indicators = [], [], []
        for coding, (classes, trend, *_) in zip(support.codings, self.columns, strict=True):
            indices = np.arange(coding.class_count)[:, None]
            indicators.append(classes == indices)
            at_risk.append(classes >= indices[:-1])
            values.append(
                classes == indices[:-1]
                if trend is None
                else (trend[None] / MAX_TREND_STDS).clip(-1, 1)
            )
        self.values, self.at_risk = np.vstack(values).astype(float), np.vstack(at_risk)
        members = np.vstack(indicators).astype(np.float32)
        owners = np.arange(len(self.columns)).repeat(np.diff(support.class_offsets))
        self._is_earlier = owners[:, None] > owners
        self.pair_counts: Ints = (members @ members.T)[self._is_earlier].astype(np.int64)
        self._covariates: dict[int, Floats] = {}

    def expand_counts(self, pair_counts: Ints) -> Floats:
        """Return the symmetric (classes, classes) matrix of counts laid out as in the support."""
        counts = np.zeros(self._is_earlier.shape)
        counts[self._is_earlier] = pair_counts
        return counts + counts.T

    def get_covariates(self, index: int) -> Floats:
        """Return a column's main effect as (terms, rows): indicators, or a linear spline."""
        if index not in self._covariates:
            _, trend, strata, _ = self.columns[index]
            if strata is not None and trend is None:
                terms = strata == np.unique(strata[strata != MISSING])[1:, None]
            else:
                assert trend is not None
                observed = trend[self.is_observed[index]]
                count = min(len(observed) // ROWS_PER_HINGE, MAX_HINGES)
                knots = np.quantile(observed, (np.arange(count) + 0.5) / max(count, 1))
                terms = np.maximum(trend, np.append(-np.inf, np.unique(knots))[:, None])
            self._covariates[index] = terms.astype(float)
        return self._covariates[index]


def _code_columns(
    table: Table, codings: Sequence[ColumnCoding], get_rows: Callable[[], PreparedTable]
) -> list[CodedColumn]:
    """Use the recorded values, which a site has even where it cannot model a column alone.

    A continuous column is read as it is modelled, if it is, and a censored variable always.
    """
    sources: list[tuple[str, RecordedColumn | None] | None] = []
    censored = {fold_name(name): name for name in table.censored_names}
    for name, is_ordered, levels in codings:
        modelled, recorded = table.find_column(name), table.recorded.find_column(name)
        is_continuous = is_ordered and not levels
        if fold_name(name) in censored:
            sources.append((censored[fold_name(name)], None) if is_continuous else None)
        elif modelled and (not recorded or is_continuous):
            is_usable = is_continuous and modelled.kind is ColumnKind.NUMERIC
            sources.append((modelled.name, None) if is_usable else None)
        else:
            sources.append((recorded.name, recorded) if recorded else None)
    masks: list[Bools | slice] = [slice(None)] * len(table.partitions)
    if table.row_count > MAX_SAMPLE_ROWS:
        masks = [partition.ranks < MAX_SAMPLE_ROWS for partition in get_rows().partitions]
    values: dict[str, Floats] = {}
    views: tuple[PartitionedColumns[Any], ...] = table, table.recorded
    for is_recorded, source in enumerate(views):
        if names := [name for name, column in filter(None, sources) if bool(column) == is_recorded]:
            pairs = zip(source.partitions, masks, strict=True)
            sample = np.hstack(
                [partition.read_columns(names)[:, mask] for partition, mask in pairs]
            )
            values |= dict(zip(names, sample, strict=True))
    absent = CodedColumn(np.full(min(table.row_count, MAX_SAMPLE_ROWS), MISSING))
    columns = []
    for coding, located in zip(codings, sources, strict=True):
        if located is None:
            columns.append(absent)
            continue
        name, recorded = located
        if name in table.censored_names:
            columns.append(_code_censored(values[name]))
        elif coding.is_ordered and not coding.levels:
            numbers = recorded.to_numbers(values[name]) if recorded else values[name]
            columns.append(absent if numbers is None else _code_trend(numbers, is_discrete=False))
        elif recorded:
            indices = recorded.to_level_indices(values[name], coding.levels)
            columns.append(_code_levels(coding, values[name], indices))
    return columns


def _code_levels(coding: ColumnCoding, values: Floats, level_indices: Floats) -> CodedColumn:
    """`level_indices` are those of `values` in `coding.levels`, and -1 for another label."""
    if coding.is_ordered:
        return _code_trend(np.where(level_indices < 0, np.nan, level_indices), is_discrete=True)
    classes = np.where(level_indices < 0, coding.class_count - 1, level_indices)
    strata = np.where(np.isnan(values), MISSING, np.unique(values, return_inverse=True)[1])
    return CodedColumn(np.nan_to_num(classes, nan=MISSING).astype(np.int64), None, strata)


def _code_censored(values: Floats) -> CodedColumn:
    """As a covariate, a censored variable enters through its martingale residual."""
    events, exposures = split_censored(values)
    classes = np.where(np.isnan(values), MISSING, events).astype(np.int64)
    trend = np.nan_to_num(compute_martingale_residuals(values))
    return CodedColumn(classes, trend, exposures=exposures)


def _code_trend(values: Floats, is_discrete: bool) -> CodedColumn:
    is_observed, trend = ~np.isnan(values), np.zeros(len(values))
    if len(observed := np.sort(values[is_observed])) and observed[0] < observed[-1]:
        scaler = (ColumnScaler.fit_standard if is_discrete else ColumnScaler.fit_robust)(observed)
        trend[is_observed] = scaler.scale_values(values[is_observed])
    for is_extreme in (trend > MAX_TREND_STDS, trend < -MAX_TREND_STDS):
        if 0 < is_extreme.sum() < MIN_EXTREME_ROWS:
            is_observed[is_extreme], trend[is_extreme] = False, 0
    strata = np.nan_to_num(values, nan=MISSING).astype(np.int64) if is_discrete else None
    return CodedColumn(np.where(is_observed, trend > 1e-9, MISSING), trend, strata)
