"""Scores of discrete families compared with SciPy, pooling over sites, and large tables."""

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

from orion_core import discover
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT
from orion_core.messages.limits import MAX_SAMPLE_ROWS
from orion_core.messages.score import Scorer
from orion_core.site.scoring.large import BIN_QUANTILES
from tests.core.samples import build_score_request
from tests.core.site_requests import (
    compute_logistic_bits,
    compute_share,
    create_site,
    run_independence_tests,
    score_families,
)

LARGE_ROW_COUNT = 2 * MAX_SAMPLE_ROWS


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def convert_to_labels(level_indices):
    return {name: np.array(list("abcdefgh"))[indices] for name, indices in level_indices.items()}


def draw_levels(rng, probabilities):
    return rng.multinomial(1, probabilities).argmax(axis=1)


def discover_skeleton(*tables):
    """Return the edges over sites that hold `tables`, each as its sorted one-letter names."""
    result = discover({f"site{k}": pl.DataFrame(table) for k, table in enumerate(tables)})
    return {"".join(sorted(edge.cause + edge.effect)) for edge in result.edges}


@pytest.mark.parametrize("row_count", [300, LARGE_ROW_COUNT + 77])
def test_table_code_length_equals_bdeu_on_all_rows(rng, row_count):
    u, v, w = rng.integers([[2], [3], [2]], size=(3, row_count))
    y = (u + v + w + (rng.random(row_count) < 0.1)) % 3
    scores = score_families(convert_to_labels({"u": u, "v": v, "w": w, "y": y}), [("y", "uvw")])

    table = stats.contingency.crosstab(6 * u + 2 * v + w, y).count
    totals = table.sum(axis=1)
    log_permutations = special.gammaln(totals + 1).sum() - special.gammaln(table + 1).sum()
    marginal = stats.dirichlet_multinomial.logpmf(table, np.full(3, 1 / table.size), totals).sum()
    assert scores.total == pytest.approx((log_permutations - marginal) / np.log(2), abs=0.15)
    assert scores.residual == pytest.approx(totals @ stats.entropy(table, base=2, axis=1), abs=0.05)


def test_independence_statistic_matches_g_test(rng):
    x = rng.integers(3, size=4000)
    y = draw_levels(rng, np.array([[0.3, 0.3, 0.4], [0.35, 0.3, 0.35], [0.3, 0.35, 0.35]])[x])
    bits = run_independence_tests(convert_to_labels({"x": x, "y": y}), [("y", "x")])[:, 0]
    table = stats.contingency.crosstab(x, y).count
    expected = stats.chi2_contingency(table, lambda_="log-likelihood")
    assert CHI_SQUARE_PER_BIT * bits == pytest.approx([expected.statistic, expected.dof], abs=0.1)


@pytest.mark.parametrize("row_count", [100, 300, 3000])
@pytest.mark.parametrize("noise", [0.03, 0.5])
def test_non_poolable_cost_estimates_optimism(rng, row_count, noise):
    """Otherwise an overfitted sparse table would create false edges."""
    parents = dict(zip("uvw", rng.integers(3, size=(3, row_count)), strict=True))
    probabilities = np.eye(3)[sum(parents.values()) % 3] * (1 - noise) + noise / 3
    children = {f"y{k}": draw_levels(rng, probabilities) for k in range(60)}
    scores = score_families(convert_to_labels(parents | children), [(y, "uvw") for y in children])
    true_bits = [-np.log2(probabilities[np.arange(row_count), y]).sum() for y in children.values()]
    optimism = np.mean(true_bits) - scores.residual.mean()
    assert 0.7 * optimism < np.mean(scores.model - scores.poolable) < 1.5 * optimism


