"""The CPU time that a study adds to reading a million rows. Run this module to print it."""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.markdown import format_table
from orion_core import StudyDefinition
from orion_core.site.tables.reader import read_sites

ROW_COUNT, REPEAT_COUNT = 1_000_000, 5
# It changes six of the ten columns, derives one, and selects a cohort.
STUDY = StudyDefinition(
    variables={
        "age": {"range": [0, 120]},
        "sex": {"levels": ["female", "male"]},
        "creatinine": {"unit": "mg/dL"},
        "temperature": {"unit": "degC"},
        "catheter": "binary",
        "death30": {"type": "binary", "derive": "died = 1 AND days <= 30"},
        **{f"x{index}": {} for index in range(3)},
    },
    include=["age >= 18"],
    rename={"Kreatinin": "creatinine"},
    recode={"sex": {"w": "female", "m": "male"}, "died": {1: 0, 2: 1}},
    units={"creatinine": 0.011312, "temperature": "degF"},
)


def simulate_table() -> pl.DataFrame:
    rng, size = np.random.default_rng(0), ROW_COUNT
    return pl.DataFrame(
        {
            "age": rng.normal(60, 15, size).round(1),
            "sex": rng.choice(["w", "m"], size),
            "Kreatinin": rng.lognormal(4.5, 0.4, size).round(1),
            "temperature": rng.normal(99, 2, size).round(1),
            "catheter": rng.integers(0, 2, size),
            "died": rng.integers(1, 3, size),
            "days": rng.integers(1, 400, size),
            **{f"x{index}": rng.normal(size=size).round(3) for index in range(3)},
        }
    )


def measure_read(path: Path, study: StudyDefinition | None) -> float:
    start = time.process_time()
    read_sites(path, study=study)
    return time.process_time() - start


def compare_reads(path: Path) -> list[str]:
    pairs = [(measure_read(path, None), measure_read(path, STUDY)) for _ in range(REPEAT_COUNT)]
    plain, with_study = np.min(pairs, axis=0)
    return [path.suffix, f"{plain:.2f}", f"{with_study:.2f}", f"{with_study / plain - 1:+.0%}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        table, csv, parquet = (
            simulate_table(),
            Path(directory, "a.csv"),
            Path(directory, "a.parquet"),
        )
        table.write_csv(csv)
        table.write_parquet(parquet)
        header = ["Source", "Without a study", "With it", "Change"]
        print(format_table(header, list(map(compare_reads, (csv, parquet)))))
