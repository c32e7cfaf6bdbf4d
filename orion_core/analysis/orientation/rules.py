"""The ordered rules that mark a pair as confounded, orient an edge, or reverse it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from orion_core.analysis.families import FamilyClient
from orion_core.analysis.follow_up import describe_presumed_times
from orion_core.analysis.inference import compute_significance_threshold
from orion_core.analysis.orientation import confounding
from orion_core.analysis.orientation.additive_noise import fit_both_directions
from orion_core.analysis.orientation.colliders import ColliderTests, apply_meek_rules
from orion_core.analysis.orientation.contradictions import KnowledgeTests
from orion_core.analysis.orientation.empty_cells import find_edges_with_empty_cell
from orion_core.analysis.orientation.evidence import EdgeEvidence
from orion_core.analysis.problem import Pair, SearchProblem
from orion_core.analysis.structure.search_result import SearchResult
from orion_core.base.graphs import find_reachable
from orion_core.results.base import Note
from orion_core.results.graph import OrientationReason

type EdgeBits = Mapping[Pair, float]
type OrientationRule = Callable[[EdgeEvidence, set[Pair], set[Pair]], set[Pair]]


@dataclass(frozen=True)
class OrientedGraph:
    """A search result after orientation. `dropped` and `flipped` name edges of the input graph."""

    graph: SearchResult
    oriented_by: Mapping[Pair, Sequence[OrientationReason]]
    findings: Sequence[Note]
    confounded: EdgeBits = frozendict()
    dropped: Collection[Pair] = ()
    flipped: Collection[Pair] = ()


def _confound_by_intervention(evidence: EdgeEvidence, _: EdgeBits) -> EdgeBits:
    """Select the edges that vanish with their cause, if they also leave residual dependence."""
    removed = confounding.find_edges_removed_with_cause(evidence.graph).items()
    return {edge: bits for edge, bits in removed if evidence.has_nearby_dependence(edge)}


def _confound_by_collider(evidence: EdgeEvidence, _: EdgeBits) -> EdgeBits:
    """Select the edges out of a latent collider that a mere reversal would not explain."""
    return {
        edge: bits
        for edge, bits in evidence.latent_collider_edges.items()
        if edge in evidence.residual_advantages
        or not evidence.is_robust_to_confounding(edge)
        or evidence.is_constrained(edge)
    }


def _confound_by_residual(evidence: EdgeEvidence, _: EdgeBits) -> EdgeBits:
    advantages = evidence.residual_advantages.items()
    return {edge: bits for edge, bits in advantages if bits > compute_significance_threshold()}


def _confound_by_triangle(evidence: EdgeEvidence, confounded: EdgeBits) -> EdgeBits:
    """Select any edge with a residual advantage in a triangle with a confounded pair."""
    advantages = evidence.residual_advantages.items()
    return {edge: bits for edge, bits in advantages if evidence.shares_triangle(edge, confounded)}


# Each rule receives the pairs that the earlier rules selected, and overrides their evidence.
CONFOUNDING_RULES: tuple[Callable[[EdgeEvidence, EdgeBits], EdgeBits], ...] = (
    _confound_by_intervention,
    _confound_by_collider,
    _confound_by_residual,
    _confound_by_triangle,
)


def _orient_by_knowledge(evidence: EdgeEvidence, _: set[Pair], __: set[Pair]) -> set[Pair]:
    return set(filter(evidence.is_constrained, evidence.graph.edges))


def _orient_by_collider(evidence: EdgeEvidence, robust: set[Pair], known: set[Pair]) -> set[Pair]:
    colliders, chains, *_ = evidence.triples
    edges = robust & {edge for triple in colliders for edge in triple.collider_edges}
    return edges | apply_meek_rules(known | edges, robust, chains)


def _orient_by_additive_noise(evidence: EdgeEvidence, robust: set[Pair], _: set[Pair]) -> set[Pair]:
    decisive = filter(evidence.has_decisive_score, robust.intersection(evidence.fits))
    return set(filter(evidence.passes_additive_noise_test, decisive))


def _orient_by_invariance(evidence: EdgeEvidence, robust: set[Pair], _: set[Pair]) -> set[Pair]:
    return robust & {edge for edge, fits in evidence.fits.items() if fits.forward.is_invariant}


def _orient_by_removal(evidence: EdgeEvidence, _: set[Pair], known: set[Pair]) -> set[Pair]:
    """Orient the remaining edges that an intervention removed, by their score alone."""
    return set(filter(evidence.is_decided_by_removal, evidence.graph.edges)) - known


# Each rule receives the edges that are robust to confounding, which the tests require, and the
# non-spurious edges that the earlier rules oriented. An edge records every test that holds.
ORIENTATION_RULES: tuple[tuple[OrientationReason, OrientationRule], ...] = (
    ("knowledge", _orient_by_knowledge),
    ("collider", _orient_by_collider),
    ("shape", _orient_by_additive_noise),
    ("sites", _orient_by_invariance),
    ("intervention", _orient_by_removal),
)


def orient_edges(
    client: FamilyClient, problem: SearchProblem, graph: SearchResult, revise: bool
) -> OrientedGraph:
    """Test the edges of `graph` in at most three round trips, and apply the rules.

    With `revise`, confounded pairs are dropped, and the invariance test may reverse edges.
    """
    collider_tests = ColliderTests(graph.parents, int(problem.row_counts.sum()))
    knowledge_tests = KnowledgeTests(client.study.variables, problem, graph)
    fits = fit_both_directions(client, problem, graph)
    tests = client.run_pooled_tests([*collider_tests.families, *knowledge_tests.families])
    test_bits = {family: test.evidence_bits for family, test in tests.items()}
    triples = collider_tests.classify_triples(test_bits)
    edges = sorted({edge for triple in triples.colliders for edge in triple.collider_edges})
    degenerate = find_edges_with_empty_cell(client, problem, tests, edges)
    colliders = [triple for triple in triples.colliders if not degenerate & triple.collider_edges]
    evidence = EdgeEvidence(problem, graph, fits, triples._replace(colliders=colliders))
    evidence, confounded = _test_confounding(client, evidence)
    findings = (
        *knowledge_tests.iter_findings(test_bits, evidence),
        *describe_presumed_times(client.study, problem.constraints.presumed),
    )

    spurious = frozenset(confounded) | {
        (first, last)
        for first, middle, last, _ in evidence.triples.offsetting
        if (middle, last) in confounded and not problem.constraints.required[first, last]
    }
    inverted = [edge for edge, fit in fits.items() if fit.reverse.is_invariant]
    robust = set(filter(evidence.is_robust_to_confounding, graph.edges)) - spurious
    # The reverse of an edge into a presumed follow-up time was never scored.
    robust -= {edge for edge in robust if problem.constraints.presumed[edge[::-1]]}
    oriented_by: dict[Pair, tuple[OrientationReason, ...]] = {}
    for reason, rule in ORIENTATION_RULES:
        for edge in rule(evidence, robust.difference(inverted), oriented_by.keys() - spurious):
            oriented_by[edge] = (*oriented_by.get(edge, ()), reason)
    if not revise:
        return OrientedGraph(graph, frozendict(oriented_by), findings)

    graph, flipped = graph.revise_edges(dropped=spurious), frozenset[Pair]()
    for edge in inverted:
        is_unsupported = edge not in oriented_by and not evidence.has_decisive_score(edge)
        if edge in robust and is_unsupported and _can_reverse(problem, graph, *edge):
            graph, oriented_by[edge[::-1]] = graph.revise_edges(flipped=[edge]), ("sites",)
            flipped |= {edge}
    reasons = frozendict({edge: oriented_by[edge] for edge in graph.edges if edge in oriented_by})
    return OrientedGraph(graph, reasons, findings, frozendict(confounded), spurious, flipped)


def _test_confounding(
    client: FamilyClient, evidence: EdgeEvidence
) -> tuple[EdgeEvidence, EdgeBits]:
    """Return `evidence` with all its fields set, and the confounded edges that may be dropped."""
    problem, graph = evidence.problem, evidence.graph
    # An edge into a discrete variable cannot show residual dependence, so it is always tested.
    tested = set(filter(evidence.has_nearby_dependence, graph.edges))
    tested |= graph.scores.keys() - evidence.fits.keys()
    advantages = confounding.compute_residual_advantages(client, problem, graph, tested)
    evidence = replace(evidence, residual_advantages=advantages)
    confounded: dict[Pair, float] = {}
    for rule in CONFOUNDING_RULES:
        confounded.update(rule(evidence, confounded))
    # These two tests refute an edge's direction even where they do not establish confounding.
    removed = confounding.find_edges_removed_with_cause(graph).items()
    refuted = {edge: bits for edge, bits in removed if edge in tested} | confounded
    # A root has no cause to share, and a parent excluded by the limit would resemble a latent one.
    droppable = {
        edge: bits
        for edge, bits in confounded.items()
        if not (problem.constraints.required[edge] or problem.constraints.roots[edge[0]])
        and all(len(graph.parents[end]) < problem.max_parents for end in edge)
    }
    return replace(evidence, refuted=evidence.latent_collider_edges | refuted), droppable


def _can_reverse(problem: SearchProblem, graph: SearchResult, cause: int, effect: int) -> bool:
    """Return whether reversing the edge respects the parent limit and closes no cycle."""
    other_parents = set(graph.parents[effect]) - {cause}
    closes_cycle = cause in find_reachable(other_parents, graph.parents.__getitem__)
    return len(graph.parents[cause]) < problem.max_parents and not closes_cycle
