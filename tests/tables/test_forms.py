"""Tests of the detection of skip patterns, dummy variables and checkboxes."""

import numpy as np
import pandas as pd
import pytest

from orion_core import discover
from orion_core.site.tables.prediction_input import read_prediction_input
from tests.tables.clinics import (
    BASE_EDGES,
    assert_graph,
    get_flagged_columns,
    get_skeleton,
    make_clinic_frame,
    make_clinic_tables,
    make_edges,
    write_tables,
)
from tests.tables.samples import get_column, get_findings, get_labels, get_values, read_source


def add_insulin(not_asked, non_response_rate=0.0):
    """Return a transform that adds an insulin dose, asked only of diabetics, and weight gain."""

    def transform_table(rng, table):
        units = rng.integers(4, 60, len(table)) * table.diabetic
        asked = (table.diabetic == 1) & (rng.random(len(table)) >= non_response_rate)
        insulin = units.where(asked).astype(object).mask(table.diabetic == 0, not_asked)
        return table.assign(insulin=insulin, gain=(units / 10 + rng.uniform(-1, 1, len(table))))

    return transform_table


@pytest.mark.parametrize(
    ("not_asked", "non_response_rate"),
    [(None, 0), (None, 0.05), ("n/a", 0), (0, 0), (-1, 0), (88, 0), (999, 0)],
)
def test_skipped_amount_is_zero_and_caused_by_filter_question(not_asked, non_response_rate):
    tables = make_clinic_tables(add_insulin(not_asked, non_response_rate))
    result = assert_graph(tables, BASE_EDGES | make_edges("diabetic insulin", "insulin gain"))
    assert ("diabetic", "insulin") in {(edge.cause, edge.effect) for edge in result.edges}
    assert (
        get_values(read_source(tables["east"]), "insulin")[tables["east"].diabetic == 0] == 0
    ).all()


@pytest.mark.parametrize(("not_asked", "asked"), [(None, 1), (None, 0), ("Not applicable", 1)])
def test_jointly_skipped_questions_are_not_adjacent(not_asked, asked):
    def transform_table(rng, table):
        is_asked = table.diabetic == asked
        responses = {
            "pump": ["yes", "no"],
            "diet": ["free", "low", "strict"],
            "since": range(1, 30),
        }
        for name, options in responses.items():
            table[name] = np.where(is_asked, rng.choice(options, 400).astype(str), not_asked)
        return table

    assert_graph(
        make_clinic_tables(transform_table),
        BASE_EDGES | make_edges("diabetic pump", "diabetic diet", "diabetic since"),
    )


def test_skipped_categorical_and_ordinal_columns_get_not_asked_level():
    rng = np.random.default_rng(0)
    frame = make_clinic_frame(rng)
    asked = frame.diabetic == 1
    frame["kind"] = pd.Series(rng.choice(["type 1", "type 2"], 400)).where(asked)
    frame["control"] = pd.Series(rng.choice(["poor", "fair", "good"], 400)).where(asked)
    frame["pump"] = pd.Series(rng.choice(["ja", "nein"], 400)).where(asked)
    frame["pump_years"] = pd.Series(rng.integers(1, 20, 400)).where(frame.pump == "ja")
    table = read_source(frame, grades={"control": ["poor", "fair", "good"]})
    assert get_labels(table, "kind") == frame.kind.fillna("(not asked)").tolist()
    assert get_column(table, "control").levels == ("(not asked)", "poor", "fair", "good")
    assert get_labels(table, "control") == frame.control.fillna("(not asked)").tolist()
    assert get_labels(table, "pump") == np.where(frame.pump == "ja", "yes", "no").tolist()
    assert get_values(table, "pump_years").tolist() == frame.pump_years.fillna(0).tolist()
    assert get_column(table.recorded, "pump_years").observed_count == frame.pump_years.count()
    assert (
        get_column(read_source(frame, missing={"kind": []}), "kind").observed_count == asked.sum()
    )


