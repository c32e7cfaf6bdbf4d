"""Detection of a secondary unit: a minority cluster that a known conversion maps onto the rest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from orion_core.base.arrays import Bools, Floats
from orion_core.base.errors import InputError
from orion_core.base.names import format_names, normalize_words
from orion_core.site.tables.inference.sentinel_candidates import MIN_SENTINEL_ROWS
from orion_core.site.tables.inference.shared_sentinels import find_indicator_column
from orion_core.site.tables.partitions import Transform
from orion_core.site.tables.profiling.table_profile import ColumnProfile

_WEIGHT = r"weight|wt|mass|gewicht|poids|peso"
_LENGTH = r"height|ht|stature|length|waist|hip|gr(ö|oe)(ss|ß)e|taille|talla|altura"
# (factor, lowest and highest median in the unit with smaller values, column name pattern)
_CONVERSIONS = (
    (2.2046, 55, 100, _WEIGHT),  # kg and lb
    (1000, 0.5, 100, _WEIGHT),
    (2.54, 30, 72, _LENGTH),  # inches and cm
    (30.48, 5, 6, _LENGTH),  # feet and cm
    (39.37, 1.5, 1.85, _LENGTH),  # m and inches
    (100, 0.3, 2, _LENGTH),
    (7.5, 4, 20, r"p[av]?c?o ?2?|[sd]?bp|pressure"),  # kPa and mmHg
    (1.611, 6.5, 9.5, r"hg?b|h\w*moglobin\w*"),
    (10, 2, 18, r"hg?b|h\w*moglobin\w*|alb\w*|protein|mchc"),  # g/dL and g/L
    (4, 2, 2.6, r"ca|[ck]al[cz]i\w*"),
    (2.8, 4, 10, r"urea|bun|harnstoff"),
    (17.1, 0.4, 2, r"t?bili\w*"),
    (18.02, 4, 12, r"gl[uy][ck]?\w*|sugar|f[bp]g|blutzucker"),
    (38.67, 1, 7, r"t?ch?ol\w*|[hl]dl\w*|tc"),
    (59.48, 4, 8, r"urate|uric"),
    (88.4, 0.6, 2.5, r"[ck]rea\w*|s?cr|trig\w*|tg"),
    (100, 0.2, 1, r"hct|h\w*mato[ck]rit|(fi|s[ap])o ?2?|l?v?ef"),  # fraction and percentage
    (1000, 3, 500, r"wbc|leu[ck]o\w*|platelets?|plt"),
    *((10**power, 0, np.inf, r"(?!)") for power in (1, 2, 3)),
)
# An unexplained shift this large in the same rows of two columns is rejected as ambiguous.
_MIN_LARGE_LOG_SHIFT = np.log(5)
_LOG_FACTOR_TOLERANCE = 0.02
_MIN_SEPARATION = 2.5  # Standard deviations from each cluster's mean to the threshold.


def find_secondary_units(columns: Sequence[ColumnProfile]) -> list[Transform]:
    """Return masks for the values in a secondary unit. Converting them would risk a wrong factor.

    Raises InputError if the clusters could equally be a real subgroup.
    """
    eligible = [c for c in columns if c.is_continuous and c.minimum > 0 and not c.rule.is_verbatim]
    clusters = {c: bounds for c in eligible if (bounds := _find_minority_cluster(c.sorted_values))}
    selectors: dict[ColumnProfile, ColumnProfile] = {}
    for column, (low, high) in clusters.items():
        rows = (column.sample >= low) & (column.sample <= high)
        shifts = {other: _Shift.from_split(other.sample, rows) for other in eligible}
        converted = [other for other in eligible if shifts[other].matches_conversion()]
        large = [other for other in clusters if shifts[other].log_ratio > _MIN_LARGE_LOG_SHIFT]
        shifted = [other for other in eligible if other in converted or other in large]
        # Some factor fits most pairs of clusters, so it must also fit a column's name.
        is_unit = any(shifts[other].matches_conversion(other.name) for other in converted)
        # A real subgroup can look the same, as sex does for testosterone.
        if find_indicator_column(columns, rows, column):
            is_unit &= column in converted and (len(converted) > 1 or shifts[column].is_fahrenheit)
        elif not is_unit and column in shifted and max(len(large), len(converted)) > 1:
            _reject_ambiguous_units(columns, shifted, rows)
        if is_unit and column in shifted:
            # Pounds and kilograms overlap, so only another column's cluster can separate them.
            selectors = dict.fromkeys(shifted, column) | selectors | {column: column}
    return [
        Transform(
            column.name, (column.name, selector.name), partial(_mask_rows, clusters[selector])
        )
        for column, selector in sorted(selectors.items(), key=lambda pair: pair[0] is pair[1])
    ]


def _mask_rows(bounds: tuple[float, float], values: Floats, selector: Floats) -> Floats:
    return np.where((selector >= bounds[0]) & (selector <= bounds[1]), np.nan, values)


def _reject_ambiguous_units(
    columns: Sequence[ColumnProfile], shifted: Sequence[ColumnProfile], rows: Bools
) -> None:
    """Raise InputError unless a column outside `shifted` shows that `rows` are a real subgroup."""
    for lower, upper in (_split_by_mask(c.sample, rows) for c in columns if c not in shifted):
        if len(lower) and len(upper) and np.quantile(lower, 0.9) < np.quantile(upper, 0.1):
            return
    names = [column.name for column in shifted]
    entries = ", ".join(f"{name}: []" for name in names)
    raise InputError(
        f"{format_names(names)} are each several times larger in the same rows, which suggests "
        f"other units. If so, convert them. If they are valid, declare `missing: {{{entries}}}`."
    )


def _find_minority_cluster(values: Floats) -> tuple[float, float] | None:
    """Return the minority range of sorted bimodal `values`, by Otsu's (1979) threshold on logs."""
    inner, size = values[MIN_SENTINEL_ROWS - 1 : 1 - MIN_SENTINEL_ROWS], len(values)
    lag = 1 + len(inner) // 500
    # Between two clusters, an interval of 10% is nearly empty.
    if size < 4 * MIN_SENTINEL_ROWS or not (inner[lag:] > 1.1 * inner[:-lag]).any():
        return None
    logs, sizes = np.log(values), np.arange(1, size)
    split = int((np.cumsum(logs - logs.mean())[:-1] ** 2 / (sizes * (size - sizes))).argmax()) + 1
    lower, upper = logs[:split], logs[split:]
    is_separated = upper.mean() - lower.mean() > _MIN_SEPARATION * (lower.std() + upper.std())
    if not is_separated or min(len(lower), len(upper)) < MIN_SENTINEL_ROWS:
        return None
    threshold = float(np.exp((lower[-1] + upper[0]) / 2))
    return (0, threshold) if 2 * split < size else (threshold, np.inf)


