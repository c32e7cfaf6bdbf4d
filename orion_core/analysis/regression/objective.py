"""The penalised log-likelihood of one model, and the fit at its maximum."""

from typing import NamedTuple

import numpy as np

from orion_core.analysis.regression.fit import FitStatus, PooledFit
from orion_core.base.arrays import Bools, Floats
from orion_core.messages.design import LevelTerm, list_factors, locate_terms
from orion_core.messages.regression import Model, ModelFamily
from orion_core.messages.regression_sums import CLUSTER_SQUARES_DIVISOR, ROW_WEIGHT_NOISE, ModelSums

# A column is aliased if earlier ones leave less than this fraction of its information.
_ALIAS_FRACTION = 1e-9
_MIN_INFORMATION = 1e-5  # exceeds the rounding errors of fixed-point totals
_MIN_DIVERGING_COEFFICIENT = 4.0
# Noise on sparse cells can make the likelihood unbounded in a direction with less information
# than this. Two arms with five events each have 2.5.
_INFORMATION_FLOOR = 2.0
# A coefficient is obscured if noise adds this fraction to its variance, or if the floor shrinks
# it by this fraction, or by this many standard errors.
_MAX_NOISE_FRACTION, _MAX_SHRINKAGE, _MAX_BIAS = 1.0, 0.1, 0.5


class Iterate(NamedTuple):
    """Parameters in units of `outcome_scale`, and the totals there."""

    parameters: Floats
    sums: ModelSums


def find_aliased_columns(information: Floats) -> Bools:
    """Mark each column that is zero or a combination of earlier ones, by Cholesky elimination."""
    size = len(information)
    factor, is_aliased = np.zeros((size, size)), np.zeros(size, bool)
    for index in range(size):
        column = information[index:, index] - factor[index:, :index] @ factor[index, :index]
        if column[0] > _ALIAS_FRACTION * information[index, index] + _MIN_INFORMATION:
            factor[index:, index] = column / np.sqrt(column[0])
        else:
            is_aliased[index] = True
    return is_aliased


def invert_information(information: Floats, is_free: Bools) -> Floats:
    """Invert the block of the free parameters, and leave the rest 0."""
    inverse, block = np.zeros_like(information), np.ix_(is_free, is_free)
    values, vectors = np.linalg.eigh(information[block])
    inverse[block] = vectors / np.maximum(np.abs(values), 1e-7) @ vectors.T
    return inverse


def _compute_deficit(model: Model, information: Floats, is_free: Bools, floor: float) -> Floats:
    """Return the penalty that raises the information to `floor` in every direction.

    A unit is one indicator, or any function of a numeric term that varies as its first column does.
    """
    whitening, units = np.eye(len(information)), np.eye(len(information))
    for term, columns in locate_terms(model.terms).items():
        if term.width > 1 and not all(isinstance(f, LevelTerm) for f in list_factors([term])):
            block = information[columns, columns]
            values, vectors = np.linalg.eigh(block / max(block[0, 0], _MIN_INFORMATION))
            roots = np.sqrt(np.maximum(np.abs(values), 1e-9))
            whitening[columns, columns], units[columns, columns] = vectors / roots, vectors * roots
    fixed = np.diag(floor * ~is_free)
    free = np.where(np.outer(is_free, is_free), information, fixed)
    values, vectors = np.linalg.eigh(whitening.T @ free @ whitening)
    directions = units @ vectors
    return np.asarray(directions * np.maximum(floor - values, 0) @ directions.T)


