"""Linear regression routines that the sites and the analysis both use."""

import numpy as np

from orion_core.base.arrays import Floats


def solve_ridge(gram: Floats, ridge: Floats | float, targets: Floats) -> Floats:
    """Return (XᵀX + Λ)⁻¹ Xᵀy from `gram` XᵀX and `targets` Xᵀy (Hoerl and Kennard, 1970).

    The arguments may be stacks of systems. A relative jitter of 1e-10 absorbs rounding errors.
    """
    regularised = gram.copy()
    diagonal = np.einsum("...ii->...i", regularised)
    diagonal += ridge + 1e-10 * diagonal
    return np.linalg.solve(regularised, targets).astype(np.float64, copy=False)


def compute_smooth_hinges(values: Floats, knots: Floats, widths: Floats | float) -> Floats:
    """Return √((x − knot)² + width²), a smooth approximation of |x − knot|, with broadcasting."""
    hinges: Floats = np.subtract(values, knots)
    hinges *= hinges
    hinges += np.square(widths)
    return np.sqrt(hinges, out=hinges)
