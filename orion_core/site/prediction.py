"""Prediction of an outcome for new rows from a saved model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit, gammaincinv, gammaln

from orion_core.base.arrays import Bools, Floats
from orion_core.base.errors import InputError
from orion_core.base.labels import find_level_index
from orion_core.base.names import format_names
from orion_core.base.regression import solve_ridge
from orion_core.results.model import OutcomeModel
from orion_core.results.model_basis import ColumnBasis, FamilyBasis
from orion_core.site.tables.prediction_input import read_prediction_input
from orion_core.site.tables.reader import resolve_declarations
from orion_core.site.tables.selection import ColumnSelector
from orion_core.site.tables.sources.formats import open_source

BATCH_ROWS = 2**15
MAX_LOG_ODDS = 30.0  # keeps probabilities above 0 and below 1
MIN_NOISE_MULTIPLIER = 0.3  # the fitted noise scale can approach zero where rows are sparse


def predict_outcome(
    model: OutcomeModel, table: Any, level: float, keep: Sequence[str], declarations: Any
) -> pl.DataFrame:
    """Return the `keep` columns, and each row's prediction with its interval or probabilities."""
    if not 0 < level < 1:
        raise InputError(f"level={level} must be between 0 and 1, such as 0.9.")
    parents, child = model.design.parents, model.design.child
    rows = read_prediction_input(
        table,
        numeric=[name for name, basis in parents.items() if basis.is_numeric],
        categorical=[name for name, basis in parents.items() if not basis.is_numeric],
        verbatim=[name for name in dict.fromkeys(keep) if name not in parents],
        declarations=declarations,
    )
    inputs = np.array([_encode_column(rows[name], basis) for name, basis in parents.items()])
    inputs = inputs.reshape(len(parents), len(rows) or _count_rows(table, declarations))
    mean, variance = _compute_moments(model, inputs)
    if child.is_numeric:
        outputs = _build_intervals(model, mean[0], np.sqrt(variance), level)
    else:
        outputs = _build_probabilities(model, mean)
    outputs["gaps"] = np.isnan(inputs).any(axis=0)
    outputs["extrapolated"] = (_measure_extrapolation(model.design, inputs) > 0).any(axis=0)
    if conflicts := outputs.keys() & keep:
        raise InputError(f"Column {min(conflicts)!r} in `keep` has an output's name. Rename it.")
    return pl.DataFrame({name: rows[name] for name in keep} | outputs)


def _count_rows(table: Any, declarations: Any) -> int:
    """Count the rows of `table`. A model without causes reads no columns, and so no rows."""
    resolved = resolve_declarations(declarations)
    source = open_source(table, resolved, ColumnSelector(resolved))
    return sum(chunk.row_count for chunk in source.chunks)


def _encode_column(column: pl.Series, basis: ColumnBasis) -> Floats:
    """Return standard units or level indices, with NaN for missing values and unknown labels."""
    if basis.is_numeric:
        return basis.to_standard_units(column.to_numpy())
    labels = column.drop_nulls().unique()
    indices = {label: find_level_index(label, basis.labels) for label in labels}
    unknown = sorted(label for label, index in indices.items() if index is None)
    # Rare labels were never released, so a few are expected. Many indicate a different coding.
    if 4 * column.is_in(unknown).sum() > column.count():
        raise InputError(
            f"Column {column.name!r} has the unknown labels {format_names(unknown)}. The model's "
            f"labels are {format_names(basis.labels)}. Recode the column, or declare them missing."
        )
    return column.replace_strict(indices, default=None, return_dtype=pl.Float64).to_numpy()


