"""Regression scores and independence tests on the rows that a site holds in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from orion_core.base.arrays import Bools, Floats, Indices, Ints, Record
from orion_core.base.code_lengths import compute_coefficient_cost, compute_poolable_fraction
from orion_core.messages import code_lengths
from orion_core.messages.limits import SiteLimits
from orion_core.messages.score import NO_PARENT
from orion_core.site.counts.batch import fit_tables
from orion_core.site.counts.patterns import BitmapIndex
from orion_core.site.mars.basis import MAX_FIXED_LEVELS, UNBOUNDED, MarsBasis
from orion_core.site.mars.fit import ADAPTIVE, PRODUCTS, MarsFits, fit_families
from orion_core.site.mars.stepwise import NO_FACTOR
from orion_core.site.preparation.encoding import FeatureEncoder
from orion_core.site.scoring.censored import CensoredChild
from orion_core.site.scoring.discrete import DiscreteChild
from orion_core.site.scoring.records import SCORE_DTYPE, TEST_DTYPE, build_records
from orion_core.site.tables.table import Column

# The approximate cost in bits of a coefficient and its knot in the paper's encoding. Terms are
# selected at this cost, and then encoded exactly.
PAPER_TERM_COST = 48.0
# With at most this many levels, their order gives almost no score gain.
MAX_UNORDERED_LEVELS = 3


@dataclass(frozen=True)
class EncodedSample:
    """The encoded rows of a site's sample, with their Gram matrix and bitmap index."""

    encoder: FeatureEncoder
    basis: MarsBasis
    level_indices: dict[int, Ints]  # (rows,) for each discrete variable
    index: BitmapIndex
    censored_children: dict[int, CensoredChild]
    limits: SiteLimits

    @classmethod
    def from_values(
        cls,
        encoder: FeatureEncoder,
        columns: Sequence[Column],
        values: Floats,
        row_count: int,
        limits: SiteLimits,
    ) -> Self:
        """Encode `values` (columns, rows), which are a sample of a table of `row_count` rows."""
        min_count = limits.min_cell_count
        basis = encoder.build_basis(encoder.encode_features(values, jitter=True), min_count)
        counts = np.array([max(column.observed_count, 1) for column in columns])  # divides costs
        basis.observed_fraction[: len(values)] = counts / row_count
        levels = encoder.encode_levels(values) if encoder.is_refined else {}
        index = BitmapIndex.from_levels(levels, encoder.level_counts, basis.row_count, min_count)
        max_terms = limits.compute_max_terms(basis.row_count)
        censored = {
            v: CensoredChild(basis, v, values[v], max_terms)
            for v, column in enumerate(columns)
            if column.is_censored
        }
        return cls(encoder, basis, levels, index, censored, limits)

    @cached_property
    def is_censored(self) -> Bools:
        return np.isin(np.arange(len(self.encoder.level_counts)), list(self.censored_children))

    @cached_property
    def is_discrete(self) -> Bools:
        """One flag per variable, and a final True that NO_PARENT indexes."""
        return np.append(np.array(self.encoder.level_counts) > 0, True)

    @cached_property
    def has_few_levels(self) -> Bools:
        """Like `is_discrete`, for the variables that need only a contingency table."""
        is_nominal = [len(features) > 1 for features in self.encoder.feature_indices]
        max_levels = np.where(is_nominal, MAX_FIXED_LEVELS, MAX_UNORDERED_LEVELS)
        has_few: Bools = np.append(np.array(self.encoder.level_counts) <= max_levels, True)
        return self.is_discrete & has_few

    @cached_property
    def _null_scores(self) -> dict[int, Floats]:
        """The code lengths of each discrete variable without parents."""
        children = np.array([*self.level_indices], np.int32)
        bits = fit_tables(self.index, children, np.full((len(children), 1), NO_PARENT), False)
        return dict(zip(self.level_indices, bits.T, strict=True))

    def score_regressions(self, children: Indices, parents: Indices) -> Record:
        """Score each family by a Gaussian, logistic or Cox likelihood, as suits its child."""
        scores, mask = np.zeros(len(children), SCORE_DTYPE), self._flag_continuous(children)
        model_class = ADAPTIVE if self.encoder.is_refined else PRODUCTS
        scores[mask] = self.score_least_squares(children[mask], parents[mask], model_class)
        for child, censored in self.censored_children.items():
            scores[children == child] = censored.score_families(parents[children == child])
        for child in self.level_indices.keys() & children.tolist():
            mask, (model_bits, _, poolable_bits) = children == child, self._null_scores[child]
            scores[mask] = self._build_discrete_child(child).score_families(parents[mask])
            scores["model_bits"][mask] += model_bits  # the cost of the child's level frequencies
            scores["poolable_bits"][mask] += poolable_bits
        return scores

    def test_regressions(self, children: Indices, parents: Indices) -> Record:
        """Test each family's last parent, with the models of `score_regressions`."""
        tests, mask = np.zeros(len(children), TEST_DTYPE), self._flag_continuous(children)
        tests[mask] = self.test_least_squares(children[mask], parents[mask], ADAPTIVE)
        for child in self.censored_children.keys() & children.tolist():
            mask = children == child
            tests[mask] = self.censored_children[child].test_independence(parents[mask])
        for child in self.level_indices.keys() & children.tolist():
            mask = children == child
            tests[mask] = self._build_discrete_child(child).test_independence(parents[mask])
        return tests

    def _flag_continuous(self, children: Indices) -> Bools:
        return ~np.isin(children, [*self.level_indices, *self.censored_children])

    def score_least_squares(self, children: Indices, parents: Indices, model_class: int) -> Record:
        """Fit each of a child's responses by least squares, and sum their scores."""
        if not len(children):
            return np.zeros(0, SCORE_DTYPE)
        fits, starts, weights = self._fit_responses(children, parents, model_class, False)
        is_refined = self.encoder.is_refined
        model_bits = fits.model_bits if is_refined else _compute_paper_bits(self.basis, fits)
        per_response = model_bits, fits.residual_bits, fits.fixed_bits, fits.nonlinearity_gain
        totals = (weights * np.add.reduceat(bits, starts) for bits in per_response)
        scores = build_records(SCORE_DTYPE, len(children), *totals)
        scores["poolable_bits"] *= compute_poolable_fraction(self.basis.row_count) * is_refined
        scores["nonlinearity_gain"] *= is_refined
        scores["active_mask"] = np.bitwise_or.reduceat(fits.active_mask, starts)
        scores["product_count"] = np.add.reduceat(fits.product_count, starts)
        return scores

    def test_least_squares(self, children: Indices, parents: Indices, model_class: int) -> Record:
        """Test each family's last parent on each of the child's responses, and sum the results."""
        if not len(children):
            return np.zeros(0, TEST_DTYPE)
        fits, starts, weights = self._fit_responses(children, parents, model_class, True)
        totals = weights * np.add.reduceat([fits.log_likelihood_ratio, fits.null_mean], starts, 1)
        is_additive = np.add.reduceat(fits.product_count, starts) == 0
        return build_records(TEST_DTYPE, len(children), *totals, is_additive)

    def _fit_responses(
        self, children: Indices, parents: Indices, model_class: int, is_test: bool
    ) -> tuple[MarsFits, Ints, Floats]:
        """Return one fit per response, and each family's first fit and weight."""
        counts, is_refined = self.encoder.response_counts[children], self.encoder.is_refined
        starts, family = np.cumsum(counts) - counts, np.repeat(np.arange(len(children)), counts)
        cost = compute_coefficient_cost(self.basis.row_count) if is_refined else PAPER_TERM_COST
        fits = fit_families(
            self.basis,
            (self.encoder.first_responses[children] - starts)[family] + np.arange(len(family)),
            parents[family],
            model_class,
            self.limits.compute_max_terms(self.basis.row_count),
            term_cost=cost / self.basis.observed_fraction[children[family]],
            # The same rule as for logistic fits, whose scores a large table estimates from these.
            fix_linear=(counts[family] <= MAX_FIXED_LEVELS) & is_refined,
            is_test=is_test,
            keep_terms=not is_refined,
        )
        # The indicators of a categorical child sum to one, so one of them is redundant.
        return fits, starts, np.maximum(counts - 1, 1) / counts

    def _build_discrete_child(self, child: int) -> DiscreteChild:
        basis, levels = self.basis, self.encoder.levels[child]
        cost = compute_coefficient_cost(basis.row_count) / basis.observed_fraction[child]
        responses = self.encoder.response_factors[child]
        max_terms = self.limits.compute_max_terms(basis.row_count)
        return DiscreteChild(basis, self.level_indices[child], levels, responses, cost, max_terms)


