"""The pooled Table 1 and balance table, whose counts are exact or withheld."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from orion_core.site.effects.protection import find_withheld_cells
from tests.effects.cohorts import add_outcome, draw_cohort, estimate_adjusted

COHORT = add_outcome(*draw_cohort(), pl.col("drug"))
ARM_ROW = pl.int_range(pl.len()).over("drug")


def get_counts(result, variable):
    rows = (row for row in result.table_one if row.variable == variable)
    return {row.level: [arm.count for arm in row.arms] for row in rows}


def test_counts_are_exact_although_small_at_every_site():
    is_flagged = pl.when(drug=1).then(6).otherwise(10) > ARM_ROW
    cohort = COHORT.with_columns(flag=is_flagged.cast(int))
    result = estimate_adjusted(cohort, site_count=8, adjust=["age", "flag"], default_policy=True)
    assert get_counts(result, "flag") == {
        "0": [n - k for n, k in zip(result.arm_rows, (6, 10), strict=True)],
        "1": [6, 10],
    }
    assert result.arm_rows == [len(cohort.filter(drug=arm)) for arm in (1, 0)]
    assert not any(site.arm_rows or site.table_one for site in result.sites.values())


@pytest.mark.parametrize("treated_count", [0, 1])
def test_small_cell_is_withheld_with_its_complement_and_balance(treated_count):
    is_flagged = pl.when(drug=1).then(treated_count).otherwise(30) > ARM_ROW
    cohort = COHORT.with_columns(flag=is_flagged.cast(int))
    result = estimate_adjusted(cohort, adjust=["age", "flag"], default_policy=True)
    assert get_counts(result, "flag") == {"0": [None, None], "1": [None, None]}
    assert [row.variable for row in result.balance] == ["age"]


@given(arrays(np.int64, st.tuples(st.integers(2, 6), st.just(2)), elements=st.integers(0, 12)))
def test_withheld_cells_cannot_be_derived_from_margins(cells):
    is_withheld, is_present = find_withheld_cells(cells, 5), cells.any(axis=1)
    assert np.all(cells[is_present & ~is_withheld] >= 5)
    if is_withheld.any() and (is_present & ~is_withheld).any():
        assert is_withheld.sum() >= 2
        assert cells[is_withheld].sum(axis=0).min() >= 5


def test_means_and_balance_match_pooled_rows():
    result = estimate_adjusted(COHORT)
    ages = [COHORT.filter(drug=arm)["age"] for arm in (1, 0)]
    [row], [balance] = result.table_one, result.balance
    expected = np.array([(arm.mean(), arm.std()) for arm in ages])
    assert [(arm.mean, arm.sd) for arm in row.arms] == pytest.approx(expected, abs=0.005)
    difference = np.subtract(*expected[:, 0]) / np.sqrt(np.mean(expected[:, 1] ** 2))
    assert balance.before == pytest.approx(difference, abs=0.005)
    assert balance.after < 0.05


def test_mean_does_not_reveal_outlying_patient():
    typical, outlying = (
        estimate_adjusted(
            COHORT.with_columns(age=pl.when(ARM_ROW == 0).then(age).otherwise("age")),
            default_policy=True,
        )
        for age in (60.0, 160.0)
    )
    for first, second in zip(typical.table_one[0].arms, outlying.table_one[0].arms, strict=True):
        assert (second.mean, second.sd) == pytest.approx((first.mean, first.sd), abs=0.15)
