"""One gRPC stream to the coordinator, which serves requests until either end closes it."""

import asyncio
from collections import defaultdict
from concurrent.futures import Executor
from contextlib import suppress
from importlib import metadata

import structlog

from orion_core.base.cancellation import run_cancellable
from orion_core.base.errors import InputError
from orion_core.base.files import path_exists
from orion_protos.heartbeats import add_heartbeats, read_until_silent
from orion_protos.transport import PROTOCOL_VERSION
from orion_protos.v1 import agent_pb2 as pb
from site_agent.audit_values import record_status
from site_agent.channel import RPC_TIMEOUT_SECONDS, AsyncStub
from site_agent.policy.enforcer import PolicyEnforcer
from site_agent.state import SiteStateDirectory
from site_agent.status import StatusReporter

log = structlog.get_logger()

POLL_INTERVAL_SECONDS = 0.25
# After a reconnection, the coordinator resends the requests of all active jobs within this time.
RESEND_WINDOW_SECONDS = 2.0
# Requests wait while a dataset is read for its variables, so a blocked query must not last.
LISTING_TIMEOUT_SECONDS = 60


class CoordinatorStream:
    """`executor` must have a single thread, on which it runs the enforcer."""

    def __init__(
        self,
        state: SiteStateDirectory,
        enforcer: PolicyEnforcer,
        reporter: StatusReporter,
        executor: Executor,
    ) -> None:
        self.has_connected = False
        self._state = state
        self._enforcer = enforcer
        self._audit = enforcer.audit
        self._executor = executor
        self._reporter = reporter
        self._outbox: asyncio.Queue[pb.SiteMessage] = asyncio.Queue()
        self._job_tasks: dict[str, set[asyncio.Task[None]]] = defaultdict(set)
        self._job_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def serve_requests(self, stub: AsyncStub) -> None:
        """Raise AioRpcError if the stream fails, or OSError after a silence or a disk fault."""
        call = stub.Connect()
        async with asyncio.timeout(RPC_TIMEOUT_SECONDS):
            await call.wait_for_connection()
            audit_length = self._audit.count_records()
            status = self._refresh_status(previous=None)
            key = self._enforcer.load_member().keys.member_key
            hello = pb.Hello(protocol_version=PROTOCOL_VERSION, status=status, key=key)
            hello.version = metadata.version("orion-causal")
            with suppress(asyncio.InvalidStateError):  # Already rejected: `read` raises the cause.
                await call.write(pb.SiteMessage(hello=hello, audit_length=self._audit.length))
            if isinstance(first := await call.read(), pb.CoordinatorMessage):
                self._check_for_rollback(audit_length, first.welcome.audit_length)
        self.has_connected = True
        log.info("connected")

        async def write_messages() -> None:
            with suppress(Exception):  # `read` raises the status of a failed stream.
                async for message in add_heartbeats(self._outbox, pb.SiteMessage):
                    message.audit_length = self._audit.length
                    await call.write(message)

        coroutines = write_messages(), self._watch_status(status), self._cancel_stale_approvals()
        background_tasks = set(map(asyncio.create_task, (*coroutines, self._watch_datasets())))
        try:
            async for message in read_until_silent(call.read, pb.CoordinatorMessage):
                if message.HasField("request"):
                    self._start_request(message.request)
                elif message.HasField("cancel"):
                    self._cancel_job(message.cancel.job_id)
                elif message.HasField("ping"):
                    log.warning("another agent tried to connect with this site's key")
                    self._outbox.put_nowait(pb.SiteMessage(ping=pb.Ping()))
        finally:
            for task in background_tasks.union(*self._job_tasks.values()):
                task.cancel()

    def _check_for_rollback(self, length: int, reported_length: int) -> None:
        """Pause if the audit log has shrunk, since quota usage and revocations may be lost too."""
        if length < reported_length:
            # `orion site restore` has already paused the site, and it may have been reviewed since.
            if not path_exists(self._state.restore_marker):
                self._state.pause_site()
            cause = f"the coordinator had seen {reported_length:,} records, the log had {length:,}"
            self._audit.record_discontinuity(cause, reported_length)
            log.error(
                "the state directory is an older copy, or its audit log was truncated",
                cause=cause,
                paused=self._state.load_config().paused,
                hint="review `analysts` and `budget` in site.yaml, then run `orion site resume`",
            )
        self._state.restore_marker.unlink(missing_ok=True)

    def _start_request(self, request: pb.SiteRequest) -> None:
        job_id = request.job.id

        def remove_task(task: asyncio.Task[None]) -> None:
            self._job_tasks[job_id].discard(task)
            if not self._job_tasks[job_id]:
                del self._job_tasks[job_id]
                self._job_locks.pop(job_id, None)

        task = asyncio.create_task(self._handle_request(request))
        self._job_tasks[job_id].add(task)
        task.add_done_callback(remove_task)

    def _cancel_job(self, job_id: str) -> None:
        tasks = self._job_tasks.get(job_id, ())
        for task in tasks:
            task.cancel()
        # The executor orders this after any request that is in progress.
        self._executor.submit(self._enforcer.cancel_approvals, lambda other_id: other_id == job_id)
        log.info("job cancelled", job=job_id, requests_dropped=len(tasks))

    async def _handle_request(self, request: pb.SiteRequest) -> None:
        # Each job queues one part at a time, so that a large job cannot starve the others.
        async with self._job_locks[request.job.id]:
            while True:
                handle_request = self._enforcer.handle_request
                response = await run_cancellable(self._executor, handle_request, request)
                self._outbox.put_nowait(pb.SiteMessage(response=response))
                if not response.HasField("pending"):
                    return
                while self._enforcer.is_awaiting_approval(request):
                    await asyncio.sleep(POLL_INTERVAL_SECONDS)

    async def _cancel_stale_approvals(self) -> None:
        """Cancel the pending approvals of jobs that ended while the agent was disconnected."""
        await asyncio.sleep(RESEND_WINDOW_SECONDS)
        self._executor.submit(
            self._enforcer.cancel_approvals, lambda job: job not in self._job_tasks
        )

    async def _watch_status(self, last_sent: pb.SiteStatus) -> None:
        """Send the site's status to the coordinator whenever it changes."""
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            if (status := self._refresh_status(last_sent)) != last_sent:
                self._outbox.put_nowait(pb.SiteMessage(status=(last_sent := status)))

    async def _watch_datasets(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(LISTING_TIMEOUT_SECONDS):
                    await run_cancellable(self._executor, self._reporter.refresh_status)
            await asyncio.sleep(4 * POLL_INTERVAL_SECONDS)

    def _refresh_status(self, previous: pb.SiteStatus | None) -> pb.SiteStatus:
        """Return the current status and audit any change. Only CANNOT_WRITE is sent unaudited."""
        try:
            status = self._reporter.build_status()
        except InputError as error:
            status = pb.SiteStatus(fault=pb.CONFIG_INVALID)
            if not (previous and previous.fault):
                log.error("cannot read the config", cause=str(error))
        if status != previous or self._audit.has_write_failed:
            try:
                record_status(self._audit, status)
            except OSError as error:
                status = pb.SiteStatus(fault=pb.CANNOT_WRITE)
                if status != previous:
                    log.error("cannot write the audit log", cause=str(error))
        return status
