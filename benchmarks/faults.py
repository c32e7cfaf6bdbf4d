"""Inject process and network faults into jobs, and compare each result with a local run.

uv run python -m benchmarks.faults --jobs 100 --seed 0
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from random import Random
from typing import Any

import orion_core
from benchmarks.relay import TcpRelay
from coordinator.client import UnreachableError
from coordinator.models import JobRequest
from orion_cli.demo.federation import LoopbackFederation
from orion_cli.demo.processes import ServerProcess
from orion_core.base.errors import OrionError
from orion_core.simulation.hospitals import simulate_hospitals
from site_agent.audit import AuditLog
from site_agent.state import SiteStateDirectory

# Added latency lengthens each job, so that most faults occur while it is running.
ROUND_TRIP_SECONDS = 0.03
MAX_FAULT_INTERVAL_SECONDS = 0.25
# Partitions are kept rare, because the coordinator takes about 20 seconds to detect one.
PARTITION_PROBABILITY = 0.02
JOB_TIMEOUT_SECONDS = 300


def call_with_retry[T](function: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    """Call `function`, retrying for JOB_TIMEOUT_SECONDS while the coordinator is unreachable."""
    deadline = time.monotonic() + JOB_TIMEOUT_SECONDS
    while True:
        try:
            return function(*arguments, **keywords)
        except UnreachableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def kill_and_restart(*servers: ServerProcess) -> None:
    for server in servers:
        server.kill()
    for server in servers:
        server.start()


def partition_site(federation: LoopbackFederation, name: str, relay: TcpRelay) -> None:
    """Drop the packets of site `name` until the coordinator marks it offline."""
    call_with_retry(federation.wait_for_agents)
    relay.is_partitioned = True
    while any(site.name == name and site.state == "online" for site in federation.client.sites()):
        time.sleep(0.2)
    relay.is_partitioned = False


def inject_fault(federation: LoopbackFederation, relays: dict[str, TcpRelay], rng: Random) -> str:
    """Inject one random fault and return its name."""
    site = rng.choice(sorted(relays))
    if rng.random() < PARTITION_PROBABILITY:
        partition_site(federation, site, relays[site])
        return "network partition"
    faults: dict[str, Callable[[], None]] = {
        "agent killed": lambda: kill_and_restart(federation.agents[site]),
        "both killed": lambda: kill_and_restart(federation.coordinator, federation.agents[site]),
        "coordinator killed": lambda: kill_and_restart(federation.coordinator),
        "connection reset": relays[site].reset_connections,
    }
    name = rng.choice(list(faults))
    faults[name]()
    return name


def run_jobs(job_count: int, seed: int, database: str | None) -> int:
    """Return the number of jobs whose result equals that of a local run."""
    tables = simulate_hospitals(rows=400, seed=seed).tables
    correct_count, faults = 0, Counter[str]()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        federation = stack.enter_context(LoopbackFederation(directory, database=database))
        federation.start_coordinator()
        client, port = federation.client, federation.config.agent_port
        relays = {site: stack.enter_context(TcpRelay(port, ROUND_TRIP_SECONDS)) for site in tables}
        for site, table in tables.items():
            addresses = [relays[site].address]
            federation.enrol_dataframe(site, table, coordinator=addresses).start()

        for index in range(job_count):
            rng = Random(f"{seed} {index}")
            settings: dict[str, Any] = {
                "method": rng.choice(["refined", "refined", "paper"]),
                "stability": rng.choice([0, 0, 2]),
                "variables": rng.sample(tables["north"].columns, rng.randint(4, 7)),
            }
            job = call_with_retry(client.submit, JobRequest(**settings), f"{seed}-{index}")
            for _ in range(rng.randint(1, 3)):
                # Three faults in four wait for the agents. The others interrupt the recovery.
                if rng.random() < 0.75:
                    call_with_retry(federation.wait_for_agents)
                time.sleep(rng.uniform(0, MAX_FAULT_INTERVAL_SECONDS))
                if not call_with_retry(client.job, job.id).state.is_finished:
                    faults[inject_fault(federation, relays, rng)] += 1
            try:
                result = call_with_retry(client.wait, job.id, timeout=JOB_TIMEOUT_SECONDS)
            except (OrionError, TimeoutError) as error:
                print(f"Job {index} failed: {error}")
                continue
            expected = orion_core.discover(tables, **settings, default_policy=True)
            if (
                result.model_copy(update={"seconds": expected.seconds, "data_versions": {}})
                == expected
            ):
                correct_count += 1
            else:
                print(f"The result of job {index} differs from the local result.")

        sites = (SiteStateDirectory(agent.directory) for agent in federation.agents.values())
        record_count = sum(1 for site in sites for _ in AuditLog(site.audit_file).read_records())
    print(f"{correct_count} of {job_count} jobs correct, {faults.total()} faults: {dict(faults)}.")
    print(f"All audit logs are intact, with {record_count:,} records in total.")
    return correct_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--database", help="URL of an empty PostgreSQL database (default: SQLite)")
    arguments = parser.parse_args()
    sys.exit(run_jobs(arguments.jobs, arguments.seed, arguments.database) != arguments.jobs)


if __name__ == "__main__":
    main()
