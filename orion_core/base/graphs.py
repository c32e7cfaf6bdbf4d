"""Graph algorithms on parent lists, where `parents[i]` holds the parent indices of node `i`."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from graphlib import TopologicalSorter

import numpy as np

from orion_core.base.arrays import Bools


def sort_topologically(parents: Sequence[Iterable[int]]) -> list[int]:
    """Return the nodes with parents before children. Raises graphlib.CycleError for a cycle."""
    return list(TopologicalSorter(dict(enumerate(parents))).static_order())


def build_adjacency(parents: Sequence[Iterable[int]]) -> list[set[int]]:
    """Return the set of parents and children of each node."""
    adjacency = list(map(set, parents))
    for child, parent_indices in enumerate(parents):
        for parent in parent_indices:
            adjacency[parent].add(child)
    return adjacency


def find_reachable[Node: Hashable](
    start: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]
) -> set[Node]:
    """Return the nodes in `start` and all nodes that are reachable from them."""
    visited = set(start)
    stack = list(visited)
    while stack:
        unvisited = set(neighbours(stack.pop())) - visited
        visited |= unvisited
        stack += unvisited
    return visited


def compute_reachability(parents: Sequence[Iterable[int]]) -> Bools:
    """Return a matrix whose [a, b] is true if a is b or its ancestor, so b → a closes a cycle."""
    ancestors = np.zeros((len(parents), len(parents)), dtype=bool)
    for child, row in enumerate(ancestors):
        row[list(find_reachable([child], parents.__getitem__))] = True
    return ancestors.T
