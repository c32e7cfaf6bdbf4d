"""Copying tokens, sites and jobs between databases. Stored site responses are never copied."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import Connection, delete, insert, select

from coordinator.models import ErrorCode, JobError, SiteState
from coordinator.store.jobs import IS_UNFINISHED, fail_job
from coordinator.store.schema import jobs, sites, tokens
from coordinator.store.sites import NO_CREDENTIALS

Row = Mapping[Any, Any]

_JOB_BATCH_SIZE = 50
_REVOKED_SITE: Row = {"state": SiteState.REVOKED, "datasets": [], **NO_CREDENTIALS}
_RESTORED_ERROR = JobError(
    code=ErrorCode.RESTORED,
    message="The coordinator was restored from a backup made while the job ran. Submit it again.",
)


@dataclass(frozen=True)
class AccessRights:
    """The rows that grant access: tokens by ID, and sites by name."""

    tokens: dict[str, Row]
    sites: dict[str, Row]

    def __bool__(self) -> bool:
        return bool(self.tokens or self.sites)

    @classmethod
    def from_database(cls, connection: Connection) -> Self:
        return cls(
            {row["id"]: dict(row) for row in connection.execute(select(tokens)).mappings()},
            {row["name"]: dict(row) for row in connection.execute(select(sites)).mappings()},
        )

    def restrict_to(self, newer: AccessRights) -> AccessRights:
        """Return these rights without those that `newer` has revoked or does not contain."""
        return AccessRights(
            {
                key: {**row, "sites": sorted({*row["sites"]} & {*newer.tokens[key]["sites"]})}
                for key, row in self.tokens.items()
                if key in newer.tokens
            },
            {
                name: newer.sites.get(name, {**row, **_REVOKED_SITE} if _has_access(row) else row)
                for name, row in self.sites.items()
            },
        )

    def describe_difference(self, other: AccessRights) -> list[str]:
        """Return one line for each right that is granted here but not in `other`."""
        lines = []
        for key, row in self.tokens.items():
            token = f"token {key} of {row['role']} {row['name']!r}"
            if key not in other.tokens:
                lines.append(token + (f", for {_join_names(row['sites'])}" if row["sites"] else ""))
            elif extra_sites := {*row["sites"]} - {*other.tokens[key]["sites"]}:
                lines.append(f"the grant of {_join_names(extra_sites)} to {token}")
        for name, row in self.sites.items():
            if _has_access(row) and not (name in other.sites and _has_access(other.sites[name])):
                lines.append(f"site {name!r}")
        return lines


def copy_rows(source: Connection, target: Connection, rights: AccessRights) -> None:
    """Replace the contents of `target` with `rights` and the jobs of `source`.

    Unfinished jobs are marked as failed, because they may have been cancelled since.
    """
    for table in (jobs, tokens, sites):
        target.execute(delete(table))
    for table, rows in ((tokens, rights.tokens), (sites, rights.sites)):
        if rows:
            target.execute(insert(table), list(rows.values()))
    # The target assigns new job numbers, which keeps its sequence ahead of them.
    columns = [column for column in jobs.c if column is not jobs.c.number]
    query = select(*columns).order_by(jobs.c.number).execution_options(yield_per=_JOB_BATCH_SIZE)
    for batch in source.execute(query).mappings().partitions():
        target.execute(insert(jobs), list(map(dict, batch)))
    for job_id in target.scalars(select(jobs.c.id).where(IS_UNFINISHED)).all():
        fail_job(target, job_id, _RESTORED_ERROR)


def _has_access(site: Row) -> bool:
    return bool(site["key_hash"] or site["invitation_hash"])


def _join_names(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names)))
