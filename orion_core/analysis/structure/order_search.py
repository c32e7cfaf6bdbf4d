"""Iterated local search over variable orders, on a table of scored families.

Given an order, each child takes its cheapest family among its predecessors, so every order defines
an acyclic graph. Costs are integers, and a tie is never an improvement.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from orion_core.analysis.problem import Family, Parents
from orion_core.base.arrays import Bools, Ints
from orion_core.base.jit import compile_helper, compile_kernel
from orion_core.messages.score import NO_PARENT, pack_parents

# For each child, its (cost, parents) pairs in ascending order.
type RankedFamilies = Sequence[Sequence[tuple[int, Parents]]]

# The cost of a child that has no admissible family among its predecessors.
INFEASIBLE_COST = 1 << 50
NO_INDEX = NO_PARENT
RANDOM_PERTURBATIONS, MOVES_PER_PERTURBATION, MAX_BRANCH_SIZE = 20, 3, 5


class PackedFamilies(NamedTuple):
    """RankedFamilies as arrays. Child c has the rows from starts[c] up to starts[c + 1]."""

    starts: Ints
    costs: Ints
    parents: Ints  # (families, width), padded with at least one NO_INDEX
    edge_rows: Ints  # the rows that contain each edge, sorted by parent and then by child
    edge_starts: Ints  # each edge's offset in `edge_rows`, at parent × variables + child
    is_visited: Bools  # (families,), written by the search

    @classmethod
    def from_ranked(cls, ranked: RankedFamilies) -> Self:
        counts, size = list(map(len, ranked)), len(ranked)
        parent_sets = [parents for entries in ranked for _, parents in entries]
        parents = pack_parents(parent_sets, extra_width=1).astype(np.int64)
        rows, _ = present = np.nonzero(parents != NO_INDEX)
        edges = parents[present] * size + np.repeat(np.arange(size), counts)[rows]
        # NumPy uses radix sort for short integers.
        edge_rows = rows[edges.astype(np.min_scalar_type(size**2)).argsort(kind="stable")]
        edge_starts = np.append(0, np.bincount(edges, minlength=size**2).cumsum())
        costs = np.array([cost for entries in ranked for cost, _ in entries])
        is_visited = np.zeros(len(costs), dtype=bool)
        return cls(np.cumsum([0, *counts]), costs, parents, edge_rows, edge_starts, is_visited)

    def get_families(self, ranked: RankedFamilies, rows: Ints) -> list[Family]:
        """Return the families in `rows`, given the `ranked` lists that were packed."""
        children = np.searchsorted(self.starts, rows, side="right") - 1
        indices = zip(children.tolist(), (rows - self.starts[children]).tolist(), strict=True)
        return [(child, ranked[child][index][1]) for child, index in indices]


class BestOrder(NamedTuple):
    cost: Ints  # (1,), so that the kernel can write to it
    order: Ints
    selected: Ints  # each child's row in the PackedFamilies
    reversal_costs: Ints  # [cause, effect]: the extra cost of the best graph with it reversed


class OrderState(NamedTuple):
    """The working state of the local search. Every array has one entry per variable."""

    order: Ints
    rank: Ints  # the inverse of `order`
    selected: Ints  # each child's row, or NO_INDEX
    is_pending: Ints  # 1 where moving the variable may lower the cost
    forced_parent: Ints  # a parent that the child must have, or NO_INDEX
    rank_costs: Ints  # the total cost with the moving variable at each rank, up to a constant


def find_best_order(
    table: PackedFamilies, initial_order: Ints, perturbations: Ints, margin: int
) -> BestOrder:
    """Search from `initial_order`, and mark the families of graphs within `margin` as visited."""
    size = len(initial_order)
    cost, selected = np.array([np.iinfo(np.int64).max // 2]), np.zeros(size, dtype=np.int64)
    best = BestOrder(cost, initial_order.copy(), selected, np.zeros((size, size), dtype=np.int64))
    state = OrderState(*np.zeros((len(OrderState._fields), size), dtype=np.int64))
    _optimise_order(table, state, best, perturbations, margin)
    return best


@cache
def warm_up_search() -> None:
    """Load the compiled order search, and compile it first if it is not cached."""
    table = PackedFamilies.from_ranked([[(0, ())]])
    find_best_order(table, np.array([0]), np.zeros((1, 1, 2), np.int64), margin=0)


def draw_perturbations(graph: Sequence[Parents], rng: np.random.Generator) -> Ints:
    """Return (perturbations, moves, 2) pairs of variable and new rank, padded by repetition.

    Some are random. Each of the others inverts one branch, a variable and its nearest descendants,
    because a branch that points the wrong way gains nothing from a single reversal.
    """
    children: list[list[int]] = [[] for _ in graph]
    for child, parents in enumerate(graph):
        for parent in parents:
            children[parent].append(child)
    rows = rng.integers(len(graph), size=(RANDOM_PERTURBATIONS, MOVES_PER_PERTURBATION, 2)).tolist()
    for root in range(len(graph)):
        branch = [root]
        for member in branch:
            unvisited = [child for child in children[member] if child not in branch]
            branch += unvisited[: MAX_BRANCH_SIZE - len(branch)]
        if len(branch) > 2:
            rows.append([[member, 0] for member in branch])
    return np.array([row + row[-1:] * (MAX_BRANCH_SIZE - len(row)) for row in rows])


@compile_helper
def _is_feasible(table: PackedFamilies, state: OrderState, child: int, row: int, swap: int) -> bool:
    """Return whether `child` could take family `row` if variable `swap` were on its other side."""
    has_forced, child_rank = state.forced_parent[child] == NO_INDEX, state.rank[child]
    for parent in table.parents[row]:
        if parent == NO_INDEX:
            break
        if (state.rank[parent] < child_rank) == (parent == swap):
            return False
        has_forced |= parent == state.forced_parent[child]
    return bool(has_forced)


@compile_helper
def _find_row(table: PackedFamilies, state: OrderState, child: int, start: int, swap: int) -> int:
    """Return the cheapest feasible family of `child` from row `start` on, or NO_INDEX."""
    for row in range(start, table.starts[child + 1]):
        if _is_feasible(table, state, child, row, swap):
            return row
    return NO_INDEX


@compile_helper
def _find_row_after_swap(table: PackedFamilies, state: OrderState, child: int, moved: int) -> int:
    """Return the family of `child` once `moved` has passed it, scanning only rows with `moved`."""
    edge, selected = moved * len(state.order) + child, int(state.selected[child])
    is_predecessor = state.rank[moved] < state.rank[child]
    for index in range(table.edge_starts[edge], table.edge_starts[edge + 1]):
        row = int(table.edge_rows[index])
        if row > selected != NO_INDEX:
            break
        if is_predecessor:
            if row == selected:
                return _find_row(table, state, child, selected + 1, moved)
        elif _is_feasible(table, state, child, row, moved):
            return row
    return selected


@compile_helper
def _get_cost(table: PackedFamilies, row: int, mark: bool) -> int:
    """Return the cost of family `row`, and mark it as visited if `mark` is set."""
    if row == NO_INDEX:
        return INFEASIBLE_COST
    if mark:
        table.is_visited[row] = True
    return int(table.costs[row])


@compile_helper
def _init_rank_costs(table: PackedFamilies, state: OrderState, moved: int, mark: bool) -> None:
    """Set `rank_costs` to the cost of the family of `moved` at each rank."""
    current, first_set = state.rank[moved], len(state.order)
    for row in range(table.starts[moved], table.starts[moved + 1]):
        earliest, has_forced = 0, state.forced_parent[moved] == NO_INDEX
        for parent in table.parents[row]:
            if parent == NO_INDEX or earliest >= first_set:
                break
            earliest = max(earliest, state.rank[parent] + (state.rank[parent] < current))
            has_forced |= parent == state.forced_parent[moved]
        if has_forced and earliest < first_set:
            cost = _get_cost(table, row, mark)
            for rank in range(earliest, first_set):
                state.rank_costs[rank] = cost
            first_set = earliest
            if not first_set:
                break
    for rank in range(first_set):
        state.rank_costs[rank] = INFEASIBLE_COST


@compile_helper
def _find_best_rank(table: PackedFamilies, state: OrderState, moved: int, mark: bool) -> int:
    """Return the rank for `moved` that minimises the total cost. Its current rank wins ties."""
    best_rank = current = state.rank[moved]
    _init_rank_costs(table, state, moved, mark)
    for stride, stop in ((1, len(state.order)), (-1, -1)):
        change = 0
        for rank in range(current + stride, stop, stride):
            child = state.order[rank]
            row, selected = _find_row_after_swap(table, state, child, moved), state.selected[child]
            if row != selected:
                change += _get_cost(table, row, mark) - _get_cost(table, selected, mark)
            state.rank_costs[rank] += change
    for rank in range(len(state.order)):
        if state.rank_costs[rank] < state.rank_costs[best_rank]:
            best_rank = rank
    return int(best_rank)


@compile_helper
def _mark_parents_pending(table: PackedFamilies, state: OrderState, row: int) -> None:
    if row != NO_INDEX:
        for parent in table.parents[row]:
            if parent != NO_INDEX:
                state.is_pending[parent] = 1


@compile_helper
def _select_row(table: PackedFamilies, state: OrderState, child: int, row: int) -> None:
    """Give `child` family `row`. On a change, the members of both families become pending."""
    if row != state.selected[child]:
        _mark_parents_pending(table, state, state.selected[child])
        _mark_parents_pending(table, state, row)
        state.selected[child], state.is_pending[child] = row, 1


@compile_helper
def _select_cheapest(table: PackedFamilies, state: OrderState, child: int) -> None:
    _select_row(table, state, child, _find_row(table, state, child, table.starts[child], NO_INDEX))


@compile_helper
def _move_variable(table: PackedFamilies, state: OrderState, moved: int, target_rank: int) -> None:
    stride = 1 if target_rank > state.rank[moved] else -1
    for rank in range(state.rank[moved], target_rank, stride):
        child = state.order[rank + stride]
        _select_row(table, state, child, _find_row_after_swap(table, state, child, moved))
        state.order[rank], state.rank[child], state.rank[moved] = child, rank, rank + stride
    state.order[target_rank] = moved
    _select_cheapest(table, state, moved)


@compile_helper
def _run_local_search(table: PackedFamilies, state: OrderState) -> int:
    """Move pending variables to their best ranks until none is left, and return the total cost."""
    has_moved = True
    while has_moved:
        has_moved = False
        for variable in range(len(state.order)):
            if state.is_pending[variable]:
                best_rank = _find_best_rank(table, state, variable, False)
                if best_rank != state.rank[variable]:
                    _move_variable(table, state, variable, best_rank)
                    has_moved = True
                state.is_pending[variable] = 0
    total = 0
    for row in state.selected:
        total += _get_cost(table, row, False)
    return total


@compile_helper
def _reset_state(state: OrderState, best: BestOrder) -> None:
    for rank, variable in enumerate(best.order):
        state.order[rank], state.rank[variable] = variable, rank
        state.selected[variable], state.is_pending[variable] = best.selected[variable], 0


@compile_helper
def _mark_selected(table: PackedFamilies, state: OrderState) -> None:
    for row in state.selected:
        _get_cost(table, row, True)


@compile_helper
def _compute_reversal_cost(
    table: PackedFamilies, state: OrderState, best: BestOrder, cause: int, effect: int, margin: int
) -> int:
    """Return the extra cost of the best graph with the edge reversed, and leave `state` near it."""
    extra_cost = INFEASIBLE_COST
    for moved, other in ((cause, effect), (effect, cause)):
        _reset_state(state, best)
        _move_variable(table, state, moved, state.rank[other])
        state.forced_parent[cause] = effect
        _select_cheapest(table, state, cause)
        extra_cost = min(extra_cost, _run_local_search(table, state) - best.cost[0])
        if extra_cost < margin:
            _mark_selected(table, state)
        state.forced_parent[cause] = NO_INDEX
        _select_cheapest(table, state, cause)
        if extra_cost < 0:
            break
    return extra_cost


@compile_kernel
def _optimise_order(
    table: PackedFamilies, state: OrderState, best: BestOrder, perturbations: Ints, margin: int
) -> None:
    """Improve `best` in place until no edge reversal and no perturbation lowers its cost."""
    variable_count, width = len(best.order), table.parents.shape[1]
    _reset_state(state, best)
    for child in range(variable_count):
        state.selected[child] = state.forced_parent[child] = NO_INDEX
        state.is_pending[child] = 1
        _select_cheapest(table, state, child)

    trial_count = len(perturbations) + variable_count * width
    trial, failures, is_perturbed = 0, 0, True
    while failures <= trial_count:
        if is_perturbed:
            cost = _run_local_search(table, state)
            if cost < best.cost[0]:
                best.cost[0], failures = cost, 0
                for index in range(variable_count):
                    best.order[index] = state.order[index]
                    best.selected[index] = state.selected[index]
            elif cost < best.cost[0] + margin:
                _mark_selected(table, state)
        trial, failures, is_perturbed = (trial + 1) % trial_count, failures + 1, False
        if trial < len(perturbations):
            _reset_state(state, best)
            for move in perturbations[trial]:
                _move_variable(table, state, move[0], move[1])
            is_perturbed = True
            continue
        effect, index = divmod(trial - len(perturbations), width)
        cause = table.parents[best.selected[effect], index]
        if best.selected[effect] != NO_INDEX and cause != NO_INDEX:
            extra_cost = _compute_reversal_cost(table, state, best, cause, effect, margin)
            best.reversal_costs[cause, effect], is_perturbed = extra_cost, True

    _reset_state(state, best)
    for variable in range(variable_count):
        _find_best_rank(table, state, variable, True)
