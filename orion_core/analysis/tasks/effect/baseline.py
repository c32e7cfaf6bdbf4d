"""The pooled counts of a cohort, its Table 1, and the balance of its covariates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from orion_core.analysis.regression.rounds import Rounds, fetch_total
from orion_core.base.arrays import Floats
from orion_core.base.labels import OTHER_LEVEL
from orion_core.messages.aggregation import decode_fixed_point
from orion_core.messages.cohort import Cohort, CohortCounts
from orion_core.messages.design import LevelTerm, MainTerm, NumericTerm, locate_terms
from orion_core.messages.effect import MOMENT_COUNT, BaselineRequest, OverlapSums, SuppressionReason
from orion_core.results.effect import ArmStatistic, CovariateBalance, TableOneRow


@dataclass(frozen=True)
class Baseline:
    """NaN marks what is withheld.

    `moments` has the mean and the variance of each standardised numeric variable, by arm.
    `suppressions` has the sites that contribute nothing.
    """

    cohort: Cohort
    counts: CohortCounts[Floats]
    moments: dict[str, Floats]
    suppressions: dict[str, SuppressionReason]

    @property
    def arm_rows(self) -> list[int | None]:
        return _list_counts(self.counts.arm_rows)

    @property
    def arm_events(self) -> list[int | None]:
        return _list_counts(self.counts.arm_events) if self.cohort.has_events else []

    @property
    def missing_count(self) -> int | None:
        return _list_counts(self.counts.missing)[0]

    @property
    def treated_fraction(self) -> float:
        """The fraction of the patients in the first arm, or a half if that is withheld."""
        rows = self.counts.arm_rows
        return float(rows[0] / rows.sum()) if len(rows) == 2 and rows.min() > 0 else 0.5

    def build_table_one(self) -> Iterator[TableOneRow]:
        for term, cells in zip(self.cohort.variables, self.counts.variables, strict=True):
            name, labels = term.column, term.levels if isinstance(term, LevelTerm) else ()
            if isinstance(term, NumericTerm):
                arms = [_summarise_arm(term, *arm) for arm in self.moments[name].T]
                yield TableOneRow(variable=name, level=None, arms=arms)
            rows: list[tuple[str | None, Floats]] = list(zip(labels, cells, strict=False))
            rows += [(OTHER_LEVEL, cells[-2])] * bool(labels) + [(None, cells[-1])]
            for label, counts in rows:
                if label in labels or counts.any():
                    arms = [ArmStatistic(count=count) for count in _list_counts(counts)]
                    yield TableOneRow(
                        variable=name, level=label, is_missing=label is None, arms=arms
                    )

    def build_balance(
        self, names: Sequence[str], overlap: OverlapSums, weighted: Floats
    ) -> Iterator[CovariateBalance]:
        """Yield standardised mean differences (Austin and Stuart, 2015), or else correlations.

        The arguments are the total of a BalanceRequest. A category reports its least balanced
        level that is not withheld.
        """
        columns = locate_terms(self.cohort.variables)
        for term, cells in zip(self.cohort.variables, self.counts.variables, strict=True):
            means, variances = self._get_column_moments(term, cells)
            stds, sums = np.sqrt(variances.mean(axis=1)), weighted[1:][columns[term]]
            if self.cohort.arm_count == 2:
                arm_means = means, sums / np.maximum(weighted[0], 1e-12)
                differences = np.column_stack([np.subtract(*arms.T) for arms in arm_means])
            else:
                squares = np.maximum([overlap.total_squares, overlap.residual_squares], 1e-12)
                differences = (sums - means * weighted[0]) / np.sqrt(overlap.target_rows * squares)
            if term.column in names and (is_known := stds > 0).any():
                before, after = np.max(np.abs(differences[is_known]).T / stds[is_known], axis=1)
                yield CovariateBalance(
                    variable=term.column, before=round(before, 2), after=round(after, 2)
                )

    def _get_column_moments(self, term: MainTerm, cells: Floats) -> tuple[Floats, Floats]:
        """Return the means and the variances of the term's columns, as (columns, arms)."""
        if isinstance(term, NumericTerm):
            return self.moments[term.column][:1], self.moments[term.column][1:]
        observed = self.counts.arm_rows - np.nan_to_num(cells[-1])
        shares = cells[: term.width] / np.maximum(observed, 1)
        return shares, shares * (1 - shares)


def fetch_baseline(cohort: Cohort, sites: Sequence[str]) -> Rounds[Baseline]:
    request = BaselineRequest(cohort, tuple(sites))
    counts, withheld_flags, reasons, sums = request.split_total((yield from fetch_total(request)))
    numeric = [term.column for term in cohort.variables if isinstance(term, NumericTerm)]
    blocks = decode_fixed_point(sums).reshape(-1, cohort.arm_count, MOMENT_COUNT)
    return Baseline(
        cohort,
        cohort.split_counts(np.where(withheld_flags, np.nan, counts)),
        dict(zip(numeric, map(_compute_moments, blocks), strict=True)),
        {
            site: SuppressionReason(reason)
            if reason in SuppressionReason
            else SuppressionReason.POLICY
            for site, reason in zip(sites, reasons.tolist(), strict=True)
            if reason
        },
    )


def _compute_moments(sums: Floats) -> Floats:
    """Map (arms, MOMENT_COUNT) sums to the (2, arms) means and variances."""
    counts, totals, squares = np.where(sums[:, :1] > 1.5, sums, np.nan).T
    return np.stack([totals / counts, np.maximum(squares - totals**2 / counts, 0) / (counts - 1)])


def _summarise_arm(term: NumericTerm, mean: float, variance: float) -> ArmStatistic:
    """Return the mean and the standard deviation, to the latter's third significant digit."""
    if math.isnan(mean):
        return ArmStatistic()
    std = term.scale * math.sqrt(variance)
    decimals = 2 - math.floor(math.log10(max(std, 0.01 * term.scale)))
    return ArmStatistic(
        mean=round(term.centre + term.scale * mean, decimals), sd=round(std, decimals)
    )


def _list_counts(counts: Floats) -> list[int | None]:
    return [None if math.isnan(count) else int(count) for count in counts]
