"""Tests that exact functions are reported as derived columns, and strong effects are not."""

import numpy as np
import polars as pl
import pytest

from tests.tables.samples import get_findings, read_source, with_noise_columns


def simulate_patients(row_count, seed):
    rng = np.random.default_rng(seed)
    height = rng.normal(170, 9, row_count)
    dbp = rng.normal(80, 10, row_count)
    return rng, {
        "height": height,
        "weight": (height / 100) ** 2 * rng.lognormal(3.25, 0.15, row_count),
        "dbp": dbp,
        "sbp": dbp + rng.normal(50, 12, row_count),
        "age": rng.integers(20, 90, row_count).astype(float),
        "crp": rng.lognormal(1, 1, row_count),
        "smoker": rng.integers(0, 2, row_count).astype(float),
    }


def record_values(exact, rng, missing_rate=0.0):
    """Round the `exact` values as a clinic would, and set cells to null at `missing_rate`."""
    digits = {"height": 0, "weight": 1, "dbp": 0, "sbp": 0, "crp": 2}
    columns = {name: x.round(digits[name]) if name in digits else x for name, x in exact.items()}
    frame = pl.DataFrame(columns)
    return frame.select(x.set(pl.Series(rng.random(len(x)) < missing_rate), None) for x in frame)


def compute_bmi(p):
    return p["weight"] / (p["height"] / 100) ** 2


def compute_age_band(p):
    return np.array(["young", "adult", "senior", "old"])[np.digitize(p["age"], [35, 55, 75])]


EXACT_FUNCTIONS = {
    "bmi": (lambda p: compute_bmi(p).round(1), "formula", "height", "weight"),
    "BMI": (lambda p: compute_bmi(p).round(), "formula", "height", "weight"),
    "quetelet": (compute_bmi, "formula", "height", "weight"),
    "q": (lambda p: (p["weight"].round(1) / p["sbp"].round()).round(3), "formula", "sbp", "weight"),
    "map": (lambda p: ((p["sbp"] + 2 * p["dbp"]) / 3).round(), "formula", "dbp", "sbp"),
    "pulse_pressure": (lambda p: p["sbp"].round() - p["dbp"].round(), "formula", "dbp", "sbp"),
    "burden": (lambda p: p["age"] + p["weight"].round(1), "formula", "age", "weight"),
    "egfr": (
        lambda p: (175 * p["crp"].round(2) ** -0.3 * p["age"] ** -0.4 * 0.74 ** p["smoker"]).round(
            1
        ),
        *("formula", "age", "crp", "smoker"),
    ),
    "weight_lb": (lambda p: (p["weight"] * 2.2046).round(1), "duplicate", "weight"),
    "age_again": (lambda p: p["age"], "duplicate", "age"),
    "birth_year": (lambda p: 2024 - p["age"], "duplicate", "age"),
    "log_crp": (lambda p: np.log1p(p["crp"].round(2)), "duplicate", "crp"),
    "smoker_text": (lambda p: np.where(p["smoker"], "smokes", "never"), "duplicate", "smoker"),
    "hypertension": (lambda p: p["sbp"].round() >= 140, "grouping", "sbp"),
    "age_band": (compute_age_band, "grouping", "age"),
}


@pytest.mark.parametrize(("row_count", "missing_rate"), [(120, 0), (1500, 0), (1500, 0.15)])
@pytest.mark.parametrize("name", EXACT_FUNCTIONS)
def test_exact_function_is_reported_with_its_inputs(name, row_count, missing_rate):
    formula, kind, *inputs = EXACT_FUNCTIONS[name]
    rng, exact = simulate_patients(row_count, seed=row_count)
    (finding,) = read_source(
        record_values({**exact, name: formula(exact)}, rng, missing_rate)
    ).findings
    assert finding.kind == kind
    assert sorted(finding.columns) == sorted([name, *inputs])
    # Of two duplicates with missing values, the more complete one is kept.
    assert finding.columns[0] == name or (missing_rate and kind == "duplicate")


def test_multiple_relations_are_all_reported():
    rng, exact = simulate_patients(800, seed=1)
    names = ["bmi", "map", "age_again", "birth_year", "age_band"]
    table = read_source(
        record_values(exact | {name: EXACT_FUNCTIONS[name][0](exact) for name in names}, rng)
    )
    assert get_findings(table) == {
        (EXACT_FUNCTIONS[name][1], name, *EXACT_FUNCTIONS[name][2:]) for name in names
    }


