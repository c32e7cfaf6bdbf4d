"""The request for a summary of a site's table, which opens every job."""

from dataclasses import dataclass
from enum import IntFlag, StrEnum, auto

from orion_core.base.names import fold_name
from orion_core.messages.federation import Request
from orion_core.messages.findings import Finding

# A column with at most this many distinct values is a count or a scale, not a continuous variable.
MAX_DISCRETE_VALUES = 12
QUANTILE_PROBABILITIES = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)


class ColumnKind(StrEnum):
    NUMERIC = "numeric"
    BINARY = "binary"
    ORDINAL = "ordinal"
    CATEGORICAL = "category"


class ValueFlag(IntFlag):
    """Properties of a column. Their values are part of the wire protocol: append only."""

    DECLARED = auto()  # The user declared its type.
    MANY_VALUES = auto()  # It has too many distinct values to list.
    OTHER_VALUES = auto()  # Some values are too rare to name.
    # The next five are set only for the columns that have a role in an effect.
    INVALID_CELLS = auto()  # unreadable, or outside the dictionary
    GUESSED_CELLS = auto()  # read as missing, although no declaration says so
    DIFFERS_WITHIN_PATIENT = auto()
    NEGATIVE_TIMES = auto()
    MISSING_BY_OUTCOME = auto()  # Whether this time is missing depends on the outcome.
    # Only in a group's summary: all the values of a small site are far from the other sites'.
    DISCORDANT_SCALE = auto()
    OUTSIDE_DICTIONARY = auto()  # Some cells are. They are read as missing.
    LATER_WITH_EVENT = auto()  # This time tends to be later where the outcome suggests an event.
    ORDERED = auto()  # The user declared the order of its levels.
    MUCH_LATER_WITH_EVENT = auto()


NO_FLAGS, ALL_FLAGS = ValueFlag(0), ~ValueFlag(0)


@dataclass(frozen=True)
class ColumnSummary:
    """A usable column. `observed_count` is rough under disclosure control, and None if withheld."""

    name: str
    kind: ColumnKind
    observed_count: int | None


@dataclass(frozen=True)
class ValueSummary:
    """The recorded values of one column, at one site or over a group.

    Under disclosure control, the `rough_` counts and the quantiles have keyed noise and are
    rounded, so views show them only as approximate shares.
    """

    name: str
    kind: ColumnKind
    rough_observed_count: int
    rough_minority_count: int  # The rows that differ from their site's most frequent value.
    observed_count: int | None = None  # Exact or withheld.
    levels: tuple[str, ...] = ()
    rough_level_counts: tuple[int, ...] = ()
    quantiles: tuple[float, ...] = ()  # at QUANTILE_PROBABILITIES
    unit: str = ""
    flags: ValueFlag = NO_FLAGS


@dataclass(frozen=True)
class PooledSummary(ValueSummary):
    single_site_levels: tuple[str, ...] = ()  # Of a role's column. The site is not identified.


@dataclass(frozen=True)
class DescribeResponse:
    """A site below `min_rows` has no `row_count` or `values`, and lists all recorded columns."""

    row_count: int | None
    columns: tuple[ColumnSummary, ...]
    findings: tuple[Finding, ...]
    max_parents: int
    releases_sums: bool
    seed_digest: int = 0  # Seeds the coordinator's resamples.
    controls_disclosure: bool = False
    releases_codebook: bool = False
    releases_regression: bool = False
    pools_small_counts: bool = False
    values: tuple[ValueSummary, ...] = ()
    row_keys: tuple[str, ...] = ()  # The columns that tell a patient's merged rows apart.

    @property
    def kinds(self) -> dict[str, ColumnKind]:
        """The kind of each column that is usable or summarised, by local name."""
        return {c.name: c.kind for c in self.columns} | {v.name: v.kind for v in self.values}


@dataclass(frozen=True)
class RoleColumns:
    """The columns of an effect that are validated strictly. All are empty in other jobs."""

    outcome: str = ""
    times: tuple[str, ...] = ()
    others: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.outcome, *self.times, *self.others)))

    def __contains__(self, name: str) -> bool:
        return fold_name(name) in map(fold_name, self.names)

    def is_time(self, name: str) -> bool:
        return fold_name(name) in map(fold_name, self.times)


@dataclass(frozen=True)
class DescribeRequest(Request[DescribeResponse]):
    """`with_values` covers `roles`, and `variables` (all columns, if empty) less `excluded`."""

    with_values: bool = False
    variables: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    roles: RoleColumns = RoleColumns()
