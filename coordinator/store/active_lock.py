"""The lock that selects the active coordinator among those that share a database.

The lock ends with the process or connection that holds it, so a crash needs no cleanup.
"""

from contextlib import suppress

from filelock import FileLock, Timeout
from sqlalchemy import Connection, Engine, func, select, text
from sqlalchemy.exc import DBAPIError

from coordinator.store.database import ACTIVE_LOCK_ID, Database

# Selecting from pg_settings skips any setting that the server's version lacks.
_SET_CONFIG = text("SELECT set_config(name, :value, true) FROM pg_settings WHERE name = :name")
_IS_HELD = text(
    "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted "
    f"AND pid = pg_backend_pid() AND (classid::bigint << 32 | objid::bigint) = {ACTIVE_LOCK_ID}"
)


class _SqliteLock:
    def __init__(self, path: str) -> None:
        self._lock = FileLock(path, thread_local=False, mode=0o600)

    def try_acquire(self) -> bool:
        with suppress(Timeout):
            self._lock.acquire(blocking=False)
        return self._lock.is_locked

    def is_held(self) -> bool:
        return self._lock.is_locked

    def release(self) -> None:
        self._lock.release()


class _PostgresLock:
    """An advisory lock in a transaction that stays open, and writes nothing.

    A pooler in transaction mode shares a server's session, and its locks, among clients. It never
    shares an open transaction, and aborts it when its client disconnects.
    """

    def __init__(self, engine: Engine, takeover_seconds: float) -> None:
        self._engine = engine
        # The server ends an idle transaction even if a proxy or a frozen process keeps it open.
        self._settings = {
            "idle_in_transaction_session_timeout": round(takeover_seconds * 1000),
            "transaction_timeout": 0,
        }
        self._session: Connection | None = None
        self._is_locked = False

    def try_acquire(self) -> bool:
        try:
            if self._session is None:
                self._session = self._engine.connect()
                # A stricter level would hold a snapshot, which blocks the removal of deleted rows.
                self._session.execution_options(isolation_level="READ COMMITTED")
            for name, value in self._settings.items():
                self._session.execute(_SET_CONFIG, {"name": name, "value": str(value)})
            query = select(func.pg_try_advisory_xact_lock(ACTIVE_LOCK_ID))
            self._is_locked = bool(self._session.scalar(query))
            if not self._is_locked:
                self._session.rollback()
        except DBAPIError:
            self.release()
        return self._is_locked

    def is_held(self) -> bool:
        """Ask the server whether this session still holds the lock."""
        with suppress(DBAPIError):
            if self._is_locked and self._session is not None and self._session.scalar(_IS_HELD):
                return True
        self.release()
        return False

    def release(self) -> None:
        self._is_locked = False
        if self._session is not None:
            self._session.invalidate()
            self._session.close()
            self._session = None


def create_active_lock(database: Database, takeover_seconds: float) -> _SqliteLock | _PostgresLock:
    """Return a file lock for SQLite, or an advisory lock for PostgreSQL."""
    if database.sqlite_file:
        return _SqliteLock(f"{database.sqlite_file}.lock")
    return _PostgresLock(database.engine, takeover_seconds)
