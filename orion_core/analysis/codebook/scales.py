"""Detection of a numeric column that a site records in another unit."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from orion_core.analysis.codebook.conflicts import Conflict, build_site_lines
from orion_core.analysis.codebook.variables import estimate_spread, mix_quantiles
from orion_core.base.errors import QuestionKind
from orion_core.base.names import fold_name, normalize_words
from orion_core.base.study import StudyDefinition
from orion_core.base.text import round_significant
from orion_core.messages.describe import QUANTILE_PROBABILITIES, ValueFlag, ValueSummary

_LOW, _MEDIAN, _HIGH = map(QUANTILE_PROBABILITIES.index, (0.1, 0.5, 0.9))
# Case mix explains a smaller ratio of medians. The smallest common factor, for pounds, is 2.2.
_MIN_FACTOR = 1.8
# Case mix and rounding move a ratio of medians by up to this factor from the true conversion.
_FACTOR_TOLERANCE = 1.25
# With fewer values, the quantiles of one distribution can differ as much as those of two units.
_MIN_OBSERVED_COUNT = 4
_MIN_COUNT_FOR_SPREAD = 20
# Case mix rarely moves an inner quantile by more than this many standard deviations.
_MAX_CONVERTED_DISTANCE = 1
# Medians this many standard deviations apart are of two quantities, such as age and year of birth.
_MIN_REMOTE_DISTANCE = 20
_MAX_AFFINE_DISTANCE = 4  # Fever can be common at one site, and rare at another.

_TIME_NAME = r"time|zeit|day|week|month|year|dur|stay|follow|\b(age|los|aval|fu|t)\b"
# The factor from the first unit to the second, for a column whose name matches the pattern.
_KNOWN_FACTORS = (
    (r"weight|\bwt|gewicht|mass|poids|peso", "kg", "lb", 2.20462),
    (r"height|\bht|length|waist|größe|taille", "in", "cm", 2.54),
    (r"bp|pressure|druck|pa?c?o 2|pafi|\bmap\b", "kPa", "mmHg", 7.50062),
    (r"alb|h(ae|e|ä)moglobin|\bhg?b\b|protein", "g/dL", "g/L", 10),
    ("crp", "mg/dL", "mg/L", 10),
    ("size|diam", "cm", "mm", 10),
    ("bili", "mg/dL", "µmol/L", 17.104),
    ("gluc", "mmol/L", "mg/dL", 18.016),
    ("chol|[hl]dl", "mmol/L", "mg/dL", 38.67),
    ("ur(ic|ate)", "mg/dL", "µmol/L", 59.48),
    ("[ck]rea", "mg/dL", "µmol/L", 88.42),
    ("trig", "mmol/L", "mg/dL", 88.57),
    (_TIME_NAME, "weeks", "days", 7),
    (_TIME_NAME, "years", "months", 12),
    (_TIME_NAME, "days", "hours", 24),
    (_TIME_NAME, "months", "days", 30.4375),
    (_TIME_NAME, "years", "days", 365.25),
)


class Conversion(NamedTuple):
    """value × `factor` + `offset`. `description` is empty unless the conversion is a known one."""

    factor: float = 1.0
    offset: float = 0.0
    description: str = ""

    def to_study_entry(self) -> dict[str, float]:
        entry = {"factor": self.factor} | ({"offset": self.offset} if self.offset else {})
        return {key: round_significant(value, 6) for key, value in entry.items()}


# A conversion with an offset, for a matching name and for converted medians in the range.
_AFFINE_CONVERSIONS = (
    ("", "°F", "°C", 5 / 9, -160 / 9, (30, 42)),
    ("", "K", "°C", 1, -273.15, (35, 39)),
    ("a 1 c", "mmol/mol", "%", 0.09148, 2.152, (4, 12)),
)


def find_scale_conflicts(
    name: str, site_values: Mapping[str, ValueSummary], study: StudyDefinition, *, has_role: bool
) -> Iterator[Conflict]:
    """Compare each site with the one whose median is in the middle.

    A site can really have several times the values of another. A conflict is certain if two of
    these hold: the conversion is a known one, it matches the whole distribution, and the column
    has a role, so that an error would go straight into the estimate.
    """
    # A coarse unit, such as whole years, can leave one site with few distinct values.
    is_continuous = any(ValueFlag.MANY_VALUES in v.flags for v in site_values.values())
    values = {
        site: v
        for site, v in site_values.items()
        if is_comparable(v)
        or (is_continuous and v.quantiles and len(v.levels) > 2 and _has_spread(v))
    }
    if len(values) < 2:
        return
    ordered = sorted(values, key=lambda site: values[site].quantiles[_MEDIAN])
    middle = ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1]
    reference = max(middle, key=lambda site: values[site].rough_observed_count)
    expected = values[reference]
    for site, actual in values.items():
        conversion = find_conversion(name, actual, expected)
        units = {fold_name(actual.unit), fold_name(expected.unit)}
        states_other_unit = len(units) == 2 and all(units)
        if conversion and not _has_spread(actual, expected):
            others = mix_quantiles(v for other, v in values.items() if other != site)
            if actual.quantiles[_LOW] <= others[_HIGH] and actual.quantiles[_HIGH] >= others[_LOW]:
                conversion = None
        gap = abs(actual.quantiles[_MEDIAN] - expected.quantiles[_MEDIAN])
        spreads = [estimate_spread(summary.quantiles) for summary in (actual, expected)]
        is_remote = (
            not conversion
            and _has_spread(actual, expected)
            and gap > _MIN_REMOTE_DISTANCE * max(spreads) > 0
        )
        if not (conversion or states_other_unit or is_remote):
            continue
        conversion = conversion or Conversion()
        is_close = compute_distance(actual, expected, conversion) <= _MAX_CONVERTED_DISTANCE
        is_certain = (
            states_other_unit
            or is_remote
            or bool(conversion.description) + is_close + has_role >= 2
        )
        explanation = (
            f"fits {conversion.description}" if conversion.description else "may be another unit"
        )
        yield Conflict(
            QuestionKind.DIFFERENT_UNITS,
            site,
            (name,),
            f"{name!r} is {_describe_range(actual)} at site {site!r}, but "
            f"{_describe_range(expected)} at site {reference!r}, which {explanation}.",
            "Check the unit with the site. A factor of 1 confirms that it is the same.",
            build_site_lines(site, "units", {name: conversion.to_study_entry()}),
            is_certain and not declares_unit(study, site, name),
        )


def declares_unit(study: StudyDefinition, site: str, name: str) -> bool:
    """Return whether the study states this site's own unit, which settles the question."""
    units = study.sites[site].units if site in study.sites else {}
    return fold_name(name) in map(fold_name, units)


