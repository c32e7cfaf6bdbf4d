"""Estimands, study designs, overlap and the comparison of sites."""

import numpy as np
import polars as pl
import pytest

from benchmarks.effects import studies
from orion_core import InputError, estimate_effect
from tests.effects.cohorts import (
    add_outcome,
    draw_cohort,
    estimate_adjusted,
    get_note_kinds,
    is_covered,
    split_sites,
)

AGE, DRUG, ROW = pl.col("age"), pl.col("drug"), pl.int_range(pl.len())
COHORT = add_outcome(*draw_cohort(), DRUG)
DEATHS = COHORT.with_columns(outcome=(pl.col("outcome") > 7).cast(int), days=1 + ROW % 97)


@pytest.mark.parametrize("name", ["mediated", "rare", "censored", "no_effect"])
def test_adjustment_removes_confounding(name):
    study = studies.STUDIES[name](1, site_count=4, row_count=2000)
    result = study.estimate_effect(default_policy=True)
    assert result.rounds <= 15
    for measure, expected in study.truth.items():
        assert is_covered(result.estimates[measure].pooled, expected)
        assert result.crude[measure].pooled.estimate > result.estimates[measure].pooled.estimate


def test_small_sites_count_but_release_nothing_of_their_own():
    study = studies.simulate_small_sites(0, site_count=25)
    local, federated = (study.estimate_effect(default_policy=flag) for flag in (False, True))
    for measure, estimate in federated.estimates.items():
        assert (estimate.pooled.rows, estimate.sites) == (300, {})
        expected = local.estimates[measure].pooled
        tolerance = (expected.high - expected.low) / 4
        assert estimate.pooled.estimate == pytest.approx(expected.estimate, abs=tolerance)
    assert len(federated.estimates) == 3
    assert all(site.withheld and not site.left_out for site in federated.sites.values())


def test_effect_among_treated_differs_from_effect_among_all():
    rng, cohort = draw_cohort(row_count=4000)
    cohort = add_outcome(rng, cohort, DRUG * (AGE - 60) / 5)
    for estimand, patients in (("ate", cohort), ("att", cohort.filter(drug=1))):
        pooled = estimate_adjusted(cohort, estimand=estimand).estimates["difference"].pooled
        assert pooled.estimate == pytest.approx((patients["age"].mean() - 60) / 5, abs=0.1)


def test_clustered_treatment_needs_cluster_and_widens_interval():
    study = studies.simulate_clustered_treatment(0)
    with pytest.raises(InputError, match=r"same 'ward'.*--cluster") as raised:
        study.estimate_effect(cluster=None, default_policy=True)
    assert raised.value.questions[0].choices == ("ward",)
    robust = study.estimate_effect()
    naive = study.estimate_effect(cluster=None, exclude=["ward"])
    pooled = [result.estimates["difference"].pooled for result in (robust, naive)]
    assert robust.clusters == 36
    assert pooled[0].high - pooled[0].low > 2 * (pooled[1].high - pooled[1].low)


def test_restated_treatment_is_not_taken_for_cluster():
    dose = DRUG * (1 + ROW % 3) * 10
    assert estimate_adjusted(COHORT.with_columns(dose=dose, arm=pl.format("a{}", DRUG))).estimates


def test_curve_replaces_slope_only_if_clearly_nonlinear():
    rng, cohort = draw_cohort()
    cohort = cohort.with_columns(drug=rng.uniform(0, 100, len(cohort)).round())
    result = estimate_adjusted(add_outcome(rng, cohort, ((DRUG - 50) / 25) ** 2))
    curve = result.dose_response
    assert (result.estimates, result.crude, result.cautions[0].kind) == ({}, {}, "nonlinear")
    for point in curve.points:
        expected = ((point.dose - 50) ** 2 - (curve.reference - 50) ** 2) / 25**2
        assert point.estimate == pytest.approx(expected, abs=0.5)
    assert result.plot().axes[0].get_xlabel() == "drug"
    assert set(result.table()["scope"]) == {"dose_response"}

    result = estimate_adjusted(add_outcome(rng, cohort, DRUG / 50))
    assert not result.dose_response.is_nonlinear
    assert result.estimates["difference"].pooled.estimate == pytest.approx(0.02, abs=0.003)


@pytest.mark.parametrize("default_policy", [False, True])
def test_reversed_site_is_named_first_without_fixed_effect(default_policy):
    cohort = COHORT.with_columns(drug=pl.when(ROW % 3 == 2).then(1 - DRUG).otherwise(DRUG))
    result = estimate_adjusted(cohort, default_policy=default_policy)
    assert result.cautions[0].kind == "sites_disagree"
    assert "lowers 'outcome' at 'site02'," in result.cautions[0].message
    estimate = result.estimates["difference"]
    assert estimate.pooled.low == estimate.random_effects.low < 0
    assert "pooled" not in result.table()["scope"]
    assert result.table()["cautions"][0].startswith("The sites disagree")


def test_reversed_site_is_detected_for_effect_among_treated_at_horizon():
    rng, cohort = draw_cohort()
    log_hazards = cohort.select(DRUG * pl.when(ROW % 3 == 2).then(1).otherwise(-1)).to_series()
    cohort = cohort.with_columns(days=rng.exponential(np.exp(-log_hazards.to_numpy())), outcome=1)
    result = estimate_adjusted(cohort, time="days", horizon=1, estimand="att")
    assert result.sites_disagree
    assert list(result.estimates) == [result.measure] == ["hazard_ratio"]


