"""Crude and weighted cumulative incidence curves, and their contrasts at a horizon."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtrit

from orion_core.analysis.regression.fit import Contrast
from orion_core.analysis.regression.rounds import Rounds, fetch_total
from orion_core.base.arrays import Floats
from orion_core.base.incidence import IncidenceCurve
from orion_core.base.text import round_significant
from orion_core.messages.survival import (
    BIN_COUNT,
    HORIZON_BIN,
    CurvesPlan,
    CurvesRequest,
    CurvesSums,
    build_horizon_weights,
)
from orion_core.results.survival import ArmCurves, HorizonSummary, RiskCurve, SurvivalCurves

_CRUDE, _WEIGHTED = 0, 1
# A curve is shown while this many patients are at risk, at every fourth bin.
_MIN_AT_RISK, _BIN_STRIDE = 5, 4
_MAX_TICK_INTERVALS = 7


class HorizonContrasts(NamedTuple):
    """Treated against control. `log_risk_ratio` is None if an arm has no event by the horizon."""

    risk_difference: Contrast
    log_risk_ratio: Contrast | None
    rmst_difference: Contrast


def select_ticks(end: float) -> tuple[float, ...]:
    """Return round times from 0 up to `end`."""
    unit = 10.0 ** math.floor(math.log10(end / _MAX_TICK_INTERVALS))
    step = next(
        f * unit for f in (1, 2, 2.5, 5, 10) if end <= f * unit * _MAX_TICK_INTERVALS * 1.001
    )
    return tuple(round_significant(step * index, 6) for index in range(int(end / step) + 1))


@dataclass(frozen=True)
class CurvesEstimate:
    """The totals of one plan. `dof` is finite if there are clusters."""

    plan: CurvesPlan
    sums: CurvesSums
    dof: float

    @property
    def withholding_site_count(self) -> int:
        return round(float(self.sums.withholding_sites[0]))

    @cached_property
    def curves(self) -> list[list[IncidenceCurve]]:
        """By weighting, then by arm."""
        return [list(map(IncidenceCurve, arms)) for arms in self.sums.transitions]

    @property
    def has_rows(self) -> bool:
        return all(curve.total > 0 for arms in self.curves for curve in arms)

    @property
    def reaches_horizon(self) -> bool:
        """Whether each arm has patients at risk at the horizon, or none left without an event."""
        curves = self.curves[_CRUDE]
        return all(c.at_risk[HORIZON_BIN] > 0.5 or c.survival[HORIZON_BIN] < 0.01 for c in curves)

    def compute_means(self, weighting: int) -> Floats:
        """Return each arm's risk at the horizon, and then each arm's mean risk up to it."""
        risks = np.transpose([curve.risks for curve in self.curves[weighting]])
        return np.ravel(build_horizon_weights() @ risks)

    def compute_covariance(self, weighting: int) -> Floats:
        """Return the covariance of `compute_means`.

        Fitting the propensity model removes the part of the influence that its score explains
        (Lunceford and Davidian, 2004). Only the score along the prognosis is removed here.
        """
        products = self.sums.influence[weighting]
        explained = np.outer(products[-1], products[-1]) / max(products[-1, -1], 1e-6)
        totals = np.tile([curve.total for curve in self.curves[weighting]], 2)
        return np.asarray(
            (products - explained)[:-1, :-1] / np.outer(totals, totals) * (1 + 2 / self.dof)
        )

    def compute_contrasts(self) -> HorizonContrasts:
        """Return the contrasts of the weighted curves."""
        means, covariance = self.compute_means(_WEIGHTED), self.compute_covariance(_WEIGHTED)

        def build_contrast(estimate: float, *gradient: float) -> Contrast:
            error = np.sqrt(max(np.array(gradient) @ covariance @ gradient, 0))
            return Contrast(float(estimate), float(error), self.dof)

        (treated, control), horizon, ratio = means[:2], self.plan.horizon, None
        if min(treated, control) > 0:
            ratio = build_contrast(np.log(treated / control), 1 / treated, -1 / control, 0, 0)
        return HorizonContrasts(
            build_contrast(treated - control, 1, -1, 0, 0),
            ratio,
            build_contrast(horizon * (means[3] - means[2]), 0, 0, -horizon, horizon),
        )


def estimate_curves(plan: CurvesPlan, dof: float = math.inf) -> Rounds[CurvesEstimate]:
    request = CurvesRequest(plan)
    return CurvesEstimate(plan, request.decode_total((yield from fetch_total(request))), dof)


def build_survival_curves(
    estimates: Sequence[CurvesEstimate], *, is_adjusted: bool, has_horizon: bool
) -> SurvivalCurves:
    """Combine the `estimates` of the imputations, by Rubin's rules."""
    first, arms = estimates[0], []
    for arm in range(2):
        counts = zip(first.sums.at_risk[arm], first.sums.withheld_at_risk[arm], strict=True)
        crude, weighted = (_summarise_horizon(estimates, w, arm) for w in (_CRUDE, _WEIGHTED))
        arms.append(
            ArmCurves(
                crude=_build_curve(estimates[:1], _CRUDE, arm),
                adjusted=_build_curve(estimates, _WEIGHTED, arm) if is_adjusted else None,
                at_risk=[None if is_withheld else round(count) for count, is_withheld in counts],
                crude_at_horizon=crude if has_horizon else None,
                adjusted_at_horizon=weighted if has_horizon and is_adjusted else None,
            )
        )
    return SurvivalCurves(arms=arms, at_risk_times=list(first.plan.ticks))


def _summarise_horizon(
    estimates: Sequence[CurvesEstimate], weighting: int, arm: int
) -> HorizonSummary:
    risk, mean_risk = np.mean(
        [e.compute_means(weighting)[[arm, 2 + arm]] for e in estimates], axis=0
    )
    mean_time = round_significant((1 - mean_risk) * estimates[0].plan.horizon, 6)
    return HorizonSummary(risk=round(risk, 5), restricted_mean=mean_time)


def _build_curve(estimates: Sequence[CurvesEstimate], weighting: int, arm: int) -> RiskCurve:
    """The log-log band uses Greenwood's variance, scaled to the robust one at the horizon."""
    first = estimates[0]
    edges, curve = first.plan.edges, first.curves[weighting][arm]
    last = np.flatnonzero(first.curves[_CRUDE][arm].at_risk[:-1] >= _MIN_AT_RISK).max(initial=0)
    bins = np.arange(0, last + 1, _BIN_STRIDE)
    bins = bins[np.diff(edges[bins], prepend=-1) > 0]
    variances = curve.compute_variances(np.eye(BIN_COUNT)[[*bins, HORIZON_BIN]])
    robust = first.compute_covariance(weighting)[arm, arm]
    variances = variances[:-1] * (robust / variances[-1] if variances[-1] > 1e-12 else 1)
    draws = np.array([estimate.curves[weighting][arm].risks[bins] for estimate in estimates])
    if len(draws) > 1:
        variances += (1 + 1 / len(draws)) * draws.var(axis=0, ddof=1)
    risks = draws.mean(axis=0).clip(0, 1)
    hazards = -np.log1p(-risks.clip(1e-9, 1 - 1e-9))
    errors = np.sqrt(np.maximum(variances, 0)) * np.exp(hazards) / hazards
    factors = np.exp(np.minimum(stdtrit(first.dof, 0.975) * errors, 10))
    low, high = (np.round(-np.expm1(-hazards * factors**power), 5).tolist() for power in (-1, 1))
    times = [round_significant(time, 6) for time in edges[bins].tolist()]
    return RiskCurve(times=times, risk=risks.round(5).tolist(), low=low, high=high)
