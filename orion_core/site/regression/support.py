"""A site's counts for a ModelSupport."""

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.messages.design import ColumnValues, LevelTerm, MainTerm, NumericTerm
from orion_core.messages.model_support import BIN_COUNT, BIN_EDGES, SupportLayout, plan_support
from orion_core.messages.regression_sums import pack_symmetric
from orion_core.site.regression.columns import RowSelection
from orion_core.site.regression.rows import ModelRows, evaluate_conditions

_BLOCK_ROWS = 2**16  # Sums of this many indicators are exact in single precision.


def count_support(rows: ModelRows) -> Ints:
    """Return the counts that SupportLayout describes.

    A site whose outcome does not vary adds nothing to the sums, so it counts only its rows.
    """
    model, columns, layout = rows.model, rows.columns, plan_support(rows.model)
    parts: dict[str, Floats] = {name: np.zeros(length) for name, length in layout.lengths.items()}
    parts["totals"][0] = len(rows)
    if len(rows) and rows.likelihood.is_informative:
        parts["totals"][1:] = 1, rows.clusters.max() + 1, _has_coarse_time(rows)
        conditions = evaluate_conditions(model, columns)
        failure_counts = (~conditions).sum(axis=0)
        parts["exclusions"] = (~conditions[:, failure_counts == 1]).sum(axis=1, dtype=float)
        subset_levels = [term.build_columns(rows.values).sum(axis=1) for term in model.subset]
        parts["subset_levels"] = np.concatenate([[], *subset_levels])
        parts["histograms"] = np.ravel([_count_bins(a, rows.values) for a in layout.numeric_axes])
        features = [_build_features(axis, rows.values) for axis in layout.axes]
        parts["pairs"], parts["triples"] = _count_pairs(features), _count_triples(layout, features)
        if model.subset:
            excluded = RowSelection(columns, conditions[len(model.subset) :].all(axis=0))
            features = [_build_features(axis, excluded) for axis in layout.axes]
            parts["excluded_pairs"] = _count_pairs(features) - parts["pairs"]
    return np.concatenate(list(parts.values())).astype(np.int64)


def _has_coarse_time(rows: ModelRows) -> bool:
    names = filter(None, (rows.model.time, rows.model.entry, rows.model.person_time))
    counts = (len(np.unique(rows.values.get_numbers(name)[:1000])) for name in names)
    return len(rows) >= 20 and any(count in (2, 3) for count in counts)


def _count_bins(axis: NumericTerm, values: ColumnValues) -> Ints:
    """Return a histogram whose middle bin holds the centre, and the missing values."""
    scores = np.nan_to_num(axis.build_columns(values)[0])
    offsets = BIN_EDGES.searchsorted(np.abs(scores)) * np.sign(scores).astype(int)
    return np.bincount(len(BIN_EDGES) + offsets, minlength=BIN_COUNT)


def _build_features(axis: MainTerm, values: ColumnValues) -> Bools:
    """Return (features, rows) indicators."""
    columns = axis.build_columns(values)
    if not isinstance(axis, LevelTerm):
        return np.vstack([columns < -BIN_EDGES[0], columns > BIN_EDGES[0]])
    levels: Bools = columns == 1
    return np.vstack([levels, ~levels.any(axis=0)]) if axis.width > 1 else levels


def _count_pairs(features: list[Bools]) -> Floats:
    stacked = np.vstack([np.ones(features[0].shape[1], bool), *features])
    counts = np.zeros((len(stacked), len(stacked)))
    for start in range(0, stacked.shape[1], _BLOCK_ROWS):
        block = stacked[:, start : start + _BLOCK_ROWS].astype(np.float32)
        counts += block @ block.T
    return pack_symmetric(counts)


def _count_triples(layout: SupportLayout, features: list[Bools]) -> Floats:
    """Count by product, then by the features of its left and right factors and of the outcome."""
    counts = [
        np.count_nonzero(left & right & outcome)
        for product in layout.products
        for left in features[layout.find_axis(product.left)]
        for right in features[layout.find_axis(product.right)]
        for outcome in features[0]
    ]
    return np.array(counts, float)
