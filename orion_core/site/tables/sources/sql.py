"""Reader for a table or view in a SQL database.

One streamed query fills a spool. A view has no key to paginate by and a live table keeps changing,
so a query per chunk would be neither cheap nor repeatable.
"""

import csv
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from operator import call
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from orion_core.base.cancellation import call_interruptibly
from orion_core.base.constants import MAX_LEVELS
from orion_core.base.declarations import ColumnRule, ColumnType, SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.base.files import is_file, make_open_error
from orion_core.base.names import fold_name, format_names, suggest_name
from orion_core.site.tables.sources.database import SqlSource
from orion_core.site.tables.sources.dates import DateConverter
from orion_core.site.tables.sources.raw import (
    RawTable,
    Selector,
    build_series,
    import_optional,
    summarize_error,
)
from orion_core.site.tables.sources.spool import spool_batches

# Fetched cells are Python objects, which take many times the memory of array elements.
_FETCH_CELLS = 2**20
_CONNECT_TIMEOUT_SECONDS = 15
_SQLITE_PREFIX = "sqlite:///"
_MYSQL_COLUMNS_QUERY = sa.text(
    "select column_name, column_type from information_schema.columns"
    " where table_schema = coalesce(:schema, database()) and table_name = :name"
    " and privileges like '%select%' order by ordinal_position"
)
_POSTGRES_COLUMNS_QUERY = sa.text(
    "select attname from pg_attribute where attrelid = cast(:table as regclass)"
    " and has_column_privilege(attrelid, attnum, 'select')"
)


def read_sql(source: SqlSource, declared: SiteDeclarations, select: Selector) -> RawTable:
    try:
        url = _build_url(source, declared.encoding)
    except OSError as error:
        raise make_open_error(error, "the SQLite file") from None
    driver: Any = None

    def fetch_table() -> RawTable:
        nonlocal driver
        with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
            driver = connection.connection.driver_connection
            return _fetch_snapshot(connection, source.table, declared, select)

    def cancel_query() -> None:
        # DB-API has no cancellation. These are the methods of psycopg, sqlite3 and oracledb.
        for method in ("cancel_safe", "interrupt", "cancel"):
            with suppress(Exception):
                getattr(driver, method)()
                return

    try:
        return call_interruptibly(fetch_table, cancel_query)
    except sa.exc.NoSuchModuleError:
        raise InputError(
            f"{url.drivername}:// is not a known kind of database. For a file, pass its path, "
            "after mounting any network share or bucket."
        ) from None
    except (sa.exc.SQLAlchemyError, ImportError) as error:
        raise InputError(
            f"the database {url.set(query={}).render_as_string()} cannot be read: "
            f"{summarize_error(getattr(error, 'orig', error))}. Check the URL, its driver, the "
            "account's privileges and `encoding`."
        ) from None


def _build_url(source: SqlSource, encoding: str | None) -> sa.URL:
    # An existing file bypasses URL parsing, since ? and % are literal in a file name.
    path = source.url.removeprefix(_SQLITE_PREFIX)
    if source.url.startswith(_SQLITE_PREFIX) and is_file(Path(path)):
        return sa.URL.create("sqlite", database=path)
    try:
        url = sa.make_url(source.url)
    except sa.exc.ArgumentError, ValueError:
        raise InputError(
            "the database URL is malformed. Write it as postgresql://user@host/database or "
            "sqlite:///file.db."
        ) from None
    if variable := source.password_env:
        if variable not in os.environ:
            raise InputError(f"the variable {variable} is not set. Set it to the password.")
        url = url.set(password=os.environ[variable])
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        import_optional("psycopg", "postgres")
        # A SQL_ASCII database has no encoding of its own, and would otherwise return bytes.
        encoding = (encoding or "utf8").lower().replace("cp", "win")
        defaults = {"connect_timeout": str(_CONNECT_TIMEOUT_SECONDS), "client_encoding": encoding}
        return url.set(drivername="postgresql+psycopg", query={**defaults, **url.query})
    # SQLite would create a missing file, and report an empty database.
    is_sqlite_path = url.get_backend_name() == "sqlite" and "uri" not in url.query
    if is_sqlite_path and not is_file(Path(url.database or "")):
        raise InputError(f"there is no SQLite file {url.database}. Check the path.")
    return url


