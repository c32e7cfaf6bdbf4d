"""Robustness of the graph to ties, entry errors, missing values and absent columns."""

import numpy as np
import polars as pl
import pytest

from orion_core import discover
from tests.core.samples import (
    EDGES,
    METHODS,
    add_missing_values,
    assert_result_invariants,
    compute_shd,
    get_edges,
    get_targets,
    simulate_clinic,
    simulate_network,
    simulate_sites,
)

CHAIN = {"x": "", "z": "x", "y": "z"}


def bin_into_six_levels(values):
    return np.digitize(values, np.linspace(-1.6, 1.6, 5))


def add_floor_effect(values):
    return np.maximum(values, np.quantile(values, 0.2))


@pytest.mark.parametrize("coarsened", ["ace", "bdf"])
@pytest.mark.parametrize("coarsen", [bin_into_six_levels, add_floor_effect])
def test_graph_is_recovered_when_half_of_columns_have_ties(coarsen, coarsened):
    def draw_columns(rng, _):
        columns = simulate_network(rng, 1000)
        return columns | {name: coarsen(columns[name]) for name in coarsened}

    assert compute_shd(get_edges(discover(simulate_sites(draw_columns, 5))), EDGES) <= 1


def test_graph_is_unchanged_by_thousandfold_entry_errors():
    def draw_columns(rng, site_index):
        columns = {name: 10 + values for name, values in simulate_network(rng, 600).items()}
        for name in ("", "ae", "bf")[site_index]:
            columns[name][0] *= 1000
        return columns

    result = discover(simulate_sites(draw_columns))
    assert (get_edges(result), get_targets(result)) == (EDGES, {})


def test_chain_is_recovered_when_mediator_has_missing_values():
    def draw_columns(rng, _):
        columns = simulate_network(rng, 20_000, CHAIN)
        return columns | {"z": add_missing_values(rng, columns["z"], 0.3)}

    result = discover(simulate_sites(draw_columns))
    assert (get_edges(result), get_targets(result)) == ({("x", "z"), ("z", "y")}, {})


def test_chain_is_recovered_when_one_site_lacks_mediator():
    tables = simulate_sites(lambda rng, _: simulate_network(rng, 20_000, CHAIN))
    result = discover(tables | {"s1": tables["s1"].drop("z")})
    assert (get_edges(result), get_targets(result)) == ({("x", "z"), ("z", "y")}, {})
    assert (result.sites["s1"].not_measured, result.sites["s1"].edges) == (["z"], [])


def test_all_rows_are_used_when_every_column_has_missing_values():
    def draw_columns(rng, _):
        return {
            name: add_missing_values(rng, x, 0.15)
            for name, x in simulate_network(rng, 1000).items()
        }

    result = discover(simulate_sites(draw_columns))
    assert (get_edges(result), get_targets(result), result.row_count) == (EDGES, {}, 3000)


