"""Simulate a year of nightly jobs on default agents with growing tables and random restarts.

uv run python -m benchmarks.soak --nights 365
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import polars as pl
import psutil
from scipy.special import expit

import orion_core
from benchmarks.faults import JOB_TIMEOUT_SECONDS, call_with_retry, kill_and_restart
from coordinator.models import JobRequest
from orion_cli.demo.federation import LoopbackFederation
from orion_cli.demo.processes import ServerProcess
from orion_core.base.errors import OrionError
from site_agent.policy.records import QuotaRecords
from site_agent.state import SiteStateDirectory

SITES = ("a", "b", "c", "d", "e")
INITIAL_ROWS, ROWS_PER_NIGHT = 300, 10
RESTART_PROBABILITY = 0.1
# A result is also compared with a local run at this interval, in nights.
COMPARISON_INTERVAL = 10
TRUE_EDGES = {("age", "drug"), ("age", "sbp"), ("drug", "sbp"), ("drug", "stroke")}
KNOWLEDGE = {"tiers": [["age", "bmi"], ["drug"], ["sbp", "stroke"]]}
EFFECT = {"treatment": "drug", "adjust": ["age", "bmi"]}
JOBS: list[dict[str, Any]] = [
    {"knowledge": KNOWLEDGE},
    {"kind": "effect", "outcome": "sbp", **EFFECT},
    {"kind": "effect", "outcome": "stroke", **EFFECT},
]
TRUE_EFFECTS = {"sbp": ("difference", -8.0), "stroke": ("odds_ratio", np.exp(-0.9))}


def simulate_site(row_count: int, seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    age = rng.normal(62, 10, row_count).round(1)
    drug = rng.random(row_count) < expit((age - 62) / 12)
    columns = {
        "age": age,
        "bmi": rng.normal(27, 4, row_count).round(1),
        "drug": drug,
        "sbp": (140 + 0.6 * (age - 62) - 8 * drug + rng.normal(0, 10, row_count)).round(1),
        "stroke": rng.random(row_count) < expit(-0.5 - 0.9 * drug),
    }
    return pl.DataFrame(columns).cast({pl.Boolean: pl.Int8})


def is_correct(result: Any) -> bool:
    """Require the true graph, or an estimate within two of its interval's half-widths."""
    if result.kind == "discover":
        is_assessed = all(site.assessed for site in result.sites.values())
        return is_assessed and {(edge.cause, edge.effect) for edge in result.edges} == TRUE_EDGES
    measure, truth = TRUE_EFFECTS[result.outcome]
    pooled = result.estimates[measure].pooled
    return bool(2 * pooled.low - pooled.estimate < truth < 2 * pooled.high - pooled.estimate)


def measure_server(server: ServerProcess) -> dict[str, float]:
    """Return a server's memory, descriptors and disk use, and the size of its audit log."""
    process = psutil.Process(server.pid)
    files = [file for file in server.directory.rglob("*") if file.is_file()]
    sizes = Counter[str]()
    for file in files:
        if file != server.log_file and file.suffix != ".parquet":
            sizes["audit MB" if file.name.startswith("audit") else "state MB"] += (
                file.stat().st_size
            )
    megabytes = {name: size / 1e6 for name, size in sorted(sizes.items())}
    return {
        "memory MB": process.memory_info().rss / 1e6,
        "descriptors": process.num_fds(),
    } | megabytes


def advance_night(agent: ServerProcess, table: pl.DataFrame) -> None:
    """Replace the site's export, and make its quota period one day older."""
    table.write_parquet(staged := agent.directory / "staged.parquet")
    staged.replace(agent.directory / "table.parquet")
    period_file = QuotaRecords(SiteStateDirectory(agent.directory)).period_file
    if period_file.exists():
        os.utime(period_file, (0, period_file.stat().st_mtime - 86_400))


def run_night(
    federation: LoopbackFederation, night: int, restartable: list[ServerProcess], rng: Random
) -> Iterator[Any]:
    """Yield each job's result or error. A server may be killed while they run."""
    client = federation.client
    jobs = [
        call_with_retry(client.submit, JobRequest(**job), f"{night}-{index}")
        for index, job in enumerate(JOBS)
    ]
    if rng.random() < RESTART_PROBABILITY:
        kill_and_restart(rng.choice(restartable))
    for job in jobs:
        try:
            yield call_with_retry(client.wait, job.id, timeout=JOB_TIMEOUT_SECONDS)
        except (OrionError, TimeoutError) as error:
            yield error


def run_soak(night_count: int, seed: int) -> Counter[str]:
    """Return the number of jobs with each outcome, and print the resource use over time."""
    rng, outcomes, versions = Random(seed), Counter[str](), set()
    row_count = INITIAL_ROWS + ROWS_PER_NIGHT * (night_count + len(SITES))
    tables = {site: simulate_site(row_count, seed * 10 + k) for k, site in enumerate(SITES)}
    with (
        tempfile.TemporaryDirectory() as directory,
        LoopbackFederation(Path(directory), job_retention_days=120 / 86_400) as federation,
    ):
        federation.start_coordinator()
        for site, table in tables.items():
            federation.enrol_dataframe(site, table.head(INITIAL_ROWS)).start()
        # A restart would hide a leak. So one agent has none, and the coordinator only early ones.
        observed_agent, *restartable = federation.agents.values()
        for night in range(1, night_count + 1):
            call_with_retry(federation.wait_for_agents)
            for offset, (site, agent) in enumerate(federation.agents.items()):
                row_count = INITIAL_ROWS + ROWS_PER_NIGHT * (night + offset)
                advance_night(agent, tables[site].head(row_count))
            servers = restartable + [federation.coordinator] * (night <= night_count // 4)
            for result in run_night(federation, night, servers, rng):
                if isinstance(result, Exception):
                    outcomes["failed"] += 1
                    print(f"Night {night}: {result}")
                    continue
                versions.add(result.data_versions[SITES[0]].id)
                is_equal = True
                if result.kind == "discover" and night % COMPARISON_INTERVAL == 0:
                    served = {s: table.head(result.sites[s].rows) for s, table in tables.items()}
                    local = orion_core.discover(served, knowledge=KNOWLEDGE, default_policy=True)
                    is_equal = local.edges == result.edges
                outcomes["correct" if is_equal and is_correct(result) else "wrong"] += 1
            if night % max(night_count // 4, 1) == 0:
                for name, server in (
                    ("agent", observed_agent),
                    ("coordinator", federation.coordinator),
                ):
                    usage = ", ".join(f"{k} {v:.1f}" for k, v in measure_server(server).items())
                    print(f"Night {night}, {name}: {usage}", flush=True)
    print(f"{outcomes.total():,} jobs on {len(versions)} versions of a table: {dict(outcomes)}.")
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    outcomes = run_soak(arguments.nights, arguments.seed)
    sys.exit(outcomes["correct"] != outcomes.total())


if __name__ == "__main__":
    main()
