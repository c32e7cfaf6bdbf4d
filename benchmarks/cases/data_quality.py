"""Cases with the data quality problems and the weak effects of real hospital tables."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.cases.case import BenchmarkCase, GroundTruth
from orion_core.base.knowledge import Knowledge

LEVEL_COUNT = 6
FLOOR_QUANTILE = 0.3
EVENT_RATE = 0.02
MISSING_RATE = 0.3

ColumnTransform = Callable[[pl.Expr, pl.Series], pl.Expr]


def round_to_levels(case: BenchmarkCase) -> BenchmarkCase:
    """Round every second column to LEVEL_COUNT evenly spaced levels."""

    def round_column(column: pl.Expr, pooled: pl.Series) -> pl.Expr:
        low, high = np.quantile(pooled.to_numpy(), [0.01, 0.99])
        return ((column - low) / (high - low) * (LEVEL_COUNT - 1)).round().clip(0, LEVEL_COUNT - 1)

    return _transform_alternate_columns(case, round_column)


def apply_detection_limit(case: BenchmarkCase) -> BenchmarkCase:
    """Raise the lowest values of every second column to a limit, which creates a point mass."""
    return _transform_alternate_columns(
        case, lambda column, pooled: column.clip(pooled.quantile(FLOOR_QUANTILE))
    )


def insert_entry_errors(case: BenchmarkCase) -> BenchmarkCase:
    """Multiply two values of one row by 1,000."""
    site, table = next(iter(case.tables.items()))
    factor = pl.when(pl.int_range(pl.len()) == 0).then(1000).otherwise(1)
    table = table.with_columns(pl.col(table.columns[:2]) * factor)
    return replace(case, tables=case.tables | {site: table})


def _transform_alternate_columns(case: BenchmarkCase, transform: ColumnTransform) -> BenchmarkCase:
    pooled = pl.concat(case.tables.values())
    columns = [transform(pl.col(name), pooled[name]) for name in pooled.columns[::2]]
    tables = {site: table.with_columns(columns) for site, table in case.tables.items()}
    return replace(case, tables=tables)


def simulate_weak_treatment(seed: int, row_count: int = 2000) -> BenchmarkCase:
    """Simulate ten sites at which a randomised treatment doubles the risk of a rare event."""
    rng = np.random.default_rng(seed)

    def draw_table() -> pl.DataFrame:
        treated = rng.random(row_count) < 0.5
        event = rng.random(row_count) < EVENT_RATE * (1 + treated)
        unrelated = {name: rng.standard_normal(row_count) for name in ("age", "pulse", "weight")}
        return pl.DataFrame({"treated": treated, "event": event, **unrelated})

    tables = {f"site{index}": draw_table() for index in range(10)}
    truth = GroundTruth(variables=tables["site0"].columns, edges=[("treated", "event")])
    return BenchmarkCase(tables, truth, Knowledge(roots=("treated",)))


def simulate_incomplete_mediator(seed: int, row_count: int = 20_000) -> BenchmarkCase:
    """Simulate a chain whose mediator is missing completely at random, at MISSING_RATE."""
    case, rng = _simulate_chain(seed, row_count), np.random.default_rng([seed, 1])
    for site, table in case.tables.items():
        is_observed = pl.Series(rng.random(row_count) >= MISSING_RATE)
        case.tables[site] = table.with_columns(pl.when(is_observed).then("z"))
    return case


def simulate_unmeasured_mediator(seed: int, row_count: int = 20_000) -> BenchmarkCase:
    """Simulate a chain whose mediator is not measured at the first site."""
    case = _simulate_chain(seed, row_count)
    truth = case.truth.model_copy(update={"cut_edges": {"site0": case.truth.edges}})
    return BenchmarkCase(case.tables | {"site0": case.tables["site0"].drop("z")}, truth)


def _simulate_chain(seed: int, row_count: int) -> BenchmarkCase:
    """Simulate x → z → y at three sites."""
    rng = np.random.default_rng(seed)

    def draw_table() -> pl.DataFrame:
        x = rng.standard_normal(row_count)
        z = rng.normal(1.5 * np.tanh(1.5 * x), 0.5)
        return pl.DataFrame({"x": x, "y": rng.normal(np.sin(1.5 * z) + 0.4 * z, 0.5), "z": z})

    truth = GroundTruth(variables=["x", "y", "z"], edges=[("x", "z"), ("z", "y")])
    return BenchmarkCase({f"site{index}": draw_table() for index in range(3)}, truth)
