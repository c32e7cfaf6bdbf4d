"""Detection of functions of one column: copies, relabellings, monotone transforms and bins."""

from itertools import pairwise

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints

# Nearly all pairs fail within a few rows, so only the survivors are tested on more.
_STAGE_ROW_COUNTS = (16, 96, None)
_BLOCK_CELLS = 2**19
_MIN_COMPLETE_ROWS = 50
_EDGE_HALF_WIDTH = 4
_MAX_EDGE_SPACING_RATIO = 3


def find_monotone_pairs(sample: Floats, level_counts: Ints) -> list[tuple[int, int]]:
    """Return each (y, x) such that column y of `sample` is a monotone function of column x.

    `level_counts` is positive only for nominal columns, whose levels may be in any order.
    """
    ys, xs = np.nonzero(~np.eye(len(sample), dtype=bool))
    for row_count in _STAGE_ROW_COUNTS:
        if not len(ys):
            return []
        values = sample[:, :row_count]
        order = np.argsort(values, axis=1)
        size = max(1, _BLOCK_CELLS // values.shape[1])
        blocks = [slice(start, start + size) for start in range(0, len(ys), size)]
        passed = np.hstack([_test_pairs(values, order, level_counts, ys[b], xs[b]) for b in blocks])
        ys, xs = ys[passed], xs[passed]
    pairs, observed = zip(ys.tolist(), xs.tolist(), strict=True), ~np.isnan(sample)
    return [(y, x) for y, x in pairs if (observed[y] & observed[x]).sum() >= _MIN_COMPLETE_ROWS]


def _test_pairs(values: Floats, order: Ints, level_counts: Ints, ys: Ints, xs: Ints) -> Bools:
    """Return for each pair whether all rows are consistent with y being monotone in x."""
    rows = order[xs]
    x, y = values[xs[:, None], rows], values[ys[:, None], rows]
    is_missing = np.isnan(x + y)
    if is_missing.any():  # Forward-fill incomplete rows.
        y[is_missing] = np.nan
        latest = np.maximum.accumulate(np.where(is_missing, 0, np.arange(x.shape[1])), axis=1)
        x, y = np.take_along_axis(x, latest, 1), np.take_along_axis(y, latest, 1)
    rises, falls = y[:, 1:] > y[:, :-1], y[:, 1:] < y[:, :-1]
    splits_tie = ((rises | falls) & (x[:, 1:] == x[:, :-1])).any(axis=1)
    rise_counts, fall_counts = rises.sum(axis=1), falls.sum(axis=1)
    is_contiguous = rise_counts + fall_counts < level_counts[ys]
    is_monotone = np.where(level_counts[ys], is_contiguous, (rise_counts == 0) | (fall_counts == 0))
    return np.asarray(~splits_tie & (is_monotone | (level_counts[xs] > 0)))


def is_hurdle(y: Floats, x: Floats) -> bool:
    """Return whether y only indicates a nonzero x, as smoking does for cigarettes per day."""
    is_complete = ~np.isnan(x + y)
    x, y = x[is_complete], y[is_complete]
    floor = x.min()
    return bool(floor in (0, -1) and len(np.unique(y[x > floor])) == 1 and len(np.unique(x)) > 3)


def is_binning(y: Floats, x: Floats) -> bool:
    """Return whether x is as dense at the edges of y's groups as within them.

    This distinguishes bins of x from a cause y that is strong enough to separate x into clusters.
    """
    is_complete = ~np.isnan(x + y)
    points, first_rows = np.unique(x[is_complete], return_index=True)
    edges = np.flatnonzero(np.diff(y[is_complete][first_rows])) + 1
    spacings = [_compute_spacing(group) for group in np.split(points, edges)]
    for edge, spacing in zip(edges, map(max, pairwise(spacings)), strict=True):
        window = points[max(0, edge - _EDGE_HALF_WIDTH) : edge + _EDGE_HALF_WIDTH]
        if spacing and np.diff(window).mean() > _MAX_EDGE_SPACING_RATIO * spacing:
            return False
    return True


def _compute_spacing(points: Floats) -> float:
    """Return the mean distance between neighbours in the interquartile range of sorted `points`."""
    middle = points[len(points) // 4 : len(points) - len(points) // 4]
    return float(middle[-1] - middle[0]) / max(1, len(middle) - 1)
