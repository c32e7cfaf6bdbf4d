"""Selection frequencies from the parametric bootstrap of the search."""

import numpy as np
import pytest

from orion_core import discover
from tests.core.samples import (
    EDGES,
    METHODS,
    drop_timing,
    get_edges,
    simulate_network,
    simulate_sites,
)

TABLES = simulate_sites(
    lambda rng, site_index: simulate_network(
        rng, 800, removed_edges=[("c", "d")] if site_index == 0 else []
    )
)


@pytest.mark.parametrize("method", METHODS)
def test_strong_edges_and_targets_are_stable_and_resamples_share_rounds(method):
    baseline, resampled = (
        discover(TABLES, method=method, stability=n_resamples) for n_resamples in (0, 10)
    )
    assert get_edges(resampled) == EDGES
    assert [edge.gain_bits for edge in resampled.edges] == [
        edge.gain_bits for edge in baseline.edges
    ]
    assert {(edge.stability, edge.direction_stability) for edge in baseline.edges} == {(None, None)}
    assert all(edge.stability >= edge.direction_stability >= 0.9 for edge in resampled.edges)
    assert resampled.sites["s0"].interventions[0].stability >= 0.9
    assert baseline.rounds <= resampled.rounds <= 2 * baseline.rounds + 3


def simulate_linear_pair(slope):
    def draw_columns(rng, _):
        x, noise = rng.standard_normal((2, 600))
        return {"x": x, "y": slope * x + noise}

    return simulate_sites(draw_columns, 2)


def test_unoriented_edge_has_stable_adjacency_and_unstable_direction():
    (edge,) = discover(simulate_linear_pair(1), stability=30).edges
    assert edge.stability == 1
    assert edge.direction_stability < 0.9


def test_marginal_edge_frequency_is_low_and_reproducible():
    results = [
        discover(simulate_linear_pair(0.13), stability=20, seed=seed) for seed in (0, 0, 1, 2)
    ]
    assert drop_timing(results[0]) == drop_timing(results[1])
    frequencies = [result.edges[0].stability for result in results]
    assert 0 < np.mean(frequencies) < 0.9
    assert len(set(frequencies)) > 1


def test_resampling_adds_no_edges_when_columns_are_independent():
    tables = simulate_sites(lambda rng, _: simulate_network(rng, 300, dict.fromkeys("abcdef", "")))
    assert discover(tables, stability=10).edges == []
