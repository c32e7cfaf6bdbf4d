"""Sentinel values as one column shows them. A second column must confirm most candidates."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.base.labels import format_number_label, parse_numbers, parse_yes_no
from orion_core.messages.describe import MAX_DISCRETE_VALUES
from orion_core.messages.findings import SENTINEL_VALUES, Finding, FindingKind
from orion_core.site.tables.categorical_parser import CategoricalParser
from orion_core.site.tables.cell_text import is_non_response
from orion_core.site.tables.name_patterns import is_amount_name
from orion_core.site.tables.profiling.table_profile import ColumnProfile

MIN_SENTINEL_ROWS = 5
_MAX_SENTINELS = 5
_CODE = re.compile(r"-?(7+|8+|9+(\.9+)?|9+[5-8]|66+|555+)")
_VALID_RESPONSE = re.compile(
    r"yes|no|none|never|other|\(other\)|normal|absent|former|past|ex|zero|[<>≤≥]?\W?\d.*"
)
# Each well-known sentinel by its float64 and float32 representations, which differ for 99.9.
_WELL_KNOWN = {float(dtype(v)): v for v in SENTINEL_VALUES for dtype in (float, np.float32)}

# A finding, and the labels to mask in its first column.
type Sentinels = tuple[Finding, Sequence[str]]


class EvidenceLevel(IntEnum):
    """The univariate evidence for a sentinel. Higher levels need less confirmation."""

    NONE = 0  # The end of a scale, or any label.
    WEAK = 1  # A typical sentinel, but adjacent to the other values.
    STRONG = 2  # Separated from the other values, or a point mass.
    CERTAIN = 3  # Needs no confirmation.


@dataclass(frozen=True, eq=False)
class SentinelCandidate:
    """Parsed `values` of `column` that may stand for missing data."""

    column: ColumnProfile
    values: tuple[float, ...]
    evidence: EvidenceLevel
    tail: int = 0  # -1 for the lower tail and 1 for the upper, where candidates are nested.
    is_outlying: bool = False  # Whether it is worth a finding even if nothing confirms it.

    @property
    def is_zero(self) -> bool:
        """Zero is often valid, as in the dose of an untreated patient."""
        return self.labels == ["0"]

    @property
    def is_strong(self) -> bool:
        return self.evidence >= EvidenceLevel.STRONG

    @property
    def labels(self) -> list[str]:
        """The values as they would be declared under `missing`."""
        levels = self.column.levels
        return [
            levels[int(v)] if levels else repr(_WELL_KNOWN.get(v, v)).removesuffix(".0")
            for v in self.values
        ]

    @cached_property
    def rows(self) -> Bools:
        """The mask of the candidate's rows in the sample."""
        return np.asarray((self.column.sample == np.array(self.values)[:, None]).any(axis=0))

    @property
    def is_minority(self) -> bool:
        return MIN_SENTINEL_ROWS <= int(self.rows.sum()) <= len(self.column.sorted_values) / 2


def find_outlying_sentinels(column: ColumnProfile) -> list[Sentinels]:
    """Return the well-known sentinels that `column` shows without any other column."""
    return list_outlying_sentinels(find_candidates([column]))


def list_outlying_sentinels(candidates: Iterable[SentinelCandidate]) -> list[Sentinels]:
    """Return a finding for each well-known value far in a tail. Only a certain one is masked."""
    found: dict[tuple[str, float], Sentinels] = {}
    for candidate in sorted(candidates, key=lambda candidate: candidate.evidence):
        is_certain = bool(candidate.tail) and candidate.evidence is EvidenceLevel.CERTAIN
        kind = FindingKind.SENTINEL if is_certain else FindingKind.LIKELY_SENTINEL
        for value in candidate.values if is_certain or candidate.is_outlying else ():
            name, code = candidate.column.name, _WELL_KNOWN[value]
            finding = Finding(kind, (name,), SENTINEL_VALUES.index(code))
            found[name, value] = finding, [str(code)] * is_certain
    return list(found.values())


