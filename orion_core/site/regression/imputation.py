"""One draw of a site's missing values, by chained equations with pooled conditional models."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.base.labels import find_level_index
from orion_core.base.names import fold_name
from orion_core.messages.design import Term, build_design, list_factors
from orion_core.messages.regression import FittedModel, Imputation, ModelFamily
from orion_core.site.regression.columns import SiteColumns
from orion_core.site.regression.likelihoods import BernoulliLikelihood, compute_expit
from orion_core.site.regression.rows import ModelRows

# A row that misses several values needs a second sweep, in which each depends on all the others.
_SWEEP_COUNT = 2
# Each value has this many donors, which are similar to it only if the site has many more.
_DONOR_COUNT, _MIN_DONOR_POOL = 10, 50


class _Draw(NamedTuple):
    """The imputed values of one column: numbers, or indices into `levels` if there are any."""

    is_missing: Bools
    values: Floats
    levels: tuple[str, ...]


class ImputedColumns(SiteColumns):
    """The columns of `recorded`, with the missing values in `draws` replaced."""

    def __init__(self, recorded: SiteColumns, draws: Mapping[str, _Draw]) -> None:
        super().__init__(recorded.table)
        self._recorded, self._draws = recorded, draws

    @cached_property
    def row_order(self) -> Ints:
        return self._recorded.row_order

    def restore_column(self, column: str) -> ImputedColumns:
        """Return these columns with `column` as recorded, as a model of that column needs."""
        draws = {name: draw for name, draw in self._draws.items() if name != fold_name(column)}
        return ImputedColumns(self._recorded, draws)

    def _read_values(self, column: str) -> Floats:
        return self._recorded.get_values(column)

    def get_numbers(self, column: str) -> Floats:
        numbers, draw = self._recorded.get_numbers(column), self._draws.get(fold_name(column))
        return numbers if draw is None or draw.levels else _fill_missing(numbers, draw, draw.values)

    def _match_levels(self, column: str, levels: tuple[str, ...]) -> Floats:
        indices = self._recorded.get_level_indices(column, levels)
        if (draw := self._draws.get(fold_name(column))) is None or not draw.levels:
            return indices
        matches = (find_level_index(label, levels) for label in draw.levels)
        mapping = np.array([-1.0 if index is None else index for index in matches])
        return _fill_missing(indices, draw, mapping[draw.values.astype(int)])


def _fill_missing(recorded: Floats, draw: _Draw, values: Floats) -> Floats:
    filled = recorded.copy()
    filled[draw.is_missing] = values
    return filled


def impute_columns(recorded: SiteColumns, imputation: Imputation) -> ImputedColumns:
    """Draw the missing values. They depend on the table's values, but not on its row order.

    A category with k levels has k − 1 consecutive conditionals. Each chooses one level among
    those that remain, which its last `subset` term lists.
    """
    chains = {
        column: list(conditionals)
        for column, conditionals in groupby(
            imputation.conditionals, lambda c: c.model.outcome.column
        )
        if recorded.has_columns((column,)) and not recorded.find_complete_rows((column,)).all()
    }
    draws: dict[str, _Draw] = {}
    if not chains:
        return ImputedColumns(recorded, draws)
    ranks, seed = _rank_rows(recorded, imputation)
    rng = np.random.default_rng([imputation.index, seed])
    sampler = _Sampler(recorded, frozenset(chains), rng, ranks)
    for _ in range(_SWEEP_COUNT if len(chains) > 1 else 1):
        for column, conditionals in chains.items():
            columns = ImputedColumns(recorded, dict(draws)).restore_column(column)
            draws[fold_name(column)] = sampler.draw_column(columns, conditionals)
    return ImputedColumns(recorded, draws)


def _rank_rows(recorded: SiteColumns, imputation: Imputation) -> tuple[Ints, int]:
    """Return each row's rank by its values in a conditional's columns, and a seed from those."""
    model = imputation.conditionals[0].model
    names = {*model.complete_columns, *model.filled}
    values = np.nan_to_num([recorded.get_values(name) for name in sorted(names)], nan=np.pi)
    # Rows with different values almost surely have different sums.
    weights = np.random.default_rng(0).random((len(values), 1))
    keys = np.sum(weights * np.arcsinh(values), axis=0)
    order = np.argsort(keys, kind="stable")
    digest = hashlib.blake2b(keys[order].astype(np.float32).tobytes(), digest_size=8).digest()
    return np.argsort(order), int.from_bytes(digest)


class _Sampler:
    """Draws the `incomplete` columns. It builds the design of the other columns only once."""

    def __init__(
        self,
        recorded: SiteColumns,
        incomplete: frozenset[str],
        rng: np.random.Generator,
        ranks: Ints,
    ) -> None:
        self._recorded, self._rng, self._ranks = recorded, rng, ranks
        self._is_fixed = cache(lambda t: incomplete.isdisjoint(f.column for f in list_factors([t])))
        self._build_fixed_design = cache(partial(_build_filled_design, recorded))
        self._split_predictor = cache(self._compute_fixed_predictor)

    def draw_column(self, columns: ImputedColumns, conditionals: Sequence[FittedModel]) -> _Draw:
        first = conditionals[0]
        is_missing = ~columns.find_complete_rows((first.model.outcome.column,))
        if first.model.family is ModelFamily.LINEAR:
            return _Draw(is_missing, self._draw_numbers(columns, first, is_missing), ())
        is_chosen = [self._draw_indicators(columns, c, is_missing) for c in conditionals]
        indices = np.argmax([*is_chosen, np.ones(is_missing.sum(), bool)], axis=0)
        return _Draw(is_missing, indices.astype(float), first.model.subset[-1].levels)

    def _draw_numbers(
        self, columns: ImputedColumns, conditional: FittedModel, is_missing: Bools
    ) -> Floats:
        """Add to each prediction the residual of a similar row (Schenker and Taylor, 1996).

        That keeps a variable's skew and bounds. Resampling the donors first reflects their sampling
        error. With few donors, the residuals and the site's intercept are drawn as normal.
        """
        predictor, observed = self._predict_rows(columns, conditional)
        fitted, predicted, rng = predictor[observed.is_selected], predictor[is_missing], self._rng
        residuals, ranks, row_count = (
            observed.outcome - fitted,
            self._ranks[is_missing],
            len(predictor),
        )
        if len(observed) < _MIN_DONOR_POOL:
            intercept = residuals.mean() if len(observed) else conditional.model.outcome_centre
            error = rng.standard_normal() / np.sqrt(max(len(observed), 1))
            noise = conditional.residual_std * (error + rng.standard_normal(row_count)[ranks])
            return np.asarray(predicted + intercept + noise)
        order = np.lexsort([self._ranks[observed.is_selected], fitted.round(9)])
        donors = order[np.sort(rng.integers(len(order), size=len(order)))]
        starts = fitted[donors].searchsorted(predicted) - _DONOR_COUNT // 2
        offsets = rng.integers(_DONOR_COUNT, size=row_count)[ranks]
        draws = predicted + residuals[donors[starts.clip(0, len(donors) - _DONOR_COUNT) + offsets]]
        # Outside the observed range, a spline would be fitted to imputed values alone.
        return np.asarray(draws.clip(observed.outcome.min(), observed.outcome.max()))

    def _draw_indicators(
        self, columns: ImputedColumns, conditional: FittedModel, is_missing: Bools
    ) -> Bools:
        predictor, observed = self._predict_rows(columns, conditional)
        fitted = predictor[observed.is_selected]
        likelihood, weights = BernoulliLikelihood(observed.outcome), np.ones(len(observed))
        intercept = likelihood.fit_intercept(fitted, weights) if len(observed) else 0.0
        means = compute_expit(fitted + intercept)
        intercept += self._rng.standard_normal() / float(np.sqrt(1 + means @ (1 - means)))
        draws = self._rng.random(len(predictor))[self._ranks[is_missing]]
        return draws < compute_expit(predictor[is_missing] + intercept)

    def _predict_rows(
        self, columns: ImputedColumns, conditional: FittedModel
    ) -> tuple[Floats, ModelRows]:
        """Return every row's linear predictor without an intercept, and the rows of the fit."""
        fixed, terms, coefficients, observed = self._split_predictor(conditional)
        return fixed + coefficients @ _build_filled_design(columns, terms), observed

    def _compute_fixed_predictor(
        self, conditional: FittedModel
    ) -> tuple[Floats, tuple[Term, ...], Floats, ModelRows]:
        """Return the complete terms' predictor, the others with coefficients, and the rows."""
        terms, coefficients = conditional.model.terms, np.array(conditional.coefficients)
        is_fixed = list(map(self._is_fixed, terms))
        mask = np.repeat(is_fixed, [term.width for term in terms])
        fixed = coefficients[mask] @ self._build_fixed_design(tuple(compress(terms, is_fixed)))
        others = tuple(compress(terms, np.logical_not(is_fixed)))
        observed = ModelRows(replace(conditional.model, terms=(), measured=()), self._recorded)
        return fixed, others, coefficients[~mask], observed


def _build_filled_design(columns: SiteColumns, terms: Sequence[Term]) -> Floats:
    design = build_design(terms, columns, columns.row_count)
    design[np.isnan(design)] = 0
    return design
