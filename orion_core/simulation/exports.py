"""One simulated cohort, as three hospitals would export it: in different names, codes and units.

The parameters are plausible, but have no clinical validity.
"""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

ODDS_RATIO = 1.5
_MICROMOLES_PER_MG_DL = 88.4


def simulate_admissions(rows: int = 1500, seed: int = 0) -> dict[str, pl.DataFrame]:
    """Return each hospital's admissions in one coding. Sicker patients more often get a catheter.

    Among adults' first admissions, it multiplies the odds of death within 30 days by ODDS_RATIO.
    """
    rng = np.random.default_rng(seed)
    return {site: _simulate_site(rng, rows) for site in ("east", "north", "west")}


def write_exports(directory: str | Path, rows: int = 1500, seed: int = 0) -> None:
    """Write `simulate_admissions` as east.csv, north.csv and west.csv."""
    east, north, west = simulate_admissions(rows, seed).values()
    (directory := Path(directory)).mkdir(parents=True, exist_ok=True)
    east.write_csv(directory / "east.csv")
    north.select(
        "patient_id",
        Geburtsdatum="born",
        Aufnahme="admitted",
        Geschlecht=pl.col("sex").replace({"female": "w", "male": "m"}),
        Kreatinin=(pl.col("creatinine") * _MICROMOLES_PER_MG_DL).round(1),
        temperature="temperature",
        Katheter=pl.col("catheter").replace_strict({0: "nein", 1: "ja"}),
        died="died",
        last_seen="last_seen",
    ).write_csv(directory / "north.csv", separator=";", decimal_comma=True, date_format="%d.%m.%Y")
    west.with_columns(
        pl.col("sex").replace_strict({"male": 1, "female": 2}),
        (pl.col("temperature") * 1.8 + 32).round(2),
        pl.col("died") + 1,
    ).write_csv(directory / "west.csv", date_format="%m/%d/%Y")


def _simulate_site(rng: np.random.Generator, rows: int) -> pl.DataFrame:
    age = np.clip(rng.normal(58, 22, rows), 1, 99)
    is_male = rng.random(rows) < 0.55
    log_creatinine = rng.normal(0.004 * (age - 58) + 0.15 * is_male, 0.45)
    temperature = rng.normal(37.6, 1, rows).round(1)
    severity = 0.025 * (age - 58) + 1.1 * log_creatinine + 0.3 * (temperature - 37.6)
    catheter = rng.logistic(size=rows) < severity - 0.5
    died = rng.logistic(size=rows) < severity - 1.3 + np.log(ODDS_RATIO) * catheter
    days = np.where(died, rng.integers(1, 31, rows), rng.integers(120, 400, rows))
    admitted = np.datetime64(date(2021, 1, 1)) + rng.integers(0, 1000, rows)
    first = pl.DataFrame(
        {
            "patient_id": 100_000 + rng.choice(900_000, rows, replace=False),
            "born": admitted - (365.25 * age).astype(int),
            "admitted": admitted,
            "sex": np.where(is_male, "male", "female"),
            "creatinine": np.exp(log_creatinine).round(2),
            "temperature": temperature,
            "catheter": catheter.astype(int),
            "died": (died | (rng.random(rows) < 0.15)).astype(int),
            "last_seen": admitted + days,
        }
    )
    readmitted = first.filter(~died & (rng.random(rows) < 0.2))
    readmitted = readmitted.with_columns(
        pl.col("admitted") + pl.duration(days=100),
        catheter=rng.integers(0, 2, readmitted.height),
        temperature=rng.normal(37.6, 1, readmitted.height).round(1),
    )
    return pl.concat([first, readmitted]).sample(fraction=1, shuffle=True, seed=0)
