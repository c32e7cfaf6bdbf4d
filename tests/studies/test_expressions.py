"""A study's expressions agree with SQLite's, and reach nothing outside the allowlist."""

import sqlite3
import time
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from orion_core import InputError, Settings
from tests.studies.samples import apply_study, get_finding_counts, read_values

COLUMNS = {
    "x": [1.0, 2.5, None, -3.0, 0.0, 7.0],
    "y": [2.0, None, 1.0, 4.0, 0.0, 7.0],
    "code": ["i21.4", "j18", None, "i21", "i50", "e11"],
}
SQLITE_EXPRESSIONS = [
    "x + 2 * y - 1",
    "x / y",
    "POWER(y, 2) + ABS(x) + SQRT(y)",
    "LN(x) + EXP(y) + LOG10(y)",
    "ROUND(x) + ROUND(y / 3, 2) + FLOOR(x) + CEIL(x)",
    "x > 0 AND y > 1",
    "x > 0 OR y > 3",
    "NOT x = y",
    "x BETWEEN 0 AND y",
    "x NOT IN (1, -3)",
    "x IN (1, NULL)",
    "x IS NULL",
    "(x > 1) IS NOT TRUE",
    "x IS DISTINCT FROM y",
    "COALESCE(x, y, 9) + NULLIF(y, 4)",
    "CASE WHEN x > 2 THEN 1 WHEN y > 1 THEN y END",
    "CASE code WHEN 'j18' THEN 1 ELSE 0 END",
    "IIF(x > 0, x, -1)",
    "(x > 0) + (y > 0)",
    "code LIKE 'I21%'",
    "code NOT LIKE '_1_'",
    "CASE WHEN x > 1 THEN 'high' ELSE 'low' END",
]


def derive_values(columns, expression, **study):
    return read_values(apply_study(columns, {"derive": {"z": expression}, **study}), "z")


def test_expressions_match_sqlite():
    derive = {f"z{index}": line for index, line in enumerate(SQLITE_EXPRESSIONS)}
    table = apply_study(COLUMNS, {"derive": derive})
    with sqlite3.connect(":memory:") as database:
        database.execute("CREATE TABLE t (x REAL, y REAL, code TEXT)")
        database.executemany("INSERT INTO t VALUES (?, ?, ?)", zip(*COLUMNS.values(), strict=True))
        for name, line in derive.items():
            expected = [value for (value,) in database.execute(f"SELECT {line} FROM t")]
            assert read_values(table, name) == pytest.approx(expected), line
    database.close()


@pytest.mark.parametrize(
    "line",
    [
        "read_csv('/etc/passwd') IS NULL",
        "x IN (SELECT 1)",
        "EXISTS (FROM t)",
        "x IN t",
        "x > 1; DROP TABLE t",
        "x > 1) OR (y > 1",
        "x > AVG(x)",
        "ROW_NUMBER() OVER () = 7",
        "random() > 0.5",
        "getenv('HOME') = 'a'",
        "other.x > 1",
        "* > 1",
        "[1, 2][1] = x",
        "CAST(x AS VARCHAR) = '1'",
        "code LIKE code",
        "regexp_matches(code, '(a+)+')",
        "x > ?",
        "x > 1e999",
        "x AS y",
        "x, y",
        "",
        "ABS(" * 9 + "x" + ")" * 9,
        "+".join("x" * 1500),
        "NOT " * 900 + "x",
        "CASE WHEN " * 150 + "x" + " THEN 1 END" * 150,
    ],
    ids=lambda line: line[:24],
)
def test_expression_outside_allowlist_is_refused_quickly(line):
    Settings.from_arguments(study={"include": ["x > 1"]})  # Imports the parser.
    start = time.process_time()
    with pytest.raises(InputError, match="The study's line"):
        Settings.from_arguments(study={"include": [line]})
    assert time.process_time() - start < 1


@pytest.mark.parametrize("line", ["code > 1", "x = 'high'", "code + 1", "code < 'j'", "YEAR(x)"])
def test_mixed_types_are_refused_with_site_and_line(line):
    with pytest.raises(InputError, match=r"Site 'site' cannot apply the study's line .*types"):
        derive_values(COLUMNS, line)


def test_text_behaves_as_numbers_and_truth_values():
    columns = {"a": ["1,5", "10,25", "NA", "-99", "2"], "b": ["ja", "nein", "Ja", "", "nein"]}
    study = {"missing": {"a": -99}}
    assert derive_values(columns, "a * 2", **study) == [3, 20.5, None, None, 4]
    assert derive_values(columns, "b = 1 AND b = 'yes' AND b", **study) == [1, 0, 1, None, 0]


def test_ordinal_levels_compare_in_their_order():
    derive = {"a": "g >= 'Moderate'", "b": "g BETWEEN 'mild' AND 'moderate'", "c": "g < 'mild'"}
    variables = {"g": {"type": "ordinal", "levels": ["mild", "moderate", "severe"]}, "filler": {}}
    variables |= {name: {"derive": line} for name, line in derive.items()}
    table = apply_study({"g": ["mild", "severe", "moderate", None]}, {"variables": variables})
    expected = [[0, 1, 1, None], [1, 0, 1, None], [0, 0, 0, None]]
    assert [read_values(table, name) for name in derive] == expected


