"""MARS fits (Friedman, 1991) of a whole batch of families in one call, with the GIL released."""

from typing import NamedTuple

import numpy as np

from orion_core.base.arrays import Bools, Floats, Indices, Ints, Record
from orion_core.base.code_lengths import BITS_PER_CHI_SQUARE, compute_coefficient_cost
from orion_core.base.jit import compile_helper, compile_kernel
from orion_core.messages.score import NO_PARENT
from orion_core.site.mars import forward, residuals, stepwise, support
from orion_core.site.mars.basis import MarsBasis
from orion_core.site.mars.forward import Workspace
from orion_core.site.mars.independence import MAX_TESTED_TERMS, refit_studentised, run_score_test
from orion_core.site.mars.products import propose_pair, propose_refinement
from orion_core.site.mars.stepwise import MAX_TERMS, NO_FACTOR, VARIANCE_FLOOR
from orion_core.site.mars.vectors import write_factor

# The values of `model_class`. Each extends the previous one.
ADDITIVE = 0  # hinges and Gaussian residuals, from the Gram matrix alone
PRODUCTS = 1  # products of two parents
ADAPTIVE = 2  # refinements, and the distribution and scale of the residuals

MAX_REFINEMENT_RSS = 0.1  # refinements are tried when RSS / TSS is below this


class MarsFits(NamedTuple):
    """The fits of a batch, with one item per family. Code lengths and gains are in bits."""

    model_bits: Floats
    residual_bits: Floats
    fixed_bits: Floats  # the part of `model_bits` for the fixed linear terms
    nonlinearity_gain: Floats  # over those terms with Gaussian noise
    log_likelihood_ratio: Floats  # set only by an independence test
    null_mean: Floats  # its expected value under independence
    active_mask: Ints  # bit j is set if the fit uses parent j
    product_count: Ints
    fixed_count: Ints
    terms: Record  # (families, terms), padded with NO_FACTOR. Empty unless `keep_terms`
    residuals: Floats  # (families, 2, rows), raw and studentised. Empty unless `keep_residuals`


class _MarsBatch(NamedTuple):
    responses: Ints
    parents: Indices
    sizes: Ints  # the number of parents, excluding a tested parent
    is_repeat: Bools  # whether the model is that of the previous family
    term_cost: Floats
    fix_linear: Bools
    max_terms: int
    model_class: int
    is_test: bool


def fit_families(
    basis: MarsBasis,
    responses: Ints,
    parents: Indices,
    model_class: int,
    max_terms: int = MAX_TERMS,
    *,
    term_cost: Floats | float | None = None,
    fix_linear: Bools | bool = False,
    is_test: bool = False,
    keep_terms: bool = False,
    keep_residuals: bool = False,
) -> MarsFits:
    """Fit each of `responses`, which are indices of linear factors, on its row of `parents`.

    A coefficient costs `term_cost` bits, by default ½ log n. With `fix_linear`, the parents' linear
    terms are never pruned. With `is_test`, each row's last parent is tested instead of fitted.
    """
    count, row_count = len(responses), basis.features.shape[1]
    max_terms = min(max_terms, MAX_TERMS - MAX_TESTED_TERMS)
    models = np.empty(2, dtype=stepwise.MODEL_DTYPE)
    models["column_index"] = np.arange(MAX_TERMS)
    buffers = (np.empty((*shape, row_count), np.float32) for shape in ((), (3,), (MAX_TERMS,)))
    work = Workspace(np.zeros(len(basis.gram)), np.empty(residuals.HISTOGRAM_SHAPE), *buffers)
    terms = np.zeros((count if keep_terms else 0, max_terms), dtype=stepwise.TERM_DTYPE)
    terms["first_factor"] = NO_FACTOR
    residual_rows = np.empty((count if keep_residuals else 0, 2, row_count))
    fits = MarsFits._make([*np.zeros((6, count)), *np.zeros((3, count), int), terms, residual_rows])

    responses, parents = np.array(responses), np.array(parents, dtype=np.int32, order="C")
    sizes = (parents != NO_PARENT).sum(axis=1) - is_test
    is_repeat = np.zeros(count, dtype=bool)
    if is_test:  # consecutive tests often differ only in the tested parent
        bases = np.where(np.arange(parents.shape[1]) < sizes[:, None], parents, NO_PARENT)
        is_repeat[1:] = (responses[1:] == responses[:-1]) & (bases[1:] == bases[:-1]).all(axis=1)
    cost = compute_coefficient_cost(basis.row_count) if term_cost is None else term_cost
    options = np.full(count, cost), np.full(count, fix_linear), max_terms, model_class, is_test
    batch = _MarsBatch(responses, parents, sizes, is_repeat, *options)
    _fit_batch(basis, batch, models, work, fits)
    return fits


def evaluate_terms(factors: Record, terms: Record, features: Floats) -> Floats:
    """Return one family's fitted values on `features` (features, rows), up to a constant."""

    def evaluate_factor(index: int) -> Floats:
        factor = factors[index]
        clipped: Floats = features[factor["feature"]].clip(factor["lower"], factor["upper"])
        return clipped - float(factor["mean"])

    fitted = np.zeros(features.shape[1])
    for term in terms[terms["first_factor"] != NO_FACTOR]:
        second = 1 if term["second_factor"] == NO_FACTOR else evaluate_factor(term["second_factor"])
        fitted += term["coefficient"] * evaluate_factor(term["first_factor"]) * second
    return fitted


