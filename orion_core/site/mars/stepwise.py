"""Stepwise least squares on inner products.

A model stores the inverse Gram matrix of its terms. For each candidate it stores the squared norm
and the cross-product with the response after projecting out the terms, so no step reads a row.
"""

import math

import numpy as np

from orion_core.base.arrays import Record
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT
from orion_core.base.jit import compile_helper
from orion_core.messages.limits import MAX_PARENTS
from orion_core.site.mars.basis import MAX_FACTORS

MAX_TERMS = 64
MAX_CANDIDATES = MAX_PARENTS * MAX_FACTORS
NO_FACTOR = -1

# A term that keeps less than this fraction of its squared norm is collinear with the others.
RANK_TOLERANCE = 1e-7
# The minimum RSS / TSS. Below it, single-precision rounding errors would count as evidence.
VARIANCE_FLOOR = 1e-6
# A later candidate must be better by this factor, so that rounding errors never break a tie.
TIE_MARGIN = 1 + 1e-7

_TERM_FIELDS = [
    ("first_factor", np.int64),
    ("second_factor", np.int64),  # NO_FACTOR unless the term is a product
    ("parent_mask", np.int64),  # bit j is set if the term uses the family's parent j
    ("cost", np.float64),  # in bits
    ("coefficient", np.float64),
]
TERM_DTYPE = np.dtype(_TERM_FIELDS)
MODEL_DTYPE = np.dtype(
    [
        ("row_count", np.float64),
        ("tss", np.float64),  # the total sum of squares
        ("rss", np.float64),
        ("term_count", np.int64),
        ("fixed_count", np.int64),  # the number of leading terms that are never pruned
        ("fixed_rss", np.float64),  # the RSS with only those terms
        *((name, dtype, MAX_TERMS) for name, dtype in _TERM_FIELDS),
        ("column_index", np.int64, MAX_TERMS),  # of the term's values in the workspace
        ("inner_products", np.float64, MAX_TERMS),  # of the new term with each current term
        ("weights", np.float64, MAX_TERMS),
        ("inverse_gram", np.float64, (MAX_TERMS, MAX_TERMS + 4)),
        ("rejected_pairs", np.int64, MAX_PARENTS),  # bit j of item i: skip products of i and j
        ("candidate_count", np.int64),
        ("candidate_factor", np.int64, MAX_CANDIDATES),
        ("plus_index", np.uint64, MAX_CANDIDATES),  # unsigned, to avoid negative-index checks
        ("minus_index", np.uint64, MAX_CANDIDATES),
        ("parent_index", np.int64, MAX_CANDIDATES),
        ("candidate_cost", np.float64, MAX_CANDIDATES),
        ("min_squared_norm", np.float64, MAX_CANDIDATES),
        ("squared_norm", np.float64, MAX_CANDIDATES),
        ("cross_product", np.float64, MAX_CANDIDATES),
        ("scratch", np.float64, MAX_CANDIDATES),
        ("gram", np.float64, (MAX_TERMS, MAX_CANDIDATES + 4)),  # (terms, candidates)
    ]
)


@compile_helper
def compute_gain(model: Record, rss_decrease: float) -> float:
    """Return the Gaussian score gain in bits, n/2 · log₂(RSS / (RSS − `rss_decrease`))."""
    floor = VARIANCE_FLOOR * model.tss
    ratio = max(model.rss, floor) / max(model.rss - rss_decrease, floor)
    return 0.5 * float(model.row_count) * math.log2(ratio)


@compile_helper
def orthogonalise_term(model: Record, squared_norm: float) -> float:
    """Regress the new term on the current terms, and return its remaining squared norm."""
    for t in range(model.term_count):
        weight = 0.0
        for u in range(model.term_count):
            weight += model.inverse_gram[t, u] * model.inner_products[u]
        model.weights[t] = -weight
        squared_norm -= weight * model.inner_products[t]
    return squared_norm


@compile_helper
def add_term(model: Record, squared_norm: float, cross_product: float) -> None:
    """Add the new term, whose row of `gram` must be set. Both values are after orthogonalising."""
    new = model.term_count
    for t in range(new + 1):
        model.inverse_gram[t, new] = model.inverse_gram[new, t] = 0.0
    model.weights[new], model.coefficient[new] = 1.0, 0.0
    model.term_count += 1
    _apply_update(model, 1 / squared_norm, cross_product)
    if model.term_count == model.fixed_count:
        model.fixed_rss = model.rss