def test_gain_discounts_imputed_values():
    def estimate_gain(fraction):
        def draw_columns(rng, _):
            columns = simulate_network(rng, 1000, {"x": "", "y": "x"})
            return columns | {"y": add_missing_values(rng, columns["y"], fraction)}

        return discover(simulate_sites(draw_columns)).edges[0].gain_bits

    assert estimate_gain(0.5) == pytest.approx(estimate_gain(0) / 2, rel=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_constant_or_unmeasured_parent_is_not_reported_as_removed(method):
    def draw_columns(rng, site_index):
        columns = simulate_network(
            rng, 800, removed_edges=[("a", "c"), ("a", "f")] if site_index == 0 else []
        )
        if site_index == 0:
            columns["a"] = np.ones(800)
        if site_index == 1:
            del columns["b"]
        return columns

    result = discover(simulate_sites(draw_columns, 4), method=method)
    assert_result_invariants(result)
    assert (get_edges(result), get_targets(result)) == (EDGES, {})
    assert (result.sites["s0"].constant, result.sites["s0"].not_measured) == (["a"], [])
    assert (result.sites["s1"].constant, result.sites["s1"].not_measured) == ([], ["b"])


@pytest.fixture(scope="module")
def clinic_tables():
    return simulate_sites(lambda rng, _: simulate_clinic(rng, 700))


@pytest.fixture(scope="module")
def clinic_result(clinic_tables):
    return discover(clinic_tables)


def test_discover_recovers_edges_between_all_column_kinds(clinic_result):
    causes = {"crp": ["age", "smoker"], "pain": ["crp"], "pressure": ["age"], "ward": ["age"]}
    assert get_edges(clinic_result) == {
        (cause, effect) for effect in causes for cause in causes[effect]
    }
    assert get_targets(clinic_result) == {}


@pytest.mark.parametrize(
    "transform",
    [
        pl.col("crp") * 9.524,
        pl.col("age") * 12,
        pl.col("pressure") * 1.8 + 32,
        pl.col("ward").replace({"general": "Z", "geriatric": "Y", "sports": "X"}),
        pl.col("smoker").replace({"yes": "current", "no": "never"}),
    ],
    ids=["crp", "age", "pressure", "ward", "smoker"],
)
def test_graph_is_unchanged_by_site_units_or_level_names(clinic_tables, clinic_result, transform):
    result = discover(clinic_tables | {"s1": clinic_tables["s1"].with_columns(transform)})
    assert (get_edges(result), get_targets(result)) == (get_edges(clinic_result), {})


UNINFORMATIVE_COLUMNS = {
    "identifier": lambda rng, row_count: rng.permutation(row_count) + 10_000,
    "constant": lambda _, row_count: np.full(row_count, 7),
    "mostly empty": lambda rng, row_count: add_missing_values(
        rng, rng.standard_normal(row_count), 0.8
    ),
}


@pytest.mark.parametrize("column_type", UNINFORMATIVE_COLUMNS)
def test_graph_is_unchanged_by_uninformative_column(clinic_tables, clinic_result, column_type):
    rng = np.random.default_rng(1)
    tables = {
        site: table.with_columns(
            pl.Series("admission", UNINFORMATIVE_COLUMNS[column_type](rng, len(table)))
        )
        for site, table in clinic_tables.items()
    }
    result = discover(tables)
    assert (get_edges(result), get_targets(result)) == (get_edges(clinic_result), {})


def test_mostly_imputed_column_gets_no_edges():
    def draw_columns(rng, _):
        columns = {f"v{index}": rng.standard_normal(1000) for index in range(8)}
        return columns | {"sparse": add_missing_values(rng, rng.standard_normal(1000), 0.9)}

    assert [discover(simulate_sites(draw_columns, 5, seed)).edges for seed in range(8)] == [[]] * 8


@pytest.mark.parametrize("fraction", [0.03, 0.08])
def test_small_point_mass_does_not_reverse_edge(fraction):
    def draw_columns(rng, _):
        x, noise = rng.standard_normal((2, 1000))
        return {"x": x, "y": np.maximum(x + noise, np.quantile(x + noise, fraction))}

    (edge,) = discover(simulate_sites(draw_columns, 5)).edges
    assert edge.cause == "x" or not edge.decided


def test_missing_values_do_not_orient_edge():
    def draw_columns(rng, _):
        x, noise = rng.standard_normal((2, 1000))
        return {"x": x, "y": add_missing_values(rng, x + noise, 0.4)}

    assert not any(
        discover(simulate_sites(draw_columns, 5, seed)).edges[0].decided for seed in range(6)
    )


def test_graph_is_recovered_when_each_site_lacks_different_column():
    tables = simulate_sites(lambda rng, _: simulate_network(rng, 1000), 5, seed=1)
    result = discover(
        {site: tables[site].drop(name) for site, name in zip(tables, "abcde", strict=True)}
    )
    assert (get_edges(result), get_targets(result)) == (EDGES, {})


def test_chain_is_recovered_when_mediator_is_almost_empty_at_one_site():
    def draw_columns(rng, site_index):
        columns = simulate_network(rng, 1000, CHAIN)
        return columns | {"z": add_missing_values(rng, columns["z"], 0 if site_index else 0.97)}

    result = discover(simulate_sites(draw_columns))
    assert (get_edges(result), get_targets(result)) == ({("x", "z"), ("z", "y")}, {})


def test_skewed_count_is_not_oriented_as_cause_of_its_rate():
    def draw_columns(rng, _):
        x = rng.standard_normal(2000)
        return {"x": x, "visits": rng.poisson(np.exp(x))}

    (edge,) = discover(simulate_sites(draw_columns)).edges
    assert edge.cause == "x" or not edge.decided
