"""Propensity score weights, covariate balance and doubly robust sums.

Arm means use augmented inverse probability weighting (Robins, Rotnitzky and Zhao, 1994).
Predictions are cross-fitted by leaving out each row, with one Newton step from the pooled fit
(Rad and Maleki, 2020), which is exact for a linear model.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from orion_core.base.arrays import Bools, Floats
from orion_core.messages.cohort import ModelParameters
from orion_core.messages.design import LevelTerm
from orion_core.messages.effect import OverlapSums
from orion_core.messages.regression import ModelFamily
from orion_core.site.effects.baseline import get_arm_masks, standardise_numbers
from orion_core.site.effects.models import SiteModels
from orion_core.site.effects.protection import limit_outliers, winsorize_extremes
from orion_core.site.regression.cox import sum_groups
from orion_core.site.regression.likelihoods import compute_expit, compute_weighted_mean
from orion_core.site.regression.rows import ModelRows
from orion_core.site.shares import ShareContext

# A propensity score is extreme if it makes an arm this many times less likely than on average.
MAX_PROPENSITY_RATIO = 25
# A row's prediction from the others is unreliable beyond these, so they bound the Newton step.
_MAX_LEVERAGE, _MAX_LOG_ODDS_SHIFT = 0.5, 2.0


class _Predictions(NamedTuple):
    """A model's standardised response, and its predicted means under each design."""

    response: Floats
    means: list[Floats]
    variances: Floats


def _predict_rows(rows: ModelRows, fit: ModelParameters, designs: Sequence[Floats]) -> _Predictions:
    """Predict from each of `designs`, cross-fitted if `fit` has an inverse information."""
    model, design, is_logistic = rows.model, rows.design, rows.model.family is ModelFamily.LOGISTIC
    centre = model.outcome_centre
    response = (rows.outcome - centre) / model.outcome_scale
    intercept = (rows.fit_intercept(fit.coefficients) - centre) / model.outcome_scale
    coefficients = fit.coefficients / model.outcome_scale
    invert_link = compute_expit if is_logistic else np.asarray
    fitted = invert_link(coefficients @ design + intercept)
    variances = fitted * (1 - fitted) if is_logistic else np.ones(len(rows))
    predictors = [coefficients @ other + intercept for other in designs]
    if fit.inverse_information is not None:
        mean = compute_weighted_mean(design, variances)[:, None]
        directions = fit.inverse_information @ (design - mean)
        products = [np.einsum("ij,ij->j", directions, d - mean) for d in (design, *designs)]
        steps = (response - fitted) / (1 - np.clip(variances * products[0], 0, _MAX_LEVERAGE))
        bound = _MAX_LOG_ODDS_SHIFT if is_logistic else np.abs(steps)
        for predictor, product in zip(predictors, products[1:], strict=True):
            predictor -= np.clip(product * steps, -bound, bound)
    return _Predictions(response, list(map(invert_link, predictors)), variances)


