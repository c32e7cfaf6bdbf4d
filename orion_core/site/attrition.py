"""A site's share of the attrition table. A count is exact or withheld.

No difference between two released counts, pooled or of one site, is small but not zero. A step is
released by every site or by none, so no withheld count follows from the total and the other sites.
"""

import numpy as np

from orion_core.base.arrays import Bools, Ints
from orion_core.base.errors import InputError
from orion_core.messages.attrition import AttritionRequest, AttritionSupport
from orion_core.messages.limits import SiteLimits
from orion_core.site.shares import ShareContext
from orion_core.site.tables.table import Table


def count_attrition_support(request: AttritionSupport, table: Table, limits: SiteLimits) -> Ints:
    remaining, unknown = _get_counts(table, request.step_count)
    min_count = limits.min_category if limits.controls_disclosure else 1
    conflicts = _is_small(np.subtract.outer(remaining, remaining), min_count)
    # The other sites' counts would reveal those of a site that may release none.
    conflicts |= table.row_count < limits.min_rows
    return np.concatenate([[limits.controls_disclosure], remaining, unknown, conflicts.ravel()])


def compute_attrition_share(request: AttritionRequest, table: Table, context: ShareContext) -> Ints:
    step_count, support = request.step_count, context.support
    if support is None or table.site not in request.sites:
        raise InputError("The attrition request does not list this site.")
    remaining, unknown = _get_counts(table, step_count)
    rows = support[1:].reshape(-1, step_count)
    total, total_unknown, conflicts = rows[0], rows[1], rows[2:] > 0
    min_count = max(member.min_category for member in context.group.members) if support[0] else 1

    may_contribute = context.may_contribute(()) and total[-1] >= context.limits.min_rows
    candidates = np.full(step_count, may_contribute)
    is_pooled = _select_steps(candidates, _is_small(np.subtract.outer(total, total), min_count))
    is_own = _select_steps(is_pooled, conflicts) & (table.row_count >= context.limits.min_rows)
    failed = -np.diff(total, prepend=total[0]) - total_unknown
    has_unknown = is_pooled & np.append(True, is_pooled[:-1])
    has_unknown &= ~(_is_small(total_unknown, min_count) | _is_small(failed, min_count))

    share = np.zeros((4 + len(request.sites), step_count), np.int64)
    share[:4] = remaining * is_pooled, unknown * has_unknown, ~is_pooled, ~has_unknown
    share[4 + request.sites.index(table.site)] = (remaining + 1) * is_own
    return share.ravel()


def _get_counts(table: Table, step_count: int) -> tuple[Ints, Ints]:
    if table.cohort is None or len(table.cohort.remaining_counts) != step_count:
        raise InputError(f"The site's table is not that of a study with {step_count} steps.")
    return np.array(table.cohort.remaining_counts), np.array(table.cohort.unknown_counts)


def _is_small(counts: Ints, min_count: int) -> Bools:
    return np.asarray((counts != 0) & (np.abs(counts) < min_count))


def _select_steps(candidates: Bools, conflicts: Bools) -> Bools:
    """Select steps without a pairwise conflict, from the last, whose count every job releases."""
    is_selected = np.zeros_like(candidates)
    for step in np.flatnonzero(candidates)[::-1]:
        is_selected[step] = not conflicts[step, is_selected].any()
    return is_selected
