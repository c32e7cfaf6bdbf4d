"""Synthetic rows with keyed, signed weights, which hide the sparse cells of a model's columns.

They come in groups that take every combination of two values on k axes, with weights ± ε by
parity. A group changes the k-way cell by ε and no lower-order count. A sum over the real and the
synthetic rows is thus a function of one perturbed table, so other coefficients, further terms and
repeated requests meet the same noise.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtr

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.base.names import fold_name
from orion_core.site.regression.axes import EXTREME_NOISE, NO_FEATURE
from orion_core.site.regression.counts import PooledCounts
from orion_core.site.regression.rows import read_outcome
from orion_core.site.shares import KeyedNoise, NoiseLabels

# Noise on a sparse cell, in rows. An observer who knows all else is right Φ(1 / (2 × 2.5)) = 58%.
CELL_NOISE = 2.5
# Over all sites. Each copy of a group has other values on the remaining axes, as a real row might.
_COPY_COUNT = 6
# Each of these groups splits the axes in three at random, and so covers 2/9 of all triples.
_SKETCH_GROUP_COUNT = 48
# In multiples of the minimum count: a triple with more expected rows is taken to be dense.
_DENSE_TRIPLE_FACTOR = 4
_NORMAL_TAIL_MASS = 1 / 3**2  # per row, for a bound at three standard deviations
_MAX_NOISE_CELLS = 2**24


@dataclass(frozen=True)
class NoiseRows:
    """`values` is (axes, rows), `design` is (columns, rows), and the rest is by row or by group."""

    values: Floats
    design: Floats
    outcome: Floats
    signs: Floats
    groups: Ints
    group_labels: NoiseLabels
    group_variances: Floats

    def __len__(self) -> int:
        return len(self.signs)

    def draw_weights(self, noise: KeyedNoise, purpose: object) -> Floats:
        """Return the rows' weights. Statistics with different `purpose` get independent ones."""
        draws = noise.draw_normal(self.group_labels + noise.hash_items([purpose]))
        return (draws * np.sqrt(self.group_variances))[self.groups] * self.signs


class _Groups(NamedTuple):
    """Groups of 2^k rows. `changes` is (groups, k, axes): what each factor adds to `bases`."""

    bases: Floats
    changes: Floats
    labels: NoiseLabels
    variances: Floats


