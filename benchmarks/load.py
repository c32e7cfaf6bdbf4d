"""Measure the service under concurrent load, or the latency of one REST job.

uv run python -m benchmarks.load                  # 20 concurrent jobs on 20 agents
uv run python -m benchmarks.load --latency DIR    # one job on DIR, with and without network delay
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice, permutations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import orion_core
from benchmarks.timing.servers import ADDED_LATENCY_SECONDS, time_rest_jobs
from coordinator.client import Client
from coordinator.models import JobRequest
from orion_cli.demo.federation import LoopbackFederation
from orion_core.simulation.hospitals import simulate_hospitals

POLL_INTERVAL_SECONDS = 0.1
REPEAT_COUNT = 7


def run_load_test(agent_count: int, job_count: int, database: str | None) -> bool:
    """Run concurrent jobs on all sites, and return whether every result equals a local run's.

    Each job forbids a different edge, and has its own client that polls it.
    """
    tables = {
        f"site{seed:02}": list(simulate_hospitals(seed=seed).tables.values())[seed % 4]
        for seed in range(agent_count)
    }
    edges = islice(cycle(permutations(tables["site00"].columns, 2)), job_count)
    job_settings: list[dict[str, Any]] = [{"knowledge": {"forbidden": [edge]}} for edge in edges]
    poll_seconds: list[float] = []

    with (
        TemporaryDirectory() as directory,
        LoopbackFederation(Path(directory), database=database) as federation,
    ):
        federation.start_coordinator()
        for site, table in tables.items():
            federation.enrol_dataframe(site, table).start()
        federation.wait_for_agents()

        def submit_and_poll(settings: dict[str, Any]) -> Any:
            with Client(federation.url, federation.admin_token, ca=federation.ca) as client:
                job = client.submit(JobRequest(**settings))
                while not job.state.is_finished:
                    time.sleep(POLL_INTERVAL_SECONDS)
                    poll_start = time.perf_counter()
                    job = client.job(job.id)
                    poll_seconds.append(time.perf_counter() - poll_start)
                return client.wait(job.id)

        start = time.perf_counter()
        with ThreadPoolExecutor(job_count) as executor:
            results = list(executor.map(submit_and_poll, job_settings))
        seconds = time.perf_counter() - start

    correct_count = 0
    for settings, result in zip(job_settings, results, strict=True):
        expected = orion_core.discover(tables, **settings, default_policy=True)
        correct_count += (
            result.model_copy(update={"seconds": expected.seconds, "data_versions": {}}) == expected
        )
    median, p99 = np.percentile(poll_seconds, [50, 99]) * 1000
    print(f"{correct_count} of {job_count} jobs correct on {agent_count} agents, {seconds:.1f} s.")
    print(f"{len(poll_seconds):,} polls: median {median:.0f} ms, 99th percentile {p99:.0f} ms.")
    return correct_count == job_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agents", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=20)
    parser.add_argument("--database", help="URL of an empty PostgreSQL database (default: SQLite)")
    parser.add_argument("--latency", type=Path, metavar="DIR", help="a directory of site tables")
    arguments = parser.parse_args()
    if arguments.latency is None:
        sys.exit(not run_load_test(arguments.agents, arguments.jobs, arguments.database))
    for delay in (0, ADDED_LATENCY_SECONDS):
        first, later = time_rest_jobs(arguments.latency.resolve(), delay, REPEAT_COUNT)
        print(
            f"With {delay * 1000:.0f} ms added per round trip: first job {first['seconds']:.3f} s, "
            f"median of the next {REPEAT_COUNT} jobs {later['seconds']:.3f} s."
        )


if __name__ == "__main__":
    main()
