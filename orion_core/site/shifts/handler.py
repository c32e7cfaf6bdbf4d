"""The release of a site's own figures about pooled fits: noisy and coarse under its policy."""

import math
from dataclasses import replace

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.base.names import fold_name
from orion_core.messages.model_support import ModelSupport
from orion_core.messages.regression import ModelFamily
from orion_core.messages.shifts import (
    MAX_FIGURE,
    WITHHELD_FIGURES,
    DeviationRequest,
    PooledModel,
    PooledModelRequest,
    SiteFigures,
)
from orion_core.site.regression.handler import RegressionHandler
from orion_core.site.regression.rows import ModelRows
from orion_core.site.shares import KeyedNoise, ShareContext
from orion_core.site.shifts.deviations import compute_deviations
from orion_core.site.shifts.refit import refit_model

# The noise of a deviation, in its standard errors and in the largest contributions of one row.
_NOISE_PER_ERROR, _NOISE_PER_INFLUENCE = 0.5, 2.0
# A standard error is known to a quarter of a doubling, and an estimate to about half of it.
_ERROR_STEPS_PER_DOUBLING = 4
_MAX_ERROR_NOISE = 0.2  # in doublings


def compute_site_figures(
    regression: RegressionHandler, request: PooledModelRequest, context: ShareContext
) -> SiteFigures:
    """Respond to a DeviationRequest or a SiteFitRequest. `context` is that of the site alone."""
    limits, is_deviation = context.limits, isinstance(request, DeviationRequest)
    is_allowed = limits.releases_regression and (is_deviation or limits.releases_sums)
    if not is_allowed or context.row_count < limits.min_rows:
        return WITHHELD_FIGURES
    release_figures = _release_deviations if is_deviation else _release_fit
    parts = [np.empty((2, 0))]
    for pooled, count in zip(request.models, request.figure_counts, strict=True):
        with np.errstate(all="ignore"):
            figures = release_figures(regression, pooled, context)
        is_valid = figures is not None and (np.abs(figures) < MAX_FIGURE).all()
        parts.append(figures if figures is not None and is_valid else np.zeros((2, count)))
    return SiteFigures(*np.hstack(parts))


def _load_protected_rows(
    regression: RegressionHandler, pooled: PooledModel, context: ShareContext
) -> ModelRows | None:
    """Return the rows as a regression at this site alone would use them, or None if it would not.

    Under disclosure control, extreme values are winsorized and rare levels merged. Coefficients
    that would single out a few patients get no figures.
    """
    model = pooled.fit.model
    if not (rows := regression.load_rows(model)) or context.noise is None:
        return rows
    support = ModelSupport((model,))
    context = replace(context, support=regression.count_support(support))
    [protected] = regression.load_protected(support, context)
    parameters = np.array(pooled.fit.coefficients) / model.outcome_scale
    return None if protected.is_withheld or protected.is_too_steep(parameters) else protected.rows


def _release_deviations(
    regression: RegressionHandler, pooled: PooledModel, context: ShareContext
) -> Floats | None:
    """Return (2, figures) estimates and standard errors, which include the noise."""
    rows, limits = regression.load_rows(pooled.fit.model), context.limits
    if len(rows) < max(limits.min_rows / 2, 2 * limits.min_category + 2):
        return None
    exact = compute_deviations(rows, pooled, max(limits.min_category, 2), limits.min_cell_count)
    if context.noise is None:
        return np.array([exact.estimates, exact.errors])
    is_released = exact.errors > 0
    errors, influences = np.where(is_released, exact.errors, 1), exact.influences
    draws = _draw_noise(context.noise, pooled, "deviations", 2 * len(errors)).reshape(2, -1)
    stds = np.hypot(_NOISE_PER_ERROR * errors, _NOISE_PER_INFLUENCE * influences)
    # One row changes the log of a standard error by about its share of the squared error.
    error_stds = np.minimum(_NOISE_PER_INFLUENCE * (influences / errors) ** 2, _MAX_ERROR_NOISE)
    errors = _round_errors(np.log2(np.hypot(errors, stds)) + error_stds * draws[1])
    steps = np.exp2(np.floor(np.log2(errors)) - 1)
    estimates = np.rint((exact.estimates + stds * draws[0]) / steps) * steps
    return np.where(is_released, [estimates, errors], 0.0)


def _release_fit(
    regression: RegressionHandler, pooled: PooledModel, context: ShareContext
) -> Floats | None:
    """Under disclosure control, the fit is a draw from its sampling distribution."""
    model, rows = pooled.fit.model, _load_protected_rows(regression, pooled, context)
    fit = refit_model(rows, np.array(pooled.fit.coefficients), context.limits) if rows else None
    if rows is None or fit is None:
        return None
    coefficients, errors = fit.coefficients, np.zeros(model.parameter_count)
    errors[fit.is_free] = np.sqrt(fit.covariance.diagonal())
    errors = np.append(errors[: model.width], fit.intercept_error)
    is_released, intercept = errors > 0, 0.0
    if context.noise:
        draws = _draw_noise(context.noise, pooled, "fit", len(fit.covariance) + 1)
        values, vectors = np.linalg.eigh(fit.covariance)
        coefficients[fit.is_free] += vectors * np.sqrt(values.clip(0)) @ vectors.T @ draws[1:]
        intercept, errors = fit.intercept_error * draws[0], np.exp2(np.ceil(np.log2(errors)))
    intercept = (intercept + rows.fit_intercept(coefficients)) * (model.family != ModelFamily.COX)
    return np.where(is_released, [np.append(coefficients[: model.width], intercept), errors], 0.0)


def _draw_noise(noise: KeyedNoise, pooled: PooledModel, purpose: str, count: int) -> Floats:
    """Return standard normal values, half of whose variance depends only on the model's columns.

    That half survives averaging over requests, and the other half survives subtracting them.
    """
    columns = sorted(map(fold_name, pooled.fit.model.columns))
    keys = noise.hash_items([(purpose, columns), (purpose, pooled)])
    labels = keys[:, None] + np.arange(count, dtype=np.uint64)[:, None]
    draws: Floats = noise.draw_normal(labels.reshape(-1, 2)).reshape(2, count).sum(axis=0)
    return draws / math.sqrt(2)


def _round_errors(log_errors: Floats) -> Floats:
    return np.exp2(np.rint(log_errors * _ERROR_STEPS_PER_DOUBLING) / _ERROR_STEPS_PER_DOUBLING)
