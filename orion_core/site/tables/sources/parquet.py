"""Streaming readers for a Parquet file, a partitioned directory and a Delta Lake table."""

import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched, filterfalse
from pathlib import Path
from urllib.parse import unquote

import polars as pl
lazy from pyarrow.parquet import ParquetFile

from orion_core.base.declarations import ColumnRule, ColumnType
from orion_core.base.errors import InputError
from orion_core.base.files import is_directory
from orion_core.site.tables.sources.directories import reject_logged_files
from orion_core.site.tables.sources.raw import (
    RawTable,
    Selector,
    get_chunk_size,
    import_optional,
    summarize_error,
)
from orion_core.site.tables.sources.spool import spool_batches

SUFFIXES = (".parquet", ".parq", ".pq")
# Reading a slice loads its whole row group, and some writers produce only one group.
_MAX_QUERY_CELLS = 2**26


@dataclass(frozen=True)
class _ParquetDataset:
    root: Path
    paths: tuple[Path, ...]
    versions: tuple[tuple[int, int], ...]  # Each file's size and modification time when opened.
    schema: pl.Schema  # The supertypes of the files' columns.

    def scan_files(self) -> pl.LazyFrame:
        if _stat_files(self.paths) != self.versions:
            raise InputError(f"{self.root} changed while it was in use. Read it again.")
        return pl.scan_parquet(
            list(map(_format_location, self.paths)),
            glob=False,
            hive_partitioning="=" in str(self.paths[0].parent.relative_to(self.root.parent)),
            schema=self.schema,
            cast_options=pl.ScanCastOptions(
                integer_cast=["upcast", "allow-float"],
                float_cast="upcast",
                datetime_cast="downcast",
                categorical_to_string="allow",
            ),
        )


def _format_location(path: Path) -> str:
    # Given a plain path, Polars memory-maps the whole file. That counts against an address space
    # limit, and kills a POSIX process if the file is overwritten. But it rejects a URI with a host.
    return str(path) if path.drive.startswith("\\\\") else path.as_uri()


@dataclass(frozen=True)
class _ParquetChunk:
    dataset: _ParquetDataset
    start: int
    row_count: int
    columns_per_query: int

    def load_columns(self, names: Sequence[str]) -> list[pl.Series]:
        with _translate_errors(self.dataset.root):
            frame = self.dataset.scan_files().slice(self.start, self.row_count)
            # Selected by index, since Polars interprets some names as patterns.
            indices = {name: index for index, name in enumerate(frame.collect_schema())}
            batches = batched(map(indices.__getitem__, names), self.columns_per_query, strict=False)
            return [column for batch in batches for column in frame.select(pl.nth(batch)).collect()]


def read_parquet(path: Path, select: Selector) -> RawTable:
    path = path.resolve()
    paths = tuple(list_files(path)) if is_directory(path) else (path,)
    if not paths:
        raise InputError(f"the directory {path} contains no Parquet files. Pass the table's file.")
    reject_logged_files(paths)
    with _translate_errors(path):
        versions = _stat_files(paths)
        parts = (pl.scan_parquet(_format_location(part), glob=False).clear() for part in paths)
        file_schema = pl.concat(parts, how="diagonal_relaxed").collect_schema()
        dataset = _ParquetDataset(path, paths, versions, file_schema)
        schema = dataset.scan_files().collect_schema()
        names = schema.names()
        dtypes = {names[index]: schema[names[index]] for index in select(names)}
        row_count = dataset.scan_files().select(pl.len()).collect().item()
        rules = dict(_read_category_rules(dataset, [n for n in dtypes if n in file_schema]))
    size, columns_per_query = get_chunk_size(len(dtypes)), _MAX_QUERY_CELLS // max(row_count, 1) + 1
    chunks = [
        _ParquetChunk(dataset, start, min(size, row_count - start), columns_per_query)
        for start in range(0, row_count, size)
    ]
    return RawTable(dtypes, chunks, is_streamed=len(chunks) > 1, implied_rules=rules)


def _read_category_rules(
    dataset: _ParquetDataset, names: Sequence[str]
) -> Iterator[tuple[str, ColumnRule]]:
    """Yield rules for the numeric and ordered categories of pandas and R, which Polars drops."""
    # Unlike `scan_parquet`, this function does not decode a URI.
    metadata = pl.read_parquet_metadata(unquote(_format_location(dataset.paths[0])))
    columns = json.loads(metadata.get("pandas", "{}")).get("columns", ())
    categories = {c["name"]: c["metadata"] for c in columns if c["pandas_type"] == "categorical"}
    for name in names:
        if dataset.schema[name] == pl.Categorical:
            orders = {_read_level_order(path, name) for path in dataset.paths} - {None}
            if len(orders) == 1 and (levels := orders.pop()):
                yield name, ColumnRule(ColumnType.ORDINAL, levels)
        elif name in categories and dataset.schema[name].is_numeric():
            # Parquet stores these as plain numbers, so any order is that of the numbers.
            is_ordered = categories[name]["ordered"]
            yield name, ColumnRule(ColumnType.ORDINAL if is_ordered else ColumnType.CATEGORICAL)


def _read_level_order(path: Path, name: str) -> tuple[str, ...] | None:
    """Return the ordered levels of column `name`: () if unordered, and None if it has no rows."""
    with ParquetFile(path) as file:
        schema = file.schema_arrow
        if name not in schema.names or not getattr(schema.field(name).type, "ordered", False):
            return ()
        batches = file.iter_batches(1, columns=[name])
        return next((tuple(batch[name].dictionary.to_pylist()) for batch in batches), None)


def read_delta(path: Path, select: Selector) -> RawTable:
    """Copy the current version of a Delta Lake table, since a vacuum may delete its files."""
    deltalake = import_optional("deltalake", "delta")
    with _translate_errors(path, "a Delta Lake table", deltalake.exceptions.DeltaError):
        frame = pl.scan_delta(deltalake.DeltaTable(path))
        frame = frame.select(pl.nth(select(frame.collect_schema().names())))
        names = frame.collect_schema().names()
        return spool_batches(names, frame.collect_batches(chunk_size=get_chunk_size(len(names))))


def list_files(directory: Path) -> list[Path]:
    """List Parquet files recursively, skipping symlinked directories, which may repeat rows."""
    files = []
    # `rglob` would silently skip a directory that it cannot list.
    for path in sorted(filterfalse(is_metadata_path, directory.iterdir())):
        is_symlink = path.is_symlink()
        if is_symlink and "=" in path.name and is_directory(path):
            raise InputError(f"the partition {path} is a symlink. Replace it with the directory.")
        if not is_symlink and is_directory(path):
            files += list_files(path)
        elif path.suffix.lower() in SUFFIXES and not is_directory(path):
            files.append(path)
    return files


def is_metadata_path(path: Path) -> bool:
    """Return whether `path` is writer metadata, an unfinished file or a recovery directory."""
    return path.name.startswith((".", "_")) or path.name == "lost+found"


def _stat_files(paths: Sequence[Path]) -> tuple[tuple[int, int], ...]:
    return tuple((status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths))


@contextmanager
def _translate_errors(
    path: Path, description: str = "one Parquet table", error_type: type[Exception] = OSError
) -> Generator[None]:
    try:
        yield
    except (error_type, OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        message = f"{path} cannot be read as {description}: {summarize_error(error)}."
        raise InputError(f"{message} Export it again, as one Parquet file.") from None
