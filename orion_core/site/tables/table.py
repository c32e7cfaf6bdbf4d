"""A site's parsed table: typed numeric columns, in partitions that load independently."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.base.labels import find_level_index, format_number_label, parse_numbers
from orion_core.base.names import fold_name
from orion_core.messages.describe import MAX_DISCRETE_VALUES, ColumnKind
from orion_core.messages.findings import Finding


@dataclass(frozen=True)
class Column:
    """Metadata of one column. The values of a non-numeric column are indices into `levels`."""

    name: str
    kind: ColumnKind
    observed_count: int
    levels: tuple[str, ...] = ()
    is_censored: bool = False  # If true, `split_censored` decodes the values.


@dataclass(frozen=True)
class RecordedColumn(Column):
    """A column of a `RecordedTable`. `levels` has every label that occurs or is a declared grade.

    An undeclared `kind` describes only this site's rows: numbers with one or two distinct values
    are BINARY. `to_numbers` and `to_level_indices` give values that mean the same at every site.
    """

    is_declared: bool = False  # Whether the user declared the type.
    is_ordered: bool = False  # Whether the order of `levels` is declared, even if there are two.
    unit: str = ""  # The declared unit, or else the one that the cells state.
    invalid_count: int = 0  # Cells outside the dictionary, unreadable or infinite. They are NaN.
    # Cells inferred to be sentinels or in a second unit. They are NaN, unless they look imputed.
    guessed_count: int = 0
    guessed_sentinels: tuple[str, ...] = ()  # The inferred sentinels among those.
    varying_count: int = 0  # Patients whose rows differ in it, merged without `index_row`.
    # Whether it identifies many groups of rows, such as wards. Its labels must not leave the site.
    is_grouping: bool = False

    def to_numbers(self, values: Floats) -> Floats | None:
        """Return this column's `values` as the recorded numbers, or None if it has text labels."""
        if self.kind is ColumnKind.NUMERIC:
            return values
        numbers = parse_numbers(self.levels)
        return None if numbers is None else map_levels(values, numbers)

    def to_level_indices(self, values: Floats, levels: Sequence[str]) -> Floats:
        """Return the index in the canonical `levels` of each value: -1 if absent, NaN if missing.

        Numbers match by their label, and synonyms of yes and no match each other.
        """
        labels = self.levels
        if self.kind is ColumnKind.NUMERIC:
            distinct = np.unique(values[~np.isnan(values)])
            labels = tuple(map(format_number_label, distinct))
            values = np.where(np.isnan(values), np.nan, distinct.searchsorted(values))
        indices = [find_level_index(label, levels) for label in labels]
        return map_levels(values, [-1 if index is None else index for index in indices])


def map_levels(indices: Floats, outputs: Sequence[float]) -> Floats:
    """Return `outputs[index]` for each of the level `indices`, and NaN where it is NaN."""
    return np.asarray(np.array([*outputs, np.nan]).take(np.fmin(indices, len(outputs)).astype(int)))


class TablePartition(Protocol):
    """A picklable block of rows that fits in memory and returns the same values on every read."""

    @property
    def row_count(self) -> int: ...

    def read_columns(self, names: Sequence[str]) -> Floats:
        """Return a new C-ordered (columns, rows) array of finite values, with NaN if missing."""


@dataclass(frozen=True)
class PartitionedColumns[ColumnT: Column]:
    """Columns sorted by name, and their rows."""

    columns: tuple[ColumnT, ...]
    partitions: tuple[TablePartition, ...]

    @property
    def row_count(self) -> int:
        return sum(partition.row_count for partition in self.partitions)

    @cached_property
    def column_indices(self) -> dict[str, int]:
        return {column.name: index for index, column in enumerate(self.columns)}

    def find_column(self, name: str) -> ColumnT | None:
        """Return the column called `name`, ignoring case and spacing."""
        return self._columns_by_folded_name.get(fold_name(name))

    @cached_property
    def _columns_by_folded_name(self) -> dict[str, ColumnT]:
        return {fold_name(column.name): column for column in self.columns}

    def read_columns(self, names: Sequence[str]) -> Floats:
        """Return whole columns, as (columns, rows). Iterate over `partitions` to stream them."""
        return np.hstack([partition.read_columns(names) for partition in self.partitions])


@dataclass(frozen=True)
class RecordedTable(PartitionedColumns[RecordedColumn]):
    """The rows of a `Table`, in the same partitions and order, with the values as recorded.

    It has every column with a value, except identifiers, dates and free text: constant ones too,
    and each event apart from its follow-up time. No level is merged, and no outlier or skipped
    question is replaced. A checkbox's blank is no, and merged dummies are an additional column.
    """

    # The allowlisted columns that tell one patient's rows apart, if rows were merged.
    row_keys: tuple[str, ...] = ()

    def count_labels(self, column: RecordedColumn) -> dict[str, int] | None:
        """Return the rows per label. None for numbers with over MAX_DISCRETE_VALUES values."""
        counts: dict[str, int] = {}
        is_numeric = column.kind is ColumnKind.NUMERIC
        for partition in self.partitions:
            [values] = partition.read_columns([column.name])
            distinct, sizes = np.unique(values[~np.isnan(values)], return_counts=True)
            for value, size in zip(distinct.tolist(), sizes.tolist(), strict=True):
                label = format_number_label(value) if is_numeric else column.levels[int(value)]
                counts[label] = counts.get(label, 0) + size
                if is_numeric and len(counts) > MAX_DISCRETE_VALUES:
                    return None
        return counts


@dataclass(frozen=True, eq=False)
class Cohort:
    """What a study selected. Patients are counted in the source, after each step, and last."""

    remaining_counts: tuple[int, ...]
    unknown_counts: tuple[int, ...]  # Those whom each step excluded for lack of a value.
    is_included: Bools  # By source row.
    patient_ids: Ints | None  # By source row. None if each row is a patient.


@dataclass(frozen=True)
class Table(PartitionedColumns[Column]):
    """The columns that a site can model alone. `findings` explains each excluded column."""

    site: str
    recorded: RecordedTable
    findings: tuple[Finding, ...] = ()
    # The remaining fields never leave the site. The columns that rows were grouped by:
    patient_key: tuple[str, ...] = ()
    # The input columns of each column that the reader constructed.
    source_columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    cohort: Cohort | None = None  # Set under a study.
    # The events that `partitions` hold as censored variables, even if too rare to be in `columns`.
    censored_names: tuple[str, ...] = ()
