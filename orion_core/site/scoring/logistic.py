"""Logistic code lengths for a discrete child, on the terms that MARS selected.

P(level k | row) ∝ frequency_k × exp(Σ coefficient × term(row) × score_k). With two levels this is
logistic regression. With ordinal levels scored by their values, it covers counts and rounded
Gaussians. With one indicator per level it is the multinomial model.
"""

import math
from typing import NamedTuple

import numpy as np

from orion_core.base.arrays import Floats, Floats32, Ints, Record
from orion_core.base.jit import compile_helper, compile_kernel
from orion_core.site.mars import stepwise, vectors
from orion_core.site.mars.basis import MarsBasis
from orion_core.site.mars.stepwise import MAX_TERMS, MODEL_DTYPE, NO_FACTOR, sum_term_costs
from orion_core.site.scoring.likelihood import LogisticState, evaluate_loss, initialise_intercepts

MAX_NEWTON_STEPS = 25
# Thresholds on a step's predicted gain, in nats. Below the first, the step is accepted without
# evaluation. Below the second, terms are pruned and each Hessian is used for two steps.
CONVERGENCE_GAIN, PRUNING_GAIN = 0.2, 5.0
# The Hessian vanishes when a rare level is almost ruled out, and Newton steps diverge. So a step
# may at most double a term's log odds and add this much.
TRUST_RADIUS = 4.0
RIDGE = 0.02  # keeps the coefficients finite when a term separates the levels
DAMPING_GROWTH, MAX_DAMPING = 10.0, 1e12
# With this as its row count and its sum of squares, a stepwise model's gains are Wald statistics.
_WALD_SCALE = 1e7


class _ResponseScores(NamedTuple):
    by_level: Floats  # (responses, levels)
    by_row: Floats32  # (responses, rows)


class LogisticFits(NamedTuple):
    """The results of a batch, with one item per family."""

    model_bits: Floats
    residual_bits: Floats
    active_mask: Ints


class LogisticFitter:
    """Fits families of one child. `scores` has shape (responses, levels)."""

    def __init__(self, basis: MarsBasis, level_indices: Ints, scores: Floats) -> None:
        counts = np.bincount(level_indices, minlength=scores.shape[1])
        frequencies = np.maximum(counts, 1e-9) / max(len(level_indices), 1)
        self._basis, self._null_bits = basis, -counts @ np.log2(frequencies)
        self._state = LogisticState.from_counts(level_indices, counts, frequencies)
        # Centring improves the conditioning, but would make indicators dense and slow. With two
        # levels, all terms share the intercept's scores.
        self._score_ranges = np.ones((len(scores), 1))
        if len(counts) == 2:
            self._score_ranges, scores = np.diff(scores), np.eye(2)[[1] * len(scores)]
        elif len(scores) <= 2:
            scores = scores - (scores @ frequencies)[:, None]
        by_row = scores.astype(np.float32).take(level_indices, axis=1)
        self._scores = _ResponseScores(np.array(scores), by_row)
        self._models = np.zeros(1, dtype=MODEL_DTYPE)

    def fit_families(self, terms: Record, fixed_counts: Ints) -> LogisticFits:
        """Fit `terms` (families, responses, terms), starting from their coefficients.

        The first `fixed_counts[family, response]` terms are never pruned.
        """
        count, terms, fixed_counts = len(terms), np.array(terms), np.array(fixed_counts)
        fits = LogisticFits(np.zeros(count), np.full(count, self._null_bits), np.zeros(count, int))
        terms["coefficient"] *= self._score_ranges
        _fit_batch(self._basis, self._state, self._scores, terms, fixed_counts, self._models, fits)
        return fits

    @property
    def probabilities(self) -> Floats:
        """The fitted probabilities (levels, rows) of the last family that had any terms."""
        return self._state.probabilities.astype(float)

    @property
    def design_matrix(self) -> Floats:
        """A constant and the terms of the last family, with shape (terms, rows)."""
        model, (level_count, row_count) = self._models[0], self._state.probabilities.shape
        kept = model["column_index"][level_count - 1 : model["term_count"]]
        return np.vstack([np.ones(row_count), self._state.columns[kept]])


@compile_kernel
def _fit_batch(
    basis: MarsBasis,
    state: LogisticState,
    scores: _ResponseScores,
    terms: Record,
    fixed_counts: Ints,
    models: Record,
    fits: LogisticFits,
) -> None:
    """Update `fits`, which initially holds the code lengths without parents."""
    model, (response_count, level_count) = models[0], scores.by_level.shape
    intercept_count = level_count - 1
    for k in range(len(terms)):
        for f in range(intercept_count):
            model.column_index[f], model.cost[f], model.parent_mask[f] = f, 0.0, 0
        model.term_count = intercept_count
        for r in range(response_count):
            _add_features(basis, state, model, terms[k, r, : fixed_counts[k, r]], scores, r)
        model.fixed_count = model.term_count
        for r in range(response_count):
            _add_features(basis, state, model, terms[k, r, fixed_counts[k, r] :], scores, r)
        if model.term_count > intercept_count:
            initialise_intercepts(state, model.column_index[intercept_count : model.term_count])
            result = _minimise_code_length(state, model, fits.residual_bits[k])
            fits.model_bits[k], fits.residual_bits[k], fits.active_mask[k] = result


