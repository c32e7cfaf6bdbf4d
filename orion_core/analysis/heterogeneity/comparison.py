"""Clustering of the sites that share a mechanism, by description length with no control site."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from orion_core.analysis.heterogeneity.deviations import ShiftAspect, SiteDeviations
from orion_core.analysis.inference import compute_significance_threshold
from orion_core.base.arrays import Floats
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT


@dataclass(frozen=True, eq=False)
class SiteContrast:
    """A shifted site. `difference` is its deviation minus the mean of the `reference` sites.

    `gain_bits` has the gain from modelling its `group` separately, for each significant aspect.
    """

    group: list[str]
    reference: list[str]
    reference_mean: Floats
    difference: Floats
    gain_bits: dict[ShiftAspect, float]


def compare_sites(deviations: SiteDeviations, variable_count: int) -> dict[str, SiteContrast]:
    """Return the sites that differ from the largest group with one mechanism.

    The study's `variable_count` sets the multiplicity penalty.
    """
    if not len(deviations.aspects):
        return {}
    threshold_bits = compute_significance_threshold(variable_count)
    return _SiteClustering(deviations, threshold_bits).compare_groups()


class _SiteClustering:
    """Agglomerative clustering of deviations. A group is a list of site indices."""

    def __init__(self, deviations: SiteDeviations, threshold_bits: float) -> None:
        self._deviations, self._threshold_bits = deviations, threshold_bits
        self._precisions = 1 / deviations.variances
        self._weighted = deviations.values * self._precisions
        self._aspects = deviations.aspects
        self._penalties = np.log2(np.bincount(self._aspects)[self._aspects])

    def compare_groups(self) -> dict[str, SiteContrast]:
        if len(groups := self._merge_groups()) == 1:
            return {}
        largest = [group for group in groups if len(group) == max(map(len, groups))]
        means, _ = self._pool_groups(largest)
        distances = np.linalg.norm(means[:, None] - self._deviations.values, axis=2)
        central = int(distances.sum(axis=1).round(6).argmin())
        reference = largest[central]
        others = [group for group in groups if group is not reference]
        shifted: dict[str, SiteContrast] = {}
        for group in others:
            shifted |= self._contrast_group(group, reference)
        # With two groups of equal size, either may have shifted, so both are reported.
        if len(largest) == len(groups) == 2 and shifted:
            shifted |= self._contrast_group(reference, others[0])
        return dict(sorted(shifted.items()))

    def _merge_groups(self) -> list[list[int]]:
        """Merge the most similar pair of groups until all remaining pairs differ significantly."""
        site_count = len(self._precisions)
        groups = [[site] for site in range(site_count)]
        weighted, precisions = self._weighted.copy(), self._precisions.copy()
        while len(groups) > 1:
            means, variances = weighted / precisions, 1 / precisions
            evidence = self._compute_gains(means[:, None] - means, variances[:, None] + variances)
            gains = (evidence - self._penalties).clip(min=0).sum(axis=2)
            if len(groups) == site_count and gains.max() < self._threshold_bits / 2:
                return [list(range(site_count))]
            sizes = [len(group) for group in groups]
            partition_bits = _compute_partition_bits(site_count)[sizes][:, sizes]
            is_distinct = gains > self._threshold_bits + partition_bits
            np.fill_diagonal(is_distinct, True)
            if is_distinct.all():
                break
            costs = np.where(is_distinct, np.inf, evidence.sum(axis=2).round(6))
            first, second = divmod(int(costs.argmin()), len(groups))
            groups[first] = sorted(groups[first] + groups.pop(second))
            weighted[first] += weighted[second]
            precisions[first] += precisions[second]
            kept = np.arange(len(weighted)) != second
            weighted, precisions = weighted[kept], precisions[kept]
        return groups

    def _pool_groups(self, groups: list[list[int]]) -> tuple[Floats, Floats]:
        """Return each group's precision-weighted mean deviation, and its variance."""
        precisions = np.array([self._precisions[group].sum(axis=0) for group in groups])
        weighted = np.array([self._weighted[group].sum(axis=0) for group in groups])
        return weighted / precisions, 1 / precisions

    def _contrast_group(self, group: list[int], reference: list[int]) -> dict[str, SiteContrast]:
        (mean, reference_mean), variances = self._pool_groups([group, reference])
        gains = self._compute_gains(mean - reference_mean, variances.sum(axis=0)) - self._penalties
        totals = np.bincount(self._aspects, gains.clip(min=0)).tolist()
        # The strongest aspect justified the split. Any other must be significant by itself.
        cutoff = min(max(totals), compute_significance_threshold())
        bits = {ShiftAspect(index): total for index, total in enumerate(totals) if total >= cutoff}
        # An uninformative site joins a group at random, so each member needs |z| > 2 of its own.
        differences = self._deviations.values[group] - reference_mean
        z_squared = differences**2 / (self._deviations.variances[group] + variances[1])
        is_shifted = z_squared[:, gains > 0].max(axis=1, initial=0) > 4
        members = self._get_names(np.compress(is_shifted, group).tolist())
        return {
            site: SiteContrast(
                members, self._get_names(reference), reference_mean, difference, bits
            )
            for site, difference in zip(members, differences[is_shifted], strict=True)
        }

    def _compute_gains(self, differences: Floats, variances: Floats) -> Floats:
        """Return the log2 Bayes factor of N(0, 1 + v) to N(0, v), for differences of variance v."""
        variances = variances + self._deviations.variance_floors
        statistics = differences**2 / (variances * (1 + variances)) - np.log1p(1 / variances)
        return np.asarray(statistics / CHI_SQUARE_PER_BIT)

    def _get_names(self, group: list[int]) -> list[str]:
        return [self._deviations.sites[index] for index in group]


@lru_cache(maxsize=16)
def _compute_partition_bits(site_count: int) -> Floats:
    """Return a table whose entry [a, b] is the code length of choosing a of a + b sites."""
    sizes = range(site_count + 1)
    return np.array([[math.log2(math.comb(a + b, a)) for b in sizes] for a in sizes])
