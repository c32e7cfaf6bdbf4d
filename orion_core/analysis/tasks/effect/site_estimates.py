"""The sites' own estimates, their heterogeneity, and whether they disagree in sign."""

from collections.abc import Mapping
from typing import NamedTuple

from scipy.special import ndtri

from orion_core.analysis.regression.meta_analysis import (
    Z_CRITICAL,
    WaldEstimate,
    fit_random_effects,
    to_reported,
)
from orion_core.analysis.tasks.effect.analysis import CohortAnalysis
from orion_core.analysis.thresholds import SCREENING_LEVEL
from orion_core.messages.design import NumericTerm
from orion_core.messages.effect import OwnAnalysis, OwnEstimate
from orion_core.results.effect import Estimate, Interval, Measure, PooledInterval

# The effect, in standard errors, that a two-sided 5% test detects with 80% power.
_Z_DETECTABLE = Z_CRITICAL + float(ndtri(0.8))


class SignConflict(NamedTuple):
    """The sites that clearly show an effect in each direction. `minority` is the smaller side."""

    minority: list[str]
    majority: list[str]
    is_minority_positive: bool


class SiteEstimates(NamedTuple):
    """An analysis, with the sites' own results for it and their shares of its patients."""

    analysis: CohortAnalysis
    own: Mapping[str, OwnAnalysis] = frozendict()
    row_shares: Mapping[str, float] = frozendict()

    def build_estimates(self) -> dict[Measure, Estimate]:
        analysis = self.analysis
        estimates = {m: self._build_estimate(m, wald) for m, wald in analysis.estimates.items()}
        if analysis.one_sided is None:
            return estimates
        pooled = PooledInterval(rows=analysis.row_count, **dict(analysis.one_sided))
        one_sided = Estimate(pooled=pooled, sites={}, weights={})
        return {analysis.design.coefficient_measure: one_sided, **estimates}

    def find_sign_conflict(self, measure: Measure) -> SignConflict | None:
        """Apply Piantadosi and Gail's (1993) range test for a qualitative interaction."""
        studies = self._list_studies(measure) if measure in self.analysis.estimates else {}
        critical = -ndtri(SCREENING_LEVEL / max(len(studies) - 1, 1))
        sides = [
            [site for site, wald in studies.items() if sign * wald.mean > critical * wald.error]
            for sign in (-1, 1)
        ]
        if not all(sides):
            return None
        negative, positive = ((len(s), sum(studies[site].error ** -2 for site in s)) for s in sides)
        is_positive = positive < negative
        return SignConflict(sides[is_positive], sides[not is_positive], is_positive)

    @property
    def _treatment_unit(self) -> float:
        """The original units in one unit of the treatment's column."""
        treatment = self.analysis.design.cohort.treatment
        return treatment.scale if isinstance(treatment, NumericTerm) else 1.0

    def _get_own_estimates(self, measure: Measure) -> dict[str, OwnEstimate | None]:
        if self._is_coefficient(measure):
            return {site: own.coefficient for site, own in self.own.items()}
        if not self.analysis.design.cohort.has_arm_means:
            return {}
        field = "log_risk_ratio" if measure.is_ratio else "difference"
        return {site: getattr(own, field) for site, own in self.own.items()}

    def _is_coefficient(self, measure: Measure) -> bool:
        design = self.analysis.design
        is_weighted = measure.is_marginal and design.cohort.arm_count == 2
        return measure is design.coefficient_measure and not is_weighted

    def _get_error_ratios(self) -> tuple[float, float]:
        fits = self.analysis.fits
        return fits.compute_error_ratios() if fits.is_estimable[0] else (1.0, 1.0)

    def _list_studies(self, measure: Measure) -> dict[str, WaldEstimate]:
        """Return the estimates per unit, with the errors that are independent between sites."""
        ratio, unit = self._get_error_ratios()[0], self._treatment_unit
        return {
            site: WaldEstimate(own.mean / unit, own.error * ratio / unit)
            for site, own in self._get_own_estimates(measure).items()
            if own
        }

    def _build_estimate(self, measure: Measure, pooled: WaldEstimate) -> Estimate:
        analysis, is_ratio = self.analysis, measure.is_ratio
        studies, own = self._list_studies(measure), self._get_own_estimates(measure)
        is_coefficient = self._is_coefficient(measure)
        # All sites share the error of the covariates' coefficients, which an offset ignores.
        inflation = self._get_error_ratios()[1] if is_coefficient else 1.0
        intervals = dict.fromkeys(own, Interval(estimate=None, low=None, high=None))
        for site, wald in studies.items():
            if len(self.row_shares) == 1:
                intervals[site] = pooled.to_interval(is_ratio)
            elif (estimate := own[site]) and estimate.limit is not None:
                limit = to_reported(estimate.limit / self._treatment_unit, is_ratio)
                low, high = (limit, None) if estimate.is_lower_limit else (None, limit)
                intervals[site] = Interval(estimate=None, low=low, high=high)
            else:
                intervals[site] = wald._replace(error=wald.error * inflation).to_interval(is_ratio)
        weights = {
            s: w.error**-2 if is_coefficient else self.row_shares[s] for s, w in studies.items()
        }
        released_share = sum(self.row_shares[site] for site in own)
        scale = released_share / (sum(weights.values()) or 1)
        random_effects = heterogeneity = None
        if len(studies) > 1:
            mean, heterogeneity = fit_random_effects(list(studies.values()))
            random_effects = mean._replace(error=max(mean.error, pooled.error)).to_interval(
                is_ratio
            )
        row_count = analysis.trimmed_row_count if measure.is_marginal else None
        return Estimate(
            pooled=PooledInterval(
                rows=row_count or analysis.row_count, **dict(pooled.to_interval(is_ratio))
            ),
            sites=intervals,
            weights={site: round(weight * scale, 4) for site, weight in weights.items()},
            random_effects=random_effects,
            heterogeneity=heterogeneity,
            detectable=to_reported(_Z_DETECTABLE * pooled.error, is_ratio),
        )


def select_random_effects(estimates: Mapping[Measure, Estimate]) -> dict[Measure, Estimate]:
    """Replace each fixed-effect figure by the random-effects mean, or omit the measure."""
    return {
        measure: estimate.model_copy(
            update={
                "pooled": PooledInterval(
                    rows=estimate.pooled.rows, **dict(estimate.random_effects)
                ),
                "e_value": None,
                "detectable": None,
            }
        )
        for measure, estimate in estimates.items()
        if estimate.random_effects
    }
