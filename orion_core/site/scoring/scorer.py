"""Scores and independence tests for batches of families, by contingency table or by regression."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from orion_core.base.arrays import Bools, Floats, Indices, Record
from orion_core.base.code_lengths import compute_coefficient_cost
from orion_core.messages.describe import ColumnKind
from orion_core.messages.limits import SiteLimits
from orion_core.messages.score import NO_PARENT, split_last_parent, unpack_parent_masks
from orion_core.site.counts.batch import fit_tables
from orion_core.site.counts.models import POOLABLE_COST_WEIGHT
from orion_core.site.mars.fit import ADDITIVE
from orion_core.site.preparation.encoding import FeatureEncoder
from orion_core.site.preparation.rows import PreparedTable
from orion_core.site.scoring.design import EncodedSample, score_tables
from orion_core.site.scoring.large import LargeTable
from orion_core.site.scoring.records import SCORE_DTYPE, TEST_DTYPE, build_records, sum_code_lengths
from orion_core.site.tables.table import Column
from orion_core.site.workers import TaskExecutor

# Families × rows per task: enough to outweigh the scheduling overhead, and few enough to balance.
MIN_TASK_SIZE, MAX_TASK_SIZE = 300_000, 8_000_000
MAX_TASK_FAMILIES = 4096
MEASUREMENT_ERROR_FRACTION = 0.15  # of a pair's weaker dependence on the mismeasured variable


@dataclass(frozen=True)
class FamilyScorer:
    """Selects the model for each family, and applies the penalty for measurement error."""

    sample: EncodedSample
    large_table: LargeTable | None = None
    penalty_rates: Floats | None = None  # (variables, variables), in bits per row

    def score_families(self, children: Indices, parents: Indices) -> Record:
        """Return one SCORE_DTYPE record per family."""
        source = self.large_table or self.sample
        row_count = source.basis.row_count
        if not self.sample.encoder.is_refined:
            return source.score_regressions(children, parents)
        scores, mask = np.zeros(len(children), SCORE_DTYPE), self._flag_tabulated(children, parents)
        scores[mask] = score_tables(source.index, children[mask], parents[mask])
        scores[~mask] = source.score_regressions(children[~mask], parents[~mask])
        # Discrete families with many levels get the shorter of the two codes.
        both = np.flatnonzero(_flag_families(self.sample.is_discrete, children, parents) & ~mask)
        tabulated = score_tables(source.index, children[both], parents[both])
        is_shorter = _compute_site_cost(tabulated) < _compute_site_cost(scores[both])
        scores[both[is_shorter]] = tabulated[is_shorter]
        if self.penalty_rates is not None:
            rates = self.penalty_rates[children[:, None], parents] * (parents != NO_PARENT)
            # An inactive parent has gained at most the cost of its coefficient.
            is_active = unpack_parent_masks(scores["active_mask"], parents.shape[1])
            max_penalties = np.where(is_active, np.inf, compute_coefficient_cost(row_count))
            scores["residual_bits"] += np.minimum(row_count * rates, max_penalties).sum(axis=1)
        return scores

    def test_independence(self, children: Indices, parents: Indices) -> Record:
        """Return one TEST_DTYPE record for the last parent of each family."""
        source = self.large_table or self.sample
        tests, mask = np.zeros(len(children), TEST_DTYPE), self._flag_tabulated(children, parents)
        tabulated = fit_tables(source.index, children[mask], parents[mask], True)
        tests[mask] = build_records(TEST_DTYPE, tabulated.shape[1], *tabulated)
        tests[~mask] = source.test_regressions(children[~mask], parents[~mask])
        if self.penalty_rates is not None:
            rates = self.penalty_rates[children, split_last_parent(parents)[1]]
            excess = (tests["log_likelihood_ratio"] - tests["null_mean"]).clip(0)
            tests["log_likelihood_ratio"] -= np.minimum(excess, source.basis.row_count * rates)
        return tests

    def _flag_tabulated(self, children: Indices, parents: Indices) -> Bools:
        """Return the mask of the families that are fitted only as contingency tables."""
        mask = _flag_families(self.sample.has_few_levels, children, parents)
        return mask | self.large_table.is_rare[children] if self.large_table else mask


class ParallelScorer:
    """Splits batches into tasks for an executor, each of which calls one shared FamilyScorer."""

    def __init__(
        self, rows: PreparedTable, limits: SiteLimits, is_refined: bool, executor: TaskExecutor
    ) -> None:
        columns, values, row_count = rows.table.columns, rows.sample.values, rows.table.row_count
        encoder = FeatureEncoder(columns, values, is_refined)
        sample = EncodedSample.from_values(encoder, columns, values, row_count, limits)
        rates = _compute_penalty_rates(sample, columns) if is_refined else None
        large_table = LargeTable(sample, rows.partitions, executor) if rows.exceeds_sample else None
        self._scorer = executor.share_value(FamilyScorer(sample, large_table, rates))
        self.sample, self._executor = sample, executor

    def run_batch(self, task: Callable[..., Record], children: Indices, parents: Indices) -> Record:
        """Apply `task`, an unbound method of FamilyScorer, to all families."""
        count, row_count = len(children), self.sample.basis.row_count
        workers = self._executor.concurrency
        size = max(-(-count // (4 * workers)), MIN_TASK_SIZE // row_count) if workers > 1 else count
        size = max(1, min(size, MAX_TASK_SIZE // row_count, MAX_TASK_FAMILIES))
        chunks = [slice(start, start + size) for start in range(0, max(count, 1), size)]
        calls = [(self._scorer, children[chunk], parents[chunk]) for chunk in chunks]
        return np.concatenate([*self._executor.map_tasks(task, calls)])


def _flag_families(flags: Bools, children: Indices, parents: Indices) -> Bools:
    """Return the mask of the families whose members are all set in `flags`."""
    return np.asarray(flags[children] & flags[parents].all(axis=1))


def _compute_site_cost(scores: Record) -> Floats:
    """Return the code lengths when the poolable cost is divided among several sites."""
    discounts: Floats = (1 - POOLABLE_COST_WEIGHT) * scores["poolable_bits"]
    return sum_code_lengths(scores) - discounts


def _compute_penalty_rates(sample: EncodedSample, columns: Sequence[Column]) -> Floats | None:
    """Return each pair's penalty for residual confounding from measurement error, in bits per row.

    If X and Y are linked through a rounded, censored or imputed Z, they stay dependent given Z. So
    their edge is penalised by a fraction of the weaker dependence on Z. The penalty is symmetric,
    and is zero for a cause that is independent of Z, such as a randomised treatment.
    """
    error_rates = 1 - sample.basis.observed_fraction[: len(columns)]
    ordered_kinds = ColumnKind.NUMERIC, ColumnKind.ORDINAL
    error_rates[[v for v in sample.level_indices if columns[v].kind in ordered_kinds]] = 1
    if not error_rates.any():
        return None
    variables = np.arange(len(columns), dtype=np.int32)
    parents = np.where(variables == variables[:, None], NO_PARENT, variables).reshape(-1, 1)
    scores = sample.score_least_squares(variables.repeat(len(variables)), parents, ADDITIVE)
    bits = sum_code_lengths(scores).reshape(len(variables), -1) / sample.basis.row_count
    gains = bits.diagonal()[:, None] - bits
    # The least-squares gain is unbounded for a level that another column determines exactly.
    entropies = np.log2([count or np.inf for count in sample.encoder.level_counts])
    dependence = np.minimum(np.maximum(gains, gains.T), np.minimum.outer(entropies, entropies))
    rates: Floats = np.zeros_like(dependence)
    for z in np.flatnonzero(error_rates):
        weaker = np.minimum.outer(dependence[z], dependence[z])
        np.maximum(rates, MEASUREMENT_ERROR_FRACTION * error_rates[z] * weaker, out=rates)
    return rates
