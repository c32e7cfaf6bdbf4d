"""The result of causal discovery."""

from enum import StrEnum
from graphlib import CycleError, TopologicalSorter
from typing import Literal, Self

from pydantic import Field, model_validator
lazy import networkx as nx
lazy import polars as pl

from orion_core.base.errors import InputError
from orion_core.base.settings import Settings
from orion_core.base.text import escape_controls
from orion_core.results.base import ResultKind
from orion_core.results.graph import (
    ConfoundedPair,
    Edge,
    EdgeState,
    ResponseCurve,
    SiteResult,
    WeakEdge,
)
from orion_core.results.result import BaseResult
lazy from orion_core.views.figure import ResultFigure, plot_graph
lazy from orion_core.views.graph_curves import build_curve_table, plot_curves
lazy from orion_core.views.graph_exports import build_edge_table, to_dagitty, to_dot, to_networkx


class LegacyMethod(StrEnum):
    """A superseded method that produced a stored result, which its methods text must report."""

    SPLINES_FOR_DISCRETE = "splines_for_discrete"
    ORIENTATION_BY_SCORE = "orientation_by_score"
    SUBSAMPLING = "subsampling"


class Result(BaseResult):
    """The global causal graph, each site's deviations from it, and the evidence for both."""

    kind: Literal[ResultKind.DISCOVER] = ResultKind.DISCOVER
    variables: list[str]
    edges: list[Edge]
    confounded: list[ConfoundedPair] = []
    weak_edges: list[WeakEdge] = []
    sites: dict[str, SiteResult]
    pooled_rows: int | None = Field(
        default=None,
        description="The rows of all sites, if some withhold their own count.",
        exclude_if=lambda rows: rows is None,
    )
    curves: list[ResponseCurve] = []
    settings: Settings
    legacy_methods: list[LegacyMethod] = Field(default=[], exclude_if=lambda methods: not methods)

    @model_validator(mode="after")
    def _validate_graph(self) -> Self:
        if unknown := self._collect_endpoints().difference(self.variables):
            raise ValueError(f"an edge names {min(unknown)!r}, which is not in `variables`")
        for name, site in self.sites.items():
            names = site.targets + site.not_measured + site.constant + site.too_rare
            if unknown := set(names).union(site.shifts or []).difference(self.variables):
                raise ValueError(f"site {name!r} names the unknown variable {min(unknown)!r}")
        if any(len(set(pair.variables)) == 1 for pair in self.confounded):
            raise ValueError("a pair in `confounded` names one variable twice")
        self.sort_variables()
        return self

    def sort_variables(self) -> list[str]:
        """Return the variables in topological order. Raises ValueError if `edges` has a cycle."""
        sorter = TopologicalSorter(dict.fromkeys(self.variables, ()))
        for edge in self.edges:
            sorter.add(edge.effect, edge.cause)
        try:
            return list(sorter.static_order())
        except CycleError as error:
            raise ValueError(f"`edges` contains the cycle {error.args[1]}") from None

    def _collect_endpoints(self) -> set[str]:
        return {name for edge in self.edges + self.confounded for name in edge.variables}

    @property
    def row_count(self) -> int:
        """The total number of rows over all sites."""
        return self.pooled_rows or sum(site.rows or 0 for site in self.sites.values())

    @property
    def isolated_variables(self) -> list[str]:
        """The variables that belong to no edge and no confounded pair."""
        return sorted(set(self.variables) - self._collect_endpoints())

    def get_edge_states(self, site: str | None) -> dict[Edge | ConfoundedPair, EdgeState]:
        """Return the state of each edge and confounded pair at `site`; None is the global DAG.

        Raises InputError if `site` is unknown.
        """
        if site is None:
            return dict.fromkeys(self.edges + self.confounded, EdgeState.PRESENT)
        if site not in self.sites:
            site_names = escape_controls(", ".join(self.sites))
            raise InputError(f"No site is named {site!r}. Choose from: {site_names}.")
        local = self.sites[site]
        present = set(local.edges)
        removed = {(parent, i.variable) for i in local.interventions for parent in i.lost_parents}
        unassessed = {*local.not_measured, *local.constant, *local.too_rare}

        def classify_edge(edge: Edge | ConfoundedPair) -> EdgeState:
            if isinstance(edge, Edge) and edge.variables in removed:
                return EdgeState.REMOVED
            if unassessed.intersection(edge.variables) or not local.assessed:
                return EdgeState.UNASSESSED
            is_absent = isinstance(edge, Edge) and edge.variables not in present
            return EdgeState.ABSENT if is_absent else EdgeState.PRESENT

        return {edge: classify_edge(edge) for edge in self.edges + self.confounded}

    def select_edges(self, site: str | None, *states: EdgeState) -> list[Edge]:
        """Return the edges whose state at `site` is one of `states`."""
        edge_states = self.get_edge_states(site)
        return [edge for edge in self.edges if edge_states[edge] in states]

    def to_networkx(self, site: str | None = None, *, best_guess: bool = False) -> nx.DiGraph[str]:
        """Return the global graph, or that of `site`, with the evidence as edge attributes.

        An undecided edge appears in both directions, with `decided=False`. A confounded pair gets
        a parent named "a ↔ b", with `observed="no"`. `best_guess` returns only the best-scoring
        DAG, in which the directions of undecided edges are not identified.
        """
        return to_networkx(self, site, best_guess=best_guess)

    def edge_table(self, site: str | None = None) -> pl.DataFrame:
        """Return one row per edge and confounded pair, with the sites at which it is missing."""
        return build_edge_table(self, site)

    def curve_table(self) -> pl.DataFrame:
        """Return one row per point of each curve. `site` is null for a pooled curve."""
        return build_curve_table(self)

    def to_dot(self, site: str | None = None) -> str:
        """Return the graph in Graphviz's DOT language."""
        return to_dot(self, site)

    def to_dagitty(self, site: str | None = None) -> str:
        """Return the graph as model code for dagitty.net and R's `dagitty`."""
        return to_dagitty(self, site)

    def plot(self, site: str | None = None) -> ResultFigure:
        """Return a Matplotlib figure of the global DAG, with the edge states at `site` if given."""
        return plot_graph(self, site)

    def plot_curves(self, effect: str | None = None) -> ResultFigure:
        """Return a Matplotlib figure with one panel for each edge, or each edge into `effect`."""
        return plot_curves(self, effect)

    def _repr_svg_(self) -> str:
        return self.plot()._repr_svg_()
