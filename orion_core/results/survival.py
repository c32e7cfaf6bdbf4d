"""The cumulative incidence curves of an effect on a time to an event."""

from pydantic import Field

from orion_core.results.base import ResultModel


class RiskCurve(ResultModel):
    """One arm's cumulative incidence, with a pointwise 95% band. It ends where few are at risk."""

    times: list[float]
    risk: list[float]
    low: list[float]
    high: list[float]


class HorizonSummary(ResultModel):
    risk: float = Field(description="The cumulative incidence at the horizon.")
    restricted_mean: float = Field(description="The mean time without the event, up to it.")


class ArmCurves(ResultModel):
    crude: RiskCurve = Field(description="Of all the arm's patients, with no adjustment.")
    adjusted: RiskCurve | None = Field(description="Weighted for site and the confounders.")
    at_risk: list[int | None] = Field(description="At `at_risk_times`. Null where withheld.")
    crude_at_horizon: HorizonSummary | None = None
    adjusted_at_horizon: HorizonSummary | None = None


class SurvivalCurves(ResultModel):
    """Aalen-Johansen estimates, which are 1 − Kaplan-Meier without competing events."""

    arms: list[ArmCurves] = Field(description="In the order of the result's `arms`.")
    at_risk_times: list[float]
