"""Simulated multi-site cases: a random DAG, random mechanisms, and one intervention per site."""

from dataclasses import dataclass
from itertools import combinations, product

import networkx as nx
import numpy as np
import polars as pl
from numpy.random import Generator

from benchmarks.cases.case import BenchmarkCase, GroundTruth, InterventionKind
from benchmarks.cases.mechanisms import EdgeFunction, draw_noise_sampler
from orion_core.base.arrays import Floats

# The probability that an intervention on a variable with several parents keeps some of them.
SOFT_INTERVENTION_PROBABILITY = 0.7
VARIABLE_TYPES = ("continuous", "laboratory", "binary", "categorical")
UNIT_FACTORS = (10.0, 88.4)
MISSING_RATES = (0.0, 0.05, 0.15)
LEVELS = {"binary": {-1: "no", 1: "yes"}, "categorical": {-1: "ward", 0: "icu", 1: "home"}}


@dataclass(frozen=True)
class SimulationSpec:
    variable_count: int = 10
    site_count: int = 5
    row_count: int = 1000  # per site
    mean_in_degree: float = 1.5
    intervention: InterventionKind = "cut"
    control_site_count: int = 1
    is_linear: bool = False
    is_gaussian: bool = True
    has_interactions: bool = False
    is_heterogeneous: bool = True  # weights, noise scales and root means differ between sites
    has_selection: bool = False
    is_clinical: bool = False
    type_weights: tuple[float, ...] = (0.4, 0.3, 0.2, 0.1)  # of VARIABLE_TYPES, if `is_clinical`
    latent_count: int = 0  # confounders, included in `variable_count`, that no site measures


SIMULATED_FAMILIES = {
    "cut": SimulationSpec(),
    "nocontrol": SimulationSpec(control_site_count=0),
    "interact": SimulationSpec(has_interactions=True),
    "small": SimulationSpec(site_count=10, row_count=80),
    "selected": SimulationSpec(
        site_count=3, intervention="none", is_heterogeneous=False, has_selection=True
    ),
    "linear": SimulationSpec(is_linear=True, is_gaussian=False),
    "null": SimulationSpec(mean_in_degree=0, intervention="none", is_gaussian=False),
    "null_50_sites": SimulationSpec(
        site_count=50, row_count=100, mean_in_degree=0, intervention="none", is_gaussian=False
    ),
    "shift": SimulationSpec(intervention="shift", is_heterogeneous=False),
    "clinical": SimulationSpec(variable_count=12, is_gaussian=False, is_clinical=True),
    "hidden": SimulationSpec(variable_count=13, latent_count=3),
    "hidden_clinical": SimulationSpec(15, is_gaussian=False, is_clinical=True, latent_count=3),
    "cut_100k": SimulationSpec(row_count=100_000),
    "interact_100k": SimulationSpec(row_count=100_000, has_interactions=True),
    "wide": SimulationSpec(variable_count=100, site_count=10, row_count=2000),
    "tall": SimulationSpec(variable_count=20, site_count=3, row_count=1_000_000),
    "widest": SimulationSpec(variable_count=500, row_count=2000),
    "extract": SimulationSpec(
        200, 10, 50_000, is_clinical=True, type_weights=(0.04, 0.06, 0.85, 0.05)
    ),
}


@dataclass(frozen=True)
class _SiteIntervention:
    target: int
    removed_parents: list[int]


def simulate_case(spec: SimulationSpec, seed: int, batch: int = 0) -> BenchmarkCase:
    """Simulate a case. `seed` fixes the model at any row count, and each `batch` has new rows."""
    model_rng, row_rng = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1, batch])
    variable_count = spec.variable_count
    density = 2 * spec.mean_in_degree / (variable_count - 1)
    adjacency = np.tril(model_rng.random((variable_count, variable_count)) < density, -1)
    parents = [np.flatnonzero(row).tolist() for row in adjacency]
    # Variable and site names are permuted, so that they do not reveal the order of generation.
    names = [f"v{index:03}" for index in model_rng.permutation(variable_count)]
    types = ["continuous"] * variable_count
    if spec.is_clinical:
        types = model_rng.choice(VARIABLE_TYPES, variable_count, p=spec.type_weights).tolist()
    interventions = _draw_interventions(model_rng, spec, parents)

    values = np.empty((variable_count, spec.site_count, spec.row_count))
    for child in range(variable_count):
        on_child = {site: item for site, item in interventions.items() if item.target == child}
        column = _draw_column(model_rng, row_rng, spec, values, parents[child], on_child)
        # Standardising across all sites keeps the mechanisms shared, and prevents the variances
        # from revealing the causal order.
        column = (column - column.mean()) / column.std()
        values[child] = _discretise_column(model_rng, column, types[child])
    if spec.has_selection:
        values = _assign_sites_by_variable(row_rng, values, int(model_rng.integers(variable_count)))

    sites = [f"site{index:02}" for index in model_rng.permutation(spec.site_count)]
    tables = {
        site: pl.DataFrame(
            {
                name: _format_as_clinical(row_rng, column, kind) if spec.is_clinical else column
                for name, column, kind in zip(names, values[:, index], types, strict=True)
            }
        ).select(sorted(names))
        for index, site in enumerate(sites)
    }
    truth = GroundTruth(
        variables=sorted(names),
        edges=sorted((names[cause], names[effect]) for effect, cause in np.argwhere(adjacency)),
        intervention=spec.intervention,
        targets={sites[index]: [names[item.target]] for index, item in interventions.items()},
        cut_edges={
            sites[index]: [(names[parent], names[item.target]) for parent in item.removed_parents]
            for index, item in interventions.items()
        },
    )
    case = BenchmarkCase(dict(sorted(tables.items())), truth)
    return _drop_confounders(case, spec.latent_count) if spec.latent_count else case


