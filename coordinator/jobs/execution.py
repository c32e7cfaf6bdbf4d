"""Execution of one job: its search runs in a worker, and its rounds on the event loop.

A job is a pure function of its responses, so it can release its slot and worker at any time and
replay later. It does so when it waits for a site, is preempted, or needs more memory.
"""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import structlog

from coordinator.errors import JobAbortedError, JobInterruptedError, SiteError
from coordinator.jobs.failures import STALLED_STAGE, UNEXPECTED_ERROR, build_crash_error
from coordinator.jobs.messages import JobOutcome, Payloads, RoundRequest
from coordinator.jobs.resources import JobResources
from coordinator.jobs.rounds import RoundExecutor
from coordinator.jobs.scheduler import Reservation, estimate_memory
from coordinator.jobs.workers import SearchWorker, WorkerDiedError, WorkerMessage
from coordinator.models import ErrorCode, Job, JobProgress, JobState

log = structlog.get_logger()

# Consecutive crashes of a job's worker or of the coordinator, with no round stored in between.
MAX_CRASHES = 4
# A job starts again if a site no longer has the version of its table that the job began with.
MAX_RESTARTS = 3
MEMORY_CHECK_SECONDS = 0.1


class _ReservationExceededError(Exception):
    """The search uses more memory than it reserved, and the excess is not available."""


