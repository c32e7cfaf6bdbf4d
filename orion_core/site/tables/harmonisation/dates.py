"""Parsing of dates in the forms that exports have. A time zone is dropped, keeping clock time."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import polars as pl

from orion_core.site.tables import name_patterns
from orion_core.site.tables.harmonisation.operators import DATETIME

# For dates stored as numbers: the origin, and the microseconds in one unit.
_EPOCHS = {
    "unix": (datetime(1970, 1, 1), 10**6),
    "unix_ms": (datetime(1970, 1, 1), 10**3),
    "excel": (datetime(1899, 12, 30), 86_400 * 10**6),
    "sas": (datetime(1960, 1, 1), 86_400 * 10**6),
    "julian": (datetime(2000, 1, 1, 12), 86_400 * 10**6),
}
_JULIAN_DAY_OF_ORIGIN = 2_451_545
_CLOCK = (
    r"(?i)^(?<date>.*?)(?:(?:,? +|T|:)(?<hour>\d\d?):(?<minute>\d\d)"
    r"(?::(?<second>\d\d(?:\.\d+)?)(?::\d+)?)? ?(?<half>[ap])?m? ?(?:Z|UTC|[-+]\d\d:?(?:\d\d)?)?)?$"
)
_UNAMBIGUOUS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d%b%Y", "%d-%b-%Y"),
    *("%d %B %Y", "%B %d %Y", "%B %d, %Y", "%d.%m.%y", "%d%b%y", "%d-%b-%y"),
)
_DAY_FIRST = ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y")
_MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y")
# Databases write an unknown date as 1900-01-01 or earlier, or as 9999-12-31.
_EARLIEST, _LATEST = datetime(1900, 1, 2), datetime(2300, 1, 1)


class AmbiguousDateError(Exception):
    """The values do not show whether the day or the month comes first."""


@dataclass(frozen=True)
class DateParser:
    """`formats` holds strftime formats to try in order, or the name of an epoch."""

    formats: tuple[str, ...] = ()

    @classmethod
    def from_chunks(cls, name: str, chunks: Iterable[pl.Series]) -> Self | None:
        """Return the parser of a column that mostly holds dates. Raises AmbiguousDateError."""
        days: set[str] = set()
        for cells in chunks:
            if (cells := cells.drop_nulls()).is_empty():
                continue
            if cells.dtype.is_numeric():
                return cls((form,)) if (form := _infer_number_format(name, cells)) else None
            preview = cells.head(200)
            if not days and not any(cls(order).parse_series(preview).count() for order in _ORDERS):
                return None
            days.update(_split_clock(cells.unique())["date"].drop_nulls().unique())
        text = pl.Series(sorted(days), dtype=pl.String)
        day_first, month_first = (_parse_formats(text, order) for order in _ORDERS)
        if 2 * max(day_first.count(), month_first.count()) <= len(text):
            return None
        needs_day_first = (day_first.is_not_null() & month_first.is_null()).any()
        needs_month_first = (month_first.is_not_null() & day_first.is_null()).any()
        if needs_day_first == needs_month_first and not day_first.equals(month_first):
            raise AmbiguousDateError
        return cls(_ORDERS[bool(needs_month_first)])

    def parse_series(self, cells: pl.Series) -> pl.Series:
        """Return the dates, with null for a cell that is not a date or is a placeholder."""
        if not cells.count():
            return pl.repeat(None, len(cells), dtype=DATETIME, eager=True)
        if cells.dtype.is_temporal():
            is_zoned = isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone
            dates = (cells.dt.replace_time_zone(None) if is_zoned else cells).cast(DATETIME)
        elif self.formats[0] in _EPOCHS:
            origin, unit = _EPOCHS[self.formats[0]]
            counts = cells.cast(pl.Float64, strict=False)
            counts -= _JULIAN_DAY_OF_ORIGIN if self.formats[0] == "julian" else 0
            offsets = (counts * unit).clip(-1e17, 1e17).round().cast(pl.Int64, strict=False)
            dates = offsets.cast(pl.Duration("us")) + origin
        else:
            distinct = cells.unique()
            text = distinct.cast(pl.Int64, strict=False) if cells.dtype.is_numeric() else distinct
            parsed = self._parse_text(text.cast(pl.String))
            dates = cells.replace_strict(distinct, parsed, return_dtype=DATETIME)
        return (
            dates.to_frame("date")
            .select(pl.when(pl.col("date").is_between(_EARLIEST, _LATEST)).then("date"))
            .to_series()
        )

    def _parse_text(self, text: pl.Series) -> pl.Series:
        if any(directive in self.formats[0] for directive in ("%H", "%I", "%T", "%R")):
            return _parse_formats(text, self.formats)
        fields = _split_clock(text)
        days = fields["date"].unique()
        dates = pl.col("date").replace_strict(
            days, _parse_formats(days, self.formats), return_dtype=DATETIME
        )
        hour, minute, second = (
            pl.col(field).cast(pl.Float64).fill_null(0) for field in ("hour", "minute", "second")
        )
        half = pl.col("half").str.to_lowercase()
        hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
        clock = (((hour * 60 + minute) * 60 + second) * 10**6).cast(pl.Int64)
        return fields.select(dates + pl.duration(microseconds=clock)).to_series()


_ORDERS = ((*_UNAMBIGUOUS, *_DAY_FIRST), (*_UNAMBIGUOUS, *_MONTH_FIRST))


def is_time_name(name: str) -> bool:
    """Return whether `name` suggests a point in time, as `admitted` and `birth_date` do."""
    is_event = name_patterns.contains_keyword(
        name_patterns.EVENT, name
    ) and not name_patterns.matches_name(name_patterns.VISIT_NUMBER, name)
    return is_event or name_patterns.is_date_name(name)


def _split_clock(text: pl.Series) -> pl.DataFrame:
    return text.str.extract_groups(_CLOCK).struct.unnest()


def _parse_formats(text: pl.Series, formats: Iterable[str]) -> pl.Series:
    """Parse each cell by the first format that fits. A two-digit year is in the last 100 years."""
    cell, candidates = pl.col("text").str.replace_all(" +", " "), []
    for form in formats:
        date = cell.str.to_datetime(form, time_unit="us", strict=False).dt.replace_time_zone(None)
        if "%y" in form:
            is_future = date > datetime.now(UTC).replace(tzinfo=None)
            date = pl.when(is_future).then(date.dt.offset_by("-100y")).otherwise(date)
        # %Y also accepts two digits, as a year of the first century.
        candidates.append(pl.when(date.dt.year() >= 1000).then(date))
    return text.to_frame("text").select(pl.coalesce(candidates)).to_series()


def _infer_number_format(name: str, numbers: pl.Series) -> str | None:
    """Return the format of numbers that are dates, by their magnitude and the column's name."""
    median = float(numbers.cast(pl.Float64).quantile(0.5) or 0)
    if 19_000_101 <= median <= 22_991_231:
        preview = numbers.head(200)
        is_valid = DateParser(("%Y%m%d",)).parse_series(preview).count() >= 0.9 * len(preview)
        return "%Y%m%d" if is_valid else None
    if not is_time_name(name):
        return None
    magnitudes = {"julian": (2.4e6, 2.5e6), "unix": (5e7, 4e9), "unix_ms": (5e10, 4e12)}
    return next(
        (form for form, (low, high) in magnitudes.items() if low < abs(median) < high), None
    )
