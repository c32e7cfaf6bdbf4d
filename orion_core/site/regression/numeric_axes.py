"""The bounds and features of a numeric column, from its pooled histogram."""

from collections.abc import Sequence

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.messages.design import NumericTerm
from orion_core.messages.model_support import BIN_EDGES
from orion_core.site.regression.axes import EXTREME_NOISE, NO_FEATURE, Axis, Feature

_EDGES = np.concatenate([[-BIN_EDGES[-1]], -BIN_EDGES[::-1], BIN_EDGES, [BIN_EDGES[-1]]])
_MIDPOINTS = (_EDGES[1:] + _EDGES[:-1]) / 2
# The upper edge of each bin. It is 0 for the middle one, which is too wide for its values.
_OUTER_EDGES = np.where(_MIDPOINTS == 0, 0, _EDGES[1:])
_GRID_QUANTILES = np.linspace(0, 1, 41)
_MAX_CLIPPED_SHARE = 0.05
# In robust standard deviations. Clipping a longer tail would bias a slope by over 1%.
_HEAVY_TAIL = 6.0
# In standard deviations. Farther from the centre, the bins are too wide to locate a tail.
_MAX_CENTRE_OFFSET = 4.0
_MASS_MARGIN = 1.15  # A bound is the outer edge of its bin, but masses use the midpoint.
_MIN_POINT_MASS_SHARE = 0.8


def build_numeric_axis(
    term: NumericTerm,
    splines: Sequence[NumericTerm],
    histogram: Floats,
    min_count: int,
    event_share: float = 1.0,
    min_radius: float = 0.0,
    may_trim: bool = False,
) -> Axis:
    """Winsorize at the bins that hold the `min_count`-th most extreme rows.

    The bounds move further in, by at most _MAX_CLIPPED_SHARE of the rows, until an extreme row is
    hidden among the `event_share` of rows with the rarer outcome. They stay at least `min_radius`
    standard deviations from the mean, but never pass a knot that has few rows beyond it. A column
    that hardly varies becomes constant. With `may_trim`, a tail that is heavy or whose bound moves
    is omitted instead, which biases no slope.
    """
    histograms = histogram[::-1], histogram
    low, high = (_MIDPOINTS[_find_tail_bin(counts, min_count)] for counts in histograms)
    scores = _MIDPOINTS.clip(-low, high)
    mean = float(np.average(scores, weights=histogram))
    std = float(np.sqrt(np.average((scores - mean) ** 2, weights=histogram)))
    if -low >= high or abs(mean) > _MAX_CENTRE_OFFSET * std:
        return Axis(term, np.zeros(1), np.ones(1), [], lambda values: values * 0, radius=1.0)
    cumulative = np.cumulative_sum(histogram, include_initial=True)
    grid = scores[cumulative[1:].searchsorted(np.maximum(_GRID_QUANTILES * cumulative[-1], 0.5))]
    radius = max((grid[-5] - grid[4]) / 2.56, std / 4)  # from the 10th to the 90th percentile

    inner = np.unique([(k - term.centre) / term.scale for s in splines for k in s.knots[1:-1]])
    features, bounds, tails = _list_knot_features(inner, cumulative, mean, min_count), [], []
    # The lower tail is treated as the upper tail of the mirrored histogram.
    for sign, counts in zip((-1, 1), histograms, strict=True):
        index, values = _find_tail_bin(counts, min_count), (sign * scores)[::sign]
        is_heavy = values[index] - sign * mean > _HEAVY_TAIL * radius and counts[index] < min_count
        # A spline can isolate the rows past its last inner knot, so there must be enough of them.
        knots = np.sort(sign * inner)
        is_supported = knots < _EDGES[_find_tail_bin(counts, 2 * min_count)]
        origin = knots[is_supported][-1] if is_supported.any() else sign * mean
        distances = np.maximum(values - origin, 0 if is_supported.any() else -np.inf)
        min_mass = _MASS_MARGIN * EXTREME_NOISE**2 / event_share
        is_hidden = _compute_mass(distances, counts, distances[index]) >= min_mass
        # Trimming must leave rows on this side of the mean.
        is_trimmed = may_trim and (is_heavy or not is_hidden)
        is_trimmed &= counts[:index][values[:index] > sign * mean].sum() >= 2 * min_count
        index = _find_hidden_bin(distances, counts, min_count, min_mass, is_trimmed)
        bound = max(_OUTER_EDGES[index], sign * mean + min_radius * std * (not is_trimmed))
        tails.append(sign * (bound if is_trimmed else np.inf))
        bound = min([bound, *np.maximum(knots[~is_supported], origin)])
        mass = _compute_mass(distances, counts, bound - origin, is_trimmed)
        extreme = Feature(sign * bound, mean, mass, NO_FEATURE, sign)
        features.append(_find_point_mass(scores, histogram, sign, min_count) or extreme)
        bounds.append(sign * bound)
    # The ends of the grid are the bounds, which only a few rows may reach.
    grid[[0, -1]], shares = bounds, np.ones(len(grid))
    shares[[0, -1]] = min(0.5, len(grid) * min_count / cumulative[-1])
    values, indices = np.unique_inverse(grid.clip(bounds[0], bounds[1]))
    return Axis(
        term,
        values,
        np.bincount(indices, shares) / shares.sum(),
        # The two sides of a column with two values are one feature.
        list({feature.key: feature for feature in features}.values()),
        recode=lambda scores: scores.clip(bounds[0], bounds[1]),
        radius=radius,
        tails=(tails[0], tails[1]),
    )


