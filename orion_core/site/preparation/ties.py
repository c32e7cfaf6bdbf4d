"""The handling of tied values in a child, which would give a density code a spurious gain.

Mild ties are jittered. A column with few values or a large point mass becomes ordinal levels.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from orion_core.base.arrays import Floats, Ints

MAX_LEVELS = 12
# The fractions of the rows at one value that indicate digit preference and a large point mass.
MIN_PREFERRED_FRACTION, MIN_POINT_MASS_FRACTION = 0.02, 0.15


@dataclass(frozen=True)
class DiscreteLevels:
    """The levels of a discrete child, and each level's value on each response."""

    bin_edges: Floats
    scores: Floats  # (responses, levels)
    hurdle_level: int | None = None  # a point mass that is modelled first, by the last response


@dataclass(frozen=True)
class TiedValues:
    """A standardised column's distinct values, and a piecewise linear quantile function."""

    distinct: Floats
    counts: Ints
    ranks: Floats
    quantiles: Floats

    @classmethod
    def from_values(cls, values: Floats) -> Self:
        distinct, counts = np.unique(values, return_counts=True)
        midranks, is_knot = np.cumsum(counts) - counts / 2, np.ones(len(counts), dtype=bool)
        # A preferred value, such as a blood pressure of 120, is smoothed over its rare neighbours.
        neighbour_counts = np.minimum(counts[:-2], counts[2:])
        min_counts = np.maximum(MIN_PREFERRED_FRACTION * len(values), 2 * neighbour_counts)
        for peak in np.flatnonzero(counts[1:-1] >= min_counts) + 1:
            is_knot &= (abs(midranks - midranks[peak]) > counts[peak]) | (2 * counts > counts[peak])
        is_knot[[0, -1]] = True
        midranks = midranks[is_knot]
        # A point mass at either end is a limit of detection, with a censored tail beyond it.
        lower, upper = (_compute_mean_excess(counts[end] / len(values)) for end in (0, -1))
        if lower:
            midranks[0] = counts[0]
        if upper:
            midranks[-1] = len(values) - counts[-1]
        quantiles = np.r_[distinct[0] - 2 * lower, distinct[is_knot], distinct[-1] + 2 * upper]
        return cls(distinct, counts, np.r_[0, midranks, len(values)], quantiles)

    @property
    def is_coarse(self) -> bool:
        has_point_mass = self.counts.max() >= MIN_POINT_MASS_FRACTION * self.counts.sum()
        return bool(len(self.distinct) <= MAX_LEVELS or has_point_mass)

    @property
    def _midpoints(self) -> Floats:
        return (self.distinct[1:] + self.distinct[:-1]) / 2

    def jitter_values(self, values: Floats, draws: Floats) -> Floats:
        """Break ties by the uniform `draws`, and return the quantile at each value's rank."""
        indices = np.searchsorted(self._midpoints, values)
        counts = self.counts[indices]
        ranks = np.cumsum(self.counts)[indices] - np.where(counts > 1, draws * counts, 0.5)
        return np.interp(ranks, self.ranks, self.quantiles)

    def build_levels(self, min_rows: int, is_skewed: bool) -> DiscreteLevels:
        """Return at most MAX_LEVELS levels, scored by their mean, its square or the point mass."""
        starts, is_binned = self._find_level_starts(min_rows), len(self.distinct) > MAX_LEVELS
        values, counts = self.distinct.copy(), np.add.reduceat(self.counts, starts)
        if is_binned:
            values[[0, -1]] = (self.quantiles[[0, -1]] + values[[0, -1]]) / 2
        means = np.add.reduceat(values * self.counts, starts) / counts
        bin_edges, mode = self._midpoints[starts[1:] - 1], int(counts.argmax())
        if len(starts) <= 2:
            return DiscreteLevels(bin_edges, means[None, :])
        if not is_binned or mode not in (0, len(counts) - 1):
            return DiscreteLevels(bin_edges, np.array([means, means**2]))
        # Zeros in a skewed amount have their own mechanism. Other point masses are censored tails.
        is_mode = np.eye(len(counts))[mode]
        if is_skewed:
            return DiscreteLevels(bin_edges, np.array([means, means**2, is_mode]), mode)
        return DiscreteLevels(bin_edges, np.array([means, is_mode]))

    def _find_level_starts(self, min_rows: int) -> Ints:
        """Average equal-frequency and equal-width bins, so that a long tail gets several levels."""
        remaining, bins = int(self.counts.sum()), np.arange(len(self.counts))
        if len(bins) > MAX_LEVELS:
            capped = np.minimum(self.counts, remaining / MAX_LEVELS)
            position = (np.cumsum(capped) - capped / 2) / capped.sum()
            position += (self.distinct - self.distinct[0]) / np.ptp(self.distinct)
            bins = np.minimum(position / 2 * (MAX_LEVELS - 2), MAX_LEVELS - 3).astype(np.int64)
            bins += np.sign(np.arange(len(bins)) - self.counts.argmax())  # the mode's own level
        bin_starts, starts, level_rows = np.flatnonzero(np.diff(bins, prepend=-2)), [0], 0
        for start, count in zip(bin_starts, np.add.reduceat(self.counts, bin_starts), strict=True):
            if level_rows >= min_rows and remaining >= min_rows:
                starts.append(int(start))
                level_rows = 0
            level_rows, remaining = level_rows + count, remaining - count
        return np.array(starts)


def _compute_mean_excess(probability: float) -> float:
    """Return the mean distance beyond its threshold of a standard normal tail of `probability`."""
    if not 0.01 < probability < 1:
        return 0.0
    threshold = NormalDist().inv_cdf(probability)
    return NormalDist().pdf(threshold) / probability + threshold
