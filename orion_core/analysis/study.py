"""The selection of a job's variables from the columns of all sites."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from orion_core.analysis.attrition import find_outcome_selection
from orion_core.analysis.catalogue import ColumnCatalogue
from orion_core.analysis.codebook.comparison import STRUCTURAL_KINDS, find_conflicts
from orion_core.analysis.codebook.conflicts import Conflict, build_conflict_error
from orion_core.analysis.codebook.summaries import SiteSummaries
from orion_core.analysis.codebook.variables import Variable
from orion_core.analysis.derived import DerivedColumns
from orion_core.base.constants import MAX_COLUMNS, MIN_ROWS
from orion_core.base.errors import InputError, QuestionKind
from orion_core.base.names import fold_name, format_names
from orion_core.base.settings import BaseSettings, CodebookSettings, EffectSettings, Settings
from orion_core.base.study import StudyDefinition
from orion_core.messages.findings import (
    CONSTANT_KINDS,
    DERIVED_KINDS,
    EXCLUDED_KINDS,
    FindingKind,
)
from orion_core.results.base import Note

# A column that is an identifier or a date at one site is not a measurement at any other.
_GLOBALLY_EXCLUDED_KINDS = frozenset({FindingKind.IDENTIFIER, FindingKind.DATE})
_DEFAULT_SETTINGS = Settings()


class Study(ColumnCatalogue):
    """The variables of a job, and the column that holds each of them at each site.

    Unless `settings` lists the variables, they are all usable columns that are neither derived nor
    excluded. In an exact relation, `essential` columns such as the outcome are dropped last, and
    columns named in the knowledge second to last. An effect's variables include its `essential`
    columns even if they are constant, but never its times or its cluster.

    Raises InputError if the sites cannot be analysed together, except for a codebook job.
    """

    def __init__(
        self,
        summaries: SiteSummaries,
        settings: BaseSettings = _DEFAULT_SETTINGS,
        essential: Collection[str] = (),
    ) -> None:
        effect = settings if isinstance(settings, EffectSettings) else None
        is_codebook = isinstance(settings, CodebookSettings)
        super().__init__(summaries, settings.study, pools_rows=is_codebook or bool(effect))
        self._excluded = set(map(self._resolve_name, settings.exclude))
        named = frozenset(map(self._resolve_name, essential))
        selected = self._select_columns(settings.variables, named if effect else frozenset())
        selected -= self._excluded
        if effect and effect.cluster:
            selected.discard(self._resolve_name(effect.cluster))
        self._validate_column_count(len(selected))
        compared = {name: self.entries[name] for name in sorted(selected)}
        self.conflicts = find_conflicts(
            summaries, compared, settings.study or StudyDefinition(), named
        )
        if not is_codebook:
            self.reject_conflicts(named if effect else ())

        selected -= set(map(self._resolve_name, summaries.roles.times))
        uses_all = settings.variables is None
        mentions = Counter(map(fold_name, [*essential, *essential, *settings.knowledge.names]))
        priorities = {name: mentions[fold_name(name)] for name in selected}
        derived = DerivedColumns(self._findings, self._columns, priorities, may_drop=uses_all)
        self._derived_notes, self._dummy_pairs = derived.notes, derived.dummy_pairs
        self.variables = tuple(sorted(selected - derived.dropped))
        self._indices = {name: index for index, name in enumerate(self.variables)}
        if not is_codebook:
            self._validate_size()
            self._validate_overlap()
        self.notes = list(self._list_notes(None if uses_all else selected))
        if effect:
            self.notes += find_outcome_selection(effect.study, effect.outcome, effect.time)

    def get_entry(self, name: str) -> Variable:
        """Return the summary of any recorded column, in any letter case, or raise InputError."""
        if (variable := self._resolve_name(name)) in self._excluded:
            raise InputError(f"{variable!r} is needed, but is excluded. Do not exclude it.")
        if variable not in self.entries:
            raise self._make_omitted_error(variable)
        return self.entries[variable]

    def reject_conflicts(self, pooled: Iterable[str]) -> None:
        """Raise InputError for a conflict that changes a model of the `pooled` columns' values."""
        if stopping := self.list_stopping_conflicts(pooled):
            raise build_conflict_error(stopping, self.conflicts)

    def list_stopping_conflicts(self, pooled: Iterable[str] = ()) -> list[Conflict]:
        """Return the conflicts in the `pooled` columns, and then those that stop every job."""
        names = set(map(self._resolve_name, pooled))
        certain = [conflict for conflict in self.conflicts if conflict.is_certain]
        direct = [conflict for conflict in certain if not names.isdisjoint(conflict.columns)]
        direct.sort(key=lambda conflict: conflict.columns[0] not in self.summaries.roles)
        return direct + [c for c in certain if c.kind in STRUCTURAL_KINDS and c not in direct]

    def get_local_names(self, site: str) -> dict[str, str]:
        """Map each variable that varies at `site` to its column name there, in study order."""
        columns = self._columns[site]
        return {name: columns[name].name for name in self.variables if name in columns}

    def list_constant(self, site: str) -> list[str]:
        return sorted(self._find_flagged(site, CONSTANT_KINDS).intersection(self.variables))

    def list_nearly_constant(self, site: str) -> list[str]:
        """Return the subset of `list_constant(site)` in which a few rows differ."""
        flagged = self._find_flagged(site, {FindingKind.NEARLY_CONSTANT})
        return sorted(flagged.intersection(self.variables))

    def list_unmeasured(self, site: str) -> list[str]:
        measured = self._find_flagged(site, CONSTANT_KINDS).union(self._columns[site])
        if self._pools_rows or self.estimate_row_count(site) < MIN_ROWS:
            measured.update(name for name, entry in self.entries.items() if site in entry.sites)
        return [name for name in self.variables if name not in measured]

    def get_variable(self, name: str) -> str:
        """Return the variable that matches `name` in any letter case, or raise InputError."""
        if (variable := self._resolve_name(name)) in self._indices:
            return variable
        if variable in self._excluded:
            raise InputError(f"{variable!r} is needed, but is excluded. Do not exclude it.")
        raise self._make_omitted_error(variable, self._derived_notes)

    def get_index(self, name: str) -> int:
        """Return the index in `variables` of `get_variable(name)`."""
        return self._indices[self.get_variable(name)]

    def is_omitted(self, name: str) -> bool:
        """Return whether `name` is a column at some site, but not a variable of the study."""
        return fold_name(name) in self._names and self._resolve_name(name) not in self._indices

    def get_visit_numbers(self) -> dict[str, int]:
        """Map each variable that was measured at a known visit to the number of that visit."""
        findings = self._list_findings(FindingKind.VISIT)
        return {name: f.count for f in findings for name in f.columns if name in self._indices}

    def get_filter_questions(self) -> dict[str, str]:
        """Map each skipped survey question to the filter question that most sites report for it."""
        pairs = [finding.columns for finding in self._list_findings(FindingKind.SKIPPED)]
        votes = Counter(pair for pair in pairs if len(self._indices.keys() & pair) == 2)
        return {pair[0]: pair[1] for pair in sorted(votes, key=lambda pair: (votes[pair], pair))}

    def list_dummy_pairs(self) -> list[tuple[str, ...]]:
        """Return the ordered pairs of variables that are dummies of one category."""
        return sorted(pair for pair in self._dummy_pairs if self._indices.keys() >= set(pair))

    @cached_property
    def censored_variables(self) -> list[str]:
        """The events with a follow-up time. Raises InputError if a site has one without it."""
        events = {finding.columns[-1] for finding in self._list_findings(FindingKind.FOLLOW_UP)}
        censored = sorted(events.intersection(self.variables))
        for name in censored:
            times = self.get_follow_up_times(name)
            declaring_site, time = next(iter(times.items()))
            for site in self.sites:
                if site not in times and self.get_column(site, name):
                    raise InputError(
                        f"{name!r} has a follow-up time at site {declaring_site!r}, but not at "
                        f"site {site!r}, so the two columns are not comparable. Declare "
                        f"`follow_up: {{{name}: {time}}}` at every site."
                    )
        return censored

    def _select_columns(self, requested: Sequence[str] | None, roles: frozenset[str]) -> set[str]:
        """Return the usable or the `requested` columns, and `roles`, which need not be usable."""
        required = {self.get_entry(name).name for name in sorted(roles)}
        usable = set(filter(self._is_usable, self.entries))
        if requested is None:
            flagged = (self._find_flagged(site, _GLOBALLY_EXCLUDED_KINDS) for site in self.sites)
            return usable.difference(*flagged) | required
        for name in map(self._resolve_name, requested):
            if name not in usable | required | self._excluded:
                raise self._make_omitted_error(name)
        return required.union(map(self._resolve_name, requested))

    def _list_notes(self, selected: set[str] | None) -> Iterator[Note]:
        """Yield the notes across sites, and then each site's on the `selected` or all columns."""
        yield from self._derived_notes
        for conflict in self.conflicts:
            # In a graph, the comparison of mechanisms tells a real difference from another unit.
            is_unit = conflict.kind is QuestionKind.DIFFERENT_UNITS
            if self._pools_rows or conflict.is_certain or not is_unit:
                yield conflict.to_note()
        yield from self._list_absences()
        for note in self._build_site_notes(frozenset(FindingKind) - DERIVED_KINDS):
            is_selected = (
                selected is None or not note.columns or selected.intersection(note.columns)
            )
            is_relevant = is_selected and self._excluded.isdisjoint(note.columns[:1])
            if is_relevant or note.kind == FindingKind.REPEATED_PATIENTS:
                yield note
        yield from self._list_pooled_findings()

    def _make_omitted_error(self, name: str, derived_notes: Sequence[Note] = ()) -> InputError:
        for note in [*derived_notes, *self._build_site_notes(EXCLUDED_KINDS)]:
            if name in note.columns[: None if note.kind == FindingKind.DUMMIES else 1]:
                reason = f"At site {note.site!r}, {note.message}" if note.site else note.message
                message = f"{name!r} is not in the study. {reason} {note.remedy}"
                return InputError(message, note.options)
        if name in self.entries and not self._is_usable(name):
            return InputError(
                f"{name!r} is not in the study. Over all sites, it is nearly constant within each "
                "site, or has too few rows per level. Omit it, or recode it into fewer levels."
            )
        return InputError(f"{name!r} is not among the selected variables. Add it to them.")

    def _list_absences(self) -> Iterator[Note]:
        """Yield a note on each site that has no column for some variables."""
        for site in self.sites:
            unusable = self._find_flagged(site, EXCLUDED_KINDS)
            unusable.update(name for c in self.conflicts if c.columns[1:] for name in c.columns)
            if names := [name for name in self.list_unmeasured(site) if name not in unusable]:
                message = f"Site {site!r} has no column for {format_names(names)}: not measured."
                hint = "If the site has such a column under another name, declare `rename`."
                yield build_note("not_measured", names, message, hint, site)

    def _validate_column_count(self, count: int) -> None:
        if count > MAX_COLUMNS:
            raise InputError(
                f"The sites have {count:,} variables in total, over the limit of "
                f"{MAX_COLUMNS:,}. Select the variables to study."
            )

    def _validate_size(self) -> None:
        if None not in self.row_counts.values() and self.row_count < MIN_ROWS:
            raise InputError(
                f"The tables have too few rows, {self.row_count} in total. Supply at least "
                f"{MIN_ROWS}."
            )
        if len(self.variables) < 2:
            actual = f"only {format_names(self.variables)}" if self.variables else "none"
            reasons = [note.message for note in self._derived_notes] + [
                f"At site {note.site!r}, {note.message}"
                for note in self._build_site_notes(EXCLUDED_KINDS)
            ]
            raise InputError(
                " ".join([f"A study needs two variables, and this one has {actual}.", *reasons[:3]])
                + " Add or select more continuous or categorical columns."
            )

    def _validate_overlap(self) -> None:
        measured = {site: self._indices.keys() - self.list_unmeasured(site) for site in self.sites}
        site_counts = Counter(name for names in measured.values() for name in names)
        for site, names in sorted(measured.items(), key=lambda item: len(item[1])):
            if len(self.sites) > 1 and all(site_counts[name] == 1 for name in names):
                raise InputError(
                    f"Site {site!r} has no column in common with the other sites: it has "
                    f"{format_names(sorted(names)) or 'none of the variables'}, and they have "
                    f"{format_names(sorted(set(site_counts) - names)) or 'none'}. Give the columns "
                    "the same names, or declare `rename`."
                )


def build_note(
    kind: str,
    columns: Sequence[str],
    message: str,
    hint: str,
    site: str | None = None,
    *,
    option: str | None = None,
) -> Note:
    """Return a finding about `columns`. `option` is the job setting that `hint` refers to."""
    names, options = list(columns), [option] if option else []
    return Note(kind=kind, site=site, columns=names, message=message, remedy=hint, options=options)
