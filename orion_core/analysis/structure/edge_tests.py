"""The revision of the best-scoring graph by conditional independence tests on all sites' rows.

A score penalises each site's coefficients, so it misses an edge that is weak at every site. The
signed test finds it if the sites agree in sign, and the unsigned test if they do not.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from orion_core.analysis.inference import ChiSquareTest, PooledTest, compute_pair_threshold
from orion_core.analysis.problem import Family, Pair, SearchProblem, toggle_parent
from orion_core.analysis.structure.scores import (
    PooledScores,
    compute_edge_penalties,
    compute_structure_prior,
)
from orion_core.analysis.structure.search_result import EdgeScore, SearchResult
from orion_core.analysis.thresholds import (
    CONFIRMATION_PENALTY_RATIO,
    FIRST_EDGE_BITS,
    INDEPENDENCE_BITS,
    MIN_REVERSE_EVIDENCE_FRACTION,
    WEAK_EDGE_BITS,
)
from orion_core.base.arrays import Floats
from orion_core.base.graphs import build_adjacency, compute_reachability, find_reachable
from orion_core.messages.score import UNITS_PER_BIT

type Triangle = tuple[int, int, int]
type PooledTester = Callable[[Iterable[Family]], Mapping[Family, PooledTest]]

# Further rounds of tests rarely change the graph.
MAX_ROUNDS = 4


class EdgeReviser:
    """Adds and prunes edges of the `searched` graph, whose families are in `scores`."""

    def __init__(self, scores: PooledScores, searched: SearchResult) -> None:
        self._problem, self._searched = scores.problem, searched
        self._prior = compute_structure_prior(self._problem.variable_count)
        self._thresholds = compute_edge_thresholds(searched, {})
        self._misspecification = [
            scores.compute_misspecification_penalty(*family) / UNITS_PER_BIT
            for family in enumerate(searched.parents)
        ]
        min_gains = CONFIRMATION_PENALTY_RATIO * compute_edge_penalties(self._problem)
        # The tests' fixed terms miss interactions and effects on the scale, which scores detect.
        self._exempt = {
            edge
            for edge, score in searched.scores.items()
            if score.gain > min_gains[edge] or self._problem.constraints.required[edge]
        }

    def revise_graph(self, run_tests: PooledTester) -> SearchResult:
        """Take up to MAX_ROUNDS round trips. Each changes at most one parent of each variable."""
        graph = self._searched
        for _ in range(MAX_ROUNDS):
            addable = list_addable_edges(self._problem, graph)
            families = {edge: graph.get_test_family(*edge) for edge in (*graph.edges, *addable)}
            shields = self._list_shields(graph)
            tests = run_tests([*families.values(), *shields.values()])
            evidence = {e: self._weigh_test(e, tests[f]) for e, f in families.items() if f in tests}
            self._thresholds = compute_edge_thresholds(graph, evidence)
            tested, graph = graph, self._prune_edges(graph, evidence)
            for triangle, family in shields.items():
                if (test := tests.get(family)) and test.signed:
                    graph = self._reverse_shield(tested, graph, triangle, test)
            graph = self._add_edges(tested, graph, {e: evidence.get(e, 0) for e in addable})
            if graph.edges == tested.edges:
                break
        return graph

    def restore_edges(
        self,
        resampled: SearchResult,
        full: SearchResult,
        tests: Mapping[Family, PooledTest],
        resample: int,
    ) -> SearchResult:
        """Add the edges of the `full` graph that a resample lacks, and that its `tests` support.

        A test has no direction, so the resamples alternate between those that the knowledge allows.
        """
        scores = dict(resampled.scores)
        for edge in full.edges:
            test, reverse = tests.get(full.get_test_family(*edge)), edge[::-1]
            is_missing = edge not in scores and reverse not in scores
            if is_missing and test and self._is_addable(edge, test.evidence_bits):
                is_reversed = resample % 2 and self._problem.constraints.allowed[reverse]
                scores[reverse if is_reversed else edge] = EdgeScore(test.evidence_bits, 0.0)
        return replace(resampled, scores=frozendict(scores))

    def _weigh_test(self, edge: Pair, test: PooledTest) -> float:
        """Return the evidence. With rare events at small sites, the unsigned test has a heavy tail.

        It therefore counts only above the threshold for a first edge.
        """
        is_nonlinear = self._problem.is_continuous[edge[1]] and self._misspecification[edge[1]]
        if is_nonlinear and test.signed and test.unsigned:
            # The signed test omits the parents' products. The unsigned one has them and nests the
            # signed alternative, so any excess over its statistic comes from that lack of fit.
            statistic = min(test.signed.statistic, test.unsigned.statistic)
            test = replace(test, signed=ChiSquareTest(statistic, test.signed.dof))
        min_bits = compute_pair_threshold(self._problem.variable_count) + FIRST_EDGE_BITS
        is_signed_only = test.signed and test.evidence_bits < min_bits
        return (replace(test, unsigned=None) if is_signed_only else test).evidence_bits

    def _list_shields(self, graph: SearchResult) -> dict[Triangle, Family]:
        """Return each triangle A → B → C, A → C whose B is discrete, with a test of A – B given C.

        The score may prefer it to A → C → B, in which C has one large table at every site.
        """
        problem, parents = self._problem, graph.parents
        return {
            (first, middle, last): (middle, (*toggle_parent(given, last), first))
            for middle, last in graph.edges
            if not problem.is_continuous[middle] and problem.constraints.allowed[last, middle]
            for first in sorted(set(parents[middle]).intersection(parents[last]))
            if not problem.constraints.required[[first, middle], [middle, last]].any()
            for given in [toggle_parent(parents[middle], first)]
        }

    def _reverse_shield(
        self, tested: SearchResult, graph: SearchResult, triangle: Triangle, test: PooledTest
    ) -> SearchResult:
        """If C separates A from B, replace A → B → C by C → B, unless that closes a cycle."""
        first, middle, last = triangle
        if test.evidence_bits > INDEPENDENCE_BITS or any(
            graph.parents[end] != tested.parents[end] for end in (middle, last)
        ):
            return graph
        others = toggle_parent(graph.parents[last], middle)
        if middle in find_reachable(others, graph.parents.__getitem__):
            return graph
        revised = graph.revise_edges(dropped=[(first, middle), (middle, last)])
        score = EdgeScore(graph.scores[middle, last].gain, orientation_score=0.0)
        return replace(revised, scores=revised.scores | {(last, middle): score})

    def _is_addable(self, edge: Pair, bits: float) -> bool:
        penalty = self._misspecification[edge[1]]
        return bool(bits > self._thresholds[edge] and (not penalty or bits > self._prior + penalty))

    def _prune_edges(self, graph: SearchResult, evidence: Mapping[Pair, float]) -> SearchResult:
        """Drop each effect's weakest unsupported parent, and update the gains of added edges."""
        weakest, scores = dict[int, Pair](), dict(graph.scores)
        tested = (edge for edge in graph.edges if edge in evidence and edge not in self._exempt)
        for edge in sorted(tested, key=lambda edge: -evidence[edge]):
            if edge in self._searched.scores:
                is_supported = evidence[edge] > min(self._prior, self._thresholds[edge])
            else:
                scores[edge] = EdgeScore(evidence[edge], orientation_score=0.0)
                is_supported = self._is_addable(edge, evidence[edge])
            if not is_supported:
                weakest[edge[1]] = edge
        return replace(graph, scores=frozendict(scores)).revise_edges(dropped=weakest.values())

    def _add_edges(
        self, tested: SearchResult, graph: SearchResult, evidence: Mapping[Pair, float]
    ) -> SearchResult:
        """Add edges to `graph` where it still has the parents of the `tested` graph."""
        # If the order is wrong, one direction's test conditions on a collider. So an edge that
        # could point either way needs part of its evidence in the reverse direction too.
        min_evidence = {
            edge: min(bits, evidence.get(edge[::-1], bits) / MIN_REVERSE_EVIDENCE_FRACTION)
            for edge, bits in evidence.items()
        }
        significant = (edge for edge, bits in min_evidence.items() if bits > self._thresholds[edge])
        weak_edges: dict[Pair, float] = {}
        for edge in sorted(significant, key=lambda edge: -evidence[edge]):
            (cause, effect), reverse = edge, edge[::-1]
            if reverse in weak_edges or reverse in graph.scores:
                continue
            if (
                self._is_addable(edge, min_evidence[edge])
                and graph.parents[effect] == tested.parents[effect]
                and effect not in find_reachable([cause], graph.parents.__getitem__)
            ):
                score = EdgeScore(gain=evidence[edge], orientation_score=0.0)
                graph = replace(graph, scores=graph.scores | {edge: score})
            else:
                weak_edges[edge] = min_evidence[edge]
        return replace(graph, weak_edges=frozendict(weak_edges))


