"""The format-independent output of a source reader: named, unparsed columns in chunks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Decimal
from importlib import import_module
from numbers import Real
from types import ModuleType
from typing import Protocol, Self

import numpy as np
import polars as pl

from orion_core.base.declarations import ColumnRule
from orion_core.base.errors import InputError
from orion_core.messages.findings import Finding

_MAX_CHUNK_CELLS = 2**23
_MAX_CHUNK_ROWS = 2**18

# Maps a source's column names to the indices of the columns to read.
type Selector = Callable[[Sequence[str]], list[int]]


class Chunk(Protocol):
    """A picklable block of unparsed rows that fits in memory."""

    @property
    def row_count(self) -> int: ...

    def load_columns(self, names: Sequence[str]) -> list[pl.Series]: ...


@dataclass(frozen=True, eq=False)
class MemoryChunk:
    row_count: int
    columns: Mapping[str, pl.Series]

    def load_columns(self, names: Sequence[str]) -> list[pl.Series]:
        return [self.columns[name] for name in names]


@dataclass(frozen=True)
class RawTable:
    dtypes: Mapping[str, pl.DataType]
    chunks: Sequence[Chunk]
    # Whether chunks are reloaded on each use, because together they may not fit in memory.
    is_streamed: bool = False
    # Rules from the format's own metadata, such as the order of ordinal levels.
    implied_rules: Mapping[str, ColumnRule] = field(default_factory=dict)
    separator: str | None = None
    # The decimal marks of the text columns that the reader has already cast to numbers.
    decimal_marks: frozenset[str] = frozenset()
    findings: tuple[Finding, ...] = ()

    @classmethod
    def from_columns(cls, columns: Mapping[str, pl.Series]) -> Self:
        row_count, size = max(map(len, columns.values()), default=0), get_chunk_size(len(columns))
        chunks = [
            MemoryChunk(
                min(size, row_count - start),
                {n: s.slice(start, size) if row_count > size else s for n, s in columns.items()},
            )
            for start in range(0, row_count, size)
        ]
        return cls({name: series.dtype for name, series in columns.items()}, chunks)

    def load_column(self, name: str) -> pl.Series:
        """Return column `name`, concatenated over all chunks."""
        pieces = [chunk.load_columns([name])[0].cast(self.dtypes[name]) for chunk in self.chunks]
        return pl.concat(pieces).alias(name)


def get_chunk_size(column_count: int) -> int:
    return min(_MAX_CHUNK_ROWS, _MAX_CHUNK_CELLS // max(column_count, 1))


def build_series(cells: Sequence[object]) -> pl.Series:
    """Convert Python objects to a series. Mixed types become text, which is parsed later."""
    types = set(map(type, cells)) - {type(None)}

    def has_only(*expected: type) -> bool:
        return all(issubclass(actual, expected) for actual in types)

    if types and has_only(bool, np.bool_):
        return pl.Series(np.array(cells, dtype=np.float64), nan_to_null=True).cast(pl.Boolean)
    if has_only(Real, Decimal, np.bool_):
        numbers = np.array(cells, dtype=np.float64)
        # Distinct long integer keys could round to the same float, so they become text.
        if types & {float, np.float64} or not (np.abs(numbers) >= 2**53).any():
            return pl.Series(numbers, nan_to_null=True)
    if has_only(str):
        return pl.Series(cells, dtype=pl.String)
    if has_only(timedelta):
        return pl.Series(cells, dtype=pl.Duration)
    # Polars has no type for a mix of naive and aware timestamps, so those become ISO text.
    if has_only(date, time) and (dates := pl.Series(cells, strict=False)).dtype.is_temporal():
        return dates
    # These types are unsupported, so their values are never read.
    if has_only(bytes, memoryview, list, tuple, dict, np.ndarray):
        return pl.Series([None] * len(cells), dtype=pl.Binary)
    return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)


def import_optional(name: str, extra: str) -> ModuleType:
    """Import module `name`, or raise InputError that names the `extra` to install."""
    try:
        return import_module(name)
    except ImportError:
        raise InputError(
            f"reading this source requires the package {name}. Install ORION with its `{extra}` "
            f'extra: run pip install ".[{extra}]" in its source directory.'
        ) from None


def summarize_error(error: BaseException) -> str:
    """Return the first line of a library's error message, or else the exception's type name."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
