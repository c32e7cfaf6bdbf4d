"""Scores and test statistics stay within their bounds when columns are degenerate."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from orion_core.messages.score import Scorer
from orion_core.site.families.kernels import round_bits
from orion_core.site.scoring.records import CODE_LENGTH_FIELDS
from tests.core.samples import build_score_request
from tests.core.site_requests import create_site, resolve_families, run_independence_tests

MAX_BITS_PER_ROW = 64
MAX_TEST_BITS_PER_ROW = 4  # χ² ≤ n × min(levels − 1, tested terms), and G ≤ n log₂ levels


def simulate_causes_of_death(seed, row_count, level_count):
    """Return columns that nearly determine each other, as a trial's mortality columns do.

    `final` is an integer code for the cause of death, and 0 for a survivor. `early` repeats it for
    early deaths, and each binary column marks one level. A few rows contradict the others.
    """
    rng = np.random.default_rng(seed)
    died = rng.random(row_count) < 0.3
    cause = 1 + rng.choice(level_count, row_count, p=rng.dirichlet(np.ones(level_count)))
    final = np.where(died, cause, 0)
    early = np.where(rng.random(row_count) < 0.5, final, 0)

    def add_label_noise(indicator):
        return (indicator ^ (rng.random(row_count) < rng.choice([0, 0.001, 0.005]))).astype(int)

    indicators = {
        f"cause_{level}": add_label_noise(final == level) for level in (1, 2, level_count // 2 + 1)
    }
    last = {"other": add_label_noise(final == level_count), "died": add_label_noise(died)}
    return {"final": final, "early": early, **indicators, **last}


def assert_scores_are_bounded(columns, children):
    site = create_site(columns)
    names = [column.name for column in site.table.columns]
    families = [(child, []) for child in names]
    for child in set(children).intersection(names):
        others = [name for name in names if name != child]
        families += [(child, others), *((child, [n for n in others if n != o]) for o in others)]
    for scorer in (Scorer.PAPER, Scorer.REFINED):
        batch = resolve_families(site, build_score_request(scorer, names, families))
        scores = site.kernels.score_families(scorer, batch)
        bits = np.array([scores[name] for name in (*CODE_LENGTH_FIELDS, "nonlinearity_gain")])
        assert np.abs(bits).max(initial=0) < MAX_BITS_PER_ROW * site.table.row_count
        assert np.all(round_bits(scores["poolable_bits"]) >= 0)
        assert np.all(round_bits(scores["poolable_bits"] - scores["model_bits"]) <= 0)
    bits = run_independence_tests(columns, [family for family in families if family[1]])
    assert np.all((bits >= 0) & (bits < MAX_TEST_BITS_PER_ROW * site.table.row_count))


@given(st.integers(0, 2**32), st.sampled_from([100, 1000, 6000]), st.integers(4, 11))
@example(10, 6000, 8)  # these make the single-precision Hessian indefinite
@example(64, 6000, 8)
@example(71, 6000, 8)
def test_separable_families_get_finite_scores(seed, row_count, level_count):
    assert_scores_are_bounded(simulate_causes_of_death(seed, row_count, level_count), ["final"])


DEGENERATE_COLUMNS = {
    "duplicate": lambda rng, x: x + 1e-9 * rng.standard_normal(len(x)),
    "threshold": lambda rng, x: (x > 0).astype(int),
    "rare_event": lambda rng, x: (x > np.sort(x)[-3]).astype(int),
    "nested_levels": lambda rng, x: np.array(list("abcde"))[np.digitize(x, [-2, 0, 1, 2])],
    "rounded": lambda rng, x: np.rint(2 * x),
    "point_mass": lambda rng, x: np.maximum(x - 1.5, 0),
    "huge_scale": lambda rng, x: 1e12 * np.exp(4 * x),
    "mostly_missing": lambda rng, x: np.where(x > 0.8, x**2, np.nan),
}


@given(
    st.integers(0, 2**32),
    st.sampled_from([30, 300]),
    st.sets(st.sampled_from(sorted(DEGENERATE_COLUMNS)), min_size=1, max_size=5),
)
def test_functions_of_one_column_get_finite_scores(seed, row_count, names):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(row_count)
    columns = {"x": x} | {name: DEGENERATE_COLUMNS[name](rng, x) for name in sorted(names)}
    assert_scores_are_bounded(columns, columns)


def test_independence_statistic_is_zero_when_fit_is_exact():
    rng = np.random.default_rng(1)
    x = rng.standard_normal(300)
    parents = {name: DEGENERATE_COLUMNS[name](rng, x) for name in ("huge_scale", "point_mass")}
    [ratio], _ = run_independence_tests({"x": x} | parents, [("x", list(parents))])
    assert ratio == 0


@pytest.mark.parametrize("noise_scale", [0, 1e-3])
@pytest.mark.parametrize("seed", range(3))
def test_independence_test_ignores_parent_when_collinear_with_product(seed, noise_scale):
    rng = np.random.default_rng(seed)
    x, sign = rng.uniform(-1, 1, 16_000), rng.choice([-1, 1], 16_000)
    y, proxy = x * sign + rng.normal(0, [[noise_scale], [1e-3]], (2, len(x)))
    columns = {"x": x, "sign": sign, "proxy": proxy, "y": y}
    [ratio], _ = run_independence_tests(columns, [("y", ["x", "sign", "proxy"])])
    assert ratio < 12
