"""A site's share of a SignedTestRequest, and its protections."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from orion_core.base.arrays import Bools, Floats, Indices, Ints
from orion_core.base.names import fold_name
from orion_core.messages.aggregation import MIN_POOLING_SITES, encode_fixed_point
from orion_core.messages.limits import MAX_PARENTS
from orion_core.messages.score import (
    NO_PARENT,
    find_unique_rows,
    split_last_parent,
)
from orion_core.messages.signed import PairCountSupport, SignedTestRequest
from orion_core.site.families.batch import LocalFamilies
from orion_core.site.preparation.rows import PreparedTable
from orion_core.site.shares import KeyedNoise, ShareContext
from orion_core.site.signed.coding import CodedTable
from orion_core.site.signed.statistics import compute_statistics
from orion_core.site.tables.table import Table

# The SDs of the noise on a total, in rows. The first is keyed on the two classes alone, so that
# tests with other parents cannot average it out. The second hides the differences between those.
PAIR_NOISE, TEST_NOISE = 1.5, 1.0
# The second also has this fraction of the statistic's own variance, and so costs as much power.
RELATIVE_NOISE_VARIANCE = 0.04
# One row changes a variance by up to ½. The noise on a total variance has this SD, within bounds on
# its relative SD at a site. Half of its variance is keyed on the two classes alone.
VARIANCE_NOISE, RELATIVE_VARIANCE_NOISE_BOUNDS = 2.0, (0.05, 0.35)
# Statistics are rounded to this step, which hides the order in which the rows were summed.
ROUNDING_STEP = 2.0**-12


class SignedTestHandler:
    """Serves one table. A site that does not release regressions contributes zeros."""

    def __init__(self, table: Table, get_rows: Callable[[], PreparedTable]) -> None:
        self._table, self._get_rows = table, get_rows
        self._latest: CodedTable | None = None

    def count_support(self, support: PairCountSupport) -> Ints:
        return self._get_coded_table(support).pair_counts

    def compute_share(self, request: SignedTestRequest, context: ShareContext) -> Ints:
        """Raise InputError for a malformed request."""
        request.check_bounds(min(context.limits.max_parents, MAX_PARENTS))
        if not (context.limits.releases_regression and request.total_length):
            return np.zeros(request.total_length, np.int64)
        table, children = self._get_coded_table(request.pair_counts), request.children
        given, tested = split_last_parent(request.parents)
        given = LocalFamilies.from_unsorted(children, given).parents
        holder_counts = self._count_holders(request, context)
        is_pooled = context.limits.pools_small_counts & (holder_counts >= MIN_POOLING_SITES)

        # One entry per component: its test, and its contrasts of the child and the tested parent.
        offsets, counts = request.pair_counts.contrast_offsets, request.component_counts
        tests = np.arange(len(children)).repeat(counts)
        positions = np.arange(len(tests)) - (counts.cumsum() - counts)[tests]
        response, contrast = np.divmod(positions, np.diff(offsets)[tested[tests]])
        pairs = response + offsets[children[tests]], contrast + offsets[tested[tests]]
        is_released = (holder_counts[tests] > 0) & _flag_dense_pairs(table, context)[pairs]
        # Cox's test has no reverse, and the two directions of a test share their noise.
        is_released &= ~table.is_censored[tested[tests]]

        share = np.zeros((len(tests), 2))
        keys = np.column_stack([children, is_pooled, given])
        for members in _group_rows(keys, tests, np.flatnonzero(is_released)):
            child, pools, *parents = keys[tests[members[0]]].tolist()
            contrasts, inverse = np.unique(pairs[1][members], return_inverse=True)
            parents = [parent for parent in parents if parent != NO_PARENT]
            min_rows = 2 if pools else max(2, context.min_count)
            statistics = compute_statistics(table, child, parents, contrasts, min_rows)
            share[members] = statistics[:, response[members], inverse].T
        share = np.rint(share / ROUNDING_STEP) * ROUNDING_STEP

        fractions = np.where(is_pooled, 1 / np.maximum(holder_counts, 1), 1)[tests] * is_released
        if noise := context.noise:
            draws = _draw_noise(noise, request, given[tests], pairs)
            variances = TEST_NOISE**2 * fractions + RELATIVE_NOISE_VARIANCE * share[:, 1]
            share[:, 0] += PAIR_NOISE * np.sqrt(fractions) * draws[0]
            share[:, 0] += np.sqrt(variances) * draws[1]
            share[:, 1] += variances + PAIR_NOISE**2 * fractions
            stds = VARIANCE_NOISE * np.sqrt(fractions) / share[:, 1].clip(1e-9)
            stds = stds.clip(*RELATIVE_VARIANCE_NOISE_BOUNDS)
            share[:, 1] *= np.exp(stds * (draws[2] + draws[3]) / np.sqrt(2))
        else:  # without noise, the χ² approximation needs a continuity correction for rare classes
            share[:, 1] += fractions
        return encode_fixed_point(share.ravel())

    def _count_holders(self, request: SignedTestRequest, context: ShareContext) -> Ints:
        """Return the number of sites that have each family, or 0 if this one cannot contribute."""
        members, names = context.group.members, list(map(fold_name, request.columns))
        is_held = np.array([[*(name in m.columns for name in names), True] for m in members])
        holds = is_held[:, np.column_stack([request.children, request.parents])].all(axis=2)
        counts, is_own = holds.sum(axis=0), holds[[m.site for m in members].index(self._table.site)]
        if context.row_count < context.limits.min_rows:
            row_counts = np.array([member.row_count for member in members]) @ holds
            is_pooled = (counts >= MIN_POOLING_SITES) & (row_counts >= context.limits.min_rows)
            is_own = is_own & is_pooled & context.limits.pools_small_counts
        return np.asarray(counts * is_own)

    def _get_coded_table(self, support: PairCountSupport) -> CodedTable:
        """Reuse the latest coding, since all requests of a job have the same one."""
        if (latest := self._latest) is None or latest.support != support:
            latest = self._latest = CodedTable(self._table, support, self._get_rows)
        return latest


def _flag_dense_pairs(table: CodedTable, context: ShareContext) -> Bools:
    """Return the (contrasts, contrasts) mask of the 2 × 2 tables without a sparse cell.

    A cell is sparse if its count and its expected count are both below `min_count`. A small site
    also needs that many rows of other sites in each margin, or the statistic would be its own.
    """
    assert context.support is not None
    offsets = table.support.class_offsets
    classes = np.arange(offsets[-1])
    leading = np.setdiff1d(classes, offsets[1:] - 1)[:, None]
    ends = offsets[offsets.searchsorted(leading, side="right")]
    sides = np.array([classes == leading, (classes > leading) & (classes < ends)], float)

    def tabulate_pairs(pair_counts: Ints) -> Floats:
        """Return the cells with shape (2, 2, contrasts, contrasts)."""
        return np.asarray((sides @ table.expand_counts(pair_counts))[:, None] @ sides.mT)

    cells, min_count = tabulate_pairs(context.support), context.min_count
    margins = cells.sum(axis=1, keepdims=True) * cells.sum(axis=0, keepdims=True)
    expected = margins / np.maximum(cells.sum(axis=(0, 1)), 1)
    is_dense = (np.maximum(cells, expected) >= min_count).all(axis=(0, 1))
    if context.row_count < context.limits.min_rows:
        others = cells - tabulate_pairs(table.pair_counts)
        is_dense &= (np.minimum(others.sum(axis=0), others.sum(axis=1)) >= min_count).all(axis=0)
    return np.asarray(is_dense)


def _group_rows(keys: Ints, tests: Ints, components: Ints) -> list[Ints]:
    """Split `components` into the groups whose `tests` have equal rows of `keys`."""
    groups = find_unique_rows(keys.astype(np.int32))[1][tests[components]]
    order = groups.argsort(kind="stable")
    bounds = np.flatnonzero(np.diff(groups[order], prepend=-1, append=-1))
    return [components[order[start:stop]] for start, stop in pairwise(bounds.tolist())]


def _draw_noise(
    noise: KeyedNoise, request: SignedTestRequest, given: Indices, pairs: tuple[Ints, Ints]
) -> Floats:
    """Return standard normal draws keyed on the pair and on the test, twice: (4, components).

    A statistic is symmetric in its two contrasts, and so are its labels.
    """
    codings = [
        coding._replace(name=fold_name(coding.name)) for coding in request.pair_counts.codings
    ]
    contrasts = [(coding, index) for coding in codings for index in range(coding.class_count - 1)]
    classes = noise.hash_items(
        (name, "" if is_ordered else levels[index])
        for (name, is_ordered, levels), index in contrasts
    )
    parents = np.vstack([noise.hash_items(codings), np.zeros((1, 2), np.uint64)])
    labels, kinds = noise.hash_items(contrasts), noise.hash_items(("signed", k) for k in range(4))
    tests = labels[pairs[0]] + labels[pairs[1]] + parents[given].sum(axis=1)
    all_labels = np.array([classes[pairs[0]] + classes[pairs[1]], tests] * 2) + kinds[:, None]
    return noise.draw_normal(all_labels.reshape(-1, 2)).reshape(4, -1)
