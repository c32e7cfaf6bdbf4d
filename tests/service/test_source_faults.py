"""Agents whose source query blocks, or whose Dask cluster restarts."""

import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
import sqlalchemy as sa

from orion_cli.demo.processes import find_free_port
from orion_core.base.errors import OrionError
from orion_core.site.local import LocalSite
from orion_core.site.tables.reader import read_table
from tests.service.fixtures import wait_until
from tests.service.support import TABLE, submit_job

CLUSTER_SCRIPT = """
import sys
from distributed import LocalCluster
cluster = LocalCluster(
    n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", host="127.0.0.1",
    scheduler_port=int(sys.argv[1]), dashboard_address="127.0.0.1:0", local_directory=sys.argv[2],
    scheduler_kwargs={"dashboard": False},
)
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def run_cluster(port, directory):
    """Run a scheduler and one worker in a process that is killed on exit."""
    command = [sys.executable, "-c", CLUSTER_SCRIPT, str(port), directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield
        finally:
            process.kill()


def test_blocked_query_ends_on_job_cancellation_and_on_sigterm(
    shared_federation, create_site, postgres
):
    engine = sa.create_engine(postgres, poolclass=sa.NullPool)
    TABLE.to_pandas().to_sql("cohort", engine, index=False)
    dataset = {"source": f"{postgres}#cohort", "columns": TABLE.columns}
    name, agent = create_site(datasets={"default": dataset})
    with engine.begin() as connection:
        connection.exec_driver_sql("lock table cohort")

        def is_query_blocked():
            return connection.scalar(sa.text("select count(*) > 0 from pg_locks where not granted"))

        def stop_blocked_agent():
            wait_until(is_query_blocked, "the query to block")
            agent.stop()
            assert agent.exit_code == 0
            wait_until(lambda: not is_query_blocked(), "the query to end")

        job = submit_job(shared_federation, name)
        wait_until(is_query_blocked, "the query to block")
        shared_federation.client.cancel(job.id)
        wait_until(lambda: not is_query_blocked(), "the query to end")

        job = submit_job(shared_federation, name)
        stop_blocked_agent()
        shared_federation.client.cancel(job.id)
        agent.start()  # It now blocks while preloading the dataset.
        stop_blocked_agent()


def test_site_reuses_one_dask_client_and_recovers_after_restart(
    create_site, run_cli, tmp_path, monkeypatch
):
    port, table = find_free_port(), read_table("north", TABLE)
    address = f"tcp://127.0.0.1:{port}"
    dataset = {"source": "table.parquet", "columns": TABLE.columns, "scheduler": address}
    _, agent = create_site(start=False, datasets={"default": dataset})
    executor = LocalSite(table, scheduler=address)._executor
    base = executor.share_value(2)
    try:
        with run_cluster(port, tmp_path):
            assert list(executor.map_tasks(pow, [(base, 3), (base, 4)])) == [8, 16]
            descriptor_count = psutil.Process().num_fds()
            refreshed = [LocalSite(table, scheduler=address) for _ in range(5)]
            assert all(site._executor.concurrency == 1 for site in refreshed)
            assert psutil.Process().num_fds() < descriptor_count + 5
        with run_cluster(port, tmp_path):
            assert list(executor.map_tasks(pow, [(base, 5)])) == [32]
            with pytest.raises(ZeroDivisionError):
                list(executor.map_tasks(divmod, [(base, 0)]))
            output = run_cli("site", "doctor", "--dir", agent.directory).out
            assert f"ok     cluster      {address} has 1 worker." in output
    finally:
        executor.close()
    monkeypatch.setattr("orion_core.site.workers.CONNECT_SECONDS", 0.1)
    output = run_cli("site", "doctor", "--dir", agent.directory).out
    assert "FAILED cluster      Cannot connect to the Dask scheduler" in output
    descriptor_count = psutil.Process().num_fds()
    for _ in range(3):
        with pytest.raises(OrionError, match="Cannot connect"):
            list(executor.map_tasks(pow, [(2, 2)]))
    assert psutil.Process().num_fds() <= descriptor_count
