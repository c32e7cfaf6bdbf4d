"""A model at a site that applies disclosure control."""

import math
from collections.abc import Mapping
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.messages.design import ColumnValues, LevelTerm
from orion_core.messages.regression import ModelFamily
from orion_core.messages.regression_sums import ROW_WEIGHT_NOISE
from orion_core.site.regression.axes import EXTREME_NOISE, NO_FEATURE, Axis, AxisValues
from orion_core.site.regression.counts import PooledCounts
from orion_core.site.regression.noise_rows import NoiseRowBuilder, NoiseRows
from orion_core.site.regression.rows import ModelRows
from orion_core.site.regression.steepness import PredictorBounds
from orion_core.site.shares import ShareContext

_TRIMMED_WEIGHT = 1e-9  # Not 0, so that a risk set is never empty.
_MAX_EXCLUSION_NOISE = 0.2  # keeps every row's weight positive
# The sites of one process have the same pooled counts, and derive the axes from them only once.
_shared_counts = WeakValueDictionary[object, PooledCounts]()


class RecodedRows(ModelRows):
    """The same rows, with extreme numbers winsorized and rare levels merged."""

    def __init__(self, rows: ModelRows, counts: PooledCounts) -> None:
        self.model, self.columns, self._counts = rows.model, rows.columns, counts
        self.is_selected, self.values = rows.is_selected, rows.values

    def read_terms(self, overrides: Mapping[str, str | float]) -> ColumnValues:
        values, axes = super().read_terms(overrides), self._counts.axes

        def recode_axis(index: int) -> Floats:
            if isinstance(term := axes[index].term, LevelTerm):
                return axes[index].recode(values.get_level_indices(term.column, term.levels))
            return axes[index].recode(term.build_columns(values)[0])

        return AxisValues(self._counts.layout, recode_axis)


class ProtectedModel:
    """What a handler needs in order to release a sum over a model's rows.

    Release nothing if `is_withheld`, or for coefficients that are too steep. Otherwise sum over
    `rows`, and add the same statistic over noise rows, weighted by their `draw_weights`.
    """

    def __init__(self, rows: ModelRows, support: Ints, context: ShareContext) -> None:
        assert context.noise is not None
        self.exact_rows, self.noise, self._context = rows, context.noise, context
        key = rows.model, support.tobytes(), context.min_count
        self.counts = _shared_counts.get(key) or _shared_counts.setdefault(
            key, PooledCounts(rows.model, support, context.min_count)
        )

    @cached_property
    def is_withheld(self) -> bool:
        counts, limits = self.counts, self._context.limits
        return (
            counts.total_row_count < limits.min_rows
            or counts.model.parameter_count > limits.compute_max_terms(int(counts.total_row_count))
            or not counts.is_sufficient
        )

    @cached_property
    def rows(self) -> ModelRows:
        return RecodedRows(self.exact_rows, self.counts)

    @cached_property
    def bounds(self) -> PredictorBounds:
        return PredictorBounds(self.counts)

    def is_too_steep(self, coefficients: Floats) -> bool:
        return self.bounds.is_too_steep(coefficients)

    def build_noise_rows(self, share: float = 1.0, varies_outcome: bool = True) -> NoiseRows | None:
        """Return the noise rows of a statistic that sums about `share` of the rows.

        The result is None, and the statistic must be withheld, if there are too many sparse cells.
        """
        hidden_share = min(share, self._exclusion_noise**2 or 1)
        return NoiseRowBuilder(self.counts, self.noise, share).build_rows(
            hidden_share, varies_outcome
        )

    @cached_property
    def likelihood_noise(self) -> NoiseRows | None:
        """The noise rows of the derivatives. Only an ordinal model's Hessian has the outcome."""
        return self.build_noise_rows(varies_outcome=self.counts.model.family is ModelFamily.ORDINAL)

    @cached_property
    def likelihood_noise_weights(self) -> Floats:
        rows = self.likelihood_noise
        return rows.draw_weights(self.noise, "likelihood") if rows else np.empty(0)

    @cached_property
    def sandwich_noise(self) -> NoiseRows | None:
        """The noise rows of the squared scores. They differ only for a discrete outcome."""
        if all(feature.table_index == NO_FEATURE for feature in self.counts.axes[0].features):
            return self.likelihood_noise
        return self.build_noise_rows()

    def draw_row_weights(self, purpose: object) -> Floats:
        """Return a weight near 1 for each row, so that no sum is exact."""
        return self._fixed_weights * (
            1 + ROW_WEIGHT_NOISE * self._draw_rows((self.counts.model, purpose))
        )

    @cached_property
    def _fixed_weights(self) -> Floats:
        """These depend only on the set of rows, so repeating a request does not average them."""
        draws = self._draw_rows((self.counts.row_count, bool(self._trimmed_axis))).clip(-4, 4)
        weights: Floats = 1 + self._exclusion_noise * draws
        if axis := self._trimmed_axis:
            [scores] = axis.term.build_columns(self.exact_rows.values)
            weights[(scores < axis.tails[0]) | (scores > axis.tails[1])] = _TRIMMED_WEIGHT
        return weights

    @cached_property
    def _trimmed_axis(self) -> Axis | None:
        """The first term's axis, if a tail of it is omitted."""
        return next((axis for axis in self.counts.axes[1:2] if np.isfinite(axis.tails).any()), None)

    @property
    def _exclusion_noise(self) -> float:
        """The noise on row weights that hides the few rows by which two models would differ."""
        if not self.counts.excludes_few_rows and not self._trimmed_axis:
            return 0.0
        return min(EXTREME_NOISE / math.sqrt(2 * self.counts.row_count), _MAX_EXCLUSION_NOISE)

    def _draw_rows(self, purpose: object) -> Floats:
        labels = self.noise.hash_items([purpose]).repeat(len(self.exact_rows), axis=0)
        labels[:, 0] += self.exact_rows.ranks.astype(np.uint64)
        return self.noise.draw_normal(labels)
