"""Layer assignment and crossing reduction for a DAG, after Sugiyama, Tagawa and Toda (1981)."""

import random
from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from statistics import fmean

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array

Adjacency = Mapping[int, list[int]]
Layers = list[list[int]]

_SWEEPS_PER_START = 8
# A small graph gets more random restarts, because each of its crossings is conspicuous.
_MAX_STARTS, _MAX_NODES_OVER_STARTS = 8, 600


@dataclass(frozen=True)
class LayeredGraph:
    """A connected component. Nodes are integers, and those without a name are dummy nodes."""

    names: dict[int, str]
    layers: Layers
    parents: Adjacency
    children: Adjacency


def build_layers(names: Sequence[str], edges: Sequence[tuple[str, str]]) -> LayeredGraph:
    """Layer the component of `names`. An edge gets a dummy node in each layer that it crosses."""
    indices = {name: index for index, name in enumerate(names)}
    pairs = [(indices[cause], indices[effect]) for cause, effect in edges if cause in indices]
    ranks = _assign_ranks(len(names), pairs)
    layers: Layers = [[] for _ in range(max(ranks) + 1)]
    for node, rank in enumerate(ranks):
        layers[rank].append(node)
    parents, children = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    dummy_nodes = count(len(names))
    for cause, effect in pairs:
        path = [cause]
        for layer in layers[ranks[cause] + 1 : ranks[effect]]:
            path.append(next(dummy_nodes))
            layer.append(path[-1])
        for source, target in pairwise([*path, effect]):
            children[source].append(target)
            parents[target].append(source)
    layers = _reduce_crossings(layers, parents, children)
    return LayeredGraph(dict(enumerate(names)), layers, parents, children)


def _assign_ranks(node_count: int, pairs: Sequence[tuple[int, int]]) -> list[int]:
    """Minimise the sum of the edges' rank differences, each at least 1 (Gansner et al., 1993).

    The constraint matrix is totally unimodular, so the simplex solution is integral.
    """
    rows, signs = np.repeat(np.arange(len(pairs)), 2), np.tile([-1.0, 1.0], len(pairs))
    lengths = coo_array((signs, (rows, np.ravel(pairs))), shape=(len(pairs), node_count))
    ranks = linprog(lengths.sum(axis=0), -lengths, -np.ones(len(pairs)), method="highs-ds").x
    return [round(rank) for rank in ranks - ranks.min()]


def _reduce_crossings(layers: Layers, parents: Adjacency, children: Adjacency) -> Layers:
    """Return the best order from alternating barycentre sweeps and adjacent swaps."""
    position = {node: index for layer in layers for index, node in enumerate(layer)}

    def count_crossings(left: int, right: int) -> int:
        sides = (parents, children)
        return sum(position[a] > position[b] for s in sides for a in s[left] for b in s[right])

    def swap_adjacent(layer: list[int], swap_ties: bool) -> int:
        """Return the number of crossings removed. `swap_ties` lets the search leave a plateau."""
        removed_count = 0
        for index in range(len(layer) - 1):
            left, right = layer[index : index + 2]
            current, swapped = count_crossings(left, right), count_crossings(right, left)
            if swapped < current or (swap_ties and swapped == current > 0):
                layer[index : index + 2] = right, left
                position[right], position[left] = index, index + 1
                removed_count += current - swapped
        return removed_count

    candidates, rng = [], random.Random(0)
    start_count = min(_MAX_STARTS, 1 + _MAX_NODES_OVER_STARTS // len(position))
    for sweep in range(_SWEEPS_PER_START * start_count):
        if sweep and sweep % _SWEEPS_PER_START == 0:
            for layer in layers:
                rng.shuffle(layer)
                position.update(zip(layer, count()))
        fixed, free_layers = (children, layers[-2::-1]) if sweep % 2 else (parents, layers[1:])
        for layer in free_layers:
            # A node without a neighbour in the fixed layer keeps its position.
            movable = [node for node in layer if fixed[node]]
            ordered = iter(sorted(movable, key=lambda v: fmean([position[w] for w in fixed[v]])))
            layer[:] = [next(ordered) if fixed[node] else node for node in layer]
            position.update(zip(layer, count()))
        while sum(swap_adjacent(layer, swap_ties=sweep % 4 > 1) for layer in layers):
            pass
        crossing_count = sum(_count_inversions(layer, children, position) for layer in layers)
        candidates.append((crossing_count, [list(layer) for layer in layers]))
        if not crossing_count:
            break
    return min(candidates)[1]


def _count_inversions(layer: list[int], children: Adjacency, position: Mapping[int, int]) -> int:
    """Return the number of edge crossings between `layer` and the next layer."""
    targets: list[int] = []
    inversion_count = 0
    for node in layer:
        for target in sorted(position[child] for child in children[node]):
            index = bisect(targets, target)
            inversion_count += len(targets) - index
            targets.insert(index, target)
    return inversion_count
