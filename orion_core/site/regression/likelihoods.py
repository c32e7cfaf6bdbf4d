"""Generalised linear likelihoods with a site's intercept profiled out.

Designs have shape (columns, rows), and a predictor is `coefficients @ design`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from orion_core.base.arrays import Floats

MAX_PREDICTOR = 300.0  # prevents overflow in exp
_BLOCK_ROWS = 8192  # keeps the temporary arrays of a cross product in the CPU cache
_MAX_INTERCEPT_STEPS = 100


class Derivatives(NamedTuple):
    """A log-likelihood's value, gradient and negative Hessian.

    `centre` is the negative derivative of the profiled `intercept` by the parameters, and `weights`
    is each row's information about its predictor. `compute_scores` returns each row's contribution
    to the gradient per unit of its weight, as (parameters, rows).
    """

    log_likelihood: float
    gradient: Floats
    information: Floats
    intercept: float
    centre: Floats
    weights: Floats
    compute_scores: Callable[[], Floats]
    intercept_score: float = 0.0


class Anchor(NamedTuple):
    """Values to use instead of the `intercept` and `centre` that the rows would give."""

    intercept: float | None = None
    centre: Floats | None = None


PROFILE = Anchor()


class Likelihood(Protocol):
    @property
    def is_informative(self) -> bool:
        """Whether the outcome varies enough for the site's intercept to be finite."""

    def compute_derivatives(
        self,
        design: Floats,
        parameters: Floats,
        weights: Floats | float = 1.0,
        anchor: Anchor = PROFILE,
    ) -> Derivatives:
        """`weights` multiplies each row's log-likelihood. Negative ones need an `anchor`."""


def compute_expit(predictor: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.maximum(predictor, -MAX_PREDICTOR))))


def compute_gram(design: Floats, weights: Floats, centre: Floats | float = 0.0) -> Floats:
    """Return Σ weight × (x − centre)(x − centre)ᵀ over the rows x."""
    gram, roots = np.zeros((len(design), len(design))), np.sqrt(np.abs(weights))
    signs = np.sign(weights) if weights.min(initial=0) < 0 else None
    centre = np.asarray(centre).reshape(-1, 1)
    for start in range(0, len(weights), _BLOCK_ROWS):
        block = design[:, start : start + _BLOCK_ROWS] - centre
        block *= roots[start : start + _BLOCK_ROWS]
        # A product with its own transpose takes half the time.
        gram += (block if signs is None else block * signs[start : start + _BLOCK_ROWS]) @ block.T
    return gram


def compute_weighted_mean(design: Floats, weights: Floats) -> Floats:
    return np.asarray(design @ weights / max(weights.sum(), 1e-300))


def solve_intercept(
    compute_score: Callable[[float], tuple[float, float]], low: float, high: float, start: float
) -> float:
    """Return the root in [low, high] of a decreasing score, given with its information.

    It uses Newton's method, and bisects if a step leaves the bracket.
    """
    intercept = min(max(start, low), high)
    for _ in range(_MAX_INTERCEPT_STEPS):
        score, information = compute_score(intercept)
        step = score / max(information, 1e-300)
        if abs(step) < 1e-6 or high - low < 1e-9:
            return min(max(intercept + step, low), high)
        low, high = (intercept, high) if score > 0 else (low, intercept)
        intercept = intercept + step if low < intercept + step < high else (low + high) / 2
    return intercept


