"""Identifiers that depend only on a raw row's content, and subsets of a raw table's rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from orion_core.base.arrays import Bools, Ints
from orion_core.site.tables.fingerprint import hash_rows
from orion_core.site.tables.patients.grouping import encode_cells
from orion_core.site.tables.sources.raw import Chunk, RawTable

type RowHashes = NDArray[np.uint64]


def hash_raw_rows(raw: RawTable, columns: Iterable[str]) -> RowHashes:
    """Return a hash of each row's cells in `columns`, whatever the order of those."""
    names, blocks = sorted(columns), [np.zeros(0, np.uint64)]
    for chunk in raw.chunks:
        hashes = np.zeros(chunk.row_count, np.uint64)
        for name, cells in zip(names, chunk.load_columns(names), strict=True):
            dtype = raw.dtypes[name]
            cells = cells.cast(pl.String if dtype in (pl.Categorical, pl.Enum) else dtype)
            values = encode_cells(cells.to_physical() if dtype.is_temporal() else cells)
            hashes = hash_rows(values[None], hashes)
        blocks.append(hashes)
    return np.concatenate(blocks)


def identify_rows(raw: RawTable, columns: Iterable[str]) -> RowHashes:
    """Return a distinct hash for each row. Equal rows are numbered in their order."""
    hashes = hash_raw_rows(raw, columns)
    occurrences = pl.DataFrame({"hash": hashes}).select(pl.int_range(pl.len()).over("hash"))
    return hash_rows(occurrences.to_numpy().T.astype(np.float64), hashes)


@dataclass(frozen=True, eq=False)
class _SubsetChunk:
    parent: Chunk
    indices: Ints

    @property
    def row_count(self) -> int:
        return len(self.indices)

    def load_columns(self, names: Sequence[str]) -> list[pl.Series]:
        return [column.gather(self.indices) for column in self.parent.load_columns(names)]


def select_rows(raw: RawTable, is_selected: Bools) -> RawTable:
    if is_selected.all():
        return raw
    masks = np.split(is_selected, np.cumsum([chunk.row_count for chunk in raw.chunks])[:-1])
    chunks = map(_SubsetChunk, raw.chunks, map(np.flatnonzero, masks), strict=True)
    return replace(raw, chunks=[chunk for chunk in chunks if chunk.row_count])
