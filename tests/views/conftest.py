import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from orion_cli.demo.federation import LoopbackFederation
from orion_core.simulation.hospitals import simulate_hospitals
from tests.views.samples import BASELINE_SITE, INTERVENED_SITE, RENAMED_COLUMNS, RESTRICTED_SITE

BROWSER_TIMEOUT_MS = 60_000
DESKTOP_VIEWPORT = {"width": 1280, "height": 720}


def _extend_table(table, seed):
    """Add a constant column and a linear Gaussian pair, whose direction is not identifiable."""
    noise, residual = np.random.default_rng(seed).normal(size=(2, len(table)))
    return table.rename(RENAMED_COLUMNS).with_columns(ward=0, noise=noise, echo=noise + residual)


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """Yield a federation of the two sites in `tables`, and a third that requires job approval."""
    hospitals = simulate_hospitals(rows=600).tables
    tables = {
        BASELINE_SITE: _extend_table(hospitals["north"], seed=0),
        INTERVENED_SITE: _extend_table(hospitals["east"], seed=1),
    }
    with LoopbackFederation(tmp_path_factory.mktemp("views")) as federation:
        federation.start_coordinator()
        federation.tables = tables
        for site, table in tables.items():
            federation.enrol_dataframe(site, table, approve_groups=False).start()
        federation.enrol_dataframe(
            RESTRICTED_SITE, tables[BASELINE_SITE], approve_jobs=True, approve_groups=False
        ).start()
        federation.wait_for_agents()
        yield federation


# Playwright runs an event loop in this thread, so the fixture must end with its module.
@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("needs Chromium on PATH: apt-get install chromium")
    expect.set_options(timeout=BROWSER_TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"])


@pytest.fixture(scope="module")
def shared_page(browser):
    """Yield one page for the module, since starting a renderer takes longer than most tests."""
    # The browser does not trust the coordinator's certificate authority.
    with browser.new_context(ignore_https_errors=True, has_touch=True) as context:
        context.set_default_timeout(BROWSER_TIMEOUT_MS)
        yield context.new_page()


@pytest.fixture
def page(shared_page):
    """Yield a blank page. A script error, CSP violation or script injection fails the test."""
    errors = []

    def record_csp_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def record_script_error(error):
        errors.append(error)

    shared_page.on("pageerror", record_script_error)
    shared_page.on("console", record_csp_violation)
    yield shared_page
    injected = shared_page.evaluate("window.injected")
    shared_page.remove_listener("pageerror", record_script_error)
    shared_page.remove_listener("console", record_csp_violation)
    shared_page.evaluate("location.protocol.startsWith('http') && sessionStorage.clear()")
    shared_page.goto("about:blank")
    shared_page.context.set_offline(False)
    shared_page.set_viewport_size(DESKTOP_VIEWPORT)
    shared_page.emulate_media(media="screen", forced_colors="none", color_scheme="light")
    assert (injected, errors) == (None, [])