@dataclass(frozen=True)
class CanonicalLikelihood:
    """An exponential family with its canonical link.

    If `is_profiled` is false, the last parameter is an intercept that all sites share.
    """

    outcome: Floats
    is_profiled: bool = True
    offset: Floats | float = 0.0

    @property
    def is_informative(self) -> bool:
        return len(self.outcome) > 0

    def fit_intercept(self, predictor: Floats, weights: Floats) -> float:
        raise NotImplementedError

    def compute_moments(self, predictor: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the cumulant function and its two derivatives: the mean and the variance."""
        raise NotImplementedError

    def compute_derivatives(
        self,
        design: Floats,
        parameters: Floats,
        weights: Floats | float = 1.0,
        anchor: Anchor = PROFILE,
    ) -> Derivatives:
        intercept, centre = anchor
        if not self.is_profiled:
            design = np.vstack([design, np.ones(design.shape[1])])
            intercept, centre = 0.0, np.zeros(len(design))
        predictor = parameters @ design + self.offset
        weights = weights if isinstance(weights, np.ndarray) else np.full(len(predictor), weights)
        intercept = self.fit_intercept(predictor, weights) if intercept is None else intercept
        predictor += intercept
        cumulants, means, variances = self.compute_moments(predictor)
        residuals, information = self.outcome - means, variances * weights
        row_centre = compute_weighted_mean(design, information) if centre is None else centre
        intercept_score = float(residuals @ weights)
        return Derivatives(
            log_likelihood=float(weights @ self._compute_log_densities(predictor, cumulants)),
            gradient=design @ (residuals * weights) - row_centre * intercept_score,
            information=compute_gram(design, information, row_centre),
            intercept=intercept if self.is_profiled else float(parameters[-1]),
            centre=row_centre,
            weights=information,
            compute_scores=lambda: (design - row_centre[:, None]) * residuals,
            intercept_score=intercept_score,
        )

    def _compute_log_densities(self, predictor: Floats, cumulants: Floats) -> Floats:
        return self.outcome * predictor - cumulants


class NormalLikelihood(CanonicalLikelihood):
    """The likelihood of a linear model with unit variance."""

    def fit_intercept(self, predictor: Floats, weights: Floats) -> float:
        return float(np.average(self.outcome - predictor, weights=weights))

    def compute_moments(self, predictor: Floats) -> tuple[Floats, Floats, Floats]:
        return predictor**2 / 2, predictor, np.ones_like(predictor)

    def _compute_log_densities(self, predictor: Floats, cumulants: Floats) -> Floats:
        return (self.outcome - predictor) ** 2 / -2


class BernoulliLikelihood(CanonicalLikelihood):
    @property
    def is_informative(self) -> bool:
        return not self.is_profiled or bool(0 < self.outcome.sum() < len(self.outcome))

    def fit_intercept(self, predictor: Floats, weights: Floats) -> float:
        """Return the intercept. Where the outcome is constant, it fits half a row of the other."""
        margin, total = 0.5 / len(predictor), float(weights.sum())
        rate = min(max(float(self.outcome @ weights) / total, margin), 1 - margin)
        event_count, log_odds = rate * total, math.log(rate / (1 - rate))

        def compute_score(intercept: float) -> tuple[float, float]:
            means = compute_expit(predictor + intercept)
            return float(event_count - means @ weights), float((means * (1 - means)) @ weights)

        bounds = log_odds - predictor.max(), log_odds - predictor.min()
        return solve_intercept(compute_score, *bounds, log_odds - predictor.mean())

    def compute_moments(self, predictor: Floats) -> tuple[Floats, Floats, Floats]:
        odds = np.exp(-np.abs(predictor))
        smaller = odds / (1 + odds)
        means = np.where(predictor > 0, 1 - smaller, smaller)
        return np.maximum(predictor, 0) + np.log1p(odds), means, smaller * (1 - smaller)


class PoissonLikelihood(CanonicalLikelihood):
    """The log-likelihood omits −Σ log(count!), which no parameter affects."""

    @property
    def is_informative(self) -> bool:
        return not self.is_profiled or bool(self.outcome.any())

    def fit_intercept(self, predictor: Floats, weights: Floats) -> float:
        """Return the intercept. Where there is no event, it fits half of one."""
        total = np.exp(predictor - predictor.max()) @ weights
        return float(np.log((self.outcome @ weights or 0.5) / total) - predictor.max())

    def compute_moments(self, predictor: Floats) -> tuple[Floats, Floats, Floats]:
        means = np.exp(np.minimum(predictor, MAX_PREDICTOR))
        return means, means, means


@dataclass(frozen=True)
class CappedPoissonLikelihood(PoissonLikelihood):
    """The mean stops growing at `max_predictor`, so that the log-likelihood is linear beyond it."""

    max_predictor: float = MAX_PREDICTOR

    def compute_moments(self, predictor: Floats) -> tuple[Floats, Floats, Floats]:
        excess = np.maximum(predictor - self.max_predictor, 0)
        means = np.exp(predictor - excess)
        return means * (1 + excess), means, means * (excess == 0)


class ConditionalBernoulliLikelihood(BernoulliLikelihood):
    """The logistic likelihood given the site's number of events, which has no intercept.

    The probability of that number is a discrete Fourier transform of the rows' characteristic
    functions (Fernández and Williams, 2010), and so are its derivatives.
    """

    def compute_derivatives(
        self,
        design: Floats,
        parameters: Floats,
        weights: Floats | float = 1.0,
        anchor: Anchor = PROFILE,
    ) -> Derivatives:
        """The rows are not independent, so the first weight above ½ applies to all of them."""
        predictor, weight = (
            parameters @ design,
            np.ravel(weights)[np.argmax(np.greater(weights, 0.5))],
        )
        predictor += (intercept := self.fit_intercept(predictor, np.ones_like(predictor)))
        cumulants, means, weights = self.compute_moments(predictor)
        centre = compute_weighted_mean(design, weights)
        design = design - centre[:, None]
        # An odd count avoids the root −1. Aliasing from 10 standard deviations away is negligible.
        size = min(len(means) + 1, 16 + int(10 * np.sqrt(weights.sum()))) | 1
        roots = np.exp(2j * np.pi * np.arange(size) / size)
        factors = 1 + means[:, None] * (roots - 1)
        spectrum = factors.prod(axis=0) / roots ** round(self.outcome.sum())
        total = spectrum.sum().real
        spectrum /= total
        tilted = means[:, None] * roots / factors
        residuals = self.outcome - (tilted @ spectrum).real
        sums = design @ (tilted - means[:, None])
        variances, mean = ((tilted * (1 - tilted)) @ spectrum).real, (sums @ spectrum).real
        information = (design * variances) @ design.T + ((sums * spectrum) @ sums.T).real
        log_likelihood = self._compute_log_densities(predictor, cumulants).sum()
        return Derivatives(
            log_likelihood=weight * (log_likelihood - np.log(total / size)),
            gradient=weight * design @ residuals,
            information=weight * (information - np.outer(mean, mean)),
            intercept=intercept,
            centre=centre,
            weights=weights,
            compute_scores=lambda: design * residuals,
        )
