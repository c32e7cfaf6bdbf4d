"""The figure of cumulative incidence curves, legible in greyscale. Lengths are in points."""

from orion_core.base.errors import InputError
from orion_core.base.text import escape_controls
from orion_core.results.effect import EffectResult
from orion_core.views.effect_page import LINE_HEIGHT, MARGIN, MIN_WIDTH, FigurePage
from orion_core.views.effect_text import describe_provenance
from orion_core.views.figure import FONT_SIZE, GREY, NAVY, RED, ResultFigure, measure_text
from orion_core.views.survival_tables import describe_curves

_AXES_LINES, _LABEL_LINES, _TABLE_LINES = 14, 2.6, 3.6
_MIN_LEFT, _RIGHT, _MAX_LABEL_CHARACTERS = 68.0, 26.0, 28
_ARM_STYLES = (RED, "-"), (NAVY, (0, (5, 1.5)))


def plot_curves(result: EffectResult) -> ResultFigure:
    if (curves := result.curves) is None:
        raise InputError("The result has no survival curves, which need a time and two arms.")
    footnote = f"{describe_curves(result)} {describe_provenance(result)}"
    page = FigurePage(result, MIN_WIDTH, _AXES_LINES + _LABEL_LINES + _TABLE_LINES, footnote)
    labels = [
        escape_controls(f"{result.treatment} = {arm}")[-_MAX_LABEL_CHARACTERS:]
        for arm in result.arms
    ]
    left = max(_MIN_LEFT, 3 * MARGIN + max(map(measure_text, labels)))
    width = MIN_WIDTH - left - _RIGHT
    axes = page.add_axes(left, width, 0, _AXES_LINES * LINE_HEIGHT)
    end = max(curves.at_risk_times[-1], *(arm.crude.times[-1] for arm in curves.arms)) or 1
    line = _AXES_LINES + _LABEL_LINES
    page.draw_text(MARGIN, line, "Number at risk", weight="bold")
    for row, (arm, label, (colour, dashes)) in enumerate(
        zip(curves.arms, labels, _ARM_STYLES, strict=True), 1
    ):
        main = arm.adjusted or arm.crude
        axes.fill_between(
            main.times, main.low, main.high, step="post", color=colour, alpha=0.15, lw=0
        )
        name = f"{label}, adjusted" if arm.adjusted else label
        axes.step(main.times, main.risk, where="post", color=colour, ls=dashes, lw=1.5, label=name)
        if arm.adjusted:
            crude, name = arm.crude, f"{label}, crude"
            axes.step(
                crude.times, crude.risk, where="post", color=colour, ls=dashes, lw=0.6, label=name
            )
        page.draw_text(MARGIN, line + row, label, color=colour)
        for time, count in zip(curves.at_risk_times, arm.at_risk, strict=True):
            text = "*" if count is None else f"{count:,}"
            page.draw_text(left + width * time / end, line + row, text, ha="center")
    if horizon := result.settings.horizon:
        axes.axvline(horizon, color=GREY, linewidth=0.8, linestyle=":")
    axes.set(xlim=(0, end), ylim=(0, min(axes.get_ylim()[1], 1)), xticks=curves.at_risk_times)
    axes.spines[["right", "top"]].set_visible(False)
    axes.tick_params(labelsize=FONT_SIZE - 1, colors=NAVY)
    axes.set_xlabel(
        escape_controls(result.time or ""), size=FONT_SIZE - 1, color=NAVY, parse_math=False
    )
    axes.set_ylabel("Cumulative incidence", size=FONT_SIZE - 1, color=NAVY)
    for entry in axes.legend(frameon=False, fontsize=FONT_SIZE - 1, labelcolor=NAVY).get_texts():
        entry.set_parse_math(False)
    return page.figure
