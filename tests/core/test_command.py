"""End-to-end tests of the `orion` entry point and `orion discover`."""

import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import polars as pl
import pytest

from orion_cli.main import COMMANDS, main
from orion_core import Result, discover
from tests.core.samples import drop_timing, simulate_network, simulate_sites

TABLES = simulate_sites(
    lambda rng, k: simulate_network(rng, 400, removed_edges=[("c", "d")] if k == 0 else [])
)
EXECUTABLE = Path(sysconfig.get_path("scripts"), "orion")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sites").mkdir()
    for site, table in TABLES.items():
        table.write_csv(f"sites/{site}.csv")


@pytest.fixture
def run_orion(monkeypatch, capsys):
    """Return a function that runs a command line in-process, giving (code, stdout, stderr)."""

    def run_command(line):
        monkeypatch.setattr(sys, "argv", ["orion", *line.split()])
        with pytest.raises(SystemExit) as raised:
            main()
        return raised.value.code or 0, *capsys.readouterr()

    return run_command


def test_discover_prints_summary_and_saves_result():
    expected = discover(TABLES)
    run = subprocess.run(
        [EXECUTABLE, "discover", "sites", "--out", "result.json"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    saved = Result.load("result.json")
    assert drop_timing(saved) == drop_timing(expected)
    assert run.stdout == saved.summary() + "\n"


def test_discover_passes_every_option_to_search(run_orion):
    Path("known.yaml").write_text("roots: [f]")
    options = "--method paper --knowledge known.yaml --stability 2 --seed 5"
    variables = "--variable a --variable c --variable f"
    assert (
        run_orion(f"discover sites/s2.csv sites/s0.csv {options} {variables} --out r.json")[0] == 0
    )
    expected = discover(
        {site: TABLES[site] for site in ("s0", "s2")},
        method="paper",
        knowledge={"roots": ["f"]},
        stability=2,
        seed=5,
        variables=["a", "c", "f"],
    )
    assert drop_timing(Result.load("r.json")) == drop_timing(expected)


def test_discover_splits_table_by_site_column(run_orion):
    parts = [table.with_columns(hospital=pl.lit(site)) for site, table in TABLES.items()]
    pl.concat(parts).write_parquet("all.parquet")
    assert run_orion("discover all.parquet --site-column hospital --out r.json")[0] == 0
    assert drop_timing(Result.load("r.json")) == drop_timing(discover(TABLES))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("sites empty.csv", "empty"),
        ("sites header.csv", "header"),
        ("nowhere.csv", "nowhere.csv"),
        ("sites/s0.csv other.csv", "rename: {a: a_other"),
        ("sites/s0.csv unrelated.csv", "no column in common"),
        ("sites --variable a --variable weight", "weight"),
        ("sites/s0.csv --site-column hospital", "hospital"),
        ("sites --knowledge cycle.json", "cycle"),
        ("sites --knowledge nowhere.yaml", "nowhere.yaml"),
        ("sites --out missing/result.json", "missing/result.json: there is no directory missing"),
        ("sites --out sites", "Cannot write sites: it is a directory"),
    ],
)
def test_invalid_input_exits_with_code_2_and_preserves_output_file(run_orion, arguments, expected):
    Path("empty.csv").touch()
    Path("header.csv").write_text("a,b,c\n")
    Path("cycle.json").write_text('{"required": [["a", "b"], ["b", "a"]]}')
    TABLES["s1"].rename(lambda name: f"{name}_other").write_csv("other.csv")
    (TABLES["s1"].select(x="a", y="b") + 1000).write_csv("unrelated.csv")
    Path("result.json").write_text("an earlier result")

    code, out, error = run_orion(f"discover --out result.json {arguments}")
    assert (code, out) == (2, "")
    assert error.startswith("Error: ")
    assert error.count("Error") == 1
    assert expected in error
    assert Path("result.json").read_text() == "an earlier result"


def test_runtime_failure_exits_with_code_1(run_orion):
    code, out, error = run_orion("discover sites --scheduler pigeon://127.0.0.1:1")
    assert (code, out) == (1, "")
    assert "Cannot connect to the Dask scheduler at pigeon://" in error


@pytest.mark.parametrize("line", ["discovr sites", "discover", "discover sites --method pc"])
def test_usage_error_exits_with_code_2(run_orion, line):
    code, out, error = run_orion(line)
    assert (code, out) == (2, "")
    assert "Usage" in error


def test_version_option_prints_version(run_orion):
    assert run_orion("--version") == (0, f"orion {metadata.version('orion-causal')}\n", "")


def test_help_lists_commands_without_importing_heavy_libraries():
    command = [sys.executable, "-X", "importtime", EXECUTABLE, "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in run.stdout for name in COMMANDS)
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in loaded
    assert loaded.isdisjoint({"numpy", "numba", "polars", "pydantic", "grpc"})


def test_inaccessible_path_is_reported_with_cause(run_orion):
    Path("loop").symlink_to("loop")
    code, _, error = run_orion("discover sites --out loop/result.json")
    assert code == 2
    assert "Cannot use loop/result.json: Too many levels of symbolic links" in error
