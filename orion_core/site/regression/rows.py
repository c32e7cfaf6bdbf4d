"""A model's rows at one site: its design matrix, outcome, likelihood and predictions."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.messages.design import ColumnValues, NumericTerm, build_design
from orion_core.messages.limits import MAX_SAMPLE_ROWS
from orion_core.messages.regression import Intercept, Model, ModelFamily
from orion_core.site.regression import likelihoods
from orion_core.site.regression.columns import RowSelection, SiteColumns
from orion_core.site.regression.cox import CoxLikelihood
from orion_core.site.regression.ordinal import OrdinalLikelihood

# Above this, profiling biases a site's log odds ratios by under 0.1%.
_MAX_CONDITIONAL_ROWS = 1000


class ModelRows:
    """The rows that `model` uses, in table order. Attributes are shared, so do not modify them."""

    def __init__(self, model: Model, columns: SiteColumns) -> None:
        self.model, self.columns = model, columns
        self.is_selected = evaluate_conditions(model, columns).all(axis=0)  # over the table
        self.values = RowSelection(columns, self.is_selected)

    def __len__(self) -> int:
        return self.values.row_count

    @cached_property
    def ranks(self) -> Ints:
        """A numbering of the rows that does not depend on their order in the source."""
        order = self.columns.row_order
        ranks = np.empty_like(order)
        ranks[order] = np.cumsum(self.is_selected[order]) - 1
        return ranks[self.is_selected]

    @cached_property
    def design(self) -> Floats:
        """The (model.width, rows) design matrix. It has no intercept."""
        return self.build_design({})

    def read_terms(self, overrides: Mapping[str, str | float]) -> ColumnValues:
        """Return the values from which the terms and the outcome are built."""
        return RowSelection(self.columns, self.is_selected, overrides)

    def build_design(self, overrides: Mapping[str, str | float]) -> Floats:
        """Return the design with each column of `overrides` set to one label or number."""
        design = build_design(self.model.terms, self.read_terms(overrides), len(self))
        if self.model.filled:
            design[np.isnan(design)] = 0
        return design

    @cached_property
    def outcome(self) -> Floats:
        return read_outcome(self.model, self.read_terms({}))

    @cached_property
    def offset(self) -> Floats | float:
        name = self.model.person_time
        return np.log(self.values.get_numbers(name)) if name else 0.0

    @cached_property
    def clusters(self) -> Ints:
        """Each row's cluster, numbered from 0. Without a cluster column, every row is one."""
        if not self.model.cluster:
            return np.arange(len(self))
        values = self.columns.get_values(self.model.cluster)[self.is_selected]
        return np.unique_inverse(values).inverse_indices

    @cached_property
    def likelihood(self) -> likelihoods.Likelihood:
        model, outcome = self.model, self.outcome
        is_small = model.intercept is Intercept.CONDITIONAL and len(self) <= _MAX_CONDITIONAL_ROWS
        match model.family:
            case ModelFamily.LOGISTIC if is_small:
                return likelihoods.ConditionalBernoulliLikelihood(outcome)
            case ModelFamily.ORDINAL if is_small:
                return OrdinalLikelihood(outcome.astype(int), model.level_count, is_corrected=True)
            case ModelFamily.COX:
                entries = self.values.get_numbers(model.entry) if model.entry else None
                return CoxLikelihood(outcome, self.values.get_numbers(model.time), entries)
        return build_row_likelihood(model, outcome, self.offset)

    def fit_intercept(self, coefficients: Floats) -> float:
        """Return the site's intercept, or the common one. It is finite if there is a row."""
        model = self.model
        parameters = coefficients / model.outcome_scale
        if model.intercept is Intercept.COMMON:
            intercept = float(parameters[-1])
        elif isinstance(self.likelihood, likelihoods.CanonicalLikelihood):
            predictor = parameters @ self.design + self.offset
            intercept = self.likelihood.fit_intercept(predictor, np.ones(len(self)))
        else:
            intercept = self.likelihood.compute_derivatives(self.design, parameters).intercept
        return intercept * model.outcome_scale + model.outcome_centre

    def compute_predictor(self, coefficients: Floats, design: Floats | None = None) -> Floats:
        """Return the linear predictor with the intercept and no offset, by default on `design`."""
        design = self.design if design is None else design
        return coefficients[: self.model.width] @ design + self.fit_intercept(coefficients)


def read_outcome(model: Model, values: ColumnValues) -> Floats:
    """Return the numbers, the event indicators, or the indices of ordinal levels."""
    if isinstance(term := model.outcome, NumericTerm):
        return term.transform_numbers(values.get_numbers(term.column))
    indices = values.get_level_indices(term.column, term.levels)
    return indices if model.level_count else (indices >= 0).astype(np.float64)


def build_row_likelihood(
    model: Model, outcome: Floats, offset: Floats | float
) -> likelihoods.Likelihood:
    """Return a likelihood of independent rows. A linear one is in units of `outcome_scale`."""
    is_profiled = model.intercept is not Intercept.COMMON
    match model.family:
        case ModelFamily.LINEAR:
            scaled = (outcome - model.outcome_centre) / model.outcome_scale
            return likelihoods.NormalLikelihood(scaled, is_profiled)
        case ModelFamily.LOGISTIC:
            return likelihoods.BernoulliLikelihood(outcome, is_profiled)
        case ModelFamily.ORDINAL:
            return OrdinalLikelihood(outcome.astype(int), model.level_count)
    return likelihoods.PoissonLikelihood(outcome, is_profiled, offset)


def evaluate_conditions(model: Model, columns: SiteColumns) -> Bools:
    """Return which of the table's rows meet each condition of `model`, as (conditions, rows).

    There is one for each term of the subset, one for each complete column, and one for validity.
    """
    conditions = [columns.get_level_indices(t.column, t.levels) >= 0 for t in model.subset]
    conditions += (columns.find_complete_rows((name,)) for name in model.complete_columns)
    # A comparison with NaN is false, so a missing value fails only its column's condition.
    is_invalid, outcome = (
        np.full(columns.row_count, not columns.has_columns(model.measured)),
        model.outcome,
    )
    if isinstance(outcome, NumericTerm):
        if model.family is ModelFamily.POISSON:
            is_invalid |= columns.get_numbers(outcome.column) < 0
    elif model.level_count:
        is_invalid |= columns.get_level_indices(outcome.column, outcome.levels) < 0
    if model.person_time:
        is_invalid |= columns.get_numbers(model.person_time) <= 0
    if model.entry:
        is_invalid |= columns.get_numbers(model.time) <= columns.get_numbers(model.entry)
    if model.is_sampled and columns.row_count > 2 * MAX_SAMPLE_ROWS:
        draws = np.empty(columns.row_count)
        draws[columns.row_order] = np.random.default_rng(0).random(columns.row_count)
        is_invalid |= draws > MAX_SAMPLE_ROWS / columns.row_count
    return np.array([*conditions, ~is_invalid])
