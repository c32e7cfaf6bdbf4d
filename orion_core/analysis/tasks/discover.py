"""The graph discovery job. Apart from its timing, it is a pure function of the sites' responses."""

import time
from dataclasses import replace
from functools import cache
from importlib import metadata
from typing import NamedTuple

from orion_core.analysis.client import SiteClient
from orion_core.analysis.codebook.opening import open_study
from orion_core.analysis.constraints import Constraints
from orion_core.analysis.families import FamilyClient
from orion_core.analysis.heterogeneity import removed_edges
from orion_core.analysis.orientation.rules import orient_edges
from orion_core.analysis.problem import SearchProblem
from orion_core.analysis.tasks.graph_estimates import estimate_graph
from orion_core.analysis.tasks.graph_results import GraphResultBuilder
from orion_core.analysis.tasks.graph_search import resample_graph, search_graph
from orion_core.base.constants import Method
from orion_core.base.progress import ProgressCallback
from orion_core.base.settings import Settings
from orion_core.messages.federation import Federation
from orion_core.messages.score import Scorer
from orion_core.results.base import Note
from orion_core.results.discovery import Result
from orion_core.results.graph import ConfoundedPair, Edge, WeakEdge

_get_version = cache(metadata.version)


class GlobalGraph(NamedTuple):
    """The global graph as `discover` reports it."""

    edges: list[Edge]
    weak_edges: list[WeakEdge]
    confounded: list[ConfoundedPair]
    findings: list[Note]


def run_discovery(
    federation: Federation, settings: Settings, on_progress: ProgressCallback | None = None
) -> Result:
    """Learn the global graph and its strengths, and each site's interventions and shifts."""
    start_time = time.perf_counter()
    study = open_study(federation, settings, on_progress)
    client, is_refined = SiteClient(federation, study, on_progress), settings.method != Method.PAPER
    scorer = Scorer.REFINED if is_refined else Scorer.PAPER
    families = FamilyClient(client, scorer, with_model_costs=settings.stability > 0)
    problem = SearchProblem.from_study(study, Constraints.from_knowledge(settings.knowledge, study))
    searched = search_graph(families, problem)
    client.stage = "orienting the edges"
    oriented = orient_edges(families, problem, searched.graph, revise=is_refined)

    is_rare = removed_edges.find_rare_events(families, problem)
    estimates = estimate_graph(client, oriented.graph, is_rare, may_withdraw=is_refined)
    oriented = replace(oriented, graph=estimates.graph)

    client.stage = "resampling"
    resamples = resample_graph(families, problem, searched, settings.stability)
    builder, comparison = GraphResultBuilder(study, oriented, resamples), searched.comparison
    return Result(
        variables=list(study.variables),
        edges=list(map(estimates.annotate_edge, builder.build_edges())),
        weak_edges=builder.build_weak_edges(),
        confounded=builder.build_confounded_pairs(),
        sites={
            site: builder.build_site(
                index, is_rare[index], estimates.shifts.get(site), comparison.unassessed_sites
            )
            for index, site in enumerate(study.sites)
        },
        pooled_rows=study.row_count if None in study.row_counts.values() else None,
        curves=estimates.curves,
        findings=[*oriented.findings, *study.notes, *comparison.findings, *estimates.findings],
        attrition=study.attrition,
        settings=settings,
        version=_get_version("orion-causal"),
        rounds=client.round_count,
        seconds=round(time.perf_counter() - start_time, 4),
    )


def learn_graph(client: FamilyClient, problem: SearchProblem) -> GlobalGraph:
    """Search for the global graph by the refined method, and orient it."""
    graph = search_graph(client, problem).graph
    client.sites.stage = "orienting the edges"
    oriented = orient_edges(client, problem, graph, revise=True)
    builder = GraphResultBuilder(client.study, oriented)
    parts = builder.build_edges(), builder.build_weak_edges(), builder.build_confounded_pairs()
    return GlobalGraph(*parts, list(oriented.findings))
