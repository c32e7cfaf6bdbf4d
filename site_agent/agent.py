"""The agent's main loop: connect to the coordinator, serve requests, and reconnect on failure."""

import asyncio
import os
import random
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import grpc
import structlog

from orion_core.base.blas import single_threaded_blas
from orion_core.base.cancellation import run_cancellable
from orion_core.base.errors import InputError, OrionError
from orion_core.site.warmup import warm_up_kernels
from orion_protos.credentials import is_renewal_due
from orion_protos.v1.agent_pb2 import RenewRequest
from site_agent.channel import RPC_TIMEOUT_SECONDS, call_coordinator, open_channel
from site_agent.logs import redact_exception
from site_agent.policy.enforcer import PolicyEnforcer
from site_agent.state import SiteStateDirectory
from site_agent.status import StatusReporter
from site_agent.stream import CoordinatorStream

log = structlog.get_logger()

MIN_RETRY_SECONDS = 0.1
MAX_RETRY_SECONDS = 10.0
RENEWAL_CHECK_SECONDS = 600.0
# Fits use every core, so the agent gives priority to the machine's other processes.
NICENESS = 10


async def run_agent(state: SiteStateDirectory) -> None:
    """Serve until cancelled. Raise OrionError if the coordinator rejects the site permanently."""
    state.load_config()
    site = state.load_identity().site
    with state.acquire_lock():
        try:
            await _serve_site(state, PolicyEnforcer(state, site))
        except OrionError:
            raise
        except Exception as error:  # noqa: BLE001 - a traceback could contain a cell value
            log.error("crashed", **redact_exception(error))
            raise OrionError("The agent has crashed. Run `orion site doctor`.") from None


def _preload_datasets(state: SiteStateDirectory, enforcer: PolicyEnforcer) -> None:
    config = state.load_config()
    for name in (name for name, dataset in config.datasets.items() if dataset.columns):
        try:
            with state.report_write_errors():
                enforcer.datasets.load_snapshot(name, config)
        except InputError:
            raise InputError(
                f"Cannot read the dataset {name!r}. Run `orion site doctor` for the cause, which "
                "is not logged because it may contain a cell value."
            ) from None


async def _serve_site(state: SiteStateDirectory, enforcer: PolicyEnforcer) -> None:
    await run_cancellable(None, _preload_datasets, state, enforcer)
    warm_up_kernels()
    with suppress(AttributeError):  # Windows has no os.nice.
        os.nice(NICENESS)
    executor = ThreadPoolExecutor(max_workers=1)
    renewal_task = asyncio.create_task(_renew_certificate_periodically(state))
    try:
        with single_threaded_blas:
            await _maintain_connection(state, enforcer, executor)
    finally:
        renewal_task.cancel()
        # The event loop must keep running, to deliver the cancellation of a blocked query.
        await asyncio.to_thread(executor.shutdown, cancel_futures=True)
        log.info("stopped")


async def _maintain_connection(
    state: SiteStateDirectory, enforcer: PolicyEnforcer, executor: Executor
) -> None:
    """Try each coordinator address in turn, with exponential backoff between rounds."""
    delay, reporter = MIN_RETRY_SECONDS, StatusReporter(state, enforcer)
    while True:
        try:
            config = state.load_config()
        except InputError as error:
            log.error("cannot read the config", cause=str(error))
        else:
            for address in config.coordinator:
                _check_certificate_expiry(state)
                stream = CoordinatorStream(state, enforcer, reporter, executor)
                try:
                    async with open_channel(address, state.load_identity(), config.proxy) as stub:
                        await stream.serve_requests(stub)
                except (grpc.aio.AioRpcError, OSError, InputError) as error:
                    cause = error.details() if isinstance(error, grpc.aio.AioRpcError) else error
                    log.warning("stream failed", coordinator=address, cause=str(cause) or "timeout")
                if stream.has_connected:
                    delay = MIN_RETRY_SECONDS
        # Jitter stops all sites from reconnecting at the same time.
        await asyncio.sleep(delay * random.uniform(0.5, 1))
        delay = min(1.5 * delay, MAX_RETRY_SECONDS)


def _check_certificate_expiry(state: SiteStateDirectory) -> None:
    if (expiry := state.load_identity().certificate.not_valid_after_utc) < datetime.now(UTC):
        raise OrionError(
            f"The site's certificate expired on {expiry:%Y-%m-%d}, while the agent was offline. If "
            "the clock is correct, ask for a new invitation and run `orion site join` again."
        )


async def _renew_certificate_periodically(state: SiteStateDirectory) -> None:
    while True:
        identity = state.load_identity()
        if is_renewal_due(certificate := identity.certificate):
            try:
                renewal = await call_coordinator(
                    state, lambda stub: stub.Renew(RenewRequest(), timeout=RPC_TIMEOUT_SECONDS)
                )
                state.save_identity(renewal.certificate, identity.key_pem)
                log.info("certificate renewed")
            except (OrionError, OSError) as error:
                log.warning("cannot renew the certificate yet", cause=str(error))
        lifetime = certificate.not_valid_after_utc - certificate.not_valid_before_utc
        await asyncio.sleep(min(RENEWAL_CHECK_SECONDS, lifetime.total_seconds() / 10))
