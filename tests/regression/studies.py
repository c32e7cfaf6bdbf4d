"""A simulated study with one outcome for each model family, and functions that fit it."""

import numpy as np
import pandas as pd

from orion_core.analysis.regression.fit import PooledFit
from orion_core.analysis.regression.newton import fit_model
from orion_core.analysis.regression.rounds import run_rounds
from orion_core.messages.design import LevelTerm, NumericTerm
from orion_core.messages.limits import SiteLimits
from orion_core.messages.regression import Model, ModelFamily
from orion_core.site.federation import LocalFederation
from orion_core.site.tables.reader import read_table

LOCAL_LIMITS = SiteLimits()
DRUG, AGE = LevelTerm("drug", ("1",)), NumericTerm("age", 60, 10)
TERMS = (DRUG, AGE, LevelTerm("stage", ("b", "c")))
DRUG_EFFECT = -0.7
_MODEL_FIELDS = {
    ModelFamily.LINEAR: {"outcome": NumericTerm("sbp", 140, 12)},
    ModelFamily.LOGISTIC: {"outcome": LevelTerm("stroke", ("1",))},
    ModelFamily.ORDINAL: {"outcome": LevelTerm("pain", ("0", "1", "2", "3"))},
    ModelFamily.POISSON: {"outcome": NumericTerm("attacks"), "person_time": "years"},
    ModelFamily.COX: {"outcome": LevelTerm("death", ("1",)), "time": "days"},
}


def simulate_study(seed: int, site_count: int = 3, site_rows: int = 200) -> pd.DataFrame:
    """Age confounds `drug`, whose coefficient is DRUG_EFFECT, or ten times that for `sbp`."""
    rng, size = np.random.default_rng(seed), site_count * site_rows
    sites = np.arange(size) // site_rows
    age, stage = rng.normal(60, 10, size).round(), rng.integers(3, size=size)
    drug = 1 * (rng.logistic(size=size) < (age - 60) / 15)
    predictor = DRUG_EFFECT * drug + 0.05 * (age - 60) + 0.3 * stage
    predictor += rng.normal(0, 0.4, site_count)[sites]
    years = rng.uniform(0.5, 2, size).round(2)
    event_time, censoring_time = rng.exponential(60 / np.exp(predictor)), rng.uniform(20, 120, size)
    days = np.ceil(np.minimum(event_time, censoring_time))
    return pd.DataFrame({
        "site": [f"site{index:02d}" for index in sites],
        "age": age,
        "stage": np.array(["a", "b", "c"])[stage],
        "drug": drug,
        "sbp": (140 + 10 * predictor + rng.normal(0, 10, size)).round(1),
        "stroke": 1 * (rng.logistic(size=size) < predictor - 0.5),
        "pain": np.digitize(predictor + rng.logistic(size=size), [-1.5, 0, 1.2]),
        "years": years,
        "attacks": rng.poisson(years * np.exp(predictor)),
        "entry": np.floor(days * rng.random(size) * (rng.random(size) < 0.4)),
        "days": days,
        "death": 1 * (event_time <= censoring_time),
    })  # fmt: skip


def build_model(family: ModelFamily, **fields) -> Model:
    return Model(family, **{"terms": TERMS} | _MODEL_FIELDS[family] | fields)


def build_federation(
    frame: pd.DataFrame, limits: SiteLimits = LOCAL_LIMITS, seed: int = 0
) -> LocalFederation:
    groups = frame.groupby("site")
    tables = {site: read_table(site, rows.drop(columns="site")) for site, rows in groups}
    return LocalFederation(tables, limits, seed)


def fit_frame(frame: pd.DataFrame, model: Model, limits: SiteLimits = LOCAL_LIMITS) -> PooledFit:
    with build_federation(frame, limits) as federation:
        return run_rounds(federation.fetch_totals, fit_model(model))
