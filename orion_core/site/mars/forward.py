"""The MARS forward pass, which adds hinges from the Gram matrix and products from the rows."""

from typing import NamedTuple

from orion_core.base.arrays import Floats, Floats32, Indices, Record
from orion_core.base.jit import compile_helper
from orion_core.site.mars import stepwise, support, vectors
from orion_core.site.mars.basis import MAX_FIXED_LEVELS, UNBOUNDED, MarsBasis
from orion_core.site.mars.stepwise import NO_FACTOR, RANK_TOLERANCE

# The forward pass accepts a term whose gain is this fraction of its cost, because a curve may need
# two or three hinges before any has a net gain. Pruning removes the terms that never do.
MIN_GAIN_RATIO = 0.4
# Replaces RANK_TOLERANCE for a term whose inner products were summed in single precision.
FLOAT32_RANK_TOLERANCE = 1e-4


class Workspace(NamedTuple):
    """The scratch memory of one thread."""

    dots: Floats  # (primitives,): a vector's inner products with the primitives
    histogram: Floats  # HISTOGRAM_SHAPE
    residual: Floats32  # (rows,)
    scratch: Floats32  # (3, rows)
    columns: Floats32  # (MAX_TERMS, rows): the terms that are not in the Gram matrix


@compile_helper
def reset_model(basis: MarsBasis, model: Record, parents: Indices, term_cost: float) -> None:
    """Remove all terms from `model`, and make the factors of `parents` its candidates."""
    model.row_count, model.term_count, model.fixed_count, c = basis.row_count, 0, 0, 0
    for parent_index in range(len(parents)):
        parent, model.rejected_pairs[parent_index] = parents[parent_index], 0
        # Imputed values duplicate the evidence of observed ones, so costs rise in proportion.
        inflation = 1 / basis.observed_fraction[parent]
        for f in range(basis.offsets[parent], basis.offsets[parent + 1]):
            factor = basis.factors[f]
            model.candidate_factor[c], model.parent_index[c] = f, parent_index
            model.plus_index[c], model.minus_index[c] = factor.plus_index, factor.minus_index
            model.candidate_cost[c] = (term_cost + factor.cost) * inflation
            model.squared_norm[c] = factor.squared_norm
            model.min_squared_norm[c] = RANK_TOLERANCE * (factor.squared_norm + 1)
            c += 1
    model.candidate_count = c


@compile_helper
def dot_factors(basis: MarsBasis, left: Record, right: Record) -> float:
    """Return the inner product of two centred factors."""
    plus, minus = basis.gram[left.plus_index], basis.gram[left.minus_index]
    p, m = right.plus_index, right.minus_index
    return float(plus[p] - plus[m] - minus[p] + minus[m])


@compile_helper
def dot_candidates(model: Record, dots: Floats, out: Floats) -> None:
    """Convert a vector's inner products with the primitives to those with the candidates."""
    for c in range(model.candidate_count):
        out[c] = dots[model.plus_index[c]] - dots[model.minus_index[c]]


@compile_helper
def dot_parents(basis: MarsBasis, parents: Indices, vector: Floats32, out: Floats) -> None:
    """Write the inner products of `vector` with the primitives of `parents` to `out`."""
    for parent in parents:
        factors = basis.factors[basis.offsets[parent] : basis.offsets[parent + 1]]
        vectors.dot_primitives(basis.features, factors, vector, out)


@compile_helper
def add_linear_terms(basis: MarsBasis, model: Record, parents: Indices, max_terms: int) -> None:
    """Add each parent's linear term, or its level indicators, to an empty model as fixed terms.

    An effect that is too weak to be selected at any one site then still accumulates over sites.
    """
    for c in range(model.candidate_count):
        factor, parent = basis.factors[model.candidate_factor[c]], parents[model.parent_index[c]]
        if factor.lower > -UNBOUNDED or factor.upper < UNBOUNDED or model.term_count == max_terms:
            continue
        first, last = basis.offsets[parent], basis.offsets[parent + 1] - 1
        width = basis.factors[last].feature - basis.factors[first].feature + 1
        if width <= MAX_FIXED_LEVELS and model.squared_norm[c] > model.min_squared_norm[c]:
            model.candidate_cost[c] -= factor.cost / basis.observed_fraction[parent]  # not selected
            model.fixed_count += 1
            _add_candidate(basis, model, c)


