"""The requests of an effect job besides its regressions. All but the last give totals."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from orion_core.base.arrays import Floats, Ints
from orion_core.messages.aggregation import SumRequest, decode_fixed_point
from orion_core.messages.cohort import Cohort, CohortModels, CohortSupport
from orion_core.messages.design import NumericTerm
from orion_core.messages.federation import Request

# The rows, Σz and Σz² of a numeric variable in one arm, where z is its standardised value.
MOMENT_COUNT = 3
MAX_OWN_ANALYSES = 4
_SCORE_COUNT = 5


class EffectSumRequest(SumRequest):
    """A request for a total that only an effect job may make."""


@dataclass(frozen=True, eq=False)
class BaselineRequest(EffectSumRequest):
    """A request for Table 1.

    The total has the cohort's counts; for each count, the number of sites that withheld it; a
    SuppressionReason for each of `sites`; and the moments of each numeric variable and arm.
    """

    cohort: Cohort
    sites: tuple[str, ...]

    @property
    def support(self) -> CohortSupport:
        return CohortSupport(self.cohort)

    @property
    def total_length(self) -> int:
        numeric_count = sum(isinstance(term, NumericTerm) for term in self.cohort.variables)
        moment_count = numeric_count * MOMENT_COUNT * self.cohort.arm_count
        return 2 * self.cohort.total_length + len(self.sites) + moment_count

    def split_total(self, total: Ints) -> list[Ints]:
        """Return views of the four parts of a share or a total."""
        length = self.cohort.total_length
        return np.split(total, np.cumsum([length, length, len(self.sites)]))


@dataclass(frozen=True, eq=False)
class CohortModelsRequest(EffectSumRequest):
    models: CohortModels

    @property
    def support(self) -> CohortSupport:
        return CohortSupport(self.models.cohort)

    @property
    def fit_count(self) -> int:
        return 1


class OverlapSums(NamedTuple):
    """Sums over a cohort. A numeric treatment is standardised, and no score of it is extreme."""

    target_rows: float
    extreme_rows: float  # of the target population, before trimming
    residual_squares: float  # of the treatment, about its prediction
    total_squares: float  # about its site's mean

    @property
    def overlap(self) -> float:
        """The fraction of the treatment's variance within sites that is unexplained."""
        return min(max(self.residual_squares / max(self.total_squares, 1e-12), 0.0), 1.0)


@dataclass(frozen=True, eq=False)
class BalanceRequest(CohortModelsRequest):
    """A request for OverlapSums, and for two weighted sums of 1 and of each Table 1 column.

    The weights are those of the two arms. For a numeric treatment, they are its deviation from
    the site's mean, and its residual.
    """

    @property
    def total_length(self) -> int:
        width = sum(term.width for term in self.models.cohort.variables)
        return len(OverlapSums._fields) + 2 * (1 + width)

    def decode_total(self, total: Ints) -> tuple[OverlapSums, Floats]:
        """Return the OverlapSums, and the weighted sums with shape (1 + columns, 2)."""
        overlap, weighted = np.split(decode_fixed_point(total), [len(OverlapSums._fields)])
        return OverlapSums(*overlap.tolist()), weighted.reshape(-1, 2)


class ArmMeans(NamedTuple):
    """The sums for augmented inverse probability weighting, on the standardised outcome.

    A row's `scores` are t, t × (m₁ − m₀), t × m₀, w₁ × r and w₀ × r, for its membership t of the
    target population, predictions m, arm weights w and residual r. `products` sums their outer
    products over rows or clusters.
    """

    weights: Floats
    scores: Floats
    products: Floats

    @classmethod
    def from_total(cls, total: Ints) -> Self:
        weights, scores, upper = np.split(decode_fixed_point(total), [2, 2 + _SCORE_COUNT])
        products, indices = np.zeros((_SCORE_COUNT,) * 2), np.triu_indices(_SCORE_COUNT)
        products[indices] = products.T[indices] = upper
        return cls(weights, scores, products)

    def estimate_contrast(self, *, is_ratio: bool) -> tuple[float, float] | None:
        """Return the arms' difference or log ratio with its standard error, if it is defined."""
        size = self.scores[0]
        if size < 1 or self.weights.min() <= 0:
            return None
        difference, control = self.scores[1:3] / size
        # Each arm's mean, and its influence function, is a linear combination of the scores.
        influence = np.zeros((2, _SCORE_COUNT))
        influence[:, :3] = np.array([[-difference - control, 1, 1], [-control, 0, 1]]) / size
        influence[:, 3:] = np.diag(1 / self.weights)
        means = np.array([control + difference, control]) + self.scores[3:] / self.weights
        if is_ratio and means.min() * size < 0.5:  # less than half an event
            return None
        signs = np.array([1.0, -1.0])
        gradient = (signs / means if is_ratio else signs) @ influence
        variance = gradient @ self.products @ gradient
        estimate = signs @ (np.log(means) if is_ratio else means)
        return (float(estimate), float(np.sqrt(variance))) if variance > 0 else None


