"""One round's requests from one job to one site, which are resent if the site reconnects."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Literal

from coordinator.agents.connections import (
    DECODE_FAILED,
    AgentConnection,
    CloseReason,
    ConnectionRegistry,
    ResponseQueue,
)
from coordinator.jobs import failures
from coordinator.models import JobError, SiteWait
from orion_protos.codecs.registry import CODECS
from orion_protos.v1.agent_pb2 import Refusal, SiteRequest, SiteResponse
from orion_protos.v1.aggregation_pb2 import Group, MemberKey

WaitReason = Literal["offline", "approval", "working"]

# The rules under which a site withholds its own figures. The job continues without them.
_WITHHOLDING_RULES = (
    Refusal.MIN_ROWS,
    Refusal.SITE_FIGURES_BUDGET,
    Refusal.RELEASE_CODEBOOK,
    Refusal.RELEASE_REGRESSION,
    Refusal.RELEASE_SUMS,
    Refusal.SUMS_BUDGET,
)


class SiteExchange:
    def __init__(
        self,
        site: str,
        parts: Sequence[SiteRequest],
        timeouts: Mapping[WaitReason, float],
        on_wait: Callable[[], None],
    ) -> None:
        self.site = site
        self.wait: SiteWait | None = None
        self.refusal: JobError | None = None
        self._job = parts[0].job
        self._outstanding = dict(enumerate(parts))
        self._responses: dict[int, SiteResponse] = {}
        self._timeouts = timeouts
        self._on_wait = on_wait
        # Timeouts are cumulative, so a site that crashes on every attempt eventually times out.
        self._remaining_seconds = dict(timeouts)

    @property
    def is_working(self) -> bool:
        """Whether the site is computing or sending a response."""
        return bool(self._outstanding) and not (self.wait or self.refusal)

    async def fetch_member_key(self, registry: ConnectionRegistry) -> MemberKey:
        return (await self._wait_for_connection(registry)).member_key

    def attach_group(self, group: Group) -> None:
        for part in self._outstanding.values():
            part.group.CopyFrom(group)

    async def fetch_responses(self, registry: ConnectionRegistry) -> list[SiteResponse]:
        """Return one response per part. Raise SiteError on a refusal, failure or timeout."""
        while self._outstanding:
            connection = await self._wait_for_connection(registry)
            with connection.send_parts(self._job.id, self._outstanding) as responses:
                await self._collect_responses(responses)
        return [self._responses[index] for index in sorted(self._responses)]

    async def _wait_for_connection(self, registry: ConnectionRegistry) -> AgentConnection:
        if connection := registry.connections.get(self.site):
            return connection
        async with self._limit_wait("offline"):
            return await registry.wait_for_connection(self.site)

    async def _collect_responses(self, responses: ResponseQueue) -> None:
        reason: WaitReason = "working"
        while self._outstanding:
            async with self._limit_wait(reason):
                event = await responses.get()
            if event is DECODE_FAILED:
                raise failures.build_response_error(self.site, "it is not a protobuf message")
            if isinstance(event, CloseReason):
                return
            index, response = event
            reason = "approval" if response.HasField("pending") else "working"
            if reason == "working":
                self._check_response(self._outstanding.pop(index), response)
                self._responses[index] = response

    def _check_response(self, request: SiteRequest, response: SiteResponse) -> None:
        if response.HasField("failure"):
            raise failures.build_failure_error(self.site, response.failure)
        if response.HasField("study_fault"):
            error = failures.build_study_error(self.site, response.study_fault)
            self.refusal = error.error
            raise error
        if response.HasField("refusal"):
            codec = CODECS.get(request.body.WhichOneof("kind") or "")
            if not (codec and codec.is_optional and response.refusal.rule in _WITHHOLDING_RULES):
                error = failures.build_refusal_error(self.site, response.refusal, self._job.analyst)
                self.refusal = error.error
                raise error
        elif not response.dataset_version:
            raise failures.build_response_error(self.site, "`dataset_version` is empty")
        elif request.dataset_version not in ("", response.dataset_version):
            raise failures.build_data_changed_error(self.site)

    @asynccontextmanager
    async def _limit_wait(self, reason: WaitReason) -> AsyncGenerator[None]:
        """Apply the timeout that remains for `reason`, and publish the wait in `self.wait`."""
        start_time, remaining = time.monotonic(), self._remaining_seconds[reason]
        if reason != "working":
            deadline = datetime.now(UTC) + timedelta(seconds=remaining)
            self.wait = SiteWait(site=self.site, reason=reason, deadline=deadline)
            self._on_wait()
        try:
            async with asyncio.timeout(remaining):
                yield
        except TimeoutError:
            raise failures.build_timeout_error(self.site, reason, self._timeouts[reason]) from None
        finally:
            if self.wait:
                self.wait = None
                self._on_wait()
            self._remaining_seconds[reason] -= time.monotonic() - start_time
