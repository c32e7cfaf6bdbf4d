"""A site's counts of a cohort, and its share of Table 1."""

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.messages.aggregation import encode_fixed_point
from orion_core.messages.cohort import Cohort
from orion_core.messages.design import LevelTerm, MainTerm, NumericTerm
from orion_core.messages.effect import MOMENT_COUNT, BaselineRequest, SuppressionReason
from orion_core.site.effects import protection
from orion_core.site.regression.rows import ModelRows
from orion_core.site.shares import ShareContext


def get_arm_masks(cohort: Cohort, rows: ModelRows) -> list[Bools]:
    """Return the treated and the control rows, or all rows if the treatment is numeric."""
    if cohort.arm_count == 1:
        return [np.ones(len(rows), bool)]
    is_treated = cohort.treatment.build_columns(rows.values)[0] == 1
    return [is_treated, ~is_treated]


def count_cohort(cohort: Cohort, rows: ModelRows) -> Ints:
    """Return the site's CohortCounts as one vector."""
    vector = np.zeros(cohort.total_length, np.int64)
    if not rows.columns.has_columns(cohort.model.columns):
        return vector
    counts, is_eligible = cohort.split_counts(vector), np.ones(rows.columns.row_count, bool)
    for term in cohort.model.subset:
        is_eligible &= rows.columns.get_level_indices(term.column, term.levels) != -1
    counts.missing[:] = np.sum(is_eligible & ~rows.is_selected)
    cell_indices = [_find_cells(term, rows) for term in cohort.variables]
    for arm, mask in enumerate(get_arm_masks(cohort, rows)):
        counts.arm_rows[arm] = mask.sum()
        counts.arm_events[arm] = rows.outcome[mask].sum() if cohort.has_events else 0
        for cells, indices in zip(counts.variables, cell_indices, strict=True):
            cells[:, arm] = np.bincount(indices[mask], minlength=len(cells))
    return vector


def _find_cells(term: MainTerm, rows: ModelRows) -> Ints:
    """Return each row's cell: its level, then any other value, then a missing one."""
    if isinstance(term, NumericTerm):
        return np.isnan(rows.values.get_numbers(term.column)).astype(np.int64)
    indices = rows.values.get_level_indices(term.column, term.levels)
    cells = np.where(indices < 0, term.width, indices)
    return np.nan_to_num(cells, nan=term.width + 1).astype(np.int64)


def check_cohort(cohort: Cohort, context: ShareContext) -> SuppressionReason:
    """Return why the site may not add to the cohort's totals, judging by the support."""
    assert context.support is not None
    if not context.may_contribute(cohort.model.columns):
        return SuppressionReason.POLICY
    counts = cohort.split_counts(context.support)
    return protection.check_arm_counts(cohort, counts, context.limits)


def find_withheld_counts(cohort: Cohort, context: ShareContext) -> Bools:
    """Mark the cohort's counts that are small, or that would reveal a small one."""
    assert context.support is not None
    vector, minimum = np.zeros(cohort.total_length, bool), context.min_count
    counts, is_withheld = cohort.split_counts(context.support), cohort.split_counts(vector)
    outcomes = np.stack([counts.arm_events, counts.arm_rows - counts.arm_events])
    # The patients in no subgroup may be few, and their outcomes would follow by subtraction.
    is_derivable = cohort.is_subgroup and minimum > 1
    is_withheld.arm_events[:] = is_derivable or np.any((outcomes > 0) & (outcomes < minimum))
    is_withheld.arm_rows[:] = np.any((counts.arm_rows > 0) & (counts.arm_rows < minimum))
    is_withheld.missing[:] = 0 < counts.missing[0] < minimum
    for term, cells, flags in zip(
        cohort.variables, counts.variables, is_withheld.variables, strict=True
    ):
        is_small = not context.may_contribute((*cohort.model.columns, term.column))
        flags[:] = protection.find_withheld_cells(cells, minimum)[:, None] | is_small
    return vector


def compute_baseline_share(
    request: BaselineRequest, rows: ModelRows, context: ShareContext, site: str
) -> Ints:
    assert context.support is not None
    cohort, share = request.cohort, np.zeros(request.total_length, np.int64)
    counts, withheld_flags, reasons, moments = request.split_total(share)
    if not rows.columns.has_columns(cohort.model.columns):
        return share
    if reason := check_cohort(cohort, context):
        reasons[np.array(request.sites) == site] = reason
        return share
    withheld_flags[:] = find_withheld_counts(cohort, context)
    counts[:] = count_cohort(cohort, rows) * (1 - withheld_flags)
    masks, blocks = (
        get_arm_masks(cohort, rows),
        iter(moments.reshape(-1, cohort.arm_count, MOMENT_COUNT)),
    )
    for term, cells in zip(
        cohort.variables, cohort.split_counts(context.support).variables, strict=True
    ):
        if isinstance(term, LevelTerm):
            continue
        block, columns = next(blocks), (*cohort.model.columns, term.column)
        if has_moments(cohort, term, cells, context):
            values = standardise_numbers(term, rows, context)
            is_observed, values = ~np.isnan(values), np.nan_to_num(values)
            powers = np.vstack([np.stack([is_observed, values, values**2]) * m for m in masks])
            keys = (cohort.role_columns, term.column), (cohort.model, term)
            sums = protection.sum_with_noise(powers, context, columns, keys, patient_count=0.5)
            block[:] = encode_fixed_point(sums).reshape(block.shape)
    return share


def has_moments(cohort: Cohort, term: NumericTerm, cells: Ints, context: ShareContext) -> bool:
    """Return whether the support's `cells` show enough values of `term` in each arm for a mean."""
    is_large = context.noise is None or cells[0].min() >= context.min_count
    return bool(is_large) and context.may_contribute((*cohort.model.columns, term.column))


def standardise_numbers(term: NumericTerm, rows: ModelRows, context: ShareContext) -> Floats:
    """Return the term's linear column, with NaN where it is missing, and without outliers."""
    values = (rows.values.get_numbers(term.column) - term.centre) / term.scale
    is_observed = ~np.isnan(values)
    values[is_observed] = protection.limit_outliers(values[is_observed], context)
    return values
