"""The sign, strength and curve of each edge, from the pooled fit of its effect."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.special import expit, stdtrit

from orion_core.analysis.mechanisms.codings import Coding, LevelCoding, NumericCoding
from orion_core.analysis.mechanisms.fits import RIDGE, TOLERANCE, Mechanism, build_ridge
from orion_core.analysis.regression.fit import Contrast, PooledFit
from orion_core.analysis.regression.newton import fit_model
from orion_core.analysis.regression.rounds import Rounds
from orion_core.analysis.thresholds import INDEPENDENCE_BITS
from orion_core.base.arrays import Floats
from orion_core.base.text import round_significant
from orion_core.messages.design import LevelTerm, ProductTerm, list_factors
from orion_core.messages.regression import ModelFamily
from orion_core.results.graph import (
    CurveMeasure,
    EdgeStrength,
    ResponseCurve,
    Sign,
    StrengthMeasure,
)

# A curve is non-monotone if it both rises and falls by this fraction of its range, beyond this
# many standard errors. The latter allows for choosing two of about 20 points.
_MIN_REVERSAL_FRACTION, _REVERSAL_Z = 0.1, 3.0
# A contrast that keeps this much of its prior variance has no rows behind it.
_MAX_VARIANCE = 0.6 / RIDGE
_MAX_LOG_RATIO = 25.0  # keeps ratios finite, and probabilities above 0
_MEASURES: dict[ModelFamily, tuple[StrengthMeasure, CurveMeasure]] = {
    ModelFamily.LINEAR: ("difference", "mean"),
    ModelFamily.LOGISTIC: ("odds_ratio", "probability"),
    ModelFamily.ORDINAL: ("odds_ratio", "probability"),
    ModelFamily.COX: ("hazard_ratio", "hazard_ratio"),
}


class EdgeEstimate(NamedTuple):
    """`rows` (points, parameters) gives the curve's predictor from the coefficients of `fit`."""

    sign: Sign
    strength: EdgeStrength | None
    curve: ResponseCurve
    fit: PooledFit
    rows: Floats


def estimate_edge(mechanism: Mechanism, name: str) -> Rounds[EdgeEstimate | None]:
    """Describe the edge from the cause `name`. Return None if the fit has no information on it.

    An unordered effect is represented by the level that depends on the cause most clearly.
    """
    cause, effect, fit = mechanism.causes[name], mechanism.effect, mechanism.fits[0]
    indices = fit.get_indices(*cause.terms)
    if mechanism.fits[1:]:
        fit = max(mechanism.fits, key=lambda other: other.run_wald_test(indices).statistic)
    trend = yield from _fit_trend(fit, cause)
    if (selected := _select_contrast(*trend)) is None:
        return None
    contrast, comparison = selected
    measure, curve_measure = _MEASURES[fit.model.family]
    values = np.array([contrast.estimate, *contrast.compute_interval()])
    values = values if measure == "difference" else _compute_ratios(values)
    estimate, low, high = (round_significant(value, 5) for value in values.tolist())
    rows = np.tile(mechanism.build_reference_row(fit), (len(cause.grid), 1))
    rows[:, indices] = cause.expand_values(cause.grid).T
    level = _get_level(fit)
    strength = EdgeStrength(
        measure=measure,
        estimate=estimate,
        low=low,
        high=high,
        level=level,
        rows=fit.row_count,
        **comparison._asdict(),
    )
    if any(isinstance(end, LevelCoding) and not end.is_ordered for end in (cause, effect)):
        sign = Sign.CATEGORICAL
    elif _is_non_monotone(fit, cause, rows):
        sign = Sign.NON_MONOTONE
    else:
        sign = Sign.POSITIVE if contrast.estimate > 0 else Sign.NEGATIVE

    if fit.model.family is ModelFamily.COX:
        is_numeric = isinstance(cause, NumericCoding)
        rows = rows - (mechanism.build_reference_row(fit) if is_numeric else rows[0])
    elif fit.model.family is ModelFamily.ORDINAL:
        level = _select_threshold(fit, effect, rows)
    pooled, lows, highs = _compute_band(fit, rows)
    curve = ResponseCurve(
        cause=name,
        effect=effect.entry.name,
        grid=cause.grid.tolist(),
        labels=list(cause.labels) if isinstance(cause, LevelCoding) else None,
        level=level,
        measure=curve_measure,
        pooled=pooled,
        low=lows,
        high=highs,
    )
    return EdgeEstimate(sign, strength, curve, fit, rows)


