"""The codebook as text, CSV, a report and a view model. Rough figures appear only as shares."""

from collections.abc import Iterator, Sequence

lazy import polars as pl

from orion_core.base.text import (
    escape_controls,
    format_count,
    format_table,
    round_significant,
    wrap_hanging,
)
from orion_core.messages.describe import ColumnKind
from orion_core.results.codebook import (
    CodebookResult,
    CodebookVariable,
    ConflictScope,
    Distribution,
)
from orion_core.views.browser import common
from orion_core.views.findings import format_findings
from orion_core.views.tables import ResultTable, encode_csv, join_sections, render_static_report

_HEADER = ["variable", "site", "type", "missing", "values"]
_POOLED = "(all)"
_MAX_LISTED_LEVELS = 6
# A short summary of more rows shows the sites only for variables with a conflict.
_MAX_SITE_ROWS = 60
_SCOPE_TITLES = {
    ConflictScope.EVERY_JOB: "Differences that stop every job",
    ConflictScope.EFFECTS: "Differences that stop an effect which uses the column",
    ConflictScope.NONE: "Differences to check",
}


def summarize_codebook(result: CodebookResult, full: bool = False) -> str:
    return join_sections(
        [_format_heading(result)],
        format_variables(result, full=full),
        format_conflicts(result),
        format_findings(result.findings, full),
    )


def format_variables(result: CodebookResult, *, full: bool, pooled: bool = True) -> Iterator[str]:
    """Yield a table with a row per variable and site, and with `pooled` a row for all sites."""
    is_complete = full or sum(len(v.sites) for v in result.variables) <= _MAX_SITE_ROWS
    disputed = {name for conflict in result.conflicts for name in conflict.columns}
    rows = [
        row
        for variable in result.variables
        for row in _build_rows(variable, full, pooled, is_complete or variable.name in disputed)
    ]
    if rows:
        yield from (f"  {line}" for line in format_table([_HEADER, *rows], "<<<><"))


def format_conflicts(result: CodebookResult) -> Iterator[str]:
    """Yield the conflicts by severity. Remedies are not wrapped, so that they can be copied."""
    for scope, title in _SCOPE_TITLES.items():
        conflicts = [conflict for conflict in result.conflicts if conflict.stops is scope]
        yield from [title] * bool(conflicts)
        explained = set[str]()
        for conflict in conflicts:
            yield from wrap_hanging(escape_controls(conflict.message), "  * ", 4)
            hint, separator, lines = conflict.remedy.partition("Study lines: ")
            if hint not in explained:
                yield from wrap_hanging(escape_controls(hint.rstrip()), "    ", 4)
            yield from [f"    {separator}{escape_controls(lines)}"] * bool(lines)
            explained.add(hint)


def describe_methods(result: CodebookResult) -> list[str]:
    return [
        f"Before any model was fitted, the levels and distributions of "
        f"{format_count(len(result.variables), 'variable')} were compared between "
        f"{format_count(len(result.rows), 'site')} with ORION {result.version}. Shares and "
        "percentiles are approximate, and omit what each site's policy withholds."
    ]


def to_csv(result: CodebookResult) -> bytes:
    """Return a row for each variable and site. `site` is empty for the figures of all sites."""
    rows = [
        {"variable": variable.name, "site": site}
        | values.model_dump(mode="json")
        | {"levels": " | ".join(level.label for level in values.levels)}
        for variable in result.variables
        for site, values in [(None, variable.pooled), *variable.sites.items()]
        if values
    ]
    return encode_csv(pl.DataFrame(rows, infer_schema_length=None))


def to_html(result: CodebookResult, title: str = "Codebook") -> str:
    table = ResultTable("codebook", "Variables", _HEADER, _build_all_rows(result))
    return render_static_report(
        result,
        title,
        [_format_heading(result)],
        [table],
        describe_methods(result),
        result.conflicts,
    )


def build_codebook_view(result: CodebookResult) -> common.ViewModel:
    """Return the view model that codebook-result.js draws."""
    header = [name.capitalize() for name in _HEADER]
    return {
        "table": {
            "note": _format_heading(result),
            "header": header,
            "rows": _build_all_rows(result),
        },
        "findings": common.build_findings([*result.conflicts, *result.findings]),
        "downloads": common.build_downloads("The codebook", {"csv": "Table (CSV)"}),
    }


def _format_heading(result: CodebookResult) -> str:
    rows = "" if result.total_rows is None else f", {format_count(result.total_rows, 'row')}"
    return (
        f"Codebook: {format_count(len(result.variables), 'variable')} at "
        f"{format_count(len(result.rows), 'site')}{rows}. Shares and percentiles are approximate."
    )


def _build_all_rows(result: CodebookResult) -> list[list[str]]:
    return [row for variable in result.variables for row in _build_rows(variable, True, True, True)]


def _build_rows(
    variable: CodebookVariable, full: bool, with_pooled: bool, with_sites: bool
) -> Iterator[list[str]]:
    released = {site: values for site, values in variable.sites.items() if values}
    entries: list[tuple[str, Distribution | None]] = [*released.items()] if with_sites else []
    if with_pooled and not (entries and len(variable.sites) == 1):
        entries.insert(0, (_POOLED, variable.pooled))
    for index, (site, values) in enumerate(entries):
        name = "" if index else variable.name
        if values is None:
            yield [name, site, variable.type.value, "", "withheld"]
        else:
            missing = _format_share(values.missing_share) if values.missing_share else "0%"
            yield [name, site, values.type.value, missing, _format_values(values, full)]


def _format_values(values: Distribution, full: bool) -> str:
    if not values.levels and None not in (figures := (values.centre, values.low, values.high)):
        centre, low, high = (f"{round_significant(figure or 0, 3):g}" for figure in figures)
        return f"median {centre}, mostly {low} to {high} {values.unit or ''}".rstrip()
    levels: Sequence[str] = [f"{k.label} ({_format_share(k.share)})" for k in values.levels]
    if len(levels) > _MAX_LISTED_LEVELS and not full:
        levels = [*levels[: _MAX_LISTED_LEVELS - 1], f"{len(levels) - _MAX_LISTED_LEVELS + 1} more"]
    text = (" < " if values.type is ColumnKind.ORDINAL else ", ").join(levels)
    return f"{text}, and rare values" if text and values.other_values else text or "withheld"


def _format_share(share: float) -> str:
    return "<1%" if share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
