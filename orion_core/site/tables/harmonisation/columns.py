"""The conversion of one column: recode, parse, convert units, and check against the dictionary."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from orion_core.base.labels import find_level_index, map_yes_no, parse_numbers, parse_yes_no
from orion_core.base.study import VariableDefinition
from orion_core.site.tables.cell_text import is_missing_marker, normalize_label
from orion_core.site.tables.harmonisation.dates import DateParser
from orion_core.site.tables.harmonisation.operators import format_label
from orion_core.site.tables.numeric_parser import NumericParser

# Without rounding, 100.4 °F would be 38.00000000000001 °C, and so above 38.
_DECIMALS = 9  # At the scale of the source's unit.
# Up to this many codes, one comparison for each is faster than hashing every cell.
_MAX_COMPARISONS = 6
_DECIMAL_COMMA = re.compile(r"^\s*([-+]?\d+),(\d{1,2}|\d{4,})\s*$")


class CheckedValues(NamedTuple):
    """`is_invalid` marks the values that are null because they are outside the dictionary."""

    values: pl.Series
    is_invalid: pl.Series

    def select_rows(self, indices: pl.Series) -> CheckedValues:
        return CheckedValues(self.values.gather(indices), self.is_invalid.gather(indices))


@dataclass(frozen=True)
class ColumnConverter:
    """Converts a source column's cells to values that expressions can use.

    `recode` is keyed by `match_label`. Without a `parser`, the values are labels, or truth values
    if `is_yes_no`.
    """

    missing: tuple[str, ...] = ()
    recode: Mapping[str, str | None] = field(default_factory=dict)
    variable: VariableDefinition = field(default_factory=VariableDefinition)
    parser: NumericParser | DateParser | None = None
    is_yes_no: bool = False
    is_empty: bool = False  # A column without values has no type, and so suits every operator.
    factor: float = 1
    offset: float = 0

    def convert_cells(self, cells: pl.Series) -> CheckedValues:
        if self.is_empty:
            return check_dictionary(pl.repeat(None, len(cells), eager=True), self.variable)
        if cells.dtype.is_temporal() or (self._keeps_numbers(cells) and not self.variable.levels):
            return self._convert_recoded(self.recode_cells(cells))
        distinct, indices = _factorize_cells(cells)
        return self._convert_recoded(self._recode_text(distinct)).select_rows(indices)

    def recode_cells(self, cells: pl.Series) -> pl.Series:
        """Apply `recode`, and set the remaining missing-value codes to null."""
        if cells.dtype.is_temporal() and cells.dtype != pl.Duration:
            if not self.missing:
                return cells
            return cells.set(cells.dt.strftime("%F").is_in(self.missing).fill_null(False), None)
        if not self._keeps_numbers(cells):
            distinct, indices = _factorize_cells(cells)
            return self._recode_text(distinct).gather(indices)
        numbers = _parse_numbers(NumericParser(), cells)
        codes = dict.fromkeys(map(match_label, self.missing)) | dict(self.recode)
        pairs = {old: new for old, new in codes.items() if not old or parse_numbers([old])}
        if not pairs:
            return numbers
        old_codes, new_codes = (
            pl.Series([float(code) if code else None for code in column], dtype=pl.Float64)
            for column in (pairs, pairs.values())
        )
        if len(pairs) > _MAX_COMPARISONS:
            return numbers.replace(old_codes, new_codes)
        recoded = numbers
        for index, old in enumerate(old_codes):
            recoded = new_codes[index : index + 1].zip_with(numbers.eq_missing(old), recoded)
        return recoded

    def _keeps_numbers(self, cells: pl.Series) -> bool:
        is_numeric = cells.dtype.is_numeric() or cells.dtype == pl.Duration
        return is_numeric and parse_numbers(filter(None, self.recode.values())) is not None

    def _recode_text(self, distinct: pl.Series) -> pl.Series:
        missing = set(map(match_label, self.missing))
        levels = set(map(match_label, self.variable.levels))

        def recode_cell(cell: str | None) -> str | None:
            if (label := match_label(cell or "")) in self.recode:
                return self.recode[label]
            is_missing = label in missing or (is_missing_marker(label) and label not in levels)
            return None if cell is None or is_missing else cell.strip()

        if distinct.dtype.is_float():
            distinct = distinct.fill_nan(None)
        return pl.Series(map(recode_cell, distinct.cast(pl.String)), dtype=pl.String)

    def _convert_recoded(self, cells: pl.Series) -> CheckedValues:
        if isinstance(self.parser, DateParser):
            values = self.parser.parse_series(cells)
        elif self.parser:
            values = _parse_numbers(self.parser, cells)
            if (self.factor, self.offset) != (1, 0):
                decimals = max(_DECIMALS - math.floor(math.log10(abs(self.factor))), 0)
                values = (values * self.factor + self.offset).round(decimals)
        elif self.is_yes_no:
            answers = (cell and parse_yes_no(match_label(cell)) for cell in cells)
            values = pl.Series(answers, dtype=pl.String) == "yes"
        else:
            values = pl.Series((cell and format_label(cell) for cell in cells), dtype=pl.String)
        values = check_dictionary(values, self.variable).values
        return CheckedValues(values, cells.is_not_null() & values.is_null())


def check_dictionary(values: pl.Series, variable: VariableDefinition) -> CheckedValues:
    """Set values outside the variable's range or levels to null.

    Levels that are all numbers give numbers, and a pair such as no and yes gives truth values.
    """
    if variable.levels and values.dtype != pl.Null:
        distinct, indices = _factorize_cells(values)
        return _match_levels(distinct, variable.levels).select_rows(indices)
    low, high = variable.range or (None, None)
    is_invalid = pl.repeat(False, len(values), eager=True)
    if variable.range and values.dtype == pl.Float64:
        bounds = float("-inf") if low is None else low, float("inf") if high is None else high
        is_invalid = ~values.is_between(*bounds).fill_null(True)
    return CheckedValues(values.set(is_invalid, None) if is_invalid.any() else values, is_invalid)


def match_label(cell: str) -> str:
    """Return the key by which a cell matches a code or a level: 1, 1.0 and 1,0 are equal."""
    return normalize_label(_DECIMAL_COMMA.sub(r"\1.\2", cell))


def _match_levels(distinct: pl.Series, levels: tuple[str, ...]) -> CheckedValues:
    labels = list(map(normalize_label, levels))
    outputs: list[float] | list[bool] | list[str] | None = parse_numbers(labels)
    if outputs is None:
        answers = map_yes_no(set(labels)) if len(labels) == 2 else None
        outputs = [answers[x] == "yes" for x in labels] if answers else [*map(format_label, levels)]

    def find_index(cell: str) -> int | None:
        label = normalize_label(cell)
        return find_level_index(label if label in labels else match_label(cell), labels)

    indices = [None if cell is None else find_index(cell) for cell in distinct.cast(pl.String)]
    values = pl.Series(outputs).gather(pl.Series(indices, dtype=pl.UInt32))
    return CheckedValues(values, distinct.is_not_null() & values.is_null())


def _parse_numbers(parser: NumericParser, cells: pl.Series) -> pl.Series:
    """Return finite numbers, and null for any other cell."""
    is_parsed = cells.dtype in (pl.Float64, pl.Int64) and not parser.missing
    numbers = cells.cast(pl.Float64) if is_parsed else pl.Series(parser.parse_series(cells))
    if math.isfinite(numbers.sum()):
        return numbers.cast(pl.Float64)
    return numbers.set(~numbers.is_finite().fill_null(True), None).cast(pl.Float64)


def _factorize_cells(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the distinct cells, and each cell's index among them."""
    distinct = cells.head(1000).unique()
    if len(distinct) <= _MAX_COMPARISONS:
        numbers = np.zeros(len(cells), np.uint8)  # From 1, and 0 for a cell not yet seen.
        for index in range(len(distinct)):
            numbers += cells.eq_missing(distinct[index : index + 1]).to_numpy() * np.uint8(
                index + 1
            )
        if numbers.all():
            return distinct, pl.Series(numbers - 1, dtype=pl.UInt32)
    distinct = cells.unique()
    positions = pl.int_range(len(distinct), dtype=pl.UInt32, eager=True)
    return distinct, cells.replace_strict(distinct, positions, return_dtype=pl.UInt32)
