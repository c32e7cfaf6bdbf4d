import subprocess
import sysconfig
from pathlib import Path

import pytest

from orion_core import Result
from tests.views.samples import make_causes_result, make_clinic_result


@pytest.fixture
def run_orion(tmp_path):
    make_clinic_result().save(tmp_path / "result.json")
    make_causes_result().save(tmp_path / "causes.json")
    program = Path(sysconfig.get_path("scripts"), "orion")
    return lambda *arguments: subprocess.run(
        [program, *arguments], cwd=tmp_path, capture_output=True, text=True
    )


def test_report_writes_next_to_result_and_escapes_title(run_orion, tmp_path):
    assert run_orion("report", "result.json", "--title", "<b>Stroke</b>").returncode == 0
    page = (tmp_path / "result.html").read_text(encoding="utf-8")
    assert "<h1>&lt;b&gt;Stroke&lt;/b&gt;</h1>" in page


def test_export_writes_to_stdout_without_out_option(run_orion):
    process = run_orion("export", "result.json", "--format", "dot", "--site", "south")
    assert process.stdout == make_clinic_result().to_dot("south")


def test_report_accepts_causes_result(run_orion, tmp_path):
    assert run_orion("report", "causes.json").returncode == 0
    page = (tmp_path / "causes.html").read_text(encoding="utf-8")
    assert "<h1>Direct causes of sbp</h1>" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report absent.json", "Cannot read absent.json"),
        ("report result.json --out result.json", "would destroy"),
        ("export result.json --format csv --out ./result.json", "would destroy"),
        ("export causes.json --format dot", "json, html, txt, csv"),
        ("export result.json", "Specify --out"),
    ],
)
def test_command_reports_invalid_input_and_preserves_result(
    run_orion, arguments, message, tmp_path
):
    process = run_orion(*arguments.split())
    assert (process.returncode, process.stdout) == (2, "")
    assert message in process.stderr
    assert "Traceback" not in process.stderr
    assert Result.load(tmp_path / "result.json") == make_clinic_result()
