"""A typed client of the coordinator's REST API."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast
from urllib.parse import quote

from pydantic import BaseModel

from coordinator.connection import RestConnection
from coordinator.connection import UnreachableError as UnreachableError
from coordinator.models import ErrorCode, Job, JobKind, JobRequest, JobState, Page, Site, Token
from orion_core.base.errors import InputError, OrionError
from orion_core.base.files import FilePath
from orion_core.base.settings import KnowledgeSource
lazy from orion_core.results.causes import CausesResult
lazy from orion_core.results.codebook import CodebookResult
lazy from orion_core.results.discovery import Result
lazy from orion_core.results.effect import EffectResult
lazy from orion_core.results.loading import AnyResult, StoredResult

JobCallback = Callable[[Job], None]

_POLL_SECONDS = 0.25
_RETRY_SECONDS = 0.5


class JobFailedError(OrionError):
    """A job failed, was refused or was cancelled. The attribute `job` holds the details."""

    def __init__(self, job: Job) -> None:
        message = job.error.message if job.error else f"Job {job.id} was {job.state}."
        details = (job.error.options, job.error.questions) if job.error else ()
        super().__init__(message, *details)
        self.job = job


class JobInputError(JobFailedError, InputError):
    """A job's settings are invalid for the sites' data."""


class Client(RestConnection):
    """A connection to one coordinator.

    `ca` is the coordinator's `browser.pem`, unless a public CA signed its certificate. `timeout`
    limits each request, and `patience` the retries during an outage, both in seconds.
    """

    def __init__(
        self,
        url: str,
        token: str,
        *,
        ca: FilePath | None = None,
        timeout: float = 30,
        patience: float = 120,
    ) -> None:
        super().__init__(url, token, ca, timeout)
        self._retry_timeout = patience

    def discover(
        self,
        sites: Sequence[str] | None = None,
        *,
        knowledge: KnowledgeSource = None,
        on_progress: JobCallback | None = None,
        **settings: Any,
    ) -> Result:
        """Run a discovery job and wait for it. `settings` are other fields of `JobRequest`."""
        settings.update(kind=JobKind.DISCOVER, sites=sites)
        return cast(Result, self._run_job(on_progress, knowledge=knowledge, **settings))

    def causes(
        self,
        outcome: str,
        sites: Sequence[str] | None = None,
        *,
        knowledge: KnowledgeSource = None,
        on_progress: JobCallback | None = None,
        **settings: Any,
    ) -> CausesResult:
        """Find the direct causes of `outcome`. `settings` are named as in `find_causes`."""
        settings.update(kind=JobKind.CAUSES, outcome=outcome, sites=sites)
        return cast(CausesResult, self._run_job(on_progress, knowledge=knowledge, **settings))

    def effect(
        self,
        treatment: str,
        outcome: str,
        sites: Sequence[str] | None = None,
        *,
        knowledge: KnowledgeSource = None,
        on_progress: JobCallback | None = None,
        **settings: Any,
    ) -> EffectResult:
        """Estimate the effect of `treatment`. `settings` are named as in `estimate_effect`."""
        settings.update(kind=JobKind.EFFECT, treatment=treatment, outcome=outcome, sites=sites)
        return cast(EffectResult, self._run_job(on_progress, knowledge=knowledge, **settings))

    def codebook(
        self,
        sites: Sequence[str] | None = None,
        *,
        on_progress: JobCallback | None = None,
        **settings: Any,
    ) -> CodebookResult:
        """Describe and compare the sites. `settings` are named as in `build_codebook`."""
        settings.update(kind=JobKind.CODEBOOK, sites=sites)
        return cast(CodebookResult, self._run_job(on_progress, **settings))

    def me(self) -> Token:
        return self._request_model(Token, "GET", "/v1/me")

    def sites(self) -> list[Site]:
        return list(self._iterate_pages(Page[Site], "/v1/sites"))

    def jobs(self) -> Iterator[Job]:
        """Yield the jobs, newest first, fetching one page at a time."""
        return self._iterate_pages(Page[Job], "/v1/jobs")

    def submit(self, request: JobRequest, idempotency_key: str | None = None) -> Job:
        """Start a job. A repeated `idempotency_key` returns the existing job instead."""
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        body = request.model_dump(mode="json", exclude_unset=True)
        return self._request_model(Job, "POST", "/v1/jobs", json=body, headers=headers)

    def job(self, job_id: str, wait: float = 0) -> Job:
        """Return a job's state, after waiting up to `wait` seconds for it to finish."""
        return self._request_model(Job, "GET", _build_job_path(job_id), params={"wait": wait})

    def cancel(self, job_id: str) -> Job:
        return self._request_model(Job, "POST", f"{_build_job_path(job_id)}/cancel")

    def delete(self, job_id: str) -> None:
        """Delete a job and its stored responses. Requires an admin token."""
        self.request("DELETE", _build_job_path(job_id))

    def result(self, job_id: str) -> AnyResult:
        return self._fetch_result(self.job(job_id))

    def wait(
        self, job_id: str, on_progress: JobCallback | None = None, timeout: float | None = None
    ) -> AnyResult:
        """Wait for a job and return its result. `on_progress` receives each change of the job."""
        return self._fetch_result(self._poll_job(self.job(job_id), on_progress, timeout))

    def _run_job(self, on_progress: JobCallback | None, **fields: Any) -> AnyResult:
        job = self.submit(JobRequest.from_arguments(**fields))
        try:
            job = self._poll_job(job, on_progress, timeout=None)
        except KeyboardInterrupt:
            # The caller has no job ID to resume with, so stop using the sites' quotas.
            with suppress(OrionError):
                self.cancel(job.id)
            raise
        return self._fetch_result(job)

    def _poll_job(self, job: Job, on_progress: JobCallback | None, timeout: float | None) -> Job:
        start_time, reported_job = time.monotonic(), None
        while True:
            if on_progress and job != reported_job:
                on_progress(reported_job := job)
            if job.state.is_finished:
                return job
            if timeout is not None and time.monotonic() - start_time >= timeout:
                raise TimeoutError(f"Job {job.id} is still {job.state} after {timeout:g} s.")
            job = self._call_with_retry(job, partial(self.job, job.id, wait=_POLL_SECONDS))

    def _call_with_retry[T](self, job: Job, send_request: Callable[[], T]) -> T:
        """Retry while the coordinator is unreachable, because jobs survive its restart."""
        deadline = time.monotonic() + self._retry_timeout
        while True:
            try:
                return send_request()
            except UnreachableError as error:
                if time.monotonic() >= deadline:
                    raise UnreachableError(f"{error} Job {job.id} was not cancelled.") from error
                time.sleep(_RETRY_SECONDS)

    def _fetch_result(self, job: Job) -> AnyResult:
        if job.state.is_finished and job.state is not JobState.SUCCEEDED:
            is_input_error = job.error is not None and job.error.code is ErrorCode.INVALID_INPUT
            raise JobInputError(job) if is_input_error else JobFailedError(job)
        path = f"{_build_job_path(job.id)}/result"
        send_request = partial(self._request_model, StoredResult, "GET", path)
        return self._call_with_retry(job, send_request).root

    def _iterate_pages[Item: BaseModel](self, model: type[Page[Item]], path: str) -> Iterator[Item]:
        page = self._request_model(model, "GET", path)
        yield from page.items
        while page.next is not None:
            page = self._request_model(model, "GET", path, params={"after": page.next})
            yield from page.items


def _build_job_path(job_id: str) -> str:
    return f"/v1/jobs/{quote(job_id, safe='')}"
