"""The log-likelihood of a logistic model, with its gradient and Hessian, summed over the rows."""

from typing import NamedTuple, Self

import numpy as np
from numpy import float32, int32

from orion_core.base.arrays import Floats, Floats32, Ints
from orion_core.base.jit import compile_helper
from orion_core.site.mars.residuals import sum_log2
from orion_core.site.mars.stepwise import MAX_TERMS
from orion_core.site.mars.vectors import ZERO, add_scaled, compute_dot, fill_vector, sum_vector

BLOCK_ROWS = 1024  # so that a block of every term fits in the CPU cache
LN_2 = np.log(2)


class LogisticState(NamedTuple):
    """The buffers of a fit. Feature f is columns[f], over rows, times scores[f], over levels.

    Features with equal scores form a group, which shares all per-level computation.
    """

    log_frequencies: Floats  # (levels,)
    mean_weights: Floats32  # (levels, rows): each level's indicator divided by its count
    columns: Floats32  # (features, rows)
    scores: Floats  # (features, levels)
    observed_sums: Floats  # (features,): the sufficient statistics
    magnitudes: Floats  # (features,): the largest absolute log odds for a coefficient of 1
    coefficients: Floats  # (features,)
    accepted: Floats  # (features,): the last coefficients that decreased the loss
    gradient: Floats  # (features,), of the log-likelihood
    hessian: Floats  # (features, features), of the loss. Each pair is in only one triangle
    probabilities: Floats32  # (levels, rows)
    members: Ints  # (features,): those in the model, ordered by group
    offsets: Ints  # group g has members[offsets[g] : offsets[g + 1]]
    expected_scores: Floats32  # (groups, BLOCK_ROWS)
    scratch: Floats32  # (2, BLOCK_ROWS)

    @classmethod
    def from_counts(cls, level_indices: Ints, counts: Ints, frequencies: Floats) -> Self:
        """Return the null model, in which feature k − 1 is the intercept of level k."""
        row_count, last = len(level_indices), len(counts) - 1
        weights = np.diag(1 / np.maximum(frequencies * row_count, 1)).astype(float32)
        columns, scores = np.empty((MAX_TERMS, row_count), float32), np.zeros((MAX_TERMS, last + 1))
        sums, magnitudes, coefficients, accepted, gradient = np.ones((5, MAX_TERMS))
        columns[:last], scores[:last], sums[:last] = 1, np.eye(last + 1)[1:], counts[1:]
        hessian = np.empty((MAX_TERMS, MAX_TERMS))
        members, offsets = np.zeros((2, MAX_TERMS + 1), np.int64)
        per_feature = columns, scores, sums, magnitudes, coefficients, accepted, gradient, hessian
        probabilities = frequencies.astype(float32)[:, None].repeat(row_count, axis=1)
        expected, scratch = (np.empty((count, BLOCK_ROWS), float32) for count in (MAX_TERMS, 2))
        buffers = probabilities, members, offsets, expected, scratch
        return cls(np.log(frequencies), weights.take(level_indices, axis=1), *per_feature, *buffers)


@compile_helper
def evaluate_loss(state: LogisticState, features: Ints, with_hessian: bool) -> float:
    """Update the probabilities and derivatives. Return the loss over the null model, in nats."""
    group_count, row_count, loss = _group_features(state, features), state.columns.shape[1], 0.0
    for f in features:
        loss -= state.coefficients[f] * state.observed_sums[f]
        state.gradient[f] = state.observed_sums[f]
        if with_hessian:
            fill_vector(state.hessian[f], 0.0)
    for start in range(0, row_count, BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, row_count)
        for level in range(len(state.probabilities)):
            fill_vector(state.probabilities[level, start:stop], state.log_frequencies[level])
        _add_log_odds(state, group_count, start, stop)
        loss += _apply_softmax(state, start, stop)
        for group in range(group_count):
            _update_gradient(state, group, start, stop)
            for other in range((group + 1) * with_hessian):
                _update_hessian(state, group, other, start, stop)
    return loss


@compile_helper
def initialise_intercepts(state: LogisticState, features: Ints) -> None:
    """Set the intercepts from the coefficients of `features`, as in Fisher's discriminant.

    Midway between a level's rows and the modal level's, their odds are then the marginal odds.
    """
    group_count = _group_features(state, features)
    level_count, row_count = state.probabilities.shape
    intercepts, log_odds, weights, mode = state.accepted, state.probabilities, state.mean_weights, 0
    for level in range(level_count):
        intercepts[level] = 0.0
        fill_vector(log_odds[level], 0.0)
        if state.log_frequencies[level] > state.log_frequencies[mode]:
            mode = level
    for start in range(0, row_count, BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, row_count)
        _add_log_odds(state, group_count, start, stop)
        for level in range(level_count):
            if level != mode:
                contrast = log_odds[level, start:stop]
                add_scaled(-1.0, log_odds[mode, start:stop], contrast)
                intercepts[level] -= compute_dot(weights[level, start:stop], contrast) / 2
                intercepts[level] -= compute_dot(weights[mode, start:stop], contrast) / 2
    for level in range(1, level_count):
        state.coefficients[level - 1] = intercepts[level] - intercepts[0]


