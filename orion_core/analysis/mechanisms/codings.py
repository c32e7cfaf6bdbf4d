"""The regression terms of one variable, and the values at which its curve is reported."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from orion_core.analysis.codebook.variables import Variable, estimate_spread
from orion_core.base.arrays import Bools, Floats
from orion_core.base.labels import format_number_label, is_event_label, parse_numbers
from orion_core.messages.describe import QUANTILE_PROBABILITIES, ColumnKind
from orion_core.messages.design import LevelTerm, MainTerm, NumericTerm

_GRID_SIZE = 25
# Values are clipped this many widths outside the range from the 1st to the 99th percentile.
_BOUND_MARGIN, _LOG_BOUND_MARGIN = 2.0, 0.5
_MIN_KNOT_COUNT = 3
# A point mass has a tenth of the rows. Fewer than 30 may be an artefact of rough quantiles.
_MIN_POINT_MASS_ROWS = 300
# A variable is skewed if its 95th percentile is this many times as far from the median as its 5th.
# For a lognormal variable that is a standard deviation of 0.55 on the log scale.
_MIN_SKEW_RATIO = 2.5


@dataclass(frozen=True)
class LevelCoding:
    """One indicator for each label except the first. A value is an index in `labels`."""

    entry: Variable
    labels: tuple[str, ...]
    is_ordered: bool

    @cached_property
    def terms(self) -> tuple[MainTerm, ...]:
        return (LevelTerm(self.entry.name, self.labels[1:]),)

    @cached_property
    def shares(self) -> Floats:
        return np.array([self.entry.level_shares[self.entry.levels.index(x)] for x in self.labels])

    @cached_property
    def grid(self) -> Floats:
        return np.arange(len(self.labels), dtype=float)

    @property
    def reference_row(self) -> Floats:
        """The design columns at the pooled mix of levels."""
        return self.shares[1:]

    def expand_values(self, values: Floats) -> Floats:
        """Return the (width, values) design columns."""
        return np.asarray(values == self.grid[1:, None], float)


@dataclass(frozen=True)
class NumericCoding:
    """A restricted cubic spline, and an indicator for a point mass at an end of the range."""

    entry: Variable
    spline: NumericTerm
    point_mass: float | None = None

    @cached_property
    def terms(self) -> tuple[MainTerm, ...]:
        if self.point_mass is None:
            return (self.spline,)
        return self.spline, LevelTerm(self.entry.name, (format_number_label(self.point_mass),))

    @cached_property
    def grid(self) -> Floats:
        """Round values from the 1st to the 99th percentile, denser where there are more rows."""
        if numbers := parse_numbers(self.entry.levels):
            return np.array(sorted(numbers))
        quantiles = np.array(self.entry.quantiles)
        # The pooled quantiles are interpolated, so only the sites' own show whole numbers.
        own = [value for summary in self.entry.site_values.values() for value in summary.quantiles]
        is_integer = np.ptp(quantiles) > _GRID_SIZE / 2 and not np.mod(own or quantiles, 1).any()
        quantiles = quantiles.round() if is_integer else quantiles
        low, span = quantiles[0], np.ptp(quantiles)
        if not span or (is_integer and span < _GRID_SIZE):
            return np.arange(low, low + span + 1)
        positions = (quantiles - low) / span + QUANTILE_PROBABILITIES
        spaced = np.linspace(positions[0], positions[-1], _GRID_SIZE)
        values = np.unique(np.interp(spaced, positions, quantiles))
        digits = np.zeros(len(values)) if is_integer else 1 - np.log10(np.gradient(values)) // 1
        rounded = [round(x, int(n)) for x, n in zip(values.tolist(), digits, strict=True)]
        if self.point_mass is not None:
            neighbour = self.point_mass + is_integer * (1 if self.point_mass == low else -1)
            rounded += self.point_mass, neighbour
        return np.unique(rounded)

    @cached_property
    def reference_row(self) -> Floats:
        """The design columns at the median."""
        return self.expand_values(np.array([self.entry.centre]))[:, 0]

    def expand_values(self, values: Floats) -> Floats:
        """Return the (width, values) design columns."""
        columns = self.spline.expand_numbers(values)
        if self.point_mass is None:
            return columns
        return np.vstack([columns, values == self.point_mass])


type Coding = LevelCoding | NumericCoding


def is_codable(entry: Variable) -> bool:
    """Return whether the codebook has what `build_coding` needs."""
    return bool(entry.quantiles) if entry.kind is ColumnKind.NUMERIC else len(entry.levels) > 1


def is_skewed(entry: Variable) -> bool:
    """Return whether a numeric variable is positive, with a long upper tail."""
    if entry.kind is not ColumnKind.NUMERIC or entry.levels or entry.quantiles[0] <= 0:
        return False
    low, median, high = entry.compute_quantiles([0.05, 0.5, 0.95])
    return bool(high - median > _MIN_SKEW_RATIO * (median - low) > 0 and high > 2 * median)


def build_coding(entry: Variable, knot_count: int = 0, *, is_log: bool = False) -> Coding:
    """Code a variable that `is_codable`. Only a numeric one uses the other arguments."""
    if entry.kind is not ColumnKind.NUMERIC:
        return _build_level_coding(entry)
    quantiles = np.array(entry.quantiles)
    scaled = np.log(quantiles) if is_log else quantiles
    margin = (_LOG_BOUND_MARGIN if is_log else _BOUND_MARGIN) * np.ptp(scaled) or math.inf
    bounds = np.array([scaled[0] - margin, scaled[-1] + margin])
    point_mass = find_point_mass(entry) if knot_count >= _MIN_KNOT_COUNT else None
    spline = NumericTerm(
        entry.name,
        centre=math.log(entry.centre) if is_log else entry.centre,
        scale=estimate_spread(scaled.tolist()) if is_log else entry.spread,
        knots=_select_knots(scaled, quantiles != point_mass, knot_count),
        bounds=tuple((np.exp(bounds) if is_log else bounds).tolist()),
        log_offset=0.0 if is_log else None,
    )
    return NumericCoding(entry, spline, point_mass)


def _build_level_coding(entry: Variable) -> LevelCoding:
    """Two text labels are ordered only if one is known to mean an event, which then comes last."""
    labels = entry.levels
    if entry.kind is not ColumnKind.BINARY or parse_numbers(labels):
        return LevelCoding(entry, labels, is_ordered=entry.kind is not ColumnKind.CATEGORICAL)
    # A single letter is more often an initial, as in "f" and "m". The codebook expands "y" and "n".
    meanings = [is_event_label(label) if label[1:] else None for label in labels]
    is_reversed = meanings[0] is True or meanings[1] is False
    is_ordered = meanings[0] != meanings[1]
    return LevelCoding(entry, labels[::-1] if is_ordered and is_reversed else labels, is_ordered)


def find_point_mass(entry: Variable) -> float | None:
    """Return the value at an end of the range that a tenth of the rows have, if there is one."""
    quantiles, is_large = entry.quantiles, entry.rough_observed_count >= _MIN_POINT_MASS_ROWS
    if is_large and quantiles[0] < quantiles[-1]:
        for ends in (quantiles[:3], quantiles[-3:]):
            if len(set(ends)) == 1:
                return ends[0]
    return None


def _select_knots(quantiles: Floats, is_used: Bools, count: int) -> tuple[float, ...]:
    """Return up to `count` knots at evenly spaced probabilities (Harrell, 2015, section 2.4.6)."""
    values, probabilities = quantiles[is_used], np.array(QUANTILE_PROBABILITIES)[is_used]
    count = min(count, len(set(values.tolist())))
    if count < _MIN_KNOT_COUNT:
        return ()
    outer = max(0.025, 0.3 / count**1.25)
    spaced = np.linspace(max(outer, probabilities[0]), min(1 - outer, probabilities[-1]), count)
    knots = np.interp(spaced, probabilities, values)
    is_distinct = np.diff(knots, prepend=-np.inf) > np.ptp(knots) / 100
    return tuple(knots[is_distinct].tolist()) if is_distinct.sum() >= _MIN_KNOT_COUNT else ()
