"""Tests on the residuals of pairs of families, used to orient edges and detect confounding.

The dependence test is Neyman's smooth test on ranks (Kallenberg and Ledwina, 1999). With Legendre
polynomials P, χ² = n Σᵢⱼ mean(Pᵢ(u) Pⱼ(v))² has 4 × 4 degrees of freedom. A discrete variable
contributes the whitened residuals of its levels instead of polynomials.
"""

from functools import lru_cache

import numpy as np
from numpy.polynomial.legendre import legvander

from orion_core.base.arrays import Bools, Floats, Floats32, Indices, Ints
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT
from orion_core.messages.describe import ColumnKind
from orion_core.messages.gaussian_process import STEPS_PER_DOUBLING
from orion_core.messages.residuals import ResidualTest, ResidualTestResponse
from orion_core.messages.score import NO_PARENT, UNITS_PER_BIT, find_unique_rows, pack_parents
from orion_core.site.mars.fit import ADAPTIVE, PRODUCTS, fit_families
from orion_core.site.preparation.rows import PreparedTable
from orion_core.site.scoring.design import EncodedSample
from orion_core.site.scoring.records import sum_code_lengths
from orion_core.site.scoring.scorer import FamilyScorer
from orion_core.site.tables.table import Column

DEGREE = 4
SLOPE_QUANTILE_COUNT = 128  # over which a polynomial's derivative in the residual is averaged
MAX_CHUNK_CELLS = 1 << 17  # tests × rows, which bounds the memory for residuals
_RESPONSE_UNITS = np.array([UNITS_PER_BIT] * 3 + [STEPS_PER_DOUBLING / np.log(2)] * 2)


