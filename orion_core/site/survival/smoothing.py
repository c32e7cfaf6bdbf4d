"""Spreading of counts over time bins, so that no bin shows the time of a few patients.

The runs of bins depend only on pooled counts, so every site spreads its own counts alike.
"""

import numpy as np

from orion_core.base.arrays import Floats, Ints

# A run of weighted counts holds at least this many minimum counts, and there are at most so many.
_WEIGHTED_RUN_FACTOR, _MAX_WEIGHTED_RUNS = 5, 10


def assign_runs(pooled: Floats, size: float) -> Ints:
    """Return each bin's run. Every run has `size` rows, and the last one takes any remainder."""
    runs, index, total = np.zeros(len(pooled), int), 0, 0.0
    for position, count in enumerate(pooled.tolist()):
        runs[position], total = index, total + count
        if total >= size:
            index, total = index + 1, 0.0
    return np.minimum(runs, max(index - 1, 0))


def spread_counts(
    own: Floats, pooled: Floats, min_count: int, density: Floats | None = None
) -> Floats:
    """Keep each bin with `min_count` pooled rows, and spread the others over their runs.

    They are spread evenly, or in proportion to a positive `density`.
    """
    density = np.ones(len(own)) if density is None else density
    is_dense = pooled >= min_count
    spread, sparse = own * is_dense, pooled * ~is_dense
    if sparse.sum() < min_count:
        shares = pooled * is_dense if is_dense.any() else density
        return np.asarray(spread + (own - spread).sum() * shares / shares.sum())
    runs = assign_runs(sparse, min_count)
    starts = np.flatnonzero(np.diff(runs, prepend=-1))
    # The outer ends are extrapolated, since the true ones are the times of single patients.
    last = np.cumsum(sparse[starts[-1] :])
    length = (last.searchsorted(min_count) + 1) * last[-1] / last[last.searchsorted(min_count)]
    stops = np.append(starts[1:], min(starts[-1] + round(length), len(own)))
    if len(starts) > 1:
        starts[0] = max(2 * stops[0] - stops[1], 0)
    for start, stop, total in zip(starts, stops, np.bincount(runs, own * ~is_dense), strict=True):
        spread[start:stop] += total * density[start:stop] / density[start:stop].sum()
    return spread


def assign_weighted_runs(pooled: Floats, min_count: int) -> Ints:
    """Return longer runs, since the weights in a short one would reveal its rows' covariates."""
    return assign_runs(
        pooled, max(_WEIGHTED_RUN_FACTOR * min_count, pooled.sum() / _MAX_WEIGHTED_RUNS)
    )


def distribute_totals(totals: Floats, runs: Ints, pattern: Floats) -> Floats:
    """Divide each run's total among its bins in proportion to `pattern`."""
    return np.asarray(pattern * (totals / np.maximum(np.bincount(runs, pattern), 1e-12))[runs])
