"""A site's residual tests, compared with their theoretical values."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2, kstest

from orion_core import InputError
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT
from orion_core.messages.gaussian_process import STEPS_PER_DOUBLING
from orion_core.messages.limits import SiteLimits
from orion_core.messages.residuals import ResidualTest, ResidualTestRequest
from orion_core.messages.score import UNITS_PER_BIT, pack_parents
from orion_core.site.local import LocalSite
from orion_core.site.tables.reader import read_table
from tests.core.site_requests import compute_share, create_site, resolve_families


def build_request(columns, test, families):
    names = tuple(columns)
    children = np.array([names.index(child) for child, _ in families], np.int32)
    parents = pack_parents([tuple(map(names.index, causes)) for _, causes in families])
    return ResidualTestRequest(test, names, children, parents)


def run_residual_test(columns, test, families):
    """Return the kernel's results for consecutive pairs of `families`."""
    site = create_site(columns)
    batch = resolve_families(site, build_request(columns, test, families))
    first, second = (batch.select_rows(slice(start, None, 2)) for start in range(2))
    return site.kernels.test_residuals(test, first, second)


def test_dependence_statistic_is_conservative_chi_square_under_true_model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    effects = {f"y{index}": x + rng.standard_t(5, 1000) / 2 for index in range(60)}
    families = [family for y in effects for family in ((y, "x"), ("x", ""))]
    response = run_residual_test({"x": x, **effects}, ResidualTest.DEPENDENCE, families)
    statistics, dof = (
        CHI_SQUARE_PER_BIT * units / UNITS_PER_BIT
        for units in (response.log_likelihood_ratio, response.null_mean)
    )
    assert dof == pytest.approx(16, abs=0.1)
    # The fit absorbs some of the dependence, so the test is conservative.
    assert kstest(statistics, chi2(16).cdf, alternative="less").pvalue > 0.01
    assert statistics.mean() > 8


def test_dependence_test_rejects_reverse_fit_and_estimates_noise_scale():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    families = [("y", "x"), ("x", ""), ("x", "y"), ("y", "")]
    response = run_residual_test(
        {"x": x, "y": 3 * np.abs(x) + 0.5 * noise}, ResidualTest.DEPENDENCE, families
    )
    assert (
        response.log_likelihood_ratio[0]
        < 3 * response.null_mean[0]
        < response.log_likelihood_ratio[1] / 5
    )
    scale = 2 ** (response.residual_scale[0] / STEPS_PER_DOUBLING)
    assert scale == pytest.approx(0.5 * np.sqrt(2 / np.pi), rel=0.06)


def test_residual_parent_gain_matches_latent_cause():
    z, latent, noise = np.random.default_rng(0).normal(size=(3, 2000))
    columns = {"z": z, "x": 2 * z + latent, "y": latent + noise}
    response = run_residual_test(
        columns, ResidualTest.RESIDUAL_PARENT, [("y", ""), ("x", "z"), ("y", ""), ("x", "")]
    )
    expected = [
        -1000 * np.log2(1 - np.corrcoef(columns["y"], values)[0, 1] ** 2)
        for values in (latent, columns["x"])
    ]
    assert response.log_likelihood_ratio / UNITS_PER_BIT == pytest.approx(expected, abs=25)


@pytest.mark.parametrize("test", ResidualTest)
def test_edge_counts_towards_parent_limit(test):
    columns = dict(zip("xyz", np.random.default_rng(0).normal(size=(3, 200)), strict=True))
    site = LocalSite(read_table("a", pl.DataFrame(columns)), SiteLimits(max_parents=1))
    with pytest.raises(InputError, match="max_parents=1"):
        compute_share(site, build_request(columns, test, [("z", ""), ("y", "x")]))