class Objective:
    """The penalised objective of one model. Its first totals decide which columns are aliased."""

    def __init__(self, model: Model, ridge: Floats | float, first: ModelSums) -> None:
        self._model, information = model, first.information
        self._penalty = np.zeros_like(information)
        self._penalty[np.diag_indices(model.width)] = ridge
        self._is_free = ~find_aliased_columns(information + self._penalty)
        self._floor = np.zeros_like(information)
        self._noise = ROW_WEIGHT_NOISE * bool(first.counts.protected_sites)
        if self._noise:
            # Noise can make a pivot negative, so only an empty column is known to be aliased.
            self._is_free |= np.abs(np.diag(information)) > _MIN_INFORMATION
        self.raise_floor(first, _INFORMATION_FLOOR)
        # [i, j]: the contribution of free column i to aliased column j, in units of their norms.
        norms = np.sqrt(np.maximum(np.diag(information), _MIN_INFORMATION))
        self._is_identified = self._is_free.copy()
        if (is_dependent := ~self._is_free & (np.diag(information) > _MIN_INFORMATION)).any():
            slopes = invert_information(information, self._is_free) @ information[:, is_dependent]
            contributions = np.abs(slopes) * norms[:, None] / norms[is_dependent]
            self._is_identified &= contributions.max(axis=1) < 1e-3

    def compute_value(self, iterate: Iterate) -> float:
        parameters, counts = iterate.parameters, iterate.sums.counts
        if counts.rejecting_sites:
            return -np.inf
        return float(counts.log_likelihood - parameters @ self._penalty @ parameters / 2)

    def raise_floor(self, sums: ModelSums, floor: float = _INFORMATION_FLOOR / 2) -> None:
        """Under disclosure control, penalise each direction with less information than `floor`."""
        if self._noise:
            hessian = sums.information + self._penalty
            self._floor += (deficit := _compute_deficit(self._model, hessian, self._is_free, floor))
            self._penalty += deficit

    def shrink_coefficients(self, ridge: float) -> None:
        """Add a ridge, which moves an optimum that the sites find too steep towards 0."""
        for matrix in (self._floor, self._penalty):
            matrix[np.diag_indices(self._model.width)] += ridge

    def is_concave(self, sums: ModelSums) -> bool:
        """Far from the optimum, the noise on sparse cells can outweigh the rows."""
        hessian = (sums.information + self._penalty)[np.ix_(self._is_free, self._is_free)]
        return not self._noise or bool(np.all(np.linalg.eigvalsh(hessian) > 0))

    def estimate_value_noise(self, sums: ModelSums) -> float:
        """Return a bound on the noise in a difference of two values."""
        counts = sums.counts
        magnitude = abs(counts.log_likelihood)
        if self._model.family is ModelFamily.POISSON:  # Its rows' terms have either sign.
            magnitude += counts.weight + abs(counts.weighted_predictor)
        size = min(counts.row_count, counts.event_count or np.inf)
        return float(6 * self._noise * magnitude / np.sqrt(max(size, 1)))

    @property
    def decrement_noise(self) -> float:
        """A bound on the Newton decrement that two responses' row weights give at the optimum."""
        return float(self._noise**2 * (4 * self._is_free.sum() + 20))

    def compute_step(self, iterate: Iterate) -> tuple[Floats, float]:
        """Return the Newton step, and its squared length in the metric of the information."""
        gradient = iterate.sums.gradient - self._penalty @ iterate.parameters
        step = self._invert_hessian(iterate.sums) @ gradient
        return step, float(gradient @ step)

    def _invert_hessian(self, sums: ModelSums) -> Floats:
        return invert_information(sums.information + self._penalty, self._is_free)

    def _count_residual_dof(self, sums: ModelSums) -> float:
        return max(sums.counts.row_count - sums.counts.intercept_count - self._is_free.sum(), 1)

    def estimate_variance(self, iterate: Iterate, decrement: float) -> float:
        """Return a linear model's scaled residual variance after the Newton step, or else 1."""
        if self._model.family is not ModelFamily.LINEAR or iterate.sums.counts.rejecting_sites:
            return 1.0
        squares = -2 * self.compute_value(iterate) - decrement
        return max(squares, 1e-7) / self._count_residual_dof(iterate.sums)

    def build_fit(self, iterate: Iterate, status: FitStatus) -> PooledFit:
        """Return the fit after one more Newton step."""
        model, sums, counts = self._model, iterate.sums, iterate.sums.counts
        step, decrement = self.compute_step(iterate)
        parameters = iterate.parameters + step * (status is FitStatus.CONVERGED)
        inverse, scale = self._invert_hessian(sums), model.outcome_scale
        variance = self.estimate_variance(iterate, decrement)
        log_likelihood, dofs = counts.log_likelihood + decrement / 2, np.full(len(step), np.inf)
        is_diverging = np.abs(parameters) > _MIN_DIVERGING_COEFFICIENT
        is_diverging &= np.diag(inverse) > parameters**2
        if model.family is ModelFamily.LINEAR:
            dofs[:], is_diverging[:] = self._count_residual_dof(sums), False
            squares = variance * self._count_residual_dof(sums) * scale**2
            mean_square = max(squares / max(counts.row_count, 1), 1e-300)
            log_likelihood = -counts.row_count / 2 * (np.log(2 * np.pi * mean_square) + 1)
        covariance = inverse * variance
        if model.has_sandwich:
            factor, dofs = self._correct_sandwich(sums, dofs)
            values, vectors = np.linalg.eigh(inverse @ sums.meat @ inverse)
            covariance = vectors * np.abs(values) @ vectors.T * np.sqrt(np.outer(factor, factor))
        noise = inverse @ sums.noise_covariance @ inverse
        is_obscured = np.diag(noise) > _MAX_NOISE_FRACTION * np.diag(covariance)
        is_obscured |= np.diag(inverse @ self._floor) > _MAX_SHRINKAGE
        covariance = covariance + noise
        is_obscured |= (inverse @ self._floor @ parameters) ** 2 > _MAX_BIAS**2 * np.diag(
            covariance
        )
        weight = max(counts.weight, 1e-12)
        mean_row = sums.weighted_design / weight
        # A step moves the profiled intercepts so that the weighted mean predictor stays the same.
        mean_predictor = counts.weighted_predictor / weight
        return PooledFit(
            model=model,
            status=status,
            coefficients=parameters * scale,
            covariance=covariance * scale**2,
            inverse_information=inverse,
            dofs=dofs,
            is_aliased=~self._is_free,
            is_identified=self._is_identified,
            is_diverging=is_diverging,
            is_obscured=is_obscured,
            log_likelihood=float(log_likelihood),
            residual_variance=variance * scale**2,
            mean_predictor=mean_predictor * scale + model.outcome_centre,
            mean_row=mean_row,
            total_weight=weight,
            row_count=round(counts.row_count),
            event_count=round(counts.event_count),
            cluster_count=round(counts.cluster_count),
            site_count=round(counts.contributing_sites),
            withholding_site_count=round(counts.withholding_sites),
        )

    def _correct_sandwich(self, sums: ModelSums, dofs: Floats) -> tuple[Floats, Floats]:
        """Return each parameter's small-sample variance factor and degrees of freedom.

        Rows get HC1 (MacKinnon and White, 1985). Clusters of unequal size count as their effective
        number (Carter, Schnepel and Steigerwald, 2017), less the share that the intercepts absorb.
        """
        counts = sums.counts
        if not self._model.cluster:
            factor = counts.row_count / self._count_residual_dof(sums)
            return np.full(len(dofs), factor), dofs
        squares = sums.cluster_squares * CLUSTER_SQUARES_DIVISOR
        count = max(counts.cluster_count, 1)
        effective = np.diag(sums.information) ** 2 / np.maximum(squares, 1e-12)
        effective = effective.clip(1, count)
        dofs = np.maximum(effective * (1 - counts.intercept_count / count) - 1, 1)
        return effective / dofs, dofs
