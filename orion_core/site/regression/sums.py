"""The ModelSums of one site, exact or under disclosure control."""

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.messages.regression import Intercept, Model, ModelFamily
from orion_core.messages.regression_sums import CLUSTER_SQUARES_DIVISOR, ModelCounts, ModelSums
from orion_core.site.regression.cox import sum_groups
from orion_core.site.regression.likelihoods import (
    Anchor,
    CappedPoissonLikelihood,
    Derivatives,
    PoissonLikelihood,
    compute_gram,
)
from orion_core.site.regression.noise_rows import NoiseRows
from orion_core.site.regression.protection import ProtectedModel
from orion_core.site.regression.rows import ModelRows, build_row_likelihood

# The shift of an intercept is one Newton step, which is unreliable if large or at a tiny site.
_MAX_INTERCEPT_SHIFT, _MIN_SHIFTED_ROWS = 0.5, 30
_CAP_MARGIN = 0.5  # for the error of a mean hazard that is computed from quantiles


def compute_exact_sums(rows: ModelRows, parameters: Floats) -> ModelSums:
    """`parameters` are in units of the model's `outcome_scale`."""
    if not rows.likelihood.is_informative:
        return _count_rows(rows)
    return _sum_rows(
        rows, parameters, rows.likelihood.compute_derivatives(rows.design, parameters), 1.0
    )


def compute_protected_sums(protected: ProtectedModel, parameters: Floats) -> ModelSums:
    """Return the sums over the recoded rows and the noise rows."""
    rows, counts, model = protected.rows, protected.counts, protected.counts.model
    noise_rows = protected.likelihood_noise
    meat_rows = protected.sandwich_noise if model.has_sandwich else noise_rows
    if noise_rows is None or meat_rows is None:
        return ModelSums.from_counts(model, ModelCounts(withholding_sites=1))
    if not rows.likelihood.is_informative:
        sums = _count_rows(rows)
    else:
        weights = protected.draw_row_weights(parameters.tolist())
        real = rows.likelihood.compute_derivatives(rows.design, parameters, weights)
        noise_weights = protected.likelihood_noise_weights
        is_profiled = model.intercept is not Intercept.COMMON
        if len(noise_rows) and is_profiled and len(rows) >= _MIN_SHIFTED_ROWS:
            noise = differentiate_noise(protected, noise_rows, noise_weights, parameters, real)
            real = _shift_intercept(rows, parameters, weights, real, noise.intercept_score)
        sums = _sum_rows(rows, parameters, real, weights)
        if len(noise_rows):
            noise = differentiate_noise(protected, noise_rows, noise_weights, parameters, real)
            sums = _add_noise(sums, model, parameters, noise_rows, noise)
        if model.has_sandwich and len(meat_rows):
            meat_weights = meat_rows.draw_weights(protected.noise, "likelihood")
            noise = differentiate_noise(protected, meat_rows, meat_weights, parameters, real)
            sums = sums._replace(
                meat=sums.meat + compute_gram(noise.compute_scores(), meat_weights)
            )
    is_exact = not counts.excludes_few_rows and not counts.axes[0].is_recoded
    event_count = sums.counts.event_count * (is_exact and not counts.axes[0].radius)
    return sums._replace(counts=sums.counts._replace(event_count=event_count, protected_sites=1))


def differentiate_noise(
    protected: ProtectedModel,
    noise_rows: NoiseRows,
    weights: Floats,
    parameters: Floats,
    real: Derivatives,
) -> Derivatives:
    """Return what `noise_rows` add to the derivatives `real`, to first order in their weights.

    In a Cox model they are Poisson rows with an average follow-up.
    """
    model, damping = protected.counts.model, protected.bounds.compute_damping(parameters)
    offset = float(np.log(np.mean(np.exp(protected.rows.offset)))) if model.person_time else 0.0
    likelihood = build_row_likelihood(model, noise_rows.outcome, offset)
    if isinstance(likelihood, PoissonLikelihood):
        # Without a cap, one noise row with several risk factors can outweigh all real rows.
        log_rate = np.log(max(real.weights.mean(), 1e-12))
        cap = max(log_rate + protected.bounds.compute_max_log_ratio(parameters) + _CAP_MARGIN, 0)
        likelihood = CappedPoissonLikelihood(
            likelihood.outcome, likelihood.is_profiled, offset, cap
        )
    # Damping keeps the predictor of the mean row, through the intercept.
    damped, width = parameters.copy(), model.width
    damped[:width] *= damping
    centre = protected.rows.design @ real.weights / max(real.weights.sum(), 1e-12)
    shift = float((parameters - damped)[:width] @ centre)
    if model.intercept is Intercept.COMMON:
        damped[-1] += shift
    anchor = Anchor(real.intercept + shift, real.centre)
    noise = likelihood.compute_derivatives(noise_rows.design, damped, weights, anchor)
    return noise._replace(
        log_likelihood=noise.log_likelihood / damping, information=noise.information * damping
    )


