"""Every kernel must work on a site of a few rows, and add no evidence there by chance."""

from typing import NamedTuple

import numpy as np
import pytest

from orion_core.messages.describe import ColumnKind
from orion_core.messages.limits import DEFAULT_POLICY, SiteLimits
from orion_core.messages.residuals import ResidualTest
from orion_core.messages.score import UNITS_PER_BIT, Scorer, pack_parents
from orion_core.site.families.batch import LocalFamilies
from orion_core.site.local import LocalSite
from orion_core.site.scoring.records import sum_code_lengths
from orion_core.site.tables.table import Column, RecordedTable, Table

LIMITS = pytest.mark.parametrize("limits", [SiteLimits(), DEFAULT_POLICY], ids=["exact", "policy"])


class FixedPartition(NamedTuple):
    values: dict
    row_count: int

    def read_columns(self, names):
        return np.array([self.values[name] for name in names])


def create_site(row_count, limits, rng):
    """Return a site with independent columns of every kind, even those that a reader would drop."""
    numeric, incomplete = ColumnKind.NUMERIC, rng.normal(size=row_count)
    incomplete[1::3] = np.nan
    specs = {
        "age": (numeric, (), rng.normal(size=row_count)),
        "binary": (ColumnKind.BINARY, ("no", "yes"), rng.integers(2, size=row_count)),
        "category": (ColumnKind.CATEGORICAL, ("a", "b", "c"), rng.integers(3, size=row_count)),
        "constant": (numeric, (), np.ones(row_count)),
        "count": (numeric, (), rng.poisson(1, row_count)),
        "empty": (numeric, (), np.full(row_count, np.nan)),
        "incomplete": (numeric, (), incomplete),
        "skewed": (numeric, (), rng.lognormal(size=row_count)),
    }
    values = np.array([column for *_, column in specs.values()], dtype=float)
    columns = tuple(
        Column(name, kind, int(np.isfinite(column).sum()), levels)
        for name, (kind, levels, column) in specs.items()
    )
    partitions = (FixedPartition(dict(zip(specs, values, strict=True)), row_count),)
    return LocalSite(Table(columns, partitions, "site", RecordedTable((), partitions)), limits)


def compute_evidence(site):
    """Return the bits of evidence for each ordered pair of columns, from each kernel."""
    children, tested = np.array(np.nonzero(1 - np.eye(len(site.table.columns))), np.int32)
    roots = (LocalFamilies(c, pack_parents([()] * len(c))) for c in (children, tested))
    (null, other), full = roots, LocalFamilies(children, tested[:, None])
    evidence = {}
    for scorer in Scorer:
        costs = (sum_code_lengths(site.kernels.score_families(scorer, f)) for f in (null, full))
        evidence[scorer.name] = np.subtract(*costs)
    evidence["independence"] = site.kernels.test_independence(null, tested)[0]
    for test in ResidualTest:
        results = site.kernels.test_residuals(test, null, other)
        evidence[test.name] = (results.log_likelihood_ratio - results.null_mean) / UNITS_PER_BIT
    return evidence


@LIMITS
@pytest.mark.parametrize("row_count", [1, 2, 3, 4, 7, 12, 24])
def test_kernels_add_no_evidence_between_independent_columns(row_count, limits):
    rng = np.random.default_rng(row_count)
    sites = [compute_evidence(create_site(row_count, limits, rng)) for _ in range(8)]
    for kernel in sites[0]:
        bits = np.array([evidence[kernel] for evidence in sites])
        assert np.isfinite(bits).all(), kernel
        assert bits.mean() < 0.2, kernel
        assert bits.sum(axis=0).max() < 20, kernel


@LIMITS
@pytest.mark.parametrize("row_count", [1, 4, 24])
def test_families_with_several_parents_have_finite_outputs(row_count, limits):
    site = create_site(row_count, limits, np.random.default_rng(0))
    children = np.arange(len(site.table.columns), dtype=np.int32)
    parents = (children[:, None] + np.arange(1, 5, dtype=np.int32)) % len(children)
    full, given = LocalFamilies(children, parents), LocalFamilies(children, parents[:, :-1])
    outputs = [sum_code_lengths(site.kernels.score_families(scorer, full)) for scorer in Scorer]
    outputs += site.kernels.test_independence(given, parents[:, -1])
    assert np.isfinite(outputs).all()
    other = LocalFamilies(parents[:, -1], parents[:, :1])
    results = [
        site.kernels.test_residuals(t, given, other).log_likelihood_ratio for t in ResidualTest
    ]
    results.append(site.kernels.fit_gaussian_processes(given, children % 2).log_likelihood)
    assert np.abs(results).max() < 1000 * UNITS_PER_BIT
