"""The wheel contains every file that the product needs, and runs outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = ("orion_core", "protos/orion_protos", "site_agent", "coordinator", "orion_cli")
IMPORT_EVERY_COMMAND = """
import importlib, sys
from orion_cli.main import COMMANDS

for name in COMMANDS:
    importlib.import_module(f"orion_cli.commands.{name}")
for package in sys.argv[1:]:
    print(importlib.import_module(package).__file__)
"""


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    if not (uv := os.environ.get("UV") or shutil.which("uv")):
        pytest.skip("needs uv: pip install uv")
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run([uv, "build", "--wheel", "--quiet", "--out-dir", directory, ROOT], check=True)
    with zipfile.ZipFile(next(directory.glob("orion_causal-*-py3-none-any.whl"))) as wheel:
        wheel.extractall(directory / "site-packages")
    return directory / "site-packages"


def list_files(package):
    paths = (path for path in package.rglob("*") if path.is_file())
    return {
        path.relative_to(package)
        for path in paths
        if "__pycache__" not in path.parts and not path.name.startswith(".")
    }


@pytest.mark.parametrize("package", PACKAGES)
def test_wheel_contains_every_package_file(site_packages, package):
    packaged_files = list_files(site_packages / Path(package).name)
    assert Path("py.typed") in packaged_files
    assert packaged_files == list_files(ROOT / package)


def test_wheel_contains_only_packages_and_entry_point(site_packages):
    (info,) = site_packages.glob("*.dist-info")
    assert {path.name for path in site_packages.iterdir()} - {info.name} == {
        Path(package).name for package in PACKAGES
    }
    assert "orion = orion_cli.main:main" in (info / "entry_points.txt").read_text()


def test_every_command_imports_from_wheel(site_packages):
    names = [Path(package).name for package in PACKAGES]
    command = [sys.executable, "-c", IMPORT_EVERY_COMMAND, *names]
    process = subprocess.run(command, cwd=site_packages, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    roots = [Path(line).parents[1] for line in process.stdout.splitlines()]
    assert roots == [site_packages] * len(names)
