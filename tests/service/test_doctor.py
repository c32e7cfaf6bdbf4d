"""`orion site doctor`, and agents behind a real HTTP proxy."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from coordinator.authority import create_authority
from coordinator.config import CoordinatorStateDirectory
from orion_cli.demo.processes import find_free_port
from site_agent.doctor import check_clock_skew
from tests.service.fixtures import wait_until
from tests.service.support import get_site_state, update_site_config


@pytest.fixture
def proxy(shared_federation, tmp_path):
    """Yield the URL and log of an authenticating tinyproxy that reaches only the coordinator."""
    if not shutil.which("tinyproxy"):
        pytest.skip("needs an HTTP proxy: apt-get install tinyproxy")
    port, log_file, config = find_free_port(), tmp_path / "proxy.log", shared_federation.config
    (tmp_path / "proxy.conf").write_text(
        f"Port {port}\nListen 127.0.0.1\nBasicAuth site s3cret\nLogLevel Connect\n"
        f'LogFile "{log_file}"\nConnectPort {config.rest_port}\nConnectPort {config.agent_port}\n'
    )
    process = subprocess.Popen(["tinyproxy", "-d", "-c", tmp_path / "proxy.conf"])

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(is_listening, "the proxy to listen")
        yield f"http://site:s3cret@127.0.0.1:{port}", log_file
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def find_failures(run_cli):
    """Return a function that runs `doctor`, and maps each failed check to its message."""

    def run_doctor(agent):
        output = run_cli("site", "doctor", "--dir", agent.directory)
        lines = [line for line in output.out.splitlines() if line.startswith("FAILED")]
        assert output.code == bool(lines)
        return {line[7:20].strip(): line[20:] for line in lines}

    return run_doctor


def test_doctor_passes_healthy_site_without_disconnecting_agent(create_site, run_cli):
    _, agent = create_site()
    output = run_cli("site", "doctor", "--dir", agent.directory)
    assert output.code == 0
    assert all(f"ok     {subject}" in output.out for subject in ("data", "DNS", "TLS", "clock"))
    assert agent.log_file.read_text().count('"connected"') == 1


def test_agent_joins_and_serves_through_proxy(shared_federation, create_site, proxy, find_failures):
    url, log_file = proxy
    name, agent = create_site(proxy=url)
    assert shared_federation.client.discover([name]).edges
    for port in (shared_federation.config.rest_port, shared_federation.config.agent_port):
        assert f"CONNECT 127.0.0.1:{port}" in log_file.read_text()
    assert not find_failures(agent)

    update_site_config(agent, proxy=url.replace("s3cret", "mistyped"))
    failures = find_failures(agent)
    assert list(failures) == ["proxy"]
    assert "mistyped" not in failures["proxy"]


def test_agent_uses_configured_proxy_despite_no_proxy(shared_federation, create_site, proxy):
    url, log_file = proxy
    name, agent = create_site(proxy=url, start=False)
    process = subprocess.Popen(
        [sys.executable, "-m", "orion_cli", "site", "run", "--dir", agent.directory],
        env=os.environ | dict.fromkeys(("no_proxy", "NO_PROXY", "no_grpc_proxy"), "127.0.0.1"),
    )
    try:
        wait_until(lambda: get_site_state(shared_federation, name) == "online", "state 'online'")
    finally:
        process.kill()
        process.wait()
    assert f"CONNECT 127.0.0.1:{shared_federation.config.agent_port}" in log_file.read_text()


def test_doctor_identifies_failing_check(shared_federation, create_site, find_failures, tmp_path):
    name, agent = create_site(start=False)
    addresses = shared_federation.config.advertised_addresses
    # The empty label is rejected before any DNS query is sent.
    update_site_config(agent, coordinator=["no..such:1"])
    assert list(find_failures(agent)) == ["DNS"]
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        closed_address = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        update_site_config(agent, coordinator=[closed_address])
        assert list(find_failures(agent)) == ["network"]
        strict = {"min_rows": 1000, "pool_small_counts": False}
        update_site_config(agent, coordinator=[closed_address, *addresses], **strict)
        assert list(find_failures(agent)) == ["data"]

    update_site_config(agent, coordinator=addresses, min_rows=50)
    (agent.directory / "identity.pem").chmod(0o644)
    assert "chmod" in find_failures(agent)["certificate"]
    (agent.directory / "identity.pem").chmod(0o600)
    shared_federation.client.request("DELETE", f"/v1/sites/{name}")
    assert "revoked" in find_failures(agent)["enrolment"]
    create_authority(CoordinatorStateDirectory(tmp_path))
    shutil.copy(tmp_path / "ca.pem", agent.directory)
    (agent.directory / "table.parquet").unlink()
    assert list(find_failures(agent)) == ["data", "TLS"]
    (agent.directory / "site.yaml").write_text("min_rowz: 5")
    assert list(find_failures(agent)) == ["config"]


def test_check_clock_skew_reports_size_and_direction():
    assert check_clock_skew(30).has_passed
    assert not check_clock_skew(-600).has_passed
    assert "10 minutes behind" in check_clock_skew(-600).message
