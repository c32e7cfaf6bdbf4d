"""Additive noise and invariance tests, on each edge fitted in both directions.

A score can prefer one direction even when both models are wrong. If X causes Y without
confounding, then Y's residual is independent of X and of X's residual (Peters, Mooij, Janzing and
Schölkopf, 2014). In general that does not hold for the reverse fit.
"""

from typing import NamedTuple

import numpy as np

from orion_core.analysis import inference, thresholds
from orion_core.analysis.families import FamilyClient
from orion_core.analysis.problem import Pair, SearchProblem
from orion_core.analysis.structure.search_result import SearchResult
from orion_core.base.arrays import Floats
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT
from orion_core.messages.residuals import ResidualTest


class DirectedFit(NamedTuple):
    """One direction of an edge. Bits are in excess of the null mean, and scaled to all rows."""

    dependence: float  # of the studentised residual on the cause or on the cause's residual
    significant_dependence: float  # the same, or zero if it is within sampling error
    suggests_confounding: bool  # whether the raw residual is dependent, as under a latent cause
    is_invariant: bool  # whether the sites vary the cause, and the effect follows by one mechanism


class EdgeFits(NamedTuple):
    forward: DirectedFit
    reverse: DirectedFit


def fit_both_directions(
    client: FamilyClient, problem: SearchProblem, graph: SearchResult
) -> dict[Pair, EdgeFits]:
    """Fit each edge into a continuous variable, in one round trip. Omit those that no site fits."""
    edges = [edge for edge in graph.edges if problem.is_continuous[edge[1]]]
    totals = client.run_residual_tests(ResidualTest.DEPENDENCE, graph.parents, edges)
    # The axes are field, edge, direction and test.
    by_test, scale_sums = np.moveaxis(totals[:, :-4].reshape(-1, 2, 2, 6), 3, 0), totals[:, -4:]
    raw_excess, excess, null_mean = by_test[:3]
    raw_evidence = inference.compute_evidence_bits(null_mean, null_mean + raw_excess)
    null_std = np.sqrt(2 * null_mean / CHI_SQUARE_PER_BIT + problem.noise_bits**2)
    is_significant = excess > thresholds.RESIDUAL_DEPENDENCE_Z * null_std
    row_ratio = problem.row_counts.sum() / problem.sample_size

    def build_fit(edge: int, direction: int) -> DirectedFit:
        index, order = (edge, direction), [direction, 1 - direction]
        return DirectedFit(
            float(row_ratio * excess[index].max()),
            float(row_ratio * (excess[index] * is_significant[index]).max()),
            bool(raw_evidence[index].max() > inference.compute_significance_threshold()),
            _is_invariant(by_test[3:, edge][:, order].reshape(3, 4).T, *scale_sums[edge]),
        )

    return {
        edge: EdgeFits(build_fit(index, 0), build_fit(index, 1))
        for index, edge in enumerate(edges)
        if null_mean[index].any()
    }


def _is_invariant(
    moments: Floats, site_count: float, sum_x: float, sum_y: float, sum_xy: float
) -> bool:
    """Test X → Y on the `moments` of the log residual scales of Y | X, X, X | Y and Y.

    Only the scale of Y | X may be equal across sites, and those of X and Y must covary. A change
    of units at one site would alter the scale of only one variable.
    """
    if site_count < thresholds.MIN_INVARIANCE_SITES:
        return False
    tests = (inference.compute_cochran_q(site_count, row) for row in moments)
    evidence = (test.evidence_bits for test in tests if test)
    return (
        next(evidence) < thresholds.EQUAL_SCALE_BITS
        and min(evidence) > inference.compute_significance_threshold()
        and bool(site_count * sum_xy > sum_x * sum_y)
    )
