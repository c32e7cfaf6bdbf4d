"""Simulated sites with covariate shift in the causes and one invariant outcome mechanism."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from orion_core.base.arrays import Floats

Curve = Callable[[Floats], Floats]
OUTCOME = "outcome"
NOISE_SAMPLERS: dict[str, Callable[[np.random.Generator, int], Floats]] = {
    "Gaussian": lambda rng, size: rng.standard_normal(size),
    "heavy-tailed": lambda rng, size: rng.standard_t(4, size) / np.sqrt(2),
    "skewed": lambda rng, size: rng.exponential(size=size) - 1,
    "uniform": lambda rng, size: rng.uniform(-1, 1, size) * np.sqrt(3),
}


@dataclass(frozen=True)
class TransferCase:
    sources: dict[str, pl.DataFrame]
    target: pl.DataFrame
    causes: list[str]


def simulate_sites(
    cause_count: int,
    variable_count: int = 8,
    *,
    effect_count: int = 0,
    site_count: int = 3,
    row_count: int = 1000,
    noise: str = "Gaussian",
    seed: int = 0,
) -> TransferCase:
    """Simulate the source sites and one target site.

    Half of the variables that are neither causes nor effects of the outcome depend on a cause.
    """
    rng = np.random.default_rng([seed, cause_count, variable_count, effect_count])
    shape, site_shape = (site_count + 1, row_count), (site_count + 1, 1)

    def draw_shifted_normal() -> Floats:
        means, stds = rng.uniform(-0.7, 0.7, site_shape), rng.uniform(0.7, 1.3, site_shape)
        return means + stds * rng.standard_normal(shape)

    columns = [draw_shifted_normal() for _ in range(cause_count)]
    outcome = 0.5 * NOISE_SAMPLERS[noise](rng, (site_count + 1) * row_count).reshape(shape)
    outcome += sum(_draw_curve(rng)(column) for column in columns)
    if cause_count > 1:
        outcome += 0.3 * columns[0] * np.tanh(columns[1])
    for _ in range(effect_count):
        # The intercept differs between sites, which a test of residual scales cannot detect.
        errors = rng.uniform(-1, 1, site_shape) + 0.5 * rng.standard_normal(shape)
        columns.append(_draw_curve(rng)(outcome / outcome.std()) + errors)
    for index in range(variable_count - 1 - len(columns)):
        has_parent = cause_count and index % 2
        signal = _draw_curve(rng)(columns[rng.integers(cause_count)]) if has_parent else 0
        columns.append(signal + draw_shifted_normal())

    names = [f"x{index:02d}" for index in rng.permutation(len(columns))]
    columns_by_name = dict(zip(names, columns, strict=True)) | {OUTCOME: outcome}
    *tables, target = (
        pl.DataFrame({name: column[site] for name, column in columns_by_name.items()})
        for site in range(site_count + 1)
    )
    sources = {f"site{index}": table for index, table in enumerate(tables)}
    return TransferCase(sources, target, sorted(names[:cause_count]))


def _draw_curve(rng: np.random.Generator) -> Curve:
    """Draw a smooth function whose standard deviation on a standard normal input is 0.5 to 1."""
    rate, offset = rng.uniform(0.8, 1.8), rng.uniform(-1, 1)
    curves: list[Curve] = [
        lambda x: x,
        lambda x: np.sin(rate * x + offset),
        lambda x: np.arctan(2 * rate * (x - offset)),
        lambda x: np.log(np.cosh(rate * (x - offset))),
        lambda x: 1 / (1 + (rate * (x - offset)) ** 2),
    ]
    curve = curves[rng.integers(len(curves))]
    weight = rng.choice([-1, 1]) * rng.uniform(0.5, 1) / curve(rng.standard_normal(2000)).std()
    return lambda x: weight * curve(x)
