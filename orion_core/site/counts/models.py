"""The saturated and the main-effects model of a contingency table. Code lengths are in nats.

Arrays of counts have shape (child levels, groups).
"""

import math
from typing import NamedTuple, Self

import numpy as np

from orion_core.base.arrays import Bools, Floats, Indices
from orion_core.base.jit import compile_helper
from orion_core.site.counts.patterns import PatternTable
from orion_core.site.counts.sparse import fit_tied_cells, sum_counts

EQUIVALENT_SAMPLE_SIZE = 1.0  # of the Dirichlet prior over the whole table
MARGIN_TOLERANCE = 0.05  # fitting stops when Pearson's χ² of the margins is below this
INITIAL_SWEEPS, MAX_SWEEPS = 3, 40  # the first few often show that a model will not be selected
# The weight of the poolable cost when a site selects a model, as if it were one of about ten sites.
POOLABLE_COST_WEIGHT = 0.15
EPSILON = 1e-12
# A cell's expected deviance is tabulated up to this mean count, and is asymptotic above it.
MAX_TABULATED_MEAN, STEPS_PER_ROOT = 16, 32


def _tabulate_poisson_gains() -> Floats:
    """Return E[n ln(n / mean)] for a Poisson count n, at equal steps of √mean. It tends to ½."""
    steps = np.arange(math.isqrt(MAX_TABULATED_MEAN) * STEPS_PER_ROOT + 2)
    means, counts = (steps[:, None] / STEPS_PER_ROOT) ** 2, np.arange(1, 4 * MAX_TABULATED_MEAN)
    pmf = np.exp(-means) * np.cumprod(means / counts, axis=1)
    return np.asarray((pmf * counts * np.log(counts / (means + EPSILON))).sum(axis=1).round(6))


_POISSON_GAINS = _tabulate_poisson_gains()


class IpfWorkspace(NamedTuple):
    """One thread's buffers for iterative proportional fitting (IPF)."""

    fitted: Floats  # (levels, patterns)
    observed: Floats  # (levels, groups): the margins of all factors, concatenated
    expected: Floats  # (levels, groups): the margin of one factor
    target: Floats  # (levels, groups): what that margin is scaled to
    is_tied: Bools  # like `observed`: the cells that have no parameter of their own
    has_ties: Bools  # (factors,)
    offsets: Indices  # of each factor's first group in `observed`
    scratch: Floats  # (patterns,)

    @classmethod
    def from_table(cls, table: PatternTable) -> Self:
        (level_count, capacity), factor_count = table.counts.shape, len(table.levels)
        fitted, expected, target = np.empty((3, level_count, capacity))
        observed = np.empty((level_count, capacity + factor_count * level_count))
        offsets = np.zeros(factor_count + 1, dtype=np.int32)
        ties = np.zeros(observed.shape, dtype=bool), np.zeros(factor_count, dtype=bool)
        return cls(fitted, observed, expected, target, *ties, offsets, np.empty(capacity))


@compile_helper
def _approximate_log_gamma(x: float) -> float:
    """Evaluate Stirling's series, whose error is below 0.001 for x ≥ 1."""
    return (x - 0.5) * math.log(x) - x + 0.9189385332 + (1 - 1 / (30 * x * x)) / (12 * x)


@compile_helper
def compute_bdeu(counts: Floats, group_count: float) -> tuple[float, float]:
    """Return −ln maximum likelihood of `counts`, and the BDeu code's excess over it.

    The code length is Σ ln Γ(n + α)/Γ(α) over groups minus the same over cells (Heckerman, Geiger
    and Chickering, 1995). `group_count` includes the groups that were not observed.
    """
    group_prior = EQUIVALENT_SAMPLE_SIZE / group_count
    cell_prior = group_prior / len(counts)
    group_base, cell_base = math.lgamma(group_prior), math.lgamma(cell_prior)
    loss = length = 0.0
    for group in range(counts.shape[1]):
        total = 0.0
        for level in range(len(counts)):
            count = counts[level, group]
            if count:
                total += count
                loss -= count * math.log(count)
                length -= _approximate_log_gamma(count + cell_prior) - cell_base
        if total:
            loss += total * math.log(total)
            length += _approximate_log_gamma(total + group_prior) - group_base
    return loss, length - loss


