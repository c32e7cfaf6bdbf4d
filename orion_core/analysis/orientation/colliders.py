"""Collider tests on the paths A – C – B of a graph, and the orientations that follow from them.

If C is a collider, A and B are independent until C is given. If it is a non-collider, the opposite
holds. Both are tested directly, because the v-structures of the best-scoring graph are unstable.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from orion_core.analysis.inference import compute_significance_threshold, compute_tolerance
from orion_core.analysis.problem import Family, Pair, Parents
from orion_core.analysis.thresholds import INDEPENDENCE_BITS, MIN_COLLIDER_BITS_PER_ROW
from orion_core.base.graphs import find_reachable, sort_topologically

# The evidence in bits of each independence test that some site could run.
type FamilyBits = Mapping[Family, float]


class Triple(NamedTuple):
    """A path of two edges. `last` follows `first` in the graph's order, and also has `given`."""

    first: int
    middle: int
    last: int
    given: Parents

    @property
    def test_without_middle(self) -> Family:
        return self.last, (*self.given, self.first)

    @property
    def test_with_middle(self) -> Family:
        return self.last, (*sorted((*self.given, self.middle)), self.first)

    @property
    def collider_edges(self) -> set[Pair]:
        return {(self.first, self.middle), (self.last, self.middle)}

    @property
    def edge_tests(self) -> list[Family]:
        return [(self.middle, (self.first,)), (self.middle, (self.last,))]


class ColliderResult(NamedTuple):
    """The triples whose tests are conclusive."""

    colliders: Sequence[Triple]  # A → C ← B in the graph, and confirmed
    chains: Sequence[Triple]  # A → C → B in the graph with no edge A → B, and confirmed
    latent_colliders: Mapping[Triple, float]  # A – C → B in the graph, but C tests as a collider
    offsetting: Sequence[Triple]  # the graph has A → B, but A and B are independent without C


class ColliderTests:
    """The independence tests for all triples of a graph, listed in `families`."""

    def __init__(self, parents: Sequence[Parents], row_count: int) -> None:
        self._parents, self._min_collider_bits = parents, MIN_COLLIDER_BITS_PER_ROW * row_count
        self._v_structures = list(self._iter_v_structures())
        self._non_colliders = list(self._iter_non_colliders())
        triples = self._v_structures + self._non_colliders
        self._threshold = compute_significance_threshold(1 + len(triples))
        self.families = [
            family
            for triple in triples
            for family in (triple.test_without_middle, triple.test_with_middle, *triple.edge_tests)
        ]

    def classify_triples(self, evidence: FamilyBits) -> ColliderResult:
        chains, latent_colliders, offsetting = [], {}, []
        for triple in self._non_colliders:
            without_middle, with_middle = triple.test_without_middle, triple.test_with_middle
            if self._is_collider(triple, evidence):
                latent_colliders[triple] = evidence[with_middle]
            if triple.first in self._parents[triple.last]:
                if evidence.get(without_middle, math.inf) < INDEPENDENCE_BITS:
                    offsetting.append(triple)
            elif self._is_contrast(evidence.get(with_middle), evidence.get(without_middle)):
                chains.append(triple)
        colliders = [triple for triple in self._v_structures if self._is_collider(triple, evidence)]
        return ColliderResult(colliders, chains, latent_colliders, offsetting)

    def _is_collider(self, triple: Triple, evidence: FamilyBits) -> bool:
        without_middle, with_middle = triple.test_without_middle, triple.test_with_middle
        return (
            self._is_contrast(evidence.get(without_middle), evidence.get(with_middle))
            and evidence[with_middle] > self._threshold + self._min_collider_bits
            # An edge without marginal dependence may itself be induced by conditioning.
            and all(evidence.get(family, 0) > self._threshold for family in triple.edge_tests)
        )

    def _is_contrast(self, low: float | None, high: float | None) -> bool:
        """Return whether `low` is consistent with independence and `high` clearly exceeds it."""
        if low is None or high is None:
            return False
        return low < INDEPENDENCE_BITS + compute_tolerance(high) and high > low + self._threshold

    def _iter_v_structures(self) -> Iterator[Triple]:
        ranks = {variable: rank for rank, variable in enumerate(sort_topologically(self._parents))}
        for middle, parents in enumerate(self._parents):
            for first, last in combinations(sorted(parents, key=ranks.__getitem__), 2):
                if first not in self._parents[last]:
                    yield Triple(first, middle, last, self._parents[last])

    def _iter_non_colliders(self) -> Iterator[Triple]:
        for last, parents in enumerate(self._parents):
            for middle in parents:
                siblings = (first for first in parents if middle in self._parents[first])
                for first in (*self._parents[middle], *siblings):
                    given = tuple(parent for parent in parents if parent not in (first, middle))
                    yield Triple(first, middle, last, given)


def apply_meek_rules(
    oriented: set[Pair], candidates: Collection[Pair], chains: Sequence[Triple]
) -> set[Pair]:
    """Return the `candidates` that the `oriented` edges orient by Meek's (1995) rules 1 and 2.

    An orientation propagates through a confirmed chain, and no edge may close a directed cycle.
    """
    closure: set[Pair] = set()
    children: dict[int, list[int]] = defaultdict(list)
    frontier = oriented
    while frontier:
        closure |= frontier
        for cause, effect in frontier:
            children[cause].append(effect)
        propagated = {(chain.middle, chain.last) for chain in chains if chain[:2] in closure}
        frontier = {
            edge
            for edge in set(candidates) - closure
            if edge in propagated or edge[1] in find_reachable([edge[0]], children.__getitem__)
        }
    return closure - oriented
