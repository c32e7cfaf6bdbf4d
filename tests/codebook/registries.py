"""A simulated registry in which `statin` lowers `ldl` by 20 and has known effects on events."""

import re

import numpy as np
import polars as pl
import pytest
import yaml

from orion_core import EffectSettings, InputError
from orion_core.analysis.tasks.effect.estimand import open_effect_study
from orion_core.messages.limits import DEFAULT_POLICY, SiteLimits
from orion_core.site.federation import LocalFederation
from orion_core.site.tables.reader import read_sites

LDL_DIFFERENCE, ODDS_RATIO, HAZARD_RATIO = -20, 0.4, 0.6
SITE_SIZES = {"harbour": 350, "hill": 400, "valley": 300}
IS_VALLEY = pl.col("site") == "valley"
ROW_INDEX = pl.int_range(pl.len())

each_policy = pytest.mark.parametrize("default_policy", [False, True], ids=["local", "policy"])


def simulate_registry(site_sizes=SITE_SIZES, seed=0):
    """Return all sites' rows. `age` confounds `ldl`, `infarct`, and `death` at `days`."""
    rng, row_count = np.random.default_rng(seed), sum(site_sizes.values())
    z = rng.normal(size=row_count)
    statin = rng.logistic(size=row_count) < 0.7 * z
    lifetime = rng.exponential(1000 * np.exp(-0.4 * z) / HAZARD_RATIO**statin)
    last_contact = rng.uniform(600, 1800, row_count)
    log_odds = -0.6 + 0.6 * z + np.log(ODDS_RATIO) * statin
    return pl.DataFrame(
        {
            "site": np.repeat(list(site_sizes), list(site_sizes.values())),
            "age": (66 + 9 * z).round(1),
            "sex": rng.choice(["female", "male"], row_count, p=[0.35, 0.65]),
            "statin": statin.astype(int),
            "ldl": (130 + 8 * z + LDL_DIFFERENCE * statin + rng.normal(0, 15, row_count)).round(1),
            "infarct": (rng.logistic(size=row_count) < log_odds).astype(int),
            "days": np.ceil(np.minimum(lifetime, last_contact)),
            "death": (lifetime < last_contact).astype(int),
        }
    )


def replace_where(frame, condition, name, value):
    return frame.with_columns(pl.when(condition).then(value).otherwise(name).alias(name))


def split_sites(frame):
    parts = frame.partition_by("site", as_dict=True, include_key=False)
    return {site: part for (site,), part in parts.items()}


def open_roles(frame, default_policy, outcome, treatment="statin", adjust=("age",), **arguments):
    """Return the Study and the roles of an effect job, without fitting it."""
    settings = EffectSettings.from_arguments(
        treatment=treatment, outcome=outcome, adjust=adjust, **arguments
    )
    tables = read_sites(split_sites(frame), study=settings.study)
    with LocalFederation(tables, DEFAULT_POLICY if default_policy else SiteLimits()) as federation:
        study, roles = open_effect_study(federation, settings)
        assert federation.round_count <= 3
    return study, roles


def catch_error(*arguments, **settings):
    """Return the InputError that `open_roles` must raise."""
    with pytest.raises(InputError) as raised:
        open_roles(*arguments, **settings)
    return raised.value


def parse_study_lines(error):
    """Return the study that a user would copy from the message."""
    return yaml.safe_load(re.search(r"Study lines: `(.*)`\.$", error.message)[1])