def find_candidates(columns: Sequence[ColumnProfile]) -> Iterator[SentinelCandidate]:
    common_levels = {
        column: [
            level for level, count in column.parser.counts.items() if count >= MIN_SENTINEL_ROWS
        ]
        for column in columns
        if isinstance(column.parser, CategoricalParser)
    }
    level_sets = set(map(frozenset, common_levels.values()))
    for column in (c for c in columns if c.is_multivalued and c.rule.infers_sentinels):
        if column not in common_levels:
            yield from _scan_numbers(column, column.sorted_values, column.minimum, column.maximum)
        elif len(levels := set(common_levels[column])) > 2:
            foreign = (s for s in level_sets if min(len(levels - s), len(s - levels)) > 1)
            yield from _scan_labels(column, common_levels[column], frozenset().union(*foreign))


def _scan_numbers(
    column: ColumnProfile, values: Floats, *extremes: float
) -> Iterator[SentinelCandidate]:
    """Yield the candidates among the sorted `values` and the `extremes`, which they may lack."""
    if not (values[2:] == values[:-2]).any() and _WELL_KNOWN.keys().isdisjoint(extremes):
        return
    distinct, counts = np.unique_counts(np.append(values, extremes))
    counts[[0, -1]] -= bool(extremes)
    if len(distinct) < 3:
        return
    for sign in (-1, 1):
        yield from _scan_tail(column, values[::-sign], distinct[::-sign].tolist(), sign)
    is_scale = len(distinct) <= MAX_DISCRETE_VALUES + _MAX_SENTINELS
    if distinct[0] == 0:
        rest = values[counts[0] :]
        is_separate = not is_scale and distinct[1] > _compute_iqr(rest) > 0
        is_outlying = is_separate or 2 * distinct[1] > distinct[-1]
        is_outlying = is_outlying and counts[0] <= len(rest) and not is_amount_name(column.name)
        evidence = EvidenceLevel((not is_scale) + bool(is_separate))
        yield SentinelCandidate(column, (0.0,), evidence, is_outlying=is_outlying)
    yield from _scan_point_mass(column, values, distinct, counts)


def _scan_tail(
    column: ColumnProfile, values: Floats, distinct: list[float], sign: int
) -> Iterator[SentinelCandidate]:
    """Yield nested sets of codes, such as -1, 7 or 999. Both sequences start at the extreme."""
    # Sentinels of the other sign would widen the range, and so hide these.
    far_end = next((v for v in distinct[::-1] if v not in _WELL_KNOWN or sign * v > -9), 0)
    extreme_count = column.minimum_count if sign < 0 else column.maximum_count
    for size in range(1, 1 + min(_MAX_SENTINELS, len(distinct) - 2)):
        (*_, value), nearest = (tail := distinct[:size]), distinct[size]
        is_rare_negative = value.is_integer() and value < 0 <= distinct[: _MAX_SENTINELS + 1][-1]
        is_code = sign * value > 0 and (is_rare_negative or _CODE.fullmatch(f"{value:.7g}"))
        if not (is_code or (size == 1 and sign > 0 and value.is_integer())):
            return
        is_continuous = len(distinct) - size > MAX_DISCRETE_VALUES
        iqr = _compute_iqr(values[sign * values < sign * value]) * is_continuous
        distance, are_sole_negatives = abs(value - nearest), is_continuous and value < 0 <= nearest
        if not is_code:  # The maximum may be an unusual code, or the last response of a scale.
            if (is_separate := distance > max(2, iqr)) or not is_continuous:
                yield SentinelCandidate(column, (value,), EvidenceLevel(is_separate))
            return
        # One absent integer, as in 0 to 5 and 7 days a week, is not evidence.
        is_separate = distance > max(1, iqr / 2) and abs(tail[0] - nearest) > size + (sign > 0)
        evidence = EvidenceLevel(1 + (is_separate or are_sole_negatives))
        exceeds_range, is_known = distance > abs(nearest - far_end), _WELL_KNOWN.keys() >= set(tail)
        # Only runs of nines are certain. Others, such as -1, 9 or 88, are often valid.
        is_nines = is_known and -1 not in tail and re.fullmatch(r"[-.9]{2,}", f"{tail[0]:.7g}")
        if is_nines and (exceeds_range or are_sole_negatives):
            evidence = EvidenceLevel.CERTAIN
        is_outlying = exceeds_range or distance > iqr > 0 or (are_sole_negatives and distance > 1)
        is_outlying = is_outlying and is_known and extreme_count > 1
        yield SentinelCandidate(column, (*sorted(tail),), evidence, sign, is_outlying)


