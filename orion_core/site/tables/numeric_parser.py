"""Parsing of formatted numbers and durations: 1.234,5, 1 234.5, (3), <0.5, 70 kg, 36:15:00."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from orion_core.site.tables.cell_text import get_missing_markers, is_missing_marker

_NUMBER = (
    r"^(?<bound>[<>]=?|[≤≥])? ?(?<open>\()?(?<sign>[-+])?(?:[$€£¥] ?)?(?<inner_sign>-)?"
    r"(?<digits>[0-9](?:[0-9.,' ]*[0-9.])?|[.,][0-9]+)(?<exponent>[eE][-+]?[0-9]+)?"
    r"(?<close>\))?(?<tail>[-+])? ?"
    r"(?<unit>[a-zA-Zμ%°$€£/][a-zA-Zμ%°/. ]{0,11}[23]?)?$"
)
_DURATION = (
    r"^(?:(?<days>[0-9]+) days?,? ?)?"
    r"(?:(?<hours>[0-9]+):(?<minutes>[0-5][0-9])(?::(?<seconds>[0-5][0-9](?:\.[0-9]+)?))?)?$"
)
# A number whose decimal mark cannot be a thousands separator.
_CLEAR_DECIMAL = re.compile(r"(?![-+]?[1-9]\d{0,2}[.,]\d{3}$)[-+]?\d*([.,])\d+([eE][-+]?\d+)?")
_POSSIBLE_MULTI_SELECT = re.compile(r"\d\d?(,\d\d?)?")
DIAGNOSIS_CODE = r"^(0[0-9]{2}\.?[0-9]+|[A-Z][0-9]{2}[0-9.]*)$"  # 0389, 038.9, V3000, E88.9
_DIGIT = re.compile(r"\d")
_PREVIEW_CELLS = 24
_SECONDS_PER_DAY = 86_400


def _build_value_expression(decimal: str, thousands: str) -> pl.Expr:
    """Return an expression for the value under these separators, or null if it is malformed."""
    integer_part = rf"[0-9]*|[1-9][0-9]{{0,2}}([{thousands}' ][0-9]{{3}})+"
    digits = pl.col("digits")
    mantissa = digits.str.replace_all(f"[{thousands}' ]", "").str.replace(",", ".", literal=True)
    magnitude = (mantissa + pl.col("exponent").fill_null("")).cast(pl.Float64, strict=False)
    is_negative = pl.any_horizontal(
        pl.col("sign", "inner_sign", "tail").eq_missing("-"), pl.col("open").is_not_null()
    )
    return pl.when(
        digits.str.contains(rf"^({integer_part})([{decimal}][0-9]*)?$"),
        pl.col("open").is_null() == pl.col("close").is_null(),
    ).then(pl.when(is_negative).then(-magnitude).otherwise(magnitude))


def extract_numbers(text: pl.Series) -> pl.DataFrame:
    """Return each cell's value under a decimal `point` and `comma`, its `unit` and `is_bound`."""
    groups, fields = _build_extraction_expressions()
    frame = text.to_frame("text").lazy()
    return frame.with_columns(groups).unnest("groups").select(fields).collect()


@cache  # On a low-cardinality column, building the expressions costs more than running them.
def _build_extraction_expressions() -> tuple[pl.Expr, list[pl.Expr]]:
    cell = pl.col("text").str.normalize("NFKC").str.strip_chars()
    cell = cell.str.replace_many({"−": "-", "–": "-", "’": "'"})
    infinity = pl.col("text").str.replace("∞", "inf").cast(pl.Float64, strict=False)
    infinity = pl.when(infinity.is_infinite()).then(infinity)
    return cell.str.extract_groups(_NUMBER).alias("groups"), [
        pl.coalesce(_build_value_expression(".", ","), infinity).alias("point"),
        pl.coalesce(_build_value_expression(",", "."), infinity).alias("comma"),
        pl.col("unit").str.to_lowercase().fill_null(""),
        (pl.col("bound").is_not_null() | pl.col("tail").eq_missing("+")).alias("is_bound"),
    ]


