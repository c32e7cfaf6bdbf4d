"""Resolution of a study against one site's columns, which gives the plan to compute them."""

from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import polars as pl

from orion_core.base.declarations import ColumnRule, ColumnType
from orion_core.base.errors import InputError
from orion_core.base.expressions import parse_expression
from orion_core.base.labels import parse_yes_no
from orion_core.base.names import fold_name, suggest_name
from orion_core.base.study import SiteHarmonisation, StudyDefinition, VariableDefinition
from orion_core.base.study_errors import StudyError, StudyFaultCode
from orion_core.base.study_validation import (
    resolve_conversion,
    resolve_expression,
    sort_derivations,
)
from orion_core.messages.findings import SENTINEL_VALUES, Finding, FindingKind
from orion_core.site.tables.categorical_parser import CategoricalParser
from orion_core.site.tables.harmonisation.columns import (
    ColumnConverter,
    check_dictionary,
    match_label,
)
from orion_core.site.tables.harmonisation.dates import AmbiguousDateError, DateParser
from orion_core.site.tables.harmonisation.operators import (
    DATETIME,
    TypeMismatchError,
    evaluate_expression,
    evaluate_predicate,
)
from orion_core.site.tables.harmonisation.plan import ColumnPlan, Derivation
from orion_core.site.tables.inference.sentinel_candidates import find_outlying_sentinels
from orion_core.site.tables.numeric_parser import NumericParser
from orion_core.site.tables.profiling.table_profile import TableProfile
from orion_core.site.tables.profiling.type_inference import infer_formats
from orion_core.site.tables.sources.raw import Chunk, RawTable

_UNDEFINED = VariableDefinition()


@dataclass(frozen=True, eq=False)
class _RecodedChunk:
    chunk: Chunk
    dtypes: Mapping[str, pl.DataType]
    converters: Mapping[str, ColumnConverter]

    @property
    def row_count(self) -> int:
        return self.chunk.row_count

    def load_columns(self, names: Sequence[str]) -> list[pl.Series]:
        pairs = zip(names, self.chunk.load_columns(names), strict=True)
        return [self.converters[n].recode_cells(cells.cast(self.dtypes[n])) for n, cells in pairs]