@compile_helper
def _add_features(
    basis: MarsBasis,
    state: LogisticState,
    model: Record,
    terms: Record,
    scores: _ResponseScores,
    response: int,
) -> None:
    level_scores, factors = scores.by_level[response], basis.factors
    for term in terms:
        new = model.term_count
        if term.first_factor == NO_FACTOR or new == MAX_TERMS:
            continue
        column = state.columns[new]
        vectors.write_factor(basis.features, factors[term.first_factor], column)
        if term.second_factor != NO_FACTOR:
            vectors.multiply_factor(basis.features, factors[term.second_factor], column, column)
        vectors.subtract_mean(column)
        for level in range(len(level_scores)):
            state.scores[new, level] = level_scores[level]
        state.magnitudes[new] = vectors.find_max_abs(column) * vectors.find_max_abs(level_scores)
        state.observed_sums[new] = vectors.compute_dot(column, scores.by_row[response])
        state.coefficients[new], model.column_index[new] = term.coefficient, new
        model.cost[new], model.parent_mask[new] = term.cost, term.parent_mask
        model.term_count += 1


@compile_helper
def _minimise_code_length(
    state: LogisticState, model: Record, null_bits: float
) -> tuple[float, float, int]:
    """Run Newton's method with pruning, and return the LogisticFits fields of the best iterate.

    That iterate may precede a pruning, because the Wald statistic collapses for a term that rules
    out a level (the Hauck–Donner effect).
    """
    model_bits, residual_bits, active_mask = sum_term_costs(model), null_bits, 0
    current, accepted = state.coefficients, state.accepted
    vectors.fill_vector(accepted, 0.0)
    best_loss, needs_hessian = null_bits * math.log(2), True
    for _ in range(MAX_NEWTON_STEPS):
        features = model.column_index[: model.term_count]
        loss = null_bits * math.log(2) + evaluate_loss(state, features, needs_hessian)
        if loss > best_loss + CONVERGENCE_GAIN:
            needs_hessian = True
            for f in features:
                current[f] = (current[f] + accepted[f]) / 2
            continue
        best_loss, gain = loss, _solve_newton_step(state, model, features)
        has_converged = gain < CONVERGENCE_GAIN
        bits = (loss - gain * has_converged) / math.log(2)
        if sum_term_costs(model) + bits < model_bits + residual_bits:
            model_bits, residual_bits = sum_term_costs(model), bits
            active_mask = stepwise.find_active_parents(model)
        if gain < PRUNING_GAIN:
            stepwise.prune_terms(model)
            needs_hessian = not needs_hessian
        else:
            _limit_step(state, model)
            needs_hessian = True
        if model.term_count < len(features):
            best_loss = 1e30
        elif has_converged:
            break
        for t in range(model.term_count):
            f = model.column_index[t]
            accepted[f], current[f] = current[f], model.coefficient[t]
    return model_bits, residual_bits, active_mask


@compile_helper
def _limit_step(state: LogisticState, model: Record) -> None:
    """Shrink each coefficient's step to the trust region, starting with the largest excess."""
    for _ in range(model.term_count):
        worst, max_ratio, step = -1, 1.1, 0.0
        for t, f in enumerate(model.column_index[: model.term_count]):
            current, size = state.coefficients[f], state.magnitudes[f]
            change = model.coefficient[t] - current
            ratio = abs(change) * size / (TRUST_RADIUS + abs(current) * size)
            if ratio > max_ratio:
                worst, max_ratio, step = t, ratio, change
        if worst < 0:
            return
        stepwise.shrink_coefficient(model, worst, step, 1 - 1 / max_ratio)


@compile_helper
def _solve_newton_step(state: LogisticState, model: Record, features: Ints) -> float:
    """Rebuild `model` as the least squares for the next step. Return its predicted gain in nats.

    The Hessian is summed in single precision, so it can be indefinite when terms separate the
    levels. The step is then damped (Levenberg, 1944) until the system is positive definite.
    """
    current, damping, gain = state.coefficients, 0.0, 0.0
    while not _factorise_hessian(state, model, features, damping):
        damping = DAMPING_GROWTH * damping + RIDGE
    for t, f in enumerate(features):
        gain += (state.gradient[f] - RIDGE * current[f]) * (model.coefficient[t] - current[f]) / 2
    return gain


@compile_helper
def _factorise_hessian(state: LogisticState, model: Record, features: Ints, damping: float) -> bool:
    """Reset `model` to `features`, with `damping` added to the Hessian's diagonal.

    Return False at the first pivot that shows the Hessian to be indefinite. In exact arithmetic,
    no pivot is below RIDGE + `damping`.
    """
    hessian, current = state.hessian, state.coefficients
    model.row_count = model.tss = model.rss = _WALD_SCALE
    model.term_count = model.candidate_count = 0
    for t, f in enumerate(features):
        cross = state.gradient[f] + damping * current[f]
        for u, g in enumerate(features):
            inner_product = hessian[f, g] + hessian[g, f] * (f != g)
            cross += inner_product * current[g]
            if u < t:
                model.inner_products[u] = inner_product
                cross -= inner_product * model.coefficient[u]
        pivot = stepwise.orthogonalise_term(model, hessian[f, f] + RIDGE + damping)
        if pivot < (RIDGE + damping) / 2 and damping < MAX_DAMPING:
            return False
        stepwise.add_term(model, pivot, cross)
    return True
