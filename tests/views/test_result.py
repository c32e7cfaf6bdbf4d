import json
import re
import subprocess
import sys

import pytest

from orion_core import InputError, Result, Settings, load_result
from orion_core.base.knowledge import Knowledge
from orion_core.results.base import Note
from orion_core.results.loading import parse_result
from orion_core.views.dispatch import describe_methods
from orion_core.views.effect_tables import format_numbers
from orion_core.views.knowledge import write_knowledge_file
from tests.released.stored import RELEASES, read_json
from tests.views.samples import (
    SPECIAL_NAMES,
    make_causes_result,
    make_clinic_result,
    make_edge,
    make_result,
    make_site_result,
    make_special_names_result,
)


def test_summary_lists_all_sections_in_order():
    assert make_clinic_result().summary().splitlines() == [
        "7 variables, 3 sites, 1,950 rows (refined method, 9 rounds, 0.25 s)",
        "Global DAG: 4 edges, 3 with a decided direction",
        "  no edges: sex",
        "",
        "Directed edges    gain (bits)       decided by  stability  same direction",
        "  age  -> sbp             412        knowledge       100%             95%",
        "  dose -> sbp           1,250  collider, sites       100%             95%",
        "  sbp  -> stroke           95            score       100%             95%",
        "  score: oriented by the score difference alone, without a further test",
        "",
        "Confounded pairs (a latent confounder explains them better than an edge)",
        "  age <-> stroke (61 bits)",
        "",
        "Sites",
        "  east     300 rows  the global DAG; 1 edge not assessable",
        "  north  1,200 rows  the global DAG without bmi -- glucose; 1 edge not assessable",
        "    absent here: bmi -- glucose",
        "  south    450 rows  the global DAG without dose -> sbp",
        "    target sbp (soft): lost dose (75 bits, stability 90%)",
        "    shift  dose (level): higher by 1.5 standard deviations",
        "",
        "Edges of undecided direction  gain (bits)  stability  same direction",
        "  bmi -- glucose                       60        80%             45%",
        "  The temporal order of two adjacent variables would orient their edge.",
        "  `orion check PATH --write-knowledge FILE` writes a template for --knowledge.",
        "",
        "Weak edges (significant, but too small to enter the DAG)",
        "  bmi -- stroke (14 bits)",
        "",
        "Not assessable",
        "  glucose: not measured at east",
        "  sex: constant at east",
        "  stroke: too few events at north",
        "  shifts not assessed at east",
        "",
        "Findings",
        "  north: 'patient' is an identifier and was excluded. No action is needed.",
    ]


def test_summary_groups_shifts_and_findings_unless_full():
    shift = make_clinic_result().sites["south"].shift_details[0]
    sites = {f"s{n}": make_site_result([], shifts=[shift]) for n in range(30)}
    notes = [
        Note(kind="rare", site=name, columns=["dose"], message=f"Rare at {name}.", remedy="")
        for name in sites
    ]
    notes.append(Note(kind="other", site=None, columns=[], message="Another kind.", remedy=""))
    result = make_result(["dose"], [], sites, findings=notes)
    short, full = result.summary(), result.summary(full=True)
    assert len(short.splitlines()) < 20
    for text in ["dose (level) at s0, s1", "29 more of this kind", "Another kind", "--full"]:
        assert text in short
    assert (full.count(shift.description), full.count("Rare at")) == (30, 30)


def test_summary_groups_many_edges_by_reason_with_knowledge_last():
    edges = [make_edge(f"x{n}", "y", gain=n, decided_by=["knowledge"]) for n in range(1, 22)]
    edges.append(make_edge("y", "z", decided_by=["shape"]))
    note = Note(kind="constant", site="s", columns=["z"], message="It is constant.", remedy="")
    sites = {"s": make_site_result(edges, too_rare=["z"])}
    result = make_result({"y", "z", *(e.cause for e in edges)}, edges, sites, findings=[note])
    short = result.summary()
    assert "by shape\n  y -> z\nDirected edges decided by knowledge\n  x21, x20, " in short
    assert "z: too few events at s" in short
    assert "constant" not in short
    assert result.summary(full=True).count("-> y") == 21


def test_summary_suggests_variables_that_orient_most_edges():
    pairs = ["ab", "ac", "ad", "ef", "eg", "hi", "jk"]
    edges = [make_edge(*pair, decided=False) for pair in pairs]
    result = make_result("abcdefghijk", edges, settings=Settings(knowledge={"tiers": [["h", "i"]]}))
    text = " ".join(result.summary().split())
    assert "order of a (3) and e (2) relative to their neighbours would orient 5 of" in text
    assert "1 edge is within a tier" in text


