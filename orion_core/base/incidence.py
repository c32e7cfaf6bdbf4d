"""Cumulative incidence from counts on a time grid (Aalen and Johansen, 1978)."""

from enum import IntEnum

import numpy as np

from orion_core.base.arrays import Floats


class Transition(IntEnum):
    """The rows of a table of counts by time bin. ENTRY counts a row in its first bin at risk."""

    EVENT = 0
    COMPETING = 1
    CENSORED = 2
    ENTRY = 3


class IncidenceCurve:
    """Without competing events, `risks` is one minus the Kaplan-Meier estimate.

    `counts` is (transitions, bins), and may be weighted. Entries in bin 0 need not be counted.
    With delayed entry, events count from the first bin in which the cube root of the total is at
    risk, since one event among very few would decide the whole curve (Lai and Ying, 1991).
    """

    def __init__(self, counts: Floats) -> None:
        exits, entries = counts[: Transition.ENTRY].sum(axis=0), counts[Transition.ENTRY]
        self.total = float(exits.sum())
        at_risk = _sum_from(exits - entries) + entries
        self.at_risk = np.maximum(at_risk, np.maximum(exits, 1e-9))
        is_started = np.logical_or.accumulate(at_risk >= np.cbrt(self.total))
        self._hazard_per_event = is_started / self.at_risk
        self.hazards = np.maximum(counts[: Transition.CENSORED], 0) * self._hazard_per_event
        self._continuing = np.maximum(1 - self.hazards.sum(axis=0), 1e-12)
        # Free of both kinds of event, at the start of each bin.
        self.survival = np.cumulative_prod(self._continuing, include_initial=True)[:-1]
        self.risks = np.cumsum(self.survival * self.hazards[Transition.EVENT])

    def compute_jumps(self, weights: Floats) -> Floats:
        """Return the change in `weights @ risks` for one more event of each kind in each bin.

        `weights` is (..., bins), and the result is (..., 2, bins).
        """
        later = _sum_from(weights)
        lost = (_sum_from(weights * self.risks) - later * self.risks) / self._continuing
        jumps = np.stack([self.survival * later - lost, -lost], axis=-2)
        return np.asarray(jumps * self._hazard_per_event)

    def compute_variances(self, weights: Floats) -> Floats:
        """Return the variance of `weights @ risks` for unit row weights, as Greenwood's formula."""
        jumps = self.compute_jumps(weights)
        means, squares = ((jumps**power * self.hazards).sum(axis=-2) for power in (1, 2))
        return np.asarray((squares - means**2) @ self.at_risk)


def _sum_from(values: Floats) -> Floats:
    """Return the sum from each index to the end of the last axis."""
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]
