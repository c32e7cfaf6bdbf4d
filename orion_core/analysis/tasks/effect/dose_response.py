"""The adjusted dose-response curve of a numeric treatment."""

import math

import numpy as np

from orion_core.analysis.codebook.variables import Variable
from orion_core.analysis.regression.meta_analysis import round_p_value
from orion_core.analysis.regression.rounds import Rounds
from orion_core.analysis.tasks.effect.analysis import AnalysisDesign
from orion_core.analysis.tasks.effect.regressions import fit_imputed_models
from orion_core.analysis.tasks.effect.terms import build_numeric_term
from orion_core.results.effect import DosePoint, DoseResponse

_KNOT_COUNT = 4
# A spline that needs more Newton steps nearly separates the outcome, so its tails are unknown.
_MAX_ROUNDS = 9
_DOSE_PROBABILITIES = (0.01, 0.05, 0.1, 0.25, 0.375, 0.5, 0.625, 0.75, 0.9, 0.95, 0.99)
# A slope misrepresents the curve if the curvature is beyond doubt, and is also this fraction of the
# whole association. A large study detects curvature that a slope summarises well enough.
_NONLINEARITY_LEVEL, _MIN_NONLINEAR_FRACTION = 0.001, 0.25


def needs_dose_response(design: AnalysisDesign, dose: Variable) -> bool:
    """Return whether the treatment is numeric, with enough values for a spline."""
    return design.cohort.arm_count == 1 and bool(build_numeric_term(dose, _KNOT_COUNT).knots)


def estimate_dose_response(design: AnalysisDesign, dose: Variable) -> Rounds[DoseResponse | None]:
    """Return None unless `needs_dose_response` and the spline has a fit."""
    if not needs_dose_response(design, dose):
        return None
    term = build_numeric_term(dose, _KNOT_COUNT)
    terms = term, *design.outcome_terms
    models = [design.cohort.build_outcome_model(terms, i) for i in design.imputations]
    fits = yield from fit_imputed_models(models, max_rounds=_MAX_ROUNDS)
    if not fits.is_estimable[: term.width].all():
        return None
    selectors = np.eye(term.width, len(fits.is_estimable))
    overall, p_value = fits.joint.test_contrasts(selectors)
    nonlinear, nonlinearity_p = fits.joint.test_contrasts(selectors[1:])
    decimals = 1 - math.floor(math.log10(dose.spread))
    doses = np.unique(dose.compute_quantiles(_DOSE_PROBABILITIES).round(decimals))
    reference, measure = round(dose.centre, decimals), design.coefficient_measure
    contrasts = (term.expand_numbers(doses) - term.expand_numbers(np.array([reference]))).T
    null, points = float(measure.is_ratio), []
    for value, weights in zip(doses.tolist(), contrasts @ selectors, strict=True):
        if (wald := fits.joint.estimate_contrast(weights)).error:
            points.append(DosePoint(dose=value, **dict(wald.to_interval(measure.is_ratio))))
        else:
            points.append(DosePoint(dose=value, estimate=null, low=null, high=null))
    is_large = nonlinear > _MIN_NONLINEAR_FRACTION * overall
    return DoseResponse(
        measure=measure,
        reference=reference,
        points=points,
        p_value=round_p_value(p_value),
        nonlinearity_p=round_p_value(nonlinearity_p),
        is_nonlinear=is_large and nonlinearity_p < _NONLINEARITY_LEVEL,
    )
