"""Detection of rows that an export duplicated, as opposed to patients who coincide by chance.

Duplicates can consist of rare values. Chance matches in every column imply near matches in all but
one column, whereas duplicates do not.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.base.constants import MIN_ROWS
from orion_core.messages.describe import MAX_DISCRETE_VALUES
from orion_core.site.tables.fingerprint import hash_rows
from orion_core.site.tables.patients.grouping import encode_cells, load_cells
from orion_core.site.tables.profiling.table_profile import TableProfile
from orion_core.site.tables.sources.raw import RawTable

_MIN_DUPLICATE_FRACTION = 0.05
_MAX_NEAR_MATCH_RATE = 0.1
# A row that is this many times as frequent as the median duplicate is a point mass, such as zeros.
_MAX_FREQUENCY_RATIO = 5


def group_duplicate_rows(profile: TableProfile) -> Ints | None:
    """Return a patient ID for each row, shared by its duplicates. None if repeats may be chance."""
    if not _has_repeats_in_sample(profile):
        return None
    raw = profile.raw
    hashes = sum(_hash_cells(values, index) for index, values in enumerate(_encode_columns(raw)))
    distinct, first_rows, groups, sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    # If the table was appended to itself, all frequencies have a common factor.
    if (factor := int(np.gcd.reduce(sizes))) > 1 and len(sizes) > 10 * MIN_ROWS:
        return _distribute_rows(groups, sizes, sizes // factor)
    # A rare row is expected to match another by chance less than once in the whole table.
    surprisal = sum(_compute_surprisal(values)[first_rows] for values in _encode_columns(raw))
    is_rare = surprisal > 2 * np.log(len(groups))
    if (is_rare & (sizes > 1)).sum() < MIN_ROWS:
        return None
    is_rare &= sizes <= _MAX_FREQUENCY_RATIO * np.median(sizes[is_rare & (sizes > 1)])
    mean_size, is_duplicated = sizes[is_rare].mean(), is_rare & (sizes > 1)
    if 1 - 1 / mean_size < _MIN_DUPLICATE_FRACTION:
        return None
    if _flag_near_matches(raw, distinct, first_rows)[is_duplicated].mean() > _MAX_NEAR_MATCH_RATE:
        return None
    # Common rows were duplicated at the same rate as rare ones, so they are thinned by that rate.
    patient_counts = np.maximum(np.rint(sizes / mean_size), 1).astype(np.int64)
    return _distribute_rows(groups, sizes, np.where(is_rare, 1, patient_counts))


def _has_repeats_in_sample(profile: TableProfile) -> bool:
    """Return whether sampled rows repeat although they are too detailed to coincide by chance."""
    is_repeated = np.array(profile.multiplicities) > 1
    if is_repeated.sum() < MIN_ROWS:
        return False
    # Discrete columns are ignored: they are correlated, so many patients share the common levels.
    varied = [column for column in profile.columns if column.distinct_count > MAX_DISCRETE_VALUES]
    entropy = sum(np.log(c.distinct_count) * ~np.isnan(c.distinct_sample) for c in varied)
    is_detailed = entropy > 2 * np.log(profile.row_count)
    return bool(is_repeated.mean() > 0.95 or (is_repeated & is_detailed).sum() >= MIN_ROWS)


def _encode_columns(raw: RawTable) -> Iterator[Floats]:
    """Yield every column, even excluded ones: rows with different IDs or dates are distinct."""
    return (encode_cells(load_cells(raw, name)) for name in raw.dtypes)


def _hash_cells(values: Floats, index: int) -> NDArray[np.uint64]:
    """Hash the cells of column `index`. Row hashes are sums, so a column can be subtracted."""
    return hash_rows(np.array([np.full(len(values), index + 1.0), values, values]))


def _compute_surprisal(values: Floats) -> Floats:
    """Return the negative log frequency of each cell's value, or 0 where it is missing."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.where(np.isnan(values), 0, np.log(len(values) / counts)[inverse])


def _flag_near_matches(raw: RawTable, hashes: NDArray[np.uint64], rows: Ints) -> Bools:
    """Flag each of the distinct `rows` that differs from another in exactly one column."""
    has_match = np.zeros(len(rows), dtype=bool)
    for index, values in enumerate(_encode_columns(raw)):
        remainders = hashes - _hash_cells(values[rows], index)
        _, inverse, counts = np.unique(remainders, return_inverse=True, return_counts=True)
        has_match |= counts[inverse] > 1
    return has_match


def _distribute_rows(groups: Ints, sizes: Ints, patient_counts: Ints) -> Ints:
    """Assign the rows of each group to its `patient_counts` patients in round-robin order."""
    ranks = np.empty_like(groups)
    ranks[np.argsort(groups)] = np.arange(len(groups)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    first_ids = np.cumsum(patient_counts) - patient_counts
    return np.asarray(first_ids[groups] + ranks % patient_counts[groups])
