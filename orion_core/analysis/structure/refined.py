"""The default search: optimise the order over scored families, score its neighbours, and repeat."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, starmap

import numpy as np

from orion_core.analysis.families import Search
from orion_core.analysis.problem import Family, Parents, SearchProblem
from orion_core.analysis.structure import neighbours, order_search
from orion_core.analysis.structure.coverage import IndependenceTester
from orion_core.analysis.structure.family_table import FamilyTable
from orion_core.analysis.structure.search_result import EdgeScore, SearchResult
from orion_core.base.graphs import build_adjacency, compute_reachability, sort_topologically
from orion_core.messages.limits import MAX_SAMPLE_ROWS
from orion_core.messages.score import UNITS_PER_BIT

# Graphs within this many edge penalties of the best one are explored too.
EXPLORATION_MARGIN = 4
# Exploration takes up to one round trip per variable, within these bounds. More rarely helps.
MIN_ROUND_LIMIT, MAX_ROUND_LIMIT = 9, 24
# A graph with at most this mean parent count is sparse. There, a family is not expanded once it
# outgrows the selected one by more than MAX_EXTRA_PARENTS, as it would become a Markov blanket,
# which is expensive to fit. Dense graphs need such families, and also the separated candidates.
MAX_SPARSE_PARENTS, MAX_EXTRA_PARENTS = 2, 1
# On a sampled table, an event below this entropy in bits is fitted on binned continuous parents.
MAX_RARE_EVENT_ENTROPY = 0.1


class RefinedSearch:
    """Finds the graph of least penalised cost.

    `run_tests` detects the proxies of partly measured parents. Given `families` instead, as in a
    resample, it scores only those and their subsets.
    """

    def __init__(
        self,
        problem: SearchProblem,
        run_tests: IndependenceTester | None = None,
        families: Sequence[Family] | None = None,
    ) -> None:
        self.problem, self._given_families = problem, families
        self.table = FamilyTable(problem, families is None, run_tests)
        self._parents: list[Parents] = problem.required_parents
        self.visited_families: list[Family] = []
        self._order = np.array(sort_topologically(self._parents))
        self._reversal_costs = np.zeros(problem.constraints.allowed.shape, dtype=np.int64)
        self._rng = np.random.default_rng(0)
        self._candidates: list[set[int]] = []
        self._expanded: set[Family] = set()

    def find_graph(self) -> Search[SearchResult]:
        if self._given_families is None:
            yield from self.table.add_families(neighbours.iter_initial_families(self.problem))
            self._candidates = neighbours.select_candidates(self.table)
        else:
            yield from self.table.add_families([*self._given_families, *enumerate(self._parents)])
        self._optimise_order()
        yield from self._explore_neighbours()
        yield from self._prune_triangles()
        scores = {
            (cause, effect): self._score_edge(cause, effect)
            for effect, causes in enumerate(self._parents)
            for cause in causes
        }
        return SearchResult(self.problem.variable_count, frozendict(scores))

    def _explore_neighbours(self) -> Search[None]:
        round_limit = min(max(MIN_ROUND_LIMIT, self.problem.variable_count - 1), MAX_ROUND_LIMIT)
        for _ in range(round_limit if self._given_families is None else 0):
            has_new = yield from self.table.add_families(self._list_neighbours())
            if not has_new and not (yield from self.table.add_families(self._iter_all_additions())):
                break
            self._optimise_order()
        yield from self._score_subsets()

    def _score_subsets(self) -> Search[None]:
        """Repeat until each selected family has been scored without each of its parents."""
        while True:
            subsets = starmap(neighbours.iter_subsets, enumerate(self._parents))
            if not (yield from self.table.add_families(chain(*subsets))):
                return
            self._optimise_order()

    def _prune_triangles(self) -> Search[None]:
        """Drop the edges that exist only because of the misspecification penalty.

        A nonlinear effect incurs that penalty for each cause, so reversing one edge and joining
        the causes can be cheaper. That extra edge disappears once the effect's edges are exempt.
        """
        parents, order, adjacency = self._parents, self._order, build_adjacency(self._parents)
        exempt = [{node for node in nodes if nodes & adjacency[node]} for nodes in adjacency]
        if not (any(exempt) and self.table.has_nonlinear_fits):
            return
        self.table.set_exemptions(exempt)
        self._optimise_order()
        if self._parents != parents:
            yield from self._explore_neighbours()
        while (retained := self._retain_exemptions(exempt, adjacency)) != exempt:
            self.table.set_exemptions(exempt := retained)
            self._parents, self._order = parents, order
            self._optimise_order()
            yield from self._score_subsets()

    def _retain_exemptions(self, exempt: list[set[int]], before: list[set[int]]) -> list[set[int]]:
        """Keep the exempt edges at the apex of each triangle of `before` that lost its base."""
        after = build_adjacency(self._parents)
        apexes = {
            apex
            for node, adjacent in enumerate(after)
            for separated in before[node] - adjacent
            for apex in adjacent & after[separated]
        }
        return [nodes if node in apexes else nodes & apexes for node, nodes in enumerate(exempt)]

    def _optimise_order(self) -> None:
        ranked = self.table.ranked
        packed = order_search.PackedFamilies.from_ranked(ranked)
        margin = int(EXPLORATION_MARGIN * UNITS_PER_BIT * np.median(self.table.edge_penalties))
        perturbations = order_search.draw_perturbations(self._parents, self._rng)
        best = order_search.find_best_order(packed, self._order, perturbations, margin)
        self._order, self._reversal_costs = best.order, best.reversal_costs
        self._parents = [parents for _, parents in packed.get_families(ranked, best.selected)]
        if self._given_families is None:
            self.visited_families = packed.get_families(ranked, np.flatnonzero(packed.is_visited))

    def _list_neighbours(self) -> list[Family]:
        table, adjacency = self.table, build_adjacency(self._parents)
        is_sparse = sum(map(len, self._parents)) <= MAX_SPARSE_PARENTS * len(self._parents)
        families = list(neighbours.iter_reversals(self.problem, self._parents))
        for child, parents in set(self.visited_families) - self._expanded:
            if is_sparse and len(parents) > len(self._parents[child]) + MAX_EXTRA_PARENTS:
                continue
            # A parent's neighbours may become relevant only once that parent is in the family.
            nodes = self._candidates[child].union(*(adjacency[node] for node in (child, *parents)))
            if is_sparse:
                is_separated = partial(table.is_separated, child, set(parents))
                nodes = {node for node in nodes if not is_separated(node, adjacency[node])}
            families += neighbours.iter_supersets(self.problem, child, parents, nodes)
            families += neighbours.iter_subsets(child, parents)
            self._expanded.add((child, parents))
        order = self._order.tolist()
        for rank, child in enumerate(order):
            predecessors = self._candidates[child].intersection(order[:rank])
            for subset in neighbours.iter_subsets(child, self._parents[child]):
                families += neighbours.iter_multi_parent_additions(table, *subset, predecessors)
        return families

    def _iter_all_additions(self) -> Iterator[Family]:
        """Yield every acyclic addition, because a pure effect modifier has no marginal gain."""
        for child, is_descendant in enumerate(compute_reachability(self._parents)):
            nodes = set(np.flatnonzero(~is_descendant).tolist())
            yield from neighbours.iter_supersets(self.problem, child, self._parents[child], nodes)

    def _score_edge(self, cause: int, effect: int) -> EdgeScore:
        """Score an edge of the selected graph, discounting the part due to imputed values."""
        problem, rows = self.problem, self.problem.row_counts
        overlap = problem.compute_overlap(cause, effect)
        gain = self.table.scores.compute_gain(effect, self._parents[effect], cause)
        # If no family uses the reversed edge, reversing it amounts to deleting it.
        gain = orientation_score = gain * problem.compute_mean_overlap(cause, effect)
        if (cost := int(self._reversal_costs[cause, effect])) < order_search.INFEASIBLE_COST // 2:
            orientation_score = float(overlap @ rows / rows.sum() * cost / UNITS_PER_BIT)
        is_binned = (
            rows.max() > MAX_SAMPLE_ROWS
            and not problem.is_binary[[cause, effect]].all()
            and any(map(self._is_rare_event, (cause, effect)))
        )
        # As an effect, a categorical variable has few terms per level and its rare levels merged.
        return EdgeScore(gain, orientation_score, not (problem.is_categorical[cause] or is_binned))

    def _is_rare_event(self, variable: int) -> bool:
        row_count = self.problem.row_counts @ self.problem.is_usable[:, variable]
        entropy = self.table.scores.total_costs[variable][()] / UNITS_PER_BIT / row_count
        return bool(self.problem.is_binary[variable] and entropy < MAX_RARE_EVENT_ENTROPY)
