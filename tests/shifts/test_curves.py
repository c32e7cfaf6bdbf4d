"""Response curves of each edge at each site."""

import numpy as np
import pytest

from tests.shifts.cases import compute_mean_dose, run_assessment, simulate_chain, simulate_frames


def get_curve(assessment, cause, effect):
    (curve,) = [c for c in assessment.curves if (c.cause, c.effect) == (cause, effect)]
    return curve, {site: np.array(values, dtype=float) for site, values in curve.sites.items()}


def test_curves_match_true_mechanisms_on_common_grid():
    frames = simulate_chain("abcde", row_count=3000, b={"level": 6}, c={"slope": 0}, d={"age": 78})
    curve, site_values = get_curve(
        run_assessment(frames, removed_edges=[("c", "age", "dose")]), "age", "dose"
    )
    grid = np.array(curve.grid)
    shared = compute_mean_dose(grid)
    for site, expected in {"a": shared, "b": shared + 6, "c": 50, "d": shared, "e": shared}.items():
        assert np.nanmax(np.abs(site_values[site] - expected)) < 1.5
    assert np.isnan(site_values["d"][grid < 50]).all()
    assert np.isnan(site_values["a"][grid > 88]).all()
    assert not np.isnan(site_values["a"][(grid > 42) & (grid < 78)]).any()


def test_curves_stay_within_data_range_of_skewed_sites():
    def draw_columns(site, rng, row_count):
        x = (
            rng.uniform(9, 47, row_count)
            if site == "a"
            else rng.lognormal(5 if site == "b" else 2, 0.9, row_count)
        )
        return {"x": x, "y": np.log(x) + 0.2 * rng.normal(size=row_count)}

    frames = simulate_frames("abc", draw_columns)
    curve, site_values = get_curve(run_assessment(frames, {"x": (), "y": ("x",)}), "x", "y")
    for site, values in site_values.items():
        points = np.array(curve.grid)[~np.isnan(values)]
        assert len(points) >= 5
        assert frames[site]["x"].min() <= points.min() < points.max() <= frames[site]["x"].max()


def test_curves_fix_other_parents_at_common_value():
    def draw_columns(site, rng, row_count):
        x, z, noise = rng.normal(size=(3, row_count))
        z += 1.0 if site == "c" else 0
        return {"x": x, "z": z, "y": x + 2 * z + 0.3 * noise}

    assessment = run_assessment(
        simulate_frames("abc", draw_columns), {"x": (), "z": (), "y": ("x", "z")}
    )
    curve, site_values = get_curve(assessment, "x", "y")
    expected = np.array(curve.grid) + 2 * 0.32  # the pooled median of z
    assert all(np.nanmax(np.abs(values - expected)) < 0.3 for values in site_values.values())


def test_curve_of_categorical_edge_gives_probability_per_label():
    risks = {"home": 0.1, "ward": 0.3, "icu": 0.6}

    def draw_columns(site, rng, row_count):
        unit = rng.choice(list(risks)[: 2 if site == "b" else 3], row_count)
        died = rng.random(row_count) < np.vectorize(risks.get)(unit)
        return {"unit": unit, "died": np.where(died, "yes", "no")}

    assessment = run_assessment(
        simulate_frames("ab", draw_columns, 3000), {"unit": (), "died": ("unit",)}
    )
    curve, site_values = get_curve(assessment, "unit", "died")
    assert curve.level == "yes"
    assert dict(zip(curve.labels, site_values["a"], strict=True)) == pytest.approx(risks, abs=0.04)
    assert curve.sites["b"][curve.labels.index("icu")] is None
