"""What an operator sees before approving a study: its text, and its result on the site's data.

The preview holds exact counts and cell values, and is only ever printed at the site.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import yaml

from orion_core.base.arrays import Bools
from orion_core.base.errors import InputError
from orion_core.base.expressions import parse_expression
from orion_core.base.files import path_exists
from orion_core.base.study import StudyDefinition
from orion_core.base.study_validation import sort_derivations
from orion_core.base.text import format_count, format_table, wrap_text
from orion_core.messages.findings import EXCLUDED_KINDS
from orion_core.results.finding_notes import describe_finding
from orion_core.site.tables.allowlisted_source import AllowlistedSource
from orion_core.site.tables.patients.grouping import NO_PATIENT
from orion_core.site.tables.table import Cohort, RecordedColumn, Table
from site_agent.policy.approvals import ApprovalDecision, ApprovalStore, StudyTerms
from site_agent.state import SiteStateDirectory
from site_agent.versions import DatasetReader

_MAX_LISTED_LABELS = 6


def format_study_review(state: SiteStateDirectory, terms: StudyTerms) -> Iterator[str]:
    """Yield the lines of the whole study, and of its preview or the reason why there is none."""
    study = terms.study
    yield from (f"Dataset: {terms.dataset}", f"SHA-256: {study.digest}", "")
    content = study.model_dump(mode="json", exclude_defaults=True)
    text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None)
    yield from (f"  {line}" for line in text.split("\n"))
    try:
        config, site = state.load_config(), state.load_identity().site
        if terms.dataset not in config.datasets:
            raise InputError(f"The site no longer has the dataset {terms.dataset!r}.")
        reader = DatasetReader(state, site, terms.dataset, config, study)
        source = reader.open_source()
        table = source.build_study_table(study, config.min_category)
        yield from ("Preview on your data. It is not sent to anyone.", "")
        yield from (*_format_attrition(study, table), "")
        yield from (*_format_variables(study, table), "")
        yield from _format_warnings(reader, source, table)
    except InputError as error:
        yield from wrap_text(f"There is no preview, and jobs under the study will fail. {error}", 0)


def _format_attrition(study: StudyDefinition, table: Table) -> Iterator[str]:
    steps = ["in the source", *study.include, *["index row"] * bool(study.index_row), "analysed"]
    rows: list[tuple[object, ...]] = [("  step", "patients left", "lost to a missing value")]
    if cohort := table.cohort:
        counts = zip(steps, cohort.remaining_counts, cohort.unknown_counts, strict=True)
        rows += [(f"  {step}", f"{left:,}", f"{unknown:,}") for step, left, unknown in counts]
    return format_table(rows)


def _format_variables(study: StudyDefinition, table: Table) -> Iterator[str]:
    derived = sort_derivations(study, study.for_site(table.site).derive)
    rows: list[tuple[str, ...]] = [
        ("  variable", "missing", "outside the dictionary", "values", "derived from")
    ]
    for column in table.recorded.columns:
        counts = (
            f"{count:,}"
            for count in (table.row_count - column.observed_count, column.invalid_count)
        )
        inputs = parse_expression(derived[column.name]).columns if column.name in derived else []
        rows.append(
            (f"  {column.name}", *counts, _summarize_values(table, column), ", ".join(inputs))
        )
    for name, variable in study.variables.items():
        if not (table.recorded.find_column(name) or variable.is_date):
            rows.append((f"  {name}", "", "", "not available", ""))
    return format_table(rows, "<>><")


def _summarize_values(table: Table, column: RecordedColumn) -> str:
    if column.levels and (counts := table.recorded.count_labels(column)):
        labels = sorted(counts, key=lambda label: (-counts[label], label))
        listed = ", ".join(f"{label} ({counts[label]:,})" for label in labels[:_MAX_LISTED_LABELS])
        return listed + ", ..." * (len(labels) > _MAX_LISTED_LABELS)
    low, median, high = np.nanquantile(table.recorded.read_columns([column.name]), [0, 0.5, 1])
    return f"{low:.4g} to {high:.4g}, median {median:.4g} {column.unit}".rstrip()


def _format_warnings(
    reader: DatasetReader, source: AllowlistedSource, table: Table
) -> Iterator[str]:
    config = reader.config
    notes = (describe_finding(f, None) for f in table.findings if f.kind not in EXCLUDED_KINDS)
    warnings = [note.message for note in notes]
    if table.row_count < config.min_rows:
        warnings.append(
            f"The cohort is below min_rows={config.min_rows}, so the site will release no figures "
            "of its own."
        )
    distances = _measure_distances(reader, source, table.cohort) if table.cohort else ()
    warnings += (
        f"WARNING: the cohort differs by only {format_count(count, 'patient')} from {other}. "
        "Approval allows jobs on both, and comparing their results can reveal those patients."
        for other, count in distances
        if 0 < count < config.min_rows
    )
    for warning in warnings:
        yield from wrap_text(warning, indent=2)


def _measure_distances(
    reader: DatasetReader, source: AllowlistedSource, cohort: Cohort
) -> Iterator[tuple[str, int]]:
    """Yield the whole table and each approved or served study, with the patients who differ."""
    yield "the whole table", _count_patients(cohort, ~cohort.is_included)
    store = ApprovalStore(reader.state.approval_directory)
    for terms, decision in store.list_studies(reader.name):
        is_served = path_exists(replace(reader, study=terms.study).rows_file)
        if terms.study == reader.study or not (is_served or decision is ApprovalDecision.APPROVED):
            continue
        with suppress(InputError):  # A study that cannot be applied has no cohort.
            if other := source.build_study_table(terms.study, reader.config.min_category).cohort:
                count = _count_patients(cohort, cohort.is_included != other.is_included)
                yield f"that of {terms.id}", count


def _count_patients(cohort: Cohort, is_selected: Bools) -> int:
    """Return the patients with a source row in `is_selected`. A row without an id is a patient."""
    if cohort.patient_ids is None:
        return int(is_selected.sum())
    ids = cohort.patient_ids[is_selected]
    return len(np.unique(ids[ids != NO_PATIENT])) + int(np.sum(ids == NO_PATIENT))
