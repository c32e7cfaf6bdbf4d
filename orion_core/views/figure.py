"""The Matplotlib figure of a DAG, legible in greyscale. Lengths are in points."""

import io
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Final

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch, Patch, PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.textpath import TextToPath

from orion_core.base.text import escape_controls, format_count
from orion_core.results.discovery import Result
from orion_core.results.graph import ConfoundedPair, Edge, EdgeState, Sign
from orion_core.views.graph_strengths import SIGN_LABELS, SIGN_SYMBOLS
from orion_core.views.layout import BOX_HEIGHT, GraphLayout, Points, compute_layout

NAVY: Final = "#23384d"
RED: Final = "#b93a0e"
GREY: Final = "#8b96a1"
PURPLE: Final = "#7a3e9d"
FONT_SIZE = 9.0
_MARGIN = 8.0
_LEGEND_ROW_HEIGHT, _LEGEND_WIDTH, _LEGEND_COLUMNS = 13.0, 360.0, 3
_LEGEND_STYLE: Any = {"loc": "lower center", "frameon": False, "fontsize": 7}
_MAX_PIXELS = 8000
_PAIR_LINE_WIDTH = 1.0

# Each style is keyed by its legend label. The default style has no label.
_DEFAULT, _UNDECIDED, _CONFOUNDED = "", "direction undecided", "↔ latent confounder"
_REMOVED, _ABSENT, _UNASSESSED = "lost here", "absent here", "not assessable here"
_STATE_LABELS = {
    EdgeState.REMOVED: _REMOVED,
    EdgeState.ABSENT: _ABSENT,
    EdgeState.UNASSESSED: _UNASSESSED,
}
_EDGE_STYLES: dict[str, dict[str, Any]] = {
    _DEFAULT: {"color": NAVY, "linestyle": "solid"},
    _UNDECIDED: {"color": NAVY, "linestyle": (0, (3.5, 2))},
    _REMOVED: {"color": RED, "linestyle": (0, (1, 1.4))},
    _ABSENT: {"color": GREY, "linestyle": (0, (1, 1.4))},
    _UNASSESSED: {"color": "#c5ccd3", "linestyle": "solid"},
    _CONFOUNDED: {"color": PURPLE, "linestyle": (0, (5, 1.5, 1, 1.5))},
}
_TARGET, _SHIFTED = "intervention target", "shifted"
_UNMEASURED, _RARE = "not measured or constant", "too few events"
_NODE_STYLES: dict[str, dict[str, Any]] = {
    _DEFAULT: {"facecolor": "#f1f5f9", "edgecolor": NAVY, "linewidth": 0.7},
    _TARGET: {"facecolor": "#fde8df", "edgecolor": RED, "linewidth": 2.0},
    _SHIFTED: {"facecolor": "#fdf3d0", "edgecolor": "#7d5a00", "linewidth": 1.2, "linestyle": "--"},
    _UNMEASURED: {"facecolor": "white", "edgecolor": GREY, "linewidth": 0.8, "linestyle": ":"},
    _RARE: {"facecolor": "white", "edgecolor": GREY, "linewidth": 0.8},
}
_SAVE_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "orion", "pdf.fonttype": 42}
_SAVE_LOCK = threading.Lock()  # Matplotlib's settings are global, and the server saves in threads.


class ResultFigure(Figure):
    """A figure outside pyplot, which therefore opens no window and is garbage-collected."""

    def to_bytes(self, format: str) -> bytes:
        """Render the figure as "svg", "png" or "pdf". Labels stay editable text in SVG and PDF."""
        buffer = io.BytesIO()
        dpi = min(300.0, _MAX_PIXELS / max(self.get_size_inches()))
        metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
        with _SAVE_LOCK, matplotlib.rc_context(_SAVE_SETTINGS):
            self.savefig(buffer, format=format, dpi=dpi, metadata=metadata)
        return buffer.getvalue()

    def _repr_svg_(self) -> str:
        return self.to_bytes("svg").decode()