def to_response_scale(fit: PooledFit, predictor: Floats) -> list[float | None]:
    """Return rounded means, probabilities or hazard ratios, with None for NaN."""
    if fit.model.family is ModelFamily.LINEAR:
        digits = 3 - math.floor(math.log10(fit.model.outcome_scale))
        return [None if math.isnan(x) else round(x, digits) for x in predictor.tolist()]
    if fit.model.family is ModelFamily.COX:
        values = _compute_ratios(predictor)
    else:
        values = expit(predictor.clip(-_MAX_LOG_RATIO, -math.log(1e-4)))
    return [None if math.isnan(x) else round_significant(x, 4) for x in values.tolist()]


def _fit_trend(fit: PooledFit, cause: Coding) -> Rounds[tuple[PooledFit, Coding]]:
    """Refit with a linear term for `cause`, if one Newton step from `fit` would not reach that."""
    indices = fit.get_indices(*cause.terms)
    if not isinstance(cause, NumericCoding) or fit.model.family is ModelFamily.LINEAR:
        return fit, cause
    # A point mass often separates the outcome, and a Wald test then has no power.
    is_curved = cause.point_mass is not None or (
        len(indices) > 1 and fit.run_wald_test(indices[1:]).evidence_bits > INDEPENDENCE_BITS
    )
    if not is_curved:
        return fit, cause
    linear = NumericCoding(cause.entry, cause.spline.linear_term)
    terms = tuple(
        linear.spline if t == cause.spline else t
        for t in fit.model.terms
        if t not in cause.terms[1:]
    )
    initial = fit.coefficients.copy()
    initial[indices[0]] = _project_onto_trend(fit, cause, np.ones(1)) @ fit.coefficients
    model, ridge = replace(fit.model, terms=terms), build_ridge(terms)
    trend = yield from fit_model(model, ridge, np.delete(initial, indices[1:]), TOLERANCE)
    return (trend, linear) if trend.is_converged else (fit, cause)


class _Comparison(NamedTuple):
    """The fields of EdgeStrength that say which values of the cause are compared."""

    per: float = 1
    label: str | None = None
    reference: str | None = None


def _select_contrast(fit: PooledFit, cause: Coding) -> tuple[Contrast, _Comparison] | None:
    """Return the linear trend in the cause, or the level that differs most clearly."""
    if isinstance(cause, NumericCoding):
        per = 10.0 ** math.floor(math.log10(2 * cause.spline.scale))
        per = max(per, 1) if cause.entry.levels and not (cause.grid % 1).any() else per
        weights = _project_onto_trend(fit, cause, np.ones(1))
        if not _is_estimable(fit, weights):
            return None
        return fit.combine_coefficients(weights * per / cause.spline.scale), _Comparison(per)
    if cause.is_ordered and len(cause.labels) > 2:
        candidates = {_Comparison(): _project_onto_trend(fit, cause, cause.grid[1:])}
    else:
        comparisons = (_Comparison(1, label, cause.labels[0]) for label in cause.labels[1:])
        indicators = np.eye(len(fit.coefficients))[fit.get_indices(*cause.terms)]
        candidates = dict(zip(comparisons, indicators, strict=True))
    contrasts = [
        (fit.combine_coefficients(weights), comparison)
        for comparison, weights in candidates.items()
        if _is_estimable(fit, weights)
    ]
    return max(
        contrasts, key=lambda c: abs(c[0].estimate) / max(c[0].standard_error, 1e-300), default=None
    )


