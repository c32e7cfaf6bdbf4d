"""Run times compared with their targets, and their growth with the size of the workload."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from statistics import median
from tempfile import mkdtemp

from benchmarks.accuracy import discover_by_default
from benchmarks.baselines.registry import BASELINES
from benchmarks.cases.case import BenchmarkCase
from benchmarks.cases.networks import CATEGORICAL_NETWORKS
from benchmarks.cases.simulation import SIMULATED_FAMILIES
from benchmarks.markdown import format_table, join_paragraphs
from benchmarks.measurements import Measurement, Measurements, MeasurementStream
from benchmarks.options import BenchmarkOptions
from benchmarks.timing.servers import ADDED_LATENCY_SECONDS, time_cold_start, time_rest_jobs
from benchmarks.timing.targets import SpeedTarget, format_targets, time_discover, time_reference
from benchmarks.timing.timers import select_median_run, time_call, time_orion
from orion_core import warm_up

BASE_SPEC = SIMULATED_FAMILIES["cut"]
REPEAT_COUNT = 5
COLD_START_AGENTS = 10
MAX_LATENCY_OVERHEAD_SECONDS = 1

TARGETS = {
    "search": SpeedTarget("The search alone (`seconds`), median of ten `cut` cases", 1 / 150),
    "rest_first": SpeedTarget("A `cut` case over REST, first job", 1 / 50),
    "rest": SpeedTarget("A `cut` case over REST, later jobs", 1 / 50),
    "command": SpeedTarget("`orion discover` on a `cut` case", 1 / 10),
    "help": SpeedTarget("`orion --help`", 1 / 60),
    "first_run": SpeedTarget("First run, with compilation", 1.5),
    "first_run_agents": SpeedTarget("First run, with all agents starting together", 1.5),
    "light_tunnel": SpeedTarget("`orion discover`", 1 / 5),
    "wide": SpeedTarget("`orion discover`", 1, max_gigabytes=2, max_shd=10),
    "tall": SpeedTarget("`orion discover`", 1, max_gigabytes=1.5),
}
# The description of each comparison, and the maximum ratio of its second time to its first.
RATIO_TARGETS = {
    "networks": ("From BOSS to ORION, total over the four categorical networks", 0.5),
    "clinical": ("From `cut` to `clinical`, median of ten cases each", 3),
    "rows": ("From 1,000 to 10,000 rows per site", 12),
    "more_rows": ("From 10,000 to 100,000 rows per site", 12),
    "sites": ("From 5 to 50 sites", 12),
    "resamples": ("From 0 to 100 resamples", 40),
    "second_job": ("From the first REST job to the second, 200,000 rows per site", 1),
}


def run_benchmark(options: BenchmarkOptions) -> MeasurementStream:
    warm_up(discrete=True)  # Otherwise the first case with a discrete column includes compilation.
    timers, comparisons = _build_timers(options), _build_comparisons(options)
    for name in options.select_names(timers):
        yield name, {"yardstick": time_reference(options), **timers[name]()}
    for name in options.select_names(comparisons):
        before, after = comparisons[name]()
        yield name, {"before": before, "after": after}


def _build_timers(options: BenchmarkOptions) -> dict[str, Callable[[], Measurement]]:
    catalogue, repeat_count = options.catalogue, options.limit_repeats(REPEAT_COUNT)
    base_case = catalogue.get_first_case("cut")
    directory = options.write_case(base_case)
    time_jobs = cache(partial(time_rest_jobs, directory, 0, repeat_count))
    populate_numba_cache = cache(partial(time_discover, base_case, directory))

    def time_command(case: BenchmarkCase) -> Measurement:
        populate_numba_cache()
        return time_discover(case, options.write_case(case))

    def time_search(case: BenchmarkCase) -> Measurement:
        run = time_command(case)
        return run | {"seconds": run["search_seconds"]}

    def create_empty_cache() -> dict[str, str]:
        return {"NUMBA_CACHE_DIR": mkdtemp(dir=options.temporary_directory)}

    def time_agent_start() -> Measurement:
        case = catalogue.simulate_spec(replace(BASE_SPEC, site_count=COLD_START_AGENTS))
        run = time_cold_start(options.write_case(case), create_empty_cache())
        return run | {"shape": case.size_label}

    def time_family(name: str) -> Measurement:
        return time_command(catalogue.get_first_case(name))

    large_families = [name for name in ("light_tunnel", "wide", "tall") if name in catalogue]
    return {
        "search": lambda: select_median_run(map(time_search, catalogue.iter_cases("cut"))),
        "rest_first": lambda: time_jobs()[0],
        "rest": lambda: time_jobs()[1],
        "command": lambda: select_median_run(map(time_command, [base_case] * repeat_count)),
        "help": lambda: select_median_run(time_orion("--help") for _ in range(repeat_count)),
        "first_run": lambda: time_discover(base_case, directory, **create_empty_cache()),
        "first_run_agents": time_agent_start,
        **{name: partial(time_family, name) for name in large_families},
    }


def _build_comparisons(options: BenchmarkOptions) -> dict[str, Callable[[], tuple[float, float]]]:
    catalogue = options.catalogue

    @cache
    def time_library(stability: int = 0, **size: int) -> float:
        tables = catalogue.simulate_spec(replace(BASE_SPEC, **size)).tables
        run = partial(discover_by_default, tables, stability=stability)
        return time_call(run, options.limit_repeats(3))

    def time_median_case(family: str) -> float:
        return median(discover_by_default(c.tables).seconds for c in catalogue.iter_cases(family))

    def compare_with_boss() -> tuple[float, float]:
        families = map(catalogue.iter_cases, CATEGORICAL_NETWORKS)
        cases = [case for family in families for case in islice(family, 3)]
        discover_by_default(cases[0].tables)  # Warm-up.
        boss_runs = BASELINES["boss"].run_cases(cases, options.baseline_timeout)
        orion_seconds = sum(time_call(partial(discover_by_default, c.tables)) for c in cases)
        return sum(run["seconds"] for run in boss_runs), orion_seconds

    def compare_successive_jobs() -> tuple[float, float]:
        case = catalogue.simulate_spec(replace(BASE_SPEC, row_count=200_000))
        first, second = time_rest_jobs(options.write_case(case), 0, 1)
        return first["seconds"], second["seconds"]

    def time_with_latency(delay: float) -> float:
        directory = options.write_case(catalogue.get_first_case("cut"))
        return time_rest_jobs(directory, delay, options.limit_repeats(REPEAT_COUNT))[1]["seconds"]

    has_networks = set(CATEGORICAL_NETWORKS) <= set(catalogue)
    return {
        "latency": lambda: (time_with_latency(0), time_with_latency(ADDED_LATENCY_SECONDS)),
        **({"networks": compare_with_boss} if has_networks else {}),
        "clinical": lambda: (time_median_case("cut"), time_median_case("clinical")),
        "rows": lambda: (time_library(), time_library(row_count=10_000)),
        "more_rows": lambda: (time_library(row_count=10_000), time_library(row_count=100_000)),
        "sites": lambda: (time_library(), time_library(site_count=50)),
        "resamples": lambda: (time_library(), time_library(stability=100)),
        "second_job": compare_successive_jobs,
    }


def render_markdown(measurements: Measurements) -> str:
    rows = []
    if times := measurements.get("latency"):
        overhead, max_overhead = times["after"] - times["before"], MAX_LATENCY_OVERHEAD_SECONDS
        description = f"{ADDED_LATENCY_SECONDS * 1000:g} ms added per round trip, over REST"
        outcome = [f"{overhead:+.2f} s", f"+{max_overhead} s", overhead <= max_overhead]
        rows.append(["`latency`", description, times["before"], times["after"], *outcome])
    for name, (description, max_ratio) in RATIO_TARGETS.items():
        if times := measurements.get(name):
            ratio = times["after"] / times["before"]
            outcome = [f"× {ratio:.2f}", f"× {max_ratio}", ratio <= max_ratio]
            rows.append([f"`{name}`", description, times["before"], times["after"], *outcome])
    header = ["Name", "Comparison", "Before, s", "After, s", "Change", "Target", "Met"]
    return join_paragraphs(format_targets(TARGETS, measurements), format_table(header, rows))
