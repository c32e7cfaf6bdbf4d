"""Misspecification of a shared mechanism must not be reported as a shift."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from orion_core.base.errors import InputError
from orion_core.messages.limits import DEFAULT_POLICY
from tests.shifts.cases import (
    build_federation,
    collect_shifts,
    list_unassessed,
    run_assessment,
    simulate_chain,
    simulate_frames,
)

COLLIDER_GRAPH = {"x": (), "z": (), "y": ("x", "z")}
MECHANISMS = {
    "step": lambda x, z, noise: np.sign(x - 0.3) + z + 0.3 * noise,
    "interaction": lambda x, z, noise: 2 * np.tanh(2 * x) * np.tanh(z) + 0.3 * noise,
    "sine": lambda x, z, noise: np.sin(3.5 * x) + z + 0.2 * noise,
    "low noise": lambda x, z, noise: np.abs(x) + np.tanh(z) + 0.01 * noise,
    "heteroscedastic": lambda x, z, noise: x + z + np.exp(0.4 * x) * noise,
}


@pytest.mark.parametrize("row_count", [500, 8000])
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_misspecified_mechanism_is_not_shift_when_parents_differ(mechanism, row_count):
    def draw_columns(site, rng, row_count):
        centre, width = {"b": (1, 1), "c": (-1.5, 0.6), "d": (0, 1.7)}.get(site, (0, 1))
        x, z, noise = rng.normal(size=(3, row_count))
        x = centre + width * x
        return {"x": x, "z": z, "y": MECHANISMS[mechanism](x, z, noise)}

    shifts = collect_shifts(
        run_assessment(simulate_frames("abcde", draw_columns, row_count), COLLIDER_GRAPH)
    )
    assert shifts == {(site, "x", "population") for site in "bcd"}


def test_heavy_tails_are_not_noise_shift():
    def draw_columns(site, rng, row_count):
        x, z, noise = rng.standard_t(3, (3, row_count))
        return {"x": x, "z": z, "y": np.tanh(x) + 0.3 * z + noise}

    frames = simulate_frames("abcdefgh", draw_columns)
    assert collect_shifts(run_assessment(frames, COLLIDER_GRAPH)) == set()


def test_sampling_error_is_not_shift_across_many_small_sites():
    frames = simulate_chain([f"site {index}" for index in range(50)], row_count=100)
    assert collect_shifts(run_assessment(frames)) == set()


def test_single_outlier_is_not_shift():
    frames = simulate_chain()
    frames["a"] = frames["a"].with_columns(frames["a"]["dose"].scatter(0, 50_000.0))
    assert collect_shifts(run_assessment(frames)) == set()


def test_site_is_unassessed_when_parents_are_out_of_range():
    def draw_columns(site, rng, row_count):
        x = rng.random(row_count) + (3 if site == "c" else 0)
        return {"x": x, "y": np.sin(2 * x) + rng.normal(0, 0.1, row_count)}

    assessment = run_assessment(simulate_frames("abc", draw_columns), {"x": (), "y": ("x",)})
    assert collect_shifts(assessment) == {("c", "x", "population")}
    assert list_unassessed(assessment) == [("c", ["y"])]


def test_merged_ordinal_levels_are_not_population_shift():
    def draw_columns(site, rng, _row_count):
        grades = np.repeat([1, 2, 3, 4], [60, 60, 60, 3]).repeat(1 if site == "c" else 10)
        return {"grade": grades, "x": rng.normal(size=len(grades))}

    sites = build_federation(
        simulate_frames("abc", draw_columns), declarations={"types": {"grade": "ordinal"}}
    )
    assessment = run_assessment(sites, {"grade": (), "x": ()})
    assert collect_shifts(assessment) == set()


def test_skewed_rows_dealt_at_random_into_small_sites_are_not_shifted():
    def draw_columns(site, rng, _row_count):
        x, z, noise = rng.normal(size=(3, int(site)))
        return {"x": np.exp(x), "z": rng.poisson(4, len(z)) * (z > 0), "y": x + z + noise > 1}

    frames = simulate_frames(["23", "55", "60", "75", "90", "120", "150"], draw_columns)
    assessment = run_assessment(build_federation(frames, DEFAULT_POLICY), COLLIDER_GRAPH)
    assert assessment.shifts == {site: [] for site in frames if site != "23"}


DISTRIBUTIONS = {
    "normal": lambda rng, row_count: rng.normal(size=row_count),
    "large offset": lambda rng, row_count: rng.normal(1e9, 1, row_count),
    "large scale": lambda rng, row_count: rng.normal(0, 1e12, row_count),
    "small scale": lambda rng, row_count: rng.normal(0, 1e-12, row_count),
    "extreme scale": lambda rng, row_count: rng.normal(1e100, 1e99, row_count),
    "skewed": lambda rng, row_count: rng.lognormal(0, 3, row_count),
    "point mass": lambda rng, row_count: rng.normal(-1, 1, row_count).clip(min=0),
    "counts": lambda rng, row_count: rng.poisson(1, row_count),
    "binary": lambda rng, row_count: rng.integers(0, 2, row_count),
    "categorical": lambda rng, row_count: rng.choice(["p", "q", "r"], row_count),
}
SITE_STRATEGY = st.tuples(
    st.sampled_from([25, 80, 400]), *[st.sampled_from(sorted(DISTRIBUTIONS))] * 3
)


@pytest.mark.filterwarnings("error")
@given(st.lists(SITE_STRATEGY, min_size=1, max_size=4))
def test_assessment_is_well_formed_for_any_column_distributions(sites):
    rng = np.random.default_rng(0)
    frames = {
        str(index): pl.DataFrame(
            {
                name: DISTRIBUTIONS[distribution](rng, row_count)
                for name, distribution in zip(COLLIDER_GRAPH, distributions, strict=True)
            }
        )
        for index, (row_count, *distributions) in enumerate(sites)
    }
    try:
        assessment = run_assessment(frames, COLLIDER_GRAPH)
    except InputError:
        reject()
    assert assessment.shifts.keys() <= frames.keys()
    for site, shifts in assessment.shifts.items():
        assert all(site not in shift.agrees_with + shift.compared_with for shift in shifts or [])
    for curve in assessment.curves:
        assert all(len(values) == len(curve.grid) for values in curve.sites.values())
