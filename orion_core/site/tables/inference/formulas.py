"""Search for linear formulas, which on the log scale are products and ratios.

A good fit is not sufficient, since a real effect may have little noise. The residual must be no
larger than the rounding of the columns explains.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from orion_core.base.arrays import Bools, Floats

# Fractions of the target's variance that the other columns leave unexplained.
_MAX_UNEXPLAINED, _MIN_UNEXPLAINED = 0.05, 1e-13
_MAX_TERMS = 40
_MIN_COMPLETE_ROWS, _MIN_ROWS_PER_TERM = 20, 3
_MAX_TYPO_FRACTION = 0.01  # Manually computed totals have occasional errors.
# Many exports pass through single precision, which is accurate to about seven digits.
_FLOAT32_TOLERANCE, _MAX_DIGITS = 2e-7, 7
_TOLERANCE_FACTOR = 1.1
# A fit is never exact if rounding alone leaves more than this fraction of the variance.
_MAX_ROUNDING_VARIANCE = 0.02
# In standard deviations. A finer step is floating-point precision, not deliberate rounding.
_MIN_ROUNDING_STEP = 1e-4


class FormulaSearch:
    """Stepwise regression on (columns, rows) `values`, with NaN for missing values.

    `get_steps(index)` returns a column's rounding step in each row. A formula for a column that is
    not `is_continuous` must hold in every row.
    """

    def __init__(
        self, values: Floats, get_steps: Callable[[int], Floats], is_continuous: Bools
    ) -> None:
        self._get_steps, self._is_continuous = get_steps, is_continuous
        self._is_observed = ~np.isnan(values)
        self._counts = np.maximum(self._is_observed.sum(axis=1), 1)
        centred = np.where(self._is_observed, values, 0)
        centred -= (centred.sum(axis=1) / self._counts)[:, None]
        centred *= self._is_observed
        self._std = np.sqrt(np.einsum("ij,ij->i", centred, centred) / self._counts) + 1e-300
        self._values = centred / self._std[:, None]
        self._squares, is_complete = self._values**2, self._is_observed.all()
        # Each correlation is from the rows in which both columns are observed.
        norms = self._counts[:, None] if is_complete else self._squares @ self._is_observed.T
        self.correlations = self._values @ self._values.T / np.sqrt(norms * norms.T + 1e-300)

    def screen_targets(self) -> list[int]:
        """Return the columns that the others predict almost perfectly, best first."""
        row_count = self._values.shape[1]
        # Pairwise complete correlations come from different rows, so they need a wider threshold.
        threshold = _MAX_UNEXPLAINED + 6 * np.sqrt((1 - self._counts.min() / row_count) / row_count)
        eigenvalues, eigenvectors = np.linalg.eigh(self.correlations)
        unexplained = 1 / (eigenvectors**2 @ (1 / np.maximum(eigenvalues, 1e-3)))
        order = np.argsort(unexplained.round(4), kind="stable")
        return [index for index in order.tolist() if unexplained[index] < threshold]

    def find_terms(self, target: int, eligible: Bools) -> list[int]:
        """Return a minimal set of `eligible` columns that determines `target`, or an empty list."""
        terms: list[int] = []
        unexplained = 1.0
        while len(terms) < _MAX_TERMS and unexplained > _MIN_UNEXPLAINED:
            if (addition := self._select_next_term(target, terms, eligible)) is None:
                break
            term, unexplained = addition
            terms.append(term)
        if unexplained > _MAX_UNEXPLAINED or not self._is_exact(target, terms):
            return []
        all_terms = list(terms)
        for term in all_terms[::-1]:
            reduced = [other for other in terms if other != term]
            terms = reduced if self._is_exact(target, reduced, all_terms) else terms
        # A dropped term's missing values may have hidden the rows in which the formula fails.
        return terms if self._is_exact(target, terms) else []

    def _find_complete_rows(self, target: int, terms: list[int], extra: int = 0) -> Bools | None:
        """Return the mask of complete rows, or None if too few for `terms` and `extra` more."""
        rows = np.asarray(self._is_observed[[target, *terms]].all(axis=0))
        min_count = _MIN_COMPLETE_ROWS + _MIN_ROWS_PER_TERM * (len(terms) + extra)
        return rows if rows.sum() >= min_count else None

    def _select_next_term(
        self, target: int, terms: list[int], eligible: Bools
    ) -> tuple[int, float] | None:
        """Return the best additional term, if significant, and the variance then unexplained."""
        if (rows := self._find_complete_rows(target, terms, extra=1)) is None:
            return None
        basis = np.linalg.qr(np.vstack([rows, self._values[terms] * rows]).T)[0]
        outcome = self._values[target] * rows
        residual = outcome - basis @ (outcome @ basis)
        projections = self._values @ np.column_stack([residual, basis])
        norms = self._squares @ rows - (projections[:, 1:] ** 2).sum(axis=1)
        gains = projections[:, 0] ** 2 / np.maximum(norms, 1e-9) * (eligible & (norms > 1e-9))
        gains[[target, *terms]] = 0
        best = int(gains.argmax())
        if gains[best] * rows.sum() <= residual @ residual * (2 * np.log(len(eligible)) + 6):
            return None
        # A term with missing values is evaluated on its observed rows.
        rss, row_count = (
            residual**2 @ self._is_observed[best],
            (rows & self._is_observed[best]).sum(),
        )
        return best, float((rss - gains[best]) / max(row_count, 1))

    def _is_exact(self, target: int, terms: list[int], complete_in: Sequence[int] = ()) -> bool:
        fit = self.fit_terms(target, terms, complete_in)
        return fit is not None and fit.is_exact

    def fit_terms(
        self, target: int, terms: list[int], complete_in: Sequence[int] = ()
    ) -> RoundedFit | None:
        """Fit trimmed least squares weighted by rounding error. Return None if clearly inexact.

        The fit uses the rows that are complete in the columns `complete_in`, by default `terms`.
        """
        if (rows := self._find_complete_rows(target, [*complete_in] or terms)) is None:
            return None
        members = [target, *terms]
        outcome = self._values[target, rows]
        design = np.vstack([np.ones(len(outcome)), self._values[terms][:, rows]]).T
        steps = np.array([self._get_steps(index)[rows] / self._std[index] for index in members])
        trim_count = int(_MAX_TYPO_FRACTION * len(outcome) * self._is_continuous[target])

        weights = np.ones(len(outcome))
        for _ in range(3):
            slopes = np.linalg.lstsq(design * weights[:, None], outcome * weights)[0]
            residual = outcome - design @ slopes
            effects = np.abs(np.concatenate([[1], slopes[1:]]))[:, None] * steps + 1e-9
            error = _compute_rounding_error(effects)
            kept = np.argsort(np.abs(residual) / error, kind="stable")[: len(outcome) - trim_count]
            # Refitting without the worst rows helps only if they dominate the residual.
            if residual[kept].std() > max(residual.std() / 2, 3 * np.sqrt(np.mean(error**2))):
                return None
            weights = np.zeros(len(outcome))
            weights[kept] = 1 / error[kept]
        return RoundedFit(members, residual[kept], effects[:, kept], float(outcome[kept].var()))


@dataclass(frozen=True, eq=False)
class RoundedFit:
    """A fit whose (members, rows) `steps` give each member's rounding step in residual units."""

    members: list[int]
    residual: Floats
    steps: Floats
    variance: float

    @property
    def is_exact(self) -> bool:
        max_residual = _TOLERANCE_FACTOR * self._sampling_factor**2 * self.steps.sum(axis=0) / 2
        return bool(
            np.mean(self.residual**2) < _MAX_ROUNDING_VARIANCE * self.variance
            and self._compute_error_ratio(self.steps) < _TOLERANCE_FACTOR * self._sampling_factor
            and (np.abs(self.residual) < max_residual).all()
        )

    def find_unrounded_members(self) -> list[int]:
        return list(compress(self.members, np.median(self.steps, axis=1) < _MIN_ROUNDING_STEP))

    def find_computed_members(self) -> list[int]:
        """Return the members whose own rounding alone explains the residual.

        Such a member was probably computed from the recorded values of the others.
        """
        total_ratio = self._compute_error_ratio(self.steps)
        has_joint_rounding = total_ratio * _TOLERANCE_FACTOR * self._sampling_factor > 1
        if self.residual.std() < _MIN_ROUNDING_STEP or has_joint_rounding:
            return []
        mismatch = np.abs(np.log([self._compute_error_ratio(steps[None]) for steps in self.steps]))
        threshold = min(mismatch.min() + 0.01, np.log(_TOLERANCE_FACTOR * self._sampling_factor))
        return list(compress(self.members, mismatch <= threshold))

    @property
    def _sampling_factor(self) -> float:
        return float(1 + 2 / np.sqrt(len(self.residual)))

    def _compute_error_ratio(self, steps: Floats) -> float:
        """Return the root mean square residual, in units of the rounding error of `steps`."""
        return float(np.sqrt(np.mean((self.residual / _compute_rounding_error(steps)) ** 2)))


def _compute_rounding_error(steps: Floats) -> Floats:
    """Return each row's standard error. Rounding to a step s has uniform error, variance s²/12."""
    return np.asarray(np.sqrt((steps**2).sum(axis=0) / 12))


def infer_rounding_steps(values: Floats) -> Floats:
    """Return each cell's rounding step, whether by decimal places or by significant digits."""
    magnitudes = np.abs(np.nan_to_num(values))
    decades = 10 ** np.floor(np.log10(np.where(magnitudes > 0, magnitudes, 1)))
    decimal = _find_coarsest_step(magnitudes, max(1, -int(np.log10(decades.min()))) + _MAX_DIGITS)
    relative = _find_coarsest_step(magnitudes / decades, _MAX_DIGITS) * decades * (magnitudes > 0)
    return np.asarray(np.maximum(np.maximum(decimal, relative), _FLOAT32_TOLERANCE * magnitudes))


def _find_coarsest_step(magnitudes: Floats, max_decimals: int) -> float:
    for decimals in range(min(max_decimals, 30)):
        scaled = magnitudes * 10.0**decimals
        if (np.abs(scaled - np.rint(scaled)) <= _FLOAT32_TOLERANCE * scaled).all():
            return 10.0**-decimals
    return 0.0
