"""Discovery on a real Dask scheduler with two worker processes."""

import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import polars as pl
import pytest
from distributed import LocalCluster, SchedulerPlugin

from orion_core import discover
from orion_core.messages.limits import MAX_SAMPLE_ROWS
from orion_core.site.tables.reader import read_table
from orion_core.site.tables.sources import raw
from tests.core.samples import add_missing_values, drop_timing, get_edges, simulate_network

CHAIN = {"x": "", "z": "x", "y": "z"}


class WorkerKiller(SchedulerPlugin):
    """Counts finished tasks. Once enabled, it kills the next worker that is assigned a task."""

    def __init__(self, scheduler, workers):
        self._scheduler, self._workers = scheduler, workers
        self.enabled = threading.Event()
        self.finished_counts = Counter()
        self.killed_worker = None

    def transition(self, key, start, finish, *_, **__):
        if (start, finish) == ("processing", "memory"):
            self.finished_counts[key.partition("-")[0]] += 1
        if finish == "processing" and self.enabled.is_set() and self.killed_worker is None:
            self.killed_worker = self._workers[self._scheduler.tasks[key].processing_on.name]
            self.killed_worker.kill()


@pytest.fixture
def cluster(tmp_path):
    """Yield a loopback cluster and its worker processes by name. Workers are not restarted."""
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=0, scheduler_kwargs={"dashboard": False}, **options
    ) as local_cluster:
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            local_cluster.scheduler_address,
        ]
        command += ["--no-nanny", "--no-dashboard", "--nthreads", "1", "--host", "127.0.0.1"]
        command += ["--dashboard-address", "127.0.0.1:0", "--local-directory", tmp_path]
        workers = {name: subprocess.Popen([*command, "--name", name]) for name in ("one", "two")}
        try:
            local_cluster.wait_for_workers(2, timeout=120)
            yield local_cluster, workers
        finally:
            for worker in workers.values():
                worker.kill()
                worker.wait()


@pytest.fixture
def tables(tmp_path, monkeypatch):
    """Return a table with several partitions on disk, and a small table in memory."""
    monkeypatch.setattr(raw, "_MAX_CHUNK_ROWS", MAX_SAMPLE_ROWS // 2)
    rng, directory = np.random.default_rng(0), tmp_path / "large"
    directory.mkdir()
    for part in range(3):
        columns = simulate_network(rng, MAX_SAMPLE_ROWS // 2, CHAIN)
        columns["z"] = add_missing_values(rng, columns["z"], 0.1)
        pl.DataFrame(columns, nan_to_null=True).write_parquet(directory / f"part-{part}.parquet")
    assert len(read_table("large", directory).partitions) > 1
    return {"large": directory, "small": pl.DataFrame(simulate_network(rng, 1000, CHAIN))}


def test_dask_result_equals_threaded_result_when_worker_dies(cluster, tables):
    expected = discover(tables, stability=2)
    assert get_edges(expected) == {("x", "z"), ("z", "y")}

    local_cluster, workers = cluster
    killer = WorkerKiller(local_cluster.scheduler, workers)
    local_cluster.scheduler.add_plugin(killer)

    def enable_killer(progress):
        if progress.rounds == 2:  # the workers now hold the sites' prepared tables
            killer.enabled.set()

    result = discover(
        tables, stability=2, scheduler=local_cluster.scheduler_address, on_progress=enable_killer
    )
    assert drop_timing(result) == drop_timing(expected)
    assert killer.killed_worker.wait(timeout=10) != 0
    assert len(local_cluster.scheduler.workers) == 1
    assert killer.finished_counts["summarise_partition"] >= 3  # one per partition
    assert killer.finished_counts.total() > 2 * killer.finished_counts["summarise_partition"]
