import re

import networkx as nx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from orion_core import InputError
from orion_core.base.text import escape_controls
from orion_core.views.dispatch import Format, render_result
from tests.views.samples import (
    SPECIAL_NAMES,
    make_clinic_result,
    make_result,
    make_special_names_result,
    read_csv_rows,
)

NAME_LISTS = st.lists(
    st.text(min_size=1, max_size=8), min_size=2, max_size=4, unique_by=escape_controls
)


def parse_dagitty_names(model):
    """Return the quoted names, unescaped according to DAGitty's grammar."""
    quoted = re.findall(r'"((?:\\"|\\\n|[^"\n])*+)"', model)
    return {re.sub(r'\\(")|\\\n', r"\1", name) for name in quoted}


def test_edge_table_lists_evidence_and_site_states():
    table = make_clinic_result().edge_table()
    assert table["lost_at"].to_list() == [[], [], ["south"], [], []]
    assert table["absent_at"].to_list() == [[], ["north"], [], [], []]
    assert table["gain_bits"].to_list() == [412.5, 60, 1250, 95, None]
    assert [row["lost_at"] for row in read_csv_rows(make_clinic_result())] == [
        "",
        "",
        "south",
        "",
        "",
    ]
    assert [row["link"] for row in read_csv_rows(make_clinic_result())] == ["→", "—", "→", "→", "↔"]
    assert read_csv_rows(make_clinic_result())[2]["decided_by"] == "collider | sites"


def test_csv_escapes_formula_prefixes():
    rows = read_csv_rows(make_special_names_result(["=1+1", "+x", "-x", "@x", " =x", "é, a-b"]))
    assert {row["cause"] for row in rows} == {"'=1+1", "'+x", "'-x", "'@x", "' =x"}
    assert {row["lost_at"] for row in rows} == {"'+x", "'-x", "'@x", "' =x", "é, a-b"}


def test_csv_preserves_other_names():
    names = {
        row[end]
        for row in read_csv_rows(make_special_names_result())
        for end in ("cause", "effect")
    }
    assert names ^ set(SPECIAL_NAMES) == {"=SUM(A1:A9)", "'=SUM(A1:A9)"}


@pytest.mark.parametrize("result", [make_clinic_result(), make_special_names_result()])
def test_graphml_round_trips(result):
    graph = nx.parse_graphml(render_result(result, "graphml"))
    assert dict(graph.nodes) == dict(result.to_networkx().nodes)
    assert dict(graph.edges) == dict(result.to_networkx().edges)
    assert not re.search(b">(True|False)<", render_result(result, "graphml"))


@example([*SPECIAL_NAMES, "ends\\", 'a\\"b'])
@given(NAME_LISTS)
def test_graphml_and_dagitty_preserve_arbitrary_names(names):
    result, expected = make_special_names_result(names), set(map(escape_controls, names))
    assert set(nx.parse_graphml(render_result(result, "graphml"))) == expected
    renamed = {"_constructor", "___proto__"}
    assert parse_dagitty_names(result.to_dagitty()) - renamed == expected


@pytest.mark.parametrize("format", Format)
def test_export_infers_format_from_suffix_for_empty_graph(format, tmp_path):
    result = make_result(["a", "b"], [])
    path = tmp_path / f"graph{format.suffix.upper()}"
    result.export(path)
    assert path.read_bytes() == render_result(result, format) != b""


def test_export_preserves_existing_file_on_error(tmp_path):
    path = tmp_path / "graph.docx"
    path.write_text("original")
    with pytest.raises(InputError, match=r"'docx'.*svg, png"):
        make_clinic_result().export(path)
    with pytest.raises(InputError, match="site='south' is not supported"):
        make_clinic_result().export(path, format="html", site="south")
    with pytest.raises(InputError, match="No site is named 'west'"):
        make_clinic_result().export(path, format="svg", site="west")
    assert path.read_text() == "original"
