"""The pooled counts from which the sites decide how to protect a model's sums."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from orion_core.messages.aggregation import CountBlock, SupportRequest
from orion_core.messages.design import LevelTerm, MainTerm, NumericTerm, ProductTerm, list_factors
from orion_core.messages.regression import Model

MAX_SUPPORT_MODELS = 16
# Histogram edges on either side of a numeric term's centre, in units of its scale, 6% apart.
BIN_EDGES = np.exp2(np.arange(-60, 169) / 12)
BIN_COUNT = 2 * len(BIN_EDGES) + 1


@dataclass(frozen=True)
class ModelSupport(SupportRequest):
    """The counts of each of `models`, in the order of SupportLayout.lengths."""

    models: tuple[Model, ...]

    @cached_property
    def blocks(self) -> list[CountBlock]:
        return [CountBlock(m.columns, sum(plan_support(m).lengths.values())) for m in self.models]


@dataclass(frozen=True)
class SupportLayout:
    """A model's axes: one main term for each way of reading a column, with the outcome first.

    A level axis has every level that any term lists. Each axis has indicator features: its levels
    and, if it has several, all other values; or the values below and above a numeric centre.
    """

    model: Model
    axes: tuple[MainTerm, ...]

    @cached_property
    def feature_counts(self) -> list[int]:
        return [2 if isinstance(a, NumericTerm) else a.width + (a.width > 1) for a in self.axes]

    @cached_property
    def numeric_axes(self) -> list[NumericTerm]:
        return [axis for axis in self.axes if isinstance(axis, NumericTerm)]

    @cached_property
    def products(self) -> list[ProductTerm]:
        return [term for term in self.model.terms if isinstance(term, ProductTerm)]

    @cached_property
    def lengths(self) -> dict[str, int]:
        """The length of each part of the counts. A pair table has a first feature that is 1."""
        model, size = self.model, 1 + sum(self.feature_counts)
        return {
            # The rows; the sites whose outcome varies; their clusters; and those of the sites in
            # which a time has two or three values.
            "totals": 4,
            # The rows that only one condition excludes, for each condition on a row.
            "exclusions": len(model.complete_columns) + len(model.subset) + 1,
            "subset_levels": sum(term.width for term in model.subset),
            "histograms": len(self.numeric_axes) * BIN_COUNT,
            "pairs": size * (size + 1) // 2,
            # The same table for the rows that the subset excludes.
            "excluded_pairs": size * (size + 1) // 2 * bool(model.subset),
            # For each product of two features, its rows with each of the outcome's features.
            "triples": self.feature_counts[0]
            * sum(
                self.count_features(p.left) * self.count_features(p.right) for p in self.products
            ),
        }

    def find_axis(self, term: MainTerm) -> int:
        return self._axis_indices[type(term), term.column]

    def count_features(self, term: MainTerm) -> int:
        return self.feature_counts[self.find_axis(term)]

    @cached_property
    def _axis_indices(self) -> dict[tuple[type, str], int]:
        return {(type(axis), axis.column): index for index, axis in enumerate(self.axes)}


@lru_cache(maxsize=1024)
def plan_support(model: Model) -> SupportLayout:
    axes: dict[tuple[type, str], MainTerm] = {}
    for term in (model.outcome, *list_factors(model.terms)):
        previous = axes.get(key := (type(term), term.column), term)
        if isinstance(term, NumericTerm):
            axes[key] = term.linear_term
        elif isinstance(previous, LevelTerm):
            axes[key] = LevelTerm(term.column, tuple(dict.fromkeys(previous.levels + term.levels)))
    return SupportLayout(model, tuple(axes.values()))