@compile_helper
def _group_features(state: LogisticState, features: Ints) -> int:
    """Set `state.members` and `state.offsets`, and return the number of groups."""
    members = state.members
    for t in range(len(features)):
        members[t] = features[t]
    group_count = assigned = 0
    while assigned < len(features):
        group_scores = state.scores[members[assigned]]
        for m in range(assigned, len(features)):
            is_equal = True
            for level in range(len(group_scores)):
                is_equal &= state.scores[members[m], level] == group_scores[level]
            if is_equal:
                members[assigned], members[m] = members[m], members[assigned]
                assigned += 1
        group_count += 1
        state.offsets[group_count] = assigned
    return group_count


@compile_helper
def _get_slice(state: LogisticState, group: int) -> slice:
    return slice(state.offsets[group], state.offsets[group + 1])


@compile_helper
def _add_log_odds(state: LogisticState, group_count: int, start: int, stop: int) -> None:
    """Add the linear predictors to `state.probabilities`, which temporarily holds log odds."""
    log_odds, predictor = state.probabilities, state.scratch[0, : stop - start]
    for group in range(group_count):
        members = state.members[_get_slice(state, group)]
        fill_vector(predictor, 0.0)
        for f in members:
            add_scaled(state.coefficients[f], state.columns[f, start:stop], predictor)
        for level in range(len(log_odds)):
            add_scaled(state.scores[members[0], level], predictor, log_odds[level, start:stop])


@compile_helper
def _apply_softmax(state: LogisticState, start: int, stop: int) -> float:
    """Convert log odds to probabilities in place, and return the sum of the rows' log-sum-exp."""
    maximum, total = state.scratch[0, : stop - start], state.scratch[1, : stop - start]
    fill_vector(maximum, -1e30)
    fill_vector(total, 0.0)
    for level in range(len(state.probabilities)):
        odds = state.probabilities[level, start:stop]
        for i in range(len(maximum)):
            maximum[i] = max(maximum[i], odds[i])
    for level in range(len(state.probabilities)):
        odds = state.probabilities[level, start:stop]
        for i in range(len(maximum)):
            odds[i] = _approximate_exp(odds[i] - maximum[i])
            total[i] += odds[i]
    nats = sum_vector(maximum) + LN_2 * sum_log2(total)
    for i in range(len(total)):
        total[i] = float32(1) / total[i]
    for level in range(len(state.probabilities)):
        odds = state.probabilities[level, start:stop]
        for i in range(len(total)):
            odds[i] *= total[i]
    return float(nats)


@compile_helper
def _approximate_exp(x: float32) -> float32:
    """Return eˣ for x ≤ 0, as 2ᵏ eʳ with |r| ≤ ½ ln 2. Unlike math.exp, this vectorises."""
    x, one = max(x, float32(-20)), float32(1)  # clipped, as subnormal products would be slow
    k = np.rint(x * float32(1 / LN_2))
    r = x - k * float32(LN_2)
    series = float32(1 / 24) + r * (float32(1 / 120) + r * float32(1 / 720))
    series = one + r * (one + r * (float32(1 / 2) + r * (float32(1 / 6) + r * series)))
    return float32(series * int32(int32(k + float32(127)) << 23).view(float32))


@compile_helper
def _update_gradient(state: LogisticState, group: int, start: int, stop: int) -> None:
    members = state.members[_get_slice(state, group)]
    mean = state.expected_scores[group, : stop - start]
    fill_vector(mean, 0.0)
    for level in range(len(state.probabilities)):
        add_scaled(state.scores[members[0], level], state.probabilities[level, start:stop], mean)
    for f in members:
        state.gradient[f] -= compute_dot(mean, state.columns[f, start:stop])


@compile_helper
def _update_hessian(state: LogisticState, group: int, other: int, start: int, stop: int) -> None:
    """Add Σ column × column × the scores' covariance, for each pair of features of two groups."""
    covariance, weighted = state.scratch[0, : stop - start], state.scratch[1, : stop - start]
    inner, outer = state.members[_get_slice(state, group)], state.members[_get_slice(state, other)]
    if len(outer) > len(inner):
        inner, outer = outer, inner
    left, right = state.expected_scores[group], state.expected_scores[other]
    for i in range(len(covariance)):
        covariance[i] = -left[i] * right[i]
    for level in range(len(state.probabilities)):
        product = state.scores[inner[0], level] * state.scores[outer[0], level]
        add_scaled(product, state.probabilities[level, start:stop], covariance)
    for m, f in enumerate(outer):
        column = state.columns[f, start:stop]
        for i in range(len(column)):
            weighted[i] = column[i] * covariance[i]
        _add_dots(state.columns, inner[m * (group == other) :], start, weighted, state.hessian[f])


@compile_helper
def _add_dots(columns: Floats32, features: Ints, start: int, vector: Floats32, out: Floats) -> None:
    """Add `vector` · columns[f, start:] to out[f]. Four features share each pass."""
    stop, unrolled_count = start + len(vector), len(features) // 4 * 4
    for m in range(0, unrolled_count, 4):
        e, f, g, h = features[m], features[m + 1], features[m + 2], features[m + 3]
        w, x = columns[e, start:stop], columns[f, start:stop]
        y, z = columns[g, start:stop], columns[h, start:stop]
        s0 = s1 = s2 = s3 = ZERO
        for i in range(len(vector)):
            s0 += vector[i] * w[i]
            s1 += vector[i] * x[i]
            s2 += vector[i] * y[i]
            s3 += vector[i] * z[i]
        out[e], out[f], out[g], out[h] = out[e] + s0, out[f] + s1, out[g] + s2, out[h] + s3
    for f in features[unrolled_count:]:
        out[f] += compute_dot(vector, columns[f, start:stop])