def _scan_point_mass(
    column: ColumnProfile, values: Floats, distinct: Floats, counts: Ints
) -> Iterator[SentinelCandidate]:
    """Yield a possibly imputed value: an interior point mass, or the only non-integer value."""
    fractions = np.flatnonzero(distinct != np.rint(distinct))
    is_sole_fraction = len(fractions) == 1 and distinct[fractions[0]] % 0.25 > 0
    peak = int(fractions[0] if is_sole_fraction else counts.argmax())
    if peak in (0, len(distinct) - 1) or counts[peak] < MIN_SENTINEL_ROWS:
        return  # Floor and ceiling effects are valid point masses.
    value, second_count = float(distinct[peak]), np.partition(counts, -2)[-2]
    null_max = second_count + np.sqrt(second_count)
    if not is_sole_fraction and (len(distinct) <= MAX_DISCRETE_VALUES or counts[peak] <= null_max):
        return
    rest, decimals = values[values != value], len(format_number_label(value).partition(".")[2])
    tolerance = 10.0**-decimals / 2 + 2 * rest.std() / np.sqrt(len(rest))
    is_mean = abs(rest.mean() - value) <= tolerance
    is_median = rest[len(rest) * 9 // 20] <= value <= rest[len(rest) * 11 // 20]
    is_dominant = bool(is_sole_fraction or counts[peak] >= 2 * null_max)
    if not value:
        evidence = EvidenceLevel(is_dominant)
    elif is_dominant and is_mean and value % 0.5:  # A round value may be digit preference.
        evidence = EvidenceLevel.CERTAIN
    else:
        evidence = EvidenceLevel(is_dominant + bool(is_mean or is_median))
    yield SentinelCandidate(column, (value,), evidence)


def _compute_iqr(sorted_values: Floats) -> float:
    size = len(sorted_values)
    return float(abs(sorted_values[3 * size // 4] - sorted_values[size // 4])) if size else 0


def _scan_labels(
    column: ColumnProfile, levels: list[str], foreign_labels: Set[str]
) -> Iterator[SentinelCandidate]:
    """Yield the words among numbers or yes/no `levels`, else the non-responses, else each label.

    `foreign_labels` occur in columns with otherwise different levels, and count as non-responses.
    """
    get_index = column.levels.index
    numerals = {float(level): get_index(level) for level in levels if parse_numbers([level])}
    if len(numerals) == len(levels):
        for found in _scan_numbers(column, np.repeat(sorted(numerals), MIN_SENTINEL_ROWS)):
            evidence = min(found.evidence, EvidenceLevel.STRONG)
            yield SentinelCandidate(
                column, (*map(numerals.__getitem__, found.values),), evidence, found.tail
            )
        return
    others = [label for label in levels if not _VALID_RESPONSE.fullmatch(label)]
    if len(numerals) > 1 or {"yes", "no"} <= set(map(parse_yes_no, levels)):
        group = [label for label in others if not parse_yes_no(label)]
    elif not (group := [o for o in others if o in foreign_labels or is_non_response(o)]):
        for label in others:
            yield SentinelCandidate(column, (get_index(label),), EvidenceLevel.NONE)
    if 0 < len(group) <= min(_MAX_SENTINELS, len(levels) - 2):
        evidence = EvidenceLevel.STRONG if all(map(is_non_response, group)) else EvidenceLevel.WEAK
        yield SentinelCandidate(column, tuple(map(get_index, group)), evidence)
