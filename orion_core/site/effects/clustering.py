"""A site's evidence that whole groups of patients received the same treatment."""

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.messages.describe import ColumnKind
from orion_core.messages.effect import ClusteringEvidence, ClusteringRequest
from orion_core.site.regression.columns import SiteColumns
from orion_core.site.shares import ShareContext

# The surprisal is released in these steps and up to this limit, so it reveals no group's size.
_SURPRISAL_STEP, _MAX_SURPRISAL = 4, 32


def compute_clustering_share(
    request: ClusteringRequest, columns: SiteColumns, context: ShareContext
) -> Ints:
    treatment, evidence = columns.get_values(request.treatment), []
    for name in request.columns:
        column, values = columns.table.find_column(name), columns.get_values(name)
        is_complete = ~np.isnan(treatment + values)
        if column and is_complete.any() and context.may_contribute((request.treatment, name)):
            is_numeric = column.kind is ColumnKind.NUMERIC
            evidence.append(_test_column(treatment[is_complete], values[is_complete], is_numeric))
        else:
            evidence.append(ClusteringEvidence())
    return np.array(evidence, np.int64).ravel()


def _test_column(treatment: Floats, values: Floats, is_numeric: bool) -> ClusteringEvidence:
    _, first_rows, groups, group_sizes = np.unique_all(values)
    if np.any(treatment != treatment[first_rows][groups]):
        return ClusteringEvidence(mixed_sites=1)
    _, _, arms, arm_sizes = np.unique_all(treatment)
    group_arms = arms[first_rows]
    surprisal = -(group_sizes - 1) @ np.log(arm_sizes[group_arms] / len(treatment))
    # A numeric treatment may have a different value in every group.
    group_counts = np.bincount(group_arms[group_sizes > 1], minlength=len(arm_sizes))
    is_replicated = group_counts.min() > 1 if len(arm_sizes) == 2 else group_counts.sum() > 3
    steps = np.diff(group_arms)
    is_monotone = is_numeric and (np.all(steps >= 0) or np.all(steps <= 0))
    rounded = min(int(surprisal) // _SURPRISAL_STEP * _SURPRISAL_STEP, _MAX_SURPRISAL)
    return ClusteringEvidence(0, int(is_replicated), int(not is_monotone), rounded)
