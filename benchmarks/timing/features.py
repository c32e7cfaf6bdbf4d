"""Run time of each feature through the library, the command line and REST, at two input sizes."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import orion_core
from benchmarks.cases.case import BenchmarkCase
from benchmarks.cases.simulation import SIMULATED_FAMILIES
from benchmarks.markdown import format_table
from benchmarks.measurements import Measurement, Measurements, MeasurementStream
from benchmarks.options import BenchmarkOptions
from benchmarks.postgres import run_postgres
from benchmarks.timing.servers import run_federation
from benchmarks.timing.timers import time_call, time_orion
from benchmarks.timing.writers import WRITERS, write_postgres
from coordinator.client import Client
from coordinator.models import JobRequest
from orion_core.api import build_study
from orion_core.site.tables.reader import read_sites, read_table, resolve_site_paths

SPECS = {
    "small": SIMULATED_FAMILIES["cut"],
    "large": replace(SIMULATED_FAMILIES["cut"], variable_count=20, site_count=3, row_count=30_000),
}
INTERFACES = ("Library", "Command", "REST")
RESAMPLE_COUNT = 20
SOURCE_FORMATS = (*WRITERS, "postgresql")
LABELS = {
    "discover": "`discover`, with shifts",
    "stability": f"`discover`, with {RESAMPLE_COUNT} resamples",
    **{name: f"Reading one site: {name}" for name in SOURCE_FORMATS},
}

# One function for each of INTERFACES, or None if that interface lacks the feature.
Calls = tuple[Callable[[], object] | None, ...]


class _FeatureWorkload:
    """Prepare the calls that exercise each feature on one case. Servers stop with `stack`."""

    def __init__(self, case: BenchmarkCase, directory: Path, stack: ExitStack) -> None:
        self._case, self._directory, self._stack = case, directory, stack

    @cached_property
    def _client(self) -> Client:
        sources = resolve_site_paths([self._directory])
        federation = self._stack.enter_context(run_federation(sources))
        federation.client.discover()
        return federation.client

    def prepare_discover(self, stability: int = 0) -> Calls:
        return (
            partial(orion_core.discover, self._directory, stability=stability, default_policy=True),
            partial(
                time_orion,
                "discover",
                self._directory,
                f"--stability={stability}",
                "--default-policy",
            ),
            partial(self._client.discover, stability=stability),
        )

    def prepare_causes(self) -> Calls:
        """Use the variable with the most parents as the outcome."""
        [(outcome, _)] = Counter(effect for _, effect in self._case.truth.edges).most_common(1)
        return (
            partial(orion_core.find_causes, outcome, self._directory, default_policy=True),
            partial(time_orion, "causes", outcome, self._directory, "--default-policy"),
            partial(self._client.causes, outcome),
        )

    def prepare_check(self) -> Calls:
        run_command = partial(time_orion, "check", self._directory)
        return lambda: build_study(read_sites(self._directory)), run_command, None

    def prepare_report(self) -> Calls:
        job = self._client.submit(JobRequest())
        result, path = self._client.wait(job.id), self._directory.with_name("result.json")
        result.save(path)
        return (
            partial(result.export, path.with_suffix(".html")),
            partial(time_orion, "report", path),
            partial(self._client.request, "GET", f"/v1/jobs/{job.id}/export/html"),
        )

    def prepare_reader(self, source_format: str) -> Calls:
        """Read one site. The REST call includes a search, because only a job reads a table."""
        table = next(iter(self._case.tables.values()))
        if source_format in WRITERS:
            source: Path | str = self._directory.with_name(f"site.{source_format}")
            WRITERS[source_format](table, str(source))
        else:
            url = self._stack.enter_context(run_postgres())
            source, _ = write_postgres([table], url, "patients")
        return (
            partial(read_table, "site", source),
            partial(time_orion, "check", source),
            self._stack.enter_context(run_federation({"site": source})).client.discover,
        )


FEATURES: dict[str, Callable[[_FeatureWorkload], Calls]] = {
    "discover": _FeatureWorkload.prepare_discover,
    "stability": partial(_FeatureWorkload.prepare_discover, stability=RESAMPLE_COUNT),
    "causes": _FeatureWorkload.prepare_causes,
    "check": _FeatureWorkload.prepare_check,
    "report": _FeatureWorkload.prepare_report,
} | {name: partial(_FeatureWorkload.prepare_reader, source_format=name) for name in SOURCE_FORMATS}


def run_benchmark(options: BenchmarkOptions) -> MeasurementStream:
    if not (names := options.select_names(FEATURES)):
        return
    cases = {size: options.catalogue.simulate_spec(spec) for size, spec in SPECS.items()}
    directories = {size: options.write_case(case) for size, case in cases.items()}
    for name in names:
        yield name, {size: _time_feature(name, cases[size], directories[size]) for size in SPECS}


def _time_feature(name: str, case: BenchmarkCase, directory: Path) -> Measurement:
    with ExitStack() as stack:
        calls = FEATURES[name](_FeatureWorkload(case, directory, stack))
        calls[0]()  # Warm-up: the first library call also imports modules.
        seconds = (call and time_call(call) for call in calls)
        return {"shape": case.size_label, **dict(zip(INTERFACES, seconds, strict=True))}


def render_markdown(measurements: Measurements) -> str:
    columns = [(size, interface) for size in SPECS for interface in INTERFACES]
    rows = (
        [LABELS.get(name, f"`{name}`"), *(runs[size][interface] for size, interface in columns)]
        for name, runs in measurements.items()
    )
    first_runs = next(iter(measurements.values()))
    header = [f"{interface}, {first_runs[size]['shape']}" for size, interface in columns]
    return format_table(["Seconds", *header], rows)
