"""Fits with tiny sites, separation, collinearity, skew and clusters."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm

from orion_core.analysis.regression.newton import evaluate_model, fit_model, run_score_test
from orion_core.analysis.regression.rounds import gather_rounds, run_rounds
from orion_core.messages.design import LevelTerm, NumericTerm
from orion_core.messages.limits import DEFAULT_POLICY
from orion_core.messages.regression import Intercept, ModelFamily
from tests.regression.studies import (
    AGE,
    DRUG,
    DRUG_EFFECT,
    LOCAL_LIMITS,
    TERMS,
    build_federation,
    build_model,
    fit_frame,
    simulate_study,
)

FRAME = simulate_study(seed=3)
LOGISTIC = build_model(ModelFamily.LOGISTIC)


def test_models_share_round_trips():
    with build_federation(FRAME) as federation:
        fits = gather_rounds(fit_model(build_model(family)) for family in ModelFamily)
        assert all(fit.is_converged for fit in run_rounds(federation.fetch_totals, fits))
        assert federation.round_count <= 6


def test_site_without_events_counts_its_rows_only():
    frame = FRAME.assign(stroke=FRAME.stroke * (FRAME.site != "site00"))
    fit, expected = fit_frame(frame, LOGISTIC), fit_frame(frame[frame.site != "site00"], LOGISTIC)
    np.testing.assert_allclose(fit.coefficients, expected.coefficients, atol=1e-6)
    assert (fit.row_count, fit.site_count) == (600, 3)


def test_separating_covariate_diverges_and_leaves_others_estimable():
    frame = FRAME.assign(stroke=FRAME.stroke * (FRAME.stage != "c"))
    fit, expected = fit_frame(frame, LOGISTIC), fit_frame(frame[frame.stage != "c"], LOGISTIC)
    assert fit.is_diverging.tolist() == [False, False, False, True]
    assert fit.coefficients[0] == pytest.approx(expected.coefficients[0], rel=1e-3)


@pytest.mark.parametrize("limits", [LOCAL_LIMITS, DEFAULT_POLICY])
def test_collinear_terms_are_not_estimable(limits):
    model = replace(LOGISTIC, terms=(DRUG, AGE, LevelTerm("placebo", ("1",))))
    fit = fit_frame(FRAME.assign(placebo=1 - FRAME.drug), model, limits)
    assert fit.is_estimable.tolist() == [False, True, False]


def test_empty_ordinal_level_is_removed():
    outcome = LevelTerm("pain", ("0", "1", "1.5", "2", "3"))
    fit = fit_frame(FRAME, build_model(ModelFamily.ORDINAL, outcome=outcome))
    expected = fit_frame(FRAME, build_model(ModelFamily.ORDINAL))
    assert (fit.model, fit.coefficients.tolist()) == (
        expected.model,
        expected.coefficients.tolist(),
    )


@pytest.mark.parametrize("limits", [LOCAL_LIMITS, DEFAULT_POLICY])
def test_heavily_skewed_exposure(limits):
    rng = np.random.default_rng(0)
    troponin = np.exp(np.repeat([0.6, 1, 2], 200) * rng.normal(size=600))
    frame = FRAME.assign(
        troponin=troponin, stroke=1 * (rng.logistic(size=600) < 0.7 * troponin - 2)
    )
    exog = np.column_stack([troponin, np.eye(3).repeat(200, axis=0)])
    expected = sm.Logit(frame.stroke, exog).fit(disp=0, method="bfgs", maxiter=500)
    fit = fit_frame(frame, replace(LOGISTIC, terms=(NumericTerm("troponin", 1, 2),)), limits)
    assert fit.is_estimable[0]
    assert abs(fit.coefficients[0] / 2 - expected.params.iloc[0]) < 0.2 * expected.bse.iloc[0]


def test_correction_removes_the_bias_of_tiny_ordinal_sites():
    with build_federation(simulate_study(seed=0, site_count=40, site_rows=6)) as federation:
        models = [
            build_model(ModelFamily.ORDINAL, intercept=kind)
            for kind in (Intercept.PROFILED, Intercept.CONDITIONAL)
        ]
        profiled, corrected = run_rounds(
            federation.fetch_totals, gather_rounds(map(fit_model, models))
        )
    assert 0.8 < corrected.coefficients[1] / profiled.coefficients[1] < 0.92
    low, high = corrected.compute_contrast(DRUG).compute_interval()
    assert low < DRUG_EFFECT < high


def test_cluster_covariance_is_statsmodels_with_a_wider_correction():
    frame = FRAME.assign(ward=np.arange(600) // 20)
    fit = fit_frame(frame, build_model(ModelFamily.LINEAR, terms=(DRUG,), cluster="ward"))
    exog = np.column_stack([frame.drug, np.eye(3).repeat(200, axis=0)])
    options = {"groups": frame.ward, "use_correction": False}
    uncorrected = sm.OLS(frame.sbp, exog).fit(cov_type="cluster", cov_kwds=options).bse.iloc[0]
    assert fit.cluster_count == 30
    assert fit.dofs[0] == pytest.approx(26, abs=0.1)
    assert fit.standard_errors[0] == pytest.approx(uncorrected * np.sqrt(30 / 26), rel=1e-3)


def test_score_test_approximates_wald_test():
    with build_federation(FRAME) as federation:
        model = build_model(ModelFamily.LINEAR)
        sums = run_rounds(federation.fetch_totals, evaluate_model(model))
        fit = run_rounds(federation.fetch_totals, fit_model(model))
    indices = fit.get_indices(TERMS[2])
    test, expected = run_score_test(model, sums, indices), fit.run_wald_test(indices)
    assert (test.statistic, test.dof) == (pytest.approx(expected.statistic, rel=0.05), 2)
