"""Reconciliation of the sites' columns into one list of variables."""

import polars as pl
import pytest

from orion_core.base.errors import InputError
from tests.tables.samples import build_study, make_ward_frame

NORTH, SOUTH, WEST = (
    make_ward_frame(seed=seed).select("age", "sex", "sbp", "excess") for seed in range(3)
)
TOTAL = (pl.col("sbp") + pl.col("excess")).alias("total")


def find_note(study, kind):
    return next(note for note in study.notes if note.kind == kind)


def test_name_matching_ignores_case_and_surrounding_spaces():
    study = build_study({"north": NORTH, "south": SOUTH.rename({"age": " AGE "}), "west": WEST})
    assert study.variables == ("age", "excess", "sbp", "sex")
    assert study.get_column("south", "age").name == "AGE"
    assert study.get_index("Sbp ") == 2
    assert study.notes == []


def test_study_keeps_site_with_unmeasured_or_constant_column():
    study = build_study({"north": NORTH, "women": SOUTH.drop("sbp").with_columns(sex=pl.lit("f"))})
    assert (study.list_unmeasured("women"), study.list_constant("women")) == (["sbp"], ["sex"])
    assert study.list_unmeasured("north") == study.list_constant("north") == []
    assert study.get_column("women", "sex") is None
    assert {(note.kind, note.site, *note.columns) for note in study.notes} == {
        ("not_measured", "women", "sbp"),
        ("constant", "women", "sex"),
    }


def test_identifier_at_one_site_is_excluded_at_all_sites():
    sources = {
        "north": NORTH.with_columns(ref=pl.int_range(120)),
        "south": SOUTH.with_columns(ref=make_ward_frame()["platelets"]),
    }
    assert "ref" not in build_study(sources).variables
    assert "ref" in build_study(sources, ["ref", "age"]).variables


def test_formula_drops_same_column_at_all_sites():
    sources = {"north": NORTH.with_columns(TOTAL), "south": SOUTH.with_columns(TOTAL), "west": WEST}
    study = build_study(sources)
    assert study.variables == ("age", "excess", "sbp", "sex")
    (note,) = study.notes
    assert (note.site, note.columns) == (None, ["total", "excess", "sbp"])
    assert "'total' is excluded at every site" in note.message


def test_formula_drops_no_column_when_variables_are_listed():
    sources = {"north": NORTH.with_columns(TOTAL)}
    partial = build_study(sources, ["TOTAL", "age", "sbp"])
    assert (partial.variables, partial.notes) == (("age", "sbp", "total"), [])
    complete = build_study(sources, ["total", "excess", "sbp"])
    assert len(complete.variables) == 3
    assert "unreliable" in complete.notes[0].message


def test_formula_keeps_other_columns_when_one_is_excluded():
    sources = {"north": NORTH.with_columns(TOTAL)}
    study = build_study(sources, exclude=["Excess"])
    assert (study.variables, study.notes) == (("age", "sbp", "sex", "total"), [])
    with pytest.raises(InputError, match="'excess' is needed, but is excluded"):
        study.get_index("excess")
    with pytest.raises(InputError, match="Did you mean 'excess'"):
        build_study(sources, exclude=["exces"])


def test_formula_keeps_columns_named_in_knowledge():
    study = build_study({"north": NORTH.with_columns(TOTAL)}, knowledge={"roots": ["total", "sbp"]})
    assert study.variables == ("age", "sbp", "sex", "total")


def test_formula_drops_no_column_when_refuted_at_one_site():
    north = make_ward_frame().with_columns(TOTAL)
    south = make_ward_frame(seed=1).with_columns(total=TOTAL + 5 * pl.col("cost").sin())
    study = build_study({"north": north, "south": south})
    assert "total" in study.variables
    assert "not at every site" in study.notes[0].message


def test_chained_relations_keep_their_source_columns():
    total = TOTAL.round(2)
    north = make_ward_frame(400).with_columns(total=total, total_copy=total, high=total > 130)
    study = build_study({"north": north})
    assert {"sbp", "excess", "high"} <= set(study.variables)
    assert {"total", "total_copy"}.isdisjoint(study.variables)
    assert "represented by 'excess' and 'sbp'" in study.notes[0].message


def test_duplicate_drops_column_present_at_fewer_sites():
    north = NORTH.with_columns(bp=pl.col("sbp"))
    assert "bp" not in build_study({"north": north, "south": SOUTH}).variables


def test_grouping_drops_no_column_when_refuted_at_one_site():
    by_protocol = NORTH.with_columns(treated=pl.col("age") > 60)
    alternating = SOUTH.with_columns(treated=pl.int_range(120) % 2)
    study = build_study({"north": by_protocol, "south": alternating})
    assert "treated" in study.variables
    assert "strong effect" in find_note(study, "grouping").message
    assert "treated" not in build_study({"north": by_protocol, "south": SOUTH}).variables


def test_binary_duplicate_is_kept_when_one_site_has_exceptions():
    male = pl.col("sex") == "male"
    exact = {"north": NORTH.with_columns(bald=male), "south": SOUTH.with_columns(bald=male)}
    assert len(build_study(exact).variables) == 4
    inexact = WEST.with_columns(bald=male & (pl.col("age") > 33))
    assert len(build_study({**exact, "west": inexact}).variables) == 5


def test_study_reports_similar_names_and_mixed_types():
    north = NORTH.rename({"excess": "base_excess"}).with_columns(unit=pl.int_range(120) % 3)
    south = SOUTH.rename({"excess": "Base excess"}).with_columns(make_ward_frame()["unit"])
    study = build_study({"north": north, "south": south})
    assert find_note(study, "similar_names").columns == ["base_excess", "Base excess"]
    assert find_note(study, "mixed_kinds").columns == ["unit"]


@pytest.mark.parametrize(
    ("sources", "variables", "message"),
    [
        (
            {"north": NORTH.select("age", "sex"), "south": SOUTH.select("sbp", "excess")},
            None,
            "Site 'north' has no column in common.*`rename`",
        ),
        ({"north": NORTH.select("age", x=1)}, None, "has only 'age'.*'x' is constant"),
        ({"north": NORTH}, ["age", "spb"], "Did you mean 'sbp'"),
        ({"north": NORTH.with_row_index("n")}, ["age", "n"], "'n' looks like an identifier"),
    ],
)
def test_study_rejects_unusable_variables(sources, variables, message):
    with pytest.raises(InputError, match=message):
        build_study(sources, variables)
