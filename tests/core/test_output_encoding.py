"""The command's output does not depend on the locale."""

import os
import subprocess
import sys

from orion_core.simulation.hospitals import simulate_hospitals


def test_redirected_output_is_utf8_in_legacy_locale(tmp_path):
    name = "β-blocker ≥5"
    table = simulate_hospitals(rows=60).tables["north"].rename({"dose": name})
    table.write_csv(tmp_path / "north.csv")
    command = [sys.executable, "-m", "orion_cli", "check", tmp_path]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert name in output.decode()
