"""Exact and low-rank Gaussian process regression with an RBF kernel, at fixed hyperparameters.

The targets' covariance is noise_variance × C, with C = snr × K + I. The optimal noise variance has
a closed form. `points` (rows, dimensions) are the inputs divided by their length scales. `targets`
has shape (rows, outputs): a categorical outcome has several outputs, which share one kernel.
"""

from abc import ABC, abstractmethod

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.site.gp.kernel import NystromFactor, compute_rbf, invert_cholesky

MIN_NOISE_VARIANCE = 1e-8  # bounds the likelihood of a deterministic outcome


def _sum_weighted_distances(weights: Floats, left: Floats, right: Floats) -> Floats:
    """Return Σ_ab weights[a, b] × (left[a] − right[b])² for each dimension."""
    total: Floats = weights.sum(axis=1) @ left**2 + weights.sum(axis=0) @ right**2
    total -= 2 * np.einsum("ij,ij->j", left, weights @ right)
    return total


class GaussianProcess(ABC):
    """The base class of both models. `log_determinant` is ln |C|."""

    def __init__(self, points: Floats, targets: Floats, snr: float, log_determinant: float) -> None:
        self._points, self._targets, self._snr = points, targets, snr
        self._output_count, self._residuals = targets.shape[1], self._solve_covariance(targets)
        quadratic_form = float(np.vdot(targets, self._residuals))
        self.noise_variance = max(quadratic_form / targets.size, MIN_NOISE_VARIANCE)
        self.log_likelihood = -0.5 * float(
            quadratic_form / self.noise_variance
            + self._output_count * log_determinant
            + targets.size * np.log(2 * np.pi * self.noise_variance)
        )

    def studentise_residuals(self, trend: Floats) -> tuple[Floats, float]:
        """Return the residuals after also fitting `trend` (rows, terms) linearly, and their dof."""
        solved = self._solve_covariance(trend)
        weighted = solved @ np.linalg.pinv(trend.T @ solved, rcond=1e-9, hermitian=True)
        residuals = self._residuals - weighted @ (solved.T @ self._targets)
        dofs = np.maximum(self._compute_inverse_diagonal() - (weighted * solved).sum(axis=1), 1e-4)
        return residuals / np.sqrt(dofs)[:, None], float(dofs.sum())

    def compute_information(self) -> Floats:
        """Return the average information (Gilmour et al., 1995), ordered like the gradient."""
        (row_count, dimensions), noise_variance = self._points.shape, self.noise_variance
        x, residuals = self._points[:, None, :], self._residuals[:, :, None]
        fitted = self._targets[:, :, None] - residuals
        # The derivative of K in a log length scale is K ∘ (a − b)², which has three terms.
        moments = np.concatenate([x * residuals, x**2 * residuals], axis=2)
        smoothed = self._multiply_signal(moments.reshape(row_count, -1)).reshape(moments.shape)
        by_scale = x**2 * fitted - 2 * x * smoothed[:, :, :dimensions] + smoothed[:, :, dimensions:]
        variates = np.concatenate([fitted, by_scale], axis=2).reshape(-1, dimensions + 1)
        solved = self._solve_covariance(variates.reshape(row_count, -1)).reshape(variates.shape)
        # Profiling out the noise variance reduces the information.
        by_noise = self._residuals.ravel() @ variates / np.sqrt(noise_variance * len(variates))
        return np.asarray(variates.T @ solved - np.outer(by_noise, by_noise)) / (2 * noise_variance)

    @abstractmethod
    def compute_gradient(self) -> Floats:
        """Return the log-likelihood's gradient in the log SNR and each log length scale."""

    @abstractmethod
    def predict(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the predictive mean (rows, outputs) and standard deviation (rows,)."""

    @abstractmethod
    def _multiply_signal(self, matrix: Floats) -> Floats:
        """Return snr × K × `matrix`."""

    @abstractmethod
    def _solve_covariance(self, matrix: Floats) -> Floats:
        """Return C⁻¹ × `matrix`."""

    @abstractmethod
    def _compute_inverse_diagonal(self) -> Floats:
        """Return the diagonal of C⁻¹."""


class ExactGaussianProcess(GaussianProcess):
    """The exact model, whose cost is cubic in the number of rows."""

    def __init__(self, points: Floats, targets: Floats, snr: float) -> None:
        self._signal = snr * compute_rbf(points, points)
        self._inverse_root = invert_cholesky(self._signal + np.eye(len(points)))
        super().__init__(points, targets, snr, -2 * np.log(np.diag(self._inverse_root)).sum())

    def compute_gradient(self) -> Floats:
        by_entry = self._residuals @ (self._residuals.T / self.noise_variance)
        by_entry -= self._output_count * (self._inverse_root.T @ self._inverse_root)
        by_entry *= self._signal
        by_scale = _sum_weighted_distances(by_entry, self._points, self._points)
        return np.append(by_entry.sum(), by_scale) / 2

    def predict(self, points: Floats) -> tuple[Floats, Floats]:
        cross = self._snr * compute_rbf(self._points, points)
        variance = 1 + self._snr - ((self._inverse_root @ cross) ** 2).sum(axis=0)
        return cross.T @ self._residuals, np.sqrt(self.noise_variance * variance)

    def _multiply_signal(self, matrix: Floats) -> Floats:
        return self._signal @ matrix

    def _solve_covariance(self, matrix: Floats) -> Floats:
        return self._inverse_root.T @ (self._inverse_root @ matrix)

    def _compute_inverse_diagonal(self) -> Floats:
        return np.asarray((self._inverse_root**2).sum(axis=0))


class LowRankGaussianProcess(GaussianProcess):
    """The variational lower bound of Titsias (2009), whose cost is linear in the number of rows.

    The rank grows until `trace_penalty` is below `tolerance` nats, or until it reaches `max_rank`.
    """

    def __init__(
        self, points: Floats, targets: Floats, snr: float, max_rank: int, tolerance: float
    ) -> None:
        self._factor = NystromFactor.from_points(points, max_rank, 2 * tolerance / snr)
        self._features = self._factor.features
        self._gram = snr * (self._features @ self._features.T)
        self._inverse_root = invert_cholesky(self._gram + np.eye(len(self._gram)))
        self.trace_penalty = (snr * len(points) - np.trace(self._gram)) / 2
        log_determinant = -2 * np.log(np.diag(self._inverse_root)).sum() + 2 * self.trace_penalty
        super().__init__(points, targets, snr, log_determinant)

    def compute_gradient(self) -> Floats:
        inducing, whitening = self._factor.inducing_indices, self._factor.compute_whitening()
        weights, output_count = self._solve_weights(self._targets), self._output_count
        explained = np.eye(len(inducing)) - self._inverse_root.T @ self._inverse_root
        data_fit = weights @ weights.T / (self._snr * self.noise_variance)
        by_snr = np.trace(data_fit) - output_count * (np.trace(explained) + 2 * self.trace_penalty)

        # The gradient in each entry of the cross kernel, and then of the inducing points' kernel.
        by_entry = whitening.T @ (output_count * self._snr * explained) @ self._features
        by_entry += (whitening.T @ weights) @ (self._residuals.T / self.noise_variance)
        by_inducing = data_fit + output_count * (self._gram - explained)
        by_entry[:, inducing] -= whitening.T @ by_inducing @ whitening / 2
        by_entry *= self._factor.cross_kernel
        by_scale = _sum_weighted_distances(by_entry, self._points[inducing], self._points)
        return np.append(by_snr / 2, by_scale)

    def predict(self, points: Floats) -> tuple[Floats, Floats]:
        inducing_points = self._points[self._factor.inducing_indices]
        features = self._factor.compute_whitening() @ compute_rbf(inducing_points, points)
        latent = 1 - (features**2).sum(axis=0) + ((self._inverse_root @ features) ** 2).sum(axis=0)
        std = np.sqrt(self.noise_variance * (1 + self._snr * latent))
        return features.T @ self._solve_weights(self._targets), std

    def _solve_weights(self, matrix: Floats) -> Floats:
        """Return the features' ridge coefficients for each column of `matrix`."""
        return self._snr * (self._inverse_root.T @ (self._inverse_root @ (self._features @ matrix)))

    def _multiply_signal(self, matrix: Floats) -> Floats:
        return self._features.T @ (self._snr * (self._features @ matrix))

    def _solve_covariance(self, matrix: Floats) -> Floats:
        return matrix - self._features.T @ self._solve_weights(matrix)

    def _compute_inverse_diagonal(self) -> Floats:
        return np.asarray(1 - self._snr * ((self._inverse_root @ self._features) ** 2).sum(axis=0))