@pytest.mark.parametrize("dtype", [pl.String, pl.Float64, pl.Null])
def test_empty_column_suits_every_operator(dtype):
    columns = {"admitted": ["2020-01-05"] * 2, "died_on": pl.Series([None] * 2, dtype=dtype)}
    line = "COALESCE(died_on - admitted <= 30, died_on + 1 > admitted, died_on LIKE 'a', FALSE)"
    assert derive_values(columns, line) == [0, 0]


def test_undeclared_sentinel_does_not_enter_arithmetic():
    weights = [60 + index % 37 for index in range(200)] + [999] * 8
    table = apply_study({"weight": weights}, {"derive": {"half": "weight / 2"}})
    assert max(filter(None, read_values(table, "half"))) == 48
    assert table.recorded.find_column("half").invalid_count == 8


DAYS = [date(2020, 1, 5), date(2020, 3, 28), date(2021, 12, 1), None]
MIDNIGHTS = [day and datetime(day.year, day.month, day.day, tzinfo=UTC) for day in DAYS]
DATE_FORMATS = ["%Y-%m-%d", "%Y-%m-%dT00:00:00Z", "%Y-%m-%d 00:00:00.000", "%Y/%m/%d", "%Y%m%d"]
DATE_FORMATS += ["%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%-m/%-d/%y 12:00 AM", "%d%b%Y:00:00:00"]
DATE_FORMATS += ["%d-%b-%y", "%b %e %Y 12:00AM", "%B %-d, %Y", "%-d %b %Y"]


def test_dates_are_read_in_every_form():
    forms = [[day and day.strftime(form) for day in DAYS] for form in DATE_FORMATS]
    forms += [
        DAYS,
        pl.Series(MIDNIGHTS).dt.replace_time_zone("Asia/Tokyo"),
        [day and int(f"{day:%Y%m%d}") for day in DAYS],
        [instant and instant.timestamp() for instant in MIDNIGHTS],
        [instant and 1000 * instant.timestamp() for instant in MIDNIGHTS],
        [day and (day - date(1899, 12, 30)).days for day in DAYS],
    ]
    columns = {f"visit date {index}": form for index, form in enumerate(forms)}
    derive = {f"z{i}": f"\"{name}\" - DATE '2020-01-01'" for i, name in enumerate(columns)}
    table = apply_study(columns, {"derive": derive, "dates": {list(columns)[-1]: "excel"}})
    for name, form in zip(derive, forms, strict=True):
        assert read_values(table, name) == [4, 87, 700, None], form
    assert not any(table.recorded.find_column(name) for name in columns)


def test_date_arithmetic():
    start = [datetime(2000, 2, 29, 23), datetime(1950, 6, 15), datetime(2020, 1, 31)]
    end = [datetime(2021, 2, 28, 1), datetime(2020, 6, 15), start[2] + timedelta(hours=36)]
    expected = {
        "DATEDIFF('year', a, b)": [20, 70, 0],
        "DATEDIFF(month, b, a)": [-251, -840, 0],
        "DATE_DIFF('day', a, b)": [7670, 25568, 1],
        "b - a < 2": [0, 0, 1],
        "b <= a + INTERVAL 70 YEAR": [1, 1, 1],
        "b > a + 1.6": [1, 1, 0],
        "LEAST(b, '2020-03-01') - DATE '2020-02-01'": [29, 29, 0.5],
        "YEAR(a) + EXTRACT(MONTH FROM b)": [2002, 1956, 2022],
        "a >= '2000-02-29 23:00'": [1, 0, 1],
    }
    derive = {f"z{index}": line for index, line in enumerate(expected)}
    table = apply_study({"a": start, "b": end}, {"derive": derive})
    assert {line: read_values(table, name) for name, line in derive.items()} == expected


def test_ambiguous_dates_need_a_format():
    columns = {"d": ["01/02/2020", "03/04/2020"]}
    with pytest.raises(InputError, match="order of day and month in 'd' is ambiguous"):
        derive_values(columns, "MONTH(d)")
    assert derive_values(columns, "MONTH(d)", dates={"d": "%d/%m/%Y"}) == [2, 4]
    with pytest.raises(InputError, match="ambiguous"):
        derive_values({"d": ["13/02/2020", "03/14/2020", "01/02/2020"]}, "MONTH(d)")


def test_placeholder_and_impossible_dates_are_counted():
    cells = ["2020-01-05", "2020-01-06", "2020-01-07", "9999-12-31", "2020-02-30", "2021-01-01"]
    table = apply_study({"d": cells}, {"derive": {"z": "YEAR(d)"}})
    assert read_values(table, "z") == [2020, 2020, 2020, None, None, 2021]
    assert get_finding_counts(table, "outside_dictionary") == {"d": 2}


def test_date_cannot_become_a_variable():
    with pytest.raises(InputError, match="'z' holds dates, which never leave a site"):
        apply_study({"d": DAYS}, {"variables": {"z": {"type": "numeric", "derive": "d + 1"}}})