class NoiseRowBuilder:
    """`share` is the fraction of the rows in a statistic that is split by another value."""

    def __init__(self, counts: PooledCounts, noise: KeyedNoise, share: float = 1.0) -> None:
        self._counts, self._noise, self._share = counts, noise, share
        names = [fold_name(axis.term.column) for axis in counts.axes]
        self._axis_labels = noise.hash_items(names)
        pairs = [(i, feature) for i, axis in enumerate(counts.axes) for feature in axis.features]
        self._axes = np.array([index for index, _ in pairs], int)
        self._on, self._off, self._masses, indices = np.reshape(
            [f[:4] for _, f in pairs], (-1, 4)
        ).T
        self._labels = noise.hash_items((names[index], f.key) for index, f in pairs)
        self._indices = indices.astype(int)
        self._is_discrete = self._indices != NO_FEATURE
        self._table_indices = (counts.offsets[self._axes] + self._indices) * self._is_discrete
        columns = np.array(names)[self._axes]
        self._is_distinct = columns[:, None] != columns
        self._min_cells = self._find_min_cells(counts.pairs)

    def build_rows(self, hidden_share: float, varies_outcome: bool) -> NoiseRows | None:
        """Return the rows, or None if they would take too much memory.

        A level of a term gets noise of its own if `hidden_share` of its rows are too few to hide
        one. `varies_outcome` suits a statistic that depends on the outcome and two terms at once.
        """
        shares = np.where(self._is_discrete & (self._axes > 0), hidden_share, self._share)
        single_variances = EXTREME_NOISE**2 - self._masses * shares
        singles = np.argwhere(single_variances > 0)
        variances = self._compute_pair_variances()
        pairs = np.argwhere(np.triu(variances > 0))
        triples = np.reshape(list(self._iter_sparse_products()), (-1, 3)).astype(int)
        if (
            4 * len(pairs) * max(self._counts.model.width, len(self._axis_labels))
            > _MAX_NOISE_CELLS
        ):
            return None
        return self._expand_groups([
            self._build_groups(singles, single_variances[singles[:, 0]]),
            self._build_groups(pairs, variances[*pairs.T]),
            self._build_groups(triples, np.full(len(triples), CELL_NOISE**2)),
            self._build_sketch(varies_outcome),
        ])  # fmt: skip

    def _find_min_cells(self, table: Floats) -> Floats:
        """Return the smallest cell of each 2 × 2 table, or infinity if it has an empty margin."""
        both, margins = table[np.ix_(*[self._table_indices] * 2)], table[0, self._table_indices]
        only_first = margins[:, None] - both
        cells = both, only_first, only_first.T, table[0, 0] - margins - only_first
        varies = self._is_discrete & (margins > 0) & (margins < table[0, 0])
        return np.where(varies[:, None] & varies & self._is_distinct, np.min(cells, axis=0), np.inf)

    def _compute_pair_variances(self) -> Floats:
        """No variance depends on the count of a sparse cell, since it would reveal that count."""
        counts, min_cells = self._counts, self._min_cells
        # The model without the subset, less this one, would give the excluded rows' table.
        if len(counts.excluded_pairs) and counts.excluded_pairs[0, 0] >= counts.min_count:
            min_cells = np.minimum(min_cells, self._find_min_cells(counts.excluded_pairs))
        # Between two terms, a tail counts as no thinner than a normal one. Noise at the far end of
        # a heavy tail would outweigh the curvature of the likelihood.
        masses = np.maximum(self._masses, ~self._is_discrete * _NORMAL_TAIL_MASS * counts.row_count)
        has_outcome = np.logical_or.outer(self._axes == 0, self._axes == 0)
        products = np.where(has_outcome, np.outer(*[self._masses] * 2), np.outer(masses, masses))
        expected = products * self._share / counts.row_count
        cell_variances = CELL_NOISE**2 * (min_cells * self._share < counts.min_count)
        # By the number of discrete features. Two numeric columns have no cell to hide.
        discrete_counts = np.add.outer(self._is_discrete, self._is_discrete, dtype=int)
        tail_variances = CELL_NOISE**2 * (1 - expected / EXTREME_NOISE**2)
        variances = np.choose(discrete_counts, [0, tail_variances, cell_variances])
        return np.asarray(variances * self._is_distinct)

    def _iter_sparse_products(self) -> Iterator[list[int]]:
        """Yield the features of each product and the outcome that have a sparse three-way cell."""
        counts = self._counts
        if np.count_nonzero(self._is_discrete) < 2:
            return
        for axes, triple_counts in counts.list_triple_counts():
            for features in product(*(np.flatnonzero(self._axes == axis) for axis in axes)):
                indices = list(map(int, features))
                if self._is_discrete[indices].all():
                    table = counts.pairs[np.ix_(*[[0, *self._table_indices[indices]]] * 2)]
                    cell = _find_min_triple_cell(table, triple_counts[*self._indices[indices]])
                    is_sparse = cell * self._share < counts.min_count
                else:
                    expected = self._masses[indices].prod() * self._share / counts.row_count**2
                    is_sparse = expected < 1 and self._is_discrete[indices].sum() == 2
                if is_sparse and self._is_distinct[*indices[:2]]:
                    yield indices

    def _draw_uniform(self, labels: NoiseLabels, purpose: str) -> Floats:
        """Return a (groups, axes) array, keyed on each group's label and each axis's column."""
        sums = labels[:, None] + self._axis_labels + self._noise.hash_items([purpose])
        draws = ndtr(self._noise.draw_normal(sums.reshape(-1, 2)))
        return np.reshape(draws, (len(labels), len(self._axis_labels)))

    def _draw_bases(self, labels: NoiseLabels) -> Floats:
        draws = zip(self._counts.axes, self._draw_uniform(labels, "base").T, strict=True)
        return np.transpose([axis.sample_values(uniform) for axis, uniform in draws])

    def _build_empty_groups(self, factor_count: int) -> _Groups:
        changes = np.empty((0, factor_count, len(self._axis_labels)))
        return _Groups(changes[:, 0], changes, self._labels[:0], np.empty(0))

    def _build_groups(self, features: Ints, variances: Floats) -> _Groups:
        """Return a few copies of one group for each row of the (groups, k) `features`."""
        if not len(features):
            return self._build_empty_groups(features.shape[1])
        cell_count = max(features.size * 2 * self._counts.model.width, 1)
        copy_count = -(-_COPY_COUNT // int(self._counts.site_count))
        copy_count = max(min(copy_count, _MAX_NOISE_CELLS // cell_count), 1)
        copies = self._noise.hash_items(range(copy_count))
        labels = (
            (self._labels[features].sum(axis=1)[:, None] + copies).reshape(-1, 2).view(np.uint64)
        )
        features = features.repeat(copy_count, axis=0)
        bases, rows = self._draw_bases(labels), np.arange(len(features))[:, None]
        changes = np.zeros((*features.shape, bases.shape[1]))
        bases[rows, self._axes[features]] = self._off[features]
        changes[rows, np.arange(features.shape[1]), self._axes[features]] = (self._on - self._off)[
            features
        ]
        return _Groups(bases, changes, labels, variances.repeat(copy_count) / copy_count)

    def _build_sketch(self, varies_outcome: bool) -> _Groups:
        """Return groups that perturb every cell of three or more axes that might be sparse."""
        is_varied = self._find_sparse_triples(
            self._is_discrete & ((self._axes > 0) | varies_outcome)
        )
        if not is_varied.any():
            return self._build_empty_groups(3)
        group_count = _SKETCH_GROUP_COUNT
        labels = self._noise.hash_items(("sketch", index) for index in range(group_count))
        bases, changes = (
            self._draw_bases(labels),
            np.zeros((group_count, 3, len(self._axis_labels))),
        )
        factors = (3 * self._draw_uniform(labels, "factor")).astype(int).clip(max=2)
        choices = self._draw_uniform(labels, "feature")
        for axis in np.unique(self._axes[is_varied]):
            features = np.flatnonzero(is_varied & (self._axes == axis))
            chosen = features.take((choices[:, axis] * len(features)).astype(int), mode="clip")
            bases[:, axis] = self._off[chosen]
            changes[np.arange(group_count), factors[:, axis], axis] = (self._on - self._off)[chosen]
        variance = CELL_NOISE**2 / (_SKETCH_GROUP_COUNT * 2 / 9)
        is_complete = changes.any(axis=2).all(axis=1)  # The rows of any other group cancel.
        variances = np.full(is_complete.sum(), variance)
        return _Groups(bases[is_complete], changes[is_complete], labels[is_complete], variances)

    def _find_sparse_triples(self, is_eligible: Bools) -> Bools:
        """Mark the eligible features that are in a triple with few expected rows."""
        counts, is_sparse = self._counts, np.zeros(len(is_eligible), bool)
        limit = _DENSE_TRIPLE_FACTOR * counts.min_count * counts.row_count / self._share
        for third in np.flatnonzero(is_eligible):
            others = np.flatnonzero(is_eligible & self._is_distinct[third])
            is_pair = self._min_cells[np.ix_(others, others)] * self._masses[third] < limit
            is_sparse[others] |= is_pair.any(axis=1)
            is_sparse[third] |= is_pair.any()
        return is_sparse

    def _expand_groups(self, kinds: list[_Groups]) -> NoiseRows:
        values, signs, sizes = [], [], []
        for bases, changes, _, _ in kinds:
            corners = np.array(list(product((0, 1), repeat=changes.shape[1])))
            values.append((bases[:, None] + corners @ changes).reshape(-1, bases.shape[1]))
            signs.append(np.tile((-1.0) ** corners.sum(axis=1), len(bases)))
            sizes += [len(corners)] * len(bases)
        rows = np.vstack(values).T
        return NoiseRows(
            values=rows,
            design=self._counts.build_design(rows),
            outcome=read_outcome(self._counts.model, self._counts.read_values(rows)),
            signs=np.concatenate(signs),
            groups=np.arange(len(sizes)).repeat(np.array(sizes, int)),
            group_labels=np.vstack([kind.labels for kind in kinds]),
            group_variances=np.concatenate([k.variances for k in kinds]) / self._counts.site_count,
        )


def _find_min_triple_cell(pairs: Floats, triple_count: float) -> float:
    """Return the smallest cell of a 2 × 2 × 2 table, given its pair table, which is 4 × 4."""
    two = np.array([pairs[2, 3], pairs[1, 3], pairs[1, 2]]) - triple_count
    one = pairs[0, 1:] - (two.sum() - two) - triple_count
    return float(min(triple_count, *two, *one, pairs[0, 0] - one.sum() - two.sum() - triple_count))
