"""The search for an outcome's causes among its neighbours in the global graph.

Marginal likelihood alone would also select the outcome's effects, because they predict it well. An
invariance test would remove only the effects whose own mechanism differs between sites.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log2
from typing import NamedTuple

from orion_core.analysis import thresholds
from orion_core.analysis.tasks.causes.fits import Causes, OutcomeFitter
from orion_core.analysis.tasks.discover import GlobalGraph
from orion_core.base.graphs import find_reachable


class OutcomeNeighbourhood:
    """The global graph around `outcome`. Attributes refer to edges by their other end."""

    def __init__(self, graph: GlobalGraph, outcome: str) -> None:
        self._all_edges, self._outcome = graph.edges, outcome
        self.parents, self.children = self._get_parents(outcome), self._get_children(outcome)
        self.edges = {
            name: edge for edge in graph.edges for name in self._get_ends((edge.cause, edge.effect))
        }
        self.weak = self._get_ends(*((edge.cause, edge.effect) for edge in graph.weak_edges))
        self.confounded = self._get_ends(*(pair.variables for pair in graph.confounded))
        self.descendants = frozenset(find_reachable(self.children, self._get_children))
        # The possible descendants, which also follow unoriented edges backwards.
        self.downstream = frozenset(find_reachable(self.children, self._get_possible_children))

    def _get_parents(self, name: str) -> Causes:
        return frozenset(edge.cause for edge in self._all_edges if edge.effect == name)

    def _get_children(self, name: str) -> Causes:
        return frozenset(edge.effect for edge in self._all_edges if edge.cause == name)

    def _get_possible_children(self, name: str) -> Causes:
        unoriented = (e.cause for e in self._all_edges if e.effect == name and not e.decided)
        return self._get_children(name).union(unoriented) - self.parents - {self._outcome}

    def _get_ends(self, *pairs: Sequence[str]) -> Causes:
        """Return the other end of each of `pairs` that contains the outcome."""
        incident = (pair for pair in pairs if self._outcome in pair)
        return frozenset[str]().union(*incident) - {self._outcome}


class ScoredSet(NamedTuple):
    """`gain_bits` is the log marginal likelihood above that of the empty set."""

    causes: Causes
    gain_bits: float
    log_posterior: float  # in bits, up to a constant


@dataclass(frozen=True)
class _SetSearch:
    """Hill climbing over sets of causes."""

    fitter: OutcomeFitter
    is_log_scale: bool
    prior_bits: float

    def optimise_set(self, start: Causes, free: Causes) -> list[ScoredSet]:
        """Toggle one of `free` at a time until no set improves. Return all sets, best first."""
        visited, best = [start], start
        while True:
            visited = list(dict.fromkeys([*visited, *(best ^ {name} for name in sorted(free))]))
            ranked = self._rank_sets(
                [s for s in visited if len(s) <= self.fitter.study.max_parents]
            )
            if ranked[0].causes == best:
                return ranked
            best = ranked[0].causes

    def _rank_sets(self, sets: Sequence[Causes]) -> list[ScoredSet]:
        null_fit, *fits = self.fitter.fetch_fits([frozenset(), *sets], self.is_log_scale)
        scored = []
        for causes, fit in zip(sets, fits, strict=True):
            gain = round(fit.likelihood_bits - null_fit.likelihood_bits, 2)
            scale_count = self.fitter.count_length_scales(causes)
            penalty = len(causes) * (self.prior_bits + thresholds.CAUSE_TOLERANCE * gain)
            log_posterior = gain - thresholds.LENGTH_SCALE_BITS * scale_count - penalty
            scored.append(ScoredSet(causes, gain, log_posterior))
        return sorted(scored, key=lambda entry: (-entry.log_posterior, sorted(entry.causes)))


def rank_cause_sets(
    fitter: OutcomeFitter,
    graph: OutcomeNeighbourhood,
    allowed: Causes,
    required: Causes,
    is_log_scale: bool,
) -> list[ScoredSet]:
    """Return the evaluated sets, best first. They contain only parents and ends of weak edges."""
    search = _SetSearch(fitter, is_log_scale, thresholds.CAUSE_BITS + log2(max(len(allowed), 1)))
    if fitter.is_censored or not fitter.observed_counts:  # no Gaussian process can be fitted
        return search.optimise_set(graph.parents, frozenset())
    candidates = graph.parents | (graph.weak & allowed - graph.downstream)
    free = candidates - required - _find_strong_parents(fitter, graph)
    return search.optimise_set(graph.parents, free)


def _find_strong_parents(fitter: OutcomeFitter, graph: OutcomeNeighbourhood) -> Causes:
    """Return the parents that need no test. The weakest is always tested, as a control.

    Fits on less than half the rows cannot overrule the graph search, so then none is tested.
    """
    row_count = sum(fitter.observed_counts.values())
    if 2 * sum(fitter.fitted_counts.values()) < row_count:
        return graph.parents
    gains = sorted((graph.edges[name].gain_bits, name) for name in graph.parents)
    cutoff = max(thresholds.STRONG_CAUSE_BITS, thresholds.STRONG_CAUSE_BITS_PER_ROW * row_count)
    return frozenset(name for gain, name in gains[1:] if gain >= cutoff)