@compile_kernel
def _fit_batch(
    basis: MarsBasis, batch: _MarsBatch, models: Record, work: Workspace, fits: MarsFits
) -> None:
    mean, scale, has_scale = models[0], models[1], False
    model_bits = residual_bits = linear_bits = 0.0
    for k in range(len(batch.responses)):
        response, parents = batch.responses[k], batch.parents[k, : batch.sizes[k]]
        if not batch.is_repeat[k]:
            _fit_mean(basis, mean, batch, k, work)
        _store_model(mean, fits, k)
        if not batch.is_repeat[k]:
            floor = VARIANCE_FLOOR * mean.tss / mean.row_count
            model_bits, has_scale = stepwise.sum_term_costs(mean), False
            linear_bits = _convert_rss_to_bits(mean, stepwise.get_linear_rss(mean))
            residual_bits = _convert_rss_to_bits(mean, mean.rss)
            _store_residual(work, fits, k, 0)
            if batch.model_class == ADAPTIVE:
                # Below the variance floor, the scale model would be fitted to rounding errors.
                quota = (batch.max_terms - mean.term_count) * (mean.rss > floor * mean.row_count)
                # Any change in the residuals shifts the histogram's code length by several bits.
                # So inactive terms are excluded from it, and credited with their Gaussian gain.
                if not batch.is_test and stepwise.drop_inactive_terms(mean):
                    _write_residual(basis, mean, basis.factors[response], work)
                inactive_gain = _convert_rss_to_bits(mean, mean.rss) - residual_bits
                residual_bits = residuals.compute_residual_bits(work, floor)
                bits = residuals.fit_scale(basis, scale, parents, batch.term_cost[k], quota, work)
                _store_residual(work, fits, k, 1)
                if scale.term_count:
                    bits += residuals.compute_residual_bits(work, floor)
                    has_scale = bits + stepwise.sum_term_costs(scale) < residual_bits
                if has_scale:
                    model_bits, residual_bits = model_bits + stepwise.sum_term_costs(scale), bits
                    if batch.is_test:
                        refit_studentised(basis, mean, work)
                residual_bits -= inactive_gain
        if has_scale:
            fits.active_mask[k] |= stepwise.find_active_parents(scale)
        if batch.is_test:
            response, tested = NO_FACTOR if has_scale else response, batch.parents[k, len(parents)]
            dof, fits.log_likelihood_ratio[k] = run_score_test(basis, mean, response, tested, work)
            fits.null_mean[k] = BITS_PER_CHI_SQUARE * dof
        else:
            fits.nonlinearity_gain[k] = max(linear_bits - residual_bits, 0.0)
        fits.model_bits[k], fits.residual_bits[k] = model_bits, residual_bits


@compile_helper
def _fit_mean(basis: MarsBasis, model: Record, batch: _MarsBatch, k: int, work: Workspace) -> None:
    """Fit family `k`. Unless the model class is ADDITIVE, write its residual to `work`."""
    response, parents = basis.factors[batch.responses[k]], batch.parents[k, : batch.sizes[k]]
    term_cost, max_terms = batch.term_cost[k], batch.max_terms
    forward.reset_model(basis, model, parents, term_cost)
    support.exclude_sparse_candidates(basis, model, response)
    forward.dot_candidates(model, basis.gram[response.plus_index], model.cross_product)
    model.tss = model.rss = max(response.squared_norm, stepwise.RANK_TOLERANCE)
    if batch.fix_linear[k]:
        forward.add_linear_terms(basis, model, parents, max_terms)
    forward.add_hinges(basis, model, max_terms)
    stepwise.prune_terms(model)
    if batch.model_class == ADDITIVE:
        return
    _write_residual(basis, model, response, work)
    additive_count = model.term_count
    while model.term_count < max_terms:
        is_added = (
            batch.model_class == ADAPTIVE
            and model.rss < MAX_REFINEMENT_RSS * model.tss
            and propose_refinement(basis, model, parents, term_cost, work)
            and forward.try_add_product(basis, model, response, parents, work)
        )
        if not is_added and propose_pair(basis, model, parents, term_cost, work):
            is_added = forward.try_add_product(basis, model, response, parents, work)
        if not is_added:
            break
        forward.add_hinges(basis, model, max_terms)
        _write_residual(basis, model, response, work)
    if model.term_count > additive_count:
        stepwise.prune_terms(model)
        _write_residual(basis, model, response, work)


@compile_helper
def _write_residual(basis: MarsBasis, model: Record, response: Record, work: Workspace) -> None:
    write_factor(basis.features, response, work.residual)
    forward.subtract_fit(basis, model, work.columns, work.residual)


@compile_helper
def _store_model(model: Record, fits: MarsFits, k: int) -> None:
    fits.active_mask[k] = stepwise.find_active_parents(model)
    fits.fixed_count[k] = model.fixed_count
    for t in range(model.term_count):
        fits.fixed_bits[k] += model.cost[t] * (t < model.fixed_count)
        fits.product_count[k] += model.second_factor[t] != NO_FACTOR
        if len(fits.terms):
            term = fits.terms[k, t]
            term.first_factor, term.second_factor = model.first_factor[t], model.second_factor[t]
            term.parent_mask, term.cost = model.parent_mask[t], model.cost[t]
            term.coefficient = model.coefficient[t]


@compile_helper
def _store_residual(work: Workspace, fits: MarsFits, k: int, first_slot: int) -> None:
    if len(fits.residuals):
        for slot in range(first_slot, 2):
            for i in range(len(work.residual)):
                fits.residuals[k, slot, i] = work.residual[i]


@compile_helper
def _convert_rss_to_bits(model: Record, rss: float) -> float:
    variance = max(rss, VARIANCE_FLOOR * model.tss) / model.row_count
    return residuals.compute_gaussian_bits(model.row_count, variance)