@compile_helper
def compute_margin(counts: Floats, groups: Indices, out: Floats, start: int, stop: int) -> None:
    """Sum `counts` by `groups`, which has one item per pattern, into out[:, start:stop]."""
    for level in range(len(counts)):
        margin = out[level, start:stop]
        for group in range(len(margin)):
            margin[group] = 0.0
    # Adjacent patterns often share a group, so this loop order avoids dependent additions.
    for pattern in range(len(groups)):
        column = np.uintp(start + groups[pattern])
        for level in range(len(counts)):
            out[level, column] += counts[level, pattern]


@compile_helper
def add_margin(
    table: PatternTable, shape: tuple[int, int], factor: int, group_count: int, work: IpfWorkspace
) -> None:
    """Append the two-way table of the child and `factor` to `work.observed`."""
    start, groups = work.offsets[factor], table.levels[factor, : shape[1]]
    work.offsets[factor + 1] = stop = start + group_count
    compute_margin(table.counts[: shape[0]], groups, work.observed, start, stop)
    work.has_ties[factor] = False


@compile_helper
def reset_fit(table: PatternTable, pattern_count: int, fitted: Floats) -> None:
    for level in range(len(fitted)):
        for pattern in range(pattern_count):
            fitted[level, pattern] = table.totals[pattern] / len(fitted)


@compile_helper
def fit_main_effects(
    table: PatternTable, shape: tuple[int, int], factor_count: int, work: IpfWorkspace, sweeps: int
) -> tuple[float, float]:
    """Fit a multinomial logistic model of the first `factor_count` factors without interactions.

    IPF (Deming and Stephan, 1940) continues from `work.fitted`, of which `shape` is in use. Return
    −ln likelihood, and Pearson's χ² of the margins in the last sweep, or 0 after convergence.
    """
    level_count, pattern_count = shape
    fitted, margin, sums, discrepancy = work.fitted[:level_count], work.expected, work.scratch, 0.0
    for _ in range(sweeps):
        discrepancy = 0.0
        for factor in range(factor_count):
            groups, start = table.levels[factor, :pattern_count], work.offsets[factor]
            stop = work.offsets[factor + 1]
            target, group_count = work.observed[:level_count, start:stop], stop - start
            compute_margin(fitted, groups, margin, 0, group_count)
            if work.has_ties[factor]:
                fit_tied_cells(target, margin, work.is_tied[:, start:stop], work.target)
                target = work.target[:level_count, :group_count]
            for pattern in range(pattern_count):
                sums[pattern] = EPSILON
            for level in range(level_count):
                for group in range(group_count):
                    observed, expected = target[level, group], margin[level, group]
                    discrepancy += (observed - expected) ** 2 / (expected + EPSILON)
                    margin[level, group] = observed / (expected + EPSILON)
                for pattern in range(pattern_count):
                    fitted[level, pattern] *= margin[level, np.uintp(groups[pattern])]
                    sums[pattern] += fitted[level, pattern]
            for pattern in range(pattern_count):
                sums[pattern] = table.totals[pattern] / sums[pattern]
            for level in range(level_count):
                for pattern in range(pattern_count):
                    fitted[level, pattern] *= sums[pattern]
        if discrepancy < MARGIN_TOLERANCE or (factor_count == 1 and not work.has_ties[0]):
            discrepancy = 0.0
            break
    loss = 0.0
    for level in range(level_count):
        for pattern in range(pattern_count):
            count = table.counts[level, pattern]
            if count:
                loss -= count * math.log(fitted[level, pattern] / table.totals[pattern] + EPSILON)
    return loss, discrepancy


@compile_helper
def _interpolate_poisson_gain(mean: float) -> float:
    if mean >= MAX_TABULATED_MEAN:
        return 0.5 + 1 / (12 * mean)
    position = math.sqrt(mean) * STEPS_PER_ROOT
    below, above = _POISSON_GAINS[int(position)], _POISSON_GAINS[int(position) + 1]
    return float(below + (position - int(position)) * (above - below))


