"""Tables of formatted cells, and their rendering as text, as CSV and as a script-free report."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

lazy import jinja2
lazy import polars as pl

from orion_core.base.errors import append_options
from orion_core.base.text import escape_controls, format_table, wrap_hanging, wrap_text
from orion_core.results.base import Note
from orion_core.results.result import BaseResult
from orion_core.views.cohort import describe_rows
lazy from orion_core.views.report import STATIC_DIRECTORY, compute_csp_hash

_FORMULA_PREFIX = r"^\s*[=+\-@]"
_INLINE_CODE = re.compile(r"(?<![^\s(])`([^`]+)`(?![^\s.,;:)])")  # as in static/components.js
_MAX_HANGING_INDENT = 50


@dataclass(frozen=True)
class ResultTable:
    id: str  # stable across releases, unlike `title`
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    options: Sequence[str] = ()  # the job settings that `note` refers to
    site: str | None = None  # set if the table covers one site only
    is_detail: bool = False  # omitted from the short summary
    is_prose: bool = False  # the last column holds sentences

    @property
    def note_text(self) -> str:
        return append_options(self.note, self.options)

    def format_lines(self) -> Iterator[str]:
        rows = [[f"  {first}", *rest] for first, *rest in self.rows]
        if self.is_prose:
            yield escape_controls(self.title)
            prefixes = list(format_table([row[:-1] for row in rows], "<"))
            width = max(map(len, prefixes)) + 2
            indent = min(width, _MAX_HANGING_INDENT)
            for prefix, row in zip(prefixes, rows, strict=True):
                yield from wrap_hanging(escape_controls(row[-1]), prefix.ljust(width), indent)
        else:
            yield from format_table([[self.title, *self.header[1:]], *rows])
        yield from wrap_text(self.note_text, 2)


def format_p_value(p_value: float | None) -> str:
    return "" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.2g}"


def join_sections(*sections: Iterable[str]) -> str:
    """Join the lines of each section, and separate the non-empty sections by blank lines."""
    return "\n\n".join(filter(None, map("\n".join, sections)))


def encode_csv(table: pl.DataFrame) -> bytes:
    """Return `table` as CSV, with an apostrophe before text that a spreadsheet would evaluate."""
    table = table.with_columns(pl.col(pl.List(pl.String)).list.join(" | "))
    table = table.with_columns(pl.col(pl.String).str.replace(_FORMULA_PREFIX, "'$0"))
    table = table.rename(lambda name: f"'{name}" if re.match(_FORMULA_PREFIX, name) else name)
    # Excel detects UTF-8 only by a byte-order mark.
    return table.write_csv(include_bom=True, quote_style="non_numeric").encode()


def render_static_report(
    result: BaseResult,
    title: str,
    introduction: Sequence[str],
    tables: Sequence[ResultTable],
    methods: Sequence[str],
    cautions: Sequence[Note] = (),
    figures: Mapping[str, bytes] = frozendict(),
) -> str:
    """Return a self-contained HTML page without scripts. `figures` maps titles to SVG files."""
    stylesheets = (STATIC_DIRECTORY / "base.css", Path(__file__).with_name("static_report.css"))
    style = "".join(path.read_text("utf-8") for path in stylesheets)
    template = Path(__file__).with_name("static_report.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        title=title,
        introduction=introduction,
        cautions=cautions,
        figures={name: base64.b64encode(svg).decode() for name, svg in figures.items()},
        tables=tables,
        findings=result.findings,
        methods=[*describe_rows(result), *methods],
        split_code=_INLINE_CODE.split,
        style=style,
        style_hash=compute_csp_hash(style),
    )