def test_total_of_long_questionnaire_is_formula():
    rng = np.random.default_rng(0)
    items = (rng.normal(size=(600, 1)) + rng.normal(size=(600, 21)) + 1.5).round().clip(0, 3)
    frame = pl.DataFrame(items).with_columns(bdi=items.sum(axis=1))
    (finding,) = read_source(frame).findings
    assert (finding.columns[0], len(finding.columns)) == ("bdi", 22)


def test_formula_is_found_despite_few_typos():
    rng, exact = simulate_patients(1000, seed=2)
    total = exact["age"] + exact["weight"].round(1)
    total[:3] = total[:3] * [1000, 1, 1] + [0, 10, -20]
    assert get_findings(read_source(record_values({**exact, "total": total}, rng))) == {
        ("formula", "total", "age", "weight"),
        ("outliers", "total"),
    }


def test_total_is_found_among_many_columns():
    columns = np.random.default_rng(0).normal(size=(400, 300)).round(2)
    frame = pl.DataFrame(columns).with_columns(total=columns[:, [3, 70, 200]].sum(axis=1))
    assert get_findings(read_source(frame)) == {
        ("formula", "total", "column_200", "column_3", "column_70")
    }


STRONG_EFFECTS = {
    "little noise": lambda p, rng: p["age"] + p["weight"] + rng.normal(0, 1, len(p["age"])),
    "second reading": lambda p, rng: (p["sbp"] + rng.normal(0, 1, len(p["age"]))).round(),
    "noisy product": lambda p, rng: p["crp"] * p["age"] * rng.lognormal(0, 0.05, len(p["age"])),
    "clusters": lambda p, rng: 8 * p["smoker"] + rng.normal(size=len(p["age"])),
    "nearly a copy": lambda p, rng: np.append(1 - p["smoker"][0], p["smoker"][1:]),
}


@pytest.mark.parametrize("row_count", [60, 1500])
@pytest.mark.parametrize("effect", STRONG_EFFECTS.values(), ids=STRONG_EFFECTS)
def test_strong_effect_is_not_formula(effect, row_count):
    for seed in range(3):
        rng, exact = simulate_patients(row_count, seed)
        assert (
            get_findings(read_source(record_values({**exact, "y": effect(exact, rng)}, rng)))
            == set()
        )


def test_tiny_noise_in_precise_columns_is_not_formula():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 1000))
    frame = pl.DataFrame({"x": x, "z": z, "y": x + z + noise / 1000}).cast(pl.Float32)
    assert read_source(frame).findings == ()
    assert len(read_source(frame.with_columns(y=pl.col("x") + pl.col("z"))).findings) == 1


def test_formula_among_survivors_drops_no_complete_column():
    rng = np.random.default_rng(0)
    died, last_seen = rng.random(900) < 0.3, rng.integers(150, 400, 900)
    frame = pl.DataFrame({"died": died, "last_seen": last_seen, "walks": rng.integers(0, 9, 900)})
    frame = frame.with_columns(
        days=np.where(died, rng.integers(0, 150, 900), last_seen),
        walks=pl.when(~pl.col("died")).then("walks"),
        seen=pl.when(~pl.col("died")).then("last_seen"),
    )
    derived = {
        names[0]
        for kind, *names in get_findings(read_source(frame))
        if kind in ("formula", "duplicate")
    }
    assert derived <= {"seen"}


def test_columns_differing_only_in_rare_levels_are_not_duplicates():
    rng, exact = simulate_patients(3000, seed=0)
    unknown = rng.random(3000) < 0.05
    first, second = np.where(unknown, "u", "n"), np.where(unknown, "u", "n")
    first[np.flatnonzero(~unknown)[:3]] = second[np.flatnonzero(~unknown)[-3:]] = "y"
    assert get_findings(
        read_source(record_values(exact, rng).with_columns(stent=first, steroid=second))
    ) == {
        ("rare_levels", "stent"),
        ("rare_levels", "steroid"),
    }


def test_one_exception_outside_sample_prevents_duplicate():
    rng, exact = simulate_patients(20_000, seed=0)
    near_copy = np.append(1 - exact["smoker"][0], exact["smoker"][1:])
    assert get_findings(read_source(record_values({**exact, "nicotine": near_copy}, rng))) == set()


@pytest.mark.filterwarnings("error")
def test_event_absent_from_sample_causes_no_division_by_zero():
    event = np.zeros(40_000)
    event[:6] = 1
    assert read_source(with_noise_columns(event=event)).findings == ()
