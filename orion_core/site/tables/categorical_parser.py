"""Encoding of text labels as the levels of a categorical or ordinal column."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from orion_core.base.arrays import Floats
from orion_core.base.declarations import ColumnRule, ColumnType
from orion_core.base.errors import InputError
from orion_core.base.labels import map_yes_no, parse_numbers
from orion_core.base.names import format_names
from orion_core.site.tables.cell_text import MISSING_MARKERS, normalize_label
from orion_core.site.tables.table import map_levels


@dataclass(frozen=True)
class CategoricalParser:
    """Maps raw text to level indices. A raw value that is not in `level_indices` is missing."""

    level_indices: Mapping[str, int]
    counts: Mapping[str, int]  # The rows of each level, in the order of the levels.

    @classmethod
    def from_counts(cls, name: str, raw_counts: Mapping[str, int], rule: ColumnRule) -> Self:
        """Order nominal levels by frequency, so that relabelling changes no index."""
        labels, counts = map_labels(raw_counts, rule), Counter[str]()
        for raw, label in labels.items():
            counts[label] += raw_counts[raw]
        levels = sort_binary_levels(sorted(counts, key=lambda label: (-counts[label], label)))
        if rule.type is ColumnType.ORDINAL:
            levels = _sort_ordinal_levels(name, levels, rule)
        indices = {label: index for index, label in enumerate(levels)}
        return cls({r: indices[x] for r, x in labels.items()}, {x: counts[x] for x in levels})

    def parse_series(self, series: pl.Series) -> Floats:
        if (
            series.dtype.is_integer() or series.dtype.is_float()
        ):  # Faster than formatting each cell.
            distinct = series.unique().drop_nulls().sort()
            indices = np.append(self.parse_series(distinct.cast(pl.String)), np.nan)
            return indices.take(distinct.to_numpy().searchsorted(series.to_numpy()))
        text = series if isinstance(series.dtype, pl.String) else series.cast(pl.String)
        if len(text) < 2000:  # Constructing an Enum would take longer.
            return np.array([self.level_indices.get(raw, np.nan) for raw in text.to_list()], float)
        encoded = text.cast(pl.Enum(list(self.level_indices)), strict=False)
        return map_levels(encoded.to_physical().to_numpy(), list(self.level_indices.values()))


def map_labels(raw_values: Collection[str], rule: ColumnRule) -> dict[str, str]:
    """Return the canonical label of each of `raw_values` that is not missing."""
    labels = {raw: normalize_label(raw) for raw in raw_values}
    missing = set(MISSING_MARKERS).difference(map(normalize_label, rule.ordinal_levels))
    if "+" in labels.values():
        missing.discard("-")
    missing.update(map(normalize_label, rule.missing))
    labels = {raw: label for raw, label in labels.items() if label not in missing}
    if rule.ordinal_levels or parse_numbers(labels.values()):
        return labels
    yes_no = map_yes_no(set(labels.values())) or {}
    return {raw: yes_no.get(label, label) for raw, label in labels.items()}


def sort_binary_levels(levels: list[str]) -> list[str]:
    """Put no before yes, and the lower of two numbers first. Other `levels` keep their order."""
    if len(levels) == 2 and parse_numbers(levels):
        return sorted(levels, key=float)
    return sorted(levels) if set(levels) == {"no", "yes"} else levels


def _sort_ordinal_levels(name: str, labels: list[str], rule: ColumnRule) -> list[str]:
    if rule.ordinal_levels:
        missing = set(map(normalize_label, rule.missing))
        levels = list(dict.fromkeys(map(normalize_label, rule.ordinal_levels)))
        if undeclared := sorted(set(labels) - set(levels)):
            raise InputError(
                f"column {name!r} contains {format_names(undeclared)}, outside its declared "
                "levels. Add each to `grades` or to `missing`."
            )
        return [level for level in levels if level not in missing]
    if (numbers := parse_numbers(label.replace(",", ".") for label in labels)) is None:
        raise InputError(
            f"column {name!r} is declared ordinal, but its labels are not numeric. List them, "
            "lowest first, under `grades`."
        )
    return [label for _, label in sorted(zip(numbers, labels, strict=True))]
