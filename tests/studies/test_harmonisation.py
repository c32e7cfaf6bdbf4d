"""Applying a study: renaming, recoding, units, the dictionary, inclusion and the index row."""

import numpy as np
import polars as pl
import pytest

from orion_core import InputError, Settings, StudyDefinition
from orion_core.simulation.exports import simulate_admissions, write_exports
from orion_core.site.tables.harmonisation import study_table
from orion_core.site.tables.harmonisation.plan import StudyChunk
from orion_core.site.tables.sources import raw
from tests.studies.samples import (
    EXPORTS_STUDY,
    apply_study,
    get_finding_counts,
    read_values,
    read_with_study,
    select_cohort,
)


def assert_is_cohort(table, admissions):
    expected = select_cohort(admissions)
    assert [column.name for column in table.recorded.columns] == sorted(expected.columns)
    for name in expected.columns:
        values = [{"no": 0, "yes": 1}.get(value, value) for value in read_values(table, name)]
        assert values == pytest.approx(expected[name].to_list(), abs=0.005), name


def test_three_exports_give_the_cohort_of_the_clean_tables(tmp_path):
    write_exports(tmp_path, rows=200)
    tables = read_with_study(tmp_path, EXPORTS_STUDY)
    for site, admissions in simulate_admissions(rows=200).items():
        assert_is_cohort(tables[site], admissions)
        row_count = tables[site].row_count
        assert tables[site].cohort.remaining_counts == (200, row_count, row_count, row_count)


def test_streamed_source_stays_streamed(tmp_path, monkeypatch):
    admissions = simulate_admissions(rows=300)["east"]
    admissions.write_parquet(tmp_path / "east.parquet", row_group_size=100)
    monkeypatch.setattr(raw, "_MAX_CHUNK_ROWS", 100)
    monkeypatch.setattr(study_table, "_MAX_KEPT_CELLS", 1000)
    table = read_with_study(tmp_path / "east.parquet", EXPORTS_STUDY | {"sites": {}})["east"]
    assert_is_cohort(table, admissions)
    loads, load_columns = [], StudyChunk.load_columns
    monkeypatch.setattr(
        StudyChunk, "load_columns", lambda *a: loads.append(a[1]) or load_columns(*a)
    )
    table.recorded.partitions[0].read_columns(["age"])
    assert loads == [["age"]]


def test_steps_apply_in_order_and_a_recode_is_simultaneous():
    study = {
        "variables": {
            "weight": {"unit": "kg"},
            "heavy": {"derive": "twice > 100"},
            "flag": {"levels": [0, 1]},
            "fever": {"derive": "temp > 38"},
            "months": {"derive": "months * 12"},
        },
        "derive": {"twice": "2 * weight"},
        "rename": {"lbs": "weight"},
        "recode": {"lbs": {999: None}, "flag": {0: 1, 1: 0, "": 0}},
        "units": {"weight": "lb", "temp": {"factor": 5 / 9, "offset": -160 / 9}},
    }
    columns = {"lbs": [100, 200, 999], "flag": [0, 1, None], "temp": [100.4, 100.5, 98.6]}
    table = apply_study(columns | {"months": [1, 2, 3]}, study)
    assert {c.name: read_values(table, c.name) for c in table.recorded.columns} == {
        "weight": [45.359237, 90.718474, None],
        "heavy": [0, 1, None],
        "flag": [1, 0, 0],
        "fever": [0, 1, 0],
        "months": [12, 24, 36],
    }
    assert table.recorded.find_column("weight").unit == "kg"


