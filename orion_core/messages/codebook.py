"""The requests for a codebook over a group of sites, and the layout of their totals.

Sites sum their tallies of each column as a support. From that total, the first site that has the
column writes the pooled summary into its share. A label may be unknown to that site, so the sites
that have it each add its bytes, weighted by their fraction of its rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, compress, pairwise
from typing import NamedTuple

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.base.constants import MAX_LEVELS
from orion_core.messages.aggregation import (
    CountBlock,
    SumRequest,
    SupportRequest,
    decode_fixed_point,
)
from orion_core.messages.describe import (
    ALL_FLAGS,
    QUANTILE_PROBABILITIES,
    ColumnKind,
    PooledSummary,
    RoleColumns,
    ValueFlag,
)

MAX_QUERIES = 100  # per request, which keeps its support under 2 MB
MAX_LABEL_BYTES = 4096  # for all the labels of a column
LABEL_WORD = np.dtype("<u4")
WITHHELD = -1
ROW_TAG_COUNT = 128

# The parts of a column's support: additive counts, a sketch of labels, and a histogram.
TALLY_LENGTH = 16
LABEL_SKETCH_SHAPE = (4, 48, 4)  # hash functions, buckets, fields
HISTOGRAM_LENGTHS = (1024, 256, 256)

# The part of a column's share that one site writes. Integers and floats both take 64 bits.
SUMMARY_RECORD = np.dtype(
    [
        ("is_released", "<i8"),
        ("rough_observed_count", "<i8"),
        ("rough_minority_count", "<i8"),
        ("observed_count", "<i8"),
        ("flags", "<i8"),
        ("discordant_sites", "<i8"),  # Any site may add to it, and to `is_single_site`.
        ("has_quantiles", "<i8"),
        ("quantiles", "<f8", len(QUANTILE_PROBABILITIES)),
    ]
)
LEVEL_RECORD = np.dtype(
    [("byte_count", "<i2"), ("rank", "<i1"), ("is_single_site", "<i1"), ("rough_count", "<u4")]
)
_RECORD_LENGTH = SUMMARY_RECORD.itemsize // 8


class ColumnQuery(NamedTuple):
    name: str
    has_levels: bool
    has_quantiles: bool

    @property
    def support_length(self) -> int:
        sketch_length = self.has_levels * int(np.prod(LABEL_SKETCH_SHAPE))
        return TALLY_LENGTH + sketch_length + self.has_quantiles * sum(HISTOGRAM_LENGTHS)

    @property
    def share_length(self) -> int:
        level_length = MAX_LEVELS + MAX_LABEL_BYTES // LABEL_WORD.itemsize
        return _RECORD_LENGTH + self.has_levels * level_length


@dataclass(frozen=True)
class CodebookSupport(SupportRequest):
    """The group's row count, followed by one block for each query."""

    queries: tuple[ColumnQuery, ...]
    roles: RoleColumns

    @property
    def blocks(self) -> Sequence[CountBlock]:
        columns = (CountBlock((query.name,), query.support_length) for query in self.queries)
        return [CountBlock((), 1), *columns]


@dataclass(frozen=True, eq=False)
class CodebookRequest(SumRequest):
    """The total is the group's row count, followed by one summary for each query."""

    queries: tuple[ColumnQuery, ...]
    roles: RoleColumns

    @property
    def total_length(self) -> int:
        return 1 + sum(query.share_length for query in self.queries)

    @property
    def support(self) -> CodebookSupport:
        return CodebookSupport(self.queries, self.roles)

    def decode_total(self, total: Ints) -> tuple[int | None, list[PooledSummary]]:
        """Return the row count and the summaries that were released. Their `kind` is arbitrary."""
        _, *blocks = split_blocks(total, [1, *(query.share_length for query in self.queries)])
        summaries = map(_decode_summary, self.queries, blocks, strict=True)
        return int(total[0]) or None, [summary for summary in summaries if summary]


class TableTags(NamedTuple):
    """MACs under the group's key. The coordinator lacks that key, so it cannot test a guess.

    Rows that often coincide within a site would also coincide between sites, so they get no tags.
    """

    table: int  # Equal for equal tables, in any order. Zero if it has very few distinct rows.
    rows: frozenset[int]  # Of the ROW_TAG_COUNT rows with the least keyed hashes, or empty.
    has_unique_rows: bool  # Whether almost no two of the site's rows coincide.


@dataclass(frozen=True, eq=False)
class TableTagRequest(SumRequest):
    """Each of `sites` writes its TableTags into its own row of the total."""

    sites: tuple[str, ...]

    @property
    def total_length(self) -> int:
        return len(self.sites) * (2 + ROW_TAG_COUNT)

    def decode_total(self, total: Ints) -> dict[str, TableTags]:
        rows = zip(self.sites, total.reshape(len(self.sites), -1).tolist(), strict=True)
        return {
            site: TableTags(table, frozenset(tags) - {0}, bool(is_unique))
            for site, (table, is_unique, *tags) in rows
        }


def split_blocks(values: Ints, lengths: Sequence[int]) -> list[Ints]:
    """Return views of the consecutive blocks of `values` that have `lengths`."""
    return [values[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]


def split_summary(block: Ints) -> tuple[np.void, np.ndarray, Ints]:
    """Return views of a column's SUMMARY_RECORD, its LEVEL_RECORDs and its label words."""
    record, levels, words = split_blocks(block, [_RECORD_LENGTH, MAX_LEVELS, len(block)])
    return record.view(SUMMARY_RECORD)[0], levels.view(LEVEL_RECORD), words


def _decode_summary(query: ColumnQuery, block: Ints) -> PooledSummary | None:
    record, slots, words = split_summary(block.copy())
    quantiles: Floats = record["quantiles"]
    if not record["is_released"] or not np.isfinite(quantiles).all():
        return None
    slots = slots[slots["byte_count"] > 0]
    text = np.rint(decode_fixed_point(words)).astype(np.int64).astype(LABEL_WORD).tobytes()
    bounds = pairwise(accumulate(slots["byte_count"].tolist(), initial=0))
    labels = [text[start:stop].decode(errors="replace") for start, stop in bounds]
    order = np.argsort(slots["rank"], kind="stable")
    flags = ValueFlag(int(record["flags"]) & ALL_FLAGS)
    return PooledSummary(
        query.name,
        ColumnKind.CATEGORICAL,
        max(int(record["rough_observed_count"]), 0),
        max(int(record["rough_minority_count"]), 0),
        None if record["observed_count"] < 0 else int(record["observed_count"]),
        tuple(labels[index] for index in order),
        tuple(slots["rough_count"][order].tolist()),
        tuple(np.sort(quantiles).tolist()) if record["has_quantiles"] else (),
        flags=flags | ValueFlag.DISCORDANT_SCALE if record["discordant_sites"] else flags,
        single_site_levels=tuple(compress(labels, slots["is_single_site"])),
    )
