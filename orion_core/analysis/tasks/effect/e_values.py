"""E-values, with VanderWeele and Ding's (2017) conversions to a risk ratio."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from orion_core.analysis.regression.meta_analysis import WaldEstimate
from orion_core.analysis.thresholds import MAX_RARE_OUTCOME_RISK
from orion_core.results.effect import EValue, Measure

# The log risk ratio that corresponds to a difference of one standard deviation.
_LOG_RATIO_PER_STD = 0.91
_MAX_LOG_RATIO = 100


class EValueScale(NamedTuple):
    """What converts an estimate to a risk ratio.

    `outcome_std` is that of a continuous outcome, and `per` an increase in a continuous treatment.
    """

    is_rare: bool
    outcome_std: float | None
    per: float | None

    def compute_e_value(self, measure: Measure, wald: WaldEstimate) -> EValue | None:
        """Return None for a measure without a conversion, such as a risk difference."""
        scale = self.per or 1.0
        if measure is Measure.DIFFERENCE and self.outcome_std:
            scale *= _LOG_RATIO_PER_STD / self.outcome_std
        elif not measure.is_ratio:
            return None
        sizes = abs(wald.mean), max(0, abs(wald.mean) - wald.half_width)
        estimate, limit = (self._convert_log_ratio(measure, scale * size) for size in sizes)
        return EValue(estimate=estimate, limit=limit, per=self.per)

    def _convert_log_ratio(self, measure: Measure, log_ratio: float) -> float:
        ratio = math.exp(min(log_ratio, _MAX_LOG_RATIO))
        if not self.is_rare and measure is Measure.ODDS_RATIO:
            ratio = math.sqrt(ratio)
        elif not self.is_rare and measure is Measure.HAZARD_RATIO:
            ratio = math.expm1(-math.log(2) * ratio**0.5) / math.expm1(-math.log(2) * ratio**-0.5)
        return round(ratio + math.sqrt(max(0, ratio * (ratio - 1))), 2)


def is_outcome_rare(arm_rows: Sequence[int | None], arm_events: Sequence[int | None]) -> bool:
    """Return whether the event is known to be rare in every arm.

    A withheld count may be that of the non-events, so it gives the smaller E-value.
    """
    return bool(arm_events) and all(
        rows is not None and events is not None and events < MAX_RARE_OUTCOME_RISK * rows
        for rows, events in zip(arm_rows, arm_events, strict=True)
    )
