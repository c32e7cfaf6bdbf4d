"""Detection of a category that a site labels or codes differently, or records as a number."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from orion_core.analysis.codebook.conflicts import Conflict, build_site_lines
from orion_core.analysis.codebook.variables import Variable
from orion_core.base.declarations import ColumnType
from orion_core.base.errors import QuestionKind
from orion_core.base.labels import parse_numbers, parse_yes_no, unify_labels
from orion_core.base.names import fold_name, format_names
from orion_core.base.study import StudyDefinition
from orion_core.messages.describe import ColumnKind, ValueFlag, ValueSummary

type Shares = dict[str, float]

# A site withholds a label below 5 rows. If it should have this many, its absence is no accident.
_MIN_EXPECTED_COUNT = 12
# More labels that only one site has are its own wards or clinicians, and not a translation.
_MAX_TRANSLATED_LABELS = 6
# A site may have swapped two codes if each site's rarer level has at most this share of at least
# this many rows, and swapping would bring the site within this distance of the others' shares.
_MAX_MINORITY_SHARE, _MIN_COUNT_FOR_SWAP, _SWAP_TOLERANCE = 0.4, 50, 0.1
_MIN_SWAP_GAP = 0.3  # The smallest difference in share from every other site.
_TYPE_HINT = "If the numbers are category codes, declare that. Otherwise derive one from the other."


def find_level_conflicts(
    name: str, site_values: Mapping[str, ValueSummary], study: StudyDefinition
) -> Iterator[Conflict]:
    """Yield each site that has labels of its own in place of labels of the most usual coding."""
    definition = study.get_variable(name)
    if any(ValueFlag.MANY_VALUES in values.flags for values in site_values.values()):
        return
    shares = compute_shares(site_values)
    if len(shares) < 2 or (definition and (definition.levels or definition.unit)):
        return
    codings = Counter(frozenset(labels) for labels in shares.values())

    def rank_coding(site: str) -> tuple[object, ...]:
        labels = shares[site]
        is_yes_no = all(map(parse_yes_no, labels))
        size = site_values[site].rough_observed_count
        is_large = size >= 2 * _MIN_EXPECTED_COUNT
        return is_large, codings[frozenset(labels)], is_yes_no, len("".join(labels)), size

    reference = max(shares, key=rank_coding)
    expected = shares[reference]
    for site, actual in shares.items():
        foreign, absent = actual.keys() - expected, expected.keys() - actual
        size = min(site_values[s].rough_observed_count for s in (site, reference))
        if not foreign or size * sum(map(expected.__getitem__, absent)) < _MIN_EXPECTED_COUNT:
            continue
        is_numeric = parse_numbers([*actual, *expected]) is not None
        if is_numeric and definition and definition.type is ColumnType.NUMERIC:
            continue
        # Numbered names, such as those of wards, belong to their site.
        is_numbered = all(re.search(r"\d", k) and parse_numbers([k]) is None for k in actual)
        if len(foreign) == len(actual) and (is_numbered or len(foreign) > _MAX_TRANSLATED_LABELS):
            continue
        own, usual = site_values[site].levels, site_values[reference].levels
        synonyms = {a: b for a, b in zip(own, actual, strict=False) if a != b and b in usual}
        mapping = synonyms | match_labels(actual, expected)
        yield Conflict(
            QuestionKind.DIFFERENT_LEVELS,
            site,
            (name,),
            f"{name!r} has the values {format_names(own)} at site {site!r}, but "
            f"{format_names(usual)} at site {reference!r}.",
            "Confirm each recoding with the site, since it is inferred from frequencies. If the "
            "values are really different, list them all as the variable's `levels`.",
            build_site_lines(site, "recode", {name: mapping}),
            is_certain=max(len(foreign), len(absent)) <= _MAX_TRANSLATED_LABELS,
        )


def find_swapped_codes(
    name: str, site_values: Mapping[str, ValueSummary], study: StudyDefinition, *, is_outcome: bool
) -> Iterator[Conflict]:
    """Yield a site whose shares of two labels are those of all other sites, but exchanged.

    Sites really differ in whom they treat, so this is certain only for an outcome, and only if
    several sites agree. A `recode` of the column at the site settles the question.
    """
    large = {s: v for s, v in site_values.items() if v.rough_observed_count >= _MIN_COUNT_FOR_SWAP}
    shares = compute_shares(large)
    labels = sorted({label for site_shares in shares.values() for label in site_shares})
    if len(labels) != 2 or len(shares) < 2:
        return
    # Of two sites, each mirrors the other, so only the smaller is reported.
    for site in sorted(shares, key=lambda site: large[site].rough_observed_count):
        label = max(labels, key=shares[site].__getitem__)
        share, others = shares[site][label], [shares[s][label] for s in shares if s != site]
        is_mirrored = min(others) - _SWAP_TOLERANCE <= 1 - share <= max(others) + _SWAP_TOLERANCE
        is_unbalanced = max(1 - share, *others) <= _MAX_MINORITY_SHARE
        if not (is_mirrored and is_unbalanced and share - max(others) >= _MIN_SWAP_GAP):
            continue
        entry = study.sites.get(site)
        recoded = {fold_name(entry.get_study_name(n)) for n in entry.recode} if entry else set()
        if fold_name(name) in recoded:
            return
        first, second = large[site].levels
        definition = study.get_variable(name)
        is_derived = (definition and definition.derive) or name in study.for_site(site).derive
        swap = build_site_lines(site, "recode", {name: {first: second, second: first}})
        yield Conflict(
            QuestionKind.DIFFERENT_LEVELS,
            site,
            (name,),
            f"{name!r} is {label!r} in {share:.0%} of the rows at site {site!r}, but in at most "
            f"{max(others):.0%} elsewhere, as if the site had swapped the two values.",
            "Check the coding with the site. Its `recode` of a value to itself confirms that the "
            "coding is the same.",
            {} if is_derived else swap,
            is_certain=is_outcome and len(others) > 1,
        )
        return


def compute_shares(site_values: Mapping[str, ValueSummary]) -> dict[str, Shares]:
    """Return each unified label's share of the rows, at the sites that have at least two."""
    unified = unify_labels(label for values in site_values.values() for label in values.levels)
    shares = {}
    for site, values in site_values.items():
        # A synonym stays if it is part of another coding, as 1 is beside 2.
        is_kept = parse_numbers(values.levels) and not all(map(parse_yes_no, values.levels))
        labels = values.levels if is_kept else map(unified.__getitem__, values.levels)
        counts = dict(zip(labels, values.rough_level_counts, strict=True))
        if len(counts) > 1:
            shares[site] = {label: n / (sum(counts.values()) or 1) for label, n in counts.items()}
    return shares


