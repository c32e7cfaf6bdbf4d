"""The checks that a site applies to every model that it receives. They need no data."""

import math
from itertools import pairwise

from orion_core.base.constants import MAX_COLUMNS, MAX_LEVELS, MAX_NAME_LENGTH
from orion_core.base.errors import InputError
from orion_core.base.names import fold_name
from orion_core.messages.design import LevelTerm, MainTerm, NumericTerm, list_factors
from orion_core.messages.regression import FittedModel, Intercept, Model, ModelFamily

# With these, a model's sums and its support each fit in one message.
MAX_PARAMETERS = 400
MAX_NUMERIC_COLUMNS = 150
MAX_KNOTS = 12
MAX_SUBSET_TERMS = 3
_MAX_MAGNITUDE = 1e100


def validate_model(model: Model) -> None:
    """Raise InputError if `model` is malformed or too large."""
    family, factors = model.family, list_factors(model.terms)
    for factor in (*factors, model.outcome, *model.subset):
        _validate_factor(factor)
    size = max(model.parameter_count, sum(factor.width for factor in factors))
    _check_that(size <= MAX_PARAMETERS, f"it has {size} parameters, more than {MAX_PARAMETERS}")
    _check_that(len(set(model.terms)) == len(model.terms), "a term is listed twice")
    _check_that(len(model.subset) <= MAX_SUBSET_TERMS, "`subset` has too many terms")
    _check_that(len(model.columns) + len(model.filled) <= MAX_COLUMNS, "it names too many columns")
    columns = {fold_name(factor.column) for factor in factors}
    _check_that(fold_name(model.outcome.column) not in columns, "its outcome is also a term")
    numeric = {factor.linear_term for factor in factors if isinstance(factor, NumericTerm)}
    is_consistent = len(numeric) == len({fold_name(term.column) for term in numeric})
    _check_that(is_consistent, "two terms standardise one column differently")
    _check_that(len(numeric) <= MAX_NUMERIC_COLUMNS, "it has too many numeric columns")

    needs_levels = family in (ModelFamily.LOGISTIC, ModelFamily.ORDINAL, ModelFamily.COX)
    _check_that(
        isinstance(model.outcome, LevelTerm) or not needs_levels, "its outcome needs levels"
    )
    _check_that(model.level_count != 1, "an ordinal outcome needs two levels")
    _check_that(bool(model.time) == (family is ModelFamily.COX), "only a Cox model has a `time`")
    _check_that(bool(model.time) or not model.entry, "`entry` needs a `time`")
    _check_that(
        family is ModelFamily.POISSON or not model.person_time, "`person_time` needs counts"
    )
    is_stratified = model.intercept is not Intercept.COMMON
    _check_that(is_stratified or not (model.time or model.level_count), "it needs site intercepts")
    for conditional in model.imputation.conditionals if model.imputation else ():
        _check_that(not conditional.model.imputation, "its imputation has an imputation")


def validate_fitted_model(fitted: FittedModel) -> None:
    """Raise InputError if the coefficients do not suit the model, which must be valid."""
    model, values = fitted.model, fitted.coefficients
    _check_that(
        len(values) == model.parameter_count, f"it needs {model.parameter_count} coefficients"
    )
    _check_that(_are_bounded(*values, fitted.residual_std), "a coefficient is out of range")
    _check_that(_is_increasing((0, *values[model.threshold_indices])), "thresholds must increase")


def _validate_factor(term: MainTerm) -> None:
    _check_that(0 < len(term.column) <= MAX_NAME_LENGTH, "a column name is empty or too long")
    if isinstance(term, LevelTerm):
        is_valid = 0 < len(term.levels) == len(set(term.levels)) <= MAX_LEVELS
        _check_that(is_valid, f"{term.column!r} needs 1 to {MAX_LEVELS} distinct levels")
        return
    is_valid = _are_bounded(term.centre, term.scale, *term.knots, term.log_offset or 0)
    is_valid &= term.scale > 1 / _MAX_MAGNITUDE and term.bounds[0] <= term.bounds[1]
    is_valid &= term.bounds[0] < math.inf and term.bounds[1] > -math.inf
    is_valid &= term.log_offset is None or term.bounds[0] + term.log_offset > 0
    _check_that(is_valid, f"the centre, scale, bounds or offset of {term.column!r} is out of range")
    is_valid = len(term.knots) in (0, *range(3, MAX_KNOTS + 1)) and _is_increasing(term.knots)
    _check_that(is_valid, f"{term.column!r} needs no knots, or 3 to {MAX_KNOTS} increasing ones")


def _are_bounded(*values: float) -> bool:
    return all(abs(value) < _MAX_MAGNITUDE for value in values)


def _is_increasing(values: tuple[float, ...]) -> bool:
    return all(low < high for low, high in pairwise(values))


def _check_that(condition: bool, cause: str) -> None:
    if not condition:
        raise InputError(f"A regression model is invalid: {cause}.")
