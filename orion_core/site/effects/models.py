"""A cohort's fitted models at one site, within the bounds of the pooled regressions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from orion_core.base.arrays import Ints
from orion_core.messages.cohort import CohortModels, ModelParameters
from orion_core.site.regression.handler import RegressionHandler
from orion_core.site.regression.protection import ProtectedModel, RecodedRows
from orion_core.site.regression.rows import ModelRows
from orion_core.site.shares import ShareContext

_SHRINKAGE = 0.9
_MAX_SHRINKAGE_STEPS = 20


class SiteModels(NamedTuple):
    """The rows of the cohort and of its two models, and parameters that the site accepts."""

    models: CohortModels
    cohort_rows: ModelRows
    treatment_rows: ModelRows
    outcome_rows: ModelRows


def load_models(
    models: CohortModels,
    regression: RegressionHandler,
    counts: Ints,
    context: ShareContext,
    *,
    may_shrink: bool,
) -> SiteModels | None:
    """Return None if the `counts` of the cohort's `model_support` forbid a release.

    With `may_shrink`, coefficients that are slightly too steep are scaled down instead. The last
    Newton step of a fit is never evaluated, so it can cross the bound.
    """
    cohort = models.cohort
    protected = iter(
        regression.load_protected(cohort.model_support, replace(context, support=counts))
    )
    rows, fits = [], []
    for model, fit in (
        (models.treatment_model, models.propensity),
        (models.outcome_model, models.outcome),
    ):
        rows.append(regression.load_rows(model))
        fits.append(fit)
        if model.terms and (protection := next(protected, None)):
            if (bounded := _bound_parameters(fit, protection, may_shrink)) is None:
                return None
            rows[-1], fits[-1] = RecodedRows(rows[-1], protection.counts), bounded
    models = replace(models, propensity=fits[0], outcome=fits[1])
    return SiteModels(models, regression.load_rows(cohort.model), *rows)


def _bound_parameters(
    fit: ModelParameters, protection: ProtectedModel, may_shrink: bool
) -> ModelParameters | None:
    if protection.is_withheld:
        return None
    for factor in _SHRINKAGE ** np.arange(_MAX_SHRINKAGE_STEPS if may_shrink else 1):
        if not len(fit.coefficients) or not protection.is_too_steep(factor * fit.coefficients):
            return replace(fit, coefficients=factor * fit.coefficients)
    return None
