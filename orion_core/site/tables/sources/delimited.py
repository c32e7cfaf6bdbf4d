"""Reader for CSV and TSV files, tolerant of spreadsheet exports and manual edits."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import polars as pl

from orion_core.base.declarations import SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.messages.findings import Finding, FindingKind
from orion_core.site.tables.name_patterns import is_named_identifier
from orion_core.site.tables.sources.layout import (
    PREVIEW_ROWS,
    extract_table,
    find_header,
    group_indices_by_name,
)
from orion_core.site.tables.sources.raw import RawTable, Selector

SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
# In order of precedence. The comma is last, since it also occurs inside numbers and free text.
_SEPARATORS = "\t;|,"
_SEPARATOR_LINE = re.compile(r'"?sep=([ -~\t])"?\n', re.IGNORECASE)
_LINE = re.compile(r".*\n")
_LEADING_COMMENTS = re.compile(r"([ \t]*(#.*)?\n)*+(?=.)|")
_BATCH_CELLS = 2**20


def read_delimited(path: Path, declared: SiteDeclarations, select: Selector) -> RawTable:
    text = _read_text(path, declared.encoding or "utf-8-sig")
    separator = declared.separator
    if match := _SEPARATOR_LINE.match(text):
        separator, text = separator or match[1], text[match.end() - 1 :]
    comments = list(_iter_lines(next(_LEADING_COMMENTS.finditer(text))[0]))
    text = text[sum(map(len, comments)) :]
    separator = separator or _infer_separator(text)
    # A comment is free text, so a quote in it need not be closed.
    text = "".join(c.replace('"', "") if c.count('"') % 2 else c for c in comments) + text

    preview_size = PREVIEW_ROWS + len(comments) + (declared.header_row or 0)
    preview = list(islice(_iter_records(text, separator), preview_size))
    header = find_header([row for _, row in preview], declared.header_row)
    # R's write.table omits the header cell of the row-name column.
    if _has_row_names(header.names, [row for _, row in preview[header.data_start :] if row]):
        header = replace(header, names=["", *header.names])
    select(list(group_indices_by_name(header.names)))  # Checks the limits before parsing the body.
    line_offset = preview[header.data_start - 1][0]
    body = text[sum(map(len, islice(_iter_lines(text), line_offset))) :]
    del text
    cells, short_count = _parse_regular(body, separator, len(header.names)), 0
    if cells is None:
        cells, short_count = _parse_irregular(body, separator, header.names, line_offset)
    raw = extract_table(header, cells, declared, select)
    findings = (Finding(FindingKind.SHORT_ROWS, (), short_count),) if short_count else ()
    return replace(raw, separator=separator, findings=raw.findings + findings)


def _read_text(path: Path, encoding: str) -> str:
    try:
        text = path.read_text(encoding=encoding)
    except LookupError:
        raise InputError(f"{encoding!r} is not a known encoding. Correct `encoding`.") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig').upper()} text. Save it as CSV UTF-8, or "
            "declare its `encoding`, such as cp1252 or utf-16."
        ) from None
    return text.replace("\0", "").rstrip("\n\x1a") + "\n"


def _iter_lines(text: str) -> Iterator[str]:
    return (match[0] for match in _LINE.finditer(text))


def _iter_records(text: str, separator: str, offset: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Yield (last line number plus `offset`, cells) per record. Rejects an unclosed quote."""
    # An unclosed quote consumes the rest of the file, including this extra blank line.
    reader = csv.reader(_iter_lines(text + "\n"), delimiter=separator, skipinitialspace=True)
    last_line, is_blank = 0, False
    try:
        for row in reader:
            is_blank = not row
            if is_blank or reader.line_num == last_line + 1 or not row[-1].endswith("\n\n"):
                last_line = reader.line_num
                yield offset + last_line, row
    except csv.Error:
        is_blank = False
    if not is_blank:
        raise InputError(f"unclosed quote in line {offset + last_line + 1}. Close or remove it.")


def _infer_separator(text: str) -> str:
    """Return the separator that splits the most lines into the same number of cells."""
    lines = list(islice(_iter_lines(text), PREVIEW_ROWS))

    def score_separator(separator: str) -> int:
        try:
            rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            widths = Counter(len(row) for row in rows if len(row) > 1)
        except csv.Error:
            return 0
        # Every split line scores once, and those of the modal width score twice.
        return widths.total() + max(widths.values(), default=0)

    scores = {separator: score_separator(separator) for separator in _SEPARATORS}
    if any(scores.values()):
        return max(scores, key=scores.__getitem__)
    return " " if score_separator(" ") >= 2 * len(lines) - 1 else ","


def _has_row_names(names: list[str], rows: list[list[str]]) -> bool:
    """Return whether every row has one cell more than the header, and it is a leading row name."""
    if any(len(row) != len(names) + 1 for row in rows) or not any(row[-1].strip() for row in rows):
        return False
    first, second = ({row[index] for row in rows if "." not in row[index]} for index in (0, 1))
    # If the header starts with an identifier, the first column already has a name.
    has_name = is_named_identifier(names[0], len(first)) and len(second) < len(rows)
    return len(first) == len(rows) and not has_name


def _build_schema(width: int) -> dict[str, pl.DataType]:
    return {str(index): pl.String() for index in range(width)}


def _parse_regular(body: str, separator: str, width: int) -> pl.DataFrame | None:
    """Parse quickly with Polars. Return None if a line is ragged or has a quoted separator."""
    line_count = body.count("\n")
    if not line_count or body.count(separator) != line_count * (width - 1):
        return None
    if f'{separator} "' in body:
        return None
    try:
        buffer, schema = io.BytesIO(body.encode()), _build_schema(width)
        cells = pl.read_csv(buffer, has_header=False, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    return cells if cells.height == line_count else None


def _parse_irregular(
    body: str, separator: str, names: list[str], line_offset: int
) -> tuple[pl.DataFrame, int]:
    """Parse record by record. Return the cells and the number of short rows that were padded."""
    width, named_width = len(names), max(number for number, name in enumerate(names, 1) if name)
    records = _iter_records(body, separator, line_offset)
    frames, short_count = [], 0
    while batch := list(islice(records, _BATCH_CELLS // width + 1)):
        for line, row in batch:
            if len(row) == width:
                continue
            if "".join(row[width:]).strip():
                raise InputError(
                    f"line {line} has {len(row)} cells, but the header has {width}. Quote the "
                    f"cells that contain {separator!r}, or name every column."
                )
            short_count += 1 < len(row) < named_width and any(row) and row[0][:2] != "# "
            row[:] = (row + [""] * width)[:width]
        columns = zip(*(row for _, row in batch), strict=True)
        frames.append(pl.DataFrame(list(columns), schema=_build_schema(width), orient="col"))
    return pl.concat(frames), short_count
