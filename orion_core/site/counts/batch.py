"""Scores and independence tests for a batch of discrete families, with the GIL released."""

import math

import numpy as np

from orion_core.base.arrays import Floats, Indices, Ints
from orion_core.base.jit import compile_helper, compile_kernel
from orion_core.messages.score import NO_PARENT
from orion_core.site.counts import exact, models, protected
from orion_core.site.counts.models import MAX_SWEEPS, IpfWorkspace, add_margin, fit_main_effects
from orion_core.site.counts.patterns import (
    BitmapIndex,
    PatternTable,
    count_levels,
    count_patterns,
    stratify_patterns,
)
from orion_core.site.counts.sparse import sum_counts


def fit_tables(index: BitmapIndex, children: Indices, parents: Indices, is_test: bool) -> Floats:
    """Return the model, residual and poolable bits of each family, with shape (3, families).

    With `is_test`, return each last parent's log-likelihood ratio and its null mean instead.
    """
    children, parents = np.array(children, np.int32), np.array(parents, np.int32, order="C")
    nats, sizes = np.zeros((2 if is_test else 3, len(children))), (parents != NO_PARENT).sum(axis=1)
    if len(children):
        table = PatternTable.from_index(index)
        work = IpfWorkspace.from_table(table)
        _fit_table_batch(index, (children, parents, sizes), is_test, table, work, nats)
    return nats / math.log(2)


@compile_kernel
def _fit_table_batch(
    index: BitmapIndex,
    families: tuple[Indices, Indices, Ints],
    is_test: bool,
    table: PatternTable,
    work: IpfWorkspace,
    out: Floats,
) -> None:
    (children, parent_rows, sizes), is_additive = families, False
    for k in range(len(children)):
        child, parents = children[k], parent_rows[k, : sizes[k]]
        if not is_test:
            if index.min_count:
                loss, optimism, poolable = protected.score_family(
                    index, child, parents, table, work
                )
            else:
                loss, optimism, poolable, _ = exact.score_family(index, child, parents, table, work)
            out[0, k], out[1, k], out[2, k] = optimism + poolable, loss, poolable
            continue
        # Consecutive tests often differ only in the tested parent.
        is_repeat = k > 0 and child == children[k - 1] and sizes[k] == sizes[k - 1]
        for j in range(sizes[k] - 1):
            is_repeat = is_repeat and parents[j] == parent_rows[k - 1, j]
        if not is_repeat and not index.min_count:
            is_additive = exact.score_family(index, child, parents[:-1], table, work)[3]
        shape = count_levels(index, child), count_patterns(index, child, parents, table)
        if shape[1]:
            out[0, k], out[1, k] = _run_g_test(index, parents, is_additive, table, shape, work)


@compile_helper
def _run_g_test(
    index: BitmapIndex,
    parents: Indices,
    is_additive: bool,
    table: PatternTable,
    shape: tuple[int, int],
    work: IpfWorkspace,
) -> tuple[float, float]:
    """Return the log-likelihood ratio of the last parent's main effect, and its null mean."""
    level_count, pattern_count = shape
    last, group_count = len(parents) - 1, count_levels(index, parents[-1])
    if is_additive:
        for j in range(last):
            add_margin(table, shape, j, count_levels(index, parents[j]), work)
    else:
        add_margin(table, shape, 0, stratify_patterns(table, pattern_count, last, 1), work)
        last = 1
    add_margin(table, shape, last, group_count, work)
    dof = protected.tie_margin(level_count, last, index.min_count, work)

    fitted, groups = work.fitted[:level_count], table.levels[last, :pattern_count]
    models.reset_fit(table, pattern_count, fitted)
    null_loss, _ = fit_main_effects(table, shape, last, work, MAX_SWEEPS)
    models.compute_margin(fitted, groups, work.expected, 0, group_count)
    null_mean = models.compute_null_mean(work.expected[:level_count], group_count, work.scratch)
    if work.has_ties[last]:
        null_mean = min(null_mean, dof / 2)
    gain = null_loss - fit_main_effects(table, shape, last + 1, work, MAX_SWEEPS)[0]
    row_count = sum_counts(table.totals[:pattern_count])
    # Small strata inflate the ratio, by a factor of two for matched pairs.
    return max(gain, 0.0) * max(1 - work.offsets[last] / row_count, 0.0), null_mean
