"""Tables at the limits of valid input. Run with NUMBA_BOUNDSCHECK=1 after changing a kernel."""

import numpy as np
import pytest

from orion_core import discover
from orion_core.messages.limits import MAX_PARENTS, MAX_SAMPLE_ROWS
from tests.core.samples import (
    METHODS,
    add_missing_values,
    assert_result_invariants,
    draw_binary,
    get_edges,
    get_skeleton,
    get_targets,
    simulate_clinic,
    simulate_network,
    simulate_sites,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

PAIR = {"x": "", "y": "x"}
LARGE_ROW_COUNT = MAX_SAMPLE_ROWS + 4000


def draw_ten_rows(rng, _):
    return simulate_network(rng, 10)


def draw_ten_mixed_rows(rng, _):
    return simulate_clinic(rng, 10)


def draw_wide_table(rng, _):
    return {f"v{index}": rng.standard_normal(12) for index in range(25)}


def draw_mostly_missing(rng, _):
    return {name: add_missing_values(rng, x, 0.8) for name, x in simulate_network(rng, 150).items()}


def draw_almost_empty_column(rng, _):
    columns = simulate_network(rng, 200)
    columns["c"][6:] = np.nan
    return columns


def draw_nearly_constant(rng, _):
    columns = simulate_network(rng, 200, PAIR)
    columns["flat"] = np.append(np.ones(194), rng.normal(1, 1e-12, 6))
    columns["spike"] = np.append(np.zeros(194), np.full(6, 1e9))
    return columns


def draw_hundred_levels(rng, _):
    level = np.arange(700) % 100
    return {
        "clinic": [f"clinic {index}" for index in level],
        "doctor": [f"doctor {index}" for index in (level + rng.integers(3, size=700)) % 100],
        "y": np.sin(level) + rng.normal(0, 0.3, 700),
    }


def draw_almost_separable(rng, _):
    x = rng.standard_normal(200)
    return {
        "x": x,
        "high": draw_binary(rng, 60 * x),
        "far": draw_binary(rng, 60 * (np.abs(x) - 1)),
    }


def draw_heavy_tails(rng, _):
    x = rng.standard_cauchy(200) ** 3
    return {"x": x, "y": x * rng.lognormal(size=200), "z": np.exp(rng.normal(0, 30, 200))}


def draw_sparse_large_table(rng, _):
    columns = simulate_network(rng, 3 * MAX_SAMPLE_ROWS, PAIR)
    is_event = np.arange(3 * MAX_SAMPLE_ROWS) < 6
    return {**columns, "event": is_event, "test": np.where(is_event, columns["x"] ** 2, np.nan)}


def draw_unequal_sites(rng, site_index):
    return simulate_network(rng, 10 if site_index else 3000, PAIR)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "draw_columns",
    [
        draw_ten_rows,
        draw_ten_mixed_rows,
        draw_wide_table,
        draw_mostly_missing,
        draw_almost_empty_column,
        draw_nearly_constant,
        draw_hundred_levels,
        draw_almost_separable,
        draw_heavy_tails,
        draw_sparse_large_table,
        draw_unequal_sites,
    ],
)
def test_result_invariants_hold_on_edge_case_tables(draw_columns, method):
    assert_result_invariants(discover(simulate_sites(draw_columns, 2), method=method, stability=1))


def test_discover_finds_no_edges_when_columns_outnumber_rows():
    assert discover(simulate_sites(draw_wide_table)).edges == []


def test_discover_recovers_graph_when_all_columns_are_binary():
    def draw_columns(rng, _):
        a, b, unrelated = rng.random((3, 600)) < 0.5
        c = draw_binary(rng, 2.5 * a + 2.5 * b - 2.5)
        return {
            "a": a,
            "b": b,
            "c": c,
            "d": draw_binary(rng, 3 * (c == "yes") - 1.5),
            "unrelated": unrelated,
        }

    result = discover(simulate_sites(draw_columns))
    assert get_edges(result) == {("a", "c"), ("b", "c"), ("c", "d")}
    assert get_targets(result) == {}


