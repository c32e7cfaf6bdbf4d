"""The result of estimating a treatment effect."""

from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, model_validator
lazy import polars as pl

from orion_core.base.settings import EffectSettings
from orion_core.results.base import Note, ResultKind, ResultModel
from orion_core.results.result import BaseResult
from orion_core.results.survival import SurvivalCurves
lazy from orion_core.views.effect_dose import plot_dose_response
lazy from orion_core.views.effect_exports import build_interval_table
lazy from orion_core.views.effect_forest import plot_forest
lazy from orion_core.views.figure import ResultFigure
lazy from orion_core.views.survival_figure import plot_curves


class Measure(StrEnum):
    DIFFERENCE = "difference"
    RISK_RATIO = "risk_ratio"
    ODDS_RATIO = "odds_ratio"
    HAZARD_RATIO = "hazard_ratio"
    RATE_RATIO = "rate_ratio"
    RMST_DIFFERENCE = "rmst_difference"

    @property
    def is_ratio(self) -> bool:
        return self.endswith("ratio")

    @property
    def is_marginal(self) -> bool:
        """Whether it averages over a population, unlike a model's conditional ratio."""
        return self in (Measure.DIFFERENCE, Measure.RISK_RATIO, Measure.RMST_DIFFERENCE)

    @property
    def label(self) -> str:
        return self.replace("_", " ").replace("rmst", "RMST")


class OutcomeModelKind(StrEnum):
    LINEAR = "linear"
    LOGISTIC = "logistic"
    PROPORTIONAL_ODDS = "proportional_odds"
    POISSON = "poisson"
    COX = "cox"


class Interval(ResultModel):
    """An estimate with its 95% confidence interval. A ratio with a zero cell has one limit only."""

    estimate: float | None
    low: float | None
    high: float | None
    p_value: float | None = Field(default=None, description="Two-sided, for the null of no effect.")


class PooledInterval(Interval):
    rows: int | None = Field(default=None, description="The number of patients behind it.")


class Heterogeneity(ResultModel):
    q: float = Field(description="Cochran's Q.")
    degrees_of_freedom: int
    p_value: float
    i_squared: float = Field(description="The fraction of variance beyond sampling error, 0 to 1.")
    tau: float = Field(description="The between-site SD, on the log scale for a ratio.")


class EValue(ResultModel):
    """The risk ratio with both treatment and outcome that an unmeasured confounder would need."""

    estimate: float = Field(description="To move the point estimate to the null.")
    limit: float = Field(description="To move the nearer confidence limit to the null.")
    per: float | None = Field(
        default=None, description="The increase in a continuous treatment that it refers to."
    )


class Estimate(ResultModel):
    """The site-specific and pooled estimates of one effect measure."""

    pooled: PooledInterval = Field(
        description="The effect among the patients at these sites. If the result has "
        "`sites_disagree`, it is the random-effects mean."
    )
    sites: dict[str, Interval] = Field(
        description="The own estimates that sites released. All fields are null if not estimable."
    )
    weights: dict[str, float] = Field(description="Each site's weight in the pooled estimate.")
    random_effects: Interval | None = Field(
        default=None, description="The mean effect in a population of sites. Requires two sites."
    )
    heterogeneity: Heterogeneity | None = None
    e_value: EValue | None = None
    detectable: float | None = Field(
        default=None,
        description="The smallest effect with 80% power at the 5% level. A ratio is given above "
        "1, and its reciprocal is equally detectable.",
    )


class Coefficient(Interval):
    """A term of the adjusted model, on the scale of the linear predictor and in original units."""

    term: str
    variable: str
    standard_error: float | None


class DosePoint(Interval):
    dose: float


class DoseResponse(ResultModel):
    """The adjusted effect of each value of a continuous treatment, against `reference`."""

    measure: Measure
    reference: float
    points: list[DosePoint]
    p_value: float = Field(description="For the null of no effect at any value.")
    nonlinearity_p: float = Field(description="For the null of a straight line.")
    is_nonlinear: bool = Field(description="Whether one slope would misrepresent the curve.")


class SubgroupAnalysis(ResultModel):
    variable: str
    levels: dict[str, dict[Measure, Estimate]] = Field(description="Adjusted estimates by level.")
    interaction_p: dict[Measure, float] = Field(description="For the null of a common effect.")


class CovariateRole(StrEnum):
    CONFOUNDER = "confounder"  # precedes the treatment and predicts it
    PREDICTOR = "predictor"  # precedes the treatment and predicts only the outcome
    INSTRUMENT = "instrument"  # precedes the treatment and predicts only the treatment
    UNRELATED = "unrelated"
    MEDIATOR = "mediator"
    COLLIDER = "collider"  # a descendant of the outcome
    LATER = "later"  # any other possible descendant of the treatment


class Covariate(ResultModel):
    """The reason why a variable is, or is not, in the adjustment set."""

    variable: str
    used: bool
    role: CovariateRole
    settled: bool = Field(description="False if its position in time is unknown.")
    reason: str


class AlternativeEstimate(ResultModel):
    """The pooled estimate under another plausible adjustment set."""

    added: list[str]
    removed: list[str]
    pooled: Interval


class SensitivityRange(ResultModel):
    measure: Measure
    low: float = Field(description="The lowest estimate, including the reported one.")
    high: float
    alternatives: list[AlternativeEstimate]
    hangs_on: list[str] = Field(description="Covariates that shift it by over one standard error.")
    remedy: str = Field(description="The knowledge that would determine the adjustment set.")


class ArmStatistic(ResultModel):
    """One arm's entry in Table 1: a count, or a mean and SD. All fields are null if withheld."""

    count: int | None = None
    mean: float | None = None
    sd: float | None = None