@dataclass(frozen=True)
class _Shift:
    """The medians of two groups of rows. `log_ratio` is zero unless one is the other rescaled."""

    lower: float = 0
    upper: float = 0
    log_ratio: float = 0
    error: float = 0

    @classmethod
    def from_split(cls, values: Floats, rows: Bools) -> Self:
        groups = _split_by_mask(values, rows)
        medians, (lower, upper) = map(_compute_median, groups), map(np.log, groups)
        if min(len(np.unique(group)) for group in groups) < MIN_SENTINEL_ROWS - 1:
            return cls(*medians)
        shift = upper.mean() - lower.mean()
        error = np.sqrt(lower.var() / len(lower) + upper.var() / len(upper))
        # Rescaling preserves the log of the log-scale SD, which has a variance of about 1 / 2n.
        tolerance = 0.25 + 3 / np.sqrt(2 * min(map(len, groups)))
        is_rescaled = shift > 6 * error and abs(np.log(lower.std() / upper.std())) < tolerance
        return cls(*medians, *(shift, error) * bool(is_rescaled))

    @property
    def is_fahrenheit(self) -> bool:
        return 35 < self.lower < 40 and abs(self.upper - 1.8 * self.lower - 32) < 2

    def matches_conversion(self, name: str | None = None) -> bool:
        """Return whether a known conversion, restricted to the quantity `name` if given, fits."""
        return self.is_fahrenheit or any(
            abs(self.log_ratio - np.log(factor)) < 3 * self.error + _LOG_FACTOR_TOLERANCE
            and low <= self.lower <= high
            and (name is None or re.search(rf"\b({pattern})\b", normalize_words(name)))
            for factor, low, high, pattern in _CONVERSIONS
        )


def _split_by_mask(values: Floats, mask: Bools) -> list[Floats]:
    """Return the observed values in and outside `mask`, in order of their medians."""
    is_observed = ~np.isnan(values)
    return sorted([values[mask & is_observed], values[~mask & is_observed]], key=_compute_median)


def _compute_median(values: Floats) -> float:
    return float(np.median(values)) if len(values) else 0
