"""Temporary random-access storage for a table that can be read only once or sequentially."""

import io
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from orion_core.site.tables.sources.raw import MemoryChunk, RawTable, get_chunk_size

_MAX_MEMORY_BYTES = 64 * 1024**2


class SeriesSpool:
    """A thread-safe store that spills to an unlinked file, so a killed process leaves no rows."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def write_series(self, series: pl.Series) -> tuple[int, int]:
        """Append `series`, and return its (offset, size) in bytes."""
        content = series.to_frame("cells").write_ipc(None, compression="lz4").getvalue()
        with self._lock:
            return self._file.seek(0, io.SEEK_END), self._file.write(content)

    def read_series(self, offset: int, size: int) -> pl.Series:
        with self._lock:
            self._file.seek(offset)
            content = self._file.read(size)
        return pl.read_ipc(content).to_series()


def spool_columns(columns: Iterable[tuple[str, pl.Series]], column_count: int) -> RawTable:
    """Spool (name, series) pairs into a table, holding only one column in memory at a time."""
    spool, size = SeriesSpool(), get_chunk_size(column_count)
    dtypes: dict[str, pl.DataType] = {}
    extents: dict[tuple[int, int], dict[str, tuple[int, int]]] = defaultdict(dict)
    for name, cells in columns:
        dtypes[name] = cells.dtype
        for start in range(0, len(cells), size):
            piece = cells.slice(start, size)
            extents[start, len(piece)][name] = spool.write_series(piece)
    chunks = [SpooledChunk(count, spool, by_name) for (_, count), by_name in extents.items()]
    return RawTable(dtypes, chunks, is_streamed=len(chunks) > 1)


def spool_batches(names: Sequence[str], batches: Iterable[Iterable[pl.Series]]) -> RawTable:
    """Spool blocks of rows into a table. Each block has one series for each of `names`."""
    spool, chunks = SeriesSpool(), []
    seen_dtypes: dict[str, set[pl.DataType]] = {name: set() for name in names}
    for batch in batches:
        extents = {}
        for name, series in zip(names, batch, strict=True):
            if series.count() or series.dtype != pl.Float64:
                seen_dtypes[name].add(series.dtype)
            extents[name] = spool.write_series(series)
        chunks.append(SpooledChunk(len(series), spool, extents))
    # A SQLite column can hold numbers in some rows and text in others.
    dtypes = {n: seen.pop() if len(seen) == 1 else pl.String() for n, seen in seen_dtypes.items()}
    return RawTable(dtypes, chunks, is_streamed=len(chunks) > 1)


@dataclass(frozen=True, eq=False)
class SpooledChunk:
    row_count: int
    spool: SeriesSpool
    extents: Mapping[str, tuple[int, int]]  # Each column's (offset, size) in the spool.

    def load_columns(self, names: Sequence[str]) -> list[pl.Series]:
        return [self.spool.read_series(*self.extents[name]) for name in names]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a `MemoryChunk`, since another process cannot open the spool."""
        columns = {name: self.spool.read_series(*extent) for name, extent in self.extents.items()}
        return MemoryChunk, (self.row_count, columns)
