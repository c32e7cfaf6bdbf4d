"""Signed score tests, compared with statsmodels, and the edges that they add."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2, kstest
from statsmodels.stats.contingency_tables import StratifiedTable

from orion_core import Settings, discover
from orion_core.analysis.client import SiteClient
from orion_core.analysis.codebook.opening import open_study
from orion_core.analysis.families import FamilyClient
from orion_core.analysis.tasks.discover import run_discovery
from orion_core.messages.limits import DEFAULT_POLICY, SiteLimits
from orion_core.site.federation import LocalFederation
from orion_core.site.tables.reader import read_sites
from tests.core.samples import get_edges, get_skeleton

LABELS = np.array(["north", "south", "east", "west"])


def split_sites(columns, site_count):
    frame = pl.DataFrame(columns, nan_to_null=True)
    return {f"s{index:02}": frame.gather_every(site_count, index) for index in range(site_count)}


def run_signed_tests(frames, families, limits=SiteLimits()):  # noqa: B008
    """Return the signed test of each (child, *given, tested) tuple of names."""
    with LocalFederation(read_sites(frames), limits) as federation:
        study = open_study(federation)
        indices = (tuple(map(study.get_index, family)) for family in families)
        families = [(child, tuple(parents)) for child, *parents in indices]
        tests = FamilyClient(SiteClient(federation, study)).run_pooled_tests(families)
    return [tests[family].signed if family in tests else None for family in families]


def test_binary_test_equals_cochran_mantel_haenszel():
    rng = np.random.default_rng(0)
    z = rng.integers(3, size=4000)
    x = rng.random(4000) < 0.2 + 0.2 * z
    y = rng.random(4000) < 0.2 + 0.15 * z + 0.06 * x
    frames = split_sites({"x": x, "y": y, "z": LABELS[z]}, 4)
    # One site's own levels are in another order, and under other labels.
    frames["s01"] = frames["s01"].with_columns(pl.col("x").cast(pl.Int8))
    strata = np.arange(4000) % 4 * 3 + z
    expected = StratifiedTable.from_data(0, 1, 2, np.c_[x, y, strata]).test_null_odds().statistic
    [test] = run_signed_tests(frames, ["yzx"])
    assert (test.statistic, test.dof) == (pytest.approx(expected, rel=0.01), 1)


@pytest.mark.parametrize("limits", [SiteLimits(), DEFAULT_POLICY], ids=["local", "default"])
def test_statistic_is_chi_square_given_mixed_confounders(limits):
    rng, row_count = np.random.default_rng(1), 2400
    age, ward = rng.normal(size=row_count), rng.integers(3, size=row_count)
    latent = np.tanh(age) + ward / 2 + rng.normal(size=(24, row_count))
    columns = {"age": age, "ward": LABELS[ward]}
    for index, values in enumerate(latent):
        levels = LABELS[np.digitize(values, [0, 1])]
        with_gaps = np.where(rng.random(row_count) < 0.2, np.nan, values)
        columns[f"v{index}"] = (with_gaps, values > 0.5, levels)[index % 3]
    families = [(f"v{i}", "age", "ward", f"v{j}") for i in range(24) for j in range(i)]
    tests = run_signed_tests(split_sites(columns, 6), families, limits)
    p_values = [chi2.sf(test.statistic, test.dof) for test in tests]
    assert {test.dof for test in tests} == {1, 2, 4}
    assert kstest(p_values, "uniform").statistic < 0.12
    assert min(p_values) > 1e-4


def test_pair_with_sparse_pooled_cell_is_withheld():
    index = np.arange(900)
    columns = {"x": index < 30, "y": (index >= 29) & (index < 59), "z": index % 2 == 0}
    tests = run_signed_tests(split_sites(columns, 3), ["yx", "zx"], DEFAULT_POLICY)
    assert [test is None for test in tests] == [True, False]


def simulate_weak_effect(signs):
    rng, frames = np.random.default_rng(2), {}
    for index, slope in enumerate(signs):
        x, y, z = rng.normal(size=(3, 100))
        frames[f"s{index:02}"] = pl.DataFrame({"x": x, "y": y + slope * x, "z": z})
    return frames


def test_signed_test_finds_effect_that_is_weak_at_every_site():
    frames = simulate_weak_effect([0.1] * 30)
    result = discover(frames, default_policy=True)
    assert get_skeleton(get_edges(result)) == get_skeleton(["xy"])
    # An older config releases no signed test.
    older = replace(DEFAULT_POLICY, releases_regression=False)
    with LocalFederation(read_sites(frames), older) as federation:
        assert run_discovery(federation, Settings()).edges == []


def test_edge_is_kept_when_its_sign_differs_between_sites():
    result = discover(simulate_weak_effect([0.35, -0.35] * 3), default_policy=True)
    assert get_skeleton(get_edges(result)) == get_skeleton(["xy"])
