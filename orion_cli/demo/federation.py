"""A coordinator and its enrolled agents on loopback."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import polars as pl

from coordinator.client import Client, UnreachableError
from coordinator.config import LOOPBACK, CoordinatorConfig, CoordinatorStateDirectory
from coordinator.initialise import create_coordinator
from coordinator.models import SiteState
from orion_cli.demo.processes import ServerProcess, find_free_port
from orion_core.base.errors import OrionError
from site_agent.config import ANY_ANALYST, DEFAULT_DATASET
from site_agent.enrolment import build_draft_config, join_federation, parse_invitation
from site_agent.state import SiteStateDirectory

POLL_INTERVAL_SECONDS = 0.02


class LoopbackFederation:
    """A federation set up like a real one, with a CA, an admin token and site invitations."""

    def __init__(self, directory: Path, **settings: object) -> None:
        self.directory = directory
        self.state_directory = CoordinatorStateDirectory(directory / "coordinator")
        ports = {"rest_port": find_free_port(), "agent_port": find_free_port()}
        self.config = CoordinatorConfig.model_validate({"hosts": [LOOPBACK], **ports, **settings})
        self.url = self.config.url
        self.ca = self.state_directory.ca_certificate_file
        self.admin_token = create_coordinator(self.state_directory, self.config).secret
        self.client = Client(self.url, self.admin_token, ca=self.ca)
        self.coordinator = ServerProcess("coordinator", self.state_directory.path)
        self.agents: dict[str, ServerProcess] = {}
        self._site_numbers = itertools.count(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for server in (*self.agents.values(), self.coordinator):
            server.kill()
        self.client.close()

    def start_coordinator(self) -> None:
        self.coordinator.start()
        self._wait_until(self._is_ready)

    def restart_without_tls(self) -> None:
        """Serve REST as plain HTTP, which browsers trust on loopback. Enrol all sites first."""
        self.coordinator.stop()
        self.config = self.config.model_copy(update={"behind_proxy": True, "public_url": self.url})
        self.config.save(self.state_directory.config_file)
        self.url = f"http://{LOOPBACK}:{self.config.rest_port}"
        self.client.close()
        self.client = Client(self.url, self.admin_token)
        self.start_coordinator()

    def invite_site(self, site: str) -> str:
        response = self.client.request("POST", "/v1/invitations", json={"site": site})
        return str(response.json()["code"])

    def enrol_site(self, site: str, **policy: object) -> ServerProcess:
        """Enrol a site with the config keys in `policy`, and return its agent, not yet started."""
        invitation = parse_invitation(self.invite_site(site))
        path = self.directory / f"site-{next(self._site_numbers)}"
        join_federation(SiteStateDirectory(path), invitation, build_draft_config(**policy))
        self.agents[site] = ServerProcess("site", path)
        return self.agents[site]

    def enrol_dataframe(self, site: str, frame: pl.DataFrame, **policy: object) -> ServerProcess:
        """Enrol a site that serves all of `frame` to any analyst, unless `policy` overrides it."""
        dataset = {"source": "table.parquet", "columns": frame.columns}
        defaults = {"datasets": {DEFAULT_DATASET: dataset}, "analysts": [ANY_ANALYST], "seed": 0}
        agent = self.enrol_site(site, **defaults | policy)
        frame.write_parquet(agent.directory / "table.parquet")
        return agent

    def wait_for_agents(self) -> None:
        """Block until every started agent is connected."""
        started = {site for site, agent in self.agents.items() if agent.pid}
        connected = (SiteState.ONLINE, SiteState.PAUSED, SiteState.FAULTY)
        self._wait_until(
            lambda: started <= {s.name for s in self.client.sites() if s.state in connected}
        )

    def check_running(self) -> None:
        """Raise OrionError if a started process has exited."""
        servers = {f"agent of site {site!r}": agent for site, agent in self.agents.items()}
        for name, server in {"coordinator": self.coordinator, **servers}.items():
            if server.pid and not server.is_running:
                raise OrionError(f"The {name} has stopped. {server.describe_exit()}")

    def _is_ready(self) -> bool:
        try:
            return self.client.request("GET", "/readyz").is_success
        except UnreachableError:
            return False

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self.check_running()
            time.sleep(POLL_INTERVAL_SECONDS)
