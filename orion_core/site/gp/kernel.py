"""The RBF kernel and its Nyström approximation. Points have shape (rows, dimensions)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack

from orion_core.base.arrays import Floats, Ints

BLOCK_SIZE = 32  # candidate inducing points per iteration, so that the work is matrix products
MIN_PIVOT = 1e-11  # a smaller pivot is mostly rounding error


def compute_rbf(left: Floats, right: Floats) -> Floats:
    """Return exp(−|a − b|² / 2) for every row a of `left` and every row b of `right`."""
    exponent = left @ right.T
    exponent -= np.einsum("ij,ij->i", left, left)[:, None] / 2
    exponent -= np.einsum("ij,ij->i", right, right) / 2
    np.maximum(exponent, -100.0, out=exponent)  # subnormal numbers would slow down later products
    return np.asarray(np.exp(exponent, out=exponent))


def invert_cholesky(matrix: Floats) -> Floats:
    """Return the inverse of the lower Cholesky factor of `matrix`."""
    return _invert_triangular(np.linalg.cholesky(matrix).astype(np.float64, copy=False))


def _invert_triangular(lower: Floats) -> Floats:
    return np.asarray(lapack.dtrtri(lower.T)[0].T)


@dataclass(frozen=True)
class NystromFactor:
    """The approximation K ≈ featuresᵀ × features, which is exact at the inducing rows."""

    inducing_indices: Ints
    cross_kernel: Floats  # K[inducing_indices]
    features: Floats  # (rank, rows)

    @classmethod
    def from_points(cls, points: Floats, max_rank: int, tolerance: float) -> Self:
        """Run block pivoted Cholesky until the trace of the residual is below `tolerance`.

        Pivots are sampled in proportion to their residual variance (Chen, Epperly, Tropp and
        Webber, 2022), but systematically, so that the result is deterministic.
        """
        cross_kernel, features = np.empty((2, max_rank, len(points)))
        inducing, variances, rank = np.empty(max_rank, np.int64), np.ones(len(points)), 0
        while rank < max_rank:
            cumulative = np.cumsum(variances)
            if rank and cumulative[-1] < max(tolerance, MIN_PIVOT * len(points)):
                break
            positions = (np.arange(BLOCK_SIZE) + 0.5) * cumulative[-1] / BLOCK_SIZE
            block = np.unique(np.searchsorted(cumulative, positions))
            kernel = compute_rbf(points[block], points)
            residual = kernel - features[:rank, block].T @ features[:rank]
            # A relatively small pivot would amplify rounding errors in the rows outside the block.
            min_pivot = max(1e-3 * variances[block].max(), MIN_PIVOT)
            factor, order, block_rank, _ = lapack.dpstrf(residual[:, block], min_pivot, lower=True)
            count = min(block_rank, max_rank - rank)
            if count == 0:
                break
            pivots, new = order[:count] - 1, slice(rank, rank + count)
            inducing[new], cross_kernel[new] = block[pivots], kernel[pivots]
            features[new] = _invert_triangular(np.tril(factor[:count, :count])) @ residual[pivots]
            variances -= np.einsum("ij,ij->j", features[new], features[new])
            np.maximum(variances, 0, out=variances)
            rank += count
        return cls(inducing[:rank], cross_kernel[:rank], features[:rank])

    def compute_whitening(self) -> Floats:
        """Return the matrix that maps kernel values at the inducing rows to features."""
        return _invert_triangular(np.tril(self.features[:, self.inducing_indices].T))
