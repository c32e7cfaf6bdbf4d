"""The coordinator's main loop: on standby until it holds the lease, and then active."""

import asyncio
import time
from contextlib import closing, suppress

import structlog
from sqlalchemy.exc import DBAPIError

from coordinator.authority import CertificateAuthority
from coordinator.config import CoordinatorConfig, CoordinatorStateDirectory
from coordinator.jobs.workers import SearchWorkerPool
from coordinator.listeners import RestListener, serve_agents
from coordinator.service import CoordinatorService
from coordinator.store.store import open_store
from orion_core.base.errors import InputError

log = structlog.get_logger()

POLL_INTERVAL_SECONDS = 0.5
CERTIFICATE_CHECK_SECONDS = 60
RETENTION_CHECK_SECONDS = 3600


async def run_coordinator(directory: CoordinatorStateDirectory) -> None:
    """Serve until cancelled. Unfinished jobs stay in the store, and the next start resumes them."""
    config = directory.load_config()
    with (
        closing(SearchWorkerPool()) as workers,
        open_store(directory, config, verify=True) as store,
    ):
        authority = CertificateAuthority(directory, config)
        authority.refresh_certificates()
        service = CoordinatorService(config, store, authority, workers)
        rest = RestListener(directory, config, service)
        rest_task = asyncio.create_task(rest.serve([rest.socket]))
        renewal_task = asyncio.create_task(_renew_certificates(config, authority, rest))
        try:
            while True:
                if not await service.lease.try_acquire():
                    log.info("on standby")
                    while not await service.lease.try_acquire():
                        await asyncio.sleep(POLL_INTERVAL_SECONDS)
                await _serve_while_active(config, service)
                service.lease.release()
        finally:
            renewal_task.cancel()
            rest.should_exit = True
            await rest_task
            service.lease.release()
            log.info("stopped")


async def _serve_while_active(config: CoordinatorConfig, service: CoordinatorService) -> None:
    async with serve_agents(config, service):
        service.is_listening = True
        log.info("active", url=config.url, agents=config.advertised_addresses)
        # A separate task, so that a slow query cannot delay the renewal of the lease.
        polling_task = asyncio.create_task(_poll_store(config, service))
        try:
            while await service.lease.try_renew():
                if (await asyncio.wait([polling_task], timeout=POLL_INTERVAL_SECONDS))[0]:
                    polling_task.result()
            log.warning("lost the database lock")
        finally:
            service.is_listening = False
            polling_task.cancel()
            await service.runner.stop_jobs()


async def _poll_store(config: CoordinatorConfig, service: CoordinatorService) -> None:
    next_deletion_time = 0.0
    while True:
        with suppress(DBAPIError):
            await service.reconcile_with_store()
            if (days := config.job_retention_days) and time.monotonic() > next_deletion_time:
                await service.delete_expired_jobs(days)
                next_deletion_time = time.monotonic() + min(RETENTION_CHECK_SECONDS, days * 86400)
        await asyncio.to_thread(service.store.database.purge_deleted_rows)
        await asyncio.sleep(POLL_INTERVAL_SECONDS)


async def _renew_certificates(
    config: CoordinatorConfig, authority: CertificateAuthority, rest: RestListener
) -> None:
    """Periodically renew the server certificate, and reload one that the operator replaced."""
    while True:
        await asyncio.sleep(min(CERTIFICATE_CHECK_SECONDS, config.certificate_days * 86400 / 10))
        try:
            authority.refresh_certificates()
            rest.reload_certificate()
        except (InputError, OSError) as error:
            log.error("cannot renew the server certificate", cause=str(error))
