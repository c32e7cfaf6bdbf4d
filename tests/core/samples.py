"""Simulated tables with a known graph, and accessors for results."""

import networkx as nx
import numpy as np
import polars as pl

from orion_core.messages.score import ScoreRequest, pack_parents

METHODS = ("refined", "paper")
CURVES = (
    lambda x: 1.5 * np.tanh(2 * x),
    lambda x: 1.5 * np.sin(1.5 * x),
    lambda x: 1.6 * np.abs(x),
    lambda x: 3 * np.exp(-(x**2)),
)
# Each variable's parents, in topological order.
GRAPH = {"a": "", "b": "", "c": "ab", "d": "c", "e": "bd", "f": "a"}
EDGES = {(cause, effect) for effect, causes in GRAPH.items() for cause in causes}


def simulate_sites(draw_columns, site_count=3, seed=0):
    """Return a table per site, with the columns from `draw_columns(rng, site_index)`."""
    return {
        f"s{index}": pl.DataFrame(
            draw_columns(np.random.default_rng([seed, index]), index), nan_to_null=True
        )
        for index in range(site_count)
    }


def simulate_network(rng, row_count, graph=GRAPH, removed_edges=()):
    """Draw columns from a nonlinear additive noise model on `graph` without `removed_edges`."""
    columns, edge_index = {}, 0
    for effect, causes in graph.items():
        values = 0.6 * rng.standard_normal(row_count)
        for cause in causes:
            edge_index += 1
            if (cause, effect) not in removed_edges:
                values += CURVES[edge_index % len(CURVES)](columns[cause])
        columns[effect] = (values - values.mean()) / values.std()
    return columns


def draw_random_graph(seed, variable_count):
    """Return an acyclic graph in the format of GRAPH, with up to three parents per variable."""
    rng = np.random.default_rng(seed)
    names = [f"v{index:03}" for index in rng.permutation(variable_count)]
    return {
        name: rng.permutation(names[:rank])[: rng.integers(4)].tolist()
        for rank, name in enumerate(names)
    }


def add_missing_values(rng, values, fraction):
    return np.where(rng.random(len(values)) < fraction, np.nan, values)


def draw_binary(rng, log_odds):
    return np.where(rng.logistic(size=len(log_odds)) < log_odds, "yes", "no")


def simulate_clinic(rng, row_count):
    """Draw columns of every kind, with missing values in two of them and 2% duplicate rows."""
    age = rng.normal(60, 10, row_count)
    z = (age - 60) / 10
    ward = np.argmax(rng.gumbel(size=(3, row_count)) + np.outer([0, 2, -2], z), axis=0)
    smoker = draw_binary(rng, np.full(row_count, -0.6))
    log_crp = 1.5 * (smoker == "yes") + np.abs(z) + 0.4 * rng.standard_normal(row_count)
    pain = np.digitize(2 * np.tanh(log_crp - 1.3) + rng.normal(0, 0.6, row_count), [-1, 0, 1])
    pressure = 120 + 15 * np.tanh(2 * z) + rng.normal(0, 5, row_count)
    columns = {
        "age": age.round(),
        "crp": add_missing_values(rng, np.exp(log_crp).round(2), 0.1),
        "pain": pain,
        "pressure": add_missing_values(rng, pressure.round(1), 0.15),
        "smoker": smoker,
        "ward": np.array(["general", "geriatric", "sports"])[ward],
    }
    return {name: np.append(values, values[: row_count // 50]) for name, values in columns.items()}


def build_score_request(scorer, columns, families):
    """Build a request from (child, parents) pairs of column names."""
    columns = tuple(columns)
    return ScoreRequest(
        scorer,
        columns,
        np.array([columns.index(child) for child, _ in families], dtype=np.int32),
        pack_parents([tuple(map(columns.index, parents)) for _, parents in families]),
    )


def get_edges(result):
    return {(edge.cause, edge.effect) for edge in result.edges}


def get_skeleton(edges):
    return {frozenset(edge) for edge in edges}


def compute_shd(edges, true_edges):
    """Return the structural Hamming distance. A missing, extra or reversed edge counts once."""
    return len(get_skeleton(set(edges) ^ set(true_edges)))


def get_targets(result):
    return {name: site.targets for name, site in result.sites.items() if site.targets}


def drop_timing(result):
    return result.model_dump(exclude={"seconds"})


def assert_result_invariants(result):
    """Assert the properties that a discovery result has for any data."""
    assert nx.is_directed_acyclic_graph(result.to_networkx(best_guess=True))
    for edge in result.edges:
        assert max(abs(edge.gain_bits), abs(edge.direction_bits)) < 64 * result.row_count
    unoriented = {(edge.cause, edge.effect) for edge in result.edges if not edge.decided}
    for site in result.sites.values():
        unusable = {*site.not_measured, *site.constant}
        removed = {
            (cause, intervention.variable)
            for intervention in site.interventions
            for cause in intervention.lost_parents
        }
        assert removed.isdisjoint(site.edges)
        observable = {edge for edge in get_edges(result) if unusable.isdisjoint(edge)}
        assert observable - unoriented <= removed.union(site.edges) <= observable
        assert removed.isdisjoint(unoriented)
        assert site.targets == sorted({effect for _, effect in removed})
