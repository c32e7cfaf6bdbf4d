"""The patients of an effect analysis, and the models that are fitted to them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, cast

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.base.errors import InputError
from orion_core.base.names import fold_name
from orion_core.messages.aggregation import CountBlock, SupportRequest
from orion_core.messages.design import LevelTerm, MainTerm, NumericTerm, Term, list_factors
from orion_core.messages.model_support import ModelSupport
from orion_core.messages.model_validation import validate_fitted_model, validate_model
from orion_core.messages.regression import FittedModel, Imputation, Intercept, Model, ModelFamily

MAX_CONFOUNDERS = 100


class CohortCounts[Array: np.ndarray](NamedTuple):
    """Views of a vector of counts. The last axis of each is the arm, with the treated first.

    A variable's cells are its levels, its other values and its missing values. A numeric one has
    no levels. `missing` has one entry: the rows without a treatment, outcome or time.
    """

    arm_rows: Array
    arm_events: Array
    missing: Array
    variables: list[Array]


@dataclass(frozen=True)
class Cohort:
    """The rows of the crude `model`, whose only term is the treatment.

    `control` is the reference label, or "" if the treatment is numeric. `variables` are those of
    Table 1. The last two fields are the terms of the models that a request may evaluate.
    """

    model: Model
    control: str
    variables: tuple[MainTerm, ...] = ()
    outcome_terms: tuple[Term, ...] = ()
    propensity_terms: tuple[Term, ...] = ()

    @property
    def treatment(self) -> MainTerm:
        return list_factors(self.model.terms)[0]

    @property
    def arm_count(self) -> int:
        return 2 if isinstance(self.treatment, LevelTerm) else 1

    @property
    def has_events(self) -> bool:
        return self.model.family in (ModelFamily.LOGISTIC, ModelFamily.COX)

    @property
    def has_arm_means(self) -> bool:
        """Whether the mean outcome under each of two treatments is defined without a horizon."""
        return self.arm_count == 2 and self.model.family in (
            ModelFamily.LINEAR,
            ModelFamily.LOGISTIC,
        )

    @property
    def is_subgroup(self) -> bool:
        return len(self.model.subset) >= self.arm_count

    @cached_property
    def role_columns(self) -> tuple[str, ...]:
        """The columns in which every row of the cohort has a value."""
        return self.model.complete_columns

    @cached_property
    def blocks(self) -> Sequence[CountBlock]:
        columns, arm_count = self.model.columns, self.arm_count
        return [CountBlock(columns, 2 * arm_count + 1)] + [
            CountBlock((*columns, term.column), _count_cells(term) * arm_count)
            for term in self.variables
        ]

    @property
    def total_length(self) -> int:
        """The length of its CohortCounts as a vector."""
        return sum(block.length for block in self.blocks)

    @cached_property
    def model_support(self) -> ModelSupport:
        """The counts that bound its models' coefficients, in every imputation."""
        models = [
            self.build_treatment_model(self.propensity_terms, None),
            self.build_outcome_model(self.outcome_terms, None),
        ]
        return ModelSupport(tuple(model for model in models if model.terms))

    def split_counts[Array: np.ndarray](self, counts: Array) -> CohortCounts[Array]:
        lengths = [self.arm_count] * 2 + [1] + [block.length for block in self.blocks[1:]]
        bounds = pairwise(accumulate(lengths, initial=0))
        rows, events, missing, *cells = (counts[start:stop] for start, stop in bounds)
        tables = [block.reshape(-1, self.arm_count) for block in cells]
        return cast("CohortCounts[Array]", CohortCounts(rows, events, missing, tables))

    def build_outcome_model(self, terms: Sequence[Term], imputation: Imputation | None) -> Model:
        """Return the regression on `terms`. It has the cohort's rows, whatever they miss."""
        names = dict.fromkeys(factor.column for factor in list_factors(terms))
        return replace(
            self.model,
            terms=tuple(terms),
            required=(*self.model.required, self.treatment.column),
            filled=tuple(name for name in names if name not in self.role_columns),
            imputation=imputation,
        )

    def build_auxiliary_model(
        self,
        family: ModelFamily,
        response: MainTerm,
        terms: Sequence[Term],
        imputation: Imputation | None = None,
    ) -> Model:
        """Return a regression of another `response` on the rows that have it and all roles."""
        return Model(
            family,
            response,
            tuple(terms),
            subset=self.model.subset,
            required=self.role_columns,
            filled=self.build_outcome_model(terms, None).filled,
            measured=self.model.measured,
            imputation=imputation,
        )

    def build_treatment_model(self, terms: Sequence[Term], imputation: Imputation | None) -> Model:
        family = ModelFamily.LOGISTIC if self.arm_count == 2 else ModelFamily.LINEAR
        return self.build_auxiliary_model(family, self.treatment, terms, imputation)


