"""Jobs survive crashes and network failures, and return the result of an uninterrupted run."""

import shutil
import time
from contextlib import ExitStack
lazy import resource

import psutil
import pytest
import sqlalchemy

import orion_core
from benchmarks.relay import TcpRelay
from coordinator.client import Client
from coordinator.config import CoordinatorStateDirectory
from coordinator.jobs.resources import RETRY_INTERVAL_SECONDS
from orion_cli.demo.processes import ServerProcess, find_free_port
from tests.service.fixtures import wait_until
from tests.service.support import (
    TABLE,
    TABLES,
    drop_timing,
    read_audit_records,
    read_log_events,
    run_failing_job,
    send_request,
    submit_job,
    wait_until_blocked,
)

SITES = {site: TABLES[site] for site in ("north", "south")}
# The paper's search takes a round per edge, which leaves time to interrupt it.
SETTINGS = {"method": "paper"}


@pytest.fixture(scope="module")
def expected():
    return drop_timing(orion_core.discover(SITES, **SETTINGS, default_policy=True))


@pytest.fixture
def start_stalled_job(create_federation):
    """Yield a factory that starts a job and stalls it after round two, by muting a relay."""
    with ExitStack() as stack:

        def start_job(standby=(), **settings):
            federation = create_federation(**settings)
            relay = stack.enter_context(TcpRelay(federation.config.agent_port, delay=0.2))
            routes = {"north": relay.address, "south": federation.config.advertised_addresses[0]}
            for site, table in SITES.items():
                addresses = [routes[site], *standby]
                federation.enrol_dataframe(site, table, coordinator=addresses).start()
            job = submit_job(federation, **SETTINGS)
            wait_until(lambda: federation.client.job(job.id).progress.rounds >= 2, "round two")
            relay.is_partitioned, relay.delay = True, 0
            assert not federation.client.job(job.id).state.is_finished
            return federation, relay, job

        yield start_job


def restore_network(relay):
    relay.reset_connections()
    relay.is_partitioned = False


def count_describe_requests(agent):
    return sum(record.get("question") == "describe" for record in read_audit_records(agent))


@pytest.mark.parametrize("stop_method", ["kill", "stop"])
def test_job_resumes_after_coordinator_restart(start_stalled_job, expected, stop_method):
    federation, relay, job = start_stalled_job()
    getattr(federation.coordinator, stop_method)()
    if stop_method == "stop":
        assert federation.coordinator.exit_code == 0
        assert read_log_events(federation.coordinator)[-1]["event"] == "stopped"
    restore_network(relay)
    federation.start_coordinator()
    assert drop_timing(federation.client.wait(job.id)) == expected
    assert count_describe_requests(federation.agents["south"]) == 1


def test_job_reports_offline_site_and_resumes_after_agent_restart(start_stalled_job, expected):
    federation, relay, job = start_stalled_job()
    federation.agents["north"].kill()
    restore_network(relay)
    job = wait_until_blocked(federation, job)
    assert [(wait.site, wait.reason) for wait in job.waiting_for] == [("north", "offline")]
    assert job.waiting_for[0].deadline > job.created_at
    federation.agents["north"].start()
    assert drop_timing(federation.client.wait(job.id)) == expected


def test_job_resumes_after_network_failure(start_stalled_job, expected):
    federation, relay, job = start_stalled_job()
    restore_network(relay)
    assert drop_timing(federation.client.wait(job.id)) == expected


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_job_keeps_its_snapshot_or_restarts_when_data_changes(start_stalled_job, expected, restart):
    federation, relay, job = start_stalled_job()
    agent = federation.agents["north"]
    TABLE.head(200).write_parquet(agent.directory / "table.parquet")
    if restart:
        for server in (agent, federation.coordinator):
            server.kill()
        agent.start()
        federation.start_coordinator()
    restore_network(relay)
    second_result = federation.client.wait(submit_job(federation, *job.sites).id)
    result = federation.client.wait(job.id)
    assert second_result.sites["north"].rows == 200
    assert result.sites["north"].rows == (200 if restart else len(TABLE))
    assert restart or drop_timing(result) == expected


def test_approval_spans_refresh_and_restart_of_other_site(shared_federation, create_site, run_cli):
    (north, agent), (south, approver) = (
        create_site(),
        create_site(SITES["south"], approve_jobs=True),
    )
    job = wait_until_blocked(shared_federation, submit_job(shared_federation, north, south))
    wait_until(lambda: count_describe_requests(agent), "the first response")
    agent.stop()
    TABLE.head(200).write_parquet(agent.directory / "table.parquet")
    agent.start()
    run_cli("site", "approve", job.id, "--dir", approver.directory)
    assert shared_federation.client.wait(job.id).sites[north].rows == 200


def test_job_continues_when_rows_are_only_reordered(start_stalled_job, expected):
    federation, relay, job = start_stalled_job()
    TABLE.reverse().write_parquet(federation.agents["north"].directory / "table.parquet")
    restore_network(relay)
    assert drop_timing(federation.client.wait(job.id)) == expected


