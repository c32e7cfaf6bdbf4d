"""Implementations of `TablePartition` that parse, cache and transform a source's chunks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.site.tables.categorical_parser import CategoricalParser
from orion_core.site.tables.numeric_parser import NumericParser
from orion_core.site.tables.sources.raw import Chunk, RawTable
from orion_core.site.tables.table import TablePartition

Parser = NumericParser | CategoricalParser


def parse_chunks(raw: RawTable, parsers: Mapping[str, Parser]) -> list[TablePartition]:
    """Return a partition for each chunk. Unless `raw` is streamed, it is parsed now, and once."""
    partitions: list[TablePartition] = [_ParsedPartition(chunk, parsers) for chunk in raw.chunks]
    if raw.is_streamed:
        return partitions
    indices = {name: index for index, name in enumerate(parsers)}
    return [_ArrayPartition(part.read_columns(list(parsers)), indices) for part in partitions]


@dataclass(frozen=True, eq=False)
class _ParsedPartition:
    chunk: Chunk
    parsers: Mapping[str, Parser]

    @property
    def row_count(self) -> int:
        return self.chunk.row_count

    def read_columns(self, names: Sequence[str]) -> Floats:
        values, distinct = np.empty((len(names), self.row_count)), list(dict.fromkeys(names))
        cells = dict(zip(distinct, self.chunk.load_columns(distinct) if names else [], strict=True))
        for column, name in zip(values, names, strict=True):
            column[:] = self.parsers[name].parse_series(cells[name])
        return values


@dataclass(frozen=True, eq=False)
class _ArrayPartition:
    values: Floats
    column_indices: Mapping[str, int]

    @property
    def row_count(self) -> int:
        return int(self.values.shape[1])

    def read_columns(self, names: Sequence[str]) -> Floats:
        return self.values[[self.column_indices[name] for name in names]]


@dataclass(frozen=True, eq=False)
class Transform:
    """A picklable, row-wise rule: `column` is `compute` of the values of the columns `inputs`."""

    column: str
    inputs: tuple[str, ...]
    compute: Callable[..., Floats]


def apply_transforms(values: dict[str, Floats], transforms: Iterable[Transform]) -> None:
    """Add or replace the output of each of `transforms` in `values`, in order."""
    for transform in transforms:
        values[transform.column] = transform.compute(*(values[name] for name in transform.inputs))


@dataclass(frozen=True, eq=False)
class TransformedPartition:
    """Drops the row indices `dropped_rows`, and applies the transforms that a read depends on."""

    partition: TablePartition
    transforms: Sequence[Transform]
    dropped_rows: Sequence[int] = ()

    @property
    def row_count(self) -> int:
        return self.partition.row_count - len(self.dropped_rows)

    def read_columns(self, names: Sequence[str]) -> Floats:
        required, pending = set(names), list[Transform]()
        for transform in reversed(self.transforms):
            if transform.column in required:
                required.remove(transform.column)
                required.update(transform.inputs)
                pending.append(transform)
        inputs = sorted(required) if pending else names
        block = self.partition.read_columns(inputs)
        if pending:
            apply_transforms(values := dict(zip(inputs, block, strict=True)), reversed(pending))
            block = np.array([values[name] for name in names])
        if self.dropped_rows:
            block = np.ascontiguousarray(np.delete(block, self.dropped_rows, axis=1))
        return block
