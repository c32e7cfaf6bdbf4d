"""Storage of jobs, their results, and the site responses from which they resume."""

import secrets
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from sqlalchemy import Connection, RowMapping, bindparam, delete, insert, select, update
from sqlalchemy.exc import DBAPIError

from coordinator.models import (
    ErrorCode,
    Job,
    JobError,
    JobProgress,
    JobRequest,
    JobState,
    Page,
    Token,
    TokenRole,
)
from coordinator.store.database import Database
from coordinator.store.schema import jobs, responses, tokens

IS_UNFINISHED = jobs.c.finished_at.is_(None)
# Equivalent to IS_UNFINISHED, but able to use the index on `state`.
_HAS_ACTIVE_STATE = jobs.c.state.in_([state for state in JobState if not state.is_finished])

_SELECT_JOBS = select(*(column for column in jobs.c if column is not jobs.c.result))
_SELECT_JOB = _SELECT_JOBS.where(jobs.c.id == bindparam("job"))
_UPDATE_UNFINISHED = update(jobs).where(jobs.c.id == bindparam("job"), IS_UNFINISHED)
_INSERT_RESPONSES = insert(responses)
_DELETE_RESPONSES = delete(responses).where(
    responses.c.job_id == bindparam("job"), responses.c.round >= bindparam("first_round")
)


@dataclass(frozen=True)
class StoredResponse:
    """One site's response in one round. It is replayed only for a request with the same hash."""

    request_hash: str
    payload: bytes


def generate_id() -> str:
    return secrets.token_hex(8)


def _parse_job(row: RowMapping) -> Job:
    """Ignore `row_charge`, which a running 0.2.0 coordinator stores even after a migration."""
    request = {key: value for key, value in row["request"].items() if key != "row_charge"}
    return Job.model_validate({**row, "request": request})


def _finish_job(connection: Connection, job_id: str, state: JobState, **columns: object) -> bool:
    """Set a job's final state and delete its responses. Return False if it had already finished.

    Of cancellation, failure and success, the first to commit wins.
    """
    values = {"job": job_id, "state": state, "finished_at": datetime.now(UTC), **columns}
    is_updated = bool(connection.execute(_UPDATE_UNFINISHED, values).rowcount)
    connection.execute(_DELETE_RESPONSES, {"job": job_id, "first_round": 0})
    return is_updated


def fail_job(connection: Connection, job_id: str, error: JobError) -> None:
    _finish_job(connection, job_id, JobState.FAILED, error=error.model_dump())


def _check_authorisations(
    connection: Connection, revoked_ids: Sequence[str] = ()
) -> dict[str, bool]:
    """Map each unfinished job's ID, oldest first, to whether its token still grants its sites."""
    query = select(jobs.c.id, jobs.c.analyst, jobs.c.sites, jobs.c.token_id)
    unfinished = connection.execute(query.where(_HAS_ACTIVE_STATE).order_by(jobs.c.number)).all()
    if not unfinished:
        return {}
    token_query = select(tokens).where(tokens.c.name.in_({job.analyst for job in unfinished}))
    valid_tokens = [Token(**row) for row in connection.execute(token_query).mappings()]
    return {
        job.id: any(
            token.name == job.analyst
            and not (token.is_expired or token.id in revoked_ids)
            and job.token_id in (token.id, None)
            and all(map(token.can_use_site, job.sites))
            for token in valid_tokens
        )
        for job in unfinished
    }


def fail_unauthorised_jobs(connection: Connection) -> None:
    message = "The job's token expired, was revoked or lost one of its sites. Contact the admin."
    for job_id, is_authorised in _check_authorisations(connection).items():
        if not is_authorised:
            fail_job(connection, job_id, JobError(code=ErrorCode.REVOKED, message=message))


class JobStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create_job(
        self, owner: Token, request: JobRequest, sites: Sequence[str], idempotency_key: str | None
    ) -> Job:
        job = Job(
            id=generate_id(),
            state=JobState.QUEUED,
            analyst=owner.name,
            sites=sorted(sites),
            request=request,
            progress=JobProgress(),
            created_at=datetime.now(UTC),
        )
        row = job.model_dump(exclude={"waiting_for", "slow_sites"})
        row |= {"idempotency_key": idempotency_key, "token_id": owner.id}
        with self._database.begin_write() as connection:
            connection.execute(insert(jobs), row)
        return job

    def get_job(self, job_id: str) -> Job | None:
        rows = self._database.fetch_rows(_SELECT_JOB, job=job_id)
        return _parse_job(rows[0]) if rows else None

    def find_by_idempotency_key(self, analyst: str, key: str) -> Job | None:
        query = _SELECT_JOBS.where(jobs.c.analyst == analyst, jobs.c.idempotency_key == key)
        rows = self._database.fetch_rows(query)
        return _parse_job(rows[0]) if rows else None

    def list_runnable_ids(self, revoked_token_ids: Sequence[str] = ()) -> list[str]:
        """Return the IDs of unfinished jobs, oldest first, and fail the unauthorised ones.

        Such a job was submitted while its token was being revoked, or before an upgrade.
        """
        with self._database.engine.connect() as connection:
            authorisations = _check_authorisations(connection, revoked_token_ids)
        if not all(authorisations.values()):
            with suppress(DBAPIError), self._database.begin_write(purge=True) as connection:
                fail_unauthorised_jobs(connection)
        return [job_id for job_id, is_authorised in authorisations.items() if is_authorised]

    def list_jobs(self, viewer: Token, limit: int, before: int | None = None) -> Page[Job]:
        """Return the jobs visible to `viewer` whose number is below `before`, newest first."""
        query = _SELECT_JOBS.order_by(jobs.c.number.desc()).execution_options(yield_per=limit + 1)
        if viewer.role is not TokenRole.ADMIN:
            query = query.where(jobs.c.analyst == viewer.name)
        if before is not None:
            query = query.where(jobs.c.number < before)
        with self._database.engine.connect() as connection, connection.execute(query) as rows:
            numbered = ((row["number"], _parse_job(row)) for row in rows.mappings())
            visible = ((number, job) for number, job in numbered if viewer.can_view_job(job))
            page = list(islice(visible, limit + 1))
        cursor = str(page[limit - 1][0]) if len(page) > limit else None
        return Page[Job](items=[job for _, job in page[:limit]], next=cursor)

    def get_result_json(self, job_id: str) -> str | None:
        """Return the result as it was stored, possibly by an earlier release."""
        rows = self._database.fetch_rows(select(jobs.c.result).where(jobs.c.id == job_id))
        return rows[0]["result"] if rows else None

    def finish_job(self, job_id: str, state: JobState, error: JobError | None = None) -> bool:
        """End a job without a result. Return False if it had already finished."""
        with self._database.begin_write(purge=True) as connection:
            return _finish_job(connection, job_id, state, error=error and error.model_dump())

    def save_result(self, job_id: str, progress: JobProgress, result: str) -> bool:
        """Mark a job as succeeded with a JSON `result`. Return False if it had already finished."""
        columns = {"progress": progress.model_dump(), "result": result}
        with self._database.begin_write(purge=True) as connection:
            return _finish_job(connection, job_id, JobState.SUCCEEDED, **columns)

    def delete_job(self, job_id: str) -> None:
        with self._database.begin_write(purge=True) as connection:
            connection.execute(delete(jobs).where(jobs.c.id == job_id))
        self._database.purge_deleted_rows()

    def delete_finished_jobs(self, before: datetime) -> int:
        """Delete the jobs that finished before `before`, and return their number."""
        with self._database.begin_write(purge=True) as connection:
            return connection.execute(delete(jobs).where(jobs.c.finished_at < before)).rowcount

    def get_attempts(self, job_id: str) -> int:
        rows = self._database.fetch_rows(select(jobs.c.attempts).where(jobs.c.id == job_id))
        return rows[0]["attempts"] if rows else 0

    def set_attempts(self, job_id: str, attempts: int) -> None:
        with self._database.begin_write() as connection:
            connection.execute(_UPDATE_UNFINISHED, {"job": job_id, "attempts": attempts})

    def save_round(
        self, job_id: str, number: int, by_site: Mapping[str, StoredResponse], progress: JobProgress
    ) -> bool:
        """Store round `number` atomically, replacing that round and any later ones.

        If the job has finished, store nothing and return False.
        """
        rows = [
            {
                "job_id": job_id,
                "round": number,
                "site": site,
                "request_hash": response.request_hash,
                "payload": zlib.compress(response.payload, level=1),
            }
            for site, response in by_site.items()
        ]
        values = {"state": JobState.RUNNING, "progress": progress.model_dump(), "attempts": 0}
        with self._database.begin_write() as connection:
            if not connection.execute(_UPDATE_UNFINISHED, {"job": job_id, **values}).rowcount:
                return False
            connection.execute(_DELETE_RESPONSES, {"job": job_id, "first_round": number})
            connection.execute(_INSERT_RESPONSES, rows)
        return True

    def load_round(self, job_id: str, number: int) -> dict[str, StoredResponse]:
        query = select(responses).where(responses.c.job_id == job_id, responses.c.round == number)
        return {
            row["site"]: StoredResponse(row["request_hash"], zlib.decompress(row["payload"]))
            for row in self._database.fetch_rows(query)
        }
