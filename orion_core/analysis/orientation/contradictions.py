"""Findings on background knowledge that the data contradict, which the search itself obeys."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from orion_core.analysis.inference import compute_pair_threshold
from orion_core.analysis.orientation.colliders import FamilyBits
from orion_core.analysis.orientation.evidence import EdgeEvidence
from orion_core.analysis.problem import Family, Pair, SearchProblem
from orion_core.analysis.structure.search_result import SearchResult
from orion_core.analysis.study import build_note
from orion_core.base.graphs import compute_reachability
from orion_core.results.base import Note

_build_finding = partial(build_note, "knowledge_contradicted")


class KnowledgeTests:
    """Tests each pair that the knowledge keeps apart, in each possible, acyclic direction."""

    def __init__(self, names: Sequence[str], problem: SearchProblem, graph: SearchResult) -> None:
        self._names, self._constraints = names, problem.constraints
        is_acyclic = ~compute_reachability(graph.parents).T
        allowed = self._constraints.allowed & is_acyclic
        possible = self._constraints.possible & is_acyclic
        is_forbidden = (possible | possible.T) & ~(allowed | allowed.T)
        self._tests: dict[Pair, list[Family]] = {}
        for first, second in np.argwhere(np.triu(is_forbidden, 1)).tolist():
            edges = [edge for edge in ((first, second), (second, first)) if possible[edge]]
            self._tests[first, second] = [graph.get_test_family(*edge) for edge in edges]
        self.families = [family for families in self._tests.values() for family in families]

    def iter_findings(self, test_bits: FamilyBits, evidence: EdgeEvidence) -> Iterator[Note]:
        """Yield forbidden dependences, then contradicted directions, then confounded roots."""
        threshold = compute_pair_threshold(len(self._names))
        for pair, families in self._tests.items():
            if (bits := min(test_bits.get(family, 0) for family in families)) > threshold:
                first, second = (self._names[end] for end in pair)
                yield _build_finding(
                    [first, second],
                    f"{first!r} and {second!r} are dependent ({bits:,.0f} bits), but the knowledge "
                    "allows no edge between them.",
                    "One causes the other, they share a cause, or patients were selected on both. "
                    "If one is a treatment, it was not randomised: remove it from `roots`.",
                )
        for edge, test in sorted(self._find_reversing_tests(evidence).items()):
            if self._constraints.possible[edge[::-1]] and not self._constraints.allowed[edge[::-1]]:
                cause, effect = (self._names[end] for end in edge)
                yield _build_finding(
                    [cause, effect],
                    f"The knowledge orders {cause!r} before {effect!r}, but {test} contradicts it.",
                    "Check that order. If it is correct, they may share an unmeasured cause.",
                )
        for edge, bits in sorted(evidence.residual_advantages.items()):
            if self._constraints.roots[edge[0]] and bits > threshold:
                root, effect = (self._names[end] for end in edge)
                yield _build_finding(
                    [root, effect],
                    f"The knowledge lists {root!r} as a root, but it appears to have an unmeasured "
                    f"common cause with {effect!r} ({bits:,.0f} bits).",
                    "If it is a treatment, check that it was randomised.",
                )

    def _find_reversing_tests(self, evidence: EdgeEvidence) -> dict[Pair, str]:
        """Return the name of one test that contradicts each edge, for the edges that have one."""
        tests = {}
        for edge, fits in evidence.fits.items():
            if fits.reverse.is_invariant:
                tests[edge] = "the invariance test across sites"
            elif evidence.fits_only_in_reverse(edge):
                tests[edge] = "the additive noise test"
        for first, middle, last, _ in evidence.triples.latent_colliders:
            tests[middle, last] = f"the collider test with {self._names[first]!r}"
        return tests
