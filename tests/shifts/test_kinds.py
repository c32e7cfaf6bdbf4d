"""Detection, size and attribution of each kind of shift."""

import numpy as np
import polars as pl
import pytest

from orion_core.messages.limits import DEFAULT_POLICY
from tests.shifts.cases import (
    build_federation,
    collect_shifts,
    list_unassessed,
    run_assessment,
    simulate_chain,
    simulate_frames,
    simulate_patients,
)


def test_level_shift_is_sized_and_not_attributed_to_children():
    assessment = run_assessment(simulate_chain(c={"level": 6}))
    (shift,) = assessment.shifts["c"]
    assert collect_shifts(assessment) == {("c", "dose", "level")}
    assert shift.size == pytest.approx(6, abs=0.6)
    assert (shift.agrees_with, shift.compared_with) == ([], ["a", "b", "d"])
    assert "higher" in shift.description
    assert shift.evidence_bits > 50


def test_noise_shift_size_is_scale_ratio():
    assessment = run_assessment(simulate_chain(b={"noise": 1.6}))
    assert collect_shifts(assessment) == {("b", "dose", "noise")}
    assert assessment.shifts["b"][0].size == pytest.approx(1.6, rel=0.1)


def test_curve_shift_size_is_rms_distance():
    assessment = run_assessment(simulate_chain(d={"slope": 0.4}))
    distance = 0.6 * 12 * np.tanh(np.random.default_rng(0).normal(size=10_000)).std()
    assert collect_shifts(assessment) == {("d", "dose", "curve")}
    assert assessment.shifts["d"][0].size == pytest.approx(distance, rel=0.15)


def test_curve_shift_is_detected_when_reference_is_linear():
    def draw_columns(site, rng, row_count):
        x = rng.normal(size=row_count)
        return {"x": x, "y": x + (site == "a") * 0.4 * (x**2 - 1) + rng.normal(size=row_count)}

    assessment = run_assessment(simulate_frames("abc", draw_columns), {"x": (), "y": ("x",)})
    assert collect_shifts(assessment) == {("a", "y", "curve")}


def test_population_shift_is_not_attributed_to_children():
    assessment = run_assessment(simulate_chain(a={"age": 72}))
    assert collect_shifts(assessment) == {("a", "age", "population")}
    assert assessment.shifts["a"][0].size == pytest.approx(12, abs=1)


def test_sites_with_equal_shifts_are_grouped():
    shifted = {"level": -7}
    assessment = run_assessment(simulate_chain("abcdefg", b=shifted, e=shifted, g={"level": 7}))
    agreeing = {site: [s.agrees_with for s in shifts] for site, shifts in assessment.shifts.items()}
    assert {site: groups for site, groups in agreeing.items() if groups} == {
        "b": [["e"]],
        "e": [["b"]],
        "g": [[]],
    }


def test_shifts_are_detected_without_control_site():
    frames = simulate_chain("abc", a={"age": 52}, b={"level": 6}, c={"noise": 2})
    shifts = collect_shifts(run_assessment(frames))
    assert ("a", "age", "population") in shifts
    assert {site for site, variable, _ in shifts if variable == "dose"} == {"b", "c"}


def test_both_sites_are_reported_when_only_two_differ():
    assessment = run_assessment(simulate_chain("ab", b={"level": 6}))
    assert collect_shifts(assessment) == {("a", "dose", "level"), ("b", "dose", "level")}
    assert assessment.shifts["a"][0].size == -assessment.shifts["b"][0].size


def test_removed_edge_is_not_reported_as_shift():
    frames = simulate_chain(b={"slope": 0})
    assert collect_shifts(run_assessment(frames, removed_edges=[("b", "age", "dose")])) == set()
    assert collect_shifts(run_assessment(frames)) == {("b", "dose", "curve")}


def test_constant_column_is_shift_with_unassessed_children():
    frames = simulate_chain()
    for site in "ab":
        frames[site] = frames[site].with_columns(age=pl.lit(65.0))
    assessment = run_assessment(frames)
    assert collect_shifts(assessment) == {("a", "age", "constant"), ("b", "age", "constant")}
    assert assessment.shifts["a"][0].agrees_with == ["b"]
    assert list_unassessed(assessment) == [("a", ["dose"]), ("b", ["dose"])]


