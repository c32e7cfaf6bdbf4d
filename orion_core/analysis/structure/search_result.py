"""The immutable output of a graph search, with sites and variables identified by index."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from orion_core.analysis.problem import Family, Pair, Parents


class EdgeScore(NamedTuple):
    """The evidence for one edge, in bits."""

    gain: float
    orientation_score: float  # the extra cost of the best graph with this edge reversed
    is_comparable: bool = True  # whether both directions were scored with the same kind of model
    removals: Mapping[int, float] = frozendict()  # the evidence at each site that lacks the edge


@dataclass(frozen=True)
class SearchResult:
    """A scored acyclic graph. `weak_edges` holds significant pairs that are not part of it."""

    variable_count: int
    scores: frozendict[Pair, EdgeScore]
    weak_edges: Mapping[Pair, float] = frozendict()

    @cached_property
    def edges(self) -> tuple[Pair, ...]:
        return tuple(sorted(self.scores))

    @cached_property
    def parents(self) -> tuple[Parents, ...]:
        parents: list[Parents] = [()] * self.variable_count
        for cause, effect in self.edges:
            parents[effect] += (cause,)
        return tuple(parents)

    def get_test_family(self, cause: int, effect: int) -> Family:
        """Return the family that tests `cause` given the other parents of `effect`."""
        return effect, (*(parent for parent in self.parents[effect] if parent != cause), cause)

    def with_removals(self, removals: Mapping[Pair, Mapping[int, float]]) -> Self:
        """Return a copy in which the given edges have these `removals`."""
        updated = {
            edge: self.scores[edge]._replace(removals=frozendict(sites))
            for edge, sites in removals.items()
        }
        return replace(self, scores=self.scores | updated)

    def revise_edges(self, dropped: Collection[Pair] = (), flipped: Collection[Pair] = ()) -> Self:
        """Return a copy without the `dropped` pairs in either direction, and `flipped` reversed."""
        scores = {}
        for edge, score in self.scores.items():
            if edge in flipped:
                scores[edge[::-1]] = score._replace(orientation_score=-score.orientation_score)
            elif edge not in dropped and edge[::-1] not in dropped:
                scores[edge] = score
        return replace(self, scores=frozendict(scores))
