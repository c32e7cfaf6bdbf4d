"""Scores and tests for a censored child, by Cox's partial likelihood.

That likelihood compares each event with the patients still at risk. So a variable that predicts
only the length of follow-up gains nothing.
"""

import math
from collections.abc import Sequence
from itertools import combinations, product
from typing import NamedTuple, Self

import numpy as np

from orion_core.base.arrays import Bools, Floats, Indices, Ints, Record
from orion_core.base.code_lengths import (
    BITS_PER_CHI_SQUARE,
    compute_coefficient_cost,
    compute_poolable_fraction,
)
from orion_core.messages.score import NO_PARENT, find_unique_rows, split_last_parent
from orion_core.site.counts.sparse import flag_sparse
from orion_core.site.cox_fit import RIDGE, CoxFit, limit_step
from orion_core.site.mars.basis import MAX_FIXED_LEVELS, UNBOUNDED, MarsBasis
from orion_core.site.mars.forward import MIN_GAIN_RATIO
from orion_core.site.mars.independence import MAX_TESTED_TERMS
from orion_core.site.mars.stepwise import MAX_TERMS, RANK_TOLERANCE
from orion_core.site.regression.cox import CoxLikelihood
from orion_core.site.scoring.records import SCORE_DTYPE, TEST_DTYPE, build_records
from orion_core.site.tables.censoring import split_censored

# A curve may need this many hinges before they have a net gain.
MAX_UNPROFITABLE_TERMS = 2


class _Terms(NamedTuple):
    """The candidate terms of a family."""

    values: Floats  # (terms, rows), centred
    costs: Floats  # in bits
    parent_masks: Ints  # bit j is set if the term uses parent j
    is_fixed: Bools  # whether it is a main effect that every model has

    @classmethod
    def from_parts(cls, parts: Sequence[Self], row_count: int) -> Self:
        empty = np.empty((0, row_count)), np.empty(0), np.empty(0, np.int64), np.empty(0, bool)
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))


class _Selection(NamedTuple):
    indices: list[int]  # of the terms in the model, starting with the fixed ones
    fit: CoxFit
    linear_fit: CoxFit  # with only the fixed terms


