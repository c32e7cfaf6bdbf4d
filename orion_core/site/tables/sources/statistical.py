"""Reader for SAS, SPSS and Stata files, using their value labels, formats and missing values."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from orion_core.base.declarations import ColumnRule, ColumnType, SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.site.tables.cell_text import is_non_response, normalize_label
from orion_core.site.tables.numeric_parser import format_clock_text
from orion_core.site.tables.sources.dates import DAY_SECONDS, convert_offsets
from orion_core.site.tables.sources.raw import (
    RawTable,
    Selector,
    build_series,
    import_optional,
    summarize_error,
)

READER_NAMES = {
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
}
# Only the display format distinguishes a date from a number. Stata's formats start with %.
_STATA_TIME_FORMAT = re.compile(r"%-?t[cC](?:[Hh]{2}|MM|mm|SS|ss|[\W_s])+")
_TIME_FORMAT = re.compile(r"([DM]?TIME|HHMM|MMSS|HOUR|[BE]8601TM)[\d.]*", re.IGNORECASE)
_DATE_FORMAT = re.compile(
    r"(.*(DATE|YY|MDY|8601|JUL).*|(EURDF|NLDAT|NLTIM|DT|WEEK[UVW]).*|(MO|Q|WK)YR"
    r"|TIMEAMPM|YEAR|YMDHMS|TOD|NENGO|MINGUO|MONNAME|DOWNAME|QTRR?|DAY|WEEKDAY)[\d.]*",
    re.IGNORECASE,
)
# The SAS formats among them whose values are seconds instead of days.
_SAS_SECONDS_FORMAT = re.compile(r"TIME|AMPM|DT|NLDATM|NLTIM|8601(D[NXZ]|[LT])|TOD", re.IGNORECASE)
_STATA_DATE_FORMAT = re.compile(r"%-?t?([cCdwmqhy])")
_STATA_PERIOD_MONTHS = {"m": 1, "q": 3, "h": 6, "y": 12}
_SAS_EPOCH, _SPSS_EPOCH = datetime(1960, 1, 1), datetime(1582, 10, 14)  # Stata uses SAS's.


def read_statistical(path: Path, declared: SiteDeclarations, select: Selector) -> RawTable:
    pyreadstat = import_optional("pyreadstat", "stats")
    read_file = getattr(pyreadstat, READER_NAMES[path.suffix.lower()])
    options = {"encoding": declared.encoding} if declared.encoding else {}
    try:
        cells, metadata = read_file(
            str(path), output_format="dict", disable_datetime_conversion=True, **options
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} cannot be read: {summarize_error(error)}. Export it again, or declare its "
            "`encoding`."
        ) from None

    names, columns, rules = list(cells), {}, {}
    is_spss = path.suffix.lower() in (".sav", ".zsav", ".por")
    for name in (names[index] for index in select(names)):
        column, rule = build_series(list(cells[name])), declared.get_column_rule(name)
        labels = metadata.variable_value_labels.get(name) or {}
        if labels and rule.infers_sentinels and column.dtype.is_numeric():
            column = _mask_non_responses(column, labels)
        if labels and rule.type is not ColumnType.NUMERIC:
            column, levels = _apply_value_labels(column, labels, rule)
            if levels and metadata.variable_measure.get(name) == "ordinal":
                rules[name] = ColumnRule(ColumnType.ORDINAL, levels)
        if column.dtype.is_numeric():
            display_format = metadata.original_variable_types.get(name) or ""
            column = _apply_display_format(column, display_format, is_spss)
        columns[name] = column
    return replace(RawTable.from_columns(columns), implied_rules=rules)


def _apply_display_format(numbers: pl.Series, display_format: str, is_spss: bool) -> pl.Series:
    if _STATA_TIME_FORMAT.fullmatch(display_format):
        return format_clock_text(numbers / 1000)
    if _TIME_FORMAT.fullmatch(display_format):
        return format_clock_text(numbers)
    if match := _STATA_DATE_FORMAT.match(display_format):
        return _convert_stata_dates(numbers, match[1].lower())
    if not _DATE_FORMAT.fullmatch(display_format):
        return numbers
    unit_seconds = 1 if is_spss or _SAS_SECONDS_FORMAT.search(display_format) else DAY_SECONDS
    return convert_offsets(numbers, _SPSS_EPOCH if is_spss else _SAS_EPOCH, unit_seconds)


def _convert_stata_dates(numbers: pl.Series, unit: str) -> pl.Series:
    """Return the start of each period, where `unit` is the letter after %t in the format."""
    if unit in "cd":
        return convert_offsets(numbers, _SAS_EPOCH, DAY_SECONDS if unit == "d" else 1e-3)
    periods = (pl.lit(numbers) - (1960 if unit == "y" else 0)).cast(pl.Int32, strict=False)
    months = periods // 52 * 12 if unit == "w" else periods * _STATA_PERIOD_MONTHS[unit]
    start = pl.date((1960 + months // 12).clip(1, 9999), months % 12 + 1, 1)
    return pl.select(start + pl.duration(weeks=periods % 52 if unit == "w" else 0)).to_series()


def _mask_non_responses(values: pl.Series, labels: Mapping[Any, str]) -> pl.Series:
    """In a partly labelled column, mask non-responses, and labelled negatives among amounts."""
    distinct = values.drop_nulls().unique().to_list()
    if not (unlabelled := [value for value in distinct if value not in labels]):
        return values
    is_amount = min(unlabelled) >= 0
    labelled = (value for value in distinct if value in labels)
    sentinels = [v for v in labelled if is_non_response(labels[v]) or (is_amount and v < 0)]
    return values.scatter(values.is_in(sentinels).arg_true(), None) if sentinels else values


def _apply_value_labels(
    values: pl.Series, labels: Mapping[Any, str], rule: ColumnRule
) -> tuple[pl.Series, tuple[str, ...]]:
    """Return the labelled column and its levels in value order, if every value has a label."""
    missing, distinct = set(map(normalize_label, rule.missing)), values.drop_nulls().unique()
    observed = sorted(v for v in distinct if normalize_label(str(v)) not in missing and v != "")
    # If only some values are labelled, such as the ends of a scale, the column stays numeric.
    if not observed or any(value not in labels for value in observed):
        return values, ()
    levels = tuple(labels[value] for value in observed)
    return values.replace_strict(observed, levels, default=None, return_dtype=pl.String), levels
