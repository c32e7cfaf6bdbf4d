"""The MARS kernel, compared with plain least squares and with py-earth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orion_core.messages.describe import ColumnKind
from orion_core.messages.score import pack_parents
from orion_core.site.mars.basis import FactorDictionary
from orion_core.site.mars.fit import ADAPTIVE, ADDITIVE, PRODUCTS, evaluate_terms, fit_families
from orion_core.site.mars.stepwise import NO_FACTOR
from orion_core.site.preparation.encoding import FeatureEncoder
from orion_core.site.tables.table import Column

FUNCTIONS = {
    "linear": lambda x: 2 * x[0] - x[2],
    "additive": lambda x: np.sin(2 * x[0]) + np.abs(x[1]) + np.tanh(3 * x[2]),
    "product": lambda x: x[0] * x[1] + np.maximum(x[2], 0),
    "nonlinear_product": lambda x: 2 * np.tanh(x[0]) * np.tanh(x[1]) + x[2] ** 2 / 2,
}


def simulate_regression(seed, function, row_count, noise=0.4, correlation=0.0):
    """Return four predictors and then the response, with shape (5, row_count)."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((4, row_count))
    x[1:] = correlation * x[0] + np.sqrt(1 - correlation**2) * x[1:]
    return np.vstack([x, FUNCTIONS[function](x) + noise * rng.standard_normal(row_count)])


def encode_values(values):
    columns = [Column(f"v{v}", ColumnKind.NUMERIC, values.shape[1]) for v in range(len(values))]
    encoder = FeatureEncoder(columns, values, refined=False)
    return encoder, encoder.build_basis(encoder.encode_features(values))


def fit_last_variable(values, model_class, **options):
    """Fit the last variable on all others. Return the basis, the fits and the selected terms."""
    encoder, basis = encode_values(values)
    response, parents = encoder.response_factors[-1], pack_parents([tuple(range(len(values) - 1))])
    fits = fit_families(basis, response, parents, model_class, keep_terms=True, **options)
    return basis, fits, fits.terms[fits.terms["first_factor"] != NO_FACTOR]


def solve_least_squares(basis, terms):
    """Return NumPy's coefficients, fitted values and residual variance for `terms`."""

    def evaluate_factor(index):
        if index == NO_FACTOR:
            return 1
        factor = basis.factors[index]
        clipped = basis.features[factor["feature"]].clip(factor["lower"], factor["upper"])
        return clipped - clipped.mean()

    response = basis.features[-1]
    columns = [
        evaluate_factor(t["first_factor"]) * evaluate_factor(t["second_factor"]) for t in terms
    ]
    design = np.column_stack([np.ones(len(response)), *columns])
    solution = np.linalg.lstsq(design, response)[0]
    return solution[1:], design @ solution, np.var(response - design @ solution)


@given(
    seed=st.integers(0, 1000),
    function=st.sampled_from(sorted(FUNCTIONS)),
    row_count=st.sampled_from([40, 300, 2500]),
    noise=st.sampled_from([0.02, 0.4, 2.0]),
    correlation=st.sampled_from([0, 0.7, 0.99]),
    model_class=st.sampled_from([ADDITIVE, PRODUCTS]),
)
def test_fit_matches_least_squares(seed, function, row_count, noise, correlation, model_class):
    values = simulate_regression(seed, function, row_count, noise, correlation)
    basis, fits, terms = fit_last_variable(values, model_class)
    coefficients, fitted, variance = solve_least_squares(basis, terms)

    # Single precision gives the variance to 10⁻⁶ of the response's, and so the fit to 10⁻³.
    implied_variance = 2 ** (2 * fits.residual_bits[0] / row_count) / (2 * np.pi * np.e)
    assert implied_variance == pytest.approx(variance, abs=1e-6)
    assert np.ptp(evaluate_terms(basis.factors, terms, basis.features) - fitted) < 1e-3
    tolerance = 1e-3 * np.abs(coefficients).max(initial=1)
    assert terms["coefficient"] == pytest.approx(coefficients, abs=tolerance)
    assert fits.model_bits[0] == pytest.approx(terms["cost"].sum())


@pytest.mark.parametrize("function", FUNCTIONS)
def test_pruning_keeps_only_terms_with_net_gain(function):
    basis, _, terms = fit_last_variable(simulate_regression(1, function, 500), PRODUCTS)
    variance = solve_least_squares(basis, terms)[2]
    for t, term in enumerate(terms):
        reduced_variance = solve_least_squares(basis, np.delete(terms, t))[2]
        assert 250 * np.log2(reduced_variance / variance) >= term["cost"]


