"""A site's own estimates of the effect, given the pooled models."""

import math
from collections.abc import Callable

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.messages.aggregation import encode_fixed_point
from orion_core.messages.cohort import CohortModels
from orion_core.messages.effect import (
    ArmMeans,
    OverlapSums,
    OwnAnalysis,
    OwnEstimate,
    SiteEffectRequest,
    SiteEffectResponse,
    SuppressionReason,
)
from orion_core.messages.regression import Model, ModelFamily
from orion_core.site.effects.baseline import count_cohort
from orion_core.site.effects.models import SiteModels
from orion_core.site.effects.protection import check_arm_counts
from orion_core.site.effects.weighting import WeightedCohort
from orion_core.site.regression.rows import ModelRows
from orion_core.site.shares import ShareContext

# Under disclosure control, standard errors have this many values per doubling, and estimates are
# multiples of about this fraction of one.
_ERRORS_PER_DOUBLING, _ESTIMATE_STEP = 8, 0.25
_OVERLAP_STEP = 0.05
_MAX_NEWTON_STEPS, _MAX_STEP = 12, 1.0
_MIN_INFORMATION = 1e-6
_CRITICAL_LOG_LIKELIHOOD_RATIO, _BISECTION_COUNT = 1.9207, 16  # for a 95% interval


def estimate_own_effects(
    request: SiteEffectRequest,
    load_rows: Callable[[Model], ModelRows],
    load_models: Callable[[CohortModels], SiteModels | None],
    context: ShareContext,
) -> SiteEffectResponse:
    """Return the estimates if the site's own counts allow every analysis that it has rows for."""
    if context.row_count < context.limits.min_rows:
        return SiteEffectResponse(suppression=SuppressionReason.POLICY)
    analyses, first_counts = [], None
    for models in request.analyses:
        if not len(rows := load_rows(models.cohort.model)):
            analyses.append(OwnAnalysis())
            continue
        counts = models.cohort.split_counts(count_cohort(models.cohort, rows))
        if reason := check_arm_counts(models.cohort, counts, context.limits):
            return SiteEffectResponse(suppression=reason)
        first_counts = first_counts or counts
        if (loaded := load_models(models)) is None:
            return SiteEffectResponse(suppression=SuppressionReason.POLICY)
        analyses.append(_analyse_site(loaded, context) if counts.arm_rows.all() else OwnAnalysis())
    # Subtracting the counts of some sites from the total would reveal those of the others.
    if context.limits.controls_disclosure or first_counts is None:
        return SiteEffectResponse(analyses=tuple(analyses))
    return SiteEffectResponse(
        analyses=tuple(analyses),
        arm_rows=first_counts.arm_rows.tolist(),
        arm_events=first_counts.arm_events.tolist()
        if request.analyses[0].cohort.has_events
        else (),
        missing_count=first_counts.missing[0],
    )


def _analyse_site(loaded: SiteModels, context: ShareContext) -> OwnAnalysis:
    models, rows, weighted = loaded.models, loaded.outcome_rows, WeightedCohort(loaded, context)
    overlap = OverlapSums(*weighted.compute_overlap().sum(axis=1)).overlap
    estimates = {"coefficient": _fit_coefficient(rows, models.outcome.coefficients)}
    if models.cohort.has_arm_means:
        sums = np.concatenate([terms.sum(axis=1) for terms in weighted.compute_arm_means()])
        means, scale = ArmMeans.from_total(encode_fixed_point(sums)), rows.model.outcome_scale
        if contrast := means.estimate_contrast(is_ratio=False):
            estimates["difference"] = OwnEstimate(
                mean=scale * contrast[0], error=scale * contrast[1]
            )
        if models.cohort.has_events and (contrast := means.estimate_contrast(is_ratio=True)):
            estimates["log_risk_ratio"] = OwnEstimate(mean=contrast[0], error=contrast[1])
    if context.limits.controls_disclosure:
        estimates = {name: own and _round_estimate(own) for name, own in estimates.items()}
        overlap = round(overlap / _OVERLAP_STEP) * _OVERLAP_STEP
    return OwnAnalysis(overlap=round(overlap, 2), **estimates)


def _fit_coefficient(rows: ModelRows, pooled: Floats) -> OwnEstimate | None:
    """Maximise the site's likelihood over the first coefficient, with the others as an offset."""
    model, scale = rows.model, rows.model.outcome_scale
    if not rows.likelihood.is_informative:
        return None
    design = np.stack([rows.design[0], pooled[1 : model.width] / scale @ rows.design[1:]])
    parameters, first_step = np.array([pooled[0] / scale, 1.0, *pooled[model.width :]]), None
    for _ in range(_MAX_NEWTON_STEPS):
        derivatives = rows.likelihood.compute_derivatives(design, parameters)
        if (information := derivatives.information[0, 0]) < _MIN_INFORMATION:
            break
        step, variance = derivatives.gradient[0] / information, 1 / information
        if model.family is ModelFamily.LINEAR:
            squares = -2 * derivatives.log_likelihood - step**2 * information
            variance *= max(squares, _MIN_INFORMATION) / max(len(rows) - 2, 1)
        estimate = OwnEstimate(mean=scale * (parameters[0] + step), error=scale * variance**0.5)
        if model.family is ModelFamily.LINEAR or abs(step) < 1e-3 * min(variance**0.5, 1):
            return estimate
        first_step = first_step or estimate
        parameters[0] += np.clip(step, -_MAX_STEP, _MAX_STEP)
    return first_step and _add_limit(
        first_step, rows, design, parameters, bool(parameters[0] > pooled[0])
    )


def _add_limit(
    estimate: OwnEstimate, rows: ModelRows, design: Floats, parameters: Floats, is_lower: bool
) -> OwnEstimate:
    """Add the confidence limit of a coefficient that has diverged to `parameters[0]`."""

    def compute_log_likelihood(coefficient: float) -> float:
        values = np.array([coefficient, *parameters[1:]])
        return rows.likelihood.compute_derivatives(design, values).log_likelihood

    cutoff = compute_log_likelihood(parameters[0]) - _CRITICAL_LOG_LIKELIHOOD_RATIO
    inside, outside = parameters[0], parameters[0] + (-3 if is_lower else 3) * _MAX_NEWTON_STEPS
    for _ in range(_BISECTION_COUNT):
        middle = (inside + outside) / 2
        inside, outside = (
            (middle, outside) if compute_log_likelihood(middle) > cutoff else (inside, middle)
        )
    return estimate.model_copy(update={"limit": float(inside), "is_lower_limit": is_lower})


def _round_estimate(estimate: OwnEstimate) -> OwnEstimate:
    exponent = round(math.log2(estimate.error) * _ERRORS_PER_DOUBLING) / _ERRORS_PER_DOUBLING
    step = _ESTIMATE_STEP * 2 ** math.floor(exponent)
    limit = estimate.limit and round(estimate.limit / step) * step
    update = {"mean": round(estimate.mean / step) * step, "error": 2**exponent, "limit": limit}
    return estimate.model_copy(update=update)
