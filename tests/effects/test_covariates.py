"""The order in time, the choice of covariates, and their imputation."""

import polars as pl
import pytest
import yaml
from scipy.special import expit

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

STUDY = studies.simulate_mediation(0)


def test_mediator_and_collider_are_used_only_when_named():
    assert STUDY.estimate_effect().adjusted_for == studies.CONFOUNDERS
    knowledge = {"tiers": [studies.CONFOUNDERS, ["drug"], ["marker"], ["outcome"], ["visits"]]}
    named = STUDY.estimate_effect(adjust=["marker", "visits"], knowledge=knowledge)
    assert {"adjusted_for_mediator", "adjusted_for_collider"} <= get_note_kinds(named.findings)
    assert named.cautions[0].columns == studies.CONFOUNDERS


@pytest.mark.parametrize(
    ("knowledge", "expected"),
    [
        (None, ("age", "marker", "severity", "visits")),
        ({"tiers": [studies.CONFOUNDERS, ["drug", "marker"]]}, ("marker", "visits")),
    ],
)
def test_unordered_correlates_stop_job_with_knowledge_to_edit(knowledge, expected):
    with pytest.raises(InputError, match="order in time") as raised:
        STUDY.estimate_effect(knowledge=knowledge)
    [question] = raised.value.questions
    assert (question.kind, question.columns) == ("order_in_time", expected)
    draft = yaml.safe_load(raised.value.message.split("\n\n")[1])
    assert draft == question.study["knowledge"]
    draft["tiers"][0], draft["tiers"][-1] = studies.CONFOUNDERS, ["marker", "visits", "outcome"]
    assert STUDY.estimate_effect(knowledge=draft).adjusted_for == studies.CONFOUNDERS


def test_randomised_treatment_needs_no_order():
    result = STUDY.estimate_effect(knowledge={"roots": ["drug"]})
    assert (result.adjusted_for, result.cautions) == ([], [])


def test_named_confounder_draws_no_advice():
    rng, cohort = draw_cohort()
    result = estimate_adjusted(add_outcome(rng, cohort, pl.col("drug")))
    assert (result.cautions, result.findings, result.range) == ([], [], None)
    assert is_covered(result.estimates["difference"].pooled, 1)


@pytest.mark.parametrize(("row_count", "is_used"), [(3000, False), (240, True)])
def test_instrument_is_omitted_only_if_data_rule_out_confounding(row_count, is_used):
    rng, cohort = draw_cohort(1, row_count)
    distance = rng.normal(size=row_count)
    drug = rng.random(row_count) < expit((cohort["age"].to_numpy() - 60) / 12 + 1.5 * distance)
    cohort = add_outcome(rng, cohort.with_columns(distance=distance, drug=drug * 1), pl.col("drug"))
    knowledge = {"tiers": [["age", "distance"], ["drug"]]}
    result = estimate_adjusted(cohort, adjust=None, knowledge=knowledge)
    roles = [(covariate.role, covariate.used) for covariate in result.covariates]
    assert roles == [("confounder", True), ("instrument", is_used)]
    assert is_used or result.range.alternatives[0].added == ["distance"]


def test_product_of_confounders_is_modelled():
    rng, cohort = draw_cohort(row_count=3000)
    size = rng.normal(size=3000)
    product = size * (cohort["age"].to_numpy() - 60) / 10
    cohort = cohort.with_columns(size=size, drug=(rng.random(3000) < expit(product)) * 1)
    result = estimate_adjusted(add_outcome(rng, cohort, product), adjust=["age", "size"])
    assert is_covered(result.estimates["difference"].pooled, 0)
    assert result.crude["difference"].pooled.low > 0.4


def test_site_without_confounder_is_only_in_crude_estimate():
    tables = STUDY.tables | {"site00": STUDY.tables["site00"].drop("age")}
    result = estimate_effect("drug", "outcome", tables, adjust=studies.CONFOUNDERS)
    assert "'age'" in result.sites["site00"].left_out
    pooled = [estimates["difference"].pooled for estimates in (result.estimates, result.crude)]
    assert [interval.rows for interval in pooled] == [800, 1200]


