"""Resolution of user-supplied paths, URLs and data frames into one source per site."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from orion_core.base.constants import MAX_SITES
from orion_core.base.errors import InputError
from orion_core.base.files import is_directory, make_open_error
from orion_core.base.names import clean_name
from orion_core.site.tables.sources import directories, parquet
from orion_core.site.tables.sources.database import SqlSource, is_url
from orion_core.site.tables.sources.formats import SUFFIXES, Source

_PARTITION_NAME = re.compile(r"part[-._]\d|[^=]+=")
# Hidden files, Excel lock files, a file system's recovery directory, and documentation.
_IGNORED_NAME = re.compile(r"\.|~\$|lost\+found$|(readme|licen[cs]e|notes?)\.txt$", re.IGNORECASE)
# Ignoring these would silently drop a site, so they are listed here and rejected when opened.
_UNSUPPORTED_SUFFIXES = (".csv.gz", ".tsv.gz", ".csv.zip", ".feather", ".arrow", ".rds", ".rdata")


def resolve_site_sources(sources: Any) -> dict[str, Source]:
    """Return sources by site name, from a mapping, or one or more paths, URLs or data frames."""
    if isinstance(sources, Mapping):
        pairs = [(str(site), source) for site, source in sources.items()]
    else:
        is_list = isinstance(sources, Sequence) and not isinstance(sources, str)
        pairs = _assign_site_names(sources if is_list else [sources])
    by_site = dict(sorted(pairs, key=lambda pair: pair[0]))
    if len(by_site) < len(pairs):
        raise InputError("Two sources have the same site name. Pass a mapping of names to sources.")
    if not by_site:
        raise InputError("No tables were given. Pass one table per site.")
    if len(by_site) > MAX_SITES:
        raise InputError(f"{len(by_site):,} sites exceed the limit of {MAX_SITES:,}. Pass fewer.")
    return by_site


def _assign_site_names(sources: Sequence[Source]) -> list[tuple[str, Source]]:
    paths, pairs = [], []
    for number, item in enumerate(sources, start=1):
        source = SqlSource.from_string(item) if is_url(item) else item
        if isinstance(source, str | PathLike):
            paths.append(source)
        elif isinstance(source, SqlSource) and source.table:
            pairs.append((source.table, source))
        else:
            pairs.append((f"site{number}" if len(sources) > 1 else "site", source))
    return [*resolve_site_paths(paths).items(), *pairs]


def resolve_site_paths(paths: Iterable[str | PathLike[str]]) -> dict[str, Path]:
    """Return table paths by file stem. Each of `paths` is a table or a directory of tables."""
    sites: dict[str, Path] = {}
    for root in paths:
        for path in _expand_path(Path(root).expanduser()):
            site = clean_name(path.absolute().stem)
            if site in sites and not sites[site].samefile(path):
                raise InputError(
                    f"{sites[site]} and {path} both map to site {site!r}. Rename or omit one."
                )
            sites[site] = path
    directories.reject_data_model(sites.values())
    return dict(sorted(sites.items()))


def _expand_path(path: Path) -> list[Path]:
    try:
        path.stat()
        is_one_table = not is_directory(path) or _is_partitioned(path)
        tables = [path] if is_one_table else list(_list_tables(path))
    except OSError as error:
        raise make_open_error(error, path) from None
    if not tables:
        raise InputError(
            f"The directory {path} contains no tables. Pass a directory with one file per site, "
            f"ending in one of {', '.join(SUFFIXES)}."
        )
    return tables


def _list_tables(directory: Path) -> Iterator[Path]:
    suffixes = (*SUFFIXES, *_UNSUPPORTED_SUFFIXES)
    for path in sorted(directory.iterdir()):
        if not _IGNORED_NAME.match(path.name) and (
            _is_partitioned(path) if is_directory(path) else path.name.lower().endswith(suffixes)
        ):
            yield path


def _is_partitioned(directory: Path) -> bool:
    """Return whether `directory` is one partitioned table, with or without a log."""
    if directory.suffix.lower() in parquet.SUFFIXES or directories.find_log_format(directory):
        return True
    names = [path.name for path in directory.iterdir() if not parquet.is_metadata_path(path)]
    return all(map(_PARTITION_NAME.match, names)) and bool(parquet.list_files(directory))
