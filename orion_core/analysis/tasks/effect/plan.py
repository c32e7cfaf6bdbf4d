"""The role of each covariate, and the adjustment set.

A covariate known to precede the treatment is used if it predicts the treatment or the outcome
(VanderWeele and Shpitser, 2011), unless it is evidently an instrument.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from orion_core.analysis.study import Study
from orion_core.analysis.tasks.effect.estimand import EffectRoles
from orion_core.analysis.tasks.effect.order import Position, TemporalOrder
from orion_core.analysis.tasks.effect.screening import Association, Screening
from orion_core.analysis.tasks.effect.terms import (
    MAX_COVARIATE_COLUMNS,
    build_main_term,
    count_columns,
)
from orion_core.analysis.thresholds import (
    MAX_STANDARDISED_DIFFERENCE,
    NOMINAL_LEVEL,
    SCREENING_LEVEL,
)
from orion_core.base.errors import InputError
from orion_core.base.names import format_names
from orion_core.base.settings import EffectSettings
from orion_core.messages.cohort import MAX_CONFOUNDERS
from orion_core.messages.describe import ColumnKind
from orion_core.results.effect import Covariate, CovariateRole

BASELINE_ROLES = frozenset(
    {
        CovariateRole.CONFOUNDER,
        CovariateRole.PREDICTOR,
        CovariateRole.INSTRUMENT,
        CovariateRole.UNRELATED,
    }
)
# An instrument that explains less of the treatment widens the interval by about 1% at most.
_MIN_INSTRUMENT_R_SQUARED = 0.02
_LATER_ROLES = {
    Position.INTERMEDIATE: (CovariateRole.MEDIATOR, "It may mediate part of the effect"),
    Position.AFTER_OUTCOME: (CovariateRole.COLLIDER, "It may be an effect of the outcome"),
    Position.AFTER_TREATMENT: (CovariateRole.LATER, "It may be an effect of the treatment"),
}


@dataclass(frozen=True)
class AdjustmentPlan:
    """`measured` has the adjusted covariates without which a site is left out."""

    covariates: dict[str, Covariate]
    measured: tuple[str, ...]
    screening: Screening

    @property
    def adjusted_for(self) -> list[str]:
        return [name for name, covariate in self.covariates.items() if covariate.used]

    @property
    def omitted_instruments(self) -> list[str]:
        covariates = self.covariates.items()
        return [n for n, c in covariates if c.role is CovariateRole.INSTRUMENT and not c.used]

    @property
    def table_one_variables(self) -> list[str]:
        baseline = (
            name for name, c in self.covariates.items() if c.settled and c.role in BASELINE_ROLES
        )
        return sorted(list(dict.fromkeys([*self.adjusted_for, *baseline]))[:MAX_CONFOUNDERS])


def locate_covariates(
    study: Study, roles: EffectRoles, settings: EffectSettings, order: TemporalOrder
) -> dict[str, Position]:
    """Return each covariate's position. Naming one as a confounder or subgroup puts it first."""
    columns = roles.treatment, roles.outcome, roles.time, roles.entry
    excluded = {*columns, roles.person_time, roles.cluster}
    named = {*map(study.get_variable, settings.adjust or ()), roles.by}
    positions = {}
    for name in sorted(set(study.variables) - excluded):
        variable, position = study.get_entry(name), order.get_position(name)
        if variable.kind is ColumnKind.NUMERIC or len(variable.levels) > 1:
            is_named = position is Position.UNKNOWN and name in named
            positions[name] = Position.BASELINE if is_named else position
        elif name in named:
            raise InputError(
                f"{name!r} has under two levels that are common enough to name, so it cannot be "
                "adjusted for. Merge its rare levels, or omit it."
            )
    if roles.by and positions[roles.by] is not Position.BASELINE:
        raise InputError(
            f"Subgroups must be fixed before the treatment, and the knowledge puts {roles.by!r} "
            "later. Choose a baseline category, or put it in an earlier tier."
        )
    return positions


