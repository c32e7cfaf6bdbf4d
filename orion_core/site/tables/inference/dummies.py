"""Detection of dummy variables: mutually exclusive binary columns that encode one category."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.base.constants import MAX_LEVELS, MAX_NAME_LENGTH
from orion_core.base.labels import parse_yes_no
from orion_core.base.names import fold_name
from orion_core.messages.describe import ColumnKind
from orion_core.site.tables.partitions import Transform
from orion_core.site.tables.selection import DUMMY_SEPARATOR
from orion_core.site.tables.table import Column, RecordedColumn, map_levels

# Rare events can be disjoint by chance: with k expected overlaps, none occurs with p = e^-k.
_MIN_EXPECTED_OVERLAPS = 4


def find_dummy_groups(
    columns: Sequence[Column], sample: Mapping[str, Floats], taken: Collection[str], min_count: int
) -> Iterator[tuple[RecordedColumn, Transform]]:
    """Yield the merged column of each group, under a name not `taken`, and its transform."""
    columns = [c for c in columns if {0, 1} <= set(map(_parse_response, c.levels))]
    if len(columns) < 2:
        return
    names, reserved = [column.name for column in columns], set(map(fold_name, taken))
    values = np.array(
        [map_levels(sample[c.name], [*map(_parse_response, c.levels)]) for c in columns]
    )
    is_set = (values == 1).astype(np.float32)
    is_exclusive = (is_set @ is_set.T == 0) & ~np.eye(len(names), dtype=bool)
    if not is_exclusive.any():
        return
    is_observed = (~np.isnan(values)).astype(np.float32)
    pairwise_counts = is_set @ is_observed.T
    expected = pairwise_counts * pairwise_counts.T / np.maximum(is_observed @ is_observed.T, 1)
    counts = is_set.sum(axis=1)
    is_available = counts >= min_count
    multiplicity_penalty = np.log(len(names) * (len(names) - 1) / 2)

    # Without a common stem, an exclusive pair may be cause and effect, such as sex and pregnancy.
    for by_stem in (True, False):
        min_overlaps = _MIN_EXPECTED_OVERLAPS + multiplicity_penalty / (1 + by_stem)
        seeds = np.flatnonzero((expected * is_exclusive).sum(axis=1) >= min_overlaps / 2)
        for seed in filter(is_available.__getitem__, sorted(seeds, key=lambda i: -counts[i])):
            group, others = [seed], np.flatnonzero(is_available & is_exclusive[seed])
            for other in others[np.argsort(-expected[seed, others], kind="stable")].tolist():
                if (
                    (not by_stem or _find_stem([names[index] for index in (*group, other)]))
                    and is_exclusive[other, group].all()
                    and expected[other, group].sum() >= (1 if by_stem else min_overlaps)
                ):
                    group.append(other)
            dummies = [columns[index] for index in sorted(group)]
            members = [dummy.name for dummy in dummies]
            name = _find_stem(members) if by_stem else ""
            if not name or fold_name(name) in reserved:
                name = DUMMY_SEPARATOR.join(members)
            is_reference = is_observed[group].all(axis=0) & ~is_set[group].any(axis=0)
            has_reference = bool(is_reference.sum() >= min_count)
            if (
                3 - (by_stem and has_reference) <= len(group) < MAX_LEVELS
                and np.triu(expected[np.ix_(group, group)], 1).sum() >= min_overlaps
                and len(name) <= MAX_NAME_LENGTH
            ):
                reserved, is_available[group] = {*reserved, fold_name(name)}, False
                yield plan_dummy_merge(name, dummies, has_reference)


def plan_dummy_merge(
    name: str, dummies: Sequence[Column], has_reference: bool
) -> tuple[RecordedColumn, Transform]:
    """Return a column with a level for each dummy, and optionally one for rows with none set."""
    inputs = tuple(dummy.name for dummy in dummies)
    levels = (*map(fold_name, inputs), *["(none of them)"] * has_reference)
    responses = [list(map(_parse_response, dummy.levels)) for dummy in dummies]
    transform = Transform(name, inputs, partial(_merge_dummies, responses, has_reference))
    return RecordedColumn(name, ColumnKind.CATEGORICAL, 0, levels), transform


def _merge_dummies(responses: list[list[float]], has_reference: bool, *dummies: Floats) -> Floats:
    values = np.array(list(map(map_levels, dummies, responses, strict=True)))
    is_set = values == 1
    fallback = np.where((values == 0).all(axis=0) & has_reference, len(dummies), np.nan)
    return np.where(is_set.sum(axis=0) == 1, is_set.argmax(axis=0), fallback)


def _parse_response(label: str) -> float:
    """Return 1 for yes, 0 for no, and otherwise NaN."""
    return {"yes": 1, "checked": 1, "no": 0, "unchecked": 0}.get(
        parse_yes_no(label) or label, np.nan
    )


def _find_stem(names: Sequence[str]) -> str:
    """Return the common prefix or suffix, as in ward_icu, ex_smoker or R's wardicu, or ""."""
    affixes = {}
    for step in (1, -1):
        pairs = zip(*(name[::step] for name in names), strict=False)
        affixes[step] = "".join(pair[0] for pair in takewhile(lambda p: len(set(p)) == 1, pairs))
        if match := re.fullmatch(r"(.*[^\W_])[\W_]+[^\W_]*", affixes[step]):
            return match[1][::step]
    return affixes[1] if len(affixes[1]) > 3 else ""
