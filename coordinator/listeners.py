"""The coordinator's REST and gRPC listeners, and their TLS certificates."""

import socket
import ssl
from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, cast

import grpc
import uvicorn

from coordinator.agents.connections import STOPPING
from coordinator.agents.servicer import AgentServicer
from coordinator.config import (
    LOOPBACK,
    CoordinatorConfig,
    CoordinatorStateDirectory,
    format_address,
    is_loopback,
)
from coordinator.rest.app import create_app
from coordinator.service import CoordinatorService
from orion_core.base.errors import InputError, OrionError
from orion_protos.transport import SERVER_OPTIONS
from orion_protos.v1 import agent_pb2_grpc

SHUTDOWN_GRACE_SECONDS = 2


class RestListener(uvicorn.Server):
    def __init__(
        self,
        state: CoordinatorStateDirectory,
        config: CoordinatorConfig,
        service: CoordinatorService,
    ) -> None:
        self._certificate_file = state.path / (
            config.certificate or state.server_identity_file.name
        )
        self._key_file = state.path / (config.key or state.server_identity_file.name)
        self._public_file, self._public_context = state.public_identity_file, None
        super().__init__(
            uvicorn.Config(
                create_app(service),
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                timeout_graceful_shutdown=SHUTDOWN_GRACE_SECONDS,
            )
        )
        self.config.load()
        if not config.behind_proxy:
            self.config.ssl = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            if not config.certificate and config.public_hosts != config.hosts:
                self._public_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                self.config.ssl.sni_callback = partial(
                    self._select_certificate, config.public_hosts
                )
            self.reload_certificate()
        # Without TLS, bind only to loopback, so that tokens never cross a network unencrypted.
        host = LOOPBACK if config.behind_proxy else config.listen
        self.socket = _bind_socket(host, config.rest_port)

    def reload_certificate(self) -> None:
        if self.config.ssl:
            try:
                # Load into a scratch context first: a mismatched pair would corrupt the live one.
                for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.config.ssl):
                    context.load_cert_chain(self._certificate_file, self._key_file, password="")
                if self._public_context:
                    self._public_context.load_cert_chain(self._public_file)
            except OSError as error:
                raise InputError(
                    f"Cannot use the certificate {self._certificate_file} with the key "
                    f"{self._key_file}. They must be a matching, unencrypted pair of PEM files."
                ) from error

    def _select_certificate(
        self, public_hosts: Sequence[str], connection: Any, server_name: str | None, _: object
    ) -> None:
        """Omit the loopback names, which `browser.pem` forbids, unless the client uses one."""
        # A client that connects to an IP address sends no name.
        is_public = not is_loopback(server_name) if server_name else any(map(_is_ip, public_hosts))
        if is_public:
            connection.context = self._public_context

    @contextmanager
    def capture_signals(self) -> Generator[None]:
        """Disable uvicorn's signal handlers, since the coordinator must also stop other tasks."""
        yield


def _is_ip(host: str) -> bool:
    """Return whether `host` is an address. A DNS name has no colon and no numeric last label."""
    return ":" in host or host.rpartition(".")[2].isdigit()


def _bind_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # As on the gRPC port, the address :: also accepts IPv4.
    is_dual_stack = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
    try:
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=is_dual_stack)
    except OSError as error:
        raise _build_listen_error(host, port, "rest_port") from error
    # Headers and body are separate writes, and Nagle's algorithm would delay the second by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def serve_agents(
    config: CoordinatorConfig, service: CoordinatorService
) -> AsyncGenerator[None]:
    def load_certificate() -> grpc.ServerCertificateConfiguration:
        identity = service.authority.ensure_server_identity()
        return grpc.ssl_server_certificate_configuration(
            [(identity, identity)], root_certificates=service.authority.pem
        )

    credentials = grpc.dynamic_ssl_server_credentials(
        load_certificate(), load_certificate, require_client_authentication=True
    )
    server = grpc.aio.server(options=SERVER_OPTIONS)
    servicer = cast("agent_pb2_grpc.CoordinatorServicer", AgentServicer(service))
    agent_pb2_grpc.add_CoordinatorServicer_to_server(servicer, server)
    try:
        server.add_secure_port(format_address(config.listen, config.agent_port), credentials)
    except RuntimeError as error:
        raise _build_listen_error(config.listen, config.agent_port, "agent_port") from error
    await server.start()
    try:
        yield
    finally:
        for connection in list(service.connections.connections.values()):
            service.connections.close_connection(connection, STOPPING)
        await server.stop(SHUTDOWN_GRACE_SECONDS)


def _build_listen_error(host: str, port: int, config_key: str) -> OrionError:
    return OrionError(
        f"Cannot listen on {format_address(host, port)}. Stop the process that uses that port, or "
        f"change `{config_key}` or `listen` in coordinator.yaml."
    )
