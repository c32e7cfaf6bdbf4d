"""The neighbourhoods from which the refined search selects the next families to score."""

from collections.abc import Iterator, Sequence

import numpy as np

from orion_core.analysis.problem import Family, Parents, SearchProblem, toggle_parent
from orion_core.analysis.structure.family_table import FamilyTable
from orion_core.messages.score import UNITS_PER_BIT

# A child's candidate parents are the variables that it depends on most, up to this many.
MAX_CANDIDATES = 14
# A candidate's gain must reach this fraction of the edge penalty.
MIN_CANDIDATE_GAIN_FRACTION = 0.25
# Reversals that give larger families than this are expensive to fit, and rarely improve the score.
MAX_REVERSAL_PARENTS = 6


def iter_initial_families(problem: SearchProblem) -> Iterator[Family]:
    """Yield each child with its required parents, alone and with each possible addition."""
    for family in enumerate(problem.required_parents):
        yield family
        yield from iter_supersets(problem, *family, set(range(problem.variable_count)))


def select_candidates(table: FamilyTable) -> list[set[int]]:
    """Return, for each variable, those with the largest marginal gain in either direction."""
    gains = np.zeros(table.edge_penalties.shape, dtype=np.int64)
    for child, required in enumerate(table.problem.required_parents):
        baseline_cost = table.costs[child][required] or 0
        for _, parents in table.ranked[child]:
            if len(added := list(set(parents) - set(required))) == 1:
                gains[child, added[0]] = baseline_cost - (table.costs[child][parents] or 0)
    gains = np.maximum(gains, gains.T)
    gains[gains < MIN_CANDIDATE_GAIN_FRACTION * UNITS_PER_BIT * table.edge_penalties] = 0
    ranking = np.argsort(-gains, axis=1, kind="stable")[:, :MAX_CANDIDATES]
    return [set(row[gains[child, row] > 0].tolist()) for child, row in enumerate(ranking)]


def iter_subsets(child: int, parents: Parents) -> Iterator[Family]:
    """Yield the family without each of its parents in turn."""
    return ((child, toggle_parent(parents, parent)) for parent in parents)


def iter_supersets(
    problem: SearchProblem, child: int, parents: Parents, candidates: set[int]
) -> Iterator[Family]:
    """Yield the family with each allowed candidate added in turn."""
    if len(parents) < problem.max_parents:
        is_allowed = problem.constraints.allowed[:, child].tolist()
        for candidate in candidates.difference(parents):
            if is_allowed[candidate]:
                yield child, tuple(sorted((*parents, candidate)))


def iter_reversals(problem: SearchProblem, graph: Sequence[Parents]) -> Iterator[Family]:
    """Yield the families that reverse each edge without loss of fit, and their subsets.

    Both ends inherit each other's parents (Shachter, 1986). Single additions never reach them.
    """
    max_parents = min(problem.max_parents, MAX_REVERSAL_PARENTS)
    forbidden = [set(np.flatnonzero(~column).tolist()) for column in problem.constraints.allowed.T]
    for effect, causes in enumerate(graph):
        for cause in causes:
            inherited = tuple(sorted({*causes, *graph[cause]} - {cause}))
            families = (effect, inherited), (cause, toggle_parent(inherited, effect))
            is_allowed = all(forbidden[child].isdisjoint(parents) for child, parents in families)
            if is_allowed and len(inherited) < max_parents:
                for family in families:
                    yield family
                    yield from iter_subsets(*family)


def iter_multi_parent_additions(
    table: FamilyTable, child: int, parents: Parents, candidates: set[int]
) -> Iterator[Family]:
    """Yield the family with its best one, two or more additions at once, to save round trips."""
    parent_set, extended, superset_size = set(parents), parents, len(parents) + 1
    if len(candidates - parent_set) < 2:
        return
    for _, better in table.ranked[child]:
        if better == parents:
            return
        if len(better) == superset_size and parent_set.issubset(better):
            [addition] = set(better) - parent_set
            if addition in candidates and len(extended) < table.problem.max_parents:
                extended = toggle_parent(extended, addition)
                yield child, extended
