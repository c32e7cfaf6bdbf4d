"""The frame of an effect's figures: the estimand and cautions above, and a footnote below."""

import textwrap
from typing import Any

from matplotlib.axes import Axes

from orion_core.base.text import escape_controls
from orion_core.results.effect import EffectResult
from orion_core.views.figure import FONT_SIZE, NAVY, RED, ResultFigure

MIN_WIDTH, LINE_HEIGHT, MARGIN = 600.0, 16.0, 12.0
_MAX_LINE_CHARACTERS = 112


class FigurePage:
    """A figure with `body_lines` free lines, numbered from 0. Lengths are in points."""

    def __init__(
        self, result: EffectResult, width: float, body_lines: float, footnote: str
    ) -> None:
        heading = [(line, NAVY) for line in _wrap_lines(result.question)]
        heading += [(line, RED) for note in result.cautions for line in _wrap_lines(note.message)]
        footnote_lines = _wrap_lines(footnote)
        self._first_line, self._width = len(heading) + 0.8, width
        line_count = self._first_line + body_lines + len(footnote_lines)
        self._height = line_count * LINE_HEIGHT + 2 * MARGIN
        self.figure = ResultFigure(figsize=(width / 72, self._height / 72))
        for index, (text, colour) in enumerate(heading):
            weight = "bold" if colour == NAVY else "normal"
            self.draw_text(MARGIN, index - self._first_line, text, color=colour, weight=weight)
        for index, text in enumerate(footnote_lines):
            self.draw_text(MARGIN, body_lines + index, text)

    def draw_text(self, x: float, line: float, text: str, **style: Any) -> None:
        """Draw text that is never interpreted as mathtext or TeX."""
        style = {"color": NAVY, "size": FONT_SIZE - 1, "va": "center", **style}
        y = 1 - (self._get_top(line) + LINE_HEIGHT / 2) / self._height
        self.figure.text(x / self._width, y, text, parse_math=False, usetex=False, **style)

    def add_axes(self, left: float, width: float, first_line: float, height: float) -> Axes:
        bottom = 1 - (self._get_top(first_line) + height) / self._height
        box = left / self._width, bottom, width / self._width, height / self._height
        return self.figure.add_axes(box)

    def _get_top(self, line: float) -> float:
        return MARGIN + (self._first_line + line) * LINE_HEIGHT


def _wrap_lines(text: str) -> list[str]:
    return textwrap.wrap(escape_controls(text), _MAX_LINE_CHARACTERS)