class CensoredChild:
    """A censored variable as the child of many families. `values` are as in its table."""

    def __init__(self, basis: MarsBasis, child: int, values: Floats, max_terms: int) -> None:
        self._basis, self._max_terms = basis, min(max_terms, MAX_TERMS)
        self._events, self._exposures = split_censored(values)
        self._likelihood = CoxLikelihood(self._events, self._exposures)
        self._term_cost = compute_coefficient_cost(len(values)) / basis.observed_fraction[child]
        self._factors: dict[int, Record] = {}

    def score_families(self, parents: Indices) -> Record:
        """Return one SCORE_DTYPE record per row of `parents`."""
        scores = np.zeros(len(parents), SCORE_DTYPE)
        for index, family in enumerate(parents):
            terms = self._build_terms(family)
            selected, fit, linear_fit = self._select_terms(terms)
            costs, is_fixed = terms.costs[selected], terms.is_fixed[selected]
            masks = terms.parent_masks[selected]
            is_active = ~is_fixed | (BITS_PER_CHI_SQUARE * fit.wald_statistics > costs)
            scores[index] = (
                costs.sum(),
                -fit.log_likelihood / math.log(2),
                costs[is_fixed].sum() * compute_poolable_fraction(self._basis.row_count),
                (fit.log_likelihood - linear_fit.log_likelihood) / math.log(2),
                np.bitwise_or.reduce(masks[is_active]),
                (np.bitwise_count(masks) > 1).sum(),
            )
        return scores

    def test_independence(self, parents: Indices) -> Record:
        """Return one TEST_DTYPE record for the last item of each row of `parents`."""
        conditioning_sets, tested = split_last_parent(parents)
        conditioning_sets, inverse = find_unique_rows(conditioning_sets)
        results = np.zeros((len(parents), 2))
        for k, given in enumerate(conditioning_sets):
            fit = self._select_terms(self._build_terms(given)).fit
            results[inverse == k] = [self._run_score_test(fit, v) for v in tested[inverse == k]]
        return build_records(TEST_DTYPE, len(parents), *BITS_PER_CHI_SQUARE * results.T)

    def _run_score_test(self, null: CoxFit, tested: int) -> tuple[float, int]:
        """Return Rao's χ² and its dof. As for a discrete child, ⅓ of the variance is empirical."""
        spline = self._evaluate_factors(self._get_factors(tested)[:MAX_TESTED_TERMS])
        scores = null.compute_efficient_scores(spline)
        variances, axes = np.linalg.eigh((2 * scores.covariance + scores.empirical_covariance) / 3)
        is_free = variances > 100 * RANK_TOLERANCE * (1 + np.trace(scores.joint.information))
        return ((scores.totals @ axes[:, is_free]) ** 2 / variances[is_free]).sum(), is_free.sum()

    def _select_terms(self, terms: _Terms) -> _Selection:
        """Add terms to the fixed ones greedily, and return the model with the shortest code."""
        indices = np.flatnonzero(terms.is_fixed)[: self._max_terms].tolist()
        fit = CoxFit.from_design(self._likelihood, terms.values[indices])
        best = _Selection(indices, fit, fit)
        while len(indices) < min(self._max_terms, len(best.indices) + MAX_UNPROFITABLE_TERMS):
            gains, steps = self._estimate_additions(fit, terms.values)
            if not (is_promising := gains > MIN_GAIN_RATIO * terms.costs).any():
                break
            added = int(np.where(is_promising, gains - terms.costs, -np.inf).argmax())
            indices = [*indices, added]
            design = terms.values[indices]
            start = np.append(fit.coefficients, 0) + limit_step(steps[:, added], design)
            fit = CoxFit.from_design(self._likelihood, design, start)
            gain = (fit.log_likelihood - best.fit.log_likelihood) / math.log(2)
            if gain > terms.costs[indices[len(best.indices) :]].sum():
                best = best._replace(indices=indices, fit=fit)
        return best

    def _estimate_additions(self, fit: CoxFit, candidates: Floats) -> tuple[Floats, Floats]:
        """Return each candidate's gain in bits, and its Newton step as (terms + 1, candidates).

        Both hold the baseline hazard's shape fixed, which makes them a weighted least squares.
        """
        expected = fit.derivatives.weights
        design = np.vstack([np.ones(len(expected)), fit.design])
        weighted, residuals = design * expected, self._events - expected
        cross = weighted @ candidates.T
        slopes = np.linalg.solve(weighted @ design.T + RIDGE * np.eye(len(design)), cross)
        scores = candidates @ residuals - (design @ residuals) @ slopes
        variances = np.square(candidates) @ expected - (cross * slopes).sum(axis=0)
        coefficients = scores / (variances + RIDGE)
        steps = np.vstack([-slopes[1:] * coefficients, coefficients])
        return BITS_PER_CHI_SQUARE * scores * coefficients, steps

    def _build_terms(self, parents: Indices) -> _Terms:
        """Return each parent's linear terms and hinges, and the products of pairs of parents."""
        basis, parts, is_above = self._basis, [], []
        for position, parent in enumerate(parents[parents != NO_PARENT].tolist()):
            if not len(factors := self._get_factors(parent)):
                continue
            is_linear = factors["lower"] == -UNBOUNDED
            is_fixed = is_linear & (is_linear.sum() < MAX_FIXED_LEVELS)
            costs = self._term_cost + factors["cost"] * ~is_fixed
            costs /= basis.observed_fraction[parent]
            masks = np.full(len(factors), 1 << position)
            parts.append(_Terms(self._evaluate_factors(factors), costs, masks, is_fixed))
            is_above.append(self._split_rows(factors[:1])[0])
        # A product also identifies its pair, and each of its two linear factors costs a bit.
        pair_cost = math.log2(max(math.comb(len(parts), 2), 1)) + 2
        for first, second in combinations(range(len(is_above)), 2):
            sides = ((is_above[k], ~is_above[k]) for k in (first, second))
            cells = np.array([left & right for left, right in product(*sides)])
            if not self._flag_sparse_cells(cells).any():
                left, right = parts[first], parts[second]
                values = left.values[:1] * right.values[:1]
                costs = np.maximum(left.costs[:1], right.costs[:1]) + pair_cost
                masks = left.parent_masks[:1] | right.parent_masks[:1]
                parts.append(_Terms(values - values.mean(), costs, masks, np.zeros(1, bool)))
        return _Terms.from_parts(parts, len(self._events))

    def _get_factors(self, variable: int) -> Record:
        """Return the variable's linear factors and upper hinges that rest on no sparse cell.

        A category has none for its reference level, which its sparse levels thereby join.
        """
        if variable not in self._factors:
            basis = self._basis
            factors = basis.factors[basis.offsets[variable] : basis.offsets[variable + 1]]
            is_category = factors["feature"][0] != factors["feature"][-1]
            is_varying = factors["squared_norm"] > RANK_TOLERANCE
            factors = factors[is_varying & (factors["upper"] == UNBOUNDED)]
            is_above = self._split_rows(factors)
            is_sparse = self._flag_sparse_cells(is_above) | self._flag_sparse_cells(~is_above)
            self._factors[variable] = factors[~is_sparse][int(is_category) :]
        return self._factors[variable]

    def _evaluate_factors(self, factors: Record) -> Floats:
        hinges = np.maximum(self._basis.features[factors["feature"]], factors["lower"][:, None])
        return np.asarray(hinges - factors["mean"][:, None])

    def _split_rows(self, factors: Record) -> Bools:
        """Return the rows above each factor's split, or above its mean if it has none."""
        splits = np.where(factors["split"] > -UNBOUNDED, factors["split"], factors["mean"])
        return np.asarray(self._basis.features[factors["feature"]] > splits[:, None])

    def _flag_sparse_cells(self, cells: Bools) -> Bools:
        """Return which `cells` (cells, rows) have too few rows, or too few events.

        The expected number of events reflects the rows' time at risk.
        """
        if not (min_count := self._basis.min_count):
            return np.zeros(len(cells), bool)
        is_sparse = flag_sparse(cells @ self._events, cells @ self._exposures, min_count)
        return np.asarray(is_sparse | (cells.sum(axis=1) < min_count))
