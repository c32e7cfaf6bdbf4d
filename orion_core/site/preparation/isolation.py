"""The imputation of the measurements of isolated patients, such as one aged 97.

Under disclosure control, no fit may depend on them. Clipping one value would break its relations
to the others, and dropping the row would reveal its labels by subtraction. So all its measurements
count as missing, and come from one donor with the same labels as far as possible.
"""

import math
from collections.abc import Sequence

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.messages.describe import MAX_DISCRETE_VALUES, ColumnKind
from orion_core.site.preparation.scales import ColumnScaler
from orion_core.site.preparation.shuffle import draw_uniform
from orion_core.site.tables.table import Column

# In units of the mean spacing between the two largest of n Gaussian values, about 1 / √(2 ln n)
# standard deviations. Spacings are nearly exponential, so one tail in fifty exceeds this by chance.
MIN_SPACING = 4.0
# A table with more isolated rows has heavy tails, and then only the most distant are imputed.
MAX_ISOLATED_FRACTION = 0.05


def impute_isolated_rows(columns: Sequence[Column], values: Floats, min_count: int) -> None:
    """Impute the isolated rows of `values` (columns, rows), which is complete, in place."""
    is_measurement = np.array(
        [
            column.kind is ColumnKind.NUMERIC and len(np.unique(row)) > MAX_DISCRETE_VALUES
            for column, row in zip(columns, values, strict=True)
        ],
        dtype=bool,
    )
    if not is_measurement.any():
        return
    row_count, labels = values.shape[1], values[~is_measurement]
    by_column = [_measure_isolation(row, min_count) for row in values[is_measurement]]
    distances: Floats = np.array(by_column).max(axis=0)
    is_donor = distances <= MIN_SPACING / math.sqrt(2 * math.log(row_count))
    count = min(row_count - is_donor.sum(), is_donor.sum(), MAX_ISOLATED_FRACTION * row_count)
    isolated = np.argsort(-distances, kind="stable")[: math.ceil(count)]
    for row, draw in zip(isolated, draw_uniform(isolated, "isolated rows"), strict=True):
        similarity = np.where(is_donor, (labels == labels[:, [row]]).sum(axis=0), -1)
        donors = np.flatnonzero(similarity == similarity.max())
        donor = donors[int(draw * len(donors))]
        values[is_measurement, row], is_donor[donor] = values[is_measurement, donor], False


def _measure_isolation(values: Floats, min_count: int) -> Floats:
    """Return each value's distance in SDs from the rest, if under `min_count` are that extreme.

    A few values that are not positive are infinitely distant, as they would rule out the log scale.
    """
    distances, order = np.zeros(len(values)), np.argsort(values, kind="stable")
    for is_low in (values < 0, values <= 0):
        if is_low.sum() < min(min_count, len(values) / 2):
            distances[is_low] = np.inf
    order = order[np.isfinite(distances[order])]
    scaler = ColumnScaler.fit_robust(values[order])
    scaled = scaler.apply_log(values) / scaler.std
    size = min(min_count, len(order) // 2)
    for tail in (order[:size], order[::-1][:size]):
        # The largest spacing between a value and the centre, rounded so that units do not matter.
        spacings = np.maximum.accumulate(np.abs(np.diff(scaled[tail]))[::-1])[::-1]
        distances[tail[:-1]] = spacings.round(6)
    return distances
