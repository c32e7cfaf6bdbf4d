"""Batches of families (a child and its parents), and the request for their code lengths."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain

import numpy as np

from orion_core.base.arrays import Bools, Floats, Indices, Ints
from orion_core.base.errors import InputError
from orion_core.base.names import fold_name
from orion_core.messages.aggregation import SumRequest, decode_fixed_point

# Code lengths are rounded to integers, so that a comparison does not depend on rounding error.
UNITS_PER_BIT = 16
# The standard deviation of the keyed noise on a total, under disclosure control. At 4 bits, the
# published networks begin to lose edges.
NOISE_BITS = 2.0
# Given a coarsely recorded variable, a pair may keep this fraction of its weaker dependence on it.
MEASUREMENT_ERROR_FRACTION = 0.15
NO_PARENT = -1


class FamilyBatch:
    """The base of requests whose families are indices into `columns`.

    `children` has shape (families,). `parents` has shape (families, width), and each row is padded
    at its end with NO_PARENT. Fits use the whole table, since a row filter could isolate a patient.
    """

    columns: tuple[str, ...]
    children: Indices
    parents: Indices

    @property
    def fit_count(self) -> int:
        return len(self.children)


@dataclass(frozen=True, eq=False)
class FamilySumRequest(FamilyBatch, SumRequest):
    """A batch whose total has one row of `field_count` fixed-point numbers for each entry."""

    @property
    def field_count(self) -> int:
        raise NotImplementedError

    @property
    def entry_count(self) -> int:
        return self.fit_count

    @property
    def total_length(self) -> int:
        return self.entry_count * self.field_count

    def decode_total(self, total: Ints) -> Floats:
        """Return `total` with shape (entries, fields)."""
        return decode_fixed_point(total).reshape(self.entry_count, self.field_count)


class Scorer(IntEnum):
    PAPER = 1
    REFINED = 2
    # 3 is reserved: stored audit logs and quota ledgers use it for independence tests.


@dataclass(frozen=True, eq=False)
class ScoreRequest(FamilySumRequest):
    """The code length of each family, at the sites that have the child. Each omits absent parents.

    The fields are:
    0. The cost in bits, in which the sites share the penalties that pooled data would incur once.
    1. For REFINED, the gain in bits over linear terms with Gaussian noise. For PAPER, the number of
       sites whose fit leaves a parent unused.
    2. Only with `includes_model_cost`: the part of the cost that encodes the model.
    """

    scorer: Scorer
    columns: tuple[str, ...]
    children: Indices
    parents: Indices
    includes_model_cost: bool = False

    @property
    def field_count(self) -> int:
        return 2 + self.includes_model_cost

    @property
    def estimated_passes(self) -> int:
        return int(np.count_nonzero(self.parents != NO_PARENT))


def pack_parents(parent_sets: Sequence[tuple[int, ...]], extra_width: int = 0) -> Indices:
    """Return one row per set, padded with NO_PARENT to the largest size plus `extra_width`."""
    sizes = np.fromiter(map(len, parent_sets), np.intp, len(parent_sets))
    is_parent = np.arange(max(1, int(sizes.max(initial=0)) + extra_width)) < sizes[:, None]
    packed = np.full(is_parent.shape, NO_PARENT, dtype=np.int32)
    packed[is_parent] = np.fromiter(chain.from_iterable(parent_sets), np.int32, sizes.sum())
    return packed


def unpack_parent_masks(masks: Ints, width: int) -> Bools:
    """Return the bits of each mask as booleans, shape (len(masks), width)."""
    flags: Bools = masks[:, None] >> np.arange(width) & 1 == 1
    return flags


def remove_parents(parents: Indices, is_removed: Bools) -> tuple[Indices, Ints]:
    """Return the rows compacted without the removed entries, and each entry's original index."""
    origins = np.argsort(is_removed, axis=1, kind="stable")
    return np.take_along_axis(np.where(is_removed, NO_PARENT, parents), origins, axis=1), origins


def restore_parent_masks(masks: Ints, origins: Ints) -> Ints:
    """Convert masks over the rows from `remove_parents` into masks over the original rows."""
    restored: Ints = (unpack_parent_masks(masks, origins.shape[1]) << origins).sum(axis=1)
    return restored


def split_last_parent(parents: Indices) -> tuple[Indices, Indices]:
    """Return the rows without their last parent, and the last parent of each row."""
    is_last = np.arange(parents.shape[1]) == (parents != NO_PARENT).sum(axis=1)[:, None] - 1
    return np.where(is_last, NO_PARENT, parents), parents[is_last]


def find_unique_rows(rows: Indices) -> tuple[Indices, Ints]:
    """Return the unique rows, and the index of each input row among them."""
    row_bytes = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}")[:, 0]
    _, first_indices, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
    return rows[first_indices], inverse


def find_column_indices(columns: Sequence[str], local_names: Sequence[str]) -> Indices:
    """Return each column's index in `local_names`, or NO_PARENT.

    A spare last entry maps the padding NO_PARENT to itself.
    """
    indices = {fold_name(name): index for index, name in enumerate(local_names)}
    return np.array([*(indices.get(fold_name(n), NO_PARENT) for n in columns), NO_PARENT], np.int32)


def validate_family_batch(batch: FamilyBatch, max_parents: int) -> None:
    """Raise InputError for a malformed batch. The kernels rely on this, and check no bounds."""
    columns, children, parents = batch.columns, batch.children, batch.parents
    if len(set(map(fold_name, columns))) < len(columns):
        raise InputError("`columns` names a column twice.")
    if children.ndim != 1 or parents.ndim != 2 or len(parents) != len(children):
        shapes = f"children {children.shape} and parents {parents.shape}"
        raise InputError(f"Expected one row of parents for each child, got {shapes}.")
    if not len(children):
        return
    members = np.sort(np.column_stack([children, parents]), axis=1)
    for index, lower_bound in ((children.min(), 0), (members.min(), NO_PARENT), (members.max(), 0)):
        if not lower_bound <= index < len(columns):
            raise InputError(f"Column index {index} is out of range for {len(columns)} columns.")
    if np.any((members[:, 1:] == members[:, :-1]) & (members[:, 1:] != NO_PARENT)):
        raise InputError("A family contains the same column twice.")
    is_parent = parents != NO_PARENT
    if np.any(is_parent[:, 1:] > is_parent[:, :-1]):
        raise InputError("In each row of `parents`, the padding must come after the parents.")
    if is_parent[:, max_parents:].any():
        raise InputError(f"A family has more than {max_parents} parents, the site's `max_parents`.")
