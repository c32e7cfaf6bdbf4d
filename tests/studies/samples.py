"""The study of the simulated exports, and helpers that apply a study to small tables."""

import numpy as np
import polars as pl

from orion_core import Settings
from orion_core.site.tables.reader import read_sites

EXPORTS_STUDY = {
    "name": "catheter",
    "variables": {
        "age": {"unit": "year", "range": [0, 120], "derive": "DATEDIFF('year', born, admitted)"},
        "sex": {"levels": ["female", "male"]},
        "creatinine": {"unit": "mg/dL"},
        "temperature": {"unit": "degC", "range": [30, 45]},
        "catheter": "binary",
        "death30": {"type": "binary", "derive": "died = 1 AND last_seen - admitted <= 30"},
    },
    "include": ["age >= 18"],
    "index_row": {"first": "admitted"},
    "knowledge": {
        "tiers": [["age", "sex", "creatinine", "temperature"], ["catheter"], ["death30"]]
    },
    "sites": {
        "north": {
            "rename": {
                "Geburtsdatum": "born",
                "Aufnahme": "admitted",
                "Geschlecht": "sex",
                "Kreatinin": "creatinine",
                "Katheter": "catheter",
            },
            "recode": {"sex": {"w": "female", "m": "male"}},
            "units": {"creatinine": {"factor": 1 / 88.4}},
        },
        "west": {
            "recode": {"sex": {1: "male", 2: "female"}, "died": {1: 0, 2: 1}},
            "units": {"temperature": "degF"},
        },
    },
}


def select_cohort(admissions):
    """Return the cohort of EXPORTS_STUDY, computed directly from tables in one coding."""
    born, admitted = pl.col("born"), pl.col("admitted")
    is_before_birthday = admitted.dt.strftime("%m%d") < born.dt.strftime("%m%d")
    return (
        admissions.with_columns(
            age=admitted.dt.year() - born.dt.year() - is_before_birthday.cast(int),
            death30=(
                (pl.col("died") == 1) & ((pl.col("last_seen") - admitted).dt.total_days() <= 30)
            ).cast(int),
        )
        .filter(pl.col("age") >= 18)
        .filter(admitted == admitted.min().over("patient_id"))
        .select(list(EXPORTS_STUDY["variables"]))
    )


def read_with_study(sources, study, **options):
    return read_sites(sources, study=Settings.from_arguments(study=study).study, **options)


def apply_study(columns, study, **options):
    """Return the table of one site. A filler column keeps rows with only missing values."""
    frame = pl.DataFrame(columns, strict=False)
    frame = frame.with_columns(filler=np.sqrt(np.arange(frame.height) + 0.5))
    return read_with_study({"site": frame}, study, **options)["site"]


def read_values(table, name):
    """Return a recorded column as numbers or labels, with None where it is missing."""
    if (column := table.recorded.find_column(name)) is None:
        return [None] * table.row_count
    [values] = table.recorded.read_columns([column.name])
    if (numbers := column.to_numbers(values)) is not None:
        return [None if np.isnan(number) else number for number in numbers.tolist()]
    return [None if np.isnan(index) else column.levels[int(index)] for index in values]


def get_finding_counts(table, kind):
    return {f.columns[0]: f.count for f in table.findings if f.kind == kind}
