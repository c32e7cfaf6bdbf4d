"""Newton's method on the sites' summed derivatives."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from orion_core.analysis.inference import ChiSquareTest
from orion_core.analysis.regression.fit import FitStatus, PooledFit
from orion_core.analysis.regression.objective import (
    Iterate,
    Objective,
    find_aliased_columns,
    invert_information,
)
from orion_core.analysis.regression.rounds import Rounds
from orion_core.base.arrays import Floats, Ints
from orion_core.messages.design import LevelTerm
from orion_core.messages.regression import Model, ModelFamily
from orion_core.messages.regression_sums import (
    DerivativesRequest,
    ModelSums,
)

# The squared length, in standard errors, of a final step. That step is applied, so the error of
# the coefficients is far smaller. The covariance is from before it, and accurate to about 0.02%.
TOLERANCE = 1e-3
MAX_ROUNDS = 20
# A quadratic gains half of the Newton decrement. An exponential tail gains 1 − 1/e of it.
_SLOW_GAIN_RATIO = 0.6
# The root mean square change of the predictor. The quadratic model overshoots with a rare outcome.
_MAX_PREDICTOR_STEP = 1.3
_STEEP_RIDGE = 0.25  # a normal prior with a standard deviation of 2
_NEAR_DECREMENT = 2.0  # per parameter
_LONG_STEPS, _SHORT_STEPS = (1.0, 2.5, 6.0), (0.4, 0.1, 0.01)


def evaluate_model(model: Model, coefficients: Floats | None = None) -> Rounds[ModelSums]:
    """Return the totals at `coefficients`, or else at the null model, in one round trip."""
    coefficients = _get_null_parameters(model) if coefficients is None else coefficients
    [total] = yield [DerivativesRequest(model, coefficients)]
    return ModelSums.from_total(model, total)


def run_score_test(model: Model, sums: ModelSums, indices: Ints) -> ChiSquareTest:
    """Test the parameters at `indices`, given the others, from totals at which they are 0."""
    others = np.setdiff1d(np.arange(model.parameter_count), indices)
    statistics, ranks = [], []
    for subset in (others, np.concatenate([others, indices])):
        information = sums.information[np.ix_(subset, subset)]
        is_free = ~find_aliased_columns(information)
        gradient = sums.gradient[subset]
        statistics.append(gradient @ invert_information(information, is_free) @ gradient)
        ranks.append(int(is_free.sum()))
    variance = 1.0
    if model.family is ModelFamily.LINEAR:
        counts = sums.counts
        dof = max(counts.row_count - counts.intercept_count - ranks[0], 1)
        variance = max((-2 * counts.log_likelihood - statistics[0]) / dof, 1e-12)
    return ChiSquareTest(float(statistics[1] - statistics[0]) / variance, ranks[1] - ranks[0])


def fit_model(
    model: Model,
    ridge: Floats | float = 0.0,
    initial: Floats | None = None,
    tolerance: float = TOLERANCE,
    max_rounds: int = MAX_ROUNDS,
) -> Rounds[PooledFit]:
    """Maximise the pooled log-likelihood − ½ Σ ridge × coefficient².

    `ridge` has one entry per design column. In a linear model it is added to XᵀX. A `tolerance` of
    1 suits a model that only predicts, and saves a round trip or two. Levels of an ordinal outcome
    that have no rows are removed from the result's model.
    """
    parameters = _get_null_parameters(model) if initial is None else initial / model.outcome_scale
    [current] = yield from _evaluate_candidates(model, [parameters])
    if isinstance(model.outcome, LevelTerm) and 2 <= np.count_nonzero(
        counts := current.sums.level_counts
    ) < len(counts):
        levels = tuple(level for level, n in zip(model.outcome.levels, counts, strict=True) if n)
        model = replace(model, outcome=replace(model.outcome, levels=levels))
        return (yield from fit_model(model, ridge, None, tolerance, max_rounds - 1))
    objective = Objective(model, ridge, current.sums)
    if not current.sums.counts.cluster_count or current.sums.counts.rejecting_sites:
        return objective.build_fit(current, _explain_failure(current.sums, FitStatus.NO_DATA))

    lengths: Sequence[float] = (1.0,)
    latest, rejection_count = current.sums, 0
    for round_count in range(1, max_rounds + 1):
        step, decrement = objective.compute_step(current)
        is_exact = model.family is ModelFamily.LINEAR and not model.has_sandwich
        variance = objective.estimate_variance(current, decrement)
        if is_exact or decrement < (tolerance + objective.decrement_noise) * variance:
            return objective.build_fit(current, FitStatus.CONVERGED)
        if round_count == max_rounds:
            break
        if model.family is not ModelFamily.LINEAR:
            weight = max(current.sums.counts.weight, 1)
            step *= min(1, _MAX_PREDICTOR_STEP * np.sqrt(weight / decrement))
        step *= _limit_step(model, current.parameters, step * max(lengths)) * max(lengths)
        candidates = [current.parameters + step * length / max(lengths) for length in lengths]
        iterates = yield from _evaluate_candidates(model, candidates)
        gains = np.array([*map(objective.compute_value, iterates)])
        gains -= objective.compute_value(current)
        is_near = decrement < _NEAR_DECREMENT * len(step) * variance
        gains[[not (is_near or objective.is_concave(i.sums)) for i in iterates]] = -np.inf
        latest = iterates[0].sums
        # One rejection may be an overshoot. After more, the optimum is probably too steep.
        rejection_count += bool(latest.counts.rejecting_sites)
        if (
            latest.counts.rejecting_sites
            and rejection_count > 1
            and current.sums.counts.protected_sites
        ):
            objective.shrink_coefficients(_STEEP_RIDGE * 4 ** (rejection_count - 2))
            current, lengths = iterates[gains.argmax()] if gains.max() > 0 else current, (1.0,)
            continue
        noise = objective.estimate_value_noise(current.sums) + 1e-6
        if gains.max() < -noise:
            lengths = [min(lengths) * factor for factor in _SHORT_STEPS]
            continue
        is_slow = lengths[0] == 1 and gains[0] - noise > _SLOW_GAIN_RATIO * decrement
        current, lengths = iterates[gains.argmax()], _LONG_STEPS if is_slow else (1.0,)
        if is_near:
            objective.raise_floor(current.sums)
    status = FitStatus.TOO_STEEP if latest.counts.rejecting_sites else FitStatus.NOT_CONVERGED
    return objective.build_fit(current, status)


def _get_null_parameters(model: Model) -> Floats:
    """Return zero coefficients, and the thresholds of equally frequent levels."""
    parameters, ranks = np.zeros(model.parameter_count), np.arange(1, model.level_count)
    log_odds = np.log(ranks / (model.level_count - ranks))
    parameters[model.threshold_indices] = log_odds[1:] - log_odds[:1]
    return parameters


def _evaluate_candidates(model: Model, candidates: Sequence[Floats]) -> Rounds[list[Iterate]]:
    totals = yield [DerivativesRequest(model, c * model.outcome_scale) for c in candidates]
    pairs = zip(candidates, totals, strict=True)
    return [Iterate(candidate, ModelSums.from_total(model, total)) for candidate, total in pairs]


def _explain_failure(sums: ModelSums, default: FitStatus) -> FitStatus:
    if sums.counts.rejecting_sites:
        return FitStatus.TOO_STEEP
    return FitStatus.WITHHELD if sums.counts.withholding_sites else default


def _limit_step(model: Model, parameters: Floats, step: Floats) -> float:
    """Return the fraction of `step` that leaves each gap between thresholds a tenth of its size."""
    gaps, changes = (np.diff(x[model.threshold_indices], prepend=0) for x in (parameters, step))
    return float(0.9 / np.max(-changes / gaps, initial=0.9))