def test_values_outside_dictionary_are_counted_and_missing():
    study = {
        "variables": {
            "age": {"range": [0, 120]},
            "sex": {"levels": ["female", "male", "unknown"]},
            "old": {"derive": "age > 50"},
            "ticks": {"levels": ["1", "1,3", "3"]},
        }
    }
    columns = {
        "age": ["30", "999", "120", "-1", "55", "40"],
        "sex": ["Female", "MALE ", "x", "unknown", None, "male"],
        "ticks": ["1", "1,3", "3", "3", "1", "1"],
    }
    table = apply_study(columns, study)
    assert read_values(table, "age") == [30, None, 120, None, 55, 40]
    assert read_values(table, "sex") == ["female", "male", None, "unknown", None, "male"]
    assert read_values(table, "ticks") == columns["ticks"]
    assert get_finding_counts(table, "outside_dictionary") == {"age": 2, "sex": 1}
    assert table.recorded.find_column("old").invalid_count == 2


def test_column_mostly_outside_dictionary_is_an_error():
    with pytest.raises(InputError, match=r"most values of 'sex' are outside.*'w', 'm'"):
        apply_study(
            {"sex": ["w", "w", "m"]}, {"variables": {"sex": {"levels": ["female", "male"]}}}
        )


def test_condition_that_lacks_one_input_is_reported():
    columns = {"died": [1, 1, 0, None, 1], "days": [10, None, None, None, 50]}
    table = apply_study(columns, {"derive": {"death30": "died = 1 AND days <= 30"}})
    assert read_values(table, "death30") == [1, None, 0, None, 0]
    assert get_finding_counts(table, "undecided_condition") == {"death30": 1}


def test_null_predicate_excludes_and_is_counted():
    study = {"variables": {"age": {"range": [0, 120]}, "x": {}}, "include": ["age >= 18", "x > 0"]}
    table = apply_study({"age": [10, None, 999, 30, 40, 50], "x": [1, 1, 1, None, 0, 2]}, study)
    assert table.cohort.remaining_counts == (6, 3, 1, 1)
    assert table.cohort.unknown_counts == (0, 2, 1, 0)
    assert get_finding_counts(table, "excluded_as_invalid") == {"age": 1}


@pytest.mark.parametrize(("end", "expected"), [("first", [11, 20, 31]), ("last", [12, 20, 31])])
def test_index_row_is_chosen_among_included_rows(end, expected):
    columns = {
        "id": [1, 1, 1, 2, 3, 3, 4],
        "day": [1, 2, 3, 5, None, 9, 1],
        "value": [10, 11, 12, 20, 30, 31, -1],
    }
    table = apply_study(columns, {"include": ["value > 10"], "index_row": {end: "day"}})
    assert read_values(table, "value") == expected
    assert table.cohort.remaining_counts == (4, 3, 3, 3)
    assert get_finding_counts(table, "unordered_rows") == {"day": 1}


def test_tied_index_rows_are_reported_where_they_differ():
    columns = {"patient_id": [1, 1, 2, 3], "day": [1, 1, 1, 1], "died": [0, 1, 0, 1]}
    table = apply_study(columns, {"index_row": {"first": "day"}})
    assert (table.row_count, table.recorded.find_column("died").varying_count) == (3, 1)


def test_declarations_apply_beside_a_study():
    declarations = {"rename": {"Alter": "years"}, "missing": {"Alter": 77, "*": 0}}
    study = {
        "rename": {"years": "age"},
        "missing": {"age": 88},
        "variables": {"age": {}, "old": {"derive": "age > 50"}, "filler": {}},
    }
    table = apply_study({"Alter": [30, 77, 88, 0, 60]}, study, declarations=declarations)
    assert read_values(table, "age") == [30, None, None, None, 60]
    assert read_values(table, "old") == [0, None, None, None, 1]


