"""The components of a discovered graph: edges, interventions, shifts and per-site results."""

from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, model_validator

from orion_core.base.text import format_count
from orion_core.results.base import ResultModel

# "score" occurs only in results of 0.1.0, which oriented edges by the score difference alone.
OrientationReason = Literal["knowledge", "collider", "shape", "sites", "intervention", "score"]
# "units" occurs only in results of 0.2.0, which inferred a factor and rescaled the site's curves.
ShiftKind = Literal["level", "curve", "noise", "population", "constant", "units"]
StrengthMeasure = Literal["difference", "odds_ratio", "hazard_ratio"]
CurveMeasure = Literal["mean", "probability", "hazard_ratio"]


class Sign(StrEnum):
    POSITIVE = "positive"
    NEGATIVE = "negative"
    NON_MONOTONE = "non_monotone"
    CATEGORICAL = "categorical"  # an end has unordered levels


class EdgeState(StrEnum):
    """The state of a global edge or confounded pair at one site."""

    PRESENT = "present"
    REMOVED = "removed"  # by an intervention on the effect
    ABSENT = "absent"  # not found at the site, with no intervention target identified
    # An endpoint is unmeasured or constant or has too few events, or the site released no figures.
    UNASSESSED = "unassessed"


class EdgeStrength(ResultModel):
    """The change in an effect with one cause, given its other causes, with a 95% interval."""

    measure: StrengthMeasure
    per: float = Field(description="The increase in the cause: in its units, or in levels.")
    estimate: float
    low: float
    high: float
    label: str | None = Field(default=None, description="The level of the cause that is compared.")
    reference: str | None = Field(default=None, description="The level that it is compared with.")
    level: str | None = Field(default=None, description="The level of the effect that is modelled.")
    rows: int | None = Field(default=None, description="The rows in the fit.")


class Edge(ResultModel):
    """If not `decided`, `sign` and `strength` describe the regression of `effect` on `cause`."""

    cause: str
    effect: str
    sign: Sign | None = Field(default=None, description="Null if there is no pooled fit.")
    strength: EdgeStrength | None = None
    gain_bits: float = Field(description="The increase in code length without the edge.")
    direction_bits: float = Field(
        description="The increase in code length of the best graph found with the edge reversed. "
        "Equals `gain_bits` if knowledge forbids the reversal."
    )
    decided: bool = Field(description="Whether the data or knowledge identify the direction.")
    decided_by: list[OrientationReason] = Field(
        default=[], description="The rules that oriented the edge. Empty if it is undecided."
    )
    directed_by_knowledge: bool = False
    stability: float | None = Field(
        default=None, description="The selection frequency over resamples, in either direction."
    )
    direction_stability: float | None = Field(
        default=None, description="The selection frequency over resamples, in this direction."
    )

    @property
    def variables(self) -> tuple[str, str]:
        return self.cause, self.effect

    def __hash__(self) -> int:
        return hash(self.variables)


class WeakEdge(ResultModel):
    """A significant dependence whose score gain is below the misspecification penalty."""

    cause: str
    effect: str
    evidence_bits: float


class ConfoundedPair(ResultModel):
    """Two variables whose dependence a latent confounder explains better than an edge."""

    variables: tuple[str, str]
    evidence_bits: float


class Intervention(ResultModel):
    """The removal of all (hard) or some (soft) of a variable's incoming edges at a site."""

    variable: str
    kind: Literal["hard", "soft"]
    lost_parents: list[str]
    evidence_bits: float
    stability: float | None = None


class Shift(ResultModel):
    """A difference in a variable's distribution or mechanism at a site that removes no edge."""

    variable: str
    kind: ShiftKind
    size: float | None = Field(description="The magnitude, in the unit that `description` gives.")
    description: str
    evidence_bits: float | None
    agrees_with: list[str] = Field(description="The other sites that share this mechanism.")
    compared_with: list[str] = Field(default=[], description="The sites of the reference group.")


class ResponseCurve(ResultModel):
    """An effect as a function of one cause, with the other causes held fixed."""

    cause: str
    effect: str
    grid: list[float]
    labels: list[str] | None = Field(default=None, description="The levels of a categorical cause.")
    level: str | None = Field(default=None, description="The level whose probability is given.")
    measure: CurveMeasure | None = Field(default=None, description="Null in results of 0.2.0.")
    pooled: list[float | None] = Field(default=[], description="The fit to all sites, if any.")
    low: list[float | None] = Field(default=[], description="Its lower pointwise 95% limit.")
    high: list[float | None] = []
    sites: dict[str, list[float | None]] = Field(
        default={}, description="The sites' own curves, with null where a site has few rows."
    )

    @model_validator(mode="after")
    def _validate_lengths(self) -> Self:
        is_band_complete = len(self.pooled) == len(self.low) == len(self.high)
        if not is_band_complete or len(self.pooled) not in (0, len(self.grid)):
            raise ValueError("`pooled`, `low` and `high` must each have one value per grid point")
        return self


class SiteResult(ResultModel):
    rows: int | None = Field(description="Null at a site below its `min_rows`.")
    assessed: bool = Field(
        default=True,
        description="False if the site's own figures were unavailable. `edges` is then the global "
        "graph on its variables, and `targets` is empty.",
    )
    edges: list[tuple[str, str]] = Field(description="The site's DAG, as (cause, effect) pairs.")
    targets: list[str] = Field(description="The intervention targets at this site.")
    interventions: list[Intervention] = Field(description="One entry for each target.")
    shifts: list[str] | None = Field(default=None, description="Null if shifts were not assessed.")
    shift_details: list[Shift] = []
    not_measured: list[str] = []
    constant: list[str] = []
    too_rare: list[str] = Field(default=[], description="The variables with too few events.")

    @property
    def size_label(self) -> str:
        return "rows withheld" if self.rows is None else format_count(self.rows, "row")

    @property
    def distinct_shifts(self) -> list[Shift]:
        """The shifts, except those that only repeat an entry of `constant`."""
        shifts = self.shift_details
        return [s for s in shifts if s.kind != "constant" or s.variable not in self.constant]
