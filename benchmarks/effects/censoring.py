"""The family "cut" with two added right-censored variables, each with two or three parents."""

import numpy as np
import polars as pl

from benchmarks.cases.case import Pair
from benchmarks.cases.mechanisms import EdgeFunction
from benchmarks.cases.simulation import SIMULATED_FAMILIES, simulate_case

FOLLOW_UP = {"death": "death_days", "relapse": "relapse_days"}


def simulate_censoring(
    seed: int, varies_by_site: bool
) -> tuple[dict[str, pl.DataFrame], set[Pair]]:
    """Return the tables and the added edges. Follow-up is equal, or varies eightfold by site."""
    case, rng = simulate_case(SIMULATED_FAMILIES["cut"], seed), np.random.default_rng([seed, 2])
    row_counts = [table.height for table in case.tables.values()]
    sites = np.repeat(np.arange(len(row_counts)), row_counts)
    pooled, edges = pl.concat(case.tables.values()), set()
    max_days = np.geomspace(200, 1600, len(row_counts))[sites] if varies_by_site else 600
    for event, time_column in FOLLOW_UP.items():
        causes = rng.choice(case.truth.variables, rng.integers(2, 4), replace=False).tolist()
        edges |= {(cause, event) for cause in causes}
        terms = (EdgeFunction.from_rng(rng, False)(pooled[cause].to_numpy()) for cause in causes)
        log_hazard = 0.7 * sum(terms)
        event_time = 600 * rng.exponential(size=len(sites)) / np.exp(log_hazard - log_hazard.mean())
        censoring_time = max_days * rng.uniform(0.3, 1, len(sites))
        has_event, time = event_time < censoring_time, np.minimum(event_time, censoring_time)
        pooled = pooled.with_columns(**{event: has_event.astype(int), time_column: np.ceil(time)})
    return {name: pooled.filter(sites == index) for index, name in enumerate(case.tables)}, edges