def test_study_splits_by_site_column():
    frame = pl.DataFrame({"centre": ["a", "b"] * 10, "x": np.arange(20.0), "y": np.arange(20) % 7})
    tables = read_with_study(frame, {"sites": {"b": {"units": {"x": 10}}}}, site_column="centre")
    assert [read_values(table, "x")[1] for table in tables.values()] == [2, 30]


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"include": ["agee > 1"]}, "line 'agee > 1': the site has no column 'agee'.*mean 'age'"),
        ({"variables": ["age", "bmi"]}, "No site has a column 'bmi', which the study refers to"),
        ({"sites": {"site": {"recode": {"sx": {1: 2}}}}}, "no column 'sx'"),
        ({"sites": {"sight": {}}}, "unknown site, 'sight'"),
        ({"include": ["age > 200"]}, "line 'age > 200': no patient meets it"),
        ({"index_row": {"first": "age"}}, "no column clearly identifies the patient"),
        (
            {"index_row": {"first": "sex"}, "patient": "age"},
            "'sex' holds neither numbers nor dates",
        ),
        ({"units": {"sex": 2}}, "'sex' does not hold numbers"),
        ({"variables": {"age": "binary", "sex": {}}}, "'age' is binary, but has more than two"),
        ({"derive": {"a": "b + 1", "b": "a + 1"}}, "derives .* from each other"),
        ({"units": {"age": "month"}}, "the variable has no `unit`"),
        ({"variables": {"age": {"unit": "mg/dL"}}, "units": {"age": "umol/L"}}, "different quant"),
        ({"variables": {"age": {"unit": "m"}}, "units": {"age": "m**9**9**9"}}, "is unknown"),
        ({"variables": {"sex": {"levels": ["f", "m"]}}, "include": "sex = 'w'"}, "not a level"),
        ({"variables": {"age": {"rang": [0, 1]}}}, "Did you mean 'range'"),
        ({"variables": {"age": {"range": [2, 1]}}}, "range starts at 2"),
        ({"variables": {"age": "number"}}, "type must be one of numeric"),
        ({"dates": {"sex": "%Q%H"}, "include": "YEAR(sex) > 1"}, "not dates in a known format"),
        ({"name": "a\x1b[2J"}, "control character"),
    ],
)
def test_invalid_study_names_the_cause(study, message):
    with pytest.raises(InputError, match=message):
        apply_study({"age": [30, 40, 50], "sex": ["f", "m", "f"]}, study)


def test_digest_ignores_layout_but_not_content(tmp_path):
    (tmp_path / "a.yaml").write_text("include: age > 1\nvariables:\n  b:\n  a: {range: [0, null]}")
    same = StudyDefinition(variables={"a": {"range": [0.0, None]}, "b": {}}, include=["age > 1"])
    assert StudyDefinition.load(tmp_path / "a.yaml").digest == same.digest
    assert StudyDefinition.model_validate_json(same.canonical_json) == same
    assert same.model_copy(update={"include": ("age > 2",)}).digest != same.digest


def test_knowledge_is_added_to_the_study_knowledge():
    study = {"knowledge": {"tiers": [["a"], ["b"], ["c"]], "roots": ["a"]}}
    settings = Settings.from_arguments({"tiers": [["d"], ["c"]], "required": [["a", "b"]]}, study)
    assert settings.knowledge.model_dump(mode="json") == {
        "tiers": [["a"], ["b"], ["c"]],
        "required": [["a", "b"]],
        "forbidden": [["c", "d"]],
        "roots": ["a"],
    }
    assert Settings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        ({"tiers": [["b"], ["A"]]}, "opposite orders"),
        ({"required": [["b", "x"], ["x", "a"]]}, "'b' to cause 'a', but 'a' is in an earlier tier"),
        ({"required": [["x", "y"], ["y", "X"]]}, "form a cycle"),
        ({"required": [["x", "y"]], "forbidden": [["x", "Y"]]}, "also forbidden"),
        ({"required": [["x", "y"]], "roots": ["y"]}, "'y' is a root"),
        ({"tiers": [["x"], ["y"], ["x"]]}, "in tiers 1 and 3"),
    ],
)
def test_contradictory_knowledge_is_refused_without_data(knowledge, message):
    with pytest.raises(InputError, match=message):
        Settings.from_arguments(knowledge, {"knowledge": {"tiers": [["a"], ["b"]]}})
