"""The benchmark command: run each part, store its measurements, and update its tables."""

import shutil
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.cases.catalogue import CaseCatalogue
from benchmarks.markdown import join_paragraphs, replace_section
from benchmarks.measurements import MeasurementFile
from benchmarks.options import DEFAULT_PEER_CASES, DEFAULT_PEER_SECONDS, BenchmarkOptions

ROOT = Path(__file__).parent.parent
RESULTS_PATH = Path("benchmarks/results")

# Each module defines `run_benchmark(options)`, which yields named measurements, and
# `render_markdown(measurements)`. `save_plot` and `merge_measurements` are optional.
PART_MODULES = {
    "accuracy": "benchmarks.accuracy",
    "peers": "benchmarks.baselines.compare",
    "kernel": "benchmarks.kernel.compare",
    "speed": "benchmarks.timing.speed",
    "features": "benchmarks.timing.features",
    "scale": "benchmarks.timing.scale",
    "extract": "benchmarks.timing.extract",
    "disclosure": "benchmarks.disclosure.attack",
}
DOCUMENT_PATHS = dict.fromkeys(PART_MODULES, "docs/benchmarks.md")
DOCUMENT_PATHS["disclosure"] = "docs/privacy.md"
BenchmarkPart = StrEnum("BenchmarkPart", list(PART_MODULES))

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def parse_seed_range(text: str) -> range:
    start, stop = map(int, text.split(":"))
    if not 0 <= start < stop:
        raise ValueError(f"Seed range {text!r} must be A:B with 0 <= A < B.")
    return range(start, stop)


@app.command()
def run_benchmarks(
    parts: Annotated[list[BenchmarkPart] | None, typer.Argument(show_default="all")] = None,
    cases: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True, file_okay=False, description="A directory of stored cases. Repeatable."
        ),
    ] = None,
    seeds: Annotated[
        range, typer.Option(parser=parse_seed_range, metavar="A:B", description="Seeds A to B - 1.")
    ] = "0:10",
    only: Annotated[
        list[str] | None,
        typer.Option(description="Update only this family or measurement. Repeatable."),
    ] = None,
    peer: Annotated[
        list[str] | None,
        typer.Option(
            description="Update only this baseline, or `orion`. Repeatable.", show_default="all"
        ),
    ] = None,
    peer_cases: Annotated[
        int, typer.Option(ge=1, description="Cases per family in the baseline comparison.")
    ] = DEFAULT_PEER_CASES,
    peer_seconds: Annotated[
        float,
        typer.Option(ge=0.01, description="Timeout of a baseline on one case, in CPU seconds."),
    ] = DEFAULT_PEER_SECONDS,
    store: Annotated[
        bool, typer.Option(description="Write the results and update the docs.")
    ] = True,
    trial: Annotated[bool, typer.Option(description="Run a smoke test on minimal cases.")] = False,
) -> None:
    """Run the benchmarks, store the results, and update their tables in the docs."""
    with TemporaryDirectory() as directory:
        root = ROOT if store and not trial else Path(directory)
        if root != ROOT:
            shutil.copytree(ROOT / "docs", root / "docs")
        options = BenchmarkOptions(
            CaseCatalogue(cases or [], seeds, trial),
            Path(directory),
            selected_names=tuple(only or ()),
            baselines=tuple(peer or ()),
            baseline_case_count=peer_cases,
            baseline_timeout=peer_seconds,
            is_trial=trial,
        )
        names = {name for part in parts or BenchmarkPart for name in run_part(part, options, root)}
    if unknown := set(options.selected_names) - names:
        raise typer.BadParameter(f"unknown measurement {min(unknown)!r}.", param_hint="--only")


def run_part(part: str, options: BenchmarkOptions, root: Path) -> list[str]:
    """Return the names measured. Each is saved immediately, so an interrupted run loses none."""
    module, path = import_module(PART_MODULES[part]), root / RESULTS_PATH / f"{part}.json"
    is_partial = options.selected_names or options.baselines
    results = MeasurementFile.from_path(path) if is_partial else MeasurementFile()
    names = []
    for name, measurement in module.run_benchmark(options):
        typer.echo(f"Measured {part}: {name}", err=True)
        names.append(name)
        if hasattr(module, "merge_measurements") and name in results.rows:
            measurement = module.merge_measurements(results.rows[name], measurement)
        results.add_measurement(name, measurement)
        results.write_json(path)
        update_document(part, results, root)
    if names:
        if hasattr(module, "save_plot"):
            module.save_plot(results.rows, root / "docs" / "images" / f"benchmark-{part}.png")
        typer.echo(f"{render_section(part, results)}\n")
    return names


def render_section(part: str, results: MeasurementFile) -> str:
    tables = import_module(PART_MODULES[part]).render_markdown(results.rows)
    return join_paragraphs(tables, results.provenance)


def update_document(part: str, results: MeasurementFile, root: Path) -> None:
    path, section = root / DOCUMENT_PATHS[part], render_section(part, results)
    path.write_text(replace_section(path.read_text(), part, section))
