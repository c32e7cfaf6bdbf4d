"""Floors, ceilings and empty cells mimic the signs of a direction, and must not orient an edge."""

from dataclasses import replace

import numpy as np
import pytest

from orion_core import discover
from orion_core.analysis.orientation.additive_noise import EdgeFits
from orion_core.analysis.orientation.colliders import ColliderResult
from orion_core.analysis.orientation.evidence import EdgeEvidence
from orion_core.analysis.structure.search_result import SearchResult
from tests.core.samples import simulate_sites
from tests.orientation.test_rule_order import DECISIVE, INDEPENDENT, VARIABLES, A, B, build_problem
from tests.orientation.test_rules import get_pairs, get_reasons


@pytest.mark.parametrize(("floor", "ceiling"), [(-1.12, np.inf), (-1.3, 1.3)])
def test_clipped_effect_is_not_oriented_as_cause(floor, ceiling):
    def draw_columns(rng, _):
        x = rng.normal(size=3000)
        y = 0.6 * x + 0.8 * rng.normal(size=3000)
        return {"x": x, "y": (10 * (y.clip(floor, ceiling) - floor)).round(2)}

    result = discover(simulate_sites(draw_columns), default_policy=True)
    assert (get_pairs(result), get_reasons(result)) == ({"xy"}, {})


@pytest.mark.parametrize(("reverse_bits", "is_oriented"), [(20.0, False), (100.0, True)])
def test_binary_cause_needs_margin_of_reverse_dependence(reverse_bits, is_oriented):
    problem = replace(build_problem([]), is_binary=np.array(VARIABLES) == A)
    graph = SearchResult(len(VARIABLES), frozendict({(A, B): DECISIVE}))
    fits = {(A, B): EdgeFits(INDEPENDENT, INDEPENDENT._replace(dependence=reverse_bits))}
    evidence = EdgeEvidence(problem, graph, fits, ColliderResult([], [], {}, []))
    assert evidence.passes_additive_noise_test((A, B)) == is_oriented


def test_stratum_of_two_exclusive_traits_is_not_oriented_as_collider():
    def draw_columns(rng, _):
        # Both traits need m. Within m they are negatively associated, and overall independent.
        m = rng.random(1500) < 0.7
        a = rng.random(1500) < np.where(m, 0.6, 0.01)
        b = rng.random(1500) < np.where(m, np.where(a, 0.21, 0.435), 0.01)
        return {"a": a, "b": b, "m": m}

    result = discover(simulate_sites(draw_columns), default_policy=True)
    assert get_pairs(result) >= {"am", "bm"}
    assert get_reasons(result) == {}
