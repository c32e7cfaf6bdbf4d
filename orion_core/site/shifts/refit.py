"""A site's own fit of a pooled model, from which the coordinator draws the site's curves."""

from typing import NamedTuple

import numpy as np

from orion_core.base.arrays import Bools, Floats
from orion_core.messages.design import LevelTerm, locate_terms
from orion_core.messages.limits import SiteLimits
from orion_core.messages.regression import ModelFamily
from orion_core.site.regression.rows import ModelRows

# The precision of a prior at the pooled fit. It decides only what the site's rows leave open.
_RIDGE = 0.1
_MAX_STEPS = 6
_MAX_PREDICTOR_STEP = 2.0  # The root mean square change of the log odds in one Newton step.


class OwnFit(NamedTuple):
    """Only the coefficients at `is_free` differ from the pooled ones, and have a `covariance`."""

    coefficients: Floats
    is_free: Bools
    covariance: Floats
    intercept_error: float


def refit_model(rows: ModelRows, pooled: Floats, limits: SiteLimits) -> OwnFit | None:
    """Return the site's own fit, or None if it has too few rows or events for the model's terms."""
    model, minimum = rows.model, limits.min_rows_per_basis
    count, is_linear = len(rows), model.family is ModelFamily.LINEAR
    if count < max(2 * minimum, (model.width + 1) / limits.terms_per_row, model.width + 2):
        return None
    if not is_linear and count - np.bincount(rows.outcome.astype(np.int64)).max() < minimum:
        return None
    is_free = np.arange(model.parameter_count) < model.width
    for term, columns in locate_terms(model.terms).items():
        if isinstance(term, LevelTerm):
            counts = rows.design[columns].sum(axis=1)
            is_free[columns] = np.minimum(counts, count - counts.sum()) >= minimum

    start, design = pooled / model.outcome_scale, rows.design[is_free[: model.width]]
    parameters, block = start.copy(), np.ix_(is_free, is_free)
    for _ in range(_MAX_STEPS):
        derivatives = rows.likelihood.compute_derivatives(rows.design, parameters)
        inverse = np.linalg.inv(derivatives.information[block] + _RIDGE * np.eye(len(design)))
        step = inverse @ (
            gradient := (derivatives.gradient - _RIDGE * (parameters - start))[is_free]
        )
        damping = 1 if is_linear else max((step @ design).std() / _MAX_PREDICTOR_STEP, 1)
        parameters[is_free] += step / damping
        if is_linear or gradient @ step < 1:
            break
    variance = model.outcome_scale**2
    if is_linear:
        squares = -2 * derivatives.log_likelihood - gradient @ step
        variance *= max(float(squares) / (count - len(design) - 1), 1e-8)
    error = (variance / max(derivatives.weights.sum(), 1e-9)) ** 0.5
    return OwnFit(parameters * model.outcome_scale, is_free, inverse * variance, float(error))
