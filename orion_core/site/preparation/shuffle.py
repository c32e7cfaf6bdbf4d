"""Random sampling that is invariant to the order of a table's rows and to its units.

The rows are sorted and permuted with a fixed seed. Samples and draws depend only on that rank.
"""

import zlib

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.messages.describe import ColumnKind
from orion_core.site.tables.table import Table


def compute_shuffled_ranks(table: Table) -> Ints:
    """Return each row's rank in the shuffled table. Only identical rows depend on input order."""
    ranks, distinct_count = np.zeros(table.row_count, dtype=np.int64), 1
    # Complete numeric columns come first: one usually fixes the order, whatever columns are added.
    columns = sorted(table.columns, key=lambda c: (-c.observed_count, c.kind != ColumnKind.NUMERIC))
    for column in columns:
        values = np.concatenate([p.read_columns([column.name])[0] for p in table.partitions])
        column_ranks, level_count = _compute_dense_ranks(np.nan_to_num(values, False, np.inf))
        del values
        if distinct_count == 1:
            ranks, distinct_count = column_ranks, level_count
        else:
            ranks *= level_count
            ranks += column_ranks
            del column_ranks
            ranks, distinct_count = _compute_dense_ranks(ranks)
        if distinct_count == table.row_count:
            break
    permutation = np.random.default_rng(0).permutation(table.row_count)
    if distinct_count == table.row_count:
        return permutation[ranks]
    ranks[np.argsort(ranks)] = permutation
    return ranks


def _compute_dense_ranks(values: Floats | Ints) -> tuple[Ints, int]:
    """Return np.unique's inverse and size, in half the memory. `values` is sorted in place."""
    order = np.argsort(values)
    values.sort()
    sorted_ranks = np.zeros(len(values), dtype=np.int32)
    np.cumsum(values[1:] != values[:-1], out=sorted_ranks[1:])
    ranks = np.empty_like(order)
    ranks[order] = sorted_ranks
    return ranks, int(sorted_ranks[-1]) + 1


def draw_uniform(ranks: Ints, stream_name: str) -> Floats:
    """Return a number in (0, 1) that depends only on each rank and `stream_name` (SplitMix64)."""
    state = ranks.astype(np.uint64) + np.uint64(zlib.crc32(stream_name.encode()) << 32)
    state *= np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(multiplier)
    return ((state >> np.uint64(12)) + 0.5) / 2.0**52
