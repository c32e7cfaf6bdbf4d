"""Batching, caching, absent columns and round counting in the clients of the analysis."""

import numpy as np
import pytest
from scipy.stats import chi2

from orion_core.analysis.client import SiteClient
from orion_core.analysis.codebook.opening import open_study
from orion_core.analysis.families import FamilyClient
from orion_core.analysis.inference import ChiSquareTest, compute_evidence_bits
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT
from orion_core.messages.limits import SiteLimits
from orion_core.messages.residuals import ResidualTest
from orion_core.site.federation import LocalFederation
from orion_core.site.tables.reader import read_sites
from tests.core.samples import simulate_network, simulate_sites
from tests.core.site_requests import run_independence_tests

A, B, C = range(3)
# Two sites with a → c ← b, where site s1 does not measure `a`.
FRAMES = simulate_sites(lambda rng, _: simulate_network(rng, 400, {"a": "", "b": "", "c": "ab"}), 2)
FRAMES["s1"] = FRAMES["s1"].drop("a")


def create_client(federation, on_progress=None):
    return FamilyClient(SiteClient(federation, open_study(federation), on_progress))


@pytest.fixture(scope="module")
def tables():
    return read_sites(FRAMES)


@pytest.fixture
def federation(tables):
    with LocalFederation(tables) as federation:
        yield federation


def test_fetch_scores_requests_each_family_once(federation):
    progress = []
    client = create_client(federation, progress.append)
    first = client.fetch_scores([(C, (B,)), (C, ()), (C, (B,))])
    expected, first[:] = first[1:].copy(), 0
    assert (client.fetch_scores([(C, ()), (C, (B,))]) == expected).all()
    client.fetch_scores([(C, ()), (A, ())])
    assert [(report.rounds, report.fits) for report in progress] == [(1, 0), (2, 4)]


def test_cached_scores_equal_uncached_scores_after_cache_grows(federation):
    families = [(C, (B,)), (A, ()), (C, (A, B)), (B, (A,)), (B, ()), (A, (B, C))]
    client = create_client(federation)
    for stop in range(len(families) + 1):
        cached = client.fetch_scores(families[:stop])
    assert federation.round_count == 1 + len(families)
    assert np.array_equal(cached, create_client(federation).fetch_scores(families))


def test_client_skips_family_when_it_exceeds_lowest_max_parents(tables):
    limits = {"s0": SiteLimits(), "s1": SiteLimits(max_parents=1)}
    with LocalFederation(tables, limits) as federation:
        client, families = create_client(federation), [(C, (A, B)), (C, (B,))]
        assert list(client.run_independence_tests(families)) == families[1:]
        edges = [(A, B), (B, C)]
        totals = client.run_residual_tests(ResidualTest.DEPENDENCE, [(), (A,), (B,)], edges)
    assert totals.any(axis=1).tolist() == [True, False]


def test_client_sends_nothing_when_batch_is_empty(federation):
    client = create_client(federation)
    assert client.fetch_scores([]).shape == (0, 2)
    assert client.run_residual_tests(ResidualTest.RESIDUAL_PARENT, [(), (), ()], []).shape == (0, 4)
    assert client.run_independence_tests([]) == {}
    assert federation.round_count == 1


def test_pooled_tests_skip_site_when_conditioning_variable_is_unmeasured(federation):
    [pooled] = create_client(federation).run_independence_tests([(C, (A, B))]).values()
    expected = run_independence_tests(FRAMES["s0"].to_dict(), [("c", "ab")])[:, 0]
    assert [pooled.log_likelihood_ratio, pooled.null_mean] == pytest.approx(expected)


@pytest.mark.parametrize("dof", [1, 5, 80])
def test_evidence_bits_bound_p_value(dof):
    for statistic in np.linspace(0, 4 * dof + 40, 20):
        test = ChiSquareTest(statistic, dof)
        assert test.p_value == pytest.approx(chi2.sf(statistic, dof))
        assert test.p_value <= 2**-test.evidence_bits
        vectorised = compute_evidence_bits(test.null_mean, test.log_likelihood_ratio)
        assert test.evidence_bits == pytest.approx(vectorised)


@pytest.mark.parametrize("dof", [1, 12])
def test_noisy_p_value_matches_simulation(dof):
    rng, statistic = np.random.default_rng(0), chi2.isf(0.02, dof)
    draws = rng.chisquare(dof, 200_000) + rng.normal(0, 2 * CHI_SQUARE_PER_BIT, 200_000)
    p_value = ChiSquareTest(statistic, dof).compute_noisy_p_value(noise_bits=2)
    assert p_value == pytest.approx(np.mean(draws > statistic), rel=0.1)
