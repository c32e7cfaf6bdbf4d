"""Signed score tests, whose statistics add up over sites to the test on pooled, stratified rows.

A variable with L classes has L − 1 contrasts: each class against the later ones. Under independence
the statistics of different pairs of contrasts are uncorrelated (Lancaster, 1949), so a test needs
only each one's variance. For two binary variables it is the Cochran-Mantel-Haenszel test.
For a censored child it is Cox's score test, and its two classes are the events and the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from orion_core.base.arrays import Indices, Ints
from orion_core.base.errors import InputError
from orion_core.messages.aggregation import CountBlock, SumRequest, SupportRequest
from orion_core.messages.score import (
    NO_PARENT,
    FamilyBatch,
    split_last_parent,
    validate_family_batch,
)

# Further levels of a category form one class. Each class adds degrees of freedom to its tests.
MAX_CLASSES = 6
# The support has a count for each pair of classes, and must fit in one message.
MAX_TOTAL_CLASSES = 700


class ColumnCoding(NamedTuple):
    """How a column enters the tests, with its pooled `levels`.

    An ordered column has one contrast, its trend: over `levels`, or over its values if there are
    none. Its two classes are the rows above the site's mean, and the others. An unordered column
    has a class for each level, and the last also holds any other label. Without levels it is only
    conditioned on.
    """

    name: str
    is_ordered: bool
    levels: tuple[str, ...] = ()

    @property
    def class_count(self) -> int:
        return 2 if self.is_ordered else max(len(self.levels), 1)


@dataclass(frozen=True)
class PairCountSupport(SupportRequest):
    """The two-way table of each column's classes with those of every earlier column.

    A column's block is pooled only if enough sites have all earlier columns too, so the most widely
    held columns should come first.
    """

    codings: tuple[ColumnCoding, ...]

    @cached_property
    def class_offsets(self) -> Ints:
        return np.cumsum([0, *(coding.class_count for coding in self.codings)])

    @cached_property
    def contrast_offsets(self) -> Ints:
        return self.class_offsets - np.arange(len(self.class_offsets))

    @cached_property
    def blocks(self) -> Sequence[CountBlock]:
        names = tuple(coding.name for coding in self.codings)
        lengths = (np.diff(self.class_offsets) * self.class_offsets[:-1]).tolist()
        return [CountBlock(names[: index + 1], length) for index, length in enumerate(lengths)]


@dataclass(frozen=True, eq=False)
class SignedTestRequest(FamilyBatch, SumRequest):
    """Tests the last parent of each family, on the rows in which the whole family is observed.

    For each test, each contrast of the child and each of the tested parent, a share has two
    fixed-point numbers: the score statistic and its variance under independence, which includes
    that of the noise. Both are 0 if the two contrasts' 2 × 2 table has a sparse cell, or if the
    tested parent is censored.
    """

    pair_counts: PairCountSupport
    children: Indices
    parents: Indices

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(coding.name for coding in self.pair_counts.codings)

    @property
    def support(self) -> PairCountSupport:
        return self.pair_counts

    @cached_property
    def component_counts(self) -> Ints:
        """The number of pairs of contrasts in each test."""
        counts = np.diff(self.pair_counts.contrast_offsets)
        return counts[self.children] * counts[split_last_parent(self.parents)[1]]

    @property
    def total_length(self) -> int:
        return 2 * int(self.component_counts.sum())

    @property
    def estimated_passes(self) -> int:
        return self.fit_count

    def check_bounds(self, max_parents: int) -> None:
        """Raise InputError unless the batch is well formed, as the properties above assume."""
        validate_family_batch(self, max_parents)
        if not (self.parents != NO_PARENT).any(axis=1).all():
            raise InputError("Every family in a signed test needs a parent to test.")
