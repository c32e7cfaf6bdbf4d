"""The request for a model's summed derivatives, and the layout of its total."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.messages.aggregation import SumRequest, decode_fixed_point
from orion_core.messages.model_support import ModelSupport
from orion_core.messages.regression import Model

# Keeps the clusters' squared information within the range of a total.
CLUSTER_SQUARES_DIVISOR = 2.0**14
# Under disclosure control, each row's weight has this standard deviation in every response. That
# moves an estimate by the same fraction of its standard error.
ROW_WEIGHT_NOISE = 0.02


class ModelCounts(NamedTuple):
    """The scalar sums of a model. Each `*_sites` counts the sites to which it applies."""

    row_count: float = 0
    event_count: float = 0  # 0 if it is withheld.
    log_likelihood: float = 0  # For a linear model, −½ × the scaled residual sum of squares.
    intercept_count: float = 0
    cluster_count: float = 0
    weight: float = 0  # The rows' information about their predictors.
    weighted_predictor: float = 0  # With the sites' intercepts.
    contributing_sites: float = 0
    protected_sites: float = 0  # They apply disclosure control.
    withholding_sites: float = 0  # They have the columns, but too few patients.
    rejecting_sites: float = 0  # The coefficients are too steep, or a sum is out of range.


class ModelSums(NamedTuple):
    """A share or a total. For a linear model, it is in units of `outcome_scale`."""

    counts: ModelCounts
    gradient: Floats
    information: Floats
    weighted_design: Floats  # Σ weight × row. It is 0 with a common intercept.
    noise_covariance: Floats  # Of the noise that hides sparse cells in `gradient`.
    # Empty without a sandwich: Σ score × scoreᵀ over rows or clusters, and for each parameter the
    # sum of the clusters' squared information.
    meat: Floats
    cluster_squares: Floats
    level_counts: Floats  # The rows at each level of an ordinal outcome.

    @classmethod
    def from_counts(cls, model: Model, counts: ModelCounts) -> Self:
        """Return `counts`, with zeros in every array."""
        return cls(counts, *map(np.zeros, _list_shapes(model)))

    def to_vector(self) -> Floats:
        """Return the values of a share, with only the lower triangle of each matrix."""
        arrays = (pack_symmetric(array) if array.ndim == 2 else array for array in self[1:])
        return np.concatenate([self.counts, *arrays])

    @classmethod
    def from_total(cls, model: Model, total: Ints) -> Self:
        bounds = np.cumsum(_list_lengths(model))[:-1]
        counts, *parts = np.split(decode_fixed_point(total), bounds)
        pairs = zip(parts, _list_shapes(model), strict=True)
        arrays = (unpack_symmetric(part) if len(shape) == 2 else part for part, shape in pairs)
        return cls(ModelCounts(*counts.tolist()), *arrays)


def _list_shapes(model: Model) -> list[tuple[int, ...]]:
    """Return the shape of each array of ModelSums."""
    size = model.parameter_count
    vector, matrix, meat_size = (size,), (size, size), size * model.has_sandwich
    return [vector, matrix, vector, matrix, (meat_size,) * 2, (meat_size,), (model.level_count,)]


def _list_lengths(model: Model) -> list[int]:
    """Return the length of each field of ModelSums in a share."""
    lengths = (s[0] * (s[0] + 1) // 2 if len(s) == 2 else s[0] for s in _list_shapes(model))
    return [len(ModelCounts._fields), *lengths]


@lru_cache(maxsize=64)
def _get_lower_mask(size: int) -> Bools:
    return np.tri(size, dtype=bool)


def pack_symmetric(matrix: Floats) -> Floats:
    return matrix[_get_lower_mask(len(matrix))]


def unpack_symmetric(triangle: Floats) -> Floats:
    size = int(np.sqrt(2 * len(triangle)))
    matrix, is_lower = np.zeros((size, size)), _get_lower_mask(size)
    matrix[is_lower] = matrix.T[is_lower] = triangle
    return matrix


@dataclass(frozen=True, eq=False)
class DerivativesRequest(SumRequest):
    """A request for the ModelSums of `model` at `coefficients`."""

    model: Model
    coefficients: Floats

    @property
    def total_length(self) -> int:
        return sum(_list_lengths(self.model))

    @cached_property
    def support(self) -> ModelSupport:
        return ModelSupport((self.model,))

    @property
    def fit_count(self) -> int:
        return 1

    @property
    def estimated_passes(self) -> int:
        return 1 + self.model.width // 4
