"""Code lengths for a continuous child's residuals that adapt to their distribution and scale."""

import math

from numpy import float32, float64, sqrt, uint32

from orion_core.base.arrays import Floats32, Indices, Record
from orion_core.base.jit import compile_helper
from orion_core.site.mars import forward
from orion_core.site.mars.basis import MarsBasis
from orion_core.site.mars.forward import Workspace
from orion_core.site.mars.stepwise import RANK_TOLERANCE, prune_terms
from orion_core.site.mars.vectors import ZERO, compute_dot, fill_vector, subtract_mean

BIN_COUNT, PADDING = 128, 16
HISTOGRAM_SHAPE = (3, BIN_COUNT + 2 * PADDING)
# Half-widths of the candidate triangular kernels, in bins.
BANDWIDTHS = (13, 5, 2)
MIN_ROWS_TIMES_BANDWIDTH = 1000
HISTOGRAM_PRIOR_ROWS = 2.0
HISTOGRAM_COST = 4.0  # bits
# The histogram is tried only if the normality statistic reaches this χ² value.
MIN_NONNORMALITY = 12.0
MIN_RELATIVE_SCALE = 0.1  # the fitted noise scale, as a fraction of its mean


@compile_helper
def compute_gaussian_bits(row_count: float, variance: float) -> float:
    """Return the Gaussian code length n/2 · log₂(2πeσ²)."""
    return 0.5 * row_count * math.log2(2 * math.pi * math.e * variance)


@compile_helper
def sum_log2(values: Floats32) -> float:
    """Return Σ log₂ of values between 1e-4 and 1e4, with one logarithm per block of 64."""
    total = 0.0
    for start in range(0, len(values), 64):
        block, product = values[start : start + 64], 1.0
        for i in range(len(block)):
            product *= block[i]
        total += math.log2(product)
    return total


@compile_helper
def _compute_histogram_bits(work: Workspace, mean_abs: float) -> float:
    """Return the leave-one-out code length of `work.residual` under a smoothed histogram.

    The residuals are divided by twice `mean_abs`, their mean absolute value, and mapped to (−1, 1),
    so that any tail gets a few wide bins.
    """
    row_count, width = len(work.residual), 2 * mean_abs + 1e-12
    position, slope, inverse_width = work.scratch[0], work.scratch[1], float32(1 / width)
    half_range, centre = float32(0.5 * BIN_COUNT - 1e-3), float32(PADDING + 0.5 * (BIN_COUNT - 1))
    for i in range(row_count):
        z = work.residual[i] * inverse_width
        shrinkage = float32(1) / sqrt(float32(1) + z * z)
        position[i] = z * shrinkage * half_range + centre
        slope[i] = max(shrinkage, float32(1e-4))
    jacobian = row_count * math.log2(2 * width / BIN_COUNT) - 3 * sum_log2(slope)

    counts, position_sums, cumulative = work.histogram[0], work.histogram[1], work.histogram[2]
    fill_vector(counts, 0.0)
    fill_vector(position_sums, 0.0)
    for i in range(row_count):  # linear binning, so that the alignment of the bins does not matter
        lower_bin = uint32(position[i])
        counts[lower_bin] += 1
        position_sums[lower_bin] += position[i]
    for b in range(PADDING + BIN_COUNT - 1, PADDING - 2, -1):
        upper_weight = position_sums[b] - b * counts[b]
        counts[b] -= upper_weight
        counts[b + 1] += upper_weight
    counts[PADDING] += counts[PADDING - 1]
    counts[PADDING + BIN_COUNT - 1] += counts[PADDING + BIN_COUNT]
    for b in range(PADDING):  # reflection at both ends, so that smoothing preserves the mass
        counts[PADDING - 1 - b] = counts[PADDING + b]
        counts[PADDING + BIN_COUNT + b] = counts[PADDING + BIN_COUNT - 1 - b]
    first_sum = second_sum = 0.0
    for b in range(len(counts)):
        cumulative[b] = second_sum
        first_sum += counts[b]
        second_sum += first_sum

    min_bits = 1e30
    for bandwidth in BANDWIDTHS:
        if bandwidth * row_count >= MIN_ROWS_TIMES_BANDWIDTH:
            bits = row_count * math.log2(row_count - 1 + HISTOGRAM_PRIOR_ROWS)
            for b in range(PADDING, PADDING + BIN_COUNT):
                if counts[b]:
                    mass = cumulative[b + bandwidth] - 2 * cumulative[b] + cumulative[b - bandwidth]
                    density = max(mass - bandwidth, 0.0) / bandwidth**2
                    bits -= counts[b] * math.log2(density + HISTOGRAM_PRIOR_ROWS / BIN_COUNT)
            if bits > min_bits:
                break
            min_bits = bits
    return min_bits + jacobian + HISTOGRAM_COST


@compile_helper
def compute_residual_bits(work: Workspace, min_variance: float) -> float:
    """Return the shorter of the Gaussian and histogram code lengths of `work.residual`."""
    residual, row_count = work.residual, float(len(work.residual))
    absolutes = cubes = fourth_powers = ZERO
    squares = 0.0  # in double precision, since its logarithm is multiplied by the row count
    for i in range(len(residual)):
        square = residual[i] * residual[i]
        absolutes += abs(residual[i])
        squares += float64(square)
        cubes += square * residual[i]
        fourth_powers += square * square
    variance = squares / row_count
    bits = compute_gaussian_bits(row_count, max(variance, min_variance))
    if variance <= min_variance:
        return bits
    # The χ² statistics per row of the skewness, the kurtosis and Geary's ratio.
    skewness = (cubes / row_count) ** 2 / variance**3 / 6
    kurtosis = (fourth_powers / row_count / variance**2 - 3) ** 2 / 24
    geary = (absolutes / row_count / math.sqrt(variance) - math.sqrt(2 / math.pi)) ** 2 / 0.045
    if row_count * (skewness + max(kurtosis, geary)) < MIN_NONNORMALITY:
        return bits
    return min(bits, _compute_histogram_bits(work, float64(absolutes) / row_count))


@compile_helper
def fit_scale(
    basis: MarsBasis, model: Record, parents: Indices, cost: float, max_terms: int, work: Workspace
) -> float:
    """Fit the noise scale on `parents`, divide `work.residual` by it, and return Σ log₂ scale.

    The response is √|residual|, which is nearly Gaussian. Each coefficient costs `cost` bits.
    """
    scale, residual = work.scratch[1], work.residual
    for i in range(len(scale)):
        scale[i] = sqrt(abs(residual[i]))
    mean = subtract_mean(scale)
    forward.reset_model(basis, model, parents, cost)
    forward.dot_parents(basis, parents, scale, work.dots)
    forward.dot_candidates(model, work.dots, model.cross_product)
    model.tss = model.rss = max(compute_dot(scale, scale), RANK_TOLERANCE)
    forward.add_hinges(basis, model, max_terms)
    prune_terms(model)
    if not model.term_count:
        return 0.0
    fill_vector(scale, 0.0)
    forward.subtract_fit(basis, model, work.columns, scale)
    inverse_mean = float32(1 / mean)
    for i in range(len(scale)):
        root = max(float32(1) - scale[i] * inverse_mean, ZERO)
        scale[i] = max(root * root, float32(MIN_RELATIVE_SCALE))
        residual[i] /= scale[i]
    return sum_log2(scale)