def test_job_fails_when_site_stays_offline_past_deadline(shared_federation, create_site):
    (online, _), (offline, _) = create_site(), create_site(start=False)
    error = run_failing_job(shared_federation, online, offline, wait_seconds=0.2).error
    assert (error.code, error.site) == ("deadline", offline)


def test_agent_rejects_second_instance_and_stops_cleanly(create_site):
    _, agent = create_site()
    second = ServerProcess("site", agent.directory)
    second.start()
    wait_until(lambda: not second.is_running, "the second agent to exit")
    assert "already running" in second.describe_exit()
    agent.stop()
    assert agent.exit_code == 0


@pytest.mark.parametrize("fault", ["killed", "frozen", "partitioned"])
def test_standby_takes_over_on_postgres(start_stalled_job, expected, postgres, tmp_path, fault):
    ports = {"rest_port": find_free_port(), "agent_port": find_free_port()}
    url = sqlalchemy.make_url(postgres)
    with ExitStack() as stack:
        database_relay = stack.enter_context(TcpRelay(url.port))
        relayed_url = url.set(port=database_relay.port).render_as_string(hide_password=False)
        federation, relay, job = start_stalled_job(
            [f"127.0.0.1:{ports['agent_port']}"], database=relayed_url, takeover_seconds=4
        )
        primary = psutil.Process(federation.coordinator.pid)
        directory = CoordinatorStateDirectory(
            shutil.copytree(federation.state_directory.path, tmp_path / "standby")
        )
        config = federation.config.model_copy(update=ports | {"database": postgres})
        config.save(directory.config_file)
        standby = ServerProcess("coordinator", directory.path)
        standby.url, standby.ca = config.url, federation.ca
        standby.start()
        stack.callback(standby.kill)
        wait_until(
            lambda: any(event["event"] == "on standby" for event in read_log_events(standby)),
            "the standby to start",
        )
        assert send_request(standby, "GET", "/healthz").status_code == 200
        assert send_request(standby, "GET", "/readyz").status_code == 503
        assert send_request(standby, "GET", "/v1/jobs", federation.admin_token).status_code == 503

        database_relay.is_partitioned = fault == "partitioned"
        {"killed": primary.kill, "frozen": primary.suspend}.get(fault, lambda: None)()
        wait_until(lambda: send_request(standby, "GET", "/readyz").is_success, "the takeover")
        if fault != "killed":
            primary.resume()
            assert "standby" in send_request(federation, "GET", "/readyz").json()["detail"]
        restore_network(relay)
        with Client(config.url, federation.admin_token, ca=federation.ca) as client:
            assert drop_timing(client.wait(job.id)) == expected
        assert count_describe_requests(federation.agents["south"]) == 1

        if fault != "killed":
            database_relay.is_partitioned = False
            standby.kill()
            wait_until(
                lambda: send_request(federation, "GET", "/readyz").is_success, "the failback"
            )


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs Linux")
@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_unwritable_database_stalls_job_and_fails_readiness(
    start_stalled_job, expected, request, fault
):
    url = request.getfixturevalue("postgres") if fault == "read-only" else None
    federation, relay, job = start_stalled_job(database=url)

    def set_unwritable(is_unwritable):
        if fault == "full":
            # Simulate a full disk: no file can grow, including the log.
            limits = (1 if is_unwritable else resource.RLIM_INFINITY, resource.RLIM_INFINITY)
            psutil.Process(federation.coordinator.pid).rlimit(psutil.RLIMIT_FSIZE, limits)
            return
        name = sqlalchemy.make_url(url).database
        server = sqlalchemy.make_url(url).set(database="postgres")
        engine = sqlalchemy.create_engine(server, poolclass=sqlalchemy.NullPool)
        with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
            execute = connection.exec_driver_sql
            execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {is_unwritable}")
            execute(
                f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}' "
                "AND pid NOT IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')"
            )

    set_unwritable(True)
    assert send_request(federation, "GET", "/readyz").status_code == 503
    response = send_request(federation, "POST", "/v1/jobs", federation.admin_token, json={})
    assert (response.status_code, "full or read-only" in response.text) == (503, True)
    restore_network(relay)
    wait_until(lambda: "database" in federation.client.job(job.id).progress.stage, "the stall")
    time.sleep(1.5 * RETRY_INTERVAL_SECONDS)
    set_unwritable(False)
    result = federation.client.wait(job.id)
    assert drop_timing(result) == expected
    assert send_request(federation, "GET", "/readyz").status_code == 200
    records = read_audit_records(federation.agents["south"])
    requests = [repr(record["asked"]["body"]) for record in records if "question" in record]
    assert len(requests) == len(set(requests)) >= result.rounds


def test_job_resumes_after_all_database_connections_drop(start_stalled_job, expected, postgres):
    federation, relay, job = start_stalled_job(database=postgres)
    engine = sqlalchemy.create_engine(postgres, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid != pg_backend_pid()"
        )
    wait_until(
        lambda: [e["event"] for e in read_log_events(federation.coordinator)].count("active") == 2,
        "the coordinator to become active again",
    )
    restore_network(relay)
    assert drop_timing(federation.client.wait(job.id)) == expected
