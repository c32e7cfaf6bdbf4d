"""The tutorial's commands run as written, and print what it shows."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

from markdown_it import MarkdownIt

from orion_core import EffectResult, Result
from orion_core.simulation.exports import ODDS_RATIO

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_tutorial_commands_produce_documented_output(tmp_path):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    output = ""
    for block in MarkdownIt().parse(TUTORIAL.read_text(encoding="utf-8")):
        if block.type != "fence":
            continue
        if block.info == "sh":
            output = subprocess.check_output(
                ["sh", "-ec", block.content],
                cwd=tmp_path,
                env=os.environ | {"PATH": path},
                text=True,
            )
        elif block.info == "text":
            assert all(line in output for line in block.content.splitlines()), output
        else:
            (tmp_path / re.search('title="(.+)"', block.info)[1]).write_text(block.content)

    result = Result.load(tmp_path / "result.json")
    targets = {name: site.targets for name, site in result.sites.items()}
    assert targets == {"east": ["dose"], "north": [], "south": ["sbp"], "west": ["glucose"]}
    assert "Table 1" in (tmp_path / "effect.html").read_text(encoding="utf-8")
    odds_ratio = EffectResult.load(tmp_path / "catheter.json").estimates["odds_ratio"].pooled
    assert odds_ratio.low < ODDS_RATIO < odds_ratio.high
    assert "patient_id" not in result.variables
    assert "20 resamples" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "lost here" in (tmp_path / "south.svg").read_text(encoding="utf-8")
    assert '"egfr","dose"' in (tmp_path / "edges.csv").read_text(encoding="utf-8")
    assert '"egfr" -> "dose"' in (tmp_path / "graph.dagitty").read_text(encoding="utf-8")
