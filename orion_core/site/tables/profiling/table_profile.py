"""Single-pass column statistics and a row sample, both independent of row order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.base.declarations import ColumnRule, ColumnType
from orion_core.base.errors import InputError
from orion_core.base.labels import format_number_label
from orion_core.messages.describe import MAX_DISCRETE_VALUES, ColumnKind
from orion_core.site.outliers import TrimmedRange
from orion_core.site.tables.categorical_parser import CategoricalParser
from orion_core.site.tables.fingerprint import hash_rows
from orion_core.site.tables.partitions import Parser, Transform, TransformedPartition, parse_chunks
from orion_core.site.tables.profiling.type_inference import ColumnFormat, infer_formats
from orion_core.site.tables.sources.raw import RawTable
from orion_core.site.tables.table import TablePartition

SAMPLE_ROWS = 1024  # Enough to detect a relation between columns.
# A sentinel in 0.1% of rows can create a false edge, so narrow tables get a larger sample.
_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS = 8192, 2**20
# Larger magnitudes count as infinite: they are not measurements, and overflow sums of squares.
_MAX_MAGNITUDE = 1e100


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    """Exact statistics of a parsed column, and its values in the table's samples."""

    name: str
    rule: ColumnRule
    parser: Parser
    minimum: float
    maximum: float
    minimum_count: int
    maximum_count: int
    observed_count: int
    infinite_count: int
    sample: Floats  # Identical rows recur in proportion to their frequency.
    distinct_sample: Floats  # Each distinct row occurs once.
    head: Floats  # The first rows, in source order.

    @property
    def is_multivalued(self) -> bool:
        return self.minimum_count + self.maximum_count < self.observed_count

    @cached_property
    def levels(self) -> tuple[str, ...]:
        """The labels, or the values of an undeclared numeric column that has at most two."""
        if isinstance(self.parser, CategoricalParser):
            return tuple(self.parser.counts)
        if self.is_multivalued or self.rule.type:
            return ()
        return tuple(map(format_number_label, sorted({self.minimum, self.maximum})))

    @property
    def kind(self) -> ColumnKind:
        if len(self.levels) < 3:
            return ColumnKind.BINARY if self.levels else ColumnKind.NUMERIC
        is_ordinal = self.rule.type is ColumnType.ORDINAL
        return ColumnKind.ORDINAL if is_ordinal else ColumnKind.CATEGORICAL

    @cached_property
    def sorted_values(self) -> Floats:
        return np.sort(self.sample)[: np.count_nonzero(self.sample == self.sample)]

    @cached_property
    def distinct_count(self) -> int:
        values = self.sorted_values
        return int(np.count_nonzero(values[1:] != values[:-1])) + 1

    @cached_property
    def trimmed_range(self) -> TrimmedRange:
        return TrimmedRange() if self.levels else TrimmedRange.from_sorted(self.sorted_values)

    @property
    def is_continuous(self) -> bool:
        return not self.levels and self.distinct_count > MAX_DISCRETE_VALUES


