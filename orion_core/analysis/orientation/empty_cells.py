"""Pairs of binary variables with a combination of values that almost never occurs.

Such a cell usually follows from a definition or from eligibility, as with sex and pregnancy. Two
traits that occur in only one stratum are then compared within that stratum alone. If they are
alternative routes into the cohort, their dependences cancel, and the stratum tests as a collider.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from orion_core.analysis.families import FamilyClient
from orion_core.analysis.inference import PooledTest
from orion_core.analysis.problem import Family, Pair, SearchProblem
from orion_core.analysis.thresholds import MAX_EMPTY_CELL_RATIO


def find_edges_with_empty_cell(
    client: FamilyClient,
    problem: SearchProblem,
    tests: Mapping[Family, PooledTest],
    edges: Iterable[Pair],
) -> set[Pair]:
    """Return the binary `edges` whose marginal `tests` imply an almost empty cell."""
    binary = [edge for edge in edges if problem.is_binary[list(edge)].all()]
    if not binary:
        return set()
    rates = client.estimate_event_rates(problem, np.ravel(binary).tolist()).reshape(-1, 2)
    flagged = set()
    for (cause, effect), edge_rates in zip(binary, rates.tolist(), strict=True):
        if test := tests[effect, (cause,)].unsigned:
            row_count = float(problem.row_counts @ problem.compute_overlap(cause, effect))
            information = (test.log_likelihood_ratio - test.null_mean) / row_count
            if _implies_empty_cell(information, *sorted(edge_rates)):
                flagged.add((cause, effect))
    return flagged


def _implies_empty_cell(information: float, low_rate: float, high_rate: float) -> bool:
    """Return whether a 2 × 2 table with this mutual information, in bits per row, may have one.

    The rates are those of the rarer values. No total shows the sign of their association, so both
    are tried: the rarest value may imply the other, or the two may exclude each other.
    """
    nested = _compute_information(low_rate, 1 - high_rate, MAX_EMPTY_CELL_RATIO)
    lower, upper = (_compute_information(low_rate, high_rate, r) for r in (MAX_EMPTY_CELL_RATIO, 0))
    return information >= nested or lower <= information <= 2 * upper - lower


def _compute_information(row_rate: float, column_rate: float, ratio: float) -> float:
    """Return the mutual information in bits if one cell has `ratio` times its expected count."""
    expected = np.outer([row_rate, 1 - row_rate], [column_rate, 1 - column_rate])
    cells = expected - (1 - ratio) * expected[0, 0] * np.array([[1, -1], [-1, 1]])
    return float((cells * np.log2(cells.clip(1e-300) / expected)).sum())
