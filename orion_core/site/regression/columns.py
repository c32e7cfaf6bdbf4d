"""The recorded columns of a site, as numbers or level indices that mean the same at every site."""

from collections.abc import Mapping
from functools import cache, cached_property

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.base.errors import InputError
from orion_core.base.labels import find_level_index
from orion_core.base.names import fold_name
from orion_core.messages.design import ColumnValues
from orion_core.site.tables.fingerprint import hash_rows
from orion_core.site.tables.table import RecordedTable


class SiteColumns:
    """Reads each column once. A column that the site lacks is missing in every row."""

    def __init__(self, table: RecordedTable) -> None:
        self.table, self.row_count = table, table.row_count
        self.get_values = cache(self._read_values)
        self._get_level_indices = cache(self._match_levels)

    @cached_property
    def row_order(self) -> Ints:
        """The rows' indices, sorted by a hash of their values."""
        names = [column.name for column in self.table.columns]
        hashes = [hash_rows(partition.read_columns(names)) for partition in self.table.partitions]
        return np.argsort(np.concatenate(hashes))

    def has_columns(self, columns: tuple[str, ...]) -> bool:
        return all(map(self.table.find_column, columns))

    def _read_values(self, column: str) -> Floats:
        if not (recorded := self.table.find_column(column)):
            return np.full(self.row_count, np.nan)
        return np.asarray(self.table.read_columns([recorded.name])[0])

    def find_complete_rows(self, columns: tuple[str, ...]) -> Bools:
        is_complete = np.ones(self.row_count, bool)
        for column in columns:
            is_complete &= ~np.isnan(self.get_values(column))
        return is_complete

    def get_numbers(self, column: str) -> Floats:
        recorded, values = self.table.find_column(column), self.get_values(column)
        numbers = recorded.to_numbers(values) if recorded else values
        if numbers is None:
            raise InputError(f"Column {column!r} has text labels, but the model needs numbers.")
        return numbers

    def get_level_indices(self, column: str, levels: tuple[str, ...]) -> Floats:
        return self._get_level_indices(column, levels)

    def _match_levels(self, column: str, levels: tuple[str, ...]) -> Floats:
        recorded, values = self.table.find_column(column), self.get_values(column)
        return recorded.to_level_indices(values, levels) if recorded else values


class RowSelection:
    """Some rows of `columns`. `overrides` sets a column to one label or number in all of them."""

    def __init__(
        self, columns: ColumnValues, is_selected: Bools, overrides: Mapping[str, str | float] = {}
    ) -> None:
        self._columns, self.row_count = columns, int(is_selected.sum())
        self._rows = slice(None) if self.row_count == len(is_selected) else is_selected
        self._overrides = {fold_name(column): value for column, value in overrides.items()}

    def get_numbers(self, column: str) -> Floats:
        if (value := self._overrides.get(fold_name(column))) is not None:
            return np.full(self.row_count, float(value))
        return self._columns.get_numbers(column)[self._rows]

    def get_level_indices(self, column: str, levels: tuple[str, ...]) -> Floats:
        if (value := self._overrides.get(fold_name(column))) is not None:
            index = find_level_index(str(value), levels)
            return np.full(self.row_count, -1.0 if index is None else float(index))
        return self._columns.get_level_indices(column, levels)[self._rows]
