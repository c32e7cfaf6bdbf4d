"""The default method's code lengths, compared with entropies and with scikit-learn's fits."""

import numpy as np
import pytest
from scipy import stats

from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT
from orion_core.messages.limits import MAX_SAMPLE_ROWS
from tests.core.samples import add_missing_values, draw_binary
from tests.core.site_requests import compute_logistic_bits, run_independence_tests, score_families

ROW_COUNT = 2000
TIE_TRANSFORMS = {
    "six_levels": lambda y: y.round().clip(-2, 3),
    "thirty_levels": lambda y: (5 * y).round(),
    "small_floor_effect": lambda y: np.maximum(y, -1.3),
    "large_floor_effect": lambda y: np.maximum(y, 0),
    "central_point_mass": lambda y: np.where(np.abs(y) < 0.3, 0, y),
    "poisson_counts": lambda y: stats.poisson(2).ppf(stats.norm.cdf(y)),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_gain_per_row(x, y):
    """Return the score gain of `x` as the parent of `y`, in bits per row."""
    null_bits, full_bits = score_families({"x": x, "y": y}, [("y", ""), ("y", "x")]).total
    return (null_bits - full_bits) / len(x)


@pytest.mark.parametrize(
    ("distribution", "entropy"),
    [
        (stats.norm, 2.0471),  # ½ log 2πe
        (stats.uniform(-1, 2), 1.7925),  # log √12
        (stats.laplace, 1.9427),  # log √2 e
        (stats.expon(-1), 1.4427),  # log e
    ],
)
def test_residual_code_length_approximates_entropy(rng, distribution, entropy):
    y = distribution.rvs(size=4 * ROW_COUNT, random_state=rng)
    scores = score_families({"y": y}, [("y", "")])
    assert scores.model[0] == 0
    assert scores.residual[0] / len(y) == pytest.approx(entropy, abs=0.12)


@pytest.mark.parametrize("row_count", [ROW_COUNT, 3 * MAX_SAMPLE_ROWS])
def test_gain_equals_mutual_information_when_parent_is_linear(rng, row_count):
    x, noise = rng.standard_normal((2, row_count))
    y = 0.8 * x + 0.6 * noise
    expected = -np.log2(1 - np.corrcoef(x, y)[0, 1] ** 2) / 2
    assert compute_gain_per_row(x, y) == pytest.approx(expected, abs=0.02)


def test_product_gain_scales_from_sample_to_all_rows(rng):
    x, z, noise = rng.uniform(-1, 1, (3, 3 * MAX_SAMPLE_ROWS))
    columns = {"x": x, "y": x * z + 0.3 * noise, "z": z}
    subset = {name: values[:MAX_SAMPLE_ROWS] for name, values in columns.items()}
    full_gain, subset_gain = (
        np.diff(score_families(table, [("y", "xz"), ("y", "")]).residual)
        for table in (columns, subset)
    )
    assert full_gain == pytest.approx(3 * subset_gain, rel=0.05)


def test_gain_equals_mutual_information_when_parent_sets_only_variance(rng):
    x = rng.standard_normal(ROW_COUNT)
    std = np.where(x > 0, 3, 1)
    y = rng.normal(0, std)
    mixture = (stats.norm.pdf(y, 0, 1) + stats.norm.pdf(y, 0, 3)) / 2
    expected = np.log2(stats.norm.pdf(y, 0, std) / mixture).mean()
    assert compute_gain_per_row(x, y) == pytest.approx(expected, abs=0.05)


def test_skewed_child_is_log_transformed(rng):
    x, noise = rng.standard_normal((2, ROW_COUNT))
    expected = compute_gain_per_row(x, x + noise)
    assert compute_gain_per_row(x, np.exp(2 * (x + noise))) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("add_ties", TIE_TRANSFORMS.values(), ids=TIE_TRANSFORMS)
def test_ties_give_no_spurious_gain(rng, add_ties):
    x, noise = rng.standard_normal((2, ROW_COUNT))
    y = 0.8 * x + 0.6 * noise
    assert compute_gain_per_row(x, add_ties(noise)) < 5 / ROW_COUNT  # the minimum edge penalty
    # By the data processing inequality, neither ties nor jitter can add information.
    untied_gain = compute_gain_per_row(x, y)
    assert 0.5 * untied_gain < compute_gain_per_row(x, add_ties(y)) < untied_gain + 0.03
    assert compute_gain_per_row(add_ties(x), add_ties(y)) < untied_gain + 0.03


def test_discrete_code_length_equals_entropy_without_parents():
    columns = {"ward": ["a", "a", "b", "c"] * 100, "smoker": ["no"] * 300 + ["yes"] * 100}
    scores = score_families(columns, [("ward", ""), ("smoker", "")])
    assert scores.residual == pytest.approx([400 * 1.5, 400 * 0.81128], abs=0.04)


@pytest.mark.parametrize(("intercept", "is_continuous"), [(0, True), (-3, False)])
def test_binary_code_length_matches_logistic_regression(rng, intercept, is_continuous):
    x, inactive = rng.standard_normal((2, ROW_COUNT))
    x = x if is_continuous else np.sign(x)  # least squares would select hinges for a rare event
    treated = rng.random(ROW_COUNT) < 0.4
    y = draw_binary(rng, intercept + 0.7 * x - 1.2 * treated)
    columns = {"inactive": inactive, "treated": treated, "x": x, "y": y}
    scores = score_families(columns, [("y", ["inactive", "treated", "x"])])
    assert scores.active_mask[0] == 0b110
    assert scores.model[0] == pytest.approx(4 * np.log2(ROW_COUNT) / 2, abs=0.5)
    design = np.column_stack([inactive, treated, x])
    assert scores.residual[0] == pytest.approx(compute_logistic_bits(design, y), abs=0.2)


def test_categorical_code_length_matches_multinomial_regression(rng):
    x = rng.random((2, ROW_COUNT)) < 0.5
    log_odds = np.array([[0, 0], [2, -1.5], [-1.5, 2]]) @ x
    y = np.array(["a", "b", "c"])[np.argmax(log_odds + rng.gumbel(size=log_odds.shape), axis=0)]
    scores = score_families({"u": x[0], "v": x[1], "y": y}, [("y", "uv")])
    assert scores.residual[0] == pytest.approx(compute_logistic_bits(x.T, y), abs=1)


def test_ordinal_code_length_matches_true_likelihood(rng):
    x = rng.standard_normal(ROW_COUNT)
    probability = 1 / (1 + np.exp(-x))  # a binomial count has adjacent-category logits
    y = rng.binomial(4, probability)
    expected = -np.log2(stats.binom.pmf(y, 4, probability)).sum()
    scores = score_families({"x": x, "y": y}, [("y", "x")])
    assert scores.residual[0] == pytest.approx(expected, abs=10)


@pytest.mark.parametrize("is_binary", [False, True])
def test_independence_statistic_is_chi_square_under_null(rng, is_binary):
    x = rng.standard_normal(400)
    children = {
        f"y{v}": draw_binary(rng, x) if is_binary else np.sin(2 * x) + rng.normal(0, 0.5, 400)
        for v in range(20)
    }
    inactive = {f"z{v}": rng.standard_normal(400) for v in range(20)}
    inactive |= {f"b{v}": rng.random(400) < 0.3 for v in range(20)}
    families = [(y, ["x", z]) for y in children for z in inactive]
    ratio, null_mean = run_independence_tests({"x": x, **children, **inactive}, families)

    statistic, dof = CHI_SQUARE_PER_BIT * ratio, np.rint(CHI_SQUARE_PER_BIT * null_mean)
    assert set(dof) == {1, 4}
    assert statistic.sum() == pytest.approx(dof.sum(), rel=0.1)
    assert stats.kstest(statistic[dof == 4], "chi2", args=(4,)).pvalue > 0.001
    assert 0.025 < np.mean(stats.chi2.sf(statistic, dof) < 0.05) < 0.075


@pytest.mark.parametrize("level_count", [3, 4, 5])
@pytest.mark.parametrize("is_heteroscedastic", [False, True])
def test_independence_statistic_is_chi_square_when_parent_has_few_knots(
    rng, level_count, is_heteroscedastic
):
    x = rng.standard_normal(400)
    grade = stats.binom.ppf(stats.norm.cdf(0.8 * x + rng.normal(0, 0.6, 400)), level_count - 1, 0.5)
    std = np.exp(0.4 * x) if is_heteroscedastic else np.ones(400)
    children = {f"y{v}": rng.normal(x, std) for v in range(60)}
    families = [(y, ["x", "grade"]) for y in children]
    ratio, null_mean = run_independence_tests({"x": x, "grade": grade, **children}, families)
    assert set(np.rint(CHI_SQUARE_PER_BIT * null_mean)) == {level_count - 1}
    # The tolerance covers sampling error, and the inflation that estimating a scale model causes.
    assert ratio.sum() == pytest.approx(null_mean.sum(), rel=0.5)


def test_independence_statistic_measures_effect_below_term_cost(rng):
    treated, noise = np.arange(ROW_COUNT) % 2, rng.standard_normal(ROW_COUNT // 2).repeat(2)
    columns = {"x": treated, "y": 0.1 * treated + noise}  # the effect is 0.05² of the variance
    assert score_families(columns, [("y", "x")]).active_mask[0] == 0
    [ratio], _ = run_independence_tests(columns, [("y", "x")])
    assert ratio == pytest.approx(ROW_COUNT / 2 * np.log2(1 + 0.05**2), abs=0.4)


def test_imputation_gives_independent_parent_no_gain(rng):
    x, y = (add_missing_values(rng, values, 0.6) for values in rng.standard_normal((2, ROW_COUNT)))
    assert compute_gain_per_row(x, y) < 0


@pytest.mark.parametrize("row_count", [100, 2000])
@pytest.mark.parametrize("risk", [0.4, 1])
def test_gain_equals_mutual_information_when_parent_separates_levels(rng, row_count, risk):
    x = np.arange(row_count) % 2 == 0
    y = x & (rng.random(row_count) < risk)
    marginal, conditional = stats.bernoulli.entropy([y.mean(), y[x].mean()]) / np.log(2)
    expected = row_count * (marginal - conditional / 2)
    assert row_count * compute_gain_per_row(x, y) == pytest.approx(expected, abs=10)