def compute_edge_thresholds(graph: SearchResult, evidence: Mapping[Pair, float]) -> Floats:
    """Return the bits that each [cause, effect] needs, given the `evidence` for the graph's edges.

    Without weak edges, they control the chance of any false edge. Each weak edge makes further ones
    more likely, most of all at variables that have many edges. Strong edges lower no threshold.
    """
    prior = compute_structure_prior(graph.variable_count)
    bonferroni = compute_pair_threshold(graph.variable_count)
    weak_count = sum(prior < evidence.get(edge, 0) < 2 * bonferroni for edge in graph.edges)
    threshold = bonferroni + FIRST_EDGE_BITS - WEAK_EDGE_BITS * math.log2(1 + weak_count)
    # Weights with a mean of 1 leave the expected number of false edges unchanged.
    degrees = np.array([len(adjacent) for adjacent in build_adjacency(graph.parents)])
    weights = 1 + np.add.outer(degrees, degrees)
    return np.asarray(max(prior, threshold) - np.log2(weights / weights.mean()))


def list_addable_edges(problem: SearchProblem, graph: SearchResult) -> list[Pair]:
    """Return the edges that respect the constraints, acyclicity and the parent limit, by effect."""
    is_addable = problem.constraints.allowed & ~compute_reachability(graph.parents).T
    for child, parents in enumerate(graph.parents):
        is_addable[parents, child] = False
        is_addable[:, child] &= len(parents) < problem.max_parents
    return [(cause, effect) for effect, cause in np.argwhere(is_addable.T).tolist()]
