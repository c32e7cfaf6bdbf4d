"""Authentication, authorisation and TLS of the REST API."""

import socket
import ssl
import stat
import subprocess
from contextlib import suppress

import httpx
import psutil
import pytest

from benchmarks.relay import TcpRelay
from coordinator.authority import CertificateAuthority, create_authority
from coordinator.client import Client
from coordinator.config import CoordinatorConfig, CoordinatorStateDirectory
from coordinator.models import JobRequest
from orion_cli.demo.federation import LoopbackFederation
from orion_cli.demo.processes import find_free_port
from orion_core.base.errors import InputError, OrionError
from orion_protos.credentials import decode_invitation
from tests.released.stored import ReleasedFederation
from tests.service.peers import load_identity, run_scripted_agent
from tests.service.support import (
    TABLE,
    create_analyst,
    create_ssl_context,
    send_request,
    submit_job,
    wait_until_finished,
)

PUBLIC_PATHS = {"/healthz", "/readyz", "/v1/enrolments"}
ADMIN_REQUESTS = [
    ("POST", "/v1/invitations", {"site": "x"}),
    ("DELETE", "/v1/sites/north", None),
    ("POST", "/v1/tokens", {"name": "x", "role": "admin"}),
    ("GET", "/v1/tokens", None),
    ("PUT", "/v1/tokens/0/sites", {"sites": ["north"]}),
    ("DELETE", "/v1/tokens/0", None),
    ("DELETE", "/v1/jobs/0", None),
]


@pytest.mark.parametrize("token", [None, "orion_wrong"])
def test_every_route_requires_token(federation, token):
    paths = send_request(federation, "GET", "/openapi.json").json()["paths"]
    for path in paths.keys() - PUBLIC_PATHS:
        for method in paths[path]:
            response = send_request(
                federation, method, path.format(id=0, name=0, format="csv"), token
            )
            assert response.status_code == 401, (method, path)
            assert response.headers["WWW-Authenticate"] == "Bearer"


def test_admin_routes_reject_analyst(federation):
    token, _ = create_analyst(federation, "ada", "north")
    for method, path, body in ADMIN_REQUESTS:
        response = send_request(federation, method, path, token["secret"], json=body)
        assert response.status_code == 403, path


def test_revoked_token_is_rejected(federation):
    token, client = create_analyst(federation, "ada")
    assert client.me().name == "ada"
    federation.client.request("DELETE", f"/v1/tokens/{token['id']}")
    with pytest.raises(InputError, match="revoked"):
        client.me()


def test_analyst_sees_only_granted_sites(federation):
    token, client = create_analyst(federation, "grace", "north", "east")
    assert [site.name for site in client.sites()] == ["east", "north"]
    assert list(client.discover(variables=["age", "sbp"]).sites) == ["east", "north"]
    with pytest.raises(InputError, match="no site 'south'") as raised:
        client.discover(["south"])
    assert "west" not in str(raised.value)

    federation.client.request("PUT", f"/v1/tokens/{token['id']}/sites", json={"sites": ["west"]})
    assert [site.name for site in client.sites()] == ["west"]


def test_analyst_sees_only_own_jobs(federation):
    job = wait_until_finished(federation, submit_job(federation, "north", variables=["age", "sbp"]))
    token, client = create_analyst(federation, "joan", "north")
    client.discover(variables=["age", "sbp"])
    (own_job,) = client.jobs()
    assert own_job.analyst == "joan"
    assert {job.id, own_job.id} <= {listed.id for listed in federation.client.jobs()}
    routes = [("GET", ""), ("GET", "/result"), ("GET", "/export/csv"), ("POST", "/cancel")]
    for method, suffix in routes:
        response = send_request(federation, method, f"/v1/jobs/{job.id}{suffix}", token["secret"])
        assert response.status_code == 404


