"""Miscoded roles stop an effect job, and the study lines in the error resolve them."""

import numpy as np
import polars as pl
import pytest

from orion_core import estimate_effect
from tests.codebook.registries import (
    HAZARD_RATIO,
    IS_VALLEY,
    LDL_DIFFERENCE,
    ODDS_RATIO,
    ROW_INDEX,
    catch_error,
    each_policy,
    open_roles,
    parse_study_lines,
    replace_where,
    simulate_registry,
    split_sites,
)

REGISTRY = simulate_registry()
WITH_CLINIC = simulate_registry({"clinic": 8, "harbour": 300, "hill": 300, "tiny": 5})
IS_CLINIC = pl.col("site") == "clinic"
DEATH, STATIN = pl.col("death"), pl.col("statin")
SURVIVAL = {"outcome": "death", "time": "days"}


def run_effect_job(frame, default_policy, outcome, **settings):
    settings = {"adjust": ["age"], "linear": True, "default_policy": default_policy} | settings
    return estimate_effect("statin", outcome, split_sites(frame), **settings)


def assert_covers(result, truth):
    interval = result.estimates[result.measure].pooled
    assert interval.low < truth < interval.high


def stack_rows(first, second):
    return pl.concat([frame.with_columns(patient_id=ROW_INDEX) for frame in (first, second)])


FOLLOW_UP_VISIT = REGISTRY.select("site", "age", "statin", "ldl", visit=2)
BASELINE_VISIT = FOLLOW_UP_VISIT.with_columns(visit=1, ldl=pl.col("ldl").shuffle(1))
SURVIVAL_ROWS = REGISTRY.select("site", "age", "statin", "days", "death", PARAMCD=pl.lit("OS"))
BLEEDING_ROWS = SURVIVAL_ROWS.with_columns(pl.col("days", "death").shuffle(1), PARAMCD=pl.lit("BL"))
RARE_INFARCT = REGISTRY.filter((pl.col("infarct") == 0) | (ROW_INDEX % 3 > 0))
ARM = pl.when(STATIN == 0).then(pl.lit("Placebo")).when(IS_VALLEY).then(pl.lit("Verum"))

# The table, the job, the kind of question, the parts of its message, and the true effect.
RESOLVABLE_CASES = {
    "censoring_flag": (
        REGISTRY.drop("death").with_columns(CNSR=1 - REGISTRY["death"]),
        {"outcome": "CNSR", "time": "days"},
        ("event", "'CNSR'", "'0' and '1'"),
        HAZARD_RATIO,
    ),
    "late_cens": (
        REGISTRY.drop("death").with_columns(cens=1 - REGISTRY["death"]),
        {"outcome": "cens", "time": "days"},
        ("event", "'cens'"),
        HAZARD_RATIO,
    ),
    "outcome_at_second_visit": (
        stack_rows(BASELINE_VISIT, FOLLOW_UP_VISIT),
        {"outcome": "ldl"},
        ("index_row", "'ldl'", "'visit'"),
        LDL_DIFFERENCE,
    ),
    "outcome_swapped_at_one_site": (
        replace_where(RARE_INFARCT, IS_VALLEY, "infarct", 1 - pl.col("infarct")),
        {"outcome": "infarct"},
        ("different_levels", "'valley'", "swapped"),
        ODDS_RATIO,
    ),
    "treatment_with_unknown_code": (
        replace_where(REGISTRY, IS_VALLEY & (ROW_INDEX % 20 == 0), "statin", 9),
        {"outcome": "ldl"},
        ("missing_code", "'valley'", "'9'"),
        LDL_DIFFERENCE,
    ),
    "outcome_with_typo": (
        replace_where(REGISTRY, ROW_INDEX == 400, "infarct", 11),
        {"outcome": "infarct", "event": 1},
        ("third_value", "'infarct'", "'hill'"),
        ODDS_RATIO,
    ),
    "event_coded_one_two_at_one_site": (
        replace_where(REGISTRY, IS_VALLEY, "death", DEATH + 1),
        SURVIVAL | {"event": 1},
        ("different_levels", "'1' and '2' at site 'valley'"),
        HAZARD_RATIO,
    ),
    "arm_label_differs_at_one_site": (
        REGISTRY.with_columns(statin=ARM.otherwise(pl.lit("Active"))),
        {"outcome": "ldl", "treated": "Active", "control": "Placebo"},
        ("different_levels", "'verum'", "'valley'"),
        LDL_DIFFERENCE,
    ),
    "outcome_in_another_unit": (
        replace_where(REGISTRY, IS_VALLEY, "ldl", pl.col("ldl") / 38.67),
        {"outcome": "ldl"},
        ("different_units", "'valley'", "mmol/L against mg/dL"),
        LDL_DIFFERENCE,
    ),
    "time_in_weeks": (
        replace_where(REGISTRY, IS_VALLEY, "days", pl.col("days") / 7),
        SURVIVAL,
        ("different_units", "'valley'", "weeks against days"),
        HAZARD_RATIO,
    ),
    "time_for_events_only": (
        REGISTRY.with_columns(
            days=pl.when(DEATH == 1).then("days"), contact=pl.when(DEATH == 0).then("days")
        ),
        SURVIVAL,
        ("missing_time", "'days'", "according to their outcome"),
        HAZARD_RATIO,
    ),
    "outcome_not_measured_at_one_site": (
        replace_where(REGISTRY, IS_VALLEY, "ldl", 0),
        {"outcome": "ldl"},
        ("missing_code", "'0' at site 'valley'"),
        LDL_DIFFERENCE,
    ),
    "blank_for_no_event": (
        REGISTRY.with_columns(death=pl.when(DEATH == 1).then(1)),
        SURVIVAL,
        ("missing_code", "'death'", "blank"),
        HAZARD_RATIO,
    ),
}


