"""Construction of a site's table under a study, in one pass over the rows before the usual ones."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.base.declarations import ColumnType, SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.base.expressions import parse_expression
from orion_core.base.names import fold_name, suggest_name
from orion_core.base.study import SiteHarmonisation, StudyDefinition, VariableDefinition
from orion_core.base.study_errors import StudyError, StudyFaultCode
from orion_core.base.study_validation import resolve_expression
from orion_core.messages.findings import Finding, FindingKind
from orion_core.site.tables import name_patterns
from orion_core.site.tables.build import build_patient_table
from orion_core.site.tables.harmonisation.cohort import RowSelection
from orion_core.site.tables.harmonisation.operators import (
    evaluate_predicate,
    format_label,
)
from orion_core.site.tables.harmonisation.plan import (
    CachingChunk,
    CellBudget,
    StudyChunk,
    broadcast_series,
)
from orion_core.site.tables.harmonisation.planner import ColumnPlanner
from orion_core.site.tables.harmonisation.rules import ResolvedDeclarations, build_column_rule
from orion_core.site.tables.patients.grouping import assign_patient_ids, load_cells
from orion_core.site.tables.patients.key_inference import find_patient_key
from orion_core.site.tables.profiling.type_inference import resolve_columns
from orion_core.site.tables.sources.raw import RawTable
from orion_core.site.tables.table import Cohort, Table

_MAX_EXAMPLES = 5
# A streamed table keeps this many computed cells, and computes the rest again on each load.
_MAX_KEPT_CELLS = 2**23


def build_study_table(
    site: str,
    raw: RawTable,
    study: StudyDefinition,
    declared: SiteHarmonisation,
    min_category: int,
    allowed: Collection[str] | None = None,
    date_columns: Collection[str] = (),
) -> Table:
    """Apply `study` to `raw`, and build the table of its cohort. Raises StudyError.

    `declared` is the site's part of the study. `allowed` and `date_columns` are source names: the
    columns that may be used (by default, all), and those that may be used only as dates.
    """
    if not any(chunk.row_count for chunk in raw.chunks):
        raise InputError(f"Site {site!r}: the table has a header but no rows. Export it again.")
    names = [declared.get_study_name(name) for name in raw.dtypes]
    if len(set(map(fold_name, names))) < len(names):
        folded = list(map(fold_name, names))
        duplicate = next(
            name for name, key in zip(names, folded, strict=True) if folded.count(key) > 1
        )
        raise StudyError(site, StudyFaultCode.DUPLICATE_NAME, column=duplicate)
    usable = names if allowed is None else list(map(declared.get_study_name, allowed))
    dates = list(map(declared.get_study_name, date_columns))
    try:
        builder = _StudyTableBuilder(
            site, resolve_columns(raw, declared), study, declared, usable, dates
        )
        return builder.build_table(min_category)
    except StudyError:
        raise
    except InputError as error:
        named = (
            name for name in study.variables if f"column {name!r}".lower() in str(error).lower()
        )
        variable = study.variables.get(name := next(named, ""), VariableDefinition())
        codes = {
            ColumnType.BINARY: StudyFaultCode.NOT_BINARY,
            ColumnType.NUMERIC: StudyFaultCode.NOT_NUMERIC,
        }
        code = codes.get(variable.effective_type or ColumnType.IGNORE, StudyFaultCode.UNREADABLE)
        raise StudyError(site, code, "", name, f"At the site: {error}") from None


class _StudyTableBuilder:
    def __init__(
        self,
        site: str,
        raw: RawTable,
        study: StudyDefinition,
        declared: SiteHarmonisation,
        usable: Sequence[str],
        dates: Sequence[str],
    ) -> None:
        # The planner and the scan read the same columns. The table's chunks bypass this cache.
        self._source_chunks, budget = raw.chunks, CellBudget(_MAX_KEPT_CELLS)
        raw = replace(raw, chunks=[CachingChunk(chunk, budget) for chunk in raw.chunks])
        self._site, self._raw, self._study, self._declared = site, raw, study, declared
        planner = ColumnPlanner(site, raw, study, declared, [*usable, *dates], dates)
        self._names = {fold_name(name): name for name in (*raw.dtypes, *planner.derived_lines)}
        self._key = self._find_patient_key(planner.derived_lines)
        index_row = study.index_row
        self._order_key = fold_name(self._resolve_name(index_row.column)) if index_row else ""
        is_derived = self._order_key in map(fold_name, planner.derived_lines)
        self._plan = planner.build_plan(None if is_derived else self._names.get(self._order_key))
        self._findings = planner.findings
        self._undecided_rows: dict[str, list[Ints]] = defaultdict(list)
        self._studied = self._list_studied([*usable, *planner.derived_lines])

    def build_table(self, min_category: int) -> Table:
        raw, study = self._raw, self._study
        selection, order, invalid_rows, kept_values = self._scan_chunks()
        patient_ids = self._load_patient_ids(self._key)
        if study.index_row and patient_ids is not None:
            order = order if study.index_row.first else -order
            selection, uncertain_count = selection.select_index_rows(patient_ids, order)
            if uncertain_count:
                name = self._names[self._order_key]
                self._findings.append(Finding(FindingKind.UNORDERED_ROWS, (name,), uncertain_count))
        is_included = selection.is_included
        self._report_invalid(invalid_rows, selection)
        for key, blocks in self._undecided_rows.items():
            if count := int(np.count_nonzero(is_included[np.concatenate(blocks)])):
                self._findings.append(Finding(FindingKind.UNDECIDED, (self._names[key],), count))
        if not is_included.any():
            line = [*study.include, "index_row"][int(selection.passed_steps.max())]
            raise StudyError(self._site, StudyFaultCode.EMPTY_COHORT, line)

        cohort_raw = self._build_raw(is_included, kept_values)
        table = build_patient_table(
            self._site, cohort_raw, self._build_declarations(), min_category, self._studied
        )
        if table.patient_key and not self._key and set(table.patient_key) <= raw.dtypes.keys():
            patient_ids = self._load_patient_ids(table.patient_key)
        remaining, unknown = selection.count_patients(patient_ids)
        columns = []
        for column in table.recorded.columns:
            sources = map(fold_name, table.source_columns.get(column.name, [column.name]))
            rows = [
                invalid_rows[key] for key in self._plan.find_inputs(sources) & invalid_rows.keys()
            ]
            count = (
                int(np.count_nonzero(is_included[np.unique(np.concatenate(rows))])) if rows else 0
            )
            variable = study.get_variable(column.name)
            unit = (variable and variable.unit) or column.unit
            columns.append(replace(column, invalid_count=column.invalid_count + count, unit=unit))
        return replace(
            table,
            recorded=replace(table.recorded, columns=tuple(columns)),
            findings=tuple(sorted({*table.findings, *self._findings})),
            cohort=Cohort((*remaining, table.row_count), (*unknown, 0), is_included, patient_ids),
        )

    def _resolve_name(self, name: str) -> str:
        """Return the column that the study names before or after `rename`."""
        for key in map(fold_name, (name, self._declared.get_study_name(name))):
            if key in self._names:
                return self._names[key]
        hint = suggest_name(name, self._names.values())
        raise StudyError(self._site, StudyFaultCode.UNKNOWN_COLUMN, "", name, hint)

    def _find_patient_key(self, derived_names: Collection[str]) -> list[str]:
        if self._declared.patient is not None:
            key = list(map(self._resolve_name, self._declared.patient))
        else:
            try:
                key, _ = find_patient_key(self._raw, self._declared)
            except InputError as error:
                code, detail = StudyFaultCode.NO_PATIENT_KEY, f"At the site: {error}"
                raise StudyError(self._site, code, detail=detail) from None
        if self._study.index_row and not key and self._declared.patient is None:
            # `index_row` states that rows repeat, so the column's name is evidence enough.
            patterns = name_patterns.PATIENT_KEY, name_patterns.GENERIC_KEY
            key = [n for p in patterns for n in name_patterns.match_names(p, self._raw.dtypes)][:1]
        if self._study.index_row and not key and self._declared.patient is None:
            raise StudyError(self._site, StudyFaultCode.NO_PATIENT_KEY, "index_row")
        for name in derived_names:
            if fold_name(name) in map(fold_name, key):
                raise StudyError(self._site, StudyFaultCode.DUPLICATE_NAME, column=name)
        return key

    def _load_patient_ids(self, key: Sequence[str]) -> Ints | None:
        if key:
            return assign_patient_ids([load_cells(self._raw, name) for name in key])
        row_count = sum(chunk.row_count for chunk in self._raw.chunks)
        return np.arange(row_count) if self._study.index_row else None

    def _list_studied(self, usable: Sequence[str]) -> list[str]:
        """Return the dictionary's variables with their follow-up times, or else all of `usable`."""
        keys, variables = set(map(fold_name, usable)), self._study.variables
        if variables:
            listed = {
                fold_name(n)
                for n, v in variables.items()
                if v.effective_type is not ColumnType.IGNORE
            }
            for names in self._declared.follow_up.items():
                event, time = (fold_name(self._declared.get_study_name(name)) for name in names)
                listed |= {time} if event in listed else set()
            keys &= listed
        return [self._names[key] for key in sorted(keys)]

    def _scan_chunks(
        self,
    ) -> tuple[RowSelection, Floats, dict[str, Ints], list[dict[str, pl.Series]]]:
        """Evaluate the criteria, the order of rows and the invalid rows of each column.

        Also returns the computed columns of the chunks that may stay in memory.
        """
        plan, selections, orders, kept_values, start = self._plan, [], [], [], 0
        invalid_rows: dict[str, list[Ints]] = defaultdict(list)
        criteria = [resolve_expression(self._study, line) for line in self._study.include]
        for chunk in self._raw.chunks:
            values, invalid = plan.compute_columns(chunk, [*plan.converters, *plan.derivations])
            predicates = [
                broadcast_series(evaluate_predicate(node, values), chunk.row_count)
                for node in criteria
            ]
            selections.append(RowSelection.from_predicates(chunk.row_count, predicates))
            orders.append(
                self._rank_rows(values[self._order_key]) if self._order_key else np.empty(0)
            )
            undecided = plan.find_undecided(values)
            for masks, blocks in ((invalid, invalid_rows), (undecided, self._undecided_rows)):
                for key, mask in masks.items():
                    if mask.any():
                        blocks[key].append(mask.arg_true().to_numpy().astype(np.int64) + start)
            start += chunk.row_count
            studied = {key: values[key] for key in values.keys() & map(fold_name, self._studied)}
            is_kept = not self._raw.is_streamed or start * len(studied) <= _MAX_KEPT_CELLS
            kept_values.append(studied if is_kept else {})
        rows = {key: np.concatenate(blocks) for key, blocks in invalid_rows.items()}
        return RowSelection.from_chunks(selections), np.concatenate(orders), rows, kept_values

    def _rank_rows(self, values: pl.Series) -> Floats:
        if values.dtype == pl.String:
            name = self._names[self._order_key]
            variable = self._study.get_variable(name)
            levels = variable.levels if variable else ()
            levels = levels or self._declared.get_column_rule(name).ordinal_levels
            if not levels:
                raise StudyError(self._site, StudyFaultCode.NOT_SORTABLE, "index_row", name)
            ranks = {format_label(level): rank for rank, level in enumerate(levels)}
            values = values.replace_strict(ranks, default=None, return_dtype=pl.Int64)
        return values.to_physical().cast(pl.Float64).to_numpy()

    def _report_invalid(self, invalid_rows: Mapping[str, Ints], selection: RowSelection) -> None:
        """Add findings on invalid values in the cohort, and on those that excluded their rows."""
        names = (name for line in self._study.include for name in parse_expression(line).columns)
        criteria_inputs = self._plan.find_inputs(map(fold_name, names))
        is_included = selection.is_included
        for key, rows in sorted(invalid_rows.items()):
            name, count = self._names[key], int(np.count_nonzero(is_included[rows]))
            unknown_count = int(np.count_nonzero(selection.is_unknown[rows])) * (
                key in criteria_inputs
            )
            if count:
                self._findings.append(Finding(FindingKind.OUTSIDE_DICTIONARY, (name,), count))
            if unknown_count:
                self._findings.append(
                    Finding(FindingKind.EXCLUDED_AS_INVALID, (name,), unknown_count)
                )
            # Excluded rows do not count: a criterion may be meant to drop other arms.
            is_cause_of_empty_cohort = unknown_count and not is_included.any()
            if 2 * count > np.count_nonzero(is_included) or is_cause_of_empty_cohort:
                detail = (
                    f"For example: {', '.join(self._list_invalid_cells(key))}."
                    if key in self._plan.converters
                    else ""
                )
                raise StudyError(self._site, StudyFaultCode.MOSTLY_INVALID, "", name, detail)

    def _list_invalid_cells(self, key: str) -> Iterator[str]:
        cells = self._raw.load_column(self._plan.source_names[key])
        invalid = cells.filter(self._plan.converters[key].convert_cells(cells).is_invalid)
        counts = (
            invalid.cast(pl.String)
            .alias("cell")
            .value_counts()
            .sort("count", "cell", descending=[True, False])
        )
        return map(repr, counts["cell"].head(_MAX_EXAMPLES))

    def _build_raw(
        self, is_included: Bools, kept_values: Sequence[Mapping[str, pl.Series]]
    ) -> RawTable:
        names, chunks = list(self._names.values()), []
        ends = np.cumsum([chunk.row_count for chunk in self._raw.chunks])
        parts = zip(self._source_chunks, np.split(is_included, ends[:-1]), kept_values, strict=True)
        for chunk, mask, values in parts:
            if mask.any():
                part = StudyChunk(chunk, self._plan, frozenset(self._key), pl.Series(mask))
                chunks.append(part.keep_columns(values))
        empty = replace(chunks[0], chunk=None, is_included=pl.Series([], dtype=pl.Boolean), kept={})
        dtypes = {column.name: column.dtype for column in empty.load_columns(names)}
        return replace(self._raw, dtypes=dtypes, chunks=chunks, implied_rules={})

    def _build_declarations(self) -> SiteDeclarations:
        declared, studied = self._declared, set(map(fold_name, self._studied))
        follow_up = {
            declared.get_study_name(event): declared.get_study_name(time)
            for event, time in declared.follow_up.items()
            if fold_name(declared.get_study_name(event)) in studied
        }
        sources = self._raw, self._study, declared, self._plan
        return ResolvedDeclarations(
            rules={name: build_column_rule(name, *sources) for name in self._names.values()},
            patient=tuple(self._key) or declared.patient,
            visits=declared.visits and self._resolve_name(declared.visits),
            follow_up=follow_up,
            decimal=declared.decimal,
        )