def _drop_confounders(case: BenchmarkCase, latent_count: int) -> BenchmarkCase:
    """Make latent the `latent_count` common causes that have the fewest parents.

    The ground truth becomes the latent projection (Verma and Pearl, 1990).
    """
    truth, graph = case.truth, nx.DiGraph(case.truth.edges)
    targets = {name for names in truth.targets.values() for name in names}
    forks = [name for name in sorted(graph) if graph.out_degree(name) > 1 and name not in targets]
    latent = sorted(forks, key=graph.in_degree)[:latent_count]
    confounded = set()
    for name in reversed(list(nx.topological_sort(graph))):
        if name in latent:
            confounded.update(combinations(sorted(graph[name]), 2))
            graph.add_edges_from(list(product(graph.predecessors(name), graph[name])))
            graph.remove_node(name)
    projection = {
        "variables": [name for name in truth.variables if name not in latent],
        "edges": sorted(graph.edges),
        "confounded": sorted(confounded),
        "cut_edges": {
            site: [edge for edge in removed_edges if edge in graph.edges]
            for site, removed_edges in truth.cut_edges.items()
        },
    }
    tables = {site: table.drop(latent) for site, table in case.tables.items()}
    return BenchmarkCase(tables, truth.model_copy(update=projection))


def _draw_interventions(
    rng: Generator, spec: SimulationSpec, parents: list[list[int]]
) -> dict[int, _SiteIntervention]:
    """Give each non-control site a distinct target, until the eligible variables run out."""
    if spec.intervention == "none":
        return {}
    is_shift = spec.intervention == "shift"
    targets = [index for index in rng.permutation(len(parents)) if parents[index] or is_shift]
    interventions = {}
    for site, target in zip(range(spec.control_site_count, spec.site_count), targets, strict=False):
        removed = [] if is_shift else rng.permutation(parents[target]).tolist()
        if len(removed) > 1 and rng.random() < SOFT_INTERVENTION_PROBABILITY:
            removed = removed[: rng.integers(1, len(removed))]
        interventions[site] = _SiteIntervention(int(target), sorted(removed))
    return interventions


def _draw_column(
    model_rng: Generator,
    row_rng: Generator,
    spec: SimulationSpec,
    values: Floats,
    parents: list[int],
    interventions: dict[int, _SiteIntervention],
) -> Floats:
    """Draw one variable with shape (sites, rows). `values` has shape (variables, sites, rows)."""

    def draw_site_factors() -> Floats:
        low, high = (0.8, 1.25) if spec.is_heterogeneous else (1, 1)
        return model_rng.uniform(low, high, (spec.site_count, 1))

    draw_noise, scale = draw_noise_sampler(model_rng, spec.is_gaussian), model_rng.uniform(0.4, 0.9)
    noise = draw_noise(row_rng, values[0].size).reshape(values[0].shape)
    column = scale * draw_site_factors() * noise
    if spec.is_heterogeneous and not parents:
        column += model_rng.normal(0, 0.4 * scale, (spec.site_count, 1))

    site_masks = {parent: np.ones((spec.site_count, 1)) for parent in parents}
    for site, intervention in interventions.items():
        for parent in intervention.removed_parents:
            site_masks[parent][site] = 0
        if spec.intervention == "shift":
            column[site] *= model_rng.integers(1, 3)
            column[site] += model_rng.uniform(0.7, 1.5) * model_rng.choice([-1, 1])
    for parent in parents:
        weights = site_masks[parent] * draw_site_factors()
        column += weights * EdgeFunction.from_rng(model_rng, spec.is_linear)(values[parent])
    if spec.has_interactions and len(parents) >= 2:
        first, second = (site_masks[parent] * np.tanh(values[parent]) for parent in parents[:2])
        column += 2 * first * second
    return column


def _discretise_column(rng: Generator, column: Floats, variable_type: str) -> Floats:
    """Threshold a binary or categorical variable, so that its children depend on its level."""
    if variable_type == "binary":
        return np.sign(column - rng.uniform(-0.5, 0.8))
    if variable_type == "categorical":
        return np.select([column < -0.5, column < 0.6], [-1.0, 0.0], 1.0)
    return column


def _assign_sites_by_variable(rng: Generator, values: Floats, variable: int) -> Floats:
    """Redistribute the rows, so that each site mostly has one range of `variable`."""
    pooled = values.reshape(len(values), -1)
    return pooled[:, np.argsort(rng.normal(pooled[variable], 0.3))].reshape(values.shape)


def _format_as_clinical(rng: Generator, column: Floats, variable_type: str) -> pl.Series:
    """Apply one site's recording: text levels or site-specific units, and missing values."""
    series = pl.Series(column)
    if variable_type in LEVELS:
        series = series.cast(pl.Int8).replace_strict(LEVELS[variable_type])
    elif variable_type == "laboratory":
        series = ((0.7 * series).exp() * float(rng.choice(UNIT_FACTORS))).round(1)
    is_missing = rng.random(len(series)) < rng.choice(MISSING_RATES)
    return series.scatter(np.flatnonzero(is_missing), None)
