"""The proportional odds likelihood (McCullagh, 1980), with a site's intercept profiled out."""

from dataclasses import dataclass

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.site.regression.likelihoods import (
    MAX_PREDICTOR,
    PROFILE,
    Anchor,
    Derivatives,
    compute_expit,
    compute_gram,
    solve_intercept,
)

_INTERCEPT_MARGIN = 20.0  # exceeds the log odds of one row in any table


@dataclass(frozen=True)
class OrdinalLikelihood:
    """logit P(level > k) = intercept + predictor − threshold k, where threshold 0 is 0.

    The parameters are the coefficients, then the other thresholds. `is_corrected` removes the
    first-order bias of profiling, by the trace penalty of Arellano and Hahn (2016).
    """

    levels: Ints
    level_count: int
    is_corrected: bool = False

    @property
    def is_informative(self) -> bool:
        return bool(self.levels.any() and (self.levels < self.level_count - 1).any())

    def compute_derivatives(
        self,
        design: Floats,
        parameters: Floats,
        weights: Floats | float = 1.0,
        anchor: Anchor = PROFILE,
    ) -> Derivatives:
        (intercept, centre), weights = anchor, np.broadcast_to(weights, len(self.levels))
        thresholds = np.concatenate([[-np.inf, 0], parameters[len(design) :], [np.inf]])
        # The log odds of at least each row's level, and of a higher one.
        log_odds = parameters[: len(design)] @ design - thresholds[[self.levels, self.levels + 1]]
        intercept = _fit_intercept(log_odds, weights) if intercept is None else intercept
        log_odds += intercept
        tails = compute_expit(log_odds)
        densities, residuals = tails * (1 - tails) * weights, 1 - tails.sum(axis=0)
        total = max(densities.sum(), 1e-12)

        # P(level) = expit(lower) × expit(−upper) × (1 − exp(−gap)), with gap = lower − upper.
        gaps = np.diff(thresholds)[self.levels]
        gap_slopes = 1 / np.expm1(np.minimum(gaps, MAX_PREDICTOR))
        log_densities = np.log(-np.expm1(-gaps)) - np.logaddexp(0, log_odds * [[-1], [1]]).sum(0)
        indices = np.arange(2, self.level_count)[:, None]
        lower, upper = (np.vstack([design, -1.0 * (self.levels + s == indices)]) for s in (0, 1))
        if centre is None:
            centre = (lower @ densities[0] + upper @ densities[1]) / total
        lower, upper = lower - centre[:, None], upper - centre[:, None]
        scores = lower * (1 - tails[0] + gap_slopes) - upper * (tails[1] + gap_slopes)
        information = compute_gram(lower, densities[0]) + compute_gram(upper, densities[1])
        information += compute_gram(lower - upper, gap_slopes * (1 + gap_slopes) * weights)
        value, gradient = float(log_densities @ weights), scores @ weights
        if self.is_corrected:
            penalty = residuals**2 @ weights / (2 * total)
            slopes = densities * (residuals + penalty * (1 - 2 * tails)) / total
            value, gradient = (
                value - float(penalty),
                gradient + lower @ slopes[0] + upper @ slopes[1],
            )
        return Derivatives(
            log_likelihood=value,
            gradient=gradient,
            information=information,
            intercept=intercept,
            centre=centre,
            weights=densities.sum(axis=0),
            compute_scores=lambda: scores,
            intercept_score=float(residuals @ weights),
        )


def _fit_intercept(log_odds: Floats, weights: Floats) -> float:
    def compute_score(intercept: float) -> tuple[float, float]:
        tails = compute_expit(log_odds + intercept)
        return float((1 - tails.sum(axis=0)) @ weights), np.sum(tails * (1 - tails) @ weights)

    finite = log_odds[np.isfinite(log_odds)]
    bounds = -finite.max() - _INTERCEPT_MARGIN, -finite.min() + _INTERCEPT_MARGIN
    return solve_intercept(compute_score, *bounds, -finite.mean())