class ColumnPlanner:
    """Resolves `study` against `raw`, which has study names. Each method may raise StudyError.

    Only the columns in `allowed` may be used. Those in `date_names` are read only as dates.
    """

    def __init__(
        self,
        site: str,
        raw: RawTable,
        study: StudyDefinition,
        declared: SiteHarmonisation,
        allowed: Collection[str],
        date_names: Collection[str],
    ) -> None:
        self._site, self._raw, self._study, self._declared = site, raw, study, declared
        self._allowed = {fold_name(name): name for name in allowed}
        self._date_keys = set(map(fold_name, date_names))
        self._recodes, self._dates, self._units = (
            {self._find_key(name): name for name in names}
            for names in (declared.recode, declared.dates, declared.units)
        )
        self.derived_lines = sort_derivations(study, declared.derive)
        self._derived_keys = set(map(fold_name, self.derived_lines))
        self.findings: list[Finding] = []

    def build_plan(self, order_name: str | None) -> ColumnPlan:
        """Return the plan. `order_name` is the source column that sorts a patient's rows."""
        inputs = {*self._list_expression_inputs(), *filter(None, [order_name])}
        for key, name in self._allowed.items():
            variable = self._study.get_variable(key) or _UNDEFINED
            is_changed = key in self._recodes or key in self._units
            if (is_changed or variable.levels or variable.range) and key not in self._derived_keys:
                inputs.add(name)
        plan = ColumnPlan(
            {fold_name(name): name for name in self._raw.dtypes},
            {fold_name(name): dtype for name, dtype in self._raw.dtypes.items()},
            {fold_name(n): c for n, c in self._build_converters(sorted(inputs)).items()},
            {
                fold_name(name): Derivation(
                    resolve_expression(self._study, line),
                    self._study.get_variable(name) or _UNDEFINED,
                )
                for name, line in self.derived_lines.items()
            },
        )
        self._validate_types(plan)
        return plan

    def _find_key(self, name: str) -> str:
        """Return the folded study name of a column that is named before or after `rename`."""
        key = fold_name(name)
        return key if key in self._allowed else fold_name(self._declared.get_study_name(name))

    def _list_expression_inputs(self) -> Iterator[str]:
        criteria = (("", line) for line in self._study.include)
        for target, line in (*self.derived_lines.items(), *criteria):
            for column in parse_expression(line).columns:
                key = fold_name(column)
                if key in self._derived_keys and key != fold_name(target):
                    continue
                if key not in self._allowed:
                    hint = suggest_name(column, [*self._allowed.values(), *self.derived_lines])
                    raise StudyError(self._site, StudyFaultCode.UNKNOWN_COLUMN, line, column, hint)
                yield self._allowed[key]

    def _build_converters(self, names: Sequence[str]) -> dict[str, ColumnConverter]:
        converters = {name: self._start_converter(name) for name in names}
        raw = self._raw
        recoded = replace(
            raw,
            dtypes={
                name: converter.recode_cells(pl.Series([], dtype=raw.dtypes[name])).dtype
                for name, converter in converters.items()
            },
            chunks=[_RecodedChunk(chunk, raw.dtypes, dict(converters)) for chunk in raw.chunks],
        )
        for name, converter in converters.items():
            with self._report_unreadable(name):
                converters[name] = self._add_parser(name, converter, recoded)
        # A range is a declaration, and replaces the inference of sentinels.
        rules = {
            name: ColumnRule(ColumnType.NUMERIC)
            for name, converter in converters.items()
            if isinstance(converter.parser, NumericParser)
            and raw.implied_rules[name].infers_sentinels
            and not converter.variable.range
        }
        for name, labels in self._infer_sentinels(recoded, rules):
            parser = converters[name].parser
            if isinstance(parser, NumericParser):
                parser = replace(parser, missing=(*parser.missing, *labels))
                converters[name] = replace(converters[name], parser=parser)
        return converters

    def _start_converter(self, name: str) -> ColumnConverter:
        """Return the converter of source column `name`, without a parser."""
        key, dtype = fold_name(name), self._raw.dtypes[name]
        if dtype.is_nested() or dtype in (pl.Binary, pl.Object, pl.Time):
            raise StudyError(self._site, StudyFaultCode.UNREADABLE, column=name)
        recode = self._declared.recode[self._recodes[key]] if key in self._recodes else {}
        variable = None if key in self._derived_keys else self._study.get_variable(key)
        conversion = (
            resolve_conversion(self._study, self._declared, self._units[key])
            if key in self._units
            else (1, 0)
        )
        return ColumnConverter(
            self._raw.implied_rules[name].missing,
            {match_label(old): new for old, new in recode.items()},
            variable or _UNDEFINED,
            factor=conversion[0],
            offset=conversion[1],
        )

    def _add_parser(
        self, name: str, converter: ColumnConverter, recoded: RawTable
    ) -> ColumnConverter:
        key, variable, dtype = fold_name(name), converter.variable, recoded.dtypes[name]
        if not any(chunk.load_columns([name])[0].count() for chunk in recoded.chunks):
            return replace(converter, is_empty=True)
        if key in self._dates:
            declared_parser = DateParser((self._declared.dates[self._dates[key]],))
            try:
                declared_parser.parse_series(pl.Series(["1"]))
            except pl.exceptions.PolarsError:  # The format is invalid.
                raise StudyError(self._site, StudyFaultCode.NOT_A_DATE, column=name) from None
            return replace(converter, parser=declared_parser)
        if dtype.is_temporal():
            return replace(converter, parser=DateParser())
        is_date = variable.is_date or key in self._date_keys
        is_numeric = (
            bool(variable.range)
            or key in self._units
            or variable.effective_type is ColumnType.NUMERIC
        )
        if is_date or not (is_numeric or variable.levels):
            chunks = (chunk.load_columns([name])[0] for chunk in recoded.chunks)
            if date_parser := DateParser.from_chunks(name, chunks):
                return replace(converter, parser=date_parser)
            if is_date:
                raise StudyError(self._site, StudyFaultCode.NOT_A_DATE, column=name)
        if variable.levels and not is_numeric:
            return converter
        rule = ColumnRule(ColumnType.NUMERIC if is_numeric else None)
        column_format = infer_formats(recoded, {name: rule}, self._declared.decimal, 1)[name]
        parser = column_format.parser
        if isinstance(parser, NumericParser):
            if count := column_format.finding_counts.get(FindingKind.DETECTION_LIMIT):
                self.findings.append(Finding(FindingKind.DETECTION_LIMIT, (name,), count))
            return replace(converter, parser=parser)
        labels = list(parser.counts) if isinstance(parser, CategoricalParser) else []
        # A single letter alone, such as f, may mean anything.
        is_yes_no = all(map(parse_yes_no, labels)) and len("".join(labels)) > 1
        return replace(converter, is_yes_no=is_yes_no)

    def _infer_sentinels(
        self, recoded: RawTable, rules: Mapping[str, ColumnRule]
    ) -> Iterator[tuple[str, Sequence[str]]]:
        """Yield the undeclared codes, such as 999, that arithmetic would turn into values."""
        # Profiling is slow, and only a number at either extreme can be a sentinel.
        suspects = {name for name in rules if not recoded.dtypes[name].is_numeric()}
        numeric = sorted(rules.keys() - suspects)
        for chunk in recoded.chunks if numeric else ():
            for name, numbers in zip(numeric, chunk.load_columns(numeric), strict=True):
                extremes = {numbers.min(), numbers.max()}
                if extremes.intersection(SENTINEL_VALUES) and extremes != {0, 1}:
                    suspects.add(name)
        profile = TableProfile(recoded, self._declared.decimal, min_category=1)
        profile = profile.add_rules({name: rules[name] for name in sorted(suspects)})
        for column in profile.columns:
            for finding, labels in find_outlying_sentinels(column):
                self.findings.append(finding)
                yield column.name, labels

    def _validate_types(self, plan: ColumnPlan) -> None:
        """Evaluate every expression on empty columns."""
        columns, _ = replace(plan, derivations={}).compute_columns(None, plan.converters)
        for name, line in (*self.derived_lines.items(), *(("", x) for x in self._study.include)):
            variable = self._study.get_variable(name) or _UNDEFINED
            try:
                evaluate = evaluate_expression if name else evaluate_predicate
                values = evaluate(resolve_expression(self._study, line), columns).clear()
            except TypeMismatchError:
                raise StudyError(self._site, StudyFaultCode.TYPE_MISMATCH, line) from None
            columns[fold_name(name)] = check_dictionary(values, variable).values
            if variable.range and values.dtype == pl.String:
                raise StudyError(self._site, StudyFaultCode.NOT_NUMERIC, line, name)
        for name, variable in self._study.variables.items():
            is_date = fold_name(name) in columns and columns[fold_name(name)].dtype == DATETIME
            if is_date and (
                variable.range or variable.effective_type not in (None, ColumnType.IGNORE)
            ):
                raise StudyError(self._site, StudyFaultCode.DATE_AS_VARIABLE, column=name)

    @contextmanager
    def _report_unreadable(self, name: str) -> Generator[None]:
        try:
            yield
        except AmbiguousDateError:
            raise StudyError(self._site, StudyFaultCode.AMBIGUOUS_DATE, column=name) from None
        except StudyError:
            raise
        except InputError as error:
            raise StudyError(
                self._site, StudyFaultCode.NOT_NUMERIC, "", name, f"At the site: {error}"
            ) from None
