"""The HTML report of a graph, in a browser."""

import re

import pytest
from playwright.sync_api import expect

from orion_core import Settings
from orion_core.results.graph import ResponseCurve, Shift
from orion_core.views.graph_methods import describe_methods
from tests.views.browser import (
    assert_edge_states_match,
    click_button,
    get_document_width,
    get_region,
    select_option,
)
from tests.views.samples import (
    PHONE_VIEWPORT,
    SPECIAL_NAMES,
    make_clinic_result,
    make_edge,
    make_random_result,
    make_result,
    make_site_result,
    make_special_names_result,
)

HOSPITALS = [f"Hospital number {number:02}" for number in range(16)]
BINARY_EFFECT = "readmission_within_thirty_days"
LONG_LEVEL_PREFIX = "Cardiology ward on the floor numbered "


@pytest.fixture
def open_report(page, tmp_path):
    """Return a function that opens a result's report from disk and returns its details panel."""

    def export_and_open(result):
        result.export(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        panel = page.get_by_role("complementary", name="Details")
        expect(panel).to_contain_text("All sites")
        return panel

    return export_and_open


def click_edge(page, name):
    """Click the midpoint of an edge's path, since the centre of its bounding box may be empty."""
    path = page.locator(f'.edge[aria-label^="{name}"] .line')
    path.scroll_into_view_if_needed()
    get_midpoint = """path => {
        const point = path.getPointAtLength(path.getTotalLength() / 2);
        const { x, y } = point.matrixTransform(path.getScreenCTM());
        return [x, y];
    }"""
    page.mouse.click(*path.evaluate(get_midpoint))


def get_series(panel, site):
    return panel.locator(f'g.series [aria-label="{site}"]').first


def make_shift(variable, kind, size=1):
    return Shift(
        variable=variable, kind=kind, size=size, description=kind, evidence_bits=9, agrees_with=[]
    )


def make_curves_result():
    """Return a result of 16 sites, with a skewed continuous curve and a categorical curve."""
    edges = [make_edge("marker", "crp"), make_edge("unit", BINARY_EFFECT)]
    sites = {name: make_site_result(edges) for name in HOSPITALS}
    sites[HOSPITALS[3]] = make_site_result(edges, shifts=[make_shift("crp", "units", 18)])
    grid = [2.0**exponent for exponent in range(15)]
    values = dict.fromkeys(HOSPITALS, tuple(x if x < 20 else None for x in grid))
    values[HOSPITALS[0]] = (*grid[:12], None, None, None)
    curves = [
        ResponseCurve(cause="marker", effect="crp", grid=grid, sites=values),
        ResponseCurve(
            cause="unit",
            effect=BINARY_EFFECT,
            grid=[0, 1],
            labels=[f"{LONG_LEVEL_PREFIX}one", f"{LONG_LEVEL_PREFIX}two"],
            level="yes",
            sites=dict.fromkeys(HOSPITALS[9:], (0.1, 0.3)),
        ),
    ]
    return make_result(["crp", "marker", "unit", BINARY_EFFECT], edges, sites, curves=curves)


def test_report_shows_all_sections_without_network_requests(page, open_report):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    result = make_clinic_result()
    open_report(result)
    assert [url for url in urls if not url.startswith("data:")] == [page.url]

    expect(page.locator(".edge")).to_have_count(5)
    undecided = page.locator(".edge.undecided")
    expect(undecided).to_have_accessible_name("bmi — glucose, 60 bits, direction undecided")
    expect(undecided.locator("polygon")).to_have_count(0)
    expect(page.locator(".isolated")).to_contain_text("sex")
    expect(get_region(page, "Edges")).to_contain_text("bmi — stroke")
    expect(get_region(page, "Data findings")).to_contain_text("is an identifier")
    expect(get_region(page, "Methods")).to_contain_text(f"ORION {result.version}")


def test_difference_grid_marks_differences_and_selects_clicked_cell(page, open_report):
    panel = open_report(make_clinic_result())
    expect(page.locator(".grid button")).to_have_text(
        [
            "∅An edge is absent",
            "ΔLevel shifted",
            "?Not measured",
            "∅An edge is absent",
            "−Lost some causes",
            "=Constant",
            "~Too few events",
        ]
    )
    expect(page.locator(".grid").get_by_title("shifts not assessed")).to_have_count(5)
    page.get_by_role("button", name=re.compile("^dose at south")).click()
    expect(panel).to_contain_text("Higher by 1.5 standard deviations")


@pytest.mark.parametrize("build_result", [make_clinic_result, make_special_names_result])
def test_drawn_edge_states_match_result_at_every_site(page, open_report, build_result):
    result = build_result()
    open_report(result)
    assert_edge_states_match(page, result)


def test_site_selection_marks_removed_absent_and_unassessed_edges(page, open_report):
    panel = open_report(make_clinic_result())
    select_option(page, "Site", "south")
    removed = page.locator(".edge.removed")
    expect(removed).to_have_accessible_name(re.compile("^dose → sbp.*lost here"))
    expect(removed.locator(".cross")).to_be_visible()
    expect(panel).to_contain_text("No longer depends on dose")

    select_option(page, "Site", "north")
    expect(page.locator(".edge.absent")).to_have_accessible_name(re.compile("^bmi — glucose"))
    expect(page.locator('.edge.unassessed[aria-label^="sbp → stroke"]')).to_be_attached()

    select_option(page, "Site", "east")
    expect(removed).to_have_count(0)
    expect(page.locator(".edge.unassessed")).to_have_count(1)
    expect(panel).to_contain_text("Shifts were not assessed")
    select_option(page, "Variable", "bmi")
    expect(panel).to_contain_text("cannot assess 1 edge")
    expect(panel).not_to_contain_text("glucose")


def test_edge_details_show_stability_and_released_curves(page, open_report):
    panel = open_report(make_clinic_result())
    click_edge(page, "dose → sbp")
    expect(panel).to_contain_text("100% of resamples, 95% in this direction")
    paths = panel.locator("g.series path").all()
    assert [path.get_attribute("d").count("L") for path in paths] == [2, 1]
    expect(panel.get_by_role("button", name="south (lost)")).to_be_visible()
    click_edge(page, "age → sbp")
    expect(panel).to_contain_text("This edge has no curve")


@pytest.mark.parametrize("build_result", [make_clinic_result, make_special_names_result])
def test_node_labels_render_at_natural_width_inside_their_boxes(page, open_report, build_result):
    open_report(build_result())
    labels = page.locator(".node").evaluate_all(
        """nodes => nodes.map(node => {
            const label = node.querySelector(":scope > text");
            const context = document.createElement("canvas").getContext("2d");
            const style = getComputedStyle(label);
            context.font = `${style.fontWeight} ${style.fontSize} ${style.fontFamily}`;
            const text = label.getBBox(), box = node.querySelector(":scope > path").getBBox();
            return {
                name: label.textContent,
                width: text.width,
                natural_width: context.measureText(label.textContent).width,
                margins: [text.x - box.x, box.x + box.width - text.x - text.width],
            };
        })"""
    )
    assert len(labels) >= 5
    for label in labels:
        assert label["width"] == pytest.approx(label["natural_width"], rel=0.05, abs=2), label
        assert min(label["margins"]) >= 4, label


def test_graph_shows_orientation_reasons_and_confounded_pairs(page, open_report):
    panel = open_report(make_clinic_result())
    for name, symbols in {"age → sbp": "K", "dose → sbp": "C Si", "sbp → stroke": "B"}.items():
        expect(page.locator(f'.edge[aria-label^="{name}"] .reason')).to_have_text(symbols)
    expect(page.get_by_role("list", name="Key")).to_contain_text("Decided by a collider")
    expect(page.locator(".edge.confounded polygon")).to_have_count(2)
    click_edge(page, "age ↔ stroke")
    expect(panel).to_contain_text("unmeasured common cause")


def test_selection_persists_after_reload_and_stays_visible_on_phone(page, open_report):
    page.set_viewport_size(PHONE_VIEWPORT)
    panel = open_report(make_clinic_result())
    select_option(page, "Site", "south")
    get_region(page, "Edges").get_by_role("button", name="dose → sbp").tap()
    page.reload()
    title = panel.get_by_role("heading", level=3)
    expect(title).to_have_text("dose → sbp")
    expect(title).to_be_in_viewport()
    assert get_document_width(page) == PHONE_VIEWPORT["width"]
    page.get_by_role("button", name="Close").tap()
    expect(title).to_have_text("south")

    click_edge(page, "age → sbp")
    edge_box = page.locator('.edge[aria-pressed="true"]').bounding_box()
    assert 0 < edge_box["y"] < edge_box["y"] + edge_box["height"] < panel.bounding_box()["y"]
    zoom_box = page.get_by_role("group", name="Zoom").bounding_box()
    assert zoom_box["y"] + zoom_box["height"] <= page.locator(".viewport").bounding_box()["y"]
    page.locator(".viewport").click(position={"x": 5, "y": 5})
    expect(title).to_have_text("south")


def test_zoom_buttons_scale_graph(page, open_report):
    open_report(make_clinic_result())
    image = page.locator(".viewport > svg")
    fitted_width = image.bounding_box()["width"]
    click_button(page, "Zoom in")
    assert image.bounding_box()["width"] > 1.2 * fitted_width
    click_button(page, "Fit")
    assert image.bounding_box()["width"] == pytest.approx(fitted_width)


def test_categorical_curve_keeps_long_labels_and_site_colours(page, open_report):
    panel = open_report(make_curves_result())
    click_edge(page, "unit →")
    expect(panel.locator("figcaption")).to_contain_text(f"Probability that {BINARY_EFFECT} is yes")
    assert panel.get_by_role("img").text_content().count(LONG_LEVEL_PREFIX.split()[-1]) == 2
    expect(panel.get_by_role("img")).to_contain_text(re.compile("one.*two.*30%"))
    expect(panel).to_contain_text("No curve from 9 sites.")
    series = get_series(panel, HOSPITALS[-1])
    colour = series.evaluate("mark => getComputedStyle(mark).fill")
    click_edge(page, "marker →")
    assert series.evaluate("mark => getComputedStyle(mark).stroke") == colour


def test_skewed_curve_defaults_to_log_axis_and_notes_unit_factor(page, open_report):
    panel = open_report(make_curves_result())
    click_edge(page, "marker →")
    expect(panel).to_contain_text(f"crp is drawn divided by 18 at {HOSPITALS[3]}")
    short_series = get_series(panel, HOSPITALS[-1])
    assert min(short_series.bounding_box()[side] for side in ("width", "height")) > 60
    page.get_by_label("Log axis for marker").uncheck()
    assert short_series.bounding_box()["width"] < 15
    # The axis ends at the last released point, although the grid continues.
    assert get_series(panel, HOSPITALS[0]).bounding_box()["width"] > 200


def test_curves_stay_legible_in_forced_colours_and_print(page, open_report):
    panel = open_report(make_curves_result())
    click_edge(page, "marker →")
    page.emulate_media(forced_colors="active", color_scheme="dark")
    expect(panel.locator(".chart text").first).to_have_css("fill", "rgb(22, 34, 46)")
    expect(panel.locator(".chart")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(panel.locator(".axis-title")).to_have_css("color", "rgb(255, 255, 255)")

    page.get_by_text("The curves as numbers").click()
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})
    expect(panel.get_by_role("columnheader", name="Hospital")).to_have_text(HOSPITALS)
    assert get_document_width(page) == 700


