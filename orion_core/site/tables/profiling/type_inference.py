"""The choice of a numeric or categorical parser for each column, from its cells' formats."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import polars as pl

from orion_core.base.constants import MAX_LEVELS, MIN_ROWS
from orion_core.base.declarations import ColumnRule, ColumnType, SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.messages.describe import MAX_DISCRETE_VALUES
from orion_core.messages.findings import FindingKind
from orion_core.site.tables import name_patterns
from orion_core.site.tables.categorical_parser import CategoricalParser
from orion_core.site.tables.cell_text import is_missing_marker, is_non_response
from orion_core.site.tables.name_patterns import contains_keyword, is_date_name, is_named_identifier
from orion_core.site.tables.numeric_parser import NumericParser, extract_numbers
from orion_core.site.tables.partitions import Parser
from orion_core.site.tables.profiling.text_profile import TextProfile
from orion_core.site.tables.selection import map_source_names
from orion_core.site.tables.sources.raw import Chunk, RawTable

_MIN_MEAN_TIME_OF_DAY = 0.25  # In days. Hospital events rarely average earlier than 06:00.


@dataclass(frozen=True)
class ColumnFormat:
    """How to parse a column, if it can be parsed, and the reason not to model it, if any."""

    parser: Parser | None
    exclusion: FindingKind | None = None
    finding_counts: Mapping[FindingKind, int] = field(default_factory=dict)
    unit: str = ""  # Empty unless `min_category` cells state it, since it may leave the site.


@dataclass(frozen=True, eq=False)
class _RenamedChunk:
    chunk: Chunk
    source_names: Mapping[str, str]

    @property
    def row_count(self) -> int:
        return self.chunk.row_count

    def load_columns(self, names: Sequence[str]) -> list[pl.Series]:
        return self.chunk.load_columns([self.source_names[name] for name in names])


def resolve_columns(raw: RawTable, declared: SiteDeclarations) -> RawTable:
    """Return `raw` under study names, with each column's declarations in `implied_rules`.

    Declarations take precedence over the metadata of the source.
    """
    source_names, rules = map_source_names(raw.dtypes, declared), {}
    for name, source_name in source_names.items():
        rule, implied = declared.get_column_rule(source_name), raw.implied_rules.get(source_name)
        is_open = implied and not rule.ordinal_levels and rule.type in (None, implied.type)
        if implied and is_open and len(levels := implied.ordinal_levels) <= MAX_LEVELS:
            missing = rule.missing + tuple(filter(is_non_response, levels * rule.infers_sentinels))
            rule = replace(rule, type=implied.type, ordinal_levels=levels, missing=missing)
        rules[name] = rule
    dtypes = {name: raw.dtypes[source_name] for name, source_name in source_names.items()}
    chunks = [_RenamedChunk(chunk, source_names) for chunk in raw.chunks]
    return replace(raw, dtypes=dtypes, chunks=chunks, implied_rules=rules)


def infer_formats(
    raw: RawTable, rules: Mapping[str, ColumnRule], decimal: str | None, min_category: int
) -> dict[str, ColumnFormat]:
    """Return the format of each column in `rules`, given the declared `decimal` mark, if any."""
    formats = {name: _infer_dtype_format(raw.dtypes[name], rule) for name, rule in rules.items()}
    profiles = {
        name: TextProfile(rule.missing, rule.type not in (None, ColumnType.NUMERIC))
        for name, rule in rules.items()
        if not formats[name]
    }
    for chunk in raw.chunks if profiles else ():
        for profile, cells in zip(profiles.values(), chunk.load_columns([*profiles]), strict=True):
            profile.add_chunk(cells)

    has_points = "." in (decimal or raw.decimal_marks) or raw.separator == ","
    numeric = {n: p for n, p in profiles.items() if _is_numeric_text(n, p, rules[n], has_points)}
    marks = raw.decimal_marks.union(*(+profile.counts_by_mark for profile in numeric.values()))
    for name, profile in profiles.items():
        if _is_duration(name, profile, rules[name]):
            counts = {FindingKind.UNREADABLE: profile.observed_count - profile.duration_count}
            parser = NumericParser(profile.missing, is_duration=True)
            formats[name] = ColumnFormat(parser, None, {k: n for k, n in counts.items() if n})
        elif name in numeric:
            mark = decimal or _infer_decimal_mark(name, profile, marks, raw.separator)
            formats[name] = _infer_numeric_format(name, profile, mark, min_category)
        else:
            formats[name] = _infer_label_format(name, profile, rules[name], min_category)
    return {name: column_format for name, column_format in formats.items() if column_format}


def _infer_dtype_format(dtype: pl.DataType, rule: ColumnRule) -> ColumnFormat | None:
    """Return the format that `dtype` implies, or None if it depends on the cells."""
    if rule.type is ColumnType.IGNORE:
        return ColumnFormat(None, FindingKind.IGNORED)
    if dtype.is_numeric() or dtype == pl.Duration or (dtype == pl.Boolean and rule.type):
        is_numeric = rule.type in (None, ColumnType.NUMERIC)
        return ColumnFormat(NumericParser(rule.missing)) if is_numeric else None
    if dtype in (pl.String, pl.Boolean, pl.Categorical, pl.Enum, pl.Null):
        return None
    return ColumnFormat(None, FindingKind.DATE if dtype.is_temporal() else FindingKind.UNSUPPORTED)


def _infer_numeric_format(
    name: str, profile: TextProfile, decimal_mark: str, min_category: int
) -> ColumnFormat:
    unit, parsed_count = _infer_unit(profile)
    if not _has_enough_numbers(profile):
        raise InputError(
            f"column {name!r} must be numeric, but most of its cells are text. Correct them, or "
            "declare its type as `category`."
        )
    counts = {
        FindingKind.UNREADABLE: profile.observed_count - parsed_count,
        FindingKind.DETECTION_LIMIT: profile.detection_limit_count,
    }
    parser = NumericParser(profile.missing, decimal_mark == ",", unit)
    common_unit = unit if profile.counts_by_unit[unit] >= min_category else ""
    return ColumnFormat(parser, None, {kind: n for kind, n in counts.items() if n}, common_unit)


def _infer_label_format(
    name: str, profile: TextProfile, rule: ColumnRule, min_category: int
) -> ColumnFormat:
    # If there are too many labels to track, the parser has no levels.
    parser = CategoricalParser.from_counts(name, profile.raw_counts or {}, rule)
    if profile.raw_counts is not None and not parser.level_indices:
        return ColumnFormat(None, FindingKind.EMPTY)
    counts, row_count = parser.counts, sum(parser.counts.values()) or profile.observed_count
    common = [count for count in counts.values() if count >= min_category]
    level_count = len(common) + (len(common) < len(counts))
    exceeds_limit = profile.raw_counts is None or level_count > MAX_LEVELS
    has_many_labels = exceeds_limit or len(counts) > MAX_DISCRETE_VALUES
    # Under a date's name, labels with digits are dates in any locale, such as wrz-93.
    digit_count = sum(bool(re.search(r"\d\d", label)) for label in counts if is_date_name(name))
    if rule.type:
        max_levels = 2 if rule.type is ColumnType.BINARY else MAX_LEVELS
        if exceeds_limit or (rule.type is not ColumnType.CATEGORICAL and len(counts) > max_levels):
            raise InputError(
                f"column {name!r} is declared {rule.type}, but exceeds the limit of {max_levels} "
                "levels. Group its values, list missing-value codes under `missing`, or declare "
                "another type."
            )
    elif profile.date_count > 0.8 * row_count or digit_count > 0.8 * len(counts) > MIN_ROWS:
        return ColumnFormat(None, FindingKind.DATE)
    elif 2 * profile.pair_count > row_count and has_many_labels:
        return ColumnFormat(None, FindingKind.TWO_NUMBERS)
    elif is_named_identifier(name, len(counts)):
        return ColumnFormat(parser, FindingKind.IDENTIFIER)
    elif exceeds_limit or (2 * sum(common) < row_count >= max(MIN_ROWS, min_category)):
        # A few labels may be a category at a small site, and repeated ones may be clusters.
        if counts and (not has_many_labels or 2 * len(counts) <= row_count):
            return ColumnFormat(parser, FindingKind.TOO_MANY_LEVELS)
        is_free_text = 2 * profile.multiword_count > row_count
        return ColumnFormat(None, FindingKind.FREE_TEXT if is_free_text else FindingKind.IDENTIFIER)
    spellings = {" ".join(unicodedata.normalize("NFC", r).split()) for r in parser.level_indices}
    is_merged = len(spellings) > sum(map(bool, counts.values()))
    return ColumnFormat(parser, None, {FindingKind.MERGED_SPELLINGS: 0} if is_merged else {})


def _infer_unit(profile: TextProfile) -> tuple[str, int]:
    """Return the column's unit and the count of numbers that have that unit or none.

    A unit on under 10% of cells is rejected, since it probably marks an exception.
    """
    counts = profile.counts_by_unit
    count, unit = max(((count, unit) for unit, count in counts.items() if unit), default=(0, ""))
    return (unit, counts[""] + count) if 10 * count >= profile.observed_count else ("", counts[""])


def _extract_distinct_numbers(profile: TextProfile) -> pl.DataFrame:
    cells = extract_numbers(pl.Series(list(profile.raw_counts or ()), dtype=pl.String))
    return cells.filter(pl.any_horizontal(pl.col("point", "comma").is_not_null()))


def _has_enough_numbers(profile: TextProfile) -> bool:
    """Return whether most cells are numbers, or the rest repeat a few notes such as "not done"."""
    if 2 * _infer_unit(profile)[1] >= profile.observed_count:
        return True
    number_count = _extract_distinct_numbers(profile).height
    note_count = len(profile.raw_counts or ()) - number_count
    unit_count = sum(map(bool, profile.counts_by_unit))
    return unit_count < 2 and note_count <= MAX_DISCRETE_VALUES < number_count


def _is_numeric_text(name: str, profile: TextProfile, rule: ColumnRule, has_points: bool) -> bool:
    """`has_points` is true if the rest of the table rules out a decimal comma."""
    if rule.type:
        return rule.type is ColumnType.NUMERIC
    parsed_count = _infer_unit(profile)[1]
    if (
        not parsed_count
        or profile.date_count > parsed_count
        or _is_coded(name, profile, has_points)
    ):
        return False
    if profile.raw_counts is None or len(profile.raw_counts) > MAX_DISCRETE_VALUES:
        return _has_enough_numbers(profile)
    # In a low-cardinality column, "2" and "2a" are two stages, not one number with a unit.
    parsed_count = max(profile.counts_by_unit.values())
    if parsed_count == profile.observed_count and not profile.detection_limit_count:
        return True
    # "<65" and "65+" are two bins, although both would parse as 65.
    exact_count = (~_extract_distinct_numbers(profile)["is_bound"]).sum()
    return exact_count > 1 and parsed_count >= 0.95 * profile.observed_count


def _is_duration(name: str, profile: TextProfile, rule: ColumnRule) -> bool:
    """Return whether a column holds H:MM cells that are durations instead of times of day."""
    count = profile.duration_count
    if rule.type not in (None, ColumnType.NUMERIC) or count <= 0.8 * profile.observed_count:
        return False
    is_plausible = profile.max_days > 1 or profile.total_days / count < _MIN_MEAN_TIME_OF_DAY
    return bool(rule.type) or is_plausible or contains_keyword(name_patterns.DURATION, name)


def _is_coded(name: str, profile: TextProfile, has_points: bool) -> bool:
    """Return whether numeric-looking cells are codes such as 0389, or option lists such as 1,2."""
    cells = [cell.strip() for cell in profile.raw_counts or () if not is_missing_marker(cell)]
    if profile.code_count and contains_keyword(name_patterns.CODED, name):
        return True
    if profile.code_count > 1 and cells:
        # Fixed-width exports also zero-pad measurements, but those cover a tenth of their range.
        numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 20]
        return len(numbers) > 0.8 * len(cells) and max(numbers) - min(numbers) >= 10 * len(numbers)
    if not all(re.fullmatch(r"\d\d?(([,;|] ?| )\d\d?)*", cell) for cell in cells):
        return False
    selections = [list(map(int, re.findall(r"\d+", cell))) for cell in cells]
    multiple = [options for options in selections if len(options) > 1]
    if not multiple or any(options != sorted(set(options)) for options in multiple):
        return False
    single = {options[0] for options in selections if len(options) == 1}
    may_be_decimal = all(re.fullmatch(r"\d+(,\d+)?", cell) for cell in cells)
    return not may_be_decimal or (has_points and single.issuperset(chain(*multiple)))


def _infer_decimal_mark(
    name: str, profile: TextProfile, table_marks: frozenset[str], separator: str | None
) -> str:
    """Disambiguate 1,234 and 1.234 by the column's other cells, or else by the other columns."""
    if profile.counts_by_mark["."] != profile.counts_by_mark[","]:
        return profile.counts_by_mark.most_common(1)[0][0]
    example, marks = profile.ambiguous_example, table_marks.union("." * (separator == ","))
    if example is None or not (marks or "," in example or separator == ";"):
        return "."
    if len(marks) == 1:
        return min(marks)
    raise InputError(
        f"column {name!r} contains {example!r}, which may have a decimal mark or a thousands "
        'separator. Declare `decimal: "."` or `decimal: ","`.'
    )
