"""Shift assessment within a discovery job."""

import polars as pl
import pytest

from orion_core import Result, Settings, discover
from orion_core.analysis.tasks.discover import run_discovery
from orion_core.messages.limits import SiteLimits
from orion_core.messages.shifts import WITHHELD_FIGURES, DeviationRequest
from orion_core.views.dispatch import render_result
from tests.core.samples import simulate_sites
from tests.shifts.cases import build_federation, collect_shifts, run_assessment, simulate_chain

FRAMES = simulate_chain(b={"level": 6}, c={"slope": 0})


@pytest.mark.parametrize("method", ["refined", "paper"])
def test_discover_separates_shifts_from_targets(method, tmp_path):
    result = discover(FRAMES, method=method, knowledge={"tiers": [["age"], ["dose"], ["sbp"]]})
    assert {name: (site.targets, site.shifts) for name, site in result.sites.items()} == {
        "a": ([], []),
        "b": ([], ["dose"]),
        "c": (["dose"], []),
        "d": ([], []),
    }
    assert [(c.cause, c.effect) for c in result.curves] == [("age", "dose"), ("dose", "sbp")]
    assert [edge.sign for edge in result.edges] == ["positive", "negative"]
    result.save(tmp_path / "result.json")
    assert Result.load(tmp_path / "result.json") == result


def test_assessment_ignores_row_column_and_site_order():
    shuffled = {
        site: frame.sample(fraction=1, shuffle=True, seed=1).select(frame.columns[::-1])
        for site, frame in reversed(FRAMES.items())
    }
    first, second = run_assessment(shuffled), run_assessment(FRAMES)
    assert (first.shifts, first.curves) == (second.shifts, second.curves)


def test_site_without_release_sums_has_shifts_but_no_own_curve():
    assessment = run_assessment(build_federation(FRAMES, {"b": SiteLimits(releases_sums=False)}))
    assert ("b", "dose", "level") in collect_shifts(assessment)
    assert all(curve.pooled and list(curve.sites) == ["a", "c", "d"] for curve in assessment.curves)


def test_discover_names_key_when_site_allows_no_regression():
    federation = build_federation(FRAMES, {"c": SiteLimits(releases_regression=False)})
    result = run_discovery(federation, Settings())
    [note] = [note for note in result.findings if note.kind == "no_regression"]
    assert "'c'" in note.message
    assert "release_regression" in note.remedy
    assert [edge.sign for edge in result.edges] == [None, None]
    assert [site.shifts for site in result.sites.values()] == [None] * 4


def test_assessment_continues_when_site_exhausts_quota(monkeypatch):
    federation = build_federation(simulate_chain(b={"level": 6}))
    send_requests = federation.send_requests

    def withhold_deviations(requests):
        is_deviation = isinstance(requests.get("a"), DeviationRequest)
        return send_requests(requests) | ({"a": WITHHELD_FIGURES} if is_deviation else {})

    monkeypatch.setattr(federation, "send_requests", withhold_deviations)
    assessment = run_assessment(federation)
    assert "a" not in assessment.shifts
    assert collect_shifts(assessment) == {("b", "dose", "level")}


def test_views_show_signs_strengths_and_curves():
    result = discover(FRAMES, knowledge={"roots": ["age"]})
    strength = result.edges[0].strength
    assert f"positive  difference {strength.estimate:.3g} (" in result.summary()
    assert result.edge_table()["strength_low"][0] == strength.low
    assert result.to_networkx().edges["age", "dose"]["strength_high"] == strength.high
    for extension in ("csv", "dot", "graphml", "dagitty", "svg", "html"):
        assert b"positive" in render_result(result, extension)
    pooled = result.curve_table().filter(pl.col("site").is_null(), pl.col("effect") == "dose")
    assert pooled["high"].to_list() == result.curves[0].high
    assert [axes.get_xlabel() for axes in result.plot_curves("dose").axes] == ["age"]


def test_discover_returns_curves_without_shifts_for_single_site():
    result = discover(simulate_chain("a"))
    assert result.sites["a"].shifts is None
    assert len(result.curves) == len(result.edges) == 2


def test_assessment_matches_column_names_across_letter_case():
    frames = simulate_chain(b={"level": 6})
    frames["b"] = frames["b"].rename({"dose": "Dose"})
    assert collect_shifts(run_assessment(frames)) == {("b", "dose", "level")}


@pytest.mark.parametrize(("changes", "is_kept"), [({"age": 95}, False), ({"slope": 0}, True)])
def test_removal_is_withdrawn_only_when_plateau_explains_it(changes, is_kept):
    assessment = run_assessment(simulate_chain(c=changes), removed_edges=[("c", "age", "dose")])
    assert bool(assessment.graph.scores[0, 1].removals) == is_kept


def test_removed_edge_into_binary_variable_is_oriented():
    def draw_columns(rng, site_index):
        x = rng.normal(size=1500)
        return {"x": x, "y": (x**2 - 1 + x) * (site_index > 0) + rng.normal(size=1500) > 0}

    result = discover(simulate_sites(draw_columns))
    assert [(e.variables, e.decided_by) for e in result.edges] == [(("x", "y"), ["intervention"])]
    assert [site.targets for site in result.sites.values()] == [["y"], [], []]


@pytest.mark.parametrize("keeps_parent", [False, True])
def test_discover_finds_chained_targets(keeps_parent):
    def draw_columns(rng, site_index):
        is_intact = site_index > 0
        a, b = rng.uniform(-2, 2, (2, 2000))
        x = a**2 * (is_intact or keeps_parent) + b * is_intact + rng.uniform(-1, 1, 2000)
        return {"a": a, "b": b, "x": x, "y": abs(x - 1) * is_intact + rng.uniform(-1, 1, 2000)}

    result = discover(simulate_sites(draw_columns))
    assert [site.targets for site in result.sites.values()] == [["x", "y"], [], []]
