"""The coordinator's config file and state directory."""

import ipaddress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, StringConstraints, ValidationInfo, field_validator

from orion_core.base.config_file import ConfigFile
from orion_core.base.errors import InputError
from orion_core.base.files import path_exists

LOOPBACK = "127.0.0.1"

Host = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.:-]+$", max_length=253)]
Port = Annotated[int, Field(ge=1, le=65535)]


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().rpartition(".")[2] == "localhost"


class CoordinatorConfig(ConfigFile):
    """ORION coordinator config. Changes need a restart. Paths are relative to this file."""

    hosts: tuple[Host, ...] = Field(
        default=("localhost", LOOPBACK),
        min_length=1,
        description="The host names or IP addresses at which sites and analysts reach this "
        "machine. The server certificate lists all of them, and invitations use the first.",
    )
    listen: Host = Field(
        default=LOOPBACK,
        description="The address to bind: 0.0.0.0 for all IPv4 interfaces, :: for IPv4 and IPv6.",
    )
    rest_port: Port = Field(default=8443, description="HTTPS, for analysts and for enrolment.")
    agent_port: Port = Field(default=8444, description="gRPC with mutual TLS, for site agents.")
    public_url: str | None = Field(
        default=None,
        pattern=r"^https://[^\s]+$",
        description="The external URL of the REST API, if it is behind a proxy.",
    )
    agent_addresses: tuple[str, ...] = Field(
        default=(),
        description="The host:port pairs that newly enrolled sites try in order, including any "
        "standby coordinator. The default is the first host with agent_port.",
    )
    certificate: Path | None = Field(
        default=None,
        description="A PEM certificate chain for the REST API. Agent streams always use the "
        "coordinator's own certificate authority.",
    )
    key: Path | None = Field(
        default=None, validate_default=True, description="The private key of `certificate`."
    )
    behind_proxy: bool = Field(
        default=False,
        description="Serve REST as plain HTTP on 127.0.0.1 only, for a reverse proxy that "
        "terminates TLS at public_url.",
    )
    database: str | None = Field(
        default=None,
        description="A PostgreSQL URL, such as postgresql://orion:password@db/orion. The default "
        "is a SQLite file in this directory.",
    )
    takeover_seconds: float = Field(
        default=15,
        ge=2,
        le=3600,
        description="On PostgreSQL, how long the active coordinator may be unresponsive "
        "before a standby takes over.",
    )
    max_running_jobs: int = Field(
        default=32, ge=1, description="Jobs that run at once, excluding those that wait for a site."
    )
    max_queued_jobs: int = Field(
        default=100,
        ge=0,
        description="Beyond this, analysts with at least an equal share of all jobs get HTTP 429.",
    )
    job_memory_gb: float = Field(
        default=2,
        gt=0,
        description="The total memory of running jobs. Further jobs are queued, and a job that "
        "exceeds the limit by itself is rejected.",
    )
    approval_hours: float = Field(
        default=72, gt=0, description="How long a job waits for a site's approval."
    )
    reply_hours: float = Field(
        default=6, gt=0, description="How long a connected site may take to respond in one round."
    )
    job_retention_days: float | None = Field(
        default=None,
        gt=0,
        le=36_600,
        description="Delete a job and its result this long after it finishes. null keeps all.",
    )
    certificate_days: float = Field(
        default=90,
        gt=0,
        le=825,
        description="The lifetime of site and server certificates. They renew after a third of it.",
    )

    @field_validator("key")
    @classmethod
    def _validate_key(cls, key: Path | None, info: ValidationInfo) -> Path | None:
        if (info.data.get("certificate") is None) != (key is None):
            raise ValueError("set both certificate and key, or neither")
        return key

    @field_validator("behind_proxy")
    @classmethod
    def _validate_behind_proxy(cls, behind_proxy: bool, info: ValidationInfo) -> bool:
        if behind_proxy and info.data.get("public_url") is None:
            raise ValueError("behind_proxy requires public_url, the proxy's https:// URL")
        return behind_proxy

    @property
    def url(self) -> str:
        direct_url = f"https://{format_address(self.hosts[0], self.rest_port)}"
        return (self.public_url or direct_url).rstrip("/")

    @property
    def public_hosts(self) -> tuple[str, ...]:
        """The hosts that `browser.pem` vouches for. An analyst's own machine must not be one."""
        if is_loopback(self.hosts[0]):
            return self.hosts
        return tuple(host for host in self.hosts if not is_loopback(host))

    @property
    def advertised_addresses(self) -> list[str]:
        return list(self.agent_addresses) or [format_address(self.hosts[0], self.agent_port)]


@dataclass(frozen=True)
class CoordinatorStateDirectory:
    """The paths of a coordinator's config, certificates and SQLite database."""

    path: Path

    @property
    def config_file(self) -> Path:
        return self.path / "coordinator.yaml"

    @property
    def ca_certificate_file(self) -> Path:
        return self.path / "ca.pem"

    @property
    def browser_certificate_file(self) -> Path:
        """The CA certificate for analysts, constrained to the coordinator's host names."""
        return self.path / "browser.pem"

    @property
    def ca_key_file(self) -> Path:
        return self.path / "ca.key"

    @property
    def server_identity_file(self) -> Path:
        """The server's certificate and key, in one file so that a renewal is atomic."""
        return self.path / "server.pem"

    @property
    def public_identity_file(self) -> Path:
        """Like the server's identity, but for `public_hosts` only, as `browser.pem` requires."""
        return self.path / "public.pem"

    @property
    def sqlite_file(self) -> Path:
        return self.path / "orion.db"

    def load_config(self) -> CoordinatorConfig:
        if not path_exists(self.config_file):
            raise InputError(
                f"There is no coordinator in {self.path}. Run `orion coordinator init`, or pass "
                "its directory with --dir."
            )
        return CoordinatorConfig.load(self.config_file)
