"""The search for the direct causes of one outcome."""

from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest

from benchmarks.causal_gp.simulation import OUTCOME, simulate_sites
from orion_core import CausesSettings, InputError, discover, find_causes
from orion_core.analysis.tasks.causes.run import run_causes
from orion_core.messages.limits import SiteLimits, estimate_causes_fits
from orion_core.site.federation import LocalFederation
from orion_core.site.tables.reader import read_sites


def simulate_frames(draw_columns, site_count=3):
    return {
        f"s{site_index}": pl.DataFrame(draw_columns(np.random.default_rng(site_index), site_index))
        for site_index in range(site_count)
    }


def test_find_causes_excludes_effects(pressure):
    assert (pressure.causes, pressure.verdict) == (["age", "dose"], "stable")
    assert {"headache", "visits"} <= set(pressure.downstream)
    assert pressure.sets[0].weight > 0.95
    assert sum(cause_set.weight for cause_set in pressure.sets) == pytest.approx(1)
    assert all(cause_set.stability for cause_set in pressure.sets)


def test_find_causes_returns_empty_list_for_root(hospitals):
    result = find_causes("AGE", hospitals)
    assert (result.outcome, result.causes) == ("age", [])


def test_verdict_is_untested_for_single_site(make_hospital):
    result = find_causes("pressure", make_hospital(0, rows=300))
    assert (result.causes, result.verdict) == (["age", "dose"], "untested")
    assert "not tested" in result.message


def test_causes_are_reported_when_only_noise_differs(hospitals, make_hospital):
    result = find_causes("pressure", hospitals | {"south": make_hospital(2, noise=0.8)})
    assert (result.causes, result.verdict) == (["age", "dose"], "noise_differs")
    assert "as wide at south" in result.message
    assert result.model.cautions


def test_causes_are_withheld_when_latent_confounder_differs_by_site():
    def draw_columns(rng, site_index):
        age, latent, marker_noise, noise = rng.normal(size=(4, 800))
        latent *= 1 + site_index / 2
        marker = np.sin(2 * age) * 2 + latent + 0.3 * marker_noise
        return {"age": age, "marker": marker, "y": np.abs(latent) + latent + 0.3 * noise}

    result = find_causes(
        "y", simulate_frames(draw_columns), knowledge={"tiers": [["age"], ["marker"], ["y"]]}
    )
    assert (result.causes, result.verdict, result.confounded) == ([], "unstable", ["marker"])


def test_undetected_cause_is_reported_as_candidate():
    def draw_columns(rng, _):
        drug = np.arange(300) % 2
        # Event rates are exactly 16% and 8%, so that the test does not depend on sampling error.
        event = np.arange(300) // 2 < np.where(drug, 12, 24)
        unrelated = dict(zip("abcd", rng.normal(size=(4, 300)), strict=True))
        return {"drug": drug, "event": event, **unrelated}

    result = find_causes("event", simulate_frames(draw_columns))
    assert result.causes == []
    assert result.candidates[0].variable == "drug"
    assert result.smallest_detectable.measure == "odds_ratio"
    assert 2.2 < result.smallest_detectable.value < 6
    assert "too little power" in result.message
    assert "An uncorrected test supports drug" in result.message
    assert "weight" not in result.summary()


def test_neighbour_orientations_match_discover(hospitals):
    graph = discover(hospitals)
    edges = {(edge.cause, edge.effect): edge.decided_by for edge in graph.edges}
    weak = {frozenset((edge.cause, edge.effect)) for edge in graph.weak_edges}
    for outcome in ("pressure", "headache", "other"):
        for neighbour in find_causes(outcome, hospitals).neighbours:
            pair = (neighbour.variable, outcome)[:: 1 if neighbour.role == "cause" else -1]
            assert neighbour.decided_by == edges[pair] if pair in edges else frozenset(pair) in weak


def test_result_ignores_row_column_and_site_order(hospitals, pressure):
    shuffled = {
        name: table.select(reversed(table.columns)).sample(fraction=1, shuffle=True, seed=1)
        for name, table in reversed(hospitals.items())
    }
    shuffled_result = find_causes("pressure", shuffled)
    assert shuffled_result.model_dump(exclude={"seconds"}) == pressure.model_dump(
        exclude={"seconds"}
    )


def test_every_set_satisfies_knowledge(hospitals):
    knowledge = {"required": [["other", "pressure"]], "forbidden": [["dose", "pressure"]]}
    result = find_causes("pressure", hospitals, knowledge=knowledge)
    assert all("other" in s.causes and "dose" not in s.causes for s in result.sets)


def draw_linear_pair(rng, std):
    x = std * rng.standard_normal(300)
    return {"x": x, "y": x + rng.standard_normal(300)}


def test_linear_gaussian_pair_is_undecided_without_knowledge():
    sites = simulate_frames(lambda rng, _: draw_linear_pair(rng, 1))
    result = find_causes("y", sites)
    assert (result.verdict, result.undecided) == ("undecided", ["x"])
    assert "cannot tell" in result.message
    with_tiers = find_causes("y", sites, knowledge={"tiers": [["x"], ["y"]]})
    assert (with_tiers.causes, with_tiers.verdict) == (["x"], "stable")