def test_token_with_same_name_sees_only_jobs_on_its_sites(federation):
    _, first = create_analyst(federation, "mary", "north", "south")
    settings = {"variables": ["age", "sbp"]}
    two_site_job = wait_until_finished(federation, first.submit(JobRequest(**settings), "key"))
    one_site_job = wait_until_finished(
        federation, first.submit(JobRequest(sites=["north"], **settings))
    )
    token, second = create_analyst(federation, "mary", "north")
    assert [job.id for job in second.jobs()] == [one_site_job.id]
    assert list(second.result(one_site_job.id).sites) == ["north"]
    for suffix in ("", "/result", "/export/csv"):
        response = send_request(
            federation, "GET", f"/v1/jobs/{two_site_job.id}{suffix}", token["secret"]
        )
        assert response.status_code == 404
    with pytest.raises(OrionError, match="Use a new key"):
        second.submit(JobRequest(**settings), "key")


@pytest.mark.parametrize("method", ["revoke", "grant", "REST"])
def test_job_is_cancelled_at_site_when_token_loses_access(
    shared_federation, create_site, run_cli, method
):
    name, agent = create_site(start=False)
    token, client = create_analyst(shared_federation, "ada", name)
    with run_scripted_agent(shared_federation, load_identity(agent)) as site:
        job = client.submit(JobRequest())
        assert site.receive_request().job.analyst == "ada"
        if method == "REST":
            shared_federation.client.request("DELETE", f"/v1/tokens/{token['id']}")
        else:
            dir_option = ("--dir", shared_federation.state_directory.path)
            assert run_cli("coordinator", "token", method, token["id"], *dir_option).code == 0
        assert site.receive_cancellation().job_id == job.id
    assert wait_until_finished(shared_federation, job).error.code == "revoked"
    with pytest.raises(InputError, match="no job" if method == "grant" else "revoked"):
        client.job(job.id)


def test_tokens_and_invitations_are_stored_as_hashes(shared_federation):
    secrets = [
        shared_federation.admin_token,
        decode_invitation(shared_federation.invite_site("hashed")).secret,
    ]
    stored = b"".join(
        file.read_bytes() for file in shared_federation.state_directory.path.iterdir()
    )
    assert b"hashed" in stored
    assert not any(secret.encode() in stored for secret in secrets)


def test_state_files_are_readable_only_by_owner(federation):
    federation.client.discover(variables=["age", "sbp"])
    public = {"ca.pem", "browser.pem", "log.jsonl", "table.parquet"}
    for directory in (federation.state_directory.path, federation.agents["north"].directory):
        for path in (directory, *directory.rglob("*")):
            assert path.name in public or not stat.S_IMODE(path.stat().st_mode) & 0o077, path


def test_coordinator_listens_on_loopback_and_agent_does_not_listen(federation):
    def list_listening_ips(server):
        connections = psutil.Process(server.pid).net_connections()
        return [c.laddr.ip for c in connections if c.status == psutil.CONN_LISTEN]

    addresses = [ip.removeprefix("::ffff:") for ip in list_listening_ips(federation.coordinator)]
    assert addresses == ["127.0.0.1"] * 2
    assert not list_listening_ips(federation.agents["north"])


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_ipv6_wildcard_accepts_ipv4_on_both_ports(create_federation):
    federation = create_federation(listen="::")
    federation.enrol_dataframe("north", TABLE).start()
    assert federation.url.startswith("https://127.0.0.1")
    assert federation.client.discover().edges


def run_handshake(ca, identity, name):
    """Run an in-memory TLS handshake between a server with `identity` and a client of `ca`."""
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(identity)
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = create_ssl_context(ca).wrap_bio(to_client, to_server, server_hostname=name)
    for endpoint in (client, server_context.wrap_bio(to_server, to_client, server_side=True)):
        with suppress(ssl.SSLWantReadError):
            endpoint.do_handshake()
    client.do_handshake()