@compile_helper
def _estimate_prior(counts: Floats, mean: Floats, singletons: Floats) -> tuple[float, float]:
    """Estimate a Dirichlet prior for the groups' frequencies by the method of moments.

    Write its `mean`, and the level counts over groups of one row to `singletons`. Return the ratio
    of disagreement within groups to that between them, which is κ / (κ + 1) for concentration κ,
    and the Good–Turing rate of empty cells (Good, 1953).
    """
    for level in range(len(counts)):
        mean[level] = singletons[level] = 0.0
    within = repeated_count = singleton_count = unit_cell_count = exposure = 0.0
    for group in range(counts.shape[1]):
        total = sum_counts(counts[:, group])
        if total == 1:
            singleton_count += 1
            for level in range(len(counts)):
                singletons[level] += counts[level, group]
        elif total:
            repeated_count, squares = repeated_count + 1, 0.0
            for level in range(len(counts)):
                count = counts[level, group]
                mean[level] += count / total
                squares += count * count
                unit_cell_count += count == 1
                exposure += total * (count <= 1)
            within += (total * total - squares) / (total * (total - 1))
    between = repeated_count
    for level in range(len(counts)):
        between -= mean[level] ** 2 / (repeated_count + EPSILON)
        mean[level] = (mean[level] + singletons[level]) / (repeated_count + singleton_count)
    # The pseudocount of ½ makes the groups count as homogeneous when there is no evidence.
    return min((within + 0.5) / (between + 0.5), 1.0), unit_cell_count / (exposure + EPSILON)


@compile_helper
def estimate_optimism(counts: Floats, scratch: Floats) -> float:
    """Estimate the log-likelihood gain of the observed frequencies over the true probabilities.

    With large counts it is half the number of parameters. Sparse cells use empirical Bayes. Groups
    of one row always fit exactly, so their total is at least their loss as one merged group.
    """
    level_count = len(counts)
    prior_mean, singletons = scratch[:level_count], scratch[level_count : 2 * level_count]
    shrinkage, unseen_rate = _estimate_prior(counts, prior_mean, singletons)
    repeated_optimism = singleton_optimism = singleton_count = merged_loss = 0.0
    for group in range(counts.shape[1]):
        total, optimism = sum_counts(counts[:, group]), 0.0
        if not total:
            continue
        scale = 1 / (total * (1 - shrinkage) + shrinkage)
        for level in range(level_count):
            rate = (counts[level, group] * (1 - shrinkage) + shrinkage * prior_mean[level]) * scale
            if not counts[level, group]:
                rate = max(rate, min(unseen_rate, 0.5 / total))
            # This converts a Poisson count's gain to a binomial count's, within a few per cent.
            correction = (1 - rate) * (1 + 0.75 * rate / total)
            optimism += correction * _interpolate_poisson_gain(total * rate)
        if total == 1:
            singleton_optimism, singleton_count = singleton_optimism + optimism, singleton_count + 1
        else:
            repeated_optimism += optimism
    for count in singletons:
        if count:
            merged_loss += count * math.log(singleton_count / count)
    return repeated_optimism + max(singleton_optimism, merged_loss)


@compile_helper
def compute_null_mean(expected: Floats, group_count: int, sums: Floats) -> float:
    """Return the mean log-likelihood ratio of the saturated model if `expected` is the truth.

    With large counts it is half the degrees of freedom. Each cell contributes its Poisson gain
    times (1 − its row's proportion) × (1 − its column's proportion).
    """
    total = null_mean = 0.0
    for group in range(group_count):
        sums[group] = 0.0
        for level in range(len(expected)):
            sums[group] += expected[level, group]
        total += sums[group]
    for level in range(len(expected)):
        proportion = 0.0
        for group in range(group_count):
            proportion += expected[level, group] / total
        for group in range(group_count):
            weight = (1 - proportion) * (1 - sums[group] / total)
            null_mean += weight * _interpolate_poisson_gain(expected[level, group])
    return null_mean
