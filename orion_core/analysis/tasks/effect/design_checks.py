"""Checks that the settings suit the outcome, and the analysis suits how treatment was assigned."""

from collections.abc import Mapping

from orion_core.analysis.regression.rounds import Rounds, fetch_total
from orion_core.analysis.study import Study
from orion_core.analysis.tasks.effect.estimand import EffectRoles
from orion_core.analysis.tasks.effect.order import Position
from orion_core.base.constants import TargetPopulation
from orion_core.base.errors import InputError, Question, QuestionKind
from orion_core.base.names import fold_name, format_names
from orion_core.base.settings import EffectSettings
from orion_core.messages.cohort import Cohort
from orion_core.messages.describe import ValueFlag
from orion_core.messages.effect import ClusteringRequest

# Independent treatments are this constant within a column's values with a chance of about 10⁻⁷.
_MIN_CLUSTERING_SURPRISAL = 16


def validate_design(study: Study, settings: EffectSettings, cohort: Cohort) -> None:
    """Raise InputError if the sites cannot give an effect, or a setting would be without one."""
    if sites := [s for s, site in study.descriptions.items() if not site.releases_regression]:
        raise InputError(
            f"An effect needs pooled regressions, which {format_names(sites)} does not release. "
            "Ask it to set `release_regression: true`, or exclude it."
        )
    if not (treatment := study.get_entry(cohort.treatment.column)).varies_within_sites:
        raise InputError(
            f"The treatment {treatment.name!r} hardly varies within any site, so treatment and "
            "site cannot be separated: a difference between the arms could be a difference "
            "between the sites. Include a site that has both treated and untreated patients."
        )
    if settings.crude and settings.adjust:
        raise InputError("A crude estimate has no confounders. Omit them, or do not ask for one.")
    if settings.horizon and not (cohort.model.time and cohort.arm_count == 2):
        raise InputError(
            "A horizon needs a follow-up time and a treatment with two arms. Omit the horizon, or "
            "specify those.",
            [] if cohort.model.time else ["time"],
        )
    if settings.estimand is TargetPopulation.TREATED and not (
        cohort.has_arm_means or settings.horizon
    ):
        raise InputError(
            "An effect among the treated is a difference or a risk ratio between two arms, for a "
            "continuous or binary outcome, or at a horizon. Estimate the effect among all patients"
            f"{', or specify a horizon' if cohort.model.time else ''}.",
            ["horizon"] if cohort.model.time else [],
        )


def check_clustering(
    study: Study, roles: EffectRoles, settings: EffectSettings, positions: Mapping[str, Position]
) -> Rounds[None]:
    """Raise InputError if whole groups got the same treatment, and no cluster column is given."""
    columns = roles.treatment, roles.outcome, roles.time, roles.entry, roles.person_time
    skipped = {fold_name(name) for name in (*columns, *settings.exclude) if name}
    selected = study.entries if settings.variables is None else study.variables
    names = tuple(name for name in selected if fold_name(name) not in skipped)
    if roles.cluster or not names:
        return
    request = ClusteringRequest(roles.treatment, names)
    for name, evidence in request.decode_total((yield from fetch_total(request))).items():
        variable = study.get_entry(name)
        # Two groups at each site look like a copy of the treatment, unless their labels differ.
        has_own_labels = len(variable.levels) >= 2 * max(len(variable.sites), 2)
        has_own_labels |= ValueFlag.MANY_VALUES in variable.flags
        is_grouped = evidence.replicated_sites or (has_own_labels and evidence.unordered_sites)
        # A threshold of a covariate is a lack of overlap, and a later variable is an effect.
        position = positions.get(name, Position.UNKNOWN)
        is_explained = position is not Position.UNKNOWN and not evidence.unordered_sites
        is_explained |= not position.may_be_baseline
        is_constant = not evidence.mixed_sites and evidence.surprisal >= _MIN_CLUSTERING_SURPRISAL
        if is_constant and is_grouped and not is_explained:
            text = (
                f"All patients with the same {name!r} have the same {roles.treatment!r}, so it "
                "appears that whole groups were treated. An interval that takes patients as "
                f"independent would be too narrow. Specify {name!r} as the cluster, or exclude it "
                "if it only restates the treatment."
            )
            question = Question(QuestionKind.CLUSTER, text, (name,), (), ("cluster",), (name,))
            raise InputError(text, question.options, [question])
