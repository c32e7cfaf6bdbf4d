"""Grouping of a raw table's rows by patient, in an order that is independent of the source's."""

import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.base.declarations import SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.base.names import fold_name, suggest_name
from orion_core.messages.findings import MAX_VISITS
from orion_core.site.tables.fingerprint import hash_rows
from orion_core.site.tables.numeric_parser import mask_missing_markers
from orion_core.site.tables.sources.raw import RawTable

NO_PATIENT = -1
_BASELINE = re.compile(r"base|screen|enrol|^pre|^bl$", re.IGNORECASE)
_DAYS_PER_UNIT = {"week": 7, "month": 30, "year": 365}


def resolve_name(raw: RawTable, declared: SiteDeclarations, declared_name: str) -> str:
    folded = fold_name(declared.get_study_name(declared_name))
    if (name := next((name for name in raw.dtypes if fold_name(name) == folded), None)) is None:
        raise InputError(
            f"the declarations refer to column {declared_name!r}, which is not in the table, or is "
            f"not readable. {suggest_name(declared_name, raw.dtypes)}"
        )
    return name


def load_cells(raw: RawTable, name: str) -> pl.Series:
    """Load a whole column, with NaN and missing-value markers set to null."""
    cells = raw.load_column(name)
    if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
        return mask_missing_markers(cells.cast(pl.String), ())
    return cells.fill_nan(None) if cells.dtype.is_float() else cells


def assign_patient_ids(keys: Sequence[pl.Series]) -> Ints:
    """Return the zero-based dense rank of each row's key, or NO_PATIENT if part of it is null."""
    frame = pl.DataFrame({str(index): cells for index, cells in enumerate(keys)})
    is_complete = pl.all_horizontal(pl.all().is_not_null())
    key = pl.when(is_complete).then(pl.struct(pl.all()) if len(keys) > 1 else pl.first())
    ranks = frame.select(key.rank("dense").cast(pl.Int64) - 1).to_series()
    return ranks.fill_null(NO_PATIENT).to_numpy()


def parse_visit_times(cells: pl.Series) -> Floats:
    """Return numbers that sort visits chronologically, with NaN for unparsable cells."""
    if cells.dtype == pl.String:
        with suppress(pl.exceptions.PolarsError):
            return parse_visit_times(cells.str.to_datetime())
        labels = cells.drop_nulls().unique()
        if len(labels) > MAX_VISITS:
            return np.full(len(cells), np.nan)
        times = pl.Series(list(map(_parse_visit_label, labels)), dtype=pl.Float64)
        cells = cells.replace_strict(labels, times, default=None)
    return cells.to_physical().cast(pl.Float64, strict=False).to_numpy()


def _parse_visit_label(label: str) -> float | None:
    """Return the time of a label such as baseline_arm_1, V2 or Month 6."""
    if _BASELINE.search(label):
        return -np.inf
    match = re.fullmatch(r"[^\d/]*?(-?\d+(\.\d+)?)([^-/.].*)?", label.replace("-", " "))
    days = next((days for unit, days in _DAYS_PER_UNIT.items() if unit in label.lower()), 1)
    return float(match[1]) * days if match else None


@dataclass(frozen=True, eq=False)
class PatientGroups:
    """The rows of `raw`, grouped by `patient_ids` and sorted by `visit_times` within a group."""

    raw: RawTable
    patient_ids: Ints
    visit_times: Sequence[Floats] = ()
    tie_breakers: Sequence[str] = ()  # The columns that order rows of the same visit.

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.patient_ids[self.patient_ids != NO_PATIENT])

    @cached_property
    def _order(self) -> Ints:
        """The indices of the keyed rows, by patient, visit time, missing count and row hash."""
        missing_counts = np.zeros(len(self.patient_ids))
        hashes = hash_rows(self.patient_ids[None].astype(np.float64))
        for name in sorted(self.tie_breakers):
            cells = load_cells(self.raw, name)
            missing_counts += cells.is_null().to_numpy()
            # Formats store dates differently, so they do not break ties.
            values = (
                np.zeros(len(cells))
                if cells.dtype in (pl.Date, pl.Datetime, pl.Time)
                else encode_cells(cells)
            )
            hashes = hash_rows(values[None], start=hashes)
        order = np.lexsort([hashes, missing_counts, *self.visit_times[::-1], self.patient_ids])
        return np.asarray(order[self.patient_ids[order] != NO_PATIENT])

    def take_first(self, cells: pl.Series, mask: Bools | None = None) -> pl.Series:
        """Return each patient's first non-null cell, among the rows in `mask` if it is given."""
        is_observed = cells.is_not_null().to_numpy()
        rows = self._order[(is_observed if mask is None else is_observed & mask)[self._order]]
        rows = rows[np.diff(self.patient_ids[rows], prepend=NO_PATIENT) != 0]
        indices = pl.repeat(None, len(self.sizes), dtype=pl.Int64, eager=True)
        return cells.gather(indices.scatter(self.patient_ids[rows], rows))

    def count_varying(self, cells: pl.Series, mask: Bools | bool = True) -> int:
        """Return the number of patients with several values in `cells`, among the rows `mask`."""
        values, references = encode_cells(cells), np.empty(len(self.sizes))
        rows = np.flatnonzero((self.patient_ids != NO_PATIENT) & ~np.isnan(values) & mask)
        references[patients := self.patient_ids[rows]] = values[rows]
        return int(np.count_nonzero(np.bincount(patients[values[rows] != references[patients]])))


def encode_cells(cells: pl.Series) -> Floats:
    """Return floats that are equal for equal cells in any source format, and NaN for null."""
    if cells.dtype == pl.String:
        checksums = {text: zlib.crc32(text.encode()) for text in cells.drop_nulls().unique()}
        cells = cells.replace_strict(checksums, default=None, return_dtype=pl.Int64)
    if not (cells.dtype.is_numeric() or cells.dtype.is_temporal() or cells.dtype == pl.Boolean):
        return np.zeros(len(cells))
    return cells.to_physical().cast(pl.Float64).to_numpy()