def test_knowledge_template_encodes_only_given_knowledge(tmp_path):
    path, names = tmp_path / "knowledge.yaml", [*SPECIAL_NAMES, "NO", "1.0", "a, b", "#", "x" * 200]
    write_knowledge_file(path, names, Knowledge())
    assert Knowledge.load(path) == Knowledge()

    copied = re.findall("^#   (.*)", text := path.read_text(encoding="utf-8"), re.MULTILINE)
    path.write_text(text.replace("tiers:", f"tiers:\n  - [{', '.join(copied)}]"), encoding="utf-8")
    assert Knowledge.load(path).tiers == (tuple(names),)
    with pytest.raises(InputError, match="exists already"):
        write_knowledge_file(path, names, Knowledge())

    knowledge = Knowledge(tiers=[names[:2], names[2:4]], roots=names, forbidden=[names[5:7]])
    write_knowledge_file(tmp_path / "filled.yaml", names, knowledge)
    assert Knowledge.load(tmp_path / "filled.yaml") == knowledge


def test_summary_lists_present_edges_when_most_are_missing():
    edges = [make_edge("a", "b"), make_edge("a", "c"), make_edge("b", "c")]
    sites = {
        "x": make_site_result(edges),
        "y": make_site_result(edges[:1]),
        "z": make_site_result([]),
    }
    summary = make_result("abc", edges, sites).summary()
    assert "y  500 rows  only a -> b" in summary
    assert "z  500 rows  no edges" in summary


def test_summary_escapes_control_characters_only():
    assert all(name in make_special_names_result().summary() for name in SPECIAL_NAMES)
    summary = make_special_names_result(["red\x1b[31m", "two\nlines", "nul\0"]).summary()
    assert summary.replace("\n", "").isprintable()
    assert "two\\nlines" in summary


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        (None, "present present present present present"),
        ("east", "present unassessed present present present"),
        ("north", "present absent present unassessed unassessed"),
        ("south", "present present removed present present"),
    ],
)
def test_get_edge_states_classifies_edges_and_confounded_pairs(site, expected):
    assert list(make_clinic_result().get_edge_states(site).values()) == expected.split()


def test_to_networkx_includes_all_variables_and_evidence():
    graph = make_clinic_result().to_networkx()
    assert list(graph) == [*make_clinic_result().variables, "age ↔ stroke"]
    assert set(graph["age ↔ stroke"]) == {"age", "stroke"}
    assert graph.edges["glucose", "bmi"]["decided"] is False
    best = make_clinic_result().to_networkx(best_guess=True)
    assert list(best.edges) == [(edge.cause, edge.effect) for edge in make_clinic_result().edges]
    assert (
        make_clinic_result().to_networkx("north").has_edge("sbp", "stroke")
    )  # unassessed, not absent
    assert graph.edges["dose", "sbp"]["gain_bits"] == 1250
    assert graph.edges["bmi", "glucose"]["decided"] is False
    assert set(graph.edges) - set(make_clinic_result().to_networkx("south").edges) == {
        ("dose", "sbp")
    }
    with pytest.raises(InputError, match="east, north, south"):
        make_clinic_result().to_networkx("west")


@pytest.mark.parametrize(
    "result", [make_clinic_result(), make_special_names_result(), make_causes_result()]
)
def test_save_and_load_round_trip(result, tmp_path):
    result.save(tmp_path / "result.json")
    assert type(result).load(tmp_path / "result.json") == result
    assert load_result(tmp_path / "result.json") == result
    stored = json.loads(result.to_json())
    assert stored["kind"] == result.kind
    assert not {"retired_fields", "legacy_methods"} & stored.keys()


def test_load_rejects_result_of_other_kind(tmp_path):
    make_causes_result().save(tmp_path / "causes.json")
    with pytest.raises(InputError, match=r"kind 'causes'.*CausesResult\.load"):
        Result.load(tmp_path / "causes.json")


def parse_without_kind(result, **changes):
    """Return `result` as it loads from a release that stored no `kind`."""
    return parse_result(json.dumps(result.model_dump(exclude={"kind"}) | changes))


