"""An observer of regressions who chooses the coefficients and repeats each request."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from benchmarks.disclosure.games import OUTCOME
from benchmarks.disclosure.recording import RecordingFederation
from orion_core.base.arrays import Floats
from orion_core.messages.design import LevelTerm, MainTerm, NumericTerm
from orion_core.messages.regression import Model, ModelFamily
from orion_core.messages.regression_sums import DerivativesRequest, ModelSums

_REPEAT_COUNT = 2


def fetch_mean_derivatives(federation: RecordingFederation, terms: Sequence[MainTerm]) -> Floats:
    """Return the mean gradient, Hessian and weight over repeats, at each chosen coefficient vector.

    Each vector gives most of the weight to the rows with one or all conditions, or to the oldest.
    """
    logistic = Model(ModelFamily.LOGISTIC, LevelTerm(OUTCOME, ("yes",)), tuple(terms))
    values = []
    for model in (logistic, replace(logistic, family=ModelFamily.POISSON)):
        for coefficients in _choose_coefficients(terms):
            # A negligible change makes each repeat a new request.
            repeats = [
                DerivativesRequest(model, coefficients + 1e-9 * i) for i in range(_REPEAT_COUNT)
            ]
            sums = [
                ModelSums.from_total(model, total) for total in federation.fetch_totals(repeats)
            ]
            parts = [[s.counts.weight, *s.gradient, *s.information.ravel()] for s in sums]
            values.append(np.mean(parts, axis=0))
    return np.concatenate(values)


def _choose_coefficients(terms: Sequence[MainTerm]) -> Iterator[Floats]:
    is_numeric = np.array([isinstance(term, NumericTerm) for term in terms])
    yield from (size * ~is_numeric for size in (0.0, 1.0, -2.0))
    yield from (np.where(is_numeric, 4.0, size) for size in (0.0, 1.0) if is_numeric.any())
