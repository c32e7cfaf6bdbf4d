"""Tests for a latent common cause of the two ends of an edge."""

from collections import Counter
from collections.abc import Iterable
from itertools import compress

from orion_core.analysis.families import FamilyClient
from orion_core.analysis.problem import Pair, SearchProblem
from orion_core.analysis.structure.search_result import SearchResult
from orion_core.analysis.thresholds import RESIDUAL_ADVANTAGE_TOLERANCE
from orion_core.messages.residuals import ResidualTest


def compute_residual_advantages(
    client: FamilyClient, problem: SearchProblem, graph: SearchResult, edges: Iterable[Pair]
) -> dict[Pair, float]:
    """Return the `edges` that a residual explains better than a variable, and by how many bits.

    A latent cause of X and Y is part of both residuals. So X's residual predicts Y better than X
    does, or Y's residual predicts X better than X predicts Y. Under X → Y, X itself predicts best.
    """
    # The residual of a discrete variable or of a root determines the variable itself.
    directions = {
        (cause, effect): (
            problem.is_continuous[cause] and graph.parents[cause],
            problem.is_continuous[effect]
            and graph.parents[effect][1:]
            and len(graph.parents[cause]) < problem.max_parents,
        )
        for cause, effect in sorted(edges)
    }
    tested = [edge for edge, has_residual in directions.items() if any(has_residual)]
    totals = client.run_residual_tests(ResidualTest.RESIDUAL_PARENT, graph.parents, tested)

    advantages: dict[Pair, float] = {}
    for edge, gains in zip(tested, totals.tolist(), strict=True):
        cause_residual, cause_itself, effect_residual, effect_itself = gains
        comparisons = (
            (cause_residual, max(0.0, cause_itself)),
            (effect_residual, max(0.0, cause_itself, effect_itself)),
        )
        for gain, baseline in compress(comparisons, directions[edge]):
            # The noise on a difference has an SD of √2 × `noise_bits`.
            advantage = gain - baseline - 2 * problem.noise_bits
            if advantage > max(advantages.get(edge, 0), RESIDUAL_ADVANTAGE_TOLERANCE * baseline):
                advantages[edge] = advantage
    return advantages


def find_edges_removed_with_cause(graph: SearchResult) -> dict[Pair, float]:
    """Return the edges that vanish where their cause is intervened on, with the evidence in bits.

    If a variable loses several edges at one site and its neighbours lose no other, it is the
    intervention target. Its effects would still depend on it, so those neighbours are not effects.
    """
    removals = [(site, edge) for edge, score in graph.scores.items() for site in score.removals]
    counts = Counter((site, end) for site, edge in removals for end in edge)
    evidence: dict[Pair, float] = {}
    for site, edge in removals:
        if counts[site, edge[0]] > counts[site, edge[1]] == 1:
            evidence[edge] = evidence.get(edge, 0) + graph.scores[edge].removals[site]
    return {edge: bits for edge, bits in evidence.items() if bits}
