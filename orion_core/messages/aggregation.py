"""Requests whose responses the coordinator only adds up, and the group of sites that adds them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.base.names import fold_name
from orion_core.messages.federation import Request

# With fewer sites, each could derive the other's share from a total.
MIN_POOLING_SITES = 3
# Totals are 64-bit integers, so this leaves them a range of ±5 × 10¹¹.
FRACTION_BITS = 24


@dataclass(frozen=True, eq=False)
class SumRequest(Request[Ints]):
    """A request that every site receives unchanged, and whose responses (shares) are summed.

    Columns have the study's names. A site contributes zeros for whatever needs a column that it
    lacks. If a codec splits the request, the totals of its parts are concatenated.
    """

    @property
    def total_length(self) -> int:
        """The number of integers in each share."""
        raise NotImplementedError

    @property
    def support(self) -> SupportRequest | None:
        """The pooled counts that a site needs in order to decide what its share may contain."""
        return None


class CountBlock(NamedTuple):
    """`length` consecutive counts that depend on `columns`."""

    columns: tuple[str, ...]
    length: int


@dataclass(frozen=True)
class SupportRequest(Request[Ints]):
    """A request for counts whose total the sites learn, and the coordinator does not.

    Instances compare by value. The first use of each in a job takes one additional round trip.
    """

    @property
    def blocks(self) -> Sequence[CountBlock]:
        raise NotImplementedError

    @property
    def total_length(self) -> int:
        return sum(block.length for block in self.blocks)


class GroupMember(NamedTuple):
    """What the sites of a group know of each other. `columns` are folded names."""

    site: str
    columns: frozenset[str]
    row_count: int
    min_category: int
    # The subset of `columns` that the site cannot model alone, such as the nearly constant ones.
    unmodelled_columns: frozenset[str] = frozenset()


@dataclass(frozen=True)
class SiteGroup:
    """The sites whose shares are summed, sorted by name."""

    members: tuple[GroupMember, ...]
    # A secret that the members share and the coordinator lacks. One process needs none.
    key: bytes = b""

    def list_holders(self, columns: Iterable[str]) -> list[GroupMember]:
        """Return the members that have all of `columns`."""
        names = set(map(fold_name, columns))
        return [member for member in self.members if names <= member.columns]


def encode_fixed_point(values: Floats) -> Ints:
    """Round to multiples of 2^-FRACTION_BITS. Raise FloatingPointError if a value does not fit."""
    with np.errstate(invalid="raise"):
        return np.rint(np.ldexp(values, FRACTION_BITS)).astype(np.int64)


def decode_fixed_point(total: Ints) -> Floats:
    return np.ldexp(total.astype(np.float64), -FRACTION_BITS)
