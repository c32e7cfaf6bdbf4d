"""Gaussian process fits, compared with scikit-learn and with quadrature."""

from functools import partial

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from orion_core.site.gp.columns import standardise_columns
from orion_core.site.gp.fit import MAX_EXACT_ROWS, fit_gaussian_process
from orion_core.site.gp.kernel import NystromFactor, compute_rbf
from orion_core.site.gp.logistic import approximate_evidence
from orion_core.site.gp.models import ExactGaussianProcess, LowRankGaussianProcess


def simulate_regression(row_count, output_count=1, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, 3))
    signal = np.sin(2 * x[:, :1]) + x[:, 1:2] ** 2 / 2
    return x, standardise_columns(signal + 0.4 * rng.standard_normal((row_count, output_count)))


def build_reference(length_scales, signal_variance, noise_variance, **options):
    kernel = ConstantKernel(signal_variance) * RBF(length_scales) + WhiteKernel(noise_variance)
    return GaussianProcessRegressor(kernel, alpha=0, **options)


@pytest.mark.parametrize(
    ("build_model", "tolerance"),
    [
        (ExactGaussianProcess, 1e-8),
        (partial(LowRankGaussianProcess, max_rank=150, tolerance=1e-6), 1e-3),
    ],
)
@pytest.mark.parametrize("output_count", [1, 2])
def test_model_matches_scikit_learn(build_model, tolerance, output_count):
    (x, y), (new_x, _) = simulate_regression(150, output_count), simulate_regression(20, seed=1)
    length_scales, snr = np.array([1.2, 2.0, 6.0]), 9.0
    model = build_model(x / length_scales, y, snr)
    noise = model.noise_variance
    reference = build_reference(length_scales, snr * noise, noise, optimizer=None).fit(x, y)

    theta = reference.kernel_.theta
    likelihood, gradient = reference.log_marginal_likelihood(theta, eval_gradient=True)
    assert model.log_likelihood == pytest.approx(likelihood, abs=tolerance)
    assert model.compute_gradient() == pytest.approx(gradient[:-1], abs=10 * tolerance)
    mean, std = model.predict(new_x / length_scales)
    expected_mean, expected_std = reference.predict(new_x, return_std=True)
    assert mean == pytest.approx(expected_mean.reshape(20, -1), abs=tolerance)
    assert std == pytest.approx(expected_std.reshape(20, -1)[:, 0], abs=tolerance)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("row_count", "model_type"),
    [(120, ExactGaussianProcess), (MAX_EXACT_ROWS + 50, LowRankGaussianProcess)],
)
def test_fit_reaches_scikit_learn_optimum(row_count, model_type):
    (x, y), (new_x, _) = simulate_regression(row_count), simulate_regression(200, seed=1)
    fit = fit_gaussian_process(x, np.arange(3), y)
    reference = build_reference(np.ones(3), 1.0, 1.0).fit(x, y)

    assert isinstance(fit.model, model_type)
    assert fit.model.log_likelihood == pytest.approx(reference.log_marginal_likelihood(), abs=0.7)
    assert np.std(fit.predict(new_x)[0][:, 0] - reference.predict(new_x)) < 0.03
    assert fit.length_scales[2] > 5 * fit.length_scales[:2].max()


@pytest.mark.parametrize("seed", range(5))
def test_low_rank_likelihood_is_lower_bound(seed):
    x, y = simulate_regression(200, seed=seed)
    models = [LowRankGaussianProcess(x / 1.5, y, 10.0, rank, 1e-6) for rank in (10, 40, 160)]
    low, middle, high = (model.log_likelihood for model in models)
    assert low < middle < high <= ExactGaussianProcess(x / 1.5, y, 10.0).log_likelihood


def test_nystrom_rank_equals_number_of_distinct_points():
    points = np.random.default_rng(0).integers(0, 2, (500, 2)).astype(float)
    features = NystromFactor.from_points(points, 100, 1e-9).features
    assert len(features) == 4
    assert features.T @ features == pytest.approx(compute_rbf(points, points))


def test_laplace_approximation_matches_quadrature():
    events = (np.random.default_rng(0).random(200) < 0.3) * 1.0

    def compute_density(weight):
        risk = expit(logit(events.mean()) + 3 * weight)
        return norm.pdf(weight) * np.prod(2 * np.where(events, risk, 1 - risk))

    expected = np.log(quad(compute_density, -1, 1, points=[0])[0]) - len(events) * np.log(2)
    assert approximate_evidence(np.empty((0, 200)), events) == pytest.approx(expected, abs=0.01)


def test_likelihood_is_finite_when_outcome_is_deterministic():
    x, _ = simulate_regression(500)
    fit = fit_gaussian_process(x, np.arange(3), standardise_columns(x[:, :1] + x[:, 1:2]))
    assert 2000 < fit.model.log_likelihood < 5000
