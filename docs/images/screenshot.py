"""Retake result.png from the simulated hospitals: `uv run python docs/images/screenshot.py`."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from orion_core import discover
from orion_core.simulation.hospitals import simulate_hospitals

with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
    report = Path(directory, "report.html")
    discover(simulate_hospitals().tables, stability=20, default_policy=True).export(report)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1280, "height": 800}, device_scale_factor=1.5)
    page.goto(report.as_uri())
    page.get_by_label("Site", exact=True).select_option("east")
    page.locator(".edge.removed").dispatch_event("click")
    graph = page.get_by_role("region", name="Graph").bounding_box()
    assert graph is not None
    page.set_viewport_size({"width": 1280, "height": round(graph["y"] + graph["height"] + 15)})
    page.screenshot(path=Path(__file__).with_name("result.png"))
