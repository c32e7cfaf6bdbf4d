"""The marginal likelihood of a binary or categorical outcome, by the Laplace approximation.

A Gaussian likelihood on the indicators finds good length scales cheaply. It cannot compare sets of
causes, because it gains many bits from any fluctuation that fits a single rare event.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import expit, logit

from orion_core.base.arrays import Floats
from orion_core.site.counts.sparse import flag_sparse
from orion_core.site.gp.columns import encode_one_hot, stack_inputs, standardise_columns
from orion_core.site.gp.fit import HyperparameterBounds, fit_gaussian_process
from orion_core.site.gp.kernel import NystromFactor, invert_cholesky

INTERCEPT_PRIOR_STD, MAIN_EFFECT_PRIOR_STD = 3.0, 1.5  # of log odds
# Log odds are smoother than risks and grow faster near 0 and 1, so larger values are tried too.
AMPLITUDE_MULTIPLIERS, LENGTH_SCALE_MULTIPLIERS = (1.0, 2.5, 6.0, 16.0), (1.0, 2.0, 4.0)
SMOOTH_BOUNDS = HyperparameterBounds(snr=(1e-6, 2.0), length_scale=(0.7, 3e3))
MAX_FACTOR_VALUES = 3  # with more, an ordered cause is smoothed over its values
MAX_RANK, TRACE_TOLERANCE, MAX_NEWTON_STEPS = 256, 0.1, 30


def compute_categorical_likelihood(
    causes: Sequence[Floats], levels: Floats, min_count: int = 0
) -> float:
    """Return the log-likelihood of the level indices under a continuation-ratio model.

    A kernel would fit every cell of the discrete `causes`. So with a `min_count`, as under
    disclosure control, those have only main effects, and none that rests on a sparse cell.
    """
    one_hot, smooth, factors = encode_one_hot(levels), [], []
    for cause in causes:
        if min_count and len(np.unique(cause[:, 0])) <= MAX_FACTOR_VALUES:
            factors.append(cause if cause.shape[1] > 1 else encode_one_hot(cause[:, 0]))
        else:
            smooth.append(cause)
    inputs, groups = stack_inputs(smooth, len(levels))
    fit = fit_gaussian_process(inputs, groups, standardise_columns(one_hot[:, 1:]), SMOOTH_BOUNDS)
    signal_variance = fit.snr * fit.model.noise_variance
    tolerance = TRACE_TOLERANCE / max(signal_variance, 1e-9)

    def evaluate_multiplier(multiplier: float) -> float:
        points = inputs / (multiplier * fit.length_scales)
        features = NystromFactor.from_points(points, MAX_RANK, tolerance).features
        total, remaining = 0.0, np.ones(len(one_hot), np.bool_)
        for indicator in one_hot.T[:-1]:
            events = indicator[remaining]
            # This converts a change in standardised risk to a change in log odds.
            scaled = multiplier * np.sqrt(signal_variance / events.var()) * features[:, remaining]
            effects = [_build_main_effects(f[remaining], events, min_count) for f in factors]
            designs = (np.vstack([a * scaled, *effects]) for a in AMPLITUDE_MULTIPLIERS)
            total += _find_first_maximum(approximate_evidence(d, events) for d in designs)
            remaining &= indicator == 0
        return total

    return _find_first_maximum(map(evaluate_multiplier, LENGTH_SCALE_MULTIPLIERS))


def _build_main_effects(indicators: Floats, events: Floats, min_count: int) -> Floats:
    """Return centred features (terms, rows). Levels with a sparse cell join the most frequent."""
    outcomes = np.array([events, 1 - events])
    expected = np.outer(outcomes.mean(axis=1), indicators.sum(axis=0))
    is_dense = ~flag_sparse(outcomes @ indicators, expected, min_count).any(axis=0)
    kept = indicators[:, is_dense][:, 1:]
    return np.asarray(MAIN_EFFECT_PRIOR_STD * (kept - kept.mean(axis=0)).T)


def _find_first_maximum(values: Iterable[float]) -> float:
    maximum = -np.inf
    for value in values:
        if value <= maximum:
            break
        maximum = value
    return maximum


def approximate_evidence(features: Floats, events: Floats) -> float:
    """Return ln p(events) if the log odds are `features` (terms, rows) times N(0, 1) weights."""
    features = np.vstack([features, np.full(len(events), INTERCEPT_PRIOR_STD)])
    offset, weights = logit(events.mean()), np.zeros(len(features))

    def evaluate_posterior(weights: Floats) -> float:
        log_odds = offset + weights @ features
        return float(events @ log_odds - np.logaddexp(0, log_odds).sum() - weights @ weights / 2)

    for _ in range(MAX_NEWTON_STEPS):
        risk = expit(offset + weights @ features)
        weighted = features * np.sqrt(risk * (1 - risk))
        inverse_root = invert_cholesky(weighted @ weighted.T + np.eye(len(weights)))
        gradient = features @ (events - risk) - weights
        step = inverse_root.T @ (inverse_root @ gradient)
        if gradient @ step < 1e-3:
            break
        log_posterior = evaluate_posterior(weights)
        while evaluate_posterior(weights + step) < log_posterior:
            step /= 2
        weights = weights + step
    return evaluate_posterior(weights) + float(np.log(np.diag(inverse_root)).sum())
