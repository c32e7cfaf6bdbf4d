"""The regression terms of an effect's variables, and the cohort that they define."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from orion_core.analysis.codebook.variables import Variable
from orion_core.analysis.study import Study
from orion_core.analysis.tasks.effect.estimand import EffectRoles, OutcomeKind
from orion_core.base.labels import format_number_label
from orion_core.messages.cohort import Cohort
from orion_core.messages.describe import QUANTILE_PROBABILITIES, ColumnKind
from orion_core.messages.design import LevelTerm, MainTerm, NumericTerm, ProductTerm, Term
from orion_core.messages.regression import Intercept, Model, ModelFamily

_FAMILIES = {
    OutcomeKind.CONTINUOUS: ModelFamily.LINEAR,
    OutcomeKind.BINARY: ModelFamily.LOGISTIC,
    OutcomeKind.ORDINAL: ModelFamily.ORDINAL,
    OutcomeKind.COUNT: ModelFamily.POISSON,
    OutcomeKind.TIME_TO_EVENT: ModelFamily.COX,
}
# Harrell (2015, table 2.3).
_KNOT_PROBABILITIES = {
    0: (),
    3: (0.1, 0.5, 0.9),
    4: (0.05, 0.35, 0.65, 0.95),
    5: (0.05, 0.275, 0.5, 0.725, 0.95),
}
MAX_KNOT_COUNT = max(_KNOT_PROBABILITIES)
# Closer knots, in standard deviations, would give nearly collinear columns.
_MIN_KNOT_SPACING = 0.1
# An intercept per site inflates a log odds ratio by about 1 / (rows per site).
_MIN_ROWS_PER_PROFILED_INTERCEPT = 50

# It leaves room for the treatment's and the outcome's terms below the sites' MAX_PARAMETERS.
MAX_COVARIATE_COLUMNS = 280

# Imputation models are linear, so a spline of mostly imputed values would only add variance.
_MAX_IMPUTED_SPLINE_FRACTION = 0.5


class _Flexibility(NamedTuple):
    """The knots of covariates with and without evident curvature, and the data that they need."""

    curved_knots: int
    other_knots: int
    min_size_per_column: float


# Curvature too weak to detect can still confound, so it is modelled where that costs little.
_FLEXIBILITIES = (
    _Flexibility(5, 3, 20),
    _Flexibility(5, 0, 10),
    _Flexibility(4, 0, 5),
    _Flexibility(3, 0, 3),
)
# The treatment interacts with each covariate in the doubly robust estimator's outcome model if
# there are this many events, or rows, per column.
MIN_SIZE_PER_INTERACTION = 20


def build_main_term(variable: Variable, knot_count: int = 0) -> MainTerm:
    """Return indicators of all levels but the first, or a spline with up to `knot_count` knots."""
    if variable.kind is not ColumnKind.NUMERIC:
        return LevelTerm(variable.name, variable.levels[1:])
    return build_numeric_term(variable, knot_count)


def build_table_term(variable: Variable) -> MainTerm:
    """Return the variable's term in Table 1, which lists every level."""
    if variable.kind is ColumnKind.NUMERIC:
        return build_numeric_term(variable)
    return LevelTerm(variable.name, variable.levels)


def build_numeric_term(variable: Variable, knot_count: int = 0) -> NumericTerm:
    knots: list[float] = []
    if knot_count and variable.quantiles:
        # Knots belong above a point mass at the lowest value, and on whole numbers of a count.
        quantiles = np.array(variable.quantiles)
        start = np.array([0, *QUANTILE_PROBABILITIES[1:]])[quantiles == quantiles[0]].max()
        probabilities = start + (1 - start) * np.array(_KNOT_PROBABILITIES[knot_count])
        candidates = variable.compute_quantiles(probabilities)
        for knot in (candidates if np.any(quantiles % 1) else candidates.round()).tolist():
            if not knots or knot - knots[-1] > _MIN_KNOT_SPACING * variable.spread:
                knots.append(knot)
    spline_knots = tuple(knots) if len(knots) >= 3 else ()
    return NumericTerm(variable.name, variable.centre, variable.spread, spline_knots)


def build_floor_term(variable: Variable) -> LevelTerm | None:
    """Return an indicator of the lowest value if a tenth of the patients have it, such as 0."""
    if variable.kind is not ColumnKind.NUMERIC or not variable.quantiles:
        return None
    lowest, tenth = variable.compute_quantiles([0.01, 0.1]).tolist()
    is_point_mass = lowest == tenth and not 0 < len(variable.levels) <= MAX_KNOT_COUNT
    return LevelTerm(variable.name, (format_number_label(lowest),)) if is_point_mass else None


def select_covariate_terms(
    variables: Sequence[Variable],
    curved: Collection[str],
    imputed: Mapping[str, float],
    products: Sequence[ProductTerm],
    sample_size: float,
) -> list[Term]:
    """Return the most flexible terms that `sample_size` events, or rows, can support.

    `imputed` maps names to the fraction of their values that is imputed.
    """
    names = {variable.name for variable in variables}
    products = [p for p in products if names.issuperset((p.left.column, p.right.column))]
    # An imputed value never equals the lowest one.
    floors = [build_floor_term(v) for v in variables if v.name in curved and v.name not in imputed]
    for curved_knots, other_knots, min_size in _FLEXIBILITIES:
        terms: list[Term] = [
            build_main_term(variable)
            if imputed.get(variable.name, 0) > _MAX_IMPUTED_SPLINE_FRACTION
            else build_main_term(variable, curved_knots if variable.name in curved else other_knots)
            for variable in variables
        ]
        terms += *filter(None, floors), *products
        column_count = 1 + count_columns(terms)
        if sample_size >= min_size * column_count and column_count <= MAX_COVARIATE_COLUMNS:
            return terms
    return list(map(build_main_term, variables))


def count_columns(terms: Iterable[Term]) -> int:
    return sum(term.width for term in terms)


def build_cohort(study: Study, roles: EffectRoles) -> Cohort:
    """Return the patients who have a treatment that is compared, and a known outcome."""
    treatment: MainTerm = build_numeric_term(study.get_entry(roles.treatment))
    subset = []
    if roles.treated is not None and roles.control is not None:
        treatment = LevelTerm(roles.treatment, (roles.treated,))
        subset.append(LevelTerm(roles.treatment, (roles.treated, roles.control)))
    variable = study.get_entry(roles.outcome)
    outcome: MainTerm = build_numeric_term(variable)
    family = _FAMILIES[roles.outcome_kind]
    if roles.event is not None:
        outcome = LevelTerm(variable.name, (roles.event,))
    elif family is ModelFamily.ORDINAL:
        outcome = LevelTerm(variable.name, variable.levels)
    has_small_sites = study.row_count < _MIN_ROWS_PER_PROFILED_INTERCEPT * len(study.sites)
    is_biased = has_small_sites and family in (ModelFamily.LOGISTIC, ModelFamily.ORDINAL)
    is_slope = family is ModelFamily.LINEAR and not subset
    model = Model(
        family,
        outcome,
        (treatment,),
        time=roles.time or "",
        entry=roles.entry or "",
        person_time=roles.person_time or "",
        subset=tuple(subset),
        intercept=Intercept.CONDITIONAL if is_biased else Intercept.PROFILED,
        is_robust=is_slope or family is ModelFamily.POISSON,
        cluster=roles.cluster or "",
    )
    return Cohort(model, roles.control or "")
