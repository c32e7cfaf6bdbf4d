"""Family scores summed over the sites, and the penalties that an edge must overcome."""

import math
from collections.abc import Iterable

import numpy as np

from orion_core.analysis import thresholds
from orion_core.analysis.families import Search
from orion_core.analysis.problem import Family, Parents, SearchProblem, toggle_parent
from orion_core.base.arrays import Floats
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT
from orion_core.messages.score import UNITS_PER_BIT


class PooledScores:
    """One search's refined scores, in 1 / UNITS_PER_BIT bits and indexed [child][parents]."""

    def __init__(self, problem: SearchProblem) -> None:
        self.problem, children = problem, range(problem.variable_count)
        self.total_costs: list[dict[Parents, int]] = [{} for _ in children]
        self.nonlinearity_gains: list[dict[Parents, int]] = [{} for _ in children]

    def add_families(self, families: Iterable[Family]) -> Search[None]:
        known = self.total_costs
        if not (batch := sorted({f for f in families if f[1] not in known[f[0]]})):
            return
        costs, gains = (yield batch)[:, :2].T
        gains = gains * (gains >= thresholds.MIN_NONLINEARITY_BITS)
        units = np.rint(UNITS_PER_BIT * np.array([costs, gains])).astype(np.int64)
        for (child, parents), cost, gain in zip(batch, *units.tolist(), strict=True):
            self.total_costs[child][parents] = cost
            self.nonlinearity_gains[child][parents] = gain

    def compute_gain(self, child: int, parents: Parents, parent: int) -> float:
        """Return the score gain in bits from `parent`, given the rest of `parents`."""
        costs = self.total_costs[child]
        return (costs[toggle_parent(parents, parent)] - costs[parents]) / UNITS_PER_BIT

    def compute_misspecification_penalty(self, child: int, parents: Parents) -> int:
        """Return the gain that one parent could achieve merely by compensating for lack of fit.

        It grows with the family's nonlinearity, and as less noise is left to mask the fit's error.
        The second term covers the hinges that small sites omit for lack of data.
        """
        if not (nonlinearity := self.nonlinearity_gains[child][parents] / UNITS_PER_BIT):
            return 0
        gain = (self.total_costs[child][()] - self.total_costs[child][parents]) / UNITS_PER_BIT
        mean_gain = math.sqrt(nonlinearity * max(nonlinearity, gain))
        bits = thresholds.MISSPECIFICATION_PENALTY_RATE * mean_gain + math.sqrt(nonlinearity) / 2
        return int(UNITS_PER_BIT * bits)


def compute_structure_prior(variable_count: int) -> float:
    """Return the bits that identify one edge among all pairs of variables."""
    return max(thresholds.MIN_STRUCTURE_PRIOR_BITS, math.log2(math.comb(variable_count, 2)))


def compute_edge_penalties(problem: SearchProblem) -> Floats:
    """Return the [cause, effect] penalties in bits, inflated for the gains from imputed values.

    A χ² on d degrees of freedom exceeds d + 2√(dx) + 2x with probability below e⁻ˣ (Laurent and
    Massart, 2000). So the structure prior x is raised by √(dx) for the d additional sites. The
    noise on a gain, which is the difference of two totals, adds its variance to theirs.
    """
    prior = compute_structure_prior(problem.variable_count)
    variance = 2 * (problem.site_count - 1) / CHI_SQUARE_PER_BIT**2 + 2 * problem.noise_bits**2
    penalty = prior + math.sqrt(variance * CHI_SQUARE_PER_BIT * prior)
    usable = (problem.row_counts * problem.is_usable.T) @ problem.is_usable
    observed = (problem.row_counts * problem.observed_fraction.T) @ problem.observed_fraction
    inflation = np.divide(usable, observed, out=np.ones_like(observed), where=observed > 0)
    np.fill_diagonal(inflation, 1)
    return np.asarray(penalty * inflation)