def _count_cells(term: MainTerm) -> int:
    return 2 if isinstance(term, NumericTerm) else term.width + 2


@dataclass(frozen=True)
class CohortSupport(SupportRequest):
    """The cohort's CohortCounts, followed by the counts of its `model_support`."""

    cohort: Cohort

    @property
    def blocks(self) -> Sequence[CountBlock]:
        return [*self.cohort.blocks, *self.cohort.model_support.blocks]


@dataclass(frozen=True, eq=False)
class ModelParameters:
    """The pooled fit of a cohort's model. Without `inverse_information` it is not cross-fitted."""

    coefficients: Floats = field(default_factory=lambda: np.zeros(0))
    inverse_information: Floats | None = None


@dataclass(frozen=True, eq=False)
class CohortModels:
    """The fitted models of a cohort, and the population over which they are averaged.

    `treated_fraction` sets the propensity scores that count as extreme. If `is_trimmed`, patients
    with such a score are outside the population.
    """

    cohort: Cohort
    outcome: ModelParameters
    propensity: ModelParameters
    imputation: Imputation | None
    treated_fraction: float
    is_among_treated: bool
    is_trimmed: bool = False

    @property
    def outcome_model(self) -> Model:
        return self.cohort.build_outcome_model(self.cohort.outcome_terms, self.imputation)

    @property
    def treatment_model(self) -> Model:
        return self.cohort.build_treatment_model(self.cohort.propensity_terms, self.imputation)

    @cached_property
    def digest(self) -> bytes:
        """A hash that differs whenever a response to these models may."""
        settings = self.treated_fraction, self.is_among_treated, self.is_trimmed
        digest = hashlib.blake2b(ascii((self.cohort, self.imputation, settings)).encode())
        for fit in (self.outcome, self.propensity):
            digest.update(fit.coefficients.tobytes())
            if fit.inverse_information is not None:
                digest.update(fit.inverse_information.tobytes())
        return digest.digest()


def validate_cohort(cohort: Cohort) -> None:
    """Raise InputError unless the cohort is two arms or all rows, in at most one subgroup.

    Its counts are exact, so a freer choice of rows would let two cohorts differ by one patient.
    """
    model, variables = cohort.model, cohort.variables
    is_crude = len(model.terms) == model.width == 1 and model.terms == (cohort.treatment,)
    is_crude &= not (model.imputation or model.required or model.filled or model.is_sampled)
    _check_that(is_crude and model.intercept is not Intercept.COMMON, "its model must be crude")
    arms: tuple[LevelTerm, ...] = ()
    if isinstance(treatment := cohort.treatment, LevelTerm):
        arms = (LevelTerm(treatment.column, (*treatment.levels, cohort.control)),)
    subgroups = model.subset[len(arms) :]
    _check_that(model.subset[: len(arms)] == arms, "its first subset must be the two arms")
    _check_that(sum(term.width for term in subgroups) <= 1, "it has more than one subgroup")
    _check_that(len(variables) <= MAX_CONFOUNDERS * (not subgroups), "it has too many variables")
    names = [fold_name(name) for name in (*cohort.role_columns, *(v.column for v in variables))]
    _check_that(len(set(names)) == len(names), "a column has two roles")
    _check_that(
        cohort.outcome_terms[:1] in ((), model.terms), "the treatment must be the first term"
    )
    for other in cohort.model_support.models:
        validate_model(other)
    for term in variables:
        validate_model(cohort.build_outcome_model([term], None))
        _check_that(isinstance(term, LevelTerm) or not term.knots, "a variable is a spline")


def validate_cohort_models(models: CohortModels, *, needs_outcome: bool) -> None:
    """Raise InputError if the fits do not suit the cohort, which must be valid."""
    _check_that(0 < models.treated_fraction < 1, "`treated_fraction` must be between 0 and 1")
    _check_that(
        models.cohort.arm_count == 2 or not models.is_among_treated, "it has no treated arm"
    )
    fits = [(models.treatment_model, models.propensity)]
    if needs_outcome:
        _check_that(bool(models.cohort.outcome_terms), "it has no outcome model")
        fits.append((models.outcome_model, models.outcome))
    for model, fit in fits:
        validate_model(model)
        validate_fitted_model(FittedModel(model, tuple(fit.coefficients.tolist())))


def _check_that(condition: bool, cause: str) -> None:
    if not condition:
        raise InputError(f"A cohort is invalid: {cause}.")
