"""Per-site source settings with which an agent reads the same table as a local run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import polars as pl

from orion_core.base.declarations import Declarations, SiteDeclarations
from orion_core.site.tables.reader import prefix_errors, resolve_declarations
from orion_core.site.tables.selection import ColumnSelector, map_source_names
from orion_core.site.tables.site_sources import resolve_site_sources
from orion_core.site.tables.sources.formats import Source, open_source
from orion_core.site.tables.sources.split import split_by_site


@dataclass(frozen=True)
class SourceConfig:
    """Arguments for `read_table`. A site split from a combined table has a Polars `source`."""

    source: Source
    declarations: Declarations
    columns: list[str]


class _HeaderFoundError(Exception):
    """Aborts a source reader after the header, before it reads any rows."""


def read_column_names(site: str, source: Source, declarations: Declarations) -> list[str]:
    """Return the study name of every column in `source`, usable or not."""
    declared = declarations.for_site(site)
    with prefix_errors(f"Site {site!r}"):
        return list(map_source_names(_read_header(source, declared), declared))


def build_source_configs(
    sources: Any, *, site_column: str | None = None, declarations: object = None
) -> dict[str, SourceConfig]:
    """Return a config for each site that `read_sites` would read with the same arguments."""
    declared = resolve_declarations(declarations)
    configs = {}
    for name, source in resolve_site_sources(sources).items():
        with prefix_errors(f"Site {name!r}"):
            if site_column is None:
                header = _read_header(source, declared.for_site(name))
                configs[name] = _build_config(source, header, declared.for_site(name))
                continue
            combined = open_source(source, declared, ColumnSelector(declared))
            for site, raw in split_by_site(combined, site_column).items():
                frame = pl.DataFrame(map(raw.load_column, raw.dtypes))
                configs[site] = _build_config(frame, list(raw.dtypes), declared.for_site(site))
    return configs


def _read_header(source: Source, declared: SiteDeclarations) -> list[str]:
    header: list[str] = []

    def capture_header(names: Sequence[str]) -> list[int]:
        header.extend(filter(declared.get_study_name, names))
        raise _HeaderFoundError

    with suppress(_HeaderFoundError):
        open_source(source, declared, capture_header)
    return header


def _build_config(source: Source, header: list[str], declared: SiteDeclarations) -> SourceConfig:
    columns = list(map_source_names(header, declared))
    return SourceConfig(source, declared.restrict_to(header), columns)
