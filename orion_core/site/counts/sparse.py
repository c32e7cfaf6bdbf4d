"""The sparse cells of a contingency table, which no model may fit under disclosure control.

A cell is sparse if its count and its expected count are both below `min_count`. Arrays of counts
have shape (child levels, groups).
"""

from orion_core.base.arrays import Bools, Floats
from orion_core.base.jit import compile_helper

TIE_SWEEPS = 3  # of the tied cells, within each step of iterative proportional fitting


def flag_sparse(observed: Floats, expected: Floats, min_count: int) -> Bools:
    """Return the mask of the sparse cells. `expected` holds their counts under independence."""
    return (observed < min_count) & (expected < min_count)


@compile_helper
def sum_counts(counts: Floats) -> float:
    total = 0.0
    for i in range(len(counts)):
        total += counts[i]
    return total


@compile_helper
def write_shares(counts: Floats, out: Floats) -> None:
    """Write each level's proportion of the rows to `out`."""
    for level in range(len(counts)):
        out[level] = sum_counts(counts[level])
    row_count = sum_counts(out[: len(counts)])
    for level in range(len(counts)):
        out[level] /= row_count


@compile_helper
def count_sparse_cells(counts: Floats, min_count: int, shares: Floats) -> int:
    """Count the sparse cells that the margins do not force to be empty. `shares` is scratch."""
    write_shares(counts, shares)
    count = 0
    for group in range(counts.shape[1]):
        total = sum_counts(counts[:, group])
        for level in range(len(counts)):
            count += 0 < max(counts[level, group], shares[level] * total) < min_count
    return count


@compile_helper
def tie_sparse_cells(counts: Floats, min_count: int, expected: Floats, is_tied: Bools) -> int:
    """Flag the sparse cells of a two-way table, and others until the margins reveal none of them.

    A model fits only the row and column sums of the tied cells. Return their degrees of freedom.
    """
    shares = expected[:, -1]
    write_shares(counts, shares)
    for group in range(counts.shape[1]):
        total = sum_counts(counts[:, group])
        for level in range(len(counts)):
            mean = expected[level, group] = shares[level] * total
            is_tied[level, group] = mean > 0 and max(counts[level, group], mean) < min_count
    has_changed = True
    while has_changed:
        has_changed = False
        for level in range(len(counts)):
            has_changed |= _tie_complement(
                counts[level], expected[level], min_count, is_tied[level]
            )
        for g in range(counts.shape[1]):
            has_changed |= _tie_complement(counts[:, g], expected[:, g], min_count, is_tied[:, g])
    dof = 1
    for level in range(len(counts)):
        dof += max(_count_flags(is_tied[level]) - 1, 0)
    column_count = 0
    for group in range(counts.shape[1]):
        column_count += _count_flags(is_tied[:, group]) > 0
    return dof - column_count if column_count else 0


@compile_helper
def _count_flags(flags: Bools) -> int:
    count = 0
    for i in range(len(flags)):
        count += flags[i]
    return count


@compile_helper
def _tie_complement(counts: Floats, expected: Floats, min_count: int, is_tied: Bools) -> bool:
    """Tie the smallest other cell of a row or column if its tied cells are one, or sum to few."""
    tied_count, observed_sum, expected_sum, smallest = 0, 0.0, 0.0, -1
    for i in range(len(counts)):
        if is_tied[i]:
            tied_count += 1
            observed_sum += counts[i]
            expected_sum += expected[i]
        elif expected[i] and (smallest < 0 or counts[i] < counts[smallest]):
            smallest = i
    is_exposed = tied_count == 1 or (tied_count > 1 and max(observed_sum, expected_sum) < min_count)
    if is_exposed and smallest >= 0:
        is_tied[smallest] = True
    return is_exposed and smallest >= 0


@compile_helper
def fit_tied_cells(counts: Floats, fitted: Floats, is_tied: Bools, out: Floats) -> None:
    """Copy `counts` to `out`, but scale `fitted` to their row and column sums where `is_tied`."""
    for level in range(len(counts)):
        for group in range(counts.shape[1]):
            source = fitted if is_tied[level, group] else counts
            out[level, group] = source[level, group]
    for _ in range(TIE_SWEEPS):
        for level in range(len(counts)):
            _scale_tied_cells(counts[level], is_tied[level], out[level])
        for group in range(counts.shape[1]):
            _scale_tied_cells(counts[:, group], is_tied[:, group], out[:, group])


@compile_helper
def _scale_tied_cells(counts: Floats, is_tied: Bools, fitted: Floats) -> None:
    observed_sum = fitted_sum = 0.0
    for i in range(len(counts)):
        observed_sum += counts[i] * is_tied[i]
        fitted_sum += fitted[i] * is_tied[i]
    for i in range(len(counts)):
        if is_tied[i] and fitted_sum:
            fitted[i] *= observed_sum / fitted_sum
