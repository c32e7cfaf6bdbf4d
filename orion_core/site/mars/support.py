"""The terms that rest on too few rows, which no fit may use under disclosure control.

A factor splits the rows in two, at its knot or between the levels of a discrete feature. So does a
discrete response. A term is sparse if the table of those splits has a sparse cell.
"""

import numpy as np
from numpy import float32

from orion_core.base.arrays import Bools, Floats32, Record
from orion_core.base.jit import compile_helper
from orion_core.site.counts.sparse import flag_sparse
from orion_core.site.mars.basis import UNBOUNDED, MarsBasis

# A feature is discrete if this fraction of its rows is at its median.
MIN_TIED_FRACTION = 0.15


def exclude_sparse_terms(basis: MarsBasis, min_count: int) -> MarsBasis:
    """Return `basis` with `min_count`, `is_sparse` and its factors' splits set, unless it is 0."""
    if not min_count:
        return basis
    features, factors = basis.features, basis.factors.copy()
    feature_splits = _find_splits(features)
    is_discrete = feature_splits > -UNBOUNDED
    has_lower, has_upper = factors["lower"] > -UNBOUNDED, factors["upper"] < UNBOUNDED
    below_upper = np.nextafter(factors["upper"].astype(float32), float32(-np.inf))
    splits = np.where(has_upper, below_upper, feature_splits[factors["feature"]])
    factors["split"] = np.where(has_lower, factors["lower"].astype(float32), splits)
    other_splits = np.where(has_upper, splits, factors["split"])  # a ramp has two

    is_sparse = np.zeros((len(features), len(factors)), dtype=bool)
    if is_discrete.any():
        events = (features[is_discrete] > feature_splits[is_discrete, None]).astype(float32)
        responses = np.flatnonzero(is_discrete)[:, None]
        for f, values in enumerate(features):
            indices = np.flatnonzero(factors["feature"] == f)
            thresholds = np.append(factors["split"][indices], other_splits[indices])
            flags = _flag_sparse_splits(events, values, thresholds, min_count)
            is_sparse[responses, indices] = np.logical_or(*np.hsplit(flags, 2))
        _add_complements(basis, is_sparse)
    return basis._replace(factors=factors, is_sparse=is_sparse, min_count=min_count)


def _find_splits(features: Floats32) -> Floats32:
    """Return the threshold that divides each discrete feature most evenly, or −UNBOUNDED."""
    medians = np.quantile(features, 0.5, axis=1, method="lower").astype(float32)
    above, below = (side(features, medians[:, None]).mean(axis=1) for side in (np.greater, np.less))
    splits = np.where(above >= below, medians, np.nextafter(medians, float32(-np.inf)))
    return np.where(1 - above - below >= MIN_TIED_FRACTION, splits, float32(-2 * UNBOUNDED))


def _flag_sparse_splits(
    events: Floats32, values: Floats32, thresholds: Floats32, min_count: int
) -> Bools:
    """Return whether each 2 × 2 table has a sparse cell, with shape (events, thresholds)."""
    distinct, inverse = np.unique(thresholds, return_inverse=True)
    is_above, row_count = (values > distinct[:, None]).astype(float32), len(values)
    both, event_counts, above = events @ is_above.T, events.sum(1)[:, None], is_above.sum(axis=1)
    observed = both, event_counts - both, above - both, row_count - event_counts - above + both
    expected = [
        rows * columns / row_count
        for rows in (event_counts, row_count - event_counts)
        for columns in (above, row_count - above)
    ]
    is_sparse = flag_sparse(np.array(observed), np.array(expected), min_count).any(axis=0)
    return np.asarray((is_sparse & (distinct > -UNBOUNDED))[:, inverse])


def _add_complements(basis: MarsBasis, is_sparse: Bools) -> None:
    """Exclude a second level of a category, since the others would determine the excluded one."""
    for start, stop in zip(basis.offsets[:-1], basis.offsets[1:], strict=True):
        first, last = basis.factors["feature"][[start, stop - 1]]
        if first == last:
            continue
        as_child = is_sparse[first : last + 1]  # the first level is the reference of the others
        as_child |= as_child[0].copy()
        as_child[0] = as_child.any(axis=0)
        as_parent = is_sparse[:, start:stop]
        responses = np.flatnonzero(as_parent.any(axis=1))
        as_parent[responses, as_parent[responses].argmin(axis=1)] = True


@compile_helper
def exclude_sparse_candidates(basis: MarsBasis, model: Record, response: Record) -> None:
    """Make the sparse candidates of `model` count as collinear, so that none is selected."""
    for c in range(model.candidate_count if basis.min_count else 0):
        if basis.is_sparse[response.feature, model.candidate_factor[c]]:
            model.min_squared_norm[c] = UNBOUNDED


@compile_helper
def is_product_sparse(basis: MarsBasis, response: Record, left: Record, right: Record) -> bool:
    """Return whether a discrete `response` has a sparse cell in the splits of two factors."""
    if response.split <= -UNBOUNDED:
        return False
    y, features = basis.features[response.feature], basis.features
    x, z, event_count = features[left.feature], features[right.feature], 0
    for i in range(len(y)):
        event_count += y[i] > response.split
    rate = event_count / len(y)
    # The side below a split is visited only if the factor has one.
    for left_side in range(int(left.split <= -UNBOUNDED), 2):
        for right_side in range(int(right.split <= -UNBOUNDED), 2):
            total = events = 0
            for i in range(len(y)):
                is_inside = ((x[i] > left.split) == left_side) & (
                    (z[i] > right.split) == right_side
                )
                total += is_inside
                events += is_inside & (y[i] > response.split)
            if min(max(events, total * rate), total - min(events, total * rate)) < basis.min_count:
                return True
    return False


@compile_helper
def count_supporting_rows(column: Floats32, residual: Floats32) -> float:
    """Return (Σ xr)² / Σ (xr)², which is k for a term whose gain comes from k similar rows."""
    total = squares = float32(0)
    for i in range(len(column)):
        product = column[i] * residual[i]
        total += product
        squares += product * product
    return float(total * total / (squares + 1e-30))
