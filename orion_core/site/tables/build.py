"""The three steps of reading: profile the raw table, infer a study from the profile, apply it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from orion_core.base.declarations import SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.messages.findings import FindingKind
from orion_core.site.tables.censoring import merge_follow_up
from orion_core.site.tables.inference.study import InferredStudy, infer_study
from orion_core.site.tables.partitions import Transform, TransformedPartition, parse_chunks
from orion_core.site.tables.patients.duplicate_rows import group_duplicate_rows
from orion_core.site.tables.patients.grouping import resolve_name
from orion_core.site.tables.patients.key_inference import find_patient_key, infer_unnamed_key
from orion_core.site.tables.patients.merging import PatientRows
from orion_core.site.tables.profiling.table_profile import TableProfile
from orion_core.site.tables.sources.raw import RawTable
from orion_core.site.tables.table import Column, RecordedTable, Table, TablePartition


def build_patient_table(
    site: str,
    raw: RawTable,
    declared: SiteDeclarations,
    min_category: int,
    allowlist: Collection[str] | None = None,
) -> Table:
    """Build a table with one row per patient. Columns outside `allowlist` serve only as keys.

    Rows are merged by the declared key, else a named key, else as duplicates and by an unnamed key.
    """

    def infer_columns(rows: PatientRows) -> tuple[TableProfile, InferredStudy]:
        profile = TableProfile.from_raw(rows.raw, rows.rules, declared.decimal, min_category)
        return profile, infer_study(profile)

    if not any(chunk.row_count for chunk in raw.chunks):
        raise InputError("the table has a header but no rows. Export it again.")
    rows = PatientRows.from_source(raw, declared, allowlist)
    key, identifiers = find_patient_key(rows.raw, declared)
    rows = rows.exclude_columns(identifiers, FindingKind.IDENTIFIER)
    if declared.visits and not key:
        raise InputError("`visits` requires a patient key column. Declare `patient`.")
    visit = declared.visits and resolve_name(rows.raw, declared, declared.visits)
    rows = rows.merge_patients(key, visit, min_category) if key else rows
    profile, study = infer_columns(rows)
    if declared.patient is None and not key:
        if (patient_ids := group_duplicate_rows(profile)) is not None:
            profile, study = infer_columns(rows := rows.merge_duplicates(patient_ids))
        if name := infer_unnamed_key(profile, study):
            profile, study = infer_columns(rows := rows.merge_patients([name], None, min_category))
    return merge_follow_up(_apply_study(site, rows, profile, study), declared)


def _apply_study(
    site: str, rows: PatientRows, profile: TableProfile, study: InferredStudy
) -> Table:
    """Carry out `study`, which decides everything. `profile` only saves parsing `rows` again."""
    is_parsed = study.parsers == profile.parsers
    parsed = profile.partitions if is_parsed else parse_chunks(rows.raw, study.parsers)
    partitions = tuple(
        TransformedPartition(partition, study.recorded_transforms, empty_rows)
        for partition, empty_rows in zip(parsed, study.empty_rows, strict=True)
        if partition.row_count > len(empty_rows)
    )
    if not partitions:
        raise InputError("every cell of the table is empty or a missing value. Export it again.")
    modelled = tuple(TransformedPartition(part, study.modelled_transforms) for part in partitions)
    transforms = [*study.recorded_transforms, *study.modelled_transforms]
    groups = {t.column: t.inputs for t in transforms if t.column not in study.parsers}
    varying = {name: max(rows.varying_counts.get(x, 0) for x in groups[name]) for name in groups}
    varying |= rows.varying_counts
    columns = [replace(c, varying_count=varying.get(c.name, 0)) for c in study.recorded]
    recorded = _count_observed(columns, partitions, study.recorded_transforms)
    groups |= {name: (name,) for name in rows.pivot_sources}
    sources = {n: tuple(rows.pivot_sources.get(x, x) for x in xs) for n, xs in groups.items()}
    return Table(
        _count_observed(study.modelled, modelled, transforms),
        modelled,
        site,
        RecordedTable(recorded, partitions, rows.row_keys),
        tuple(sorted({*rows.findings, *study.findings})),
        rows.key,
        sources,
    )


def _count_observed[ColumnT: Column](
    columns: Sequence[ColumnT],
    partitions: Sequence[TablePartition],
    transforms: Sequence[Transform],
) -> tuple[ColumnT, ...]:
    """Sort `columns`, and recount those computed from several, whose counts no profile gives."""
    by_name = {column.name: column for column in columns}
    names = sorted({t.column for t in transforms if len(t.inputs) > 1} & by_name.keys())
    counts = np.sum([(~np.isnan(p.read_columns(names))).sum(axis=1) for p in partitions], axis=0)
    for name, count in zip(names, counts.tolist(), strict=True):
        by_name[name] = replace(by_name[name], observed_count=count)
    return tuple(by_name[name] for name in sorted(by_name))
