"""Detection of skip patterns: questions that some responses to a filter question bypass."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from orion_core.base.arrays import Bools, Floats
from orion_core.base.labels import map_yes_no
from orion_core.messages.describe import MAX_DISCRETE_VALUES, ColumnKind
from orion_core.site.tables.name_patterns import contains_keyword
from orion_core.site.tables.partitions import Transform, apply_transforms
from orion_core.site.tables.table import Column

_MIN_SKIPPED_PER_LEVEL = 3
# A mostly missing column is not a filter, but may be missing together with the question.
_MIN_FILTER_COMPLETENESS = 0.7
# Forms have errors: a few respond when they should skip, and more skip when they should respond.
_MAX_UNEXPECTED_RESPONSE_RATE, _MAX_NON_RESPONSE_RATE = 0.02, 0.2
_MIN_LOG_LIKELIHOOD_RATIO = 20  # In nats.
# If such a column determines missingness, the value exists and was merely not recorded.
_ADMINISTRATIVE_NAME = re.compile(
    r"\b(miss|missing|na|measured|recorded|available|tested|done|consent\w*|lost|respon\w+"
    r"|centre|center|site|hospital|clinic|ward|country|cohort|study|wave|year|phase|batch|source)\b"
)


def find_skip_patterns(
    columns: Sequence[Column], sample: Mapping[str, Floats], exempt: Collection[str], min_count: int
) -> Iterator[tuple[Column, Transform]]:
    """Yield each skipped question as it reads once imputed, and the transform that imputes it."""
    sample, missing = dict(sample), {c.name: np.isnan(sample[c.name]) for c in columns}
    questions = [c for c in columns if c.name not in exempt and missing[c.name].sum() >= min_count]
    filters = [
        c for c in columns if questions and not contains_keyword(_ADMINISTRATIVE_NAME, c.name)
    ]
    branches = [(c, level) for c in filters for level in _list_levels(c, sample[c.name])]
    if not branches:
        return
    # The most complete come first, so that a skipped question can be the filter of a later one.
    questions.sort(key=lambda column: missing[column.name].sum())
    indicators = np.array([sample[column.name] == level for column, level in branches])
    is_skipped = _flag_skip_levels(np.array([missing[q.name] for q in questions]), indicators)
    for question, flags in zip(questions, is_skipped, strict=True):
        candidates = {branches[index][0] for index in np.flatnonzero(flags)}
        fits = (
            _fit_filter(c, sample[c.name], missing[question.name], min_count) for c in candidates
        )
        if best := min(filter(None, fits), default=None):
            *_, filter_name, levels = best
            column, value, offset = _plan_imputation(question)
            impute = partial(_impute_skipped, levels, value, offset)
            transform = Transform(column.name, (column.name, filter_name), impute)
            apply_transforms(sample, [transform])
            yield column, transform


def _list_levels(column: Column, values: Floats) -> Floats:
    """Return the values on which a form may branch: a discrete column's, or the zero of a count."""
    if (values % 1 > 0).any():
        return np.empty(0)
    levels = np.unique(values[~np.isnan(values)])
    return (
        levels
        if column.levels or len(levels) <= MAX_DISCRETE_VALUES
        else levels[:1][levels[:1] == 0]
    )


def _flag_skip_levels(is_missing: Bools, indicators: Bools) -> Bools:
    """Flag the (question, level) pairs in whose rows the question is almost always missing."""
    counts = is_missing.astype(np.float32) @ indicators.T.astype(np.float32)
    min_counts = (1 - _MAX_UNEXPECTED_RESPONSE_RATE) * indicators.sum(axis=1)
    return np.asarray(counts >= np.maximum(min_counts, _MIN_SKIPPED_PER_LEVEL))


def _fit_filter(
    column: Column, values: Floats, is_missing: Bools, min_count: int
) -> tuple[int, float, str, tuple[float, ...]] | None:
    """Return (cost, complexity, name, skipping levels) if `column` explains `is_missing`."""
    levels = _list_levels(column, values)
    skipping = levels[_flag_skip_levels(is_missing, values == levels[:, None])]
    is_observed, is_skipped = ~np.isnan(values), np.isin(values, skipping)
    is_asked = is_observed & ~is_skipped
    explained, unexplained = (int(is_missing[rows].sum()) for rows in (is_skipped, is_asked))
    non_response_rate = (unexplained + 1) / (is_asked.sum() + 2)
    if (
        explained < max(min_count, unexplained)
        or is_observed.mean() < _MIN_FILTER_COMPLETENESS
        or non_response_rate > _MAX_NON_RESPONSE_RATE
        or -explained * np.log(non_response_rate) <= _MIN_LOG_LIKELIHOOD_RATIO
    ):
        return None
    # Ties go to the filter with the fewest levels. The zero of a count comes last.
    return -explained, len(levels) if len(levels) > 1 else np.inf, column.name, (*skipping,)


def _plan_imputation(column: Column) -> tuple[Column, int, int]:
    """Return (output column, value, offset): 0 if numeric, no if yes/no, or else a new level."""
    if column.kind is ColumnKind.NUMERIC:
        return column, 0, 0
    if yes_no := map_yes_no(set(column.levels)):
        return column, [yes_no[level] for level in column.levels].index("no"), 0
    kind = ColumnKind.ORDINAL if column.kind is ColumnKind.ORDINAL else ColumnKind.CATEGORICAL
    return replace(column, kind=kind, levels=("(not asked)", *column.levels)), 0, 1


def _impute_skipped(
    levels: Sequence[float], value: int, offset: int, question: Floats, responses: Floats
) -> Floats:
    return np.where(np.isnan(question) & np.isin(responses, levels), value, question + offset)
