"""The wire format of masked shares, and the routing of the sites' introductions to each other."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from orion_protos.v1.aggregation_pb2 import Group, Introduction

# Integers modulo 2⁶⁴, followed by CHECK_LENGTH check values.
type Share = NDArray[np.uint64]

SHARE_DTYPE = np.dtype("<u8")
# A total's check values are zero if all masks cancelled. Those of a support authenticate it.
CHECK_LENGTH = 8


def decode_share(data: bytes) -> Share:
    """Return a read-only view. Raise ValueError if `data` cannot be a share."""
    if len(data) % SHARE_DTYPE.itemsize or len(data) < CHECK_LENGTH * SHARE_DTYPE.itemsize:
        raise ValueError(f"a share has the invalid length of {len(data)} bytes")
    return np.frombuffer(data, SHARE_DTYPE)


def assemble_groups(introductions: Mapping[str, Introduction]) -> dict[str, Group]:
    """Return the Group for each site, with the greetings that the members sealed for it."""
    sites = sorted(introductions)
    members = [introductions[site] for site in sites]
    list_indices: dict[tuple[str, ...], int] = {}
    indices = [list_indices.setdefault(tuple(m.columns), len(list_indices)) for m in members]
    return {
        site: Group(
            keys=[member.key for member in members],
            greetings=[
                Group.Greeting(sealed_facts=member.sealed_facts[recipient], column_list=index)
                for member, index in zip(members, indices, strict=True)
            ],
            column_lists=[Group.ColumnList(names=names) for names in list_indices],
        )
        for recipient, site in enumerate(sites)
    }