def test_keyboard_navigates_graph_of_hundred_variables(page, open_report):
    result = make_random_result(100, 150)
    shifts = [make_shift(name, "level") for name in result.variables]
    sites = result.sites | {"other": make_site_result(result.edges, shifts=shifts)}
    result = result.model_copy(update={"sites": sites})
    panel = open_report(result)
    expect(page.locator(".edge")).to_have_count(150)
    assert page.locator(".node > text").first.bounding_box()["height"] >= 9

    page.get_by_label("Variable", exact=True).press("Tab")
    name = page.locator(".node:focus").get_attribute("aria-label")
    page.keyboard.press("Enter")
    expect(panel.get_by_role("heading", level=3)).to_have_text(name)
    neighbours = set(result.to_networkx().to_undirected()[name])
    assert set(page.locator(".node > text").all_text_contents()) == {name, *neighbours}

    page.keyboard.press("Home")
    while not page.locator(".edge:focus").count():
        page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(panel).to_contain_text("Evidence")
    page.keyboard.press("Escape")
    expect(page.locator(".edge")).to_have_count(150)

    page.get_by_label("Site", exact=True).focus()
    for _ in range(12):
        page.keyboard.press("Tab")
        if get_region(page, "Edges").locator(":focus").count():
            break
    else:
        pytest.fail("The edge table is more than 12 tab stops after the Site field.")


