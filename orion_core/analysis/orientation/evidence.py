"""The test results on a graph's edges, and the predicates that the orientation rules apply."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from statistics import fmean

from orion_core.analysis import thresholds
from orion_core.analysis.inference import compute_significance_threshold, compute_tolerance
from orion_core.analysis.orientation.additive_noise import EdgeFits
from orion_core.analysis.orientation.colliders import ColliderResult
from orion_core.analysis.problem import Pair, SearchProblem
from orion_core.analysis.structure.search_result import SearchResult
from orion_core.base.graphs import build_adjacency


def compute_orientation_margin(problem: SearchProblem, edge: Pair, gain: float) -> float:
    """Return the bits by which two indistinguishable directions of `edge` may differ in score.

    Each site selects its own terms, and the difference between two equally good likelihoods grows
    with the square root of the fitted rows (Vuong, 1989). On a sample it is scaled up to all rows.
    """
    row_counts, overlap = problem.row_counts, problem.compute_overlap(*edge)
    # Imputed values add more noise to the comparison than they remove evidence.
    inflation = (row_counts @ (overlap > 0) / (row_counts @ overlap)) ** 2 if overlap.any() else 1
    noise = thresholds.ORIENTATION_NOISE_BITS * row_counts.sum() / math.sqrt(problem.sample_size)
    floor = compute_significance_threshold() + thresholds.MARGIN_BITS_PER_SITE * problem.site_count
    return float(inflation * max(floor, noise) + compute_tolerance(gain))


@dataclass(frozen=True)
class EdgeEvidence:
    """The fields with defaults hold bits per edge, and are set by the later stages."""

    problem: SearchProblem
    graph: SearchResult
    fits: Mapping[Pair, EdgeFits]
    triples: ColliderResult
    residual_advantages: Mapping[Pair, float] = frozendict()
    refuted: Mapping[Pair, float] = frozendict()  # by a test of the edge's current direction

    @cached_property
    def latent_collider_edges(self) -> dict[Pair, float]:
        """The edges C → B of the triples whose middle C tests as a collider, with the bits."""
        return {triple[1:3]: bits for triple, bits in self.triples.latent_colliders.items()}

    @cached_property
    def _adjacency(self) -> list[set[int]]:
        return build_adjacency(self.graph.parents)

    def is_constrained(self, edge: Pair) -> bool:
        """Return whether the knowledge requires `edge` or forbids its reverse."""
        constraints = self.problem.constraints
        is_reversible = constraints.allowed[edge[::-1]] or constraints.presumed[edge[::-1]]
        return bool(constraints.required[edge] or not is_reversible)

    def has_decisive_score(self, edge: Pair) -> bool:
        """Return whether the best graph with `edge` reversed is significantly worse."""
        gain, orientation_score, is_comparable, _ = self.graph.scores[edge]
        margin = compute_orientation_margin(self.problem, edge, gain)
        return is_comparable and not self._has_biased_score(edge) and orientation_score >= margin

    def _has_biased_score(self, edge: Pair) -> bool:
        """Return whether the score may favour the direction of `edge` whichever is true.

        With very little noise, a monotone function and its inverse fit equally well, and the score
        favours the one that splines approximate better. Noise cannot be additive at a floor or a
        ceiling, so a clipped variable fits better as a cause. A presumed reverse is never scored.
        """
        gain, orientation_score, _, removals = self.graph.scores[edge]
        row_counts = self.problem.row_counts * self.problem.compute_overlap(*edge)
        row_count = row_counts.sum() - row_counts[list(removals)].sum()
        return bool(
            gain - orientation_score > thresholds.MAX_REVERSE_GAIN_PER_ROW * row_count
            or edge[0] in self.problem.clipped_variables
            or self.problem.constraints.presumed[edge[::-1]]
        )

    def is_decided_by_removal(self, edge: Pair) -> bool:
        """Return whether `edge` is strong, missing at one site, and scores clearly best this way.

        A latent cause would also connect the pair at that site, so robustness is not required.
        """
        gain, orientation_score, _, removals = self.graph.scores[edge]
        is_inverted = edge in self.fits and self.fits[edge].reverse.is_invariant
        if len(removals) != 1 or self.problem.site_count < thresholds.MIN_INVARIANCE_SITES:
            return False
        margin, ratio = (
            compute_orientation_margin(self.problem, edge, gain),
            thresholds.REMOVAL_MARGIN_RATIO,
        )
        is_decisive = gain >= margin * ratio and orientation_score >= margin / ratio
        is_decisive = is_decisive and not self._has_biased_score(edge)
        return is_decisive and edge not in self.refuted and not is_inverted

    def passes_additive_noise_test(self, edge: Pair) -> bool:
        """Return whether the reverse fit leaves residual dependence, and more than the forward.

        The reverse fit of a binary cause is a linear probability model, which leaves some
        dependence even if it is the true direction. So it must exceed the forward by the margin.
        """
        forward, reverse = (fit.dependence for fit in self.fits[edge])
        if self.problem.is_binary[edge[0]]:
            return reverse > max(forward, 0) + compute_orientation_margin(self.problem, edge, 0)
        tolerance = compute_tolerance(self.graph.scores[edge].orientation_score)
        return reverse > max(forward - tolerance, 0)

    def fits_only_in_reverse(self, edge: Pair) -> bool:
        forward, reverse = (fit.significant_dependence for fit in self.fits[edge])
        margin = compute_orientation_margin(self.problem, edge, self.graph.scores[edge].gain)
        is_additive = self.problem.is_continuous[edge[0]]
        is_additive &= edge[1] not in self.problem.clipped_variables
        return bool(forward > margin and not reverse and is_additive)

    def has_nearby_dependence(self, edge: Pair) -> bool:
        """Return whether the residuals of `edge` or of its triangles suggest confounding."""
        fits = map(self.fits.get, chain([edge], *self._list_triangles(edge)))
        return any(fit.forward.suggests_confounding for fit in fits if fit)

    def shares_triangle(self, edge: Pair, others: Collection[Pair]) -> bool:
        return any(side in others for side in chain(*self._list_triangles(edge)))

    def is_robust_to_confounding(self, edge: Pair) -> bool:
        """Return whether `edge` is unrefuted, and too strong to stem from a nearby latent cause.

        A latent cause connects all its effects, and single edges among them pass tests by chance.
        As in Cornfield's condition, it cannot induce an edge far above its residual dependence.
        """
        if edge in self.refuted:
            return False
        triangles, score = self._list_triangles(edge), self.graph.scores[edge]
        dependence = fmean(max(map(self._get_dependence, sides)) for sides in ([edge], *triangles))
        strength = score.orientation_score + thresholds.ROBUSTNESS_GAIN_WEIGHT * score.gain
        if edge in self.fits and self.has_decisive_score(edge):
            forward, reverse = self.fits[edge]
            strength += max(reverse.dependence - forward.dependence, 0)
        if triangles:
            return strength >= thresholds.MIN_TRIANGLE_ROBUSTNESS_RATIO * dependence
        return strength >= thresholds.MIN_ROBUSTNESS_RATIO * dependence

    def _get_dependence(self, edge: Pair) -> float:
        dependence = self.fits[edge].forward.significant_dependence if edge in self.fits else 0.0
        return max(dependence, self.refuted.get(edge, 0.0))

    def _list_triangles(self, edge: Pair) -> list[list[Pair]]:
        """Return, for each triangle on `edge`, its other two sides in both directions."""
        return [
            [side for end in edge for side in ((end, apex), (apex, end))]
            for apex in sorted(self._adjacency[edge[0]] & self._adjacency[edge[1]])
        ]