@pytest.mark.parametrize("site_count", [1, 5, 20])
def test_discover_finds_weak_edges_for_any_site_count(rng, site_count):
    a, c, e = rng.standard_normal((3, 5000))
    continuous = {"a": a, "b": rng.normal(0.11 * a), "e": e}
    binary = {"c": (c > 0) * 1, "d": (rng.random(5000) < 0.44 + 0.12 * (c > 0)) * 1}
    pooled = pl.DataFrame(convert_to_labels(binary) | continuous)
    assert discover_skeleton(*pooled.iter_slices(5000 // site_count)) == {"ab", "cd"}


def test_discover_adds_no_false_edge_when_tables_are_sparse(rng):
    def simulate_site():
        levels = dict(zip("abcdef", rng.integers(5, size=(6, 120)), strict=True))
        levels["y"] = np.where(rng.random(120) < 0.03, levels["f"] % 2, levels["a"] % 3)
        return convert_to_labels(levels)

    assert discover_skeleton(*(simulate_site() for _ in range(20))) - {"fy"} == {"ay"}


def test_discover_finds_causes_when_event_is_rare_in_sample(rng):
    row_count = 6 * MAX_SAMPLE_ROWS
    a, b, inactive = rng.random((3, row_count)) < 0.3
    x = rng.standard_normal(row_count)
    y = rng.random(row_count) < special.expit(-8 + 1.5 * a + 1.5 * b + x)
    assert discover_skeleton({"a": a, "b": b, "i": inactive, "x": x, "y": y}) == {"ay", "by", "xy"}


@pytest.mark.parametrize("distribution", ["uniform", "exponential"])
def test_discover_adds_no_false_edge_when_noise_density_is_discontinuous(rng, distribution):
    draw_noise = getattr(rng, distribution)
    tables = [pl.DataFrame(draw_noise(size=(1000, 12)), orient="row") for _ in range(5)]
    assert discover_skeleton(*tables) == set()


def test_large_table_score_matches_logistic_regression(rng):
    x, inactive = rng.standard_normal((2, LARGE_ROW_COUNT))
    treated = rng.random(LARGE_ROW_COUNT) < 0.4
    y = rng.random(LARGE_ROW_COUNT) < special.expit(0.8 * x - treated)
    columns = {"inactive": inactive, "treated": treated, "x": x, "y": y}
    families = [("y", ["treated", "x"]), ("y", ["inactive", "treated", "x"])]
    true_bits, extended_bits = score_families(columns, families).total
    expected = compute_logistic_bits(np.column_stack([x, treated]), y)
    assert true_bits == pytest.approx(expected, rel=0.003)
    assert 0 < extended_bits - true_bits < np.log2(LARGE_ROW_COUNT) / 2 + 0.2


def test_large_table_adds_no_edge_between_binary_siblings(rng):
    x = rng.standard_normal(LARGE_ROW_COUNT)
    a, b = rng.random((2, LARGE_ROW_COUNT)) < special.expit(x)
    assert discover_skeleton({"a": a, "b": b, "x": x}) == {"ax", "bx"}


def test_large_table_score_is_independent_of_earlier_requests(rng):
    x, z = rng.standard_normal((2, MAX_SAMPLE_ROWS + 100))
    a, y = rng.random((2, len(x))) < special.expit([z, x + z])
    columns = {"a": a, "x": x, "y": y, "z": z}
    families = [("y", ["x"]), ("y", ["a", "x"]), ("a", ["y", "z"]), ("y", ["a", "x", "z"])]
    site = create_site(columns)
    compute_share(site, build_score_request(Scorer.REFINED, columns, families[:2]))
    request = build_score_request(Scorer.REFINED, columns, families)
    expected = compute_share(create_site(columns), request)
    assert compute_share(site, request).tolist() == expected.tolist()


@pytest.mark.parametrize("scorer", [Scorer.REFINED, Scorer.PAPER])
def test_categorical_score_is_continuous_at_sample_limit(rng, scorer):
    ward, shift = rng.integers([[8], [3]], size=(2, MAX_SAMPLE_ROWS + 100))
    y = draw_levels(rng, rng.dirichlet([0.3] * 3, size=(8, 3))[ward, shift])
    columns = convert_to_labels({"shift": shift, "ward": ward, "y": y})
    subset = {name: values[:MAX_SAMPLE_ROWS] for name, values in columns.items()}
    families = [("y", []), ("y", ["shift"]), ("y", ["shift", "ward"])]
    expected = score_families(subset, families, scorer).total
    assert score_families(columns, families, scorer).total == pytest.approx(expected, rel=0.02)


def test_large_table_adds_no_false_edge_to_child_with_many_levels(rng):
    continuous = dict(zip("uvwxyz", rng.standard_normal((6, LARGE_ROW_COUNT)), strict=True))
    categorical = convert_to_labels({"a": rng.integers(8, size=LARGE_ROW_COUNT)})
    assert discover_skeleton(categorical | continuous) == set()


@pytest.mark.parametrize("row_count", [MAX_SAMPLE_ROWS // 2, LARGE_ROW_COUNT])
def test_score_matches_logistic_regression_when_parent_is_effect_modifier(rng, row_count):
    age, treated = rng.standard_normal(row_count), rng.random(row_count) < 0.5
    died = rng.random(row_count) < special.expit(np.where(treated, 1.2, -1.2) * age)
    scores = score_families({"a": age, "d": died, "t": treated}, [("d", "at")])
    design = np.column_stack([age, treated, age * treated])
    assert scores.total == pytest.approx(compute_logistic_bits(design, died), rel=0.01)


def test_integer_parent_is_binned_at_quantiles_when_child_is_rare(rng):
    x = rng.integers(16, size=3 * MAX_SAMPLE_ROWS)
    y = rng.random(len(x)) < special.expit(-8 + x / 3)
    scores = score_families({"x": x, "y": y}, [("y", "x")])
    table = stats.contingency.crosstab(np.searchsorted(np.quantile(x, BIN_QUANTILES), x), y).count
    expected = table.sum(axis=1) @ stats.entropy(table.T, base=2)
    assert scores.residual == pytest.approx(expected, abs=0.1)
