"""Proposal of product terms by screening the residuals.

Most families have no product, which one pass per pair of parents shows. So no Gram matrix of
products is built, and a product may use any knots. Proposals go into the model's next slot.
"""

import math

from numpy import float32, float64

from orion_core.base.arrays import Floats32, Indices, Record
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT
from orion_core.base.jit import compile_helper
from orion_core.site.mars import vectors
from orion_core.site.mars.basis import CENTRAL_RAMP, LINEAR, MEDIAN_HINGE, MarsBasis
from orion_core.site.mars.forward import Workspace, dot_factors
from orion_core.site.mars.stepwise import NO_FACTOR, RANK_TOLERANCE, TIE_MARGIN
from orion_core.site.mars.vectors import ZERO, multiply_factor, unpack_factor, write_factor

# Added to a hinge's squared norm, so that an almost linear hinge does not get a large gain.
HINGE_RIDGE = 1e-3
# A pair is proposed if its estimated gain is at least this multiple of a coefficient's cost.
MIN_PAIR_GAIN_RATIO = 1.5
# Refinements are selected on this many rows, and then fitted on all rows.
MAX_SCREENING_ROWS = 1024


@compile_helper
def propose_pair(
    basis: MarsBasis, model: Record, parents: Indices, term_cost: float, work: Workspace
) -> bool:
    """Propose the product of two parents that best fits the residual. Return False if none does."""
    # A Gaussian code gains n / (2 ln 2) bits per relative decrease of the RSS.
    min_gain = MIN_PAIR_GAIN_RATIO * term_cost * CHI_SQUARE_PER_BIT * model.rss / model.row_count**2
    best_gain, first, left, right = 0.0, 0, 0, 0
    for i in range(len(parents)):
        for j in range(i):
            if model.rejected_pairs[i] >> j & 1:
                continue
            gain, factor = _screen_pair(basis, parents[i], parents[j], work.residual)
            if gain < 0.5 * min_gain:
                model.rejected_pairs[i] |= 1 << j
            if gain > best_gain:
                best_gain, first, left, right = TIE_MARGIN * gain, factor, i, j
    if best_gain < min_gain:
        return False
    second = _select_cofactor(basis, first, parents[right], work)
    first = _select_cofactor(basis, second, parents[left], work)

    new, observed = model.term_count, basis.observed_fraction
    column = work.columns[model.column_index[new]]
    write_factor(basis.features, basis.factors[first], column)
    multiply_factor(basis.features, basis.factors[second], column, column)
    cost = term_cost + 1 + basis.factors[first].cost + basis.factors[second].cost
    model.cost[new] = cost / (observed[parents[left]] * observed[parents[right]])
    model.first_factor[new], model.second_factor[new] = first, second
    model.parent_mask[new] = 1 << left | 1 << right
    return True


@compile_helper
def _screen_pair(basis: MarsBasis, left: int, right: int, residual: Floats32) -> tuple[float, int]:
    """Estimate a product's RSS decrease per row, and return it with an initial factor of `left`.

    Each variable contributes a ramp and a hinge, since the tails would dominate a linear factor.
    """
    screening, others = basis.screening_factors[left], basis.screening_factors[right]
    ramp, hinge = screening[CENTRAL_RAMP], screening[MEDIAN_HINGE]
    f, g = basis.factors[ramp], basis.factors[hinge]
    p, q = basis.factors[others[CENTRAL_RAMP]], basis.factors[others[MEDIAN_HINGE]]
    fp, fq, gp, gq = _dot_four_products(basis.features, f, g, p, q, residual)
    # Once each hinge is orthogonal to its ramp, the four gains add up as if independent.
    f_norm, p_norm = f.squared_norm + RANK_TOLERANCE, p.squared_norm + RANK_TOLERANCE
    g_slope, q_slope = dot_factors(basis, f, g) / f_norm, dot_factors(basis, p, q) / p_norm
    g_norm = g.squared_norm - g_slope**2 * f_norm + HINGE_RIDGE
    q_norm = q.squared_norm - q_slope**2 * p_norm + HINGE_RIDGE
    gp, gq = gp - g_slope * fp, gq - g_slope * fq
    ramp_gain = (fp**2 / p_norm + (fq - q_slope * fp) ** 2 / q_norm) / f_norm
    hinge_gain = (gp**2 / p_norm + (gq - q_slope * gp) ** 2 / q_norm) / g_norm
    # Hinges absorb most of a product of correlated parents, so the remainder is scaled up.
    unexplained = max(1 - dot_factors(basis, f, p) ** 2 / (f_norm * p_norm), 0.25)
    return (ramp_gain + hinge_gain) / unexplained**2, ramp if ramp_gain > hinge_gain else hinge


