"""Removed edges are distinguished from weaker ones, and constant columns from rare events."""

import numpy as np
import pytest

from orion_core import discover
from tests.core.samples import draw_binary, simulate_sites

X_BEFORE_Y = {"tiers": [["x"], ["y"]]}


def simulate_slopes(first_slope):
    def draw_columns(rng, site_index):
        x = rng.normal(size=2000)
        return {"x": x, "y": (1 if site_index else first_slope) * x + rng.normal(size=2000)}

    return simulate_sites(draw_columns, 4)


def test_weaker_effect_is_not_reported_as_removed():
    site = discover(simulate_slopes(0.15), knowledge=X_BEFORE_Y).sites["s0"]
    assert (site.edges, site.targets) == ([("x", "y")], [])


def test_target_requires_oriented_edge():
    assert discover(simulate_slopes(0), knowledge=X_BEFORE_Y).sites["s0"].targets == ["y"]
    result = discover(simulate_slopes(0))
    assert not result.edges[0].decided
    assert (result.sites["s0"].edges, result.sites["s0"].targets) == ([], [])


def test_edge_is_not_removed_when_cause_is_rarer_at_site():
    def draw_columns(rng, site_index):
        x = rng.random(4000) < (0.2 if site_index else 0.004)
        return {"x": x, "y": draw_binary(rng, 1.9 * x - 2.5)}

    assert discover(simulate_sites(draw_columns, 4), knowledge=X_BEFORE_Y).sites["s0"].edges == [
        ("x", "y")
    ]


def test_rare_event_is_not_reported_as_constant():
    def draw_columns(rng, site_index):
        row_count = 3000 if site_index > 1 else 80
        x, treated = rng.normal(size=row_count), rng.random(row_count) < 0.5
        y = (
            draw_binary(rng, 1.5 * x - 4) == "yes"
            if site_index > 1
            else np.arange(row_count) < 2 * site_index
        )
        return {"x": x, "y": y, "treated": treated | (site_index == 0)}

    sites = discover(simulate_sites(draw_columns, 4), knowledge=X_BEFORE_Y).sites
    assert (sites["s0"].constant, sites["s1"].constant) == (["treated"], [])
    for site in (sites["s0"], sites["s1"]):
        assert (site.too_rare, site.edges) == (["y"], [("x", "y")])
        assert "y" not in site.shifts


@pytest.mark.parametrize("encode", [lambda rng, dose: dose, draw_binary])
def test_two_removed_edges_from_one_cause_give_two_targets(encode):
    def draw_columns(rng, site_index):
        x, *noise = rng.normal(size=(3, 1000))
        doses = (2 * np.tanh(2 * x) * (site_index > 0) + error for error in noise)
        return {"x": x, **{name: encode(rng, next(doses)) for name in "ab"}}

    result = discover(simulate_sites(draw_columns, 4), knowledge={"tiers": [["x"], ["a", "b"]]})
    assert (result.confounded, result.sites["s0"].targets) == ([], ["a", "b"])


def test_nearly_constant_column_is_constant_when_site_is_large():
    def draw_columns(rng, site_index):
        x = rng.normal(size=2000)
        return {"x": x, "y": draw_binary(rng, x) == "yes" if site_index else np.arange(2000) > 1}

    site = discover(simulate_sites(draw_columns), knowledge=X_BEFORE_Y).sites["s0"]
    assert (site.constant, site.too_rare, site.edges) == (["y"], [], [])
