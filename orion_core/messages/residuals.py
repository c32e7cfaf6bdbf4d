"""Residual tests: does the residual at one end of an edge carry information about the other?"""

from dataclasses import dataclass
from enum import IntEnum

from orion_core.base.arrays import Indices, Ints
from orion_core.messages.score import FamilySumRequest

# Tolerated SD of the log residual scale between sites. At 0, large tables reject every model.
# With the misspecification tolerance for shifts, Sachs has 4 more false targets.
SCALE_TOLERANCE = 0.03


class ResidualTest(IntEnum):
    # A χ² test of independence between the residuals of two families.
    DEPENDENCE = 1
    # The first family's score gain from adding the second family's residual as a parent.
    RESIDUAL_PARENT = 2


@dataclass(frozen=True, eq=False)
class ResidualTestResponse:
    """A site's results for pairs of families, from which it builds its share. They stay there.

    `log_likelihood_ratio` is in 1 / UNITS_PER_BIT bits. Only DEPENDENCE sets the other fields.
    `studentised_ratio` is the ratio after each residual is divided by its fitted scale, and
    `null_mean` is the expected value of either under independence. `residual_scale` and its error
    describe the first family as in GaussianProcessResponse, and are 0 for a discrete child.
    """

    log_likelihood_ratio: Ints
    studentised_ratio: Ints
    null_mean: Ints
    residual_scale: Ints
    residual_scale_se: Ints


@dataclass(frozen=True, eq=False)
class ResidualTestRequest(FamilySumRequest):
    """Tests of edges X → Y, from the sites that measure both of their families.

    Family 2k is X with its parents, and family 2k + 1 is Y with its parents other than X.

    RESIDUAL_PARENT has four gains in bits: those of Y from X's residual and from X, and those of X
    from Y's residual and from Y. A residual has a gain only if it is continuous and has parents.

    DEPENDENCE has four tests: the residual of Y | X against X and against X's residual, and then
    the same for the reversed edge. Each has six fields. Three are in bits: the raw and the
    studentised ratio in excess of the null mean, and the null mean. Three are the moments Σw, Σwx
    and Σwx² of the log residual scale x of Y | X, X, X | Y and Y in turn, where w is the inverse of
    its variance plus SCALE_TOLERANCE². Four more fields follow: the number of sites with scales,
    and the unweighted sums of the scales of X, of Y and of their product.
    """

    test: ResidualTest
    columns: tuple[str, ...]
    children: Indices
    parents: Indices

    @property
    def field_count(self) -> int:
        return 4 * 6 + 4 if self.test is ResidualTest.DEPENDENCE else 4

    @property
    def entry_count(self) -> int:
        return self.fit_count // 2

    @property
    def estimated_passes(self) -> int:
        return 8 * self.fit_count
