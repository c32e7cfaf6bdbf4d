"""An event and its follow-up time are analysed as one censored variable."""

import polars as pl
import pytest

from benchmarks.effects.censoring import FOLLOW_UP, simulate_censoring
from orion_core import InputError, discover, estimate_effect, find_causes
from orion_core.simulation.therapy import simulate_therapy

TABLES = {site: table[:600] for site, table in simulate_therapy().items()}
DECLARATIONS = {"follow_up": {"relapse": "days"}}


def test_discover_finds_parents_of_censored_variables_with_unequal_follow_up():
    tables, true_edges = simulate_censoring(0, varies_by_site=True)
    tables = {site: table[:500] for site, table in tables.items()}
    result = discover(tables, declarations={"follow_up": FOLLOW_UP})
    assert not set(FOLLOW_UP.values()) & set(result.variables)
    edges = {(edge.cause, edge.effect) for edge in result.edges}
    assert {edge for edge in edges if FOLLOW_UP.keys() & edge} == true_edges
    assert not any({*FOLLOW_UP} & {*site.targets, *site.shifts} for site in result.sites.values())


def test_censored_child_is_not_target_when_intervened_parent_barely_varies():
    tables, true_edges = simulate_censoring(7, varies_by_site=False)
    assert ("v002", "death") in true_edges
    assert tables["site01"]["v002"].std() < tables["site00"]["v002"].std() / 4
    result = discover(tables, declarations={"follow_up": FOLLOW_UP}, exclude=["relapse"])
    site = result.sites["site01"]
    assert site.targets == ["v002"]
    assert ("v002", "death") in site.edges


def test_find_causes_omits_model_and_invariance_test_for_censored_outcome():
    result = find_causes("relapse", TABLES, declarations=DECLARATIONS, variables=["nodes", "age"])
    assert (result.causes, result.model, result.sets[0].stability) == (["nodes"], None, None)


def test_declared_and_named_follow_up_give_same_hazard_ratio():
    declared = estimate_effect(
        "therapy", "relapse", TABLES, adjust="nodes", declarations=DECLARATIONS
    )
    named = estimate_effect("therapy", "relapse", TABLES, adjust="nodes", time="days")
    ratios = [result.estimates["hazard_ratio"].pooled.estimate for result in (declared, named)]
    assert ratios[0] == pytest.approx(ratios[1], rel=1e-4)


def test_undeclared_follow_up_is_reported():
    for result in (discover(TABLES), estimate_effect("therapy", "relapse", TABLES, adjust="nodes")):
        pairs = [note.columns for note in result.findings if note.kind == "likely_follow_up"]
        assert pairs == [["relapse", "days"]] * 2
    assert {note.kind: note.options for note in result.cautions}["follow_up_ignored"] == ["time"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"days": pl.col("days") - 50}, "negative"), ({"relapse": pl.col("nodes") % 3}, "0 and 1")],
)
def test_invalid_follow_up_pair_is_rejected(columns, message):
    with pytest.raises(InputError, match=message):
        discover({"trial": TABLES["trial"].with_columns(**columns)}, declarations=DECLARATIONS)
