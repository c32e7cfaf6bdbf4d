"""Regression models that all sites share."""

from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property

from orion_core.messages.design import LevelTerm, MainTerm, NumericTerm, Term, list_factors


class ModelFamily(IntEnum):
    LINEAR = 1
    LOGISTIC = 2
    ORDINAL = 3  # proportional odds
    POISSON = 4
    COX = 5


class Intercept(IntEnum):
    """How a model treats the intercept. A Cox model always has one baseline hazard per site."""

    PROFILED = 0  # One per site, at its maximum likelihood.
    CONDITIONAL = 1  # One per site, without the bias that profiling has in a small site.
    COMMON = 2  # One for all sites. It is the last parameter.


@dataclass(frozen=True)
class Model:
    """A regression on the rows with a value in all `complete_columns`. "" is an unused column.

    A LevelTerm as the `outcome` is 1 at any of its levels and 0 otherwise, so other levels censor
    a Cox model. In an ordinal model it lists all levels in ascending order. The centre and scale of
    a numeric outcome only condition the sums: coefficients are in the outcome's units.
    """

    family: ModelFamily
    outcome: MainTerm
    terms: tuple[Term, ...]
    time: str = ""
    entry: str = ""  # A row is at risk in (entry, time].
    person_time: str = ""
    subset: tuple[LevelTerm, ...] = ()  # A row needs one of the levels of each.
    required: tuple[str, ...] = ()  # Further columns in which a row needs a value.
    # Columns whose missing values count as the centre or the reference level, and exclude no row.
    filled: tuple[str, ...] = ()
    measured: tuple[str, ...] = ()  # Further columns that a site must have, though a row need not.
    intercept: Intercept = Intercept.PROFILED
    is_robust: bool = False  # Whether the covariance is the sandwich estimate.
    cluster: str = ""  # Implies `is_robust`. No cluster spans two sites.
    imputation: Imputation | None = None
    is_sampled: bool = False  # Whether a site with over 2 × MAX_SAMPLE_ROWS rows uses a sample.

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(tuple(getattr(self, field.name) for field in fields(self)))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that a site must have in order to contribute."""
        return tuple(dict.fromkeys(self.complete_columns + self.measured))

    @cached_property
    def complete_columns(self) -> tuple[str, ...]:
        """The columns in which a row must have a value."""
        names = [f.column for f in list_factors(self.terms) if f.column not in self.filled]
        names += (term.column for term in (self.outcome, *self.subset))
        names += self.time, self.entry, self.person_time, self.cluster, *self.required
        return tuple(dict.fromkeys(filter(None, names)))

    @cached_property
    def width(self) -> int:
        """The number of design columns."""
        return sum(term.width for term in self.terms)

    @property
    def level_count(self) -> int:
        """The number of outcome levels of an ordinal model, and otherwise 0."""
        return self.outcome.width if self.family is ModelFamily.ORDINAL else 0

    @property
    def threshold_indices(self) -> slice:
        """The parameters that are ordinal thresholds. They omit the first, which is 0."""
        return slice(self.width, self.width + max(self.level_count - 2, 0))

    @property
    def parameter_count(self) -> int:
        return int(self.threshold_indices.stop) + (self.intercept is Intercept.COMMON)

    @property
    def has_sandwich(self) -> bool:
        return self.is_robust or bool(self.cluster)

    @property
    def outcome_scale(self) -> float:
        """The divisor of a linear model's coefficients and residuals in the sums, or else 1."""
        return self._linear_outcome.scale

    @property
    def outcome_centre(self) -> float:
        """What the sums subtract from a linear model's outcome, or else 0."""
        return self._linear_outcome.centre

    @property
    def _linear_outcome(self) -> NumericTerm:
        term, is_linear = self.outcome, self.family is ModelFamily.LINEAR
        return term if is_linear and isinstance(term, NumericTerm) else NumericTerm(term.column)


@dataclass(frozen=True)
class FittedModel:
    """A model with values for its parameters. `residual_std` is that of a linear model."""

    model: Model
    coefficients: tuple[float, ...]
    residual_std: float = 0.0


@dataclass(frozen=True)
class Imputation:
    """The `index`-th draw of the missing values of the `conditionals`' outcomes."""

    index: int
    conditionals: tuple[FittedModel, ...]
