"""Inference of how to read each column that the user did not declare."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.base.constants import MIN_ROWS
from orion_core.base.declarations import ColumnRule, ColumnType
from orion_core.base.labels import LEVEL_SEPARATOR, OTHER_LEVEL, is_event_label, parse_numbers
from orion_core.messages.describe import MAX_DISCRETE_VALUES, ColumnKind
from orion_core.messages.findings import EXCLUDED_KINDS, Finding, FindingKind
from orion_core.site.outliers import (
    OUTLIER_THRESHOLD_RANGES,
    WINSORIZE_MARGIN_RANGES,
    find_outlier_bounds,
)
from orion_core.site.tables import name_patterns
from orion_core.site.tables.categorical_parser import CategoricalParser, sort_binary_levels
from orion_core.site.tables.inference.dummies import find_dummy_groups
from orion_core.site.tables.inference.identifiers import detect_identifier_or_date
from orion_core.site.tables.inference.mixed_units import find_secondary_units
from orion_core.site.tables.inference.relations import find_relations
from orion_core.site.tables.inference.sentinel_candidates import Sentinels
from orion_core.site.tables.inference.shared_sentinels import find_sentinels
from orion_core.site.tables.inference.skip_patterns import find_skip_patterns
from orion_core.site.tables.numeric_parser import NumericParser
from orion_core.site.tables.partitions import Parser, Transform, apply_transforms
from orion_core.site.tables.profiling.table_profile import (
    SAMPLE_ROWS,
    ColumnProfile,
    TableProfile,
    mask_infinities,
)
from orion_core.site.tables.table import Column, RecordedColumn, map_levels

# Clean samples often have a value or two just beyond the clipping limit. So few clipped values are
# reported only if one is this far beyond the trimmed range, in multiples of its width.
_REPORTED_RANGES = 1.25
_CENTRAL_QUANTILES = (0.05, 0.95)


@dataclass(frozen=True)
class InferredStudy:
    """Every decision on how to read a table, in the order in which they apply."""

    parsers: Mapping[str, Parser]
    empty_rows: Sequence[Sequence[int]]  # By partition.
    recorded: Sequence[RecordedColumn]
    recorded_transforms: Sequence[Transform]  # From the parsed to the recorded values.
    modelled: Sequence[Column]
    modelled_transforms: Sequence[Transform]  # From the recorded to the modelled values.
    findings: Sequence[Finding]


@dataclass(frozen=True)
class _ColumnPlan:
    findings: Sequence[Finding]
    recorded: RecordedColumn | None = None
    recorded_transforms: Sequence[Transform] = ()
    modelled: Column | None = None
    modelled_transforms: Sequence[Transform] = ()


def infer_study(declared: TableProfile) -> InferredStudy:
    """Infer what the rules of the profile leave open. Raises InputError if that is ambiguous."""
    sentinels = find_sentinels(_list_candidates(declared))
    profile = declared.add_rules(infer_rules(declared, sentinels))
    findings = [finding for finding, _ in sentinels]
    masks, min_count = find_secondary_units(_list_candidates(profile)), profile.min_category
    findings += (Finding(FindingKind.SECOND_UNIT, (mask.column,)) for mask in masks)
    profile, before = profile.add_masks(masks), {c.name: c for c in declared.columns}
    plans = [_plan_column(column, before[column.name], profile) for column in profile.columns]
    # An imputed value would create edges, but it is a usable value of a covariate, as recorded.
    masked = {mask.column for mask in masks}
    imputed = {
        c.name: before[c.name]
        for c in profile.columns
        if c.name not in masked and _has_only_central_sentinels(c, before[c.name])
    }
    recorded = [
        replace(c, observed_count=imputed[c.name].observed_count) if c.name in imputed else c
        for c in (plan.recorded for plan in plans)
        if c
    ]
    modelled = {plan.modelled.name: plan.modelled for plan in plans if plan.modelled}
    recoding = [transform for plan in plans for transform in plan.recorded_transforms]
    modelling = [
        Transform(c.name, (c.name,), partial(_mask_numbers, c.guessed_sentinels))
        for c in recorded
        if c.name in imputed
    ]
    modelling += (transform for plan in plans for transform in plan.modelled_transforms)
    # A checkbox has one parsed value, so it has no relations.
    varied = [c for c in profile.columns if c.name in modelled and c.minimum < c.maximum]
    findings += [*find_relations(varied, profile.partitions), *_count_outliers(varied, profile)]

    sample = {column.name: column.sample[: 2 * SAMPLE_ROWS] for column in profile.columns}
    apply_transforms(sample, recoding)
    verbatim = {name for name, rule in profile.rules.items() if rule.is_verbatim}
    binary = {name for name, column in modelled.items() if len(column.levels) == 2} - verbatim
    eligible = [column for column in recorded if column.name in binary]
    groups = dict(find_dummy_groups(eligible, sample, profile.rules, min_count))
    findings += (Finding(FindingKind.DUMMIES, (t.column, *t.inputs)) for t in groups.values())
    modelled |= {c.name: Column(c.name, c.kind, c.observed_count, c.levels) for c in groups}
    apply_transforms(sample, [*groups.values(), *modelling])
    dummies = {name for transform in groups.values() for name in transform.inputs}
    questions = [modelled[name] for name in sorted(modelled.keys() - dummies)]
    skips = dict(find_skip_patterns(questions, sample, verbatim, min_count))
    findings += (Finding(FindingKind.SKIPPED, transform.inputs) for transform in skips.values())

    findings += (finding for plan in plans for finding in plan.findings)
    unparsed = {name: form.exclusion for name, form in profile.formats.items() if not form.parser}
    findings += (Finding(reason, (name,)) for name, reason in unparsed.items() if reason)
    ignored = {f.columns for f in findings if f.kind in (FindingKind.IDENTIFIER, FindingKind.DATE)}
    return InferredStudy(
        {**profile.parsers, **{name: column.parser for name, column in imputed.items()}},
        profile.empty_rows,
        [*recorded, *groups],
        [*masks, *recoding, *groups.values()],
        list((modelled | {column.name: column for column in skips}).values()),
        [*modelling, *skips.values()],
        [f for f in findings if f.kind in EXCLUDED_KINDS or f.columns[:1] not in ignored],
    )


def infer_rules(profile: TableProfile, sentinels: Sequence[Sentinels]) -> dict[str, ColumnRule]:
    """Return the rules that would declare `sentinels`, and the columns of category codes."""
    rules = {
        column.name: replace(column.rule, type=ColumnType.CATEGORICAL)
        for column in profile.columns
        if name_patterns.is_named_category(column.name, column.distinct_count)
        and not (column.levels or column.rule.type or (column.sorted_values % 1).any())
    }
    for name, labels in ((finding.columns[0], labels) for finding, labels in sentinels if labels):
        rule = rules.get(name, profile.rules[name])
        rules[name] = replace(rule, missing=(*rule.missing, *labels))
    return rules


def _list_candidates(profile: TableProfile) -> list[ColumnProfile]:
    return [column for column in profile.columns if not profile.formats[column.name].exclusion]


def _plan_column(column: ColumnProfile, before: ColumnProfile, table: TableProfile) -> _ColumnPlan:
    """Plan `column`, whose profile without any inferred rule is `before`."""
    name, column_format, parser = column.name, table.formats[column.name], column.parser
    counts, transforms = dict(column_format.finding_counts), []
    if column.infinite_count:
        counts[FindingKind.INFINITE] = column.infinite_count
        transforms.append(Transform(name, (name,), mask_infinities))
    recorded = RecordedColumn(
        *(name, column.kind, column.observed_count, column.levels),
        is_declared=bool(before.rule.type),
        is_ordered=before.rule.type is ColumnType.ORDINAL,
        unit=column_format.unit,
        invalid_count=column.infinite_count + counts.get(FindingKind.UNREADABLE, 0),
        guessed_count=before.observed_count - column.observed_count,
        guessed_sentinels=column.rule.missing[len(before.rule.missing) :],
    )
    if _is_checkbox(column, table):
        counts[FindingKind.CHECKBOX], reason = 0, None
        transforms.append(Transform(name, (name,), _flag_observed))
        recorded = replace(recorded, observed_count=table.row_count, levels=("no", "yes"))
    else:
        reason = column_format.exclusion or _find_exclusion(column, table)
        if isinstance(parser, NumericParser) and column.levels not in ((), ("0",), ("0", "1")):
            transforms.append(Transform(name, (name,), partial(_flag_above, column.minimum)))
    modelled = Column(name, recorded.kind, recorded.observed_count, recorded.levels)
    merges: list[Transform] = []
    sizes = parser.counts if isinstance(parser, CategoricalParser) and not reason else {}
    if rare := [size for size in sizes.values() if size < table.min_category]:
        modelled, *merges = _merge_rare_levels(modelled, sizes, table.min_category)
        if len(modelled.levels) < 2:
            reason = FindingKind.NEARLY_CONSTANT
        elif any(rare):
            counts[FindingKind.RARE_LEVELS] = sum(map(bool, rare))
    findings = [Finding(kind, (name,), count) for kind, count in counts.items()]
    if not reason:
        return _ColumnPlan(findings, recorded, transforms, modelled, merges)
    findings.append(Finding(reason, (name,)))
    is_grouping = reason is FindingKind.TOO_MANY_LEVELS and len(column.levels) > MAX_DISCRETE_VALUES
    is_grouping = is_grouping or reason is FindingKind.IDENTIFIER
    is_unique = is_grouping and 2 * column.distinct_count > len(column.sorted_values)
    if is_unique or reason is FindingKind.DATE or not column.observed_count:
        return _ColumnPlan(findings)
    return _ColumnPlan(findings, replace(recorded, is_grouping=is_grouping), transforms)


def _find_exclusion(column: ColumnProfile, table: TableProfile) -> FindingKind | None:
    """Return the reason why the site cannot model `column` alone, if there is one."""
    is_undeclared_number = not (column.levels or column.rule.type)
    if is_undeclared_number and (kind := detect_identifier_or_date(column, table)):
        return kind
    if column.observed_count < max(MIN_ROWS, table.min_category):
        return FindingKind.EMPTY
    if column.minimum == column.maximum:
        return FindingKind.CONSTANT
    other_count = column.observed_count - max(column.minimum_count, column.maximum_count)
    return FindingKind.NEARLY_CONSTANT if other_count < table.min_category else None


def _is_checkbox(column: ColumnProfile, table: TableProfile) -> bool:
    """Return whether a column has one affirmative value, and otherwise blanks."""
    count, blank_count = column.observed_count, table.row_count - column.observed_count
    if (
        len(column.levels) != 1
        or column.rule.is_verbatim
        or min(count, blank_count) < table.min_category
    ):
        return False
    [label] = column.levels
    if is_event_label(label) is False or (parse_numbers([label]) and label != "1"):
        return False
    # With fewer blanks, it may be a constant with missing values, such as sex in obstetrics.
    is_likely = not column.rule.type and MIN_ROWS <= count <= 2 * blank_count
    return is_likely or column.rule.type is ColumnType.BINARY


def _has_only_central_sentinels(column: ColumnProfile, before: ColumnProfile) -> bool:
    """Return whether the sentinels inferred since `before` all lie among the other measurements."""
    numbers = parse_numbers(column.rule.missing[len(before.rule.missing) :])
    if not numbers or column.levels or column.distinct_count <= MAX_DISCRETE_VALUES:
        return False
    low, high = np.quantile(column.sorted_values, _CENTRAL_QUANTILES)
    return all(low < number < high for number in numbers)


def _mask_numbers(labels: Sequence[str], values: Floats) -> Floats:
    numbers = np.array(labels, float)
    # The source may have stored single-precision numbers.
    return np.where(np.isin(values, [numbers, numbers.astype(np.float32)]), np.nan, values)


def _flag_observed(values: Floats) -> Floats:
    return (~np.isnan(values)).astype(float)


def _flag_above(minimum: float, values: Floats) -> Floats:
    return np.asarray(np.sign(values - minimum))


def _merge_rare_levels(
    column: Column, counts: Mapping[str, int], min_count: int
) -> tuple[Column, Transform]:
    """Merge a rare ordinal level into its smaller neighbour. Pool or mask other rare levels."""

    def count_rows(labels: Sequence[str]) -> int:
        return sum(counts[label] for label in labels)

    if column.kind is ColumnKind.ORDINAL:
        runs = [[label] for label in counts if counts[label]]
        while len(runs) > 1 and min(sizes := list(map(count_rows, runs))) < min_count:
            rarest = sizes.index(min(sizes))
            neighbours = [index for index in (rarest - 1, rarest + 1) if 0 <= index < len(runs)]
            first = min(rarest, min(neighbours, key=sizes.__getitem__))
            runs[first] += runs.pop(first + 1)
        groups = {LEVEL_SEPARATOR.join(run): run for run in runs}
    else:
        groups = {x: [x] for x in sort_binary_levels([x for x in counts if counts[x] >= min_count])}
        if count_rows(rare := [label for label in counts if label not in groups]) >= min_count:
            groups.setdefault(OTHER_LEVEL, []).extend(rare)
    indices = {label: index for index, group in enumerate(groups.values()) for label in group}
    merge = partial(map_levels, outputs=[indices.get(label, np.nan) for label in counts])
    kind = ColumnKind.BINARY if len(groups) == 2 else column.kind
    merged = Column(column.name, kind, count_rows(list(indices)), tuple(groups))
    return merged, Transform(column.name, (column.name,), merge)


def _count_outliers(columns: Sequence[ColumnProfile], table: TableProfile) -> Iterator[Finding]:
    """Yield the findings on numeric values that graph fits replace as errors, or else clip."""
    margins = WINSORIZE_MARGIN_RANGES, _REPORTED_RANGES, OUTLIER_THRESHOLD_RANGES
    for column in (column for column in columns if not column.levels):
        find_bounds = partial(find_outlier_bounds, column.sorted_values, column.trimmed_range)
        low, high = find_bounds(WINSORIZE_MARGIN_RANGES)
        if low <= column.minimum and column.maximum <= high:
            continue
        blocks = (mask_infinities(p.read_columns([column.name])) for p in table.partitions)
        extremes = np.concatenate([block[(block < low) | (block > high)] for block in blocks])
        altered_count, distant_count, error_count = (
            int(np.count_nonzero(extremes != extremes.clip(*find_bounds(m)))) for m in margins
        )
        if error_count:
            yield Finding(FindingKind.OUTLIERS, (column.name,), error_count)
        if altered_count - error_count >= table.min_category or distant_count > error_count:
            yield Finding(FindingKind.CLIPPED, (column.name,), altered_count - error_count)
