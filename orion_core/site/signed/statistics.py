"""The score statistics of one child's contrasts with many others, given one set of parents."""

from collections.abc import Sequence

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.site.cox_fit import CoxFit
from orion_core.site.regression.cox import CoxLikelihood
from orion_core.site.signed.coding import CodedTable
from orion_core.site.tables.censoring import MAX_EXPOSURE

# A discrete parent stratifies the rows if this fraction of them stays informative. Otherwise it
# enters as a main effect, as a continuous parent does.
MIN_RETAINED_FRACTION = 0.5
RANK_TOLERANCE = 1e-8


def compute_statistics(
    table: CodedTable, child: int, given: Sequence[int], tested: Ints, min_stratum_rows: int
) -> Floats:
    """Return the statistics and their variances, with shape (2, child contrasts, `tested`).

    `tested` holds indices of contrasts. A statistic is the inner product of two contrasts'
    residuals. Its variance is the permutation variance within strata, so it depends only on the
    margins. With covariates, each row's variance is fitted on them too. A censored child gets
    Cox's score test instead, with a baseline hazard for each stratum.
    """
    responses = np.arange(*table.support.contrast_offsets[child : child + 2])
    rows = np.flatnonzero(table.is_observed[[child, *given]].all(axis=0))
    rows, sizes, adjusted = _stratify_rows(table, rows, given, min_stratum_rows)
    if not len(rows):
        return np.zeros((2, len(responses), len(tested)))
    starts, count = sizes.cumsum() - sizes, len(responses)

    def sum_strata(values: Floats | Bools) -> Floats:
        return np.add.reduceat(values, starts, axis=1, dtype=float)

    contrasts = np.append(responses, tested)
    residuals = table.values[contrasts].take(rows, axis=1)
    at_risk = table.at_risk[contrasts].take(rows, axis=1)
    means = sum_strata(residuals) / np.maximum(sum_strata(at_risk), 1)
    residuals -= means.repeat(sizes, axis=1) * at_risk
    basis = np.empty((0, len(rows)))
    if adjusted:
        terms = np.vstack([table.get_covariates(parent) for parent in adjusted]).take(rows, axis=1)
        terms -= (sum_strata(terms) / sizes).repeat(sizes, axis=1)
        norms, axes = np.linalg.eigh(terms @ terms.T)
        is_free = norms > RANK_TOLERANCE * len(rows)
        basis = (axes[:, is_free] / np.sqrt(norms[is_free])).T @ terms
        residuals -= residuals @ basis.T @ basis
    if (dof := len(rows) - len(sizes)) <= len(basis):
        return np.zeros((2, count, len(tested)))
    if (exposures := table.columns[child].exposures) is not None:
        # Each stratum has its own interval of the time axis, so that no risk set spans two.
        entries = (MAX_EXPOSURE + 2) * np.arange(len(sizes), dtype=float).repeat(sizes)
        events = table.columns[child].classes[rows].astype(float)
        likelihood = CoxLikelihood(events, entries + 1 + exposures[rows], entries)
        return _compute_cox_statistics(likelihood, basis * np.sqrt(len(rows)), residuals[count:])
    squares = np.square(residuals)
    totals = sum_strata(squares)
    variances = totals[:count] / (sizes - 1) @ totals[count:].T
    if len(basis):
        slopes = squares @ basis.T
        variances += np.maximum(slopes[:count] @ slopes[count:].T, 0)
        variances *= dof / (dof - len(basis))
    return np.array([residuals[:count] @ residuals[count:].T, variances])


def _compute_cox_statistics(
    likelihood: CoxLikelihood, covariates: Floats, contrasts: Floats
) -> Floats:
    """Return the efficient score of each of `contrasts` and its variance, as (2, 1, contrasts)."""
    scores = CoxFit.from_design(likelihood, covariates).compute_efficient_scores(contrasts)
    return np.array([[scores.totals], [scores.covariance.diagonal().clip(0)]])


def _stratify_rows(
    table: CodedTable, rows: Ints, given: Sequence[int], min_rows: int
) -> tuple[Ints, Ints, list[int]]:
    """Return the rows in strata of `min_rows`, sorted; their sizes; and the other parents."""
    strata, sizes, adjusted = np.zeros(len(rows), np.int64), np.array([len(rows)]), []
    for parent in given if len(rows) else ():
        if (levels := table.columns[parent].strata) is not None:
            levels = levels[rows]
            split = strata * (levels.max() + 1) + levels
            counts = np.bincount(split)
            if (counts[counts >= min_rows] - 1).sum() >= MIN_RETAINED_FRACTION * len(rows):
                strata, sizes = ((counts > 0).cumsum() - 1)[split], counts[counts > 0]
                continue
        adjusted.append(parent)
    is_kept = sizes >= min_rows
    if len(sizes) > 1:
        rows = rows[strata.astype(np.uint16).argsort(kind="stable")]
    return rows[is_kept.repeat(sizes)], sizes[is_kept], adjusted
