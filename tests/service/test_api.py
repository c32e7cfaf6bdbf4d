"""Behaviour and schema conformance of the REST API."""

import asyncio
import json
import subprocess
import sys

import pytest
from fastapi import FastAPI
from httpx import ASGITransport, AsyncClient

from coordinator.models import JobRequest
from coordinator.rest.problems import add_error_handlers
from orion_core.base.errors import InputError
from tests.service.fixtures import wait_until
from tests.service.support import (
    TABLE,
    create_analyst,
    get_stored_sites,
    read_log_events,
    run_failing_job,
    send_request,
    submit_job,
    wait_until_finished,
)

SMALL_JOB = {"variables": ["age", "sbp"]}


def post_job(federation, body, **headers):
    return send_request(
        federation, "POST", "/v1/jobs", federation.admin_token, json=body, headers=headers
    )


def test_job_is_submitted_polled_fetched_and_exported(federation):
    response = post_job(federation, {})
    assert response.status_code == 202
    location = response.headers["Location"]
    job = send_request(federation, "GET", f"{location}?wait=30", federation.admin_token).json()
    result = send_request(federation, "GET", f"{location}/result", federation.admin_token).json()
    assert (job["id"], job["state"]) == (response.json()["id"], "succeeded")
    assert job["sites"] == list(result["sites"]) == sorted(federation.tables)
    assert job["progress"]["rounds"] == result["rounds"]

    export = send_request(federation, "GET", f"{location}/export/dot", federation.admin_token)
    assert "digraph" in export.text
    assert export.headers["Content-Disposition"].endswith(f'orion-{job["id"]}.dot"')
    cancellation = send_request(federation, "POST", f"{location}/cancel", federation.admin_token)
    assert cancellation.status_code == 409


