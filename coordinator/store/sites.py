"""The site registry: invitations, enrolled keys and removals."""

from datetime import UTC, datetime
from typing import Literal

from sqlalchemy import insert, select, update

from coordinator.errors import InvitationError, NotFoundError
from coordinator.models import ErrorCode, JobError, Site, SiteRejection, SiteState, SiteStatusRecord
from coordinator.store.database import Database
from coordinator.store.jobs import IS_UNFINISHED, fail_job
from coordinator.store.revocations import PendingRevocations
from coordinator.store.schema import jobs, sites
from coordinator.store.tokens import generate_secret, hash_secret

RemovedState = Literal[SiteState.REVOKED, SiteState.WITHDRAWN]

_NO_INVITATION = {"invitation_hash": None, "invitation_expires_at": None}
NO_CREDENTIALS = {"key_hash": None, **_NO_INVITATION}


class SiteStore:
    def __init__(self, database: Database, revocations: PendingRevocations) -> None:
        self._database, self._revocations = database, revocations

    def create_invitation(self, name: str, expires_at: datetime) -> str:
        """Return a secret that replaces any earlier one. Redeeming it replaces the site's key."""
        if self._revocations.is_pending("site", name):  # Stored later, it would void this secret.
            self._delete_credentials(name, SiteState.REVOKED)
            self._revocations.remove_marker("site", name)
        secret = generate_secret()
        invitation = {"invitation_hash": hash_secret(secret), "invitation_expires_at": expires_at}
        with self._database.begin_write() as connection:
            statement = update(sites).where(sites.c.name == name).values(invitation)
            if not connection.execute(statement).rowcount:
                row = {"name": name, "state": SiteState.INVITED, "datasets": []}
                connection.execute(insert(sites), row | invitation)
        return secret

    def redeem_invitation(self, secret: str, key_hash: str) -> str:
        """Consume an invitation, register `key_hash` for its site, and return the site's name."""
        statement = (
            update(sites)
            .where(sites.c.invitation_hash == hash_secret(secret))
            .where(sites.c.invitation_expires_at > datetime.now(UTC))
            .values(state=SiteState.OFFLINE, key_hash=key_hash, audit_records=0, **_NO_INVITATION)
        )
        with self._database.begin_write() as connection:
            name: str | None = connection.scalar(statement.returning(sites.c.name))
        if name is None:
            raise InvitationError(
                "This invitation was already used, has expired or was replaced. "
                "Request a new one from the coordinator's admin."
            )
        return name

    def get_key_hashes(self) -> dict[str, str]:
        """Return the public key hash of each enrolled site, by site name."""
        query = select(sites.c.name, sites.c.key_hash).where(sites.c.key_hash.is_not(None))
        hashes = {row["name"]: row["key_hash"] for row in self._database.fetch_rows(query)}
        return {n: key for n, key in hashes.items() if not self._revocations.is_pending("site", n)}

    def list_sites(self) -> list[Site]:
        """Return all sites by name, sorted in Python because the databases collate differently."""
        rows = self._database.fetch_rows(select(sites))
        return sorted((Site(**row) for row in rows), key=lambda site: site.name)

    def record_status(self, name: str, status: SiteStatusRecord) -> None:
        """Store `status` and update `last_seen`, if the site is enrolled."""
        statement = update(sites).where(sites.c.name == name, sites.c.key_hash.is_not(None))
        with self._database.begin_write() as connection:
            connection.execute(statement.values(last_seen=datetime.now(UTC), **status.model_dump()))

    def record_rejection(self, name: str, reason: str) -> None:
        rejection = SiteRejection(at=datetime.now(UTC), reason=reason).model_dump(mode="json")
        statement = update(sites).where(sites.c.name == name).values(last_rejection=rejection)
        with self._database.begin_write() as connection:
            connection.execute(statement)

    def record_audit_length(self, name: str, key_hash: str, audit_records: int) -> int:
        """Raise the key's stored audit log length to `audit_records`, and return the old length."""
        has_key = (sites.c.name == name) & (sites.c.key_hash == key_hash)
        statement = update(sites).where(has_key, sites.c.audit_records < audit_records)
        with self._database.begin_write() as connection:
            previous: int = connection.scalar(select(sites.c.audit_records).where(has_key)) or 0
            connection.execute(statement.values(audit_records=audit_records))
        return previous

    def remove_site(self, name: str, state: RemovedState) -> None:
        """Delete the site's credentials and fail its jobs, which deletes their stored responses."""
        if not self._database.fetch_rows(select(sites.c.name).where(sites.c.name == name)):
            raise NotFoundError(f"There is no site {name!r}. List the sites to find its name.")
        self._revocations.store_or_defer(
            "site", name, lambda: self._delete_credentials(name, state)
        )
        self._database.purge_deleted_rows()

    def list_pending_revocations(self) -> list[str]:
        return [s.name for s in self.list_sites() if self._revocations.is_pending("site", s.name)]

    def _delete_credentials(self, name: str, state: RemovedState) -> None:
        statement = update(sites).values(state=state, datasets=[], **NO_CREDENTIALS)
        message = f"Site {name!r} is {state}. Submit the job again without it."
        error = JobError(code=ErrorCode.SITE_LEFT, site=name, message=message)
        with self._database.begin_write(purge=True) as connection:
            connection.execute(statement.where(sites.c.name == name))
            unfinished = select(jobs.c.id, jobs.c.sites).where(IS_UNFINISHED)
            for job in connection.execute(unfinished).all():
                if name in job.sites:
                    fail_job(connection, job.id, error)
