"""Backup and restore of a coordinator, on both SQLite and PostgreSQL."""

import random
import shutil
import sqlite3
import stat
from contextlib import closing
from zipfile import ZipFile

import pytest

from coordinator.config import CoordinatorStateDirectory
from coordinator.models import JobProgress, JobRequest
from coordinator.store.jobs import StoredResponse
from coordinator.store.store import open_store
from orion_cli.demo.processes import ServerProcess
from tests.released.stored import STORED, ReleasedFederation
from tests.service.fixtures import wait_until
from tests.service.support import (
    TABLE,
    create_analyst,
    get_site_state,
    send_request,
    submit_job,
    wait_until_blocked,
    wait_until_finished,
)

PAYLOAD = random.Random(0).randbytes(100)


@pytest.fixture
def backed_up(run_cli, tmp_path):
    """Return the directory, backup file and admin secret of a coordinator with a running job."""
    directory = CoordinatorStateDirectory(tmp_path / "coordinator")
    file = tmp_path / "backup.zip"
    secret = run_cli("coordinator", "init", "--dir", directory.path).out.strip()
    with open_store(directory, directory.load_config()) as store:
        job = store.jobs.create_job(store.tokens.find_by_secret(secret), JobRequest(), ["a"], None)
        store.jobs.save_round(job.id, 0, {"a": StoredResponse("h", PAYLOAD)}, JobProgress())
    assert run_cli("coordinator", "backup", file, "--dir", directory.path).code == 0
    return directory, file, secret


def is_valid_token(directory, secret):
    with open_store(directory, directory.load_config(), verify=True) as store:
        return store.tokens.find_by_secret(secret) is not None


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_restore_recovers_results_and_keeps_revocations(
    create_federation, run_cli, request, tmp_path, database
):
    url = request.getfixturevalue("postgres") if database == "postgres" else None
    federation = create_federation(database=url)
    admin, file = federation.client, tmp_path / "b.zip"
    dir_option = ("--dir", federation.state_directory.path)
    federation.enrol_dataframe("north", TABLE).start()
    federation.enrol_dataframe("south", TABLE)
    invitation = federation.invite_site("east")
    revoked, _ = create_analyst(federation, "ada", "north", "south")
    narrowed, _ = create_analyst(federation, "bo", "north", "south")
    finished = wait_until_finished(federation, submit_job(federation, "north"))
    result = admin.result(finished.id)
    unfinished = wait_until_blocked(federation, submit_job(federation, "south"))
    assert run_cli("coordinator", "backup", file, *dir_option).code == 0
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    admin.delete(finished.id)
    admin.request("DELETE", f"/v1/tokens/{revoked['id']}")
    admin.request("PUT", f"/v1/tokens/{narrowed['id']}/sites", json={"sites": ["north", "east"]})
    for site in ("south", "east"):
        admin.request("DELETE", f"/v1/sites/{site}")
    new_token, _ = create_analyst(federation, "cy")
    assert "Stop it first" in run_cli("coordinator", "restore", file, *dir_option).err
    federation.coordinator.kill()
    restore = ("coordinator", "restore", file, *dir_option)
    run = wait_until(lambda: (run := run_cli(*restore)).code == 0 and run, "the lock's release")
    assert all(name in run.err for name in ("'ada'", "'bo'", "'cy'", "site 'south'"))

    federation.start_coordinator()
    assert admin.result(finished.id) == result
    assert admin.job(unfinished.id).error.code == "restored"
    for token in (revoked, new_token):
        assert send_request(federation, "GET", "/v1/me", token["secret"]).status_code == 401
    response = send_request(federation, "GET", "/v1/me", narrowed["secret"])
    assert response.json()["sites"] == ["north"]
    assert get_site_state(federation, "south") == "revoked"
    (tmp_path / "t.csv").write_text(TABLE.write_csv())
    run = run_cli("site", "join", invitation, tmp_path / "t.csv", "--dir", tmp_path / "e")
    assert "already used" in run.err
    assert admin.discover(["north"]).edges == result.edges


