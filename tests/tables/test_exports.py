"""End-to-end tests of common export artefacts, from the file to the graph."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import yaml

from orion_core import discover
from orion_core.base.errors import InputError
from orion_core.messages.findings import Finding, FindingKind
from orion_core.results.finding_notes import describe_finding
from site_agent.enrolment import select_default_columns
from tests.tables.clinics import (
    assert_graph,
    get_flagged_columns,
    get_skeleton,
    make_clinic_frame,
    make_clinic_tables,
    make_edges,
    write_tables,
)
from tests.tables.samples import get_column, get_findings, get_values, read_source

BASE_COLUMNS = ("diabetic", "lactate", "pulse", "years")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def write_csv(frame, directory):
    return write_tables({"north": frame}, directory) / "north.csv"


@pytest.mark.parametrize(("copy", "factor"), [("hz", 1 / 60), ("beats_an_hour", 60)])
def test_derived_columns_are_dropped_and_inputs_are_kept(copy, factor):
    def transform_table(rng, table):
        table["asleep"] = rng.normal(50, 6, 400).round()
        return table.assign(
            **{copy: (table.pulse * factor).round(2)}, dip=table.pulse - table.asleep
        )

    assert assert_graph(make_clinic_tables(transform_table)).variables == ["asleep", *BASE_COLUMNS]


@pytest.mark.parametrize("names", [("admitted", "discharged"), ("aufnahme", "entlassung")])
def test_excel_serial_days_are_dates_and_not_allowlisted(tmp_path, rng, names):
    serial_days = rng.integers(43_500, 44_600, 400)
    frame = make_clinic_frame(rng).assign(
        **{names[0]: serial_days, names[1]: serial_days + rng.integers(0, 20, 400)}
    )
    table = read_source(write_csv(frame, tmp_path))
    assert get_findings(table) == {("date", name) for name in names}
    assert select_default_columns(table) == BASE_COLUMNS


@pytest.mark.parametrize(
    ("suffix", "display_format", "low", "high"),
    [
        ("dta", "%tdDD/NN/CCYY", 21_000, 23_000),
        ("dta", "%tm", 700, 760),
        ("dta", "%td", 21_000, 20_240_101),
        ("xpt", "MONYY7.", 21_000, 23_000),
        ("sav", "MOYR8", 13_700_000_000, 13_900_000_000),
    ],
)
def test_display_format_identifies_date_column(tmp_path, rng, suffix, display_format, low, high):
    frame = make_clinic_frame(rng).assign(
        t0=np.append(high, rng.integers(low, low + 60, 399)).astype(float)
    )
    write_file = getattr(pyreadstat, f"write_{suffix.replace('xpt', 'xport')}")
    write_file(frame, tmp_path / f"north.{suffix}", variable_format={"t0": display_format})
    table = read_source(tmp_path / f"north.{suffix}")
    assert (get_findings(table), select_default_columns(table)) == ({("date", "t0")}, BASE_COLUMNS)


def test_durations_are_numeric_and_times_of_day_are_dates(tmp_path, rng):
    minutes = rng.integers(20, 300, 400)
    frame = make_clinic_frame(rng).assign(
        surgery=[f"{total // 60}:{total % 60:02d}" for total in minutes],
        stay=pd.to_timedelta(rng.integers(5, 400, 400), "h"),
        arrival=[f"{total // 60:02d}:{total % 60:02d}" for total in rng.integers(420, 1400, 400)],
    )
    table = read_source(write_csv(frame, tmp_path))
    assert get_findings(table) == {("date", "arrival")}
    np.testing.assert_allclose(get_values(table, "surgery") * 1440, minutes)
    np.testing.assert_allclose(get_values(table, "stay"), frame.stay / pd.Timedelta(days=1))


@pytest.mark.parametrize("separator", [",", ";", ", "])
def test_multi_select_cells_are_not_decimals(tmp_path, rng, separator):
    cells = [cell.replace(",", separator) for cell in ("1", "2", "4", "1,4", "2,4", "1,2")]
    table = read_source(
        write_csv(make_clinic_frame(rng).assign(complaints=rng.choice(cells, 400)), tmp_path)
    )
    assert sorted(get_column(table, "complaints").levels) == sorted(cells)


def test_number_pair_column_is_reported_with_split_hint(tmp_path):
    def transform_table(rng, table):
        return table.assign(
            rr=[f"{rng.integers(100, 180)}/{rng.integers(55, 99)}" for _ in range(400)]
        )

    [note, *_] = assert_graph(write_tables(make_clinic_tables(transform_table), tmp_path)).findings
    assert (note.kind, note.columns) == ("two_numbers", ["rr"])
    assert "split" in note.remedy


@pytest.mark.parametrize("name", ["dx1", "hauptleiden"])
def test_diagnosis_codes_are_categorical(tmp_path, rng, name):
    codes = ["0389", "0414", "V5861", "E8497", *map(str, rng.integers(1000, 9999, 20))]
    table = read_source(
        write_csv(make_clinic_frame(rng).assign(**{name: rng.choice(codes, 400)}), tmp_path)
    )
    assert (get_column(table, name).kind, get_column(table, name).observed_count) == (
        "category",
        400,
    )


def test_repeated_discrete_column_name_is_excluded(tmp_path):
    def transform_table(rng, table):
        for index in (1, 4):
            table.insert(index, "Done?", rng.choice(["Done", "Open"], 400), allow_duplicates=True)
        return table

    assert get_flagged_columns(
        assert_graph(write_tables(make_clinic_tables(transform_table), tmp_path)), "repeated_name"
    ) == {"Done?"}


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_r_row_names_shift_no_column(tmp_path, separator):
    def write_file(table, path):
        table.rename(index=str).to_csv(path, sep=separator, index_label=False, quoting=2)

    assert_graph(
        write_tables(make_clinic_tables(lambda _, table: table), tmp_path, "txt", write_file)
    )


def test_two_data_sheets_raise_regardless_of_size(tmp_path, rng):
    doses = pd.DataFrame({"drug": rng.choice(["a", "b"], 1500), "mg": rng.integers(1, 90, 1500)})
    with pd.ExcelWriter(tmp_path / "north.xlsx", engine="xlsxwriter") as workbook:
        make_clinic_frame(rng, 100).to_excel(workbook, sheet_name="Cohort", index=False)
        doses.to_excel(workbook, sheet_name="Doses", index=False)
    with pytest.raises(InputError, match=r"'Cohort' and 'Doses'.*`sheet`"):
        read_source(tmp_path / "north.xlsx")
    assert read_source(tmp_path / "north.xlsx", sheet="cohort").row_count == 100


@pytest.mark.parametrize("display_format", ["THYROID", "SMKYRS", "TIMEPT"])
def test_user_defined_sas_format_is_not_date(tmp_path, rng, display_format):
    path = tmp_path / "north.xpt"
    pyreadstat.write_xport(
        make_clinic_frame(rng, 100), path, variable_format={"pulse": f"{display_format}8."}
    )
    assert get_column(read_source(path), "pulse").observed_count == 100


def test_categorical_sheet_counts_as_data_sheet(tmp_path, rng):
    responses = {name: rng.choice(["yes", "no"], 100) for name in ("smoker", "cough", "fever")}
    weekly = {"week": range(40), "seen": rng.integers(1, 99, 40)}
    with pd.ExcelWriter(tmp_path / "north.xlsx", engine="xlsxwriter") as workbook:
        pd.DataFrame(responses).to_excel(workbook, sheet_name="Cohort", index=False)
        pd.DataFrame(weekly).to_excel(workbook, sheet_name="Weekly", index=False)
    with pytest.raises(InputError, match=r"'Cohort' and 'Weekly'.*`sheet`"):
        read_source(tmp_path / "north.xlsx")


@pytest.mark.parametrize("checkboxes", [["smoker"], ["Asthma", "Diabetes", "Gout"]])
def test_checkbox_holding_its_column_name_is_not_repeated_header(tmp_path, rng, checkboxes):
    cells = {name: rng.choice([name, "no"], 200) for name in checkboxes}
    table = pd.DataFrame({"age": rng.normal(60, 9, 200), **cells})
    halves = (half.to_csv(index=False, quoting=2) for half in (table[:100], table[100:]))
    (tmp_path / "north.csv").write_text("\ufeff".join(halves), encoding="utf-8")
    assert read_source(tmp_path / "north.csv").row_count == 200


@pytest.mark.parametrize("in_database", [False, True])
def test_time_of_day_orders_visits(tmp_path, rng, in_database):
    hours = np.tile([9, 7, 8], 100)
    source = pd.DataFrame(
        {
            "patient_id": np.repeat(range(100), 3),
            "visit_date": pd.Timestamp("2020-01-01") + pd.to_timedelta(hours, unit="h"),
            "age": np.repeat(rng.normal(60, 9, 100), 3),
            "pulse": 10 * hours + rng.random(300),
        }
    )
    if in_database:
        with closing(sqlite3.connect(tmp_path / "north.db")) as database:
            source.to_sql("visits", database, index=False)
        source = tmp_path / "north.db"
    assert get_values(read_source(source), "pulse").max() < 71


@pytest.mark.parametrize("name", ["chol", "LDL, fasting", "Q1: pain?", "BP [mmHg]", "# falls"])
def test_hint_is_valid_yaml_for_any_column_name(name):
    hint = describe_finding(Finding(FindingKind.CHECKBOX, (name,)), "north").remedy
    assert yaml.safe_load(hint.split("`")[1]) == {"missing": {name: []}}


def test_covariate_shift_in_cause_is_not_mechanism_shift_in_effect(rng):
    tables = {}
    for site, (mean, std) in enumerate([(-1.5, 0.6), (0, 1.8), (1, 1), (2, 1.4)]):
        intake = rng.normal(mean, std, 500)
        tables[site] = pd.DataFrame(
            {"intake": intake, "serum": 0.7 * intake + rng.normal(size=500)}
        )
    result = discover(tables)
    assert get_skeleton(result) == make_edges("intake serum")
    assert (result.edges[0].cause, result.edges[0].decided) == ("intake", True)
    assert not any("serum" in site.targets + site.shifts for site in result.sites.values())
