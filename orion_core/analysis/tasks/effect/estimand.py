"""Resolution of an effect job's settings to the study's columns and levels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from orion_core.analysis.codebook.opening import describe_sites
from orion_core.analysis.codebook.roles import RoleColumn
from orion_core.analysis.codebook.summaries import SiteSummaries
from orion_core.analysis.study import Study, build_note
from orion_core.base.errors import InputError, QuestionKind
from orion_core.base.labels import (
    is_event_label,
    parse_yes_no,
    select_control_label,
    select_event_label,
)
from orion_core.base.names import fold_name, format_names, split_words
from orion_core.base.progress import ProgressCallback
from orion_core.base.settings import EffectSettings
from orion_core.base.study import StudyDefinition
from orion_core.messages.describe import ColumnKind, RoleColumns, ValueFlag
from orion_core.messages.federation import Federation
from orion_core.messages.findings import Finding, FindingKind
from orion_core.results.base import Note


class OutcomeKind(StrEnum):
    CONTINUOUS = "continuous"
    BINARY = "binary"
    ORDINAL = "ordinal"  # Its entry in the study lists the levels, lowest first.
    COUNT = "count"
    TIME_TO_EVENT = "time_to_event"


@dataclass(frozen=True)
class EffectRoles:
    """The study's names of an effect's columns, and the codebook's labels of their levels.

    `treated` and `control` are None for a numeric treatment. `event` is None unless the outcome is
    binary or a time to an event.
    """

    treatment: str
    outcome: str
    outcome_kind: OutcomeKind
    treated: str | None
    control: str | None
    event: str | None
    competing: tuple[str, ...]
    time: str | None
    entry: str | None
    person_time: str | None
    cluster: str | None
    by: str | None
    excluded_sites: Mapping[str, str]  # The reason for each site that lacks a needed column.
    findings: tuple[Note, ...]


def open_effect_study(
    federation: Federation, settings: EffectSettings, on_progress: ProgressCallback | None = None
) -> tuple[Study, EffectRoles]:
    """Describe the sites in at most three round trips, and resolve the effect's roles.

    Raises InputError, with structured questions, if a role is ambiguous or if the sites disagree
    on a column that `settings` names. The study's variables include no time and no cluster.
    """
    _validate_distinct_columns(settings)
    times = tuple(filter(None, (settings.time, settings.entry, settings.person_time)))
    others = tuple(filter(None, (settings.treatment, settings.by)))
    variables = settings.variables and (*settings.variables, *settings.named_columns)
    request_settings = settings.model_copy(update={"variables": variables})
    roles = RoleColumns(settings.outcome, times, others)
    summaries = describe_sites(federation, request_settings, on_progress, roles, pools_all=True)
    if sites := [s for s, d in summaries.descriptions.items() if not d.releases_codebook]:
        raise InputError(
            f"An effect needs each site's codebook, which {format_names(sites)} does not release. "
            "Ask it to set `release_codebook: true` and `release_regression: true`, or exclude it."
        )
    summaries = _drop_groupings(summaries, settings.treatment)
    study = Study(summaries, request_settings, settings.named_columns)
    return study, _RoleResolver(study, settings).resolve_roles()


class _RoleResolver:
    def __init__(self, study: Study, settings: EffectSettings) -> None:
        self._study, self._settings, self._findings = study, settings, list[Note]()
        self._treatment = self._get_column("treatment", settings.treatment)
        self._outcome = self._get_column("outcome", settings.outcome)
        declared_times = study.get_follow_up_times(self._outcome.variable.name).values()
        names = {
            "follow-up time": settings.time or next(iter(declared_times), None),
            "entry time": settings.entry,
            "person-time": settings.person_time,
            "subgroup variable": settings.by,
        }
        self._time, self._entry, self._person_time, self._by = (
            self._get_column(role, name) if name else None for role, name in names.items()
        )

    def resolve_roles(self) -> EffectRoles:
        study, settings, outcome = self._study, self._settings, self._outcome.variable.name
        times = [time for time in (self._time, self._entry, self._person_time) if time]
        required = [self._treatment, self._outcome, *times]
        for column in [*required, *filter(None, [self._by])]:
            self._require_summary(column)
            column.validate_cells(has_time=self._time is not None)
        for column in times:
            column.validate_time(outcome)
        for name in filter(None, [settings.treatment, settings.by, *(settings.adjust or ())]):
            if (name := study.get_entry(name).name) in study.censored_variables:
                raise InputError(f"{name!r} has a follow-up time, so it can only be the outcome.")
        if self._by and len(self._by.variable.levels) < 2:
            raise InputError(
                f"Subgroups need a category with at least two levels, which "
                f"{self._by.variable.name!r} is not. Derive a variable that bins it into groups."
            )
        treated, control = self._select_arms()
        kind, event, competing = self._select_outcome()
        cluster = study.get_entry(settings.cluster) if settings.cluster else None
        needed = [*(column.variable for column in required), *filter(None, [cluster])]
        time, entry, person_time, by = (
            column.variable.name if column else None
            for column in (self._time, self._entry, self._person_time, self._by)
        )
        return EffectRoles(
            treatment=self._treatment.variable.name,
            outcome=outcome,
            outcome_kind=kind,
            treated=treated,
            control=control,
            event=event,
            competing=competing,
            time=time,
            entry=entry,
            person_time=person_time,
            cluster=cluster.name if cluster else None,
            by=by,
            excluded_sites={
                site: f"it has no usable {variable.name!r}"
                for variable in reversed(needed)
                for site in study.sites
                if site not in variable.sites
            },
            findings=tuple(self._findings),
        )

    def _get_column(self, role: str, name: str) -> RoleColumn:
        study, definition = self._study, self._settings.study or StudyDefinition()
        return RoleColumn(role, study.get_entry(name), study.descriptions, definition)

    def _require_summary(self, column: RoleColumn) -> None:
        variable = column.variable
        if not variable.is_summarised:
            sites = [site for site in variable.sites if site not in variable.site_values]
            raise InputError(
                f"The values of {column} cannot be checked at {format_names(sites)}, which has too "
                "few rows to release them alone. That takes three sites with the column, all with "
                "`pool_small_counts: true`. Add sites, or exclude it."
            )

    def _select_arms(self) -> tuple[str | None, str | None]:
        column, settings = self._treatment, self._settings
        variable, requested = (
            column.variable,
            {"treated": settings.treated, "control": settings.control},
        )
        arms = [None if k is None else column.match_label(k, o) for o, k in requested.items()]
        if column.is_number and arms == [None, None]:
            column.reject_contaminated_indicator()
            return None, None
        if len(levels := variable.levels) < 2:
            raise InputError(
                f"The treatment {variable.name!r} has only one level with enough rows, so there is "
                "nothing to compare. Include untreated patients too."
            )
        if arms == [None, None] and column.is_scale:
            raise self._ask_for_arms()
        column.reject_stray_values([arm for arm in arms if arm])
        if len(levels) == 2 and arms == [None, None]:
            arms[1] = select_control_label(levels)
        if len(levels) == 2 and arms.count(None) == 1:
            [arms[arms.index(None)]] = set(levels).difference(arms)
        if None in arms or arms[0] == arms[1]:
            raise self._ask_for_arms()
        return arms[0], arms[1]

    def _ask_for_arms(self) -> InputError:
        column, variable = self._treatment, self._treatment.variable
        options = ["treated"] if len(variable.levels) == 2 else ["treated", "control"]
        text = f"{column} has {column.describe_values()}. Specify the {' and '.join(options)} level"
        lines = {}
        if variable.kind is ColumnKind.NUMERIC:
            text += "s, or if it is a dose, declare it numeric."
            lines = {"types": {variable.name: "numeric"}}
        else:
            text += "s." if options[1:] else "."
        return column.build_error(
            QuestionKind.ARMS, text, lines, options=options, choices=variable.levels
        )

    def _select_outcome(self) -> tuple[OutcomeKind, str | None, tuple[str, ...]]:
        """Return the outcome's kind, its event label and its competing labels."""
        column, settings, variable = self._outcome, self._settings, self._outcome.variable
        event = None if settings.event is None else column.match_label(settings.event, "event")
        competing = tuple(
            dict.fromkeys(column.match_label(k, "competing") for k in settings.competing)
        )
        is_count = variable.quantiles and (len(variable.levels) != 2 or variable.levels[0] == "0")
        if self._person_time and event is None and is_count:
            return OutcomeKind.COUNT, None, ()
        if event is None and not self._time:
            if variable.kind is ColumnKind.ORDINAL:
                return OutcomeKind.ORDINAL, None, ()
            if column.is_number or column.is_scale:
                column.reject_contaminated_indicator()
                return OutcomeKind.CONTINUOUS, None, ()
        if event in competing:
            raise InputError(
                f"{event!r} cannot be both the event and a competing event.", ["competing"]
            )
        if len(variable.levels) > 1:
            column.reject_stray_values([*filter(None, [event]), *competing])
        else:
            self._validate_single_level()
        event = event or self._infer_event(competing)
        if self._time:
            return OutcomeKind.TIME_TO_EVENT, event, competing
        return OutcomeKind.COUNT if self._person_time else OutcomeKind.BINARY, event, competing

    def _validate_single_level(self) -> None:
        """Allow only times without censoring, in which every patient has the event."""
        variable = self._outcome.variable
        if ValueFlag.MANY_VALUES in variable.flags:
            return
        is_event = variable.levels and is_event_label(variable.levels[0]) is not False
        if not (self._time and is_event) or variable.has_other_values:
            raise InputError(
                f"The outcome {variable.name!r} has only one level, or too few events for the "
                "sites to release. Choose a more common outcome, or add sites."
            )
        row_counts = list(map(self._study.estimate_row_count, variable.sites))
        if sum(row_counts) - variable.rough_observed_count >= 1:
            text = (
                f"{self._outcome} is {variable.levels[0]!r} or blank, so patients without the "
                "event would be dropped. Derive an indicator that every patient has."
            )
            raise self._outcome.build_error(QuestionKind.MISSING_CODE, text)

    def _infer_event(self, competing: Collection[str]) -> str:
        column, variable = self._outcome, self._outcome.variable
        levels = [label for label in variable.levels if label not in competing]
        if variable.is_ordered and len(levels) == 2:
            return levels[1]
        event = select_event_label(variable.name if self._time else "", levels)
        if event and not self._may_flag_censoring(event):
            return event
        text = (
            f"{column} has {column.describe_values()}, and it is unclear which is the event. "
            "Specify the event level"
        )
        lines: dict[str, object] = {}
        if len(levels) == 2:
            # A flag's other level is the likelier event, and otherwise the rarer level.
            flag = select_event_label("", levels)
            likelier = min(levels, key=lambda k: (k == flag, variable.get_rough_count(k)))
            text += f", or if it is {likelier!r}, recode the column."
            labels = {label: "event" if label == likelier else "no event" for label in levels}
            lines = {"recode": {variable.name: labels}}
        elif variable.kind is ColumnKind.NUMERIC and not self._time:
            text += ", or if it is a quantity, declare it numeric."
            lines = {"types": {variable.name: "numeric"}}
        else:
            text += "." if self._time else ", or if they are ordered, list them under `grades`."
        raise column.build_error(QuestionKind.EVENT, text, lines, options=["event"], choices=levels)

    def _may_flag_censoring(self, event: str) -> bool:
        """Return whether the times suggest that 1 means censored. `cens` has both meanings."""
        name = self._outcome.variable.name
        if not self._time or parse_yes_no(event) is None:
            return False
        if "cens" not in split_words(name):
            return ValueFlag.MUCH_LATER_WITH_EVENT in self._time.variable.flags
        message = (
            f"{name!r} = {event} counts as the event, since those patients' times are shorter."
        )
        hint = "If it means censored, specify the event level."
        self._findings.append(build_note("event_level", [name], message, hint, option="event"))
        return ValueFlag.LATER_WITH_EVENT in self._time.variable.flags


def _drop_groupings(summaries: SiteSummaries, treatment: str) -> SiteSummaries:
    """Keep a column that determines the treatment in the study, so that it shows as no overlap."""

    def is_kept(finding: Finding) -> bool:
        is_grouping = finding.kind is FindingKind.GROUPING
        return not is_grouping or fold_name(finding.columns[0]) != fold_name(treatment)

    descriptions = {
        site: replace(description, findings=tuple(filter(is_kept, description.findings)))
        for site, description in summaries.descriptions.items()
    }
    return replace(summaries, descriptions=descriptions)


def _validate_distinct_columns(settings: EffectSettings) -> None:
    """Raise InputError if a column has two roles. Only a confounder may also define subgroups."""
    covariates = {fold_name(name): name for name in (settings.by, *(settings.adjust or ())) if name}
    times = settings.time, settings.entry, settings.person_time
    names = [settings.treatment, settings.outcome, *filter(None, times)]
    names += covariates.values()
    folded = list(map(fold_name, names))
    if repeated := [name for name in names if folded.count(fold_name(name)) > 1]:
        raise InputError(
            f"{repeated[0]!r} is named twice. The treatment, the outcome, its follow-up time and "
            "the covariates must all differ."
        )
