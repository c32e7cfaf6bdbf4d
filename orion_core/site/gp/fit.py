"""Optimisation of a Gaussian process's length scales and signal-to-noise ratio (SNR)."""

from dataclasses import dataclass

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.site.gp.models import ExactGaussianProcess, GaussianProcess, LowRankGaussianProcess

MAX_EXACT_ROWS, MAX_RANK = 300, 512
# The log-likelihood per 1,000 rows that the low rank and early stopping may each lose, in nats.
TOLERANCE = 0.2
MAX_TRACE_PENALTY = 10.0
# Most steps use only this many leading rows, and at least MIN_ROWS_PER_CAUSE for each cause.
SUBSAMPLE_SIZES, MIN_ROWS_PER_CAUSE = (160, 2048), 30
# On a subsample, a prior at the initial values prevents a weak cause from being dropped for good.
SUBSAMPLE_PRIOR_PRECISION = 0.3
MAX_TRUST_RADIUS, MAX_STEPS = 2.0, 25
FINAL_STEP_TOLERANCES = 4


@dataclass(frozen=True)
class HyperparameterBounds:
    snr: tuple[float, float] = (1e-6, 1e7)
    length_scale: tuple[float, float] = (0.05, 3e3)


@dataclass(frozen=True)
class GaussianProcessFit:
    model: GaussianProcess
    snr: float
    length_scales: Floats  # one per column of the inputs

    def predict(self, inputs: Floats) -> tuple[Floats, Floats]:
        """Return the predictive mean (rows, outputs) and standard deviation (rows,)."""
        return self.model.predict(inputs / self.length_scales)


def fit_gaussian_process(
    inputs: Floats, groups: Ints, targets: Floats, bounds: HyperparameterBounds | None = None
) -> GaussianProcessFit:
    """Maximise the marginal likelihood of standardised data whose rows are in random order.

    `groups` holds the cause index of each column of `inputs`. A group shares one length scale.
    """
    if len(groups) == 0:
        null_model = LowRankGaussianProcess(inputs, targets, 1e-12, 1, 1.0)
        return GaussianProcessFit(null_model, 0.0, np.empty(0))
    bounds, group_count = bounds or HyperparameterBounds(), int(groups.max()) + 1
    initial = np.log([min(5.0, bounds.snr[1]), *[1.2 * np.sqrt(group_count)] * group_count])
    parameters = initial
    log_bounds = np.log([bounds.snr] + [bounds.length_scale] * group_count).T
    for size in SUBSAMPLE_SIZES:
        size = max(size, MIN_ROWS_PER_CAUSE * group_count)
        if len(inputs) > 1.5 * size:
            subsample = inputs[:size], groups, targets[:size]
            optimiser = _NewtonOptimiser(*subsample, log_bounds, initial, SUBSAMPLE_PRIOR_PRECISION)
            parameters, _ = optimiser.maximise_posterior(parameters)
    optimiser = _NewtonOptimiser(inputs, groups, targets, log_bounds, initial, 0.0)
    return optimiser.maximise_posterior(parameters)[1]


@dataclass
class _NewtonOptimiser:
    """A trust-region Newton method on the log SNR and each cause's log length scale."""

    inputs: Floats
    groups: Ints
    targets: Floats
    log_bounds: Floats  # (2, parameters)
    prior_mean: Floats
    prior_precision: float

    def __post_init__(self) -> None:
        self._tolerance = TOLERANCE * max(1.0, len(self.inputs) / 1000)
        self._is_exact = len(self.inputs) <= MAX_EXACT_ROWS
        self._jacobian = np.eye(len(self.prior_mean))[np.append(0, self.groups + 1)]

    def maximise_posterior(self, parameters: Floats) -> tuple[Floats, GaussianProcessFit]:
        fit, objective = self._evaluate_posterior(parameters)
        gradient, information = self._compute_derivatives(parameters, fit.model)
        trust_radius = MAX_TRUST_RADIUS
        for _ in range(MAX_STEPS):
            step = self._compute_step(parameters, gradient, information, trust_radius)
            predicted_gain = float(gradient @ step - step @ information @ step / 2)
            if predicted_gain < self._tolerance:
                break
            trial, trial_objective = self._evaluate_posterior(parameters + step)
            if trial_objective <= objective:
                trust_radius = np.abs(step).max() / 3
                continue
            gain = trial_objective - objective
            parameters, fit, objective = parameters + step, trial, trial_objective
            # After a small step with the predicted gain, another gradient is not worth its cost.
            if max(predicted_gain, gain) < FINAL_STEP_TOLERANCES * self._tolerance:
                break
            gradient, information = self._compute_derivatives(parameters, fit.model)
            trust_radius = min(2 * trust_radius, MAX_TRUST_RADIUS)
        return parameters, fit

    def _evaluate_posterior(self, parameters: Floats) -> tuple[GaussianProcessFit, float]:
        snr, length_scales = float(np.exp(parameters[0])), np.exp(parameters[1:])[self.groups]
        model = self._build_model(self.inputs / length_scales, snr)
        penalty = self.prior_precision * ((parameters - self.prior_mean) ** 2).sum() / 2
        return GaussianProcessFit(model, snr, length_scales), model.log_likelihood - penalty

    def _build_model(self, points: Floats, snr: float) -> GaussianProcess:
        if not self._is_exact:
            model = LowRankGaussianProcess(points, self.targets, snr, MAX_RANK, self._tolerance)
            # Many causes need a rank near the row count, where the exact model is no slower.
            if model.trace_penalty < MAX_TRACE_PENALTY or len(points) > 2.5 * MAX_RANK:
                return model
            self._is_exact = True
        return ExactGaussianProcess(points, self.targets, snr)

    def _compute_derivatives(
        self, parameters: Floats, model: GaussianProcess
    ) -> tuple[Floats, Floats]:
        gradient = model.compute_gradient() @ self._jacobian
        gradient -= self.prior_precision * (parameters - self.prior_mean)
        information = self._jacobian.T @ model.compute_information() @ self._jacobian
        return gradient, information + self.prior_precision * np.eye(len(parameters))

    def _compute_step(
        self, parameters: Floats, gradient: Floats, information: Floats, trust_radius: float
    ) -> Floats:
        """Return the least damped Newton step within `trust_radius`, clipped to the bounds."""
        (lower, upper), step, damping = self.log_bounds, np.zeros(len(parameters)), 1e-3
        free = np.where(gradient > 0, parameters < upper, parameters > lower)
        values, vectors = np.linalg.eigh(information[np.ix_(free, free)])
        while True:
            step[free] = vectors @ (gradient[free] @ vectors / (np.maximum(values, 0) + damping))
            if np.abs(step).max() <= trust_radius:
                return np.asarray(np.clip(parameters + step, lower, upper) - parameters)
            damping *= 2
