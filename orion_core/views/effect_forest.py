"""The forest plot of an effect, legible in greyscale. Lengths are in points."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from orion_core.base.errors import InputError
from orion_core.base.text import escape_controls
from orion_core.results.effect import EffectResult, Measure
from orion_core.views.effect_page import LINE_HEIGHT, MARGIN, MIN_WIDTH, FigurePage
from orion_core.views.effect_rows import (
    ForestRow,
    build_forest_rows,
    compute_axis_limits,
    format_footnote,
)
from orion_core.views.effect_text import format_measure
from orion_core.views.figure import FONT_SIZE, GREY, NAVY, ResultFigure, measure_text

_MIN_AXES_WIDTH, _MAX_CELL_CHARACTERS = 170.0, 64
_TICK_STEPS = (1, 2, 2.5, 5, 10)  # These always put a tick at the ratio 1.


def plot_forest(result: EffectResult, measure: str | None = None) -> ResultFigure:
    if measure is not None and measure not in result.estimates:
        available = ", ".join(result.estimates) or "none (see its cautions)"
        raise InputError(f"The result has no estimate of '{measure}'. Available: {available}.")
    measure = Measure(measure or result.measure)
    if measure not in result.estimates:
        return FigurePage(result, MIN_WIDTH, 0, "").figure
    rows = build_forest_rows(result, measure)
    header = ("Site", *result.arms, "Estimate (95% interval)", "Weight")
    no_counts = ("",) * len(result.arms)
    body = [(row.name, *(row.counts or no_counts), *row.format_cells(measure)) for row in rows]
    cells = [list(map(_truncate_cell, texts)) for texts in (header, *body)]
    # Text is measured one point larger than it is drawn, which leaves space for bold type.
    widths = [
        MARGIN + max(measure_text(text) for text in set(column) if text)
        for column in zip(*cells, strict=True)
    ]
    axes_width = max(_MIN_AXES_WIDTH, MIN_WIDTH - sum(widths) - 2 * MARGIN)
    axes_left, width = MARGIN + sum(widths[:-2]), sum(widths) + axes_width + 2 * MARGIN
    right_edges = [*np.cumsum(widths[:-2])[1:], width - MARGIN - widths[-1], width - MARGIN]
    page = FigurePage(result, width, len(rows) + 3.2, format_footnote(result, measure))

    def draw_row(line: float, name: str, *texts: str, **style: Any) -> None:
        page.draw_text(MARGIN, line, name, **style)
        for x, text in zip(right_edges, texts, strict=True):
            page.draw_text(x, line, text, ha="right", **style)

    draw_row(0, *cells[0], color=GREY)
    for line, (row, texts) in enumerate(zip(rows, cells[1:], strict=True), start=1):
        draw_row(line, *texts, weight="bold" if row.is_primary else "normal")
    axes = page.add_axes(axes_left, axes_width, 1, len(rows) * LINE_HEIGHT)
    axes.set_xlabel(format_measure(result, measure), size=FONT_SIZE - 1, color=NAVY)
    _draw_intervals(axes, rows, measure)
    return page.figure


def _draw_intervals(axes: Axes, rows: list[ForestRow], measure: Measure) -> None:
    left, right = compute_axis_limits(rows, measure)
    if measure.is_ratio:
        axes.set_xscale("log")
        log_ticks = LogLocator(subs=(1, 2, 5) if right / left < 150 else (1,), numticks=7)
        linear_ticks = MaxNLocator(4, steps=_TICK_STEPS)
        axes.xaxis.set_major_locator(log_ticks if right / left > 6 else linear_ticks)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.set(xlim=(left, right), ylim=(len(rows) - 0.5, -0.5), yticks=[])
    axes.spines[["left", "right", "top"]].set_visible(False)
    axes.tick_params(labelsize=FONT_SIZE - 1, colors=NAVY)
    axes.axvline(float(measure.is_ratio), color=GREY, linewidth=0.8)  # the null value
    for y, row in enumerate(rows):
        if row.interval is None or (row.interval.low is None and row.interval.high is None):
            continue
        estimate = row.interval.estimate
        low = -np.inf if row.interval.low is None else row.interval.low
        high = np.inf if row.interval.high is None else row.interval.high
        start, end = np.clip([low, high], left, right)
        if row.is_pooled and estimate is not None and left <= low and high <= right:
            diamond = [start, estimate, end, estimate], [y, y - 0.3, y, y + 0.3]
            axes.fill(*diamond, fc=NAVY if row.is_primary else "white", ec=NAVY, lw=0.8)
            continue
        axes.plot([start, end], [y, y], color=NAVY, linewidth=0.9)
        for is_clipped, x, marker in ((low < left, left, "<"), (high > right, right, ">")):
            if is_clipped:
                axes.plot(x, y, marker, color=NAVY, markersize=3, clip_on=False)
        if estimate is not None:
            axes.plot(estimate, y, "s", color=NAVY, markersize=2.5 + 7 * (row.weight or 0) ** 0.5)


def _truncate_cell(text: str) -> str:
    """Elide the middle of a long text, because long names often differ only at the end."""
    text, half = escape_controls(text), _MAX_CELL_CHARACTERS // 2
    return text if len(text) <= _MAX_CELL_CHARACTERS else f"{text[: half - 1]}…{text[-half:]}"
