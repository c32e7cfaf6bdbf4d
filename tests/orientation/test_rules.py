"""Each orientation rule applies only where its test could have refuted the direction."""

import numpy as np
import polars as pl
import pytest

from orion_core import discover
from tests.core.samples import (
    EDGES,
    draw_binary,
    draw_random_graph,
    simulate_network,
    simulate_sites,
)


def get_reasons(result):
    return {(edge.cause, edge.effect): edge.decided_by for edge in result.edges if edge.decided}


def get_pairs(result):
    return {"".join(sorted(edge.cause + edge.effect)) for edge in result.edges}


def test_additive_noise_rule_orients_nonlinear_edges():
    result = discover(simulate_sites(lambda rng, _: simulate_network(rng, 600)))
    assert get_reasons(result).keys() == EDGES
    assert all("shape" in reasons for reasons in get_reasons(result).values())
    assert "collider" in get_reasons(result)["d", "e"]
    assert result.confounded == []


@pytest.mark.parametrize("seed", range(4))
def test_additive_noise_rule_never_orients_into_binary_variable(seed):
    def draw_columns(rng, _):
        sex = rng.random(1000) < 0.5
        # The skew differs by sex, so the true model is misspecified and a logistic one is not.
        weight = np.where(sex, rng.gamma(2, 9, 1000), 40 - rng.gamma(3, 4, 1000))
        return {"sex": np.where(sex, "f", "m"), "weight": 50 + weight}

    result = discover(simulate_sites(draw_columns, seed=seed))
    assert len(result.edges) == 1
    assert ("weight", "sex") not in get_reasons(result)


@pytest.mark.parametrize("noise", [0.01, 0.001])
@pytest.mark.parametrize("curve", [lambda x: x**3 + x, lambda x: np.sinh(1.5 * x), np.square])
def test_only_non_invertible_function_is_oriented_when_noise_is_tiny(curve, noise):
    def draw_columns(rng, _):
        x = rng.normal(size=1000)
        return {"x": x, "y": curve(x) + rng.normal(0, noise * curve(x).std(), 1000)}

    result = discover(simulate_sites(draw_columns))
    assert get_pairs(result) == {"xy"}
    assert get_reasons(result) == ({("x", "y"): ["shape"]} if curve is np.square else {})


@pytest.mark.parametrize("noise", [0.03, 0.01])
def test_low_noise_edge_is_not_misoriented_when_one_site_removes_it(noise):
    rng = np.random.default_rng(0)

    def simulate_site(is_removed):
        x = rng.normal(size=1000)
        y = np.sinh(1.5 * x)
        y += rng.normal(0, noise * y.std(), 1000)
        return pl.DataFrame({"x": x, "y": rng.permutation(y) if is_removed else y})

    for _ in range(12):
        result = discover(
            {site: simulate_site(site == "west") for site in ("east", "north", "west")}
        )
        assert get_pairs(result) == {"xy"}
        assert ("y", "x") not in get_reasons(result)


@pytest.mark.parametrize("level_count", [7, 45])
def test_additive_noise_rule_never_orients_out_of_categorical_variable(level_count):
    rng = np.random.default_rng(0)

    def simulate_site():
        x = rng.normal(size=24_000)
        utility = rng.gumbel(np.outer(np.linspace(-1, 1, level_count), x))
        return pl.DataFrame({"x": x, "w": [f"ward {index}" for index in utility.argmax(axis=0)]})

    for _ in range(2):
        result = discover({"east": simulate_site(), "west": simulate_site()})
        assert (get_pairs(result), get_reasons(result)) == ({"wx"}, {})


def draw_binary_collider(rng, _):
    a, b = (rng.random((2, 1500)) < 0.5) * 1.0
    c = (draw_binary(rng, 3 * (a + b) - 3) == "yes") * 1.0
    d = (draw_binary(rng, 3 * c - 1.5) == "yes") * 1.0
    return {"a": a, "b": b, "c": c, "d": d}


def test_collider_rule_orients_binary_v_structure_and_descendant():
    expected = {edge: ["collider"] for edge in [("a", "c"), ("b", "c"), ("c", "d")]}
    assert get_reasons(discover(simulate_sites(draw_binary_collider))) == expected


def test_binary_chain_is_oriented_only_with_known_root():
    tables = simulate_sites(draw_binary_collider)
    result = discover(tables, exclude=["b"])
    assert (get_pairs(result), get_reasons(result)) == ({"ac", "cd"}, {})
    rooted = discover(tables, exclude=["b"], knowledge={"roots": ["a"]})
    assert get_reasons(rooted) == {("a", "c"): ["knowledge"], ("c", "d"): ["collider"]}


@pytest.mark.parametrize("names", ["xy", "yx"])
def test_invariance_rule_orients_linear_edge_when_sites_vary_cause(names):
    def draw_columns(rng, site_index):
        dose = rng.normal(site_index, 0.5 + 0.4 * site_index, 800)
        return dict(zip(names, (dose, 0.8 * dose + rng.normal(size=800)), strict=True))

    result = discover(simulate_sites(draw_columns, 4), stability=10)
    assert get_reasons(result) == {tuple(names): ["sites"]}
    assert result.edges[0].stability == 1
    assert all(site.edges == [tuple(names)] for site in result.sites.values())


@pytest.mark.parametrize("scaled", "xy")
def test_invariance_rule_ignores_unit_differences(scaled):
    def draw_columns(rng, site_index):
        x = rng.normal(size=800)
        columns = {"x": x, "y": x + rng.normal(size=800)}
        return columns | {scaled: columns[scaled] * (1 + site_index)}

    result = discover(simulate_sites(draw_columns, 4))
    assert (get_pairs(result), get_reasons(result)) == ({"xy"}, {})


@pytest.mark.parametrize("seed", range(5))
def test_result_is_consistent_when_common_cause_is_excluded(seed):
    graph = draw_random_graph(seed, 8)
    latent = max(graph, key=lambda name: sum(name in causes for causes in graph.values()))
    tables = simulate_sites(lambda rng, _: simulate_network(rng, 400, graph), seed=seed)
    result = discover(tables, exclude=[latent])
    pairs = {frozenset((edge.cause, edge.effect)) for edge in result.edges}
    assert pairs.isdisjoint(frozenset(pair.variables) for pair in result.confounded)
    assert all(edge.decided == bool(edge.decided_by) for edge in result.edges)
    for site in result.sites.values():
        assert {frozenset(edge) for edge in site.edges} <= pairs
        for target in site.interventions:
            assert all(
                (parent, target.variable) in get_reasons(result) for parent in target.lost_parents
            )
