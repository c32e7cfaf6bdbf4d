"""Conversion of dates that a source stores as numbers or as ISO 8601 text."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import median

import polars as pl

from orion_core.base.errors import InputError
from orion_core.site.tables.cell_text import is_missing_marker
from orion_core.site.tables.sources.raw import build_series

DAY_SECONDS = 86_400
_UNIX_EPOCH = datetime(1970, 1, 1)
_UNIX_TIME_RANGE = (-62_135_596_800, 253_402_300_799)
_UNIX_EPOCH_JULIAN_DAY = 2_440_587.5


def convert_offsets(offsets: pl.Series, epoch: datetime, unit_seconds: float) -> pl.Series:
    """Return `epoch` plus `offsets`, to the millisecond, or null outside the years 1 to 9999."""
    start = (epoch - _UNIX_EPOCH).total_seconds()
    seconds = pl.lit(offsets).cast(pl.Float64) * unit_seconds + start
    valid = pl.when(seconds.is_between(*_UNIX_TIME_RANGE)).then((seconds * 1000).round())
    return pl.select((valid.cast(pl.Int64) * 1000).cast(pl.Datetime("us"))).to_series()


@dataclass
class DateConverter:
    """Converts the blocks of a SQL date column, in which SQLite allows text and numbers."""

    column: str
    magnitude: float = 0  # The median in the first block with numbers. It identifies their unit.

    def convert_cells(self, cells: Sequence[object]) -> pl.Series:
        """Return dates, or text if a cell is neither a date, a number, ISO 8601 nor missing."""
        if numbers := [cell for cell in cells if isinstance(cell, int | float)]:
            self.magnitude = self.magnitude or median([abs(n) for n in numbers if n] or [0])
            dates = iter(self._convert_numbers(pl.Series(numbers, dtype=pl.Float64)).to_list())
            cells = [next(dates) if isinstance(cell, int | float) else cell for cell in cells]
        return build_series([_parse_iso(cell) if isinstance(cell, str) else cell for cell in cells])

    def _convert_numbers(self, numbers: pl.Series) -> pl.Series:
        if 3e3 < self.magnitude < 33e3:  # R's days since 1970. Excel's day numbers are larger.
            return convert_offsets(numbers, _UNIX_EPOCH, DAY_SECONDS)
        if 2.3e6 < self.magnitude < 2.6e6:
            return convert_offsets(numbers - _UNIX_EPOCH_JULIAN_DAY, _UNIX_EPOCH, DAY_SECONDS)
        if 1.8e7 < self.magnitude < 2.2e7:  # YYYYMMDD
            return numbers.cast(pl.Int64, strict=False).cast(pl.String)
        for units_per_second in (1, 1e3, 1e6, 1e9):
            if not self.magnitude or 3e7 < self.magnitude / units_per_second < 3e10:
                return convert_offsets(numbers, _UNIX_EPOCH, 1 / units_per_second)
        raise InputError(
            f"the date column {self.column!r} contains numbers that are neither Unix times nor "
            "Julian days. Convert them to ISO 8601 text in a view."
        )


def _parse_iso(text: str) -> datetime | str | None:
    with suppress(ValueError, OverflowError):
        value = datetime.fromisoformat(text)
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    # MySQL stores an unknown date as 0000-00-00.
    return None if is_missing_marker(text) or text.startswith("0000-00-00") else text
