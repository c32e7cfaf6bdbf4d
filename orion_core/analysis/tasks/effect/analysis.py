"""The pooled analysis of one cohort under one adjustment set."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from orion_core.analysis.regression.fit import PooledFit
from orion_core.analysis.regression.meta_analysis import WaldEstimate, combine_imputations
from orion_core.analysis.regression.rounds import Rounds, fetch_total, gather_pair, gather_rounds
from orion_core.analysis.tasks.effect.baseline import Baseline, fetch_baseline
from orion_core.analysis.tasks.effect.imputation import WEAK_RIDGE
from orion_core.analysis.tasks.effect.regressions import (
    ImputedFits,
    find_one_sided_interval,
    fit_imputed_models,
)
from orion_core.analysis.tasks.effect.survival import (
    SurvivalAnalysis,
    SurvivalDesign,
    analyse_survival,
)
from orion_core.analysis.tasks.effect.terms import count_columns
from orion_core.analysis.thresholds import MAX_EXTREME_FRACTION, MIN_OVERLAP
from orion_core.base.arrays import Floats
from orion_core.messages.cohort import Cohort, CohortModels, ModelParameters
from orion_core.messages.design import Term
from orion_core.messages.effect import ArmMeans, ArmMeansRequest, BalanceRequest, OverlapSums
from orion_core.messages.regression import Imputation, ModelFamily
from orion_core.results.effect import Interval, Measure

_COEFFICIENT_MEASURES = {
    ModelFamily.LINEAR: Measure.DIFFERENCE,
    ModelFamily.LOGISTIC: Measure.ODDS_RATIO,
    ModelFamily.ORDINAL: Measure.ODDS_RATIO,
    ModelFamily.POISSON: Measure.RATE_RATIO,
    ModelFamily.COX: Measure.HAZARD_RATIO,
}
# In squared standard errors. A model that only predicts needs less precision than a reported one.
_PREDICTION_TOLERANCE, _MAX_PREDICTION_ROUNDS = 0.3, 12
# A propensity score model that stops at the sites' bound on its coefficients still gives weights.
# It leaves up to this much unexplained of a treatment that a covariate determines.
_MIN_BOUNDED_OVERLAP = 0.25


@dataclass(frozen=True)
class AnalysisDesign:
    """The models to fit. The terms are those of the covariates, without the treatment.

    `interactions` join the outcome model in the doubly robust estimator.
    """

    cohort: Cohort
    sites: tuple[str, ...]
    outcome_terms: tuple[Term, ...] = ()
    propensity_terms: tuple[Term, ...] = ()
    interactions: tuple[Term, ...] = ()
    imputations: tuple[Imputation | None, ...] = (None,)
    is_among_treated: bool = False
    survival: SurvivalDesign | None = None

    @property
    def coefficient_measure(self) -> Measure:
        return _COEFFICIENT_MEASURES[self.cohort.model.family]


class Weighting(NamedTuple):
    """The propensity score model in each imputation, and the diagnostics of the first.

    `balance` holds the weighted sums of a BalanceRequest.
    """

    models: list[CohortModels]
    fits: ImputedFits | None
    overlap: OverlapSums
    balance: Floats

    @property
    def extreme_fraction(self) -> float:
        return self.overlap.extreme_rows / max(self.overlap.target_rows, 1)

    @property
    def is_partial(self) -> bool:
        """Whether so many scores are extreme that an effect in everyone is an extrapolation."""
        return self.extreme_fraction > MAX_EXTREME_FRACTION

    @property
    def has_overlap(self) -> bool:
        """Whether the covariates leave enough of the treatment unexplained to compare patients."""
        is_bounded = self.fits is not None and not self.fits.first.is_converged
        return self.overlap.overlap >= (_MIN_BOUNDED_OVERLAP if is_bounded else MIN_OVERLAP)


@dataclass(frozen=True)
class CohortAnalysis:
    """`estimates` is empty if the outcome model failed, or the arms do not overlap.

    `one_sided` replaces the estimate of the treatment's coefficient if an arm has no events.
    """

    design: AnalysisDesign
    baseline: Baseline
    weighting: Weighting
    fits: ImputedFits
    estimates: dict[Measure, WaldEstimate] = field(default_factory=dict)
    one_sided: Interval | None = None
    trimmed_row_count: int | None = None
    survival: SurvivalAnalysis = field(default_factory=SurvivalAnalysis)

    @property
    def proportional_hazards_p(self) -> float | None:
        return self.survival.proportional_hazards_p

    @property
    def row_count(self) -> int:
        rows = self.baseline.arm_rows
        return self.fits.first.row_count if None in rows else sum(filter(None, rows))

    @property
    def is_complete(self) -> bool:
        """Whether the fits rest on exactly the sites that the counts do."""
        fits = [self.fits.first, *([self.weighting.fits.first] if self.weighting.fits else [])]
        return all(fit.withholding_site_count == len(self.baseline.suppressions) for fit in fits)

    @property
    def models(self) -> CohortModels:
        """The fitted models of the first imputation, without cross-fitting."""
        models, fit = self.weighting.models[0], self.fits.first
        propensity = replace(models.propensity, inverse_information=None)
        model = replace(models.cohort.model, outcome=fit.model.outcome)
        cohort = replace(models.cohort, model=model, variables=(), outcome_terms=fit.model.terms)
        outcome = ModelParameters(fit.coefficients)
        return replace(models, cohort=cohort, outcome=outcome, propensity=propensity)


def analyse_cohort(design: AnalysisDesign) -> Rounds[CohortAnalysis]:
    """Fit the models together, and then estimate the marginal measures in one more round trip."""
    cohort = design.cohort
    terms = cohort.treatment, *design.outcome_terms
    term_lists = [terms, *[(*terms, *design.interactions)] * bool(design.interactions)]
    outcome_fits = gather_rounds(
        fit_imputed_models([cohort.build_outcome_model(t, i) for i in design.imputations])
        for t in term_lists
    )
    (baseline, weighting), all_fits = yield from gather_pair(_fit_weights(design), outcome_fits)
    fits = all_fits[0]
    analysis = CohortAnalysis(design, baseline, weighting, fits)
    if not fits.is_converged or fits.first.is_aliased[0] or not analysis.is_complete:
        return analysis
    if design.propensity_terms and not weighting.has_overlap:
        return analysis
    estimates, one_sided = {}, None
    if fits.is_estimable[0]:
        estimates[design.coefficient_measure] = fits.estimate_slope()
    elif fits.first.is_diverging[0]:
        one_sided = yield from find_one_sided_interval(fits.first)
    else:
        return analysis
    analysis = replace(analysis, estimates=estimates, one_sided=one_sided)
    if cohort.model.time:
        propensities = weighting.fits.fits if weighting.fits else None
        survival = yield from analyse_survival(cohort, design.survival, fits.fits, propensities)
        return replace(analysis, estimates=estimates | survival.estimates, survival=survival)
    if not cohort.has_arm_means:
        return analysis
    # An interaction that one arm cannot inform would be extrapolated to the other.
    is_flexible = all_fits[-1].is_estimable[fits.first.model.width :].all()
    predictors = all_fits[-1] if is_flexible else fits
    return (yield from _add_marginal_estimates(analysis, predictors))


def _fit_weights(design: AnalysisDesign) -> Rounds[tuple[Baseline, Weighting]]:
    terms = design.cohort.treatment, *design.outcome_terms, *design.interactions
    outcome_terms = terms if design.cohort.has_arm_means else ()
    cohort = replace(
        design.cohort, outcome_terms=outcome_terms, propensity_terms=design.propensity_terms
    )
    baseline, fits = yield from gather_pair(
        fetch_baseline(cohort, design.sites), _fit_propensity(design)
    )
    propensities = map(_get_parameters, fits.fits) if fits else [ModelParameters()]
    models = [
        CohortModels(
            cohort,
            ModelParameters(),
            propensity,
            imputation,
            baseline.treated_fraction,
            design.is_among_treated,
        )
        for propensity, imputation in zip(propensities, design.imputations, strict=False)
    ]
    return baseline, Weighting(models, fits, *(yield from _fetch_balance(models[0])))


def _fit_propensity(design: AnalysisDesign) -> Rounds[ImputedFits | None]:
    if not design.propensity_terms:
        return None
    models = [
        design.cohort.build_treatment_model(design.propensity_terms, i) for i in design.imputations
    ]
    return (
        yield from fit_imputed_models(
            models, WEAK_RIDGE, _PREDICTION_TOLERANCE, _MAX_PREDICTION_ROUNDS
        )
    )


def _fetch_balance(models: CohortModels) -> Rounds[tuple[OverlapSums, Floats]]:
    propensity = replace(models.propensity, inverse_information=None)
    request = BalanceRequest(replace(models, propensity=propensity))
    return request.decode_total((yield from fetch_total(request)))


def _get_parameters(fit: PooledFit, width: int = 0) -> ModelParameters:
    """Pad `fit` with zeros to `width`. A crude model cannot overfit, so it is not cross-fitted."""
    padding = 0, max(width - len(fit.coefficients), 0)
    inverse = np.pad(fit.inverse_information, padding) if fit.model.filled else None
    return ModelParameters(np.pad(fit.coefficients, padding), inverse)


def _add_marginal_estimates(
    analysis: CohortAnalysis, predictors: ImputedFits
) -> Rounds[CohortAnalysis]:
    """Add the doubly robust estimates. Trim the extreme propensity scores if they are many."""
    weighting, cohort = analysis.weighting, analysis.design.cohort
    is_trimmed = weighting.is_partial
    models = [replace(m, is_trimmed=is_trimmed) for m in weighting.models]
    requests = [
        ArmMeansRequest(
            replace(m, outcome=_get_parameters(fit, count_columns(m.cohort.outcome_terms)))
        )
        for m, fit in zip(models, predictors.fits, strict=True)
    ]
    totals, balances = yield from gather_pair(
        gather_rounds(map(fetch_total, requests)),
        gather_rounds(map(_fetch_balance, models[:is_trimmed])),
    )
    means = list(map(ArmMeans.from_total, totals))
    estimates = {m: wald for m, wald in analysis.estimates.items() if not m.is_marginal}
    for measure in [Measure.RISK_RATIO] * cohort.has_events + [Measure.DIFFERENCE]:
        if wald := _combine_arm_means(means, measure, analysis):
            estimates[measure] = wald
    weighting = weighting._replace(
        models=models, balance=balances[0][1] if balances else weighting.balance
    )
    kept_row_count = (
        round(analysis.row_count - weighting.overlap.extreme_rows) if is_trimmed else None
    )
    return replace(
        analysis, estimates=estimates, weighting=weighting, trimmed_row_count=kept_row_count
    )


def _combine_arm_means(
    means: Sequence[ArmMeans], measure: Measure, analysis: CohortAnalysis
) -> WaldEstimate | None:
    """Return the contrast in the outcome's units, with the degrees of freedom of its model."""
    contrasts = [arm_means.estimate_contrast(is_ratio=measure.is_ratio) for arm_means in means]
    if None in contrasts:
        return None
    fit, counts = analysis.fits.first, analysis.baseline.counts
    dof, scale = (
        min(fit.dofs[0], max(fit.row_count - fit.site_count - 1, 1)),
        fit.model.outcome_scale,
    )
    # An arm with a constant outcome shows no variance, so it gets that of both arms together.
    is_constant = (counts.arm_events == 0) | (counts.arm_events == counts.arm_rows)
    risk = np.nan_to_num(counts.arm_events.sum() / counts.arm_rows.sum())
    extra_variance = np.sum(risk * (1 - risk) / counts.arm_rows[is_constant])
    # The treatment's coefficient absorbs one cluster's worth of the residuals.
    estimates = [
        WaldEstimate(scale * mean, scale * np.sqrt(error**2 * (1 + 1 / dof) + extra_variance), dof)
        for mean, error in filter(None, contrasts)
    ]
    return combine_imputations(estimates)
