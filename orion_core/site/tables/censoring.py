"""Merging of an event indicator and its follow-up time into one variable.

A row's value is its exposure: the site's cumulative hazard at its time, negated if it is censored.
Exposures are ordered like the times, so they give the same risk sets, and each is also the row's
expected number of events. In one number, the event and its time are imputed together.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.base.declarations import ColumnRule, SiteDeclarations
from orion_core.base.endpoints import is_event_name, is_time_name, split_endpoint_words
from orion_core.base.errors import InputError
from orion_core.base.labels import select_event_label
from orion_core.base.names import format_names
from orion_core.messages.describe import ColumnKind
from orion_core.messages.findings import DERIVED_KINDS, Finding, FindingKind
from orion_core.site.tables.partitions import Transform, TransformedPartition
from orion_core.site.tables.table import Column, RecordedColumn, Table, map_levels

# Follow-up ends at this cumulative hazard, where 14% remain, which bounds one patient's influence.
MAX_EXPOSURE = 2.0


def split_censored(values: Floats) -> tuple[Floats, Floats]:
    """Return the event indicators and the exposures of a censored variable."""
    return (values > 0).astype(float), np.abs(values)


def compute_martingale_residuals(values: Floats) -> Floats:
    """Return observed minus expected events, which is how a censored variable predicts others."""
    return np.asarray(np.subtract(*split_censored(values)))


def merge_follow_up(table: Table, declared: SiteDeclarations) -> Table:
    """Merge each declared event and time into one column, and report likely undeclared pairs."""
    columns, transforms = {column.name: column for column in table.columns}, []
    findings: list[Finding] = []
    for pair in declared.follow_up.items():
        event, time = (table.recorded.find_column(declared.get_study_name(name)) for name in pair)
        if event is None:
            continue
        values = table.recorded.read_columns([event.name, (time or event).name])
        if time is None or time is event or (times := time.to_numbers(values[1])) is None:
            raise InputError(
                f"the declared follow-up time of {event.name!r}, {pair[1]!r}, is not a usable "
                "numeric column. Supply it as a number, such as days, or if it already is one, "
                f"declare `types: {{{pair[1]}: numeric}}`."
            )
        if (times < 0).any():
            raise InputError(
                f"the follow-up time {time.name!r} is negative in some rows. Correct them, or "
                "declare the value under `missing`."
            )
        findings.append(Finding(FindingKind.FOLLOW_UP, (time.name, event.name)))
        columns.pop(time.name, None)
        is_modelled = event.name in columns
        try:
            indicators = _flag_event_levels(event, declared.get_column_rule(event.name))
        except InputError:
            if is_modelled:
                raise
            continue
        hazard = _estimate_cumulative_hazard(map_levels(values[0], indicators), times)
        compute = partial(_compute_signed_exposures, hazard, indicators, time)
        transforms.append(Transform(event.name, (event.name, time.name), compute))
        if is_modelled:
            count = int(np.count_nonzero(~np.isnan(values[0] + times)))
            columns[event.name] = Column(event.name, ColumnKind.NUMERIC, count, is_censored=True)

    paired = {name for finding in findings for name in finding.columns}
    findings += (
        f for f in table.findings if f.kind not in DERIVED_KINDS or paired.isdisjoint(f.columns)
    )
    findings += _find_likely_pairs([c for c in table.columns if c.name not in paired])
    partitions = tuple(TransformedPartition(part, transforms) for part in table.partitions)
    return replace(
        table,
        columns=(*columns.values(),),
        partitions=partitions,
        findings=(*sorted(findings),),
        censored_names=tuple(transform.column for transform in transforms),
    )


def _estimate_cumulative_hazard(events: Floats, times: Floats) -> tuple[Floats, Floats]:
    """Return the event times, and the Nelson–Aalen estimate before the first and after each."""
    is_observed = ~np.isnan(events + times)
    event_times, counts = np.unique_counts(times[is_observed & (events == 1)])
    at_risk = is_observed.sum() - np.searchsorted(np.sort(times[is_observed]), event_times)
    return event_times, np.append(0, np.cumsum(counts / at_risk))


def _compute_signed_exposures(
    hazard: tuple[Floats, Floats], indicators: Sequence[bool], time: RecordedColumn, *values: Floats
) -> Floats:
    """Return the censored variable from the recorded `values` of the event and of `time`."""
    events, times = map_levels(values[0], indicators), np.asarray(time.to_numbers(values[1]))
    exposures = hazard[1][np.searchsorted(hazard[0], times, side="right")]
    is_event = (events == 1) & (exposures <= MAX_EXPOSURE)
    signed = np.where(is_event, exposures, 0 - np.minimum(exposures, MAX_EXPOSURE))
    return np.where(np.isnan(events + times), np.nan, signed)


def _flag_event_levels(column: Column, rule: ColumnRule) -> list[bool]:
    """Flag the higher of two declared grades, or else the label that clearly means an event."""
    is_binary = len(column.levels) == 2
    is_graded = is_binary and rule.ordinal_levels
    label = column.levels[1] if is_graded else select_event_label(column.name, column.levels)
    if label is None:
        contents = format_names(column.levels) if is_binary else "more than two values"
        raise InputError(
            f"{column.name!r} has a follow-up time, but it is unclear which value is the event: it "
            f"contains {contents}. Code it as 0 and 1 under a name such as event, or declare "
            f"`grades: {{{column.name}: [no event, event]}}` with its two values."
        )
    return [level == label for level in column.levels]


def _find_likely_pairs(columns: Sequence[Column]) -> Iterator[Finding]:
    """Pair events with times by name only, since random censoring can make them independent."""
    times = [column.name for column in columns if not column.levels and is_time_name(column.name)]
    for event in columns if times else ():
        if len(event.levels) == 2 and is_event_name(event.name):
            words = split_endpoint_words(event.name)
            _, time = max((len(split_endpoint_words(name) & words), name) for name in times)
            yield Finding(FindingKind.LIKELY_FOLLOW_UP, (event.name, time))