class TableOneRow(ResultModel):
    variable: str
    level: str | None = Field(description="Null for a mean, and for a count of missing values.")
    is_missing: bool = Field(default=False, description="Whether it counts missing values.")
    arms: list[ArmStatistic] = Field(description="In the order of the result's `arms`.")


class CovariateBalance(ResultModel):
    """An absolute standardised mean difference, or correlation for a continuous treatment."""

    variable: str
    before: float
    after: float = Field(description="After propensity score weighting.")


class SiteEffect(ResultModel):
    """A site's own figures. Only stored results of 0.2.0 have `table_one` and `balance`."""

    rows: int | None = Field(description="Null if the site is too small to release it.")
    missing: int | None = Field(
        default=None, description="Rows without a treatment, outcome or time. Null if withheld."
    )
    arm_rows: list[int] = Field(default=[], description="The rows analysed in each of `arms`.")
    arm_events: list[int | None] = Field(default=[], description="Null where withheld.")
    table_one: list[TableOneRow] = []
    overlap: float | None = Field(
        default=None,
        description="The fraction of the treatment's variance that the confounders do not explain: "
        "1 in a randomised trial, and 0 if they determine the treatment.",
    )
    balance: list[CovariateBalance] = []
    proportional_hazards_p: float | None = None
    left_out: str | None = Field(default=None, description="Why the adjusted estimate omits it.")
    crude_only: bool = Field(default=False, description="Whether only `crude` includes it.")
    withheld: str | None = Field(default=None, description="Why it has no estimate of its own.")


class EffectResult(BaseResult):
    """A treatment effect. Check `cautions` first; `estimates` is empty if none is estimable."""

    kind: Literal[ResultKind.EFFECT] = ResultKind.EFFECT
    treatment: str
    outcome: str
    time: str | None = Field(description="The outcome's follow-up time, if it has one.")
    treated: str | None = Field(description="Null for a continuous treatment (effect per unit).")
    control: str | None
    event: str | None = Field(description="The outcome's event level. Null if it is continuous.")
    question: str = Field(description="A description of the estimand.")
    cautions: list[Note] = Field(description="The limitations of a causal interpretation.")
    confounded: bool = Field(
        default=False, description="Set only by 0.2.0, whose graph search could flag the pair."
    )
    adjusted_for: list[str]
    measure: Measure = Field(description="The primary effect measure.")
    estimates: dict[Measure, Estimate] = Field(description="Adjusted for site and `adjusted_for`.")
    crude: dict[Measure, Estimate] = Field(description="Adjusted for site only.")
    range: SensitivityRange | None = Field(description="Null if no covariate is in doubt.")
    subgroups: SubgroupAnalysis | None
    proportional_hazards_p: float | None = Field(description="For the null of a constant ratio.")
    covariates: list[Covariate]
    arms: list[str] = Field(description="The treated and control levels, or one name for all rows.")
    sites: dict[str, SiteEffect] = Field(min_length=1)
    settings: EffectSettings
    arm_rows: list[int | None] = Field(default=[], description="By arm. Null where withheld.")
    arm_events: list[int | None] = Field(default=[], description="By arm. Null where withheld.")
    missing: int | None = Field(
        default=None, description="Rows without a treatment, outcome or time. Null if withheld."
    )
    rows: int | None = Field(default=None, description="The number of patients analysed.")
    model: OutcomeModelKind | None = Field(default=None, description="Null in results of 0.2.0.")
    coefficients: list[Coefficient] = Field(default=[], description="Of the adjusted `model`.")
    dose_response: DoseResponse | None = None
    curves: SurvivalCurves | None = Field(default=None, description="For a time and two arms.")
    sites_disagree: bool = Field(default=False, description="Whether they clearly differ in sign.")
    imputed: list[str] = Field(default=[], description="The confounders with imputed values.")
    imputations: int = 0
    clusters: int | None = Field(default=None, description="Set if intervals are cluster-robust.")
    overlap: float | None = Field(default=None, description="As for a site, over all patients.")
    table_one: list[TableOneRow] = []
    balance: list[CovariateBalance] = []

    @model_validator(mode="after")
    def _validate_arms(self) -> Self:
        for name, site in self.sites.items():
            lengths = {len(site.arm_rows), *(len(row.arms) for row in site.table_one)}
            lengths.add(len(site.arm_events or site.arm_rows))
            if lengths not in ({0}, {len(self.arms)}):
                raise ValueError(f"site {name!r} does not have one entry for each of `arms`")
        lengths = {len(self.arm_rows), len(self.arm_events), *(len(r.arms) for r in self.table_one)}
        if not lengths <= {0, len(self.arms)}:
            raise ValueError("the pooled counts do not have one entry for each of `arms`")
        return self

    @property
    def included_sites(self) -> list[str]:
        """The sites whose patients are behind the estimates."""
        return [name for name, site in self.sites.items() if not site.left_out]

    @property
    def row_count(self) -> int:
        """`rows`, which results of 0.2.0 store by site."""
        return self.rows or sum(sum(self.sites[name].arm_rows) for name in self.included_sites)

    def table(self) -> pl.DataFrame:
        """Return one row per interval: by measure, adjusted or crude, subgroup and site."""
        return build_interval_table(self)

    def plot(self, measure: Measure | str | None = None) -> ResultFigure:
        """Return a Matplotlib forest plot of `measure`, by default the primary one.

        "dose_response" selects the curve of a continuous treatment. That is the default if the
        curve is nonlinear. "curves" selects the cumulative incidence of each arm.
        """
        if measure == "curves":
            return plot_curves(self)
        is_nonlinear = self.dose_response and self.dose_response.is_nonlinear
        if measure == "dose_response" or (measure is None and is_nonlinear):
            return plot_dose_response(self)
        return plot_forest(self, measure)