def plot_graph(result: Result, site: str | None = None) -> ResultFigure:
    """Draw the DAG. The layout is independent of `site`, so that figures are comparable."""
    labels = {e: _get_edge_label(e, state) for e, state in result.get_edge_states(site).items()}
    node_labels = _get_node_labels(result, site)
    node_widths = {name: measure_text(name) + 16 for name in result.variables}
    rank = result.sort_variables().index  # The layout requires that no pair closes a cycle.
    pairs = {p: (min(p.variables, key=rank), max(p.variables, key=rank)) for p in result.confounded}
    layout = compute_layout(node_widths, [*(e.variables for e in result.edges), *pairs.values()])
    line_widths = _compute_line_widths(result.edges)
    legend = _build_legend({*labels.values(), *node_labels.values()}, line_widths)
    signs = {e: e.sign for e in result.edges if e.sign and labels[e] in (_DEFAULT, _UNDECIDED)}
    legend += _build_sign_legend(set(signs.values()))
    figure, axes = _build_page(layout, legend, _format_title(result, site))
    for edge, width in line_widths.items():
        _draw_edge(axes, layout.curves[edge.variables], width, labels[edge], int(edge.decided))
    for edge, sign in signs.items():
        _draw_sign(axes, layout.curves[edge.variables], sign)
    for pair, ends in pairs.items():
        _draw_edge(axes, layout.curves[ends], _PAIR_LINE_WIDTH, labels[pair], head_count=2)
    for name, label in node_labels.items():
        _draw_node(axes, layout.centres[name], node_widths[name], name, label)
    return figure


def measure_text(text: str) -> float:
    """Return the width of `text` in points."""
    text, font = escape_controls(text), FontProperties(size=FONT_SIZE)
    return TextToPath().get_text_width_height_descent(text, font, ismath=False)[0]


def _format_title(result: Result, site: str | None) -> str:
    if site is not None:
        return f"{site} ({result.sites[site].size_label})"
    title = f"All {len(result.sites)} sites ({format_count(result.row_count, 'row')})"
    return title if len(result.sites) > 1 else ""


def _get_edge_label(edge: Edge | ConfoundedPair, state: EdgeState) -> str:
    if isinstance(edge, ConfoundedPair):
        return _STATE_LABELS.get(state, _CONFOUNDED)
    return _STATE_LABELS.get(state, _DEFAULT if edge.decided else _UNDECIDED)


def _get_node_labels(result: Result, site: str | None) -> dict[str, str]:
    labels = dict.fromkeys(result.variables, _DEFAULT)
    if site is not None:
        local = result.sites[site]
        labels |= dict.fromkeys(local.shifts or [], _SHIFTED)
        labels |= dict.fromkeys(local.targets, _TARGET)
        labels |= dict.fromkeys(local.too_rare, _RARE)
        labels |= dict.fromkeys(local.not_measured + local.constant, _UNMEASURED)
    return labels


def _compute_line_widths(edges: Sequence[Edge]) -> dict[Edge, float]:
    """Scale the widths to the largest gain, because gains grow with the row count."""
    max_gain = max([1.0, *(edge.gain_bits for edge in edges)])
    return {edge: 0.5 + 1.7 * math.sqrt(max(edge.gain_bits, 0) / max_gain) for edge in edges}


def _build_legend(labels: set[str], widths: Mapping[Edge, float]) -> list[Artist]:
    ranked = sorted(widths, key=lambda edge: edge.gain_bits)
    extremes = {f"gain of {e.gain_bits:,.0f} bits": widths[e] for e in ranked[:1] + ranked[-1:]}
    handles: list[Artist] = [
        Line2D([], [], color=NAVY, linewidth=width, label=text) for text, width in extremes.items()
    ]
    labels = labels - {_DEFAULT}
    for label, style in _EDGE_STYLES.items():
        if label in labels:
            marker = {_REMOVED: "x", _ABSENT: "o"}.get(label, "")
            handles.append(Line2D([], [], lw=1.2, marker=marker, ms=4, label=label, **style))
    return handles + [Patch(label=k, **style) for k, style in _NODE_STYLES.items() if k in labels]


