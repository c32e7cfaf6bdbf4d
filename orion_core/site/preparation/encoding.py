"""The encoding of a site's columns as MARS features, for use as parents and as children."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.messages.describe import ColumnKind
from orion_core.site.mars.basis import MAX_FACTORS, FactorDictionary, MarsBasis
from orion_core.site.mars.support import exclude_sparse_terms
from orion_core.site.preparation.scales import ColumnScaler
from orion_core.site.preparation.shuffle import draw_uniform
from orion_core.site.preparation.ties import MAX_LEVELS, DiscreteLevels, TiedValues
from orion_core.site.tables.censoring import compute_martingale_residuals
from orion_core.site.tables.table import Column

MAX_KNOTS, ROWS_PER_KNOT = 13, 10
MIN_SUPPORT = 5  # the rows that a hinge or a level must cover
NO_KNOTS = np.empty(0)


@dataclass(frozen=True)
class _ColumnEncoding:
    """A numeric column has one feature. A categorical one has an indicator per frequent level."""

    name: str
    knots: list[Floats]  # for each feature
    scaler: ColumnScaler | None = None  # None if categorical
    ties: TiedValues | None = None  # if set, the column has separate features as a child
    levels: DiscreteLevels | None = None  # None if continuous
    is_censored: bool = False


class FeatureEncoder:
    """An encoding fitted to `sample` (columns, rows). Unless `refined`, it only standardises.

    `feature_indices[v]` lists the features of variable v. `response_factors[v]` lists the linear
    factors that are fitted when v is the child: one if it is continuous, a few if it is ordinal,
    and one per level if it is categorical. `levels` has an item for each discrete variable.
    """

    def __init__(
        self, columns: Sequence[Column], sample: Iterable[Floats], refined: bool = True
    ) -> None:
        self.is_refined = refined
        self._assign_features(self._fit_encodings(columns, sample))

    def select_family(self, variables: Sequence[int]) -> Self:
        """Return an encoder of `variables`, of which only the first can be a child."""
        child, *parents = (self._encodings[v] for v in variables)
        parents = [replace(p, ties=None, levels=None) if p.scaler else p for p in parents]
        return copy(self)._assign_features([child, *parents])

    def append_columns(
        self, variables: Sequence[int], columns: Sequence[Column], sample: Iterable[Floats]
    ) -> Self:
        """Return an encoder of `variables`, followed by the new `columns` fitted to `sample`."""
        selected = [self._encodings[v] for v in variables]
        return copy(self)._assign_features(selected + self._fit_encodings(columns, sample))

    def _fit_encodings(
        self, columns: Sequence[Column], sample: Iterable[Floats]
    ) -> list[_ColumnEncoding]:
        return [_fit_encoding(*pair, self.is_refined) for pair in zip(columns, sample, strict=True)]

    def _assign_features(self, encodings: list[_ColumnEncoding]) -> Self:
        self._encodings, knots = encodings, [encoding.knots for encoding in encodings]
        ends = np.cumsum([*map(len, knots)]).tolist()
        self.feature_indices = [np.arange(e - len(k), e) for k, e in zip(knots, ends, strict=True)]
        self.levels = {v: each.levels for v, each in enumerate(encodings) if each.levels}
        self.level_counts = [e.levels.scores.shape[1] if e.levels else 0 for e in encodings]
        self._ties = {v: encoding.ties for v, encoding in enumerate(encodings) if encoding.ties}
        counts = [len(encoding.levels.scores) if encoding.levels else 1 for encoding in encodings]
        self._child_features = [self.feature_indices[v][:count] for v, count in enumerate(counts)]
        total = ends[-1]
        for v in self._ties:
            self._child_features[v], total = np.arange(total, total + counts[v]), total + counts[v]
        self.dictionary = FactorDictionary([*knots, *[[NO_KNOTS]] * (total - ends[-1])])
        self.response_factors = [self.dictionary.linear_factors[f] for f in self._child_features]
        # Least squares fits only the first response of a numeric variable.
        self.first_responses = np.array([factors[0] for factors in self.response_factors])
        self.response_counts = np.array([1 if v in self._ties else n for v, n in enumerate(counts)])
        return self

    def encode_features(self, values: Floats, jitter: bool = False) -> Floats:
        """Map (columns, rows) to (features, rows). Only the sample, in order, may `jitter`."""
        features = np.empty((len(self.dictionary.linear_factors), values.shape[1]))
        for v, column in enumerate(values):
            features[self.feature_indices[v]] = self.encode_variable(v, column)
        for v, ties in self._ties.items():
            response = features[self.feature_indices[v][0]]
            if levels := self.levels.get(v):
                response = levels.scores.take(np.searchsorted(levels.bin_edges, response), axis=1)
            elif jitter:
                draws = draw_uniform(np.arange(len(response)), f"ties {self._encodings[v].name}")
                response = ties.jitter_values(response, draws)
            features[self._child_features[v]] = response
        return features

    def encode_variable(self, variable: int, values: Floats) -> Floats:
        """Return the features that represent `variable` as a parent."""
        if self._encodings[variable].is_censored:
            values = compute_martingale_residuals(values)
        if scaler := self._encodings[variable].scaler:
            return scaler.scale_values(values)
        return np.asarray(values == np.arange(len(self.feature_indices[variable]))[:, None])

    def encode_levels(self, values: Floats) -> dict[int, Ints]:
        """Return each discrete variable's level indices, from `values` (columns, rows)."""
        indices = {}
        for v, levels in self.levels.items():
            scaler = self._encodings[v].scaler
            scaled = scaler.scale_values(values[v]) if scaler else values[v]
            indices[v] = np.searchsorted(levels.bin_edges, scaled)
        return indices

    def get_scaler(self, variable: int) -> ColumnScaler | None:
        """Return the scaler of a continuous variable, or None for a discrete one."""
        return None if variable in self.levels else self._encodings[variable].scaler

    def build_basis(self, features: Floats, min_count: int = 0) -> MarsBasis:
        """Return a basis without the terms that rest on a cell of under `min_count` rows."""
        return exclude_sparse_terms(self.dictionary.build_basis(features), min_count)

    def compute_correlations(self, values: Floats) -> Floats:
        """Return each pair's largest absolute correlation between their values or magnitudes."""
        first = self.encode_features(values)[[indices[0] for indices in self.feature_indices]]
        with np.errstate(invalid="ignore"):
            correlations = np.nan_to_num(np.corrcoef(np.vstack([first, np.abs(first)])))
        blocks: Floats = np.abs(correlations).reshape(2, len(first), 2, len(first))
        return np.asarray(blocks.max(axis=(0, 2)))


