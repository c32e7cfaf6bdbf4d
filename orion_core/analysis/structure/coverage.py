"""The cost of a family when some sites do not measure all of its members.

In a chain X → Z → Y, a site without Z finds that X predicts Y. Each parent must therefore show a
gain at the sites that measure the whole family. So that X does not beat Z merely by being measured
at more sites, a site that lacks a parent is credited with that parent's gain per row elsewhere.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from orion_core.analysis.inference import ChiSquareTest, compute_significance_threshold
from orion_core.analysis.problem import Family, Parents, toggle_parent
from orion_core.analysis.structure.scores import PooledScores
from orion_core.analysis.thresholds import MAX_PROXY_GAIN_FRACTION
from orion_core.base.arrays import Floats
from orion_core.messages.score import UNITS_PER_BIT

type IndependenceTester = Callable[[Iterable[Family]], Mapping[Family, ChiSquareTest]]


class CoverageAdjustment:
    """Extrapolates costs to all sites. A constant column confounds nothing, so it is measured.

    `penalties` are the [cause, effect] edge penalties. Without `run_tests`, no parent is a proxy.
    """

    def __init__(
        self, scores: PooledScores, penalties: Floats, run_tests: IndependenceTester | None
    ) -> None:
        self._scores, self._penalties, self._run_tests = scores, penalties, run_tests
        is_measured = ~scores.problem.is_unmeasured
        self.partial_variables = set(np.flatnonzero(~is_measured.all(axis=0)).tolist())
        # Sites that measure the same variables form one pattern.
        self._patterns, inverse = np.unique(is_measured, axis=0, return_inverse=True)
        self._row_counts = np.bincount(inverse, scores.problem.row_counts)

    def iter_required_families(self, child: int, parents: Parents) -> Iterator[Family]:
        """Yield the other families whose scores the other methods read."""
        if self.partial_variables.isdisjoint(parents):
            return
        yield from ((child, toggle_parent(parents, parent)) for parent in parents)
        for _, present, absent in self._iter_absent_parents(child, parents):
            yield from ((child, present), (child, toggle_parent(present, absent)))

    def compute_cost(self, child: int, parents: Parents) -> int:
        """Return the cost as if all sites measured the family."""
        costs = self._scores.total_costs[child]
        gain = float(costs[()] - costs[parents])
        if not self.partial_variables.isdisjoint(parents):
            for row_count, present, absent in self._iter_absent_parents(child, parents):
                absent_gain = costs[present] - costs[toggle_parent(present, absent)]
                gain += self._extrapolate_gain(absent_gain, row_count, child, absent)
        gain += self._extrapolate_gain(gain, self._count_rows() - self._count_rows(child), child)
        return costs[()] - round(gain)

    def find_proxy_families(self, families: Iterable[Family]) -> set[Family]:
        """Return the families with a parent that lacks its gain at the complete sites.

        The tests take one round trip, unless no parent gains from an incomplete site.
        """
        candidates = [
            (family, *test) for family in families for test in self._iter_proxy_tests(*family)
        ]
        tests = self._run_tests(test for _, test, _ in candidates) if self._run_tests else {}
        return {
            family
            for family, test, min_bits in candidates
            if test in tests and tests[test].log_likelihood_ratio - tests[test].null_mean < min_bits
        }

    def _iter_proxy_tests(self, child: int, parents: Parents) -> Iterator[tuple[Family, float]]:
        """Yield the test of each parent that may be a proxy, with the gain that it must show."""
        if not (partial := self.partial_variables.intersection(parents)):
            return
        gains = {parent: self._scores.compute_gain(child, parents, parent) for parent in parents}
        required = self._scores.problem.required_parents[child]
        if any(gain <= 0 and parent not in required for parent, gain in gains.items()):
            return  # the search does not rank this family
        for parent in set(parents).difference(required):
            # If no site has the whole family, each partial parent competes alone.
            singles = [(other,) for other in sorted(partial - {parent})]
            others = toggle_parent(parents, parent)
            for given in [others] if self._count_rows(child, *parents) else singles:
                complete_rows = self._count_rows(child, parent, *given)
                other_rows = self._count_rows(child, parent) - complete_rows
                expected = gains[parent] * min(1, complete_rows / other_rows) if other_rows else 0
                if expected > compute_significance_threshold():
                    penalty = self._penalties[parent, child] * complete_rows / self._count_rows()
                    min_bits = max(penalty, MAX_PROXY_GAIN_FRACTION * expected)
                    yield (child, (*given, parent)), min_bits

    def _extrapolate_gain(self, gain: float, row_count: float, *members: int) -> float:
        """Return the gain on `row_count` more rows. Its noise is not extrapolated."""
        tolerance = 2 * UNITS_PER_BIT * self._scores.problem.noise_bits
        credited = gain if gain < 0 else max(0.0, gain - tolerance)
        return credited * row_count / max(1, self._count_rows(*members))

    def _count_rows(self, *members: int) -> float:
        """Return the number of rows at the sites that measure all of `members`."""
        return float(self._row_counts @ self._patterns[:, members].all(axis=1))

    def _iter_absent_parents(
        self, child: int, parents: Parents
    ) -> Iterator[tuple[float, Parents, int]]:
        """Yield (rows, measured parents, one absent parent) for each pattern with `child`."""
        for row_count, is_measured in zip(self._row_counts, self._patterns, strict=True):
            if is_measured[child]:
                present = tuple(parent for parent in parents if is_measured[parent])
                yield from ((row_count, present, p) for p in parents if not is_measured[p])