def test_scaled_variable_is_shift_and_is_not_rescaled():
    def draw_columns(site, rng, row_count):
        x = rng.lognormal(0, 0.8, row_count) * (3 if site == "c" else 1)
        return {"x": x, "y": np.log(x) + rng.normal(0, 0.4, row_count)}

    assessment = run_assessment(simulate_frames("abc", draw_columns), {"x": (), "y": ("x",)})
    assert collect_shifts(assessment) == {("c", "x", "population")}
    assert assessment.shifts["c"][0].size == pytest.approx(3, rel=0.1)
    [curve] = assessment.curves
    assert curve.sites["c"][-1] == pytest.approx(np.log(curve.grid[-1]), abs=0.3)


def test_each_kind_of_shift_is_detected_under_default_policy():
    frames = simulate_chain("abcdef", b={"level": 6}, c={"noise": 1.6}, d={"slope": 0.4})
    assessment = run_assessment(build_federation(frames, DEFAULT_POLICY))
    expected = {("b", "dose", "level"), ("c", "dose", "noise"), ("d", "dose", "curve")}
    assert collect_shifts(assessment) == expected
    assert all(curve.pooled and not curve.sites for curve in assessment.curves)


def test_censored_variable_is_shifted_by_hazard_and_not_by_follow_up():
    def draw_columns(site, rng, row_count):
        x = rng.normal(size=row_count)
        time = rng.weibull(2, row_count) * np.exp(-(0.7 * x + np.log(2.5) * (site == "c")) / 2)
        censoring = rng.uniform(0, 5 if site == "b" else 1.5, row_count)
        return {"x": x, "died": time < censoring, "days": np.minimum(time, censoring)}

    frames = simulate_frames("abcd", draw_columns)
    federation = build_federation(frames, declarations={"follow_up": {"died": "days"}})
    assessment = run_assessment(federation, {"x": (), "died": ("x",)})
    assert collect_shifts(assessment) == {("c", "died", "level")}
    assert assessment.shifts["c"][0].size == pytest.approx(2.5, rel=0.2)


def draw_categorical_columns(site, rng, row_count):
    probabilities = [0.2, 0.3, 0.5] if site == "b" else [0.5, 0.3, 0.2]
    unit = rng.choice(3, row_count, p=probabilities)
    risk = np.array([0.1, 0.3, 0.5])[unit] + (0.2 if site == "c" else 0)
    died = rng.random(row_count) < risk
    return {
        "unit": np.array(["home", "ward", "icu"])[unit],
        "died": died.astype(int) if site == "d" else np.where(died, "yes", "no"),
        "stay": 3.0 * unit + rng.normal(size=row_count),
    }


CATEGORICAL_GRAPH = {"unit": (), "died": ("unit",), "stay": ("unit",)}


def test_categorical_shift_is_sized_in_percentage_points():
    frames = simulate_frames("abcd", draw_categorical_columns)
    assessment = run_assessment(frames, CATEGORICAL_GRAPH)
    assert collect_shifts(assessment) == {("b", "unit", "population"), ("c", "died", "level")}
    assert assessment.shifts["c"][0].size == pytest.approx(20, abs=4)
    assert assessment.shifts["c"][0].description.startswith("'yes' is")


def test_site_is_unassessed_when_labels_differ():
    frames = simulate_frames("ade", draw_categorical_columns)
    frames["e"] = frames["e"].with_columns(unit="station " + pl.col("unit"))
    assessment = run_assessment(frames, CATEGORICAL_GRAPH)
    assert collect_shifts(assessment) == set()
    assert list_unassessed(assessment) == [("e", ["died", "stay", "unit"])]


def test_missing_values_neither_create_nor_mask_shifts():
    frames = simulate_chain(d={"level": 6})
    rng = np.random.default_rng(1)
    for site, column in [("a", "age"), ("b", "dose"), ("d", "dose")]:
        missing_rows = np.flatnonzero(rng.random(1000) < 0.35)
        frames[site] = frames[site].with_columns(frames[site][column].scatter(missing_rows, None))
    assert collect_shifts(run_assessment(frames)) == {("d", "dose", "level")}


def test_shift_is_detected_at_small_site():
    frames = simulate_chain("abc", row_count=4000) | {
        "d": simulate_patients(9, 60),
        "e": simulate_patients(8, 60, level=8),
    }
    assert collect_shifts(run_assessment(frames)) == {("e", "dose", "level")}
