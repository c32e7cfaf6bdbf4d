import html

import pytest

from orion_core import InputError
from orion_core.results.base import Note
from orion_core.views.dispatch import list_formats, render_result
from tests.views.samples import SPECIAL_NAMES, make_causes_result, read_csv_rows


def test_summary_lists_all_sections_and_appends_options():
    assert make_causes_result().summary().splitlines() == [
        "The direction between bmi and sbp is undecided.",
        "(2 sites, 1,650 rows, 9 rounds, 0.25 s)",
        "",
        "Neighbours of sbp  decided by",
        "  age -> sbp         collider",
        "  bmi -- sbp        undecided",
        "  sbp -> stroke      collider",
        "",
        "Best of 2 sets  weight  gain (bits)          stability",
        "  age, bmi       0.900          400  stable, p = 0.400",
        "  (no causes)    0.100            0         not tested",
        "",
        "Other variables",
        "  confounded with the outcome  stress",
        "  associated (uncorrected p)   salt (p = 0.020)",
        "  screened out                 height",
        "",
        "Findings",
        "  north: age looks like a follow-up time. Exclude it. Use --exclude.",
    ]


def test_summary_escapes_control_characters():
    result = make_causes_result("y\x1b[31m", [f"x{index}\x1b[2J\n" for index in range(6)])
    assert result.summary(full=True).replace("\n", "").isprintable()


def test_report_has_all_sections_and_escapes_names():
    result = make_causes_result(SPECIAL_NAMES[4], SPECIAL_NAMES[5:11])
    page = render_result(result, "html").decode()
    for heading in ["Verdict", "Neighbours of", "Best of 2 sets", "Findings", "Methods"]:
        assert f"<h2>{heading}" in page
    assert all(name in html.unescape(page) for name in SPECIAL_NAMES[4:11])
    assert not any(text in page for text in ["<script", "<img", "http:", "https:"])


def test_report_renders_backticks_as_escaped_code():
    hint = "Declare `types: {<b>: numeric}`."
    note = Note(kind="identifier", site=None, columns=[], message="'<i>`a`' is an ID.", remedy=hint)
    changes = {"findings": [note], "message": "Run `orion effect`."}
    page = render_result(make_causes_result().model_copy(update=changes), "html").decode()
    assert page.startswith("<!doctype html>")
    assert "Run <code>orion effect</code>." in page
    assert "&lt;i&gt;`a`&#39; is an ID. Declare <code>types: {&lt;b&gt;: numeric}</code>." in page


def test_csv_has_one_row_per_variable_with_its_role():
    rows = read_csv_rows(make_causes_result())
    assert [(row["variable"], row["role"], row["in_causes"]) for row in rows] == [
        ("sbp", "outcome", "false"),
        ("age", "cause", "true"),
        ("bmi", "undecided", "true"),
        ("stroke", "effect", "false"),
        ("salt", "candidate", "false"),
        ("stress", "confounded", "false"),
        ("height", "screened_out", "false"),
    ]
    assert (rows[1]["decided_by"], rows[4]["p_value"]) == ("collider", "0.02")
    assert {row["verdict"] for row in rows} == {"undecided"}


def test_csv_escapes_formula_prefixes():
    rows = read_csv_rows(make_causes_result("=y", [f"+x{index}" for index in range(6)]))
    assert all(row["variable"].startswith("'") for row in rows)


def test_export_supports_result_without_neighbours(tmp_path):
    fields = ["causes", "neighbours", "candidates", "confounded", "downstream", "screened_out"]
    result = make_causes_result().model_copy(update={field: [] for field in fields})
    for format in list_formats(result):
        result.export(tmp_path / f"causes{format.suffix}")
        assert "sbp" in (tmp_path / f"causes{format.suffix}").read_text(encoding="utf-8")


def test_export_lists_supported_formats_for_unsupported_format(tmp_path):
    with pytest.raises(InputError, match=r"'svg'.*'causes'.*: json, html, txt, csv\."):
        make_causes_result().export(tmp_path / "causes.svg")
