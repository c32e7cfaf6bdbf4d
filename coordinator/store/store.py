"""The token, site and job stores on one database."""

from collections.abc import Generator
from contextlib import closing, contextmanager

from coordinator.config import CoordinatorConfig, CoordinatorStateDirectory
from coordinator.models import SiteState
from coordinator.store.database import Database
from coordinator.store.jobs import JobStore
from coordinator.store.revocations import PendingRevocations
from coordinator.store.sites import SiteStore
from coordinator.store.tokens import TokenStore


class CoordinatorStore:
    def __init__(self, database: Database, revocations: PendingRevocations) -> None:
        self.database, self.revocations = database, revocations
        self.tokens = TokenStore(database, revocations)
        self.sites = SiteStore(database, revocations)
        self.jobs = JobStore(database)

    def store_pending_revocations(self) -> None:
        """Try again to store the revocations that the database could not."""
        if self.revocations:
            for token_id in self.tokens.list_pending_revocations():
                self.tokens.revoke_token(token_id)
            for name in self.sites.list_pending_revocations():
                self.sites.remove_site(name, SiteState.REVOKED)

    def list_runnable_ids(self) -> list[str]:
        """Return the IDs of the unfinished jobs whose token is valid, oldest first."""
        self.store_pending_revocations()
        revoked = self.tokens.list_pending_revocations() if self.revocations else []
        return self.jobs.list_runnable_ids(revoked)


@contextmanager
def open_store(
    directory: CoordinatorStateDirectory, config: CoordinatorConfig, *, verify: bool = False
) -> Generator[CoordinatorStore]:
    """Yield the store at the latest schema revision.

    A missing database is created, unless `verify` is set, which also rejects a damaged one.
    """
    database = Database(config.database or directory.sqlite_file)
    with closing(database), database.translate_errors():
        if verify:
            database.check_integrity()
        database.upgrade_schema()
        store = CoordinatorStore(database, PendingRevocations(directory.path))
        store.store_pending_revocations()
        yield store
        database.purge_deleted_rows()