def plan_adjustment(
    study: Study,
    settings: EffectSettings,
    order: TemporalOrder,
    positions: Mapping[str, Position],
    screening: Screening,
) -> AdjustmentPlan:
    """Raise InputError if the choice depends on an order in time that is not given."""
    is_automatic = settings.adjust is None and not settings.crude
    unknown = [name for name, position in positions.items() if position is Position.UNKNOWN]
    if is_automatic and not order.is_randomised:
        if names := _list_correlates(unknown, screening):
            raise order.build_unordered_error(names, "associated with")
        if names := [name for name in unknown if screening.associations[name].is_withheld]:
            raise order.build_unordered_error(names, "too sparse to be tested against")
    covariates = {n: _classify_covariate(n, p, order, screening) for n, p in positions.items()}
    if not is_automatic:
        named = set(map(study.get_variable, settings.adjust or ()))
        for name, covariate in covariates.items():
            choice = "It was named." if name in named else "It was not named."
            reason = (
                "A crude estimate was requested."
                if settings.crude
                else f"{choice} {covariate.reason}"
            )
            covariates[name] = covariate.model_copy(
                update={"used": name in named, "reason": reason}
            )
    used = [name for name, covariate in covariates.items() if covariate.used]
    column_count = count_columns(build_main_term(study.get_entry(name)) for name in used)
    if len(used) > MAX_CONFOUNDERS or column_count > MAX_COVARIATE_COLUMNS:
        raise InputError(
            f"{len(used)} covariates would be adjusted for, among them {format_names(used)}. Name "
            f"at most {MAX_CONFOUNDERS} confounders, with {MAX_COVARIATE_COLUMNS} levels in all.",
            ["adjust"],
        )
    if order.is_randomised:  # A mere predictor only adds precision, so a site may lack it.
        used = [name for name in used if covariates[name].role is CovariateRole.CONFOUNDER]
    return AdjustmentPlan(covariates, tuple(used), screening)


def _list_correlates(names: Collection[str], screening: Screening) -> list[str]:
    """Return those of `names` that are associated with the treatment, allowing for their number."""
    level = min(SCREENING_LEVEL, NOMINAL_LEVEL / max(len(names), 1))
    return [name for name in names if screening.associations[name].treatment_p < level]


def _classify_covariate(
    name: str, position: Position, order: TemporalOrder, screening: Screening
) -> Covariate:
    association = screening.associations.get(name, Association())
    targets = {"the treatment": association.treatment_p, "the outcome": association.outcome_p}
    predicted = [target for target, p_value in targets.items() if p_value < SCREENING_LEVEL]
    is_correlate, is_used = association.treatment_p < SCREENING_LEVEL, False
    if position in _LATER_ROLES:
        role, risk = _LATER_ROLES[position]
        reason = f"It comes after the treatment. {risk}."
    elif position is Position.UNKNOWN:
        role = CovariateRole.LATER if is_correlate else CovariateRole.UNRELATED
        verb = "is" if is_correlate else "is not evidently"
        reason = f"It is not known to come first, and {verb} associated with the treatment."
    elif association.is_withheld and not order.is_randomised:
        role, is_used = CovariateRole.CONFOUNDER, True
        reason = "It comes first, and a site has too few patients to test it."
    elif is_correlate and _is_instrument(name, screening):
        role, is_used = CovariateRole.INSTRUMENT, not _is_safe_to_omit(name, order, screening)
        reason = "It precedes and predicts the treatment, but not the outcome given the others."
        reason += " The data cannot rule out weak confounding by it." * is_used
    else:
        role = CovariateRole.PREDICTOR if predicted else CovariateRole.UNRELATED
        role, is_used = CovariateRole.CONFOUNDER if is_correlate else role, bool(predicted)
        reason = " and ".join(predicted) or "neither the treatment nor the outcome"
        reason = f"It comes first, and predicts {reason}."
    is_settled = position is not Position.UNKNOWN
    return Covariate(variable=name, used=is_used, role=role, settled=is_settled, reason=reason)


def _is_instrument(name: str, screening: Screening) -> bool:
    if (partial := screening.partial_associations.get(name)) is None:
        return False
    outcome_p = min(partial.outcome_slope.p_value, screening.associations[name].outcome_curvature_p)
    return partial.treatment_r_squared >= _MIN_INSTRUMENT_R_SQUARED and outcome_p >= SCREENING_LEVEL


def _is_safe_to_omit(name: str, order: TemporalOrder, screening: Screening) -> bool:
    """Return whether knowledge or the data rule out an effect on the outcome that matters.

    A test that merely finds none does not: it would drop confounders when events are few.
    """
    slope = screening.partial_associations[name].outcome_slope
    is_negligible = abs(slope.mean) + slope.half_width < MAX_STANDARDISED_DIFFERENCE
    return is_negligible or order.is_excluded_from_outcome(name)
