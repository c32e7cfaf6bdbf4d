"""Four simulated hospitals with one causal model, three of which have an edge removed.

The parameters are plausible, but have no clinical validity.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import polars as pl

from orion_core.base.arrays import Floats

_Effect = Callable[[Floats], Floats]
_Edges = list[tuple[str, str]]


class _Equation:
    """An additive structural equation, with one function in `effects` for each parent."""

    def __init__(self, intercept: float, std: float, decimals: int, **effects: _Effect) -> None:
        self.intercept, self.std, self.decimals, self.effects = intercept, std, decimals, effects


def _tanh(x: Floats, center: float, width: float) -> Floats:
    return np.tanh((x - center) / width)


def _softplus(x: Floats, threshold: float, width: float) -> Floats:
    return np.logaddexp(0, (x - threshold) / width)


# The variables are in topological order.
_EQUATIONS = {
    "age": _Equation(58, 11, 0),
    "bmi": _Equation(25, 2.4, 1, age=lambda x: 5 * np.exp(-(((x - 58) / 12) ** 2))),
    "glucose": _Equation(92, 8, 0, bmi=lambda x: 7 * _softplus(x, 28.5, 1.2)),
    "hba1c": _Equation(6.0, 0.3, 2, glucose=lambda x: 0.8 * _tanh(x, 100, 8)),
    "sbp": _Equation(
        124, 7, 0, age=lambda x: 4 * _softplus(x, 60, 3), bmi=lambda x: 8 * _tanh(x, 28, 2)
    ),
    "egfr": _Equation(
        92, 7, 0, sbp=lambda x: -4 * _softplus(x, 132, 3), hba1c=lambda x: -8 * _tanh(x, 6.3, 0.3)
    ),
    "dose": _Equation(60, 9, 1, egfr=lambda x: 20 * _tanh(x, 85, 7)),
}

# The edges that each hospital's policy removes.
_REMOVED_EDGES: dict[str, _Edges] = {
    "east": [("egfr", "dose")],  # A trial randomises the dose.
    "north": [],
    "south": [("bmi", "sbp")],  # Heavier patients get early antihypertensive treatment.
    "west": [("bmi", "glucose")],  # Glucose is tightly controlled.
}


@dataclass(frozen=True)
class SimulatedHospitals:
    tables: dict[str, pl.DataFrame]
    edges: _Edges
    removed_edges: dict[str, _Edges]

    @property
    def targets(self) -> dict[str, list[str]]:
        return {site: sorted({e for _, e in edges}) for site, edges in self.removed_edges.items()}


def simulate_hospitals(rows: int = 1000, seed: int = 0) -> SimulatedHospitals:
    """Return `rows` simulated patients per hospital, with the true graph and removed edges."""
    rng = np.random.default_rng(seed)
    tables = {site: _simulate_table(rows, removed, rng) for site, removed in _REMOVED_EDGES.items()}
    edges = sorted((cause, name) for name, eq in _EQUATIONS.items() for cause in eq.effects)
    return SimulatedHospitals(tables, edges, deepcopy(_REMOVED_EDGES))


def _simulate_table(row_count: int, removed: _Edges, rng: np.random.Generator) -> pl.DataFrame:
    columns: dict[str, Floats] = {}
    for name, equation in _EQUATIONS.items():
        values = rng.normal(equation.intercept, equation.std, row_count)
        for cause, effect in equation.effects.items():
            term = effect(columns[cause])
            values += term.mean() if (cause, name) in removed else term
        columns[name] = values.round(equation.decimals)
    return pl.DataFrame(columns)
