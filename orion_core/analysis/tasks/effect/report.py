"""The estimates of an effect result, from its pooled analyses and the sites' own figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from orion_core.analysis.regression.meta_analysis import compute_heterogeneity_test, round_p_value
from orion_core.analysis.study import Study
from orion_core.analysis.tasks.effect.analyses import EffectAnalyses
from orion_core.analysis.tasks.effect.analysis import CohortAnalysis
from orion_core.analysis.tasks.effect.e_values import EValueScale, is_outcome_rare
from orion_core.analysis.tasks.effect.estimand import EffectRoles
from orion_core.analysis.tasks.effect.plan import AdjustmentPlan
from orion_core.analysis.tasks.effect.site_estimates import (
    SignConflict,
    SiteEstimates,
    select_random_effects,
)
from orion_core.base.constants import TargetPopulation
from orion_core.base.names import format_names
from orion_core.base.settings import EffectSettings
from orion_core.messages.design import NumericTerm
from orion_core.messages.effect import SiteEffectResponse, SuppressionReason
from orion_core.messages.regression import ModelFamily
from orion_core.results.effect import (
    AlternativeEstimate,
    Estimate,
    Measure,
    SensitivityRange,
    SiteEffect,
    SubgroupAnalysis,
)

_SUPPRESSION_MESSAGES = {
    SuppressionReason.SMALL_ARM: "an arm has fewer rows than its `min_arm_rows`",
    SuppressionReason.SMALL_CELL: "an arm has a count of outcomes below its `min_effect_cell`",
    SuppressionReason.POLICY: "it has too few rows for its policy, or has used its quota",
}


def list_own_analyses(analyses: EffectAnalyses) -> list[CohortAnalysis]:
    """Return the analyses for which each site is asked for its own estimate, the main one first."""
    candidates = analyses.adjusted + (
        analyses.crude if analyses.crude is not analyses.adjusted else []
    )
    return [analysis for analysis in candidates if analysis.estimates or analysis.one_sided]


@dataclass(frozen=True)
class EffectReport:
    """`responses` has one OwnAnalysis for each of `list_own_analyses`, unless it is suppressed."""

    study: Study
    roles: EffectRoles
    settings: EffectSettings
    plan: AdjustmentPlan
    analyses: EffectAnalyses
    responses: Mapping[str, SiteEffectResponse]

    @property
    def measure(self) -> Measure:
        """The primary measure. A conditional ratio is not specific to the treated."""
        return self._compared_measure if self.sign_conflict else self._requested_measure

    @property
    def _requested_measure(self) -> Measure:
        if self.settings.estimand is TargetPopulation.TREATED:
            return Measure.DIFFERENCE
        return self.analyses.main.design.coefficient_measure

    @property
    def _compared_measure(self) -> Measure:
        """Sites release no own measures at a horizon, so their hazard ratios are compared."""
        return Measure.HAZARD_RATIO if self.roles.time else self._requested_measure

    @cached_property
    def sign_conflict(self) -> SignConflict | None:
        return self._attach_sites(self.analyses.main).find_sign_conflict(self._compared_measure)

    @property
    def withholds_slope(self) -> bool:
        """Whether a dose-response curve replaces the slopes, unless linear terms were requested."""
        curve = self.analyses.dose_response
        return curve is not None and curve.is_nonlinear and not self.settings.linear

    def list_exclusions(self, analysis: CohortAnalysis) -> dict[str, str]:
        """Return the reason for each site whose patients are not in `analysis`."""
        reasons = {s: _SUPPRESSION_MESSAGES[r] for s, r in analysis.baseline.suppressions.items()}
        for site in self.study.sites:
            measured = analysis.design.cohort.model.measured
            if names := [name for name in measured if site not in self.study.get_entry(name).sites]:
                reasons[site] = f"it has not measured {format_names(names)}"
        return reasons | dict(self.roles.excluded_sites)

    def compute_adjusted(self) -> dict[Measure, Estimate]:
        estimates, scale = self._build_estimates(self.analyses.adjusted), self._get_e_value_scale()
        for analysis in [] if self.sign_conflict else self.analyses.adjusted:
            for measure in estimates.keys() & analysis.estimates.keys():
                e_value = scale.compute_e_value(measure, analysis.estimates[measure])
                estimates[measure] = estimates[measure].model_copy(update={"e_value": e_value})
        return estimates

    def compute_crude(self) -> dict[Measure, Estimate]:
        return self._build_estimates(self.analyses.crude)

    def compute_subgroups(self) -> SubgroupAnalysis | None:
        subgroups, main = self.analyses.subgroups, self.analyses.main
        if not self.roles.by or self.withholds_slope or not (main.estimates or main.one_sided):
            return None
        p_values = {}
        for measure in main.estimates:
            studies = [a.estimates[measure] for a in subgroups.values() if measure in a.estimates]
            if len(studies) > 1:
                p_values[measure] = round_p_value(compute_heterogeneity_test(studies).p_value)
        levels = {level: SiteEstimates(a).build_estimates() for level, a in subgroups.items()}
        return SubgroupAnalysis(variable=self.roles.by, levels=levels, interaction_p=p_values)

    def compute_sensitivity_range(self) -> SensitivityRange | None:
        """Return the primary measure with and without the omitted instruments, if there are any."""
        measure, other, added = (
            self.measure,
            self.analyses.alternative,
            self.plan.omitted_instruments,
        )
        walds = [a.estimates.get(measure) for a in (self.analyses.main, other) if a]
        if len(walds) < 2 or None in walds or self.sign_conflict or self.withholds_slope:
            return None
        reported, alternative = filter(None, walds)
        intervals = [wald.to_interval(measure.is_ratio) for wald in (reported, alternative)]
        low, high = sorted(interval.estimate or 0.0 for interval in intervals)
        return SensitivityRange(
            measure=measure,
            low=low,
            high=high,
            alternatives=[AlternativeEstimate(added=added, removed=[], pooled=intervals[1])],
            hangs_on=added if abs(alternative.mean - reported.mean) > reported.error else [],
            remedy=f"If {format_names(added)} can affect the outcome other than through "
            f"{self.roles.treatment!r}, name all the confounders.",
        )

    def summarise_sites(self) -> dict[str, SiteEffect]:
        exclusions = self.list_exclusions(self.analyses.main)
        crude_exclusions = self.list_exclusions(self.analyses.crude[0])
        own = self._attach_sites(self.analyses.main).own
        sites = {}
        for site in self.study.sites:
            response = self.responses.get(site, SiteEffectResponse())
            sites[site] = SiteEffect(
                rows=self.study.row_counts[site],
                missing=response.missing_count,
                arm_rows=list(response.arm_rows),
                arm_events=list(response.arm_events),
                overlap=own[site].overlap if site in own else None,
                left_out=exclusions.get(site),
                crude_only=site in exclusions and site not in crude_exclusions,
                withheld=None
                if site in exclusions
                else _SUPPRESSION_MESSAGES.get(response.suppression),
            )
        return sites

    def _build_estimates(self, analyses: Sequence[CohortAnalysis]) -> dict[Measure, Estimate]:
        estimates: dict[Measure, Estimate] = {}
        for analysis in [] if self.withholds_slope else analyses:
            estimates |= self._attach_sites(analysis).build_estimates()
            if not estimates:  # The main model failed, so no secondary measure stands in for it.
                break
        estimates = dict(sorted(estimates.items(), key=lambda item: item[0] is not self.measure))
        return select_random_effects(estimates) if self.sign_conflict else estimates

    def _attach_sites(self, analysis: CohortAnalysis) -> SiteEstimates:
        indices = [
            k for k, other in enumerate(list_own_analyses(self.analyses)) if other is analysis
        ]
        exclusions = self.list_exclusions(analysis)
        rows = {
            s: self.study.estimate_row_count(s) for s in self.study.sites if s not in exclusions
        }
        own = {
            site: response.analyses[index]
            for site, response in self.responses.items()
            for index in indices
            if site in rows and response.analyses
        }
        return SiteEstimates(analysis, own, {s: n / sum(rows.values()) for s, n in rows.items()})

    def _get_e_value_scale(self) -> EValueScale:
        baseline, crude = self.analyses.main.baseline, self.analyses.crude[0].fits.first
        treatment, outcome = baseline.cohort.treatment, crude.model.outcome
        is_continuous = crude.model.family is ModelFamily.LINEAR and isinstance(
            outcome, NumericTerm
        )
        return EValueScale(
            is_rare=is_outcome_rare(baseline.arm_rows, baseline.arm_events),
            outcome_std=crude.residual_variance**0.5 if is_continuous else None,
            per=float(f"{treatment.scale:.1g}") if isinstance(treatment, NumericTerm) else None,
        )
