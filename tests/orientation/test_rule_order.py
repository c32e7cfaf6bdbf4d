"""The precedence of the confounding and orientation rules, on stubbed test results."""

from unittest.mock import Mock

import numpy as np
import pytest

from orion_core.analysis.constraints import Constraints
from orion_core.analysis.orientation import confounding, rules
from orion_core.analysis.orientation.additive_noise import DirectedFit, EdgeFits
from orion_core.analysis.orientation.colliders import ColliderResult, ColliderTests, Triple
from orion_core.analysis.problem import SearchProblem
from orion_core.analysis.structure.search_result import EdgeScore, SearchResult

A, B, C, D = VARIABLES = range(4)
ABC = Triple(A, B, C, ())
DECISIVE, TIED = EdgeScore(500.0, 400.0), EdgeScore(500.0, 0.0)

INDEPENDENT = DirectedFit(0.0, 0.0, suggests_confounding=False, is_invariant=False)
DEPENDENT, INVARIANT = INDEPENDENT._replace(dependence=9.0), INDEPENDENT._replace(is_invariant=True)


def build_problem(required_edges):
    required = np.zeros((len(VARIABLES), len(VARIABLES)), dtype=bool)
    for edge in required_edges:
        required[edge] = True
    possible, is_continuous = ~np.eye(len(VARIABLES), dtype=bool), np.full(len(VARIABLES), True)
    return SearchProblem(
        row_counts=np.full(3, 1000),
        observed_fraction=np.ones((3, len(VARIABLES))),
        is_unmeasured=np.zeros((3, len(VARIABLES)), dtype=bool),
        is_binary=~is_continuous,
        is_categorical=~is_continuous,
        is_continuous=is_continuous,
        constraints=Constraints(
            possible & ~required.T, required, possible, ~is_continuous, np.zeros_like(required)
        ),
        max_parents=3,
    )


@pytest.fixture
def run_rules(monkeypatch):
    """Return a function that calls `orient_edges`. `triples` are fields of a ColliderResult."""

    def run_rules(scores, fits=frozendict(), advantages=frozendict(), required=(), **triples):
        result = ColliderResult([], [], {}, [])._replace(**triples)
        monkeypatch.setattr(ColliderTests, "classify_triples", lambda *_: result)
        monkeypatch.setattr(rules, "fit_both_directions", lambda *_: fits)
        monkeypatch.setattr(confounding, "compute_residual_advantages", lambda *_: advantages)
        client = Mock(study=Mock(variables="abcd"), run_pooled_tests=lambda _: {})
        graph = SearchResult(len(VARIABLES), frozendict(scores))
        return rules.orient_edges(client, build_problem(required), graph, revise=True)

    return run_rules


def test_edge_records_every_reason_in_rule_order(run_rules):
    oriented = run_rules(
        {(A, B): DECISIVE, (C, B): TIED},
        fits={(A, B): EdgeFits(INVARIANT, DEPENDENT)},
        required=[(A, B)],
        colliders=[ABC],
    )
    assert oriented.oriented_by[A, B] == ("knowledge", "collider", "shape", "sites")


def test_meek_rules_propagate_knowledge_but_not_later_rules(run_rules):
    scores, fits = {(A, B): DECISIVE, (B, C): TIED}, {(A, B): EdgeFits(INVARIANT, DEPENDENT)}
    assert run_rules(scores, fits, chains=[ABC]).oriented_by == {(A, B): ("shape", "sites")}
    assert run_rules(scores, required=[(A, B)], chains=[ABC]).oriented_by[B, C] == ("collider",)


def test_later_confounding_rule_overrides_evidence(run_rules):
    removed = TIED._replace(removals={0: 10.0})
    scores = {(A, B): removed, (B, C): removed}
    fits = {(B, C): EdgeFits(INDEPENDENT._replace(suggests_confounding=True), INDEPENDENT)}
    assert run_rules(scores, fits).confounded == {(B, C): 10.0}
    for advantage, expected_bits in ((1.0, 20.0), (30.0, 30.0)):
        oriented = run_rules(scores, fits, {(B, C): advantage}, latent_colliders={ABC: 20.0})
        assert oriented.confounded == {(B, C): expected_bits}


def test_triangle_rule_extends_earlier_rules_without_cascading(run_rules):
    scores = dict.fromkeys([(A, B), (A, C), (B, C), (B, D), (C, D)], TIED)
    oriented = run_rules(scores, advantages={(A, B): 30.0, (B, C): 1.0, (C, D): 1.0})
    assert oriented.confounded.keys() == {(A, B), (B, C)}


def test_latent_collider_refutes_robust_edge_without_dropping_it(run_rules):
    scores, fits = {(A, B): TIED, (B, C): DECISIVE}, {(B, C): EdgeFits(INDEPENDENT, DEPENDENT)}
    assert run_rules(scores, fits).oriented_by == {(B, C): ("shape",)}
    oriented = run_rules(scores, fits, latent_colliders={ABC: 20.0})
    assert (oriented.graph.scores, oriented.oriented_by, oriented.confounded) == (scores, {}, {})


def test_offsetting_edge_is_dropped_with_confounded_edge_unless_required(run_rules):
    scores, advantages = dict.fromkeys([(A, B), (A, C), (B, C)], TIED), {(B, C): 30.0}
    oriented = run_rules(scores, advantages=advantages, offsetting=[ABC])
    assert (oriented.graph.edges, oriented.confounded) == (((A, B),), advantages)
    oriented = run_rules(scores, advantages=advantages, required=[(A, C)], offsetting=[ABC])
    assert oriented.graph.edges == ((A, B), (A, C))


def test_invariance_test_reverses_edge_only_when_it_has_no_other_support(run_rules):
    fits = {(A, B): EdgeFits(INDEPENDENT, INVARIANT)}
    assert run_rules({(A, B): TIED}, fits).oriented_by == {(B, A): ("sites",)}
    assert run_rules({(A, B): TIED}, fits, required=[(A, B)]).graph.edges == ((A, B),)
    decisive = run_rules({(A, B): DECISIVE}, fits)
    assert (decisive.graph.edges, decisive.oriented_by) == (((A, B),), {})


def test_invariance_test_reverses_edge_when_dropped_pair_would_have_closed_cycle(run_rules):
    scores = dict.fromkeys([(A, B), (A, C), (B, C)], TIED)
    fits = {(A, C): EdgeFits(INDEPENDENT, INVARIANT)}
    assert not run_rules(scores, fits).flipped
    assert run_rules(scores, fits, advantages={(B, C): 8.0}).flipped == {(A, C)}