@each_policy
@pytest.mark.parametrize("case", RESOLVABLE_CASES)
def test_study_lines_of_error_give_true_effect(case, default_policy):
    frame, settings, (kind, *expected), truth = RESOLVABLE_CASES[case]
    error = catch_error(frame, default_policy, **settings)
    assert error.questions[0].kind == kind
    assert all(part in error.message for part in expected), error.message
    study = parse_study_lines(error)
    assert error.questions[0].study == study
    if default_policy:
        assert_covers(run_effect_job(frame, default_policy, study=study, **settings), truth)
    else:  # The fits take most of the time, so only the resolution is repeated.
        assert open_roles(frame, default_policy, study=study, **settings)[1].treated


@each_policy
def test_event_coded_one_and_two_must_be_named(default_policy):
    frame = REGISTRY.with_columns(infarct=2 - pl.col("infarct"))
    [question] = catch_error(frame, default_policy, "infarct").questions
    assert (question.options, question.choices) == (("event",), ("1", "2"))
    assert open_roles(frame, default_policy, "infarct", event=1.0)[1].event == "1"
    study = {"grades": {"infarct": [2, 1]}}
    assert open_roles(frame, default_policy, "infarct", study=study)[1].event == "1"


@each_policy
def test_two_endpoints_per_patient_need_a_selection(default_policy):
    frame = stack_rows(BLEEDING_ROWS, SURVIVAL_ROWS)
    error = catch_error(frame, default_policy, **SURVIVAL)
    [criterion] = parse_study_lines(error)["include"]
    study = {"include": [criterion.replace("<value>", "OS")]}
    assert_covers(run_effect_job(frame, default_policy, study=study, **SURVIVAL), HAZARD_RATIO)


@each_policy
def test_crossover_trial_is_named(default_policy):
    first = FOLLOW_UP_VISIT.rename({"visit": "period"})
    frame = stack_rows(first, first.with_columns(period=3, statin=1 - STATIN))
    message = catch_error(frame, default_policy, "ldl").message
    assert "crossover" in message
    assert "'period'" in message


@each_policy
@pytest.mark.parametrize("arm_count", [3, 5])
def test_numbered_arms_are_not_a_dose_unless_declared(arm_count, default_policy):
    frame = REGISTRY.with_columns(statin=1 + ROW_INDEX % arm_count)
    error = catch_error(frame, default_policy, "ldl")
    assert error.options == ("treated", "control")
    assert open_roles(frame, default_policy, "ldl", treated=2, control=1)[1].treated == "2"
    _, roles = open_roles(frame, default_policy, "ldl", study=parse_study_lines(error))
    assert roles.treated is None


@each_policy
def test_concept_ids_confound_as_categories(default_policy):
    rng = np.random.default_rng(1)
    gender = rng.choice([8507, 8532, 0], REGISTRY.height, p=[0.47, 0.47, 0.06])
    is_treated = rng.random(REGISTRY.height) < np.where(gender == 8507, 0.75, 0.3)
    ldl = rng.normal(130 + 25 * (gender == 8507), 15)
    frame = REGISTRY.with_columns(gender=gender, statin=is_treated, ldl=ldl)
    assert_covers(run_effect_job(frame, default_policy, "ldl", adjust=["gender"]), 0)


@each_policy
def test_reversed_treatment_draws_a_caution_that_names_the_site(default_policy):
    frame = replace_where(REGISTRY, IS_VALLEY, "statin", 1 - STATIN)
    assert "valley" in run_effect_job(frame, default_policy, "ldl").cautions[0].message


@each_policy
def test_event_that_is_rare_at_each_site_counts_in_full(default_policy):
    place = pl.when(ROW_INDEX % 97 == 0).then(pl.lit("Dead")).when(ROW_INDEX % 3 == 0)
    frame = REGISTRY.with_columns(place=place.then(pl.lit("Hospice")).otherwise(pl.lit("Home")))
    assert frame.filter(place="Dead")["site"].value_counts()["count"].max() < 5
    result = run_effect_job(frame, default_policy, "place", event="Dead")
    assert result.estimates["odds_ratio"].pooled.rows == frame.height
    assert result.event == "dead"