class WeightedCohort:
    """A site's rows of a cohort, which must not be empty. Results have shape (sums, rows)."""

    def __init__(self, loaded: SiteModels, context: ShareContext) -> None:
        models, self._rows, treatment_rows, self._outcome_rows = loaded
        self._models, self._context = models, context
        predictions = _predict_rows(treatment_rows, models.propensity, [treatment_rows.design])
        # The treatment model also has the rows whose time or count is invalid.
        is_used = self._rows.is_selected[treatment_rows.is_selected]
        self._treatment, self._propensity = (
            predictions.response[is_used],
            predictions.means[0][is_used],
        )

    @cached_property
    def _propensity_bounds(self) -> tuple[float, float]:
        """Among the treated, a low score only gives a control no weight, so it is not extreme."""
        fraction = self._models.treated_fraction
        low = 0.0 if self._models.is_among_treated else fraction / MAX_PROPENSITY_RATIO
        return low, 1 - (1 - fraction) / MAX_PROPENSITY_RATIO

    @cached_property
    def _is_extreme(self) -> Bools:
        is_outside = self._propensity != self._propensity.clip(*self._propensity_bounds)
        return np.asarray(is_outside & (self._models.cohort.arm_count == 2))

    @cached_property
    def _is_eligible(self) -> Floats:
        return self._treatment if self._models.is_among_treated else np.ones(len(self._rows))

    @cached_property
    def _weights(self) -> Floats:
        """The weights of the two arms, or a numeric treatment's deviations and residuals."""
        models, context, treatment = self._models, self._context, self._treatment
        if models.cohort.arm_count == 1:
            deviations = treatment - treatment.mean(), treatment - self._propensity
            return np.stack([limit_outliers(d, context) for d in deviations])
        propensity = self._propensity.clip(
            max(self._propensity_bounds[0], 1e-300), self._propensity_bounds[1]
        )
        weights = np.where(treatment, 1 / propensity, 1 / (1 - propensity))
        weights *= propensity if models.is_among_treated else 1
        masks = get_arm_masks(models.cohort, self._rows)
        # One huge weight would add more variance than it removes bias, so this is not optional.
        for mask in masks:
            weights[mask] = winsorize_extremes(weights[mask], 1.0, context.min_count)
        return np.asarray(weights * masks * ~(self._is_extreme & models.is_trimmed))

    def compute_overlap(self) -> Floats:
        """Return the terms of OverlapSums."""
        treatment, is_eligible = self._treatment, self._is_eligible
        deviations = np.stack([treatment - self._propensity, treatment - treatment.mean()])
        if self._models.cohort.arm_count == 1:
            deviations = self._weights[::-1]
        terms = np.vstack([is_eligible, is_eligible * self._is_extreme, deviations**2])
        assert len(terms) == len(OverlapSums._fields)
        return terms

    def compute_balance(self) -> Floats:
        """Return the two weighted values of 1 and of each imputed column of Table 1."""
        rows = self._outcome_rows
        columns = [
            term.build_columns(rows.values)
            if isinstance(term, LevelTerm)
            else standardise_numbers(term, rows, self._context)
            for term in self._models.cohort.variables
        ]
        features = np.nan_to_num(np.vstack([np.ones(len(rows)), *columns]))
        return np.asarray(features[:, None] * self._weights).reshape(-1, len(rows))

    def compute_arm_means(self) -> tuple[Floats, Floats]:
        """Return the terms of the `weights` and `scores` of ArmMeans, and those of `products`."""
        models, rows = self._models, self._outcome_rows
        cohort, treatment = models.cohort, models.cohort.treatment
        assert isinstance(treatment, LevelTerm)
        labels = treatment.levels[0], cohort.control
        designs = [rows.build_design({treatment.column: label}) for label in labels]
        outcome, (treated, control), variances = _predict_rows(rows, models.outcome, designs)
        residuals = outcome - np.where(self._treatment, treated, control)
        parts = [treated - control, control, residuals]
        if not cohort.has_events:
            parts = [limit_outliers(part, self._context) for part in parts]
        target = self._is_eligible * ~(self._is_extreme & models.is_trimmed)
        scores = np.vstack([target, target * parts[:2], self._weights * parts[2]])
        cluster_scores = self._sum_clusters(scores, rows, variances)
        first, second = np.triu_indices(len(scores))
        return np.vstack([self._weights, scores]), cluster_scores[first] * cluster_scores[second]

    def _sum_clusters(self, scores: Floats, rows: ModelRows, variances: Floats) -> Floats:
        """Sum the scores of each cluster. Residuals regain what the site's intercept absorbed."""
        contrasts = self._weights[0] - self._weights[1]
        terms = np.vstack([scores, contrasts * variances, contrasts**2 * variances])
        if rows.model.cluster:
            terms = sum_groups(terms, rows.clusters, int(rows.clusters.max()) + 1)
        *_, linear, quadratic = terms
        leverages = linear**2 / np.maximum(quadratic * variances.sum(), 1e-300)
        terms[3:-2] /= np.sqrt(1 - np.minimum(leverages, _MAX_LEVERAGE))
        return terms[:-2]
