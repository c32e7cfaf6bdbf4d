"""A text summary of the columns of one or more sites' tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from orion_core.base.names import fold_name
from orion_core.base.text import escape_controls, format_count, format_table, wrap_text
from orion_core.messages.describe import ColumnKind
from orion_core.messages.findings import EXCLUDED_KINDS, Finding
from orion_core.site.tables.table import Column, Table

_MAX_LISTED_LEVELS = 8
_MAX_DETAILED_COLUMNS = 40
_MAX_LISTED_SITES = 20


def format_site_headings(tables: Sequence[Table]) -> list[str]:
    """Return a line for each site, or one line for many sites."""
    if len(tables) <= _MAX_LISTED_SITES:
        return list(map(format_site_heading, tables))
    sizes = [table.row_count for table in tables]
    return [
        f"{len(tables):,} sites of {min(sizes):,} to {max(sizes):,} rows, {sum(sizes):,} in total"
    ]


def format_site_heading(table: Table) -> str:
    rows = format_count(table.row_count, "patient" if table.patient_key else "row")
    total = format_count(len(table.columns) + len(_list_exclusions(table)), "column")
    return f"Site {escape_controls(table.site)}: {rows}, {len(table.columns):,} of {total} usable"


def format_columns(tables: Sequence[Table], *, full: bool) -> Iterator[str]:
    """Yield a line per column. Unless `full`, a wide table gets only its names, grouped by kind."""
    by_name: dict[str, list[Column]] = defaultdict(list)
    for table in tables:
        for column in table.columns:
            by_name[fold_name(column.name)].append(column)
    excluded = {fold_name(f.columns[0]): f for table in tables for f in _list_exclusions(table)}
    if len(by_name.keys() | excluded) > _MAX_DETAILED_COLUMNS and not full:
        names_by_kind = defaultdict(list)
        for _, columns in sorted(by_name.items()):
            names_by_kind[_format_kinds(columns)].append(columns[0].name)
        for kinds, names in sorted(names_by_kind.items()):
            yield from wrap_text(f"{kinds}: {', '.join(names)}", indent=2)
        return

    ranges, rows = _format_ranges(tables), []
    for name, columns in by_name.items():
        counts = (f"{count:,}" for count in _count_cells(tables, name))
        values = "; ".join(filter(None, [ranges.get(name), _format_levels(columns)]))
        rows.append((columns[0].name, _format_kinds(columns), *counts, values))
    for finding in (excluded[name] for name in excluded.keys() - by_name):
        rows.append((finding.columns[0], "excluded", "", "", finding.kind.replace("_", " ")))
    header = ("column", "kind", "observed", "missing", "values")
    yield from (f"  {line}" for line in format_table([header, *sorted(rows)], "<<>><"))


def _count_cells(tables: Sequence[Table], name: str) -> tuple[int, int]:
    """Return the observed and missing cells, also at sites that cannot model the column alone."""
    observed_count = row_count = 0
    for table in tables:
        if column := table.find_column(name) or table.recorded.find_column(name):
            observed_count += column.observed_count
            row_count += table.row_count
    return observed_count, row_count - observed_count


def _list_exclusions(table: Table) -> list[Finding]:
    return [finding for finding in table.findings if finding.kind in EXCLUDED_KINDS]


def _format_kinds(columns: Sequence[Column]) -> str:
    return " or ".join(sorted({column.kind.value for column in columns}))


def _format_ranges(tables: Sequence[Table]) -> dict[str, str]:
    extremes: dict[str, list[float]] = defaultdict(list)
    for table in tables:
        names = [column.name for column in table.columns if column.kind is ColumnKind.NUMERIC]
        for partition in table.partitions:
            for name, values in zip(names, partition.read_columns(names), strict=True):
                extremes[fold_name(name)] += [np.fmin.reduce(values), np.fmax.reduce(values)]
    return {name: f"{np.nanmin(v):g} to {np.nanmax(v):g}" for name, v in extremes.items()}


def _format_levels(columns: Sequence[Column]) -> str:
    ranked = sorted(columns, key=lambda column: -len(column.levels))
    levels = list(dict.fromkeys(level for column in ranked for level in column.levels))
    listed = levels[:_MAX_LISTED_LEVELS]
    if len(listed) < len(levels):
        listed.append(f"{len(levels) - len(listed)} more")
    is_ordinal = ranked[0].kind is ColumnKind.ORDINAL and len(levels) == len(ranked[0].levels)
    return (" < " if is_ordinal else ", ").join(listed)
