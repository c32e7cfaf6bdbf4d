"""Reader for Excel and OpenDocument workbooks."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from orion_core.base.constants import MAX_COLUMNS, MIN_ROWS
from orion_core.base.declarations import SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.base.names import fold_name, format_names, suggest_name
from orion_core.site.tables.numeric_parser import format_clock_text
from orion_core.site.tables.sources.layout import PREVIEW_ROWS, extract_table, find_header
from orion_core.site.tables.sources.raw import RawTable, Selector, import_optional, summarize_error

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# fastexcel returns a time without a date as a timestamp shortly after Excel's epoch.
_EPOCH = datetime(1899, 12, 31)
_NEAR_EPOCH = r"^(1899-12-31|1900-\d\d-\d\d) \d\d:"


def read_excel(path: Path, declared: SiteDeclarations, select: Selector) -> RawTable:
    fastexcel = import_optional("fastexcel", "excel")
    try:
        workbook = fastexcel.read_excel(path)
        name = _select_sheet(workbook, declared.sheet)
        text, numbers = (
            pl.DataFrame(workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype))
            for dtype in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        raise InputError(
            f"{path} cannot be read as a workbook: {summarize_error(error)}. Save it again, "
            "without a password."
        ) from None
    preview = text.head(PREVIEW_ROWS + (declared.header_row or 0)).fill_null("").rows()
    header = find_header(preview, declared.header_row)
    cells = pl.DataFrame(map(_restore_precision, text, numbers, strict=True))
    body = pl.DataFrame(map(_restore_clock_text, cells.slice(header.data_start)))
    return extract_table(header, body, declared, select)


def _restore_clock_text(text: pl.Series) -> pl.Series:
    is_time = text.str.contains(_NEAR_EPOCH).fill_null(False)
    if 2 * is_time.sum() <= text.count():
        return text
    elapsed = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False) - _EPOCH
    return format_clock_text(elapsed.dt.total_seconds()).zip_with(is_time, text).alias(text.name)


def _restore_precision(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Reformat from `numbers` the cells that fastexcel rounded when it converted them to text."""
    is_rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(is_rounded, text).alias(text.name)


def _select_sheet(workbook: Any, declared: str | None) -> str:
    """Return the declared sheet, or the only data sheet. Raises InputError if there are several."""
    names: list[str] = workbook.sheet_names
    if declared is not None:
        for name in names:
            if fold_name(name) == fold_name(declared):
                return name
        raise InputError(f"the workbook has no sheet {declared!r}. {suggest_name(declared, names)}")
    if len(names) == 1:
        return names[0]
    sheets = [workbook.load_sheet(name, header_row=None, dtypes="string") for name in names]
    sheets = [sheet for sheet in sheets if sheet.visible == "visible"] or sheets
    tables = {s.name: pl.DataFrame(s) for s in sheets if s.height > MIN_ROWS and s.width > 1}
    names = [name for name in tables if not _is_codebook(name, tables)]
    names = [name for name in names if _has_variables(tables[name])] or names
    if len(names) > 1:
        raise InputError(f"the sheets {format_names(names)} all have data. Declare one as `sheet`.")
    return names[0] if names else str(max(sheets, key=lambda s: s.height * s.width).name)


def _has_variables(cells: pl.DataFrame) -> bool:
    """Return whether a sheet has a numeric column or several categorical ones, unlike notes."""
    categorical_count = sum(4 * column.n_unique() < column.count() for column in cells)
    return categorical_count > 1 or any(
        2 * column.cast(pl.Float64, strict=False).count() > len(column) for column in cells
    )


def _is_codebook(name: str, tables: Mapping[str, pl.DataFrame]) -> bool:
    """Return whether a column of sheet `name` lists the header of another sheet."""
    headers = [
        {cell for cell in row if cell and cell[0].isalpha()}
        for other, cells in tables.items()
        if other != name
        for row in cells.head(MIN_ROWS).rows()
    ]
    columns = [column.drop_nulls() for column in tables[name].head(MAX_COLUMNS)]
    name_sets = [set(column) for column in columns if column.is_unique().all()]
    return any(len(row & names) > max(2, len(row) / 2) for row in headers for names in name_sets)
