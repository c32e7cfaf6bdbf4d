"""Scalability: many variables, a table larger than the memory limit, and a Dask cluster."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
from distributed import LocalCluster

import orion_core
from benchmarks.cases.case import GroundTruth
from benchmarks.cases.simulation import SIMULATED_FAMILIES, SimulationSpec
from benchmarks.markdown import format_table, join_paragraphs
from benchmarks.measurements import Measurement, Measurements, MeasurementStream
from benchmarks.metrics import evaluate_result
from benchmarks.options import BenchmarkOptions
from benchmarks.postgres import run_postgres
from benchmarks.timing.servers import run_federation
from benchmarks.timing.targets import GB, SpeedTarget, format_targets, time_discover, time_reference
from benchmarks.timing.timers import read_peak_bytes, time_call
from benchmarks.timing.writers import write_postgres
from coordinator.models import JobRequest

TARGETS = {"widest": SpeedTarget("`orion discover`", 20, max_gigabytes=8)}
MAX_AGENT_BYTES = 2 * GB
POLL_INTERVAL_SECONDS = 0.1
BATCH_COUNT = 20
# Each spec is one batch. The stored size of BATCH_COUNT batches exceeds MAX_AGENT_BYTES.
STREAMING_SPECS = {
    "stream_parquet": SimulationSpec(variable_count=13, site_count=1, row_count=1_000_000),
    "stream_sql": SimulationSpec(variable_count=10, site_count=1, row_count=1_000_000),
}
DASK_SPECS = {
    "dask_small": SIMULATED_FAMILIES["cut"],
    "dask_large": replace(SIMULATED_FAMILIES["tall"], row_count=500_000),
}
WORKER_COUNT = 2


def run_benchmark(options: BenchmarkOptions) -> MeasurementStream:
    for name in options.select_names([*TARGETS, *DASK_SPECS, *STREAMING_SPECS]):
        orion_core.warm_up()
        if name in TARGETS:
            case = options.catalogue.get_first_case(name)
            run = time_discover(case, options.write_case(case))
            yield name, {"yardstick": time_reference(options), **run}
        elif name in DASK_SPECS:
            yield name, _compare_dask_with_threads(DASK_SPECS[name], options)
        else:
            yield name, _measure_streaming(name, options)


def _compare_dask_with_threads(spec: SimulationSpec, options: BenchmarkOptions) -> Measurement:
    case = options.catalogue.simulate_spec(spec)
    run_on_threads = partial(orion_core.discover, options.write_case(case), default_policy=True)
    with LocalCluster(
        n_workers=WORKER_COUNT, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        run_on_dask = partial(run_on_threads, scheduler=cluster.scheduler_address)
        # These two runs also warm up this process and the workers.
        results = [run().model_dump(exclude={"seconds"}) for run in (run_on_threads, run_on_dask)]
        dask_seconds = time_call(run_on_dask)
    seconds = {"threads": time_call(run_on_threads), "dask": dask_seconds}
    return {"shape": case.size_label, **seconds, "same": results[0] == results[1]}


def _measure_streaming(name: str, options: BenchmarkOptions) -> Measurement:
    spec = options.catalogue.limit_size(STREAMING_SPECS[name])
    batches = (
        table
        for batch in range(BATCH_COUNT)
        for table in options.catalogue.simulate_spec(spec, batch).tables.values()
    )
    truth = options.catalogue.simulate_spec(replace(spec, row_count=2)).truth
    with ExitStack() as stack:
        if name == "stream_sql":
            url = stack.enter_context(run_postgres())
            source, stored_bytes = write_postgres(batches, url, "patients")
        else:
            source = options.temporary_directory / "streamed.parquet"
            stored_bytes = _write_parquet(batches, source)
            stack.callback(source.unlink)
        run = _run_job_with_memory_limit(source, truth)
    shape = {"rows": BATCH_COUNT * spec.row_count, "columns": spec.variable_count}
    return {**shape, "stored_bytes": stored_bytes, **run}


def _write_parquet(batches: Iterator[pl.DataFrame], path: Path) -> int:
    """Write `batches` to one file, and return its size in bytes."""
    first_batch = next(batches).to_arrow()
    with pq.ParquetWriter(path, first_batch.schema, use_dictionary=False) as writer:
        writer.write_table(first_batch)
        for batch in batches:
            writer.write_table(batch.to_arrow())
    return path.stat().st_size


def _run_job_with_memory_limit(source: Path | str, truth: GroundTruth) -> Measurement:
    """Run one job on one agent, and stop the agent if its peak memory exceeds MAX_AGENT_BYTES."""
    with run_federation({"site": source}) as federation:
        client, agent = federation.client, federation.agents["site"]
        start = time.perf_counter()
        job = client.submit(JobRequest())
        while (peak := read_peak_bytes(agent.pid)) <= MAX_AGENT_BYTES and not job.state.is_finished:
            job = client.job(job.id, wait=POLL_INTERVAL_SECONDS)
        run = {"seconds": time.perf_counter() - start, "bytes": peak}
        if peak <= MAX_AGENT_BYTES:
            run["shd"] = evaluate_result(truth, client.wait(job.id))["shd"]
        return run


def render_markdown(measurements: Measurements) -> str:
    streaming_rows, dask_rows = [], []
    for name in STREAMING_SPECS:
        if run := measurements.get(name):
            size = [run["rows"], run["columns"], round(run["stored_bytes"] / 1e6)]
            usage = [run["seconds"], round(run["bytes"] / 1e6)]
            is_within_limit = run["bytes"] <= MAX_AGENT_BYTES
            streaming_rows.append([f"`{name}`", *size, *usage, run.get("shd"), is_within_limit])
    for name in DASK_SPECS:
        if run := measurements.get(name):
            timings = [run["threads"], run["dask"], run["dask"] / run["threads"]]
            dask_rows.append([f"`{name}`", run["shape"], *timings, run["same"]])
    streaming_header = ["Name", "Rows", "Columns", "Stored MB", "Seconds", "Peak MB", "SHD"]
    dask_header = ["Name", "Size", "Threads, s", "Dask, s", "Dask / threads", "Same result"]
    return join_paragraphs(
        format_targets(TARGETS, measurements),
        format_table([*streaming_header, f"Under {MAX_AGENT_BYTES / GB:g} GB"], streaming_rows),
        format_table(dask_header, dask_rows),
    )