def test_discover_finds_rare_event_edge_in_large_table():
    def draw_columns(rng, _):
        x, unrelated = rng.standard_normal((2, LARGE_ROW_COUNT))
        return {"x": x, "unrelated": unrelated, "event": draw_binary(rng, 1.2 * x - 6)}

    result = discover(simulate_sites(draw_columns, 2))
    assert get_skeleton(get_edges(result)) == get_skeleton([("x", "event")])
    assert get_targets(result) == {}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("factor", "offset"), [(1e30, 0), (1e-30, 0), (1, 1e11), (-1, 0)])
def test_graph_is_invariant_to_scale_and_offset(method, factor, offset):
    def draw_columns(rng, _):
        return {name: factor * x + offset for name, x in simulate_network(rng, 300, PAIR).items()}

    assert get_edges(discover(simulate_sites(draw_columns, 2), method=method)) == {("x", "y")}


@pytest.mark.parametrize("method", METHODS)
def test_discover_handles_explicitly_selected_derived_columns(method):
    def draw_columns(rng, _):
        a, b, unrelated = rng.standard_normal((3, 200))
        return {"a": a, "b": b, "copy": a, "unrelated": unrelated, "total": a + b}

    names = ["a", "b", "copy", "unrelated", "total"]
    result = discover(simulate_sites(draw_columns, 2), method=method, variables=names)
    assert_result_invariants(result)
    assert "unrelated" in result.isolated_variables


@pytest.mark.parametrize("split", ["rows", "sites"])
def test_columns_without_overlap_are_not_adjacent(split):
    def draw_columns(rng, site_index):
        columns = simulate_network(rng, 800, {"x": "", "old": "x", "new": "x"})
        is_early = np.arange(800) < 400 if split == "rows" else np.full(800, site_index < 2)
        columns["old"][~is_early] = columns["new"][is_early] = np.nan
        return columns

    result = discover(simulate_sites(draw_columns, 4))
    assert_result_invariants(result)
    assert get_edges(result) == {("x", "old"), ("x", "new")}
    assert get_targets(result) == {}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("child_kind", ["continuous", "ordinal", "categorical"])
def test_discover_accepts_maximum_number_of_required_parents(method, child_kind):
    def draw_columns(rng, _):
        causes = rng.standard_normal((MAX_PARENTS + 1, 400))
        y = np.sin(2 * causes).sum(axis=0) + rng.normal(0, 0.1, 400)
        ordinal = np.digitize(y, np.quantile(y, np.arange(1, 12) / 12))
        encodings = {
            "continuous": y,
            "ordinal": ordinal,
            "categorical": [f"kind {level}" for level in ordinal],
        }
        return {"y": encodings[child_kind], **{f"x{index:02}": x for index, x in enumerate(causes)}}

    names = [f"x{index:02}" for index in range(MAX_PARENTS + 1)]
    required = {(name, "y") for name in names[:-1]}
    knowledge = {"required": sorted(required), "roots": names}
    result = discover(
        simulate_sites(draw_columns, 2), method=method, knowledge=knowledge, stability=1
    )
    assert_result_invariants(result)
    assert get_edges(result) == required


def test_discover_handles_values_whose_squares_underflow():
    def draw_columns(rng, _):
        return {
            "tiny": 1e-200 * rng.standard_normal(300),
            **simulate_network(rng, 300, {"x": "", "y": "x"}),
        }

    assert get_edges(discover(simulate_sites(draw_columns, 2))) == {("x", "y")}


@pytest.mark.parametrize("seed", range(2))
def test_discover_finds_edge_when_sample_has_few_events(seed):
    def draw_columns(rng, _):
        x = rng.random(300_000) < 0.5
        return {"x": x, "event": rng.random(300_000) < np.where(x, 6e-4, 1e-4)}

    assert get_skeleton(get_edges(discover(simulate_sites(draw_columns, 2, seed)))) == get_skeleton(
        [("x", "event")]
    )


def test_rare_exposure_gain_matches_theory_in_large_table():
    def draw_columns(rng, _):
        exposed = np.arange(200_000) < 60
        return {"exposed": exposed, "y": rng.normal(3 * exposed)}

    (edge,) = discover(simulate_sites(draw_columns, 2)).edges
    assert edge.gain_bits == pytest.approx(120 * 3**2 / 2 / np.log(2), rel=0.4)
    assert edge.cause == "exposed" or not edge.decided
