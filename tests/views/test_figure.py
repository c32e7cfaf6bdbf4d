import io
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from IPython.core.formatters import DisplayFormatter
from matplotlib.bezier import BezierSegment
from matplotlib.image import imread
from matplotlib.patches import PathPatch, Polygon

from orion_core.views.layout import BOX_HEIGHT, compute_layout
from tests.views.samples import (
    SPECIAL_NAMES,
    make_clinic_result,
    make_random_result,
    make_special_names_result,
)


def extract_texts(svg):
    return {text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")}


@example(8, 1.25, 111)  # two components, one of them with dummy nodes
@example(100, 1.5, 0)
@given(st.integers(5, 25), st.floats(0, 2), st.integers(0, 1000))
def test_layout_has_no_node_overlaps_or_edges_through_nodes(node_count, edges_per_node, seed):
    result = make_random_result(node_count, int(node_count * edges_per_node), seed)
    lengths = np.random.default_rng(0).uniform(25, 120, node_count)
    widths = dict(zip(result.variables, lengths, strict=True))
    pairs = [(edge.cause, edge.effect) for edge in result.edges]
    layout = compute_layout(widths, pairs)
    half_sizes = {name: np.array([width, BOX_HEIGHT]) / 2 for name, width in widths.items()}

    def measure_clearance(points, name):
        return (np.abs(points - layout.centres[name]) - half_sizes[name]).max(axis=-1)

    for a, b in combinations(widths, 2):
        assert (np.abs(layout.centres[a] - layout.centres[b]) > half_sizes[a] + half_sizes[b]).any()
    assert set(layout.curves) == set(pairs)
    for (cause, effect), curve in layout.curves.items():
        assert measure_clearance(curve[0], cause) == pytest.approx(0, abs=1e-6)
        assert measure_clearance(curve[-1], effect) == pytest.approx(0, abs=1e-6)
        segments = [BezierSegment(curve[i : i + 4]) for i in range(0, len(curve) - 1, 3)]
        points = np.concatenate([segment(np.linspace(0, 1, 9)) for segment in segments])
        assert all(measure_clearance(points, name).min() > -1e-6 for name in widths)
        assert ((points > -1e-6) & (points < layout.size + 1e-6)).all()


def test_plot_scales_width_by_gain_and_omits_undecided_arrowheads():
    artists = make_clinic_result().plot().axes[0].get_children()
    age, bmi, dose, _, pair = (artist for artist in artists if isinstance(artist, PathPatch))
    assert bmi.get_linewidth() < age.get_linewidth() < dose.get_linewidth()
    assert bmi.get_linestyle() != age.get_linestyle()
    assert sum(isinstance(artist, Polygon) for artist in artists) == 3 + 2
    assert pair.get_linestyle() not in (age.get_linestyle(), bmi.get_linestyle())


def test_legend_lists_only_styles_in_use():
    labels = {
        "lost here",
        "intervention target",
        "shifted",
        "not measured or constant",
        "too few events",
    }
    labels |= {"not assessable here", "absent here"}

    def get_legend_labels(site):
        return extract_texts(make_clinic_result().plot(site).to_bytes("svg")) & labels

    assert get_legend_labels(None) == set()
    assert get_legend_labels("south") == {"lost here", "intervention target", "shifted"}
    assert get_legend_labels("east") == {"not assessable here", "not measured or constant"}
    assert get_legend_labels("north") == {"not assessable here", "absent here", "too few events"}
    assert "↔ latent confounder" in extract_texts(make_clinic_result().plot().to_bytes("svg"))


def test_svg_keeps_special_names_as_text():
    texts = extract_texts(make_special_names_result().plot("$x^2$ & {y}").to_bytes("svg"))
    assert texts >= {*SPECIAL_NAMES, "$x^2$ & {y} (500 rows)"}


def test_png_has_print_resolution():
    figure = make_clinic_result().plot()
    pixels = imread(io.BytesIO(figure.to_bytes("png")))
    assert pixels.shape[1] == pytest.approx(300 * figure.get_figwidth(), abs=1)
    assert pixels[..., :3].min() < 0.2


def test_result_and_figure_render_in_notebook():
    result = make_clinic_result()
    outputs, _ = DisplayFormatter().format(result)
    assert extract_texts(outputs["image/svg+xml"]) >= set(result.variables)
    assert outputs["text/plain"] == result.summary()
    assert DisplayFormatter().format(result.plot())[0]["image/svg+xml"] == outputs["image/svg+xml"]
