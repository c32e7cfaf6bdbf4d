"""The result of a search for one outcome's direct causes."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from orion_core.base.settings import CausesSettings
from orion_core.results.base import ResultKind, ResultModel
from orion_core.results.graph import OrientationReason
from orion_core.results.model import OutcomeModel
from orion_core.results.result import BaseResult


class Verdict(StrEnum):
    STABLE = "stable"
    UNTESTED = "untested"
    NOISE_DIFFERS = "noise_differs"
    UNDECIDED = "undecided"
    UNSTABLE = "unstable"


class ScaleInvarianceTest(ResultModel):
    """The test that the residual scale, given a set of causes, is equal at all sites."""

    stable: bool
    p_value: float
    statistic: float = Field(description="Cochran's Q of the log residual scales.")
    spreads: dict[str, float] = Field(
        description="The mean absolute residual at each site that released it, for the best set."
    )
    sites: int | None = Field(default=None, description="The number of sites compared.")

    @property
    def site_count(self) -> int:
        """`sites`, which results of earlier releases lack."""
        return self.sites or len(self.spreads)


class CauseSet(ResultModel):
    causes: list[str]
    weight: float = Field(description="The posterior probability among the fitted sets only.")
    gain_bits: float = Field(description="The log marginal likelihood relative to the empty set.")
    stability: ScaleInvarianceTest | None = Field(description="Null if the test does not apply.")


class Neighbour(ResultModel):
    """A variable adjacent to the outcome. A positive `direction_bits` favours the role "cause"."""

    variable: str
    role: Literal["cause", "effect"]
    decided: bool
    decided_by: list[OrientationReason] = []
    direction_bits: float | None = Field(description="Null if knowledge gives the direction.")


class CandidateCause(ResultModel):
    """A variable associated with the outcome given its causes, at an uncorrected 5% level."""

    variable: str
    p_value: float


class DetectableEffect(ResultModel):
    """The smallest effect that the search detects with 80% power."""

    measure: Literal["odds_ratio", "variance_share"]
    value: float


class CausesResult(BaseResult):
    """An outcome's direct causes. Check `verdict` first: `causes` is empty if it is unstable."""

    kind: Literal[ResultKind.CAUSES] = ResultKind.CAUSES
    outcome: str
    causes: list[str] = Field(description="The direct causes. Empty if the verdict is unstable.")
    verdict: Verdict
    message: str = Field(description="An explanation of the verdict.")
    undecided: list[str] = Field(description="The variables that may be causes or effects.")
    confounded: list[str] = Field(default=[], description="Variables confounded with the outcome.")
    candidates: list[CandidateCause] = []
    smallest_detectable: DetectableEffect | None = None
    neighbours: list[Neighbour]
    sets: list[CauseSet] = Field(min_length=1, description="All fitted sets, by descending score.")
    downstream: list[str] = Field(description="Excluded as possible descendants of the outcome.")
    screened_out: list[str] = Field(description="Excluded for having no edge to the outcome.")
    logarithmic: bool = Field(description="Whether the outcome was log-transformed.")
    rows: dict[str, int] = Field(description="The rows fitted at each site, if it releases them.")
    model: OutcomeModel | None = Field(description="If null, `findings` gives the reason.")
    settings: CausesSettings
