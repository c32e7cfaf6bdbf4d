"""A study resolved against one site's table: how to compute each column, in order."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import or_

import polars as pl

from orion_core.base.expressions import Node
from orion_core.base.names import fold_name
from orion_core.base.study import VariableDefinition
from orion_core.site.tables.harmonisation.columns import (
    ColumnConverter,
    check_dictionary,
)
from orion_core.site.tables.harmonisation.operators import (
    evaluate_expression,
)
from orion_core.site.tables.sources.raw import Chunk


@dataclass(frozen=True)
class Derivation:
    expression: Node
    variable: VariableDefinition


@dataclass(frozen=True)
class ColumnPlan:
    """All keys are folded names. A derivation replaces any source column with its name."""

    source_names: Mapping[str, str]
    dtypes: Mapping[str, pl.DataType]
    converters: Mapping[str, ColumnConverter]
    derivations: Mapping[str, Derivation] = field(default_factory=dict)  # Inputs come first.

    def find_inputs(self, keys: Iterable[str]) -> set[str]:
        """Return `keys`, and all the columns from which they are derived."""
        found = set(keys)
        for key, derivation in reversed(list(self.derivations.items())):
            if key in found:
                found.update(map(fold_name, derivation.expression.columns))
        return found

    def compute_columns(
        self, chunk: Chunk | None, keys: Iterable[str]
    ) -> tuple[dict[str, pl.Series], dict[str, pl.Series]]:
        """Return the values of `keys` and their inputs, and the masks of their invalid values.

        Without a `chunk` the columns are empty, which gives their types.
        """
        needed = self.find_inputs(keys)
        shadowed = self.derivations.keys() - self.converters.keys()
        sources = sorted(needed.intersection(self.source_names) - shadowed)
        names = [self.source_names[key] for key in sources]
        loaded = chunk.load_columns(names) if chunk and names else [pl.Series([])] * len(names)
        values, invalid = {}, {}
        for key, cells in zip(sources, loaded, strict=True):
            values[key] = cells.cast(self.dtypes[key])
            if key in self.converters:
                values[key], invalid[key] = self.converters[key].convert_cells(values[key])
        for key, derivation in self.derivations.items():
            if key in needed:
                derived = evaluate_expression(derivation.expression, values)
                derived = broadcast_series(derived, chunk.row_count if chunk else 0)
                values[key], is_invalid = check_dictionary(derived, derivation.variable)
                invalid[key] = is_invalid | invalid[key] if key in invalid else is_invalid
        return values, invalid

    def find_undecided(self, values: Mapping[str, pl.Series]) -> dict[str, pl.Series]:
        """Return, for each derived truth value, the rows where it is null for lack of some inputs.

        Such rows are rarely a random sample: `died_on - admitted <= 30` is null for all survivors.
        """
        masks = {}
        for key, derivation in self.derivations.items():
            inputs = [values[fold_name(name)] for name in derivation.expression.columns]
            if values[key].dtype == pl.Boolean and values[key].has_nulls() and inputs[1:]:
                has_input = reduce(or_, (column.is_not_null() for column in inputs))
                masks[key] = values[key].is_null() & has_input
        return masks


def broadcast_series(series: pl.Series, length: int) -> pl.Series:
    return series if len(series) == length else series.new_from_index(0, length)


@dataclass(frozen=True, eq=False)
class StudyChunk:
    """The cohort's rows of a source chunk. A column that is not `kept` is computed on each load."""

    chunk: Chunk | None  # None has no rows, and gives the columns' types.
    plan: ColumnPlan
    key_names: frozenset[str]  # The patient key, which is passed on unchanged.
    is_included: pl.Series
    kept: Mapping[str, pl.Series] = field(default_factory=dict)  # By folded name.

    @cached_property
    def row_count(self) -> int:
        return int(self.is_included.sum())

    def keep_columns(self, values: Mapping[str, pl.Series]) -> StudyChunk:
        """Return a copy that keeps the cohort's rows of `values`, by folded name."""
        keys = values.keys() - map(fold_name, self.key_names)
        return replace(self, kept={key: self._select_rows(key, values[key]) for key in keys})

    def load_columns(self, names: Sequence[str]) -> list[pl.Series]:
        keys = set(map(fold_name, names)) - self.kept.keys()
        patient_keys = keys.intersection(map(fold_name, self.key_names))
        values, _ = self.plan.compute_columns(self.chunk, keys - patient_keys)
        unchanged = replace(self.plan, converters={}, derivations={})
        values |= unchanged.compute_columns(self.chunk, patient_keys)[0]
        columns = {key: self._select_rows(key, values[key]) for key in keys} | dict(self.kept)
        return [columns[fold_name(name)].alias(name) for name in names]

    def _select_rows(self, key: str, values: pl.Series) -> pl.Series:
        """A derived truth value becomes 0 or 1, unless the dictionary names its levels."""
        derivation = self.plan.derivations.get(key)
        is_flag = derivation and values.dtype == pl.Boolean and not derivation.variable.levels
        if is_flag or values.dtype == pl.Null:
            values = values.cast(pl.Float64)
        return values if self.row_count == len(values) else values.filter(self.is_included)


@dataclass(eq=False)
class CellBudget:
    """The cells of a streamed table that may still be kept in memory."""

    remaining: int

    def reserve_cells(self, count: int) -> bool:
        is_available = count <= self.remaining
        self.remaining -= count * is_available
        return is_available


@dataclass(frozen=True, eq=False)
class CachingChunk:
    """Keeps the columns that it has loaded, while `budget` lasts."""

    chunk: Chunk
    budget: CellBudget
    columns: dict[str, pl.Series] = field(default_factory=dict)

    @property
    def row_count(self) -> int:
        return self.chunk.row_count

    def load_columns(self, names: Sequence[str]) -> list[pl.Series]:
        absent = [name for name in names if name not in self.columns]
        loaded = dict(zip(absent, self.chunk.load_columns(absent), strict=True)) if absent else {}
        if self.budget.reserve_cells(len(loaded) * self.row_count):
            self.columns.update(loaded)
        return [loaded[name] if name in loaded else self.columns[name] for name in names]
