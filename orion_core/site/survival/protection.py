"""Disclosure control for survival curves."""

from functools import cached_property

import numpy as np

from orion_core.base.arrays import Bools, Floats
from orion_core.base.incidence import IncidenceCurve, Transition
from orion_core.messages.survival import (
    HORIZON_BIN,
    WEIGHT_EDGES,
    CurvesCounts,
    CurvesPlan,
    CurvesSums,
)
from orion_core.site.regression.likelihoods import compute_expit
from orion_core.site.regression.noise_rows import NoiseRows
from orion_core.site.regression.protection import ProtectedModel
from orion_core.site.survival import smoothing

# The relative noise on the size of each influence, and so on a standard error.
_INFLUENCE_NOISE = 0.015


def compute_arm_weights(log_odds: Floats, caps: Floats, targets_treated: bool) -> Floats:
    """Return each row's inverse probability weight in either arm, as (arms, rows)."""
    probabilities = compute_expit(np.stack([log_odds, -log_odds]))
    weights = (probabilities[0] if targets_treated else 1) / probabilities
    return np.minimum(weights, caps[:, None])


class CurvesProtection:
    def __init__(
        self,
        plan: CurvesPlan,
        pooled: CurvesCounts,
        hazard: ProtectedModel,
        propensity: ProtectedModel,
        min_count: int,
    ) -> None:
        self._plan, self._pooled, self._min_count = plan, pooled, min_count
        self._hazard, self._propensity = hazard, propensity
        self._counts, self._coefficients = (
            pooled.transitions[0],
            np.array(plan.propensity.coefficients),
        )

    @property
    def is_withheld(self) -> bool:
        models = (self._hazard, self._plan.hazard), (self._propensity, self._plan.propensity)
        return (
            self._counts[:, Transition.EVENT].sum(axis=1).min() < self._min_count
            or any(m.is_withheld or m.is_too_steep(np.array(f.coefficients)) for m, f in models)
            or self._noise_rows is None
        )

    @cached_property
    def caps(self) -> Floats:
        """Each arm's largest weight: the upper edge of the bin of its `min_count`-th largest."""
        above = np.cumsum(self._pooled.weight_histograms[:, ::-1], axis=1)
        return WEIGHT_EDGES[::-1][np.argmax(above >= self._min_count, axis=1)]

    @cached_property
    def _noise_rows(self) -> NoiseRows | None:
        """The rows that hide the covariates of the events in the shortest run."""
        sizes = [
            np.bincount(smoothing.assign_weighted_runs(events, self._min_count), events).min()
            for events in self._counts[:, Transition.EVENT]
        ]
        return self._propensity.build_noise_rows(
            min(sizes) / self._propensity.counts.row_count, False
        )

    @cached_property
    def _exit_densities(self) -> list[Floats | None]:
        """Each arm's smoothed number at risk, if it has delayed entry.

        Spreading exits evenly would put them in early bins, in which hardly anyone is at risk.
        """
        smoothed = (
            np.array([smoothing.spread_counts(row, row, self._min_count) for row in counts])
            for counts in self._counts
        )
        return [IncidenceCurve(c).at_risk if c[Transition.ENTRY].any() else None for c in smoothed]

    def protect_sums(self, exact: CurvesSums) -> CurvesSums:
        transitions, influence = np.zeros_like(exact.transitions), exact.influence.copy()
        noise, min_count = self._propensity.noise, self._min_count
        noise_rows, noise_weights = self._weigh_noise_rows()
        for arm, kind in np.ndindex(self._counts.shape[:2]):
            if not (pooled := self._counts[arm, kind]).any():
                continue
            own, weighted = exact.transitions[:, arm, kind]
            density = None if kind == Transition.ENTRY else self._exit_densities[arm]
            transitions[0, arm, kind] = smoothing.spread_counts(own, pooled, min_count, density)
            pattern = smoothing.spread_counts(pooled, pooled, min_count, density)
            runs = smoothing.assign_weighted_runs(pattern, min_count)
            totals = np.bincount(runs, weighted)
            if pooled.sum() < min_count:
                totals = np.array(
                    [
                        own.sum()
                        * exact.transitions[1, arm].sum()
                        / max(exact.transitions[0, arm].sum(), 1)
                    ]
                )
            for run in range(len(totals)):
                totals[run] += noise_rows.draw_weights(noise, (arm, kind, run)) @ noise_weights[arm]
            transitions[1, arm, kind] = smoothing.distribute_totals(totals, runs, pattern)
            if kind == Transition.EVENT:
                # Noise in a run before the horizon acts as events do, on average for half of it.
                effects = np.bincount(noise_rows.groups, noise_rows.signs * noise_weights[arm])
                variance = (runs[HORIZON_BIN] + 1) * effects**2 @ noise_rows.group_variances
                influence[1, [arm, 2 + arm], [arm, 2 + arm]] += variance, variance / 3
        labels = noise.hash_items((self._plan, index) for index in range(influence.shape[1]))
        factors = 1 + _INFLUENCE_NOISE * noise.draw_normal(labels)
        is_withheld = np.array([self._find_withheld_ticks(row) for row in self._pooled.at_risk])
        return exact._replace(
            transitions=transitions,
            at_risk=exact.at_risk * ~is_withheld,
            withheld_at_risk=1.0 * is_withheld,
            influence=influence * np.outer(factors, factors),
        )

    def _weigh_noise_rows(self) -> tuple[NoiseRows, Floats]:
        """Return the noise rows, and their (arms, rows) inverse probability weights."""
        noise_rows, rows = self._noise_rows, self._propensity.rows
        assert noise_rows is not None
        log_odds = rows.compute_predictor(self._coefficients, noise_rows.design)
        mean = rows.compute_predictor(self._coefficients).mean()
        log_odds = mean + (log_odds - mean) * self._propensity.bounds.compute_damping(
            self._coefficients
        )
        return noise_rows, compute_arm_weights(log_odds, self.caps, self._plan.targets_treated)

    def _find_withheld_ticks(self, at_risk: Floats) -> Bools:
        """Withhold a number at risk that is small, or close to one that is released."""
        released, is_withheld = [0.0], []
        for count in at_risk.tolist():
            is_withheld.append(any(0 < abs(count - other) < self._min_count for other in released))
            released += [count] * (not is_withheld[-1])
        return np.array(is_withheld, bool)
