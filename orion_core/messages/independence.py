"""Conditional independence tests: does a child depend on one more parent, given the others?"""

from dataclasses import dataclass

from orion_core.base.arrays import Indices
from orion_core.messages.score import FamilySumRequest


@dataclass(frozen=True, eq=False)
class IndependenceRequest(FamilySumRequest):
    """Tests the last parent of each family, at the sites that measure all its members.

    Each site fits its own coefficients, so the effect may differ in sign between sites. The two
    fields are in bits: the log-likelihood ratio in excess of its mean under independence, and that
    mean. Multiplied by 2 ln 2, their sum is a χ² statistic and the mean its degrees of freedom.
    """

    columns: tuple[str, ...]
    children: Indices
    parents: Indices

    @property
    def field_count(self) -> int:
        return 2

    @property
    def estimated_passes(self) -> int:
        return self.fit_count
