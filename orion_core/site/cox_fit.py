"""Cox fits of a censored variable on one site's rows, which its scores and tests share."""

from typing import NamedTuple, Self

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.site.regression.cox import CoxLikelihood
from orion_core.site.regression.likelihoods import Derivatives

RIDGE = 0.02  # keeps the coefficients finite when a term separates the events from the other rows
MAX_NEWTON_STEPS = 25
CONVERGENCE_GAIN = 0.2  # in nats. A step with a smaller predicted gain is not evaluated
MAX_PREDICTOR_STEP = 10.0  # the largest change in the log hazard ratio of two rows in one step


class CoxFit(NamedTuple):
    """A ridge fit of `design` (terms, rows), with the site's baseline hazard profiled out."""

    likelihood: CoxLikelihood
    design: Floats
    coefficients: Floats
    derivatives: Derivatives  # at `coefficients`
    log_likelihood: float  # at the maximum, in nats

    @classmethod
    def from_design(
        cls, likelihood: CoxLikelihood, design: Floats, start: Floats | None = None
    ) -> Self:
        """Run Newton's method with step halving, from the coefficients `start` or from zero."""
        step = np.zeros(len(design))
        coefficients = step if start is None else start
        derivatives = likelihood.compute_derivatives(design, coefficients)
        value, gain = _penalise_likelihood(derivatives, coefficients), 0.0
        for _ in range(MAX_NEWTON_STEPS):
            if not step.any():
                gradient = derivatives.gradient - RIDGE * coefficients
                step = np.linalg.solve(_add_ridge(derivatives.information), gradient)
                if (gain := float(gradient @ step) / 2) < CONVERGENCE_GAIN:
                    break
                step = limit_step(step, design)
            trial, gain = likelihood.compute_derivatives(design, coefficients + step), 0.0
            if (trial_value := _penalise_likelihood(trial, coefficients + step)) < value:
                step /= 2
            else:
                coefficients, derivatives, value = coefficients + step, trial, trial_value
                step = np.zeros_like(step)
        return cls(likelihood, design, coefficients, derivatives, value + gain)

    @property
    def wald_statistics(self) -> Floats:
        covariance = np.linalg.inv(_add_ridge(self.derivatives.information))
        return np.asarray(self.coefficients**2 / covariance.diagonal())

    def compute_efficient_scores(self, tested: Floats) -> EfficientScores:
        """Return the scores of adding `tested` (terms, rows), adjusted for the fitted terms."""
        count, coefficients = len(self.design), np.append(self.coefficients, np.zeros(len(tested)))
        joint = self.likelihood.compute_derivatives(np.vstack([self.design, tested]), coefficients)
        information = joint.information
        slopes = np.linalg.lstsq(information[:count, :count], information[:count, count:], 1e-9)[0]
        return EfficientScores(joint, np.hstack([-slopes.T, np.eye(len(tested))]))


class EfficientScores(NamedTuple):
    """The `joint` derivatives of all terms, and the `projection` (tested terms, all terms)."""

    joint: Derivatives
    projection: Floats

    @property
    def totals(self) -> Floats:
        return self.projection @ self.joint.gradient

    @property
    def covariance(self) -> Floats:
        """The covariance of `totals` under the fitted model, given the risk sets."""
        return self.projection @ self.joint.information @ self.projection.T

    @property
    def empirical_covariance(self) -> Floats:
        """The sum of the rows' outer products (Lin and Wei, 1989)."""
        scores = self.projection @ self.joint.compute_scores()
        return scores @ scores.T


def limit_step(step: Floats, design: Floats) -> Floats:
    """Shorten a step in the coefficients of `design` to MAX_PREDICTOR_STEP."""
    return step / max(1.0, float(np.ptp(step @ design)) / MAX_PREDICTOR_STEP)


def _add_ridge(information: Floats) -> Floats:
    return information + RIDGE * np.eye(len(information))


def _penalise_likelihood(derivatives: Derivatives, coefficients: Floats) -> float:
    return derivatives.log_likelihood - RIDGE * float(coefficients @ coefficients) / 2
