"""Admission and tracking of unfinished jobs. Public methods must be called on the event loop."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import structlog
from sqlalchemy.exc import DBAPIError

from coordinator.errors import ConflictError, QueueFullError
from coordinator.jobs.execution import JobExecution
from coordinator.jobs.resources import JobResources
from coordinator.jobs.scheduler import estimate_memory
from coordinator.models import Job, JobRequest, JobState, Site, SiteState, Token
from coordinator.store.tokens import hash_secret
from orion_core.base.errors import InputError
from orion_core.base.names import suggest_name
from orion_core.base.study_validation import validate_site_names

log = structlog.get_logger()

STOP_TIMEOUT_SECONDS = 2


class JobRunner:
    def __init__(self, resources: JobResources) -> None:
        self._resources = resources
        self._store = resources.store
        self._executions: dict[str, JobExecution] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        # The hash of the bearer secret that submitted each job. Resumed jobs have no entry.
        self._secret_hashes: dict[str, str] = {}
        self._admission_lock = asyncio.Lock()

    @property
    def is_stalled(self) -> bool:
        """Whether any job is retrying a database call."""
        return bool(self._resources.store_client.stalled_job_ids)

    def count_jobs(self, state: JobState) -> int:
        executions = list(self._executions.values())
        return sum(execution.get_current_job().state is state for execution in executions)

    def get_current_job(self, stored: Job) -> Job:
        """Return the in-memory version of a stored job, if there is one."""
        return stored if stored.state.is_finished else self.get_active_job(stored.id) or stored

    def get_active_job(self, job_id: str) -> Job | None:
        """Return the job if it is queued, waiting or running in this process."""
        if job_id not in self._executions or self._tasks[job_id].cancelling():
            return None
        return self._executions[job_id].get_current_job()

    def is_submitted_with(self, job_id: str, secret: str) -> bool:
        return self._secret_hashes.get(job_id) == hash_secret(secret)

    async def submit_job(
        self, caller: Token, secret: str, request: JobRequest, idempotency_key: str | None
    ) -> Job:
        async with self._admission_lock:
            counts = Counter(execution.job.analyst for execution in self._executions.values())
            job, memory = await asyncio.to_thread(
                self._admit_job, caller, request, idempotency_key, counts
            )
            self._start_job(job, memory)
            if memory is not None:
                self._secret_hashes[job.id] = hash_secret(secret)
        return self.get_current_job(job)

    async def wait_for_job(self, job_id: str, timeout: float) -> None:
        if job_id in self._tasks:
            await asyncio.wait([self._tasks[job_id]], timeout=timeout)

    async def reconcile_jobs(self) -> None:
        """Start the stored jobs that are unfinished, and cancel the tasks of all others.

        This resumes jobs after a crash, and stops those that were cancelled or lost a site.
        """
        async with self._admission_lock:
            stale_tasks = dict(self._tasks)
            for job_id in await asyncio.to_thread(self._store.list_runnable_ids):
                if stale_tasks.pop(job_id, None) is None and (
                    job := await asyncio.to_thread(self._store.jobs.get_job, job_id)
                ):
                    self._start_job(job, memory=None)
            for task in stale_tasks.values():
                task.cancel()

    async def stop_jobs(self) -> None:
        """Stop all jobs, leaving them unfinished in the store for the next coordinator."""
        executions, tasks = list(self._executions.values()), list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(DBAPIError, TimeoutError):
            async with asyncio.timeout(STOP_TIMEOUT_SECONDS):
                for execution in executions:
                    await asyncio.to_thread(execution.record_clean_stop)

    def _admit_job(
        self, caller: Token, request: JobRequest, key: str | None, job_counts: Counter[str]
    ) -> tuple[Job, int | None]:
        """Return a new job and its memory estimate, or the job with idempotency `key` and None."""
        if key and (existing := self._store.jobs.find_by_idempotency_key(caller.name, key)):
            if existing.request != request or not caller.can_view_job(existing):
                raise ConflictError("The idempotency key belongs to another job. Use a new key.")
            return existing, None
        registry = self._store.sites.list_sites()
        sites = _resolve_sites(caller, request.sites, registry)
        request.validate_submission()
        if request.study:
            granted = [site.name for site in registry if caller.can_use_site(site.name)]
            validate_site_names(request.study, sites, granted)
        memory = estimate_memory(request, sites, registry)
        self._resources.scheduler.check_memory(memory)
        self._check_fair_share(caller.name, job_counts)
        job = self._store.jobs.create_job(caller, request, sites, key)
        log.info("job submitted", job=job.id, analyst=job.analyst, sites=len(job.sites))
        return job, memory

    def _check_fair_share(self, analyst: str, job_counts: Counter[str]) -> None:
        """Raise QueueFullError if the queue is full and `analyst` holds at least an equal share."""
        capacity = self._resources.config.max_running_jobs + self._resources.config.max_queued_jobs
        fair_share = capacity / len({*job_counts, analyst})
        if job_counts.total() >= capacity and job_counts[analyst] >= fair_share:
            raise QueueFullError(
                f"The queue is full (capacity {capacity}), and your share of it is in use. Submit "
                "again when some of your jobs have finished."
            )

    def _start_job(self, job: Job, memory: int | None) -> None:
        if job.id in self._executions or job.state.is_finished:
            return
        self._executions[job.id] = execution = JobExecution(job, self._resources, memory)
        self._tasks[job.id] = task = asyncio.create_task(execution.run_job())
        task.add_done_callback(lambda _: self._remove_job(job.id))

    def _remove_job(self, job_id: str) -> None:
        del self._executions[job_id], self._tasks[job_id]
        self._secret_hashes.pop(job_id, None)
        asyncio.get_running_loop().run_in_executor(None, self._report_outcome, job_id)

    def _report_outcome(self, job_id: str) -> None:
        with suppress(DBAPIError):
            job = self._store.jobs.get_job(job_id)
            if job is not None and job.state.is_finished:
                seconds = (datetime.now(UTC) - job.created_at).total_seconds()
                self._resources.metrics.jobs_finished.labels(job.state).inc()
                self._resources.metrics.job_seconds.observe(seconds)
                cause = job.error.model_dump(include={"code", "site", "rule"}) if job.error else {}
                log.info("job finished", job=job.id, state=job.state, **cause)


def _resolve_sites(caller: Token, requested: Sequence[str] | None, sites: list[Site]) -> list[str]:
    """Return the sites of a new job. A site not granted to `caller` is reported as unknown."""
    states = {site.name: site.state for site in sites if caller.can_use_site(site.name)}
    enrolled = [name for name, state in states.items() if state is SiteState.OFFLINE]
    if not enrolled:
        raise InputError("No enrolled site is granted to you. Contact the coordinator's admin.")
    for name in requested or ():
        if name not in states:
            raise InputError(f"You have no site {name!r}. {suggest_name(name, enrolled)}")
        if name not in enrolled:
            raise InputError(f"Site {name!r} is {states[name]}, not enrolled. Omit it.")
    return sorted(set(requested or enrolled))
