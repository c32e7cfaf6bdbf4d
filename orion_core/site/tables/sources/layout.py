"""Location of the data in a sheet that also has titles, unit rows, totals or footnotes."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile, zip_longest

import polars as pl

from orion_core.base.declarations import ColumnType, SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.messages.describe import MAX_DISCRETE_VALUES
from orion_core.messages.findings import Finding, FindingKind
from orion_core.site.tables.cell_text import is_missing_marker
from orion_core.site.tables.numeric_parser import try_cast_numbers
from orion_core.site.tables.sources.raw import RawTable, Selector

PREVIEW_ROWS = 100
# Export metadata precedes the header as name-value pairs, whose values may be numeric.
_MAX_METADATA_ROWS = 10
_MAX_FOOTER_ROWS = 10
_NUMERAL = re.compile(r"[<>≤≥=(+\-−$€£\s]*[.,]?\d[\d.,\s]*([eE][+-]?\d+)?[)%-]?")
_NUMERIC_PREFIX = re.compile(r"[<>≤≥=(+\-−$€£\s]*[.,]?\d")
_TOKEN_WITH_DIGIT = re.compile(r"\S*\d\S*")
_SUMMARY_LABEL = re.compile(
    r"(grand )?(totals?|sum|mean|average|median|sd|gesamt|summe|totaal|totale|moyenne)\s*:?",
    re.IGNORECASE,
)

type Row = Sequence[str]


@dataclass(frozen=True)
class SheetHeader:
    names: list[str]
    data_start: int  # The index of the first data row.
    skipped_count: int  # The non-empty rows before the data, other than the header itself.


def find_header(preview: Sequence[Row], declared_row: int | None) -> SheetHeader:
    """Locate the header in the first rows of a sheet, unless the 1-based `declared_row` is set."""
    rows = [[cell.strip() for cell in row] for row in preview]
    if not any(map(any, rows)):
        raise InputError("the table is empty. Export it again, with a header and rows.")
    row_flags = list(map(any, rows))
    if declared_row is None:
        rows = _blank_comments(rows)
    numeric = _find_numeric_columns(rows)
    if declared_row is None:
        index = _infer_header_index(rows, numeric)
    elif declared_row <= len(rows) and any(rows[declared_row - 1]):
        index = declared_row - 1
    else:
        raise InputError(f"row {declared_row} is empty. Correct `header_row`.")
    start = index + 1
    while start < len(rows) and _is_subheader(rows[start], rows[index], rows[start + 1 :], numeric):
        start += 1
    # A row with only its first cell is a title.
    groups = list(takewhile(lambda row: any(row[1:]), reversed(rows[:index])))[::-1]
    names = _merge_header_rows([*groups, *rows[index:start]], len(groups))
    return SheetHeader(names, start, sum(row_flags[:start]) - 1)


def _blank_comments(rows: list[list[str]]) -> list[list[str]]:
    """Empty the leading rows that start with #. The last is kept if no other header follows it."""
    count = len(list(takewhile(lambda row: not any(row) or row[0].startswith("#"), rows)))
    if count == len(rows) or not any(map(any, rows[:count])):
        return rows
    last, first, body = rows[count - 1], rows[count], rows[count + 1 :]
    numeric = _find_numeric_columns(rows[count:])
    is_data = not _is_text_row(first, numeric) if numeric else _has_recurring_cell(first, body)
    if is_data and any(last) and len(last) == len(first):
        return [*[[]] * (count - 1), [last[0].removeprefix("# "), *last[1:]], first, *body]
    return [*[[]] * count, first, *body]


def _merge_header_rows(levels: Sequence[Row], main_index: int) -> list[str]:
    """Return the names in `levels[main_index]`, completing blank or repeated ones from the others.

    A cell spans the blank cells to its right that have a subheading, as a merged cell does.
    """
    columns = [list(cells) for cells in zip_longest(*levels, fillvalue="")]
    for left, cells in pairwise(columns):
        for level in range(len(levels) - 1):
            if cells[level] and cells[level] != left[level]:
                break
            if any(left[level + 1 :]) and any(cells[level + 1 :]):
                cells[level] = left[level]
    counts = Counter(cells[main_index] for cells in columns)
    names = [
        name if (name := cells[main_index]) and counts[name] == 1 else " ".join(filter(None, cells))
        for cells in columns
    ]
    original = list(levels[main_index])
    return names if len(set(names) - {""}) > len(set(original) - {""}) else original


def _get_observed_cells(row: Row, indices: Sequence[int]) -> list[str]:
    return [row[i] for i in indices if i < len(row) and not is_missing_marker(row[i])]


def _find_numeric_columns(rows: Sequence[Row]) -> list[int]:
    last_rows = [row for row in rows if any(row)][1:][-12:]
    numeric = []
    for index in range(max(map(len, rows))):
        cells = [row[index] for row in last_rows if index < len(row) and row[index]]
        if 2 * sum(bool(_NUMERIC_PREFIX.match(cell)) for cell in cells) > len(cells):
            numeric.append(index)
    return numeric


def _is_text_row(row: Row, numeric: Sequence[int]) -> bool:
    """Return whether `row` has mostly text in the `numeric` columns."""
    cells = _get_observed_cells(row, numeric)
    return 2 * sum(bool(_NUMERIC_PREFIX.match(cell)) for cell in cells) < len(cells)