def run_residual_tests(
    rows: PreparedTable, sample: EncodedSample, test: ResidualTest, families: Indices
) -> ResidualTestResponse:
    """Run `test` separately on each consecutive pair of `families`, as rows (child, *parents)."""
    results = np.zeros((len(families) // 2, len(_RESPONSE_UNITS)))
    size = max(1, MAX_CHUNK_CELLS // sample.basis.row_count)
    for start in range(0, len(results), size):
        chunk = families[2 * start : 2 * (start + size)]
        if test is ResidualTest.DEPENDENCE:
            results[start : start + size] = _test_dependence(sample, chunk)
        else:
            results[start : start + size, 0] = _score_residuals(rows, sample, chunk)
    return ResidualTestResponse(*np.rint(results * _RESPONSE_UNITS).astype(np.int64).T.copy())


def _test_dependence(sample: EncodedSample, families: Indices) -> Floats:
    """Return one row per pair, with the fields of a ResidualTestResponse in bits and log units.

    If both residuals are large on the same rows, a moment's variance exceeds 1 even though its mean
    is zero. So each moment is divided by its own variance (Shah and Peters, 2020).
    """
    unique, inverse = find_unique_rows(families)
    (functions, counts, scales), pairs = _expand_residuals(sample, unique), inverse.reshape(-1, 2)
    moments, variances = (
        np.array([values[left] @ values[right].mT for left, right in pairs.tolist()], float)
        for values in (functions, np.square(functions))
    )
    statistics = (np.square(moments) / np.maximum(variances, functions.shape[-1])).sum(axis=(2, 3))
    bits = np.column_stack([statistics, counts[pairs].prod(axis=1)]) / CHI_SQUARE_PER_BIT
    if sample.basis.min_count:  # between variables of few levels, the moments are cell counts
        bits[sample.has_few_levels[families[:, 0]].reshape(-1, 2).all(axis=1)] = 0
    return np.hstack([bits, scales[pairs[:, 0]]])


def _score_residuals(rows: PreparedTable, sample: EncodedSample, families: Indices) -> Floats:
    """Return the gain in bits from adding each pair's second residual as a parent of its first."""
    targets, (sources, inverse) = families[::2], find_unique_rows(families[1::2])
    is_root = sources[:, 1] == NO_PARENT  # a variable without parents is its own residual
    variables = np.setdiff1d(np.append(targets, sources[is_root, 0]), [NO_PARENT])
    residuals = [fitted[0, 0] for fitted in _fit_residuals(sample, sources[~is_root])]
    columns, children = rows.table.columns, sources[~is_root, 0]
    new = [Column(columns[c].name, ColumnKind.NUMERIC, columns[c].observed_count) for c in children]
    extended = EncodedSample.from_values(
        sample.encoder.append_columns(variables.tolist(), new, residuals),
        [*(columns[v] for v in variables), *new],
        np.array([*rows.sample.values[variables], *residuals]),
        rows.table.row_count,
        sample.limits,
    )
    residual_indices = len(variables) + (~is_root).cumsum() - 1
    source_indices = np.where(is_root, variables.searchsorted(sources[:, 0]), residual_indices)
    members = [variables.searchsorted(family[family != NO_PARENT]).tolist() for family in targets]
    reduced = [tuple(family[1:]) for family in members]
    full = [(*parents, s) for parents, s in zip(reduced, source_indices[inverse], strict=True)]
    children = np.array([family[0] for family in members] * 2, np.int32)
    scores = FamilyScorer(extended).score_families(children, pack_parents(reduced + full))
    return np.asarray(np.subtract(*sum_code_lengths(scores).reshape(2, -1)))


def _fit_residuals(sample: EncodedSample, families: Indices) -> list[Floats]:
    """Return each family's raw and studentised residuals, with shape (responses, 2, rows)."""
    residuals, is_discrete = [np.empty(0)] * len(families), sample.is_discrete[families[:, 0]]
    max_terms = sample.limits.compute_max_terms(sample.basis.row_count)
    for model_class, mask in ((ADAPTIVE, ~is_discrete), (PRODUCTS, is_discrete)):
        if mask.any():
            factors = [sample.encoder.response_factors[c][:DEGREE] for c in families[mask, 0]]
            counts, responses = [*map(len, factors)], np.concatenate(factors)
            parents = families[mask, 1:].repeat(counts, axis=0)
            fits = fit_families(
                sample.basis, responses, parents, model_class, max_terms, keep_residuals=True
            )
            for k, end, count in zip(np.flatnonzero(mask), np.cumsum(counts), counts, strict=True):
                residuals[k] = fits.residuals[end - count : end]
    return residuals


def _expand_residuals(sample: EncodedSample, families: Indices) -> tuple[Floats32, Ints, Floats]:
    """Return uncorrelated functions of each family's residuals, their number, and their scale.

    The functions have shape (families, 2, DEGREE, rows), for raw and studentised residuals, and are
    padded with zeros. The scale is the log mean absolute residual and its standard error.
    """
    count, row_count = len(families), sample.basis.row_count
    functions = np.zeros((count, 2, DEGREE, row_count), np.float32)
    counts, scales = np.full(count, DEGREE), np.zeros((count, 2))
    fitted, stds = _fit_residuals(sample, families), {}
    for k, child in enumerate(families[:, 0].tolist()):
        if scaler := sample.encoder.get_scaler(child):
            stds[k] = scaler.std
        else:
            whitened = _whiten_residuals(fitted[k][:, 0])
            counts[k], functions[k, :, : len(whitened)] = len(whitened), whitened
    if continuous := list(stds):
        residuals = np.array([fitted[k][0] for k in continuous])
        raw, has_parents = residuals[:, 0], families[continuous, 1] != NO_PARENT
        functions[continuous] = _evaluate_polynomials(residuals, has_parents)
        mean_abs = np.maximum(np.abs(raw).mean(axis=1), 1e-9)
        variances = np.maximum(np.vecdot(raw, raw) / row_count / mean_abs**2 - 1, 1e-6) / row_count
        scales[continuous] = np.c_[np.log(mean_abs * [*stds.values()]), np.sqrt(variances)]
    return functions, counts, scales


def _whiten_residuals(residuals: Floats) -> Floats:
    variances, axes = np.linalg.eigh(residuals @ residuals.T / residuals.shape[1])
    kept = variances > 1e-6 * max(variances.max(), 1e-3)
    return np.asarray((axes[:, kept] / np.sqrt(variances[kept])).T @ residuals)


def _evaluate_polynomials(residuals: Floats, has_parents: Bools) -> Floats32:
    """Map `residuals` (families, 2, rows) to their rank polynomials (families, 2, DEGREE, rows)."""
    count, _, row_count = residuals.shape
    is_distinct = np.ones((count, 2), bool)  # without a scale model, both residuals are equal
    is_distinct[:, 1] = (residuals[:, 0] != residuals[:, 1]).any(axis=1)
    distinct, legendre = residuals[is_distinct], _tabulate_legendre(row_count)
    order = distinct.argsort(axis=1) + row_count * np.arange(len(distinct))[:, None]
    ranks = np.empty(distinct.size, np.int64)
    ranks[order] = np.arange(row_count)
    polynomials = legendre.take(ranks.reshape(distinct.shape), axis=1).swapaxes(0, 1)
    is_estimated = has_parents.repeat(is_distinct.sum(axis=1))[:, None]
    inflation = np.where(is_estimated, _estimate_inflation(legendre, distinct.take(order)), 1)
    polynomials /= inflation[..., None].astype(np.float32)
    return np.asarray(polynomials[is_distinct.cumsum().reshape(count, 2) - 1])


def _estimate_inflation(polynomials: Floats32, sorted_residuals: Floats) -> Floats:
    """Return the standard deviation of P(e) − E[dP/de] e, which accounts for fitting the mean.

    It is far above 1 if the noise density is discontinuous, where a small error shifts many ranks.
    """
    row_count = sorted_residuals.shape[1]
    variances = np.vecdot(sorted_residuals, sorted_residuals)[:, None] / row_count
    steps = 5 * np.sqrt(variances / row_count) + 1e-12
    points = sorted_residuals[:, :: max(1, row_count // SLOPE_QUANTILE_COUNT)]
    bounds = np.stack([points - steps, points + steps], axis=1)
    ranks = np.array([*map(np.searchsorted, sorted_residuals, bounds, strict=True)])
    below, above = polynomials.take(ranks, axis=1, mode="clip").mean(axis=3, dtype=float).T
    slopes = (above - below) / (2 * steps)
    covariances = np.vecdot(sorted_residuals[:, None], polynomials) / row_count
    return np.asarray(np.sqrt((1 - 2 * slopes * covariances + slopes**2 * variances).clip(1)))


@lru_cache(maxsize=32)
def _tabulate_legendre(row_count: int) -> Floats32:
    """Return the orthonormal Legendre polynomials at each rank, with shape (DEGREE, rows)."""
    values = legvander((2 * np.arange(row_count) + 1) / row_count - 1, DEGREE)[:, 1:]
    return np.ascontiguousarray((values * np.sqrt(2 * np.arange(1, DEGREE + 1) + 1)).T, np.float32)
