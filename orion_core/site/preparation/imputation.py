"""Nearest-neighbour hot-deck imputation, run once per site.

Mean imputation would attenuate a mediator and leave a false edge around it. Dropping incomplete
rows per family would make scores incomparable, and would turn a parent set into a patient filter.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
lazy from scipy.spatial import KDTree

from orion_core.base.arrays import Bools, Floats, Ints, Record
from orion_core.base.code_lengths import compute_coefficient_cost
from orion_core.messages.limits import MAX_PARENTS, SiteLimits
from orion_core.messages.score import pack_parents
from orion_core.site.mars.fit import ADAPTIVE, PRODUCTS, evaluate_terms, fit_families
from orion_core.site.preparation.encoding import FeatureEncoder
from orion_core.site.preparation.shuffle import draw_uniform
from orion_core.site.tables.table import Table

NEIGHBOUR_COUNT = 5
MIN_DONORS = 4 * NEIGHBOUR_COUNT
# The first sweep sees the other columns imputed at random, which attenuates their effects.
SWEEP_COUNT = 2
# Neighbours in many dimensions are distant, so the distance gives most weight to the fitted value.
PREDICTION_WEIGHT = 4.0
# Added to each term's cost in bits, since imputation would turn a spurious predictor into an edge.
SELECTION_PENALTY = 5.0


@dataclass(frozen=True)
class _ImputationModel:
    """The MARS fit of columns[0] on the other `columns`."""

    columns: list[int]
    encoder: FeatureEncoder
    factors: Record
    terms: Record
    active_indices: list[int]  # into `columns`

    def embed_rows(self, values: Floats, row_indices: Ints) -> Floats:
        """Return the rows' fitted values and active predictors, with shape (rows, dimensions)."""
        features = np.empty((len(self.encoder.dictionary.linear_factors), len(row_indices)))
        for j in self.active_indices:
            column = values[self.columns[j]].take(row_indices)
            features[self.encoder.feature_indices[j]] = self.encoder.encode_variable(j, column)
        fitted = [PREDICTION_WEIGHT * evaluate_terms(self.factors, t, features) for t in self.terms]
        predictors = [features[self.encoder.feature_indices[j]] for j in self.active_indices]
        # Rounded, so that a change of units cannot reorder equidistant rows.
        return np.vstack([*fitted, *predictors]).T.round(9)


class _DonorIndex:
    """A nearest-neighbour index over the rows in which one column is observed."""

    def __init__(self, points: Floats, values: Floats) -> None:
        # Equal points form one group, or a level would always yield the same five donors.
        order = np.lexsort(points.T[::-1])
        points = points[order]
        self._starts = np.flatnonzero(np.append(True, (points[1:] != points[:-1]).any(axis=1)))
        self._tree = KDTree(points[self._starts], balanced_tree=False, compact_nodes=False)
        self._sizes = np.diff(self._starts, append=len(points))
        self._values: Floats = values[order]

    def draw_values(self, points: Floats, draws: Floats) -> Floats:
        """Return a nearby donor's value for each of `points`, selected by the uniform `draws`."""
        ranks = np.arange(1, min(NEIGHBOUR_COUNT, len(self._sizes)) + 1)
        groups, rows = self._tree.query(points, k=ranks)[1], np.arange(len(points))
        cumulative = np.cumsum(self._sizes[groups], axis=1)
        pool_sizes = cumulative[rows, np.argmax(cumulative >= NEIGHBOUR_COUNT, axis=1)]
        selected = (draws * pool_sizes).astype(np.int64)
        rank = np.argmax(cumulative > selected[:, None], axis=1)
        donors: Ints = self._starts[groups[rows, rank]] + cumulative[rows, rank] - 1 - selected
        return self._values.take(donors)