def _shift_intercept(
    rows: ModelRows, parameters: Floats, weights: Floats, real: Derivatives, noise_score: float
) -> Derivatives:
    """Profile the intercept over the noise rows too, since the exact one depends on every cell."""
    step = noise_score / max(real.weights.sum(), 1e-12)
    shift = min(max(step, -_MAX_INTERCEPT_SHIFT), _MAX_INTERCEPT_SHIFT)
    if rows.model.family is ModelFamily.COX:
        factor = np.exp(shift)
        return real._replace(
            information=real.information * factor,
            weights=real.weights * factor,
            intercept=real.intercept + shift,
        )
    return rows.likelihood.compute_derivatives(
        rows.design, parameters, weights, Anchor(real.intercept + shift)
    )


def _count_rows(rows: ModelRows) -> ModelSums:
    model = rows.model
    has_events = model.family not in (ModelFamily.LINEAR, ModelFamily.ORDINAL)
    counts = ModelCounts(len(rows), rows.outcome.sum() * has_events, contributing_sites=1)
    level_counts = (rows.outcome == np.arange(model.level_count)[:, None]).sum(axis=1, dtype=float)
    return ModelSums.from_counts(model, counts)._replace(level_counts=level_counts)


def _sum_rows(
    rows: ModelRows, parameters: Floats, derivatives: Derivatives, weights: Floats | float
) -> ModelSums:
    model, sums = rows.model, _count_rows(rows)
    cluster_count = int(rows.clusters.max()) + 1
    # A site that is one cluster loses no degree of freedom to its intercept.
    has_intercept = model.intercept is not Intercept.COMMON
    has_intercept &= not model.cluster or cluster_count > 1
    counts = sums.counts._replace(intercept_count=has_intercept, cluster_count=cluster_count)
    sums = _add_derivatives(
        sums._replace(counts=counts), model, parameters, rows.design, derivatives
    )
    if not model.has_sandwich:
        return sums
    scores = derivatives.compute_scores() * weights
    if model.cluster:
        scores = sum_groups(scores, rows.clusters, cluster_count)
        centred = rows.design - derivatives.centre[: model.width, None]
        information = sum_groups(centred**2 * derivatives.weights, rows.clusters, cluster_count)
        shares = information / np.maximum(information.sum(axis=1, keepdims=True), 1e-300)
        squares = np.diag(derivatives.information)[: model.width] ** 2 * np.sum(shares**2, axis=1)
        sums.cluster_squares[: model.width] = squares / CLUSTER_SQUARES_DIVISOR
    return sums._replace(meat=scores @ scores.T)


def _add_derivatives(
    sums: ModelSums, model: Model, parameters: Floats, design: Floats, derivatives: Derivatives
) -> ModelSums:
    counts, weight, weighted = sums.counts, derivatives.weights.sum(), np.zeros(len(parameters))
    if model.intercept is not Intercept.COMMON:
        weighted[: model.width] = design @ derivatives.weights
    predictor = float(weighted @ parameters + weight * derivatives.intercept)
    return sums._replace(
        counts=counts._replace(
            log_likelihood=counts.log_likelihood + derivatives.log_likelihood,
            weight=counts.weight + weight,
            weighted_predictor=counts.weighted_predictor + predictor,
        ),
        gradient=sums.gradient + derivatives.gradient,
        information=sums.information + derivatives.information,
        weighted_design=sums.weighted_design + weighted,
    )


def _add_noise(
    sums: ModelSums, model: Model, parameters: Floats, noise_rows: NoiseRows, noise: Derivatives
) -> ModelSums:
    variances = noise_rows.group_variances
    scores = sum_groups(
        noise.compute_scores() * noise_rows.signs, noise_rows.groups, len(variances)
    )
    sums = _add_derivatives(sums, model, parameters, noise_rows.design, noise)
    return sums._replace(noise_covariance=compute_gram(scores, variances))
