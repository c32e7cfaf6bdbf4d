"""Each column of a model under disclosure control, as its pooled counts describe it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.messages.design import LevelTerm, MainTerm, NumericTerm
from orion_core.messages.model_support import SupportLayout
from orion_core.site.tables.table import map_levels

# Noise, in rows, that keeps an observer of one row's extreme value to 60%: Φ(1 / (2 × 2)).
EXTREME_NOISE = 2.0
NO_FEATURE = -1


class Feature(NamedTuple):
    """A value of an axis (`on`) that few rows may have, and a common one to contrast it with.

    `mass` is the number of rows that hide one with that value. A discrete feature has a
    `table_index` among its axis's features in the pair table. `key` is the same in any coding.
    """

    on: float
    off: float
    mass: float
    table_index: int
    key: object


@dataclass(frozen=True)
class Axis:
    """`values` ascend and have `shares` of the rows. They are level indices, or the term's scores.

    `recode` maps a site's values to those that its sums may use. `radius` is a robust standard
    deviation, and 0 for levels. Rows with a score outside `tails` are omitted.
    """

    term: MainTerm
    values: Floats
    shares: Floats
    features: list[Feature]
    recode: Callable[[Floats], Floats]
    is_recoded: bool = False  # Whether `recode` changes a row's level.
    radius: float = 0.0
    tails: tuple[float, float] = (-np.inf, np.inf)

    @property
    def typical_value(self) -> float:
        """The median of a number, or the most frequent level."""
        if self.radius:
            return float(self.sample_values(np.array([0.5]))[0])
        return float(self.values[self.shares.argmax()])

    def sample_values(self, probabilities: Floats) -> Floats:
        return self.values.take(np.cumsum(self.shares).searchsorted(probabilities), mode="clip")


def build_level_axis(
    term: LevelTerm, counts: Floats, row_count: float, min_count: int, is_ordinal: bool
) -> Axis:
    """Merge each level with under `min_count` rows into the reference, or else a common level."""
    counts = np.append(row_count - counts[: term.width].sum(), counts[: term.width])
    values, is_common = np.arange(-1.0, term.width), counts >= min_count
    # The rare levels can make a reference together, unless the order of the levels matters.
    is_common[0] = (
        counts[~is_common].sum() + counts[0] * is_common[0] >= min_count > 0 and not is_ordinal
    )
    common = values[is_common] if is_common.any() else values[[counts.argmax()]]
    if is_ordinal:
        targets = common[np.abs(values[:, None] - common).argmin(axis=1)]
    else:
        targets = np.where(is_common, values, -1 if is_common[0] else values[counts.argmax()])
    merged = np.bincount(targets.astype(int) + 1, counts, len(counts))
    mode, features = values[merged.argmax()], []
    for value, count in zip(values.tolist(), merged.tolist(), strict=True):
        if count and value != mode:
            # With one level, its indicator is the only feature, and also stands for the rest.
            index = 0 if term.width == 1 else int(value) % (term.width + 1)
            features.append(Feature(value, mode, count, index, count))
    if len(features) > 1:
        second = max(features, key=lambda feature: feature.mass).on
        index, count = int(mode) % (term.width + 1), merged.max()
        features.append(Feature(mode, second, min(count, row_count - count), index, count))
    return Axis(
        term,
        values[merged > 0],
        merged[merged > 0] / row_count,
        features,
        recode=lambda indices: map_levels(indices + 1, targets.tolist()),
        is_recoded=bool(counts[targets != values].any()),
    )


class AxisValues:
    """The ColumnValues of rows whose values on axis `index` are `get_values(index)`."""

    def __init__(self, layout: SupportLayout, get_values: Callable[[int], Floats]) -> None:
        self._layout, self._get_values = layout, get_values

    def get_numbers(self, column: str) -> Floats:
        index = self._layout.find_axis(NumericTerm(column))
        axis = self._layout.axes[index]
        assert isinstance(axis, NumericTerm)
        return axis.restore_numbers(self._get_values(index))

    def get_level_indices(self, column: str, levels: tuple[str, ...]) -> Floats:
        index = self._layout.find_axis(LevelTerm(column, levels))
        axis = self._layout.axes[index]
        assert isinstance(axis, LevelTerm)
        indices = [levels.index(level) if level in levels else -1 for level in axis.levels]
        return map_levels(self._get_values(index) + 1, [-1, *indices])
