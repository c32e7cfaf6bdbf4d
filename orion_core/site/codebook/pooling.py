"""A site's part in the codebook of a group. messages/codebook.py describes the protocol."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.base.constants import MAX_LEVELS, MAX_NAME_LENGTH
from orion_core.base.labels import YES_NO_LABELS, unify_labels
from orion_core.base.names import fold_name
from orion_core.messages import codebook
from orion_core.messages.aggregation import encode_fixed_point
from orion_core.messages.codebook import CodebookRequest, CodebookSupport, ColumnQuery
from orion_core.messages.describe import MAX_DISCRETE_VALUES, RoleColumns
from orion_core.site.codebook import sketches
from orion_core.site.codebook.coarsening import Coarsener
from orion_core.site.codebook.sketches import LabelKey, hash_label
from orion_core.site.codebook.tallies import TableTallies, Tally
from orion_core.site.shares import ShareContext
from orion_core.site.tables.table import RecordedColumn

_YES_NO_BY_KEY = {hash_label(label): label for label in YES_NO_LABELS}
# It hides the rounding errors of the weights, and the sum of 1,000 sites' is still far below 1/2.
_LABEL_NOISE_SCALE = 2.0**-10
# One site in 5,000 has this many values in one outer tenth by chance. Pounds have a ratio of 1.9.
_MIN_DISCORDANT_COUNT, _MIN_DISCORDANT_RATIO = 4, 1.6


def count_codebook_support(request: CodebookSupport, tallies: TableTallies) -> Ints:
    """Return the site's row count, and its tally, labels and histogram for each query."""
    blocks = [np.array([tallies.table.row_count])]
    for query in request.queries:
        if (column := tallies.table.find_column(query.name)) is None:
            blocks.append(np.zeros(query.support_length, np.int64))
            continue
        values = tallies.get_values(column)
        blocks.append(np.array(tallies.compute_tally(column, request.roles)))
        if query.has_levels:
            blocks.append(sketches.encode_labels(_select_short_labels(values.label_counts)))
        if query.has_quantiles:
            numbers = np.empty(0) if values.numbers is None else values.numbers
            blocks.append(sketches.encode_numbers(numbers, column.observed_count))
    return np.concatenate(blocks, dtype=np.int64)


def compute_codebook_share(
    request: CodebookRequest,
    site: str,
    tallies: TableTallies,
    context: ShareContext,
    coarsener: Coarsener,
) -> Ints:
    """Return the site's share. It is zero for a column that too few sites or rows have."""
    assert context.support is not None
    share = np.zeros(request.total_length, np.int64)
    [row_count], *supports = codebook.split_blocks(
        context.support, [block.length for block in request.support.blocks]
    )
    is_first = context.group.members[0].site == site
    if is_first and context.is_pooled(()) and row_count >= context.limits.min_rows:
        share[0] = row_count
    blocks = codebook.split_blocks(share[1:], [query.share_length for query in request.queries])
    for query, support, block in zip(request.queries, supports, blocks, strict=True):
        column, names = tallies.table.find_column(query.name), [query.name]
        if column and context.is_pooled(names) and context.may_contribute(names):
            pooled = _PooledColumn(query, column, tallies, support, coarsener)
            if context.group.list_holders(names)[0].site == site:
                pooled.write_summary(block, request.roles)
            if query.name in request.roles:
                pooled.mark_own_labels(block)
            if query.has_quantiles and context.row_count < context.limits.min_rows:
                codebook.split_summary(block)[0]["discordant_sites"] = pooled.has_discordant_scale()
            if query.has_levels:
                words = pooled.encode_label_words() + _draw_label_noise(query, context)
                codebook.split_summary(block)[2][:] = encode_fixed_point(words)
    return share


