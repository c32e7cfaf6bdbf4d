"""Runnable copies of the directories that earlier releases wrote."""

import json
import shutil
from pathlib import Path

from coordinator.client import Client
from coordinator.config import CoordinatorStateDirectory
from orion_cli.demo.federation import LoopbackFederation
from orion_cli.demo.processes import ServerProcess, find_free_port

RELEASES = {release: Path(__file__).with_name(release) for release in ("0.1.0", "0.2.0")}
STORED = RELEASES["0.1.0"]
SITES = ("north", "south", "west")


def read_json(file):
    return json.loads(file.read_text(encoding="utf-8"))


def replace_text(file, old, new):
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new), encoding="utf-8")


class ReleasedFederation(LoopbackFederation):
    """A copy of the coordinator and sites in `fixture_directory`, on free ports and not started."""

    def __init__(self, directory, fixture_directory=STORED):
        shutil.copytree(fixture_directory, directory, dirs_exist_ok=True)
        for path in directory.rglob("*"):  # git does not keep private file modes
            path.chmod(0o700 if path.is_dir() else 0o600)
        self.directory, self.fixture_directory = directory, fixture_directory
        self.state_directory = CoordinatorStateDirectory(directory / "coordinator")
        config_file, agent_port = self.state_directory.config_file, find_free_port()
        replace_text(config_file, "rest_port: 18443", f"rest_port: {find_free_port()}")
        replace_text(config_file, "agent_port: 18444", f"agent_port: {agent_port}")
        for site in SITES:
            replace_text(directory / site / "site.yaml", ":18444", f":{agent_port}")
        self.agents = {site: ServerProcess("site", directory / site) for site in SITES}
        self.config = self.state_directory.load_config()
        self.url, self.ca = self.config.url, self.state_directory.ca_certificate_file
        self.tokens = read_json(directory / "tokens.json")
        self.admin_token = self.tokens["admin"]
        self.client = Client(self.url, self.admin_token, ca=self.ca)
        self.coordinator = ServerProcess("coordinator", self.state_directory.path)
