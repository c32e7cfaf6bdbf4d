"""Pooled fits against statsmodels on the concatenated rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel

from orion_core.messages.regression import Intercept, ModelFamily
from tests.regression.studies import AGE, DRUG, TERMS, build_model, fit_frame, simulate_study

FRAME = simulate_study(seed=1)


def build_exog(frame: pd.DataFrame, has_sites: bool = True) -> np.ndarray:
    columns = [frame.drug, (frame.age - 60) / 10, frame.stage == "b", frame.stage == "c"]
    sites = [pd.get_dummies(frame.site)] * has_sites
    return np.column_stack(columns + sites).astype(float)


def assert_same_fit(fit, reference, error_factor=1.0):
    assert fit.is_converged
    np.testing.assert_allclose(fit.coefficients[:4], np.asarray(reference.params)[:4], rtol=1e-3)
    expected_errors = np.asarray(reference.bse)[:4] * error_factor
    np.testing.assert_allclose(fit.standard_errors[:4], expected_errors, rtol=1e-3)


def test_linear_fit_equals_least_squares():
    model, reference = build_model(ModelFamily.LINEAR), sm.OLS(FRAME.sbp, build_exog(FRAME))
    fit = fit_frame(FRAME, model)
    assert_same_fit(fit, reference.fit())
    assert fit.log_likelihood == pytest.approx(reference.fit().llf)
    assert fit.compute_contrast(DRUG).compute_interval() == pytest.approx(
        tuple(reference.fit().conf_int().iloc[0])
    )
    assert_same_fit(fit_frame(FRAME, replace(model, is_robust=True)), reference.fit(cov_type="HC1"))


def test_logistic_fit_equals_statsmodels():
    reference = sm.Logit(FRAME.stroke, build_exog(FRAME)).fit(disp=0)
    fit = fit_frame(FRAME, build_model(ModelFamily.LOGISTIC))
    assert_same_fit(fit, reference)
    assert fit.log_likelihood == pytest.approx(reference.llf)
    assert (fit.row_count, fit.event_count) == (len(FRAME), FRAME.stroke.sum())
    expected = reference.wald_test(np.eye(7)[2:4], scalar=True).statistic
    assert fit.run_wald_test(fit.get_indices(TERMS[2])).statistic == pytest.approx(expected, 2e-3)


def test_common_intercept_equals_unstratified_fit():
    exog = sm.add_constant(build_exog(FRAME, has_sites=False), prepend=False)
    fit = fit_frame(FRAME, build_model(ModelFamily.LOGISTIC, intercept=Intercept.COMMON))
    assert_same_fit(fit, sm.Logit(FRAME.stroke, exog).fit(disp=0))


def test_conditional_logistic_fit_equals_statsmodels():
    frame = simulate_study(seed=2, site_count=12, site_rows=9)
    frame.loc[frame.site == "site00", "stroke"] = 0
    with pytest.warns(UserWarning, match="no within-group variance"):
        reference = ConditionalLogit(frame.stroke, build_exog(frame, False), groups=frame.site)
    fit = fit_frame(frame, build_model(ModelFamily.LOGISTIC, intercept=Intercept.CONDITIONAL))
    assert_same_fit(fit, reference.fit(method="newton", disp=0))
    assert fit.row_count == len(frame)


def test_poisson_fit_equals_statsmodels():
    reference = sm.Poisson(FRAME.attacks, build_exog(FRAME), exposure=FRAME.years).fit(disp=0)
    assert_same_fit(fit_frame(FRAME, build_model(ModelFamily.POISSON)), reference)


def test_ordinal_fit_equals_statsmodels():
    reference = OrderedModel(FRAME.pain, build_exog(FRAME)[:, :-1], distr="logit")
    fit = fit_frame(FRAME, build_model(ModelFamily.ORDINAL))
    assert_same_fit(fit, reference.fit(method="newton", disp=0))


@pytest.mark.parametrize("entry", ["", "entry"])
def test_cox_fit_equals_statsmodels(entry):
    # statsmodels counts a row as at risk at its entry time.
    entries = FRAME.entry + 0.5 if entry else None
    exog = build_exog(FRAME, has_sites=False)
    reference = sm.PHReg(FRAME.days, exog, FRAME.death, entries, FRAME.site, ties="efron").fit()
    fit = fit_frame(FRAME, build_model(ModelFamily.COX, entry=entry))
    assert_same_fit(fit, reference)
    assert fit.log_likelihood == pytest.approx(reference.llf)
    assert fit.compute_curve(AGE, np.array([80.0]), 60)[0].estimate == 2 * fit.coefficients[1]
