"""The scaling of a numeric column, which all fits at a site share."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from orion_core.base.arrays import Bools, Floats
from orion_core.site.outliers import TrimmedRange, choose_log_shift


@dataclass(frozen=True)
class ColumnScaler:
    """Takes log(x + `log_shift`) if that is set, then winsorizes and standardises."""

    mean: float
    std: float
    log_shift: float | None = None
    trimmed_range: TrimmedRange = field(default_factory=TrimmedRange)

    @classmethod
    def fit_standard(cls, values: Floats) -> Self:
        return cls(float(values.mean()), float(values.std()) or 1.0)

    @classmethod
    def fit_robust(cls, sorted_values: Floats, allow_log: bool = True) -> Self:
        """Fit to the trimmed range, on the log scale if a lognormal fits clearly better."""
        trimmed = TrimmedRange.from_sorted(sorted_values)
        clipped, log_shift = sorted_values.clip(trimmed.lower, trimmed.upper), None
        if trimmed == TrimmedRange() or not clipped.std():
            return cls.fit_standard(sorted_values)
        if allow_log and (log_shift := choose_log_shift(sorted_values, trimmed)) is not None:
            clipped = np.log(clipped + log_shift)
        trimmed = TrimmedRange(float(clipped[0]), float(clipped[-1]))
        return cls(float(clipped.mean()), float(clipped.std()), log_shift, trimmed)

    @property
    def is_log_scale(self) -> bool:
        return self.log_shift is not None

    def scale_values(self, values: Floats) -> Floats:
        winsorized = self.trimmed_range.winsorize_outliers(self.apply_log(values), self.mean)
        return (winsorized - self.mean) / self.std

    def flag_outliers(self, values: Floats) -> Bools:
        return self.trimmed_range.flag_outliers(self.apply_log(values))

    def apply_log(self, values: Floats) -> Floats:
        """Return the shifted logarithms, or `values` unchanged if `log_shift` is None."""
        shift = self.log_shift
        return values if shift is None else np.log(np.maximum(values + shift, 1e-300))
