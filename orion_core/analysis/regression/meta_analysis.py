"""Wald intervals, and the combination of estimates over imputations and over sites."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, ndtri, stdtr, stdtrit

from orion_core.analysis.inference import ChiSquareTest
from orion_core.base.arrays import Floats
from orion_core.results.effect import Heterogeneity, Interval

Z_CRITICAL = float(ndtri(0.975))
_MAX_LOG_RATIO = 300.0


class WaldEstimate(NamedTuple):
    """An estimate and its standard error. For a ratio, both are on the log scale."""

    mean: float
    error: float
    dof: float = math.inf

    @property
    def half_width(self) -> float:
        return float(self.error * stdtrit(self.dof, 0.975))

    @property
    def p_value(self) -> float:
        return float(2 * stdtr(self.dof, -abs(self.mean) / self.error))

    def to_interval(self, is_ratio: bool) -> Interval:
        mean, low, high = (
            to_reported(self.mean + k * self.half_width, is_ratio) for k in (0, -1, 1)
        )
        return Interval(estimate=mean, low=low, high=high, p_value=round_p_value(self.p_value))


class JointEstimate(NamedTuple):
    """Several estimates and their covariance, once for each imputed data set.

    `means` has shape (imputations, estimates). `dof` is that of complete data.
    """

    means: Floats
    covariances: Floats
    dof: float = math.inf

    def estimate_contrast(self, weights: Floats) -> WaldEstimate:
        """Return a linear combination of the estimates, by Rubin's rules."""
        errors = np.sqrt(np.maximum(self.covariances @ weights @ weights, 0))
        pairs = zip(self.means @ weights, errors, strict=True)
        return combine_imputations([WaldEstimate(mean, error, self.dof) for mean, error in pairs])

    def test_contrasts(self, weights: Floats) -> tuple[float, float]:
        """Return the Wald statistic and p-value for the null that each row of `weights` gives 0."""
        means, count = self.means @ weights.T, len(self.means)
        covariance = weights @ self.covariances.mean(axis=0) @ weights.T
        if count > 1:
            covariance += (1 + 1 / count) * np.cov(means.T)
        mean, rank = means.mean(axis=0), len(weights)
        statistic = float(mean @ np.linalg.pinv(covariance, hermitian=True) @ mean)
        return statistic, float(fdtrc(rank, min(self.dof, 1e9), statistic / rank))


def combine_imputations(estimates: Sequence[WaldEstimate]) -> WaldEstimate:
    """Apply Rubin's rules, with Barnard and Rubin's (1999) degrees of freedom."""
    if (count := len(estimates)) == 1:
        return estimates[0]
    means, errors, dofs = np.array(estimates).T
    between = (1 + 1 / count) * means.var(ddof=1)
    total = np.mean(errors**2) + between
    missing_fraction, complete_dof = between / total if total else 0.0, min(dofs.min(), 1e9)
    observed_dof = (complete_dof + 1) / (complete_dof + 3) * complete_dof * (1 - missing_fraction)
    dof = 1 / (missing_fraction**2 / (count - 1) + 1 / max(observed_dof, 1))
    return WaldEstimate(float(means.mean()), math.sqrt(total), float(dof))


def compute_heterogeneity_test(studies: Sequence[WaldEstimate]) -> ChiSquareTest:
    """Return Cochran's Q test that `studies` estimate the same effect."""
    means, errors, _ = np.array(studies).T
    z_scores = (means - np.average(means, weights=errors**-2)) / errors
    return ChiSquareTest(float(np.sum(z_scores**2)), len(studies) - 1)


def fit_random_effects(studies: Sequence[WaldEstimate]) -> tuple[WaldEstimate, Heterogeneity]:
    """Use DerSimonian and Laird's (1986) τ², and Knapp and Hartung's (2003) modified interval."""
    means, errors, _ = np.array(studies).T
    test, dof, weights = compute_heterogeneity_test(studies), len(studies) - 1, errors**-2
    scaling = weights.sum() * (1 - np.sum((weights / weights.sum()) ** 2))
    tau_squared = max(0.0, test.statistic - dof) / scaling if scaling > 0 else 0.0
    weights = 1 / (errors**2 + tau_squared)
    mean = np.average(means, weights=weights)
    variance = max(1.0, weights @ (means - mean) ** 2 / dof) / weights.sum()
    heterogeneity = Heterogeneity(
        q=round(test.statistic, 3),
        degrees_of_freedom=dof,
        p_value=round_p_value(test.p_value),
        i_squared=round(1 - dof / max(test.statistic, dof), 3),
        tau=to_reported(np.sqrt(tau_squared), is_ratio=False),
    )
    return WaldEstimate(float(mean), math.sqrt(variance), dof), heterogeneity


def round_p_value(p_value: float) -> float:
    return float(f"{p_value:.3g}")


def to_reported(value: float, is_ratio: bool) -> float:
    """Return `value`, exponentiated if `is_ratio`, to 7 significant digits."""
    reported = np.exp(np.clip(value, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)) if is_ratio else value
    return float(f"{reported:.7g}")
