"""The components of a running coordinator, and the operations that span several of them."""

import asyncio
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog

from coordinator.agents.connections import NOT_ENROLLED, ConnectionRegistry
from coordinator.authority import CertificateAuthority
from coordinator.config import CoordinatorConfig
from coordinator.enrolment import SiteRegistrar
from coordinator.jobs.resources import JobResources, RetryingStoreClient
from coordinator.jobs.runner import JobRunner
from coordinator.jobs.scheduler import GB, JobScheduler
from coordinator.jobs.workers import SearchWorkerPool
from coordinator.lease import Lease
from coordinator.metrics import CoordinatorMetrics
from coordinator.models import JobState, Site, SiteState
from coordinator.store.sites import RemovedState
from coordinator.store.store import CoordinatorStore

log = structlog.get_logger()


class CoordinatorService:
    def __init__(
        self,
        config: CoordinatorConfig,
        store: CoordinatorStore,
        authority: CertificateAuthority,
        workers: SearchWorkerPool,
    ) -> None:
        self.store = store
        self.authority = authority
        self.lease = Lease(store.database, config.takeover_seconds)
        self.is_listening = False
        self.connections = connections = ConnectionRegistry()
        self.metrics = metrics = CoordinatorMetrics()
        self.registrar = SiteRegistrar(config, store, authority)
        scheduler = JobScheduler(config.max_running_jobs, round(config.job_memory_gb * GB))
        client = RetryingStoreClient(self.lease)
        resources = JobResources(config, store, client, connections, metrics, scheduler, workers)
        self.runner = JobRunner(resources)

        metrics.active.set_function(lambda: self.is_active)
        metrics.sites_connected.set_function(lambda: len(connections.connections))
        metrics.lowest_quota.set_function(self._find_lowest_quota)
        for state in JobState:
            if not state.is_finished:
                metrics.jobs.labels(state).set_function(partial(self.runner.count_jobs, state))

    @property
    def is_active(self) -> bool:
        return self.is_listening and self.lease.is_held

    def get_current_site(self, stored: Site) -> Site:
        """Return a stored site with the state of its connection, if it is connected."""
        connection = self.connections.connections.get(stored.name)
        if connection is None or stored.state is not SiteState.OFFLINE:
            return stored
        current = {"state": connection.state, "pending_approvals": connection.pending_approvals}
        return stored.model_copy(update=current)

    def _find_lowest_quota(self) -> float:
        """Return the smallest fraction that is left of any connected site's quota."""
        datasets = [
            d for c in list(self.connections.connections.values()) for d in c.status.datasets
        ]
        return min((left for d in datasets for left in d.quotas.values()), default=100) / 100

    async def delete_expired_jobs(self, retention_days: float) -> None:
        cutoff = datetime.now(UTC) - timedelta(days=retention_days)
        if job_count := await asyncio.to_thread(self.store.jobs.delete_finished_jobs, cutoff):
            log.info("expired jobs deleted", count=job_count)

    async def remove_site(self, name: str, state: RemovedState) -> None:
        await asyncio.to_thread(self.store.sites.remove_site, name, state)
        log.info("site removed", site=name, state=state)
        await self.reconcile_with_store()

    async def reconcile_with_store(self) -> None:
        """Update connections and jobs to match the store, which other processes also change."""
        connections = list(self.connections.connections.values())
        key_hashes = await asyncio.to_thread(self.store.sites.get_key_hashes)
        for connection in connections:
            if key_hashes.get(connection.site) != connection.key_hash:
                self.connections.close_connection(connection, NOT_ENROLLED)
        await self.runner.reconcile_jobs()