def test_nearly_separating_dose_has_slope_and_finding_within_15_rounds():
    rng, cohort = draw_cohort(row_count=3000)
    outcome = (AGE - 55 + pl.Series(2 * rng.logistic(size=len(cohort))) > 0).cast(int)
    tables = split_sites(cohort.select("age", outcome=outcome), 2)
    result = estimate_effect("age", "outcome", tables, default_policy=True)
    assert is_covered(result.estimates["odds_ratio"].pooled, np.exp(0.5))
    assert "linearity_unchecked" in get_note_kinds(result.findings)
    assert result.rounds <= 15


def test_heterogeneity_in_size_keeps_pooled_estimate():
    result = estimate_adjusted(COHORT.with_columns(pl.col("outcome") + 2 * DRUG * (ROW % 3 == 0)))
    estimate = result.estimates["difference"]
    assert not result.sites_disagree
    assert estimate.heterogeneity.i_squared > 0.9
    assert estimate.random_effects.low < estimate.pooled.low


def test_subgroups_use_all_patients_of_small_sites():
    cohort = COHORT.with_columns(sex=pl.Series(["f", "m"] * 600))
    cohort = cohort.with_columns(pl.col("outcome") + DRUG * (pl.col("sex") == "m"))
    subgroups = estimate_adjusted(cohort, site_count=25, by="sex", default_policy=True).subgroups
    pooled = [subgroups.levels[level]["difference"].pooled for level in "fm"]
    assert [interval.estimate for interval in pooled] == pytest.approx([1, 2], abs=0.3)
    assert [interval.rows for interval in pooled] == [600, 600]
    assert subgroups.interaction_p["difference"] < 0.001


def test_estimate_is_omitted_without_overlap():
    result = estimate_adjusted(COHORT.with_columns(drug=(AGE > 60).cast(int)))
    assert not result.estimates
    assert "no_overlap" in get_note_kinds(result.cautions)


def test_hazard_ratio_has_caution_if_some_patients_are_never_treated():
    nodes = np.random.default_rng(0).geometric(0.3, len(DEATHS)) - 1
    cohort = DEATHS.with_columns(nodes=nodes, drug=DRUG * (pl.Series(nodes) > 0))
    result = estimate_adjusted(cohort, time="days", adjust=["age", "nodes"])
    [caution] = result.cautions
    assert (caution.kind, caution.columns) == ("partial_overlap", ["drug", "nodes"])


def test_times_without_censoring_give_hazard_ratio():
    rng, cohort = draw_cohort()
    days = rng.exponential(np.exp(-0.5 * cohort["drug"].to_numpy()))
    cohort = cohort.with_columns(days=days, outcome=1)
    result = estimate_adjusted(cohort, time="days", default_policy=True)
    assert is_covered(result.estimates["hazard_ratio"].pooled, np.exp(0.5))


def test_rare_event_counts_at_every_site():
    outcome = pl.when(ROW < 21).then(pl.lit("Dead")).when(ROW % 2 == 0).then(pl.lit("Home"))
    cohort = COHORT.with_columns(outcome=outcome.otherwise(pl.lit("Moved")))
    result = estimate_adjusted(cohort, site_count=6, event="Dead", default_policy=True)
    assert (sum(result.arm_events), result.estimates["odds_ratio"].pooled.rows) == (21, 1200)


def test_one_of_two_sites_with_few_events_is_named_when_left_out():
    tables = split_sites(DEATHS.drop("days"), 2)
    tables["site01"] = tables["site01"].with_columns(outcome=(ROW < 6).cast(int))
    result = estimate_effect("drug", "outcome", tables, adjust="age", default_policy=True)
    assert "min_effect_cell" in result.sites["site01"].left_out
    assert all(estimate.pooled.rows == 600 for estimate in result.estimates.values())


@pytest.mark.parametrize(
    ("cohort", "settings", "message"),
    [
        (COHORT.with_columns(drug=(ROW % 3 == 0).cast(int)), {}, "cannot be separated"),
        (COHORT, {"knowledge": {"tiers": [["outcome"], ["drug"]]}}, "precedes the treatment"),
        (COHORT, {"adjust": ["agee"]}, "'age'"),
        (COHORT, {"crude": True}, "no confounders"),
        (COHORT, {"horizon": 30}, "needs a follow-up time"),
        (DEATHS, {"time": "days", "estimand": "att"}, "specify a horizon"),
    ],
)
def test_estimate_effect_rejects_invalid_design(cohort, settings, message):
    with pytest.raises(InputError, match=message):
        estimate_adjusted(cohort, **settings)


def test_outcome_from_earlier_visit_is_rejected():
    table = COHORT.select("drug", "outcome", subject=ROW // 2, wave=ROW % 2 + 1)
    declarations = {"patient": "subject", "visits": "wave"}
    with pytest.raises(InputError, match="earlier visit"):
        estimate_effect("drug_2", "outcome_1", {"only": table}, declarations=declarations)


@pytest.mark.parametrize("default_policy", [False, True])
def test_event_of_first_entrant_does_not_decide_curve_with_delayed_entry(default_policy):
    rng, cohort = draw_cohort()
    days, entry = rng.exponential(100, len(cohort)), rng.uniform(2, 30, len(cohort))
    days[0], entry[0] = 1, 0.5
    cohort = cohort.with_columns(days=days, entry=entry, outcome=1).filter(days > entry)
    settings = {"time": "days", "entry": "entry", "horizon": 100, "default_policy": default_policy}
    for arm in estimate_adjusted(cohort, **settings).curves.arms:
        risks = [arm.crude_at_horizon.risk, arm.adjusted_at_horizon.risk]
        assert risks == pytest.approx([1 - np.exp(-1)] * 2, abs=0.07)
