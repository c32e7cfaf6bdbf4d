"""A site's share of the cumulative incidence curves of two arms."""

from functools import cached_property

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.base.incidence import IncidenceCurve, Transition
from orion_core.messages.aggregation import encode_fixed_point
from orion_core.messages.regression import Intercept
from orion_core.messages.survival import (
    BIN_COUNT,
    INFLUENCE_COUNT,
    WEIGHT_EDGES,
    CurvesCounts,
    CurvesPlan,
    CurvesRequest,
    CurvesSums,
    CurvesSupport,
    build_horizon_weights,
)
from orion_core.site.regression.cox import sum_groups
from orion_core.site.regression.handler import RegressionHandler
from orion_core.site.regression.likelihoods import compute_expit
from orion_core.site.regression.rows import ModelRows
from orion_core.site.shares import ShareContext
from orion_core.site.survival.protection import CurvesProtection, compute_arm_weights

_MAX_PROGNOSIS = 3.0  # bounds one row's log hazard ratio in the propensity score term


class _CurveRows:
    """The rows of a plan, with their arm (0 if treated), exit and weight."""

    def __init__(self, plan: CurvesPlan, hazard: ModelRows, propensity: ModelRows) -> None:
        self._plan, self._hazard, self._propensity = plan, hazard, propensity
        model, values = hazard.model, hazard.values
        self.arms = (hazard.design[0] == 0).astype(int)
        self.times = values.get_numbers(model.time)
        self.entries = (
            values.get_numbers(model.entry) if model.entry else np.full(len(hazard), -np.inf)
        )
        is_competing = plan.competing_term.build_columns(values).any(axis=0)
        others = np.where(is_competing, Transition.COMPETING, Transition.CENSORED)
        self.exits = np.where(hazard.outcome > 0, Transition.EVENT, others)
        self.exit_bins = plan.edges.searchsorted(self.times)
        self.entry_bins = np.minimum(plan.edges.searchsorted(self.entries, "right"), self.exit_bins)

    @cached_property
    def log_odds(self) -> Floats:
        """Of treatment. They are 0 for a row that the propensity model lacks."""
        log_odds, propensity = np.zeros(len(self._hazard.is_selected)), self._propensity
        if len(propensity):
            coefficients = np.array(self._plan.propensity.coefficients)
            log_odds[propensity.is_selected] = propensity.compute_predictor(coefficients)
        return log_odds[self._hazard.is_selected]

    def compute_weights(self, caps: Floats) -> Floats:
        """Return the (weightings, rows) weights. A site with one arm has no rows to compare."""
        by_arm = compute_arm_weights(self.log_odds, caps, self._plan.targets_treated)
        is_comparable = (
            self._propensity.model.intercept is Intercept.COMMON or np.ptp(self.arms) > 0
        )
        return np.stack([np.ones(len(self.arms)), np.choose(self.arms, by_arm) * is_comparable])

    def count_transitions(self, weights: Floats) -> Floats:
        size = len(Transition) * BIN_COUNT
        exits = self.arms * size + self.exits * BIN_COUNT + self.exit_bins
        entries = self.arms * size + Transition.ENTRY * BIN_COUNT + self.entry_bins
        counts = sum_groups(weights, exits, 2 * size)
        counts += sum_groups(weights * (self.entry_bins > 1), entries, 2 * size)
        return counts.reshape(2, 2, len(Transition), BIN_COUNT)

    def count_at_risk(self) -> Floats:
        ticks = np.array(self._plan.ticks)[:, None]
        is_at_risk: Bools = (self.times >= ticks) & (self.entries <= ticks)
        return sum_groups(is_at_risk.astype(np.float64), self.arms, 2).T

    def sum_influence(self, weights: Floats, pooled: Floats) -> Floats:
        """Return `CurvesSums.influence`, given the transitions from which the curves follow."""
        influence = np.zeros((2, INFLUENCE_COUNT, len(self.arms)))
        for weighting, arm in np.ndindex(2, 2):
            curve, rows = IncidenceCurve(pooled[weighting, arm]), self.arms == arm
            jumps = curve.compute_jumps(build_horizon_weights())
            expected = np.cumulative_sum(
                (jumps * curve.hazards).sum(axis=1), axis=1, include_initial=True
            )
            exits, bins = self.exits[rows], self.exit_bins[rows]
            values = jumps[:, exits.clip(max=1), bins] * (exits != Transition.CENSORED)
            values -= expected[:, bins + 1] - expected[:, self.entry_bins[rows]]
            influence[weighting, [arm, 2 + arm]] = _expand_rows(values * curve.total, rows)
        influence *= weights[:, None]
        influence[1, -1] = self._compute_propensity_term()
        clusters = self._hazard.clusters
        influence = sum_groups(influence, clusters, int(clusters.max()) + 1)
        return np.asarray(influence @ influence.swapaxes(1, 2))

    def _compute_propensity_term(self) -> Floats:
        """Return the propensity model's score along the prognosis, which weighting balances."""
        prognosis = np.array(self._plan.hazard.coefficients[1:]) @ self._hazard.design[1:]
        prognosis = (prognosis - prognosis.mean()).clip(-_MAX_PROGNOSIS, _MAX_PROGNOSIS)
        return np.asarray((1 - self.arms - compute_expit(self.log_odds)) * prognosis)


def _expand_rows(values: Floats, is_selected: Bools) -> Floats:
    expanded = np.zeros((len(values), len(is_selected)))
    expanded[:, is_selected] = values
    return expanded


def count_curves_support(regression: RegressionHandler, support: CurvesSupport) -> Ints:
    counts = np.zeros(support.blocks[-1].length, np.int64)
    hazard, propensity = map(regression.load_rows, support.models.models)
    if len(hazard):
        rows = _CurveRows(support.plan, hazard, propensity)
        weights = rows.compute_weights(WEIGHT_EDGES[[-1, -1]])
        cells = rows.arms * len(WEIGHT_EDGES) + WEIGHT_EDGES.searchsorted(weights[1])
        histograms = np.bincount(cells, minlength=2 * len(WEIGHT_EDGES)).astype(float)
        counts = _encode_arrays(
            CurvesCounts(rows.count_transitions(weights), rows.count_at_risk(), histograms)
        )
    return np.append(regression.count_support(support.models), counts)


def compute_curves_share(
    regression: RegressionHandler, request: CurvesRequest, context: ShareContext
) -> Ints:
    plan, support, share = request.plan, request.support, np.zeros(request.total_length)
    hazard, propensity = map(regression.load_rows, support.models.models)
    if not len(hazard) or context.support is None:
        return encode_fixed_point(share)
    pooled, models = (
        support.decode_counts(context.support),
        regression.load_protected(support.models, context),
    )
    protection = (
        CurvesProtection(plan, pooled, models[0], models[1], context.min_count) if models else None
    )
    if not context.may_contribute(hazard.model.columns) or (protection and protection.is_withheld):
        share[-1] = 1
        return encode_fixed_point(share)
    rows = _CurveRows(plan, *([model.rows for model in models] or [hazard, propensity]))
    weights = rows.compute_weights(protection.caps if protection else WEIGHT_EDGES[[-1, -1]])
    at_risk, influence = rows.count_at_risk(), rows.sum_influence(weights, pooled.transitions)
    sums = CurvesSums(rows.count_transitions(weights), at_risk, 0 * at_risk, influence, np.zeros(1))
    return _encode_arrays(protection.protect_sums(sums) if protection else sums)


def _encode_arrays(arrays: tuple[Floats, ...]) -> Ints:
    return encode_fixed_point(np.concatenate([array.ravel() for array in arrays]))
