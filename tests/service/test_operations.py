"""A coordinator in long use: poolers, full disks, expiry, retention, slow links and deployment."""

import os
import shutil
import ssl
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest
import sqlalchemy
import yaml

from benchmarks.relay import TcpRelay
from coordinator.config import CoordinatorStateDirectory
from coordinator.models import MAX_BODY_VALUES
from coordinator.store.active_lock import create_active_lock
from coordinator.store.database import Database
from coordinator.store.revocations import PendingRevocations
from coordinator.store.store import CoordinatorStore, open_store
from orion_cli.demo.processes import find_free_port
from orion_core.base.errors import InputError, OrionError
from tests.service.fixtures import wait_until
from tests.service.peers import load_identity, run_scripted_agent
from tests.service.support import (
    TABLE,
    create_analyst,
    run_failing_job,
    send_request,
    submit_job,
    wait_until_blocked,
)

DEPLOY = Path(__file__).parents[2] / "deploy"


def find_program(name, package):
    path = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    return path or pytest.skip(f"{name} is not installed. Run `apt-get install {package}`.")


@pytest.fixture
def pooled_postgres(postgres):
    """Yield the URL of a PgBouncer in transaction mode, in front of `postgres`."""
    url, port = sqlalchemy.make_url(postgres), find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        (config := Path(directory, "pgbouncer.ini")).write_text(
            f"[databases]\n* = host={url.host} port={url.port} user=orion password={url.password}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\n"
        )
        command = [find_program("pgbouncer", "pgbouncer"), "--quiet", config]
        with subprocess.Popen(command, user=None if os.geteuid() else "nobody") as process:
            wait_until(psutil.Process(process.pid).net_connections, "PgBouncer to listen")
            yield url.set(port=port).render_as_string(hide_password=False)
            process.kill()


def test_active_lock_is_exclusive_behind_transaction_pooler(pooled_postgres):
    with closing(Database(pooled_postgres)) as database:
        database.upgrade_schema()
        first, second = (create_active_lock(database, 15) for _ in range(2))
        assert first.try_acquire()
        for _ in range(8):
            database.check_writable()
            assert (first.is_held(), second.try_acquire(), second.is_held()) == (True, False, False)
        first.release()
        wait_until(second.try_acquire, "the lock's release")
        assert not first.is_held()
        second.release()


def test_restore_never_takes_its_target_from_backup(run_cli, tmp_path, postgres):
    live, drill, file = tmp_path / "live", tmp_path / "drill", tmp_path / "b.zip"
    run_cli("coordinator", "init", "--dir", live, "--database", postgres)
    run_cli("coordinator", "backup", file, "--dir", live)
    secret = run_cli("coordinator", "token", "create", "ada", "--dir", live).out.strip()
    restore = ("coordinator", "restore", file, "--dir", drill, "--access-from-backup")

    run = run_cli(*restore)
    assert (run.code, "--database" in run.err) == (2, True)
    run = run_cli(*restore, "--dry-run")
    assert (run.code, "holds 1 token, 0 sites and 0 jobs" in run.err) == (0, True), run.err
    assert not drill.exists()
    assert f"the database {drill / 'orion.db'}" in run_cli(*restore, "--database", "sqlite").err
    with open_store(state := CoordinatorStateDirectory(live), state.load_config()) as store:
        assert store.tokens.find_by_secret(secret)
    run = run_cli("coordinator", "restore", file, "--dir", live)
    assert sqlalchemy.make_url(postgres).database in run.err
    assert sqlalchemy.make_url(postgres).password not in run.err


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs Linux")
def test_revocations_take_effect_on_full_disk_and_are_stored_later(create_federation):
    federation = create_federation(job_retention_days=1e-5)
    federation.enrol_dataframe("north", TABLE)
    token, analyst = create_analyst(federation, "ada", "north")
    job = wait_until_blocked(federation, analyst.submit(submit_job(federation).request))
    process = psutil.Process(federation.coordinator.pid)
    _, unlimited = process.rlimit(psutil.RLIMIT_FSIZE)

    process.rlimit(psutil.RLIMIT_FSIZE, (1, unlimited))
    for path in (f"/v1/tokens/{token['id']}", "/v1/sites/north"):
        assert federation.client.request("DELETE", path).status_code == 204
    for path in ("/v1/me", f"/v1/jobs/{job.id}"):
        assert send_request(federation, "GET", path, token["secret"]).status_code == 401

    process.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
    wait_until(lambda: federation.client.sites()[0].state == "revoked", "the stored revocation")
    wait_until(lambda: not list(federation.state_directory.path.glob("revoked-*")), "no marker")
    assert send_request(federation, "GET", "/v1/me", token["secret"]).status_code == 401
    wait_until(lambda: not list(federation.client.jobs()), "the deletion of the finished jobs")


@pytest.mark.parametrize("is_enrolled", [False, True])
def test_pending_revocation_does_not_void_later_invitation(tmp_path, is_enrolled):
    expiry = datetime.now(UTC) + timedelta(hours=1)
    with closing(Database(tmp_path / "orion.db")) as database:
        database.upgrade_schema()
        store = CoordinatorStore(database, PendingRevocations(tmp_path))
        if is_enrolled:
            store.sites.redeem_invitation(store.sites.create_invitation("north", expiry), "old")
        store.revocations.add_marker("site", "north")
        secret = store.sites.create_invitation("north", expiry)
        assert not store.sites.get_key_hashes()
        store.store_pending_revocations()
        store.sites.redeem_invitation(secret, "new")
        assert store.sites.get_key_hashes() == {"north": "new"}


