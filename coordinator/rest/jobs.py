"""Routes that submit, poll, cancel and delete jobs, and return their results."""

import asyncio
from typing import Annotated

import structlog
from fastapi import APIRouter, Depends, Header, Path, Query, Response
from pydantic import BeforeValidator

from coordinator.errors import ConflictError, NotFoundError
from coordinator.models import (
    MAX_LONG_POLL_SECONDS,
    Job,
    JobRequest,
    JobState,
    Page,
    Token,
    check_body_size,
)
from coordinator.rest.dependencies import (
    DEFAULT_PAGE_LIMIT,
    ActiveService,
    AdminToken,
    BearerSecret,
    CallerToken,
    PageLimit,
    authenticate_caller,
)
from coordinator.rest.problems import describe_errors
from coordinator.service import CoordinatorService
from orion_core.results.loading import AnyResult, parse_result
from orion_core.views.dispatch import (
    Format,
    UnsupportedFormatError,
    build_view_model,
    render_result,
)

log = structlog.get_logger()
router = APIRouter(prefix="/v1/jobs", tags=["jobs"], responses=describe_errors(401, 422, 503))


async def _load_job(service: CoordinatorService, job_id: str) -> Job | None:
    return await asyncio.to_thread(service.store.jobs.get_job, job_id) if job_id.isalnum() else None


def _require_access(job: Job | None, caller: Token, job_id: str) -> Job:
    """Return `job`. Raise the same NotFoundError if it is None or `caller` may not view it."""
    if job is None or not caller.can_view_job(job):
        raise NotFoundError(f"You have no job {job_id!r}. List your jobs to find its id.")
    return job


async def _get_authorized_job(
    service: ActiveService, secret: BearerSecret, job_id: Annotated[str, Path(alias="id")]
) -> Job:
    """Return the job `job_id` if the bearer of `secret` may view it."""
    # A job stops when its token loses access, so that token can poll it without a database query.
    active_job = service.runner.get_active_job(job_id)
    if active_job and service.runner.is_submitted_with(job_id, secret):
        return active_job
    caller = await authenticate_caller(service, secret)
    job = service.runner.get_active_job(job_id) or await _load_job(service, job_id)
    return _require_access(job, caller, job_id)


AuthorizedJob = Annotated[Job, Depends(_get_authorized_job)]


def _load_result(service: CoordinatorService, job: Job) -> AnyResult:
    """Return the stored result of `job` in the current format. Raise ConflictError if none."""
    result_json = service.store.jobs.get_result_json(job.id)
    if result_json is None:
        cause = f" {job.error.message}" if job.error else ""
        raise ConflictError(f"Job {job.id} has no result: its state is '{job.state}'.{cause}")
    return parse_result(result_json)


@router.post("", status_code=202, responses=describe_errors(400, 409, 413, 429))
async def submit_job(
    # JobRequest has no such limit, since a stored request also holds every default value.
    request: Annotated[JobRequest, BeforeValidator(check_body_size)],
    service: ActiveService,
    caller: CallerToken,
    secret: BearerSecret,
    response: Response,
    idempotency_key: Annotated[
        str | None,
        Header(
            pattern=r"^[ -~]{1,255}$",
            description="A repeated key returns the existing job and creates no new one.",
        ),
    ] = None,
) -> Job:
    """Start a job. Its sites are fixed now, and it uses one version of each site's table."""
    job = await service.runner.submit_job(caller, secret, request, idempotency_key)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.get("")
async def list_jobs(
    service: ActiveService,
    caller: CallerToken,
    limit: PageLimit = DEFAULT_PAGE_LIMIT,
    after: Annotated[int | None, Query(ge=1, lt=2**31, description="A page's `next`.")] = None,
) -> Page[Job]:
    """List the caller's jobs, or all jobs for an admin, newest first."""
    page = await asyncio.to_thread(service.store.jobs.list_jobs, caller, limit, after)
    return Page(items=list(map(service.runner.get_current_job, page.items)), next=page.next)


@router.get("/{id}", responses=describe_errors(404))
async def get_job(
    job: AuthorizedJob,
    service: ActiveService,
    secret: BearerSecret,
    wait: Annotated[
        float,
        Query(ge=0, le=MAX_LONG_POLL_SECONDS, description="Seconds to wait for the job to end."),
    ] = 0,
) -> Job:
    """Return a job's state and progress."""
    if wait and not job.state.is_finished:
        await service.runner.wait_for_job(job.id, wait)
        return await _get_authorized_job(service, secret, job.id)
    return job


@router.get("/{id}/result", response_model=AnyResult, responses=describe_errors(404, 409))
def get_result(job: AuthorizedJob, service: ActiveService) -> Response:
    """Return the result of a job that succeeded. No other job has even a partial result."""
    return Response(_load_result(service, job).to_json(), media_type="application/json")


@router.get(
    "/{id}/export/{format}",
    response_class=Response,
    responses={
        200: {"content": {format.media_type: {} for format in Format}},
        **describe_errors(404, 409),
    },
)
def export_result(
    job: AuthorizedJob,
    service: ActiveService,
    format: Format,
    site: Annotated[str | None, Query(description="Export this site's graph.")] = None,
) -> Response:
    """Return the result as a report, figure, table or graph file, if its kind has `format`."""
    try:
        content = render_result(_load_result(service, job), format, site=site)
    except UnsupportedFormatError as error:
        raise ConflictError(str(error)) from error
    headers = {"Content-Disposition": f'attachment; filename="orion-{job.id}{format.suffix}"'}
    return Response(content, headers=headers, media_type=format.media_type)


@router.get("/{id}/view", include_in_schema=False)
def get_view_model(job: AuthorizedJob, service: ActiveService) -> dict[str, object]:
    """Return the view model that the web page draws. Its schema may change in any release."""
    return build_view_model(_load_result(service, job))


@router.post("/{id}/cancel", responses=describe_errors(404, 409))
async def cancel_job(job: AuthorizedJob, service: ActiveService, caller: CallerToken) -> Job:
    """Cancel a job, including its requests at the sites. The call is idempotent."""
    await asyncio.to_thread(service.store.jobs.finish_job, job.id, JobState.CANCELLED)
    await service.reconcile_with_store()
    job = _require_access(await _load_job(service, job.id), caller, job.id)
    if job.state is not JobState.CANCELLED:
        raise ConflictError(f"Job {job.id} cannot be cancelled: its state is '{job.state}'.")
    return job


@router.delete("/{id}", status_code=204, responses=describe_errors(403, 404))
async def delete_job(admin: AdminToken, job: AuthorizedJob, service: ActiveService) -> None:
    """Delete a job and its result. A running job is stopped first."""
    await asyncio.to_thread(service.store.jobs.delete_job, job.id)
    log.info("job deleted", job=job.id, by=admin.name)
    await service.reconcile_with_store()
