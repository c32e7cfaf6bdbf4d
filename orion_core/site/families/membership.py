"""The columns that each member of a group contributes to the totals of families."""

from collections.abc import Sequence

import numpy as np

from orion_core.base.arrays import Bools
from orion_core.base.names import fold_name
from orion_core.messages.aggregation import MIN_POOLING_SITES, GroupMember
from orion_core.messages.limits import SiteLimits


def find_contributed_columns(
    members: Sequence[GroupMember], limits: SiteLimits, columns: Sequence[str]
) -> Bools:
    """Return the (members, columns) mask of the columns that enter each member's shares.

    Sites omit the parents that they lack, so differences between totals isolate the holders of any
    set of columns. A site under `min_rows` therefore contributes one fixed set, all of which is
    also contributed by MIN_POOLING_SITES sites with `min_rows` rows in total. It keeps its most
    widely held columns. The set does not depend on `columns`, which the coordinator selects.
    """
    modelled = [member.columns - member.unmodelled_columns for member in members]
    names = sorted(set[str]().union(*modelled))
    is_held = np.array([[name in held for name in names] for held in modelled], bool)
    row_counts = np.array([member.row_count for member in members])
    is_small = row_counts < limits.min_rows
    if not limits.pools_small_counts:
        is_held[is_small] = False
    elif is_small.any():
        # [s, t]: whether member t contributes every column that member s has kept so far.
        is_covered = np.ones((len(members), len(members)), bool)
        for index in np.argsort(-is_held.sum(axis=0), kind="stable"):
            holders = is_held[:, index]
            while True:
                peers = is_covered & holders
                is_pooled = peers.sum(axis=1) >= MIN_POOLING_SITES
                is_pooled &= peers @ row_counts >= limits.min_rows
                if not (is_exposed := holders & is_small & ~is_pooled).any():
                    break
                holders[is_exposed] = False
            is_covered[holders] &= holders
    by_name, absent = dict(zip(names, is_held.T, strict=True)), np.zeros(len(members), bool)
    contributed = [by_name.get(fold_name(name), absent) for name in columns]
    return np.array(contributed, bool).reshape(len(columns), len(members)).T
