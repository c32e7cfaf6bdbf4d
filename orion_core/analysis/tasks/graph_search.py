"""The stages of a graph search before orientation, and their repetition on resamples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import NamedTuple

from orion_core.analysis.families import FamilyClient
from orion_core.analysis.heterogeneity.removed_edges import (
    SiteComparison,
    compare_edges,
    mark_removed_edges,
)
from orion_core.analysis.problem import Family, Pair, SearchProblem
from orion_core.analysis.structure.edge_tests import EdgeReviser
from orion_core.analysis.structure.paper import PaperSearch
from orion_core.analysis.structure.refined import RefinedSearch
from orion_core.analysis.structure.resampling import ParametricBootstrap
from orion_core.analysis.structure.search_result import SearchResult
from orion_core.messages.own_figures import EdgeFigures
from orion_core.messages.score import Scorer


class SearchedGraph(NamedTuple):
    """The best graph with its removals. Only the refined method has the last two fields."""

    graph: SearchResult
    comparison: SiteComparison
    visited_families: Sequence[Family] = ()
    reviser: EdgeReviser | None = None


def search_graph(client: FamilyClient, problem: SearchProblem) -> SearchedGraph:
    """Find the best graph under the client's scorer, and the edges that each site lacks."""
    client.sites.stage = "searching for the graph"
    visited, reviser = list[Family](), None
    if client.scorer is Scorer.PAPER:
        graph = client.run_search(PaperSearch(problem).find_graph())
    else:
        search = RefinedSearch(problem, client.run_independence_tests)
        reviser = EdgeReviser(search.table.scores, client.run_search(search.find_graph()))
        graph, visited = reviser.revise_graph(client.run_pooled_tests), search.visited_families
    comparison = compare_edges(client, graph)
    graph = mark_removed_edges(problem, graph, comparison.figures, client.scorer)
    return SearchedGraph(graph, comparison, visited, reviser)


def resample_graph(
    client: FamilyClient, problem: SearchProblem, searched: SearchedGraph, n_resamples: int
) -> list[SearchResult]:
    """Repeat the search that returned `searched`. `client` must fetch model costs."""
    if not n_resamples:
        return []
    halved, full = replace(problem, row_counts=(problem.row_counts + 1) // 2), searched.graph
    bootstrap = ParametricBootstrap(client, problem, full.parents)
    build_search: Callable[[], PaperSearch | RefinedSearch] = partial(PaperSearch, halved)
    if searched.reviser:
        build_search = partial(RefinedSearch, halved, families=searched.visited_families)
    graphs = bootstrap.run_searches(build_search().find_graph() for _ in range(n_resamples))
    if reviser := searched.reviser:
        tests = client.run_pooled_tests(starmap(full.get_test_family, full.edges))
        graphs = [
            reviser.restore_edges(graph, full, bootstrap.draw_tests(resample, tests), resample)
            for resample, graph in enumerate(graphs)
        ]
    figures = (_draw_figures(bootstrap, resample, searched) for resample in range(n_resamples))
    return [
        mark_removed_edges(halved, graph, site_figures, client.scorer)
        for graph, site_figures in zip(graphs, figures, strict=True)
    ]


def _draw_figures(
    bootstrap: ParametricBootstrap, resample: int, searched: SearchedGraph
) -> Mapping[Pair, EdgeFigures]:
    """Simulate the sites' own figures, which exist only for the edges of the full graph."""
    return {
        edge: replace(
            figures,
            gain=bootstrap.draw_site_gains(resample, edge, figures.gain, figures.dof),
            family_gain=figures.family_gain / 2,
        )
        for edge, figures in searched.comparison.figures.items()
    }
