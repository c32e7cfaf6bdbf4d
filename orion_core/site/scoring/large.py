"""Regression scores and independence tests for a table with more rows than its sample.

Contingency tables and hinges use all rows. Products, logistic fits, and the residuals' distribution
and scale need individual rows, so their gain is measured on the sample and scaled up. Their costs
are scaled up too, which discounts the estimate for its sampling error. The same holds for the whole
fit of a censored child.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from orion_core.base.arrays import Floats, Indices, Ints, Record
from orion_core.messages.score import (
    NO_PARENT,
    find_unique_rows,
    remove_parents,
    restore_parent_masks,
    unpack_parent_masks,
)
from orion_core.site.counts.patterns import BitmapIndex
from orion_core.site.mars.basis import GramSums
from orion_core.site.mars.fit import ADDITIVE, PRODUCTS
from orion_core.site.preparation.encoding import FeatureEncoder
from orion_core.site.preparation.rows import PreparedPartition
from orion_core.site.scoring.design import EncodedSample, score_tables
from orion_core.site.scoring.records import CODE_LENGTH_FIELDS, SCORE_DTYPE, sum_code_lengths
from orion_core.site.workers import TaskExecutor

# A child with fewer sampled rows than this outside its most frequent level is rare. Its families
# are scored from contingency tables, with continuous parents binned at BIN_QUANTILES.
MIN_EVENTS = 200
BIN_QUANTILES = (0.03, 0.15, 0.35, 0.65, 0.85, 0.97)
MAX_CACHED_SCORES = 100_000  # logistic fits, at about 200 bytes each


def summarise_partition(
    encoder: FeatureEncoder,
    bin_edges: dict[int, Floats],
    min_count: int,
    partition: PreparedPartition,
) -> tuple[GramSums, BitmapIndex]:
    values = partition.load_rows().values
    features, sizes = encoder.encode_features(values), encoder.level_counts.copy()
    levels = encoder.encode_levels(values)
    for v, edges in bin_edges.items():
        # In single precision like the edges, so that values equal to an edge share a bin.
        feature = features[encoder.feature_indices[v][0]].astype(np.float32)
        levels[v], sizes[v] = np.searchsorted(edges, feature), len(edges) + 1
    index = BitmapIndex.from_levels(levels, sizes, values.shape[1], min_count)
    return encoder.dictionary.compute_sums(features), index


class LargeTable:
    """A table's sample, together with the Gram matrix and the bitmap index of all its rows."""

    def __init__(
        self, sample: EncodedSample, partitions: Sequence[PreparedPartition], executor: TaskExecutor
    ) -> None:
        encoder, features = sample.encoder, sample.basis.features
        self.is_rare = np.zeros(len(encoder.level_counts), dtype=bool)
        for v, levels in sample.level_indices.items():
            self.is_rare[v] = len(levels) - np.bincount(levels).max() < MIN_EVENTS
        bin_edges = {
            v: np.quantile(features[indices[0]], BIN_QUANTILES)
            for v, indices in enumerate(encoder.feature_indices)
            if self.is_rare.any() and v not in sample.level_indices
        }
        calls = [
            (encoder, bin_edges, sample.basis.min_count, partition) for partition in partitions
        ]
        total, indices = None, []
        for sums, index in executor.map_tasks(summarise_partition, calls):
            total = sums if total is None else total + sums
            indices.append(index)
        self.index = BitmapIndex.from_partitions(indices)
        basis = encoder.dictionary.build_basis(np.empty((len(features), 0)), total)
        # A cell that is not sparse in the sample is not sparse in the whole table.
        shared = "observed_fraction", "min_count", "is_sparse"
        self.basis = basis._replace(**{name: getattr(sample.basis, name) for name in shared})
        self._sample, self._all_rows = sample, replace(sample, basis=self.basis)
        self._cache: dict[bytes, bytes] = {}

    def test_regressions(self, children: Indices, parents: Indices) -> Record:
        """Test on all rows if the fit is additive least squares, and otherwise on the sample."""
        tests = self._sample.test_regressions(children, parents)
        mask = tests["is_additive"]
        tests[mask] = self._all_rows.test_least_squares(children[mask], parents[mask], ADDITIVE)
        return tests

    def score_regressions(self, children: Indices, parents: Indices) -> Record:
        scores = np.zeros(len(children), SCORE_DTYPE)
        is_discrete = self._sample.is_discrete[children] & self._sample.encoder.is_refined
        is_censored = self._sample.is_censored[children]
        for mask, fit in (
            (is_discrete, self._score_discrete),
            (is_censored, self._score_censored),
            (~(is_discrete | is_censored), self._scale_scores),
        ):
            if mask.any():
                scores[mask] = fit(children[mask], parents[mask])
        return scores

    def _score_censored(self, children: Indices, parents: Indices) -> Record:
        scores = self._sample.score_regressions(children, parents)
        for name in ("model_bits", "residual_bits", "nonlinearity_gain"):
            scores[name] *= self.basis.row_count / self._sample.basis.row_count
        return scores

    def _score_discrete(self, children: Indices, parents: Indices) -> Record:
        """Score the parents with few levels exactly, and add an estimate for the other parents.

        Logistic fits are slow, and most candidate families have an inactive parent. Least squares
        on all rows finds and scores those parents, so that many families share one logistic fit.
        """
        has_few = self._sample.has_few_levels
        is_fitted = ~(has_few[parents] & has_few[children, None]) & (parents != NO_PARENT)
        score_additive = partial(self._all_rows.score_least_squares, children, model_class=ADDITIVE)
        screened = score_additive(parents)
        active_mask = self._add_effect_modifiers(children, parents, screened["active_mask"])
        is_inactive = ~unpack_parent_masks(active_mask, parents.shape[1]) & has_few[children, None]
        is_mixed = (is_fitted & ~is_inactive).any(axis=1, keepdims=True)
        # In a table without the continuous parent that explains it, an inactive parent would gain.
        is_inactive &= is_fitted | is_mixed
        active = remove_parents(parents, is_inactive | ~is_mixed)[0]

        def score_unique(score: Callable[[Indices, Indices], Record], kept: Indices) -> Record:
            families, inverse = find_unique_rows(np.column_stack([children, kept]))
            return score(families[:, 0], families[:, 1:])[inverse]

        scores = score_unique(self._get_cached_scores, active)
        tabulated = remove_parents(active, ~(has_few[active] & has_few[children, None]))[0]
        estimated = score_unique(self._get_cached_scores, tabulated)
        tabulated = remove_parents(parents, is_fitted | is_inactive)[0]
        exact = score_unique(partial(score_tables, self.index), tabulated)
        pruned = score_additive(remove_parents(parents, is_inactive)[0])
        for name in CODE_LENGTH_FIELDS:
            change = (scores[name] - estimated[name]) + (screened[name] - pruned[name])
            scores[name] = exact[name] + change
        scores["model_bits"], scores["active_mask"] = scores["model_bits"].clip(0), active_mask
        scores["poolable_bits"] = scores["poolable_bits"].clip(0, scores["model_bits"])
        return scores

    def _add_effect_modifiers(self, children: Indices, parents: Indices, active_mask: Ints) -> Ints:
        """Return `active_mask` plus the parents that have an interaction but no main effect."""
        sizes, extended = (parents != NO_PARENT).sum(axis=1), active_mask.copy()
        mask = (np.bitwise_count(active_mask) < sizes) & (sizes > 1)
        mask &= self._sample.has_few_levels[children]
        scores = self._sample.score_least_squares(children[mask], parents[mask], PRODUCTS)
        extended[mask] |= scores["active_mask"] * (scores["product_count"] > 0)
        return extended

    def _get_cached_scores(self, children: Indices, parents: Indices) -> Record:
        """Memoise `_scale_scores`, since successive rounds have the same active parents."""
        keys = [row[row != NO_PARENT].tobytes() for row in np.column_stack([children, parents])]
        cached = [self._cache.get(key, b"") for key in keys]
        if misses := [k for k, score in enumerate(cached) if not score]:
            if len(self._cache) > MAX_CACHED_SCORES:
                self._cache.clear()
            scores = self._scale_scores(children[misses], parents[misses])
            for k, score in zip(misses, scores, strict=True):
                cached[k] = self._cache[keys[k]] = score.tobytes()
        return np.frombuffer(b"".join(cached), SCORE_DTYPE)

    def _scale_scores(self, children: Indices, parents: Indices) -> Record:
        """Add the full model's gain on the sample, scaled up, to the additive fit on all rows."""
        sample, scale = self._sample, self.basis.row_count / self._sample.basis.row_count
        full = sample.score_regressions(children, parents)
        # A parent that is only a proxy for a product or a logistic curve must get no gain.
        additive_mask = sample.score_least_squares(children, parents, ADDITIVE)["active_mask"]
        is_proxy = unpack_parent_masks(additive_mask & ~full["active_mask"], parents.shape[1])
        kept, origins = remove_parents(parents, is_proxy)
        additive = sample.score_least_squares(children, kept, ADDITIVE)
        scores = self._all_rows.score_least_squares(children, kept, ADDITIVE)
        change = (sum_code_lengths(full) - sum_code_lengths(additive)) * scale
        scores["residual_bits"] = sum_code_lengths(scores) + change - scores["model_bits"]
        scores["active_mask"] = restore_parent_masks(scores["active_mask"], origins)
        scores["active_mask"] |= full["active_mask"]
        gain = np.maximum(scores["nonlinearity_gain"], full["nonlinearity_gain"] * scale)
        scores["nonlinearity_gain"], scores["product_count"] = gain, full["product_count"]
        return scores