@pytest.mark.parametrize("host", ["orion.example.org", "192.0.2.1", "2001:db8::1"])
@pytest.mark.parametrize("other_host", ["bank.example.org", "192.0.2.2", "2001:db8::2"])
def test_browser_certificate_rejects_other_host_names(tmp_path, host, other_host):
    directory = CoordinatorStateDirectory(tmp_path)
    create_authority(directory)
    CertificateAuthority(directory, CoordinatorConfig(hosts=[host])).refresh_certificates()
    run_handshake(directory.browser_certificate_file, directory.server_identity_file, host)

    CertificateAuthority(directory, CoordinatorConfig(hosts=[other_host])).ensure_server_identity()
    run_handshake(directory.ca_certificate_file, directory.server_identity_file, other_host)
    with pytest.raises(ssl.SSLCertVerificationError, match="subtree violation"):
        run_handshake(
            directory.browser_certificate_file, directory.server_identity_file, other_host
        )

    CertificateAuthority(directory, CoordinatorConfig(hosts=[other_host])).refresh_certificates()
    run_handshake(directory.browser_certificate_file, directory.server_identity_file, other_host)


def test_upgrade_creates_browser_certificate(tmp_path):
    with ReleasedFederation(tmp_path) as released:
        released.start_coordinator()
        ca = released.state_directory.browser_certificate_file
        with Client(released.url, released.admin_token, ca=ca) as client:
            assert client.me().role == "admin"


def test_rest_rejects_plain_http(federation):
    with pytest.raises(httpx.TransportError):
        httpx.get(federation.url.replace("https", "http") + "/healthz", trust_env=False)


@pytest.fixture
def operator_certificate(tmp_path, monkeypatch):
    """Return a file with a certificate and key from a CA that the system trusts."""
    directory = CoordinatorStateDirectory(tmp_path)
    create_authority(directory)
    CertificateAuthority(directory, CoordinatorConfig()).ensure_server_identity()
    monkeypatch.setenv("SSL_CERT_FILE", str(directory.ca_certificate_file))
    return directory.server_identity_file


def run_first_job(federation):
    """Start `federation` and run a job, with a client that trusts only the system's CAs."""
    federation.client = Client(federation.url, federation.admin_token)
    federation.start_coordinator()
    federation.enrol_dataframe("north", TABLE).start()
    return federation.client.discover()


def test_rest_uses_operator_certificate(tmp_path, operator_certificate):
    files = {"certificate": operator_certificate, "key": operator_certificate}
    with LoopbackFederation(tmp_path / "federation", **files) as federation:
        assert run_first_job(federation).edges
        with pytest.raises(OrionError, match="CERTIFICATE_VERIFY_FAILED"):
            Client(federation.url, federation.admin_token, ca=federation.ca).me()


def test_client_accepts_private_ca_with_openssl_defaults(tmp_path):
    def issue_certificate(name, *options):
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *options]
        files = ["-subj", f"/CN={name}", "-out", f"{name}.pem", "-keyout", f"{name}.key"]
        subprocess.run([*request, *files], cwd=tmp_path, check=True, capture_output=True)

    issue_certificate("ca")
    names = "subjectAltName=DNS:localhost,IP:127.0.0.1"
    issue_certificate("rest", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", names)
    files = {"certificate": tmp_path / "rest.pem", "key": tmp_path / "rest.key"}
    with LoopbackFederation(tmp_path / "federation", **files) as federation:
        federation.client = Client(federation.url, federation.admin_token, ca=tmp_path / "ca.pem")
        federation.start_coordinator()
        assert federation.client.me().role == "admin"


def test_coordinator_runs_behind_reverse_proxy(tmp_path, operator_certificate):
    tls, port = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), find_free_port()
    tls.load_cert_chain(operator_certificate)
    with TcpRelay(port, tls=tls) as proxy:
        settings = {"behind_proxy": True, "public_url": f"https://{proxy.address}"}
        with LoopbackFederation(tmp_path / "proxied", rest_port=port, **settings) as federation:
            assert run_first_job(federation).edges
