"""Conversion of the demo's tables to the dataset configs of its sites."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from orion_core.base.declarations import Declarations, SiteDeclarations
from orion_core.base.study import StudyDefinition
from orion_core.simulation.hospitals import simulate_hospitals
from orion_core.site.tables.reader import read_sites, resolve_declarations
from orion_core.site.tables.source_config import build_source_configs
from orion_core.site.tables.sources.database import SqlSource
from site_agent.config import DatasetConfig

_LAYOUT_KEYS = {"decimal", "separator", "encoding", "sheet", "header_row"}


def build_dataset_configs(
    sources: list[str] | None,
    directory: Path,
    site_column: str | None = None,
    declarations: Path | None = None,
    scheduler: str | None = None,
    study: StudyDefinition | None = None,
) -> dict[str, DatasetConfig]:
    """Return a config per site that allowlists every column, to match `orion discover`."""
    tables = sources or simulate_hospitals().tables
    # Report invalid input as `orion discover` does, before any agent starts.
    declared = resolve_declarations(declarations)
    sites = read_sites(tables, site_column=site_column, declarations=declared, study=study)
    if study:
        declared = _add_layout(declared, study, sites)
    configs = build_source_configs(tables, site_column=site_column, declarations=declared)
    datasets = {}
    for number, (site, config) in enumerate(configs.items(), start=1):
        source = config.source
        if isinstance(source, pl.DataFrame):
            source = directory / f"table-{number}.parquet"
            config.source.write_parquet(source)
        datasets[site] = DatasetConfig(
            source=source if isinstance(source, SqlSource) else str(Path(source).absolute()),
            columns=tuple(config.columns),
            declarations=config.declarations,
            scheduler=scheduler,
        )
    return datasets


def _add_layout(
    declared: Declarations, study: StudyDefinition, sites: Iterable[str]
) -> Declarations:
    """Add the study's keys on each file's layout, which an agent takes only from its own config."""
    shared = Declarations(**study.model_dump(include=_LAYOUT_KEYS)).merge(declared)
    overrides = {}
    for site in sites:
        layout = SiteDeclarations(**study.for_site(site).model_dump(include=_LAYOUT_KEYS))
        overrides[site] = layout.merge(declared.for_site(site))
    return shared.model_copy(update={"sites": overrides})
