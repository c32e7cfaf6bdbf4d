"""Histograms of keyed row hashes, which measure how two tables differ without storing either."""

import hmac
from dataclasses import dataclass
from statistics import median
from typing import Self

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.site.tables.fingerprint import hash_rows
from orion_core.site.tables.table import Column, Table

ROW_BUCKETS, CELL_BUCKETS = 65_536, 256


@dataclass(frozen=True, eq=False)
class TableSketch:
    """A changed row moves one count in `rows`, and at most one in each histogram of `columns`."""

    rows: Ints
    columns: dict[str, Ints]  # Keyed by a hash of the column's name and labels.

    @classmethod
    def from_table(cls, table: Table, secret: bytes) -> Self:
        columns = sorted(table.recorded.columns, key=lambda column: column.name)
        rows = np.zeros(ROW_BUCKETS, np.int64)
        cells = np.zeros((len(columns), CELL_BUCKETS), np.int64)
        seed = int.from_bytes(hmac.digest(secret, b"rows", "sha256")[:7])
        for partition in table.recorded.partitions:
            values = partition.read_columns([column.name for column in columns])
            for column, column_values, counts in zip(columns, values, cells, strict=True):
                column_values[:] = _rank_labels(column, column_values)
                counts += count_hashes(column_values[None], seed, CELL_BUCKETS)
            rows += count_hashes(values, seed, ROW_BUCKETS)
        schemas = (ascii((column.name, sorted(column.levels))).encode() for column in columns)
        names = (hmac.digest(secret, schema, "sha256").hex()[:16] for schema in schemas)
        return cls(rows, dict(zip(names, cells, strict=True)))

    @property
    def row_count(self) -> int:
        return int(self.rows.sum())

    def count_changed_rows(self, other: Self) -> int | None:
        """Return a lower bound on the rows that differ, or None if no column is shared."""
        if self.columns.keys() == other.columns.keys():
            return max(count_moves(self.rows, other.rows), *self._count_changed_cells(other), 0)
        return max(self._count_changed_cells(other), default=None)

    def is_mostly_in(self, other: Self, min_change: int) -> bool:
        """Test if most columns differ in under `min_change` cells, or most rows are in `other`."""
        if not (changed_cells := self._count_changed_cells(other)):
            return False
        if median(changed_cells) < min_change:
            return True
        histograms = [(self.rows, other.rows)]
        if self.columns.keys() != other.columns.keys():
            shared = sorted(self.columns.keys() & other.columns.keys())
            histograms = [(self.columns[name], other.columns[name]) for name in shared]
        counts, other_counts = np.array(histograms, float).swapaxes(0, 1)
        return 2 * _estimate_shared_rows(counts, other_counts) >= self.row_count

    def _count_changed_cells(self, other: Self) -> list[int]:
        shared = self.columns.keys() & other.columns.keys()
        return [count_moves(self.columns[name], other.columns[name]) for name in shared]


def _rank_labels(column: Column, values: Floats) -> Floats:
    """Replace level indices, which follow frequency and so are unstable, by alphabetical ranks."""
    if not column.levels:
        return values
    ranks = np.append(np.argsort(np.argsort(column.levels)), np.nan)
    return np.asarray(ranks[np.nan_to_num(values, nan=-1).astype(np.intp)])


def count_hashes(values: Floats, seed: int, bucket_count: int) -> Ints:
    """Return the histogram of the row hashes of `values`, which has shape (columns, rows)."""
    hashes = hash_rows(values, np.full(values.shape[1], seed, np.uint64)) >> np.uint64(32)
    return np.bincount(hashes.astype(np.int64) % bucket_count, minlength=bucket_count)


def _estimate_shared_rows(a: Floats, b: Floats) -> float:
    """Estimate the rows that two tables share, from histograms of shape (hashes, buckets).

    With n and m rows, r = n/m, s shared rows and bucket frequencies p, Σ(a − r b)² is about
    (n + nr − 2sr)(1 − Σp²) (Alon, Matias and Szegedy, 1999). Each hash is weighted by 1 / Σp².
    """
    n, m = a[0].sum(), b[0].sum()
    ratio, weights = n / m, (n + m) ** 2 / ((a + b) ** 2).sum(axis=1)
    squares = ((a - ratio * b) ** 2).sum(axis=1) @ weights / max((weights - 1).sum(), 1e-9)
    return float((n * (1 + ratio) - squares) / (2 * ratio))


def count_moves(before: Ints, after: Ints) -> int:
    """Return a lower bound on the items that two histograms do not share, on the larger side."""
    return int(max((before - after).clip(0).sum(), (after - before).clip(0).sum()))
