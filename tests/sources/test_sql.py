"""Tests of the SQL reader against SQLite and a real PostgreSQL server."""

import pickle
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import mssql, mysql, oracle, sqlite

from benchmarks.postgres import PASSWORD
from orion_core.base.declarations import SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.messages.describe import ColumnKind
from orion_core.site.tables.reader import read_sites, read_table
from orion_core.site.tables.sources import spool, sql
from orion_core.site.tables.sources.database import SqlSource
from orion_core.site.tables.sources.formats import open_source
from tests.tables.samples import (
    assert_same_cells,
    get_column,
    get_findings,
    get_values,
    make_dates,
    make_ward_frame,
    read_source,
)

SPECIAL_NAME = 'sbp"; drop table stays; -- %s :x'
WARD = (
    make_ward_frame()
    .with_columns(
        pl.when(pl.col("age") > 35).then("sbp").alias(SPECIAL_NAME),
        admitted=pl.Series(make_dates(120)),
        smoker=pl.col("platelets") % 3 == 0,
    )
    .drop("sbp")
)


def populate_database(url):
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    WARD.to_pandas().to_sql(
        "stays", engine, index=False, dtype={"cost": sa.Numeric(12, 2), "admitted": sa.Date}
    )
    with engine.begin() as connection:
        connection.execute(sa.text('create view "Old ones" as select * from stays where age > 60'))
        connection.execute(sa.text("create view no_rows as select * from stays where age > 200"))
    return url


@pytest.fixture(scope="module")
def postgres_database_url(postgres_url):
    return populate_database(postgres_url)


@pytest.fixture(scope="module")
def sqlite_database_url(tmp_path_factory):
    return populate_database(f"sqlite:///{tmp_path_factory.mktemp('sql') / 'ward.db'}")


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue(f"{request.param}_database_url")


def read_expected(frame, url):
    """Read `frame` as the database at `url` stores it. SQLite has no Boolean type."""
    return read_source(frame.cast({"smoker": int}) if url.startswith("sqlite") else frame)


def load_cells(source, name):
    raw = open_source(source, SiteDeclarations(), lambda names: [names.index(name)])
    return raw.load_column(name).to_list()


def test_sql_table_and_view_match_data_frame(url):
    table = read_source(SqlSource(url=url, table="stays"))
    assert_same_cells(table, read_expected(WARD, url))
    assert get_findings(table) == {("date", "admitted")}
    (view,) = read_sites(f"{url}#old ones").values()
    assert view.site == "old ones"
    assert_same_cells(view, read_expected(WARD.filter(pl.col("age") > 60), url))


def test_large_sql_table_is_split_into_picklable_partitions(url, monkeypatch):
    monkeypatch.setattr(sql, "_FETCH_CELLS", 450)
    monkeypatch.setattr(spool, "_MAX_MEMORY_BYTES", 1)
    table = read_source(SqlSource(url=url, table="stays"))
    assert [partition.row_count for partition in table.partitions] == [50, 50, 20]
    assert_same_cells(table, read_expected(WARD, url))
    assert_same_cells(pickle.loads(pickle.dumps(table)), table)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (None, "contains 'Old ones', 'no_rows' and 'stays'"),
        ("stay", "Did you mean 'stays'"),
        ("stays; drop table stays", "no table or view"),
        ("no_rows", "but no rows"),
    ],
)
def test_unresolvable_or_empty_table_raises(url, name, message):
    with pytest.raises(InputError, match=f"Site 'north'.*{message}"):
        read_source(SqlSource(url=url, table=name))


def test_postgres_account_needs_privileges_on_allowlisted_columns_only(postgres_database_url):
    with sa.create_engine(postgres_database_url, poolclass=sa.NullPool).begin() as connection:
        connection.execute(
            sa.text(
                "create schema study; create materialized view study.cohort as table stays;"
                "create user agent password 'other'; grant usage on schema study to agent;"
                "grant select (age, sex) on study.cohort to agent"
            )
        )
    source = SqlSource(
        url=postgres_database_url.replace(f"orion:{PASSWORD}", "agent:other"), table="study.cohort"
    )
    assert read_table("north", source, columns=["age", "sex"]).row_count == 120
    assert [column.name for column in read_source(source).columns] == ["age", "sex"]
    with pytest.raises(InputError, match=r"'cost'.*is not readable"):
        read_table("north", source, columns=["age", "cost"])


def test_postgres_reads_infinite_dates_enums_and_intervals_in_sql_ascii(postgres_database_url):
    engine = sa.create_engine(
        postgres_database_url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT"
    )
    with engine.connect() as connection:
        connection.execute(sa.text("create database old encoding SQL_ASCII template template0"))
    url = postgres_database_url.removesuffix("postgres") + "old"
    engine = sa.create_engine(url, poolclass=sa.NullPool, client_encoding="utf8")
    with engine.begin() as connection:
        connection.execute(
            sa.text(
                "create type grade as enum ('none', 'légère', 'severe', 'unknown');"
                "create type ward as enum ('1', '2', '3');"
                "create table visits as select (enum_range(null::grade))[k % 4 + 1] as pain,"
                " (k % 3 + 1)::text::ward as ward,"
                " k % 7 * interval '12 hours' as stay, 'infinity'::timestamptz as valid_to,"
                " case when k = 1 then '-infinity' else date '2024-01-01' + k end as seen"
                " from generate_series(1, 40) k"
            )
        )
    table = read_source(SqlSource(url=url))
    assert get_findings(table) == {("date", "seen"), ("date", "valid_to")}
    assert get_column(table, "pain").kind is ColumnKind.CATEGORICAL
    assert get_column(table, "ward").kind is ColumnKind.CATEGORICAL
    declared = read_source(SqlSource(url=url), types={"pain": "ordinal"})
    assert get_column(declared, "pain").levels == ("none", "légère", "severe")
    assert load_cells(url, "seen")[:2] == [date(1, 1, 2), date(2024, 1, 3)]
    np.testing.assert_array_equal(get_values(table, "stay")[:2], [0.5, 1])