def test_upgrade_keeps_methods_of_first_release_after_saving_again():
    original = make_result("ab", [make_edge("a", "b", decided_by=[])])
    result = parse_without_kind(original, settings={"stability": 20, "row_charge": 0.003})
    assert result.retired_fields == {"settings.row_charge": 0.003}
    assert result.edges[0].decided_by == ["score"]
    assert parse_result(result.to_json()) == result
    methods = " ".join(describe_methods(result))
    for text in ["0.003 bits per row", "drawn without replacement", "scored nearly as well"]:
        assert text in methods
    assert "contingency table" not in methods


def test_upgrade_only_adds_kind_to_result_of_second_release():
    result = make_clinic_result()
    settings = result.settings.model_dump() | {"row_charge": None}
    assert parse_without_kind(result, settings=settings) == result
    assert "parametric bootstrap" in describe_methods(result)[0]


def test_upgrade_moves_neighbour_fields_to_retired_fields():
    neighbour = {"variable": "age", "role": "cause", "decided": True, "direction_bits": None}
    neighbour |= {"graph_bits": 0.0, "likelihood_bits": None}
    result = parse_without_kind(make_causes_result(), neighbours=[neighbour])
    assert (result.kind, result.retired_fields) == ("causes", {"neighbours.0.graph_bits": 0.0})
    assert result.neighbours[0].decided_by == ["knowledge"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "Invalid JSON"),
        ("age,sbp\n1,2\n", "Invalid JSON"),
        ('{"causes": []}', "not an ORION result.*Field required"),
        ("[]", "not an ORION result"),
        ('{"edges": [1], "neighbours": 2, "settings": 3}', "not an ORION result"),
        ('{"kind": "other"}', "kind 'other' is unknown.*Upgrade"),
        ('{"format": 2}', "format 2.*Upgrade"),
        (
            json.dumps(make_clinic_result().model_dump() | {"variables": ["age"]}),
            "an edge names 'bmi'",
        ),
    ],
    ids=[
        "empty",
        "table",
        "other-json",
        "list",
        "malformed",
        "unknown-kind",
        "later-format",
        "edited",
    ],
)
def test_load_reports_cause_for_invalid_file(content, message, tmp_path):
    (tmp_path / "other.json").write_text(content)
    with pytest.raises(InputError, match=message):
        Result.load(tmp_path / "other.json")


def save_edited_result(directory, filename, path, value):
    """Save a result of release 0.2.0 with `value` at the key sequence `path`."""
    parent = stored = read_json(RELEASES["0.2.0"] / filename)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    (directory / filename).write_text(json.dumps(stored))
    return directory / filename


@pytest.mark.parametrize(
    ("filename", "path", "value", "message"),
    [
        ("result.json", ["edges", 0], make_edge("age", "age").model_dump(), "contains the cycle"),
        ("result.json", ["sites", "north", "not_measured"], ["x"], "unknown variable 'x'"),
        ("result.json", ["sites", "north", "shifts"], ["x"], "unknown variable 'x'"),
        ("result.json", ["confounded"], [{"variables": ["age"] * 2, "evidence_bits": 1}], "twice"),
        ("result.json", ["settings", "row_charge"], "high", "row_charge.*valid number"),
        ("causes.json", ["sets"], [], "sets.*at least 1"),
        ("effect.json", ["sites"], {}, "sites.*at least 1"),
        ("effect.json", ["arms"], ["a", "b"], "one entry for each of `arms`"),
        ("effect.json", ["sites", "north", "arm_events"], [1, 2], "site 'north'"),
    ],
)
def test_load_rejects_inconsistent_result(filename, path, value, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_result(save_edited_result(tmp_path, filename, path, value))


def test_summary_marks_mean_without_sd_as_withheld(tmp_path):
    path = ["sites", "north", "table_one", 0, "arms", 0, "sd"]
    result = load_result(save_edited_result(tmp_path, "effect.json", path, None))
    assert re.search(r"mean \(SD\) +withheld", result.summary(full=True))


def test_format_numbers_accepts_zero_ratio():
    assert format_numbers(0.0, 1.25, is_ratio=True) == ["0", "1.25"]


def test_load_and_save_name_missing_path(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent"):
        Result.load(tmp_path / "absent.json")
    with pytest.raises(InputError, match=r"Cannot write .*absent"):
        make_clinic_result().save(tmp_path / "absent" / "result.json")


def test_result_import_loads_no_rendering_library():
    code = "import sys; from orion_core import Result; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "networkx", "jinja2"} & set(loaded)
