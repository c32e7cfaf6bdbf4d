"""What a request handler needs to compute a site's share of a total: the group, and keyed noise."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from orion_core.base.arrays import Floats, Ints
from orion_core.base.names import fold_name
from orion_core.messages.aggregation import MIN_POOLING_SITES, SiteGroup
from orion_core.messages.limits import SiteLimits

# 128-bit identifiers, with shape (items, 2).
type NoiseLabels = NDArray[np.uint64]


@dataclass(frozen=True)
class KeyedNoise:
    """Noise that is a pseudorandom function of a label, so repeating a request gains nothing."""

    key: bytes

    def hash_items(self, items: Iterable[object]) -> NoiseLabels:
        """Return a secret label for each item's repr. A sum of labels identifies a set of items."""
        digests = (hashlib.blake2b(ascii(i).encode(), digest_size=16, key=self.key) for i in items)
        return np.frombuffer(b"".join(d.digest() for d in digests), "<u8").reshape(-1, 2)

    def draw_normal(self, labels: NoiseLabels) -> Floats:
        """Return one standard normal value for each label, by AES and the Box-Muller transform."""
        cipher = Cipher(algorithms.AES(self.key), modes.ECB()).encryptor()
        words = np.frombuffer(cipher.update(labels.astype("<u8").tobytes()), "<u8").reshape(-1, 2)
        radius, angle = np.ldexp((words >> 11) + 0.5, -53).T
        values: Floats = np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)
        return values


@dataclass(frozen=True)
class ShareContext:
    """One site's view of a group.

    `noise` is keyed on the site's seed, its table and the group, and is None without disclosure
    control. `support` holds the counts of the request's `support`: the group's total in each block
    that is pooled, and the site's own counts in the others.
    """

    limits: SiteLimits
    row_count: int
    group: SiteGroup
    noise: KeyedNoise | None = None
    support: Ints | None = None

    @property
    def min_count(self) -> int:
        """The smallest count that may be released. The strictest site decides, so all agree."""
        if not self.limits.controls_disclosure:
            return 1
        return max(member.min_category for member in self.group.members)

    def is_pooled(self, columns: Iterable[str]) -> bool:
        """Return whether the minimum counts apply to the group's total for `columns`."""
        holder_count = len(self.group.list_holders(columns))
        return self.limits.pools_small_counts and holder_count >= MIN_POOLING_SITES

    def may_contribute(self, columns: Iterable[str]) -> bool:
        """Return whether a total that depends on `columns` rests on at least `min_rows` rows."""
        if self.row_count >= self.limits.min_rows:
            return True
        names = list(map(fold_name, columns))
        row_count = sum(member.row_count for member in self.group.list_holders(names))
        return self.is_pooled(names) and row_count >= self.limits.min_rows
