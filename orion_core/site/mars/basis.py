"""MARS basis functions and their Gram matrix.

A feature is a standardised column or the indicator of a level. A factor is a feature clipped to a
range: linear if unclipped, a hinge if clipped at one end, and a ramp if at both. Every factor is a
difference of two primitives max(feature, knot), so only the primitives need a Gram matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from orion_core.base.arrays import Bools, Floats, Floats32, Indices, Ints, Record

MAX_FACTORS = 48  # per variable
# A categorical parent with at most this many levels gets an unpruned main effect for each.
MAX_FIXED_LEVELS = 6
UNBOUNDED = 1e30  # the magnitude of the bound at an unclipped end
ZERO_PRIMITIVE = 0  # the index of the primitive that is zero on every row
# Columns of `screening_factors`. A categorical variable has its most frequent levels instead.
LINEAR, MEDIAN_HINGE, CENTRAL_RAMP = range(3)

FACTOR_DTYPE = np.dtype(
    [
        ("feature", np.int64),
        ("plus_index", np.int64),  # of the primitive that is added
        ("minus_index", np.int64),  # of the primitive that is subtracted
        ("lower", np.float64),
        ("upper", np.float64),
        ("mean", np.float64),
        ("squared_norm", np.float64),
        ("cost", np.float64),  # the bits that identify it among its variable's factors
        ("split", np.float32),  # the threshold that divides its rows, under disclosure control
    ]
)


class MarsBasis(NamedTuple):
    """The representation of a table that the MARS kernel reads."""

    features: Floats32  # (features, rows)
    gram: Floats  # (primitives, primitives), centred
    factors: Record  # variable v has factors[offsets[v] : offsets[v + 1]]
    offsets: Indices
    screening_factors: Ints  # (variables, 3): the factors used to screen products
    observed_fraction: Floats  # (variables,): the fraction of values that are not imputed
    row_count: int  # of the rows summed in `gram`, which may exceed those in `features`
    # Under disclosure control, the minimum cell count, and the factors that a response cannot use.
    min_count: int = 0
    is_sparse: Bools = np.zeros((0, 0), dtype=bool)  # (features, factors)


@dataclass(frozen=True)
class GramSums:
    """Sums and cross-products of the primitives, which are additive over disjoint sets of rows."""

    row_count: int
    totals: Floats
    products: Floats

    def __add__(self, other: Self) -> GramSums:
        row_count = self.row_count + other.row_count
        return GramSums(row_count, self.totals + other.totals, self.products + other.products)


class FactorDictionary:
    """The candidate factors. `knots[v][f]` holds the knots of feature f of variable v."""

    def __init__(self, knots: Sequence[Sequence[Floats]]) -> None:
        feature_knots = [feature for variable in knots for feature in variable]
        knot_counts = [len(feature) for feature in feature_knots]
        shapes = np.concatenate([_enumerate_shapes(count) for count in knot_counts])
        sizes = np.array([len(_enumerate_shapes(count)) for count in knot_counts])
        # Primitive p is max(feature, floors[p]). Each feature has a linear one, then one per knot.
        floors = np.concatenate([[UNBOUNDED], *(np.append(-UNBOUNDED, k) for k in feature_knots)])
        self._primitive_counts = 1 + np.array(knot_counts)
        self._primitive_counts[0] += 1  # ZERO_PRIMITIVE is stored with the first feature
        self._floors = floors[:, None]
        self.linear_factors: Ints = np.cumsum(sizes) - sizes  # (features,)

        self.factors = factors = np.zeros(len(shapes), dtype=FACTOR_DTYPE)
        factors["feature"] = feature = np.repeat(np.arange(len(knot_counts)), sizes)
        linear_index = np.cumsum([1, *(1 + count for count in knot_counts)])[feature]
        is_unbounded = shapes["upper"] > np.take(knot_counts, feature)
        plus = linear_index + shapes["lower"]
        minus = np.where(is_unbounded, ZERO_PRIMITIVE, linear_index + shapes["upper"])
        factors["plus_index"], factors["minus_index"] = plus, minus
        factors["lower"], factors["upper"] = floors[plus], floors[minus]
        widths = [len(variable) for variable in knots]
        factors["cost"] = shapes["cost"] + np.repeat(np.log2(widths), widths)[feature]

        offsets = np.append(self.linear_factors, len(factors))[np.cumsum([0, *widths])]
        first, last = offsets[:-1], offsets[1:] - 1
        is_ramp = (factors["lower"][last] > -UNBOUNDED) & (factors["upper"][last] < UNBOUNDED)
        screening = [first, np.minimum(first + 1, last), np.where(is_ramp, last, first)]
        self._offsets, self._screening = offsets.astype(np.int32), np.column_stack(screening)

    def compute_sums(self, features: Floats) -> GramSums:
        """Sum over `features` (features, rows), in blocks of rows that fit in the CPU cache."""
        size = len(self._floors)
        products, block_rows = np.zeros((size, size)), max(1024, size)
        for start in range(0, features.shape[1], block_rows):
            block = features[:, start : start + block_rows].repeat(self._primitive_counts, axis=0)
            np.maximum(block, self._floors, out=block)
            block[ZERO_PRIMITIVE] = 1  # so that its row of `products` accumulates the totals
            products += block @ block.T
        totals = products[ZERO_PRIMITIVE].copy()
        totals[ZERO_PRIMITIVE] = products[ZERO_PRIMITIVE] = products[:, ZERO_PRIMITIVE] = 0
        return GramSums(features.shape[1], totals, products)

    def build_basis(self, features: Floats, sums: GramSums | None = None) -> MarsBasis:
        """Return a basis whose Gram matrix comes from `sums`, by default those of `features`."""
        sums = sums or self.compute_sums(features)
        means = sums.totals / sums.row_count
        gram = np.outer(sums.totals, -means)
        gram += sums.products
        factors = self.factors.copy()
        plus, minus = factors["plus_index"], factors["minus_index"]
        # clip(x, lower, upper) = max(x, lower) − max(x, upper) + upper
        factors["mean"] = means[plus] - means[minus] + np.where(minus, factors["upper"], 0)
        factors["squared_norm"] = gram[plus, plus] - 2 * gram[plus, minus] + gram[minus, minus]
        data, ones = features.astype(np.float32, order="C"), np.ones(len(self._screening))
        return MarsBasis(data, gram, factors, self._offsets, self._screening, ones, sums.row_count)


@cache
def _enumerate_shapes(knot_count: int) -> Record:
    """Return each factor's bounds, as indices into (−∞, *knots, ∞), and its cost in bits.

    The kernel relies on the order: the linear factor, the hinges nearest to the median and the
    quartiles, and last the widest central ramp.
    """
    top = knot_count + 1
    leading = [round(top * quantile) for quantile in (0.5, 0.3, 0.7)]
    hinges = [k for k in dict.fromkeys([*leading, *range(1, top)]) if 0 < k < top]
    clipped = [(k, top) for k in hinges] + [(0, k) for k in hinges]
    ramps = [(k, k + span) for span in (4, 8) for k in range(1, top - span)]
    clipped += sorted(ramps, key=lambda bounds: (-abs(sum(bounds) - top), bounds[1] - bounds[0]))
    shapes = [(0, top, 1.0), *((*bounds, 1 + np.log2(len(clipped))) for bounds in clipped)]
    return np.array(shapes, dtype=[("lower", int), ("upper", int), ("cost", float)])
