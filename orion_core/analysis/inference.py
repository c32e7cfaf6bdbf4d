"""χ² tests, the multiplicity rule and the misspecification tolerance of the analysis."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from orion_core.analysis.thresholds import MISSPECIFICATION_TOLERANCE, SIGNIFICANCE_BITS
from orion_core.base.arrays import Floats
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT, compute_chi_square_p_value


@dataclass(frozen=True)
class ChiSquareTest:
    """A χ² statistic and its degrees of freedom. Independent tests combine with `+`."""

    statistic: float
    dof: float

    def __add__(self, other: Self) -> Self:
        return type(self)(self.statistic + other.statistic, self.dof + other.dof)

    @property
    def log_likelihood_ratio(self) -> float:
        """The statistic, in bits."""
        return self.statistic / CHI_SQUARE_PER_BIT

    @property
    def null_mean(self) -> float:
        """The expected `log_likelihood_ratio` under the null hypothesis."""
        return self.dof / CHI_SQUARE_PER_BIT

    @property
    def evidence_bits(self) -> float:
        """The scalar form of `compute_evidence_bits`, which avoids NumPy's overhead per call."""
        ratio = max(self.statistic / max(self.dof, 1e-9), 1.0)
        return self.null_mean * (ratio - 1 - math.log(ratio))

    @property
    def p_value(self) -> float:
        return compute_chi_square_p_value(self.statistic, self.dof)

    def compute_noisy_p_value(self, noise_bits: float) -> float:
        """Return the p-value of a statistic that includes Gaussian noise with this SD."""
        nodes, weights = hermegauss(40)
        statistics = self.statistic + CHI_SQUARE_PER_BIT * noise_bits * nodes
        p_values = [compute_chi_square_p_value(statistic, self.dof) for statistic in statistics]
        return float(np.average(p_values, weights=weights))


@dataclass(frozen=True)
class PooledTest:
    """The two tests of one conditional independence, each None if no site could run it.

    In `unsigned`, each site has its own coefficients. In `signed`, all sites share them.
    """

    unsigned: ChiSquareTest | None
    signed: ChiSquareTest | None = None

    @cached_property
    def evidence_bits(self) -> float:
        """The larger of the unsigned test's bound and −log2 of the signed test's p-value."""
        bits = self.unsigned.evidence_bits if self.unsigned else 0.0
        if (signed := self.signed) is None or signed.statistic <= signed.dof:
            return bits
        # The bound takes over where the p-value underflows.
        return max(bits, signed.evidence_bits, -math.log2(max(signed.p_value, 1e-300)))


def compute_evidence_bits(null_mean: Floats | float, log_likelihood_ratio: Floats) -> Floats:
    """Return the Chernoff lower bound on −log2 of a χ² test's p-value, from arguments in bits.

    It equals the gain from coding the sites' coefficients with a Gaussian prior of fitted width.
    """
    ratio = np.maximum(log_likelihood_ratio / np.maximum(null_mean, 1e-9), 1.0)
    return np.asarray(null_mean * (ratio - 1 - np.log(ratio)))


def compute_significance_threshold(test_count: float = 1) -> float:
    """Return the evidence in bits that one of `test_count` tests must exceed (Bonferroni)."""
    return SIGNIFICANCE_BITS + math.log2(test_count)


def compute_pair_threshold(variable_count: int) -> float:
    """Return the significance threshold for a test that is run on every pair of variables."""
    return compute_significance_threshold(variable_count**2 / 2)


def compute_tolerance(gain_bits: float) -> float:
    """Return the bits that misspecification alone can produce next to a gain of `gain_bits`."""
    return MISSPECIFICATION_TOLERANCE * gain_bits


def compute_cochran_q(site_count: float, moments: Floats) -> ChiSquareTest | None:
    """Test that all sites have one value x (Cochran, 1954). Return None below two sites.

    `moments` are Σw, Σwx and Σwx², where w is the inverse variance of a site's x.
    """
    if site_count < 2:
        return None
    total_weight, total, squares = moments.tolist()
    return ChiSquareTest(max(0.0, squares - total**2 / total_weight), site_count - 1)
