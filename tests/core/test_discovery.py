"""Graph recovery by both methods on tables with a known graph."""

import json

import numpy as np
import pytest

from benchmarks.cases.simulation import SIMULATED_FAMILIES, simulate_case
from orion_core import InputError, discover
from orion_core.simulation.hospitals import simulate_hospitals
from tests.core.samples import (
    EDGES,
    METHODS,
    assert_result_invariants,
    compute_shd,
    draw_binary,
    draw_random_graph,
    get_edges,
    get_skeleton,
    get_targets,
    simulate_network,
    simulate_sites,
)

REMOVED_EDGES = [[], [("a", "c"), ("b", "c")], [("d", "e")], []]


@pytest.fixture(scope="module")
def tables():
    return simulate_sites(
        lambda rng, site_index: simulate_network(rng, 800, removed_edges=REMOVED_EDGES[site_index]),
        len(REMOVED_EDGES),
    )


@pytest.fixture(scope="module", params=METHODS)
def result(tables, request):
    return discover(tables, method=request.param)


def test_global_graph_is_union_of_site_graphs(result):
    assert_result_invariants(result)
    assert get_edges(result) == EDGES
    for site, removed in zip(result.sites.values(), REMOVED_EDGES, strict=True):
        assert set(site.edges) == EDGES.difference(removed)


def test_interventions_report_kind_and_removed_parents(result):
    assert get_targets(result) == {"s1": ["c"], "s2": ["e"]}
    (hard,), (soft,) = result.sites["s1"].interventions, result.sites["s2"].interventions
    assert (hard.kind, hard.lost_parents) == ("hard", ["a", "b"])
    assert (soft.kind, soft.lost_parents) == ("soft", ["d"])
    assert min(hard.evidence_bits, soft.evidence_bits) > 25


def test_nonlinear_edges_are_oriented(result):
    for edge in result.edges:
        assert edge.decided
        assert not edge.directed_by_knowledge
        assert min(edge.gain_bits, edge.direction_bits) > 30


def test_result_json_has_documented_fields_in_name_order(result):
    document = json.loads(result.model_dump_json())
    assert document["format"] == 1
    assert document["variables"] == list("abcdef")
    assert [(edge["cause"], edge["effect"]) for edge in document["edges"]] == sorted(EDGES)
    assert list(document["sites"]) == ["s0", "s1", "s2", "s3"]
    assert document["sites"]["s0"]["rows"] == 800
    assert document["sites"]["s0"]["edges"] == sorted(map(list, EDGES))
    assert document["rounds"] > 1
    assert document["seconds"] > 0


@pytest.mark.parametrize("seed", range(2))
def test_discover_recovers_simulated_hospitals(seed):
    hospitals = simulate_hospitals(seed=seed)
    result = discover(hospitals.tables)
    assert result.settings.method == "refined"
    assert get_edges(result) == set(hospitals.edges)
    assert get_targets(result) == {
        site: targets for site, targets in hospitals.targets.items() if targets
    }


@pytest.mark.parametrize("method", METHODS)
def test_discover_recovers_graph_from_single_site(method):
    result = discover(simulate_sites(lambda rng, _: simulate_network(rng, 2000), 1), method=method)
    assert get_edges(result) == set(result.sites["s0"].edges) == EDGES
    assert get_targets(result) == {}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("site_count", "row_count"), [(5, 1000), (50, 100)])
def test_discover_finds_nothing_when_columns_are_independent(method, site_count, row_count):
    def draw_columns(rng, _):
        return {f"v{index}": rng.standard_t(3, row_count) + rng.normal(0, 2) for index in range(6)}

    result = discover(simulate_sites(draw_columns, site_count), method=method)
    assert (result.edges, result.weak_edges, get_targets(result)) == ([], [], {})


def simulate_linear_pair(site_count, row_count, slope, noise=np.random.Generator.standard_normal):
    def draw_columns(rng, _):
        x = noise(rng, row_count)
        return {"x": x, "y": slope * x + noise(rng, row_count)}

    return simulate_sites(draw_columns, site_count)


@pytest.mark.parametrize("slope", [0.5, 3])
@pytest.mark.parametrize(
    ("site_count", "row_count"), [(1, 500), (5, 1000), (30, 200), (2, 100_000)]
)
def test_linear_gaussian_edge_is_found_but_unoriented(site_count, row_count, slope):
    result = discover(simulate_linear_pair(site_count, row_count, slope))
    (edge,) = result.edges
    assert not edge.decided
    assert edge.gain_bits == pytest.approx(
        site_count * row_count / 2 * np.log2(1 + slope**2), rel=0.35
    )
    assert "undecided" in result.summary().lower()


def test_paper_method_omits_linear_gaussian_edge():
    assert discover(simulate_linear_pair(1, 1000, 1), method="paper").edges == []


