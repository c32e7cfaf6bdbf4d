"""A pooled fit, with its contrasts, Wald tests and curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtri, fdtrc, stdtr, stdtrit

from orion_core.analysis.inference import ChiSquareTest
from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.messages.design import NumericTerm, Term, locate_terms
from orion_core.messages.regression import FittedModel, Model


class FitStatus(StrEnum):
    CONVERGED = auto()
    NO_DATA = auto()  # No site has rows in which the outcome varies.
    WITHHELD = auto()  # The sites' policies need more patients or events.
    TOO_STEEP = auto()  # The sites reject coefficients as large as those of the optimum.
    NOT_CONVERGED = auto()


class Contrast(NamedTuple):
    """A linear combination of coefficients. `dof` is that of its t distribution, or infinite."""

    estimate: float
    standard_error: float
    dof: float

    def compute_interval(self, level: float = 0.95) -> tuple[float, float]:
        half_width = float(stdtrit(self.dof, (1 + level) / 2)) * self.standard_error
        return self.estimate - half_width, self.estimate + half_width

    @property
    def p_value(self) -> float:
        return float(2 * stdtr(self.dof, -abs(self.estimate) / max(self.standard_error, 1e-300)))


@dataclass(frozen=True, eq=False)
class PooledFit:
    """A model's estimates. Use them only if `status` is CONVERGED.

    Arrays have one entry per parameter. An aliased parameter, whose column is constant within
    sites, withheld, or a combination of earlier columns, has a coefficient and a variance of 0.
    """

    model: Model
    status: FitStatus
    coefficients: Floats
    covariance: Floats  # The sandwich estimate, if the model has one.
    inverse_information: Floats  # (XᵀWX)⁻¹ after profiling. In a linear model, W is 1.
    dofs: Floats
    is_aliased: Bools
    is_identified: Bools  # False if aliased, or if an aliased column depends on this one.
    is_diverging: Bools  # Separation: the maximum likelihood estimate is infinite.
    is_obscured: Bools  # The noise that protects its few patients dominates the estimate.
    log_likelihood: float  # Under disclosure control it is too noisy for a likelihood-ratio test.
    residual_variance: float  # 1 unless the model is linear.
    # The information-weighted means over all sites, and the sum of those weights.
    mean_predictor: float
    mean_row: Floats
    total_weight: float
    row_count: int
    event_count: int
    cluster_count: int  # The rows, if the model has no cluster column.
    site_count: int
    withholding_site_count: int

    @property
    def is_converged(self) -> bool:
        return self.status is FitStatus.CONVERGED

    @property
    def standard_errors(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    @property
    def is_estimable(self) -> Bools:
        """Whether each coefficient may be reported."""
        return self.is_identified & ~self.is_diverging & ~self.is_obscured & self.is_converged

    def to_fitted_model(self) -> FittedModel:
        coefficients = tuple(self.coefficients.tolist())
        return FittedModel(self.model, coefficients, float(np.sqrt(self.residual_variance)))

    def get_indices(self, *terms: Term) -> Ints:
        """Return the parameter indices of `terms`."""
        slices = locate_terms(self.model.terms)
        return np.array(np.r_[:0, *(slices[term] for term in terms)], np.int64)

    def compute_contrast(self, term: Term, weights: Sequence[float] | Floats = (1,)) -> Contrast:
        """Return Σ weight × coefficient over the columns of `term`. Omitted weights are 0."""
        vector = np.zeros(len(self.coefficients))
        vector[self.get_indices(term)[: len(weights)]] = weights
        return self.combine_coefficients(vector)

    def combine_coefficients(self, weights: Floats) -> Contrast:
        """Return `weights @ coefficients`."""
        error = np.sqrt(max(float(weights @ self.covariance @ weights), 0))
        dof = self.dofs[weights != 0].min(initial=np.inf)
        return Contrast(float(weights @ self.coefficients), float(error), float(dof))

    def compute_curve(self, term: NumericTerm, values: Floats, reference: float) -> list[Contrast]:
        """Return the change in the linear predictor from `reference` to each of `values`."""
        weights = term.expand_numbers(values) - term.expand_numbers(np.array([reference]))
        return [self.compute_contrast(term, row) for row in weights.T]

    def compute_level(self, row: Floats) -> Contrast:
        """Return the linear predictor of a design `row`, with the sites' mean intercept.

        `row` has one entry per parameter. The model's intercept must not be common.
        """
        change = self.combine_coefficients(row - self.mean_row)
        error = np.sqrt(change.standard_error**2 + self.residual_variance / self.total_weight)
        return Contrast(self.mean_predictor + change.estimate, float(error), change.dof)

    def run_wald_test(self, indices: Ints) -> ChiSquareTest:
        """Test that the parameters at `indices` are 0. An F test is given as the equivalent χ²."""
        indices = indices[~self.is_aliased[indices]]
        values, covariance = self.coefficients[indices], self.covariance[np.ix_(indices, indices)]
        statistic = float(values @ np.linalg.pinv(covariance, hermitian=True) @ values)
        count, dof = len(indices), self.dofs[indices].min(initial=np.inf)
        if np.isfinite(dof) and (p_value := fdtrc(count, dof, statistic / count)) > 0:
            statistic = float(chdtri(count, p_value))
        return ChiSquareTest(statistic, count)
