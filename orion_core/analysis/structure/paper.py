"""The greedy search of Mian, Kamp and Vreeken (2023), which changes one edge per round trip."""

import math
from functools import cache

import numpy as np

from orion_core.analysis.families import Search
from orion_core.analysis.problem import Pair, SearchProblem, toggle_parent
from orion_core.analysis.structure.search_result import EdgeScore, SearchResult
from orion_core.base.arrays import Floats
from orion_core.base.graphs import compute_reachability
from orion_core.messages import code_lengths

_compute_parent_set_bits = cache(code_lengths.compute_parent_set_bits)


class PaperSearch:
    """Alternates forward and backward phases until no edge change is significant.

    `_bits` describes each effect with the edge [cause, effect] toggled. Its diagonal describes the
    current families.
    """

    def __init__(self, problem: SearchProblem) -> None:
        self._problem, size = problem, problem.variable_count
        self._parents = list(problem.required_parents)
        self._has_edge = problem.constraints.required.copy()
        self._bits = np.full((size, size), np.inf)

    def find_graph(self) -> Search[SearchResult]:
        yield from self._update_children(list(range(len(self._parents))))
        while True:
            while edge := self._find_best_addition():
                yield from self._toggle_edge(*edge)
            if not self._find_best_removal():
                return self._build_result()
            while edge := self._find_best_removal():
                yield from self._toggle_edge(*edge)

    def _compute_toggle_gains(self) -> Floats:
        """Return the decrease in total bits from toggling each edge [cause, effect]."""
        gains: Floats = np.diagonal(self._bits) - self._bits
        return gains.round(6)

    def _find_best_addition(self) -> Pair | None:
        closes_cycle = compute_reachability(self._parents).T
        delta = np.where(self._has_edge | closes_cycle, 0, self._compute_toggle_gains().clip(0))
        return _select_significant_edge(delta - delta.T)  # ψ in the paper

    def _find_best_removal(self) -> Pair | None:
        is_removable = self._has_edge & ~self._problem.constraints.required
        return _select_significant_edge(np.where(is_removable, self._compute_toggle_gains(), 0))

    def _toggle_edge(self, cause: int, effect: int) -> Search[None]:
        self._parents[effect] = toggle_parent(self._parents[effect], cause)
        self._has_edge[cause, effect] ^= True
        yield from self._update_children([effect])

    def _update_children(self, children: list[int]) -> Search[None]:
        families = {(child, child): (child, self._parents[child]) for child in children}
        for child in children:
            is_full = len(self._parents[child]) >= self._problem.max_parents
            can_toggle = self._has_edge if is_full else self._problem.constraints.allowed
            for cause in np.flatnonzero(can_toggle[:, child]).tolist():
                families[cause, child] = child, toggle_parent(self._parents[child], cause)
        costs, target_counts = (yield list(families.values()))[:, :2].T
        # Totals hide which sites have a target, so each is identified among all variables.
        size = len(self._parents)
        bits = costs + target_counts * math.log2(size)
        self._bits[:, children] = np.inf
        for (pair, (_, parents)), family_bits in zip(families.items(), bits, strict=True):
            self._bits[pair] = family_bits + _compute_parent_set_bits(size, len(parents))

    def _build_result(self) -> SearchResult:
        toggle_gains, scores = self._compute_toggle_gains(), {}
        for child, parents in enumerate(self._parents):
            for parent in parents:
                gain = -float(toggle_gains[parent, child])
                scores[parent, child] = EdgeScore(
                    gain, gain - max(0.0, toggle_gains[child, parent])
                )
        return SearchResult(len(self._parents), frozendict(scores))


def _select_significant_edge(gains: Floats) -> Pair | None:
    """Return the edge with the largest gain if that is significant. Ties go to the lowest index."""
    cause, effect = divmod(int(gains.argmax()), len(gains))
    return (cause, effect) if gains[cause, effect] > code_lengths.SIGNIFICANCE_BITS else None
