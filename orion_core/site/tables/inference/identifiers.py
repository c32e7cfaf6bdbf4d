"""Detection of numeric columns that hold identifiers or dates instead of measurements."""

import math
from collections.abc import Sequence

import numpy as np

from orion_core.base.arrays import Floats
from orion_core.base.constants import MIN_ROWS
from orion_core.messages.findings import FindingKind
from orion_core.site.tables import name_patterns
from orion_core.site.tables.name_patterns import contains_keyword, is_amount_name, is_date_name
from orion_core.site.tables.profiling.table_profile import ColumnProfile, TableProfile
from orion_core.site.tables.table import TablePartition

# Serial days since 1900 or 1960, and all finer time units, exceed this for living patients.
_MIN_SERIAL_DAY = 3000
# Excel serial days: 1927, for an event such as birth, and 1995 to 2035.
_MIN_EVENT_DAY, _MIN_RECENT_DAY, _MAX_RECENT_DAY = 10_000, 34_700, 49_310
# The IQR divided by the range is 0.51 for a uniform, 0.41 for a rising and 0.29 for a normal shape.
_MIN_UNIFORM_IQR_RATIO = 0.35
_MIN_LONG_IDENTIFIER = 10**7
# With this many expected ties, a random column has none with probability about 1 in 100,000.
_MIN_EXPECTED_TIES = 12


def detect_identifier_or_date(column: ColumnProfile, profile: TableProfile) -> FindingKind | None:
    """Return IDENTIFIER or DATE for a numeric `column`, or None if it may be a measurement."""
    if not len(values := column.sorted_values):
        return None
    if values[len(values) // 2] > _MIN_SERIAL_DAY and (
        is_date_name(column.name) or (column.is_continuous and _is_excel_day(column.name, values))
    ):
        return FindingKind.DATE
    if not values[0].is_integer() or values[-1] - values[0] >= 2**63 or (values % 1).any():
        return None
    if _is_compact_date(values):
        return FindingKind.DATE
    if name_patterns.is_named_identifier(column.name, column.distinct_count):
        return FindingKind.IDENTIFIER
    # In a two-column table, a sequence is the axis of a series, such as the year.
    if column.distinct_count < max(0.9 * len(values), MIN_ROWS) or len(profile.columns) < 3:
        return None
    spacing = max(1, int(np.gcd.reduce((values - values[0]).astype(np.int64))))
    has_fixed_width = len(f"{column.minimum:.0f}") == len(f"{column.maximum:.0f}")
    is_long = values[0] >= _MIN_LONG_IDENTIFIER and has_fixed_width and spacing == 1
    is_key = is_long and column.distinct_count >= 0.999 * len(values)
    is_key = is_key or _has_too_few_ties(column, spacing, profile.partitions)
    return FindingKind.IDENTIFIER if is_key else None


def _is_excel_day(name: str, values: Floats) -> bool:
    """Return whether sorted `values` are unformatted Excel dates, uniform over recent years."""
    low, q1, q3, high = values[(len(values) * np.array([0.01, 0.25, 0.75, 0.99])).astype(int)]
    if high > _MAX_RECENT_DAY or contains_keyword(name_patterns.DURATION, name):
        return False
    if is_amount_name(name) or contains_keyword(name_patterns.LARGE_QUANTITY, name):
        return False
    if low >= _MIN_EVENT_DAY and contains_keyword(name_patterns.EVENT, name):
        return True
    is_uniform, is_rounded = q3 - q1 > _MIN_UNIFORM_IQR_RATIO * (high - low), not (values % 5).any()
    return bool(low >= _MIN_RECENT_DAY and is_uniform and not is_rounded)


def _is_compact_date(values: Floats) -> bool:
    """Return whether sorted `values` all have the form YYYYMMDD or YYYYMM."""
    if 190_000 < values[0] < values[-1] < 210_000:
        values = values * 100 + 1
    if values[0] < 19_000_000 or values[-1] > 21_000_000:
        return False
    month, day = values // 100 % 100, values % 100
    return bool(((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all())


def _has_too_few_ties(column: ColumnProfile, spacing: int, parts: Sequence[TablePartition]) -> bool:
    """Return whether an integer column has far fewer ties than uniform draws over its range."""
    count, support_size = column.observed_count, (column.maximum - column.minimum) / spacing + 1
    expected_ties = count + support_size * math.expm1(-count / support_size)
    is_informative = expected_ties >= _MIN_EXPECTED_TIES
    max_ties = expected_ties / 20 if is_informative else 0
    sampled_ties = len(column.sorted_values) - column.distinct_count
    if count != support_size and (not is_informative or count - support_size > max_ties):
        return False
    if sampled_ties > max_ties:
        return False
    values = np.sort(np.hstack([partition.read_columns([column.name])[0] for partition in parts]))
    return bool(np.count_nonzero(values[1:] == values[:-1]) <= max_ties)
