"""Cases sampled from published Bayesian networks, in the file formats that pgmpy ships.

A categorical network is a gzipped BIF file, and a linear Gaussian network is a JSON file.
"""

import gzip
import json
import re
from dataclasses import dataclass
from pathlib import Path

import networkx as nx
import numpy as np
import polars as pl
from numpy.random import Generator

from benchmarks.cases.case import BenchmarkCase, GroundTruth
from orion_core.base.arrays import Floats

CATEGORICAL_NETWORKS = ("alarm", "child", "insurance", "hepar2")
NETWORKS = (*CATEGORICAL_NETWORKS, "ecoli70", "magic_niab")
TOTAL_ROWS = 5000
# The suffix of a family's name selects its site count, and whether the sites have interventions.
LAYOUTS = {"": (5, False), "_cut": (5, True), "_20_sites": (20, False)}
NETWORK_FAMILIES = {name + key: (name, *LAYOUTS[key]) for name in NETWORKS for key in LAYOUTS}


@dataclass(frozen=True)
class _CategoricalNode:
    parents: list[str]
    probabilities: Floats  # One axis per parent, then one axis for the node's own levels.

    def draw_values(self, rng: Generator, parent_values: list[np.ndarray]) -> np.ndarray:
        conditional = self.probabilities[tuple(parent_values)]
        conditional = conditional / conditional.sum(axis=-1, keepdims=True)
        return rng.multinomial(1, conditional, TOTAL_ROWS).argmax(axis=1)


@dataclass(frozen=True)
class _GaussianNode:
    parents: list[str]
    slopes: list[float]
    variance: float

    def draw_values(self, rng: Generator, parent_values: list[np.ndarray]) -> np.ndarray:
        return rng.normal(np.dot(self.slopes, parent_values), self.variance**0.5, TOTAL_ROWS)


def find_network_files(directory: Path) -> dict[str, Path]:
    paths = [*directory.glob("**/*.bif.gz"), *directory.glob("**/*.json")]
    paths_by_name = {path.name.partition(".")[0].replace("-", "_"): path for path in paths}
    return {name: path for name, path in paths_by_name.items() if name in NETWORKS}


def sample_network(path: Path, site_count: int, has_targets: bool, seed: int) -> BenchmarkCase:
    """Sample TOTAL_ROWS rows, which do not depend on `site_count`, and split them between sites.

    If `has_targets`, each site but the first has one variable shuffled.
    """
    nodes = _read_bif_network(path) if path.suffix == ".gz" else _read_gaussian_network(path)
    edges = sorted((parent, name) for name, node in nodes.items() for parent in node.parents)
    graph, rng = nx.DiGraph(edges), np.random.default_rng(seed)
    graph.add_nodes_from(nodes)
    sites, row_count = [f"site{index:02}" for index in range(site_count)], TOTAL_ROWS // site_count
    children = rng.permutation(sorted({effect for _, effect in edges})).tolist()
    targets = dict(zip(children, range(1, site_count if has_targets else 0), strict=False))

    columns: dict[str, np.ndarray] = {}
    for name in nx.topological_sort(graph):
        node = nodes[name]
        columns[name] = node.draw_values(rng, [columns[parent] for parent in node.parents])
        if site_index := targets.get(name):
            rng.shuffle(columns[name][site_index * row_count :][:row_count])
    pooled = pl.DataFrame(columns).select(sorted(columns))
    pooled = pooled.with_columns(("level " + pl.col(pl.Int64).cast(pl.String)).name.keep())
    truth = GroundTruth(
        variables=sorted(nodes),
        edges=edges,
        intervention="cut" if has_targets else "none",
        targets={sites[index]: [name] for name, index in targets.items()},
        cut_edges={sites[index]: list(graph.in_edges(name)) for name, index in targets.items()},
    )
    return BenchmarkCase(dict(zip(sites, pooled.iter_slices(row_count), strict=False)), truth)


def _read_bif_network(path: Path) -> dict[str, _CategoricalNode]:
    levels: dict[str, list[str]] = {}
    nodes = {}
    for line in gzip.decompress(path.read_bytes()).decode().splitlines():
        keyword, *tokens = re.findall(r"^\s*\(|[^\s,;|(){}]+", line) or [""]
        match keyword.strip():
            case "variable":
                [name] = tokens
            case "type":
                levels[name] = tokens[tokens.index("]") + 1 :]
            case "probability":
                name, *parents = tokens
                shape = [len(levels[variable]) for variable in (*parents, name)]
                nodes[name] = _CategoricalNode(parents, np.empty(shape))
            case "table" | "(":
                index = tuple(levels[parent].index(tokens[i]) for i, parent in enumerate(parents))
                nodes[name].probabilities[index] = tokens[len(parents) :]
    return nodes


def _read_gaussian_network(path: Path) -> dict[str, _GaussianNode]:
    nodes = {}
    for name, cpd in json.loads(path.read_text())["cpds"].items():
        slopes = [cpd["coefficients"][parent][0] for parent in cpd["parents"]]
        nodes[name] = _GaussianNode(cpd["parents"], slopes, cpd["variance"][0])
    return nodes
