"""End-to-end tests of `orion demo` as a subprocess."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil
import pytest

import orion_core
from orion_core.simulation.hospitals import simulate_hospitals
from tests.service.fixtures import wait_until
from tests.service.support import TABLE, drop_timing


class DemoProcess:
    def __init__(self, *arguments):
        # A path too long for a Unix socket, as is common on a cluster's scratch disk.
        self._scratch = tempfile.TemporaryDirectory(prefix="long" * 30)
        self.scratch = Path(self._scratch.name)
        self.process = subprocess.Popen(
            [sys.executable, "-m", "orion_cli", "demo", *map(str, arguments)],
            env=os.environ | {"TMPDIR": str(self.scratch)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._children = set()

    def wait_until_running(self):
        assert any("are running" in line for line in self.process.stderr)
        self._children = set(psutil.Process(self.process.pid).children(recursive=True))

    def list_agents(self):
        return [p for p in self._children if any("agent.lock" in f.path for f in p.open_files())]

    def list_live_children(self):
        alive = []
        for process in self._children:
            with suppress(psutil.NoSuchProcess):
                alive += [process] if process.status() != psutil.STATUS_ZOMBIE else []
        return alive

    def wait_for_exit(self):
        """Wait for the demo, assert that it cleaned up, and return its exit code."""
        self.out, self.err = self.process.communicate()
        assert "Traceback" not in self.err
        wait_until(lambda: not self.list_live_children(), "child processes to exit", timeout=5)
        assert not list(self.scratch.glob("orion-demo-*"))
        return self.process.returncode


def test_demo_runs_without_arguments():
    demo = DemoProcess()
    demo.wait_until_running()
    assert demo.wait_for_exit() == 0
    local = orion_core.discover(simulate_hospitals().tables, default_policy=True)
    assert demo.out.splitlines()[1:] == local.summary().splitlines()[1:]


def test_demo_matches_discover_with_many_small_unusually_named_sites(tmp_path):
    names = ["<b>St. Éloi/1</b>", "NO", "null", "x" * 100, *(f"ward {n}" for n in range(17))]
    table = (
        simulate_hospitals(rows=840)
        .tables["north"]
        .select(
            "age",
            "sbp",
            pl.col("bmi").alias("NO"),
            patient=pl.format("P{}", pl.int_range(pl.len())),
            hospital=pl.Series(names * 40),
        )
    )
    table.write_csv(tmp_path / "all.csv")
    (tmp_path / "knowledge.yaml").write_text("roots: [years]")
    (tmp_path / "declared.yaml").write_text("rename: {age: years}")
    options = {
        "site_column": "hospital",
        "knowledge": tmp_path / "knowledge.yaml",
        "declarations": tmp_path / "declared.yaml",
        "stability": 2,
        "seed": 7,
    }
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    demo = DemoProcess(tmp_path / "all.csv", "--out", tmp_path / "result.json", *flags)
    local = orion_core.discover(tmp_path / "all.csv", **options, default_policy=True)
    assert demo.wait_for_exit() == 0, demo.err
    assert (len(local.sites), local.edges != []) == (21, True)
    assert drop_timing(orion_core.Result.load(tmp_path / "result.json")) == drop_timing(local)


def test_demo_reports_invalid_input(tmp_path):
    TABLE.write_csv(tmp_path / "north.csv")
    (tmp_path / "south.csv").touch()
    demo = DemoProcess(tmp_path)
    assert demo.wait_for_exit() == 2
    assert "'south'" in demo.err
    assert "empty" in demo.err


@pytest.fixture
def slow_demo():
    demo = DemoProcess("--stability", 1000, "--method", "paper")
    demo.wait_until_running()
    return demo


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGHUP])
def test_demo_cleans_up_on_signal(slow_demo, signal_number):
    os.killpg(slow_demo.process.pid, signal_number)
    assert slow_demo.wait_for_exit() == 128 + signal_number


def test_demo_reports_agent_that_died(slow_demo):
    agents = slow_demo.list_agents()
    assert len(agents) == 4
    agents[0].kill()
    assert slow_demo.wait_for_exit() == 1
    assert "The agent of site" in slow_demo.err
    assert not slow_demo.out


def test_killed_demo_leaves_no_process(slow_demo):
    slow_demo.process.kill()
    slow_demo.process.communicate()
    wait_until(lambda: not slow_demo.list_live_children(), "child processes to exit")


def test_preload_imports_server_and_search_modules():
    script = "import sys, orion_cli.demo.preload; print(*sys.modules, flush=True)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    libraries = {"fastapi", "grpc", "numba", "polars", "sqlalchemy", "uvicorn"}
    modules = {"orion_core.analysis.tasks.discover", "orion_core.site.local", "site_agent.agent"}
    assert libraries | modules <= set(run.stdout.split()), run.stderr
