"""The code lengths, in bits, of the ORION paper (Mian, Kamp and Vreeken, 2023).

The paper applies L_N to counts that can be zero, where it is undefined. We encode `count + 1`.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from orion_core.base.arrays import Floats, Ints

PRECISION = 3  # The paper's p, as in the authors' implementation.
TRANSFORM_COUNT = 1  # The paper's F. Hinges act only on the untransformed column.
SIGNIFICANCE_BITS = 10


def compute_integer_bits(z: ArrayLike) -> Floats:
    """Return L_N(z), the length of Rissanen's universal code for integers z ≥ 1."""
    term = np.log2(np.asarray(z, dtype=np.float64))
    bits = np.full_like(term, math.log2(2.865064))
    while term.any():
        bits += term
        term = np.log2(np.maximum(term, 1))
    return bits


def compute_subset_bits(set_size: int, subset_size: int) -> float:
    """Return log₂ C(set_size, subset_size)."""
    return math.log2(math.comb(set_size, subset_size))


def compute_parent_set_bits(variable_count: int, parent_count: int) -> float:
    """Return one variable's contribution to L(G*)."""
    size_bits = float(compute_integer_bits(parent_count + 1))
    return size_bits + compute_subset_bits(variable_count, parent_count)


def compute_kept_parents_bits(parent_count: int, kept_count: int) -> float:
    """Return one variable's contribution to L(G^k | G*), which is 0 unless it is a target."""
    if kept_count >= parent_count:
        return 0.0
    return math.log2(parent_count) + compute_subset_bits(parent_count, kept_count)


def compute_parameter_bits(theta: ArrayLike, precision: int = PRECISION) -> Floats:
    """Return L_p of each parameter. A negative exponent costs one extra bit for its sign."""
    magnitude = np.maximum(np.abs(theta), 1e-12)
    # The tolerances stop rounding error from raising the ceiling of an exact power of ten.
    exponent = np.ceil(precision - np.log10(magnitude) - 1e-9)
    mantissa = np.ceil(magnitude * 10.0**exponent - 1e-6)
    exponent_bits = compute_integer_bits(np.abs(exponent) + 1)
    bits: Floats = 1 + exponent_bits + (exponent < 0) + compute_integer_bits(mantissa)
    return bits


def compute_term_bits(hinges: Ints, parents: Ints, transforms: int = TRANSFORM_COUNT) -> Floats:
    """Return a term's part of L(f), without parameters, for T = `hinges` (1 or 2) and P parents."""
    choices = np.where(hinges == 1, parents, parents * (parents + 1) // 2)
    bits: Floats = compute_integer_bits(hinges) + np.log2(choices) + hinges * math.log2(transforms)
    return bits


def compute_term_count_bits(term_count: ArrayLike) -> Floats:
    """Return the part of L(f) that encodes the number of terms."""
    return compute_integer_bits(np.add(term_count, 1))
