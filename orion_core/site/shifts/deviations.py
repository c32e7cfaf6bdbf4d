"""Score tests of a pooled fit on one site's rows. `handler` coarsens them before release."""

import math

import numpy as np

from orion_core.base.arrays import Bools, Floats
from orion_core.base.regression import solve_ridge
from orion_core.messages.design import NumericTerm, ProductTerm, locate_terms
from orion_core.messages.regression import ModelFamily
from orion_core.messages.shifts import DeviationRequest, Figure, PooledModel, count_contrasts
from orion_core.site.regression.cox import RiskSets
from orion_core.site.regression.likelihoods import MAX_PREDICTOR, compute_expit
from orion_core.site.regression.rows import ModelRows

# Residuals are clipped at this many mean absolute deviations, about 5 normal standard deviations.
_MAX_RESIDUAL = 6.0
_MIN_ROWS_PER_REFITTED_TERM = 3
_MIN_NOISE = 1e-4  # in units of the outcome's scale


class ExactFigures:
    """`influences` bounds the contribution of one row to each estimate."""

    def __init__(self, count: int) -> None:
        self.estimates, self.errors, self.influences = np.zeros((3, count))

    def set_figure(self, index: int, estimate: float, error: float, influence: float) -> None:
        self.estimates[index], self.errors[index] = estimate, error
        self.influences[index] = influence

    def set_slopes(
        self, is_dense: Bools, estimates: Floats, errors: Floats | float, influences: Floats
    ) -> None:
        indices = Figure.SLOPES + np.flatnonzero(is_dense)
        self.estimates[indices], self.errors[indices] = estimates, errors
        self.influences[indices] = influences


def compute_deviations(
    rows: ModelRows, pooled: PooledModel, min_count: int, tail_count: int
) -> ExactFigures:
    """Return the figures of a DeviationRequest that rest on at least `min_count` rows or events.

    The `tail_count` most extreme residuals, predictors and contrasts at each end are winsorized. An
    outlying patient then sets no figure, and coefficients that select fewer rows have no effect.
    """
    model = rows.model
    figures = ExactFigures(DeviationRequest.count_figures(model))
    coefficients = np.array(pooled.fit.coefficients)
    predictor = coefficients[: model.width] @ rows.design
    if model.family is ModelFamily.LINEAR:
        residuals = (rows.outcome - predictor - pooled.intercept) / model.outcome_scale
        _test_residuals(figures, rows, residuals, min_count, tail_count)
        return figures
    predictor = _limit_tails(predictor, tail_count)
    if model.family is ModelFamily.LOGISTIC:
        _compare_odds(figures, rows, predictor + pooled.intercept, min_count)
    elif model.family is ModelFamily.COX:
        _compare_hazard(figures, rows, predictor, pooled.horizon, min_count)
    is_ordinal = model.family is ModelFamily.ORDINAL
    counts = np.bincount(rows.outcome.astype(np.int64), minlength=2)
    varying_count = counts[1] if model.family is ModelFamily.COX else len(rows) - counts.max()
    if varying_count < min_count or not (model.terms or is_ordinal):
        return figures

    contrasts = _limit_tails(_build_contrasts(rows), tail_count)
    parameters = np.concatenate([[1], np.zeros(len(contrasts)), coefficients[model.width :]])
    derivatives = rows.likelihood.compute_derivatives(np.vstack([predictor, contrasts]), parameters)
    if (total := float(derivatives.weights.sum())) < min_count / 2:
        return figures
    if is_ordinal:
        level = derivatives.intercept - pooled.intercept
        figures.set_figure(Figure.LEVEL, level, total**-0.5, 1 / total)
    dense, is_dense = _standardise_contrasts(contrasts, derivatives.weights, min_count)
    indices = 1 + np.flatnonzero(is_dense)
    norms = np.sqrt(derivatives.information.diagonal()[indices].clip(1e-9) * total)
    slopes, influences = derivatives.gradient[indices] / norms, np.abs(dense).max(axis=1) / total
    figures.set_slopes(is_dense, slopes, total**-0.5, influences)
    return figures


def _limit_tails(values: Floats, count: int) -> Floats:
    """Winsorize `count` values at each end of the last axis."""
    if not count:
        return values
    ordered = np.sort(values, axis=-1)
    return values.clip(ordered[..., count, None], ordered[..., -1 - count, None])


def _build_contrasts(rows: ModelRows) -> Floats:
    """Return (contrasts, rows) bounded functions of the causes, which the request cannot shape.

    A number becomes Legendre polynomials of about 2Φ(z) − 1, which are uncorrelated if z is normal.
    """
    blocks, ranks = [np.empty((0, len(rows)))], {}
    for term, columns in locate_terms(rows.model.terms).items():
        if isinstance(term, NumericTerm):
            ranks[term.column] = rank = np.tanh(0.8 * rows.design[columns.start])
            squares = rank * rank
            blocks += (rank, squares, (squares - 0.6) * rank)[: count_contrasts(term)]
        elif isinstance(term, ProductTerm):
            left, right = (ranks.get(factor.column) for factor in (term.left, term.right))
            if left is None or right is None or term.width > 1:
                blocks.append(np.zeros((term.width, len(rows))))
            else:
                blocks.append(left * right)
        else:
            blocks.append(rows.design[columns])
    return np.vstack(blocks)