def test_report_opens_on_highest_degree_variable_when_graph_is_large(page, tmp_path):
    result = make_random_result(100, 301)
    result.export(tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    name = page.get_by_role("complementary").get_by_role("heading", level=3).text_content()
    degrees = dict(result.to_networkx().degree)
    assert degrees[name] == max(degrees.values())
    expect(page.locator(".node")).to_have_count(degrees[name] + 1)


def test_special_names_render_as_text(page, open_report):
    panel = open_report(make_special_names_result())
    assert sorted(page.locator(".node > text").all_text_contents()) == sorted(SPECIAL_NAMES)
    assert page.locator(".grid thead span").all_text_contents() == SPECIAL_NAMES
    for name in SPECIAL_NAMES[4:6] + SPECIAL_NAMES[-2:]:
        select_option(page, "Site", name)
        expect(panel.get_by_role("heading", level=3)).to_have_text(name)
        expect(page.locator(".node.intervention > text")).to_have_text(name)
    page.locator(".edge.removed").press("Enter")
    expect(panel.locator("g.series")).to_have_count(len(SPECIAL_NAMES))
    expect(get_region(page, "Methods")).to_contain_text(SPECIAL_NAMES[5])
    expect(page.locator("img, main script")).to_have_count(0)


def test_inline_code_ignores_backtick_inside_name(page, open_report):
    open_report(make_result(["a", "b"], []))
    render_inline_code = """async text => {
        const { renderInlineCode } = await import("orion/components.js");
        return renderInlineCode(text).map(part => part.outerHTML ?? part);
    }"""
    parts = page.evaluate(render_inline_code, "For 'patient`s age', declare `rename`.")
    assert parts == ["For 'patient`s age', declare ", "<code>rename</code>", "."]


def test_graphviz_parses_dot_export(page, open_report):
    open_report(make_clinic_result())
    render_dot = """async dot => {
        const { Graphviz } = await import("orion/vendor/graphviz.js");
        document.body.innerHTML = (await Graphviz.load()).dot(dot);
    }"""
    page.evaluate(render_dot, make_clinic_result().to_dot())
    expect(page.locator(".edge")).to_have_count(5)
    expect(page.locator(".edge:has(polygon + polygon) title")).to_have_text("age->stroke")
    expect(page.locator(".edge:not(:has(polygon)) title")).to_have_text("bmi->glucose")
    names = [*SPECIAL_NAMES, "ends\\", 'a\\"b', "&lt;", "%a", "_%a", "node", "graph"]
    page.evaluate(render_dot, make_special_names_result(names).to_dot())
    assert sorted(page.locator(".node text").all_text_contents()) == sorted(names)


def test_report_shows_placeholder_when_graph_has_no_edges(page, open_report):
    panel = open_report(make_result(["a", "b"], []))
    expect(page.locator(".graph")).to_contain_text("No variable was found to affect another")
    select_option(page, "Variable", "b")
    expect(panel).to_contain_text("No edge joins")


def test_report_shows_summary_when_javascript_is_disabled(browser, tmp_path):
    result = make_clinic_result()
    result.export(tmp_path / "report.html")
    with browser.new_page(java_script_enabled=False) as page:
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator("pre").text_content() == result.summary(full=True)


def test_methods_state_version_settings_rows_and_assumptions():
    result = make_clinic_result()
    text = " ".join(describe_methods(result))
    for expected in [
        result.version,
        "1,950 rows",
        "north: 1,200",
        "misspecification penalty",
        "no causes of age",
        "20 resamples of half the rows, simulated",
        "no unmeasured confounders",
    ]:
        assert expected in text


def test_methods_state_paper_method_and_knowledge():
    knowledge = {"tiers": [["a"], ["b", "c"]], "forbidden": [["b", "c"]]}
    result = make_result("abc", [], settings=Settings(method="paper", knowledge=knowledge))
    text = " ".join(describe_methods(result))
    for expected in ["“paper”", "(a) before (b, c)", "b → c forbidden", "was not assessed"]:
        assert expected in text
