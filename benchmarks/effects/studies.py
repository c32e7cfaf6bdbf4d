"""Simulated studies with a known true effect, and confounding by age and severity."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import expit

from orion_core import EffectResult, estimate_effect
from orion_core.base.arrays import Floats

CONFOUNDERS = ["age", "severity"]
TIERS = [CONFOUNDERS, ["drug"], ["marker", "outcome", "visits"]]
TREATMENT_ORDER = {"knowledge": {"tiers": TIERS[:2]}}
WARDS_PER_SITE = 12


@dataclass(frozen=True)
class EffectStudy:
    """A study of the effect of "drug" on "outcome", with the true value of each effect measure."""

    tables: dict[str, pl.DataFrame]
    truth: dict[str, float]
    settings: dict[str, Any] = field(default_factory=dict)

    def estimate_effect(self, **settings: Any) -> EffectResult:
        return estimate_effect("drug", "outcome", self.tables, **self.settings | settings)


class _Cohort:
    """Baseline data. `risk` is nonlinear in both confounders, and so is the propensity score."""

    def __init__(self, seed: int, site_count: int, row_count: int) -> None:
        self.rng, self.size = np.random.default_rng(seed), site_count * row_count
        self.site = np.repeat(np.arange(site_count), row_count)
        self.site_effect = self.rng.normal(0, 0.3, site_count)[self.site]
        self.age, self.severity = self.draw_noise() + self.site_effect, self.draw_noise()
        self.risk = np.tanh(1.5 * self.age) + 0.35 * (self.severity**2 - 1) + 0.3 * self.severity
        self.drug = self.draw_bernoulli(expit(0.6 * self.age + 0.7 * np.abs(self.severity) - 0.6))

    def draw_noise(self) -> Floats:
        return self.rng.normal(size=self.size)

    def draw_bernoulli(self, probabilities: Floats) -> Floats:
        return (self.rng.random(self.size) < probabilities).astype(float)

    def build_tables(self, **columns: NDArray[Any]) -> dict[str, pl.DataFrame]:
        baseline = {"age": 60 + 10 * self.age, "severity": self.severity, "drug": self.drug}
        pooled = pl.DataFrame(baseline | columns)
        return {f"site{site:02}": pooled.filter(self.site == site) for site in np.unique(self.site)}


def simulate_mediation(seed: int, site_count: int = 3, row_count: int = 400) -> EffectStudy:
    """Simulate an effect that is half mediated by "marker", with "visits" as a collider."""
    cohort = _Cohort(seed, site_count, row_count)
    marker = cohort.drug + cohort.draw_noise()
    outcome = cohort.site_effect + cohort.risk + 0.5 * cohort.drug + 0.5 * marker
    outcome += cohort.draw_noise()
    visits = cohort.drug + 0.7 * outcome + cohort.draw_noise()
    tables = cohort.build_tables(marker=marker, outcome=outcome, visits=visits)
    return EffectStudy(tables, {"difference": 1.0}, {"knowledge": {"tiers": TIERS}})


def simulate_rare_event(seed: int, site_count: int = 20, row_count: int = 400) -> EffectStudy:
    """Simulate an event rate of 1%, so that many arms have no events."""
    cohort = _Cohort(seed, site_count, row_count)
    return _add_events(cohort, odds_ratio=2.0, intercept=-5.3, slope=0.6)


def simulate_null_effect(seed: int, site_count: int = 3, row_count: int = 400) -> EffectStudy:
    cohort = _Cohort(seed, site_count, row_count)
    return _add_events(cohort, odds_ratio=1.0, intercept=-1.0, slope=1.0)


def simulate_survival(seed: int, site_count: int = 3, row_count: int = 500) -> EffectStudy:
    """Simulate 80% censoring, with site-specific follow-up and tied times in whole months."""
    cohort = _Cohort(seed, site_count, row_count)
    hazard = np.exp(cohort.site_effect + 0.6 * cohort.risk) * 0.7**cohort.drug
    event_time = 120 * (cohort.rng.exponential(size=cohort.size) / hazard) ** (1 / 1.3)
    censoring_time = cohort.rng.uniform(6, 40 + 20 * (cohort.site % 3))
    months = np.ceil(np.minimum(event_time, censoring_time))
    tables = cohort.build_tables(outcome=(event_time < censoring_time) * 1.0, months=months)
    return EffectStudy(tables, {"hazard_ratio": 0.7}, {"time": "months", **TREATMENT_ORDER})


def simulate_missing_confounder(
    seed: int, site_count: int = 3, row_count: int = 400
) -> EffectStudy:
    """Simulate 40% of the ages missing at random, given the treatment and the outcome."""
    cohort = _Cohort(seed, site_count, row_count)
    outcome = cohort.site_effect + cohort.risk + cohort.drug + cohort.draw_noise()
    is_missing = cohort.draw_bernoulli(expit(0.4 * outcome + 0.5 * cohort.drug - 0.92))
    age = np.where(is_missing, np.nan, 60 + 10 * cohort.age)
    return EffectStudy(
        cohort.build_tables(outcome=outcome, age=age), {"difference": 1.0}, TREATMENT_ORDER
    )


def simulate_small_sites(seed: int, site_count: int = 50, row_count: int = 12) -> EffectStudy:
    cohort = _Cohort(seed, site_count, row_count)
    return _add_events(cohort, odds_ratio=2.0, intercept=-1.0, slope=1.0)


def simulate_clustered_treatment(
    seed: int, site_count: int = 3, row_count: int = 400
) -> EffectStudy:
    """Simulate wards of unequal size, twelve at each site, whose patients share a treatment."""
    cohort = _Cohort(seed, site_count, row_count)
    shares = np.linspace(1, 3, WARDS_PER_SITE) / (2 * WARDS_PER_SITE)
    ward = cohort.rng.choice(WARDS_PER_SITE, cohort.size, p=shares) + WARDS_PER_SITE * cohort.site
    arms = np.tile(np.arange(WARDS_PER_SITE) % 2, (site_count, 1))
    drug = cohort.rng.permuted(arms, axis=1).ravel()[ward].astype(float)
    ward_effect = cohort.rng.normal(0, 0.5, ward.max() + 1)[ward]
    outcome = cohort.site_effect + ward_effect + cohort.risk + 0.5 * drug + cohort.draw_noise()
    tables = cohort.build_tables(
        drug=drug, outcome=outcome, ward=np.char.add("W", ward.astype(str))
    )
    return EffectStudy(tables, {"difference": 0.5}, {"cluster": "ward", **TREATMENT_ORDER})


def simulate_competing_risks(seed: int, site_count: int = 3, row_count: int = 500) -> EffectStudy:
    """Simulate constant hazards of the event (1) and of a competing one (2), with censoring (0)."""
    cohort, horizon = _Cohort(seed, site_count, row_count), 36
    control_hazard = np.exp(cohort.site_effect + 0.6 * cohort.risk) / 120
    competing_hazard = np.exp(0.5 * cohort.age) / 100
    hazards = np.stack([0.6 * control_hazard, control_hazard])  # if treated, and if not
    totals = hazards + competing_hazard
    risks = np.mean(hazards / totals * -np.expm1(-totals * horizon), axis=1)
    rates = [np.where(cohort.drug, *hazards), competing_hazard]
    times = np.vstack(
        [cohort.rng.uniform(12, 90, cohort.size), cohort.rng.exponential(np.reciprocal(rates))]
    )
    tables = cohort.build_tables(
        outcome=times.argmin(axis=0), months=times.min(axis=0).round(2) + 0.01
    )
    truth = {
        "hazard_ratio": 0.6,
        "difference": risks[0] - risks[1],
        "risk_ratio": risks[0] / risks[1],
    }
    settings = {"time": "months", "event": 1, "competing": 2, "horizon": horizon}
    return EffectStudy(tables, truth, settings | TREATMENT_ORDER)


def _add_events(cohort: _Cohort, odds_ratio: float, intercept: float, slope: float) -> EffectStudy:
    control_logit = intercept + cohort.site_effect + slope * cohort.risk
    treated_risk, control_risk = expit(control_logit + np.log(odds_ratio)), expit(control_logit)
    true_effects = {
        "odds_ratio": odds_ratio,
        "risk_ratio": treated_risk.mean() / control_risk.mean(),
        "difference": treated_risk.mean() - control_risk.mean(),
    }
    outcome = cohort.draw_bernoulli(np.where(cohort.drug == 1, treated_risk, control_risk))
    return EffectStudy(cohort.build_tables(outcome=outcome), true_effects, TREATMENT_ORDER)


STUDIES: dict[str, Callable[..., EffectStudy]] = {
    "mediated": simulate_mediation,
    "rare": simulate_rare_event,
    "censored": simulate_survival,
    "no_effect": simulate_null_effect,
    "missing": simulate_missing_confounder,
    "small_sites": simulate_small_sites,
    "clustered": simulate_clustered_treatment,
    "competing": simulate_competing_risks,
}
