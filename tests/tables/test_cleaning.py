"""Tests that sentinels, imputed values and mixed units are masked, and valid values are not."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from orion_core.base.errors import InputError
from tests.tables.clinics import (
    BASE_EDGES,
    assert_graph,
    get_flagged_columns,
    make_clinic_frame,
    make_clinic_tables,
    make_edges,
    write_tables,
)
from tests.tables.samples import get_column, get_findings, read_source


def get_sentinels(table):
    return {c.name: c.guessed_sentinels for c in table.recorded.columns if c.guessed_count}


def make_amount_sampler(mean, std, decimals=0):
    return lambda rng, row_count: np.abs(rng.normal(mean, std, row_count)).round(decimals)


def make_choice_sampler(*responses):
    return lambda rng, row_count: rng.choice(np.array(responses, dtype=object), row_count)


SCALE, BINARY, YES_NO = (
    make_choice_sampler(1, 2, 3, 4, 5),
    make_choice_sampler(0, 1),
    make_choice_sampler("yes", "no"),
)
ORDINAL = make_choice_sampler("gut", "mittel", "schlecht")
# (sampler of q1, sampler of q2, sentinels of q1, sentinels of q2)
SENTINEL_CASES = {
    "biobank": (make_amount_sampler(8, 1), make_amount_sampler(25, 4), [-1, -3], [-1, -3]),
    "panel": (make_choice_sampler(0, 1, 2, 3), make_amount_sampler(900, 300), [-1, -2], [-1, -2]),
    "survey": (make_choice_sampler(1, 2), SCALE, [7, 9], [7, 9]),
    "adjacent to scale": (
        make_choice_sampler(*range(1, 8)),
        make_choice_sampler(*range(1, 8)),
        [8, 9],
        [8, 9],
    ),
    "below a signed scale": (
        make_choice_sampler(*range(-2, 3)),
        make_choice_sampler(*range(-3, 4)),
        [-8, -9],
        [-7, -8],
    ),
    "one nine": (BINARY, BINARY, [9], [9]),
    "minus one": (BINARY, BINARY, [-1], [-1]),
    "two widths": (make_amount_sampler(30, 8), SCALE, [77, 88], [8]),
    "outlying and adjacent": (make_amount_sampler(120, 15), SCALE, [999], [9]),
    "unusual sentinels": (SCALE, make_amount_sampler(12, 3), [55], [50]),
    "third response": (make_choice_sampler(1, 2), make_choice_sampler(1, 2), [3], [3]),
    "zeros": (make_amount_sampler(95, 12), make_amount_sampler(27, 4, 1), [0], [0]),
    "null flavours": (BINARY, BINARY, ["UNK", "NASK"], ["ASKU"]),
    "stata": (BINARY, SCALE, [".a", ".b"], [".r"]),
    "letters": (
        make_choice_sampler("Y", "N"),
        make_choice_sampler("Y", "N"),
        ["U", "R"],
        ["U", "R"],
    ),
    "words among digits": (BINARY, SCALE, ["odmowa"], ["nie wiem"]),
    "german": (ORDINAL, ORDINAL, ["keine Angabe"], ["weiß nicht"]),
    "finnish": (
        make_choice_sampler("kyllä", "ei"),
        make_choice_sampler("hyvä", "huono", "keski"),
        ["eos"],
        ["eos"],
    ),
    "shared levels": (ORDINAL, ORDINAL, ["entfällt"], ["entfällt"]),
    "refused": (YES_NO, make_choice_sampler("rent", "own", "family"), ["Refused"], ["Refused"]),
    "means": (make_amount_sampler(26, 4, 1), make_amount_sampler(5, 1, 1), [26.037], [4.981]),
    "medians": (make_amount_sampler(140, 20), make_amount_sampler(250, 60), [140], [250]),
    "normal values": (make_amount_sampler(135, 20), make_amount_sampler(6, 1.5, 1), [120], [5.0]),
}


def add_refusals(name, rate=0.12, overlap=1.0):
    first, second, *sentinels = SENTINEL_CASES[name]

    def transform_table(rng, table):
        row_count = len(table)
        refuses = rng.random(row_count) < rate
        for question, sample, options in zip(("q1", "q2"), (first, second), sentinels, strict=True):
            is_masked = refuses & (rng.random(row_count) < overlap)
            table[question] = np.where(
                is_masked, make_choice_sampler(*options)(rng, row_count), sample(rng, row_count)
            )
        return table

    return transform_table


@pytest.mark.parametrize("name", SENTINEL_CASES)
def test_shared_sentinels_are_masked_and_create_no_edge(name):
    tables = make_clinic_tables(add_refusals(name))
    assert_graph(tables)
    for question, sentinels in zip(("q1", "q2"), SENTINEL_CASES[name][2:], strict=True):
        is_valid = ~tables["east"][question].isin(sentinels)
        assert get_column(read_source(tables["east"]), question).observed_count == is_valid.sum()


@pytest.mark.parametrize(
    ("name", "row_counts", "rate", "overlap"),
    [
        ("biobank", (6000,), 0.004, 1),
        ("survey", (60, 150, 900), 0.15, 1),
        ("survey", (500, 500), 0.4, 1),
        ("letters", (500, 500), 0.2, 0.5),
    ],
)
def test_shared_sentinels_are_found_at_other_sizes_and_rates(name, row_counts, rate, overlap):
    result = assert_graph(make_clinic_tables(add_refusals(name, rate, overlap), row_counts))
    assert get_flagged_columns(result, "shared_code") == {"q1", "q2"}


def test_true_edge_survives_sentinel_masking():
    def transform_table(rng, table):
        refuses, sleep = rng.random(400) < 0.1, rng.integers(4, 11, 400)
        mood = 3 * sleep + rng.integers(0, 9, 400)
        return table.assign(sleep=np.where(refuses, -3, sleep), mood=np.where(refuses, -1, mood))

    assert_graph(make_clinic_tables(transform_table), BASE_EDGES | make_edges("sleep mood"))


def test_only_sentinels_are_masked_unless_declared_otherwise():
    rng = np.random.default_rng(0)
    frame = add_refusals("survey")(rng, make_clinic_frame(rng))
    table = read_source(frame)
    assert get_sentinels(table) == {"q1": ("7", "9"), "q2": ("7", "9")}
    assert get_column(table, "q1").levels == ("1", "2")
    assert get_column(table, "q2").observed_count == (frame.q2 <= 5).sum()
    assert get_column(read_source(frame, missing={"q2": []}), "q2").observed_count == 400
    assert (
        get_column(read_source(frame, missing={"q1": [7, 9]}), "q2").observed_count
        == (frame.q2 <= 5).sum()
    )


@pytest.mark.parametrize(
    "sample", [SCALE, make_amount_sampler(20, 25, 1), lambda rng, n: rng.normal(1, 3, n)]
)
def test_ambiguous_shared_zeros_raise_until_declared(sample):
    def transform_table(rng, table):
        is_observed = rng.random(400) > 0.15
        return table.assign(q1=is_observed * sample(rng, 400), q2=is_observed * sample(rng, 400))

    with pytest.raises(InputError, match=r"zero in the same rows.*`missing: \{q1: 0, q2: 0\}`"):
        assert_graph(make_clinic_tables(transform_table))
    assert_graph(make_clinic_tables(transform_table), declarations={"missing": {"q1": 0, "q2": 0}})


def test_zero_age_and_blood_count_are_sentinels():
    frame = add_refusals("zeros")(
        np.random.default_rng(0), make_clinic_frame(np.random.default_rng(1))
    )
    table = read_source(frame.rename(columns={"q1": "platelet_count", "q2": "age_years"}))
    assert get_sentinels(table) == {"platelet_count": ("0",), "age_years": ("0",)}


def test_point_mass_at_mean_is_masked_as_imputed():
    rng = np.random.default_rng(0)
    bmi = pd.Series(rng.normal(26, 4, 400).round(1)).mask(rng.random(400) < 0.2)
    table = read_source(make_clinic_frame(rng).assign(bmi=bmi.fillna(bmi.mean())))
    assert (get_findings(table), get_column(table, "bmi").observed_count) == (
        {("filled_gaps", "bmi")},
        bmi.count(),
    )
    recorded = table.recorded.find_column("bmi")
    assert recorded.observed_count == len(bmi) == bmi.count() + recorded.guessed_count
    assert not np.isnan(table.recorded.read_columns(["bmi"])).any()
    assert np.isnan(table.read_columns(["bmi"])).sum() == bmi.isna().sum()


def test_stata_non_response_labels_create_no_edge(tmp_path):
    value_labels = {"q1": {-1: "Do not know", -3: "Rather not"}, "q2": {-1: "?", -3: "Rather not"}}

    def write_stata(table, path):
        pyreadstat.write_dta(table.astype(float), path, variable_value_labels=value_labels)

    assert_graph(
        write_tables(make_clinic_tables(add_refusals("biobank")), tmp_path, "dta", write_stata)
    )


@pytest.mark.parametrize("label", ["Unknown", "Refused", "Keine Angabe"])
def test_non_response_label_is_not_ordinal_level(tmp_path, label):
    rng = np.random.default_rng(0)
    frame = make_clinic_frame(rng).assign(pain=rng.choice([1, 2, 3, 9], 400))
    pyreadstat.write_sav(
        frame,
        tmp_path / "north.sav",
        variable_value_labels={"pain": {1: "mild", 2: "bad", 3: "worst", 9: label}},
        variable_measure={"pain": "ordinal"},
    )
    assert get_column(read_source(tmp_path / "north.sav"), "pain").levels == (
        "mild",
        "bad",
        "worst",
    )


# (mean, standard deviation, decimals, conversion to the secondary unit)
UNITS = {
    "temp": (37, 0.6, 1, lambda x: x * 1.8 + 32),
    "stature": (168, 9, 0, lambda x: x / 2.54),
    "mass": (76, 13, 1, lambda x: x * 2.2046),
    "sugar": (5.8, 1, 1, lambda x: x * 18.02),
    "kreatinin": (85, 18, 2, lambda x: x / 88.4),
    "hb": (13.5, 1.5, 1, lambda x: x * 10),
    "cortisol": (14, 3, 1, lambda x: x * 27.6),
    "iron": (95, 20, 1, lambda x: x * 0.179),
}


def make_mixed_unit_tables(pair, rate):
    def transform_table(rng, table):
        is_converted = rng.random(len(table)) < rate
        for name in pair.split():
            mean, std, decimals, convert = UNITS[name]
            base_values = rng.lognormal(np.log(mean), std / mean, len(table))
            table[name] = np.where(is_converted, convert(base_values), base_values).round(decimals)
        return table

    return make_clinic_tables(transform_table)


@pytest.mark.parametrize(
    ("pair", "rate"),
    [
        ("temp stature", 0.15),
        ("stature mass", 0.3),
        ("sugar kreatinin", 0.5),
        ("hb sugar", 0.04),
    ],
)
def test_mixed_units_are_reported_and_create_no_edge(pair, rate):
    assert get_flagged_columns(
        assert_graph(make_mixed_unit_tables(pair, rate)), "second_unit"
    ) == set(pair.split())


def test_clusters_without_known_conversion_raise_until_declared():
    frame = make_mixed_unit_tables("cortisol iron", 0.2)["east"]
    with pytest.raises(InputError, match=r"other units.*`missing: \{cortisol: \[\], iron: \[\]\}`"):
        read_source(frame)
    assert not read_source(frame, missing={"cortisol": [], "iron": []}).findings


def make_subgroup(rng, group):
    """Scale glucose by urea's conversion factor in `group`, and a titre by 10 in other rows."""
    glucose, titre = rng.lognormal(1.65, 0.1, 600), rng.lognormal(2, 0.2, 600)
    return {"glucose": glucose * 2.8**group, "titre": titre * 10.0 ** rng.permutation(group)}


