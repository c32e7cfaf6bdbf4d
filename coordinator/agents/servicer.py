"""The gRPC service. Every call first checks the client's certificate against the enrolled keys."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import grpc
import structlog
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from google.protobuf.message import DecodeError
from sqlalchemy.exc import DBAPIError

from coordinator.agents.connections import (
    DECODE_FAILED,
    DISCONNECTED,
    DUPLICATE,
    NOT_ENROLLED,
    AgentConnection,
    CloseReason,
)
from coordinator.authority import hash_public_key
from coordinator.models import DatasetSummary, SiteState, SiteStatusRecord
from coordinator.service import CoordinatorService
from orion_core.base.names import clean_name
from orion_protos.credentials import encode_public_key, get_site_name
from orion_protos.heartbeats import add_heartbeats, read_until_silent
from orion_protos.transport import PROTOCOL_VERSION
from orion_protos.v1 import agent_pb2 as pb

log = structlog.get_logger()

type Context = grpc.aio.ServicerContext[Any, Any]

_MAX_SQL_INTEGER = 2**63 - 1
_MAX_VERSION_LENGTH = 40


class AgentServicer:
    def __init__(self, service: CoordinatorService) -> None:
        self._service = service
        self._registry = service.connections

    async def Connect(self, _messages: AsyncIterator[pb.SiteMessage], context: Context) -> None:  # noqa: N802
        site, key = await self._authenticate_site(context)
        first = await context.read()
        first = first if isinstance(first, pb.SiteMessage) else pb.SiteMessage()
        await self._check_version(site, first.hello, context)
        member_key = first.hello.key
        member_key.site, member_key.identity_key = site, encode_public_key(key)
        connection = AgentConnection(site, hash_public_key(key), member_key)
        connection.status = SiteStatusRecord(
            datasets=[],
            version=clean_name(first.hello.version[:_MAX_VERSION_LENGTH]) or None,
            certificate_expires_at=_get_certificate(context).not_valid_after_utc,
        )
        _handle_message(connection, first)
        await self._admit_connection(connection, context)
        log.info("site connected", site=site)

        async def read_messages() -> None:
            async for message in read_until_silent(context.read, pb.SiteMessage):
                _handle_message(connection, message)
                if message.HasField("status"):
                    await self._save_status(connection)

        async def write_messages() -> None:
            async for message in add_heartbeats(connection.outbox, pb.CoordinatorMessage):
                await context.write(message)

        def close_stream(task: asyncio.Task[None]) -> None:
            is_corrupt = not task.cancelled() and isinstance(task.exception(), DecodeError)
            reason = DECODE_FAILED if is_corrupt else DISCONNECTED
            self._registry.close_connection(connection, reason)

        tasks = [asyncio.create_task(read_messages()), asyncio.create_task(write_messages())]
        for task in tasks:
            task.add_done_callback(close_stream)
        try:
            reason = await asyncio.shield(connection.closed)
        finally:
            self._registry.close_connection(connection, DISCONNECTED)
            for task in tasks:
                task.cancel()
            log.info("site disconnected", site=site)
            await self._save_status(connection)
        await context.abort(reason.code, reason.message)

    async def Check(self, hello: pb.Hello, context: Context) -> pb.Welcome:  # noqa: N802
        site, _ = await self._authenticate_site(context)
        await self._check_version(site, hello, context)
        return pb.Welcome(unix_time=time.time())

    async def Renew(self, _request: pb.RenewRequest, context: Context) -> pb.RenewResponse:  # noqa: N802
        site, key = await self._authenticate_site(context)
        certificate = self._service.authority.issue_site_certificate(site, key)
        if connection := self._registry.connections.get(site):
            expiry = x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc
            _update_record(connection, certificate_expires_at=expiry)
            await self._save_status(connection)
        log.info("site certificate renewed", site=site)
        return pb.RenewResponse(certificate=certificate)

    async def Withdraw(self, _request: pb.WithdrawRequest, context: Context) -> pb.WithdrawResponse:  # noqa: N802
        site, _ = await self._authenticate_site(context)
        await self._service.remove_site(site, SiteState.WITHDRAWN)
        return pb.WithdrawResponse()

    async def _authenticate_site(self, context: Context) -> tuple[str, EllipticCurvePublicKey]:
        """Return the client's site and key, or abort. TLS alone does not detect a revocation."""
        certificate = _get_certificate(context)
        site, key = get_site_name(certificate), certificate.public_key()
        assert isinstance(key, EllipticCurvePublicKey)
        try:
            key_hashes = await asyncio.to_thread(self._service.store.sites.get_key_hashes)
        except DBAPIError:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "The coordinator's database is down.")
        if key_hashes.get(site) != hash_public_key(key):
            await self._reject_site(site, NOT_ENROLLED, context)
        return site, key

    async def _check_version(self, site: str, hello: pb.Hello, context: Context) -> None:
        if hello.protocol_version != PROTOCOL_VERSION:
            message = (
                f"The agent uses protocol version {hello.protocol_version}, but the coordinator "
                f"requires version {PROTOCOL_VERSION}. Install the same release of ORION on both."
            )
            reason = CloseReason(grpc.StatusCode.FAILED_PRECONDITION, message)
            await self._reject_site(site, reason, context)

    async def _reject_site(self, site: str, reason: CloseReason, context: Context) -> None:
        log.warning("site rejected", site=site, reason=reason.message)
        with suppress(DBAPIError):
            await asyncio.to_thread(
                self._service.store.sites.record_rejection, site, reason.message
            )
        await context.abort(reason.code, reason.message)

    async def _admit_connection(self, connection: AgentConnection, context: Context) -> None:
        """Register `connection`, unless the site has a live one, whose log and quota are newer."""
        async with self._registry.admission_locks[connection.site]:
            previous = self._registry.connections.get(connection.site)
            if previous and previous.key_hash == connection.key_hash:
                if await previous.is_alive():
                    await self._reject_site(connection.site, DUPLICATE, context)
                await self._save_status(previous)
            audit_length = await self._save_status(connection)
            welcome = pb.Welcome(audit_length=audit_length, unix_time=time.time())
            connection.outbox.put_nowait(pb.CoordinatorMessage(welcome=welcome))
            self._registry.add_connection(connection)

    async def _save_status(self, connection: AgentConnection) -> int:
        """Store the site's datasets and audit log length, and return the previous length."""
        sites, site = self._service.store.sites, connection.site

        def write_status() -> int:
            with suppress(DBAPIError):  # A site may connect while the disk is full.
                sites.record_status(site, connection.status)
                return sites.record_audit_length(site, connection.key_hash, connection.audit_length)
            return 0

        # gRPC cancels the call when the agent disconnects, but the last length must be stored.
        return await asyncio.shield(asyncio.to_thread(write_status))


