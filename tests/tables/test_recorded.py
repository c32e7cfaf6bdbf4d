"""Tests that `Table.recorded` keeps values as recorded, and counts every cell that it masks."""

import numpy as np
import polars as pl
import pytest

from orion_core import build_codebook
from orion_core.messages.describe import ColumnKind
from orion_core.messages.findings import Finding, FindingKind
from orion_core.site.preparation.scales import ColumnScaler
from tests.tables.samples import get_column, get_labels, read_source, with_noise_columns

RNG = np.random.default_rng(0)
SBP = RNG.normal(130, 15, 200).round()


@pytest.mark.parametrize("declared", [{}, {"grades": {"x": ["home", "ward", "dead"]}}])
def test_rare_label_is_kept(declared):
    labels = ["home"] * 120 + ["ward"] * 77 + ["dead"] * 3
    table = read_source(with_noise_columns(x=labels), **declared)
    assert get_labels(table.recorded, "x") == labels
    assert "dead" not in get_column(table, "x").levels


@pytest.mark.parametrize("row_count", [1, 4, 12])
def test_small_table_keeps_every_variable(row_count):
    frame = pl.DataFrame(
        {
            "age": [61, 47, 61, 47] * 3,
            "arm": ["a", "b", "c", "a"] * 3,
            "died": [1] * 12,
            "days": np.arange(12) * 3.5 + 2,
        }
    ).head(row_count)
    recorded = read_source(frame, follow_up={"died": "days"}).recorded
    assert get_labels(recorded, "arm") == frame["arm"].to_list()
    for name in ("age", "died", "days"):
        [values] = recorded.read_columns([name])
        np.testing.assert_array_equal(recorded.find_column(name).to_numbers(values), frame[name])


def test_masked_cells_are_counted_and_outliers_are_kept():
    frame = with_noise_columns(sbp=["-999", "-999", "clotted", "1200", *map(str, SBP)])
    recorded = read_source(frame).recorded
    column = recorded.find_column("SBP")
    assert (column.guessed_sentinels, column.guessed_count) == (("-999",), 2)
    assert (column.invalid_count, column.is_declared) == (1, False)
    np.testing.assert_array_equal(recorded.read_columns(["sbp"])[0, :4], [np.nan] * 3 + [1200])


def test_third_value_of_binary_column_is_counted():
    recorded = read_source(with_noise_columns(x=[11, None] + [0, 1] * 99)).recorded
    column, [values] = recorded.find_column("x"), recorded.read_columns(["x"])
    assert recorded.count_labels(column) == {"0": 99, "1": 99, "11": 1}
    indices = column.to_level_indices(values, ["no", "yes"])
    np.testing.assert_array_equal(indices[:4], [-1, np.nan, 0, 1])
    assert recorded.count_labels(recorded.find_column("u")) is None


@pytest.mark.parametrize(
    ("name", "codes"), [("gender_concept_id", [8507, 8532, 0]), ("arm", [1, 2, 3])]
)
def test_integer_codes_are_categorical(name, codes):
    column = get_column(read_source(with_noise_columns(**{name: codes * 40})).recorded, name)
    assert (column.kind, column.is_declared) == (ColumnKind.CATEGORICAL, False)
    assert set(column.levels) == set(map(str, codes))


@pytest.mark.parametrize(("key", "labels"), [("visit", [0, 1]), ("PARAMCD", ["OS", "AE"])])
def test_merged_rows_report_varying_columns_and_row_keys(key, labels):
    first = pl.DataFrame({"patient_id": range(200), "age": RNG.integers(30, 90, 200), "sbp": SBP})
    second = first.with_columns(sbp=SBP + 5 * (np.arange(200) < 70))
    rows = [
        first.with_columns(pl.lit(labels[0]).alias(key)),
        second.with_columns(pl.lit(labels[1]).alias(key)),
    ]
    recorded = read_source(pl.concat(rows)).recorded
    assert [recorded.find_column(name).varying_count for name in ("age", "sbp")] == [0, 70]
    assert recorded.row_keys == (key,)


def test_declared_grades_are_recorded_even_if_unobserved():
    table = read_source(
        with_noise_columns(x=["low", "high"] * 20), grades={"x": ["low", "mid", "high"]}
    )
    assert get_column(table.recorded, "x").levels == ("low", "mid", "high")
    assert (get_column(table, "x").levels, table.findings) == (("low", "high"), ())


@pytest.mark.parametrize("wards", [np.arange(200) // 4, [f"W{k // 4}" for k in range(200)]])
def test_repeated_identifier_is_recorded_only_as_grouping(wards):
    table = read_source(with_noise_columns(ward_id=wards))
    assert (table.recorded.find_column("ward_id").is_grouping, len(table.columns)) == (True, 2)


@pytest.mark.parametrize("values", [SBP, RNG.lognormal(1, 1, 200)], ids=["normal", "lognormal"])
@pytest.mark.parametrize("factor", [1, 10, 1e9])
def test_each_value_that_fits_replace_is_reported(values, factor):
    values = np.append(values, factor * np.median(values))
    count = ColumnScaler.fit_robust(np.sort(values)).flag_outliers(values).sum()
    expected = [Finding(FindingKind.OUTLIERS, ("x",), 1)] * count
    assert list(read_source(with_noise_columns(x=values)).findings) == expected
    assert count == (factor == 1e9 or (factor == 10 and values[0] == SBP[0]))


@pytest.mark.parametrize("count", [1, 5])
def test_clipped_values_are_reported_unless_a_site_has_too_few(count):
    values = np.append(np.linspace(100, 180, 1000).round(1), 300 + np.arange(count))
    frame = pl.DataFrame({"x": values, "y": RNG.normal(size=len(values))})
    assert read_source(frame).findings == (Finding(FindingKind.CLIPPED, ("x",), count),)
    notes = build_codebook({"east": frame}, default_policy=True).findings
    assert ("clipped" in {note.kind for note in notes}) == (count == 5)


def test_rows_of_one_visit_that_differ_are_reported():
    first = pl.DataFrame({"pid": range(200), "wave": 1, "sbp": SBP})
    second = first.with_columns(wave=2, sbp=SBP + 5)
    frame = pl.concat([first, second, second.head(7).with_columns(pl.col("sbp") + 1)])
    recorded = read_source(frame, patient="pid", visits="wave").recorded
    assert [(c.name, c.varying_count) for c in recorded.columns] == [("sbp_1", 0), ("sbp_2", 7)]
