"""Simulated hospitals whose outcome has known causes and effects."""

import numpy as np
import polars as pl
import pytest

from orion_core import find_causes


def simulate_hospital(seed, rows=250, noise=0.4):
    """Simulate dose, age → pressure → headache → visits and age → grip, with shared mechanisms."""
    rng = np.random.default_rng(seed)
    age, dose, other = rng.normal(rng.uniform(-0.5, 0.5, (3, 1)), 1, (3, rows))
    pressure = np.sin(1.5 * dose) + 0.5 * age**2 + noise * rng.standard_normal(rows)
    headache = 2 * np.tanh(pressure - 0.5) + 0.4 * rng.standard_normal(rows)
    return pl.DataFrame(
        {
            "age": age,
            "dose": dose,
            "grip": np.cos(age) + 0.3 * rng.standard_normal(rows),
            "headache": headache,
            "other": other,
            "pressure": pressure,
            "visits": headache**2 / 2 + 0.4 * rng.standard_normal(rows),
        }
    )


@pytest.fixture(scope="session")
def make_hospital():
    return simulate_hospital


@pytest.fixture(scope="session")
def hospitals():
    return {site: simulate_hospital(seed) for seed, site in enumerate(["east", "north", "south"])}


@pytest.fixture(scope="session")
def pressure(hospitals):
    return find_causes("pressure", hospitals)
