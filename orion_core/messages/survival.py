"""Requests for cumulative incidence curves, and for the test of proportional hazards."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.base.constants import MAX_LEVELS
from orion_core.base.errors import InputError
from orion_core.base.incidence import Transition
from orion_core.messages.aggregation import (
    CountBlock,
    SumRequest,
    SupportRequest,
    decode_fixed_point,
)
from orion_core.messages.design import LevelTerm
from orion_core.messages.model_support import ModelSupport
from orion_core.messages.regression import FittedModel, ModelFamily

# Bin 0 ends at time 0 and bin HORIZON_BIN at the horizon. The last bin holds all later times.
HORIZON_BIN, BIN_COUNT = 384, 514
MAX_TICKS = 10
# The upper edges of the histogram of inverse probability weights. The last one bounds them.
WEIGHT_EDGES = np.geomspace(1, 100, 28)
# Unweighted and weighted; treated and control.
_CURVES_SHAPE = 2, 2, len(Transition), BIN_COUNT
# The risk in each arm, the mean risk up to the horizon in each arm, and a propensity score term.
INFLUENCE_COUNT = 5


@dataclass(frozen=True, eq=False)
class HazardTrendRequest(SumRequest):
    """A request for the score of a Cox model's first column times a function g of time.

    g is the site's Kaplan-Meier risk. The total has the first entry of the gradient with the events
    weighted by 1 and g; and the first row of the information with weights 1, g and g².
    """

    fitted: FittedModel

    def __post_init__(self) -> None:
        if self.fitted.model.family is not ModelFamily.COX or not self.fitted.model.terms:
            raise InputError("A test of proportional hazards needs a Cox model with a term.")

    @property
    def total_length(self) -> int:
        return 2 + 3 * self.fitted.model.width

    @cached_property
    def support(self) -> ModelSupport:
        return ModelSupport((self.fitted.model,))

    @property
    def fit_count(self) -> int:
        return 1


@dataclass(frozen=True)
class CurvesPlan:
    """The curves of the two arms that the first term of the Cox model `hazard` defines.

    Rows are weighted by the logistic model `propensity`, to all patients or to the treated. The
    curves end at `end`, and `ticks` are the times of the numbers at risk.
    """

    hazard: FittedModel
    propensity: FittedModel
    competing: tuple[str, ...]
    horizon: float
    end: float
    ticks: tuple[float, ...]
    targets_treated: bool = False

    def __post_init__(self) -> None:
        hazard, propensity = self.hazard.model, self.propensity.model
        is_valid = (hazard.family, propensity.family) == (ModelFamily.COX, ModelFamily.LOGISTIC)
        is_valid &= hazard.terms[:1] == (propensity.outcome,) and propensity.outcome.width == 1
        is_valid &= 0 < self.horizon <= self.end < math.inf and len(self.ticks) <= MAX_TICKS
        if not is_valid or len(self.competing) > MAX_LEVELS:
            raise InputError("A request for survival curves has invalid models or times.")

    @property
    def competing_term(self) -> LevelTerm:
        return LevelTerm(self.hazard.model.outcome.column, self.competing)

    @cached_property
    def edges(self) -> Floats:
        """The upper edge of every bin but the last."""
        later = np.linspace(self.horizon, self.end, BIN_COUNT - 1 - HORIZON_BIN)
        return np.concatenate([np.linspace(0, self.horizon, HORIZON_BIN + 1), later[1:]])


def build_horizon_weights() -> Floats:
    """Return the weights of the bins' risks in the risk at the horizon, and in its mean so far."""
    weights = np.zeros((2, BIN_COUNT))
    weights[0, HORIZON_BIN], weights[1, : HORIZON_BIN + 1] = 1, 1 / HORIZON_BIN
    weights[1, [0, HORIZON_BIN]] /= 2
    return weights


class CurvesCounts(NamedTuple):
    """A support's counts, after those of its models. It has the weighted ones in fixed point."""

    transitions: Floats  # (weightings, arms, transitions, bins)
    at_risk: Floats  # (arms, ticks)
    weight_histograms: Floats  # (arms, weight bins)


@dataclass(frozen=True)
class CurvesSupport(SupportRequest):
    plan: CurvesPlan

    @cached_property
    def models(self) -> ModelSupport:
        return ModelSupport((self.plan.hazard.model, self.plan.propensity.model))

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        return [_CURVES_SHAPE, (2, len(self.plan.ticks)), (2, len(WEIGHT_EDGES))]

    @cached_property
    def blocks(self) -> list[CountBlock]:
        own = CountBlock(self.plan.hazard.model.columns, sum(map(math.prod, self._shapes)))
        return [*self.models.blocks, own]

    def decode_counts(self, counts: Ints) -> CurvesCounts:
        own = decode_fixed_point(counts[self.models.total_length :])
        return CurvesCounts(*_split_arrays(own, self._shapes))


class CurvesSums(NamedTuple):
    """A share or a total. Under disclosure control, sparse counts are spread over nearby bins."""

    transitions: Floats  # (weightings, arms, transitions, bins)
    at_risk: Floats  # (arms, ticks)
    withheld_at_risk: Floats  # The same shape: the number of sites that left their count out.
    # (weightings, INFLUENCE_COUNT, INFLUENCE_COUNT): the cross products of the rows' or clusters'
    # influence, each multiplied by the total weight of its arm.
    influence: Floats
    withholding_sites: Floats  # (1,)


@dataclass(frozen=True, eq=False)
class CurvesRequest(SumRequest):
    plan: CurvesPlan

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        ticks = 2, len(self.plan.ticks)
        return [_CURVES_SHAPE, ticks, ticks, (2, INFLUENCE_COUNT, INFLUENCE_COUNT), (1,)]

    @property
    def total_length(self) -> int:
        return sum(map(math.prod, self._shapes))

    @cached_property
    def support(self) -> CurvesSupport:
        return CurvesSupport(self.plan)

    @property
    def fit_count(self) -> int:
        return 1

    def decode_total(self, total: Ints) -> CurvesSums:
        return CurvesSums(*_split_arrays(decode_fixed_point(total), self._shapes))


def _split_arrays(values: Floats, shapes: list[tuple[int, ...]]) -> list[Floats]:
    parts = np.split(values, list(accumulate(map(math.prod, shapes)))[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
