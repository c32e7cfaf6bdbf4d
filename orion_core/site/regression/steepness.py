"""Bounds on a linear predictor, so that its coefficients cannot select a few patients.

They depend only on the coefficients and the pooled counts, so a rejection reveals no row.
"""

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.messages.regression import ModelFamily
from orion_core.site.regression.axes import NO_FEATURE, Axis
from orion_core.site.regression.counts import PooledCounts

# The largest change of the predictor: per robust standard deviation or per tenth of the rows,
# whichever allows more, and between two levels. Menopause by age has a slope of 7.
MAX_SLOPE, MAX_LEVEL_CHANGE = 10.0, 15.0
# The noise rows hide the cells of this many axes in full, and of more axes in part.
_PROTECTED_AXIS_COUNT = 4


class PredictorBounds:
    """Evaluates the predictor along each axis, with the other axes at typical values."""

    def __init__(self, counts: PooledCounts) -> None:
        self._counts, axes, layout = counts, counts.axes, counts.layout
        typical = np.array([axis.typical_value for axis in axes])
        sweeps = [(index, typical) for index in range(1, len(axes))]
        for term in layout.products:
            pair = layout.find_axis(term.left), layout.find_axis(term.right)
            for index, other in (pair, pair[::-1]):
                values = axes[other].sample_values(np.array([0.05, 0.95]))
                for value in values if axes[other].radius else axes[other].values:
                    sweeps.append((index, np.where(np.arange(len(axes)) == other, value, typical)))
        blocks = [np.empty((len(axes), 0))]
        for index, base in sweeps:
            blocks.append(base[:, None].repeat(len(axes[index].values), axis=1))
            blocks[-1][index] = axes[index].values
        self._design = counts.build_design(np.hstack(blocks))
        self._starts = np.cumsum([block.shape[1] for block in blocks])
        self._limits = np.concatenate([[], *(_compute_limits(axes[index]) for index, _ in sweeps)])

    def is_too_steep(self, coefficients: Floats) -> bool:
        counts, family = self._counts, self._counts.model.family
        if family is ModelFamily.LINEAR:
            return False  # Its sums are quadratic in the coefficients, which thus select nothing.
        predictor = coefficients[: len(self._design)] @ self._design
        if not (np.abs(predictor[1:] - predictor[:-1]) <= self._limits[1:]).all():
            return True
        if family not in (ModelFamily.POISSON, ModelFamily.COX):
            return False
        # With a log link, one row with three rare levels could take most of the expected events.
        discrete, _ = self._list_log_ratios(coefficients)
        return bool(sum(discrete[:3]) > np.log(counts.row_count / 2))

    def compute_max_log_ratio(self, coefficients: Floats) -> float:
        """Return the largest log of a row's relative hazard that the noise rows must match.

        The row has three rare levels, or one and an extreme number.
        """
        discrete, numeric = self._list_log_ratios(coefficients)
        return max(sum(discrete[:3]), sum(discrete[:1] + numeric[:1]))

    def _list_log_ratios(self, coefficients: Floats) -> tuple[list[float], list[float]]:
        """Return log(largest / mean hazard), descending, for the discrete and the other axes."""
        ratios: tuple[list[float], list[float]] = [], []
        sweeps = self._split_sweeps(coefficients[: len(self._design)] @ self._design)
        for axis, sweep in zip(self._counts.axes[1:], sweeps, strict=True):
            is_continuous = all(feature.table_index == NO_FEATURE for feature in axis.features)
            ratios[is_continuous].append(-float(np.log(axis.shares @ np.exp(sweep - sweep.max()))))
        return sorted(ratios[0], reverse=True), sorted(ratios[1], reverse=True)

    def compute_damping(self, coefficients: Floats) -> float:
        """Return the factor on the coefficients of the noise rows.

        The noise of all cells adds up, and with dozens of effects it would swamp every estimate.
        So the factor falls with the share of the few largest effects. It is 1 if no other exists.
        """
        is_small = len(self._counts.axes[1:]) <= _PROTECTED_AXIS_COUNT
        if is_small or self._counts.model.family is ModelFamily.LINEAR:
            return 1.0
        sweeps = self._split_sweeps(coefficients[: len(self._design)] @ self._design)
        squares = np.sort([np.ptp(sweep) ** 2 for sweep in sweeps])
        share = squares[-_PROTECTED_AXIS_COUNT:].sum() / squares.sum() if squares.any() else 1
        return float(share**2)

    def _split_sweeps(self, predictor: Floats) -> list[Floats]:
        return np.split(predictor, self._starts)[1 : len(self._counts.axes)]


def _compute_limits(axis: Axis) -> Floats:
    """Return the largest change of the predictor on reaching each of the axis's values."""
    if not axis.radius:
        return np.append(np.inf, np.full(len(axis.values) - 1, MAX_LEVEL_CHANGE))
    tenths = (axis.shares[1:] + axis.shares[:-1]) / 2 / 0.1
    return np.append(np.inf, MAX_SLOPE * np.maximum(np.diff(axis.values) / axis.radius, tenths))
