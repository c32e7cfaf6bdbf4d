"""The request for the patients left after each step of a study, pooled and by site."""

from dataclasses import dataclass
from typing import NamedTuple

from orion_core.base.arrays import Ints
from orion_core.base.study import MAX_CRITERIA
from orion_core.messages.aggregation import CountBlock, SumRequest, SupportRequest

# The source, each criterion, the index row, and the table that is analysed.
MAX_STEPS = MAX_CRITERIA + 3

type Counts = tuple[int | None, ...]  # By step. None is withheld.


class AttritionCounts(NamedTuple):
    remaining: Counts
    unknown: Counts  # The patients whom each step excluded for lack of a value.
    remaining_by_site: dict[str, Counts]


@dataclass(frozen=True)
class AttritionSupport(SupportRequest):
    """The counts from which all sites select the same steps to release.

    They are: the sites that control disclosure, the patients remaining and unknown at each step,
    and for each pair of steps the sites that may not release both of their own counts.
    """

    step_count: int

    @property
    def blocks(self) -> list[CountBlock]:
        return [CountBlock((), 1 + self.step_count * (2 + self.step_count))]


@dataclass(frozen=True, eq=False)
class AttritionRequest(SumRequest):
    """A share has rows of `step_count` values: remaining, unknown, a withheld flag for each of
    those, and one row for each of `sites`. A site writes its counts plus one in its own row, and 0
    for a withheld count.
    """

    step_count: int
    sites: tuple[str, ...]

    @property
    def total_length(self) -> int:
        return self.step_count * (4 + len(self.sites))

    @property
    def support(self) -> AttritionSupport:
        return AttritionSupport(self.step_count)

    def decode_total(self, total: Ints) -> AttritionCounts:
        rows = total.reshape(-1, self.step_count).tolist()
        remaining, unknown = (
            tuple(None if flag else count for count, flag in zip(counts, flags, strict=True))
            for counts, flags in zip(rows[:2], rows[2:4], strict=True)
        )
        own = (tuple(value - 1 if value > 0 else None for value in row) for row in rows[4:])
        return AttritionCounts(remaining, unknown, dict(zip(self.sites, own, strict=True)))
