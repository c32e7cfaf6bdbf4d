"""The basis expansions of a saved prediction model. They hold no rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations, pairwise

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.base.regression import compute_smooth_hinges
from orion_core.messages.design import NumericTerm

# On a log scale, values (including zeros) are clipped at this many doublings below the centre.
_LOG_FLOOR = 12.0
_MAX_LOG = 900.0
_MAX_INTERACTING_PARENTS = 8


@dataclass(frozen=True)
class ColumnBasis:
    """A restricted cubic spline, or one indicator for each label except the first.

    `knots`, `widths` and `limits` are in standard units of about one standard deviation. A model of
    format 1 has `widths`, and a linear term with a smooth hinge at each knot instead of the spline.
    """

    labels: tuple[str, ...] = ()
    logarithmic: bool = False
    centre: float = 0.0
    unit: float = 1.0
    knots: tuple[float, ...] = ()
    widths: tuple[float, ...] = ()
    limits: tuple[float, float] | None = None

    @property
    def is_numeric(self) -> bool:
        return not self.labels

    @property
    def term_count(self) -> int:
        if self.labels:
            return len(self.labels) - 1
        return 1 + len(self.knots) if self.widths else max(len(self.knots) - 1, 1)

    @property
    def fitted_range(self) -> tuple[float, float]:
        """The standard values beyond which a prediction extrapolates."""
        if self.widths:
            return self.knots[0] - self.widths[0], self.knots[-1] + self.widths[-1]
        return self.limits or (-np.inf, np.inf)

    def to_standard_units(self, values: Floats) -> Floats:
        if self.logarithmic:
            floor = 2.0 ** (self.centre - max(_LOG_FLOOR, 6 * self.unit))
            values = np.log2(np.maximum(values, floor))
        return (values - self.centre) / self.unit

    def to_original_units(self, standard: Floats) -> Floats:
        values = self.centre + self.unit * standard
        return np.exp2(np.minimum(values, _MAX_LOG)) if self.logarithmic else values

    def evaluate_terms(self, standard: Floats) -> Floats:
        """Return the terms, shape (term_count, rows), of standardised values or label indices."""
        if self.labels:
            indicators: Floats = (standard == np.arange(1, len(self.labels))[:, None]) * 1.0
            return indicators
        if not self.widths:
            return NumericTerm("", knots=self.knots).expand_numbers(standard)
        knots, widths = np.array([self.knots, self.widths])[:, :, None]
        return np.concatenate([standard[None], compute_smooth_hinges(standard, knots, widths)])


@dataclass(frozen=True)
class FamilyBasis:
    """An intercept, the terms of each parent, and the pairwise interactions of numeric parents."""

    child: ColumnBasis
    parents: Mapping[str, ColumnBasis]
    has_interactions: bool = True

    @cached_property
    def parent_slices(self) -> list[slice]:
        """The range of term indices of each parent."""
        bounds = accumulate((basis.term_count for basis in self.parents.values()), initial=1)
        return [slice(start, stop) for start, stop in pairwise(bounds)]

    @cached_property
    def interactions(self) -> list[tuple[int, int]]:
        """The index pairs of the parents whose linear terms are multiplied."""
        indices = [index for index, basis in enumerate(self.parents.values()) if basis.is_numeric]
        is_used = self.has_interactions and len(indices) <= _MAX_INTERACTING_PARENTS
        return list(combinations(indices, 2)) if is_used else []

    @cached_property
    def term_count(self) -> int:
        return 1 + sum(basis.term_count for basis in self.parents.values()) + len(self.interactions)

    def evaluate_terms(self, standard: Sequence[Floats]) -> Floats:
        """Return the terms, shape (term_count, rows), given one standardised array per parent."""
        parents = map(ColumnBasis.evaluate_terms, self.parents.values(), standard, strict=True)
        products = [standard[first] * standard[second] for first, second in self.interactions]
        return np.vstack([np.ones(len(standard[0]) if standard else 1), *parents, *products])
