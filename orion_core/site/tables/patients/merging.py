"""Reduction of a patient's rows to one: the first value of each column, or a column per visit."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from orion_core.base.arrays import Ints
from orion_core.base.constants import MAX_COLUMNS, MAX_NAME_LENGTH
from orion_core.base.declarations import ColumnRule, SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.base.names import clean_name, fold_name, format_names
from orion_core.messages.describe import MAX_DISCRETE_VALUES
from orion_core.messages.findings import MAX_VISITS, Finding, FindingKind
from orion_core.site.tables import name_patterns
from orion_core.site.tables.cell_text import normalize_label
from orion_core.site.tables.patients.grouping import (
    NO_PATIENT,
    PatientGroups,
    assign_patient_ids,
    load_cells,
    parse_visit_times,
)
from orion_core.site.tables.profiling.type_inference import resolve_columns
from orion_core.site.tables.sources.raw import RawTable
from orion_core.site.tables.sources.spool import spool_columns


@dataclass(frozen=True)
class PatientRows:
    """Raw rows under study names. `rules` names the columns to analyse, all of them allowlisted."""

    raw: RawTable
    rules: Mapping[str, ColumnRule]
    findings: tuple[Finding, ...]
    key: tuple[str, ...] = ()
    row_keys: tuple[str, ...] = ()
    varying_counts: Mapping[str, int] = field(default_factory=dict)
    pivot_sources: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_source(
        cls, raw: RawTable, declared: SiteDeclarations, allowlist: Collection[str] | None
    ) -> Self:
        raw = resolve_columns(raw, declared)
        if allowlist is None:
            return cls(raw, raw.implied_rules, raw.findings)
        allowed = set(map(fold_name, allowlist))
        rules = {name: r for name, r in raw.implied_rules.items() if fold_name(name) in allowed}
        findings = (f for f in raw.findings if allowed.issuperset(map(fold_name, f.columns)))
        return cls(raw, rules, tuple(findings))

    def exclude_columns(self, names: Collection[str], reason: FindingKind) -> Self:
        rules = {name: rule for name, rule in self.rules.items() if name not in names}
        findings = (Finding(reason, (name,)) for name in self.rules if name in names)
        return replace(self, rules=rules, findings=(*self.findings, *findings))

    def merge_duplicates(self, patient_ids: Ints) -> Self:
        groups = PatientGroups(self.raw, patient_ids)
        percent = round(100 * (1 - len(groups.sizes) / len(patient_ids)))
        columns = ((n, groups.take_first(load_cells(self.raw, n))) for n in self.raw.dtypes)
        return self._replace_rows(columns, [Finding(FindingKind.REPEATED_ROWS, (), percent)])

    def merge_patients(self, key: Sequence[str], visit: str | None, min_patients: int) -> Self:
        """Merge the rows that share `key`. If there is a `visit` column, pivot by it."""
        raw, cells = self.raw, [load_cells(self.raw, name) for name in key]
        if any(column.dtype.is_nested() or not column.count() for column in cells):
            raise InputError(f"the key {format_names(key)} is empty or nested. Correct `patient`.")
        rows = replace(self.exclude_columns(key, FindingKind.IDENTIFIER), key=tuple(key))
        if len(key) == 1 and not visit and cells[0].drop_nulls().n_unique() == cells[0].count():
            return rows
        groups, times = PatientGroups(raw, assign_patient_ids(cells)), {}
        for name in filter(None, [visit, *name_patterns.find_visit_columns(raw.dtypes)]):
            if not raw.dtypes[name].is_nested() and groups.count_varying(
                c := load_cells(raw, name)
            ):
                times[name] = parse_visit_times(c)
        row_keys = [*times, *name_patterns.match_names(name_patterns.REPEATING_FORM, raw.dtypes)]
        rows = rows.exclude_columns({*row_keys, visit or ""}, FindingKind.ORDER_OF_VISITS)
        groups = PatientGroups(raw, groups.patient_ids, list(times.values()), list(rows.rules))
        findings = []
        if unkeyed_count := int((groups.patient_ids == NO_PATIENT).sum()):
            findings.append(Finding(FindingKind.MISSING_PATIENT_IDS, (), unkeyed_count))
        if visit:
            return rows._pivot_visits(groups, visit, min_patients, findings)

        if repeated_count := int((groups.sizes > 1).sum()):
            allowed_key = tuple(filter(self._is_allowed, key))
            findings.append(Finding(FindingKind.REPEATED_PATIENTS, allowed_key, repeated_count))
        counts: dict[str, int] = {}

        def merge_column(name: str) -> tuple[str, pl.Series]:
            counts[name] = groups.count_varying(column := load_cells(raw, name))
            if counts[name] > 0.9 * repeated_count and column.n_unique() <= MAX_DISCRETE_VALUES:
                row_keys.append(name)
            return name, groups.take_first(column)

        rows = rows._replace_rows(map(merge_column, rows.rules), findings)
        return replace(rows, row_keys=(*filter(self._is_allowed, row_keys),), varying_counts=counts)

    def _is_allowed(self, name: str) -> bool:
        return name in self.rules or any(name in finding.columns for finding in self.findings)

    def _replace_rows(
        self, columns: Iterable[tuple[str, pl.Series]], findings: list[Finding]
    ) -> Self:
        if self.raw.is_streamed:
            new = spool_columns(columns, len(self.raw.dtypes))
        else:
            new = RawTable.from_columns(dict(columns))
        raw = replace(self.raw, dtypes=new.dtypes, chunks=new.chunks, is_streamed=new.is_streamed)
        return replace(self, raw=raw, findings=(*self.findings, *findings))

    def _pivot_visits(
        self, groups: PatientGroups, visit: str, min_patients: int, findings: list[Finding]
    ) -> Self:
        """Split each column that varies within `min_patients` patients: sbp into sbp_1 and sbp_2.

        Visit numbers are disclosed in column names, so a visit with fewer patients is dropped.
        """
        levels = self.raw.implied_rules[visit].ordinal_levels
        numbers = _number_visits(load_cells(self.raw, visit), levels)
        masks = {n: numbers.eq_missing(n).to_numpy() for n in numbers.drop_nulls().unique().sort()}
        columns, sources, varying, tiers = {}, {}, {}, defaultdict(list)
        reserved = set(map(fold_name, self.rules))
        for name in self.rules:
            cells = load_cells(self.raw, name)
            by_visit = {number: groups.take_first(cells, mask) for number, mask in masks.items()}
            by_visit = {
                n: series for n, series in by_visit.items() if series.count() >= min_patients
            }
            if len(by_visit) < 2 or groups.count_varying(cells) < min_patients:
                columns[name], varying[name] = groups.take_first(cells), groups.count_varying(cells)
                if len(by_visit) == 1:
                    tiers[min(by_visit)].append(name)
                continue
            for number, series in by_visit.items():
                new_name = clean_name(f"{name}_{levels[number] if levels else number}")
                if fold_name(new_name) in reserved or len(new_name) > MAX_NAME_LENGTH:
                    raise InputError(
                        f"the visit column name {new_name!r} is already in use, or is too long. "
                        f"Declare `rename` for {name!r}."
                    )
                columns[new_name], sources[new_name] = series, name
                varying[new_name] = groups.count_varying(cells, masks[number])
                tiers[number].append(new_name)
            if len(columns) > MAX_COLUMNS:
                raise InputError(
                    f"pivoting `visits` gives over {MAX_COLUMNS:,} columns. Keep fewer."
                )
        findings += (Finding(FindingKind.VISIT, (*names,), n) for n, names in tiers.items())
        rules = {n: self.rules[sources.get(n, n)] for n in sorted(columns, key=fold_name)}
        return replace(
            self._replace_rows(columns.items(), findings),
            rules=rules,
            varying_counts=varying,
            pivot_sources=sources,
        )


def _number_visits(cells: pl.Series, levels: tuple[str, ...]) -> pl.Series:
    """Return each row's visit number, or its index in the declared `levels`."""
    text, numbers = cells.cast(pl.String), {}
    level_indices = {normalize_label(level): index for index, level in enumerate(levels)}
    for raw_value in text.drop_nulls().unique():
        match = re.fullmatch(r"[^\W\d]*[ _]?(\d+)", label := normalize_label(raw_value))
        numbers[raw_value] = number = (
            level_indices.get(label) if levels else match and int(match[1])
        )
        if number is None or number >= MAX_VISITS:
            raise InputError(
                f"column {cells.name!r} is declared as `visits`, but contains {raw_value!r}. Use "
                f"visit numbers below {MAX_VISITS}, or list all visits in order under `grades`."
            )
    return text.replace_strict(numbers, default=None, return_dtype=pl.Int64)
