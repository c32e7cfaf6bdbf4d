"""A site's shares of family scores and of independence tests."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from orion_core.base.arrays import Floats, Record
from orion_core.base.code_lengths import BITS_PER_CHI_SQUARE
from orion_core.messages.code_lengths import compute_kept_parents_bits
from orion_core.messages.independence import IndependenceRequest
from orion_core.messages.limits import MAX_PARENTS
from orion_core.messages.score import (
    NO_PARENT,
    NOISE_BITS,
    Scorer,
    ScoreRequest,
    split_last_parent,
)
from orion_core.site.families.batch import ColumnMap
from orion_core.site.families.kernels import FamilyKernels, round_bits

# The fraction of the BIC cost of a coefficient that is applied. The edge penalty covers the rest.
BIC_WEIGHT = 0.4
# The discount on nonlinear terms, which sites select alike, though partly by sampling error.
NONLINEAR_TERM_DISCOUNT = 0.2
# The SD of the noise on a count of target sites. Each target costs a few bits, like NOISE_BITS.
TARGET_COUNT_NOISE = 0.5
# The relative SD of the noise on a site's degrees of freedom. A test that no site ran keeps 0.
DOF_NOISE = 0.2


def compute_score_share(
    kernels: FamilyKernels, columns: ColumnMap, request: ScoreRequest
) -> Floats:
    """Return the site's share, with shape (families, fields)."""
    share = np.zeros((request.entry_count, request.field_count))
    families = columns.resolve_families(request.children, request.parents)
    if not (has_child := families.children != NO_PARENT).any():
        return share
    families, context = families.select_rows(has_child), columns.context
    scores, noise_stds = kernels.score_families(request.scorer, families), np.full(3, NOISE_BITS)
    if request.scorer is Scorer.PAPER:
        counts = families.parent_counts, np.bitwise_count(scores["active_mask"])
        model_costs = scores["model_bits"] + _tabulate_kept_parents_bits()[counts]
        second_field, noise_stds[1] = counts[1] < counts[0], TARGET_COUNT_NOISE
    else:
        row_counts = [member.row_count for member in context.group.members]
        model_costs = discount_model_costs(scores, context.row_count, row_counts)
        second_field = scores["nonlinearity_gain"]
    fields = np.column_stack([model_costs + scores["residual_bits"], second_field, model_costs])
    noise = columns.draw_noise(request.scorer.name, columns.label_families(families), 3)
    noise *= noise_stds * columns.compute_noise_fractions(*families)[:, None]
    noise[:, 0] += columns.draw_child_offsets(request.scorer.name, families.children)
    share[has_child] = (round_bits(fields) + noise)[:, : request.field_count]
    return share


def compute_independence_share(
    kernels: FamilyKernels, columns: ColumnMap, request: IndependenceRequest
) -> Floats:
    """Return the site's share, with shape (tests, fields). Imputed values are discounted."""
    share = np.zeros((request.entry_count, request.field_count))
    given, tested = split_last_parent(request.parents)
    if not (mask := columns.flag_measured(np.c_[request.children, tested], given)).any():
        return share
    families = columns.resolve_families(request.children[mask], given[mask])
    tested, observed = columns.local_indices[tested[mask]], columns.observed_fraction
    excess, null_mean = kernels.test_independence(families, tested)
    excess = round_bits(excess * observed[families.children] * observed[tested])
    noise = columns.draw_noise("independence", columns.label_families(families, tested), 2)
    excess += NOISE_BITS * columns.compute_noise_fractions(*families, tested) * noise[:, 0]
    share[mask] = np.c_[excess, null_mean * np.exp(DOF_NOISE * noise[:, 1])]
    return share


def discount_model_costs(scores: Record, row_count: int, group_row_counts: Sequence[int]) -> Floats:
    """Return the model code lengths, less the part that the other sites incur.

    Each site's cost already includes the null mean of a coefficient's gain, a χ². The sites share
    one standard deviation of the sum of those gains, and the coefficient's cost on pooled rows.
    """
    site_count, null_mean = len(group_row_counts), BITS_PER_CHI_SQUARE
    null_std = null_mean * np.sqrt(2 / site_count)
    pooled_cost = BIC_WEIGHT * 0.5 * np.log2(sum(group_row_counts))
    incurred = null_std + max(pooled_cost - null_mean - null_std, 0) / site_count
    fraction = incurred / max(0.5 * np.log2(row_count) - null_mean, incurred)
    model_bits, poolable = scores["model_bits"], scores["poolable_bits"]
    nonlinear = (model_bits - poolable) * (round_bits(scores["nonlinearity_gain"]) > 0)
    nonlinear_discount = NONLINEAR_TERM_DISCOUNT * (1 - 1 / site_count)
    return np.asarray(model_bits - (1 - fraction) * poolable - nonlinear_discount * nonlinear)


@cache
def _tabulate_kept_parents_bits() -> Floats:
    """Return the paper's cost of a local family, indexed by [parent count, kept count]."""
    counts = range(MAX_PARENTS + 1)
    return np.array([[compute_kept_parents_bits(size, kept) for kept in counts] for size in counts])
