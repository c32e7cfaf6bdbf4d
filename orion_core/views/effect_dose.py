"""The figure of a dose-response curve, legible in greyscale. Lengths are in points."""

import numpy as np
from matplotlib.ticker import FuncFormatter, NullFormatter
from scipy.interpolate import PchipInterpolator

from orion_core.base.errors import InputError
from orion_core.base.text import escape_controls
from orion_core.results.effect import EffectResult
from orion_core.views.effect_page import LINE_HEIGHT, MARGIN, MIN_WIDTH, FigurePage
from orion_core.views.effect_text import describe_provenance, format_measure
from orion_core.views.figure import FONT_SIZE, GREY, NAVY, ResultFigure

_AXES_LINES, _LABEL_LINES, _LABEL_WIDTH = 14, 2.6, 56.0


def plot_dose_response(result: EffectResult) -> ResultFigure:
    if (curve := result.dose_response) is None:
        raise InputError("The result has no dose-response curve, which needs a numeric treatment.")
    footnote = f"The band is a pointwise 95% interval. {describe_provenance(result)}"
    page = FigurePage(result, MIN_WIDTH, _AXES_LINES + _LABEL_LINES, footnote)
    left = MARGIN + _LABEL_WIDTH
    axes = page.add_axes(left, MIN_WIDTH - left - MARGIN, 0, _AXES_LINES * LINE_HEIGHT)
    doses = [point.dose for point in curve.points]
    values = np.array([(point.estimate, point.low, point.high) for point in curve.points], float)
    is_ratio, grid = curve.measure.is_ratio, np.linspace(doses[0], doses[-1], 200)
    smooth = PchipInterpolator(doses, np.log(values) if is_ratio else values)(grid)
    estimate, low, high = (np.exp(smooth) if is_ratio else smooth).T
    axes.fill_between(grid, low, high, color=GREY, alpha=0.3, linewidth=0)
    axes.plot(grid, estimate, color=NAVY, linewidth=1.4)
    axes.plot(doses, values[:, 0], "o", color=NAVY, markersize=2.5)
    axes.axhline(float(is_ratio), color=GREY, linewidth=0.8)
    if is_ratio:
        axes.set_yscale("log")
        formatter = FuncFormatter(lambda value, _: f"{value:g}")
        axes.yaxis.set_major_formatter(formatter)
        axes.yaxis.set_minor_formatter(
            formatter if high.max() < 10 * low.min() else NullFormatter()
        )
    axes.spines[["right", "top"]].set_visible(False)
    axes.tick_params(which="both", labelsize=FONT_SIZE - 1, colors=NAVY)
    label = f"{format_measure(result, curve.measure)} against {curve.reference:g}"
    axes.set_ylabel(label, size=FONT_SIZE - 1, color=NAVY)
    treatment = escape_controls(result.treatment)
    axes.set_xlabel(treatment, size=FONT_SIZE - 1, color=NAVY, parse_math=False)
    return page.figure
