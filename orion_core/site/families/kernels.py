"""The interface from a site's shares and own figures to its fitting kernels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from orion_core.base.arrays import Floats, Indices, Record
from orion_core.messages.gaussian_process import GaussianProcessResponse
from orion_core.messages.residuals import ResidualTest, ResidualTestResponse
from orion_core.messages.score import NO_PARENT, UNITS_PER_BIT, Scorer
from orion_core.site.families.batch import LocalFamilies
from orion_core.site.preparation.rows import PreparedTable
from orion_core.site.residual_tests import run_residual_tests
from orion_core.site.scoring.scorer import FamilyScorer, ParallelScorer
from orion_core.site.workers import ThreadExecutor
lazy from orion_core.site.gp.handler import fit_gaussian_processes


@dataclass(frozen=True)
class FamilyKernels:
    """Exact per-family outputs, which never leave the site. The table is prepared on first use."""

    get_rows: Callable[[], PreparedTable]
    get_scorer: Callable[[bool], ParallelScorer]  # its argument is `is_refined`
    threads: ThreadExecutor

    def score_families(self, scorer: Scorer, families: LocalFamilies) -> Record:
        """Return one SCORE_DTYPE record per family."""
        parallel_scorer = self.get_scorer(scorer is Scorer.REFINED)
        return parallel_scorer.run_batch(FamilyScorer.score_families, *families)

    def test_independence(self, given: LocalFamilies, tested: Indices) -> tuple[Floats, Floats]:
        """Return each test's log-likelihood ratio in excess of its null mean, and that mean."""
        families = given.children, given.append_tested(tested)
        tests = self.get_scorer(True).run_batch(FamilyScorer.test_independence, *families)
        null_mean = round_bits(tests["null_mean"])
        return round_bits(tests["log_likelihood_ratio"]) - null_mean, null_mean

    def test_residuals(
        self, test: ResidualTest, first: LocalFamilies, second: LocalFamilies
    ) -> ResidualTestResponse:
        """Run `test` on each pair of a `first` and a `second` family."""
        width = max(first.parents.shape[1], second.parents.shape[1])
        pairs = np.full((len(first.children), 2, 1 + width), NO_PARENT, np.int32)
        for index, (children, parents) in enumerate((first, second)):
            pairs[:, index, : 1 + parents.shape[1]] = np.column_stack([children, parents])
        sample = self.get_scorer(True).sample
        return run_residual_tests(self.get_rows(), sample, test, pairs.reshape(-1, 1 + width))

    def fit_gaussian_processes(
        self, families: LocalFamilies, is_log_scale: Indices
    ) -> GaussianProcessResponse:
        return fit_gaussian_processes(self.get_rows(), *families, is_log_scale, self.threads)


def round_bits(bits: Floats) -> Floats:
    """Round to 1 / UNITS_PER_BIT bits, which hides differences between BLAS builds."""
    return np.asarray(np.rint(bits * UNITS_PER_BIT) / UNITS_PER_BIT)
