"""Convergence of logistic fits on difficult data, and the effects of single precision."""

import numpy as np
import pytest
from scipy import optimize, special

from tests.core.site_requests import run_independence_tests, score_families


def compute_multinomial_bits(predictors, levels):
    """Return −log₂ of the maximum likelihood of three levels, as optimised by SciPy."""
    design, one_hot = np.column_stack([np.ones(len(levels)), predictors]), np.eye(3)[levels]

    def evaluate_loss(coefficients):
        logs = special.log_softmax(design @ coefficients.reshape(-1, 3), axis=1)
        return -(logs * one_hot).sum(), (design.T @ (np.exp(logs) - one_hot)).ravel()

    return optimize.minimize(evaluate_loss, np.zeros(3 * design.shape[1]), jac=True).fun / np.log(2)


@pytest.mark.parametrize("seed", range(8))
def test_logistic_fit_converges_when_level_and_causes_are_rare(seed):
    rng, row_count = np.random.default_rng(seed), 600
    causes = np.column_stack([rng.standard_normal(row_count), rng.random((row_count, 4)) < 0.02])
    log_odds = causes @ rng.normal(0, 1.5, (5, 3)) + [0, -1.5, -4]
    levels = (log_odds + rng.gumbel(size=log_odds.shape)).argmax(axis=1)
    levels[:6] = 2
    parents = {f"x{k}": cause for k, cause in enumerate(causes.T)}
    scores = score_families(parents | {"y": np.array(list("abc"))[levels]}, [("y", list(parents))])
    assert scores.residual[0] < compute_multinomial_bits(causes, levels) + 3


def test_logistic_fit_is_independent_of_earlier_families():
    rng = np.random.default_rng(0)
    a, b, c = rng.standard_normal((3, 1500))
    y = np.rint(np.abs(a) + b * c + rng.standard_normal(1500)).clip(-2, 3)
    columns = {"a": a, "b": b, "c": c, "y": y}
    families = [("y", parents) for parents in ("abc", "a", "bc", "c", "ab")]
    expected = [score_families(columns, [family]).residual[0] for family in families]
    assert score_families(columns, families).residual.tolist() == expected


@pytest.mark.parametrize("noise_scale", [1e-2, 3e-3, 1e-4, 0])
@pytest.mark.parametrize("formula", [np.add, np.multiply])
def test_rounding_error_gives_no_gain_when_child_is_nearly_deterministic(formula, noise_scale):
    a, b, noise = np.random.default_rng(0).uniform(-2, 2, (3, 16_000))
    columns = {"a": a, "b": b, "inactive": a**2, "y": formula(a, b) + noise_scale * noise}
    families = [("y", ["a", "b"]), ("y", ["a", "b", "inactive"])]
    [log_likelihood_ratio], _ = run_independence_tests(columns, families[1:])
    assert log_likelihood_ratio < 12
    true_bits, extended_bits = score_families(columns, families).total
    assert extended_bits > true_bits
