"""Selection of the cohort's rows: the inclusion criteria in order, and then the index row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.site.tables.patients.grouping import NO_PATIENT


@dataclass(frozen=True, eq=False)
class RowSelection:
    """For each source row: the steps that it passed, and whether a null made it fail the next."""

    step_count: int
    passed_steps: NDArray[np.uint8]
    is_unknown: Bools

    @classmethod
    def from_predicates(cls, row_count: int, predicates: Sequence[pl.Series]) -> Self:
        """Apply `predicates` in order. As in SQL, a row for which one is null is excluded."""
        selection = cls(0, np.zeros(row_count, np.uint8), np.zeros(row_count, bool))
        for predicate in predicates:
            is_true = predicate.fill_null(False).to_numpy()
            selection = selection._add_step(is_true, predicate.is_null().to_numpy())
        return selection

    @classmethod
    def from_chunks(cls, chunks: Sequence[RowSelection]) -> Self:
        passed_steps = np.concatenate([chunk.passed_steps for chunk in chunks])
        is_unknown = np.concatenate([chunk.is_unknown for chunk in chunks])
        return cls(chunks[0].step_count, passed_steps, is_unknown)

    @property
    def is_included(self) -> Bools:
        return np.asarray(self.passed_steps == self.step_count)

    def select_index_rows(self, patient_ids: Ints, order: Floats) -> tuple[Self, int]:
        """Keep each patient's included rows with the smallest `order`, in which NaN is last.

        Tied rows all remain, so that the reader merges them and reports where they differ. Also
        returns the number of patients whose choice of row ignored a row without an `order`.
        """
        is_candidate = self.is_included & (patient_ids != NO_PATIENT)
        ids, ranks = patient_ids[is_candidate], np.nan_to_num(order[is_candidate], nan=np.inf)
        minima = np.full(patient_ids.max() + 1, np.inf)
        np.minimum.at(minima, ids, ranks)
        is_index = np.zeros_like(is_candidate)
        is_index[is_candidate] = ranks == minima[ids]
        uncertain_count = len(np.unique(ids[np.isinf(ranks) & (ranks != minima[ids])]))
        return self._add_step(is_index, patient_ids == NO_PATIENT), uncertain_count

    def count_patients(self, patient_ids: Ints | None) -> tuple[list[int], list[int]]:
        """Return the patients left after 0, 1, ... steps, and those lost at each to a null.

        A patient remains while any of their rows does. A row without an id counts as a patient.
        """
        # An odd rank is a row that failed for lack of a value, and so might have passed.
        ranks = 2 * self.passed_steps + self.is_unknown
        if patient_ids is not None:
            is_keyed = patient_ids != NO_PATIENT
            best = np.zeros(patient_ids.max() + 1, np.uint8)
            np.maximum.at(best, patient_ids[is_keyed], ranks[is_keyed])
            ranks = np.concatenate([best, ranks[~is_keyed]])
        counts = np.bincount(ranks, minlength=2 * self.step_count + 2).reshape(-1, 2)
        remaining = counts.sum(axis=1)[::-1].cumsum()[::-1]
        return remaining.tolist(), [0, *counts[:-1, 1].tolist()]

    def _add_step(self, is_true: Bools, is_null: Bools) -> Self:
        is_included = self.is_included
        passed_steps = self.passed_steps + (is_included & is_true)
        return type(self)(
            self.step_count + 1, passed_steps, self.is_unknown | (is_included & is_null)
        )