def _standardise_contrasts(
    contrasts: Floats, weights: Floats, min_count: int
) -> tuple[Floats, Bools]:
    """Return the dense contrasts with weighted mean 0 and variance 1, and their mask.

    The effective count of an indicator is the weight of its rarer side: rows or expected events.
    """
    total = max(weights.sum(), 1e-9)
    centred = contrasts - (contrasts @ weights / total)[:, None]
    squares = centred * centred
    information = squares @ weights
    is_dense = information**2 >= min_count * ((squares * squares) @ weights)
    is_dense &= information > 1e-6 * total
    return centred[is_dense] / np.sqrt(information[is_dense] / total)[:, None], is_dense


def _clip_residuals(residuals: Floats, tail_count: int) -> tuple[float, Floats]:
    """Return the winsorized mean, and the winsorized deviations from it."""
    residuals = _limit_tails(residuals, tail_count)
    deviations = residuals - (mean := residuals.mean())
    limit = _MAX_RESIDUAL * np.abs(deviations).mean()
    deviations = deviations.clip(-limit, limit)
    return float(mean + (correction := deviations.mean())), deviations - correction


def _test_residuals(
    figures: ExactFigures, rows: ModelRows, residuals: Floats, min_count: int, tail_count: int
) -> None:
    """Set the level, slopes and noise of a linear model."""
    count, width = len(rows), rows.model.width
    level, residuals = _clip_residuals(residuals, tail_count)
    contrasts = _limit_tails(_build_contrasts(rows), tail_count)
    contrasts, is_dense = _standardise_contrasts(contrasts, np.ones(count), min_count)
    # The noise is measured around the site's own curve, so that a shifted curve adds none.
    noise, dof = residuals, count - 1
    if 0 < width <= count / _MIN_ROWS_PER_REFITTED_TERM:
        design = rows.design - rows.design.mean(axis=1, keepdims=True)
        slopes = solve_ridge(design @ design.T, 1e-6, design @ residuals)
        noise, dof = _clip_residuals(residuals - slopes @ design, tail_count)[1], dof - width
    # Winsorizing understates a standard error (Yuen, 1974), and more so with a long tail.
    inflation = (count / (count - 2 * tail_count)) ** 2
    error = inflation * max(math.sqrt(noise @ noise / dof), _MIN_NOISE) / math.sqrt(count)
    influence = np.abs(residuals).max() / count
    figures.set_figure(Figure.LEVEL, level, error, influence)
    robust_errors = inflation * np.sqrt((contrasts * contrasts) @ (noise * noise) / (count * dof))
    slopes, influences = contrasts @ residuals / count, influence * np.abs(contrasts).max(axis=1)
    figures.set_slopes(is_dense, slopes, robust_errors.clip(error), influences)

    sizes = np.abs(noise)
    if (scale := sizes.mean()) < _MIN_NOISE:
        sizes, scale = sizes + _MIN_NOISE, scale + _MIN_NOISE
    sizes = sizes / scale - 1
    # Sizes that happen to be alike are no evidence that their mean is precise.
    error = inflation * math.sqrt(max(float(sizes @ sizes), count / 4) / (count * dof))
    influence = sizes.max() / count
    figures.set_figure(Figure.NOISE, math.log(scale * math.sqrt(count / dof)), error, influence)
    if len(contrasts):
        excess = np.sum((contrasts @ sizes / count) ** 2 - error**2)
        figures.set_figure(Figure.HETEROSCEDASTICITY, math.sqrt(max(excess, 0)), error, influence)


def _compare_odds(
    figures: ExactFigures, rows: ModelRows, predictor: Floats, min_count: int
) -> None:
    """Set the log odds ratio of the site to the pooled fit, whose predictor is `predictor`."""
    count, risks = len(rows), compute_expit(predictor)
    observed, expected = rows.outcome.sum(), float(risks.sum().clip(1e-9, count - 1e-9))
    if min_count <= observed <= count - min_count:
        level = rows.likelihood.compute_derivatives(predictor[None], np.ones(1)).intercept
    else:
        # A sparse count is replaced by its limit, which understates the deviation.
        bound = min_count if observed < min_count else count - min_count
        if (bound - observed) * (expected - bound) <= 0:
            return
        level = math.log(bound / (count - bound) * (count - expected) / expected)
    fitted = compute_expit(predictor + level)
    own, pooled = (max(float(p @ (1 - p)), 1e-9) for p in (fitted, risks))
    if own < min_count / 4:
        return
    # With the information at the site's own odds alone, a few excess events look significant.
    figures.set_figure(Figure.LEVEL, level, min(own, math.sqrt(own * pooled)) ** -0.5, 1 / own)


def _compare_hazard(
    figures: ExactFigures, rows: ModelRows, predictor: Floats, horizon: float, min_count: int
) -> None:
    """Set the log of Breslow's cumulative baseline hazard at `horizon`."""
    times = rows.values.get_numbers(rows.model.time)
    event_times, counts = np.unique_counts(times[(rows.outcome > 0) & (times <= horizon)])
    if min(counts.sum(), np.count_nonzero(times >= horizon)) < min_count:
        return
    hazards = np.exp(predictor.clip(-MAX_PREDICTOR / 10, MAX_PREDICTOR / 10))
    jumps = 1 / np.maximum(RiskSets(event_times, times, None).sum_rows(hazards), 1e-30)
    total = float(counts @ jumps)
    error = math.sqrt(counts @ (jumps / total) ** 2)
    figures.set_figure(Figure.LEVEL, math.log(total), error, jumps.max() / total)
