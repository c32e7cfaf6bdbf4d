"""Counts of the cell formats in a text column, accumulated over chunks in any order."""

import re
from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from orion_core.base.constants import MAX_LEVELS
from orion_core.site.tables.cell_text import get_missing_markers
from orion_core.site.tables.numeric_parser import (
    DIAGNOSIS_CODE,
    extract_numbers,
    mask_missing_markers,
    parse_durations,
)

# With more distinct values a column cannot be categorical, so they are no longer tracked.
_MAX_TRACKED_VALUES = 10_000
_MONTH = "(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*[.]?"
_DATE = (
    r"(?i)^([a-z]{2,9},? )?("
    r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{2,4}|(19|20)[0-9]{2}[-/]?[-/mqw][0-9]{1,2}$"
    r"|[01]?[0-9][-/](19|20)[0-9]{2}$"
    r"|[0-2]?[0-9]:[0-5][0-9](:[0-5][0-9.]+)?( ?[ap]m)?$"
    rf"|[0-9]{{1,2}}[-. ]*{_MONTH}[- ,]*[0-9]{{2,4}}|{_MONTH}[- ]+[0-9]{{1,4}})"
)
_NUMBER_PAIR = r"^[1-9][0-9]{1,2} ?/ ?[1-9][0-9]{1,2}( ?mm ?Hg)?$"
_PAIR_CODE_OR_DURATION = f"[0-9] ?[:/]| day|{DIAGNOSIS_CODE}"
# A cell that matches none of these is a plain label, even with digits, such as "stage 2".
_NON_LABEL_PATTERNS = (r"(?is)(?![a-z]).*\d", r"(?i)[-+]?(inf|infinity|∞)$", _DATE, DIAGNOSIS_CODE)


@dataclass
class TextProfile:
    missing: tuple[str, ...] = ()
    is_discrete: bool = False  # Whether the cells are declared to be labels, whatever their format.
    # The frequency of each raw value, including missing-value markers. None if there are too many.
    raw_counts: Counter[str] | None = field(default_factory=Counter)
    # The remaining fields cover only non-missing cells.
    observed_count: int = 0
    date_count: int = 0
    multiword_count: int = 0
    pair_count: int = 0
    code_count: int = 0
    duration_count: int = 0
    total_days: float = 0
    max_days: float = 0
    counts_by_unit: Counter[str] = field(default_factory=Counter)
    detection_limit_count: int = 0
    # Counts of the numbers that parse under only one decimal mark.
    counts_by_mark: Counter[str] = field(default_factory=Counter)
    # A cell whose value depends on the decimal mark.
    ambiguous_example: str | None = None

    def add_chunk(self, series: pl.Series) -> None:
        table = (series.drop_nulls() if series.has_nulls() else series).alias("text").value_counts()
        table = table if series.dtype == pl.String else table.cast({"text": pl.String})
        if self.raw_counts is not None:
            self.raw_counts.update(dict(table.head(_MAX_TRACKED_VALUES + 1).iter_rows()))
            self.raw_counts = (
                self.raw_counts if len(self.raw_counts) <= _MAX_TRACKED_VALUES else None
            )
        # A few labels are counted in Python, which is faster than planning Polars queries.
        is_small = table.height <= 2 * MAX_LEVELS
        if is_small and (self.is_discrete or all(map(_is_plain_label, table["text"]))):
            markers = get_missing_markers(self.missing)
            for raw_value, count in table.iter_rows():
                if (label := raw_value.strip().lower()) not in markers:
                    self.observed_count += count
                    self.multiword_count += count * (" " in label)
            return
        text = mask_missing_markers(table["text"], self.missing)
        is_observed = text.is_not_null()
        text, counts = text.filter(is_observed), table["count"].filter(is_observed)
        self.observed_count += int(counts.sum())
        self.multiword_count += _sum_where(counts, text.str.contains(" ", literal=True))
        self.date_count += _sum_where(counts, text.str.contains(_DATE))
        self._add_numbers(extract_numbers(text).with_columns(text, counts))
        if text.str.contains(_PAIR_CODE_OR_DURATION).any():
            self.pair_count += _sum_where(counts, text.str.contains(_NUMBER_PAIR))
            self.code_count += _sum_where(counts, text.str.contains(DIAGNOSIS_CODE))
            days = parse_durations(text)
            self.duration_count += _sum_where(counts, days.is_not_null())
            self.total_days += float((days * counts).sum())
            self.max_days = max([self.max_days, *days.top_k(1).drop_nulls()])

    def _add_numbers(self, cells: pl.DataFrame) -> None:
        cells = cells.filter(cells["point"].is_not_null() | cells["comma"].is_not_null())
        counts = cells["count"]
        self.counts_by_unit.update(dict(cells.group_by("unit").agg(pl.sum("count")).iter_rows()))
        self.detection_limit_count += _sum_where(counts, cells["is_bound"])
        self.counts_by_mark["."] += _sum_where(counts, cells["comma"].is_null())
        self.counts_by_mark[","] += _sum_where(counts, cells["point"].is_null())
        ambiguous = cells["text"].filter(cells["point"] != cells["comma"])
        examples = filter(None, [self.ambiguous_example, ambiguous.min()])
        self.ambiguous_example = min(map(str, examples), default=None)


def _is_plain_label(raw_value: str) -> bool:
    return not any(re.match(pattern, raw_value.strip()) for pattern in _NON_LABEL_PATTERNS)


def _sum_where(counts: pl.Series, mask: pl.Series) -> int:
    return int(counts.filter(mask).sum())
