"""The pooled models from which sites impute missing confounders (van Buuren, 2018, chapter 4).

Each model includes the treatment, the outcome and the strongest covariates. For an event it has
a spline of the follow-up time, in place of White and Royston's (2009) cumulative hazard.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from orion_core.analysis.codebook.variables import Variable
from orion_core.analysis.regression.fit import PooledFit
from orion_core.analysis.regression.newton import fit_model
from orion_core.analysis.regression.rounds import Rounds, gather_rounds
from orion_core.analysis.study import Study
from orion_core.analysis.tasks.effect.terms import build_main_term, build_numeric_term
from orion_core.base.arrays import Floats
from orion_core.messages.cohort import Cohort
from orion_core.messages.design import (
    LevelTerm,
    MainTerm,
    NumericTerm,
    ProductTerm,
    Term,
    list_factors,
)
from orion_core.messages.regression import FittedModel, Imputation, Model, ModelFamily

# The first few imputations suffice if they add little to the variance (von Hippel, 2020). With 40%
# of the information missing, more than the maximum would shorten an interval by about 1%.
PILOT_IMPUTATION_COUNT, MAX_IMPUTATION_COUNT, MAX_PILOT_VARIANCE_FRACTION = 5, 20, 0.1
# Counting this many missing values per √(rows) as the median shifts an estimate by about a tenth of
# its standard error, for a strong confounder.
_MAX_FILLED_PER_ROOT_ROW = 0.1
# The numbers of covariates to try. More than about twenty add little.
_COVARIATE_COUNTS = (20, 8, 3, 0)
# Relative to the residual variance. Noisier draws would attenuate the confounder's coefficient.
_MAX_PREDICTION_VARIANCE = 0.25
# Only this many of a category's most frequent levels are imputed, since each needs a model.
_MAX_IMPUTED_LEVELS = 8
# A prior standard deviation of 2 keeps a separated coefficient, and so its draws, finite.
WEAK_RIDGE = 0.25


def compute_imputed_fraction(study: Study, variable: Variable) -> float:
    """Return the fraction missing where `variable` is measured, or 0 if it is negligible."""
    row_count = sum(map(study.estimate_row_count, variable.sites))
    missing_count = row_count - variable.rough_observed_count
    is_negligible = missing_count <= _MAX_FILLED_PER_ROOT_ROW * row_count**0.5
    return 0.0 if is_negligible else missing_count / row_count


def draw_imputations(
    study: Study,
    cohort: Cohort,
    incomplete: Sequence[Variable],
    covariate_terms: Sequence[Term],
    competing: Sequence[str],
) -> Rounds[list[Imputation]]:
    """Return the imputations, each with its own draw of the models' parameters.

    `covariate_terms` start with those of the most important covariates. A variable is omitted if
    not even its smallest model has a fit.
    """
    names, terms = {variable.name for variable in incomplete}, list[Term]()
    for term in covariate_terms:
        if names.isdisjoint(factor.column for factor in list_factors([term])):
            terms.append(term)
        elif not isinstance(term, ProductTerm):
            terms.append(build_main_term(study.get_entry(term.column)))
    outcome_terms = _list_outcome_terms(study, cohort, competing)
    chains = yield from gather_rounds(
        _fit_conditionals(cohort, variable, outcome_terms, list(dict.fromkeys(terms)))
        for variable in incomplete
    )
    fits = [fit for chain in chains for fit in chain]
    if len(incomplete) > 1:  # Refit each model to the other variables' imputed values.
        imputation = Imputation(0, tuple(fit.to_fitted_model() for fit in fits))
        refits = yield from gather_rounds(
            _fit_conditional(replace(fit.model, imputation=imputation), fit.coefficients)
            for fit in fits
        )
        fits = [
            replace(refit, model=fit.model) if refit.is_converged else fit
            for fit, refit in zip(fits, refits, strict=True)
        ]
    rng = np.random.default_rng(0)
    draws = [_draw_parameters(fit, rng) for fit in fits]
    return [Imputation(index, row) for index, row in enumerate(zip(*draws, strict=True))]


def _fit_conditional(model: Model, initial: Floats | None = None) -> Rounds[PooledFit]:
    return fit_model(model, WEAK_RIDGE, initial, tolerance=1.0)


def _fit_conditionals(
    cohort: Cohort,
    variable: Variable,
    outcome_terms: Sequence[Term],
    covariate_terms: Sequence[Term],
) -> Rounds[list[PooledFit]]:
    """Return the fits with the most covariates that the rows and the sites' noise allow, or []."""
    factors = list_factors(covariate_terms)
    names = list(dict.fromkeys(f.column for f in factors if f.column != variable.name))
    fits, treatment = list[PooledFit](), cohort.treatment.column
    for count in dict.fromkeys(min(count, len(names)) for count in _COVARIATE_COUNTS):
        columns = {treatment, *names[:count]}
        terms = [t for t in covariate_terms if all(f.column in columns for f in list_factors([t]))]
        models = _build_conditionals(cohort, variable, [*outcome_terms, *terms])
        candidates = yield from gather_rounds(map(_fit_conditional, models))
        if all(fit.is_converged for fit in candidates):
            fits = candidates
            if _compute_prediction_variance(fits[0]) <= _MAX_PREDICTION_VARIANCE:
                break
    return fits