def _build_sign_legend(signs: set[Sign]) -> list[Artist]:
    labels = (f"{SIGN_SYMBOLS[sign]} {SIGN_LABELS[sign]}" for sign in Sign if sign in signs)
    return [Line2D([], [], linestyle="none", label=label) for label in labels]


def _build_page(layout: GraphLayout, legend: list[Artist], title: str) -> tuple[ResultFigure, Axes]:
    """Return a figure and axes in point units, with the layout centred and the legend below."""
    legend_height = 10 + _LEGEND_ROW_HEIGHT * math.ceil(len(legend) / _LEGEND_COLUMNS)
    top, bottom = _MARGIN + (22 if title else 0), _MARGIN + (legend_height if legend else 0)
    content_width = max(layout.size[0], _LEGEND_WIDTH if legend else 0, measure_text(title) * 1.2)
    width, height = content_width + 2 * _MARGIN, top + layout.size[1] + bottom
    left = (layout.size[0] - width) / 2
    figure = ResultFigure(figsize=(width / 72, height / 72), facecolor="white")
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(left, left + width), ylim=(height - top, -top))
    axes.set_axis_off()
    if title:
        _draw_text(axes, layout.size[0] / 2, 14 - top, title, color=NAVY, weight="bold")
    if legend:
        axes.legend(handles=legend, ncols=_LEGEND_COLUMNS, **_LEGEND_STYLE)
    return figure, axes


def _draw_edge(axes: Axes, curve: Points, width: float, label: str, head_count: int) -> None:
    style, curve = _EDGE_STYLES[label], curve.copy()
    for points in (curve, curve[::-1])[:head_count]:
        tip = points[-1].copy()
        tangent = next(tip - point for point in points[::-1] if math.dist(tip, point) > 1)
        tangent /= math.hypot(*tangent)
        base, normal = tip - tangent * 5, tangent[::-1] * (1.9 + width / 2) * (1, -1)
        axes.add_artist(Polygon([tip, base + normal, base - normal], color=style["color"], lw=0))
        points[-2:] = tip - tangent * 4.5
    codes = [Path.MOVETO, *[Path.CURVE4] * (len(curve) - 1)]
    axes.add_artist(PathPatch(Path(curve, codes), fill=False, linewidth=width, **style))
    if label in (_REMOVED, _ABSENT):
        x, y = _locate_marker(curve)
        axes.plot(x, y, "o", color="white", markersize=9)
        marker, size = ("x", 5.5) if label == _REMOVED else ("o", 3)
        axes.plot(x, y, marker, color=style["color"], markersize=size, markeredgewidth=1.6)


def _locate_marker(curve: Points) -> Points:
    """Return the midpoint of the last curved segment."""
    midpoint: Points = (curve[-4] + curve[-7]) / 2
    return midpoint


def _draw_sign(axes: Axes, curve: Points, sign: Sign) -> None:
    x, y = _locate_marker(curve)
    axes.plot(x, y, "o", color="white", markersize=8.5, markeredgecolor=NAVY, markeredgewidth=0.4)
    axes.text(x, y + 2.2, SIGN_SYMBOLS[sign], ha="center", size=7, color=NAVY, weight="bold")


def _draw_node(axes: Axes, centre: Points, width: float, name: str, label: str) -> None:
    x, y = centre
    corner, shape = (x - width / 2, y - BOX_HEIGHT / 2), "round,pad=0,rounding_size=5"
    axes.add_artist(FancyBboxPatch(corner, width, BOX_HEIGHT, shape, **_NODE_STYLES[label]))
    _draw_text(axes, x, y, name, color=GREY if label == _UNMEASURED else "#111c27")


def _draw_text(axes: Axes, x: float, y: float, text: str, **style: Any) -> None:
    """Draw centred text that is never interpreted as mathtext or TeX."""
    style |= {"parse_math": False, "usetex": False}
    axes.text(x, y + FONT_SIZE / 3, escape_controls(text), ha="center", size=FONT_SIZE, **style)