def _find_tail_bin(counts: Floats, row_count: float) -> int:
    """Return the last bin from which on there are at least `row_count` rows."""
    return max(len(counts) - 1 - int(np.cumsum(counts[::-1]).searchsorted(row_count)), 0)


def _compute_mass(
    distances: Floats, counts: Floats, limit: float, is_trimmed: bool = False
) -> float:
    """Return Σ (distance / limit)², after clipping or trimming at `limit`."""
    ratios = distances / max(limit, 1e-9)
    return float(counts @ np.where(ratios > 1, not is_trimmed, ratios) ** 2)


def _find_hidden_bin(
    distances: Floats, counts: Floats, min_count: int, min_mass: float, is_trimmed: bool
) -> int:
    """Return the last bin to keep. `distances` ascend. Trimming omits at least `min_count` rows."""
    max_clipped = min(_MAX_CLIPPED_SHARE * counts.sum(), counts[distances > 0].sum() / 2)
    index, inmost = (_find_tail_bin(counts, max(count, min_count)) for count in (0, max_clipped))
    index -= is_trimmed
    while (
        index > inmost and _compute_mass(distances, counts, distances[index], is_trimmed) < min_mass
    ):
        index -= 1
    return index


def _find_point_mass(scores: Floats, counts: Floats, sign: int, min_count: int) -> Feature | None:
    """Return a discrete feature if most rows on one side of the centre have one value."""
    is_side = sign * _MIDPOINTS > 0
    count, others = counts[is_side].sum(), counts[~is_side].sum()
    if min(count, others) < min_count or counts[is_side].max() < _MIN_POINT_MASS_SHARE * count:
        return None
    on, off = (np.average(scores[mask], weights=counts[mask]) for mask in (is_side, ~is_side))
    # As for levels, `on` is the rarer value, and its count is the key.
    on, off, mass = (on, off, float(count)) if count <= others else (off, on, float(others))
    return Feature(on, off, mass, int(sign > 0), mass)


def _list_knot_features(
    inner: Floats, cumulative: Floats, mean: float, min_count: int
) -> list[Feature]:
    """With three or more `inner` knots, a spline can isolate the rows around each but the outer."""
    positions = np.interp(inner, _EDGES, cumulative)
    masses = (positions[2:] - positions[:-2]) / 2
    pairs = zip(inner[1:-1], masses * (masses >= min_count), strict=True)
    return [Feature(knot, mean, mass, NO_FEATURE, (i,)) for i, (knot, mass) in enumerate(pairs)]