def is_comparable(values: ValueSummary) -> bool:
    """Return whether a site's column is continuous, or has so few rows that it may be."""
    is_distinct = (
        values.observed_count is not None and 2 * len(values.levels) > values.observed_count
    )
    is_continuous = ValueFlag.MANY_VALUES in values.flags or is_distinct
    has_enough = values.rough_observed_count >= _MIN_OBSERVED_COUNT
    return bool(values.quantiles) and is_continuous and has_enough


def find_conversion(name: str, actual: ValueSummary, expected: ValueSummary) -> Conversion | None:
    """Return the change of unit that maps `actual` onto `expected`, if they need one.

    They need one if each median is outside the other's 80% range. Unlike a difference in case
    mix, a factor also scales the spread.
    """
    source, target = actual.quantiles, expected.quantiles
    if max(source[_LOW], target[_LOW]) < 0 < min(source[_HIGH], target[_HIGH]):
        # A change from baseline has only its spread to show a unit.
        known = _select_known_factor(name, estimate_spread(target) / estimate_spread(source))
        return known if known.description and _has_spread(actual, expected) else None
    if source[_LOW] <= target[_MEDIAN] <= source[_HIGH]:
        return None
    if target[_LOW] <= source[_MEDIAN] <= target[_HIGH]:
        return None
    affine = _find_affine_conversion(name, source[_MEDIAN], target[_MEDIAN])
    if affine and compute_distance(actual, expected, affine) <= _MAX_AFFINE_DISTANCE:
        return affine
    if min(source[_LOW], target[_LOW]) < 0 or min(source[_MEDIAN], target[_MEDIAN]) <= 0:
        return None
    factor, spreads = (
        target[_MEDIAN] / source[_MEDIAN],
        list(map(estimate_spread, (source, target))),
    )
    if abs(math.log(factor)) < math.log(_MIN_FACTOR) or not all(spreads):
        return None
    spread_error = abs(math.log(spreads[1] / spreads[0] / factor))
    if _has_spread(actual, expected) and spread_error > min(abs(math.log(factor)) / 2, math.log(3)):
        return None
    return _select_known_factor(name, factor)


def compute_distance(actual: ValueSummary, expected: ValueSummary, conversion: Conversion) -> float:
    """Return the largest gap between the inner quantiles, in standard deviations of `expected`."""
    pairs = list(zip(actual.quantiles, expected.quantiles, strict=True))[_LOW : _HIGH + 1]
    gap = max(abs(a * conversion.factor + conversion.offset - e) for a, e in pairs)
    return gap / spread if (spread := estimate_spread(expected.quantiles)) else math.inf


def _find_affine_conversion(name: str, source: float, target: float) -> Conversion | None:
    for pattern, first, second, factor, offset, (low, high) in _AFFINE_CONVERSIONS:
        if re.search(pattern, normalize_words(name)):
            if low < target < high and low < source * factor + offset < high:
                return Conversion(factor, offset, f"{first} against {second}")
            if low < source < high and low < target * factor + offset < high:
                return Conversion(1 / factor, -offset / factor, f"{second} against {first}")
    return None


def _select_known_factor(name: str, factor: float) -> Conversion:
    """Return the nearest conversion that fits `name`, or a power of ten, or else `factor`."""
    known = [
        conversion
        for pattern, first, second, size in _KNOWN_FACTORS
        if re.search(pattern, normalize_words(name))
        for conversion in (
            Conversion(size, 0, f"{first} against {second}"),
            Conversion(1 / size, 0, f"{second} against {first}"),
        )
    ]
    # Sites can really differ tenfold.
    exponent = round(math.log10(factor))
    description = f"a factor of {10 ** abs(exponent):,}" if abs(exponent) > 1 else ""
    for candidates in (known, [Conversion(10.0**exponent, 0, description)]):
        errors = [abs(math.log(candidate.factor / factor)) for candidate in candidates]
        if min(errors, default=math.inf) < math.log(_FACTOR_TOLERANCE):
            return candidates[errors.index(min(errors))]
    return Conversion(round_significant(factor, 2))


def _has_spread(*summaries: ValueSummary) -> bool:
    return all(summary.rough_observed_count >= _MIN_COUNT_FOR_SPREAD for summary in summaries)


def _describe_range(values: ValueSummary) -> str:
    low, high = (f"{round_significant(values.quantiles[i], 3):g}" for i in (_LOW, _HIGH))
    return f"mostly {low} to {high} {values.unit}".rstrip()