class JobExecution:
    def __init__(self, job: Job, resources: JobResources, memory: int | None) -> None:
        """`memory` is the estimate in bytes for a new job, and None for a resumed one."""
        self.job = job
        self._resources = resources
        self._store = resources.store.jobs
        self._changed = asyncio.Event()
        self._rounds = RoundExecutor(job, resources, self._changed.set)
        self._memory = memory or 0
        self._is_queued = True
        self._restart_count = 0
        self._crash_count = int(memory is None)
        # Whether the stored `attempts` already include a crash during the current attempt.
        self._is_attempt_counted = False

    def get_current_job(self) -> Job:
        """Return the job with its in-memory state and progress, which are newer than the stored."""
        waits, progress, slow = self._rounds.waits, self._rounds.progress, self._rounds.slow_sites
        state = JobState.QUEUED if self._is_queued else JobState.RUNNING
        if self.job.id in self._resources.store_client.stalled_job_ids:
            progress = progress.model_copy(update={"stage": STALLED_STAGE})
        update = {"state": JobState.WAITING if waits else state, "waiting_for": waits}
        return self.job.model_copy(update={**update, "progress": progress, "slow_sites": slow})

    async def run_job(self) -> None:
        """Run until the outcome is stored. Cancellation also stops the work at the sites."""
        with suppress(JobInterruptedError):
            try:
                outcome = await self._run_attempts()
            except JobInterruptedError:
                raise
            except JobAbortedError as aborted:
                outcome = JobOutcome(error=aborted.error)
            except Exception:  # A failing job must not stop the service.
                log.exception("job crashed", job=self.job.id)
                outcome = JobOutcome(error=UNEXPECTED_ERROR)
            await self._save_outcome(outcome)

    def record_clean_stop(self) -> None:
        """Undo the counted attempt, since a shutdown or failover is not a crash. This blocks."""
        if self._is_attempt_counted:
            self._store.set_attempts(self.job.id, self._crash_count - 1)

    async def _run_attempts(self) -> JobOutcome:
        if self._crash_count:
            self._crash_count += await self._call_store(self._store.get_attempts, self.job.id)
            await self._update_memory_estimate()
        while self._crash_count < MAX_CRASHES:
            try:
                if outcome := await self._run_in_slot():
                    return outcome
            except WorkerDiedError:
                log.warning("worker died", job=self.job.id)
                self._crash_count, self._is_attempt_counted = self._crash_count + 1, False
            except SiteError as error:
                self._restart_count += 1
                if (
                    error.error.code is not ErrorCode.DATA_CHANGED
                    or self._restart_count > MAX_RESTARTS
                ):
                    raise
                log.info("job restarted on new data", job=self.job.id, site=error.error.site)
                self._rounds.progress = JobProgress()
            except _ReservationExceededError:
                log.info("job queued for more memory", job=self.job.id, bytes=self._memory)
            # A site may have connected for the first time and reported its columns.
            await self._update_memory_estimate()
        return JobOutcome(error=build_crash_error(MAX_CRASHES))

    async def _update_memory_estimate(self) -> None:
        sites = await self._call_store(self._resources.store.sites.list_sites)
        self._memory = max(self._memory, estimate_memory(self.job.request, self.job.sites, sites))
        self._resources.scheduler.check_memory(self._memory)

    async def _run_in_slot(self) -> JobOutcome | None:
        """Run the search from its start. Return None if a round had to finish without the slot."""
        job, scheduler, workers = self.job, self._resources.scheduler, self._resources.workers
        reservation = Reservation(
            job.analyst, job.created_at, self._memory, self._crash_count > 1, self._changed.set
        )
        self._is_queued = True
        with ExitStack() as stack:
            async with scheduler.acquire_slot(reservation), workers.acquire_worker() as worker:
                self._is_queued = False
                await self._count_attempt(True)
                advance_search = partial(self._advance_search, worker, reservation)
                message = await advance_search(job)
                while isinstance(message, RoundRequest):
                    if payloads := await self._rounds.replay_round(message):
                        message = await advance_search(payloads)
                        continue
                    stack.close()
                    coroutine = self._rounds.send_round(message)
                    round_task = stack.enter_context(self._start_task(coroutine))
                    while not (round_task.done() or reservation.is_preempted or self._rounds.waits):
                        await self._wait_for_change()
                    if not round_task.done():
                        break
                    with self._start_task(advance_search(round_task.result())) as step:
                        # Store the responses while the worker computes, before its next round.
                        await self._save_round(message, round_task.result())
                        message = await step
                else:
                    return message
            while not round_task.done():
                await self._count_attempt(not self._rounds.waits)
                await self._wait_for_change()
            await self._save_round(message, round_task.result())
        return None

    async def _advance_search(
        self, worker: SearchWorker, reservation: Reservation, message: Job | Payloads
    ) -> WorkerMessage:
        """Return the worker's next message, and kill the worker if it exceeds its memory."""
        scheduler = self._resources.scheduler
        with self._start_task(worker.exchange_message(message)) as step:
            while not step.done():
                await asyncio.wait([step], timeout=MEMORY_CHECK_SECONDS)
                if not scheduler.try_extend(reservation, used_bytes := worker.used_bytes):
                    worker.kill()
                    scheduler.check_memory(used_bytes)
                    self._memory = min(2 * used_bytes, scheduler.memory_limit)
                    raise _ReservationExceededError
                self._memory = reservation.memory
            return step.result()

    async def _save_round(self, round_request: RoundRequest, payloads: Payloads) -> None:
        await self._rounds.save_round(round_request, payloads)
        self._crash_count, self._is_attempt_counted = 0, False

    async def _count_attempt(self, is_working: bool) -> None:
        """After a first crash, store the next one in advance, for as long as the job is working."""
        if self._crash_count and is_working != self._is_attempt_counted:
            self._is_attempt_counted = is_working
            attempts = self._crash_count - 1 + is_working
            await self._call_store(self._store.set_attempts, self.job.id, attempts)

    async def _save_outcome(self, outcome: JobOutcome) -> None:
        if outcome.traceback:
            log.error("job crashed", job=self.job.id, exception=outcome.traceback)
        if error := outcome.error:
            state = JobState.REFUSED if error.code is ErrorCode.REFUSED else JobState.FAILED
            await self._call_store(self._store.finish_job, self.job.id, state, error)
        else:
            progress = self._rounds.progress.model_copy(update={"stage": "done"})
            await self._call_store(self._store.save_result, self.job.id, progress, outcome.result)

    async def _call_store[Value](self, method: Callable[..., Value], *args: object) -> Value:
        call = partial(method, *args)
        return await self._resources.store_client.call_with_retry(self.job.id, call)

    async def _wait_for_change(self) -> None:
        await self._changed.wait()
        self._changed.clear()

    @contextmanager
    def _start_task[T](self, coroutine: Coroutine[Any, Any, T]) -> Generator[asyncio.Task[T]]:
        """Yield a task that is cancelled on exit. Only its result raises its exception."""

        def on_done(task: asyncio.Task[T]) -> None:
            self._changed.set()
            if not task.cancelled():
                task.exception()

        task = asyncio.create_task(coroutine)
        task.add_done_callback(on_done)
        try:
            yield task
        finally:
            task.cancel()