def _handle_message(connection: AgentConnection, message: pb.SiteMessage) -> None:
    connection.audit_length = min(message.audit_length, _MAX_SQL_INTEGER)
    match message.WhichOneof("kind"):
        case "response":
            connection.route_response(message.response)
        case "ping":
            connection.ping_received.set()
        case "hello":
            _update_status(connection, message.hello.status)
        case "status":
            _update_status(connection, message.status)


def _update_status(connection: AgentConnection, status: pb.SiteStatus) -> None:
    if status.fault:
        connection.state = SiteState.FAULTY
        return
    connection.state = SiteState.PAUSED if status.paused else SiteState.ONLINE
    if any(dataset.is_unreadable for dataset in status.datasets):
        connection.state = SiteState.FAULTY
    connection.pending_approvals = status.pending_approvals
    datasets = [
        DatasetSummary(
            name=clean_name(entry.name),
            columns=list(map(clean_name, entry.columns)),
            quotas={clean_name(key): min(left, 100) for key, left in sorted(entry.quotas.items())},
            is_readable=not entry.is_unreadable,
        )
        for entry in status.datasets
    ]
    _update_record(connection, datasets=datasets)


def _update_record(connection: AgentConnection, **fields: object) -> None:
    connection.status = connection.status.model_copy(update=fields)


def _get_certificate(context: Context) -> x509.Certificate:
    (pem,) = context.auth_context()["x509_pem_cert"]
    return x509.load_pem_x509_certificate(pem)
