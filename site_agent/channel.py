"""gRPC channels to the coordinator."""

import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager

import grpc

from orion_core.base.errors import OrionError
from orion_protos.transport import CLIENT_OPTIONS
from orion_protos.v1 import agent_pb2_grpc
from site_agent.state import SiteIdentity, SiteStateDirectory

# The class exists only in the type stubs. A `type` statement does not evaluate it.
type AsyncStub = agent_pb2_grpc.CoordinatorAsyncStub

RPC_TIMEOUT_SECONDS = 20

_NON_RETRYABLE_CODES = (
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.ABORTED,  # Another agent uses this site's key.
)

# gRPC bypasses even an explicit proxy for the hosts in this variable, which overrides no_proxy.
os.environ["no_grpc_proxy"] = "no-host.invalid"  # noqa: SIM112


@asynccontextmanager
async def open_channel(
    address: str, identity: SiteIdentity, proxy: str | None
) -> AsyncGenerator[AsyncStub]:
    """Connect through `proxy` or directly, so that a service and a shell take the same route."""
    credentials = grpc.ssl_channel_credentials(identity.authority, identity.pem, identity.pem)
    route = ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0)
    async with grpc.aio.secure_channel(address, credentials, [*CLIENT_OPTIONS, route]) as channel:
        try:
            yield agent_pb2_grpc.CoordinatorStub(channel)
        except grpc.aio.AioRpcError as error:
            if error.code() in _NON_RETRYABLE_CODES:
                raise OrionError(f"The coordinator rejected the site. {error.details()}") from None
            raise


async def call_coordinator[T](
    state: SiteStateDirectory, call: Callable[[AsyncStub], Awaitable[T]]
) -> T:
    """Run `call` on the first configured coordinator that responds, or raise OrionError."""
    config = state.load_config()
    for address in config.coordinator:
        try:
            async with open_channel(address, state.load_identity(), config.proxy) as stub:
                return await call(stub)
        except grpc.aio.AioRpcError:
            continue
    raise OrionError(
        f"No coordinator at {' or '.join(config.coordinator)} accepted the call. "
        "Run `orion site doctor` to check the connection."
    )
