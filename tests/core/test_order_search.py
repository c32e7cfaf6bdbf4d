"""The order search, compared with exhaustive search and with the exact optimum."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.optimum import compute_optimal_and_search_cost, compute_optimal_cost, iter_families
from orion_core.analysis.structure.order_search import (
    INFEASIBLE_COST,
    PackedFamilies,
    draw_perturbations,
    find_best_order,
)
from tests.core.samples import draw_random_graph, simulate_network, simulate_sites

NO_PERTURBATIONS = np.zeros((1, 1, 2), dtype=np.int64)


def run_order_search(ranked, initial_order, perturbations=NO_PERTURBATIONS):
    """Return the best order, and each child's selected (cost, parents)."""
    table = PackedFamilies.from_ranked(ranked)
    best = find_best_order(table, np.array(initial_order), perturbations, margin=0)
    entries = [entry for child_entries in ranked for entry in child_entries]
    return best, [entries[row] for row in best.selected]


def run_iterated_search(costs, variable_count):
    """Return the best order and its parent sets, given a mapping from families to costs."""
    perturbations = draw_perturbations([()] * variable_count, np.random.default_rng(0))
    ranked = rank_families(costs, variable_count)
    best, selected = run_order_search(ranked, range(variable_count), perturbations)
    return best, [parents for _, parents in selected]


def rank_families(costs, variable_count):
    return [
        sorted((cost, parents) for (child, parents), cost in costs.items() if child == variable)
        for variable in range(variable_count)
    ]


def draw_sparse_ranking(rng, variable_count):
    """Draw up to 13 families per child. Larger ones tend to be cheaper, so orders compete."""
    ranked = []
    for child in range(variable_count):
        others = np.delete(np.arange(variable_count), child)
        drawn = (sorted(rng.permutation(others)[: rng.integers(4)]) for _ in range(12))
        parent_sets = {(), *map(tuple, drawn)}
        entries = [
            (int(rng.integers(900)) - 200 * len(parents), parents) for parents in parent_sets
        ]
        ranked.append(sorted(entries))
    return ranked


def draw_costs(seed, variable_count):
    """Draw the cost of every family with up to two parents, as additive gains plus noise."""
    rng = np.random.default_rng(seed)
    gains = rng.integers(-300, 300, (variable_count, variable_count))
    return {
        (child, parents): int(rng.integers(1000, 1100) - gains[child, list(parents)].sum())
        for child, parents in iter_families(variable_count, 2)
    }


def select_cheapest_families(ranked, order):
    """Return each child's cheapest (cost, parents) among its predecessors in `order`."""
    return [
        next(entry for entry in entries if set(entry[1]) <= set(order[: order.index(child)]))
        for child, entries in enumerate(ranked)
    ]


def compute_order_cost(ranked, order):
    return sum(cost for cost, _ in select_cheapest_families(ranked, order))


@given(st.integers(0, 10**6), st.integers(2, 9))
def test_find_best_order_returns_local_optimum(seed, variable_count):
    rng = np.random.default_rng(seed)
    ranked = draw_sparse_ranking(rng, variable_count)
    best, selected = run_order_search(ranked, rng.permutation(variable_count))
    order = best.order.tolist()

    assert selected == select_cheapest_families(ranked, order)
    assert best.cost[0] == compute_order_cost(ranked, order)
    for moved in order:
        others = [variable for variable in order if variable != moved]
        for rank in range(variable_count):
            neighbour = [*others[:rank], moved, *others[rank:]]
            assert compute_order_cost(ranked, neighbour) >= best.cost[0]


def test_reversal_cost_equals_extra_cost_of_best_reversed_graph():
    ranked = [
        [(70, (1,)), (100, ())],
        [(40, (0,)), (90, (2,)), (100, ())],
        [(20, (1,)), (100, ())],
    ]
    best, _ = run_order_search(ranked, [2, 1, 0])
    assert (best.order.tolist(), best.cost[0]) == ([0, 1, 2], 160)
    assert best.reversal_costs[0, 1] == 70 + 100 + 20 - 160
    assert best.reversal_costs[1, 2] == 70 + 90 + 100 - 160


def test_reversal_cost_is_infeasible_when_no_family_has_reversed_edge():
    best, _ = run_order_search([[(100, ())], [(40, (0,)), (100, ())]], [1, 0])
    assert best.reversal_costs[0, 1] > INFEASIBLE_COST // 2


@pytest.mark.parametrize("seed", range(3))
def test_compute_optimal_cost_matches_exhaustive_search(seed):
    costs = draw_costs(seed, 5)
    ranked = rank_families(costs, 5)
    expected = min(compute_order_cost(ranked, order) for order in permutations(range(5)))
    assert compute_optimal_cost(5, costs) == expected


def test_find_best_order_is_consistent_and_almost_always_optimal():
    optimal_count = 0
    for seed in range(20):
        costs = draw_costs(seed, 8)
        best, graph = run_iterated_search(costs, 8)
        ranks = np.argsort(best.order)
        for child, parents in enumerate(graph):
            assert all(ranks[parent] < ranks[child] for parent in parents)
        assert best.cost == sum(costs[family] for family in enumerate(graph))
        optimal_count += best.cost == compute_optimal_cost(8, costs)
    assert optimal_count >= 19


def test_reversal_costs_bound_and_mostly_match_exact_values():
    is_exact = []
    for seed in range(5):
        costs = draw_costs(seed, 5)
        best, graph = run_iterated_search(costs, 5)
        for effect, causes in enumerate(graph):
            for cause in causes:
                reversed_costs = {
                    (child, parents): cost
                    for (child, parents), cost in costs.items()
                    if child != cause or effect in parents
                }
                expected = compute_optimal_cost(5, reversed_costs) - best.cost
                assert best.reversal_costs[cause, effect] >= expected
                is_exact.append(best.reversal_costs[cause, effect] == expected)
    assert np.mean(is_exact) > 0.8


@pytest.mark.parametrize(("variable_count", "seed"), [(10, 0), (10, 1), (8, 2), (8, 3)])
def test_refined_search_reaches_exact_optimum(variable_count, seed):
    graph = draw_random_graph(seed, variable_count)
    tables = simulate_sites(lambda rng, _: simulate_network(rng, 300, graph), 2, seed)
    optimal_cost, search_cost = compute_optimal_and_search_cost(tables)
    assert search_cost == optimal_cost