@compile_helper
def drop_term(model: Record, term: int) -> None:
    """Remove the term at index `term`, and move the last term to that index."""
    shrink_coefficient(model, term, model.coefficient[term], 1.0)
    model.term_count -= 1
    last, columns = model.term_count, model.column_index
    for t in range(last + 1):
        model.inverse_gram[term, t] = model.inverse_gram[last, t]
    for t in range(last + 1):
        model.inverse_gram[t, term] = model.inverse_gram[t, last]
    for c in range(model.candidate_count):
        model.gram[term, c] = model.gram[last, c]
    model.first_factor[term] = model.first_factor[last]
    model.second_factor[term] = model.second_factor[last]
    model.parent_mask[term], model.cost[term] = model.parent_mask[last], model.cost[last]
    model.coefficient[term] = model.coefficient[last]
    columns[term], columns[last] = columns[last], columns[term]


@compile_helper
def shrink_coefficient(model: Record, term: int, change: float, fraction: float) -> None:
    """Undo `fraction` of `change` in one coefficient, as a penalty would, and refit the others."""
    for t in range(model.term_count):
        model.weights[t] = model.inverse_gram[term, t]
    _apply_update(model, -fraction / model.weights[term], change)


@compile_helper
def _apply_update(model: Record, scale: float, cross_product: float) -> None:
    """Apply a rank-one update along `model.weights`."""
    candidate_count, term_count, weights = model.candidate_count, model.term_count, model.weights
    model.rss -= scale * cross_product * cross_product
    for c in range(candidate_count):
        model.scratch[c] = 0.0
    for t in range(term_count):
        weight = weights[t]
        model.coefficient[t] += scale * cross_product * weight
        for u in range(term_count):
            model.inverse_gram[t, u] += scale * weight * weights[u]
    for t in range(0, term_count, 3):  # three terms share each pass
        u, v = min(t + 1, term_count - 1), min(t + 2, term_count - 1)
        wt, wu, wv, gram = weights[t], weights[u] * (u > t), weights[v] * (v > u), model.gram
        for c in range(candidate_count):
            model.scratch[c] += wt * gram[t, c] + wu * gram[u, c] + wv * gram[v, c]
    for c in range(candidate_count):
        projection = model.scratch[c]
        model.squared_norm[c] -= scale * projection * projection
        model.cross_product[c] -= scale * cross_product * projection


@compile_helper
def select_candidate(model: Record) -> int:
    """Return the candidate with the largest gain net of its cost, or −1 if all are collinear."""
    rss = max(model.rss, VARIANCE_FLOOR * model.tss)
    bits_per_rss = 1 / CHI_SQUARE_PER_BIT * model.row_count / rss
    for c in range(model.candidate_count):
        squared_norm = model.squared_norm[c]
        gain = bits_per_rss * model.cross_product[c] ** 2 / squared_norm - model.candidate_cost[c]
        model.scratch[c] = gain if squared_norm > model.min_squared_norm[c] else -1e9
    best, threshold = -1, -1e8
    for c in range(model.candidate_count):
        if model.scratch[c] > threshold:
            best, threshold = c, model.scratch[c] + (TIE_MARGIN - 1) * (1 + abs(model.scratch[c]))
    return best


@compile_helper
def _compute_net_gain(model: Record, term: int) -> float:
    gain = -compute_gain(model, -(model.coefficient[term] ** 2) / model.inverse_gram[term, term])
    return float(gain - model.cost[term])


@compile_helper
def prune_terms(model: Record) -> None:
    """Drop terms by backward elimination until each remaining term's gain exceeds its cost."""
    while True:
        worst, min_gain, total_cost = -1, 0.0, 0.0
        for t in range(model.fixed_count, model.term_count):
            net_gain, total_cost = _compute_net_gain(model, t), total_cost + model.cost[t]
            if net_gain < min_gain:
                worst, min_gain = t, net_gain * TIE_MARGIN
        if worst < 0:
            break
        drop_term(model, worst)
    # Terms that cancel each other can each have a positive net gain, but a negative one jointly.
    if -compute_gain(model, model.rss - get_linear_rss(model)) < total_cost:
        while model.term_count > model.fixed_count:
            drop_term(model, model.term_count - 1)


@compile_helper
def drop_inactive_terms(model: Record) -> bool:
    """Drop the fixed terms whose gain is below their cost, and return whether there were any."""
    initial_count = model.term_count
    for t in range(model.fixed_count - 1, -1, -1):
        if _compute_net_gain(model, t) < 0:
            drop_term(model, t)
    return bool(model.term_count < initial_count)


@compile_helper
def get_linear_rss(model: Record) -> float:
    """Return the RSS of the model with only its fixed terms."""
    return float(model.fixed_rss if model.fixed_count else model.tss)


@compile_helper
def sum_term_costs(model: Record) -> float:
    bits = 0.0
    for t in range(model.term_count):
        bits += model.cost[t]
    return bits


@compile_helper
def find_active_parents(model: Record) -> int:
    """Return the bit mask of parents in use. A fixed term counts if its gain exceeds its cost."""
    mask = 0
    for t in range(model.term_count):
        if t >= model.fixed_count or _compute_net_gain(model, t) > 0:
            mask |= model.parent_mask[t]
    return mask
