"""Search for exact relations among a site's columns, and choice of each one's derived column."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from orion_core.base.arrays import Bools, Floats
from orion_core.messages.describe import ColumnKind
from orion_core.messages.findings import Finding, FindingKind
from orion_core.site.tables.fingerprint import hash_rows
from orion_core.site.tables.inference.formulas import FormulaSearch, infer_rounding_steps
from orion_core.site.tables.inference.monotone import find_monotone_pairs, is_binning, is_hurdle
from orion_core.site.tables.name_patterns import contains_keyword
from orion_core.site.tables.profiling.table_profile import ColumnProfile
from orion_core.site.tables.table import TablePartition

# weight = BMI × height² holds as exactly as the usual form, so names help to pick the derived one.
_DERIVED_NAME = re.compile(
    r"\b(bmi|bsa|map|pp|e?gfr|total|tot|sum|score|index|ratio|mean|avg|average|diff|difference"
    r"|delta|change|gap|per|pct|percent|product|pulse pressure|log|ln"
    r"|copy|dup|calc|calculated|derived)\b"
)
_MIN_NON_MODAL_ROWS = 15
_KS_CRITICAL_VALUE = 2.23  # Kolmogorov–Smirnov at α = 0.0001: √(ln(20,000) / 2).


def find_relations(
    columns: Sequence[ColumnProfile], partitions: Sequence[TablePartition]
) -> list[Finding]:
    """Return a finding for each exact relation among `columns`."""
    if len(columns) < 2:
        return []
    search = _RelationSearch(columns, partitions)
    return [*search.find_pairwise_relations(), *search.find_formulas()]


class _RelationSearch:
    """Deactivates each column that is found to be derived, so a relation is reported once."""

    def __init__(
        self, columns: Sequence[ColumnProfile], partitions: Sequence[TablePartition]
    ) -> None:
        self._columns, self._partitions = columns, partitions
        self._sample = np.array([column.distinct_sample for column in columns])
        self._level_counts = np.array(
            [len(c.levels) * (c.kind is ColumnKind.CATEGORICAL) for c in columns]
        )
        self._is_numeric = np.array([not column.levels for column in columns])
        self._is_continuous = np.array([column.is_continuous for column in columns])
        self._is_active = np.ones(len(columns), dtype=bool)
        self._step_cache: dict[int, Floats] = {}

    def find_pairwise_relations(self) -> Iterator[Finding]:
        pairs = set(find_monotone_pairs(self._sample, self._level_counts))
        # The best column to keep comes first, so that every copy is reported as a copy of it.
        priorities = {x: self._get_keep_priority(x) for x in {x for _, x in pairs}}
        for y, x in sorted(pairs, key=lambda pair: (priorities[pair[1]], pair), reverse=True):
            if not (self._is_active[x] and self._is_active[y] and self._verify_relation(y, [x])):
                continue
            if self._is_continuous[y] or ((x, y) in pairs and self._is_function(x, [y])):
                yield self._mark_derived(FindingKind.DUPLICATE, y, [x])
            elif self._is_numeric[x] and is_hurdle(self._sample[y], self._sample[x]):
                yield Finding(FindingKind.SKIPPED, (self._columns[x].name, self._columns[y].name))
            elif not self._is_continuous[x] or is_binning(self._sample[y], self._sample[x]):
                yield self._mark_derived(FindingKind.GROUPING, y, [x])

    def find_formulas(self) -> Iterator[Finding]:
        """Yield the linear relations, then the log-linear ones."""
        self._is_active &= self._level_counts == 0
        if self._is_active.sum() < 2:
            return
        is_outlier = [c.trimmed_range.flag_outliers(c.distinct_sample) for c in self._columns]
        values = np.where(is_outlier, np.nan, self._sample)
        linear = FormulaSearch(values, self._get_steps, self._is_continuous)
        yield from self._run_formula_search(linear, self._is_active)
        if not self._is_numeric.any():
            return

        magnitudes = np.abs(values)
        magnitudes[magnitudes == 0] = np.nan
        logs = np.where(self._is_numeric[:, None], np.log(magnitudes), values)

        def get_log_steps(index: int) -> Floats:
            return self._get_steps(index) / (magnitudes[index] if self._is_numeric[index] else 1)

        log_linear = FormulaSearch(logs, get_log_steps, self._is_continuous)
        yield from self._run_formula_search(log_linear, self._is_numeric)

    def _run_formula_search(self, search: FormulaSearch, is_target: Bools) -> Iterator[Finding]:
        for target in filter(is_target.__getitem__, search.screen_targets()):
            while self._is_active[target] and (terms := search.find_terms(target, self._is_active)):
                members = sorted([target, *terms])
                if len(members) == 2:
                    kind = FindingKind.DUPLICATE
                    ranked = sorted(members, key=self._get_keep_priority)
                else:
                    kind = FindingKind.FORMULA
                    ranked = [self._choose_derived(target, terms, search)]
                inputs = {index: [other for other in members if other != index] for index in ranked}
                derived = [index for index in ranked if self._verify_relation(index, inputs[index])]
                if not derived:
                    break
                yield self._mark_derived(kind, derived[0], inputs[derived[0]])

    def _verify_relation(self, derived: int, inputs: list[int]) -> bool:
        """Return whether a relation in the sample's complete rows extends to the whole table."""
        is_supported = _is_representative(self._sample[derived], self._sample[inputs])
        return is_supported and self._is_function(derived, inputs)

    def _is_function(self, derived: int, inputs: list[int]) -> bool:
        """Return whether no two rows of the table agree in `inputs` and differ in `derived`."""
        if self._is_continuous[derived]:
            return True  # It may have rounding and a few typos, which the sample fit has tested.
        frames = []
        for partition in self._partitions:
            values = partition.read_columns([self._columns[i].name for i in [derived, *inputs]])
            values = values[:, ~np.isnan(values).any(axis=0)]
            frames.append(pl.DataFrame({"x": hash_rows(values[1:]), "y": values[0] + 0.0}).unique())
        return bool(pl.concat(frames).unique()["x"].is_unique().all())

    def _get_steps(self, index: int) -> Floats:
        """Return a column's rounding step in each row. Discrete columns are treated as exact."""
        if index not in self._step_cache:
            values, is_rounded = self._sample[index], self._is_continuous[index]
            exact = np.abs(np.nan_to_num(values)) * 1e-6
            self._step_cache[index] = infer_rounding_steps(values) if is_rounded else exact
        return self._step_cache[index]

    def _get_keep_priority(self, index: int) -> tuple[int, bool, float, int, int]:
        """Rank duplicates by completeness, then by not having a derived name, then by coarseness.

        A converted column usually has finer steps than its original, to avoid losing precision.
        """
        column, values = self._columns[index], self._sample[index]
        coarseness = 0.0
        if self._is_continuous[index] and (step := self._get_steps(index).max()) > 0:
            coarseness = -round(float(np.log1p((np.nanmax(values) - np.nanmin(values)) / step)), 1)
        has_plain_name = not contains_keyword(_DERIVED_NAME, column.name)
        return column.observed_count, has_plain_name, coarseness, -len(column.name), -index

    def _choose_derived(self, target: int, terms: list[int], search: FormulaSearch) -> int:
        """Choose by rounding error, name, lack of rounding, then independence of the inputs."""
        fit, members = search.fit_terms(target, terms), [target, *terms]
        computed = fit.find_computed_members() if fit else []
        unrounded = fit.find_unrounded_members() if fit else []

        def get_evidence(index: int) -> tuple[bool, bool, bool, float, int]:
            inputs = [other for other in members if other != index]
            independence = np.linalg.slogdet(search.correlations[np.ix_(inputs, inputs)]).logabsdet
            is_unrounded = index in unrounded and bool(self._is_continuous[index])
            has_derived_name = contains_keyword(_DERIVED_NAME, self._columns[index].name)
            return index in computed, has_derived_name, is_unrounded, round(independence, 6), index

        return max(members, key=get_evidence)

    def _mark_derived(self, kind: FindingKind, derived: int, inputs: list[int]) -> Finding:
        self._is_active[derived] = False
        return Finding(kind, tuple(self._columns[index].name for index in [derived, *inputs]))


def _is_representative(derived: Floats, inputs: Floats) -> bool:
    """Return whether the complete rows represent all rows in which `derived` is observed.

    A formula among survivors says nothing about the dead, and one on a few rows may be chance.
    """
    is_observed, has_inputs = ~np.isnan(derived), ~np.isnan(inputs).any(axis=0)
    complete, incomplete = (np.sort(derived[is_observed & m]) for m in (has_inputs, ~has_inputs))
    modal_count = np.unique(complete, return_counts=True)[1].max(initial=0)
    if len(complete) - modal_count < _MIN_NON_MODAL_ROWS:
        return False
    if not len(incomplete):
        return True
    cdfs = [s.searchsorted(derived[is_observed], "right") / len(s) for s in (complete, incomplete)]
    effective_size = len(complete) * len(incomplete) / is_observed.sum()
    return bool(np.abs(cdfs[0] - cdfs[1]).max() * np.sqrt(effective_size) < _KS_CRITICAL_VALUE)
