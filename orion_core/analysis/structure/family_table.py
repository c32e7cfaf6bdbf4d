"""The candidate families of a search, ranked by penalised cost."""

from bisect import insort
from collections.abc import Iterable
from itertools import chain, starmap

import numpy as np

from orion_core.analysis.families import Search
from orion_core.analysis.problem import Family, Parents, SearchProblem
from orion_core.analysis.structure.coverage import CoverageAdjustment, IndependenceTester
from orion_core.analysis.structure.scores import PooledScores, compute_edge_penalties
from orion_core.messages.score import UNITS_PER_BIT


class FamilyTable:
    """Lists are indexed by child. Costs are in 1 / UNITS_PER_BIT bits, `edge_penalties` in bits."""

    def __init__(
        self, problem: SearchProblem, record_separators: bool, run_tests: IndependenceTester | None
    ) -> None:
        self.problem, self._record_separators = problem, record_separators
        self.scores = PooledScores(problem)
        self.edge_penalties = compute_edge_penalties(problem)
        self._coverage = CoverageAdjustment(self.scores, self.edge_penalties, run_tests)
        self._penalty_units = np.rint(self.edge_penalties.T * UNITS_PER_BIT).astype(int).tolist()
        children = range(problem.variable_count)
        # Unpenalised costs. None marks an inadmissible family.
        self.costs: list[dict[Parents, int | None]] = [{} for _ in children]
        # Sorted (penalised cost, parents) pairs of the families without an inactive parent.
        self.ranked: list[list[tuple[int, Parents]]] = [[] for _ in children]
        # [child][parent]: the sets of other parents given which that parent has no gain.
        self._separators: list[dict[int, list[Parents]]] = [{} for _ in children]
        self._exempt: list[set[int]] = [set() for _ in children]

    @property
    def has_nonlinear_fits(self) -> bool:
        return any(any(gains.values()) for gains in self.scores.nonlinearity_gains)

    def add_families(self, families: Iterable[Family]) -> Search[bool]:
        """Score and rank the new families and the empty ones, and return whether any was new."""
        batch = {family for family in families if family[1] not in self.costs[family[0]]}
        batch.update((child, ()) for child, costs in enumerate(self.costs) if not costs)
        coverage, is_partial = self._coverage, bool(self._coverage.partial_variables)
        related = starmap(coverage.iter_required_families, batch)
        yield from self.scores.add_families(chain(batch, *related) if is_partial else batch)
        inadmissible = coverage.find_proxy_families(batch) if is_partial else ()
        for child, parents in batch:
            cost = self.scores.total_costs[child][parents]
            cost = coverage.compute_cost(child, parents) if is_partial else cost
            self.costs[child][parents] = None if (child, parents) in inadmissible else cost
        for family in batch:
            self._rank_family(*family)
        return bool(batch)

    def set_exemptions(self, exempt: list[set[int]]) -> None:
        """Waive the misspecification penalty for exactly the parents in `exempt[child]`."""
        changed = [child for child, parents in enumerate(exempt) if parents != self._exempt[child]]
        self._exempt = exempt
        for child in changed:
            self.ranked[child] = sorted(
                ((self.costs[child][parents] or 0) + self.compute_penalty(child, parents), parents)
                for _, parents in self.ranked[child]
            )

    def is_separated(self, child: int, parents: set[int], node: int, adjacent: set[int]) -> bool:
        """Return whether `node` has no gain given some subset of `parents`.

        The subset must contain all parents `adjacent` to `node`, which could reopen a path.
        """
        separators = filter(parents.issuperset, self._separators[child].get(node, ()))
        return any(map((adjacent & parents).issubset, separators))

    def compute_penalty(self, child: int, parents: Parents) -> int:
        """Return the sum of a family's edge penalties and misspecification penalties."""
        penalty: int = sum(map(self._penalty_units[child].__getitem__, parents))
        if count := len(parents) - len(self._exempt[child].intersection(parents)):
            penalty += count * self.scores.compute_misspecification_penalty(child, parents)
        return penalty

    def _rank_family(self, child: int, parents: Parents) -> None:
        costs, required = self.costs[child], self.problem.required_parents[child]
        cost = costs[parents]
        if cost is None or (required and not set(required).issubset(parents)):
            return
        has_inactive_parent = False
        for index, parent in enumerate(parents):
            reduced_cost = costs.get(others := parents[:index] + parents[index + 1 :])
            if reduced_cost is not None and reduced_cost <= cost and parent not in required:
                if not self._record_separators:
                    return
                self._separators[child].setdefault(parent, []).append(others)
                has_inactive_parent = True
        if not has_inactive_parent:
            insort(self.ranked[child], (cost + self.compute_penalty(child, parents), parents))
