"""Before any noise is added, a site's fits must not depend on a sparse cell or on one outlier."""

from itertools import product

import numpy as np
import polars as pl
import pytest

from orion_core.messages.limits import DEFAULT_POLICY, SiteLimits
from orion_core.messages.score import UNITS_PER_BIT, Scorer, pack_parents, split_last_parent
from orion_core.site.families.batch import LocalFamilies
from orion_core.site.local import LocalSite
from orion_core.site.scoring.records import sum_code_lengths
from orion_core.site.tables.reader import read_table

EXACT = SiteLimits()


def create_site(columns, limits=DEFAULT_POLICY):
    return LocalSite(read_table("site", pl.DataFrame(columns, nan_to_null=True)), limits)


def build_families(site, families):
    indices = site.table.column_indices
    children = np.array([indices[child] for child, *_ in families], np.int32)
    return LocalFamilies(children, pack_parents([tuple(map(indices.get, f[1:])) for f in families]))


def compute_costs(site, families, scorer=Scorer.REFINED):
    return sum_code_lengths(site.kernels.score_families(scorer, build_families(site, families)))


def compute_all_outputs(site, families):
    """Return the bits of both scorers, the independence test and the Gaussian process."""
    batch = build_families(site, families)
    given, tested = split_last_parent(batch.parents)
    tests = site.kernels.test_independence(LocalFamilies(batch.children, given), tested)
    fits = site.kernels.fit_gaussian_processes(batch, np.zeros(len(families), np.int32))
    costs = (compute_costs(site, families, scorer) for scorer in Scorer)
    return np.array([*costs, *tests, fits.log_likelihood / UNITS_PER_BIT])


def expand_table(counts):
    """Return the columns a, b, … of a contingency table, with text labels."""
    counts = np.array(counts)
    rows = np.array([*product(*map(range, counts.shape))]).repeat(counts.ravel(), axis=0)
    return {name: np.array([*"pqrs"])[levels] for name, levels in zip("abc", rows.T, strict=False)}


def build_two_way(row_count, count):
    return [[row_count - 24 + count, 12 - count], [12 - count, count]]


def build_three_way(row_count, count):
    one, two = 5 + count, 6 - count
    return [[[row_count - 33 - count, one], [one, two]], [[one, two], [two, count]]]


@pytest.mark.parametrize("row_count", [50, 200, 2000])
@pytest.mark.parametrize(
    ("build_table", "families"),
    [(build_two_way, ["ab", "ba"]), (build_three_way, ["ab", "abc", "cba"])],
)
def test_outputs_do_not_depend_on_sparse_cell(build_table, families, row_count):
    tables = [expand_table(build_table(row_count, count)) for count in (0, 1)]
    empty, single = (compute_all_outputs(create_site(table), families) for table in tables)
    np.testing.assert_allclose(empty, single, atol=0.1)
    empty, single = (compute_costs(create_site(table, EXACT), families) for table in tables)
    assert np.abs(empty - single).max() > 0.5


def test_weak_category_has_no_parameter_for_its_sparse_cell():
    tables = [[[260, 90, 22], [90, 30 + k, 9 - k], [20, 9 - k, k]] for k in (1, 4)]
    exact = [compute_costs(create_site(expand_table(t), EXACT), ["ab"]) for t in tables]
    protected = [compute_costs(create_site(expand_table(t)), ["ab"]) for t in tables]
    assert abs(exact[0] - exact[1]) > 1
    assert protected[0] == pytest.approx(protected[1], abs=0.01)


@pytest.mark.parametrize("added", ["coin", "age"])
@pytest.mark.parametrize(
    ("build_table", "family"), [(build_two_way, "ab"), (build_three_way, "abc")]
)
def test_irrelevant_parent_does_not_expose_sparse_cell(build_table, family, added):
    rng, means = np.random.default_rng(0), []
    for count in (0, 1):
        names = [f"{added}_{letter}" for letter in "abcdefghijklmnop"]
        draws = rng.normal(size=(len(names), 2000))
        irrelevant = dict(zip(names, draws > 0 if added == "coin" else draws, strict=True))
        site = create_site(expand_table(build_table(2000, count)) | irrelevant)
        with_parents, without = (
            compute_costs(site, [(*members, name) for name in names]) for members in (family, "a")
        )
        means.append(np.median(with_parents - without))
    assert means[0] == pytest.approx(means[1], abs=1)


def test_table_without_sparse_cells_is_scored_exactly():
    columns = expand_table([[[50, 20], [10, 30]], [[15, 40], [35, 12]]])
    exact, protected = (create_site(columns, limits) for limits in (EXACT, DEFAULT_POLICY))
    families = ["a", "ab", "abc"]
    np.testing.assert_array_equal(*(compute_costs(site, families) for site in (exact, protected)))


def test_determined_child_keeps_its_gain_despite_sparse_cells():
    rng = np.random.default_rng(0)
    a, b = rng.choice(3, (2, 500), p=[0.85, 0.1, 0.05])
    labels = np.array([*"pqr"])
    columns = {"a": labels[a], "b": labels[b], "c": labels[(a + b) % 3]}
    exact, protected = (
        compute_costs(create_site(columns, x), ["cab"]) for x in (EXACT, DEFAULT_POLICY)
    )
    assert protected == pytest.approx(exact, abs=1)


def simulate_patients(first_age, first_offset=0.0):
    rng = np.random.default_rng(3)
    age, offsets = rng.uniform(30, 70, 200), rng.uniform(-5, 5, 200)
    age[0], offsets[0] = first_age, first_offset
    return {"age": age, "sbp": 100 + age + offsets, "smoker": rng.random(200) < 0.3}


def test_isolated_patient_gets_all_measurements_of_a_donor_with_the_same_labels():
    columns = simulate_patients(97.0)
    exact, protected = (create_site(columns, x).rows.sample.values for x in (EXACT, DEFAULT_POLICY))
    [row] = np.flatnonzero((exact != protected).any(axis=0))
    assert exact[0, row] == 97
    assert (exact == protected[:, [row]]).all(axis=0).sum() == 1


def test_outputs_do_not_depend_on_measurements_of_isolated_patient():
    families = [("sbp", "age"), ("smoker", "age", "sbp")]
    low, high = (create_site(simulate_patients(*first)) for first in ((97.0, -20), (110.0, 30)))
    np.testing.assert_allclose(*(compute_all_outputs(site, families) for site in (low, high)))


def test_imputation_of_isolated_patient_is_invariant_to_row_order_and_units():
    columns = simulate_patients(97.0)
    changed = {name: values[::-1] for name, values in columns.items()}
    changed["age"] = 12 * changed["age"]
    first, second = (create_site(table).rows.sample.values for table in (columns, changed))
    np.testing.assert_allclose(first * [[12], [1], [1]], second)


@pytest.mark.parametrize("is_rounded", [False, True])
def test_one_nonpositive_or_missing_value_changes_no_flag_or_count(is_rounded):
    values = np.random.default_rng(0).lognormal(size=200)
    values = values.clip(1, 8).round() if is_rounded else values
    values[:2] = 0, np.nan
    for limits, expected in ((EXACT, (0, 199)), (DEFAULT_POLICY, (1, 200))):
        site = create_site({"crp": values, "smoker": np.arange(200) % 3 == 0}, limits)
        fits = site.kernels.fit_gaussian_processes(build_families(site, [["crp"]]), np.ones(1, int))
        assert (fits.is_log_scale[0], fits.row_count[0]) == expected