@dataclass(frozen=True, eq=False)
class ArmMeansRequest(CohortModelsRequest):
    """A request for ArmMeans, with leave-one-out predictions."""

    @property
    def total_length(self) -> int:
        return 2 + _SCORE_COUNT + _SCORE_COUNT * (_SCORE_COUNT + 1) // 2


class ClusteringEvidence(NamedTuple):
    """Whether the treatment is constant within the values of a column. Each field sums sites'."""

    mixed_sites: int = 0  # Some value has different treatments.
    replicated_sites: int = 0  # Each arm has several values, so the column does not restate it.
    unordered_sites: int = 0  # The treatment is not a monotone function of the column.
    surprisal: int = 0  # −log of the chance that independent treatments are so constant, roughly


@dataclass(frozen=True, eq=False)
class ClusteringRequest(EffectSumRequest):
    """A request for the ClusteringEvidence of each of `columns`."""

    treatment: str
    columns: tuple[str, ...]

    @property
    def total_length(self) -> int:
        return len(self.columns) * len(ClusteringEvidence._fields)

    def decode_total(self, total: Ints) -> dict[str, ClusteringEvidence]:
        rows = total.reshape(len(self.columns), len(ClusteringEvidence._fields)).tolist()
        return {
            name: ClusteringEvidence(*row) for name, row in zip(self.columns, rows, strict=True)
        }


Count = Annotated[int, Field(ge=0, le=2**36)]


class BoundedModel(BaseModel):
    """A part of a response. Its field constraints hold for every possible table."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class SuppressionReason(IntEnum):
    """The reason that a site contributes to no total, or returns no estimate of its own."""

    NONE = 0
    SMALL_ARM = 1
    SMALL_CELL = 2
    POLICY = 3  # It has fewer rows than `min_rows`, or no quota of own figures left.


class OwnEstimate(BoundedModel):
    """If an arm has no events, it is one Newton step from the pooled fit, and has a `limit`.

    That is the finite end of the likelihood ratio interval. `is_lower_limit` says which end.
    """

    mean: Annotated[float, Field(ge=-1e150, le=1e150)]
    error: Annotated[float, Field(ge=1e-150, le=1e150)]
    limit: Annotated[float, Field(ge=-1e150, le=1e150)] | None = None
    is_lower_limit: bool = False


class OwnAnalysis(BoundedModel):
    """`coefficient` is the treatment's, with the other pooled terms as an offset."""

    coefficient: OwnEstimate | None = None
    difference: OwnEstimate | None = None
    log_risk_ratio: OwnEstimate | None = None
    overlap: Annotated[float, Field(ge=0, le=1)] | None = None


class SiteEffectResponse(BoundedModel):
    """The counts are those of the first analysis, and are withheld under disclosure control."""

    suppression: SuppressionReason = SuppressionReason.NONE
    analyses: tuple[OwnAnalysis, ...] = ()
    arm_rows: tuple[Count, ...] = ()
    arm_events: tuple[Count, ...] = ()
    missing_count: Count | None = None


@dataclass(frozen=True, eq=False)
class SiteEffectRequest(Request[SiteEffectResponse]):
    """A request for a site's own estimates under each of the final `analyses`."""

    analyses: tuple[CohortModels, ...]

    @property
    def fit_count(self) -> int:
        return len(self.analyses)
