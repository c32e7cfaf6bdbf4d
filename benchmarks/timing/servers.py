"""A coordinator and agents on the loopback interface, for timing jobs from submission to result."""

import os
import subprocess
import time
from collections.abc import Generator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measurements import Measurement
from benchmarks.relay import TcpRelay
from benchmarks.timing.timers import ORION_EXECUTABLE, read_peak_bytes, time_call
from coordinator.client import UnreachableError
from orion_cli.demo.federation import POLL_INTERVAL_SECONDS, LoopbackFederation
from orion_core import Declarations
from orion_core.site.tables.reader import resolve_site_paths
from orion_core.site.tables.source_config import read_column_names
from site_agent.config import DEFAULT_DATASET, DatasetConfig

ADDED_LATENCY_SECONDS = 0.05


@contextmanager
def run_federation(
    sources: Mapping[str, Path | str], delay: float = 0, start_agents: bool = True, **policy: object
) -> Generator[LoopbackFederation]:
    """Start a coordinator, and enrol one agent per source with all of its columns allowlisted.

    If `start_agents`, the agents are connected, but have not read their tables yet.
    """
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        federation = stack.enter_context(LoopbackFederation(directory))
        federation.start_coordinator()
        policy = {"analysts": ["*"], "seed": 0, **policy}
        if delay:
            relay = stack.enter_context(TcpRelay(federation.config.agent_port, delay))
            policy["coordinator"] = [relay.address]
        for site, source in sources.items():
            columns = tuple(read_column_names(site, source, Declarations()))
            datasets = {DEFAULT_DATASET: DatasetConfig(source=str(source), columns=columns)}
            federation.enrol_site(site, datasets=datasets, **policy)
        if start_agents:
            for agent in federation.agents.values():
                agent.start()
            federation.wait_for_agents()
        yield federation


def time_rest_jobs(directory: Path, delay: float, repeat_count: int) -> list[Measurement]:
    """Time the first job, and the median of later jobs. Memory is that of the largest process."""
    with run_federation(resolve_site_paths([directory]), delay) as federation:
        durations = [time_call(federation.client.discover, count) for count in (1, repeat_count)]
        servers = (federation.coordinator, *federation.agents.values())
        peak = max(read_peak_bytes(server.pid) for server in servers)
    return [{"seconds": seconds, "bytes": peak} for seconds in durations]


def time_cold_start(directory: Path, environment: Mapping[str, str]) -> Measurement:
    """Launch the coordinator and all agents as separate commands, and time their first result."""
    sources = resolve_site_paths([directory])
    with run_federation(sources, start_agents=False) as federation, ExitStack() as stack:
        federation.coordinator.stop()
        start, processes = time.perf_counter(), []
        for server in (federation.coordinator, *federation.agents.values()):
            process = subprocess.Popen(
                [ORION_EXECUTABLE, server.role, "run", "--dir", server.directory],
                env=os.environ | environment,
                stderr=stack.enter_context(server.log_file.open("a")),
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        while all(process.poll() is None for process in processes):
            with suppress(UnreachableError):
                federation.client.discover()
                seconds = time.perf_counter() - start
                return {"seconds": seconds, "bytes": max(read_peak_bytes(p.pid) for p in processes)}
            time.sleep(POLL_INTERVAL_SECONDS)
    raise RuntimeError("A server exited before the first job finished.")