class HotDeckImputer:
    """Fitted to a site's sample `values`, which it imputes in place. It can impute other rows."""

    def __init__(self, table: Table, values: Floats, min_count: int = 0) -> None:
        self._names, self._min_count = [column.name for column in table.columns], min_count
        self._completeness = np.array([c.observed_count / table.row_count for c in table.columns])
        observed, ranks = ~np.isnan(values), np.arange(values.shape[1])
        self._pools = {
            c: values[c, observed[c]] if observed[c].any() else np.zeros(1)
            for c in np.flatnonzero(self._completeness < 1).tolist()
        }
        self._steps: list[tuple[_ImputationModel, _DonorIndex]] = []
        self.impute_rows(values, observed, ranks)
        if not self._pools or len(values) == 1:
            return

        observed_values = [self._pools.get(c, column) for c, column in enumerate(values)]
        encoder = FeatureEncoder(table.columns, observed_values)
        families = self._screen_predictors(encoder, values)
        encoders = {c: encoder.select_family(family) for c, family in families.items()}
        for _ in range(SWEEP_COUNT):
            for c in sorted(self._pools, key=lambda c: -self._completeness[c]):
                donors = values[families[c]].take(np.flatnonzero(observed[c]), axis=1)
                if model := self._fit_model(families[c], encoders[c], donors):
                    points, missing = model.embed_rows(values, ranks), ~observed[c]
                    self._steps.append((model, index := _DonorIndex(points[~missing], donors[0])))
                    draws = draw_uniform(ranks[missing], self._names[c])
                    values[c, missing] = index.draw_values(points[missing], draws)

    def impute_rows(self, values: Floats, observed: Bools, ranks: Ints) -> None:
        """Impute `values` (columns, rows) in place. The rows' `ranks` seed the random draws."""
        for c, pool in self._pools.items():
            draws = draw_uniform(ranks[~observed[c]], self._names[c])
            values[c, ~observed[c]] = pool[(draws * len(pool)).astype(np.int64)]
        for model, index in self._steps:
            c = model.columns[0]
            if len(missing := np.flatnonzero(~observed[c])):
                draws = draw_uniform(ranks[missing], self._names[c])
                values[c, missing] = index.draw_values(model.embed_rows(values, missing), draws)

    def _screen_predictors(self, encoder: FeatureEncoder, values: Floats) -> dict[int, list[int]]:
        """Map each incomplete column to itself followed by its most correlated columns."""
        relevance = np.ones((len(values), len(values)))
        if len(values) > MAX_PARENTS + 1:
            relevance = encoder.compute_correlations(values) * self._completeness
        np.fill_diagonal(relevance, -1)
        count = min(MAX_PARENTS, len(values) - 1)
        nearest = np.argsort(-relevance.round(9), axis=1, kind="stable")[:, :count]
        return {c: [c, *sorted(nearest[c].tolist())] for c in self._pools}

    def _fit_model(
        self, columns: list[int], encoder: FeatureEncoder, donors: Floats
    ) -> _ImputationModel | None:
        """Return None if there are too few `donors`, or if no predictor is active."""
        if donors.shape[1] < MIN_DONORS:
            return None
        basis = encoder.build_basis(encoder.encode_features(donors, jitter=True), self._min_count)
        basis.observed_fraction[: len(columns)] = self._completeness[columns]
        responses = encoder.response_factors[0]
        parents = pack_parents([tuple(range(1, len(columns)))] * len(responses))
        max_terms = SiteLimits().compute_max_terms(basis.row_count)
        cost = compute_coefficient_cost(basis.row_count) + SELECTION_PENALTY
        fit = partial(fit_families, basis, responses, parents, max_terms=max_terms, term_cost=cost)
        fits = fit(PRODUCTS, keep_terms=True)
        active_mask = int(np.bitwise_or.reduce(fits.active_mask))
        if 0 not in encoder.levels:
            # A non-monotonic effect of this column predicts its variance, not its mean.
            active_mask |= int(fit(ADAPTIVE).active_mask[0])
        active = [j for j in range(1, len(columns)) if active_mask >> (j - 1) & 1]
        model = _ImputationModel(columns, encoder, basis.factors, fits.terms, active)
        return model if active else None
