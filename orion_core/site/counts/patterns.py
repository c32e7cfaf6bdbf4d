"""Contingency tables of a child by its parents' patterns of levels, computed from bitmaps."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from orion_core.base.arrays import Bools, Floats, Indices, Ints
from orion_core.base.jit import compile_helper
from orion_core.messages.limits import MAX_PARENTS, MAX_SAMPLE_ROWS

Words = NDArray[np.uint64]

MAX_PATTERNS = MAX_SAMPLE_ROWS  # only a table with more rows than the sample can exceed it


class BitmapIndex(NamedTuple):
    """One bitmap for each level of each discrete variable, with one bit per row."""

    bitmaps: Words  # (levels of all variables, words)
    offsets: Ints  # variable v has bitmaps[offsets[v] : offsets[v + 1]]
    valid_rows: Words  # (words,): the bits that are not padding
    min_count: int  # below which a cell is sparse, or 0 without disclosure control

    @classmethod
    def from_levels(
        cls, levels: Mapping[int, Ints], sizes: Sequence[int], row_count: int, min_count: int = 0
    ) -> Self:
        """Index each variable's level indices. `sizes` are level counts, or 0 if continuous."""
        offsets, valid_rows = np.cumsum([0, *sizes]), _pack_bits(np.ones(row_count, dtype=bool))
        bitmaps = np.empty((offsets[-1], len(valid_rows)), dtype=np.uint64)
        for v, indices in levels.items():
            bitmaps[offsets[v] : offsets[v + 1]] = _pack_bits(indices == np.c_[: sizes[v]])
        return cls(bitmaps, offsets, valid_rows, min_count)

    @classmethod
    def from_partitions(cls, partitions: Sequence[Self]) -> Self:
        bitmaps, offsets, valid_rows, min_counts = zip(*partitions, strict=True)
        return cls(np.hstack(bitmaps), offsets[0], np.hstack(valid_rows), min_counts[0])


def _pack_bits(mask: Bools) -> Words:
    """Pack the last axis of `mask` into 64-bit words, padded with zeros."""
    packed = np.packbits(mask, axis=-1)
    words = np.zeros((*mask.shape[:-1], -(-packed.shape[-1] // 8)), dtype=np.uint64)
    words.view(np.uint8)[..., : packed.shape[-1]] = packed
    return words


class PatternTable(NamedTuple):
    """One thread's buffers for the observed patterns, which are in lexicographic order."""

    levels: Indices  # (parents, patterns)
    counts: Floats  # (child levels, patterns)
    totals: Floats  # (patterns,)
    parents: Indices  # (parents,): a family's parents, in the order of their selection
    path: Ints  # (parents,): the current pattern of the depth-first search
    matching_rows: Words  # (parents + 1, words): the rows that match each prefix of `path`

    @classmethod
    def from_index(cls, index: BitmapIndex) -> Self:
        word_count = len(index.valid_rows)
        # The padding prevents the rows of an array from mapping to the same CPU cache set.
        capacity = min(64 * word_count, MAX_PATTERNS) + 24
        return cls(
            np.empty((MAX_PARENTS + 1, capacity), dtype=np.int32),
            np.empty((np.diff(index.offsets).max(), capacity)),
            np.empty(capacity),
            np.empty(MAX_PARENTS + 1, dtype=np.int32),
            np.empty(MAX_PARENTS + 1, dtype=np.int64),
            np.empty((MAX_PARENTS + 1, word_count), dtype=np.uint64),
        )


@intrinsic  # type: ignore[untyped-decorator]
def _count_bits(_: Any, word: Any) -> Any:
    return word(word), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@compile_helper
def count_levels(index: BitmapIndex, variable: int) -> int:
    return int(index.offsets[variable + 1] - index.offsets[variable])


@compile_helper
def count_groups(index: BitmapIndex, parents: Indices) -> float:
    """Return the number of possible patterns of `parents`, observed or not."""
    count = 1.0
    for parent in parents:
        count *= count_levels(index, parent)
    return count


@compile_helper
def _intersect_bitmaps(left: Words, right: Words, out: Words) -> int:
    """Write the intersection to `out`, and return its number of rows."""
    count = np.uint64(0)
    for w in range(len(left)):
        out[w] = left[w] & right[w]
        count += _count_bits(left[w] & right[w])
    return np.int64(count)  # type: ignore[return-value]


@compile_helper
def _count_intersection(left: Words, right: Words) -> int:
    count = np.uint64(0)
    for w in range(len(left)):
        count += _count_bits(left[w] & right[w])
    return np.int64(count)  # type: ignore[return-value]


@compile_helper
def count_patterns(index: BitmapIndex, child: int, parents: Indices, table: PatternTable) -> int:
    """Write the observed patterns to `table`. Return their number, or 0 if over MAX_PATTERNS."""
    path, matching, last_level = table.path, table.matching_rows, count_levels(index, child) - 1
    row_count = _intersect_bitmaps(index.valid_rows, index.valid_rows, matching[0])
    pattern = depth = path[0] = 0
    while depth >= 0:
        if depth == len(parents):
            if pattern == MAX_PATTERNS:
                return 0
            for j in range(depth):
                table.levels[j, pattern] = path[j] - 1
            table.totals[pattern] = row_count
            for level in range(last_level):
                bitmap = index.bitmaps[index.offsets[child] + level]
                count = _count_intersection(matching[depth], bitmap)
                table.counts[level, pattern] = count
                row_count -= count
            table.counts[last_level, pattern] = row_count
            pattern, depth = pattern + 1, depth - 1
        elif path[depth] == count_levels(index, parents[depth]):
            depth -= 1
        else:
            bitmap = index.bitmaps[index.offsets[parents[depth]] + path[depth]]
            path[depth] += 1
            row_count = _intersect_bitmaps(matching[depth], bitmap, matching[depth + 1])
            if row_count:
                depth += 1
                path[depth] = 0
    return pattern


@compile_helper
def stratify_patterns(table: PatternTable, pattern_count: int, merged: int, others: int) -> int:
    """Merge the first `merged` parents into factor 0, and return its number of strata.

    The next `others` parents become factors 1 and up.
    """
    stratum_count = 0
    for pattern in range(pattern_count):
        is_new = pattern == 0
        for j in range(merged):
            is_new = is_new or table.levels[j, pattern] != table.path[j]
            table.path[j] = table.levels[j, pattern]
        stratum_count += is_new
        for step in range(others):
            j = step if merged else others - 1 - step  # so that none is overwritten before it moves
            table.levels[1 + j, pattern] = table.levels[merged + j, pattern]
        table.levels[0, pattern] = stratum_count - 1
    return stratum_count
