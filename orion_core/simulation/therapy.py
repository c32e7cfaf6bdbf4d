"""A simulated cancer therapy that is beneficial, but appears harmful in a confounded registry.

The parameters are plausible, but have no clinical validity.
"""

import numpy as np
import polars as pl

HAZARD_RATIO = 0.7


def simulate_therapy(seed: int = 0) -> dict[str, pl.DataFrame]:
    """Return a trial, and a registry with longer follow-up in which nodes confound the therapy."""
    rng = np.random.default_rng(seed)
    return {
        "registry": _simulate_site(rng, rows=3000, years=10, randomised=False),
        "trial": _simulate_site(rng, rows=1200, years=5, randomised=True),
    }


def _simulate_site(
    rng: np.random.Generator, rows: int, years: int, randomised: bool
) -> pl.DataFrame:
    age = rng.normal(56, 11, rows).round()
    size = rng.lognormal(3.1, 0.45, rows).round()
    nodes = rng.negative_binomial(0.8, 0.8 / (0.8 + size / 8))
    log_nodes = np.log1p(nodes)
    odds = np.exp(-2.6 + 1.5 * log_nodes + 0.04 * (age - 56))
    therapy = rng.random(rows) < (0.5 if randomised else odds / (1 + odds))
    hazard = np.exp(0.6 * log_nodes + 0.01 * size) * HAZARD_RATIO**therapy / 9000
    relapse, censoring = rng.exponential(1 / hazard), 365 * years * rng.uniform(0.4, 1, rows)
    return pl.DataFrame(
        {
            "age": age,
            "size": size,
            "nodes": nodes,
            "therapy": np.where(therapy, "yes", "no"),
            "relapse": (relapse < censoring).astype(int),
            "days": np.ceil(np.minimum(relapse, censoring)),
        }
    )
