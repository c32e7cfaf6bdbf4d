"""The score of a contingency table under disclosure control. Code lengths are in nats.

A table without sparse cells is scored exactly. Otherwise its parents are *strong* or *weak*:

- A weak parent has only a main effect, with no parameter for a sparse cell.
- The strong parents' table is fitted whole, since false parents would make up for any misfit. Its
  sparse cells are first rounded, unless there are three or more: the score then sums over them.

Weak parents never add to that number, or irrelevant ones could split one sparse cell into many.
"""

import math

from orion_core.base.arrays import Indices
from orion_core.base.jit import compile_helper
from orion_core.site.counts import exact, models, rounding, sparse
from orion_core.site.counts.models import (
    MAX_SWEEPS,
    POOLABLE_COST_WEIGHT,
    IpfWorkspace,
    fit_main_effects,
)
from orion_core.site.counts.patterns import (
    BitmapIndex,
    PatternTable,
    count_groups,
    count_levels,
    count_patterns,
    stratify_patterns,
)

# The net gain of a strong parent. An independent column has it about once in a hundred tables.
MIN_STRONG_GAIN = 3.0
# A patient who is alone in a pattern leaves two sparse cells of a binary child. Rounding up to four
# cells gives the `alarm` network two to three times as many false edges.
MAX_ROUNDED_CELLS = 2


@compile_helper
def score_family(
    index: BitmapIndex, child: int, parents: Indices, table: PatternTable, work: IpfWorkspace
) -> tuple[float, float, float]:
    """Return the loss, optimism and poolable cost. Over MAX_PATTERNS, weak parents are ignored."""
    level_count, ordered = count_levels(index, child), table.parents[: len(parents)]
    for j in range(len(parents)):
        ordered[j] = parents[j]
    pattern_count, strong_count = count_patterns(index, child, parents, table), len(parents)
    counts = table.counts[:level_count, :pattern_count]
    if not pattern_count or sparse.count_sparse_cells(counts, index.min_count, work.scratch):
        strong_count = _select_strong_parents(index, child, ordered, table, work)
        pattern_count = _count_rounded(index, child, ordered[:strong_count], table, work)
    strong, shape = ordered[:strong_count], (level_count, pattern_count)
    loss, optimism, poolable, _ = exact.score_table(index, strong, table, shape, work)
    size = count_patterns(index, child, ordered, table) if strong_count < len(parents) else 0
    if not size:
        return loss, optimism, poolable
    weak, row_count = ordered[strong_count:], sparse.sum_counts(table.totals[:size])
    gain, dof = _fit_weak_parents(index, strong_count, weak, table, (level_count, size), work)
    return loss - gain, optimism + dof / 2, poolable + dof * max(math.log(row_count) - 1, 0.0) / 2


@compile_helper
def _count_rounded(
    index: BitmapIndex, child: int, parents: Indices, table: PatternTable, work: IpfWorkspace
) -> int:
    """Run `count_patterns`, and round the sparse cells if there are at most MAX_ROUNDED_CELLS."""
    level_count = count_levels(index, child)
    pattern_count = count_patterns(index, child, parents, table)
    counts = table.counts[:level_count, :pattern_count]
    sparse_count = sparse.count_sparse_cells(counts, index.min_count, work.scratch)
    if len(parents) and 0 < sparse_count <= MAX_ROUNDED_CELLS:
        shape = level_count, pattern_count, len(parents)
        rounding.round_sparse_cells(table, shape, index.min_count, work.scratch)
    return pattern_count


@compile_helper
def _select_strong_parents(
    index: BitmapIndex, child: int, parents: Indices, table: PatternTable, work: IpfWorkspace
) -> int:
    """Move the strong `parents` to the front by forward selection, and return their number."""
    for count in range(len(parents)):
        # The baseline is not rounded, or a parent would gain by splitting the sparse cells.
        size = count_patterns(index, child, parents[:count], table)
        baseline = _compute_saturated_length(index, child, parents[:count], size, table, work)
        best, length = -1, baseline - MIN_STRONG_GAIN
        for j in range(count, len(parents)):
            parents[count], parents[j] = parents[j], parents[count]
            extended = parents[: count + 1]
            size = _count_rounded(index, child, extended, table, work)
            candidate = _compute_saturated_length(index, child, extended, size, table, work)
            parents[count], parents[j] = parents[j], parents[count]
            if size and candidate < length:
                best, length = j, candidate
        if best < 0:
            return count
        parents[count], parents[best] = parents[best], parents[count]
    return len(parents)


@compile_helper
def _compute_saturated_length(
    index: BitmapIndex,
    child: int,
    parents: Indices,
    pattern_count: int,
    table: PatternTable,
    work: IpfWorkspace,
) -> float:
    counts = table.counts[: count_levels(index, child), :pattern_count]
    loss, optimism, poolable = exact.split_bdeu(counts, count_groups(index, parents), work.scratch)
    return loss + optimism + POOLABLE_COST_WEIGHT * poolable


@compile_helper
def _fit_weak_parents(
    index: BitmapIndex,
    strong_count: int,
    weak: Indices,
    table: PatternTable,
    shape: tuple[int, int],
    work: IpfWorkspace,
) -> tuple[float, int]:
    """Return the gain and degrees of freedom of main effects, within the strong parents' strata."""
    (level_count, pattern_count), dof = shape, 0
    stratum_count = stratify_patterns(table, pattern_count, strong_count, len(weak))
    models.add_margin(table, shape, 0, stratum_count, work)
    models.reset_fit(table, pattern_count, work.fitted[:level_count])
    null_loss, _ = fit_main_effects(table, shape, 1, work, 1)
    for j in range(1, len(weak) + 1):
        models.add_margin(table, shape, j, count_levels(index, weak[j - 1]), work)
        margin_dof = tie_margin(level_count, j, index.min_count, work)
        dof += min(margin_dof, max(margin_dof - _count_empty_cells(level_count, j, work), 1))
    gain = null_loss - fit_main_effects(table, shape, len(weak) + 1, work, MAX_SWEEPS)[0]
    # Small strata inflate the gain, as in the G-test.
    return gain * (1 - stratum_count / sparse.sum_counts(table.totals[:pattern_count])), dof


@compile_helper
def tie_margin(level_count: int, factor: int, min_count: int, work: IpfWorkspace) -> int:
    """Tie the sparse cells of a factor's two-way table. Return the degrees of freedom left."""
    start, stop = work.offsets[factor], work.offsets[factor + 1]
    counts, is_tied = work.observed[:level_count, start:stop], work.is_tied[:, start:stop]
    tied_dof = sparse.tie_sparse_cells(counts, min_count, work.expected, is_tied)
    work.has_ties[factor] = tied_dof > 0
    return max((level_count - 1) * (stop - start - 1) - tied_dof, 0)


@compile_helper
def _count_empty_cells(level_count: int, factor: int, work: IpfWorkspace) -> int:
    """Count the empty cells of a factor's table that are not tied. They gain nothing by chance."""
    count = 0
    for level in range(level_count):
        for group in range(work.offsets[factor], work.offsets[factor + 1]):
            count += not (work.observed[level, group] or work.is_tied[level, group])
    return count
