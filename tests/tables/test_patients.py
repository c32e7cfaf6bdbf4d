"""Tests that each patient counts once, regardless of their number of rows."""

import numpy as np
import pandas as pd
import pytest

from orion_core import discover
from orion_core.base.declarations import ColumnRule
from orion_core.base.errors import InputError
from orion_core.site.tables.patients.duplicate_rows import group_duplicate_rows
from orion_core.site.tables.profiling.table_profile import TableProfile
from orion_core.site.tables.reader import read_table
from orion_core.site.tables.sources.frames import read_frame
from tests.tables.clinics import (
    BASE_EDGES,
    assert_graph,
    make_clinic_frame,
    make_clinic_tables,
    make_edges,
    write_tables,
)
from tests.tables.samples import get_findings, get_values, read_source

TRAIT_MEANS = {"age": 55, "stature": 168, "hdl": 60, "score": 100, "urate": 300, "wage": 45}


def add_repeated_visits(key, format_id=lambda number: f"K-{number}", shuffled=False):
    """Return a transform that makes independent traits of 150 people with 2 to 6 visits each."""

    def transform_table(rng, _):
        people = pd.DataFrame(
            {n: rng.normal(mean, 11, 150).round() for n, mean in TRAIT_MEANS.items()}
        )
        if key:
            people[key] = [format_id(number) for number in rng.permutation(5000)[:150]]
        visits = people.loc[people.index.repeat(rng.integers(2, 7, 150))]
        visits = visits.assign(heart_rate=rng.normal(70, 8, len(visits)).round())
        return visits.sample(frac=1, random_state=0) if shuffled else visits

    return transform_table


@pytest.mark.parametrize(
    "transform_table",
    [
        add_repeated_visits("patient_id"),
        add_repeated_visits("USUBJID", shuffled=True),
        add_repeated_visits("id", int),
        add_repeated_visits("Fallnummer", int, shuffled=True),
        add_repeated_visits("id_paciente"),
        add_repeated_visits("potilas"),
    ],
)
def test_repeated_visits_create_no_edges(transform_table):
    result = assert_graph(make_clinic_tables(transform_table), set())
    assert {site.rows for site in result.sites.values()} == {150}
    assert any(note.kind == "repeated_patients" for note in result.findings)


def test_repeated_patients_without_key_raise():
    with pytest.raises(InputError, match=r"suggests repeated patients.*`patient: \[\]`"):
        discover(make_clinic_tables(add_repeated_visits(None)))


def test_patient_key_can_be_declared_disabled_or_not_allowlisted():
    frame = make_clinic_tables(add_repeated_visits("patient_id"))["east"]
    assert read_source(frame.rename(columns={"patient_id": "who"}), patient="who").row_count == 150
    assert read_source(frame, patient=[]).row_count == len(frame)
    table = read_table("east", frame, columns=list(TRAIT_MEANS))
    assert (table.row_count, get_findings(table)) == (150, {("repeated_patients",)})


def test_repeating_form_is_joined_to_baseline(tmp_path):
    def transform_table(rng, table):
        table["record_id"] = range(101, 501)
        forms = table.loc[table.index.repeat(2), ["record_id"]]
        forms["redcap_repeat_instrument"], forms["redcap_repeat_instance"] = "bloods", [1, 2] * 400
        forms["urea"] = (3 + table.years / 15 + rng.uniform(-1, 1, 400)).round(1)
        return pd.concat([table, forms])

    assert_graph(
        write_tables(make_clinic_tables(transform_table), tmp_path),
        BASE_EDGES | make_edges("years urea"),
    )


def test_first_visit_is_used_regardless_of_row_order():
    rng = np.random.default_rng(0)
    first = make_clinic_frame(rng).assign(subject=range(400), visit="Baseline")
    later = first.assign(visit="Month 6", pulse=first.pulse + 100)
    assert (
        get_values(read_source(pd.concat([later, first])), "pulse").tolist() == first.pulse.tolist()
    )