@pytest.mark.parametrize("noise", [np.random.Generator.random, np.random.Generator.laplace])
def test_linear_edge_is_oriented_when_noise_is_non_gaussian(noise):
    (edge,) = discover(
        simulate_linear_pair(3, 1500, 1, lambda rng, size: noise(rng, size=size))
    ).edges
    assert (edge.cause, edge.decided) == ("x", True)


def test_discover_finds_parents_with_pure_interaction():
    def draw_columns(rng, _):
        a, b, unrelated, noise = rng.standard_normal((4, 600))
        return {"a": a, "b": b, "unrelated": unrelated, "y": a * b + 0.5 * noise}

    assert get_edges(discover(simulate_sites(draw_columns))) == {("a", "y"), ("b", "y")}


def test_edge_is_not_removed_when_site_is_too_small():
    def draw_columns(rng, site_index):
        x, noise = rng.standard_normal((2, 30 if site_index else 3000))
        return {"x": x, "y": 0.4 * np.abs(x) + noise}

    result = discover(simulate_sites(draw_columns, 6))
    assert (len(result.edges), get_targets(result)) == (1, {})


def test_discover_recovers_graph_when_rows_exceed_sample():
    result = discover(
        simulate_sites(
            lambda rng, site_index: simulate_network(
                rng, 40_000, removed_edges=REMOVED_EDGES[site_index]
            )
        )
    )
    assert get_edges(result) == EDGES
    assert get_targets(result) == {"s1": ["c"], "s2": ["e"]}


def test_discover_detects_treatment_that_doubles_rare_event():
    def draw_columns(rng, _):
        treated = rng.random(2000) < 0.5
        event = draw_binary(rng, np.where(treated, -3.178, -3.892))  # 4% and 2%
        return {"age": rng.normal(60, 10, 2000), "event": event, "treated": treated}

    knowledge = {"roots": ["treated"]}
    results = [
        discover(simulate_sites(draw_columns, 10, seed), knowledge=knowledge) for seed in range(10)
    ]
    assert sum(get_edges(result) == {("treated", "event")} for result in results) >= 9
    assert not any(map(get_targets, results))


def test_small_linear_effect_is_edge_when_rows_are_many():
    result = discover(simulate_linear_pair(4, 8000, 0.05))
    assert result.weak_edges == []
    assert get_skeleton(get_edges(result)) == get_skeleton([("x", "y")])


@pytest.mark.parametrize(
    ("variable_count", "site_count", "max_rounds", "max_errors"), [(10, 3, 19, 1), (100, 1, 36, 25)]
)
def test_search_stays_within_round_trip_limit(variable_count, site_count, max_rounds, max_errors):
    graph, progress = draw_random_graph(0, variable_count), []
    tables = simulate_sites(lambda rng, _: simulate_network(rng, 400, graph), site_count)
    result = discover(tables, on_progress=progress.append)
    true_edges = {(cause, effect) for effect, causes in graph.items() for cause in causes}
    assert result.rounds <= max_rounds
    # The round trip of a support has no report of its own.
    reported = [report.rounds for report in progress]
    assert reported == sorted(set(reported).intersection(range(result.rounds)))
    assert len(reported) >= result.rounds - 3
    assert compute_shd(get_edges(result), true_edges) <= max_errors


def test_discover_uses_only_selected_variables(tables):
    result = discover(tables, variables=["f", "A"])
    assert (result.variables, get_edges(result)) == (["a", "f"], {("a", "f")})


@pytest.mark.parametrize(
    "options",
    [{"method": "pc"}, {"stability": -1}, {"seed": -1}, {"seed": 0.5}],
)
def test_discover_names_invalid_setting_in_error(tables, options):
    with pytest.raises(InputError, match=next(iter(options))):
        discover(tables, **options)


def test_targets_are_found_when_one_site_has_no_intervention():
    pair = {"x": "", "y": "x"}
    result = discover(
        simulate_sites(
            lambda rng, site_index: simulate_network(rng, 800, pair, [("x", "y")] * site_index), 5
        )
    )
    assert get_targets(result) == {f"s{site_index}": ["y"] for site_index in range(1, 5)}


def test_edge_is_not_removed_when_event_is_rare_at_site():
    def draw_columns(rng, site_index):
        x = rng.standard_normal(1000)
        return {"x": x, "event": draw_binary(rng, 1.5 * x - (1 if site_index < 3 else 5.5))}

    assert [get_targets(discover(simulate_sites(draw_columns, 4, seed))) for seed in range(3)] == [
        {}
    ] * 3


@pytest.mark.parametrize("seed", [0, 1])
def test_signed_test_adds_no_edge_for_unmodelled_product_of_parents(seed):
    case = simulate_case(SIMULATED_FAMILIES["interact"], seed)
    found = {frozenset((edge.cause, edge.effect)) for edge in discover(case.tables).edges}
    assert found == set(map(frozenset, case.truth.edges))