@each_policy
@pytest.mark.parametrize(
    ("condition", "name", "value", "settings", "kind"),
    [
        (IS_CLINIC, "death", DEATH + 1, SURVIVAL | {"event": 1}, "third_value"),
        (ROW_INDEX == 0, "statin", 2, {"outcome": "ldl"}, "third_value"),
        (IS_CLINIC, "ldl", pl.col("ldl") / 38.67, {"outcome": "ldl"}, "different_units"),
    ],
)
def test_fault_at_a_small_site_stops_the_job(
    condition, name, value, settings, kind, default_policy
):
    error = catch_error(
        replace_where(WITH_CLINIC, condition, name, value), default_policy, **settings
    )
    assert error.questions[0].kind == kind
    assert "'clinic'" in error.message


@each_policy
@pytest.mark.parametrize(
    ("condition", "name", "value", "settings", "kind"),
    [
        (IS_VALLEY & (ROW_INDEX % 9 == 0), "statin", ROW_INDEX, {"outcome": "ldl"}, "third_value"),
        (IS_VALLEY, "infarct", ROW_INDEX / 2000, {"outcome": "infarct"}, "third_value"),
        (IS_VALLEY, "age", 2020 - pl.col("age"), {"outcome": "ldl"}, "different_units"),
        (IS_VALLEY, "days", (pl.col("days") / 365).round(), SURVIVAL, "different_units"),
        (DEATH == 0, "days", 0, SURVIVAL | {"event": 1}, "missing_time"),
        (DEATH >= 0, "death", 1 - DEATH, SURVIVAL, "event"),
    ],
    ids=[
        "stray_numbers",
        "risk_score",
        "birth_year",
        "whole_years",
        "zero_times",
        "reversed_event",
    ],
)
def test_implausible_values_stop_the_job(condition, name, value, settings, kind, default_policy):
    error = catch_error(replace_where(REGISTRY, condition, name, value), default_policy, **settings)
    assert (error.questions[0].kind, error.questions[0].columns) == (kind, (name,))


@each_policy
def test_declared_levels_do_not_excuse_another_coding(default_policy):
    variables = {"age": {}, "statin": {}, "infarct": {"levels": [0, 1]}}
    frame = replace_where(REGISTRY, IS_VALLEY, "infarct", pl.col("infarct") + 1)
    error = catch_error(frame, default_policy, "infarct", study={"variables": variables})
    assert error.questions[0].sites == ("valley",)


@each_policy
def test_covariate_conflict_stops_only_an_effect_that_uses_it(default_policy):
    frame = replace_where(REGISTRY, IS_VALLEY, "sex", pl.col("sex").str.head(1))
    study, _ = open_roles(frame, default_policy, "ldl")
    assert [note.columns for note in study.notes if note.kind == "different_levels"] == [["sex"]]
    lines = parse_study_lines(catch_error(frame, default_policy, "ldl", by="sex"))
    assert lines == {"sites": {"valley": {"recode": {"sex": {"f": "female", "m": "male"}}}}}


@each_policy
def test_clear_roles_ask_nothing(default_policy):
    def label_sites(name, valley, others):
        labels = (pl.col(name).replace_strict(dict(enumerate(k))) for k in (valley, others))
        return pl.when(IS_VALLEY).then(next(labels)).otherwise(next(labels)).alias(name)

    frame = REGISTRY.with_columns(
        label_sites("statin", ["0.0", "1.0"], ["No", "YES"]),
        label_sites("death", ["ALIVE", "DEAD"], ["alive", "dead"]),
        cens=DEATH,
        status=DEATH * (1 + ROW_INDEX % 2),
        score=ROW_INDEX % 5,
    )
    _, roles = open_roles(frame, default_policy, **SURVIVAL)
    assert (roles.treated, roles.control, roles.event) == ("yes", "no", "dead")
    assert open_roles(frame, default_policy, "cens", time="days")[1].event == "1"
    assert open_roles(frame, default_policy, "status", time="days", event=1)[1].event == "1"
    assert open_roles(frame, default_policy, "score")[1].outcome_kind == "continuous"


def test_swapped_shares_stop_no_job_if_confirmed_or_in_the_treatment():
    frame = replace_where(RARE_INFARCT, IS_VALLEY, "infarct", 1 - pl.col("infarct"))
    confirmation = {"sites": {"valley": {"recode": {"infarct": {1: 1}}}}}
    assert not open_roles(frame, False, "infarct", study=confirmation)[0].conflicts
    [conflict] = open_roles(frame, False, "ldl", treatment="infarct")[0].conflicts
    assert (conflict.site, conflict.is_certain) == ("valley", False)


@pytest.mark.parametrize(
    ("event", "other"), [("F", "C"), ("D", "T"), ("N", "S"), ("Non-survivor", "Survivor")]
)
def test_misleading_outcome_labels_need_an_event(event, other):
    frame = REGISTRY.with_columns(pl.col("death").replace_strict({1: event, 0: other}))
    [question] = catch_error(frame, False, **SURVIVAL).questions
    assert (question.kind, set(question.choices)) == ("event", {event.lower(), other.lower()})
