"""Sample data frames, and accessors for the tables that are read from them."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from orion_core import api
from orion_core.base.declarations import Declarations
from orion_core.base.settings import Settings
from orion_core.site.tables.reader import read_sites, read_table


def make_ward_frame(row_count=120, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.integers(30, 90, row_count)
    return pl.DataFrame(
        {
            "age": age,
            "sex": rng.choice(["female", "male"], row_count),
            "unit": rng.choice(["general ward", "intensive care", "home"], row_count),
            "sbp": (100 + age / 2 + rng.normal(0, 8, row_count)).round(1),
            "excess": rng.normal(0, 3, row_count).round(2),
            "cost": rng.lognormal(8, 1, row_count).round(2),
            "platelets": rng.integers(900, 400_000, row_count),
        }
    )


def make_dates(row_count):
    return [date(2024, 1, 1) + timedelta(day * 7 % 300) for day in range(row_count)]


def read_source(source, **declared):
    return read_table("north", source, Declarations(**declared))


def with_noise_columns(**columns):
    """Return a data frame of `columns` and two independent normal columns, u and v."""
    row_count = len(next(iter(columns.values())))
    rng = np.random.default_rng(99)
    return pl.DataFrame(
        {"u": rng.normal(size=row_count), "v": rng.normal(size=row_count), **columns}
    )


def get_values(table, name):
    return np.concatenate([p.read_columns([name])[0] for p in table.partitions])


def get_column(table, name):
    return next(column for column in table.columns if column.name == name)


def get_labels(table, name):
    levels = get_column(table, name).levels
    return [None if np.isnan(index) else levels[int(index)] for index in get_values(table, name)]


def get_findings(table):
    """Return the findings of `table` as a set of (kind, *columns) tuples."""
    return {(finding.kind.value, *finding.columns) for finding in table.findings}


def assert_same_cells(table, expected):
    assert table.columns == expected.columns
    for name in (column.name for column in expected.columns):
        np.testing.assert_allclose(get_values(table, name), get_values(expected, name), rtol=1e-12)


def build_study(sources, variables=None, **settings):
    return api.build_study(
        read_sites(sources), Settings.from_arguments(variables=variables, **settings)
    )
