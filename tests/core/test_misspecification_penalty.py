"""The misspecification penalty must not induce edges between the causes of a nonlinear effect."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from orion_core import discover


def draw_logistic_outcome(rng, age, sex, treated):
    return rng.random(len(age)) < expit(-2 + 1.2 * age + 0.8 * sex - 0.5 * treated)


def draw_quadratic_outcome(rng, age, sex, treated):
    return rng.normal(age**2 + 0.4 * sex - 0.3 * treated)


@pytest.mark.parametrize("draw_outcome", [draw_logistic_outcome, draw_quadratic_outcome])
@pytest.mark.parametrize("row_count", [5000, 40_000])
def test_independent_causes_of_nonlinear_effect_stay_non_adjacent(draw_outcome, row_count):
    rng = np.random.default_rng(0)

    def simulate_site():
        sex, treated = rng.random((2, row_count)) < 0.5
        causes = {"age": rng.standard_normal(row_count), "sex": sex, "treated": treated}
        return pl.DataFrame(causes | {"y": draw_outcome(rng, **causes)})

    edges = discover(
        {name: simulate_site() for name in ("east", "north", "west")}, stability=10
    ).edges
    pairs = sorted(sorted([edge.cause, edge.effect]) for edge in edges)
    assert pairs == [["age", "y"], ["sex", "y"], ["treated", "y"]]
    assert all(edge.effect == "y" for edge in edges if edge.decided)
    assert min(edge.stability for edge in edges) >= 0.8