def _infer_header_index(rows: Sequence[Row], numeric: Sequence[int]) -> int:
    """Return the text row above the data with the most distinct cells, or the first wide row."""
    widths = [sum(map(bool, row)) for row in rows]
    wide = [index for index, width in enumerate(widths) if 2 * width > max(widths)]
    scores = {}
    for index in wide:
        if _is_text_row(rows[index], numeric):
            scores[index] = len(set(rows[index]) - {""}), index > 0 and not widths[index - 1]
        elif index == wide[0] and len(set(rows[index]) - {""}) < max(widths):
            continue  # These may be numeric group names, such as years.
        elif widths[index] > 2 or index > _MAX_METADATA_ROWS:
            break
    if scores:
        return max(scores, key=scores.__getitem__)
    numerals = list(filter(_NUMERAL.fullmatch, _get_observed_cells(rows[wide[0]], numeric)))
    # pandas writes 0, 1, 2, ... as the header of a frame without column names.
    if numerals and numerals != list(map(str, range(len(numerals)))):
        raise InputError(
            f"row {wide[0] + 1} contains numbers instead of column names. Add a header row, or "
            f"declare `header_row: {wide[0] + 1}` if these are the names."
        )
    return wide[0]


def _is_subheader(row: Row, header: Row, later_rows: Sequence[Row], numeric: Sequence[int]) -> bool:
    """Return whether `row` holds units or subheadings, none of which recurs below it as data."""
    names_column = any(cell and not name for name, cell in zip(header, row, strict=False))
    is_text = _is_text_row(row, numeric) or (names_column and not any(map(_NUMERAL.fullmatch, row)))
    return is_text and not _has_recurring_cell(row, later_rows)


def _has_recurring_cell(row: Row, later_rows: Sequence[Row]) -> bool:
    return any(
        cell == other and not is_missing_marker(cell)
        for later_row in later_rows
        for cell, other in zip(row, later_row, strict=False)
    )


def extract_table(
    header: SheetHeader, body: pl.DataFrame, declared: SiteDeclarations, select: Selector
) -> RawTable:
    """Return the selected columns of `body`, the text below the header, without non-data rows."""
    names = header.names + [""] * (body.width - len(header.names))
    body = body.select(pl.all().str.strip_chars().replace("", None))
    body = body.filter(pl.any_horizontal(pl.all().is_not_null()))
    data = _drop_footer(_drop_repeated_headers(body, names))
    counts = {
        FindingKind.SKIPPED_ROWS: header.skipped_count + body.height - data.height,
        FindingKind.UNNAMED_COLUMNS: sum(
            not name and column.count() > 0 for name, column in zip(names, data, strict=True)
        ),
    }
    findings = [Finding(kind, (), count) for kind, count in counts.items() if count]
    columns, marks = {}, set[str]()
    indices_by_name = group_indices_by_name(names)
    distinct = list(indices_by_name)
    for name in (distinct[index] for index in select(distinct)):
        cells, *others = map(data.to_series, indices_by_name[name])
        if others:
            findings.append(_report_repeated_name(declared.get_study_name(name), [cells, *others]))
            continue
        if declared.get_column_rule(name).type in (None, ColumnType.NUMERIC):
            cells, mark = try_cast_numbers(cells, declared.decimal)
            marks.update(mark)
        columns[name] = cells
    raw = RawTable.from_columns(columns)
    return replace(raw, decimal_marks=frozenset(marks), findings=tuple(findings))


def group_indices_by_name(names: Sequence[str]) -> dict[str, list[int]]:
    indices = defaultdict(list)
    for index, name in enumerate(names):
        if name:
            indices[name].append(index)
    return indices


def _report_repeated_name(name: str, columns: Sequence[pl.Series]) -> Finding:
    """Report repeated discrete columns, such as "Complete?". Reject ambiguous continuous ones."""
    if any(c.cast(pl.Float64, strict=False).n_unique() > MAX_DISCRETE_VALUES for c in columns):
        raise InputError(f"duplicate column name {name!r}. Rename or remove one of the columns.")
    return Finding(FindingKind.REPEATED_NAME, (name,))


def _drop_repeated_headers(body: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Drop the headers of concatenated files. All names must match: a checkbox may hold its own."""
    indices = [index for index, name in enumerate(names) if name and not _NUMERAL.fullmatch(name)]
    if len(indices) < 2 or not (body.to_series(indices[-1]) == names[indices[-1]]).any():
        return body
    # A later file's first name may follow a byte-order mark, which also preserves its quotes.
    first = pl.nth(indices[0]).str.strip_chars('\ufeff"').eq_missing(names[indices[0]])
    others = (pl.nth(index).eq_missing(names[index]) for index in indices[1:])
    return body.filter(~pl.all_horizontal(first, *others))


def _drop_footer(body: pl.DataFrame) -> pl.DataFrame:
    data = body.head(-_MAX_FOOTER_ROWS) if body.height > 2 * _MAX_FOOTER_ROWS else body.head(-1)
    end = body.height
    while end > data.height and _is_footer(body.row(end - 1), data):
        end -= 1
    return body.head(end)


def _is_footer(row: Sequence[str | None], data: pl.DataFrame) -> bool:
    cells = [(index, cell) for index, cell in enumerate(row) if cell]
    is_note = len(cells) == 1 and len(row) > 1 and not _TOKEN_WITH_DIGIT.fullmatch(cells[0][1])
    is_note |= (row[0] or "").startswith("# ") and len(cells) < len(row)
    labels = cells[:1] if is_note else [pair for pair in cells if _SUMMARY_LABEL.fullmatch(pair[1])]
    # A label that also occurs in the data is a value: "total" is a type of hip replacement.
    return any(not (data.to_series(index) == cell).any() for index, cell in labels)