def test_postgres_times_keep_their_instant_and_precision(postgres_database_url):
    with sa.create_engine(postgres_database_url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql(
            "create schema times; create domain times.instant as timestamptz;"
            "create table times.visits (seen times.instant);"
            "insert into times.visits values ('2024-03-01 01:30:00.25+02'), (null), ('infinity')"
        )
    seen = load_cells(f"{postgres_database_url}#times.visits", "seen")
    assert seen[:2] == [datetime(2024, 2, 29, 23, 30, 0, 250_000, UTC), None]
    assert seen[2].year == 9999


@pytest.mark.parametrize("dialect", [mssql, mysql, oracle, sqlite], ids=lambda d: d.__name__)
def test_query_selects_dates_without_casts(dialect):
    types = {
        "a": sa.Date(),
        "b": mssql.DATETIME2(),
        "c": mssql.DATETIMEOFFSET(),
        "d": oracle.DATE(),
    }
    query = sql._build_query(sa.table("visits"), types, dialect.dialect.name)
    assert str(query.compile(dialect=dialect.dialect())) == "SELECT a, b, c, d \nFROM visits"


VISIT_DAYS = [datetime(2024, 3, 1), datetime(1971, 1, 5), datetime(2023, 12, 31)]


def create_sqlite_visits(path, expression):
    """Store `VISIT_DAYS` as `expression` of their ISO text `t`, and then a null."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("create table visits (seen datetime)")
        statement = f"insert into visits select {expression} from (select ? as t)"
        database.executemany(statement, [*([day.isoformat()] for day in VISIT_DAYS), [None]])
    return path


@pytest.mark.parametrize(
    "expression",
    [
        "date(t)",
        "datetime(t, '+2 hours') || '+02:00'",
        "strftime('%s', t)",
        "strftime('%s', t) * 1000",
        "strftime('%s', t) * 1000000000",
        "strftime('%s', t) / 86400",
        "strftime('%Y%m%d', t)",
        "julianday(t)",
        "iif(t < '2024', strftime('%s', t), t)",
    ],
)
def test_sqlite_date_encodings_give_same_dates(tmp_path, monkeypatch, expression):
    monkeypatch.setattr(sql, "_FETCH_CELLS", 3)
    path = create_sqlite_visits(tmp_path / "north.db", expression)
    assert load_cells(path, "seen") == [*VISIT_DAYS, None]


def test_sqlite_dates_in_other_formats_are_not_lost(tmp_path):
    path = create_sqlite_visits(tmp_path / "text.db", "strftime('%d.%m.%Y', t)")
    assert load_cells(path, "seen") == ["01.03.2024", "05.01.1971", "31.12.2023", None]
    path = create_sqlite_visits(tmp_path / "excel.db", "julianday(t) - julianday('1899-12-30')")
    with pytest.raises(InputError, match="'seen' contains numbers that are neither"):
        load_cells(path, "seen")


def test_url_of_network_share_raises():
    with pytest.raises(InputError, match=r"smb:// is not a known kind of database.*pass its path"):
        read_source("smb://localhost/share/north.parquet")


@pytest.mark.parametrize("name", ["which?.db", "a?b=c.db", "100%25.db"])
def test_sqlite_path_may_contain_url_characters(tmp_path, name):
    with closing(sqlite3.connect(tmp_path / name)) as database:
        make_ward_frame().to_pandas().to_sql("stays", database, index=False)
    assert (
        read_source(tmp_path / name).row_count
        == read_source(f"sqlite:///{tmp_path / name}#stays").row_count
        == 120
    )


def test_password_is_read_from_environment_and_never_shown(postgres_database_url, monkeypatch):
    passwordless_url = postgres_database_url.replace(f":{PASSWORD}", "").replace("+psycopg", "")
    monkeypatch.setenv("WARD_PASSWORD", PASSWORD)
    assert (
        read_source(
            SqlSource(url=passwordless_url, table="stays", password_env="WARD_PASSWORD")
        ).row_count
        == 120
    )

    wrong = SqlSource(url=postgres_database_url.replace(PASSWORD, "wr0ng"), table="stays")
    with pytest.raises(InputError, match="authentication failed") as raised:
        read_source(wrong)
    assert "wr0ng" not in f"{raised.value} {wrong!r}"


def test_sqlite_column_may_mix_numbers_and_text(tmp_path, monkeypatch):
    monkeypatch.setattr(sql, "_FETCH_CELLS", 20)
    crp = [None] * 10 + [k / 4 for k in range(20)] + ["<0.5", "NA"] * 5
    with closing(sqlite3.connect(tmp_path / "north.db")) as database, database:
        database.execute("create table labs (crp real, age integer)")
        database.executemany("insert into labs values (?, ?)", zip(crp, range(40), strict=True))
    table = read_source(tmp_path / "north.db")
    assert get_column(table, "crp").observed_count == 25
    np.testing.assert_array_equal(get_values(table, "crp")[29:32], [4.75, 0.5, np.nan])


def test_missing_sqlite_file_is_not_created(tmp_path):
    with pytest.raises(InputError, match="no SQLite file"):
        read_source(f"sqlite:///{tmp_path / 'typo.db'}#stays")
    assert not list(tmp_path.iterdir())
