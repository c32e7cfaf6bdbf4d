"""The DoWhy example, run on exported graphs in the environment that its script header declares."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from orion_core import discover
from orion_core.results.graph import ConfoundedPair
from tests.views.samples import make_edge, make_result

EXAMPLE = Path(__file__).parents[2] / "examples" / "effect_with_dowhy.py"
TRUE_DAYS_PER_MG = -0.1


@pytest.fixture(scope="module")
def run_example():
    if not (uv := os.environ.get("UV") or shutil.which("uv")):
        pytest.skip("needs uv: pip install uv")
    sync = subprocess.run([uv, "sync", "--script", EXAMPLE], capture_output=True, text=True)
    if sync.returncode:
        pytest.skip(f"needs Python 3.14 and DoWhy: {sync.stderr}")

    def export_and_run(result, site, table, directory):
        graph_file, table_file = directory / "graph.graphml", directory / "table.csv"
        result.export(graph_file, site=site)
        table.write_csv(table_file)
        command = [uv, "run", "--script", EXAMPLE, graph_file, table_file, "dose", "stay"]
        return subprocess.run(command, capture_output=True, text=True)

    return export_and_run


def simulate_hospital(row_count, seed):
    """Return a table in which sicker patients get a higher dose and stay longer."""
    random = np.random.default_rng(seed)
    severity = random.uniform(0, 10, row_count)
    dose = 20 + 4 * severity + random.uniform(-10, 10, row_count)
    stay = 8 + 1.2 * severity + TRUE_DAYS_PER_MG * dose + random.uniform(-1.5, 1.5, row_count)
    return pl.DataFrame({"severity": severity, "dose": dose, "stay": stay})


def test_example_recovers_confounded_effect(run_example, tmp_path):
    north, south = simulate_hospital(2000, seed=1), simulate_hospital(1500, seed=2)
    crude_slope = np.polyfit(north["dose"], north["stay"], 1)[0]
    assert crude_slope > 0

    knowledge = {"tiers": [["severity"], ["dose"], ["stay"]]}
    result = discover({"north": north, "south": south}, knowledge=knowledge)
    process = run_example(result, "north", north, tmp_path)
    assert process.returncode == 0, process.stderr
    label, estimate = process.stdout.removesuffix(" per unit\n").split(": ")
    assert label == "Adjusted for severity"
    assert float(estimate) == pytest.approx(TRUE_DAYS_PER_MG, abs=0.01)


@pytest.mark.parametrize(
    ("edges", "confounded"),
    [
        ([make_edge("dose", "stay"), make_edge("dose", "severity", decided=False)], []),
        ([make_edge("stay", "dose", decided=False)], []),
        (
            [make_edge("dose", "severity")],
            [ConfoundedPair(variables=("dose", "stay"), evidence_bits=50)],
        ),
    ],
    ids=["undirected_confounder", "undirected_treatment", "latent_confounder"],
)
def test_example_rejects_unidentified_effect(run_example, tmp_path, edges, confounded):
    table = simulate_hospital(50, seed=0)
    edges = [make_edge("severity", "stay"), *edges]
    result = make_result(table.columns, edges, confounded=confounded)
    process = run_example(result, "only", table, tmp_path)
    assert process.returncode == 2
    assert "No adjustment set" in process.stderr
