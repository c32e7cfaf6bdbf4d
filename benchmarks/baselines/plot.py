"""A scatter plot of accuracy against run time, with one panel per family."""

from collections.abc import Mapping, Sequence
from itertools import cycle

from matplotlib.figure import Figure

MAX_COLUMNS = 4
MARKERS = "*osD^vPX<>ph"
# The Okabe–Ito palette, which is safe for colour vision deficiency.
COLOURS = ("#D55E00", "#0072B2", "#56B4E9", "#009E73", "#CC79A7", "#E69F00", "#000000", "#777777")


def plot_shd_against_time(
    points: Mapping[str, Mapping[str, tuple[float, float]]],
    empty_shds: Mapping[str, float],
    labels: Sequence[str],
) -> Figure:
    """Plot `points[family][method]` as (seconds, SHD), and the empty graph's SHD as a line."""
    column_count = min(MAX_COLUMNS, len(points))
    row_count = -(-len(points) // column_count)
    figure = Figure(figsize=(2 + 2.4 * column_count, 0.6 + 2.2 * row_count), layout="constrained")
    panels = list(figure.subplots(row_count, column_count, sharex=True, squeeze=False).flat)
    handles = {}
    for panel, (family, methods) in zip(panels, points.items(), strict=False):
        for label, marker, colour in zip(labels, MARKERS, cycle(COLOURS), strict=False):
            if label in methods:
                size = 170 if marker == "*" else 35
                handles[label] = panel.scatter(*methods[label], size, colour, marker=marker)
        handles["Empty graph"] = panel.axhline(empty_shds[family], color="#999999", linestyle=":")
        y_max = max(1, panel.get_ylim()[1])
        panel.set(title=family, xscale="log", ylim=(-0.08 * y_max, 1.05 * y_max))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.tick_params(labelbottom=True)
        panel.spines[["top", "right"]].set_visible(False)
    for unused_panel in panels[len(points) :]:
        unused_panel.remove()
    figure.supxlabel("Seconds per case (lower is better)")
    figure.supylabel("SHD (lower is better)")
    figure.legend(handles.values(), handles.keys(), loc="outside right center", frameon=False)
    return figure
