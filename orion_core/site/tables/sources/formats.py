"""Dispatch from a source to the reader for its format."""

from os import PathLike
from pathlib import Path
from typing import Any

from orion_core.base.constants import MAX_FILE_BYTES
from orion_core.base.declarations import SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.base.files import is_directory, is_file, make_open_error
from orion_core.site.tables.sources import delimited, directories, excel, parquet, statistical
from orion_core.site.tables.sources.database import SQLITE_SUFFIXES, SqlSource, is_url
from orion_core.site.tables.sources.frames import is_frame, read_frame
from orion_core.site.tables.sources.raw import RawTable, Selector
lazy from orion_core.site.tables.sources.sql import read_sql

# A path, a SqlSource, `URL#table`, or a Polars or pandas data frame. pandas is untyped.
type Source = Any

_IN_MEMORY_READERS = {
    **dict.fromkeys(delimited.SUFFIXES, delimited.read_delimited),
    **dict.fromkeys(excel.SUFFIXES, excel.read_excel),
    **dict.fromkeys(statistical.READER_NAMES, statistical.read_statistical),
}
SUFFIXES = (*_IN_MEMORY_READERS, *parquet.SUFFIXES, *SQLITE_SUFFIXES)


def open_source(source: Source, declared: SiteDeclarations, select: Selector) -> RawTable:
    """Open the columns of `source` that `select` chooses. Raises InputError if it is unreadable."""
    if is_frame(source):
        return read_frame(source, select)
    if is_url(source):
        source = SqlSource.from_string(source)
    if isinstance(source, SqlSource):
        return read_sql(source, declared, select)
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"a {type(source).__name__} is not a table. Pass a pandas or Polars data frame, a path "
            "or a SqlSource."
        )
    try:
        return _open_path(Path(source).expanduser(), declared, select)
    except OSError as error:
        raise make_open_error(error, source) from None


def _open_path(path: Path, declared: SiteDeclarations, select: Selector) -> RawTable:
    size, suffix = path.stat().st_size, path.suffix.lower()
    if is_file(path) and not size:
        raise InputError(f"{path} is empty. Export it again, with a header and rows.")
    if is_directory(path):
        if directories.find_log_format(path) == directories.DELTA_LAKE:
            return parquet.read_delta(path, select)
        directories.reject_data_model(path.iterdir())
    if is_directory(path) or suffix in parquet.SUFFIXES:
        return parquet.read_parquet(path, select)
    if suffix in SQLITE_SUFFIXES:
        return read_sql(SqlSource(url=f"sqlite:///{path}"), declared, select)
    if suffix not in _IN_MEMORY_READERS:
        raise InputError(f"{path} has an unsupported format. Use one of {', '.join(SUFFIXES)}.")
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} exceeds the limit of {MAX_FILE_BYTES // 1024**3} GiB for its format. Store "
            "it as Parquet or in a database, which are streamed."
        )
    return _IN_MEMORY_READERS[suffix](path, declared, select)
