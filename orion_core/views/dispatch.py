"""The one table from a result's kind to its views, for the library, the CLI and the REST API."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

from orion_core.base.errors import InputError
from orion_core.results.base import ResultKind
from orion_core.results.result import BaseResult
from orion_core.views import (
    causes,
    codebook,
    effect_exports,
    effect_methods,
    graph_exports,
    graph_methods,
    graph_summary,
)
from orion_core.views.attrition import format_attrition
from orion_core.views.browser.causes import build_causes_view
from orion_core.views.browser.effect import build_effect_view
from orion_core.views.browser.graph import build_graph_view
from orion_core.views.cohort import describe_held_back_rows, describe_rows
lazy from orion_core.views.report import render_report


class UnsupportedFormatError(InputError):
    """The requested format does not exist for this kind of result."""


class Format(StrEnum):
    media_type: str

    JSON = "json", "application/json"
    HTML = "html", "text/html"
    TXT = "txt", "text/plain"
    SVG = "svg", "image/svg+xml"
    PNG = "png", "image/png"
    PDF = "pdf", "application/pdf"
    CSV = "csv", "text/csv"
    DOT = "dot", "text/vnd.graphviz"
    GRAPHML = "graphml", "application/graphml+xml"
    DAGITTY = "dagitty", "text/plain"

    def __new__(cls, value: str, media_type: str = "") -> Format:
        member = str.__new__(cls, value)
        member._value_, member.media_type = value, media_type
        return member

    @property
    def suffix(self) -> str:
        return f".{self}"


class _Renderer(NamedTuple):
    render: Callable[..., bytes | str]
    option: str | None = None  # the keyword of `render_result` that `render` accepts


class _KindViews(NamedTuple):
    summarize: Callable[[Any, bool], str]
    describe_methods: Callable[[Any], list[str]]
    build_view: Callable[[Any], dict[str, Any]]
    renderers: Mapping[str, _Renderer]


def _render_image(format: Format, result: Any, **options: str) -> Any:
    return result.plot(**options).to_bytes(format)


_IMAGE_FORMATS = (Format.SVG, Format.PNG, Format.PDF)
_COMMON_RENDERERS: dict[str, _Renderer] = {
    Format.JSON: _Renderer(BaseResult.to_json),
    Format.TXT: _Renderer(lambda result: f"{result.summary(full=True)}\n"),
}
_VIEWS = {
    ResultKind.DISCOVER: _KindViews(
        graph_summary.summarize_graph,
        graph_methods.describe_methods,
        build_graph_view,
        {
            **_COMMON_RENDERERS,
            # The lambda defers the import of Jinja until a report is requested.
            Format.HTML: _Renderer(lambda result, **kw: render_report(result, **kw), "title"),
            **{fmt: _Renderer(partial(_render_image, fmt), "site") for fmt in _IMAGE_FORMATS},
            Format.CSV: _Renderer(graph_exports.to_csv, "site"),
            Format.DOT: _Renderer(graph_exports.to_dot, "site"),
            Format.GRAPHML: _Renderer(graph_exports.to_graphml, "site"),
            Format.DAGITTY: _Renderer(graph_exports.to_dagitty, "site"),
        },
    ),
    ResultKind.CAUSES: _KindViews(
        causes.summarize_causes,
        causes.describe_methods,
        build_causes_view,
        {
            **_COMMON_RENDERERS,
            Format.HTML: _Renderer(causes.to_html, "title"),
            Format.CSV: _Renderer(causes.to_csv),
        },
    ),
    ResultKind.EFFECT: _KindViews(
        effect_exports.summarize_effect,
        effect_methods.describe_methods,
        build_effect_view,
        {
            **_COMMON_RENDERERS,
            Format.HTML: _Renderer(effect_exports.to_html, "title"),
            **{fmt: _Renderer(partial(_render_image, fmt)) for fmt in _IMAGE_FORMATS},
            Format.CSV: _Renderer(effect_exports.to_csv),
        },
    ),
    ResultKind.CODEBOOK: _KindViews(
        codebook.summarize_codebook,
        codebook.describe_methods,
        codebook.build_codebook_view,
        {
            **_COMMON_RENDERERS,
            Format.HTML: _Renderer(codebook.to_html, "title"),
            Format.CSV: _Renderer(codebook.to_csv),
        },
    ),
}


def summarize_result(result: BaseResult, full: bool = False) -> str:
    summary = _VIEWS[result.kind].summarize(result, full)
    attrition = "\n".join(format_attrition(result.attrition, full))
    return "\n\n".join(filter(None, [summary, attrition, *describe_held_back_rows(result)]))


def describe_methods(result: BaseResult) -> list[str]:
    """Return the paragraphs of a methods section that is suitable for a publication."""
    return [*describe_rows(result), *_VIEWS[result.kind].describe_methods(result)]


def build_view_model(result: BaseResult) -> dict[str, Any]:
    """Return the JSON-serialisable view model of `result` that the web page draws."""
    view = _VIEWS[result.kind].build_view(result)
    return view | {"kind": result.kind, "methods": describe_methods(result)}


def list_formats(result: BaseResult) -> dict[Format, bool]:
    """Return the formats of `result`, each mapped to whether it accepts a `site`."""
    renderers = _VIEWS[result.kind].renderers
    return {fmt: renderers[fmt].option == "site" for fmt in Format if fmt in renderers}


def render_result(
    result: BaseResult, format: str, *, site: str | None = None, title: str | None = None
) -> bytes:
    """Return the content of a file of `result`. Raises InputError for an unsupported argument."""
    renderer = _VIEWS[result.kind].renderers.get(format := format.lower())
    if renderer is None:
        raise UnsupportedFormatError(
            f"Format {format!r} is not supported for a result of kind '{result.kind}'. "
            f"Choose a suffix or a format from: {', '.join(list_formats(result))}."
        )
    options = {key: value for key, value in [("site", site), ("title", title)] if value is not None}
    if name := min(options.keys() - {renderer.option}, default=None):
        raise InputError(
            f"{name}={options[name]!r} is not supported for .{format} files of a result of kind "
            f"'{result.kind}'. Omit `{name}`."
        )
    content = renderer.render(result, **options)
    return content.encode() if isinstance(content, str) else content
