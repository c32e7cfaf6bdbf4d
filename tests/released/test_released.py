"""Everything that an earlier release stored opens without loss."""

import json
import re
import shutil
import subprocess
import sys

import polars as pl
import pytest

from coordinator.client import Client
from orion_core import CausesResult, EffectResult, OrionError, OutcomeModel, Result
from tests.released.stored import RELEASES, ReleasedFederation, read_json
from tests.service.fixtures import wait_until
from tests.service.support import (
    get_site_state,
    read_audit_records,
    run_failing_job,
    update_site_config,
)

# In the order of the job list, newest first.
RESULT_TYPES = {"effect.json": EffectResult, "causes.json": CausesResult, "result.json": Result}
RESULT_FILES = [file for name in RESULT_TYPES for d in RELEASES.values() for file in d.glob(name)]
RETIRED_FIELDS = {"row_charge", "graph_bits", "likelihood_bits", "stability_bits"}


@pytest.fixture(scope="module", params=RELEASES)
def fixture_directory(request):
    return RELEASES[request.param]


@pytest.fixture(scope="module")
def federation(tmp_path_factory, fixture_directory):
    with ReleasedFederation(tmp_path_factory.mktemp("released"), fixture_directory) as running:
        running.start_coordinator()
        running.agents["north"].start()
        running.agents["south"].start()
        running.wait_for_agents()
        yield running


def run_command(*arguments):
    command = [sys.executable, "-m", "orion_cli", *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process


def run_site_command(federation, site, *arguments):
    return run_command("site", *arguments, "--dir", federation.agents[site].directory)


def assert_values_kept(loaded, stored, retired_fields, prefix=""):
    """Assert that every value of `stored` is in `loaded`, which may have further fields."""
    if isinstance(stored, dict):
        for name, value in stored.items():
            if name in RETIRED_FIELDS:
                assert retired_fields.get(prefix + name) == value
            else:
                assert_values_kept(loaded[name], value, retired_fields, f"{prefix}{name}.")
    elif isinstance(stored, list):
        for index, pair in enumerate(zip(loaded, stored, strict=True)):
            assert_values_kept(*pair, retired_fields, f"{prefix}{index}.")
    else:
        assert loaded == stored


def assert_equals_file(result, file):
    loaded = result.model_dump(mode="json")
    assert_values_kept(loaded, read_json(file), loaded.get("retired_fields", {}))


def assert_analyst_has_results(federation):
    files = [file for file in RESULT_FILES if file.parent == federation.fixture_directory]
    with Client(federation.url, federation.tokens["analyst"], ca=federation.ca) as client:
        assert {"north", "south"} <= set(client.me().sites)
        for job, file in zip(client.jobs(), files, strict=True):
            assert (job.state, job.request.purpose) == ("succeeded", "Blood pressure")
            assert_equals_file(client.result(job.id), file)


@pytest.mark.parametrize("file", RESULT_FILES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_result_keeps_every_value_and_renders(file, tmp_path):
    result = RESULT_TYPES[file.name].load(file)
    assert_equals_file(result, file)
    result.save(tmp_path / "saved.json")
    assert type(result).load(tmp_path / "saved.json") == result

    assert "sbp" in result.summary()
    result.export(tmp_path / "report.html")
    assert "sbp" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_graph_exports_keep_stored_edges(fixture_directory):
    result = Result.load(fixture_directory / "result.json")
    stored_edges = read_json(fixture_directory / "result.json")["edges"]
    assert result.to_networkx().number_of_edges() >= len(stored_edges) > 0
    assert b"glucose" in result.plot().to_bytes("svg")


@pytest.mark.parametrize("name", ["model.json", "causes.json"])
def test_model_reproduces_stored_predictions(fixture_directory, name):
    model = OutcomeModel.load(fixture_directory / name)
    assert_equals_file(model, fixture_directory / "model.json")
    columns = ["prediction", "low", "high"]
    actual = model.predict(fixture_directory / "north.csv")[columns]
    expected = pl.read_csv(fixture_directory / "predicted.csv")[columns]
    assert actual.to_numpy() == pytest.approx(expected.to_numpy())


def test_analyst_keeps_jobs_and_results(federation):
    assert_analyst_has_results(federation)


def test_revoked_token_and_site_stay_revoked(federation):
    with (
        Client(federation.url, federation.tokens["revoked"], ca=federation.ca) as client,
        pytest.raises(OrionError, match="token"),
    ):
        client.me()
    west = federation.agents.pop("west")
    west.start()
    wait_until(lambda: not west.is_running)
    assert "not enrolled" in west.describe_exit()
    assert get_site_state(federation, "west") == "revoked"


def test_used_quota_stays_used(federation):
    north = federation.agents["north"]
    (ledger,) = (federation.fixture_directory / "north" / "budgets").glob("*.fits")
    used_fit_count = ledger.stat().st_size // 8 - 1  # a header, then 8 bytes for each fit
    update_site_config(north, budget=used_fit_count + 7)
    assert run_failing_job(federation, "north", stability=5).error.rule == "budget"
    assert read_audit_records(north)[-1]["released"]["refusal"]["allowed"] == 7

    update_site_config(north, budget=50_000_000)
    assert federation.client.discover(["north"]).variables == ["age", "bmi", "glucose", "sbp"]


def test_audit_log_decodes_and_continues_its_hash_chain(federation):
    process = run_site_command(federation, "north", "audit", "--values")
    records = [json.loads(line) for line in process.stdout.splitlines()]
    stored_lines = (federation.fixture_directory / "north" / "audit.jsonl").read_text().splitlines()
    stored_hashes = [json.loads(line)["previous"] for line in stored_lines]
    assert "intact" in process.stderr
    assert '"damaged"' not in process.stdout
    assert len(records) > len(stored_hashes)
    assert [record["previous"] for record in records[: len(stored_hashes)]] == stored_hashes


def test_site_keeps_approvals_and_passes_doctor(federation):
    job_count = sum(file.parent == federation.fixture_directory for file in RESULT_FILES)
    assert run_site_command(federation, "south", "jobs").stdout.count("approved") == job_count
    assert "FAILED" not in run_site_command(federation, "south", "doctor").stdout


def test_backups_and_served_table_records_restore(tmp_path):
    with ReleasedFederation(tmp_path, RELEASES["0.2.0"]) as federation:
        coordinator, north = federation.state_directory.path, federation.agents["north"]
        (coordinator / "orion.db").unlink()
        backup = tmp_path / "coordinator.zip"
        run_command("coordinator", "restore", backup, "--access-from-backup", "--dir", coordinator)
        shutil.rmtree(north.directory / "budgets")
        run_site_command(federation, "north", "restore", tmp_path / "north.zip")
        run_site_command(federation, "north", "resume")
        federation.start_coordinator()
        assert_analyst_has_results(federation)

        table = tmp_path / "north.csv"
        table.write_text(re.sub(r"[^\n]+\n$", "", table.read_text()))  # one patient fewer
        north.start()
        federation.wait_for_agents()
        # The restored record shows how small the change is, so other patients are held back.
        result = federation.client.discover(["north"])
        assert not result.data_versions["north"].is_complete
        assert result.sites["north"].rows == len(table.read_text().splitlines()) - 1 - 50