def test_token_expires(shared_federation):
    assert shared_federation.client.me().expires_at
    body = {"name": "visitor", "days": 1e-9}
    token = shared_federation.client.request("POST", "/v1/tokens", json=body).json()
    response = send_request(shared_federation, "GET", "/v1/me", token["secret"])
    assert (response.status_code, "expired on" in response.text) == (401, True)


def test_browser_certificate_does_not_vouch_for_localhost(create_federation):
    federation = create_federation(
        hosts=["orion.example.org", "localhost", "127.0.0.1"],
        rest_port=(port := find_free_port()),
        public_url=f"https://127.0.0.1:{port}",
    )
    browser_ca = federation.state_directory.browser_certificate_file

    def shake_hands(ca, name):
        context = ssl.create_default_context(cafile=ca)
        with context.wrap_socket(ssl.socket(), server_hostname=name) as connection:
            connection.connect(("127.0.0.1", port))
            return connection.getpeercert()["subjectAltName"]

    assert shake_hands(browser_ca, "orion.example.org") == (("DNS", "orion.example.org"),)
    for name in ("localhost", "127.0.0.1"):
        assert ("DNS", "localhost") in shake_hands(federation.ca, name)
        with pytest.raises(ssl.SSLCertVerificationError, match="subtree violation"):
            shake_hands(browser_ca, name)


def test_refusal_names_every_refusing_site(shared_federation, create_site):
    names = [create_site(**policy)[0] for policy in ({"paused": True}, {"analysts": ["nobody"]})]
    error = run_failing_job(shared_federation, *names).error
    assert error.sites == sorted(names)
    assert all(rule in error.message for rule in ("'paused'", "'analysts'"))


def test_admin_sees_version_expiry_and_last_rejection(shared_federation, create_site, run_cli):
    name, agent = create_site()
    with pytest.raises(Exception, match="protocol version 1"):
        run_scripted_agent(shared_federation, load_identity(agent), version=1).__enter__()
    [site] = [site for site in shared_federation.client.sites() if site.name == name]
    assert (site.version[0].isdigit(), site.certificate_expires_at > site.last_seen) == (True, True)
    assert "protocol version 1" in site.last_rejection.reason
    listing = run_cli("coordinator", "sites", "--dir", shared_federation.state_directory.path).out
    assert site.version in listing
    assert "protocol version 1" in listing


def test_job_names_slow_site_and_finishes_on_slow_link(shared_federation, create_site):
    with TcpRelay(shared_federation.config.agent_port) as relay:
        relay.bytes_per_second = 32_000
        name, agent = create_site(coordinator=[relay.address])
        psutil.Process(agent.pid).suspend()
        job, client = submit_job(shared_federation, name), shared_federation.client
        assert wait_until(lambda: client.job(job.id, wait=1).slow_sites, "a slow site") == [name]
        psutil.Process(agent.pid).resume()
        assert client.wait(job.id).edges


@pytest.mark.parametrize("field", ["variables", "sites", "knowledge"])
def test_long_list_is_rejected_before_validation(shared_federation, field):
    body = {field: {"tiers": [[1] * 900] * 900} if field == "knowledge" else [1] * 900_000}
    with pytest.raises(OrionError, match="limit of 50,000 values"):
        shared_federation.client.request("POST", "/v1/jobs", json=body)


def test_job_at_the_size_limit_can_be_stored_and_listed(shared_federation, create_site):
    client, (name, _) = shared_federation.client, create_site(start=False)
    pairs = [[f"a{n // 150}", f"b{n % 150}"] for n in range((MAX_BODY_VALUES - 4) // 3)]
    body = {"sites": [name], "knowledge": {"forbidden": pairs}}
    job_id = client.request("POST", "/v1/jobs", json=body).json()["id"]
    assert client.cancel(job_id).state == "cancelled"
    client.request("DELETE", f"/v1/jobs/{job_id}")


def test_empty_list_of_sites_is_invalid_and_does_not_select_all(shared_federation):
    with pytest.raises(InputError, match="sites"):
        shared_federation.client.discover(())


@pytest.mark.parametrize("unit", ["orion-coordinator.service", "orion-site.service"])
def test_systemd_unit_passes_verification(tmp_path, unit):
    text = (DEPLOY / unit).read_text().replace("/opt/orion/bin", str(Path(sys.executable).parent))
    (tmp_path / unit).write_text(text)
    command = [find_program("systemd-analyze", "systemd"), "verify", tmp_path / unit]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, unit in run.stderr) == (0, False), run.stderr


def test_site_compose_file_publishes_no_port_and_mounts_data_read_only():
    [service] = yaml.safe_load((DEPLOY / "site.compose.yml").read_text())["services"].values()
    assert ("ports" in service, service["read_only"]) == (False, True)
    assert service["volumes"][-1].endswith(":/data:ro")


def test_documented_certutil_commands_import_browser_certificate(shared_federation, tmp_path):
    find_program("certutil", "libnss3-tools")
    lines = (DEPLOY.parent / "docs" / "deploy.md").read_text().splitlines()
    script = "\n".join(line for line in lines if line.startswith(("certutil", "mkdir -p ~/.pki")))
    for _ in range(2):  # With and without an existing database.
        run = subprocess.run(
            ["sh", "-ec", f"{script}\ncertutil -L -d sql:$HOME/.pki/nssdb"],
            cwd=shared_federation.state_directory.path,
            env=os.environ | {"HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert "ORION" in run.stdout, run.stderr