def match_labels(actual: Shares, expected: Shares) -> dict[str, str]:
    """Return the likeliest recoding of `actual` to `expected`, by frequency and by spelling.

    A word keeps its meaning at every site, whereas all the numbers of a coding may move.
    """
    kept = {label for label in actual.keys() & expected if parse_numbers([label]) is None}
    sources, targets = ([k for k in labels if k not in kept] for labels in (actual, expected))
    costs = np.abs(np.subtract.outer([actual[k] for k in sources], [expected[k] for k in targets]))
    costs += [
        [_compute_label_cost(source, target, sources, targets) for target in targets]
        for source in sources
    ]
    pairs = zip(*linear_sum_assignment(costs), strict=True)
    return {
        sources[row]: targets[column] for row, column in pairs if sources[row] != targets[column]
    }


def _compute_label_cost(
    source: str, target: str, sources: Sequence[str], targets: Sequence[str]
) -> float:
    """Return a cost in units of share. The order of numbers only breaks ties."""
    if parse_numbers([source]) is not None:
        return 0.02 * abs(sources.index(source) - targets.index(target))
    return -0.2 * (target.startswith(source[:1]) + SequenceMatcher(None, source, target).ratio())


def find_type_conflict(variable: Variable) -> Conflict | None:
    """Return a conflict if some sites record a continuous number, and others a category."""
    name, numeric, categorical = variable.name, list[str](), list[str]()
    is_continuous = ValueFlag.MANY_VALUES in variable.flags or not variable.is_summarised
    for site, kind in variable.site_kinds.items():
        values = variable.site_values.get(site)
        if kind is ColumnKind.NUMERIC:
            has_many = values and (len(values.levels) > 2 or ValueFlag.MANY_VALUES in values.flags)
            numeric += [site] * bool(has_many if values else is_continuous)
        elif kind is ColumnKind.CATEGORICAL or (values and not values.quantiles):
            categorical.append(site)
    if not (numeric and categorical):
        return None
    site = min(numeric, categorical, key=len)[0]
    message = (
        f"{name!r} is continuous at {format_names(numeric)} but categorical at "
        f"{format_names(categorical)}."
    )
    lines = {"types": {name: ColumnKind.CATEGORICAL.value}}
    return Conflict(
        QuestionKind.MIXED_KINDS, site, (name,), message, _TYPE_HINT, lines, is_continuous
    )