def _fit_encoding(column: Column, values: Floats, is_refined: bool) -> _ColumnEncoding:
    if column.kind == ColumnKind.CATEGORICAL:  # its level indices are ordered by frequency
        count = min(len(column.levels), MAX_LEVELS)
        scores = np.eye(count)[: count if count == len(column.levels) else -1]
        levels = DiscreteLevels(np.arange(0.5, count - 1), scores)
        feature_count = min(len(column.levels), MAX_FACTORS)
        return _ColumnEncoding(column.name, [NO_KNOTS] * feature_count, levels=levels)
    if column.is_censored:  # a hinge of its residual would measure the length of follow-up
        scaler = ColumnScaler.fit_standard(compute_martingale_residuals(values))
        return _ColumnEncoding(column.name, [NO_KNOTS], scaler, is_censored=True)
    sorted_values = np.sort(values)
    distinct_count = 1 + np.count_nonzero(sorted_values[1:] != sorted_values[:-1])
    if is_refined and column.kind == ColumnKind.NUMERIC:
        scaler = ColumnScaler.fit_robust(sorted_values, allow_log=bool(distinct_count > MAX_LEVELS))
    else:
        scaler = ColumnScaler.fit_standard(sorted_values)
    scaled = np.sort(scaler.scale_values(sorted_values))
    knots = np.unique(scaled[_compute_knot_ranks(len(scaled))])
    knots = knots[(knots > scaled[0]) & (knots < scaled[-1])]
    # The few ties that rounding to decimals causes give almost no score gain.
    span = max(3, len(values) // 200)
    has_point_mass = np.any(sorted_values[span:] == sorted_values[:-span])
    if not is_refined or (distinct_count > 0.9 * len(values) and not has_point_mass):
        return _ColumnEncoding(column.name, [knots], scaler)
    ties = TiedValues.from_values(scaled)
    min_rows = 1 if column.kind == ColumnKind.BINARY else MIN_SUPPORT
    ordinal_levels = ties.build_levels(min_rows, scaler.is_log_scale) if ties.is_coarse else None
    return _ColumnEncoding(column.name, [knots], scaler, ties, ordinal_levels)


@cache
def _compute_knot_ranks(row_count: int) -> Ints:
    """Return the ranks of the knots. They are denser in the tails, where values are sparser."""
    count = min(MAX_KNOTS, row_count // ROWS_PER_KNOT | 1)
    uniform = np.arange(1, count + 1) / (count + 1)
    ranks: Ints = ((uniform + np.sin(uniform * np.pi / 2) ** 2) / 2 * row_count).astype(np.int64)
    return ranks[(ranks >= MIN_SUPPORT) & (ranks < row_count - MIN_SUPPORT)]