@pytest.mark.parametrize(
    ("function", "active_mask", "has_products"),
    [("linear", 0b101, False), ("additive", 0b111, False), ("product", 0b111, True)],
)
def test_fit_selects_true_parents(function, active_mask, has_products):
    _, fits, _ = fit_last_variable(simulate_regression(2, function, 1000), PRODUCTS)
    assert (fits.active_mask[0], fits.product_count[0] > 0) == (active_mask, has_products)


def test_linear_term_costs_half_log_n_plus_one_bit():
    _, fits, _ = fit_last_variable(simulate_regression(3, "linear", 1024), PRODUCTS)
    assert fits.model_bits[0] == pytest.approx(2 * (5 + 1), abs=0.2)


@pytest.mark.parametrize("max_terms", [1, 3])
def test_fit_respects_max_terms(max_terms):
    values = simulate_regression(4, "additive", 1000)
    _, _, terms = fit_last_variable(values, PRODUCTS, max_terms=max_terms)
    assert len(terms) == max_terms


@pytest.mark.parametrize("model_class", [ADDITIVE, PRODUCTS, ADAPTIVE])
def test_exact_fit_is_finite_and_selects_first_parent_when_collinear(model_class):
    x = np.random.default_rng(5).standard_normal(200)
    _, fits, _ = fit_last_variable(np.vstack([x, 3 * x, 1 - x]), model_class)
    assert fits.active_mask[0] == 0b01
    assert -32 * 200 < fits.residual_bits[0] < -5 * 200


@pytest.mark.parametrize(("model_class", "is_test"), [(ADAPTIVE, False), (PRODUCTS, True)])
def test_fit_is_independent_of_batch(model_class, is_test):
    encoder, basis = encode_values(simulate_regression(6, "nonlinear_product", 400, noise=0.1))
    families = [(4, (0, 1, 2)), (4, (0, 1, 3)), (4, (0,)), (0, (1, 4)), (2, (1, 4)), (4, (1, 0, 3))]

    def fit_batch(batch):
        children, parents = zip(*batch, strict=True)
        responses = encoder.first_responses[list(children)]
        fits = fit_families(basis, responses, pack_parents(parents), model_class, is_test=is_test)
        code_lengths = fits.model_bits, fits.residual_bits, fits.log_likelihood_ratio
        return np.column_stack([*code_lengths, fits.null_mean, fits.active_mask])

    expected = np.vstack([fit_batch([family]) for family in families])
    assert fit_batch(families) == pytest.approx(expected)


@given(split=st.integers(1, 2999))
def test_gram_sums_are_additive_over_partitions(split):
    features = np.random.default_rng(7).standard_normal((2, 3000))
    dictionary = FactorDictionary([[np.linspace(-1.5, 1.5, 7)], [np.array([0.2])]])
    first, second = map(dictionary.compute_sums, np.split(features, [split], axis=1))
    factors = dictionary.build_basis(features, first + second).factors
    clipped = features[factors["feature"]].clip(
        factors["lower"][:, None], factors["upper"][:, None]
    )
    assert factors["mean"] == pytest.approx(clipped.mean(axis=1))
    assert factors["squared_norm"] == pytest.approx(3000 * clipped.var(axis=1))


@pytest.mark.filterwarnings("ignore")
def test_held_out_error_is_close_to_py_earth():
    earth = pytest.importorskip("pyearth", reason="needs py-earth2: uv sync --group oracle")
    ratios = []
    for function in FUNCTIONS:
        training = simulate_regression(8, function, 500)
        basis, _, terms = fit_last_variable(training, PRODUCTS)
        held_out = encode_values(training)[0].encode_features(
            simulate_regression(9, function, 4000)
        )
        offset = evaluate_terms(basis.factors, terms, basis.features).mean()
        errors = held_out[-1] - evaluate_terms(basis.factors, terms, held_out) + offset
        baseline = earth.Earth(max_degree=2).fit(basis.features[:-1].T, basis.features[-1])
        baseline_errors = held_out[-1] - baseline.predict(held_out[:-1].T)
        ratios.append(np.linalg.norm(errors) / np.linalg.norm(baseline_errors))
    assert np.mean(ratios) < 1.05
    assert max(ratios) < 1.15