@dataclass(frozen=True, eq=False)
class TableProfile:
    """The columns of `raw` that `rules` names, as they parse under those rules."""

    raw: RawTable
    decimal: str | None
    min_category: int
    rules: Mapping[str, ColumnRule] = field(default_factory=dict)
    formats: Mapping[str, ColumnFormat] = field(default_factory=dict)
    partitions: Sequence[TablePartition] = ()
    columns: Sequence[ColumnProfile] = ()  # Those that have a parser.
    empty_rows: Sequence[Sequence[int]] = ()  # The rows without a value, in each partition.
    multiplicities: Sequence[int] = ()  # The frequency of each row of the distinct sample.

    @classmethod
    def from_raw(
        cls, raw: RawTable, rules: Mapping[str, ColumnRule], decimal: str | None, min_category: int
    ) -> Self:
        if not rules:
            raise InputError("every column is a key or an identifier. Supply columns to analyse.")
        return cls(raw, decimal, min_category).add_rules(rules)

    @property
    def row_count(self) -> int:
        return sum(p.row_count for p in self.partitions) - sum(map(len, self.empty_rows))

    @property
    def parsers(self) -> dict[str, Parser]:
        return {name: form.parser for name, form in self.formats.items() if form.parser}

    def add_rules(self, rules: Mapping[str, ColumnRule]) -> Self:
        """Return the profile with `rules` added to its own, or replacing them."""
        if not rules:
            return self
        formats = {
            **self.formats,
            **infer_formats(self.raw, rules, self.decimal, self.min_category),
        }
        profile = replace(self, rules={**self.rules, **rules}, formats=formats)
        return profile._scan_partitions(parse_chunks(self.raw, profile.parsers))

    def add_masks(self, masks: Sequence[Transform]) -> Self:
        partitions = [TransformedPartition(partition, masks) for partition in self.partitions]
        return self._scan_partitions(partitions) if masks else self

    def _scan_partitions(self, partitions: Sequence[TablePartition]) -> Self:
        names, statistics, empty_rows = list(self.parsers), [], []
        size = max(SAMPLE_ROWS, 2 * len(names))
        capacity = max(size, min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // max(len(names), 1)))
        reservoir, head = _Reservoir(len(names), capacity), np.empty((len(names), 0))
        for partition in partitions:
            values = partition.read_columns(names)
            candidates = np.flatnonzero(np.isnan(values[:1]))
            empty_rows.append(candidates[np.isnan(values[:, candidates]).all(axis=0)].tolist())
            statistics.append(_compute_statistics(values))
            reservoir.add_rows(values)
            head = head if head.size else values[:, : 2 * SAMPLE_ROWS].copy()
        lows, highs, *counts = np.array(statistics).swapaxes(0, 1)
        minima, maxima = np.fmin.reduce(lows), np.fmax.reduce(highs)
        counts[:2] = counts[0] * (lows == minima), counts[1] * (highs == maxima)
        totals = np.sum(counts, axis=1).astype(int).tolist()
        samples = reservoir.build_weighted_sample(), reservoir.rows[:, :size], head
        fields = [self.rules[n] for n in names], self.parsers.values(), minima, maxima, *totals
        return replace(
            self,
            partitions=partitions,
            columns=list(map(ColumnProfile, names, *fields, *samples, strict=True)),
            empty_rows=empty_rows,
            multiplicities=reservoir.counts[:size].tolist(),
        )


def mask_infinities(values: Floats) -> Floats:
    return np.where(np.abs(values) > _MAX_MAGNITUDE, np.nan, values)


def _compute_statistics(values: Floats) -> list[Floats | Ints]:
    """Mask infinities in place, and return the fields `minimum` to `infinite_count` by column."""
    low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    parsed, infinite = _count_true(values == values), np.zeros(len(values), np.int64)
    for index in np.flatnonzero((low < -_MAX_MAGNITUDE) | (high > _MAX_MAGNITUDE)).tolist():
        values[index] = finite = mask_infinities(values[index])
        low[index], high[index] = np.fmin.reduce(finite), np.fmax.reduce(finite)
        infinite[index] = parsed[index] - np.count_nonzero(finite == finite)
    extreme_counts = [_count_true(values == bound[:, None]) for bound in (low, high)]
    return [low, high, *extreme_counts, parsed - infinite, infinite]


def _count_true(mask: Bools) -> Ints:
    """Return `mask.sum(axis=1)`, several times faster."""
    return np.fromiter(map(np.count_nonzero, mask), np.int64, len(mask))


class _Reservoir:
    """The distinct `rows` with the smallest hashes (bottom-k sampling), and their `counts`."""

    def __init__(self, width: int, capacity: int) -> None:
        self.rows, self.counts = np.empty((width, 0)), np.empty(0, np.int64)
        self._hashes, self._capacity = np.empty(0, np.uint64), capacity

    def add_rows(self, values: Floats) -> None:
        hashes = hash_rows(values)
        if len(self._hashes) == self._capacity:
            rows = np.flatnonzero(hashes <= self._hashes[-1])
            hashes, values = hashes[rows], values[:, rows]
        values = np.hstack([self.rows, values]) if len(self._hashes) else values
        counts = np.concatenate([self.counts, np.ones(len(hashes), np.int64)])
        order = np.argsort(hashes := np.concatenate([self._hashes, hashes]))
        starts = np.flatnonzero(np.append(True, np.diff(hashes[order]) != 0))
        self.counts = np.add.reduceat(counts[order], starts)[: self._capacity]
        kept = order[starts[: self._capacity]]
        self._hashes, self.rows = hashes[kept], values.take(kept, axis=1)

    def build_weighted_sample(self) -> Floats:
        if (total := int(self.counts.sum())) == len(self.counts):
            return self.rows
        ranks = np.linspace(0, total, min(total, self._capacity), endpoint=False)
        return self.rows.take(np.searchsorted(np.cumsum(self.counts), ranks, "right"), axis=1)
