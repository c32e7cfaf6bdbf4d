"""Job scheduling: memory limits, fair shares and the handling of repeated crashes."""

import asyncio
from contextlib import suppress

import numpy as np
import polars as pl
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import orion_core
from coordinator.jobs.execution import MAX_CRASHES
from coordinator.jobs.scheduler import JobScheduler, Reservation
from coordinator.store.store import open_store
from orion_core.base.errors import InputError
from tests.service.fixtures import wait_until
from tests.service.peers import build_describe_response, load_identity, run_scripted_agent
from tests.service.support import (
    TABLE,
    create_analyst,
    drop_timing,
    send_request,
    submit_job,
    wait_until_blocked,
    wait_until_finished,
)


def make_names(count):
    return [f"v{number}" for number in range(count)]


def list_workers(federation):
    """Return the worker processes, which are children of the coordinator's fork server."""
    (fork_server,) = psutil.Process(federation.coordinator.pid).children()
    return fork_server.children()


def test_waiting_jobs_hold_no_slot_and_full_queue_admits_other_analyst(create_federation):
    federation = create_federation(max_running_jobs=1, max_queued_jobs=3)
    offline = federation.enrol_dataframe("offline", TABLE)
    federation.enrol_dataframe("online", TABLE).start()
    jobs = [wait_until_blocked(federation, submit_job(federation, "offline")) for _ in range(4)]
    response = send_request(federation, "POST", "/v1/jobs", federation.admin_token, json={})
    assert (response.status_code, response.headers["Retry-After"]) == (429, "5")

    assert create_analyst(federation, "bob", "online")[1].discover().edges
    offline.start()
    assert [wait_until_finished(federation, job).state for job in jobs] == ["succeeded"] * 4
    assert wait_until_finished(federation, submit_job(federation, "online")).state == "succeeded"


def test_job_is_preempted_for_analyst_without_slot(create_federation):
    federation = create_federation(max_running_jobs=2)
    slow = federation.enrol_dataframe("slow", TABLE)
    federation.enrol_dataframe("online", TABLE).start()
    federation.wait_for_agents()
    with run_scripted_agent(federation, load_identity(slow)) as site:
        jobs = [submit_job(federation, "slow") for _ in range(3)]
        assert {site.receive_request().job.id for _ in range(2)} == {job.id for job in jobs[:2]}
        assert federation.client.job(jobs[2].id).state == "queued"
        assert create_analyst(federation, "bob", "online")[1].discover().edges


def test_scheduler_enforces_estimated_and_measured_memory(create_federation):
    federation = create_federation(job_memory_gb=0.05)
    agent = federation.enrol_dataframe("wide", TABLE)
    with pytest.raises(InputError, match=r"about 3.73 GB .* limit is 0.05 GB.*job_memory_gb"):
        submit_job(federation, variables=make_names(1760))

    with run_scripted_agent(federation, load_identity(agent)) as site:
        large, second = (submit_job(federation, variables=make_names(100)) for _ in range(2))
        small = submit_job(federation, variables=make_names(2))
        assert {site.receive_request().job.id for _ in range(2)} == {large.id, small.id}
        assert federation.client.job(second.id).state == "queued"
        for job in (second, large, small):
            federation.client.cancel(job.id)

    # The site has reported no columns, so only the measured memory can reveal the job's size.
    with run_scripted_agent(federation, load_identity(agent)) as site:
        job = submit_job(federation)
        site.send_response(
            site.receive_request(), **build_describe_response(names=make_names(1760))
        )
        assert wait_until_finished(federation, job).error.code == "too_large"


def test_wide_dataset_rejects_graph_job_and_serves_effect_job(shared_federation, create_site):
    values = np.random.default_rng(0).normal(size=(100, 1760))
    table = pl.DataFrame(values).with_columns(column_0=pl.col("column_0") > 0)
    name, _ = create_site(table, budget=0)
    named = {"variables": ["column_2"], "adjust": ["column_2"]}
    result = shared_federation.client.effect("column_0", "column_1", [name], **named)
    assert result.estimates
    with pytest.raises(InputError, match="limit is 2 GB"):
        submit_job(shared_federation, name)
    narrow_job = submit_job(
        shared_federation, name, exclude=[f"Column_{n}" for n in range(5, 1760)]
    )
    shared_federation.client.cancel(narrow_job.id)


def test_job_fails_after_repeated_crashes_without_affecting_others(create_federation):
    federation = create_federation()
    agent, offline = (federation.enrol_dataframe(site, TABLE) for site in ("north", "offline"))
    other_job = wait_until_blocked(federation, submit_job(federation, "offline"))
    job = submit_job(federation, "north")

    def get_attempts():
        with open_store(federation.state_directory, federation.config) as store:
            return [store.jobs.get_attempts(job_id) for job_id in (job.id, other_job.id)]

    # A clean stop does not count as a crash.
    steps = [(0, "kill"), (1, "stop"), *((count, "kill") for count in range(1, MAX_CRASHES))]
    for crash_count, stop_method in steps:
        with run_scripted_agent(federation, load_identity(agent)) as site:
            assert site.receive_request().job.id == job.id
            wait_until_blocked(federation, other_job)
            wait_until(lambda: get_attempts() == [crash_count, 0], "the attempt count")  # noqa: B023
            getattr(federation.coordinator, stop_method)()
        federation.start_coordinator()
    assert wait_until_finished(federation, job).error.code == "crashed"
    offline.start()
    assert wait_until_finished(federation, other_job).state == "succeeded"


def test_job_survives_worker_death_and_workers_exit_with_coordinator(create_federation):
    federation = create_federation()
    agent = federation.enrol_dataframe("north", TABLE)
    with run_scripted_agent(federation, load_identity(agent)) as site:
        job = submit_job(federation)
        request = site.receive_request()
        (worker,) = list_workers(federation)
        worker.kill()
        site.send_response(request, **build_describe_response())
        assert site.receive_request().body.HasField("score")
        federation.client.cancel(job.id)

    descendants = psutil.Process(federation.coordinator.pid).children(recursive=True)
    federation.coordinator.kill()

    def has_exited(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(has_exited, descendants)), "the workers to exit")


def test_worker_is_spawned_when_fork_server_is_dead(create_federation):
    federation = create_federation()
    federation.enrol_dataframe("north", TABLE).start()
    (fork_server,) = psutil.Process(federation.coordinator.pid).children()
    fork_server.kill()
    expected = orion_core.discover({"north": TABLE}, default_policy=True)
    assert drop_timing(federation.client.discover()) == drop_timing(expected)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 10), st.booleans()), max_size=20))
def test_scheduler_respects_limits_and_runs_every_job(jobs):
    scheduler, running, completed = JobScheduler(slot_count=3, memory_limit=10), set(), []

    async def run_job(number, name, memory, is_quarantined):
        reservation = Reservation(name, number, memory, is_quarantined, on_preempt=lambda: None)
        async with scheduler.acquire_slot(reservation):
            running.add(reservation)
            assert len(running) <= 3
            assert sum(other.memory for other in running) <= 10
            assert sum(other.is_quarantined for other in running) <= 1
            for _ in range(memory):
                await asyncio.sleep(0)
            running.remove(reservation)
        completed.append(number)

    async def run_all():
        await asyncio.gather(*(run_job(number, *job) for number, job in enumerate(jobs)))

    asyncio.run(run_all())
    assert sorted(completed) == list(range(len(jobs)))