@compile_helper
def _dot_four_products(
    features: Floats32, f: Record, g: Record, p: Record, q: Record, residual: Floats32
) -> tuple[float, float, float, float]:
    """Return `residual` · (fp, fq, gp, gq). Only `f` and `p` may have an upper bound."""
    fx, (f_lower, f_upper, f_mean) = features[f.feature], unpack_factor(f)
    px, (p_lower, p_upper, p_mean) = features[p.feature], unpack_factor(p)
    gx, (g_lower, _, g_mean) = features[g.feature], unpack_factor(g)
    qx, (q_lower, _, q_mean) = features[q.feature], unpack_factor(q)
    fp = fq = gp = gq = ZERO
    has_ramp = f.minus_index or p.minus_index
    if f.plus_index == g.plus_index and p.plus_index == q.plus_index and not has_ramp:  # binary
        for i in range(len(residual)):
            fp += residual[i] * (fx[i] - f_mean) * (px[i] - p_mean)
        return float64(fp), float64(fp), float64(fp), float64(fp)
    for i in range(len(residual)):
        f_row = residual[i] * (min(max(fx[i], f_lower), f_upper) - f_mean)
        g_row = residual[i] * (max(gx[i], g_lower) - g_mean)
        p_row, q_row = min(max(px[i], p_lower), p_upper) - p_mean, max(qx[i], q_lower) - q_mean
        fp += f_row * p_row
        fq += f_row * q_row
        gp += g_row * p_row
        gq += g_row * q_row
    return float64(fp), float64(fq), float64(gp), float64(gq)


@compile_helper
def _select_cofactor(basis: MarsBasis, factor: int, variable: int, work: Workspace) -> int:
    """Return the factor of `variable` whose product with `factor` best fits the residual."""
    weighted = work.scratch[0]
    multiply_factor(basis.features, basis.factors[factor], work.residual, weighted)
    vectors.subtract_mean(weighted)
    start, stop = int(basis.offsets[variable]), int(basis.offsets[variable + 1])
    vectors.dot_primitives(basis.features, basis.factors[start:stop], weighted, work.dots)
    best, best_gain = start, 0.0
    for f in range(start, stop):
        cofactor = basis.factors[f]
        cross = work.dots[cofactor.plus_index] - work.dots[cofactor.minus_index]
        squared_norm = cofactor.squared_norm + RANK_TOLERANCE
        if cross * cross / squared_norm > best_gain:
            best, best_gain = f, TIE_MARGIN * cross * cross / squared_norm
    return best


@compile_helper
def propose_refinement(
    basis: MarsBasis, model: Record, parents: Indices, term_cost: float, work: Workspace
) -> bool:
    """Propose a current term times a screening factor of any parent. Return False if none fits.

    Refinements smooth the hinges and give interactions of three or more parents. Without them,
    approximation error would attract false parents when the noise is low.
    """
    row_count = min(len(work.residual), MAX_SCREENING_ROWS)
    residual, features = work.residual[:row_count], basis.features
    best_gain, term, factor, parent_index = 0.0, 0, 0, 0
    for t in range(model.term_count):
        column = work.columns[model.column_index[t]]
        if model.second_factor[t] == NO_FACTOR:
            write_factor(features, basis.factors[model.first_factor[t]], column[:row_count])
        for j in range(len(parents)):
            gain, candidate = _screen_refinement(basis, parents[j], column, residual)
            if gain > best_gain:
                best_gain, term, factor, parent_index = TIE_MARGIN * gain, t, candidate, j
    if not best_gain:
        return False

    new, column = model.term_count, work.columns[model.column_index[term]]
    if model.second_factor[term] == NO_FACTOR:
        write_factor(features, basis.factors[model.first_factor[term]], column)
    multiply_factor(features, basis.factors[factor], column, work.columns[model.column_index[new]])
    cost = term_cost + 1 + math.log2(new)
    model.cost[new] = cost / basis.observed_fraction[parents[parent_index]]
    model.first_factor[new] = model.second_factor[new] = factor
    model.parent_mask[new] = model.parent_mask[term] | 1 << parent_index
    return True


@compile_helper
def _screen_refinement(
    basis: MarsBasis, variable: int, column: Floats32, residual: Floats32
) -> tuple[float, int]:
    """Return a lower bound on the RSS decrease of `column` × a factor, and that factor."""
    screening = basis.screening_factors[variable]
    f, g = basis.factors[screening[LINEAR]], basis.factors[screening[MEDIAN_HINGE]]
    fx, gx = basis.features[f.feature], basis.features[g.feature]
    f_mean, (g_lower, _, g_mean) = float32(f.mean), unpack_factor(g)
    f_cross = g_cross = ZERO
    f_norm = g_norm = float32(RANK_TOLERANCE)
    for i in range(len(residual)):
        f_row, g_row = column[i] * (fx[i] - f_mean), column[i] * (max(gx[i], g_lower) - g_mean)
        f_cross += f_row * residual[i]
        g_cross += g_row * residual[i]
        f_norm += f_row * f_row
        g_norm += g_row * g_row
    f_gain, g_gain = float64(f_cross) ** 2 / f_norm, float64(g_cross) ** 2 / g_norm
    if g_gain > TIE_MARGIN * f_gain:
        return g_gain, screening[MEDIAN_HINGE]
    return f_gain, screening[LINEAR]