def test_idempotency_key_creates_one_job(federation):
    key = {"Idempotency-Key": "once"}
    first, repeated = (post_job(federation, SMALL_JOB, **key).json()["id"] for _ in range(2))
    assert first == repeated != post_job(federation, SMALL_JOB).json()["id"]
    assert post_job(federation, {}, **key).status_code == 409
    _, other_analyst = create_analyst(federation, "bob", "north")
    assert other_analyst.submit(JobRequest(**SMALL_JOB), "once").id != first


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "detail"),
    [
        ("GET", "/v1/jobs/nothing", None, 404, "no job 'nothing'"),
        ("GET", "/v1/jobs/%00/result", None, 404, "no job"),
        ("GET", "/v1/nowhere", None, 404, "Not Found"),
        ("PUT", "/v1/jobs", None, 405, "Not Allowed"),
        ("DELETE", "/v1/sites/a/b", None, 404, "no site 'a/b'"),
        ("POST", "/v1/jobs", '{"sites": ["nort"]}', 422, "Did you mean 'north'"),
        ("POST", "/v1/jobs", '{"sites": []}', 422, "sites"),
        ("POST", "/v1/jobs", '{"row_charge": 0.003}', 422, "row_charge"),
        ("POST", "/v1/jobs", '{"methd": "paper"}', 422, "methd"),
        ("POST", "/v1/jobs", '{"kind": "causes"}', 422, "requires outcome"),
        (
            "POST",
            "/v1/jobs",
            '{"kind": "causes", "outcome": "a", "stability": 5}',
            422,
            "stability",
        ),
        ("POST", "/v1/jobs", '{"wait_seconds": NaN}', 422, "wait_seconds"),
        ("POST", "/v1/jobs", '{"variables": ["\\ud800"]}', 422, "unicode"),
        ("POST", "/v1/jobs", json.dumps({"variables": ["x" * 999] * 99}), 422, "limit"),
        ("POST", "/v1/jobs", "{", 422, "JSON"),
        ("POST", "/v1/jobs", " " * 3_000_000, 413, "limit"),
        ("POST", "/v1/enrolments", '{"secret": "s", "signing_request": "x"}', 422, "PKCS"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_error_response_is_problem_details_with_cause(
    federation, method, path, body, status, detail
):
    headers = {"Content-Type": "application/json"}
    response = send_request(
        federation, method, path, federation.admin_token, content=body, headers=headers
    )
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.status_code == response.json()["status"] == status
    assert detail in response.json()["detail"]


def test_error_detail_escapes_controls_and_replaces_lone_surrogates():
    app = FastAPI()
    add_error_handlers(app)

    @app.get("/")
    def raise_input_error():
        raise InputError("No column \ud800\x1b.")

    client = AsyncClient(transport=ASGITransport(app), base_url="http://localhost")
    response = asyncio.run(client.get("/"))
    assert (response.status_code, response.json()["detail"]) == (422, "No column ?\\x1b.")


def test_lists_are_paginated(federation):
    for _ in range(3):
        wait_until_finished(federation, submit_job(federation, **SMALL_JOB))
    for path, key in [("/v1/sites", "name"), ("/v1/jobs", "id"), ("/v1/tokens", "id")]:
        expected = federation.client.request("GET", path).json()["items"]
        paged, query = [], {"limit": 3}
        while query.get("after", True):
            page = federation.client.request("GET", path, params=query).json()
            assert len(page["items"]) <= 3
            paged, query["after"] = paged + page["items"], page["next"]
        assert [item[key] for item in paged] == [item[key] for item in expected]


def test_concurrent_jobs_return_same_result(federation):
    jobs = [submit_job(federation) for _ in range(4)]
    first, *others = (federation.client.wait(job.id) for job in jobs)
    assert all(other.edges == first.edges for other in others)


def test_finished_job_has_no_responses_and_can_be_deleted(federation):
    job = wait_until_finished(federation, submit_job(federation, **SMALL_JOB))
    assert not get_stored_sites(federation, job)
    federation.client.delete(job.id)
    with pytest.raises(InputError, match="no job"):
        federation.client.job(job.id)


def test_job_fails_when_sites_share_no_column(shared_federation, create_site):
    (one, _), (other, _) = create_site(TABLE["age", "bmi"]), create_site(TABLE["glucose", "sbp"])
    error = run_failing_job(shared_federation, one, other).error
    assert (error.code, "in common" in error.message) == ("invalid_input", True)


def test_metrics_and_logs_report_job_without_sensitive_data(federation):
    job = wait_until_finished(federation, submit_job(federation, **SMALL_JOB))
    wait_until(
        lambda: any(
            (event["event"], event.get("job")) == ("job finished", job.id)
            for event in read_log_events(federation.coordinator)
        ),
        "the 'job finished' log event",
    )
    metrics = federation.client.request("GET", "/metrics").text
    assert "orion_sites_connected 4.0" in metrics
    assert 'orion_jobs_finished_total{state="succeeded"}' in metrics
    assert 'operation="submit_job",status="202"' in metrics
    servers = (federation.coordinator, *federation.agents.values())
    logs = "".join(server.log_file.read_text() for server in servers)
    assert not any(text in metrics + logs for text in ("sbp", federation.admin_token))
    assert {"event", "level", "timestamp"} <= read_log_events(federation.agents["north"])[0].keys()


def test_schemathesis_finds_no_server_error_or_schema_violation(create_federation, tmp_path):
    federation = create_federation()
    federation.enrol_dataframe("north", TABLE).start()
    job = wait_until_finished(federation, submit_job(federation))
    token = f"Authorization: Bearer {federation.admin_token}"
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,"
        "response_headers_conformance,response_schema_conformance,ignored_auth"
    )

    # Half of the requests use a real job ID, so that successful responses are checked too.
    (tmp_path / "schemathesis.toml").write_text(
        f'[dictionaries.jobs]\nvalues = ["{job.id}"]\n'
        '[parameters]\n"path.id" = {dictionary = "jobs", probability = 0.5}\n'
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{federation.url}/openapi.json"]
    command += ["--tls-verify", federation.ca, "-H", token, "--checks", checks]
    command += ["--phases=coverage,fuzzing", "--generation-deterministic", "-n", "10"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "error" not in {event["level"] for event in read_log_events(federation.coordinator)}