@compile_helper
def add_hinges(basis: MarsBasis, model: Record, max_terms: int) -> None:
    """Add the best candidate until its gain is below MIN_GAIN_RATIO of its cost."""
    while model.term_count < max_terms:
        best = stepwise.select_candidate(model)
        if best < 0:
            return
        rss_decrease = model.cross_product[best] ** 2 / model.squared_norm[best]
        if stepwise.compute_gain(model, rss_decrease) < MIN_GAIN_RATIO * model.candidate_cost[best]:
            return
        _add_candidate(basis, model, best)


@compile_helper
def _add_candidate(basis: MarsBasis, model: Record, candidate: int) -> None:
    new, factor = model.term_count, basis.factors[model.candidate_factor[candidate]]
    plus, minus = basis.gram[factor.plus_index], basis.gram[factor.minus_index]
    for c in range(model.candidate_count):
        p, m = model.plus_index[c], model.minus_index[c]
        model.gram[new, c] = plus[p] - plus[m] - minus[p] + minus[m]
    for t in range(new):
        model.inner_products[t] = model.gram[t, candidate]
    model.first_factor[new], model.second_factor[new] = model.candidate_factor[candidate], NO_FACTOR
    model.parent_mask[new] = 1 << model.parent_index[candidate]
    model.cost[new] = model.candidate_cost[candidate]
    remainder = stepwise.orthogonalise_term(model, factor.squared_norm)
    stepwise.add_term(model, remainder, model.cross_product[candidate])


@compile_helper
def try_add_product(
    basis: MarsBasis, model: Record, response: Record, parents: Indices, work: Workspace
) -> bool:
    """Add the proposal in the model's next slot, unless it is sparse, collinear or too weak."""
    new = model.term_count
    column = work.columns[model.column_index[new]]
    vectors.subtract_mean(column)
    left, right = basis.factors[model.first_factor[new]], basis.factors[model.second_factor[new]]
    if basis.min_count and (
        support.count_supporting_rows(column, work.residual) < basis.min_count - 1
        or support.is_product_sparse(basis, response, left, right)
    ):
        return False
    dot_parents(basis, parents, column, work.dots)
    for t in range(new):
        if model.second_factor[t] == NO_FACTOR:
            factor = basis.factors[model.first_factor[t]]
            model.inner_products[t] = work.dots[factor.plus_index] - work.dots[factor.minus_index]
        else:
            other = work.columns[model.column_index[t]]
            model.inner_products[t] = vectors.compute_dot(column, other)
    squared_norm = vectors.compute_dot(column, column)
    cross = vectors.compute_dot(column, work.residual)
    remainder = stepwise.orthogonalise_term(model, squared_norm)
    if remainder <= FLOAT32_RANK_TOLERANCE * (squared_norm + 1):
        return False
    if stepwise.compute_gain(model, cross * cross / remainder) < MIN_GAIN_RATIO * model.cost[new]:
        return False
    dot_candidates(model, work.dots, model.gram[new])
    stepwise.add_term(model, remainder, cross)
    return True


@compile_helper
def subtract_fit(basis: MarsBasis, model: Record, columns: Floats32, out: Floats32) -> None:
    """Subtract the model's fitted values from `out`."""
    for t in range(model.term_count):
        weight = -model.coefficient[t]
        if model.second_factor[t] == NO_FACTOR:
            vectors.add_factor(basis.features, basis.factors[model.first_factor[t]], weight, out)
        else:
            vectors.add_scaled(weight, columns[model.column_index[t]], out)
