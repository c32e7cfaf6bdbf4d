"""The exact optimum of the refined score, by dynamic programming over sets of variables.

It scores every family, so it is limited to about 12 variables (Silander and Myllymäki, 2006).
"""

import math
from itertools import combinations

from orion_core.analysis.client import SiteClient
from orion_core.analysis.codebook.opening import open_study
from orion_core.analysis.constraints import Constraints
from orion_core.analysis.families import FamilyClient
from orion_core.analysis.problem import SearchProblem
from orion_core.analysis.structure.refined import RefinedSearch
from orion_core.base.knowledge import Knowledge
from orion_core.site.federation import LocalFederation
from orion_core.site.tables.reader import read_sites


def compute_optimal_and_search_cost(tables) -> tuple[int, int]:
    """Return the costs of the optimal graph and of the search's. `tables` is as for `discover`."""
    with LocalFederation(read_sites(tables)) as federation:
        study = open_study(federation)
        client = FamilyClient(SiteClient(federation, study))
        problem = SearchProblem.from_study(study, Constraints.from_knowledge(Knowledge(), study))
        search = RefinedSearch(problem, client.run_independence_tests)
        graph = client.run_search(search.find_graph())
        families = iter_families(problem.variable_count, problem.max_parents)
        client.run_search(search.table.add_families(families))
    costs = {
        (child, parents): cost + search.table.compute_penalty(child, parents)
        for child, child_costs in enumerate(search.table.costs)
        for parents, cost in child_costs.items()
        if cost is not None
    }
    search_cost = sum(costs[family] for family in enumerate(graph.parents))
    return compute_optimal_cost(problem.variable_count, costs), search_cost


def iter_families(variable_count, max_parents):
    for child in range(variable_count):
        others = [other for other in range(variable_count) if other != child]
        for size in range(min(max_parents, len(others)) + 1):
            yield from ((child, parents) for parents in combinations(others, size))


def compute_optimal_cost(variable_count, costs):
    """Return the least cost of any acyclic graph, given that of each admissible family."""
    masks = range(1 << variable_count)
    members = [[node for node in range(variable_count) if mask >> node & 1] for mask in masks]

    # [child][mask]: the cost of the child's cheapest family within that set of variables.
    family_costs = [[math.inf] * len(masks) for _ in range(variable_count)]
    for (child, parents), cost in costs.items():
        family_costs[child][sum(1 << parent for parent in parents)] = cost
    for row in family_costs:
        for mask in masks[1:]:
            row[mask] = min(row[mask], *(row[mask ^ 1 << node] for node in members[mask]))

    # Every acyclic graph has a sink, whose removal leaves an acyclic graph on the other variables.
    graph_costs = [0]
    for mask in masks[1:]:
        remainders = ((sink, mask ^ 1 << sink) for sink in members[mask])
        graph_costs.append(
            min(graph_costs[rest] + family_costs[sink][rest] for sink, rest in remainders)
        )
    return graph_costs[-1]