def make_untreated_doses(rng, group):
    return {name: ~group * rng.normal(60, 6, 600).round() for name in ("chemo_dose", "rt_dose")}


def make_non_smokers(rng, group):
    return {name: ~group * rng.integers(1, 40, 600) for name in ("cigarettes", "years_smoked")}


def make_ceiling_effect(rng, group):
    responses = (4 + 0.9 * rng.normal(size=600) + rng.normal(0, 1.2, (6, 600))).round().clip(1, 7)
    return {f"item{index}": np.where(group, 7, item) for index, item in enumerate(responses)}


def make_ward_level_columns(rng, group):
    ward = np.where(group, 0, rng.integers(1, 40, 600))
    ward_values = np.hstack([np.full((4, 1), 30.0), rng.normal(30, 6, (4, 39)).round(1)])
    return {
        "age": rng.integers(20, 90, 600),
        **dict(zip("abcd", ward_values[:, ward], strict=True)),
    }


def make_date_sized_values(rng, _):
    return {"salary": rng.integers(35000, 49000, 600), "wbc_admission": rng.normal(2e4, 2e3, 600)}


def make_sparse_counts(rng, _):
    return {
        name: rng.negative_binomial(2, 0.15, 600) * (rng.random(600) < 0.3) for name in "abcdef"
    }


