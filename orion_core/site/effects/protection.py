"""What limits one patient's influence on the sums of an effect job."""

import math
from collections.abc import Iterable

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.messages.cohort import Cohort, CohortCounts
from orion_core.messages.effect import SuppressionReason
from orion_core.messages.limits import EffectLimits, SiteLimits
from orion_core.messages.regression import ModelFamily
from orion_core.site.shares import ShareContext

# A value is outlying beyond this multiple of the fifth, or `min_count`-th, largest magnitude.
_OUTLIER_RATIO, _MIN_OUTLIER_RANK = 2.0, 5
# Standardised values up to this magnitude are ordinary, however few rows a site has.
_ORDINARY_MAGNITUDE = 4.0
# Among fewer values, replacing the extremes would noticeably shrink their variance.
_MIN_WINSORIZED_COUNT = 50


def check_arm_counts(
    cohort: Cohort, counts: CohortCounts[Ints], limits: SiteLimits
) -> SuppressionReason:
    """Apply `min_arm_rows` and `min_effect_cell`. The limits of a local run allow any counts.

    Under disclosure control 0 is small too, or withholding would reveal that a count is not 0.
    """
    if limits.effects == EffectLimits() and not limits.controls_disclosure:
        return SuppressionReason.NONE
    if counts.arm_rows.min() < limits.effects.min_arm_rows:
        return SuppressionReason.SMALL_ARM
    cells = counts.arm_events[: cohort.arm_count * cohort.has_events]
    if cohort.model.family is ModelFamily.LOGISTIC:
        cells = np.concatenate([cells, counts.arm_rows - cells])
    minimum = limits.effects.min_effect_cell
    is_small = (cells < minimum) & ((cells > 0) | (limits.controls_disclosure and minimum > 1))
    return SuppressionReason.SMALL_CELL if is_small.any() else SuppressionReason.NONE


def find_withheld_cells(cells: Ints, min_count: int) -> Bools:
    """Mark the rows of a (levels, arms) table to withhold, given that its margins are known.

    Those are the levels with an arm below `min_count`, even at zero, and the smallest others until
    neither a cell nor a small sum of cells follows by subtraction.
    """
    totals = cells.sum(axis=1)
    is_withheld = (totals > 0) & (cells.min(axis=1) < min_count) & (min_count > 1)
    for level in np.argsort(totals, kind="stable"):
        if is_withheld.any() and totals[level]:
            is_derivable = is_withheld.sum() < 2 or cells[is_withheld].sum(axis=0).min() < min_count
            is_withheld[level] |= is_derivable
    return np.asarray(is_withheld)


def limit_outliers(values: Floats, context: ShareContext) -> Floats:
    """Winsorise standardised `values` if the site controls disclosure."""
    if context.noise is None:
        return values
    return winsorize_extremes(values, _ORDINARY_MAGNITUDE, context.min_count)


def winsorize_extremes(values: Floats, ordinary: float, min_count: int) -> Floats:
    """Return `values` with none standing out. Magnitudes up to `ordinary` are never outlying.

    Among many values, the most extreme on each side is also replaced by the next.
    """
    if not len(values):
        return values
    rank = min(max(min_count, _MIN_OUTLIER_RANK), (len(values) + 1) // 2)
    bound = max(_OUTLIER_RATIO * np.partition(np.abs(values), -rank)[-rank], ordinary)
    low, high = -bound, bound
    if len(values) >= _MIN_WINSORIZED_COUNT:
        low, high = np.partition(values, [1, -2])[[1, -2]].clip(low, high)
    return values.clip(low, high)


def sum_with_noise(
    values: Floats,
    context: ShareContext,
    columns: Iterable[str],
    keys: tuple[object, object],
    patient_count: float = 1.0,
) -> Floats:
    """Sum (sums, rows) `values` over rows, with noise like `patient_count` influential rows'.

    Half of the variance is keyed on the first of `keys`, which identifies the analysis, so it does
    not average out. Half is keyed on the exact request, so it does not cancel in a difference.
    """
    sums: Floats = values.sum(axis=1)
    if context.noise is None:
        return sums
    squares = values**2
    # The mean square, weighted by itself, is 1 for an indicator however rare.
    variances = np.sum(squares**2, axis=1) / np.maximum(squares.sum(axis=1), 1e-300)
    holder_count = max(len(context.group.list_holders(columns)), 1)
    indices = np.column_stack([np.arange(len(sums)), np.zeros(len(sums))]).astype(np.uint64)
    labels = context.noise.hash_items(enumerate(keys))
    draws = sum(context.noise.draw_normal(label + indices) for label in labels) / math.sqrt(2)
    return sums + draws * patient_count * np.sqrt(variances / holder_count)