def test_invariance_orients_linear_gaussian_pair():
    sites = simulate_frames(lambda rng, site_index: draw_linear_pair(rng, 0.4 * 2**site_index))
    forward, backward = find_causes("y", sites), find_causes("x", sites)
    assert (forward.causes, forward.verdict) == (["x"], "stable")
    assert [(n.role, n.decided) for n in backward.neighbours] == [("effect", True)]


def test_fit_count_stays_within_estimate_for_many_candidates():
    case, settings = (
        simulate_sites(4, 20, site_count=2, row_count=200),
        CausesSettings(outcome=OUTCOME),
    )
    with LocalFederation(read_sites(case.sources)) as federation:
        spy = Mock(wraps=federation, sites=federation.sites, round_count=0)
        result = run_causes(spy, settings)
    rounds = [call.args[0] for call in spy.fetch_totals.call_args_list]
    fit_count = sum(request.fit_count for requests in rounds for request in requests)
    assert result.causes == case.causes
    assert len(result.screened_out) >= 10
    assert 0 < fit_count < estimate_causes_fits(20, settings)


def test_invariance_test_tolerates_misspecification_of_ten_curves():
    case = simulate_sites(10, 11, row_count=250)
    knowledge = {"required": [[cause, OUTCOME] for cause in case.causes]}
    stability = find_causes(OUTCOME, case.sources, knowledge=knowledge).sets[0].stability
    assert stability.stable
    assert list(stability.spreads.values()) == pytest.approx([0.4] * 3, rel=0.25)


def test_search_respects_site_limits(hospitals):
    limits = SiteLimits(max_parents=2, releases_regression=False)
    with LocalFederation(read_sites(hospitals), limits) as federation:
        result = run_causes(federation, CausesSettings(outcome="pressure"))
    assert result.causes == ["age", "dose"]
    assert max(len(cause_set.causes) for cause_set in result.sets) == 2
    assert result.model is None
    assert {"no_model", "cause_limit"} <= {note.kind for note in result.findings}


def test_search_handles_categorical_causes_missing_values_and_outlier():
    def draw_columns(rng, site_index):
        ward, treated, x = rng.integers(3, size=300), rng.random(300) < 0.4, rng.normal(size=300)
        y = np.array([0, 1.5, -1])[ward] + treated + np.abs(x) + 0.5 * rng.normal(size=300)
        y[0] *= 1000 if site_index == 0 else 1
        x[rng.random(300) < 0.15 * site_index], y[rng.random(300) < 0.1] = np.nan, np.nan
        wards = np.array(["icu", "home", "day"])[ward]
        return {"ward": wards, "treated": treated, "x": x, "y": y, "z": rng.normal(size=300)}

    result = find_causes("y", simulate_frames(draw_columns))
    assert (result.causes, result.verdict) == (["treated", "ward", "x"], "stable")


def test_skewed_outcome_is_stable_on_log_scale_across_units(hospitals):
    sites = {
        name: table.select("age", "dose", lab=pl.col("pressure").exp() * unit)
        for (name, table), unit in zip(hospitals.items(), [1, 88.4, 1], strict=True)
    }
    result = find_causes("lab", sites)
    assert (result.causes, result.verdict, result.logarithmic) == (["age", "dose"], "stable", True)


def test_proxy_is_not_selected_when_site_lacks_cause(hospitals):
    sites = hospitals | {
        "east": hospitals["east"].drop("age"),
        "west": hospitals["north"].drop("pressure"),
    }
    result = find_causes("pressure", sites, variables=["age", "dose", "grip"])
    assert result.causes == ["age", "dose"]
    assert list(result.sets[0].stability.spreads) == ["north", "south"]
    assert [note.site for note in result.findings if note.kind == "no_outcome"] == ["west"]


def test_weak_cause_of_rare_event_is_found():
    def draw_columns(rng, _):
        treated = rng.random(2000) < 0.5
        event = rng.random(2000) < 0.02 * (1 + treated)
        return {"treated": treated, "event": event, "x": rng.standard_t(3, 2000)}

    result = find_causes(
        "event", simulate_frames(draw_columns, 10), knowledge={"roots": ["treated"]}
    )
    assert (result.causes, result.verdict) == (["treated"], "untested")


@pytest.mark.parametrize(
    ("outcome", "options", "message"),
    [
        ("presure", {}, "Did you mean 'pressure'"),
        ("pressure", {"significance": 2}, "significance"),
        ("pressure", {"knowledge": {"roots": ["weight"]}}, "weight"),
    ],
)
def test_find_causes_rejects_invalid_settings(hospitals, outcome, options, message):
    with pytest.raises(InputError, match=message):
        find_causes(outcome, hospitals, **options)


def test_find_causes_rejects_outcome_with_too_few_rows(make_hospital):
    with pytest.raises(InputError, match="The sites have under 20 rows"):
        find_causes("pressure", make_hospital(0, rows=15))