def _project_onto_trend(fit: PooledFit, cause: Coding, trend: Floats) -> Floats:
    """Return the weights of the estimate of t, if the cause's first coefficients were t × `trend`.

    Its other coefficients, and its products, are then 0. This is the restricted least squares
    estimate: exact in a linear model, and one Newton step otherwise.
    """
    products = [t for t in fit.model.terms if isinstance(t, ProductTerm)]
    own = [t for t in products if cause.entry.name in (f.column for f in list_factors([t]))]
    indices = fit.get_indices(*cause.terms, *own)
    direction = np.pad(trend, (0, len(indices) - len(trend)))[~fit.is_aliased[indices]]
    indices, weights = indices[~fit.is_aliased[indices]], np.zeros(len(fit.coefficients))
    if direction.any():
        solution = np.linalg.solve(fit.inverse_information[np.ix_(indices, indices)], direction)
        weights[indices] = solution / (solution @ direction)
    return weights


def _is_estimable(fit: PooledFit, weights: Floats) -> bool:
    return bool(0 < weights @ fit.inverse_information @ weights < _MAX_VARIANCE)


def _get_level(fit: PooledFit) -> str | None:
    outcome = fit.model.outcome
    return outcome.levels[0] if isinstance(outcome, LevelTerm) and outcome.width == 1 else None


def _is_non_monotone(fit: PooledFit, cause: Coding, rows: Floats) -> bool:
    """Judge the curve between the 5th and the 95th percentile, where the spline is reliable."""
    if isinstance(cause, NumericCoding):
        low, high = cause.entry.compute_quantiles([0.05, 0.95])
        rows = rows[(low <= cause.grid) & (cause.grid <= high)]
    if len(rows) < 3:
        return False
    values, covariance = rows @ fit.coefficients, rows @ fit.covariance @ rows.T
    variances = covariance.diagonal()[:, None] + covariance.diagonal() - 2 * covariance
    is_later = np.tri(len(rows), k=-1, dtype=bool)
    changes = (values[:, None] - values)[is_later]
    margins = _REVERSAL_Z * np.sqrt(variances[is_later].clip(0))
    reversal = min((changes - margins).max(), (-changes - margins).max())
    return bool(reversal > _MIN_REVERSAL_FRACTION * np.ptp(values))


def _select_threshold(fit: PooledFit, effect: Coding, rows: Floats) -> str:
    """Make `rows` give the log odds of the upper half of an ordinal effect. Return its name."""
    outcome = fit.model.outcome
    assert isinstance(effect, LevelCoding) and isinstance(outcome, LevelTerm)  # noqa: PT018
    shares = effect.shares[[effect.labels.index(level) for level in outcome.levels]]
    cut = int(np.abs(np.cumsum(shares)[:-1] - 0.5).argmin())
    if cut:
        rows[:, fit.model.width + cut - 1] = -1
    return outcome.levels[cut + 1] + " or higher" * (cut + 2 < outcome.width)


def _compute_band(fit: PooledFit, rows: Floats) -> list[list[float | None]]:
    """Return the curve and its pointwise 95% limits, with None where the fit has no rows."""
    centred, estimates, variances = rows, rows @ fit.coefficients, np.zeros(len(rows))
    if fit.model.family is not ModelFamily.COX:
        level = fit.compute_level(fit.mean_row)
        centred, variances = rows - fit.mean_row, variances + level.standard_error**2
        estimates = level.estimate + centred @ fit.coefficients
    variances += np.sum(centred @ fit.covariance * centred, axis=1).clip(0)
    half_widths = np.sqrt(variances) * stdtrit(fit.dofs.min(), 0.975)
    changes = rows - rows[half_widths.argmin()]
    estimates[np.sum(changes @ fit.inverse_information * changes, axis=1) > _MAX_VARIANCE] = np.nan
    return [to_response_scale(fit, estimates + side * half_widths) for side in (0, -1, 1)]


def _compute_ratios(log_ratios: Floats) -> Floats:
    return np.exp(log_ratios.clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO))