def test_skip_pattern_is_not_detected_when_missingness_is_partial_or_by_centre():
    rng = np.random.default_rng(0)
    frame = make_clinic_frame(rng).assign(centre=rng.choice(["a", "b", "c"], 400))
    frame["pulse"] = frame.pulse.mask(rng.random(400) < 0.1 + 0.7 * frame.diabetic)
    frame["lactate"] = frame.lactate.mask(frame.centre == "a")
    assert get_findings(read_source(frame)) == set()


def test_knowledge_overrides_skip_pattern_direction():
    knowledge = {"tiers": [["insulin"], ["diabetic"]]}
    result = discover(make_clinic_tables(add_insulin(None)), knowledge=knowledge)
    assert ("insulin", "diabetic") in {(edge.cause, edge.effect) for edge in result.edges}


def add_dummies(format_dummies, drop_first=True, probabilities=(0.4, 0.3, 0.2, 0.1)):
    """Return a transform that adds blood group dummies and a clotting factor that they cause."""

    def transform_table(rng, table):
        group = rng.choice(4, len(table), p=probabilities)
        dummies = pd.get_dummies(np.array(["o", "a", "b", "ab"])[group], drop_first=drop_first)
        factor = 90 + np.array([0, 25, 12, 40])[group] + rng.uniform(-15, 15, len(table))
        return table.join(format_dummies(dummies)).assign(factor=factor.round())

    return transform_table


@pytest.mark.parametrize(
    ("category", "transform_table"),
    [
        ("group", add_dummies(lambda dummies: dummies.add_prefix("group_"))),
        ("group", add_dummies(lambda dummies: dummies.add_prefix("group___") * 1, False)),
        (
            "blut",
            add_dummies(
                lambda dummies: dummies.add_suffix(".blut").map(["nein", "ja"].__getitem__)
            ),
        ),
        ("ab / b / o", add_dummies(lambda dummies: dummies * 1)),
    ],
)
def test_dummies_are_merged_into_one_category(category, transform_table):
    assert_graph(
        make_clinic_tables(transform_table, (500, 400, 250), seed=1),
        BASE_EDGES | {frozenset([category, "factor"])},
    )


@pytest.mark.parametrize("options", [{"knowledge": {"roots": ["g_b"]}}, {"exclude": ["g_o"]}])
def test_dummies_stay_separate_and_nonadjacent_when_one_is_referenced(options):
    result = discover(
        make_clinic_tables(add_dummies(lambda dummies: dummies.add_prefix("g_"))), **options
    )
    assert {"g_ab", "g_b"} <= set(result.variables)
    assert "g" not in result.variables
    assert not any(all(name.startswith("g_") for name in pair) for pair in get_skeleton(result))


def test_prediction_input_decodes_dummies():
    frame = pd.DataFrame({"g_a": [1, 0, 0, None], "g_b": [0, 1, 0, 0]})
    decoded = read_prediction_input(frame, numeric=[], categorical=["g"])["g"].to_list()
    assert decoded == ["g_a", "g_b", "(none of them)", None]


def test_rare_or_exclusive_events_are_not_dummies():
    rng = np.random.default_rng(0)
    male = rng.random(400) < 0.5
    frame = make_clinic_frame(rng).assign(male=male, pregnant=~male & (rng.random(400) < 0.3))
    frame = frame.assign(**{f"had_{k}": rng.random(400) < 0.03 for k in range(12)})
    assert get_findings(read_source(frame)) == set()


@pytest.mark.parametrize("checked_value", ["Diabetes", "x", "1"])
@pytest.mark.parametrize("declared", [None, {"types": {"diabetic": "binary"}}])
def test_checkbox_is_read_as_binary(tmp_path, checked_value, declared):
    tables = make_clinic_tables(
        lambda _, table: table.assign(diabetic=np.where(table.diabetic, checked_value, ""))
    )
    result = assert_graph(write_tables(tables, tmp_path), declarations=declared)
    assert get_flagged_columns(result, "checkbox") == {"diabetic"}


def test_constant_with_few_missing_values_is_not_checkbox():
    rng = np.random.default_rng(0)
    frame = make_clinic_frame(rng).assign(sex=np.where(rng.random(400) < 0.1, None, "female"))
    assert get_findings(read_source(frame)) == {("constant", "sex")}