class _PooledColumn:
    """One column's total support. Every site derives the same `released` labels from it."""

    def __init__(
        self,
        query: ColumnQuery,
        column: RecordedColumn,
        tallies: TableTallies,
        support: Ints,
        coarsener: Coarsener,
    ) -> None:
        self._column, self._coarsener, self._name = column, coarsener, fold_name(query.name)
        sketch_length = query.has_levels * int(np.prod(codebook.LABEL_SKETCH_SHAPE))
        lengths = [codebook.TALLY_LENGTH, sketch_length, len(support)]
        counts, sketch, self._histogram = codebook.split_blocks(support, lengths)
        self._tally, self._numbers = Tally(*counts.tolist()), tallies.get_values(column).numbers
        pooled = sketches.decode_labels(sketch) if query.has_levels else None
        max_count = MAX_DISCRETE_VALUES if query.has_quantiles else MAX_LEVELS
        if pooled is None or len(pooled) > max_count or self._tally.continuous_sites:
            pooled, self._tally = {}, self._tally._replace(continuous_sites=1)
        own = _select_short_labels(tallies.get_values(column).label_counts)
        pooled, self._own_counts = _merge_synonyms(pooled, own)
        self._released: dict[LabelKey, int] = {}
        free_bytes = codebook.MAX_LABEL_BYTES
        for key in sorted(pooled, key=lambda key: (-pooled[key], key)):
            byte_count = sketches.get_byte_count(key)
            if pooled[key] >= coarsener.min_count and byte_count <= free_bytes:
                self._released[key], free_bytes = pooled[key], free_bytes - byte_count
        # An order by count would reveal which of two nearly equal counts is larger.
        self._released = dict(sorted(self._released.items()))

    def write_summary(self, block: Ints, roles: RoleColumns) -> None:
        name, tally, coarsener = self._name, self._tally, self._coarsener
        record, slots, _ = codebook.split_summary(block)
        counts = tally.observed_count, tally.row_count
        named_count = sum(self._released.values())
        record["is_released"] = 1
        record["rough_observed_count"] = coarsener.coarsen_observed(name, *counts)
        record["rough_minority_count"] = coarsener.coarsen_count(tally.minority_count, name)
        is_exact = coarsener.is_releasable(*counts)
        record["observed_count"] = tally.observed_count if is_exact else codebook.WITHHELD
        record["flags"] = coarsener.derive_flags(tally, named_count, has_role=name in roles)
        if len(ranks := coarsener.select_ranks(name, sketches.count_numbers(self._histogram))):
            quantiles = sketches.decode_quantiles(self._histogram, ranks)
            record["has_quantiles"], record["quantiles"] = 1, coarsener.round_quantiles(quantiles)
        is_ordered = self._column.is_ordered
        order = {hash_label(label): rank for rank, label in enumerate(self._column.levels)}
        for index, (key, count) in enumerate(self._released.items()):
            rank = order.get(key, len(order)) if is_ordered else 0
            rough_count = coarsener.coarsen_count(count, name, key)
            slots[index] = sketches.get_byte_count(key), rank, 0, rough_count

    def mark_own_labels(self, block: Ints) -> None:
        """Mark the released labels that no other site has."""
        own = {hash_label(label): count for label, count in self._own_counts.items()}
        is_own = [own.get(key) == count for key, count in self._released.items()]
        codebook.split_summary(block)[1]["is_single_site"][: len(is_own)] = is_own

    def has_discordant_scale(self) -> bool:
        """Return whether all own values are outside the others' 80% range, and most far outside."""
        numbers = self._numbers
        if (
            numbers is None
            or len(numbers) < _MIN_DISCORDANT_COUNT
            or not self._tally.continuous_sites
        ):
            return False
        others = self._histogram - sketches.encode_numbers(numbers, self._column.observed_count)
        if (count := sketches.count_numbers(others)) < len(numbers):
            return False
        ranks = np.array([0.1, 0.25, 0.75, 0.9]) * (count - 1)
        low, lower, upper, high = sketches.decode_quantiles(others, ranks)
        is_above = numbers[0] > high and np.median(numbers) > _MIN_DISCORDANT_RATIO * upper
        is_below = numbers[-1] < low and _MIN_DISCORDANT_RATIO * np.median(numbers) < lower
        return bool(lower > 0 and numbers[0] > 0 and (is_above or is_below))

    def encode_label_words(self) -> Floats:
        """Return the bytes of the released labels, weighted by the site's share of their rows."""
        weighted, start = np.zeros(codebook.MAX_LABEL_BYTES), 0
        labels = {hash_label(label): label for label in self._own_counts}
        for key, count in self._released.items():
            stop = start + sketches.get_byte_count(key)
            if label := labels.get(key):
                weight = self._own_counts[label] / count
                weighted[start:stop] = weight * np.frombuffer(label.encode(), np.uint8)
            start = stop
        word_size = codebook.LABEL_WORD.itemsize
        return weighted.reshape(-1, word_size) @ 256.0 ** np.arange(word_size)


def _select_short_labels(counts: Mapping[str, int]) -> dict[str, int]:
    return {label: count for label, count in counts.items() if 0 < len(label) <= MAX_NAME_LENGTH}


def _merge_synonyms(
    pooled: Mapping[LabelKey, int], own: Mapping[str, int]
) -> tuple[dict[LabelKey, int], dict[str, int]]:
    """Merge the forms of yes and of no, so that a form that only a small site uses still counts."""
    names = {key: _YES_NO_BY_KEY.get(key, ascii(key)) for key in pooled}
    unified = unify_labels(names.values())
    merged_pooled, merged_own = Counter[LabelKey](), Counter[str]()
    for key, name in names.items():
        merged_pooled[key if unified[name] == name else hash_label(unified[name])] += pooled[key]
    for label, count in own.items():
        merged_own[unified.get(label, label)] += count
    return merged_pooled, merged_own


def _draw_label_noise(query: ColumnQuery, context: ShareContext) -> Floats:
    word_count = codebook.MAX_LABEL_BYTES // codebook.LABEL_WORD.itemsize
    if context.noise is None:
        return np.zeros(word_count)
    labels = context.noise.hash_items([("labels", fold_name(query.name))])
    offsets = np.arange(word_count, dtype=np.uint64)[:, None]
    return _LABEL_NOISE_SCALE * context.noise.draw_normal(labels + offsets)
