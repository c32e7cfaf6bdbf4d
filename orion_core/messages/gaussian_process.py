"""The request to fit Gaussian process regressions of an outcome on candidate sets of causes."""

from dataclasses import dataclass

from orion_core.base.arrays import Indices, Ints
from orion_core.messages.score import FamilySumRequest

# A residual scale is sent as its base-2 logarithm in these steps, which suits any physical unit.
STEPS_PER_DOUBLING = 1024
# No Gaussian process is fitted to an outcome with fewer observed values than this.
MIN_GP_ROWS = 20
# Here the residual scale's standard error is a third of the invariance test's tolerance.
MAX_GP_ROWS = 4096


@dataclass(frozen=True, eq=False)
class GaussianProcessResponse:
    """A site's fits, one entry each, from which it builds its share. They stay there.

    `log_likelihood` is the log marginal likelihood, in 1 / UNITS_PER_BIT bits.
    `residual_scale` is log₂ of the mean absolute residual, in 1 / STEPS_PER_DOUBLING.
    `residual_scale_se` is its standard error in the same unit, and is at least 1.
    `row_count` depends only on the outcome. Below MIN_GP_ROWS it is 0, and the entry is invalid.
    `is_log_scale` is 1 if the log scale was requested and the outcome is positive, otherwise 0.
    """

    log_likelihood: Ints
    residual_scale: Ints
    residual_scale_se: Ints
    row_count: Ints
    is_log_scale: Ints


@dataclass(frozen=True, eq=False)
class GaussianProcessRequest(FamilySumRequest):
    """Each child is an outcome. `is_log_scale` is 1 to fit its logarithm, otherwise 0.

    A site omits the parents that it lacks. The fields are the log marginal likelihood in bits, the
    number of sites that cannot take the requested logarithm, the number that have a residual scale,
    and its three moments as in ResidualTestRequest. A scale needs a continuous outcome and a site
    that measures the whole family.
    """

    columns: tuple[str, ...]
    children: Indices
    parents: Indices
    is_log_scale: Indices

    @property
    def field_count(self) -> int:
        return 6
