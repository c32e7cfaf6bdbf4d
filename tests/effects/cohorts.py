"""Small simulated cohorts in which age confounds a drug."""

import numpy as np
import polars as pl
from scipy.special import expit

from orion_core import estimate_effect


def draw_cohort(seed=0, row_count=1200):
    """Return a random generator, and a table of "age" and "drug"."""
    rng = np.random.default_rng(seed)
    age = rng.normal(60, 10, row_count)
    drug = (rng.random(row_count) < expit((age - 60) / 12)) * 1
    return rng, pl.DataFrame({"age": age, "drug": drug})


def add_outcome(rng, cohort, effect):
    """Add an "outcome" that rises with age, by the expression `effect`, and with unit noise."""
    return cohort.with_columns(outcome=pl.col("age") / 10 + effect + rng.normal(size=len(cohort)))


def split_sites(cohort, site_count=3):
    return {f"site{index:02}": cohort[index::site_count] for index in range(site_count)}


def estimate_adjusted(cohort, site_count=3, **settings):
    tables = split_sites(cohort, site_count)
    return estimate_effect("drug", "outcome", tables, **{"adjust": "age"} | settings)


def get_note_kinds(notes):
    return {note.kind for note in notes}


def is_covered(interval, value):
    return interval.low < value < interval.high
