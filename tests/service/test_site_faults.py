"""Faults at a site: a duplicate agent, a full disk, lost state, and an invalid config or cell."""

import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
lazy import resource

import polars as pl
import pytest

from orion_cli.demo.processes import ServerProcess
from tests.service.fixtures import wait_until
from tests.service.support import (
    TABLE,
    get_site_state,
    read_audit_records,
    run_failing_job,
    submit_job,
    update_site_config,
    wait_until_blocked,
    wait_until_finished,
)


@pytest.fixture
def run_site_cli(run_cli):
    """Return a function that runs an `orion site` command in an agent's state directory."""
    return lambda agent, *arguments: run_cli("site", *arguments, "--dir", agent.directory)


@pytest.fixture
def duplicated_site(create_site, tmp_path):
    """Yield a site's name, its running agent, and a stopped agent on a copy of its directory."""
    name, agent = create_site()
    duplicate = ServerProcess("site", shutil.copytree(agent.directory, tmp_path / "duplicate"))
    duplicate.log_file.write_text("")
    yield name, agent, duplicate
    duplicate.kill()


def assert_job_succeeds(federation, site, **fields):
    job = wait_until_finished(federation, submit_job(federation, site, **fields))
    assert job.state == "succeeded"


def wait_for_state(federation, site, state):
    wait_until(lambda: get_site_state(federation, site) == state, f"state {state!r}")


def wait_for_exit(agent):
    """Wait until `agent` exits, and return the description of its exit."""
    wait_until(lambda: not agent.is_running, "the agent to exit")
    return agent.describe_exit()


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_duplicate_agent_exits_with_reason(shared_federation, duplicated_site):
    name, agent, duplicate = duplicated_site
    duplicate.start()
    assert "Another agent is already connected with this site's key" in wait_for_exit(duplicate)
    assert_job_succeeds(shared_federation, name)
    assert agent.log_file.read_text().count('"connected"') == 1
    assert "another agent tried" in agent.log_file.read_text()


def test_unresponsive_agent_is_replaced_and_exits_when_resumed(shared_federation, duplicated_site):
    name, agent, duplicate = duplicated_site
    os.kill(agent.pid, signal.SIGSTOP)
    duplicate.start()
    wait_until(lambda: '"connected"' in duplicate.log_file.read_text(), "the duplicate to connect")
    os.kill(agent.pid, signal.SIGCONT)
    assert "Another agent" in wait_for_exit(agent)
    assert_job_succeeds(shared_federation, name)


def test_site_is_faulty_but_pausable_when_config_is_invalid(
    shared_federation, create_site, run_site_cli
):
    name, agent = create_site()
    config_file = agent.directory / "site.yaml"
    valid_text = config_file.read_text()
    config_file.write_text(valid_text + "min_rowz: 5\n")
    wait_for_state(shared_federation, name, "faulty")
    assert "min_rowz" in agent.log_file.read_text()
    assert run_site_cli(agent, "pause").code == 0
    config_file.write_text(valid_text)
    wait_for_state(shared_federation, name, "paused")
    run_site_cli(agent, "resume")
    wait_for_state(shared_federation, name, "online")


def test_site_pauses_when_pause_marker_is_inaccessible(shared_federation, create_site):
    name, agent = create_site()
    (agent.directory / "paused").symlink_to("paused")
    wait_for_state(shared_federation, name, "paused")


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size")
def test_site_releases_nothing_when_disk_is_full(shared_federation, create_site, run_site_cli):
    zero_limit, no_limit = (0, resource.RLIM_INFINITY), (resource.RLIM_INFINITY,) * 2

    def run_with_full_disk(command):
        program = (
            f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, {zero_limit})\n"
            "from orion_cli.main import main; main()"
        )
        arguments = [sys.executable, "-B", "-c", program, "site", command, "--dir", agent.directory]
        process = subprocess.run(arguments, capture_output=True, text=True)
        assert "Traceback" not in process.stderr
        return process

    name, agent = create_site()
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, zero_limit)
    assert "cannot write to its disk" in run_failing_job(shared_federation, name).error.message
    wait_for_state(shared_federation, name, "faulty")
    assert "FAILED disk" in run_with_full_disk("doctor").stdout
    pause = run_with_full_disk("pause")
    assert (pause.returncode, "not in the audit log" in pause.stderr) == (0, True)
    assert "has not resumed" in run_with_full_disk("resume").stderr

    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, no_limit)
    wait_for_state(shared_federation, name, "paused")
    assert {record["event"] for record in read_audit_records(agent)} == {"offer"}
    run_site_cli(agent, "resume")
    assert_job_succeeds(shared_federation, name)
    assert run_site_cli(agent, "doctor").code == 0


def test_restore_keeps_existing_files_and_pauses(
    shared_federation, create_site, run_site_cli, tmp_path
):
    name, agent = create_site()
    backup = tmp_path / "site.zip"
    assert_job_succeeds(shared_federation, name, variables=["age", "sbp"])
    assert run_site_cli(agent, "backup", backup).code == 0
    assert backup.stat().st_mode & 0o077 == 0
    assert "table.parquet" not in zipfile.ZipFile(backup).namelist()
    assert run_site_cli(agent, "backup", backup).code == 2
    assert "already running" in run_site_cli(agent, "restore", backup).err

    assert_job_succeeds(shared_federation, name)
    update_site_config(agent, analysts=["ada"])
    agent.stop()
    expected_files = read_files(agent.directory)
    assert "No file is missing" in run_site_cli(agent, "restore", backup).err
    assert read_files(agent.directory) == expected_files

    shutil.rmtree(agent.directory)
    output = run_site_cli(agent, "restore", backup)
    assert (output.code, "PAUSED" in output.err) == (0, True)
    assert not any(path.stat().st_mode & 0o077 for path in agent.directory.rglob("*"))
    TABLE.write_parquet(agent.directory / "table.parquet")
    agent.start()
    shared_federation.wait_for_agents()
    assert run_failing_job(shared_federation, name).error.rule == "paused"
    assert "the coordinator had seen" in run_site_cli(agent, "audit").err
    run_site_cli(agent, "resume")
    assert_job_succeeds(shared_federation, name)


