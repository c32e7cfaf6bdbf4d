"""Where each site's patients lie on a cause, from the site's rough codebook."""

import math
from collections.abc import Sequence

import numpy as np

from orion_core.analysis.mechanisms.codings import Coding, LevelCoding, NumericCoding
from orion_core.base.arrays import Bools, Floats
from orion_core.base.labels import find_level_index
from orion_core.messages.describe import QUANTILE_PROBABILITIES, ValueSummary

# Ten equally likely values stand for a numeric distribution.
_PROBABILITIES = np.linspace(0.05, 0.95, 10)
_WEIGHTS = np.full(len(_PROBABILITIES), 1 / len(_PROBABILITIES))
_INTERPOLATION = np.array(
    [
        np.interp(_PROBABILITIES, QUANTILE_PROBABILITIES, unit)
        for unit in np.eye(len(QUANTILE_PROBABILITIES))
    ]
)
_UNKNOWN_SQUARED_DISTANCE = 1.0


class SitePopulations:
    """The distribution of one variable at each site that released it."""

    def __init__(self, coding: Coding) -> None:
        self._coding, summaries = coding, coding.entry.site_values
        self._counts = {site: max(s.rough_observed_count, 1) for site, s in summaries.items()}
        # [site]: the values of the variable, and the share of the rows at each.
        self._points: dict[str, tuple[Floats, Floats]] = {}
        for site, summary in summaries.items():
            if isinstance(coding, LevelCoding):
                if (counts := _count_levels(summary, coding.labels)).any():
                    self._points[site] = coding.grid, counts / counts.sum()
            elif summary.quantiles:
                self._points[site] = summary.quantiles @ _INTERPOLATION, _WEIGHTS

    def estimate_typical_std(self) -> float:
        """Return the median standard deviation within sites, in units of the term's scale."""
        if isinstance(self._coding, LevelCoding) or not self._points:
            return 1.0
        return float(compute_median(self._standardise_points(self._coding).std(axis=1))) or 1.0

    def measure_squared_distances(self, sites: Sequence[str]) -> Floats:
        """Return each site's squared distance from the median site, in standard deviations.

        It covers the mean and the variance, less what sampling error contributes.
        """
        if not self._points:
            return np.full(len(sites), _UNKNOWN_SQUARED_DISTANCE)
        if isinstance(self._coding, LevelCoding):
            shares = np.array([weights for _, weights in self._points.values()])
            typical = compute_median(shares)
            squares = np.sum((shares - typical) ** 2 / (shares + typical + 1e-9), axis=1)
        else:
            points = self._standardise_points(self._coding)
            typical = compute_median(points)
            points = (points - typical.mean()) / self.estimate_typical_std()
            moments = np.array([points.mean(axis=1), (points**2).mean(axis=1) / math.sqrt(2)]).T
            squares = np.sum((moments - compute_median(moments)) ** 2, axis=1)
        excess = {
            s: max(d - 2 / self._counts[s], 0) for s, d in zip(self._points, squares, strict=True)
        }
        return np.array([excess.get(site, _UNKNOWN_SQUARED_DISTANCE) for site in sites])

    def compute_curve_variances(self, coding: Coding, coefficients: Floats) -> dict[str, float]:
        """Return each site's variance of the curves with (curves, width) `coefficients`, summed."""
        variances = {}
        for site, (values, weights) in self._points.items():
            curves = coefficients @ coding.expand_values(values)
            variances[site] = float(np.sum((curves - (curves @ weights)[:, None]) ** 2 @ weights))
        return variances

    def find_covered_values(self, site: str, values: Floats) -> Bools:
        """Mark the `values` that lie between the site's 1st and 99th percentile, or its levels."""
        if site not in self._points:
            return np.zeros(len(values), bool)
        if isinstance(self._coding, LevelCoding):
            return np.asarray(self._points[site][1][values.astype(int)] > 0)
        quantiles = self._coding.entry.site_values[site].quantiles
        margin = (quantiles[-1] - quantiles[0]) / 100
        return (quantiles[0] - margin <= values) & (values <= quantiles[-1] + margin)

    def _standardise_points(self, coding: NumericCoding) -> Floats:
        values = np.array([values for values, _ in self._points.values()])
        return (
            coding.spline.transform_numbers(values) - coding.spline.centre
        ) / coding.spline.scale


def _count_levels(summary: ValueSummary, labels: Sequence[str]) -> Floats:
    counts = np.zeros(len(labels))
    for label, count in zip(summary.levels, summary.rough_level_counts, strict=True):
        if (index := find_level_index(label, labels)) is not None:
            counts[index] += count
    return counts


def compute_median(values: Floats) -> Floats:
    """Return the median along axis 0. For a few sites, it is much faster than `np.median`."""
    ordered = np.sort(values, axis=0)
    return np.asarray((ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2)
