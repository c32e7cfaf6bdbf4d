"""The conditional independence test of one parent added to a fitted MARS model.

The parent enters as a fixed, unpenalised spline, so the statistic is χ² under independence.
Effects that are too small to detect at any one site can then be summed over sites.
"""

from orion_core.base.arrays import Record
from orion_core.base.code_lengths import BITS_PER_CHI_SQUARE
from orion_core.base.jit import compile_helper
from orion_core.site.mars import stepwise
from orion_core.site.mars.basis import MarsBasis
from orion_core.site.mars.forward import FLOAT32_RANK_TOLERANCE, Workspace, dot_factors
from orion_core.site.mars.stepwise import NO_FACTOR, RANK_TOLERANCE, VARIANCE_FLOOR
from orion_core.site.mars.vectors import compute_dot, dot_primitives, subtract_mean, write_factor

# A linear term and three hinges, or the four most frequent levels of a categorical variable.
MAX_TESTED_TERMS = 4


@compile_helper
def refit_studentised(basis: MarsBasis, model: Record, work: Workspace) -> None:
    """Refit the terms to the studentised `work.residual`, as the test needs equal variances."""
    subtract_mean(work.residual)
    for t in range(model.term_count):
        column = work.columns[model.column_index[t]]
        if model.second_factor[t] == NO_FACTOR:
            write_factor(basis.features, basis.factors[model.first_factor[t]], column)
        model.inner_products[t] = compute_dot(column, work.residual)
    model.tss = compute_dot(work.residual, work.residual)
    model.rss = stepwise.orthogonalise_term(model, model.tss)
    for t in range(model.term_count):
        model.coefficient[t] = -model.weights[t]


@compile_helper
def run_score_test(
    basis: MarsBasis, model: Record, response: int, parent: int, work: Workspace
) -> tuple[int, float]:
    """Return the degrees of freedom and, in bits, Rao's χ² = residual dof × partial R².

    The model keeps its terms. After `refit_studentised`, `response` must be NO_FACTOR. Rounding
    error is no evidence, so nearly collinear terms and gains below VARIANCE_FLOOR are ignored.
    """
    base_count, base_rss, start = model.term_count, model.rss, basis.offsets[parent]
    model.candidate_count, factors, tolerance = 0, basis.factors, RANK_TOLERANCE
    for f in range(start, min(start + MAX_TESTED_TERMS, basis.offsets[parent + 1])):
        if factors[f].minus_index:  # a lower hinge is the linear term minus an upper hinge
            break
        is_checked = basis.min_count and response != NO_FACTOR
        if is_checked and basis.is_sparse[factors[response].feature, f]:
            continue
        new, primitive = model.term_count, factors[f].plus_index
        gram_row = basis.gram[primitive]
        if response == NO_FACTOR:
            dot_primitives(basis.features, factors[f : f + 1], work.residual, work.dots)
            cross = work.dots[primitive]
        else:
            cross = gram_row[factors[response].plus_index]
        for t in range(new):
            if model.second_factor[t] == NO_FACTOR:
                inner_product = dot_factors(basis, factors[f], factors[model.first_factor[t]])
            else:
                column = work.columns[model.column_index[t]]
                dot_primitives(basis.features, factors[f : f + 1], column, work.dots)
                inner_product, tolerance = work.dots[primitive], FLOAT32_RANK_TOLERANCE
            model.inner_products[t] = inner_product
            cross -= inner_product * model.coefficient[t]
        remainder = stepwise.orthogonalise_term(model, gram_row[primitive])
        if remainder > tolerance * (gram_row[primitive] + 1):
            model.first_factor[new], model.second_factor[new] = f, NO_FACTOR
            stepwise.add_term(model, remainder, cross)
    dof, floor = model.term_count - base_count, VARIANCE_FLOOR * model.tss
    # Unlike a likelihood ratio, the score statistic stays bounded for a binary response.
    partial_r_squared = 1 - max(model.rss, floor) / max(base_rss, floor)
    while model.term_count > base_count:
        stepwise.drop_term(model, model.term_count - 1)
    return dof, BITS_PER_CHI_SQUARE * (model.row_count - 1 - base_count) * partial_r_squared