def try_cast_numbers(text: pl.Series, decimal: str | None) -> tuple[pl.Series, str]:
    """Return the numbers and their decimal mark if both are unambiguous, or else `(text, "")`.

    This fast path gives the same result as `extract_numbers`, which is far slower.
    """
    preview = (text.drop_nulls() if text.has_nulls() else text).slice(0, _PREVIEW_CELLS).to_list()
    marks = {match[1] for cell in preview if (match := _CLEAR_DECIMAL.fullmatch(cell))}
    if len(marks) > 1 or (decimal and marks - {decimal}):
        return text, ""
    mark = "".join(marks)
    if mark == "," and all(map(_POSSIBLE_MULTI_SELECT.fullmatch, preview)):
        return text, ""
    if not (any(map(_DIGIT.search, preview)) or all(map(is_missing_marker, preview))):
        return text, ""
    if not mark and any(len(c) > 3 for c in preview) and text.str.contains(DIAGNOSIS_CODE).any():
        return text, ""
    normalized = _swap_separators(text) if mark == "," else text
    numbers = normalized.cast(pl.Float64 if mark else pl.Int64, strict=False)
    if numbers.count() == text.count() or (
        numbers.count()
        and all(map(is_missing_marker, text.filter(numbers.is_null()).drop_nulls().unique()))
    ):
        return numbers, mark
    return text, ""


def _swap_separators(text: pl.Series) -> pl.Series:
    return text.str.replace_many({",": ".", ".": ","})


def mask_missing_markers(text: pl.Series, declared_missing: tuple[str, ...]) -> pl.Series:
    """Strip each cell, and set the built-in and declared missing-value markers to null."""
    text = text.str.strip_chars()
    is_missing = text.str.to_lowercase().is_in(list(get_missing_markers(declared_missing)))
    return text.set(is_missing.fill_null(False), None)


def parse_durations(text: pl.Series) -> pl.Series:
    """Convert cells such as 1:30, 36:15:00 or 3 days 04:00:00 to days, and others to null."""
    fields = text.str.extract_groups(_DURATION).struct.unnest().cast(pl.Float64)
    days = fields.select(pl.col("days"), pl.col("hours") / 24, pl.col("minutes") / 1440)
    total = days.sum_horizontal() + fields["seconds"].fill_null(0) / _SECONDS_PER_DAY
    return total.set(fields["days"].is_null() & fields["hours"].is_null(), None)


def format_clock_text(seconds: pl.Series) -> pl.Series:
    """Format seconds as H:MM:SS, so that type inference treats them as it would in a text file."""
    total = seconds.round().cast(pl.Int64, strict=False)
    mm, ss = ((field % 60).cast(pl.String).str.zfill(2) for field in (total // 60, total))
    return (total // 3600).cast(pl.String) + ":" + mm + ":" + ss


@dataclass(frozen=True)
class NumericParser:
    """Converts a column to floats. A cell with a unit other than `unit` is missing."""

    missing: tuple[str, ...] = ()
    has_decimal_comma: bool = False
    unit: str = ""
    is_duration: bool = False

    def parse_series(self, series: pl.Series) -> NDArray[np.floating]:
        if not self.missing and isinstance(series.dtype, pl.Float64):
            return series.to_numpy()
        if isinstance(series.dtype, pl.Duration):
            series = series.dt.total_milliseconds() / (1000 * _SECONDS_PER_DAY)
        elif not (series.dtype.is_numeric() or series.dtype == pl.Boolean):
            series = self._parse_text(series.cast(pl.String))
        if series.dtype not in (pl.Float64, pl.Float32):
            series = series.cast(pl.Float64)
        values = series.to_numpy()
        if self.missing:
            missing = pl.Series(self.missing).str.replace(",", ".").cast(series.dtype, strict=False)
            values = np.where(np.isin(values, missing.to_numpy()), np.nan, values)
        return values

    def _parse_text(self, text: pl.Series) -> pl.Series:
        text = mask_missing_markers(text, self.missing)
        if self.is_duration:
            return parse_durations(text)
        normalized = _swap_separators(text) if self.has_decimal_comma else text
        values = normalized.cast(pl.Float64, strict=False)
        failed_rows = (values.is_null() & text.is_not_null()).arg_true()
        if failed_rows.is_empty():
            return values
        marks = ("comma", "point") if self.has_decimal_comma else ("point", "comma")
        value = pl.when(pl.col("unit").is_in(["", self.unit])).then(pl.coalesce(marks))
        extracted = extract_numbers(text.gather(failed_rows)).select(value)
        return values.scatter(failed_rows, extracted.to_series())
