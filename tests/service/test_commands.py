"""The `orion coordinator`, `orion site` and `orion job` commands."""

import json

import polars as pl
import pytest

import orion_core
from coordinator.config import CoordinatorStateDirectory
from orion_cli.demo.processes import ServerProcess
from site_agent.state import SiteStateDirectory
from tests.service.fixtures import wait_until
from tests.service.support import TABLE, drop_timing


@pytest.fixture
def use_admin_token(monkeypatch):
    """Return a function that points `orion job` at a federation, with its admin token."""

    def set_environment(federation):
        monkeypatch.setenv("ORION_URL", federation.url)
        monkeypatch.setenv("ORION_TOKEN", federation.admin_token)
        monkeypatch.setenv("ORION_CA", str(federation.ca))

    return set_environment


def test_init_prints_token_and_refuses_to_overwrite(run_cli, tmp_path):
    first = run_cli("coordinator", "init", "--dir", tmp_path, "--host", "orion.example.org")
    assert (first.code, first.out.startswith("orion_"), first.out.count("\n")) == (0, True, 1)
    config = CoordinatorStateDirectory(tmp_path).load_config()
    assert (config.url, config.listen) == ("https://orion.example.org:8443", "0.0.0.0")
    ca_key = (tmp_path / "ca.key").read_bytes()
    assert run_cli("coordinator", "init", "--dir", tmp_path).code == 2
    assert (tmp_path / "ca.key").read_bytes() == ca_key


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["coordinator", "invite", "north"], "orion coordinator init"),
        (["coordinator", "init", "--host", "https://x"], "hosts"),
        (["coordinator", "init", "--database", "mysql://x"], "PostgreSQL URL"),
        (["coordinator", "init", "--database", "postgresql://o:p@ss@127.0.0.1/o"], "%40"),
        (["site", "audit"], "orion site join"),
        (["site", "join", "nonsense", "a.csv"], "invitation code"),
        (["job", "list"], "ORION_TOKEN"),
    ],
)
def test_invalid_command_prints_hint(run_cli, tmp_path, monkeypatch, arguments, hint):
    monkeypatch.chdir(tmp_path)
    run = run_cli(*arguments)
    assert (run.code, hint in run.err) == (2, True), run.err


def test_run_reports_port_in_use(shared_federation, tmp_path, run_cli):
    config = shared_federation.config
    port_options = ("--rest-port", config.rest_port, "--agent-port", config.agent_port)
    run_cli("coordinator", "init", "--dir", tmp_path, *port_options)
    second = ServerProcess("coordinator", tmp_path)
    second.start()
    wait_until(lambda: not second.is_running, "the second coordinator to exit")
    assert f"Cannot listen on 127.0.0.1:{config.rest_port}" in second.describe_exit()


def test_invite_and_join_enrol_site_with_complete_config(shared_federation, run_cli, tmp_path):
    coordinator_dir = ("--dir", shared_federation.state_directory.path)
    site_dir = ("--dir", tmp_path / "site")
    run_cli("coordinator", "token", "create", "mary", "--site", "Hôpital 7", *coordinator_dir)
    code = run_cli("coordinator", "invite", "Hôpital 7", *coordinator_dir).out
    TABLE.with_columns(
        patient_id=pl.format("P{}", pl.int_range(pl.len())), sex=pl.lit("female")
    ).write_csv(tmp_path / "table.csv")

    # A failed attempt does not consume the invitation.
    assert run_cli("site", "join", code, tmp_path / "typo.csv", *site_dir).code == 2
    assert run_cli("site", "join", code, tmp_path / "table.csv", *site_dir).code == 0
    directory = SiteStateDirectory(tmp_path / "site")
    config = directory.load_config()
    assert config.datasets["main"].columns == ("age", "bmi", "glucose", "sbp", "sex")
    assert config.analysts == ("admin", "mary")
    text = directory.config_file.read_text()
    assert all(f"\n{key}:" in text for key in type(config).model_fields)
    assert "Hôpital 7" in run_cli("coordinator", "sites", *coordinator_dir).out


def test_token_commands_list_grant_and_revoke(run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ORION_COORDINATOR_DIR", str(tmp_path))
    run_cli("coordinator", "init")
    secret = run_cli("coordinator", "token", "create", "ada").out.strip()
    token_id = run_cli("coordinator", "token", "list").out.splitlines()[-1].split()[0]
    run_cli("coordinator", "token", "grant", token_id, "--site", "north")
    output = run_cli("coordinator", "token", "list").out
    assert (output.splitlines()[-1].split()[1:4], secret in output) == (
        ["ada", "analyst", "north"],
        False,
    )
    assert run_cli("coordinator", "token", "revoke", token_id).code == 0
    assert "ada " not in run_cli("coordinator", "token", "list").out


def test_job_commands_submit_watch_fetch_and_delete(federation, use_admin_token, run_cli, tmp_path):
    use_admin_token(federation)
    assert "online" in run_cli("job", "sites").out
    run = run_cli(
        "job", "submit", "--site", "north", "--site", "east", "--out", tmp_path / "a.json"
    )
    local = orion_core.discover(
        {site: federation.tables[site] for site in ("east", "north")}, default_policy=True
    )
    assert drop_timing(orion_core.Result.load(tmp_path / "a.json")) == drop_timing(local)
    assert "Global DAG" in run.out

    job = run_cli(
        "job", "submit", "--detach", "--causes-of", "sbp", "--variable", "age"
    ).out.strip()
    assert run_cli("job", "watch", job).out == run_cli("job", "result", job).out != ""
    assert json.loads(run_cli("job", "status", job).out)["request"]["outcome"] == "sbp"
    assert job in run_cli("job", "list").out
    assert run_cli("job", "delete", job).code == 0
    assert run_cli("job", "result", job).code == 2
    assert run_cli("job", "submit", "--variable", "age", "--variable", "spb").code == 2


def test_job_commands_report_offline_site_and_cancel(
    shared_federation, create_site, use_admin_token, run_cli
):
    use_admin_token(shared_federation)
    name, _ = create_site(start=False)
    run = run_cli("job", "submit", "--site", name, "--wait-seconds", 1)
    assert (run.code, f"Waiting for {name} (offline)" in run.err) == (1, True)

    job = run_cli("job", "submit", "--site", name, "--detach").out.strip()
    assert run_cli("job", "cancel", job).code == 0
    run = run_cli("job", "result", job)
    assert (run.code, "cancelled" in run.err, run.out) == (1, True, "")


def test_job_error_prints_options_as_flags(
    shared_federation, create_site, use_admin_token, run_cli
):
    use_admin_token(shared_federation)
    table = TABLE.with_columns(arm=pl.Series(["red", "green", "blue"] * (len(TABLE) // 3)))
    name, _ = create_site(table, release_effects=True)
    job_id = run_cli("job", "submit", "--site", name, "--effect", "arm", "sbp", "--detach").out
    run = run_cli("job", "watch", job_id.strip())
    error = shared_federation.client.job(job_id.strip()).error
    assert (run.code, "--treated" in run.err) == (2, True), run.err
    assert ("treated" in error.options, "--treated" in error.message) == (True, False)
