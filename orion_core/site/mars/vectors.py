"""Vector operations over the rows. Factors are evaluated on demand and never stored.

Rows are in single precision, which doubles the speed. Every scalar in a loop must be a float32
too, or the whole loop is promoted to double precision.
"""

from numpy import float32, float64

from orion_core.base.arrays import Floats, Floats32, Record
from orion_core.base.jit import compile_helper

ZERO = float32(0)


@compile_helper
def compute_dot(left: Floats32, right: Floats32) -> float:
    total = ZERO
    for i in range(len(left)):
        total += left[i] * right[i]
    return float64(total)


@compile_helper
def sum_vector(vector: Floats32) -> float:
    total = ZERO
    for i in range(len(vector)):
        total += vector[i]
    return float64(total)


@compile_helper
def find_max_abs(vector: Floats32 | Floats) -> float:
    maximum = ZERO
    for i in range(len(vector)):
        maximum = max(maximum, abs(vector[i]))
    return float64(maximum)


@compile_helper
def subtract_mean(vector: Floats32) -> float:
    """Centre `vector` in place, and return its former mean."""
    mean = sum_vector(vector) / len(vector)
    shift = float32(mean)
    for i in range(len(vector)):
        vector[i] -= shift
    return mean


@compile_helper
def fill_vector(vector: Floats32 | Floats, value: float) -> None:
    for i in range(len(vector)):
        vector[i] = value


@compile_helper
def add_scaled(weight: float, vector: Floats32, out: Floats32) -> None:
    """Add `weight` × `vector` to `out`."""
    scale = float32(weight)
    if weight:
        for i in range(len(out)):
            out[i] += scale * vector[i]


@compile_helper
def unpack_factor(factor: Record) -> tuple[float32, float32, float32]:
    return float32(factor.lower), float32(factor.upper), float32(factor.mean)


@compile_helper
def write_factor(features: Floats32, factor: Record, out: Floats32) -> None:
    """Write the centred factor to `out`. `features` has shape (features, rows)."""
    x, (lower, upper, mean) = features[factor.feature], unpack_factor(factor)
    for i in range(len(out)):
        out[i] = min(max(x[i], lower), upper) - mean


@compile_helper
def add_factor(features: Floats32, factor: Record, weight: float, out: Floats32) -> None:
    """Add `weight` × the centred factor to `out`."""
    x, (lower, upper, mean) = features[factor.feature], unpack_factor(factor)
    for i in range(len(out)):
        out[i] += float32(weight) * (min(max(x[i], lower), upper) - mean)


@compile_helper
def multiply_factor(features: Floats32, factor: Record, vector: Floats32, out: Floats32) -> None:
    """Write `vector` × the centred factor to `out`."""
    x, (lower, upper, mean) = features[factor.feature], unpack_factor(factor)
    for i in range(len(out)):
        out[i] = vector[i] * (min(max(x[i], lower), upper) - mean)


@compile_helper
def dot_primitives(features: Floats32, factors: Record, vector: Floats32, out: Floats) -> None:
    """Set out[p] = `vector` · primitive p, for the leading `factors` that are single primitives.

    `vector` must be centred. Seven knots of a feature share each pass, which triples the speed.
    """
    first = 0
    while first < len(factors) and not factors[first].minus_index:
        feature, last = factors[first].feature, first
        for f in range(first + 1, min(first + 7, len(factors))):
            if factors[f].minus_index or factors[f].feature != feature:
                break
            last = f
        if last == first:
            out[factors[first].plus_index] = _dot_hinge(features[feature], factors[first], vector)
        else:
            _dot_seven_hinges(features[feature], factors[first : last + 1], vector, out)
        first = last + 1


@compile_helper
def _dot_hinge(x: Floats32, factor: Record, vector: Floats32) -> float32:
    total, knot = ZERO, float32(factor.lower)
    for i in range(len(vector)):
        total += vector[i] * max(x[i], knot)
    return total


@compile_helper
def _dot_seven_hinges(x: Floats32, factors: Record, vector: Floats32, out: Floats) -> None:
    last = len(factors) - 1
    f0, f1, f2, f3 = factors[0], factors[1], factors[min(2, last)], factors[min(3, last)]
    f4, f5, f6 = factors[min(4, last)], factors[min(5, last)], factors[last]
    k0, k1, k2, k3 = float32(f0.lower), float32(f1.lower), float32(f2.lower), float32(f3.lower)
    k4, k5, k6 = float32(f4.lower), float32(f5.lower), float32(f6.lower)
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = ZERO
    for i in range(len(vector)):
        s0 += vector[i] * max(x[i], k0)
        s1 += vector[i] * max(x[i], k1)
        s2 += vector[i] * max(x[i], k2)
        s3 += vector[i] * max(x[i], k3)
        s4 += vector[i] * max(x[i], k4)
        s5 += vector[i] * max(x[i], k5)
        s6 += vector[i] * max(x[i], k6)
    out[f0.plus_index], out[f1.plus_index], out[f2.plus_index], out[f3.plus_index] = s0, s1, s2, s3
    out[f4.plus_index], out[f5.plus_index], out[f6.plus_index] = s4, s5, s6