def _resolve_table(inspector: sa.Inspector, requested: str | None) -> tuple[str | None, str]:
    """Return the (schema, name) of the `requested` table in the database's own letter case."""
    prefix, dot, name = (requested or "").partition(".")
    schema = prefix if dot and prefix in inspector.get_schema_names() else None
    tables = [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]
    if requested is None:
        if not tables:
            raise InputError("the database has no tables. Check its URL.")
        if len(tables) > 1:
            raise InputError(
                f"the database contains {format_names(sorted(tables))}. Set `table` to one of "
                "them, or write the source as URL#table."
            )
        return None, tables[0]
    name = name if schema else requested
    if name not in tables:
        name = next((table for table in tables if fold_name(table) == fold_name(name)), name)
    if name not in tables and not inspector.has_table(name, schema):
        hint = suggest_name(name, tables) if tables else "Check its URL."
        raise InputError(f"the database has no table or view {requested!r}. {hint}")
    return schema, name


def _fetch_column_types(connection: sa.Connection, schema: str | None, name: str) -> dict[str, Any]:
    """Return the SQL type of each column on which the account has the SELECT privilege."""
    if connection.dialect.name in ("mysql", "mariadb"):
        # Reflection would require privileges on the whole table.
        rows = connection.execute(_MYSQL_COLUMNS_QUERY, {"schema": schema, "name": name})
        return {column: _parse_mysql_type(definition) for column, definition in rows}
    columns = sa.inspect(connection).get_columns(name, schema)
    # `data_type` is the base type of a PostgreSQL domain.
    types = {c["name"]: getattr(c["type"], "data_type", c["type"]) for c in columns}
    if connection.dialect.name != "postgresql":
        return types
    table = connection.dialect.identifier_preparer.format_table(sa.table(name, schema=schema))
    granted = set(connection.scalars(_POSTGRES_COLUMNS_QUERY, {"table": table}))
    return {column: sql_type for column, sql_type in types.items() if column in granted}


def _parse_mysql_type(definition: str) -> Any:
    if definition.startswith("enum("):
        return sa.Enum(*next(csv.reader([definition[5:-1]], quotechar="'")))
    if definition.startswith(("date", "timestamp")):
        return sa.DateTime()
    return mysql.BIT() if definition.startswith("bit") else None


def _build_query(table: sa.TableClause, types: Mapping[str, Any], dialect: str) -> sa.Select[Any]:
    """Return a query without casts, whose text formats differ between dialects and sessions."""
    columns = []
    for name, sql_type in types.items():
        column: sa.ColumnElement[Any] = sa.column(name)
        if isinstance(sql_type, mysql.BIT):
            column += 0
        elif dialect == "postgresql" and isinstance(sql_type, sa.Date | sa.DateTime):
            # Python cannot represent 'infinity', or any year outside 1 to 9999.
            low, high = (sa.text(limit) for limit in ("'0001-01-02'", "'9999-12-31'"))
            column = sa.case((column < low, low), (column > high, high), else_=column)
        columns.append(column)
    return sa.select(*columns).select_from(table)


def _fetch_snapshot(
    connection: sa.Connection, requested: str | None, declared: SiteDeclarations, select: Selector
) -> RawTable:
    schema, table = _resolve_table(sa.inspect(connection), requested)
    types = _fetch_column_types(connection, schema, table)
    if not (readable := list(types)):
        raise InputError(f"the account cannot read any column of {table!r}. Grant it SELECT.")
    types = {readable[index]: types[readable[index]] for index in select(readable)}
    converters, rules = [], {}
    for name, sql_type in types.items():
        is_date = isinstance(sql_type, sa.Date | sa.DateTime)
        converters.append(DateConverter(name).convert_cells if is_date else build_series)
        # Every enum has an order, even one of wards, so it is used only for a declared ordinal.
        if labels := tuple(getattr(sql_type, "enums", ())):
            if declared.get_column_rule(name).type is ColumnType.ORDINAL:
                rules[name] = ColumnRule(ColumnType.ORDINAL, labels)
            elif len(labels) <= MAX_LEVELS and not all(label[:1].isalpha() for label in labels):
                rules[name] = ColumnRule(ColumnType.CATEGORICAL)
    query = _build_query(sa.table(table, schema=schema), types, connection.dialect.name)
    result = connection.execution_options(stream_results=True).execute(query)
    blocks = (zip(*rows, strict=True) for rows in result.partitions(_FETCH_CELLS // len(types)))
    batches = (map(call, converters, block, strict=True) for block in blocks)
    return replace(spool_batches(list(types), batches), implied_rules=rules)
