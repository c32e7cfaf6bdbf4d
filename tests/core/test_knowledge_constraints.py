"""Background knowledge constrains both methods and every site graph, even against the data."""

from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orion_core import InputError, Settings, discover
from orion_core.analysis.tasks.discover import run_discovery
from orion_core.messages.limits import MAX_PARENTS, SiteLimits
from orion_core.messages.score import NO_PARENT, ScoreRequest
from orion_core.site.federation import LocalFederation
from orion_core.site.tables.reader import read_sites
from tests.core.samples import (
    EDGES,
    GRAPH,
    METHODS,
    assert_result_invariants,
    get_edges,
    simulate_network,
    simulate_sites,
)

pytestmark = pytest.mark.parametrize("method", METHODS)

PAIRS = list(permutations(GRAPH, 2))
TABLES = simulate_sites(
    lambda rng, site_index: simulate_network(
        rng, 400, removed_edges=[("c", "d")] if site_index == 0 else []
    )
)
TABLES["s1"] = TABLES["s1"].drop("f")


class ScoreRecordingFederation(LocalFederation):
    """Records each (parent, child) edge in a score request."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.scored_edges = set()

    def fetch_totals(self, requests):
        for request in requests:
            if isinstance(request, ScoreRequest):
                for child, parents in zip(request.children, request.parents, strict=True):
                    names = request.columns
                    self.scored_edges |= {
                        (names[parent], names[child]) for parent in parents if parent != NO_PARENT
                    }
        return super().fetch_totals(requests)


@st.composite
def draw_knowledge(draw):
    """Draw knowledge that is consistent with a random order, and the edges that it prohibits."""
    order = draw(st.permutations(list(GRAPH)))
    forward = [
        (cause, effect) for cause, effect in PAIRS if order.index(cause) < order.index(effect)
    ]
    required = draw(st.lists(st.sampled_from(forward), max_size=3, unique=True))
    forbidden = sorted(draw(st.sets(st.sampled_from(PAIRS), max_size=8)).difference(required))
    roots = sorted(
        draw(st.sets(st.sampled_from(order), max_size=2)) - {effect for _, effect in required}
    )
    split = draw(st.integers(1, 4))
    tiers = draw(st.sampled_from([[], [order[:split], order[split:-1]]]))
    prohibited = {*forbidden, *((cause, effect) for cause, effect in PAIRS if effect in roots)}
    if tiers:
        prohibited |= {(late, early) for early in tiers[0] for late in tiers[1]}
    knowledge = {"tiers": tiers, "required": required, "forbidden": forbidden, "roots": roots}
    return knowledge, prohibited


@settings(max_examples=12)
@given(example=draw_knowledge())
def test_search_obeys_knowledge_and_scores_no_forbidden_edge(method, example):
    knowledge, prohibited = example
    with ScoreRecordingFederation(read_sites(TABLES)) as federation:
        result = run_discovery(
            federation, Settings.from_arguments(knowledge, method=method, stability=1)
        )
    assert_result_invariants(result)  # which implies that site edges are global edges
    assert get_edges(result).issuperset(knowledge["required"])
    assert prohibited.isdisjoint(get_edges(result))
    assert prohibited.isdisjoint((edge.cause, edge.effect) for edge in result.weak_edges)
    assert federation.scored_edges
    assert prohibited.isdisjoint(federation.scored_edges)


def test_required_edge_may_be_removed_or_unmeasured_at_site(method):
    result = discover(TABLES, method=method, knowledge={"required": [("c", "d"), ("a", "f")]})
    assert get_edges(result) == EDGES
    assert set(result.sites["s0"].edges) == EDGES - {("c", "d")}
    assert set(result.sites["s1"].edges) == EDGES - {("a", "f")}
    assert [site.targets for site in result.sites.values()] == [["d"], [], []]


def test_knowledge_orients_unidentifiable_edge(method):
    def draw_columns(rng, _):
        x, noise = rng.standard_normal((2, 300))
        return {"x": x, "y": x + noise}

    (edge,) = discover(
        simulate_sites(draw_columns), method=method, knowledge={"roots": ["y"]}
    ).edges
    assert (edge.cause, edge.decided, edge.directed_by_knowledge) == ("y", True, True)


def test_graph_is_empty_when_all_edges_are_forbidden(method):
    result = discover(TABLES, method=method, knowledge={"forbidden": PAIRS}, stability=2)
    assert result.edges == result.weak_edges == []


def test_discover_raises_when_required_parents_exceed_limit(method):
    names = [f"x{index}" for index in range(MAX_PARENTS + 2)]
    tables = simulate_sites(lambda rng, _: simulate_network(rng, 50, dict.fromkeys(names, "")), 1)
    with pytest.raises(InputError, match=f"{MAX_PARENTS + 1} causes of 'x0'"):
        discover(
            tables, method=method, knowledge={"required": [(name, "x0") for name in names[1:]]}
        )


def test_search_respects_site_parent_limit(method):
    with LocalFederation(read_sites(TABLES), SiteLimits(max_parents=1)) as federation:
        result = run_discovery(federation, Settings.from_arguments(method=method, stability=1))
    assert max(degree for _, degree in result.to_networkx(best_guess=True).in_degree) == 1


def test_required_edge_without_effect_is_retained_at_all_sites(method):
    result = discover(TABLES, method=method, knowledge={"required": [("a", "b")]})
    assert all(("a", "b") in site.edges for site in result.sites.values())
