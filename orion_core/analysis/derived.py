"""Removal of derived columns: one column of each exact relation is dropped, at every site."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, permutations

from orion_core.base.names import format_names
from orion_core.messages.describe import ColumnSummary
from orion_core.messages.findings import Finding, FindingKind
from orion_core.results.base import Note
from orion_core.results.finding_notes import describe_finding

type ColumnsBySite = Mapping[str, Mapping[str, ColumnSummary]]

# A site with fewer observed values may lack the power to detect a relation.
_MIN_ROWS_TO_REFUTE = 100
# Groupings are resolved last, so that one stays if its source column is dropped for a formula.
_RESOLUTION_ORDER = (FindingKind.DUPLICATE, FindingKind.FORMULA, FindingKind.GROUPING)


class DerivedColumns:
    """The exact relations that sites report, each resolved by dropping its lowest-priority column.

    `priorities` has an entry for each selected variable. `dummy_pairs` holds the ordered pairs of
    dummies of one category, neither of which can cause the other.
    """

    def __init__(
        self,
        findings: Mapping[str, Sequence[Finding]],
        columns: ColumnsBySite,
        priorities: Mapping[str, int],
        *,
        may_drop: bool,
    ) -> None:
        self._columns, self._priorities, self._may_drop = columns, priorities, may_drop
        self.dropped: set[str] = set()
        self.dummy_pairs: set[tuple[str, ...]] = set()
        self._resolutions: list[tuple[Note, str, str | None]] = []
        self._inputs: dict[str, list[str]] = {}
        self._resolve_dummies(chain(*findings.values()))

        reports: dict[tuple[str, ...], dict[str, Finding]] = defaultdict(dict)
        self._components: dict[str, list[set[str]]] = {}
        for site, site_findings in findings.items():
            exact = [finding for finding in site_findings if finding.kind in _RESOLUTION_ORDER]
            self._components[site] = _find_components(finding.columns for finding in exact)
            for finding in exact:
                reports[tuple(sorted(finding.columns))][site] = finding
        relations = {names: _select_majority(reports[names], columns) for names in reports}
        for *_, names in sorted(
            (_RESOLUTION_ORDER.index(relation.kind), len(names), -len(reports[names]), names)
            for names, relation in relations.items()
        ):
            if priorities.keys() - self.dropped >= set(names):
                self._resolve_relation(relations[names], list(reports[names]))

    @property
    def notes(self) -> list[Note]:
        notes = []
        for note, resolution, dropped in self._resolutions:
            if dropped and (sources := self._find_sources(dropped)) != self._inputs[dropped]:
                resolution += f" It is represented by {format_names(sources)}."
            notes.append(note.model_copy(update={"message": f"{note.message} {resolution}"}))
        return notes

    def _find_sources(self, name: str) -> list[str]:
        """Return the retained variables that `name` is derived from, directly or transitively."""
        if name not in self._inputs:
            return [name]
        return sorted(set().union(*map(self._find_sources, self._inputs[name])))

    def _resolve_dummies(self, findings: Iterable[Finding]) -> None:
        """Replace dummies with their category, unless one is requested or a site lacks it."""
        members: dict[str, set[str]] = defaultdict(set)
        for finding in findings:
            if finding.kind is FindingKind.DUMMIES:
                members[finding.columns[0]].update(finding.columns[1:])
        for category, dummies in sorted(members.items()):
            finding = Finding(FindingKind.DUMMIES, (category, *sorted(dummies)))
            note = describe_finding(finding, None)
            selected = sorted(dummies.intersection(self._priorities))
            self.dummy_pairs.update(permutations([category, *selected], 2))
            is_named = any(self._priorities.get(name, 1) for name in dummies)
            is_partial = any(
                category not in columns and not dummies.isdisjoint(columns)
                for columns in self._columns.values()
            )
            if self._may_drop and (self._priorities.get(category) or not (is_named or is_partial)):
                self.dropped.update(name for name in selected if not self._priorities[name])
                if category in self._priorities:
                    self._resolutions.append((note, "It replaces them in the study.", None))
                continue
            if self._may_drop:
                self.dropped.add(category)
            if len(selected) > 1:
                note = note.model_copy(update={"remedy": "No action is needed."})
                self._resolutions.append((note, "They are kept, with no edge between them.", None))

    def _resolve_relation(self, relation: Finding, sites: list[str]) -> None:
        name, dropped = min(relation.columns, key=self._priorities.__getitem__), None
        if any(self._is_refuted_at(site, relation.columns) for site in self._columns):
            resolution = (
                f"The relation holds at {format_names(sites)} but not at every site, so it is "
                "treated as a strong effect."
            )
            hint = f"If {name!r} is a derived column, exclude it."
        elif self._may_drop:
            dropped = name
            self.dropped.add(name)
            inputs = self._inputs[name] = sorted(set(relation.columns) - {name})
            resolution = f"{name!r} is excluded at every site."
            alternative = format_names(inputs) if len(inputs) == 1 else "one of its inputs"
            hint = f"To study {name!r} instead, exclude {alternative}."
        else:
            resolution = "All were selected and are kept, but their edges are unreliable."
            hint = "Omit one of them from the variables."
        note = describe_finding(relation, None).model_copy(update={"remedy": hint})
        self._resolutions.append((note, resolution, dropped))

    def _is_refuted_at(self, site: str, names: Sequence[str]) -> bool:
        """Return whether `site` has enough data to detect a relation of `names`, but found none."""
        columns = self._columns[site]
        return all(
            name in columns and (columns[name].observed_count or 0) >= _MIN_ROWS_TO_REFUTE
            for name in names
        ) and not any(component.issuperset(names) for component in self._components[site])


def _find_components(groups: Iterable[Sequence[str]]) -> list[set[str]]:
    """Return the connected components of the hypergraph whose edges are `groups`."""
    components: list[set[str]] = []
    for group in groups:
        merged = set(group).union(*(other for other in components if not other.isdisjoint(group)))
        components = [*(other for other in components if other.isdisjoint(merged)), merged]
    return components


def _select_majority(reports: Mapping[str, Finding], columns: ColumnsBySite) -> Finding:
    """Return the most frequent report. Of two duplicates, the one at fewer sites is put first."""
    votes = Counter(reports.values())
    majority = max(votes, key=lambda finding: (votes[finding], finding))
    if majority.kind is not FindingKind.DUPLICATE:
        return majority
    site_counts = Counter(chain(*columns.values()))
    return Finding(majority.kind, tuple(sorted(majority.columns, key=site_counts.__getitem__)))
