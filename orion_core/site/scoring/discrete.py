"""Scores and tests for a discrete child. MARS selects the terms of a logistic model."""

import math
from dataclasses import dataclass

import numpy as np

from orion_core.base.arrays import Floats, Indices, Ints, Record
from orion_core.base.code_lengths import BITS_PER_CHI_SQUARE, compute_poolable_fraction
from orion_core.messages.score import find_unique_rows, split_last_parent
from orion_core.site.mars.basis import MAX_FIXED_LEVELS, MarsBasis
from orion_core.site.mars.fit import PRODUCTS, MarsFits, fit_families
from orion_core.site.mars.independence import MAX_TESTED_TERMS
from orion_core.site.mars.stepwise import MAX_TERMS, NO_FACTOR, RANK_TOLERANCE
from orion_core.site.preparation.ties import DiscreteLevels
from orion_core.site.scoring.logistic import LogisticFitter
from orion_core.site.scoring.records import SCORE_DTYPE, TEST_DTYPE, build_records

MAX_SPLINE_CELLS = 1 << 18  # tested terms × rows in memory at once


@dataclass(frozen=True)
class DiscreteChild:
    """A discrete variable as the child of many families."""

    basis: MarsBasis
    level_indices: Ints  # (rows,)
    levels: DiscreteLevels
    responses: Ints  # the linear factor of each row of `levels.scores`
    term_cost: float
    max_terms: int

    @property
    def _is_nominal(self) -> bool:
        return len(self.responses) > 2 and self.levels.hurdle_level is None

    def score_families(self, parents: Indices) -> Record:
        """Return one SCORE_DTYPE record per row of `parents`."""
        fits, terms, fixed_counts = self._select_terms(parents)
        basis, levels, count = self.basis, self.levels, len(parents)
        if levels.hurdle_level is None:
            fitter = LogisticFitter(basis, self.level_indices, levels.scores)
            model_bits, residual_bits, active_mask = fitter.fit_families(terms, fixed_counts)
        else:  # first whether a row is at the point mass, and then the level of the other rows
            is_off = self.level_indices != levels.hurdle_level
            fitter = LogisticFitter(basis, is_off.astype(np.int64), np.eye(2)[1:])
            hurdle = fitter.fit_families(terms[:, -1:], fixed_counts[:, -1:])
            subset = basis._replace(features=basis.features.compress(is_off, axis=1))
            fitter = LogisticFitter(subset, self.level_indices[is_off], levels.scores[:-1])
            amount = fitter.fit_families(terms[:, :-1], fixed_counts[:, :-1])
            model_bits, residual_bits = np.add(hurdle[:2], amount[:2])
            active_mask = hurdle.active_mask | amount.active_mask
        if self._is_nominal:  # the Wald statistic misses a parent that rules out a level
            active_mask |= np.bitwise_or.reduce(fits.active_mask.reshape(count, -1), axis=1)
        is_fixed = np.arange(terms.shape[2]) < fixed_counts[..., None]
        is_fixed &= terms["first_factor"] != NO_FACTOR
        poolable_bits = np.minimum((terms["cost"] * is_fixed).sum(axis=(1, 2)), model_bits)
        poolable_bits *= compute_poolable_fraction(basis.row_count)
        gain = fits.nonlinearity_gain.reshape(count, -1).max(axis=1)
        product_count = fits.product_count.reshape(count, -1).sum(axis=1)
        code_lengths = model_bits, residual_bits, poolable_bits
        return build_records(SCORE_DTYPE, count, *code_lengths, gain, active_mask, product_count)

    def test_independence(self, parents: Indices) -> Record:
        """Return one TEST_DTYPE record for the last item of each row of `parents`."""
        conditioning_sets, tested = split_last_parent(parents)
        conditioning_sets, inverse = find_unique_rows(conditioning_sets)
        _, terms, fixed_counts = self._select_terms(conditioning_sets)
        scores = self.levels.scores if self._is_nominal else self.levels.scores[:1]
        results = np.zeros((2, len(parents)))
        for k in range(len(conditioning_sets)):
            fitter = LogisticFitter(self.basis, self.level_indices, self.levels.scores)
            fitter.fit_families(terms[k : k + 1], fixed_counts[k : k + 1])
            results[:, inverse == k] = self._run_score_tests(fitter, scores, tested[inverse == k])
        # The indicators of a categorical child sum to one, so one of them is redundant.
        results *= BITS_PER_CHI_SQUARE * max(len(scores) - 1, 1) / len(scores)
        return build_records(TEST_DTYPE, len(parents), *results)

    def _run_score_tests(self, null: LogisticFitter, scores: Floats, tested: Indices) -> Floats:
        """Return Rao's χ² = UᵀV⁻¹U, summed over `scores`, and its dof, with shape (2, tested).

        A row's variance is ⅔ of the model's plus ⅓ of its squared residual. That matches a Poisson
        deviance to third order, so a single unexpected event is weak evidence.
        """
        basis, probabilities, design = self.basis, null.probabilities, null.design_matrix
        means, row_count = scores @ probabilities, design.shape[1]
        residuals = scores[:, self.level_indices] - means
        weights = (2 * (scores**2 @ probabilities - means**2) + residuals**2) / 3
        weighted = design * weights[:, None]
        inverses = np.linalg.inv(weighted @ design.T + RANK_TOLERANCE * np.eye(len(design)))
        # This is equivalent to regressing the design matrix out of each tested spline.
        residuals -= (residuals[:, None] @ design.T @ inverses @ weighted)[:, 0]

        statistic, dof = results = np.zeros((2, len(tested)))
        widths = np.minimum(np.diff(basis.offsets), MAX_TESTED_TERMS)[tested]
        for width in set(widths.tolist()):
            group = np.flatnonzero(widths == width)
            size = max(1, MAX_SPLINE_CELLS // (width * row_count))
            for chunk in np.split(group, range(size, len(group), size)):
                indices = basis.offsets[tested[chunk], None] + np.arange(width)
                factors = basis.factors[indices]
                all_splines = basis.features[factors["feature"]].astype(float)
                np.maximum(all_splines, factors["lower"][..., None], out=all_splines)
                np.minimum(all_splines, factors["upper"][..., None], out=all_splines)
                for k, inverse in enumerate(inverses):
                    splines = self._zero_sparse_terms(all_splines, k, indices)
                    cross = splines.reshape(-1, row_count) @ weighted[k].T
                    cross = cross.reshape(len(chunk), width, -1)
                    gram = (splines * weights[k]) @ splines.mT
                    variances, axes = np.linalg.eigh(gram - cross @ inverse @ cross.mT)
                    tolerance = 100 * RANK_TOLERANCE * (1 + np.trace(gram, axis1=1, axis2=2))
                    is_free = variances > tolerance[:, None]
                    rotated = ((splines @ residuals[k])[:, None] @ axes)[:, 0]
                    dof[chunk] += is_free.sum(axis=1)
                    statistic[chunk] += (rotated**2 / np.where(is_free, variances, np.inf)).sum(1)
        return results

    def _zero_sparse_terms(self, splines: Floats, response: int, factor_indices: Indices) -> Floats:
        if not self.basis.min_count:
            return splines
        feature = self.basis.factors["feature"][self.responses[response]]
        return np.where(self.basis.is_sparse[feature, factor_indices, None], 0, splines)

    def _select_terms(self, parents: Indices) -> tuple[MarsFits, Record, Ints]:
        """Return least-squares fits, their terms (families, responses, terms) and fixed counts."""
        count, shape = len(self.responses), (len(parents), len(self.responses), -1)
        # Ordinal levels get linear terms for their mean and hurdle, but not for their variance.
        fix_linear = np.full(count, self._is_nominal and count <= MAX_FIXED_LEVELS)
        if not self._is_nominal:
            fix_linear[[0, 0 if self.levels.hurdle_level is None else -1]] = True
        fits = fit_families(
            self.basis,
            np.tile(self.responses, len(parents)),
            parents.repeat(count, axis=0),
            PRODUCTS,
            max(1, min(self.max_terms, MAX_TERMS) // count),
            term_cost=self.term_cost,
            fix_linear=np.tile(fix_linear, len(parents)),
            keep_terms=True,
        )
        terms, fixed_counts = fits.terms.reshape(shape), fits.fixed_count.reshape(-1, count)
        terms["coefficient"] *= self._compute_discriminant_scales(fits).reshape(shape)
        if self._is_nominal:  # the most frequent level is the reference, and needs no linear terms
            is_fixed = np.arange(terms.shape[2]) < fixed_counts[:, :1]
            # Under disclosure control, the levels may have different terms.
            is_shared = terms["first_factor"][:, 1:] == terms["first_factor"][:, :1]
            reference = (terms["coefficient"][:, 0] * is_fixed)[:, None]
            terms["coefficient"][:, 1:] -= reference * is_shared
            terms["first_factor"][:, 0][is_fixed] = NO_FACTOR
        return fits, terms, fixed_counts

    def _compute_discriminant_scales(self, fits: MarsFits) -> Floats:
        """Return the multipliers from least-squares coefficients to Fisher's discriminant."""
        variance = np.exp2(2 * fits.residual_bits / self.basis.row_count) / (2 * np.pi * math.e)
        factors = self.basis.factors[np.resize(self.responses, len(variance))]
        variance = np.maximum(variance, 0.2 * factors["squared_norm"] / self.basis.row_count + 1e-9)
        if self._is_nominal:
            return np.asarray((1 - factors["mean"]) / variance)
        # Ordinal levels are initialised from the first response alone.
        return np.asarray((np.arange(len(variance)) % len(self.responses) == 0) / variance)
