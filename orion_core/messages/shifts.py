"""The requests for a site's own deviations from the pooled fits of the final graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.messages.design import NumericTerm, Term
from orion_core.messages.federation import Request
from orion_core.messages.regression import FittedModel, Model

MAX_FIGURE = 1e100
_MAX_CONTRAST_DEGREE = 3


class Figure(IntEnum):
    """The index of each of a model's deviations. The slopes take all remaining indices.

    A linear model's level and slopes are in units of `outcome_scale`.
    """

    LEVEL = 0  # The site's intercept less the pooled one, or its log cumulative baseline hazard.
    NOISE = 1  # The log of the mean absolute residual.
    HETEROSCEDASTICITY = 2  # The relative standard deviation of that mean over the causes.
    SLOPES = 3  # The residuals' slope on each contrast, per standard deviation of the contrast.


def count_contrasts(term: Term) -> int:
    """A spline has a linear, a quadratic and a cubic contrast. Other terms have one per column."""
    return min(term.width, _MAX_CONTRAST_DEGREE) if isinstance(term, NumericTerm) else term.width


class PooledModel(NamedTuple):
    """A pooled fit and its mean intercept. A Cox model's baseline is compared at `horizon`."""

    fit: FittedModel
    intercept: float = 0.0
    horizon: float = 0.0


@dataclass(frozen=True, eq=False)
class SiteFigures:
    """The figures of each model in turn. An error of 0 marks a withheld figure, which is 0."""

    estimates: Floats
    errors: Floats
    is_withheld: bool = False


WITHHELD_FIGURES = SiteFigures(np.empty(0), np.empty(0), is_withheld=True)


@dataclass(frozen=True, eq=False)
class PooledModelRequest(Request[SiteFigures]):
    models: tuple[PooledModel, ...]

    @property
    def fit_count(self) -> int:
        return len(self.models)

    @property
    def estimated_passes(self) -> int:
        return sum(1 + pooled.fit.model.width // 4 for pooled in self.models)

    @staticmethod
    def count_figures(model: Model) -> int:
        raise NotImplementedError

    @property
    def figure_counts(self) -> list[int]:
        return [self.count_figures(pooled.fit.model) for pooled in self.models]

    def split_response(self, response: SiteFigures) -> Iterator[SiteFigures]:
        """Yield the figures of each model."""
        for start, stop in pairwise(accumulate(self.figure_counts, initial=0)):
            yield SiteFigures(response.estimates[start:stop], response.errors[start:stop])


class DeviationRequest(PooledModelRequest):
    """Score tests of each pooled fit at one site, as coarse estimates in the order of `Figure`."""

    @staticmethod
    def count_figures(model: Model) -> int:
        return Figure.SLOPES + sum(map(count_contrasts, model.terms))


class SiteFitRequest(PooledModelRequest):
    """A site's own coefficient for each design column, and last its intercept.

    It needs `release_sums`. The intercept assumes the pooled value of each withheld coefficient.
    """

    @staticmethod
    def count_figures(model: Model) -> int:
        return model.width + 1