def _compute_moments(model: OutcomeModel, inputs: Floats) -> tuple[Floats, Floats]:
    """Return the mean xᵀw (responses, rows) and the variance σ²(1 + xᵀ(XᵀX + Λ)⁻¹x) (rows,).

    This is Bayesian linear regression (Bishop, 2006, §3.3.2). Terms with a missing input are
    imputed by regression on the other terms, and the imputation error is added to the variance.
    """
    design, gram, ridge = model.design, np.array(model.products), np.array(model.ridge)
    coefficients, scale_weights = np.array(model.coefficients), np.array(model.noise.widening)
    covariance = model.noise.deviation**2 * solve_ridge(gram, ridge, np.eye(design.term_count))
    mean = np.empty((len(coefficients), inputs.shape[1]))
    # The spline is linear beyond its outer knots, whereas the true function may stay curved.
    variance = model.bending * (_measure_extrapolation(design, inputs) ** 3).sum(axis=0) / 3

    patterns, pattern_indices = np.unique(np.isnan(inputs).T, axis=0, return_inverse=True)
    for index, pattern in enumerate(patterns):
        missing = _flag_missing_terms(design, pattern)
        observed_gram = gram[np.ix_(~missing, ~missing)]
        slopes = solve_ridge(observed_gram, ridge[~missing], gram[np.ix_(~missing, missing)])
        error = np.zeros(design.term_count)
        error[missing] = coefficients[0, missing]
        error[~missing] = -slopes @ error[missing]
        imputation_variance = max(error @ gram @ error / gram[0, 0], 0)
        members = np.flatnonzero(pattern_indices == index)
        for rows in np.split(members, range(BATCH_ROWS, len(members), BATCH_ROWS)):
            terms = design.evaluate_terms(list(np.nan_to_num(inputs[:, rows])))
            terms[missing] = slopes.T @ terms[~missing]
            multipliers = (scale_weights @ terms).clip(0) ** (1 if model.format == 1 else 0.5)
            std = model.noise.deviation * np.maximum(multipliers, MIN_NOISE_MULTIPLIER)
            mean[:, rows] = coefficients @ terms
            variance[rows] += std**2 + imputation_variance + ((covariance @ terms) * terms).sum(0)
    return mean, variance


def _flag_missing_terms(design: FamilyBasis, is_missing: Bools) -> Bools:
    """Return the mask of the terms that use any parent for which `is_missing` is set."""
    main_effects = np.repeat(is_missing, [basis.term_count for basis in design.parents.values()])
    interactions = [is_missing[i] or is_missing[j] for i, j in design.interactions]
    return np.array([False, *main_effects, *interactions])


def _measure_extrapolation(design: FamilyBasis, inputs: Floats) -> Floats:
    """Return each numeric input's distance from its fitted range, in standard units."""
    distances = np.zeros_like(inputs)
    for distance, values, basis in zip(distances, inputs, design.parents.values(), strict=True):
        distance[:] = np.nan_to_num(np.abs(values - values.clip(*basis.fitted_range)))
    return distances


def _build_intervals(
    model: OutcomeModel, mean: Floats, std: Floats, level: float
) -> dict[str, Any]:
    """Return central prediction intervals under generalised normal noise."""
    power, child = model.noise.power, model.design.child
    unit_std = np.exp((gammaln(3 / power) - gammaln(1 / power)) / 2)
    half_width = gammaincinv(1 / power, level) ** (1 / power) / unit_std * std
    bounds = {"prediction": mean, "low": mean - half_width, "high": mean + half_width}
    return {name: child.to_original_units(values) for name, values in bounds.items()}


def _build_probabilities(model: OutcomeModel, mean: Floats) -> dict[str, Any]:
    child, probabilities = model.design.child, mean
    if model.format > 1:
        probabilities = expit(mean.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS))
    if len(probabilities) < len(child.labels):
        probabilities = np.vstack([1 - probabilities.sum(axis=0), probabilities]).clip(0, 1)
    probabilities /= probabilities.sum(axis=0)
    by_label = sorted(zip(child.labels, probabilities, strict=True), key=lambda pair: pair[0])
    modes = pl.Series(child.labels).gather(probabilities.argmax(axis=0))
    return {"prediction": modes} | {f"p({label})": values for label, values in by_label}
