"""Score tests of each covariate against the treatment and the outcome."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from orion_core.analysis.codebook.variables import Variable
from orion_core.analysis.regression.meta_analysis import WaldEstimate
from orion_core.analysis.regression.newton import evaluate_model, run_score_test
from orion_core.analysis.regression.rounds import Rounds, gather_pair, gather_rounds
from orion_core.analysis.tasks.effect.terms import build_floor_term, build_main_term, count_columns
from orion_core.analysis.thresholds import SCREENING_LEVEL
from orion_core.base.arrays import Ints
from orion_core.messages.cohort import MAX_CONFOUNDERS, Cohort
from orion_core.messages.design import (
    LevelTerm,
    MainTerm,
    NumericTerm,
    ProductTerm,
    Term,
    list_factors,
    locate_terms,
)
from orion_core.messages.model_validation import MAX_PARAMETERS
from orion_core.messages.regression import Intercept, Model, ModelFamily
from orion_core.messages.regression_sums import ModelSums

_KNOT_COUNT = 4
# A batch's information matrix grows with its square, and only its diagonal blocks are used.
_BATCH_COLUMN_COUNT = 40
# Products are tested among at most this many covariates, since their number grows with its square.
_MAX_INTERACTING_COUNT = 8
# The standard deviation of the logistic distribution, which converts log odds to a standard scale.
_LOGISTIC_STD = 1.81


class Association(NamedTuple):
    """The p-values of a covariate with the treatment, and with the outcome given the treatment.

    If `is_withheld`, the tests lack a site that the crude model has, so they rule nothing out.
    """

    treatment_p: float = 1.0
    outcome_p: float = 1.0
    treatment_curvature_p: float = 1.0
    outcome_curvature_p: float = 1.0
    is_withheld: bool = False

    @property
    def log_p(self) -> float:
        """The log of the product of the two p-values, which is lowest for a strong confounder."""
        return float(np.log(np.maximum([self.treatment_p, self.outcome_p], 1e-300)).sum())

    @property
    def is_curved(self) -> bool:
        return min(self.treatment_curvature_p, self.outcome_curvature_p) < SCREENING_LEVEL


class PartialAssociation(NamedTuple):
    """A covariate's linear associations given all other baseline covariates.

    `outcome_slope` is also given the treatment, in standard deviations of both variables.
    """

    treatment_r_squared: float
    outcome_slope: WaldEstimate


@dataclass(frozen=True)
class Screening:
    associations: dict[str, Association] = field(default_factory=dict)
    partial_associations: dict[str, PartialAssociation] = field(default_factory=dict)
    products: tuple[ProductTerm, ...] = ()  # They predict the treatment or the outcome.


class _NullFit(NamedTuple):
    """The totals of a model at zero coefficients, from which any submodel can be tested."""

    model: Model
    sums: ModelSums

    def get_indices(self, terms: Sequence[Term]) -> Ints:
        slices = locate_terms(self.model.terms)
        return np.asarray(np.r_[:0, *(slices[term] for term in terms)], np.int64)

    def compute_p_value(self, tested: Ints, given: Ints) -> float:
        indices = np.concatenate([given, tested])
        information = self.sums.information[np.ix_(indices, indices)]
        sums = self.sums._replace(gradient=self.sums.gradient[indices], information=information)
        model = replace(self.model, terms=(LevelTerm("", ("",) * len(indices)),))
        test = run_score_test(model, sums, np.arange(len(given), len(indices)))
        return test.p_value if test.dof > 0 else 1.0

    def estimate_slopes(self) -> tuple[list[WaldEstimate], float]:
        """Return one Newton step for each column, and the response's standard deviation."""
        inverse, counts = np.linalg.pinv(self.sums.information, hermitian=True), self.sums.counts
        slopes = inverse @ self.sums.gradient
        variance, std = 1.0, _LOGISTIC_STD
        if self.model.family is ModelFamily.LINEAR:
            squares, row_count = -2 * counts.log_likelihood, max(counts.row_count, 1)
            variance = float(squares - slopes @ self.sums.gradient) / row_count
            std = np.sqrt(max(squares / row_count, 1e-12))
        errors = np.sqrt(np.maximum(np.diag(inverse) * variance, 1e-24))
        return [WaldEstimate(*pair) for pair in zip(slopes, errors, strict=True)], std


def screen_covariates(
    cohort: Cohort, variables: Sequence[Variable], baseline: Sequence[Variable]
) -> Rounds[Screening]:
    """Test each of `variables` alone, and those of `baseline` together, on all rows."""
    mains = list(map(build_main_term, baseline if len(baseline) <= MAX_CONFOUNDERS else []))
    computations: list[Rounds[Any]] = [
        _test_covariates(cohort, variables),
        _estimate_partial_associations(cohort, mains),
        _select_products(cohort, baseline if len(baseline) <= _MAX_INTERACTING_COUNT else []),
    ]
    return Screening(*(yield from gather_rounds(computations)))


