"""Loading of knowledge and declarations, and the constraints that result from them."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from orion_core.analysis.codebook.summaries import SiteSummaries
from orion_core.analysis.constraints import Constraints
from orion_core.analysis.study import Study
from orion_core.base.declarations import Declarations
from orion_core.base.errors import InputError
from orion_core.base.knowledge import Knowledge
from orion_core.messages.describe import ColumnKind
from orion_core.site.tables.reader import read_sites
from tests.tables.samples import (
    build_study,
    get_column,
    get_findings,
    make_ward_frame,
    with_noise_columns,
)

FRAME = make_ward_frame().select("age", "sex", "sbp", "cost", id=pl.int_range(120))
STUDY = Study(
    SiteSummaries(
        {"north": replace(build_study({"north": FRAME}).descriptions["north"], max_parents=2)}
    )
)


def get_masked_edges(mask):
    return {
        (STUDY.variables[cause], STUDY.variables[effect]) for cause, effect in np.argwhere(mask)
    }


def get_forbidden_edges(**knowledge):
    allowed = Constraints.from_knowledge(Knowledge(**knowledge), STUDY).allowed
    assert not allowed.diagonal().any()
    return get_masked_edges(~allowed & ~np.eye(len(allowed), dtype=bool))


def test_constraints_forbid_exactly_edges_that_knowledge_excludes():
    assert get_forbidden_edges() == set()
    assert get_forbidden_edges(roots=["AGE"]) == {("sex", "age"), ("sbp", "age"), ("cost", "age")}
    assert get_forbidden_edges(forbidden=[["sbp", "cost"]]) == {("sbp", "cost")}
    assert get_forbidden_edges(tiers=[["age", "sex"], ["sbp"]]) == {("sbp", "age"), ("sbp", "sex")}


def test_required_edges_forbid_edges_that_close_cycle():
    chain = [("age", "sbp"), ("sbp", "cost")]
    constraints = Constraints.from_knowledge(Knowledge(required=chain), STUDY)
    assert get_masked_edges(constraints.required) == set(chain)
    assert get_forbidden_edges(required=chain) == {("sbp", "age"), ("cost", "sbp"), ("cost", "age")}


def test_knowledge_may_name_omitted_column():
    assert (
        get_forbidden_edges(roots=["id"], tiers=[["id"], ["age"]], forbidden=[["id", "age"]])
        == set()
    )


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        ({"roots": ["agee"]}, "Did you mean 'age'"),
        ({"tiers": [["age"], ["weight"]]}, "No site offers a column 'weight'"),
        ({"forbidden": [["id", "weight"]]}, "No site offers a column 'weight'"),
        ({"required": [["id", "age"]]}, "looks like an identifier"),
        ({"tiers": [["age"], ["Age"]]}, "tiers 1 and 2"),
        ({"required": [["age", "sbp"]], "forbidden": [["age", "sbp"]]}, "also forbidden"),
        ({"required": [["sbp", "age"]], "roots": ["age"]}, "'age' is a root"),
        (
            {"required": [["sbp", "cost"], ["cost", "age"]], "tiers": [["age"], ["sbp"]]},
            "'age' is in an earlier tier",
        ),
        ({"required": [["age", "age"]]}, "cycle"),
        ({"required": [["age", "sbp"], ["sbp", "cost"], ["cost", "age"]]}, "cycle"),
        ({"required": [[name, "cost"] for name in ("age", "sex", "sbp")]}, "fits at most 2"),
    ],
)
def test_constraints_reject_unknown_names_and_contradictions(knowledge, message):
    with pytest.raises(InputError, match=message):
        Constraints.from_knowledge(Knowledge(**knowledge), STUDY)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("k.yaml", "\ufeffroots: [NO, 2020]\nrequired:\n  - [a, b]\nforbidden:\n"),
        ("k.json", '{\n\t"roots": ["NO", "2020"], "required": [["a", "b"]], "tiers": null}'),
    ],
)
def test_knowledge_file_names_are_parsed_as_strings(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert Knowledge.load(tmp_path / name) == Knowledge(roots=["NO", "2020"], required=[["a", "b"]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("root: [age]", "Did you mean 'roots'"),
        ("roots: [age]\nroots: [sex]", "'roots' is given twice"),
        ("required: [age, sbp]", "pair of names"),
        ("tiers: [age, sbp]", "tiers > entry 1.*list"),
        ("roots: [age", "cannot be read"),
        ("- age", "must be a mapping"),
        (None, "cannot be opened"),
    ],
)
def test_invalid_knowledge_file_raises_input_error(tmp_path, text, message):
    if text:
        (tmp_path / "k.yaml").write_text(text)
    with pytest.raises(InputError, match=f"knowledge file .*k.yaml.*{message}"):
        Knowledge.load(tmp_path / "k.yaml")


def test_site_declarations_override_global_declarations(tmp_path):
    (tmp_path / "d.yaml").write_text(
        """
        types: {pain: category, serial: numeric}
        missing: {chol: 0, "*": [refused]}
        sites:
          south:
            rename: {Schmerz: pain}
            types: {pain: ordinal}
            missing: {chol: [0, 1]}
        """
    )
    north = with_noise_columns(pain=[1, 2, 3] * 10, chol=["0", "1", "refused", "5", "6"] * 6)
    sources = {"north": north.with_row_index("serial"), "south": north.rename({"pain": "SCHMERZ"})}
    tables = read_sites(sources, declarations=Declarations.load(tmp_path / "d.yaml"))
    assert [get_column(table, "pain").kind for table in tables.values()] == [
        ColumnKind.CATEGORICAL,
        ColumnKind.ORDINAL,
    ]
    assert [get_column(table, "chol").observed_count for table in tables.values()] == [18, 12]
    assert get_column(tables["north"], "serial").kind is ColumnKind.NUMERIC
    assert get_findings(tables["north"]) == get_findings(tables["south"]) == set()


@pytest.mark.parametrize(
    ("declarations", "message"),
    [
        ({"missing": {"spb": 0}}, "No site has a column 'spb'.*Did you mean 'sbp'"),
        ({"sites": {"nort": {}}}, "Did you mean 'north'"),
        ({"sites": {"north": {"types": {"chol": "numeric"}}}}, "Site 'north' has no column 'chol'"),
        ({"rename": {"sbp": "age"}}, "duplicate column name"),
        ({"types": {"age": "number"}}, "types > age.*'numeric'"),
    ],
)
def test_read_sites_rejects_ineffective_or_conflicting_declarations(declarations, message):
    with pytest.raises(InputError, match=message):
        read_sites({"north": FRAME}, declarations=declarations)
