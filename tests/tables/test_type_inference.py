"""Tests of the inferred kind, levels and findings of each type of column."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orion_core.base.errors import InputError
from orion_core.messages.describe import ColumnKind
from orion_core.messages.findings import SENTINEL_VALUES, Finding, FindingKind
from orion_core.results.finding_notes import describe_finding
from orion_core.site.tables.fingerprint import compute_fingerprint
from orion_core.site.tables.profiling.text_profile import TextProfile
from orion_core.site.tables.reader import read_table
from tests.tables.samples import (
    get_column,
    get_findings,
    get_labels,
    get_values,
    make_dates,
    make_ward_frame,
    read_source,
    with_noise_columns,
)

RNG = np.random.default_rng(1)
ROW_COUNT = 200
SBP = RNG.normal(130, 15, ROW_COUNT).round()


def repeat_labels(**counts):
    return [label for label, count in counts.items() for _ in range(count)]


def replace_first(cells, *first):
    return [*first, *list(cells)[len(first) :]]


@pytest.mark.parametrize(
    ("cells", "kind", "levels"),
    [
        ([1, 2] * 20, ColumnKind.BINARY, ("1", "2")),
        ([True, False] * 20, ColumnKind.BINARY, ("no", "yes")),
        (["Y", "yes", "TRUE", "n", "0"] * 8, ColumnKind.BINARY, ("no", "yes")),
        (["+", "-", "-"] * 10, ColumnKind.BINARY, ("-", "+")),
        (["<65", "65+", "65+"] * 10, ColumnKind.BINARY, ("65+", "<65")),
        ([0, 1, 2] * 10, ColumnKind.NUMERIC, ()),
        (["0", "1", "2", "3+"] * 10, ColumnKind.NUMERIC, ()),
        (["10 mg", "20 mg", "40 mg"] * 10, ColumnKind.NUMERIC, ()),
        (["1", "2", "3a", "3b"] * 10, ColumnKind.CATEGORICAL, ("1", "2", "3a", "3b")),
        (["1", "2", "2a"] * 10, ColumnKind.CATEGORICAL, ("1", "2", "2a")),
        (["AA", "Aa", "aa"] * 10, ColumnKind.CATEGORICAL, ("AA", "Aa", "aa")),
        (
            repeat_labels(Mild=6, Severe=9) + ["None"] * 7,
            ColumnKind.CATEGORICAL,
            ("severe", "none", "mild"),
        ),
    ],
)
def test_column_kind_and_levels_are_inferred(cells, kind, levels):
    column = get_column(read_source(with_noise_columns(x=cells)), "x")
    assert (column.kind, column.levels, column.observed_count) == (kind, levels, len(cells))


def test_two_valued_numeric_column_is_recoded_as_zero_and_one():
    table = read_source(with_noise_columns(x=[5.0, -2.0, None] * 10))
    np.testing.assert_array_equal(get_values(table, "x")[:3], [1, 0, np.nan])


def test_level_indices_are_invariant_to_relabelling():
    original, relabelled = repeat_labels(a=20, b=9, c=14), repeat_labels(z=20, y=9, k=14)
    np.testing.assert_array_equal(
        get_values(read_source(with_noise_columns(x=original)), "x"),
        get_values(read_source(with_noise_columns(x=relabelled)), "x"),
    )


def test_label_variants_are_merged_and_reported():
    table = read_source(
        with_noise_columns(x=["Fémale", "fe\u0301male.", " FÉMALE ", "male", "\uff4dale"] * 6)
    )
    assert get_column(table, "x").levels == ("fémale", "male")
    assert get_findings(table) == {("merged_spellings", "x")}


def test_rare_categories_are_pooled_or_masked():
    pooled = read_source(with_noise_columns(x=repeat_labels(a=20, b=10, c=3, d=2)))
    assert get_column(pooled, "x").levels == ("a", "b", "(other)")
    assert pooled.findings == (Finding(FindingKind.RARE_LEVELS, ("x",), 2),)
    assert (
        get_labels(read_source(with_noise_columns(x=repeat_labels(a=20, b=10, c=4))), "x")[-4:]
        == [None] * 4
    )
    strict = read_table(
        "north", with_noise_columns(x=repeat_labels(a=20, b=12, c=9)), min_category=10
    )
    assert get_column(strict, "x").levels == ("a", "b")


def test_rare_ordinal_level_merges_into_smaller_neighbour():
    frame = with_noise_columns(x=repeat_labels(high=8, low=20, mid=2, top=9))
    table = read_source(frame, grades={"x": ["Low", "Mid", "High", "Top", "Unseen"]})
    assert get_column(table, "x").kind is ColumnKind.ORDINAL
    assert get_column(table, "x").levels == ("low", "mid or high", "top")


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", [3.5] * ROW_COUNT, "constant"),
        ("x", ["female"] * ROW_COUNT, "constant"),
        ("x", replace_first([0] * ROW_COUNT, 1, 1, 1), "nearly_constant"),
        ("x", repeat_labels(no=ROW_COUNT - 2, yes=2), "nearly_constant"),
        ("x", [None] * ROW_COUNT, "empty"),
        ("x", replace_first([None] * ROW_COUNT, 1.0, 2.0, 3.0), "empty"),
        ("x", RNG.permutation(ROW_COUNT) + 1000, "identifier"),
        ("x", np.arange(ROW_COUNT) * 10.0, "identifier"),
        ("x", RNG.choice(3 * ROW_COUNT, ROW_COUNT, replace=False), "identifier"),
        ("x", RNG.integers(10**8, 10**9, ROW_COUNT), "identifier"),
        ("x", [f"P-{k:04}" for k in range(ROW_COUNT)], "identifier"),
        ("x", [f"{k:06}" for k in range(ROW_COUNT)], "identifier"),
        ("PatientID", RNG.integers(0, 10**6, ROW_COUNT), "identifier"),
        ("subject_no", np.arange(ROW_COUNT) // 5, "identifier"),
        ("patient", [f"P{k // 5}" for k in range(ROW_COUNT)], "identifier"),
        ("x", make_dates(ROW_COUNT), "date"),
        *(
            ("x", [day.strftime(date_format) for day in make_dates(ROW_COUNT)], "date")
            for date_format in (
                "%d/%m/%Y",
                "%d.%m.%y",
                "%d %b %Y",
                "%B %d, %Y",
                "%Y-%m",
                "%Y%m%d",
                "%d%b%Y",
            )
        ),
        ("x", [f"{k % 24}:{k % 60:02}" for k in range(ROW_COUNT)], "date"),
        ("birth_date", RNG.integers(10_000, 40_000, ROW_COUNT), "date"),
        ("x", [f"Seen {k} times, doing well" for k in range(ROW_COUNT)], "free_text"),
        ("x", [f"C{k % 150}" for k in range(5 * ROW_COUNT)], "too_many_levels"),
        ("x", [[1, 2]] * ROW_COUNT, "unsupported"),
    ],
)
def test_unusable_column_is_excluded_with_finding(name, cells, kind):
    table = read_source(with_noise_columns(**{name: cells}))
    assert get_findings(table) - {("repeated_patients", name)} == {(kind, name)}
    assert [column.name for column in table.columns] == ["u", "v"]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("platelets", RNG.integers(150_000, 450_000, ROW_COUNT)),
        ("viral_load", RNG.lognormal(15, 2, ROW_COUNT).round()),
        ("age", RNG.choice(np.arange(18, 90), 20, replace=False)),
        ("uric_acid", SBP),
        ("days_to_date", SBP),
        ("year", RNG.integers(1990, 2024, ROW_COUNT)),
        ("ward_id", RNG.integers(1, 6, ROW_COUNT)),
        ("cigarettes", RNG.poisson(3, ROW_COUNT)),
        ("zero_inflated", RNG.exponential(5, ROW_COUNT) * (RNG.random(ROW_COUNT) < 0.5)),
        ("saturation", RNG.choice([88, 92, 95, 96, 97, 98, 99], ROW_COUNT)),
        ("titre", RNG.choice(["1:16", "1:32", "1:64", "1:128"], ROW_COUNT)),
    ],
)
def test_measurement_resembling_identifier_or_date_is_kept(name, cells):
    assert read_source(with_noise_columns(**{name: cells})).findings == ()


def test_detection_limit_is_read_as_its_bound():
    table = read_source(with_noise_columns(x=replace_first(map(str, SBP), "<0.5", "< 0.5", "≥200")))
    np.testing.assert_array_equal(get_values(table, "x")[:4], [0.5, 0.5, 200, SBP[3]])
    assert table.findings == (Finding(FindingKind.DETECTION_LIMIT, ("x",), 3),)


def test_text_and_foreign_units_in_numeric_column_are_masked():
    table = read_source(
        with_noise_columns(x=replace_first(map(str, SBP), "haemolysed", "17 kPa", "about 120"))
    )
    np.testing.assert_array_equal(get_values(table, "x")[:4], [np.nan] * 3 + [SBP[3]])
    assert table.findings == (Finding(FindingKind.UNREADABLE, ("x",), 3),)


def test_mostly_not_done_column_stays_numeric():
    table = read_source(with_noise_columns(x=replace_first(map(str, SBP), *["not done"] * 140)))
    assert (get_column(table, "x").kind, get_column(table, "x").observed_count) == (
        ColumnKind.NUMERIC,
        60,
    )


def test_infinities_are_masked_and_reported():
    table = read_source(with_noise_columns(x=replace_first(SBP, np.inf, -np.inf, 1e308)))
    assert np.isnan(get_values(table, "x")[:3]).all()
    assert get_column(table, "x").observed_count == ROW_COUNT - 3
    assert table.findings == (Finding(FindingKind.INFINITE, ("x",), 3),)


def get_sentinel_findings(table):
    return {(finding.kind.value, SENTINEL_VALUES[finding.count]) for finding in table.findings}


@pytest.mark.parametrize(
    ("cells", "sentinels"),
    [
        (SBP, [-999]),
        (SBP, [999, 999]),
        (SBP, [-99, 9999]),
        (SBP, [998, 999]),
        (SBP.astype(np.float32), [999.9]),
        (RNG.lognormal(8, 1, ROW_COUNT), [-9]),
        (RNG.integers(0, 2, ROW_COUNT), [99]),
    ],
)
def test_unambiguous_sentinel_is_masked_unless_declared_otherwise(cells, sentinels):
    frame = with_noise_columns(x=np.array(replace_first(cells, *sentinels), dtype=cells.dtype))
    table = read_source(frame)
    assert get_sentinel_findings(table) == {("missing_code", sentinel) for sentinel in sentinels}
    assert get_column(table, "x").observed_count == ROW_COUNT - len(sentinels)
    assert get_column(read_source(frame, missing={"x": []}), "x").observed_count == ROW_COUNT


@pytest.mark.parametrize(
    ("cells", "sentinel"), [(SBP, 0), (SBP, -1), (RNG.integers(1, 4, ROW_COUNT), 9)]
)
def test_likely_sentinel_is_reported_and_masked_only_when_declared(cells, sentinel):
    frame = with_noise_columns(x=np.array(replace_first(cells, *[sentinel] * 20)))
    assert get_sentinel_findings(read_source(frame)) == {("likely_missing_code", sentinel)}
    assert get_column(read_source(frame), "x").observed_count == ROW_COUNT
    assert (
        f"`missing: {{x: {sentinel}}}`"
        in describe_finding(read_source(frame).findings[0], "north").remedy
    )
    declared = read_source(frame, missing={"x": sentinel})
    assert (get_column(declared, "x").observed_count, declared.findings) == (ROW_COUNT - 20, ())


def test_repeated_rows_are_reported_only_beyond_chance():
    twice = read_source(pl.concat([make_ward_frame(), make_ward_frame()]))
    assert twice.findings == (Finding(FindingKind.REPEATED_ROWS, (), 50),)
    assert read_source(make_ward_frame(2000).select("age", "sex", "unit")).findings == ()


def test_table_with_more_columns_than_rows_is_read():
    table = read_source(pl.DataFrame(np.random.default_rng(0).normal(size=(30, 80)).round(1)))
    assert (len(table.columns), table.findings) == (80, ())


@pytest.mark.parametrize(
    ("cells", "declared", "message"),
    [
        (repeat_labels(a=9, b=9), {"types": {"x": "numeric"}}, "most of its cells are text"),
        (repeat_labels(a=9, b=9, c=9), {"types": {"x": "binary"}}, "limit of 2 levels"),
        (repeat_labels(a=9, b=9, c=9), {"types": {"x": "ordinal"}}, "under `grades`"),
        (repeat_labels(a=9, b=9, c=9), {"grades": {"x": ["a", "b"]}}, "contains 'c'"),
        (np.arange(1000) % 150, {"types": {"x": "category"}}, "limit of 100 levels"),
        (SBP, {"types": {"x": "category"}, "missing": {"xx": 0}}, "Did you mean 'x'"),
    ],
)
def test_inconsistent_declaration_raises(cells, declared, message):
    with pytest.raises(InputError, match=f"Site 'north'.*{message}"):
        read_source(with_noise_columns(x=cells), **declared)


@pytest.mark.parametrize("kind", FindingKind)
def test_every_finding_kind_has_message_and_hint(kind):
    note = describe_finding(Finding(kind, ("{a}", "b"), 3), "north")
    assert note.message.endswith(".")
    assert note.remedy.endswith(".")


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.sampled_from([60, 1500]))
def test_table_is_invariant_to_row_and_column_order(seed, row_count):
    rng = np.random.default_rng(seed)
    frame = make_ward_frame(row_count, seed).with_columns(
        serial=pl.int_range(row_count),
        sum=pl.col("sbp") + pl.col("excess"),
        old=pl.col("age") > 60,
        crp=pl.Series(np.where(rng.random(row_count) < 0.1, -99, rng.lognormal(size=row_count))),
    )
    table = read_source(frame)
    shuffled = read_source(
        frame[rng.permutation(row_count)].select(rng.permutation(frame.columns).tolist())
    )
    assert (shuffled.columns, shuffled.findings) == (table.columns, table.findings)
    assert compute_fingerprint(shuffled) == compute_fingerprint(table)


CELLS = st.one_of(
    st.none(),
    st.text("0123456789.,-+<e ()", max_size=6),
    st.sampled_from(["yes", "No", "NA", "inf", "1e999", "999", "2024-01-02", "5 kg", "\x00", "٣"]),
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(CELLS, st.integers(1, 12)), min_size=10, max_size=20))
def test_arbitrary_text_gives_valid_column_finding_or_input_error(runs):
    cells = pl.Series([cell for cell, count in runs for _ in range(count)], dtype=pl.String)
    try:
        table = read_source(with_noise_columns(x=cells))
    except InputError as error:
        message = str(error)
        assert "Declare `decimal" in message
        return
    if len(table.columns) == 2:
        assert any(finding.columns == ("x",) for finding in table.findings)
        return
    parsed = get_values(table, "x")
    assert np.isfinite(parsed).sum() == get_column(table, "x").observed_count
    assert not np.isinf(parsed).any()
    if levels := get_column(table, "x").levels:
        counts = np.bincount(parsed[np.isfinite(parsed)].astype(int))
        assert len(counts) == len(levels)
        assert counts.min() >= 5


TOKENS = [
    "stage",
    "Mar",
    "mon",
    "V",
    "inf",
    "∞",
    "day",
    " ",
    "-",
    "/",
    ".",
    ":",
    "<",
    "2",
    "30",
    "\N{FULLWIDTH DIGIT TWO}",
]


@settings(max_examples=300)
@given(st.lists(st.lists(st.sampled_from(TOKENS), max_size=5).map("".join), min_size=1, max_size=2))
def test_text_profile_fast_path_matches_general_path(cells):
    fast, general = TextProfile(), TextProfile()
    fast.add_chunk(pl.Series(cells))
    fast.add_chunk(pl.Series(["7"]))
    general.add_chunk(pl.Series([*cells, "7"]))
    assert fast == general
