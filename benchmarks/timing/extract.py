"""Run time and memory of each interface on a simulated clinical extract, at two row counts."""

from dataclasses import replace
from functools import partial

import orion_core
from benchmarks.cases.simulation import SIMULATED_FAMILIES
from benchmarks.markdown import format_table
from benchmarks.measurements import Measurements, MeasurementStream
from benchmarks.options import BenchmarkOptions
from benchmarks.timing.servers import run_federation
from benchmarks.timing.targets import time_discover
from benchmarks.timing.timers import read_peak_bytes, time_call
from orion_core.site.tables.reader import resolve_site_paths

EXTRACT = SIMULATED_FAMILIES["extract"]
SPECS = {"extract_quarter": replace(EXTRACT, row_count=EXTRACT.row_count // 4), "extract": EXTRACT}


def run_benchmark(options: BenchmarkOptions) -> MeasurementStream:
    for name in options.select_names(SPECS):
        orion_core.warm_up(discrete=True)
        case = options.catalogue.simulate_spec(SPECS[name])
        directory = options.write_case(case)
        run = time_discover(case, directory)
        run["library"] = time_call(partial(orion_core.discover, case.tables, default_policy=True))
        with run_federation(resolve_site_paths([directory])) as federation:
            run["rest"] = time_call(federation.client.discover)
            run["agent_bytes"] = max(read_peak_bytes(a.pid) for a in federation.agents.values())
        yield name, run


def render_markdown(measurements: Measurements) -> str:
    rows = []
    for run in measurements.values():
        seconds = (run[key] for key in ("library", "seconds", "rest"))
        megabytes = (round(run[key] / 1e6) for key in ("bytes", "agent_bytes"))
        rows.append([run["shape"], *seconds, *megabytes, run["shd"], run["rounds"]])
    header = ["Size", "Library, s", "Command, s", "REST, s", "Command, MB", "Largest agent, MB"]
    return format_table([*header, "SHD", "Rounds"], rows)
