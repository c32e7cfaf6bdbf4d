"""Row hashes and table fingerprints. Stored ledgers depend on their exact values."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from orion_core.base.arrays import Floats
from orion_core.site.tables.table import Column, PartitionedColumns

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SHIFT = np.uint64(32)
# Hashed in place of NaN, whose bit pattern differs between sources.
_NAN_SUBSTITUTE = -1.2345e300


def hash_rows(values: Floats, start: NDArray[np.uint64] | None = None) -> NDArray[np.uint64]:
    """Hash each row of a (columns, rows) array, continuing from the row hashes in `start`."""
    hashes = np.zeros(values.shape[1], dtype=np.uint64) if start is None else start.copy()
    for column in values:
        cells = np.fmax(column, _NAN_SUBSTITUTE)
        cells += 0.0  # Normalises -0.0 to 0.0.
        hashes ^= cells.view(np.uint64)
        _mix_bits(hashes)
    _mix_bits(hashes)
    return hashes


def _mix_bits(hashes: NDArray[np.uint64]) -> None:
    hashes ^= hashes >> _SHIFT
    hashes *= _MULTIPLIER


def compute_fingerprint[ColumnT: Column](table: PartitionedColumns[ColumnT]) -> bytes:
    """Return a SHA-256 digest of the usable columns, invariant to row order and file format."""
    names = [column.name for column in table.columns]
    totals = np.zeros(2, dtype=np.uint64)
    for partition in table.partitions:
        hashes = hash_rows(partition.read_columns(names))
        for lane in range(len(totals)):
            _mix_bits(hashes)
            totals[lane : lane + 1] += hashes.sum(keepdims=True)
    columns = [(column.name, column.kind.value, column.levels) for column in table.columns]
    return hashlib.sha256(ascii((table.row_count, columns, totals.tolist())).encode()).digest()