def test_restore_rejects_corrupt_or_foreign_backup(create_site, run_site_cli, run_cli, tmp_path):
    (_, agent), (_, other_agent) = create_site(start=False), create_site(start=False)
    backup, target = tmp_path / "site.zip", tmp_path / "new"
    run_site_cli(agent, "backup", backup)
    assert "another site" in run_site_cli(other_agent, "restore", backup).err
    content = backup.read_bytes()
    offset = content.index(b"site.yaml") + 100
    for corrupt in (content[:-50], content[:offset] + b"????" + content[offset + 4 :]):
        backup.write_bytes(corrupt)
        output = run_cli("site", "restore", backup, "--dir", target)
        assert (output.code, "damaged" in output.err, target.exists()) == (2, True, False)


def test_agent_pauses_once_after_manual_rollback(
    shared_federation, create_site, run_site_cli, tmp_path
):
    name, agent = create_site()
    shutil.copytree(agent.directory, tmp_path / "copy")
    assert_job_succeeds(shared_federation, name)
    agent.kill()
    wait_for_state(shared_federation, name, "offline")
    shutil.rmtree(agent.directory)
    shutil.copytree(tmp_path / "copy", agent.directory)
    agent.start()
    assert run_failing_job(shared_federation, name).error.rule == "paused"
    assert "older copy" in agent.log_file.read_text()

    run_site_cli(agent, "resume")
    agent.stop()
    agent.start()
    assert_job_succeeds(shared_federation, name)


def test_approve_rejects_cancelled_job(shared_federation, create_site, run_site_cli):
    name, agent = create_site(approve_jobs=True)
    jobs = [
        wait_until_blocked(shared_federation, submit_job(shared_federation, name)) for _ in range(3)
    ]
    cancelled_online, cancelled_offline, active = jobs

    def is_listed_as_cancelled(job):
        lines = run_site_cli(agent, "jobs").out.splitlines()
        return next(line.split()[1] for line in lines if job.id in line) == "cancelled"

    shared_federation.client.cancel(cancelled_online.id)
    wait_until(lambda: is_listed_as_cancelled(cancelled_online), "the first cancellation")
    agent.stop()
    shared_federation.client.cancel(cancelled_offline.id)
    agent.start()
    wait_until(lambda: is_listed_as_cancelled(cancelled_offline), "the second cancellation")
    assert [run_site_cli(agent, "approve", job.id).code for job in jobs] == [2, 2, 0]
    assert wait_until_finished(shared_federation, active).state == "succeeded"


def test_cli_escapes_control_characters_in_purpose(
    shared_federation, create_site, run_site_cli, run_cli
):
    controls = "\x9b\x85\u202e\u2066\u200f\u061c\u2028"
    name, agent = create_site(approve_jobs=True)
    job = submit_job(shared_federation, name, purpose=f"Kidney{controls}study")
    wait_until_blocked(shared_federation, job)
    url, token, ca_file = shared_federation.url, shared_federation.admin_token, shared_federation.ca
    access = ("--url", url, "--token", token, "--ca", ca_file)
    status = run_cli("job", "status", job.id, *access).out
    site_commands = (["jobs"], ["audit"], ["audit", "--values"])
    site_outputs = [run_site_cli(agent, *command).out for command in site_commands]
    for text in (*site_outputs, status, run_cli("job", "list", *access).out):
        assert "Kidney" in text
        assert not set(controls) & set(text)
    assert json.loads(status)["request"]["purpose"] == job.request.purpose
    shared_federation.client.cancel(job.id)


def test_agent_log_omits_invalid_cell_value(shared_federation, create_site, run_site_cli):
    stages = ["low", "middle", "high"]
    valid = TABLE.with_columns(stage=pl.Series(stages * (len(TABLE) // 3)))
    invalid = valid.with_columns(valid["stage"].clone().scatter(7, "ask dr secret"))
    dataset = {
        "source": "table.parquet",
        "columns": valid.columns,
        "declarations": {"grades": {"stage": stages}},
    }
    name, agent = create_site(valid, datasets={"main": dataset})
    invalid.write_parquet(agent.directory / "table.parquet")
    assert "cannot read its data" in run_failing_job(shared_federation, name).error.message
    agent.stop()
    agent.start()
    assert "orion site doctor" in wait_for_exit(agent)
    assert "secret" not in agent.log_file.read_text()
    assert "secret" in run_site_cli(agent, "doctor").out


def test_redact_library_logs_removes_all_library_text():
    program = """
import logging, os, threading, warnings
from orion_cli.serving import run_service
from site_agent.logs import redact_library_logs

async def emit_cell_value():
    cell = "sec" + "ret"
    warnings.warn(cell)
    logging.getLogger("reader").error("bad cell %s", cell, exc_info=ValueError(cell))
    os.write(2, cell.encode())
    threading.Thread(target=int, args=(cell,)).start()
    int(cell)

redact_library_logs()
run_service(emit_cell_value())
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "secret" not in process.stdout + process.stderr
    assert len(list(map(json.loads, process.stderr.splitlines()))) == 4
