"""Random edge functions and noise distributions of the simulated families."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from orion_core.base.arrays import Floats

NoiseSampler = Callable[[Generator, int], Floats]

_CURVES: dict[str, Callable[[Floats, float, float, float], Floats]] = {
    "tanh": lambda x, rate, centre, _: np.tanh(rate * (x - centre)),
    "softplus": lambda x, rate, centre, _: np.logaddexp(0, 2 * rate * (x - centre)),
    "gaussian": lambda x, rate, centre, _: np.exp(-rate * np.square(x - centre)),
    "hyperbola": lambda x, rate, centre, _: 0.3 * x + np.hypot(1, rate * (x - centre)),
    "sine": lambda x, rate, _, phase: 0.3 * x + np.sin(rate * x + phase),
}
# Each distribution has mean 0 and variance 1.
_NON_GAUSSIAN_SAMPLERS: dict[str, NoiseSampler] = {
    "exponential": lambda rng, size: rng.standard_exponential(size) - 1,
    "student_t": lambda rng, size: rng.standard_t(4, size) * 0.5**0.5,
    "uniform": lambda rng, size: (rng.random(size) - 0.5) * 12**0.5,
}
# Gauss–Hermite quadrature, for expectations over a standard normal input.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(60)


@dataclass(frozen=True)
class EdgeFunction:
    """A `curve`, standardised for a standard normal input and multiplied by `effect_size`."""

    curve: Callable[[Floats], Floats]
    effect_size: float

    @classmethod
    def from_rng(cls, rng: Generator, is_linear: bool) -> Self:
        curve = _CURVES[rng.choice(list(_CURVES))]
        parameters = rng.uniform([0.7, -0.8, 0], [2, 0.8, 2 * np.pi])
        effect_size = rng.uniform(0.5, 1) * rng.choice([-1, 1])
        return cls(np.positive if is_linear else lambda x: curve(x, *parameters), effect_size)

    def __call__(self, values: Floats) -> Floats:
        node_values = self.curve(_NODES)
        mean = np.average(node_values, weights=_WEIGHTS)
        variance = np.average(np.square(node_values - mean), weights=_WEIGHTS)
        return (self.curve(values) - mean) * self.effect_size / np.sqrt(variance)


def draw_noise_sampler(rng: Generator, is_gaussian: bool) -> NoiseSampler:
    name = rng.choice(list(_NON_GAUSSIAN_SAMPLERS))
    return Generator.standard_normal if is_gaussian else _NON_GAUSSIAN_SAMPLERS[name]
