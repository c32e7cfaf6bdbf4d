"""Quota ledgers, which count millions of distinct fits and persist across restarts.

Ledgers store hashes, so the inputs of those hashes are a stored format and must not change.
"""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orion_core.base.arrays import Indices
from orion_core.base.errors import InputError
from orion_core.base.files import (
    flush_to_disk,
    make_private_directory,
    open_private_file,
    path_exists,
)
from orion_core.messages.score import NO_PARENT

Keys = NDArray[np.uint64]

_HEADER = b"ORION b1"
_KEY_DTYPE = np.dtype("<u8")


def hash_items(items: Iterable[object], secret: bytes) -> Keys:
    """Return a 64-bit key for each item's repr. `secret` prevents crafted collisions."""
    hashes = (hashlib.blake2b(ascii(item).encode(), digest_size=8, key=secret) for item in items)
    return np.frombuffer(b"".join(item_hash.digest() for item_hash in hashes), _KEY_DTYPE)


def hash_families(
    columns: Sequence[str],
    children: Indices,
    parent_rows: Indices,
    kind: int,
    variants: Indices,
    secret: bytes,
) -> Keys:
    """Return a key for each fit, independent of the padding and of the order of `columns`."""
    column_keys = hash_items(columns, secret)
    keys = _mix_bits(hash_items([kind], secret) ^ variants.astype(_KEY_DTYPE))
    keys = _mix_bits(keys ^ column_keys[children])
    for parents in parent_rows.T:
        keys = np.where(parents == NO_PARENT, keys, _mix_bits(keys ^ column_keys[parents]))
    return keys


def _mix_bits(keys: Keys) -> Keys:
    """Apply the finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


class QuotaLedger:
    """A set of keys, held in an append-only file and in sorted runs of doubling length."""

    def __init__(self, file: Path) -> None:
        make_private_directory(file.parent)
        self._file = file
        with open_private_file(file) as stream:
            # A crash can leave a partial key, whose response was never sent.
            valid_size = stream.tell() - stream.tell() % _KEY_DTYPE.itemsize
            stream.truncate(valid_size)
            if not valid_size:
                stream.write(_HEADER)
            stream.seek(0)
            if stream.read(len(_HEADER)) != _HEADER:
                raise InputError(f"{file} is damaged, or from a later release. Upgrade ORION.")
            self._runs = [np.sort(np.frombuffer(stream.read(), _KEY_DTYPE))]

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    def find_new_keys(self, keys: Keys) -> Keys:
        """Return the distinct `keys` that are not in the ledger, sorted."""
        keys = np.sort(keys)
        keys = np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))
        for run in filter(len, self._runs):
            keys = keys[run.take(run.searchsorted(keys), mode="clip") != keys]
        return keys

    def add_keys(self, new_keys: Keys) -> None:
        """Add the result of `find_new_keys`, and flush it to disk."""
        if not len(new_keys):
            return
        with open_private_file(self._file) as stream:
            stream.write(new_keys.astype(_KEY_DTYPE).tobytes())
            flush_to_disk(stream)
        while self._runs and len(self._runs[-1]) <= 2 * len(new_keys):
            new_keys = np.sort(np.concatenate([self._runs.pop(), new_keys]), kind="stable")
        self._runs.append(new_keys)


def count_ledger_keys(file: Path) -> int:
    """Return the number of keys in a ledger without opening it, so that any process may ask."""
    size = file.stat().st_size if path_exists(file) else 0
    return max(size - len(_HEADER), 0) // _KEY_DTYPE.itemsize


def clear_ledger(file: Path) -> None:
    """Remove all keys from `file`, if it is a ledger."""
    with file.open("r+b") as stream:
        if stream.read(len(_HEADER)) == _HEADER:
            stream.truncate()


class CohortQuota:
    """The ledgers of one set of patients, across all versions of their table."""

    def __init__(self, directory: Path, name: str) -> None:
        self.name = name
        self.fits = QuotaLedger(directory / f"{name}.fits")
        self.site_fits = QuotaLedger(directory / f"{name}.sums")
        self.effects = QuotaLedger(directory / f"{name}.effects")
        # The pooled regressions of effect jobs and of other jobs, and the coefficients of both.
        self.effect_models = QuotaLedger(directory / f"{name}.effect-models")
        self.graph_models = QuotaLedger(directory / f"{name}.graph-models")
        self.evaluations = QuotaLedger(directory / f"{name}.evaluations")
        self.own_figures = QuotaLedger(directory / f"{name}.own")
        # The job configurations that were admitted. A repeated job needs almost no new fits.
        self.jobs = QuotaLedger(directory / f"{name}.plans")
