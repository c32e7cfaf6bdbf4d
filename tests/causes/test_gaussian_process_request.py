"""A site's responses to a GaussianProcessRequest."""

import numpy as np
import polars as pl
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from orion_core import InputError
from orion_core.analysis.inference import compute_cochran_q
from orion_core.messages.gaussian_process import STEPS_PER_DOUBLING, GaussianProcessRequest
from orion_core.messages.residuals import SCALE_TOLERANCE
from orion_core.messages.score import UNITS_PER_BIT, pack_parents
from orion_core.site.gp.columns import standardise_columns
from orion_core.site.gp.handler import estimate_log_scale
from orion_core.site.local import LocalSite
from orion_core.site.tables.reader import read_table
from tests.core.site_requests import compute_share, resolve_families


def build_request(parent_sets, is_log_scale=0):
    """Fit `pressure` on each of `parent_sets`, in which 1 is `age` and 2 is `dose`."""
    zeros = np.zeros(len(parent_sets), np.int32)
    return GaussianProcessRequest(
        ("pressure", "age", "dose"), zeros, pack_parents(parent_sets), zeros + is_log_scale
    )


def request_fits(table, parent_sets, is_log_scale=0):
    site, request = LocalSite(read_table("site", table)), build_request(parent_sets, is_log_scale)
    families = resolve_families(site, request)
    return site.kernels.fit_gaussian_processes(families, request.is_log_scale)


def test_response_holds_scikit_learn_likelihood_as_integer(make_hospital):
    table = make_hospital(0, rows=150)
    response = request_fits(table, [(1, 2)])
    assert all(field.dtype == np.int64 and field.shape == (1,) for field in vars(response).values())

    kernel = ConstantKernel() * RBF([1, 1]) + WhiteKernel()
    reference = GaussianProcessRegressor(kernel, normalize_y=True)
    reference.fit(
        standardise_columns(table["age", "dose"].to_numpy()), table["pressure"].to_numpy()
    )
    nats = response.log_likelihood[0] / UNITS_PER_BIT * np.log(2)
    assert nats == pytest.approx(reference.log_marginal_likelihood(), abs=0.7)


def test_fit_is_independent_of_batch(hospitals):
    single, batched = (
        request_fits(hospitals["east"], [(2, 1)]),
        request_fits(hospitals["east"], [(), (1,), (1, 2)]),
    )
    assert [field[0] for field in vars(single).values()] == [f[2] for f in vars(batched).values()]


def test_residual_scale_is_in_outcome_units(hospitals):
    original = request_fits(hospitals["east"], [(1, 2)])
    doubled = request_fits(hospitals["east"].with_columns(pl.col("pressure") * 2), [(1, 2)])
    mean_abs = 2 ** (original.residual_scale[0] / STEPS_PER_DOUBLING)
    assert mean_abs == pytest.approx(0.4 * np.sqrt(2 / np.pi), rel=0.15)
    assert doubled.residual_scale[0] - original.residual_scale[0] == pytest.approx(
        STEPS_PER_DOUBLING, abs=80
    )


def test_log_scale_is_ignored_when_outcome_has_negative_values(hospitals):
    assert request_fits(hospitals["east"], [(1,)], is_log_scale=1).is_log_scale.tolist() == [0]


def test_statistics_are_withheld_below_min_rows(make_hospital):
    response = request_fits(make_hospital(0, rows=15), [(1,)])
    assert [response.row_count[0], response.log_likelihood[0], response.residual_scale[0]] == [
        0,
        0,
        0,
    ]


@pytest.mark.parametrize("parents", [(0,), (1, 1), (3,)])
def test_site_rejects_malformed_family(hospitals, parents):
    with pytest.raises(InputError):
        compute_share(LocalSite(read_table("site", hospitals["east"])), build_request([parents]))


@pytest.mark.parametrize("site_count", [2, 20])
def test_invariance_test_keeps_level_and_power_when_tails_are_heavy(site_count):
    rng = np.random.default_rng(0)

    def is_rejected(scale_ratio):
        residuals = rng.standard_t(3, (site_count, 300))
        residuals[0] *= scale_ratio
        values, errors = np.array([estimate_log_scale(site, 300) for site in residuals]).T
        moments = np.vander(values, 3, increasing=True).T @ (errors**2 + SCALE_TOLERANCE**2) ** -1
        return compute_cochran_q(site_count, moments).p_value < 0.05

    assert np.mean([is_rejected(1) for _ in range(150)]) <= 0.05
    assert np.mean([is_rejected(1.7) for _ in range(30)]) >= 0.9
