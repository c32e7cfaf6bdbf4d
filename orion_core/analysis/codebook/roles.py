"""Strict validation of the columns that have a role in an effect. Nothing about them is guessed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from orion_core.analysis.codebook import remedies
from orion_core.analysis.codebook.conflicts import StudyLines, format_study_lines
from orion_core.analysis.codebook.variables import Variable
from orion_core.base import labels
from orion_core.base.errors import InputError, Question, QuestionKind
from orion_core.base.names import fold_name, format_names
from orion_core.base.study import StudyDefinition, VariableDefinition
from orion_core.messages.describe import ColumnKind, DescribeResponse, ValueFlag
from orion_core.messages.findings import SENTINEL_KINDS, SENTINEL_VALUES, Finding, FindingKind

# A level with fewer rows over all sites is as likely a typing error as a category.
_MIN_LEVEL_COUNT = 5
# Fewer numbers are codes. So are this many, unless they are equally spaced.
_MIN_SCALE_POINTS = 4
_MIN_CONSTANT_COUNT = 50
_MAX_CODE_DISTANCE = 10  # in standard deviations


@dataclass(frozen=True)
class RoleColumn:
    """`role` is the column's name in messages, such as "treatment"."""

    role: str
    variable: Variable
    descriptions: Mapping[str, DescribeResponse]
    study: StudyDefinition

    @property
    def definition(self) -> VariableDefinition | None:
        return self.study.get_variable(self.variable.name)

    def __str__(self) -> str:
        return f"the {self.role} {self.variable.name!r}"

    @property
    def has_declared_levels(self) -> bool:
        is_listed = bool(self.definition and self.definition.levels)
        return is_listed or self.variable.is_ordered

    @property
    def is_number(self) -> bool:
        """Whether the column is beyond doubt a quantity, as opposed to the codes of categories."""
        variable = self.variable
        is_clear = variable.is_declared or ValueFlag.MANY_VALUES in variable.flags
        return variable.kind is ColumnKind.NUMERIC and is_clear

    @property
    def is_scale(self) -> bool:
        """Whether the column's few numbers look like a count or the points of a scale."""
        numbers = labels.parse_numbers(self.variable.levels) or []
        is_even = len({round(b - a, 9) for a, b in pairwise(numbers)}) == 1
        is_long = len(numbers) >= _MIN_SCALE_POINTS + (not is_even)
        return self.variable.kind is ColumnKind.NUMERIC and is_long

    def build_error(
        self,
        kind: QuestionKind,
        text: str,
        lines: StudyLines | None = None,
        *,
        sites: Sequence[str] = (),
        options: Sequence[str] = (),
        choices: Sequence[str] = (),
    ) -> InputError:
        """Return an error with `text` and the study `lines`, also as a structured question."""
        text, lines = text[:1].upper() + text[1:], lines or {}
        columns = (self.variable.name,)
        question = Question(
            kind, text, columns, tuple(sites), tuple(options), tuple(choices), lines
        )
        return InputError(f"{text} {format_study_lines(lines)}".rstrip(), options, [question])

    def match_label(self, requested: str, option: str) -> str:
        """Return the level that the user's `requested` denotes, or raise InputError."""
        levels = self.variable.levels
        index = labels.find_level_index(labels.canonicalize_label(requested), levels)
        if index is not None:
            return levels[index]
        hint = (
            f"Choose from {format_names(levels)}."
            if levels
            else "It is continuous, so omit the level."
        )
        name = self.variable.name
        text = f"The sites have too few rows, or none, where {name!r} is {requested!r}. {hint}"
        raise self.build_error(QuestionKind.LEVEL, text, options=[option], choices=levels)

    def describe_values(self) -> str:
        """Return the released values, and the sites if they are few, for use in a sentence."""
        variable = self.variable
        values = f"the values {format_names(variable.levels)}" if variable.levels else "many values"
        others = ", and others that are too rare to name" * variable.has_other_values
        return f"{values}{others} at {self._format_sites(variable.sites)}"

    def validate_cells(self, *, has_time: bool) -> None:
        """Raise InputError if a site merged, dropped or reinterpreted any cell on a guess."""
        self._reject_varying_rows("last" if self.role == "outcome" and not has_time else "first")
        name, flags = self.variable.name, self.variable.flags
        codes = self._find_suspect_codes()
        if codes or ValueFlag.GUESSED_CELLS in flags:
            sites = sorted({*codes, *self._list_flagged_sites(ValueFlag.GUESSED_CELLS)})
            values = format_names(sorted({code for site in codes.values() for code in site}))
            text = (
                f"{self} has {f'the value {values}' if values else 'values'} at "
                f"{self._format_sites(sites)}, which may stand for unknown or be in another unit. "
                "List such values under `missing`. An empty list there states that all are real."
            )
            lines = remedies.draft_missing_codes(
                name, {site: codes.get(site, []) for site in sites}
            )
            raise self.build_error(QuestionKind.MISSING_CODE, text, lines, sites=sites)
        if ValueFlag.INVALID_CELLS in flags:
            sites = self._list_flagged_sites(ValueFlag.INVALID_CELLS)
            text = (
                f"{self} has values at {self._format_sites(sites)} that are unreadable or outside "
                "the data dictionary, and omitting those patients could bias the effect. The site "
                "can see the values by checking its table. Map them under its `recode`, or list "
                "them under `missing`."
            )
            raise self.build_error(QuestionKind.THIRD_VALUE, text, sites=sites)
        if (
            sites := list(self._list_findings({FindingKind.CHECKBOX}))
        ) and not self.variable.is_declared:
            text = (
                f"{self} has one value or a blank at {self._format_sites(sites)}, and a blank may "
                "mean no or unknown. If it means no, declare the type."
            )
            raise self.build_error(
                QuestionKind.MISSING_CODE, text, {"types": {name: "binary"}}, sites=sites
            )

    def validate_time(self, outcome: str) -> None:
        """Raise InputError unless this is a time that every patient can have."""
        name, flags = self.variable.name, self.variable.flags
        if not self.variable.quantiles and self.variable.kind is not ColumnKind.NUMERIC:
            raise InputError(
                f"The {self.role} {name!r} is not numeric. Supply it as a number, such as days."
            )
        if ValueFlag.NEGATIVE_TIMES in flags:
            sites = self._list_flagged_sites(ValueFlag.NEGATIVE_TIMES)
            text = (
                f"{self} is negative in some rows at {self._format_sites(sites)}. Correct them, or "
                "list the value under `missing`."
            )
            raise self.build_error(QuestionKind.MISSING_CODE, text, sites=sites)
        if ValueFlag.MISSING_BY_OUTCOME in flags:
            sites = self._list_flagged_sites(ValueFlag.MISSING_BY_OUTCOME)
            text = (
                f"Whether {self} is missing, or only a placeholder, depends on the outcome "
                f"{outcome!r} at {self._format_sites(sites)}, so patients would be dropped "
                "according to their outcome. Derive a time that every patient has, such as the "
                "time of the event or else of the last contact."
            )
            raise self.build_error(
                QuestionKind.MISSING_TIME,
                text,
                remedies.draft_derived_time(name, self.descriptions),
                sites=sites,
            )

    def reject_contaminated_indicator(self) -> None:
        """Raise InputError if an undeclared number with many values is 0 or 1 in most of a site."""
        variable = self.variable
        if variable.is_declared or ValueFlag.MANY_VALUES not in variable.flags:
            return
        large = [
            v
            for v in variable.site_values.values()
            if v.rough_observed_count >= _MIN_CONSTANT_COUNT
        ]
        if any(v.levels == ("0", "1") or set(v.quantiles[2:-2]) == {0, 1} for v in large):
            sites = self._list_flagged_sites(ValueFlag.MANY_VALUES)
            text = (
                f"{self} is mostly 0 or 1, but has many other values at "
                f"{self._format_sites(sites)}. Correct them, or list the variable's `levels`. If "
                "it is a quantity, declare it numeric."
            )
            lines = {"types": {variable.name: "numeric"}}
            raise self.build_error(QuestionKind.THIRD_VALUE, text, lines, sites=sites)

    def reject_stray_values(self, expected: Collection[str]) -> None:
        """Raise InputError if a value beyond two may be an error, or another site's coding.

        A level is accounted for if it is `expected` or declared, or if several sites use it for
        enough patients. If a site withholds its own values, that excuses only words.
        """
        variable = self.variable
        if self.has_declared_levels or (
            len(variable.levels) <= 2 and not variable.has_other_values
        ):
            return
        ranked = sorted(variable.levels, key=lambda label: -variable.get_rough_count(label))
        usual = list(dict.fromkeys([*expected, *ranked]))[
            : max(2, len(expected) + (self.role == "outcome"))
        ]
        stray = [label for label in variable.levels if label not in usual and self._is_stray(label)]
        if not (stray or variable.has_other_values):
            return
        holders = {label: variable.list_label_sites(label) for label in stray}
        sites = {site for label_sites in holders.values() for site in label_sites}
        sites.update(
            self._list_flagged_sites(ValueFlag.OTHER_VALUES) if variable.has_other_values else ()
        )
        values = f"the value {format_names(stray)}" if stray else "a value that is too rare to name"
        text = (
            f"Besides {format_names([k for k in variable.levels if k not in stray])}, {self} has "
            f"{values} at {self._format_sites(sorted(sites))}. Correct it, map it under the site's "
            "`recode`, or list it under `missing`. If it is a real category, list all the "
            "variable's `levels`."
        )
        codes = {site: [k for k in stray if site in holders[k]] for site in sorted(sites)}
        lines = (
            remedies.draft_missing_codes(variable.name, codes)
            if stray and all(holders.values())
            else {}
        )
        lines = lines or (
            {"missing": {variable.name: stray}}
            if stray
            else remedies.draft_levels(variable, self.descriptions, self.study)
        )
        raise self.build_error(
            QuestionKind.THIRD_VALUE, text, lines, sites=sorted(sites), choices=stray
        )

    def _find_suspect_codes(self) -> dict[str, list[str]]:
        """Return, by site, the values that probably stand for unknown."""
        variable, guessing = self.variable, self._list_flagged_sites(ValueFlag.GUESSED_CELLS)
        codes = {
            site: [str(SENTINEL_VALUES[finding.count]) for finding in findings]
            for site, findings in self._list_findings(SENTINEL_KINDS).items()
            if site in guessing or any(self._is_influential(site, f) for f in findings)
        }
        # A measurement that is the same in all of a large site's patients was not taken there.
        if self.role == "outcome" and ValueFlag.MANY_VALUES in variable.flags:
            for site, values in variable.site_values.items():
                is_large = values.rough_observed_count >= _MIN_CONSTANT_COUNT
                if is_large and len(values.levels) == 1 and not values.rough_minority_count:
                    codes[site] = [] if self._is_verbatim(site) else list(values.levels)
        return {site: values for site, values in codes.items() if values}

    def _is_influential(self, site: str, finding: Finding) -> bool:
        """Return whether a code that is read as a value is frequent or extreme enough to matter."""
        variable, code = self.variable, SENTINEL_VALUES[finding.count]
        if finding.kind is not FindingKind.LIKELY_SENTINEL:
            return False
        is_frequent = (
            site in variable.site_values and code in variable.site_values[site].quantiles[1:-1]
        )
        is_extreme = abs(code - variable.centre) > _MAX_CODE_DISTANCE * variable.spread
        return bool(variable.levels) or is_frequent or is_extreme

    def _is_verbatim(self, site: str) -> bool:
        return self.study.for_site(site).get_column_rule(self.variable.name).is_verbatim

    def _is_stray(self, label: str) -> bool:
        variable = self.variable
        if variable.get_rough_count(label) < _MIN_LEVEL_COUNT:
            return True
        if (numbers := labels.parse_numbers(variable.levels)) and self.role == "outcome":
            # Codes for unknown are negative, or apart from the consecutive codes of real outcomes.
            number = float(label)
            if number < 0 or {number - 1, number + 1}.isdisjoint(numbers):
                return True
        if label in variable.single_site_levels:
            return len(variable.sites) > 1
        is_verified = (
            len(variable.site_values) == len(variable.sites)
            or len(variable.list_label_sites(label)) > 1
        )
        return labels.parse_numbers([label]) is not None and not is_verified

    def _reject_varying_rows(self, end: str) -> None:
        if ValueFlag.DIFFERS_WITHIN_PATIENT not in self.variable.flags:
            return
        sites = self._list_flagged_sites(ValueFlag.DIFFERS_WITHIN_PATIENT)
        keys = list(
            dict.fromkeys(
                key for s in sites or self.variable.sites for key in self.descriptions[s].row_keys
            )
        )
        keys = [key for key in keys if fold_name(key) != fold_name(self.variable.name)]
        text = f"A patient's rows differ in {self} at {self._format_sites(sites)}"
        text += f", and they are told apart by {format_names(keys)}." if keys else "."
        if self.role == "treatment":
            text += (
                " This is the layout of a crossover trial or of a time-varying treatment, which "
                "needs a model of repeated measurements. To compare one row per patient instead,"
            )
        else:
            text += " To say which row is meant,"
        text += " select it with the study's `include`, or take the first or last with `index_row`."
        lines = remedies.draft_row_selection(keys[0], end, self.descriptions) if keys else {}
        raise self.build_error(QuestionKind.INDEX_ROW, text, lines, sites=sites, choices=keys)

    def _list_findings(self, kinds: Collection[FindingKind]) -> dict[str, list[Finding]]:
        key = fold_name(self.variable.name)
        findings = {
            site: [f for f in d.findings if f.kind in kinds and fold_name(f.columns[0]) == key]
            for site, d in self.descriptions.items()
        }
        return {site: found for site, found in findings.items() if found}

    def _list_flagged_sites(self, flag: ValueFlag) -> list[str]:
        return [site for site, values in self.variable.site_values.items() if flag in values.flags]

    def _format_sites(self, sites: Sequence[str]) -> str:
        """Name `sites`. With none, only the group's total showed the fault."""
        if sites:
            return f"site{'s' * (len(sites) > 1)} {format_names(sites)}"
        withheld = [site for site in self.variable.sites if site not in self.variable.site_values]
        if len(withheld) == 1:
            return f"site {withheld[0]!r}"
        return f"one or more of the sites {format_names(withheld or self.variable.sites)}"
