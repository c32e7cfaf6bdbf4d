"""Data quality findings of a site: a kind, column names and a count, but never free text."""

from dataclasses import dataclass
from enum import StrEnum


class FindingKind(StrEnum):
    # The column is excluded from the table.
    CONSTANT = "constant"
    NEARLY_CONSTANT = "nearly_constant"
    EMPTY = "empty"
    IDENTIFIER = "identifier"
    DATE = "date"
    FREE_TEXT = "free_text"
    TOO_MANY_LEVELS = "too_many_levels"
    TWO_NUMBERS = "two_numbers"
    REPEATED_NAME = "repeated_name"
    ORDER_OF_VISITS = "order_of_visits"
    UNSUPPORTED = "unsupported"
    IGNORED = "ignored"
    FOLLOW_UP = "follow_up"  # It is the second column's follow-up time, and is merged into it.
    # The first column is a function of the others. All are kept, and the study selects among them.
    DUPLICATE = "duplicate"
    FORMULA = "formula"
    GROUPING = "grouping"
    DUMMIES = "dummies"  # The site built the first, categorical column from the others.
    # The column is used.
    RARE_LEVELS = "rare_levels"
    MERGED_SPELLINGS = "merged_spellings"
    DETECTION_LIMIT = "detection_limit"
    UNREADABLE = "unreadable"
    INFINITE = "infinite"
    OUTSIDE_DICTIONARY = "outside_dictionary"
    EXCLUDED_AS_INVALID = "excluded_as_invalid"  # Such values made an inclusion criterion null.
    UNDECIDED = "undecided_condition"  # A derived condition is null, as one input is missing.
    UNORDERED_ROWS = "unordered_rows"  # `index_row` ignored rows that lack the column.
    OUTLIERS = "outliers"
    CLIPPED = "clipped"  # Less extreme than OUTLIERS. It is not sent if its count is small.
    SENTINEL = "missing_code"
    LIKELY_SENTINEL = "likely_missing_code"
    SHARED_SENTINEL = "shared_code"  # It occurs in the same rows of the second column.
    IMPUTED_VALUES = "filled_gaps"
    SECOND_UNIT = "second_unit"
    SKIPPED = "skipped"  # The second column is its filter question.
    CHECKBOX = "checkbox"
    LIKELY_FOLLOW_UP = "likely_follow_up"
    # The columns were all measured at one visit. The count is its number.
    VISIT = "visit"
    # The finding concerns the whole table.
    REPEATED_PATIENTS = "repeated_patients"
    MISSING_PATIENT_IDS = "rows_of_nobody"
    SKIPPED_ROWS = "skipped_rows"
    SHORT_ROWS = "short_rows"
    UNNAMED_COLUMNS = "unnamed_columns"
    REPEATED_ROWS = "repeated_rows"


CONSTANT_KINDS = frozenset({FindingKind.CONSTANT, FindingKind.NEARLY_CONSTANT})
# The column is excluded from fits, but an effect estimate can still use it.
EFFECT_ONLY_KINDS = CONSTANT_KINDS | {FindingKind.FOLLOW_UP}
EXCLUDED_KINDS = CONSTANT_KINDS | {
    FindingKind.EMPTY,
    FindingKind.IDENTIFIER,
    FindingKind.DATE,
    FindingKind.FREE_TEXT,
    FindingKind.TOO_MANY_LEVELS,
    FindingKind.TWO_NUMBERS,
    FindingKind.REPEATED_NAME,
    FindingKind.ORDER_OF_VISITS,
    FindingKind.UNSUPPORTED,
    FindingKind.IGNORED,
    FindingKind.FOLLOW_UP,
}
DERIVED_KINDS = frozenset(
    {FindingKind.DUPLICATE, FindingKind.FORMULA, FindingKind.GROUPING, FindingKind.DUMMIES}
)
SENTINEL_KINDS = frozenset({FindingKind.SENTINEL, FindingKind.LIKELY_SENTINEL})
# These count cells, rows, patients or rare levels. A small count is sent as MASKED_COUNT.
COUNTING_KINDS = frozenset(
    {
        FindingKind.RARE_LEVELS,
        FindingKind.DETECTION_LIMIT,
        FindingKind.UNREADABLE,
        FindingKind.INFINITE,
        FindingKind.OUTSIDE_DICTIONARY,
        FindingKind.EXCLUDED_AS_INVALID,
        FindingKind.UNDECIDED,
        FindingKind.UNORDERED_ROWS,
        FindingKind.OUTLIERS,
        FindingKind.CLIPPED,
        FindingKind.REPEATED_PATIENTS,
        FindingKind.MISSING_PATIENT_IDS,
        FindingKind.SKIPPED_ROWS,
        FindingKind.SHORT_ROWS,
    }
)
MASKED_COUNT = 0

MAX_VISITS = 1000

# Values that commonly stand for "unknown". A finding holds an index into this tuple, so that it
# cannot leak a measurement. The indices are part of the wire protocol: append only.
SENTINEL_VALUES = (
    *(0, -1, 9, -9, -8, -7, 77, 88, 97, 98, 99, -77, -88, -97, -98, -99),
    *(777, 888, 997, 998, 999, -777, -888, -997, -998, -999),
    *(7777, 8888, 9997, 9998, 9999, -7777, -8888, -9998, -9999),
    *(99999, -99999, 999999, -999999, 9999999, 99.9, -99.9, 999.9, -999.9, 99.99, 999.99),
)


@dataclass(frozen=True, order=True)
class Finding:
    """`count` counts cells, rows or levels. For SENTINEL_KINDS it indexes SENTINEL_VALUES."""

    kind: FindingKind
    columns: tuple[str, ...]
    count: int = 0
