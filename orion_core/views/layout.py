"""Coordinate assignment for a layered DAG's nodes and edges, in points from the top left."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from statistics import fmean

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from orion_core.views.layers import LayeredGraph, Layers, build_layers

Points = NDArray[np.float64]

BOX_HEIGHT = 20.0
_NODE_SPACING, _EDGE_SPACING, _LAYER_SPACING, _COMPONENT_SPACING = 10.0, 7.0, 34.0, 16.0
_SWEEP_COUNT = 40
_PAGE_SIZE = np.array([480.0, 560.0])  # the area for a figure on a journal page


@dataclass(frozen=True)
class GraphLayout:
    size: Points
    centres: dict[str, Points]
    curves: dict[tuple[str, str], Points]  # a start point, then three per cubic Bézier segment


def compute_layout(widths: Mapping[str, float], edges: Sequence[tuple[str, str]]) -> GraphLayout:
    """Lay out causes above their effects, or to their left if that fits a page better."""
    graph: nx.DiGraph[str] = nx.DiGraph(edges)
    groups = sorted(map(sorted, nx.weakly_connected_components(graph)), key=len, reverse=True)
    components = [build_layers(names, edges) for names in groups]
    sizes = {name: np.array([width, BOX_HEIGHT]) for name, width in widths.items()}
    isolated = [GraphLayout(sizes[n], {n: sizes[n] / 2}, {}) for n in sizes if n not in graph]
    layouts = [
        _pack_layouts([_Placement(c, sizes, flow_axis).to_layout() for c in components] + isolated)
        for flow_axis in (1, 0)
    ]
    return min(layouts, key=lambda layout: max(*layout.size / _PAGE_SIZE, 1.0))


class _Placement:
    """The coordinates of one component, as (across, along) the direction of its edges."""

    def __init__(self, graph: LayeredGraph, sizes: Mapping[str, Points], flow_axis: int) -> None:
        self.names, self.parents, self.children = graph.names, graph.parents, graph.children
        self.axes = [1 - flow_axis, flow_axis]
        self.sizes = {node: np.zeros(2) for layer in graph.layers for node in layer}
        self.sizes |= {node: sizes[name][self.axes] for node, name in self.names.items()}
        self.centres: dict[int, Points] = {}
        self.depths: dict[int, float] = {}  # the extent of each node's layer along the edges
        across, start = self._align_nodes(graph.layers), 0.0
        for layer in graph.layers:
            depth = max(self.sizes[node][1] for node in layer)
            for node in layer:
                self.centres[node] = np.array([across[node], start + depth / 2])
                self.depths[node] = depth
            # Edges with a large lateral offset need more layer spacing to stay distinguishable.
            offsets = [abs(across[v] - across[w]) for v in layer for w in self.children[v]]
            start += depth + max(_LAYER_SPACING, max(offsets, default=0) / 4)

    def _align_nodes(self, layers: Layers) -> dict[int, float]:
        """Move each node towards the mean of its neighbours, preserving order and spacing.

        After subtracting the minimum offsets, the nearest positions are an isotonic regression.
        """
        across: dict[int, float] = {}
        min_offsets = [np.cumsum([0.0, *starmap(self._get_spacing, pairwise(n))]) for n in layers]
        for layer, offsets in zip(layers, min_offsets, strict=True):
            across.update(zip(layer, offsets - offsets[-1] / 2, strict=True))
        for _ in range(_SWEEP_COUNT):
            for layer, offsets in zip(layers, min_offsets, strict=True):
                adjacent = [[across[w] for w in self.parents[v] + self.children[v]] for v in layer]
                targets = np.array([fmean(positions) for positions in adjacent]) - offsets
                fitted = isotonic_regression(targets, weights=list(map(len, adjacent))).x
                across.update(zip(layer, fitted + offsets, strict=True))
        return across

    def _get_spacing(self, left: int, right: int) -> float:
        """Return the minimum distance between the centres of two adjacent nodes of a layer."""
        margin = _NODE_SPACING if left in self.names and right in self.names else _EDGE_SPACING
        return float(self.sizes[left][0] + self.sizes[right][0]) / 2 + margin

    def to_layout(self) -> GraphLayout:
        low = np.min([centre - self.sizes[v] / 2 for v, centre in self.centres.items()], axis=0)
        high = np.max([centre + self.sizes[v] / 2 for v, centre in self.centres.items()], axis=0)
        centres = {name: (self.centres[node] - low)[self.axes] for node, name in self.names.items()}
        curves = {
            (self.names[p[0]], self.names[p[-1]]): (self._route_edge(p) - low)[:, self.axes]
            for p in self._iterate_paths()
        }
        return GraphLayout((high - low)[self.axes], centres, curves)

    def _iterate_paths(self) -> Iterator[list[int]]:
        """Yield the nodes of each edge: its cause, its dummy nodes and its effect."""
        for cause in self.names:
            for node in self.children[cause]:
                path = [cause, node]
                while path[-1] not in self.names:
                    path += self.children[path[-1]]
                yield path

    def _route_edge(self, path: Sequence[int]) -> Points:
        """Return Bézier control points that run straight through layers and curve between them."""
        waypoints = [self._compute_port(path[0], path[1], self.children[path[0]], side=1)]
        waypoints += [self.centres[node] for node in path[1:-1]]
        waypoints += [self._compute_port(path[-1], path[-2], self.parents[path[-1]], side=-1)]
        points = [waypoints[0]]
        for (a, start), (b, end) in pairwise(zip(path, waypoints, strict=True)):
            exit_depth = self.centres[a][1] + self.depths[a] / 2
            entry_depth = self.centres[b][1] - self.depths[b] / 2 - (5 if b in self.names else 0)
            middle = (exit_depth + entry_depth) / 2
            exit_point, entry = np.array([start[0], exit_depth]), np.array([end[0], entry_depth])
            points += [start, exit_point, exit_point]
            points += [np.array([start[0], middle]), np.array([end[0], middle]), entry]
            points += [entry, (entry + end) / 2, end]
        return np.array(points)

    def _compute_port(self, node: int, neighbour: int, neighbours: list[int], side: int) -> Points:
        """Return where the edge to `neighbour` attaches. Ports follow the order of `neighbours`."""
        order = sorted(neighbours, key=lambda v: self.centres[v][0])
        length, depth = self.sizes[node]
        step = min(9.0, (length - 4) / len(order))
        offset = step * (order.index(neighbour) - (len(order) - 1) / 2)
        return np.add(self.centres[node], [offset, side * depth / 2])


def _pack_layouts(layouts: Sequence[GraphLayout]) -> GraphLayout:
    """Arrange `layouts` from left to right, starting a new row at the page width."""
    max_width = max([_PAGE_SIZE[0] * 0.8, *(layout.size[0] for layout in layouts)])
    centres, curves = dict[str, Points](), dict[tuple[str, str], Points]()
    corner, size = np.zeros(2), np.ones(2)
    for layout in layouts:
        if corner[0] + layout.size[0] > max_width:
            corner = np.array([0.0, size[1] + _COMPONENT_SPACING])
        centres |= {name: centre + corner for name, centre in layout.centres.items()}
        curves |= {edge: curve + corner for edge, curve in layout.curves.items()}
        size = np.maximum(size, corner + layout.size)
        corner = corner + np.array([layout.size[0] + _COMPONENT_SPACING, 0.0])
    return GraphLayout(size, centres, curves)