def _compute_paper_bits(basis: MarsBasis, fits: MarsFits) -> Floats:
    """Return the paper's model code length L(f) for each fit."""
    family, _ = present = np.nonzero(fits.terms["first_factor"] != NO_FACTOR)
    terms, count = fits.terms[present], len(fits.terms)
    is_product = terms["second_factor"] != NO_FACTOR
    knots = np.column_stack([basis.factors["lower"], basis.factors["upper"]])
    bound_bits = code_lengths.compute_parameter_bits(knots)
    knot_bits = np.where(np.abs(knots) < UNBOUNDED, bound_bits, 0).sum(axis=1)
    parent_counts = np.bitwise_count(fits.active_mask[family]).astype(np.int64)
    bits = (
        code_lengths.compute_term_bits(1 + is_product, parent_counts)
        + code_lengths.compute_parameter_bits(terms["coefficient"])
        + knot_bits[terms["first_factor"]]
        + knot_bits[terms["second_factor"]] * is_product
    )
    term_count_bits = code_lengths.compute_term_count_bits(np.bincount(family, minlength=count))
    return term_count_bits + np.bincount(family, bits, minlength=count)


def score_tables(index: BitmapIndex, children: Indices, parents: Indices) -> Record:
    """Score discrete families from their contingency tables. Every parent counts as active."""
    scores = build_records(SCORE_DTYPE, len(children), *fit_tables(index, children, parents, False))
    scores["active_mask"] = (1 << (parents != NO_PARENT).sum(axis=1)) - 1
    return scores
