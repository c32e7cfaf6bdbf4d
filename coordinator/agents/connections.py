"""The open gRPC streams, one per connected site. All of this code runs on the event loop."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Generator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from grpc import StatusCode

from coordinator.models import SiteState, SiteStatusRecord
from orion_protos.v1.agent_pb2 import Cancel, CoordinatorMessage, Ping, SiteRequest, SiteResponse
from orion_protos.v1.aggregation_pb2 import MemberKey

PING_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class CloseReason:
    """The gRPC status that the agent receives when the coordinator closes its stream."""

    code: StatusCode
    message: str


# Receives (part index, response) pairs, and a CloseReason if the stream closes first.
ResponseQueue = asyncio.Queue[tuple[int, SiteResponse] | CloseReason]

DISCONNECTED = CloseReason(StatusCode.UNAVAILABLE, "The stream was closed.")
STOPPING = CloseReason(StatusCode.UNAVAILABLE, "The coordinator is stopping.")
DECODE_FAILED = CloseReason(StatusCode.DATA_LOSS, "A message could not be decoded.")
_DUPLICATE_HINT = (
    "Two agents would split the site's audit log and quota, so this one stops. Keep one state "
    "directory. If you know of no other agent, ask the coordinator's admin for a new invitation."
)
REPLACED = CloseReason(
    StatusCode.ABORTED, f"Another agent has connected with this site's key. {_DUPLICATE_HINT}"
)
DUPLICATE = CloseReason(
    StatusCode.ABORTED,
    f"Another agent is already connected with this site's key. {_DUPLICATE_HINT}",
)
NOT_ENROLLED = CloseReason(
    StatusCode.PERMISSION_DENIED,
    "This site's certificate is not enrolled: the site was revoked, has withdrawn or has joined "
    "again with another key. Ask the coordinator's admin for a new invitation.",
)


class AgentConnection:
    """One site's stream, which multiplexes the requests of all jobs."""

    def __init__(self, site: str, key_hash: str, member_key: MemberKey) -> None:
        self.site = site
        self.member_key = member_key
        self.key_hash = key_hash
        self.state = SiteState.ONLINE
        self.status = SiteStatusRecord(datasets=[])
        self.pending_approvals = 0
        self.audit_length = 0
        self.ping_received = asyncio.Event()
        self.outbox: asyncio.Queue[CoordinatorMessage] = asyncio.Queue()
        self.closed: asyncio.Future[CloseReason] = asyncio.get_running_loop().create_future()
        self._request_ids = itertools.count(1)
        self._outstanding: dict[int, tuple[int, ResponseQueue]] = {}

    @contextmanager
    def send_parts(self, job_id: str, parts: Mapping[int, SiteRequest]) -> Generator[ResponseQueue]:
        """Send `parts` and yield their response queue. On exit, cancel any outstanding part."""
        responses: ResponseQueue = asyncio.Queue()
        request_ids = []
        for index, request in parts.items():
            message = CoordinatorMessage(request=request)
            message.request.id = next(self._request_ids)
            request_ids.append(message.request.id)
            self._outstanding[message.request.id] = index, responses
            self.outbox.put_nowait(message)
        try:
            yield responses
        finally:
            abandoned = [self._outstanding.pop(request_id, None) for request_id in request_ids]
            if any(abandoned):
                self.outbox.put_nowait(CoordinatorMessage(cancel=Cancel(job_id=job_id)))

    def route_response(self, response: SiteResponse) -> None:
        """Queue `response` for its job. An unknown id belongs to a cancelled request."""
        if response.id in self._outstanding:
            index, responses = self._outstanding[response.id]
            responses.put_nowait((index, response))
            if not response.HasField("pending"):
                del self._outstanding[response.id]

    async def is_alive(self) -> bool:
        """Return whether the agent echoes a ping. A half-open stream does not."""
        self.ping_received.clear()
        self.outbox.put_nowait(CoordinatorMessage(ping=Ping()))
        with suppress(TimeoutError):
            await asyncio.wait_for(self.ping_received.wait(), PING_TIMEOUT_SECONDS)
        return self.ping_received.is_set() and not self.closed.done()

    def close(self, reason: CloseReason) -> None:
        if not self.closed.done():
            self.closed.set_result(reason)
            self.ping_received.set()
            for _, responses in self._outstanding.values():
                responses.put_nowait(reason)


class ConnectionRegistry:
    def __init__(self) -> None:
        self.connections: dict[str, AgentConnection] = {}
        # Serialises the admission of streams from the same site.
        self.admission_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._connection_added = asyncio.Event()

    def add_connection(self, connection: AgentConnection) -> None:
        if previous := self.connections.get(connection.site):
            previous.close(REPLACED if previous.key_hash == connection.key_hash else NOT_ENROLLED)
        self.connections[connection.site] = connection
        self._connection_added.set()
        self._connection_added.clear()

    def close_connection(self, connection: AgentConnection, reason: CloseReason) -> None:
        connection.close(reason)
        if self.connections.get(connection.site) is connection:
            del self.connections[connection.site]

    async def wait_for_connection(self, site: str) -> AgentConnection:
        while site not in self.connections:
            await self._connection_added.wait()
        return self.connections[site]
