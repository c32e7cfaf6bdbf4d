"""Connections to SQLite or PostgreSQL, and the operations that differ between them."""

import socket
import sqlite3
import threading
from collections.abc import Generator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.exc import ArgumentError, DBAPIError

from coordinator.store.schema import responses, write_check
from orion_core.base.errors import InputError, OrionError
from orion_core.base.files import open_private_file, path_exists

MIGRATION_LOCK_ID = 0x4F52494F4E01
ACTIVE_LOCK_ID = 0x4F52494F4E02

_BUSY_TIMEOUT_SECONDS = 60
# Without this timeout, a coordinator that froze inside a transaction would keep its row locks.
_IDLE_TRANSACTION_TIMEOUT = "15s"


def describe_database_error(error: DBAPIError) -> str:
    """Return the first line of the driver's message, which omits the SQL statement."""
    return str(error.orig).partition("\n")[0]


class Database:
    """A connection pool for `location`, which is a PostgreSQL URL or the path of a SQLite file."""

    def __init__(self, location: str | Path) -> None:
        self.sqlite_file = location if isinstance(location, Path) else None
        # SQLite makes a second writer sleep and retry, whereas a lock wakes it immediately.
        self._write_lock = threading.Lock() if self.sqlite_file else nullcontext()
        # A migration may delete rows, and the previous process may have died before purging.
        self._needs_purge = True
        self._sockets: dict[int, socket.socket] = {}
        if isinstance(location, Path):
            self.engine = _create_sqlite_engine(location)
        else:
            self.engine = _create_postgres_engine(location)
            sa.event.listen(self.engine, "connect", self._on_connect, insert=True)
            sa.event.listen(self.engine, "close", self._on_close)

    @property
    def name(self) -> str:
        """The file's path, or the URL without its password."""
        return str(self.sqlite_file or self.engine.url.set(drivername="postgresql", query={}))

    def fetch_rows(self, query: sa.Executable, **parameters: object) -> list[sa.RowMapping]:
        with self.engine.connect() as connection:
            return list(connection.execute(query, parameters).mappings())

    @contextmanager
    def begin_write(self, *, purge: bool = False) -> Generator[sa.Connection]:
        """Yield a transaction. Set `purge` if it deletes responses or results."""
        with self._write_lock, self.engine.begin() as connection:
            yield connection
        if purge:
            self._needs_purge = True

    @contextmanager
    def begin_snapshot(self) -> Generator[sa.Connection]:
        """Yield a connection whose reads see one consistent state, without blocking writers."""
        with self.engine.connect() as connection:
            if self.sqlite_file:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def translate_errors(self) -> Generator[None]:
        """Re-raise a driver error as an OrionError that names this database."""
        try:
            yield
        except DBAPIError as error:
            cause = describe_database_error(error)
            raise OrionError(f"Cannot use the database {self.engine.url}: {cause}") from error

    def close(self) -> None:
        self.engine.dispose()

    def is_damaged(self) -> bool:
        """Run SQLite's integrity check. A PostgreSQL server is responsible for its own files."""
        if not self.sqlite_file:
            return False
        try:
            with self.engine.connect() as connection:
                return connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar() != "ok"
        except DBAPIError as error:
            code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                return True
            raise

    def is_empty(self) -> bool:
        return not sa.inspect(self.engine).has_table(responses.name)

    def check_integrity(self) -> None:
        """Raise OrionError if the database is damaged or lacks the coordinator's tables."""
        if (is_damaged := self.is_damaged()) or self.is_empty():
            fault = "damaged" if is_damaged else "missing or empty"
            raise OrionError(
                f"The database {self.name} is {fault}. Restore a backup "
                "with `orion coordinator restore`."
            )

    def check_writable(self) -> None:
        """Raise DBAPIError if the database is unreachable, full or read-only."""
        with self.begin_write() as connection:
            connection.execute(sa.delete(write_check))
            connection.execute(sa.insert(write_check), {"written_at": datetime.now(UTC)})

    def abort_connections(self) -> None:
        """Shut down every PostgreSQL socket, from any thread.

        The driver has no query timeout, so a query to an unresponsive server would block forever.
        """
        for open_socket in list(self._sockets.values()):
            with suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)

    def upgrade_schema(self, revision: str = "head") -> None:
        """Migrate to `revision` in one transaction, excluding other processes meanwhile."""
        config = Config()
        config.set_main_option("script_location", "coordinator.store:migrations")
        with self.begin_write() as connection:
            if self.sqlite_file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK_ID)))
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, revision)
            except CommandError as error:
                message = "The database was written by a later release of ORION. Upgrade this one."
                raise InputError(message) from error

    def purge_deleted_rows(self) -> None:
        """Remove the remains of deleted rows from disk. After a failure, the next call retries.

        SQLite zeroes deleted rows in its main file, but the write-ahead log keeps their old pages.
        """
        if not self._needs_purge:
            return
        self._needs_purge = False
        try:
            with self._write_lock, self.engine.connect() as connection:
                execute = connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql
                if not self.sqlite_file:
                    execute(f"VACUUM (SKIP_LOCKED) {responses.name}")
                    return
                # This blocks writers, so it must not wait long for a reader such as a backup.
                execute("PRAGMA busy_timeout=100")
                try:
                    if execute("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                        self._needs_purge = True
                finally:
                    execute(f"PRAGMA busy_timeout={_BUSY_TIMEOUT_SECONDS * 1000}")
        except DBAPIError:
            self._needs_purge = True

    def _on_connect(self, connection: Any, _record: object) -> None:
        # Duplicate the descriptor, because its number may be reused once the driver closes it.
        duplicate = socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM)
        self._sockets[id(connection)] = duplicate
        connection.execute(f"SET idle_in_transaction_session_timeout='{_IDLE_TRANSACTION_TIMEOUT}'")
        connection.commit()

    def _on_close(self, connection: object, _record: object) -> None:
        if duplicate := self._sockets.pop(id(connection), None):
            duplicate.close()


def _create_sqlite_engine(file: Path) -> sa.Engine:
    try:
        if not path_exists(file):
            open_private_file(file).close()
    except OSError as error:
        raise InputError(f"Cannot write in {file.parent}: {error.strerror}.") from error
    url = sa.URL.create("sqlite", database=str(file))
    engine = sa.create_engine(
        url, connect_args={"timeout": _BUSY_TIMEOUT_SECONDS}, max_overflow=-1, hide_parameters=True
    )

    @sa.event.listens_for(engine, "connect")
    def set_pragmas(connection: sqlite3.Connection, _record: object) -> None:
        for pragma in ("journal_mode=WAL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _create_postgres_engine(location: str) -> sa.Engine:
    invalid_url = InputError(
        "`database` must be a PostgreSQL URL, such as postgresql://orion:password@db/orion. Write "
        "an @ in the password as %40, or omit the password and set PGPASSWORD."
    )
    try:
        url = sa.make_url(location)
    except (ArgumentError, ValueError) as error:
        raise invalid_url from error
    if url.get_backend_name() not in ("postgresql", "postgres") or "@" in (url.host or ""):
        raise invalid_url
    try:
        return sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            # A pooler in transaction mode may not track prepared statements.
            connect_args={
                "connect_timeout": 10,
                "tcp_user_timeout": 10_000,
                "prepare_threshold": None,
            },
            pool_size=10,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError as error:
        raise InputError("PostgreSQL needs its driver: install orion-causal[postgres].") from error
