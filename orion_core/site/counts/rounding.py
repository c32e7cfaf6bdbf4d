"""The rounding of a contingency table's sparse cells, with all its margins fixed.

A move adds to and subtracts from the corners of a hypercube of cells in turn, so that no margin
changes (Diaconis and Sturmfels, 1998). All tables that such moves connect get the same rounding.
"""

import math
from typing import NamedTuple

from orion_core.base.arrays import Floats
from orion_core.base.jit import compile_helper
from orion_core.site.counts.patterns import PatternTable
from orion_core.site.counts.sparse import write_shares


class _Hypercube(NamedTuple):
    """Two opposite patterns and two child levels. A move adds to `level` of `pattern`."""

    pattern: int
    opposite: int
    level: int
    other_level: int
    pattern_count: int
    parent_count: int


@compile_helper
def round_sparse_cells(
    table: PatternTable, shape: tuple[int, int, int], min_count: int, shares: Floats
) -> None:
    """Give each sparse cell the small count that is most likely without an interaction.

    `shape` has the numbers of child levels, patterns and parents, and `shares` is scratch memory.
    """
    level_count, pattern_count, parent_count = shape
    write_shares(table.counts[:level_count, :pattern_count], shares)
    for pattern in range(pattern_count):
        total = table.totals[pattern]
        for level in range(level_count):
            if not 0 < max(table.counts[level, pattern], shares[level] * total) < min_count:
                continue
            other = int(level == 0)
            for candidate in range(level_count):
                if candidate != level and shares[candidate] > shares[other]:
                    other = candidate
            # Beside a dense cell, a count is more often near 0 than near `min_count`.
            is_lone = max(table.counts[other, pattern], shares[other] * total) >= min_count
            max_count = min_count // 2 if is_lone else min_count - 1
            opposite = _find_opposite_pattern(table, pattern_count, parent_count, pattern)
            if opposite >= 0:
                cube = _Hypercube(pattern, opposite, level, other, pattern_count, parent_count)
                _round_cell(table, cube, max_count)


@compile_helper
def _round_cell(table: PatternTable, cube: _Hypercube, max_count: int) -> None:
    """Lower the cell as far as possible, and raise it while the table becomes more likely."""
    _apply_move(table, cube, -_evaluate_move(table, cube)[0])
    while table.counts[cube.level, cube.pattern] < max_count and _evaluate_move(table, cube)[1] > 0:
        _apply_move(table, cube, 1.0)


@compile_helper
def _evaluate_move(table: PatternTable, cube: _Hypercube) -> tuple[float, float]:
    """Return the most that the cell can fall, and the log odds of raising it by one."""
    corner_count, max_decrease, log_odds = 0, 1e30, 0.0
    for other in range(cube.pattern_count):
        distance = _measure_distance(table, cube.parent_count, other, cube.pattern, cube.opposite)
        if distance >= 0:
            rising, falling = table.counts[cube.level, other], table.counts[cube.other_level, other]
            if distance % 2:
                rising, falling = falling, rising
            corner_count, max_decrease = corner_count + 1, min(max_decrease, rising)
            log_odds += math.log(falling / (rising + 1)) if falling else -1e30
    return (max_decrease, log_odds) if corner_count == 1 << cube.parent_count else (0.0, 0.0)


@compile_helper
def _apply_move(table: PatternTable, cube: _Hypercube, step: float) -> None:
    for other in range(cube.pattern_count):
        distance = _measure_distance(table, cube.parent_count, other, cube.pattern, cube.opposite)
        if distance >= 0:
            change = -step if distance % 2 else step
            table.counts[cube.level, other] += change
            table.counts[cube.other_level, other] -= change


@compile_helper
def _find_opposite_pattern(
    table: PatternTable, pattern_count: int, parent_count: int, pattern: int
) -> int:
    """Return the most frequent pattern that differs from `pattern` in every parent, or −1."""
    opposite, max_total = -1, 0.0
    for other in range(pattern_count):
        distance = _measure_distance(table, parent_count, other, pattern, other)
        if distance == parent_count and table.totals[other] > max_total:
            opposite, max_total = other, table.totals[other]
    return opposite


@compile_helper
def _measure_distance(
    table: PatternTable, parent_count: int, pattern: int, origin: int, opposite: int
) -> int:
    """Return the Hamming distance of `pattern` from `origin`, or −1 outside their hypercube."""
    distance = 0
    for j in range(parent_count):
        if table.levels[j, pattern] != table.levels[j, origin]:
            if table.levels[j, pattern] != table.levels[j, opposite]:
                return -1
            distance += 1
    return distance