def _test_covariates(
    cohort: Cohort, variables: Sequence[Variable]
) -> Rounds[dict[str, Association]]:
    """Take one round trip, and another if a batch has more columns than a site's policy allows."""
    if not variables:
        return {}
    batches, associations = list(_split_batches(variables)), {}
    crude, fits = yield from gather_pair(
        evaluate_model(cohort.model),
        gather_rounds(_evaluate_batch(cohort, batch) for batch in batches),
    )

    def is_withheld(pair: Sequence[_NullFit]) -> bool:
        limit = crude.counts.withholding_sites
        return any(fit.sums.counts.withholding_sites > limit for fit in pair)

    by_name = {v.name: pair for batch, pair in zip(batches, fits, strict=True) for v in batch}
    retried = [variable for variable in variables if is_withheld(by_name[variable.name])]
    fits = yield from gather_rounds(_evaluate_batch(cohort, [variable]) for variable in retried)
    by_name.update(zip((variable.name for variable in retried), fits, strict=True))
    for variable in variables:
        association = _test_covariate(variable, pair := by_name[variable.name])
        associations[variable.name] = association._replace(is_withheld=is_withheld(pair))
    return associations


def _split_batches(variables: Sequence[Variable]) -> Iterator[list[Variable]]:
    batch: list[Variable] = []
    for variable in variables:
        batch.append(variable)
        if count_columns(build_main_term(v, _KNOT_COUNT) for v in batch) >= _BATCH_COLUMN_COUNT:
            yield batch
            batch = []
    if batch:
        yield batch


def _evaluate_null_models(cohort: Cohort, terms: Sequence[Term]) -> Rounds[list[_NullFit]]:
    """Return the fits of the treatment, and of the outcome with the treatment as its first term."""
    outcome = cohort.build_outcome_model([cohort.treatment, *terms], None)
    outcome = replace(outcome, intercept=Intercept.PROFILED, is_robust=False, cluster="")
    if outcome.level_count and isinstance(term := outcome.outcome, LevelTerm):
        upper_half = LevelTerm(term.column, term.levels[term.width // 2 :])
        outcome = replace(outcome, family=ModelFamily.LOGISTIC, outcome=upper_half)
    models = [cohort.build_auxiliary_model(ModelFamily.LINEAR, cohort.treatment, terms), outcome]
    sums = yield from gather_rounds(map(evaluate_model, models))
    return list(map(_NullFit, models, sums, strict=True))


def _list_tested_terms(variable: Variable) -> list[MainTerm]:
    return [build_main_term(variable, _KNOT_COUNT), *filter(None, [build_floor_term(variable)])]


def _evaluate_batch(cohort: Cohort, variables: Sequence[Variable]) -> Rounds[list[_NullFit]]:
    return _evaluate_null_models(cohort, [t for v in variables for t in _list_tested_terms(v)])


def _test_covariate(variable: Variable, fits: Sequence[_NullFit]) -> Association:
    """Test `variable` without the other covariates of `fits`."""
    terms, overall, curvature = _list_tested_terms(variable), [], []
    for fit, given in zip(fits, (np.arange(0), np.arange(1)), strict=True):
        indices, is_numeric = fit.get_indices(terms), isinstance(terms[0], NumericTerm)
        linear, curved = np.split(indices, [1 if is_numeric else len(indices)])
        p_values = [fit.compute_p_value(linear, given)]
        if len(curved):
            p_values.append(fit.compute_p_value(curved, np.concatenate([given, linear])))
        overall.append(min(min(p_values) * len(p_values), 1.0))
        curvature.append(p_values[1] if len(curved) else 1.0)
    return Association(overall[0], overall[1], curvature[0], curvature[1])


def _select_products(
    cohort: Cohort, variables: Sequence[Variable]
) -> Rounds[tuple[ProductTerm, ...]]:
    """Return the products of two covariates that predict the treatment or the outcome."""
    single = [term for term in map(build_main_term, variables) if term.width == 1]
    if not (products := [ProductTerm(*pair) for pair in combinations(single, 2)]):
        return ()
    # Without splines, the curvature of correlated covariates would pass for their product.
    mains = [build_main_term(variable, _KNOT_COUNT) for variable in variables]
    fits = yield from _evaluate_null_models(cohort, [*mains, *products])

    def is_predictive(product: ProductTerm, fit: _NullFit) -> bool:
        given = fit.get_indices([term for term in fit.model.terms if term not in products])
        p_value = fit.compute_p_value(fit.get_indices([product]), given)
        return p_value < SCREENING_LEVEL / len(products)

    return tuple(p for p in products if any(is_predictive(p, fit) for fit in fits))


def _estimate_partial_associations(
    cohort: Cohort, terms: Sequence[MainTerm]
) -> Rounds[dict[str, PartialAssociation]]:
    """Return the association of each term that has one column and varies."""
    if not terms or count_columns(terms) >= MAX_PARAMETERS:
        return {}
    treatment, outcome = yield from _evaluate_null_models(cohort, terms)
    row_count, associations = max(treatment.sums.counts.row_count, 1), {}
    treatment_slopes, _ = treatment.estimate_slopes()
    (_, *outcome_slopes), outcome_std = outcome.estimate_slopes()
    for term, columns in locate_terms(terms).items():
        index, information = columns.start, treatment.sums.information
        scale = np.sqrt(max(information[index, index], 0) / row_count) / outcome_std
        if term.width == 1 and scale > 0:
            squared_t = (treatment_slopes[index].mean / treatment_slopes[index].error) ** 2
            mean, error, _ = outcome_slopes[index]
            slope = WaldEstimate(mean * scale, error * scale)
            r_squared = squared_t / (squared_t + row_count)
            associations[list_factors([term])[0].column] = PartialAssociation(r_squared, slope)
    return associations
