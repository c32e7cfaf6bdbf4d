"""The `orion causes` and `orion predict` commands."""

import json
import subprocess
import sys

import polars as pl


def run_orion(*arguments):
    command = [sys.executable, "-c", "from orion_cli.main import main; main()", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_predict_command_applies_saved_causes_result(hospitals, tmp_path):
    site_directory, result_path, input_path = (
        tmp_path / "sites",
        tmp_path / "causes.json",
        tmp_path / "new.csv",
    )
    site_directory.mkdir()
    for site, table in hospitals.items():
        table.rename({"dose": "[b]dose"}).write_csv(site_directory / f"{site}.csv")
    search = run_orion("causes", "pressure", site_directory, "--out", result_path)
    assert "The direct causes of pressure are [b]dose and age." in search.stdout
    assert json.loads(result_path.read_text())["causes"] == ["[b]dose", "age"]

    input_path.write_text("id;age;[b]dose\n007;0,5;1\n=1+1;;1\n")
    prediction = run_orion("predict", result_path, input_path, "--keep", "id", "--level", "0.8")
    table = pl.read_csv(prediction.stdout.encode())
    assert table["id"].to_list() == ["007", "'=1+1"]
    assert table["low"][0] < 1.12 < table["high"][0]
    assert "missing or has an unknown label in 1 row" in prediction.stderr

    overwrite = run_orion("predict", result_path, input_path, "--out", input_path)
    assert overwrite.returncode == 2
    assert input_path.read_text().startswith("id;age")
