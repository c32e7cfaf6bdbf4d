"""The curves, the measures at a horizon and the proportional hazards test of an effect job."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from orion_core.analysis.codebook.variables import Variable
from orion_core.analysis.regression.fit import PooledFit
from orion_core.analysis.regression.meta_analysis import (
    WaldEstimate,
    combine_imputations,
    round_p_value,
)
from orion_core.analysis.regression.rounds import Rounds, gather_rounds
from orion_core.analysis.survival.curves import (
    CurvesEstimate,
    build_survival_curves,
    estimate_curves,
    select_ticks,
)
from orion_core.analysis.survival.hazards import run_proportional_hazards_test
from orion_core.base.errors import InputError
from orion_core.messages.cohort import Cohort
from orion_core.messages.regression import FittedModel
from orion_core.messages.survival import CurvesPlan
from orion_core.results.base import Note
from orion_core.results.effect import Measure
from orion_core.results.survival import SurvivalCurves

_HORIZON_MEASURES = Measure.DIFFERENCE, Measure.RISK_RATIO, Measure.RMST_DIFFERENCE


@dataclass(frozen=True)
class SurvivalDesign:
    """The curves run to `end`. Without a `horizon`, their bands are calibrated at `median_time`."""

    competing: tuple[str, ...]
    horizon: float | None
    median_time: float
    end: float
    targets_treated: bool

    @classmethod
    def from_time(
        cls, time: Variable, competing: Sequence[str], horizon: float | None, targets_treated: bool
    ) -> Self | None:
        """Return None if neither the codebook nor a horizon gives a range of times."""
        end = max(time.quantiles[-1] if time.quantiles else 0, horizon or 0)
        median = time.centre if 0 < time.centre <= end else end
        return cls(tuple(competing), horizon, median, end, targets_treated) if end > 0 else None

    def build_plan(self, hazard: PooledFit, propensity: FittedModel) -> CurvesPlan:
        return CurvesPlan(
            hazard.to_fitted_model(),
            propensity,
            self.competing,
            self.horizon or self.median_time,
            self.end,
            select_ticks(self.end),
            self.targets_treated,
        )


@dataclass(frozen=True)
class SurvivalAnalysis:
    """`is_withheld` is set if the curves were requested, but cannot be estimated."""

    proportional_hazards_p: float | None = None
    curves: SurvivalCurves | None = None
    estimates: dict[Measure, WaldEstimate] = field(default_factory=dict)
    is_withheld: bool = False

    def list_findings(self, outcome: str) -> list[Note]:
        note = Note(
            kind="curves_withheld",
            site=None,
            columns=[outcome],
            message="There are no curves or measures at a horizon: an arm has too few events for "
            "the sites' policies, or the propensity score model has no fit.",
            remedy="Add sites. With three or more, the minimum counts apply to their total.",
        )
        return [note] * self.is_withheld


def analyse_survival(
    cohort: Cohort,
    design: SurvivalDesign | None,
    hazards: Sequence[PooledFit],
    propensities: Sequence[PooledFit] | None,
) -> Rounds[SurvivalAnalysis]:
    """Take two round trips. There is a fit for each imputation, and no propensity fit if crude.

    Raises InputError if follow-up ends before the horizon, except in a subgroup.
    """
    first = hazards[0]
    computations: list[Rounds[Any]] = [run_proportional_hazards_test(first)]
    if design and cohort.arm_count == 2 and all(fit.is_converged for fit in propensities or ()):
        by_site = [FittedModel(cohort.build_treatment_model((), None), ())]
        models = [fit.to_fitted_model() for fit in propensities] if propensities else by_site
        dof = float(first.dofs[0]) if first.model.cluster else math.inf
        plans = map(design.build_plan, hazards, models, strict=False)
        computations += (estimate_curves(plan, dof) for plan in plans)
    test, *estimates = yield from gather_rounds(computations)
    p_value = round_p_value(test.p_value) if test and first.is_estimable[0] else None
    if not design or cohort.arm_count != 2:
        return SurvivalAnalysis(p_value)
    if not estimates or any(
        not e.has_rows or e.withholding_site_count != first.withholding_site_count
        for e in estimates
    ):
        return SurvivalAnalysis(p_value, is_withheld=True)
    has_horizon = design.horizon is not None
    curves = build_survival_curves(
        estimates, is_adjusted=bool(propensities), has_horizon=has_horizon
    )
    if has_horizon and estimates[0].reaches_horizon:
        return SurvivalAnalysis(p_value, curves, _combine_contrasts(estimates))
    if has_horizon and not cohort.is_subgroup:
        last_time = min(arm.crude.times[-1] for arm in curves.arms)
        raise InputError(
            f"In one arm, follow-up in {first.model.time!r} ends before the horizon of "
            f"{design.horizon:g}. Choose a horizon of at most {last_time:.3g}.",
            ["horizon"],
        )
    return SurvivalAnalysis(p_value, curves)


def _combine_contrasts(estimates: Sequence[CurvesEstimate]) -> dict[Measure, WaldEstimate]:
    by_measure = zip(*(estimate.compute_contrasts() for estimate in estimates), strict=True)
    return {
        measure: combine_imputations([WaldEstimate(*contrast) for contrast in contrasts])
        for measure, contrasts in zip(_HORIZON_MEASURES, by_measure, strict=True)
        if all(contrast and contrast.standard_error > 0 for contrast in contrasts)
    }
