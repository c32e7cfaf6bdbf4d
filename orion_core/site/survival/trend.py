"""A site's share of the score test of proportional hazards."""

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.messages.aggregation import encode_fixed_point
from orion_core.messages.survival import HazardTrendRequest
from orion_core.site.regression.cox import CoxLikelihood
from orion_core.site.regression.handler import RegressionHandler
from orion_core.site.regression.likelihoods import Derivatives
from orion_core.site.regression.protection import ProtectedModel
from orion_core.site.regression.sums import differentiate_noise
from orion_core.site.shares import ShareContext


def compute_trend_share(
    regression: RegressionHandler, request: HazardTrendRequest, context: ShareContext
) -> Ints:
    """Under disclosure control, only the first column's entries are released."""
    model, parameters = request.fitted.model, np.array(request.fitted.coefficients)
    rows, zeros = regression.load_rows(model), np.zeros(request.total_length, np.int64)
    weights = np.ones(len(rows))
    if not len(rows) or not context.may_contribute(model.columns):
        return zeros
    if protected := next(iter(regression.load_protected(request.support, context)), None):
        if protected.is_withheld or protected.is_too_steep(parameters):
            return zeros
        rows, weights = protected.rows, protected.draw_row_weights(("trend", parameters.tolist()))
    if (
        not isinstance(likelihood := rows.likelihood, CoxLikelihood)
        or not likelihood.is_informative
    ):
        return zeros
    scale = likelihood.compute_time_scale()
    parts = [
        likelihood.differentiate_events(rows.design, parameters, weights, scale**k)
        for k in range(3)
    ]
    sums = np.array([[part.gradient[0], *part.information[0]] for part in parts])
    if protected:
        if (noise := _compute_noise(protected, parameters, parts[0], scale)) is None:
            return zeros
        sums[:, :2] += noise
        sums[:, 2:] = 0
    return encode_fixed_point(np.append(sums[:2, 0], sums[:, 1:]))


def _compute_noise(
    protected: ProtectedModel, parameters: Floats, real: Derivatives, scale: Floats
) -> Floats | None:
    """Return the (powers, 2) sums of noise rows, drawn once for each of three times."""
    if (noise_rows := protected.likelihood_noise) is None:
        return None
    sums = np.zeros((3, 2))
    for index, time in enumerate(np.quantile(scale, [0.1, 0.5, 0.9]) if len(noise_rows) else ()):
        weights = noise_rows.draw_weights(protected.noise, ("trend", index))
        noise = differentiate_noise(protected, noise_rows, weights, parameters, real)
        sums += np.outer(time ** np.arange(3), [noise.gradient[0], noise.information[0, 0]])
    return sums