def _compute_prediction_variance(fit: PooledFit) -> float:
    """Return the mean variance of a row's prediction, as a fraction of the residual variance."""
    information = np.linalg.pinv(fit.inverse_information, hermitian=True)
    return float(np.sum(fit.covariance * information) / (fit.residual_variance * fit.row_count))


def _list_outcome_terms(study: Study, cohort: Cohort, competing: Sequence[str]) -> list[Term]:
    model, treatment = cohort.model, cohort.treatment
    outcome: MainTerm = build_numeric_term(study.get_entry(model.outcome.column), 3)
    if isinstance(model.outcome, LevelTerm):
        levels = model.outcome.levels[1:] if model.level_count else model.outcome.levels
        outcome = LevelTerm(outcome.column, (*levels, *competing))
    times = filter(None, (model.time, model.entry, model.person_time))
    linear = replace(outcome, knots=()) if isinstance(outcome, NumericTerm) else outcome
    splines = (build_numeric_term(study.get_entry(name), 3) for name in times)
    return [treatment, outcome, ProductTerm(treatment, linear), *splines]


def _build_conditionals(
    cohort: Cohort, variable: Variable, terms: Sequence[Term]
) -> Iterator[Model]:
    """Yield a linear model, or one logistic model for each level against the rarer ones."""
    if isinstance(term := build_main_term(variable), NumericTerm):
        yield cohort.build_auxiliary_model(ModelFamily.LINEAR, term, terms)
        return
    shares = dict(zip(variable.levels, variable.level_shares, strict=True))
    levels = tuple(sorted(shares, key=lambda level: -shares[level])[:_MAX_IMPUTED_LEVELS])
    for index, level in enumerate(levels[:-1]):
        response = LevelTerm(variable.name, (level,))
        model = cohort.build_auxiliary_model(ModelFamily.LOGISTIC, response, terms)
        yield replace(model, subset=(*model.subset, LevelTerm(variable.name, levels[index:])))


def _draw_parameters(fit: PooledFit, rng: np.random.Generator) -> list[FittedModel]:
    """Draw from the approximate posterior, once for each imputation."""
    values, vectors = np.linalg.eigh(fit.covariance)
    root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    scales, dof = np.ones(MAX_IMPUTATION_COUNT), fit.dofs.min()
    if fit.model.family is ModelFamily.LINEAR:
        scales = np.sqrt(dof / rng.chisquare(dof, MAX_IMPUTATION_COUNT))
    deviations = scales[:, None] * rng.standard_normal((MAX_IMPUTATION_COUNT, len(root))) @ root
    return [
        FittedModel(
            fit.model,
            tuple((fit.coefficients + row).tolist()),
            float(scale * fit.residual_variance**0.5),
        )
        for row, scale in zip(deviations, scales, strict=True)
    ]
