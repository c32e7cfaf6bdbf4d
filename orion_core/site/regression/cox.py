"""The partial likelihood of Cox (1972), with Efron's (1977) correction for ties."""

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.site.regression.likelihoods import (
    MAX_PREDICTOR,
    PROFILE,
    Anchor,
    Derivatives,
    compute_gram,
    compute_weighted_mean,
)


class RiskSets:
    """Sums over the rows at risk at each of the increasing `times`, and the transposed sums.

    A row is at risk in (entry, exit].
    """

    def __init__(self, times: Floats, exits: Floats, entries: Floats | None) -> None:
        self._size = len(times)
        self._stops = times.searchsorted(exits, "right")
        self._starts = None if entries is None else times.searchsorted(entries, "right")

    def sum_rows(self, values: Floats) -> Floats:
        """Map (..., rows) to (..., times)."""
        changes = sum_groups(values, self._stops, self._size + 1)
        if self._starts is not None:
            changes -= sum_groups(values, self._starts, self._size + 1)
        return np.cumsum(changes[..., :0:-1], axis=-1)[..., ::-1]

    def sum_times(self, values: Floats) -> Floats:
        """Map (..., times) to (..., rows): the sum over the times at which each row is at risk."""
        totals = np.cumulative_sum(values, axis=-1, include_initial=True)
        sums: Floats = totals.take(self._stops, axis=-1)
        return sums if self._starts is None else sums - totals.take(self._starts, axis=-1)


def sum_groups(values: Floats, groups: Ints, group_count: int) -> Floats:
    """Map (..., rows) to (..., groups), given each row's group index."""
    sums = np.empty((*values.shape[:-1], group_count))
    for index in np.ndindex(values.shape[:-1]):
        sums[index] = np.bincount(groups, values[index], group_count)
    return sums


class CoxLikelihood:
    """Each event has its own risk set, from which a fraction of the tied events is removed."""

    def __init__(self, events: Floats, times: Floats, entries: Floats | None = None) -> None:
        rows = np.flatnonzero(events)
        self._events, self._event_rows = events, rows[np.argsort(times[rows], kind="stable")]
        distinct, starts, self._ties, sizes = np.unique_all(times[self._event_rows])
        self._tie_starts, self._tie_sizes = starts, sizes
        self._fractions = (np.arange(len(rows)) - starts[self._ties]) / sizes[self._ties]
        self._risk_sets = RiskSets(distinct, times, entries)

    @property
    def is_informative(self) -> bool:
        return len(self._event_rows) > 0

    def compute_derivatives(
        self,
        design: Floats,
        parameters: Floats,
        weights: Floats | float = 1.0,
        anchor: Anchor = PROFILE,
    ) -> Derivatives:
        """The baseline hazard is always profiled, so `anchor` has no effect."""
        weights = np.broadcast_to(weights, design.shape[1])
        return self.differentiate_events(design, parameters, weights, weights[self._event_rows])

    def compute_time_scale(self) -> Floats:
        """Return the Kaplan-Meier risk just before each event, in time order."""
        at_risk = self._sum_at_risk(np.ones(len(self._events)))
        survival = np.cumulative_prod(1 - 1 / at_risk, include_initial=True)
        return 1 - survival[self._tie_starts[self._ties]]

    def differentiate_events(
        self, design: Floats, parameters: Floats, weights: Floats, event_weights: Floats
    ) -> Derivatives:
        """`weights` multiplies each row's hazard, and `event_weights` each event in time order."""
        predictor = parameters @ design
        shift = predictor.max()
        predictor = np.maximum(predictor - shift, -MAX_PREDICTOR)
        hazards, rows = np.exp(predictor) * weights, self._event_rows
        # With delayed entry the sums are differences, which rounding can make too small.
        totals = np.maximum(self._sum_at_risk(hazards), hazards[rows] * (1 - self._fractions))
        expected = hazards * self._sum_events(event_weights / totals)
        centre = compute_weighted_mean(design, hazards)
        means = np.empty((len(design), len(rows)))
        for index, column in enumerate(design):
            means[index] = self._sum_at_risk((column - centre[index]) * hazards) / totals
        residuals = -expected
        residuals[rows] += event_weights

        def compute_scores() -> Floats:
            scores = (design - centre[:, None]) * residuals
            scores += hazards * self._sum_events(means * event_weights / totals)
            tie_means = self._sum_ties(means) / self._tie_sizes
            scores[:, rows] -= tie_means[:, self._ties] * event_weights
            return np.asarray(scores / weights)

        return Derivatives(
            log_likelihood=float(event_weights @ (predictor[rows] - np.log(totals))),
            gradient=design @ residuals,
            information=compute_gram(design, expected, centre) - compute_gram(means, event_weights),
            # With it, exp(predictor) is the expected number of events in an average follow-up.
            intercept=float(np.log(max(len(rows), 0.5) / hazards.sum()) - shift),
            centre=centre,
            weights=expected,
            compute_scores=compute_scores,
        )

    def _sum_ties(self, values: Floats) -> Floats:
        return sum_groups(values, self._ties, len(self._tie_sizes))

    def _sum_at_risk(self, values: Floats) -> Floats:
        """Map (rows,) to (events,): the sum over each event's risk set."""
        tied = self._sum_ties(values[self._event_rows])[self._ties]
        return np.asarray(self._risk_sets.sum_rows(values)[self._ties] - self._fractions * tied)

    def _sum_events(self, values: Floats) -> Floats:
        """Map (..., events) to (..., rows), as the transpose of `_sum_at_risk`."""
        sums = self._risk_sets.sum_times(self._sum_ties(values))
        sums[..., self._event_rows] -= self._sum_ties(values * self._fractions)[..., self._ties]
        return sums
