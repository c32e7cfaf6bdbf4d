"""Splitting of a combined table into sites by the values of a site column."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from orion_core.base.constants import MAX_SITES
from orion_core.base.errors import InputError
from orion_core.base.names import clean_name, fold_name, suggest_name
from orion_core.site.tables.sources.raw import Chunk, RawTable


@dataclass(frozen=True)
class _SiteChunk:
    """The rows of `parent` whose `site_column` is one of `raw_values`."""

    parent: Chunk
    site_column: str
    raw_values: tuple[str, ...]
    row_count: int

    def load_columns(self, names: Sequence[str]) -> list[pl.Series]:
        sites, *columns = self.parent.load_columns([self.site_column, *names])
        rows = _cast_site_names(sites).is_in(self.raw_values).arg_true()
        return [column.gather(rows) for column in columns]


def split_by_site(raw: RawTable, column: str) -> dict[str, RawTable]:
    """Return a table for each value of `column`, ignoring case and spacing."""
    matches = [name for name in raw.dtypes if fold_name(name) == fold_name(column)]
    if not matches:
        raise InputError(f"there is no site column {column!r}. {suggest_name(column, raw.dtypes)}")
    column = matches[0]
    chunks: dict[str, list[Chunk]] = defaultdict(list)
    raw_values: dict[str, set[str]] = defaultdict(set)
    for chunk in raw.chunks:
        for site, counts in _count_site_rows(chunk, column).items():
            chunks[site].append(_SiteChunk(chunk, column, tuple(counts), sum(counts.values())))
            raw_values[site].update(counts)
    if not chunks:
        raise InputError("the table has a header but no rows. Export it again.")
    raw = replace(raw, dtypes={name: dtype for name, dtype in raw.dtypes.items() if name != column})
    return {min(map(clean_name, raw_values[s])): replace(raw, chunks=chunks[s]) for s in chunks}


def _count_site_rows(chunk: Chunk, column: str) -> dict[str, dict[str, int]]:
    """Return row counts by case-folded site name, then by raw value."""
    counts = _cast_site_names(chunk.load_columns([column])[0]).alias("site").value_counts()
    if counts.height > MAX_SITES:
        raise InputError(
            f"the site column {column!r} exceeds the limit of {MAX_SITES:,} sites. Choose the "
            "column that identifies the hospital."
        )
    sites: dict[str, dict[str, int]] = defaultdict(dict)
    for raw_value, count in counts.iter_rows():
        if raw_value is None or not fold_name(raw_value):
            raise InputError(
                f"the site column {column!r} is empty in some rows. Complete or remove them."
            )
        sites[fold_name(raw_value)][raw_value] = count
    return sites


def _cast_site_names(sites: pl.Series) -> pl.Series:
    if sites.dtype.is_nested() or sites.dtype == pl.Binary:
        raise InputError("the site column must contain one name or number in each cell.")
    if sites.dtype.is_float():
        sites = sites.fill_nan(None)
    return sites.cast(pl.String).str.replace(r"^(\d+)\.0$", "${1}")
