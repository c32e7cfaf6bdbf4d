"""Detection of one variable that sites record under two names."""

from collections import Counter
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from itertools import permutations
from typing import NamedTuple

from orion_core.analysis.codebook import levels, scales
from orion_core.analysis.codebook.conflicts import Conflict, build_site_lines
from orion_core.analysis.codebook.variables import Variable
from orion_core.base.errors import QuestionKind
from orion_core.base.names import fold_name
from orion_core.messages.describe import ValueSummary

# Case mix rarely moves an inner quantile by more than this many standard deviations,
_MAX_QUANTILE_DISTANCE = 0.6
# or a level's share of the rows by more than this.
_MAX_SHARE_DISTANCE = 0.12
# The tolerances widen by this factor for a column without which a site would be excluded.
_NEEDED_TOLERANCE = 2
_MIN_NAME_SIMILARITY = 0.75
_MAX_PARTIAL_COLUMNS = 200  # The comparison of all pairs takes a second at this size.
_HINT = (
    "If they are the same variable, `rename` one. Otherwise list both in the study's `variables`."
)


class _Match(NamedTuple):
    cost: float
    alias: str
    name: str
    has_same_name: bool


def find_aliases(variables: Mapping[str, Variable], preferred: frozenset[str]) -> list[Conflict]:
    """Pair columns that no site has both of, and that have a similar name or distribution.

    A conflict's `columns` are the name to keep and its alias. A `preferred` name is always kept.
    One similar distribution could be a coincidence, so that conflict is certain only if the site
    has several, or if it would otherwise lack a `preferred` column.
    """
    site_count = len({site for variable in variables.values() for site in variable.sites})
    partial = [variable for variable in variables.values() if len(variable.sites) < site_count]

    def rank_name(variable: Variable) -> tuple[object, ...]:
        first_site = [-ord(character) for character in variable.sites[0]]
        return variable.name in preferred, len(variable.sites), first_site

    pairs = (
        (alias, target)
        for alias, target in permutations(partial[:_MAX_PARTIAL_COLUMNS], 2)
        if set(alias.sites).isdisjoint(target.sites)
        and alias.name not in preferred
        and rank_name(alias) < rank_name(target)
    )
    matches, renamed, taken = list[_Match](), set[str](), set[tuple[str, str]]()
    for match in sorted(
        filter(None, (_match_columns(a, b, b.name in preferred) for a, b in pairs))
    ):
        slots = {(site, match.name) for site in variables[match.alias].sites}
        is_chained = match.name in renamed or any(name == match.alias for _, name in taken)
        if match.alias not in renamed and not is_chained and taken.isdisjoint(slots):
            matches.append(match)
            renamed.add(match.alias)
            taken |= slots
    counts = Counter(site for m in matches for site in variables[m.alias].sites)
    return [
        conflict
        for match in sorted(matches, key=lambda match: (variables[match.alias].sites, match.name))
        for conflict in _build_conflicts(match, variables, counts, preferred)
    ]


def _build_conflicts(
    match: _Match,
    variables: Mapping[str, Variable],
    counts: Mapping[str, int],
    preferred: frozenset[str],
) -> Iterator[Conflict]:
    similarity = "similar names" if match.has_same_name else "a similar distribution"
    for site in variables[match.alias].sites:
        yield Conflict(
            QuestionKind.SIMILAR_NAMES,
            site,
            (match.name, match.alias),
            f"Site {site!r} has {match.alias!r} where other sites have {match.name!r}, and the "
            f"two have {similarity}.",
            _HINT,
            build_site_lines(site, "rename", {match.alias: match.name}),
            is_certain=counts[site] > 1 or match.name in preferred,
        )


def _match_columns(alias: Variable, target: Variable, is_needed: bool) -> _Match | None:
    keys = ["".join(filter(str.isalnum, fold_name(v.name))) for v in (alias, target)]
    similarity = SequenceMatcher(None, keys[0], keys[1]).ratio()
    # Names that differ in a number, such as x1 and x2, are those of a series of variables.
    digits = ["".join(filter(str.isdigit, key)) for key in keys]
    if all(digits) and digits[0] != digits[1]:
        return None
    distance = _compute_distance(alias, target)
    has_same_values = distance is not None and distance <= (_NEEDED_TOLERANCE if is_needed else 1)
    has_same_name = keys[0] == keys[1] or (has_same_values and similarity >= _MIN_NAME_SIMILARITY)
    if not (has_same_name or has_same_values):
        return None
    cost = (
        (distance if has_same_values and distance is not None else 1)
        - similarity
        - (keys[0] == keys[1])
    )
    return _Match(cost, alias.name, target.name, has_same_name)


def _compute_distance(alias: Variable, target: Variable) -> float | None:
    """Return the distance between the two distributions, as a fraction of its tolerance."""
    distances = [
        _compute_site_distance(f"{alias.name} {target.name}", actual, expected)
        for actual in _select_largest(alias, 1)
        for expected in _select_largest(target, 3)
    ]
    return min((distance for distance in distances if distance is not None), default=None)


def _select_largest(variable: Variable, count: int) -> list[ValueSummary]:
    return sorted(variable.site_values.values(), key=lambda v: -v.rough_observed_count)[:count]


def _compute_site_distance(name: str, actual: ValueSummary, expected: ValueSummary) -> float | None:
    if scales.is_comparable(actual) and scales.is_comparable(expected):
        conversion = scales.find_conversion(name, actual, expected)
        if conversion and not conversion.description:
            return None
        distance = scales.compute_distance(actual, expected, conversion or scales.Conversion())
        return distance / _MAX_QUANTILE_DISTANCE
    shares = levels.compute_shares({"actual": actual, "expected": expected})
    if len(shares) < 2 or len(shares["actual"]) != len(shares["expected"]):
        return None
    first, second = shares.values()
    if first.keys() == second.keys():
        return max(abs(first[label] - second[label]) for label in first) / _MAX_SHARE_DISTANCE
    pairs = zip(sorted(first.values()), sorted(second.values()), strict=True)
    return max(abs(a - b) for a, b in pairs) / _MAX_SHARE_DISTANCE
