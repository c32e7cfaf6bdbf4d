"""Reader for Polars and pandas data frames. pandas is duck-typed, and never imported."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from orion_core.base.declarations import ColumnRule, ColumnType
from orion_core.site.tables.sources.raw import RawTable, Selector, build_series


def is_frame(source: object) -> bool:
    return isinstance(source, pl.DataFrame | pl.LazyFrame) or _is_pandas(source)


def read_frame(frame: Any, select: Selector) -> RawTable:
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if _is_pandas(frame):
        return _read_pandas(frame, select)
    selected = map(frame.to_series, select(frame.columns))
    columns = {s.name: build_series(s.to_list()) if s.dtype.is_object() else s for s in selected}
    return RawTable.from_columns(columns)


def _is_pandas(source: object) -> bool:
    return hasattr(source, "iloc") and hasattr(source, "columns")


def _read_pandas(frame: Any, select: Selector) -> RawTable:
    names = [" ".join(map(str, c)) if isinstance(c, tuple) else str(c) for c in frame.columns]
    all_columns = [column for _, column in frame.items()]
    columns = {names[index]: all_columns[index] for index in select(names)}
    rules = {
        name: ColumnRule(ColumnType.ORDINAL, tuple(map(str, column.cat.categories)))
        if column.cat.ordered
        else ColumnRule(ColumnType.CATEGORICAL)
        for name, column in columns.items()
        if _implies_rule(column.dtype)
    }
    raw = RawTable.from_columns({name: _convert_column(column) for name, column in columns.items()})
    return replace(raw, implied_rules=rules)


def _implies_rule(dtype: Any) -> bool:
    """Return whether `dtype` is an ordered or numeric categorical. Text needs no rule."""
    return hasattr(dtype, "ordered") and (dtype.ordered or dtype.categories.dtype.kind in "iuf")


def _convert_column(column: Any) -> pl.Series:
    if column.dtype.kind in "biuf" and isinstance(column.dtype, np.dtype):
        return pl.Series(column.to_numpy())
    if column.dtype.kind == "f":
        return pl.Series(column.to_numpy(dtype=np.float64, na_value=np.nan))
    # Nullable integers are converted as objects, since a float cannot represent a long key.
    cells = column.to_numpy(dtype=object, copy=True)
    cells[column.isna().to_numpy()] = None
    return build_series(cells.tolist())