def test_backup_omits_site_responses(backed_up):
    directory, file, _ = backed_up
    assert PAYLOAD in directory.sqlite_file.read_bytes()
    with ZipFile(file) as archive:
        assert not any(PAYLOAD in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize("loss", ["directory", "database", "damage"])
def test_restore_without_database_requires_access_from_backup(backed_up, run_cli, loss):
    directory, file, secret = backed_up
    ca_key = directory.ca_key_file.read_bytes()
    restore = ("restore", file, "--dir", directory.path)
    if loss == "directory":
        shutil.rmtree(directory.path)
    elif loss == "database":
        directory.sqlite_file.unlink()
    else:
        with directory.sqlite_file.open("r+b") as database:
            database.seek(3 * 4096)
            database.write(b"\xff" * 4096)
    if fault := {"database": "is missing", "damage": "is damaged"}.get(loss):
        server = ServerProcess("coordinator", directory.path)
        server.start()
        wait_until(lambda: not server.is_running, "the coordinator to exit")
        assert fault in server.describe_exit()
        assert fault in run_cli("coordinator", "backup", file, "--dir", directory.path).err

    run = run_cli("coordinator", *restore)
    assert (run.code, "--access-from-backup" in run.err) == (0, True), run.err
    assert not is_valid_token(directory, secret)
    assert is_valid_token(directory, run.out.strip())
    assert "Reinstated" in run_cli("coordinator", *restore, "--access-from-backup").err
    assert is_valid_token(directory, secret)
    assert directory.ca_key_file.read_bytes() == ca_key
    assert not stat.S_IMODE(directory.ca_key_file.stat().st_mode) & 0o077


def test_restore_rejects_damaged_backup(backed_up, run_cli, tmp_path):
    directory, file, secret = backed_up
    original, damaged_file = file.read_bytes(), tmp_path / "input.zip"
    corrupted = bytearray(original)
    corrupted[len(original) * 3 // 4] ^= 1
    for content in (b"", b"text", original[:-100], corrupted):
        damaged_file.write_bytes(content)
        run = run_cli("coordinator", "restore", damaged_file, "--dir", directory.path)
        assert (run.code, "is damaged" in run.err) == (2, True), run.err
    assert is_valid_token(directory, secret)


def test_backup_and_restore_refuse_to_overwrite_unrelated_data(backed_up, run_cli, tmp_path):
    directory, file, secret = backed_up
    for target in (directory.sqlite_file, tmp_path / "missing" / "backup.zip"):
        assert run_cli("coordinator", "backup", target, "--dir", directory.path).code == 2
    assert run_cli("coordinator", "backup", file, "--dir", directory.path).code == 0
    run_cli("coordinator", "init", "--dir", tmp_path / "other")
    run = run_cli("coordinator", "restore", file, "--dir", tmp_path / "other")
    assert "another coordinator" in run.err
    assert is_valid_token(directory, secret)


def test_restore_moves_backup_to_postgres(backed_up, run_cli, tmp_path, postgres):
    _, file, secret = backed_up
    directory, options = CoordinatorStateDirectory(tmp_path / "new"), ("--database", postgres)
    run_cli(
        "coordinator", "restore", file, "--dir", directory.path, "--access-from-backup", *options
    )
    assert (is_valid_token(directory, secret), directory.sqlite_file.exists()) == (True, False)


def test_restore_upgrades_released_database_and_drops_responses(run_cli, tmp_path):
    with ReleasedFederation(tmp_path) as released:
        sqlite_file = STORED / "coordinator" / "orion.db"
        run = run_cli("coordinator", "restore", sqlite_file, "--dir", released.state_directory.path)
        assert run.code == 0, run.err
        with closing(sqlite3.connect(released.state_directory.sqlite_file)) as database:
            assert database.execute("SELECT count(*) FROM replies").fetchone() == (0,)
        released.start_coordinator()
        assert [job.state for job in released.client.jobs()] == ["succeeded"] * 2
