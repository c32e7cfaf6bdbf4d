"""Each column's type, levels and distribution over all sites."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np
from numpy.typing import ArrayLike

from orion_core.base.arrays import Floats
from orion_core.base.constants import MAX_LEVELS
from orion_core.base.labels import canonicalize_label, find_level_index, parse_numbers, unify_labels
from orion_core.base.study import VariableDefinition
from orion_core.messages.describe import (
    MAX_DISCRETE_VALUES,
    NO_FLAGS,
    QUANTILE_PROBABILITIES,
    ColumnKind,
    PooledSummary,
    ValueFlag,
    ValueSummary,
)

# The distance between the quantiles at p and 1 - p of a standard normal variable, for p up to 1/4.
_NORMAL_RANGES = np.array([4.653, 3.290, 2.563, 1.349])
# A variable needs this many rows that differ from their site's most frequent value.
_MIN_MINORITY_COUNT = 5
# A few integers whose gaps differ by this factor, such as 0, 8507 and 8532, are not a quantity.
_MIN_CODE_GAP_RATIO = 20


@dataclass(frozen=True)
class Variable:
    """A recorded column over all `sites` that have it.

    `levels` are ascending if they are numbers or ordinal, and otherwise start with "no" or with
    the most frequent label. A NUMERIC variable has them too if it takes few values. Shares and
    quantiles are rough under disclosure control, and empty if no site released them.
    """

    name: str
    kind: ColumnKind
    sites: tuple[str, ...]
    site_kinds: Mapping[str, ColumnKind]
    site_values: Mapping[str, ValueSummary]  # of the sites that released their own
    is_summarised: bool  # Whether the remaining fields cover all of `sites`.
    levels: tuple[str, ...]
    level_shares: tuple[float, ...]
    quantiles: tuple[float, ...]  # at QUANTILE_PROBABILITIES
    observed_count: int | None  # Exact or withheld.
    rough_observed_count: int
    varies_within_sites: bool
    flags: ValueFlag
    is_ordered: bool  # Whether the order of `levels` is declared.
    single_site_levels: frozenset[str]  # The levels that only one site has. Known for a role.

    @property
    def has_other_values(self) -> bool:
        """Whether some values are too rare to name. Only a role's column reveals very few."""
        return ValueFlag.OTHER_VALUES in self.flags

    @property
    def is_declared(self) -> bool:
        return ValueFlag.DECLARED in self.flags

    @property
    def centre(self) -> float:
        """The median, or 0 if it is unknown."""
        return float(self.compute_quantiles(0.5)) if self.quantiles else 0.0

    @property
    def spread(self) -> float:
        """A robust standard deviation, which is always positive."""
        if spread := estimate_spread(self.quantiles):
            return spread
        return float(np.ptp(parse_numbers(self.levels) or [0])) or abs(self.centre) or 1.0

    def get_rough_count(self, label: str) -> int:
        return round(self.level_shares[self.levels.index(label)] * self.rough_observed_count)

    def list_label_sites(self, label: str) -> list[str]:
        """Return the sites that released `label`, or a synonym, as one of their own."""
        index = self.levels.index(label)
        return [
            site
            for site, values in self.site_values.items()
            if any(find_level_index(own, self.levels) == index for own in values.levels)
        ]

    def compute_quantiles(self, probabilities: float | Sequence[float] | Floats) -> Floats:
        """Interpolate `quantiles`, which must not be empty. Constant beyond 1% and 99%."""
        return np.asarray(np.interp(probabilities, QUANTILE_PROBABILITIES, self.quantiles))


def estimate_spread(quantiles: Sequence[float]) -> float:
    """Return the standard deviation of a normal variable with the same 80% range.

    A wider range replaces one that a point mass makes zero. The result is 0 if all are zero.
    """
    if not quantiles:
        return 0.0
    spreads = (np.array(quantiles[::-1]) - quantiles)[: len(_NORMAL_RANGES)] / _NORMAL_RANGES
    return next((float(spread) for spread in spreads[2::-1] if spread > 0), 0.0)


def build_variable(
    name: str,
    site_kinds: Mapping[str, ColumnKind],
    site_values: Mapping[str, ValueSummary],
    pooled: PooledSummary | None,
    definition: VariableDefinition | None,
) -> Variable:
    """Use the group's summary if there is one, and otherwise combine those of the sites."""
    summaries: list[ValueSummary] = [pooled] if pooled else list(site_values.values())
    flags = reduce(or_, (summary.flags for summary in summaries), NO_FLAGS)
    kinds = {site_values[s].kind if s in site_values else kind for s, kind in site_kinds.items()}
    counts = _count_levels(summaries)
    is_numeric = parse_numbers(counts) is not None and ColumnKind.NUMERIC in kinds
    if len(counts) > (MAX_DISCRETE_VALUES if is_numeric else MAX_LEVELS):
        flags |= ValueFlag.MANY_VALUES
    if ValueFlag.MANY_VALUES in flags:
        counts, flags = {}, flags & ~ValueFlag.OTHER_VALUES
    kind = _resolve_kind(kinds, list(counts), flags, definition)
    is_ordered = ValueFlag.ORDERED in flags or kind is ColumnKind.ORDINAL
    levels = _sort_levels(counts, summaries if is_ordered else [], definition)
    observed_counts = [summary.observed_count for summary in summaries]
    rough_count = sum(summary.rough_observed_count for summary in summaries)
    is_summarised = pooled is not None or len(site_values) == len(site_kinds)
    is_exact = is_summarised and None not in observed_counts
    whole = max(sum(counts.values()), rough_count * (ValueFlag.OTHER_VALUES in flags))
    # A site's own quantiles are finer than the group's histogram.
    numeric = site_values.values() if len(site_values) == len(site_kinds) else summaries
    quantiles = mix_quantiles(numeric) or mix_quantiles(summaries)
    if numbers := parse_numbers(levels):
        quantiles = _compute_weighted_quantiles(numbers, [counts[label] for label in levels])
    return Variable(
        name,
        kind,
        tuple(site_kinds),
        site_kinds,
        site_values,
        is_summarised,
        levels,
        tuple(counts[label] / whole for label in levels),
        quantiles,
        sum(filter(None, observed_counts)) if is_exact else None,
        rough_count,
        sum(summary.rough_minority_count for summary in summaries) >= _MIN_MINORITY_COUNT,
        flags,
        is_ordered,
        _find_single_site_levels(site_values, pooled),
    )


