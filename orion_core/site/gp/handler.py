"""The site's response to a GaussianProcessRequest."""

from functools import cache
from typing import NamedTuple

import numpy as np

from orion_core.base.arrays import Floats, Indices
from orion_core.base.blas import single_threaded_blas
from orion_core.base.errors import InputError
from orion_core.base.regression import compute_smooth_hinges
from orion_core.messages.gaussian_process import (
    MIN_GP_ROWS,
    STEPS_PER_DOUBLING,
    GaussianProcessResponse,
)
from orion_core.messages.score import NO_PARENT, UNITS_PER_BIT
from orion_core.site.gp.columns import (
    OutcomeSample,
    encode_input,
    stack_inputs,
    standardise_columns,
)
from orion_core.site.gp.fit import fit_gaussian_process
from orion_core.site.gp.logistic import compute_categorical_likelihood
from orion_core.site.preparation.rows import PreparedTable
from orion_core.site.workers import ThreadExecutor

MAX_TREND_KNOTS = 7
# The log scale's standard error from misspecification, per fraction of the dof that a fit uses.
MISSPECIFICATION_SE = 0.15


class _FitStatistics(NamedTuple):
    """The fields of a GaussianProcessResponse for one fit, in natural logarithms."""

    log_likelihood: float = 0.0
    residual_scale: float = 0.0
    residual_scale_se: float = 0.0
    row_count: int = 0
    is_log_scale: bool = False


def fit_gaussian_processes(
    rows: PreparedTable,
    children: Indices,
    parents: Indices,
    is_log_scale: Indices,
    executor: ThreadExecutor,
) -> GaussianProcessResponse:
    """Fit families given as column indices. No fit depends on the rest of the batch.

    A censored child is not fitted.
    """
    if is_log_scale.shape != children.shape:
        raise InputError(f"is_log_scale has shape {is_log_scale.shape}, expected {children.shape}.")
    columns, sample = rows.table.columns, rows.sample

    @cache
    def get_outcome(c: int) -> OutcomeSample:
        values, observed = sample.values[c], sample.observed[c]
        return OutcomeSample.from_column(values, observed, columns[c].kind, rows.min_count)

    @cache
    def get_input(child: int, parent: int) -> Floats:
        values = sample.values[parent, get_outcome(child).row_mask]
        return encode_input(values, columns[parent].kind)

    def fit_family(child: int, family: list[int], use_log: int) -> _FitStatistics:
        outcome = get_outcome(child)
        is_too_small = len(outcome.values) < MIN_GP_ROWS
        if columns[child].is_censored or is_too_small or np.ptp(outcome.values) == 0:
            return _FitStatistics()
        inputs = [get_input(child, parent) for parent in sorted(family) if parent != NO_PARENT]
        return _fit_outcome(outcome, inputs, bool(use_log) and outcome.is_positive)

    calls = list(zip(children.tolist(), parents.tolist(), is_log_scale.tolist(), strict=True))
    with single_threaded_blas:
        fits = np.array([*executor.map_tasks(fit_family, calls)], np.float64).reshape(-1, 5)
    units = np.array([UNITS_PER_BIT] + [STEPS_PER_DOUBLING] * 2) / np.log(2)
    likelihood, scale, scale_se, *others = np.rint(fits * [*units, 1, 1]).astype(np.int64).T.copy()
    return GaussianProcessResponse(likelihood, scale, np.maximum(scale_se, 1), *others)


def _fit_outcome(outcome: OutcomeSample, causes: list[Floats], use_log: bool) -> _FitStatistics:
    row_count = len(outcome.values)
    if outcome.is_categorical:
        likelihood = compute_categorical_likelihood(causes, outcome.values, outcome.min_count)
        return _FitStatistics(likelihood, row_count=row_count)

    inputs, groups = stack_inputs(causes, row_count)
    values = outcome.log_values if use_log else outcome.values
    model = fit_gaussian_process(inputs, groups, standardise_columns(values)[:, None]).model
    likelihood = model.log_likelihood
    if use_log:  # the Jacobian converts to the likelihood of the standardised outcome
        likelihood += row_count * np.log(outcome.values.std() / values.std()) - values.sum()
    residuals, dof = model.studentise_residuals(_build_additive_trend(inputs))
    scale, scale_se = estimate_log_scale(residuals[:, 0], dof)
    return _FitStatistics(likelihood, scale + np.log(values.std()), scale_se, row_count, use_log)


def _build_additive_trend(inputs: Floats) -> Floats:
    """Return a constant and a spline basis for each input, with shape (rows, terms).

    With many causes, an RBF kernel underfits each one's curve. The error would count as noise,
    most of all at the site whose causes have the widest range.
    """
    row_count, dimensions = inputs.shape
    count = min(max(row_count // (5 * max(dimensions, 1)) - 1, 0), MAX_TREND_KNOTS)
    knots = np.quantile(inputs, (np.arange(count) + 0.5) / max(count, 1), axis=0)
    hinges = (compute_smooth_hinges(inputs, knot, 4 / count) for knot in knots)
    return np.hstack([np.ones((row_count, 1)), inputs, *hinges])


def estimate_log_scale(residuals: Floats, residual_dof: float) -> tuple[float, float]:
    """Return the natural log of the mean absolute residual, and its standard error.

    As in Levene's test, the error is estimated from the residuals, so heavy tails increase it.
    """
    deviations = np.abs(residuals - np.median(residuals))
    mean = max(float(deviations.mean()), 1e-6)
    # The model's degrees of freedom count twice, because its length scales were fitted too.
    effective_size = max(residual_dof**2 / len(residuals), 1.0)
    sampling_se = deviations.std() / mean / np.sqrt(effective_size)
    model_se = MISSPECIFICATION_SE * (1 - residual_dof / len(residuals))
    return float(np.log(mean)), float(np.hypot(sampling_se, model_se))
