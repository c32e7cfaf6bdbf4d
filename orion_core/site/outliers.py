"""The outlier rule that table profiling and all fits share."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from orion_core.base.arrays import Bools, Floats

# Distances beyond the trimmed range, as multiples of its width. Values are clipped to the first,
# and those beyond the second are treated as data entry errors.
WINSORIZE_MARGIN_RANGES, OUTLIER_THRESHOLD_RANGES = 0.5, 3.0
# The log-likelihood gain, in nats per row, above which a column is log-transformed.
MIN_LOGNORMAL_GAIN = 0.15


@dataclass(frozen=True)
class TrimmedRange:
    """A column's range from about its 1st to its 99th percentile. The default is unbounded."""

    lower: float = -np.inf
    upper: float = np.inf

    @classmethod
    def from_sorted(cls, values: Floats) -> Self:
        """Return the range of the sorted `values`, which is unbounded if they barely vary."""
        distinct = np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])
        if len(distinct) < 3:
            return cls()
        # Distinct values are trimmed too, so that the range does not collapse to a point mass.
        row_trim, distinct_trim = 1 + len(values) // 100, 1 + len(distinct) // 100
        lower = min(values[row_trim], distinct[distinct_trim])
        upper = max(values[-1 - row_trim], distinct[-1 - distinct_trim])
        return cls(float(lower), float(upper)) if lower < upper else cls()

    def flag_outliers(self, values: Floats) -> Bools:
        margin = OUTLIER_THRESHOLD_RANGES * (self.upper - self.lower)
        return (values < self.lower - margin) | (values > self.upper + margin)

    def winsorize_outliers(self, values: Floats, replacement: float) -> Floats:
        """Clip `values` to the margin, and substitute `replacement` for data entry errors."""
        margin = WINSORIZE_MARGIN_RANGES * (self.upper - self.lower)
        lower, upper = self.lower - margin, self.upper + margin
        if lower <= values.min(initial=upper) and values.max(initial=lower) <= upper:
            return values
        return np.where(self.flag_outliers(values), replacement, values.clip(lower, upper))


def choose_log_shift(sorted_values: Floats, trimmed: TrimmedRange) -> float | None:
    """Return the shift c of log(x + c) if a lognormal fits the `trimmed` values clearly better."""
    if trimmed == TrimmedRange() or sorted_values[0] < 0:
        return None
    shift = 0.0 if sorted_values[0] else float(sorted_values[sorted_values > 0][0]) / 2
    clipped = sorted_values.clip(trimmed.lower, trimmed.upper)
    # A point mass at the minimum is excluded, since its Jacobian always favours the log.
    values = clipped[clipped > clipped[0]] + shift
    if values[0] == values[-1]:
        return None
    logs = np.log(values)
    return shift if np.log(values.std() / logs.std()) - logs.mean() > MIN_LOGNORMAL_GAIN else None


def find_outlier_bounds(
    sorted_values: Floats, trimmed: TrimmedRange, margin_ranges: float
) -> tuple[float, float]:
    """Return the values `margin_ranges` widths beyond `trimmed`, on the scale that fits use."""
    low, high = trimmed.lower, trimmed.upper
    if (shift := choose_log_shift(sorted_values, trimmed)) is None:
        margin = margin_ranges * (high - low)
        return low - margin, high + margin
    factor = np.exp(min(margin_ranges * np.log((high + shift) / (low + shift)), 200))
    return (low + shift) / factor - shift, (high + shift) * factor - shift
