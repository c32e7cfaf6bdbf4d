"""The rows, axis limits and footnote of a forest plot, shared by the figure and the web page."""

from typing import NamedTuple

import numpy as np

from orion_core.base.text import format_count
from orion_core.results.effect import EffectResult, Interval, Measure
from orion_core.views.effect_text import (
    NOT_ESTIMABLE,
    describe_arm_counts,
    describe_crude_sites,
    describe_provenance,
    format_arm_counts,
    format_interval,
)
from orion_core.views.tables import format_p_value


class ForestRow(NamedTuple):
    name: str
    interval: Interval | None = None
    weight: float | None = None
    counts: tuple[str, ...] = ()
    is_pooled: bool = False
    is_primary: bool = False
    is_excluded: bool = False

    def format_cells(self, measure: Measure) -> tuple[str, str]:
        """Return the formatted interval and weight."""
        text = "excluded" if self.is_excluded else format_interval(self.interval, measure)
        return text, "" if self.weight is None else f"{self.weight:.0%}"


def build_forest_rows(result: EffectResult, measure: Measure) -> list[ForestRow]:
    """Return the sites that have an estimate or are excluded, and then the pooled estimates."""
    estimate, rows = result.estimates[measure], []
    for name, site in result.sites.items():
        if site.left_out or name in estimate.sites:
            own = estimate.sites.get(name), estimate.weights.get(name)
            counts = tuple(format_arm_counts(site))
            rows.append(ForestRow(name, *own, counts, is_excluded=bool(site.left_out)))
    name = "Random effects" if result.sites_disagree else "Pooled"
    name += "" if result.adjusted_for else ", crude"
    counts = tuple(format_arm_counts(result))
    rows.append(ForestRow(name, estimate.pooled, None, counts, is_pooled=True, is_primary=True))
    if estimate.random_effects and not result.sites_disagree:
        rows.append(ForestRow("Random effects", estimate.random_effects, is_pooled=True))
    if result.adjusted_for and measure in result.crude:
        rows.append(ForestRow("Crude", result.crude[measure].pooled, is_pooled=True))
    if subgroups := result.subgroups:
        for level, estimates in subgroups.levels.items():
            pooled = estimates[measure].pooled if measure in estimates else None
            size = f" (n = {pooled.rows:,})" if pooled and pooled.rows else ""
            name = f"{subgroups.variable} = {level}{size}"
            rows.append(ForestRow(name, pooled or NOT_ESTIMABLE, is_pooled=True))
    return rows


def compute_axis_limits(rows: list[ForestRow], measure: Measure) -> tuple[float, float]:
    """Return limits that cover the null and intervals of typical width, clipping wider ones."""
    transform = np.log if measure.is_ratio else np.asarray
    intervals = [row.interval for row in rows if row.interval]
    values = [(i.low, i.estimate, i.high) for i in intervals if i.estimate is not None]
    if not values:
        return (0.02, 50.0) if measure.is_ratio else (-1.0, 1.0)
    lows, estimates, highs = transform(np.array(values, dtype=float)).T
    half_width = 0.75 * np.median(highs - lows)
    left = min(0, max(lows.min(), estimates.min() - half_width))
    right = max(0, min(highs.max(), estimates.max() + half_width))
    limits = np.array([left, right]) + 0.06 * (right - left or 1) * np.array([-1, 1])
    left, right = np.exp(limits) if measure.is_ratio else limits
    return float(left), float(right)


def format_footnote(result: EffectResult, measure: Measure) -> str:
    estimate, text = result.estimates[measure], describe_provenance(result)
    if result.adjusted_for:
        text += describe_crude_sites(result)
    if count := len(set(result.included_sites) - estimate.sites.keys()):
        text += f" Pooled, but with no own estimate: {format_count(count, 'site')}."
    if test := estimate.heterogeneity:
        text += f" Heterogeneity: I² {test.i_squared:.0%}, p {format_p_value(test.p_value)}."
    return f"{text} {describe_arm_counts(result)}"