@pytest.mark.parametrize(
    "make_columns",
    [
        make_subgroup,
        make_untreated_doses,
        make_non_smokers,
        make_ceiling_effect,
        make_ward_level_columns,
        make_date_sized_values,
        make_sparse_counts,
    ],
)
def test_valid_clusters_and_point_masses_give_no_findings(make_columns):
    rng = np.random.default_rng(0)
    table = read_source(pd.DataFrame(make_columns(rng, rng.random(600) < 0.15)))
    assert (table.row_count, table.findings) == (600, ())


def make_correlated_extremes(rng, row_count):
    """Return columns whose extreme values coincide because of a common cause."""
    severity, treated, male = (
        rng.normal(size=row_count),
        rng.random(row_count) < 0.7,
        rng.random(row_count) < 0.5,
    )

    def sample_scale(low, high):
        middle, std = (low + high) / 2, (high - low) / 3.5
        return (middle + std * (severity + rng.normal(0, 0.5, row_count))).round().clip(low, high)

    def sample_ordinal(*levels):
        return np.array(levels)[sample_scale(0, len(levels) - 1).astype(int)]

    return {
        **{f"days{item}": sample_scale(0, 7) for item in range(2)},
        **{f"pain{item}": sample_scale(0, 9) for item in range(2)},
        **{f"change{item}": sample_scale(-2, 2) for item in range(2)},
        **{f"trend{item}": sample_scale(-1, 1) for item in range(2)},
        **{f"grade{item}": sample_ordinal("low", "mid", "high") for item in range(2)},
        **{f"habit{item}": sample_ordinal("no", "sometimes", "yes") for item in range(2)},
        "saturation": (97 - 2 * severity + rng.normal(size=row_count)).round().clip(0, 99),
        "systolic": (130 + 15 * severity + rng.normal(0, 8, row_count)).round(-1),
        "treated": treated,
        "dose": treated * rng.normal(60, 5, row_count).round(),
        "weeks": treated * rng.normal(30, 3, row_count).round(),
        "male": male,
        "testosterone": (rng.lognormal(0.3, 0.3, row_count) * np.where(male, 10, 1)).round(2),
    }


@pytest.mark.parametrize("row_count", [80, 400, 3000])
def test_coinciding_valid_extremes_are_not_masked(row_count):
    for seed in range(3):
        table = read_source(
            pd.DataFrame(make_correlated_extremes(np.random.default_rng(seed), row_count))
        )
        assert {column.observed_count for column in table.columns} == {row_count}
