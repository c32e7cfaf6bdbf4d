"""Browser actions and assertions that the tests of the report and of the page share."""

from orion_core.results.graph import EdgeState


def get_region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def select_option(page, label, option):
    page.get_by_label(label, exact=True).select_option(label=option)


def get_document_width(page):
    return page.evaluate("document.documentElement.scrollWidth")


def assert_edge_states_match(page, result):
    """Assert that every drawn edge has the state that `result` gives it, at every site."""
    read_classes = "edges => edges.map(edge => [edge.ariaLabel, [...edge.classList]])"
    for site in result.sites:
        select_option(page, "Site", site)
        drawn = page.locator(".edge").evaluate_all(read_classes)
        expected = result.get_edge_states(site)
        assert len(drawn) == len(expected)
        for edge, state in expected.items():
            prefixes = tuple(f" {arrow} ".join(edge.variables) + ", " for arrow in "→—↔")
            [classes] = [classes for label, classes in drawn if label.startswith(prefixes)]
            assert set(classes) & set(EdgeState) == {state}, (site, edge)
