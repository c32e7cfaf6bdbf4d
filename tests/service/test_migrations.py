"""Upgrades of databases and backups that were written at earlier schema revisions."""

import random
import zlib
from contextlib import closing
from datetime import UTC, datetime
from zipfile import ZipFile

import pytest
from sqlalchemy import insert, select

import orion_core
from coordinator.config import CoordinatorConfig, CoordinatorStateDirectory
from coordinator.models import JobProgress, JobRequest
from coordinator.store import schema
from coordinator.store.database import Database
from coordinator.store.store import open_store
from orion_cli.demo.federation import LoopbackFederation
from tests.service.support import TABLE, drop_timing

CREATED_AT = datetime(2026, 1, 1, tzinfo=UTC)
SUCCEEDED = {"state": "succeeded", "finished_at": CREATED_AT, "result": "{}"}


@pytest.fixture(params=["sqlite", "postgres"])
def config(request):
    url = request.getfixturevalue("postgres") if request.param == "postgres" else None
    return CoordinatorConfig(database=url)


COLUMNS_SINCE_0002 = [
    ("tokens", "expires_at"),
    *(("sites", name) for name in ("version", "certificate_expires_at", "last_rejection")),
]


def make_payload(job_id):
    """Return random bytes, which compression leaves intact, so that files can be searched."""
    return random.Random(job_id).randbytes(200)


def write_old_database(location, revision, jobs):
    """Create a database at `revision` in which each of `jobs` has one stored round."""
    token = {"id": "t", "name": "ada", "role": "analyst", "sites": ["a"], "secret_hash": "h"}
    defaults = {"analyst": "ada", "sites": ["a"], "request": {}, "state": "running"}
    defaults |= {"progress": {"stage": "searching", "rounds": 1}, "created_at": CREATED_AT}
    with closing(Database(location)) as database:
        database.upgrade_schema(revision)
        with database.begin_write() as connection:
            connection.execute(insert(schema.tokens), token | {"created_at": CREATED_AT})
            for job_id, columns in jobs.items():
                connection.execute(insert(schema.jobs), defaults | columns | {"id": job_id})
                response = {"job_id": job_id, "round": 0, "site": "a", "request_hash": "h"}
                response["payload"] = zlib.compress(make_payload(job_id))
                connection.execute(insert(schema.responses), response)


def test_revision_0002_deletes_responses_of_finished_jobs(config, tmp_path):
    location = config.database or tmp_path / "orion.db"
    write_old_database(location, "0001", {"finished": SUCCEEDED, "running": {}})
    with closing(Database(location)) as database:
        database.upgrade_schema("0002")
        with database.engine.connect() as connection:
            assert connection.scalars(select(schema.responses.c.job_id)).all() == ["running"]


@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_upgrade_keeps_requests_and_deletes_stored_responses(config, tmp_path, revision):
    directory = CoordinatorStateDirectory(tmp_path)
    causes_request = {"kind": "causes", "outcome": "sbp", "row_charge": 0.003}
    jobs = {
        "finished": SUCCEEDED | {"request": causes_request},
        "running": {"request": {"stability": 5, "row_charge": None}},
        "revoked": {"analyst": "bob"},
    }
    write_old_database(config.database or directory.sqlite_file, revision, jobs)
    with open_store(directory, config) as store:
        assert store.jobs.get_job("finished").request == JobRequest(kind="causes", outcome="sbp")
        assert store.jobs.get_job("running").request == JobRequest(stability=5)
        assert store.jobs.list_runnable_ids() == ["running"]
        assert store.jobs.get_job("running").progress == JobProgress()
        assert store.jobs.get_job("finished").progress.rounds == 1
        assert store.jobs.get_result_json("finished") == "{}"
        assert store.jobs.get_job("revoked").error.code == "revoked"
        assert not any(store.jobs.load_round(job_id, 0) for job_id in jobs)
    content = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert not any(make_payload(job_id) in content for job_id in jobs)


def test_store_reads_job_written_by_earlier_release_after_migration(config, tmp_path):
    # A command or standby of the new release migrates the database under a running coordinator.
    directory = CoordinatorStateDirectory(tmp_path)
    columns = {"request": {"stability": 5, "row_charge": None}, "idempotency_key": "key"}
    write_old_database(config.database or directory.sqlite_file, "head", {"running": columns})
    with open_store(directory, config) as store:
        job = store.jobs.get_job("running")
        assert job.request == JobRequest(stability=5)
        assert store.jobs.find_by_idempotency_key("ada", "key") == job
        assert store.jobs.list_jobs(store.tokens.list_tokens()[0], 10).items == [job]


def test_running_job_restarts_after_upgrade(tmp_path):
    with LoopbackFederation(tmp_path) as federation:
        # The site enrols first, and the schema is then reset to revision 0002.
        federation.start_coordinator()
        agent = federation.enrol_dataframe("a", TABLE)
        federation.coordinator.stop()
        sqlite_file = federation.state_directory.sqlite_file
        with closing(Database(sqlite_file)) as database, database.begin_write() as connection:
            for table, column in COLUMNS_SINCE_0002:
                connection.exec_driver_sql(f"ALTER TABLE {table} DROP COLUMN {column}")
            connection.exec_driver_sql("UPDATE alembic_version SET version_num = '0002'")
        write_old_database(sqlite_file, "0002", {"running": {"request": {"row_charge": 0.003}}})
        federation.start_coordinator()
        agent.start()
        result = federation.client.wait("running", timeout=120)
    assert drop_timing(result) == drop_timing(
        orion_core.discover({"a": TABLE}, default_policy=True)
    )


@pytest.mark.parametrize("backup_format", ["zip", "sqlite"])
def test_restore_upgrades_backup_of_revision_0002(run_cli, tmp_path, backup_format):
    directory = CoordinatorStateDirectory(tmp_path / "coordinator")
    run_cli("coordinator", "init", "--dir", directory.path)
    backup = sqlite_file = tmp_path / "orion.db"
    request = {"stability": 5, "row_charge": 0.003}
    write_old_database(sqlite_file, "0002", {"finished": SUCCEEDED | {"request": request}})
    if backup_format == "zip":
        with ZipFile(backup := tmp_path / "backup.zip", "w") as archive:
            archive.comment = b"ORION coordinator backup, format 1"
            archive.write(sqlite_file, "orion.db")
            for name in ("ca.key", "ca.pem", "coordinator.yaml"):
                archive.write(directory.path / name, name)
    run = run_cli("coordinator", "restore", backup, "--dir", directory.path)
    assert run.code == 0, run.err
    with open_store(directory, directory.load_config()) as store:
        assert store.jobs.get_job("finished").request.model_fields_set == {"stability"}