def test_imputation_keeps_all_rows_and_widens_interval():
    rng, cohort = draw_cohort()
    stage = rng.choice(["early", "middle", "late"], len(cohort))
    drug = pl.when(pl.Series((stage == "late") & (rng.random(len(cohort)) < 0.6))).then(1)
    cohort = cohort.with_columns(stage=stage, drug=drug.otherwise("drug"))
    cohort = add_outcome(rng, cohort, pl.col("drug") + 2 * (pl.col("stage") == "late"))
    incomplete = cohort.with_columns(
        pl.when(pl.Series(rng.random(len(cohort)) > 0.2 + 0.3 * cohort["drug"].to_numpy())).then(
            name
        )
        for name in ("age", "stage")
    )
    full, imputed, reordered = (
        estimate_adjusted(table, adjust=["age", "stage"], site_count=1)
        for table in (cohort, incomplete, incomplete.reverse())
    )
    expected, actual = (result.estimates["difference"].pooled for result in (full, imputed))
    assert (imputed.imputed, actual.rows) == (["age", "stage"], len(cohort))
    assert is_covered(actual, expected.estimate)
    assert actual.high - actual.low > 1.2 * (expected.high - expected.low)
    assert reordered.estimates["difference"].pooled.estimate == pytest.approx(actual.estimate)


def test_rows_missing_treatment_or_outcome_are_counted_not_imputed():
    rng, cohort = draw_cohort(row_count=400)
    row = pl.int_range(pl.len())
    cohort = add_outcome(rng, cohort, 0).with_columns(
        drug=pl.when(row >= 30).then("drug"), outcome=pl.when(row < 380).then("outcome")
    )
    result = estimate_effect("drug", "outcome", split_sites(cohort, 1), adjust="age")
    assert (result.missing, result.rows, result.sites["site00"].missing) == (50, 350, 50)
    control, treated = cohort[30:380].group_by("drug").mean().sort("drug")["outcome"]
    assert result.crude["difference"].pooled.estimate == pytest.approx(treated - control, 1e-4)


@pytest.mark.parametrize(("row_count", "site_count"), [(180, 3), (300, 2)])
def test_small_study_with_many_covariates_is_screened(row_count, site_count):
    rng, cohort = draw_cohort(row_count=row_count)
    noise = {f"x{index:02}": rng.normal(size=row_count) for index in range(14)}
    cohort = add_outcome(rng, cohort, 0).with_columns(**noise)
    settings = {"adjust": None, "site_count": site_count, "default_policy": True}
    with pytest.raises(InputError, match="'age' is associated with the treatment"):
        estimate_adjusted(cohort, **settings)
    result = estimate_adjusted(cohort, knowledge={"tiers": [["age", *noise], ["drug"]]}, **settings)
    assert "age" in result.adjusted_for
    assert is_covered(result.estimates["difference"].pooled, 0)


def test_covariate_that_sites_cannot_test_is_not_taken_as_unrelated():
    rng, cohort = draw_cohort(row_count=120)
    wards = pl.Series([f"w{index % 16}" for index in range(len(cohort))])  # Eight at each site.
    cohort = add_outcome(rng, cohort, 0).drop("age").with_columns(ward=wards)
    with pytest.raises(InputError, match="'ward' is too sparse to be tested"):
        estimate_adjusted(cohort, site_count=2, adjust=None, default_policy=True)


@pytest.mark.parametrize(("observed_count", "expected_imputed"), [(70, ["age"]), (30, [])])
def test_sparse_confounder_gets_smaller_imputation_model_or_caution(
    observed_count, expected_imputed
):
    rng, cohort = draw_cohort(row_count=600)
    noise = {f"x{index:02}": rng.normal(size=len(cohort)) for index in range(12)}
    age = pl.when(pl.int_range(pl.len()) < observed_count).then("age")
    cohort = add_outcome(rng, cohort, 0).with_columns(age, **noise)
    result = estimate_adjusted(cohort, 1, adjust=["age", *noise], linear=True, default_policy=True)
    assert result.imputed == expected_imputed
    assert ("not_imputed" in get_note_kinds(result.cautions)) == (not expected_imputed)