def test_ids_reused_across_centres_raise_until_declared():
    rng = np.random.default_rng(0)
    frame = make_clinic_frame(rng).assign(
        patient_no=[*range(200)] * 2, centre=["a"] * 200 + ["b"] * 200
    )
    with pytest.raises(InputError, match=r"patient: \[centre, patient_no\]"):
        read_source(frame)
    assert read_source(frame, patient=["centre", "patient_no"]).row_count == 400


def test_visits_are_pivoted_and_oriented_by_time():
    def transform_table(rng, table):
        first = table[["years", "pulse"]].assign(pid=range(400), wave=1)
        second = first.assign(wave=2, pulse=(0.8 * first.pulse + rng.normal(15, 5, 400)).round())
        return pd.concat([first, second])

    declared = {"patient": "pid", "visits": "wave"}
    expected = make_edges("years pulse_1", "pulse_1 pulse_2")
    result = assert_graph(make_clinic_tables(transform_table), expected, declarations=declared)
    assert ("pulse_1", "pulse_2") in {(e.cause, e.effect) for e in result.edges if e.decided}


def test_chance_matches_in_categorical_columns_are_not_duplicates():
    rng = np.random.default_rng(0)
    is_normal = rng.random((1000, 30)) < 0.95
    assert (
        read_source(
            pd.DataFrame(np.where(is_normal, "normal", rng.choice(["lo", "hi"], is_normal.shape)))
        ).row_count
        == 1000
    )


def make_sparse_frame(rng, row_count=2000):
    return pd.DataFrame(
        {name: rng.gamma(2, 5, row_count) * (rng.random(row_count) < 0.2) for name in "abcd"}
    )


def make_jointly_zero_frame(rng):
    return pd.DataFrame(rng.gamma(2, 5, (500, 8)).cumsum(axis=1) * (rng.random((500, 1)) < 0.9))


def make_ward_level_frame(rng):
    wards = pd.DataFrame(rng.normal(30, 8, (80, 6)).round(1)).sample(
        2000, replace=True, random_state=0
    )
    return wards.assign(fell=rng.binomial(1, 0.3, 2000), died=rng.binomial(1, 0.2, 2000))


@pytest.mark.parametrize(
    "make_frame", [make_sparse_frame, make_jointly_zero_frame, make_ward_level_frame]
)
def test_similar_patients_are_not_duplicates(make_frame):
    frame = make_frame(np.random.default_rng(0))
    raw = read_frame(frame, lambda names: range(len(names)))
    profile = TableProfile.from_raw(raw, dict.fromkeys(raw.dtypes, ColumnRule()), None, 5)
    assert group_duplicate_rows(profile) is None


def test_all_zero_rows_are_not_duplicates():
    table = read_source(make_sparse_frame(np.random.default_rng(0)))
    assert (table.row_count, table.findings) == (2000, ())


def test_duplicates_are_removed_and_similar_patients_are_kept():
    rng = np.random.default_rng(0)
    for frame in (make_sparse_frame(rng), make_clinic_frame(rng)):
        assert read_source(pd.concat([frame, frame])).row_count == len(frame)
    frame = make_jointly_zero_frame(rng)
    assert read_source(pd.concat([frame, frame[:250]])).row_count == pytest.approx(500, abs=10)


@pytest.mark.parametrize("name", ["PT", "subject", "id"])
def test_key_like_name_alone_is_not_patient_key(name):
    rng = np.random.default_rng(0)
    frame = make_clinic_frame(rng).rename(columns={"years": "age"})
    assert read_source(frame.assign(**{name: rng.normal(85, 15, 400).round()})).row_count == 400


def test_key_shared_by_different_patients_raises_until_declared():
    frame = make_clinic_frame(np.random.default_rng(0)).rename(columns={"years": "age"})
    frame["person_number"] = [*range(20)] * 20
    with pytest.raises(InputError, match="appear to be different patients"):
        read_source(frame)
    assert read_source(frame, patient=[]).row_count == 400


def test_small_site_merges_rows_by_id_but_not_by_prothrombin_time():
    frame = pd.DataFrame({"age": [31, 31, 44, 58, 63], "sbp": [120, 131, 118, 150, 142]})
    assert read_source(frame.assign(id=[7, 7, 8, 9, 12])).row_count == 4
    assert read_source(frame.assign(PT=[11, 12, 12, 13, 15])).row_count == 5
