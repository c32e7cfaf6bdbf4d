"""Tests that variants of a delimited file give the same table, or an error with the cause."""

import csv
import io
import re

import numpy as np
import pytest
import xlsxwriter

from orion_core.base.errors import InputError
from tests.tables.samples import (
    assert_same_cells,
    get_column,
    get_findings,
    get_values,
    make_ward_frame,
    read_source,
)

WARD = make_ward_frame()
CLEAN_CSV = WARD.write_csv()
HEADER, *LINES = CLEAN_CSV.splitlines()


def format_csv(format_number=str, format_name=str, **dialect):
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n", **dialect)
    writer.writerow(map(format_name, WARD.columns))
    for row in WARD.iter_rows():
        writer.writerow(cell if isinstance(cell, str) else format_number(cell) for cell in row)
    return buffer.getvalue()


def format_european(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def join_lines(*lines):
    return "\n".join(lines) + "\n"


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, encoding="utf-8", name="north.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write_text


EQUIVALENT_FILES = {
    "clean": CLEAN_CSV,
    "bom": "\ufeff" + CLEAN_CSV,
    "windows": CLEAN_CSV.replace("\n", "\r\n"),
    "old mac": CLEAN_CSV.replace("\n", "\r"),
    "no final newline": CLEAN_CSV.rstrip(),
    "semicolons": format_csv(delimiter=";"),
    "tabs": format_csv(delimiter="\t"),
    "bars": format_csv(delimiter="|"),
    "spaces": format_csv(delimiter=" "),
    "quoted": format_csv(quoting=csv.QUOTE_ALL),
    "quoted with spaces": format_csv(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "spaced": CLEAN_CSV.replace(",", " , "),
    "separator line": "sep=;\n" + format_csv(delimiter=";"),
    "trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separator in rows": join_lines(HEADER, *(line + "," for line in LINES)),
    "trailing separator in header": join_lines(HEADER + ",", *LINES),
    "empty rows": join_lines(HEADER, "", *LINES[:9], "  ", ",,,,,,", *LINES[9:], ",,,,,,", ""),
    "rows of missing markers": join_lines(HEADER, "-,-,-,-,-,-,-", *LINES, "NA,NA,NA,NA,NA,NA,NA"),
    "decimal commas": format_csv(lambda x: str(x).replace(".", ","), delimiter=";"),
    "quoted decimal commas": format_csv(lambda x: str(x).replace(".", ",")),
    "thousands commas": format_csv(lambda x: f"{x:,}"),
    "thousands points": format_csv(format_european, delimiter=";"),
    "thousands points and tabs": format_csv(format_european, delimiter="\t"),
    "thousands spaces": format_csv(
        lambda x: format_european(x).replace(".", "\xa0"), delimiter=";"
    ),
    "exponents": format_csv(lambda x: f"{x:.8E}"),
    "minus sign": CLEAN_CSV.replace("-", "−"),
    "brackets": format_csv(lambda x: f"({-x})" if x < 0 else x),
    "units": format_csv(lambda x: f"{x} mg/dL"),
    "spaces in names": format_csv(format_name=lambda name: f" {name} "),
}
FILES_WITH_EXTRA_ROWS = {
    "title": join_lines("Ward audit, spring", "", HEADER, *LINES),
    "padded title": join_lines("Ward audit,,,,,,", ",,,,,,", HEADER, *LINES),
    "export details": join_lines("Exported,2024-03-01", "Rows,120", HEADER, *LINES),
    "group names": join_lines("Who,Who,Stay,Lab,Lab,Stay,Lab", HEADER, *LINES),
    "units row": join_lines(HEADER, "years,,,mmHg,mmol/L,EUR,/uL", *LINES),
    "total": join_lines(HEADER, *LINES, ",Total,,15000,3,400000,9000000"),
    "footnote": join_lines(HEADER, *LINES, "", "Source: the ward's register"),
    "comments": join_lines("# a, b, c, d, e, f, g, h", "#1,2,3,4,5,6,7", "", "#", HEADER, *LINES),
    "comment as wide as header": join_lines("# a,b,c,d,e,f,g", HEADER, *LINES),
    "comment with open quote": join_lines('# ward,"north', HEADER, *LINES),
    "many comments": join_lines(*(f"# v{k}; label; unit" for k in range(150)), HEADER, *LINES),
    "header in last comment": join_lines("# Ward audit, spring", "# " + HEADER, *LINES),
    "trailing comment": join_lines(HEADER, *LINES, "# 120 rows, exported by admin"),
    "concatenated files": join_lines(HEADER, *LINES[:50], "\ufeff" + HEADER, *LINES[50:]),
}


@pytest.mark.parametrize("text", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_format_variant_gives_same_table(write_file, text):
    table = read_source(write_file(text))
    assert_same_cells(table, read_source(WARD))
    assert table.findings == ()


@pytest.mark.parametrize("text", FILES_WITH_EXTRA_ROWS.values(), ids=FILES_WITH_EXTRA_ROWS)
def test_non_data_rows_are_skipped_and_reported(write_file, text):
    table = read_source(write_file(text))
    assert_same_cells(table, read_source(WARD))
    assert get_findings(table) == {("skipped_rows",)}


def test_export_metadata_above_narrow_table_is_skipped(write_file):
    narrow = WARD.select("age", "sbp")
    table = read_source(write_file("Exported by,admin\nRows,120\n\n" + narrow.write_csv()))
    assert_same_cells(table, read_source(narrow))


def test_header_is_found_when_all_columns_are_text(write_file):
    text_only = WARD.select("sex", "unit")
    assert_same_cells(
        read_source(write_file("Audit\n" + text_only.write_csv())), read_source(text_only)
    )


def test_comments_are_skipped_when_all_columns_are_text(write_file):
    text_only = WARD.select("sex", "unit")
    for prefix in ("# Ward audit, spring\n", "# "):
        table = read_source(write_file(prefix + text_only.write_csv()))
        assert_same_cells(table, read_source(text_only))


@pytest.mark.parametrize("prefix", ["", "#"])
def test_number_sign_in_first_column_is_not_comment(write_file, prefix):
    lines = (f"{prefix}{k},{line}" for k, line in enumerate(LINES))
    assert_same_cells(read_source(write_file(join_lines("#," + HEADER, *lines))), read_source(WARD))


MULTIROW_HEADERS = {
    "age,sex,unit,Lab sbp,Lab excess,cost,platelets": [
        "age,sex,unit,Lab,,cost,platelets",
        ",,,sbp,excess,,",
    ],
    "age,sex,unit,sbp,excess,cost,platelets": [
        "age,Stay,,Lab,,,",
        ",sex,unit,sbp,excess,cost,platelets",
    ],
    "age,sex,unit,Pre a,Pre b,Post a,Post b": [",,,Pre,,Post,", "age,sex,unit,a,b,a,b"],
    "age,sex,unit,2019 a,2019 b,2020 a,2020 b": [",,,2019,2019,2020,2020", "age,sex,unit,a,b,a,b"],
    "age,Stay sex,Stay unit,a,b,c,d": ["Ward audit,,,,,,", "age,Stay,,a,b,c,d", ",sex,unit,,,,"],
    "age,sex,unit,X 1st,X 2nd,c,d": ["age,sex,unit,X,,c,d", "years,,,1st,2nd,,"],
    "age,sex,unit,L R a,L R b,L S a,L S b": [",,,L,,,", ",,,R,,S,", "age,sex,unit,a,b,a,b"],
}


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(("names", "header"), MULTIROW_HEADERS.items(), ids=MULTIROW_HEADERS)
def test_multirow_header_names_every_column(write_file, names, header, suffix):
    path = write_file(join_lines(*header, *LINES), name=f"north.{suffix}")
    if suffix == "xlsx":
        with xlsxwriter.Workbook(path) as workbook:
            sheet = workbook.add_worksheet()
            for index, row in enumerate([*csv.reader(header), *WARD.rows()]):
                sheet.write_row(index, 0, row)
    expected = WARD.rename(dict(zip(WARD.columns, names.split(","), strict=True)))
    assert_same_cells(read_source(path), read_source(expected))


def test_last_row_is_kept_when_total_is_valid_label(write_file):
    lines = [f"{age},{'total' if age % 2 else 'partial'},{age % 7}" for age in range(40, 80)]
    assert read_source(write_file(join_lines("age,hip,pain", *lines))).row_count == 40


def test_first_row_is_kept_when_result_is_pending(write_file):
    lines = [f"{'fm'[k % 2]},{k * 37 % 50 / 10}" for k in range(40)]
    assert read_source(write_file(join_lines("sex,crp", "f,pending", *lines))).row_count == 41


@pytest.mark.parametrize("marker", ["", "NA", "?", "n/a", ".", "-", "NULL", "#DIV/0!", "NaN", "*"])
def test_missing_marker_is_read_as_missing(write_file, marker):
    table = read_source(write_file(join_lines(HEADER, ",".join([marker] * 6 + ["5"]), *LINES)))
    assert [get_column(table, name).observed_count for name in ("age", "sex", "platelets")] == [
        120,
        120,
        121,
    ]
    assert table.findings == ()


def test_quotes_and_line_breaks_in_free_text_shift_no_cell(write_file):
    notes = ['"seen, and\n\n""well"""', "5'10\" tall", *(f"note number {k}" for k in range(118))]
    table = read_source(
        write_file(join_lines(HEADER + ",notes", *map(",".join, zip(LINES, notes, strict=True))))
    )
    assert_same_cells(table, read_source(WARD))
    assert get_findings(table) == {("free_text", "notes")}


def test_unnamed_index_column_is_excluded(write_file):
    table = read_source(write_file(WARD.to_pandas().to_csv()))
    assert_same_cells(table, read_source(WARD))
    assert get_findings(table) == {("unnamed_columns",)}


def test_rows_with_dates_and_units_are_not_headers(write_file):
    lines = [
        f"{k},2024-01-{k + 1:02},{60 + k * 7 % 31} kg,{150 + k * 11 % 37} cm" for k in range(30)
    ]
    table = read_source(write_file(join_lines(",seen,weight,height", *lines)))
    assert table.row_count == 30
    assert get_findings(table) == {("unnamed_columns",), ("date", "seen")}


def test_truncated_row_is_reported(write_file):
    assert get_findings(read_source(write_file(CLEAN_CSV + "55,male,home"))) == {("short_rows",)}


def test_non_utf8_file_raises_until_encoding_is_declared(write_file):
    path = write_file(CLEAN_CSV.replace("age", "größe"), "cp1252")
    with pytest.raises(InputError, match=r"not UTF-8.*`encoding`"):
        read_source(path)
    assert get_column(read_source(path, encoding="cp1252"), "größe").observed_count == 120


def test_ambiguous_number_raises_until_decimal_is_declared(write_file):
    path = write_file(join_lines("dose;age", *(f"{1 + k % 3}.{k:03};{k % 17}" for k in range(40))))
    with pytest.raises(InputError, match=r"'dose' contains '1.000'.*`decimal"):
        read_source(path)
    assert get_values(read_source(path, decimal=","), "dose")[1] == 2001
    assert get_values(read_source(path, decimal="."), "dose")[1] == 2.001


def test_mixed_decimal_marks_are_parsed(write_file):
    cells = ["1.5", "2,5", "3.25"] * 10
    path = write_file(join_lines("dose;age", *(f"{cell};{k % 7}" for k, cell in enumerate(cells))))
    np.testing.assert_array_equal(get_values(read_source(path), "dose")[:3], [1.5, 2.5, 3.25])


def test_numeric_header_raises_until_header_row_is_declared(write_file):
    path = write_file(join_lines("2019,2020", *(f"{k % 7},{k % 9}" for k in range(30))))
    with pytest.raises(InputError, match="header_row: 1"):
        read_source(path)
    assert [column.name for column in read_source(path, header_row=1).columns] == ["2019", "2020"]


MALFORMED_FILES = {
    "is empty": "",
    "table is empty": "\n \n",
    "header but no rows": HEADER + "\n",
    "row 1 contains numbers": join_lines(*LINES),
    "duplicate column name 'age'": CLEAN_CSV.replace("cost", " AGE"),
    "line 112 has 8 cells": join_lines(HEADER, *LINES[:110], LINES[0] + ",7", *LINES[110:]),
    "unclosed quote in line 5": join_lines(HEADER, *LINES[:3], '"' + LINES[3], *LINES[4:]),
    "unclosed quote in line 112": join_lines(HEADER, *LINES[:110], '"' + LINES[3], *LINES[4:]),
    "limit of 2,000": join_lines(",".join(f"c{k}" for k in range(2001)), "1," * 2000 + "1"),
    "limit of 200 characters": CLEAN_CSV.replace("cost", "c" * 201),
}


@pytest.mark.parametrize(("message", "text"), MALFORMED_FILES.items(), ids=MALFORMED_FILES)
def test_malformed_file_error_names_site_and_cause(write_file, message, text):
    with pytest.raises(InputError, match=f"^Site 'north': .*{re.escape(message)}"):
        read_source(write_file(text))
