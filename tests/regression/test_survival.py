"""Curves, measures at a horizon and the proportional hazards test, against statsmodels."""

import numpy as np
import pytest
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

import orion_core
from orion_core.analysis.regression.newton import fit_model
from orion_core.analysis.regression.rounds import run_rounds
from orion_core.analysis.survival.curves import estimate_curves
from orion_core.analysis.survival.hazards import run_proportional_hazards_test
from orion_core.base.errors import InputError
from orion_core.messages.limits import DEFAULT_POLICY
from orion_core.messages.regression import FittedModel, Model, ModelFamily
from orion_core.messages.survival import CurvesPlan, CurvesRequest
from orion_core.site.survival.smoothing import spread_counts
from orion_protos.codecs.registry import decode_request, encode_request
from tests.regression.studies import (
    DRUG,
    LOCAL_LIMITS,
    build_federation,
    build_model,
    simulate_study,
)

FRAME, HORIZON = simulate_study(seed=4), 48
TREATED = FRAME[FRAME.drug == 1]


def build_plan(competing=(), **fields):
    hazard = FittedModel(build_model(ModelFamily.COX, terms=(DRUG,), **fields), (0,))
    propensity = FittedModel(Model(ModelFamily.LOGISTIC, DRUG, ()), ())
    return CurvesPlan(hazard, propensity, competing, HORIZON, 120, (0, 50, 100, 117))


def fetch_curves(frame, plan, limits=LOCAL_LIMITS):
    with build_federation(frame, limits) as federation:
        return run_rounds(federation.fetch_totals, estimate_curves(plan))


def run_job(frame, **settings):
    sites = {site: rows[["drug", "age", "days", "death"]] for site, rows in frame.groupby("site")}
    return orion_core.estimate_effect(
        "drug", "death", sites, time="days", adjust=["age"], **settings
    )


def test_crude_risk_and_error_equal_kaplan_meier():
    estimate, expected = (
        fetch_curves(FRAME, build_plan()),
        SurvfuncRight(TREATED.days, TREATED.death),
    )
    index = expected.surv_times.searchsorted(HORIZON, "right") - 1
    assert estimate.compute_means(0)[0] == pytest.approx(1 - expected.surv_prob[index])
    error = np.sqrt(estimate.compute_covariance(0)[0, 0])
    assert error == pytest.approx(expected.surv_prob_se[index], rel=0.01)
    area = np.diff([0, *expected.surv_times[: index + 1], HORIZON]) @ [
        1,
        *expected.surv_prob[: index + 1],
    ]
    assert HORIZON * (1 - estimate.compute_means(0)[2]) == pytest.approx(area, rel=2e-3)


def test_delayed_entry_equals_kaplan_meier():
    expected = SurvfuncRight(TREATED.days, TREATED.death, entry=TREATED.entry + 0.5)
    risk = 1 - expected.surv_prob[expected.surv_times <= HORIZON][-1]
    assert fetch_curves(FRAME, build_plan(entry="entry")).compute_means(0)[0] == pytest.approx(risk)


def test_competing_risks_equal_aalen_johansen():
    frame = FRAME.assign(death=FRAME.death * (1 + (FRAME.index % 3 == 0)))
    treated, estimate = frame[frame.drug == 1], fetch_curves(frame, build_plan(("2",)))
    expected = CumIncidenceRight(treated.days, treated.death)
    index = expected.times.searchsorted(HORIZON, "right") - 1
    assert estimate.compute_means(0)[0] == pytest.approx(expected.cinc[0][index])
    error = np.sqrt(estimate.compute_covariance(0)[0, 0])
    assert error == pytest.approx(expected.cinc_se[0][index], rel=0.02)


def test_protected_curves_are_close_and_their_counts_exact_or_withheld():
    exact, protected = (
        fetch_curves(FRAME, build_plan(), s) for s in (LOCAL_LIMITS, DEFAULT_POLICY)
    )
    for expected, contrast in zip(
        exact.compute_contrasts(), protected.compute_contrasts(), strict=True
    ):
        assert abs(contrast.estimate - expected.estimate) < 0.5 * expected.standard_error
    is_withheld = protected.sums.withheld_at_risk > 0
    assert is_withheld.tolist() == ((exact.sums.at_risk > 0) & (exact.sums.at_risk < 5)).tolist()
    assert protected.sums.at_risk.tolist() == (exact.sums.at_risk * ~is_withheld).tolist()


def test_spreading_hides_single_times_and_keeps_heaps():
    spreads = []
    for first_time in (3, 4):
        counts = np.bincount([first_time, *range(6, 26, 2), *[40] * 9], minlength=50).astype(float)
        spreads.append(spread_counts(counts, counts, 5))
    assert spreads[0].tolist() == spreads[1].tolist()
    assert (spreads[0].sum(), spreads[0][40]) == (pytest.approx(20), 9)


@pytest.mark.parametrize("limits", [LOCAL_LIMITS, DEFAULT_POLICY])
def test_score_test_detects_only_crossing_hazards(limits):
    # The treated have a decreasing hazard.
    crossing = FRAME.assign(days=np.where(FRAME.drug, np.ceil(FRAME.days**2 / 40), FRAME.days))
    p_values = []
    for frame in (FRAME, crossing):
        with build_federation(frame, limits) as federation:
            fit = run_rounds(federation.fetch_totals, fit_model(build_model(ModelFamily.COX)))
            test = run_rounds(federation.fetch_totals, run_proportional_hazards_test(fit))
        p_values.append(test.p_value)
    assert p_values[0] > 0.05
    assert p_values[1] < 1e-6


def test_codec_preserves_plan():
    request = CurvesRequest(build_plan(("2",)))
    for message in (request, request.support):
        assert decode_request(*encode_request(message)).plan == request.plan


def test_effect_job_reports_curves_and_horizon():
    result = run_job(FRAME, horizon=HORIZON)
    assert (
        result.estimates["difference"].pooled.high
        < 0
        < result.estimates["rmst_difference"].pooled.low
    )
    assert result.curves.arms[0].at_risk[0] == len(TREATED)
    assert {"cumulative_incidence", "at_risk"} <= set(result.table()["measure"])
    assert len(result.plot("curves").axes[0].lines) == 5


def test_horizon_past_follow_up_is_an_error():
    with pytest.raises(InputError, match="ends before the horizon of 500"):
        run_job(FRAME, horizon=500)
