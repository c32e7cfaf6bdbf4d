"""The score of a contingency table in which every cell is fitted. Code lengths are in nats."""

from orion_core.base.arrays import Floats, Indices
from orion_core.base.jit import compile_helper
from orion_core.site.counts import models
from orion_core.site.counts.models import (
    INITIAL_SWEEPS,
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
)
from orion_core.site.counts.sparse import sum_counts

# IPF continues after INITIAL_SWEEPS only if LOOKAHEAD_SWEEPS more, each gaining as much as the
# last, would give the main-effects model the shorter code.
LOOKAHEAD_SWEEPS = 3


@compile_helper
def split_bdeu(counts: Floats, group_count: float, scratch: Floats) -> tuple[float, float, float]:
    """Split the BDeu code length into loss, optimism and the remainder, which is poolable."""
    loss, cost = models.compute_bdeu(counts, group_count)
    optimism = models.estimate_optimism(counts, scratch)
    return loss, optimism, max(cost - optimism, 0.0)


@compile_helper
def score_family(
    index: BitmapIndex, child: int, parents: Indices, table: PatternTable, work: IpfWorkspace
) -> tuple[float, float, float, bool]:
    """Return `score_table` of a family, or of its child alone if it has over MAX_PATTERNS."""
    pattern_count = count_patterns(index, child, parents, table)
    if not pattern_count:
        parents = parents[:0]
        pattern_count = count_patterns(index, child, parents, table)
    return score_table(index, parents, table, (count_levels(index, child), pattern_count), work)


@compile_helper
def score_table(
    index: BitmapIndex,
    parents: Indices,
    table: PatternTable,
    shape: tuple[int, int],
    work: IpfWorkspace,
) -> tuple[float, float, float, bool]:
    """Return the better model's loss, optimism and poolable cost, and whether it is additive.

    In the main-effects model, each parent costs what it adds to the BDeu code as the only parent.
    """
    level_count, pattern_count = shape
    counts = table.counts[:level_count, :pattern_count]
    loss, optimism, poolable = split_bdeu(counts, count_groups(index, parents), work.scratch)
    if len(parents) < 2:
        return loss, optimism, poolable, False

    child_margin = work.expected[:level_count, :1]
    for level in range(level_count):
        child_margin[level, 0] = sum_counts(counts[level])
    _, null_optimism, null_poolable = split_bdeu(child_margin, 1.0, work.scratch)
    main_optimism, main_poolable = null_optimism, null_poolable
    for j in range(len(parents)):
        models.add_margin(table, shape, j, count_levels(index, parents[j]), work)
        margin = work.observed[:level_count, work.offsets[j] : work.offsets[j + 1]]
        _, margin_optimism, margin_poolable = split_bdeu(margin, margin.shape[1], work.scratch)
        main_optimism += max(margin_optimism - null_optimism, 0.0)
        main_poolable += max(margin_poolable - null_poolable, 0.0)
    max_loss = loss + optimism - main_optimism + POOLABLE_COST_WEIGHT * (poolable - main_poolable)
    if max_loss > loss:
        models.reset_fit(table, pattern_count, work.fitted[:level_count])
        main_loss, discrepancy = fit_main_effects(table, shape, len(parents), work, INITIAL_SWEEPS)
        if discrepancy and main_loss - LOOKAHEAD_SWEEPS * discrepancy / 2 < max_loss:
            main_loss, _ = fit_main_effects(table, shape, len(parents), work, MAX_SWEEPS)
        # When the loss per parameter is small, the optimism of a logistic fit exceeds its χ²
        # approximation (Sur, Chen and Candès, 2019).
        inflation = 2 * main_optimism**2 / (main_loss + 2 * main_optimism + models.EPSILON)
        if main_loss + inflation < max_loss:
            return main_loss, main_optimism + inflation, main_poolable, True
    return loss, optimism, poolable, False
