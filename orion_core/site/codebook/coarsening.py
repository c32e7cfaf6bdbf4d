"""Rough counts and quantiles, which say little about any one patient."""

from dataclasses import dataclass

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.base.text import round_significant
from orion_core.messages.describe import QUANTILE_PROBABILITIES, ValueFlag
from orion_core.site.codebook.tallies import Tally
from orion_core.site.shares import KeyedNoise

# With fewer multiples of the minimum count, the quartiles would lie among the extreme values.
_MIN_COUNTS_FOR_QUANTILES = 4


@dataclass(frozen=True)
class Coarsener:
    """Adds noise with a standard deviation of `min_count` rows, and rounds. Exact without `noise`.

    The noise is keyed on the exact figure, so no other request gives an independent draw.
    """

    min_count: int
    noise: KeyedNoise | None

    def coarsen_count(self, count: int, *key: object) -> int:
        """Return a multiple of `min_count`, which is zero if and only if `count` is below it."""
        if self.noise is None:
            return count
        if count < self.min_count:
            return 0
        [draw] = self.noise.draw_normal(self.noise.hash_items([(count, *key)]))
        return self.min_count * max(round(count / self.min_count + draw), 1)

    def coarsen_observed(self, name: str, observed_count: int, row_count: int) -> int:
        """Coarsen the smaller of the observed and the missing count. Zero means too few."""
        missing_count = row_count - observed_count
        if observed_count <= missing_count or observed_count < self.min_count:
            return min(self.coarsen_count(observed_count, name, "observed"), row_count)
        return max(row_count - self.coarsen_count(missing_count, name, "missing"), self.min_count)

    def is_releasable(self, count: int, whole: int) -> bool:
        """Return whether neither `count` nor the rest of `whole` is a small, positive count."""
        return not (0 < count < self.min_count or 0 < whole - count < self.min_count)

    def derive_flags(self, tally: Tally, named_count: int, *, has_role: bool) -> ValueFlag:
        """Return the flags of a column in which `named_count` rows have a released label."""
        has_others = tally.observed_count - named_count >= (1 if has_role else self.min_count)
        if has_others and not tally.continuous_sites:
            return tally.flags | ValueFlag.OTHER_VALUES
        return tally.flags

    def select_ranks(self, name: str, count: int) -> Floats:
        """Return the ranks, from 0, of the quantiles among `count` values. Empty if too few.

        At least `min_count` values are as extreme as each, so an outlier cannot move one.
        """
        ranks: Floats = np.array(QUANTILE_PROBABILITIES) * (count - 1)
        if self.noise is None:
            return ranks if count else ranks[:0]
        if count < _MIN_COUNTS_FOR_QUANTILES * self.min_count:
            return ranks[:0]
        labels = self.noise.hash_items((name, count, p) for p in QUANTILE_PROBABILITIES)
        ranks += self.min_count * self.noise.draw_normal(labels)
        return np.asarray(np.sort(ranks).clip(self.min_count, count - 1 - self.min_count))

    def round_quantiles(self, quantiles: Floats) -> Floats:
        """Round each to 1, 2 or 5 times a power of ten, at about half the gap to its neighbours."""
        if self.noise is None or not len(quantiles) or not np.ptp(quantiles):
            return quantiles
        gaps = np.maximum(np.gradient(quantiles) / 2, np.ptp(quantiles[2:-2]) / 32)
        gaps = np.where(gaps > 0, gaps, np.ptp(quantiles) / 32)
        powers = 10 ** np.floor(np.log10(gaps))
        steps = powers * np.select([gaps >= 5 * powers, gaps >= 2 * powers], [5, 2], 1)
        rounded = np.rint(quantiles / steps) * steps
        return np.sort([round_significant(value, 12) + 0.0 for value in rounded])
