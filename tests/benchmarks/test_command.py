import shutil

import pytest
from typer.testing import CliRunner

from benchmarks.cases.catalogue import CaseCatalogue
from benchmarks.command import (
    DOCUMENT_PATHS,
    RESULTS_PATH,
    ROOT,
    app,
    render_section,
    run_part,
)
from benchmarks.markdown import replace_section
from benchmarks.measurements import MeasurementFile
from benchmarks.options import BenchmarkOptions
from benchmarks.timing.timers import time_orion


def test_run_part_updates_only_its_own_section(tmp_path):
    document_path = tmp_path / DOCUMENT_PATHS["accuracy"]
    document_path.parent.mkdir()
    shutil.copy(ROOT / DOCUMENT_PATHS["accuracy"], document_path)
    before, catalogue = document_path.read_text(), CaseCatalogue([], range(1), is_trial=True)
    for family in ("shift", "null"):
        options = BenchmarkOptions(catalogue, tmp_path, selected_names=(family,))
        assert run_part("accuracy", options, tmp_path) == [family]

    results = MeasurementFile.from_path(tmp_path / RESULTS_PATH / "accuracy.json")
    assert list(results.rows) == ["shift", "null"]
    assert results.rows["null"]["refined"][0]["shd"] == 0
    after = document_path.read_text()
    assert "| `null` | 4 × 2 × 200, seeds 0:1 | refined | 1 of 1 | 0 |" in after
    assert replace_section(after, "accuracy", "") == replace_section(before, "accuracy", "")


@pytest.mark.parametrize("part", DOCUMENT_PATHS)
def test_document_matches_stored_results(part):
    document = (ROOT / DOCUMENT_PATHS[part]).read_text()
    results = MeasurementFile.from_path(ROOT / RESULTS_PATH / f"{part}.json")
    section = render_section(part, results) if results.rows else ""
    assert replace_section(document, part, section).split() == document.split()


@pytest.mark.parametrize(
    ("arguments", "value"),
    [(["--only", "cutt"], "cutt"), (["--seeds", "5:5"], "5:5"), (["peers", "--peer", "pc"], "pc")],
)
def test_usage_error_names_invalid_value(arguments, value):
    result = CliRunner().invoke(app, ["accuracy", "--trial", "--only", "cutt", *arguments])
    assert result.exit_code == 2
    assert value in result.output


def test_time_orion_excludes_parent_memory():
    parent_allocation = b"x" * 300_000_000
    assert 5e6 < time_orion("--help")["bytes"] < len(parent_allocation)
