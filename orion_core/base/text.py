"""Formatting of counts, lists, tables and paragraphs as plain text."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

_LINE_WIDTH = 100
_MAX_COLUMN_WIDTH = 60  # A longer cell overflows instead of widening its column.

# Control characters, which terminals interpret and XML forbids; bidi controls; line separators.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ufffe\uffff]"
)


def escape_controls(text: str) -> str:
    """Return `text` with each control character replaced by its Python escape sequence."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def round_significant(value: float, digit_count: int) -> float:
    return float(f"{value:.{digit_count}g}")


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_duration(seconds: float) -> str:
    """Return the duration in the largest unit in which it is at least 1."""
    units = {"day": 86400, "hour": 3600, "minute": 60}
    unit = next((name for name, size in units.items() if seconds >= size), "second")
    number = f"{seconds / units.get(unit, 1):.3g}"
    return f"{number} {unit}{'' if number == '1' else 's'}"


def format_list(items: Sequence[str]) -> str:
    """Return `items` in the form "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_table(rows: Iterable[Sequence[object]], align: str = "<>") -> Iterator[str]:
    """Yield aligned lines. `align` has "<" or ">" per column; its last character repeats."""
    cells = [[escape_controls(str(cell)) for cell in row] for row in rows]
    widths = [min(_MAX_COLUMN_WIDTH, max(map(len, col))) for col in zip(*cells, strict=True)]
    alignments = align.ljust(len(widths), align[-1])
    for row in cells:
        yield "  ".join(map("{:{}{}}".format, row, alignments, widths, strict=False)).rstrip()


def wrap_text(text: str, indent: int) -> list[str]:
    """Escape and wrap `text`. Continuation lines are indented by two more spaces."""
    return wrap_hanging(escape_controls(text), " " * indent, indent + 2)


def wrap_hanging(text: str, prefix: str, indent: int) -> list[str]:
    """Wrap `text` without escaping it. `indent` applies to the lines after the first."""
    return textwrap.wrap(
        text,
        _LINE_WIDTH,
        initial_indent=prefix,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
