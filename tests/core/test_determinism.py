"""The result is independent of the order of columns, rows and sites, and of the input format."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orion_core import discover
from orion_core.messages.limits import MAX_SAMPLE_ROWS
from tests.core.samples import (
    METHODS,
    add_missing_values,
    assert_result_invariants,
    drop_timing,
    simulate_clinic,
    simulate_network,
    simulate_sites,
)


def shuffle_tables(tables, seed):
    rng = np.random.default_rng(seed)
    return {
        site: table[rng.permutation(len(table))].select(rng.permutation(table.columns))
        for site, table in reversed(tables.items())
    }


def draw_mixed_columns(rng, site_index):
    columns = simulate_clinic(rng, 300)
    return {name: values for name, values in columns.items() if (site_index, name) != (1, "pain")}


def draw_discrete_columns(rng, _):
    """Draw a table with mostly duplicate rows and equally frequent categories."""
    ward = np.arange(300) % 3
    severity = add_missing_values(rng, ward + rng.integers(3, size=300), 0.1)
    return {"grade": severity, "ill": rng.random(300) < 0.2 + 0.3 * ward, "ward": [*"abc"] * 100}


def draw_large_table(rng, _):
    columns = simulate_clinic(rng, MAX_SAMPLE_ROWS + 2000)
    return {name: columns[name] for name in ("age", "crp", "smoker")}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "draw_columns", [draw_mixed_columns, draw_discrete_columns, draw_large_table]
)
def test_result_is_invariant_to_column_row_and_site_order(draw_columns, method):
    tables = simulate_sites(draw_columns, 2)
    first, second = (
        discover(sources, method=method, stability=2)
        for sources in (tables, shuffle_tables(tables, 1))
    )
    assert first.edges or method == "paper"
    assert drop_timing(first) == drop_timing(second)


def test_result_is_identical_for_frames_and_files(tmp_path):
    tables = simulate_sites(draw_mixed_columns)
    tables["s0"].write_csv(tmp_path / "s0.csv")
    tables["s1"].write_parquet(tmp_path / "s1.parquet")
    sources = {"s0": tmp_path / "s0.csv", "s1": tmp_path / "s1.parquet"}
    sources["s2"] = tables["s2"].to_pandas()
    assert drop_timing(discover(sources)) == drop_timing(discover(tables))


TRANSFORMS = (
    lambda x: x,
    lambda x: np.exp(x).round(1),
    lambda x: np.maximum(x, 0),
    lambda x: x.round(),
    lambda x: x > 0.5,
    lambda x: np.array(["red", "green", "blue"])[np.digitize(x, [-0.5, 0.5])],
)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 10**6),
    transforms=st.lists(st.sampled_from(TRANSFORMS), min_size=5, max_size=5),
    row_count=st.sampled_from([25, 80, 300]),
    missing_fraction=st.sampled_from([0, 0.1, 0.4]),
    method=st.sampled_from(METHODS),
)
def test_result_is_acyclic_and_deterministic_when_sites_conflict(
    seed, transforms, row_count, missing_fraction, method
):
    def draw_columns(rng, _):
        order = rng.permutation(list("abcde")).tolist()
        columns = simulate_network(
            rng, row_count, {name: order[:index][-2:] for index, name in enumerate(order)}
        )
        return {
            name: pl.Series(transform(columns[name])).set(
                pl.Series(rng.random(row_count) < missing_fraction), None
            )
            for name, transform in zip("abcde", transforms, strict=True)
        }

    tables = simulate_sites(draw_columns, 3, seed)
    result = discover(tables, method=method)
    assert_result_invariants(result)
    assert drop_timing(discover(shuffle_tables(tables, seed), method=method)) == drop_timing(result)
