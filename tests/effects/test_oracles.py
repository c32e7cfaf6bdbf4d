"""Comparison of an effect's estimates with statsmodels' fits of the same terms to pooled rows."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from statsmodels.miscmodels.ordinal_model import OrderedModel

from benchmarks.effects import studies
from orion_core import estimate_effect
from orion_core.analysis.regression.meta_analysis import WaldEstimate, combine_imputations
from orion_core.analysis.tasks.effect.e_values import is_outcome_rare
from tests.effects.cohorts import draw_cohort, estimate_adjusted, split_sites

LINEAR = {"adjust": studies.CONFOUNDERS, "linear": True}


def pool_tables(tables, names):
    """Return the pooled rows, and a design of `names` followed by an indicator of each site."""
    pooled = pl.concat(table.with_columns(site=k) for k, table in enumerate(tables.values()))
    return pooled, np.column_stack([pooled.select(names), pooled["site"].to_dummies()]).astype(
        float
    )


def assert_matches_fit(interval, fit):
    expected = np.exp([fit.params[0], *fit.conf_int()[0]])
    assert [interval.estimate, interval.low, interval.high] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("names", [["drug", "age", "severity"], ["age", "severity"]])
def test_odds_ratio_and_coefficients_match_logistic_regression(names):
    tables = studies.simulate_null_effect(0).tables
    pooled, design = pool_tables(tables, names)
    fit = sm.Logit(pooled["outcome"].to_numpy(), design).fit(disp=False)
    result = estimate_effect(names[0], "outcome", tables, adjust=names[1:], linear=True)
    assert_matches_fit(result.estimates["odds_ratio"].pooled, fit)
    assert [row.variable for row in result.coefficients] == names
    actual = [(row.estimate, row.standard_error) for row in result.coefficients]
    assert actual == pytest.approx(np.column_stack([fit.params, fit.bse])[: len(names)], rel=1e-3)


def test_hazard_ratio_matches_cox_regression_with_ties():
    study = studies.simulate_survival(0)
    pooled, adjusted = pool_tables(study.tables, ["drug", *studies.CONFOUNDERS])
    assert pooled["months"].n_unique() < 100
    result = study.estimate_effect(**LINEAR)
    for estimates, design in ((result.estimates, adjusted[:, :3]), (result.crude, adjusted[:, :1])):
        time, event, site = pooled.select("months", "outcome", "site").to_numpy().T
        fit = sm.PHReg(time, design, event, strata=site, ties="efron").fit()
        assert_matches_fit(estimates["hazard_ratio"].pooled, fit)


@pytest.mark.parametrize("is_overdispersed", [False, True])
def test_rate_ratio_matches_poisson_regression(is_overdispersed):
    rng, cohort = draw_cohort()
    years = rng.uniform(0.3, 2, len(cohort)) * (1 + cohort["drug"].to_numpy())
    frailty = rng.gamma(1, 1, len(cohort)) if is_overdispersed else 1
    counts = rng.poisson(2 * years * frailty * 0.7 ** cohort["drug"].to_numpy())
    tables = split_sites(cohort.with_columns(years=years, outcome=counts))
    pooled, design = pool_tables(tables, ["drug", "age"])
    model = sm.Poisson(pooled["outcome"].to_numpy(), design, exposure=pooled["years"].to_numpy())
    fit = model.fit(disp=False, cov_type="HC0" if is_overdispersed else "nonrobust")
    result = estimate_effect(
        "drug", "outcome", tables, adjust="age", linear=True, person_time="years"
    )
    assert_matches_fit(result.estimates["rate_ratio"].pooled, fit)


def test_common_odds_ratio_matches_proportional_odds_regression():
    rng, cohort = draw_cohort()
    latent = (cohort["age"] - 60) / 10 - 0.9 * cohort["drug"] + rng.logistic(size=len(cohort))
    grades, levels = ["none", "mild", "moderate", "severe"], np.digitize(latent, [-2, -0.4, 1.3])
    cohort = cohort.with_columns(outcome=np.array(grades)[levels], level=levels)
    pooled, design = pool_tables(split_sites(cohort), ["drug", "age"])
    model = OrderedModel(pooled["level"].to_numpy(), design[:, :-1], distr="logit")
    declarations = {"grades": {"outcome": grades}}
    result = estimate_adjusted(cohort.drop("level"), linear=True, declarations=declarations)
    assert_matches_fit(
        result.estimates["odds_ratio"].pooled, model.fit(method="newton", disp=False)
    )


def test_difference_matches_explicit_leave_one_out_weighting():
    rng, cohort = draw_cohort(row_count=300)
    cohort = cohort.with_columns(outcome=cohort["age"] / 5 + cohort["drug"] + rng.normal(size=300))
    drug, age, outcome = cohort.select("drug", "age", "outcome").to_numpy().T
    design, scores = np.column_stack([drug, age, np.ones(300)]), []
    for row, is_kept in enumerate(~np.eye(300, dtype=bool)):
        slopes = np.linalg.lstsq(design[is_kept], outcome[is_kept])[0]
        logit = sm.Logit(drug[is_kept], design[is_kept, 1:]).fit(disp=False)
        [propensity] = logit.predict(design[[row], 1:])
        weight = 1 / propensity if drug[row] else -1 / (1 - propensity)
        scores.append(slopes[0] + weight * (outcome[row] - design[row] @ slopes))
    result = estimate_effect("drug", "outcome", {"only": cohort}, adjust="age", linear=True)
    pooled, error = result.estimates["difference"].pooled, np.std(scores) / 300**0.5
    assert pooled.estimate == pytest.approx(np.mean(scores), abs=0.2 * error)
    assert pooled.high - pooled.low == pytest.approx(3.93 * error, rel=0.1)


def test_rubins_rules_match_hand_calculation():
    combined = combine_imputations([WaldEstimate(mean, 2.0) for mean in (1.0, 2.0, 3.0)])
    assert combined == pytest.approx((2, (4 + 4 / 3) ** 0.5, 2 * (1 + 3) ** 2))


def test_pooled_ratio_includes_arm_without_events():
    def build_table(treated_events, control_events):
        outcome = [np.arange(100) < events for events in (treated_events, control_events)]
        return pl.DataFrame({"drug": np.repeat([1, 0], 100), "outcome": np.hstack(outcome) * 1})

    tables = {"a": build_table(20, 12), "b": build_table(3, 0), "c": build_table(0, 0)}
    estimates = estimate_effect("drug", "outcome", tables).estimates
    pooled = pl.concat([tables["a"], tables["b"]])
    design = np.column_stack([pooled["drug"], np.repeat(np.eye(2), 200, axis=0)])
    fit = sm.Logit(pooled["outcome"].to_numpy(), design).fit(disp=False)
    assert_matches_fit(estimates["odds_ratio"].pooled, fit)
    site_interval = estimates["odds_ratio"].sites["b"]
    assert (site_interval.estimate, site_interval.high) == (None, None)
    assert 0 < site_interval.low < 2
    assert estimates["difference"].pooled.estimate == pytest.approx(11 / 300, rel=1e-3)
    assert estimates["risk_ratio"].pooled.estimate == pytest.approx(23 / 12, rel=1e-3)


def test_interval_is_wide_when_small_arm_has_no_events():
    row = np.arange(700)
    table = pl.DataFrame({"drug": (row < 6) * 1, "outcome": (row >= 650) * 1})
    difference = estimate_effect("drug", "outcome", {"only": table}).estimates["difference"].pooled
    assert difference.high > 0.1


def test_e_value_and_detectable_effect_match_formulas():
    ratio = (
        studies.simulate_rare_event(0, site_count=2, row_count=3000)
        .estimate_effect()
        .estimates["risk_ratio"]
    )
    size, error = ratio.pooled.estimate, np.log(ratio.pooled.high / ratio.pooled.low) / 3.92
    assert ratio.e_value.estimate == pytest.approx(size + np.sqrt(size * (size - 1)), abs=0.01)
    assert ratio.detectable == pytest.approx(np.exp(2.8 * error), rel=0.01)


def test_interval_has_one_limit_when_arm_has_no_events():
    row = np.arange(400)
    table = pl.DataFrame({"drug": (row < 200) * 1, "outcome": (row >= 390) * 1})
    pooled = estimate_effect("drug", "outcome", {"only": table}).estimates["odds_ratio"].pooled
    assert (pooled.estimate, pooled.low) == (None, None)

    def compute_log_likelihood(log_ratio):
        offset, family = log_ratio * table["drug"].to_numpy(), sm.families.Binomial()
        return sm.GLM(table["outcome"].to_numpy(), np.ones(400), family, offset).fit([-3.0]).llf

    deviance = 2 * (compute_log_likelihood(-9) - compute_log_likelihood(np.log(pooled.high)))
    assert deviance == pytest.approx(3.84, rel=0.02)


@pytest.mark.parametrize(
    ("rows", "events", "expected"),
    [([100, 100], [5, 10], True), ([100, 900], [40, 20], False), ([100, 100], [None, 5], False)],
)
def test_outcome_is_rare_only_if_known_to_be_rare_in_each_arm(rows, events, expected):
    assert is_outcome_rare(rows, events) is expected


def test_e_value_of_numeric_treatment_states_its_contrast():
    tables = studies.simulate_null_effect(0).tables
    result = estimate_effect("age", "outcome", tables, adjust="severity", linear=True)
    estimate = result.estimates["odds_ratio"]
    risk_ratio = estimate.pooled.estimate ** (estimate.e_value.per / 2)
    assert estimate.e_value.per == 10
    expected = risk_ratio + np.sqrt(risk_ratio * (risk_ratio - 1))
    assert estimate.e_value.estimate == pytest.approx(expected, abs=0.01)
    assert "for 10 more age" in result.summary()
