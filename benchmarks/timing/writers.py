"""Writers for the table formats that ORION reads."""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing

import polars as pl
import psycopg
import pyreadstat
from psycopg import sql


def _write_sqlite(table: pl.DataFrame, path: str) -> None:
    with closing(sqlite3.connect(path)) as connection:
        table.to_pandas().to_sql("patients", connection, index=False)


# The keys are file extensions. sas7bdat is omitted, because no library writes it.
WRITERS: dict[str, Callable[[pl.DataFrame, str], object]] = {
    "csv": pl.DataFrame.write_csv,
    "parquet": pl.DataFrame.write_parquet,
    "xlsx": pl.DataFrame.write_excel,
    "sav": pyreadstat.write_sav,
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
    "sqlite": _write_sqlite,
}


def write_postgres(batches: Iterable[pl.DataFrame], url: str, table_name: str) -> tuple[str, int]:
    """Write numeric `batches` to a new table, and return its source URL and its size in bytes."""
    name = sql.Identifier(table_name)
    with psycopg.connect(url.replace("+psycopg", "")) as connection:
        for batch in batches:
            columns = sql.SQL(", ").join(
                sql.SQL("{} float8").format(sql.Identifier(column)) for column in batch.columns
            )
            connection.execute(sql.SQL("CREATE TABLE IF NOT EXISTS {} ({})").format(name, columns))
            with connection.cursor().copy(sql.SQL("COPY {} FROM STDIN CSV").format(name)) as copy:
                copy.write(batch.write_csv(include_header=False, float_precision=6))
        [size] = connection.execute("SELECT pg_table_size(%s)", [table_name]).fetchone()
    return f"{url}#{table_name}", size
