"""A table prepared for fitting: imputed, in its original units, and independent of row order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.messages.limits import MAX_SAMPLE_ROWS
from orion_core.site.preparation.imputation import HotDeckImputer
from orion_core.site.preparation.isolation import impute_isolated_rows
from orion_core.site.preparation.shuffle import compute_shuffled_ranks
from orion_core.site.tables.table import Table, TablePartition


@dataclass(frozen=True)
class RowBlock:
    values: Floats  # (columns, rows)
    observed: Bools  # False where the value is imputed


@dataclass(frozen=True)
class PreparedPartition:
    """Everything that another thread or machine needs to load one partition."""

    partition: TablePartition
    column_names: Sequence[str]
    ranks: Ints  # of its rows in the shuffled table
    imputer: HotDeckImputer

    def load_rows(self) -> RowBlock:
        values = self.partition.read_columns(self.column_names)
        observed = ~np.isnan(values)
        self.imputer.impute_rows(values, observed, self.ranks)
        return RowBlock(values, observed)


class PreparedTable:
    """`sample` holds the first rows in shuffled order, so any prefix of it is a random sample.

    With a `min_count`, as under disclosure control, the sample's isolated rows are imputed too, and
    a column that has fewer missing values than that counts as complete.
    """

    def __init__(self, table: Table, min_count: int = 0) -> None:
        self.min_count = min_count
        self.table, self.exceeds_sample = table, table.row_count > MAX_SAMPLE_ROWS
        names, ends = list(table.column_indices), np.cumsum([p.row_count for p in table.partitions])
        split_ranks = np.split(compute_shuffled_ranks(table), ends[:-1])
        pairs = list(zip(table.partitions, split_ranks, strict=True))
        sample = np.empty((len(names), min(table.row_count, MAX_SAMPLE_ROWS)))
        for partition, ranks in pairs:
            sampled = np.flatnonzero(ranks < MAX_SAMPLE_ROWS)
            sample[:, ranks[sampled]] = partition.read_columns(names)[:, sampled]
        self.sample = RowBlock(sample, ~np.isnan(sample))
        imputer = HotDeckImputer(table, sample, min_count)
        self.partitions = [PreparedPartition(p, names, ranks, imputer) for p, ranks in pairs]
        if min_count:
            impute_isolated_rows(table.columns, sample, min_count)
            self._hide_few_missing_values()

    def _hide_few_missing_values(self) -> None:
        columns, row_count = list(self.table.columns), self.table.row_count
        for index, column in enumerate(columns):
            if row_count - column.observed_count < self.min_count:
                columns[index] = replace(column, observed_count=row_count)
                self.sample.observed[index] = True
        self.table = replace(self.table, columns=tuple(columns))