def _find_single_site_levels(
    site_values: Mapping[str, ValueSummary], pooled: PooledSummary | None
) -> frozenset[str]:
    if pooled:
        return frozenset(pooled.single_site_levels)
    labels = [label for values in site_values.values() for label in values.levels]
    site_counts = Counter(map(unify_labels(labels).__getitem__, labels))
    return frozenset(label for label, count in site_counts.items() if count == 1)


def mix_quantiles(summaries: Iterable[ValueSummary]) -> tuple[float, ...]:
    """Return the quantiles of the mixture of `summaries`, weighted by their observed counts."""
    summaries = [summary for summary in summaries if summary.quantiles]
    if len(summaries) < 2:
        return summaries[0].quantiles if summaries else ()
    grid = np.linspace(0.0025, 0.9975, 200)
    values = np.ravel([np.interp(grid, QUANTILE_PROBABILITIES, s.quantiles) for s in summaries])
    weights = np.repeat([max(s.rough_observed_count, 1) for s in summaries], len(grid))
    return _compute_weighted_quantiles(values, weights)


def _compute_weighted_quantiles(values: ArrayLike, weights: ArrayLike) -> tuple[float, ...]:
    numbers, probabilities = np.asarray(values, float), QUANTILE_PROBABILITIES
    quantiles = np.quantile(
        numbers, probabilities, weights=np.asarray(weights), method="inverted_cdf"
    )
    return tuple(quantiles.tolist())


def _count_levels(summaries: Sequence[ValueSummary]) -> dict[str, int]:
    unified = unify_labels(label for summary in summaries for label in summary.levels)
    counts = Counter[str]()
    for summary in summaries:
        for label, count in zip(summary.levels, summary.rough_level_counts, strict=True):
            counts[unified[label]] += max(count, 1)
    return counts


def _resolve_kind(
    kinds: set[ColumnKind],
    labels: Sequence[str],
    flags: ValueFlag,
    definition: VariableDefinition | None,
) -> ColumnKind:
    """Return the kind over the group. Sites' `kinds` come from declarations or from few rows."""
    if definition and definition.effective_type and definition.effective_type.value in ColumnKind:
        kinds = {ColumnKind(definition.effective_type.value)}
    is_declared_numeric = ValueFlag.DECLARED in flags and kinds == {ColumnKind.NUMERIC}
    is_complete = ValueFlag.OTHER_VALUES not in flags
    if 0 < len(labels) <= 2 and is_complete and not is_declared_numeric:
        return ColumnKind.BINARY
    if ValueFlag.MANY_VALUES in flags and ColumnKind.NUMERIC in kinds:
        return ColumnKind.NUMERIC
    if kinds == {ColumnKind.NUMERIC} and not is_declared_numeric and _are_codes(labels):
        return ColumnKind.CATEGORICAL
    for kind in (ColumnKind.ORDINAL, ColumnKind.CATEGORICAL, ColumnKind.NUMERIC):
        if kind in kinds:
            return kind
    return ColumnKind.BINARY if len(labels) <= 2 else ColumnKind.CATEGORICAL


def _are_codes(labels: Sequence[str]) -> bool:
    numbers = sorted(parse_numbers(labels) or [])
    gaps = np.diff(numbers)
    is_uneven = len(gaps) > 1 and gaps.max() >= _MIN_CODE_GAP_RATIO * gaps.min()
    return bool(is_uneven) and all(number.is_integer() for number in numbers)


def _sort_levels(
    counts: Mapping[str, int],
    ordered: Sequence[ValueSummary],
    definition: VariableDefinition | None,
) -> tuple[str, ...]:
    """Follow the dictionary, or else the order of the levels in the `ordered` summaries."""
    labels = sorted(counts, key=lambda label: (label != "no", -counts[label], label))
    orders = [summary.levels for summary in ordered]
    if definition and definition.levels:
        orders = [tuple(map(canonicalize_label, definition.levels))]
    elif not orders and parse_numbers(labels) is not None:
        return tuple(sorted(labels, key=float))
    # Each label goes directly after the one that precedes it in the first order that has it.
    merged: list[str] = []
    for order in sorted(orders, key=len, reverse=True):
        for index, label in enumerate(order):
            if label not in merged:
                merged.insert(merged.index(order[index - 1]) + 1 if index else 0, label)
    return tuple(dict.fromkeys([*(label for label in merged if label in counts), *labels]))
