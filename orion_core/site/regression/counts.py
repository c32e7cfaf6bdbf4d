"""The pooled counts of a model's support, and the axes that follow from them."""

from functools import cached_property

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.messages.design import (
    LevelTerm,
    NumericTerm,
    build_design,
    list_factors,
)
from orion_core.messages.model_support import BIN_COUNT, plan_support
from orion_core.messages.regression import Model, ModelFamily
from orion_core.messages.regression_sums import unpack_symmetric
from orion_core.site.regression.axes import EXTREME_NOISE, Axis, AxisValues, build_level_axis
from orion_core.site.regression.numeric_axes import build_numeric_axis

# In standard deviations. Clipping a normal variable there changes its slope by 0.3%.
_MAX_TERM_RADIUS = 3.0


class PooledCounts:
    """The counts are the site's own if the group does not pool the model's columns.

    Except for `total_row_count`, they cover only the sites whose outcome varies.
    """

    def __init__(self, model: Model, counts: Ints, min_count: int) -> None:
        self.model, self.layout, self.min_count = model, plan_support(model), min_count
        lengths = self.layout.lengths
        parts = np.split(counts.astype(float), np.cumsum(list(lengths.values()))[:-1])
        self._parts = dict(zip(lengths, parts, strict=True))
        totals = self._parts["totals"].tolist()
        self.total_row_count, self.site_count, self.cluster_count, self._coarse_time_count = totals
        self.pairs = unpack_symmetric(self._parts["pairs"])
        self.excluded_pairs = unpack_symmetric(self._parts["excluded_pairs"])
        self.row_count = float(self.pairs[0, 0])
        # The index in a pair table of each axis's first feature.
        self.offsets = 1 + np.cumulative_sum(self.layout.feature_counts, include_initial=True)

    @property
    def is_sufficient(self) -> bool:
        """Whether the outcome, the subset and the clusters each rest on enough rows.

        A time with two or three values would act as a category that no pair table covers.
        """
        return (
            min(self.row_count, self.cluster_count) >= self.min_count
            and not self._has_small_count("subset_levels")
            and 2 * self._coarse_time_count <= self.site_count
            and (len(self.axes[0].values) > 1 or self._has_only_events)
        )

    @property
    def _has_only_events(self) -> bool:
        return self.model.family is ModelFamily.COX and self.axes[0].values[0] >= 0

    @property
    def excludes_few_rows(self) -> bool:
        """Whether a model without one of this model's conditions has only a few more rows."""
        return self._has_small_count("exclusions")

    def _has_small_count(self, part: str) -> bool:
        return bool(np.any((self._parts[part] > 0) & (self._parts[part] < self.min_count)))

    @cached_property
    def axes(self) -> list[Axis]:
        """A rare outcome narrows the bounds of the terms, and the first term the outcome's."""
        family, axis_count = self.model.family, len(self.layout.axes)
        # Least squares reveals only second moments, which hide a row this many deviations out.
        radius = 0.8 * self.row_count**0.25 * (family is ModelFamily.LINEAR)
        outcome, term_radius = self._build_axis(0), min(radius, _MAX_TERM_RADIUS)
        is_discrete = isinstance(outcome.term, LevelTerm) and len(outcome.shares) > 1
        share = outcome.shares.min() if is_discrete else 1.0
        terms = [self._build_axis(index, share, term_radius) for index in range(1, axis_count)]
        # Clipping the outcome biases every slope. Its bounds are as wide as the first term allows.
        masses = [feature.mass for axis in terms[:1] for feature in axis.features]
        hidden_radius = np.sqrt(min([self.row_count / 4, *masses])) / EXTREME_NOISE
        return [self._build_axis(0, min_radius=min(hidden_radius, radius or np.inf)), *terms]

    def _build_axis(self, index: int, event_share: float = 1.0, min_radius: float = 0.0) -> Axis:
        term = self.layout.axes[index]
        if isinstance(term, LevelTerm):
            counts = self.pairs[0, self.offsets[index] :]
            is_ordinal = not index and bool(self.model.level_count)
            return build_level_axis(term, counts, self.row_count, self.min_count, is_ordinal)
        histograms = self._parts["histograms"].reshape(-1, BIN_COUNT)
        histogram = histograms[self.layout.numeric_axes.index(term)]
        splines = [spline for spline in self._splines if spline.column == term.column]
        min_radius *= not splines
        # The first term's coefficient is the one of interest, and clipping would bias it.
        options = event_share, min_radius, index == 1
        return build_numeric_axis(term, splines, histogram, self.min_count, *options)

    @cached_property
    def _splines(self) -> list[NumericTerm]:
        return [f for f in list_factors(self.model.terms) if isinstance(f, NumericTerm) and f.knots]

    def read_values(self, values: Floats) -> AxisValues:
        """Return the columns of synthetic rows, given their (axes, rows) values."""
        return AxisValues(self.layout, lambda index: values[index])

    def build_design(self, values: Floats) -> Floats:
        """Return the design of synthetic rows, given their (axes, rows) values."""
        return build_design(self.model.terms, self.read_values(values), values.shape[1])

    def list_triple_counts(self) -> list[tuple[tuple[int, int, int], Floats]]:
        """Return each product's axes with the outcome's, and the counts by their features."""
        triples, start = [], 0
        for product in self.layout.products:
            axes = self.layout.find_axis(product.left), self.layout.find_axis(product.right), 0
            shape = [self.layout.feature_counts[axis] for axis in axes]
            stop = start + int(np.prod(shape))
            triples.append((axes, self._parts["triples"][start:stop].reshape(shape)))
            start = stop
        return triples
