"""Parameter costs, and conversions between code lengths in bits and χ² statistics."""

import math

import numpy as np
lazy from scipy.special import chdtrc

from orion_core.base.arrays import Floats

# The likelihood-ratio statistic is twice the log-likelihood gain in nats (Wilks, 1938). So under
# the null hypothesis, each degree of freedom gains BITS_PER_CHI_SQUARE bits on average.
CHI_SQUARE_PER_BIT = 2 * math.log(2)
BITS_PER_CHI_SQUARE = 1 / CHI_SQUARE_PER_BIT

_RATES = np.geomspace(1e-6, 0.5, 200)
_ENTROPIES = -_RATES * np.log2(_RATES) - (1 - _RATES) * np.log2(1 - _RATES)


def compute_coefficient_cost(row_count: int) -> float:
    """Return the BIC cost ½ log₂ n (Schwarz, 1978), plus a small-sample correction, in bits."""
    return 0.5 * math.log2(row_count) + (20 / row_count) ** 2


def compute_chi_square_p_value(statistic: float, dof: float) -> float:
    return float(chdtrc(dof, max(0.0, statistic)))


def invert_binary_entropy(entropies: Floats) -> Floats:
    """Return the probability, at most ½, of a Bernoulli variable with each entropy in bits."""
    return np.asarray(np.interp(entropies, _ENTROPIES, _RATES))


def compute_poolable_fraction(row_count: int) -> float:
    """Return the fraction of a coefficient's cost that exceeds its mean gain under the null."""
    poolable_cost = max(0.5 * math.log2(row_count) - BITS_PER_CHI_SQUARE, 0.0)
    return poolable_cost / compute_coefficient_cost(row_count)
