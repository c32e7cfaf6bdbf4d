"""The table and the Matplotlib figure of a graph's curves."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import PercentFormatter

from orion_core.base.errors import InputError
from orion_core.base.text import escape_controls
from orion_core.results.discovery import Result
from orion_core.results.graph import ResponseCurve
from orion_core.views.graph_strengths import format_curve_title
lazy from orion_core.views.figure import GREY, NAVY, ResultFigure

_PANEL_INCHES = 2.9, 2.3
_MAX_COLUMNS, _MAX_PANELS = 4, 60
_TEXT_STYLE: Any = {"parse_math": False, "usetex": False, "fontsize": 8}


def build_curve_table(result: Result) -> pl.DataFrame:
    schema: dict[str, Any] = {
        **dict.fromkeys(("cause", "effect", "site", "measure", "level", "label"), pl.String),
        **dict.fromkeys(("value", "estimate", "low", "high"), pl.Float64),
    }
    rows = []
    for curve in result.curves:
        series = [(None, curve.pooled), *curve.sites.items()]
        for site, values in series:
            rows += [
                curve.model_dump(include={"cause", "effect", "measure", "level"})
                | {"site": site, "estimate": estimate}
                | ({"label": curve.labels[index]} if curve.labels else {"value": curve.grid[index]})
                | ({"low": curve.low[index], "high": curve.high[index]} if site is None else {})
                for index, estimate in enumerate(values)
                if estimate is not None
            ]
    return pl.DataFrame(rows, schema=schema)


def plot_curves(result: Result, effect: str | None) -> ResultFigure:
    curves = [curve for curve in result.curves if effect in (None, curve.effect)]
    if not 0 < len(curves) <= _MAX_PANELS:
        effects = escape_controls(", ".join(sorted({curve.effect for curve in result.curves})))
        hint = f"Set `effect` to one of: {effects}." if effects else "Its findings say why."
        raise InputError(
            f"The result has {len(curves)} curves for effect={effect!r}, and a figure needs 1 to "
            f"{_MAX_PANELS}. {hint}"
        )
    column_count = min(len(curves), _MAX_COLUMNS)
    row_count = math.ceil(len(curves) / column_count)
    size = _PANEL_INCHES[0] * column_count, _PANEL_INCHES[1] * row_count + 0.3
    figure = ResultFigure(figsize=size, facecolor="white", layout="constrained")
    undecided = {edge.variables for edge in result.edges if not edge.decided}
    for index, curve in enumerate(sorted(curves, key=lambda c: (c.effect, c.cause)), 1):
        axes = figure.add_subplot(row_count, column_count, index)
        _draw_curve(axes, curve)
        suffix = " (direction undecided)" * ((curve.cause, curve.effect) in undecided)
        axes.set_xlabel(escape_controls(curve.cause + suffix), **_TEXT_STYLE)
    parts = {
        "dark: pooled, with 95% limits": any(curve.pooled for curve in curves),
        "grey: single sites": any(curve.sites for curve in curves),
    }
    figure.supxlabel("; ".join(text for text, is_drawn in parts.items() if is_drawn), fontsize=7)
    return figure


def _draw_curve(axes: Axes, curve: ResponseCurve) -> None:
    def convert_values(values: Sequence[float | None]) -> Any:
        return np.array(values, dtype=float)

    style: Any = {"marker": "o", "linestyle": "none"} if curve.labels else {}
    for values in curve.sites.values():
        axes.plot(curve.grid, convert_values(values), color=GREY, lw=0.6, ms=2, alpha=0.7, **style)
    if curve.pooled:
        limits = convert_values(curve.low), convert_values(curve.high)
        if curve.labels:
            axes.vlines(curve.grid, *limits, color=NAVY, linewidth=1.2)
        else:
            axes.fill_between(curve.grid, *limits, color=NAVY, alpha=0.18, linewidth=0)
        axes.plot(curve.grid, convert_values(curve.pooled), color=NAVY, lw=1.6, ms=4, **style)
    if curve.labels:
        labels = list(map(escape_controls, curve.labels))
        slant: Any = {"rotation": 35, "ha": "right"} if sum(map(len, labels)) > 28 else {}
        axes.set_xticks(curve.grid, labels, **_TEXT_STYLE, **slant)
        axes.set_xlim(-0.5, len(labels) - 0.5)
    if curve.measure == "hazard_ratio":
        axes.axhline(1, color=GREY, linewidth=0.6, linestyle=":")
    elif curve.level is not None:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(bottom=0)
    axes.set_title(textwrap.fill(escape_controls(format_curve_title(curve)), 40), **_TEXT_STYLE)
    axes.tick_params(labelsize=7)
    axes.spines[["top", "right"]].set_visible(False)
