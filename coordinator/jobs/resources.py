"""The resources that all running jobs share."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import structlog
from sqlalchemy.exc import DBAPIError

from coordinator.agents.connections import ConnectionRegistry
from coordinator.config import CoordinatorConfig
from coordinator.errors import JobInterruptedError
from coordinator.jobs.scheduler import JobScheduler
from coordinator.jobs.workers import SearchWorkerPool
from coordinator.lease import Lease
from coordinator.metrics import CoordinatorMetrics
from coordinator.store.database import describe_database_error
from coordinator.store.store import CoordinatorStore

log = structlog.get_logger()

RETRY_INTERVAL_SECONDS = 1
STORE_THREAD_COUNT = 4


class RetryingStoreClient:
    """Runs the store calls of jobs, retrying while the database is unreachable or full."""

    def __init__(self, lease: Lease) -> None:
        self.stalled_job_ids: set[str] = set()
        self._lease = lease
        # A separate pool, so that REST reads never queue behind the writes of jobs.
        self._executor = ThreadPoolExecutor(STORE_THREAD_COUNT)

    async def call_with_retry[Value](self, job_id: str, call: Callable[[], Value]) -> Value:
        """Return `call()`. Raise JobInterruptedError once the coordinator has lost its lease."""
        try:
            while self._lease.is_held:
                try:
                    return await asyncio.get_running_loop().run_in_executor(self._executor, call)
                except DBAPIError as error:
                    if job_id not in self.stalled_job_ids:
                        cause = describe_database_error(error)
                        log.warning("retrying database call", job=job_id, cause=cause)
                    self.stalled_job_ids.add(job_id)
                    await asyncio.sleep(RETRY_INTERVAL_SECONDS)
            raise JobInterruptedError
        finally:
            self.stalled_job_ids.discard(job_id)


@dataclass(frozen=True)
class JobResources:
    config: CoordinatorConfig
    store: CoordinatorStore
    store_client: RetryingStoreClient
    connections: ConnectionRegistry
    metrics: CoordinatorMetrics
    scheduler: JobScheduler
    workers: SearchWorkerPool
