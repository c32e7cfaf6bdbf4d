"""The terms of a regression, which give the same design matrix columns at every site."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np

from orion_core.base.arrays import Floats

UNBOUNDED = (-math.inf, math.inf)


class ColumnValues(Protocol):
    """Rows from which a design is built. NaN marks a missing value."""

    def get_numbers(self, column: str) -> Floats: ...

    def get_level_indices(self, column: str, levels: tuple[str, ...]) -> Floats:
        """Return each row's index in `levels`, or -1 if it has another value."""


@dataclass(frozen=True)
class NumericTerm:
    """(value − centre) / scale, followed by a restricted cubic spline if there are `knots`.

    A value is first clipped to `bounds`, and then with a `log_offset` it becomes log(value +
    offset). The centre, the scale and the knots refer to that result. Three or more increasing
    knots add `len(knots) - 2` columns.
    """

    column: str
    centre: float = 0.0
    scale: float = 1.0
    knots: tuple[float, ...] = ()
    bounds: tuple[float, float] = UNBOUNDED
    log_offset: float | None = None

    @property
    def linear_term(self) -> NumericTerm:
        return replace(self, knots=()) if self.knots else self

    @property
    def width(self) -> int:
        return max(1, len(self.knots) - 1)

    def build_columns(self, values: ColumnValues) -> Floats:
        return self.expand_numbers(values.get_numbers(self.column))

    def transform_numbers(self, numbers: Floats) -> Floats:
        """Apply `bounds` and `log_offset`."""
        numbers = numbers if self.bounds == UNBOUNDED else numbers.clip(*self.bounds)
        return numbers if self.log_offset is None else np.log(numbers + self.log_offset)

    def restore_numbers(self, scores: Floats) -> Floats:
        """Return the values at which the linear column equals `scores`."""
        numbers = self.centre + self.scale * scores
        return numbers if self.log_offset is None else np.exp(numbers) - self.log_offset

    def expand_numbers(self, numbers: Floats) -> Floats:
        """Return (width, rows) basis values, normalised as in Harrell (2015, section 2.4.5)."""
        linear = (self.transform_numbers(numbers)[None, :] - self.centre) / self.scale
        if not self.knots:
            return linear
        knots = (np.array(self.knots)[:, None] - self.centre) / self.scale
        # The spline is linear past the last knot. Extrapolation avoids cancelling large cubes.
        hinges = np.maximum(np.minimum(linear, knots[-1]) - knots[:-1], 0)
        powers = hinges * hinges * (hinges + 3 * np.maximum(linear - knots[-1], 0))
        splines = powers[:-1] - powers[-1] * (knots[-1] - knots[:-2]) / (knots[-1] - knots[-2])
        return np.vstack([linear, splines / (knots[-1] - knots[0]) ** 2])


@dataclass(frozen=True)
class LevelTerm:
    """One indicator for each of `levels`. All other values together are the reference."""

    column: str
    levels: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.levels)

    def build_columns(self, values: ColumnValues) -> Floats:
        indices = values.get_level_indices(self.column, self.levels)
        return np.where(np.isnan(indices), np.nan, indices == np.arange(self.width)[:, None])


@dataclass(frozen=True)
class ProductTerm:
    """The product of each column of `left` with each of `right`, the latter varying fastest."""

    left: MainTerm
    right: MainTerm

    @property
    def width(self) -> int:
        return self.left.width * self.right.width

    def build_columns(self, values: ColumnValues) -> Floats:
        left, right = self.left.build_columns(values), self.right.build_columns(values)
        return (left[:, None] * right).reshape(self.width, left.shape[1])


type MainTerm = NumericTerm | LevelTerm
type Term = MainTerm | ProductTerm


def list_factors(terms: Iterable[Term]) -> list[MainTerm]:
    """Return the distinct main terms that `terms` consist of, in order."""
    groups = ((t.left, t.right) if isinstance(t, ProductTerm) else (t,) for t in terms)
    return list(dict.fromkeys(factor for group in groups for factor in group))


def locate_terms(terms: Sequence[Term]) -> dict[Term, slice]:
    """Return the design columns of each term."""
    bounds = pairwise(accumulate((term.width for term in terms), initial=0))
    return {term: slice(*bound) for term, bound in zip(terms, bounds, strict=True)}


def build_design(terms: Sequence[Term], values: ColumnValues, row_count: int) -> Floats:
    """Return the (columns, rows) design matrix, with NaN where a value is missing."""
    design = np.empty((sum(term.width for term in terms), row_count))
    for term, columns in locate_terms(terms).items():
        design[columns] = term.build_columns(values)
    return design
