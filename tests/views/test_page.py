"""The coordinator's web page in a browser, with running agents."""

import re
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from coordinator.jobs.failures import build_timeout_error
from coordinator.models import JobRequest
from orion_core import Result
from orion_core.base.constants import MAX_RESAMPLES
from orion_core.results.base import Note
from orion_core.results.causes import Verdict
from orion_core.results.effect import Measure
from orion_core.views.dispatch import build_view_model, list_formats
from orion_core.views.effect_tables import format_interval
from site_agent.state import SiteStateDirectory
from tests.service.fixtures import wait_until
from tests.service.support import TABLES, send_request, update_site_config
from tests.views.browser import (
    assert_edge_states_match,
    click_button,
    get_document_width,
    get_region,
    select_option,
)
from tests.views.conftest import DESKTOP_VIEWPORT
from tests.views.samples import (
    BASELINE_SITE,
    DOSE,
    EGFR,
    INTERVENED_SITE,
    PHONE_VIEWPORT,
    RESTRICTED_SITE,
)

JOB_FIELDS = {
    "discover": {"variables": ["age", "bmi", "sbp"]},
    "causes": {"kind": "causes", "outcome": "bmi", "variables": ["age", "bmi"]},
    "effect": {"kind": "effect", "treatment": "noise", "outcome": "echo", "adjust": ["age"]},
}


def click_link(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def sign_in(page, service, token=None):
    page.goto(service.url)
    page.get_by_label("Token").fill(token or service.admin_token)
    page.keyboard.press("Enter")


def create_token(service, name, sites):
    return service.client.request("POST", "/v1/tokens", json={"name": name, "sites": sites}).json()


def open_form(page, service):
    sign_in(page, service)
    click_link(page, "New job")


def open_job(page, service, job):
    sign_in(page, service)
    expect(page.get_by_role("navigation")).to_contain_text("(admin)")
    page.goto(f"{service.url}/#/jobs/{job.id}")


def submit_waiting_job(service, **fields):
    """Return a new job that waits for the restricted site's approval."""
    return service.client.submit(JobRequest(sites=[RESTRICTED_SITE], **fields))


def run_job(service, **fields):
    """Return a job at the two unrestricted sites and its result."""
    job = service.client.submit(JobRequest(sites=[INTERVENED_SITE, BASELINE_SITE], **fields))
    return job, service.client.wait(job.id)


def submit_form(page, service, button="Start job"):
    """Click `button` and return the job that it creates."""
    with page.expect_response(lambda response: response.request.method == "POST") as response:
        click_button(page, button)
    return service.client.job(response.value.json()["id"])


def download_export(page, name):
    page.get_by_text("Download", exact=True).click()
    with page.expect_download() as download:
        click_button(page, name)
    return download.value


@pytest.fixture(autouse=True)
def _cancel_waiting_jobs(service):
    yield
    for job in service.client.jobs():
        if job.waiting_for:
            service.client.cancel(job.id)


@pytest.fixture
def configure_site(service):
    """Yield a function that changes the restricted site's config until the test ends."""
    agent = service.agents[RESTRICTED_SITE]
    original_config = dict(SiteStateDirectory(agent.directory).load_config())

    def get_status():
        [site] = [site for site in service.client.sites() if site.name == RESTRICTED_SITE]
        return site.state, site.datasets

    original_status = get_status()
    yield lambda **changes: update_site_config(agent, **changes)
    update_site_config(agent, **original_config)
    wait_until(lambda: get_status() == original_status, "the site's original state and datasets")


def test_analyst_signs_in_runs_job_and_downloads_result(page, service):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    token = create_token(service, "<b>analyst</b>", [BASELINE_SITE, INTERVENED_SITE])["secret"]
    sign_in(page, service, token)
    expect(page.get_by_role("navigation")).to_contain_text("<b>analyst</b> (analyst)")
    expect(page.get_by_role("main")).to_contain_text("No jobs yet")

    click_link(page, "Sites")
    expect(page.get_by_role("rowheader")).to_have_text([INTERVENED_SITE, BASELINE_SITE])
    row = page.get_by_role("row").filter(has_text=INTERVENED_SITE)
    expect(row).to_contain_text("online")
    expect(row).to_contain_text(EGFR)

    click_link(page, "New job")
    page.get_by_role("checkbox", name="glucose", exact=True).uncheck()
    page.get_by_label("Nothing causes age").check()
    page.get_by_label(f"Tier of {EGFR}").select_option("2")
    page.get_by_label(f"Tier of {DOSE}").select_option("5")
    page.get_by_label("Resamples").fill("3")
    page.get_by_label("Purpose").fill("Dosing <audit>")
    click_button(page, "Start job")

    select_option(page, "Site", INTERVENED_SITE)
    removed = page.locator(".edge.removed")
    expect(removed).to_have_accessible_name(re.compile(f"^{EGFR} → {DOSE}, .* lost here"))
    removed.press("Enter")
    expect(page.locator(".curves g.pooled")).to_have_count(1)
    expect(page.locator(".curves g.series")).to_have_count(0)  # A site's own curve is opt-in.

    result = Result.load(download_export(page, "Result (JSON)").path())
    graph = download_export(page, "Graphviz DOT")
    assert graph.path().read_text() == result.to_dot(INTERVENED_SITE) != result.to_dot()
    assert graph.suggested_filename.endswith("east.dot")
    assert "glucose" not in result.variables
    assert result.settings.stability == 3
    assert result.settings.knowledge.roots == ("age",)
    assert result.settings.knowledge.tiers == ((EGFR,), (DOSE,))

    click_link(page, "Jobs")
    expect(page.get_by_role("row").last).to_contain_text("Dosing <audit>")
    click_link(page, "Causal graph")
    page.reload()
    expect(page.locator(".edge")).to_have_count(len(result.edges))
    assert all(url.startswith(service.url) and token not in url for url in urls)

    click_button(page, "Sign out")
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()


def test_page_edge_states_match_result_at_every_site(page, service):
    job, result = run_job(service)
    assert result.sites[INTERVENED_SITE].targets
    open_job(page, service, job)
    assert_edge_states_match(page, result)


def test_stated_direction_forbids_reverse_and_prefills_effect_form(page, service):
    job, _ = run_job(service, variables=["noise", "echo", "age"], purpose="Echoes")
    open_job(page, service, job)
    page.locator(".edge.undecided").press("Enter")
    click_button(page, "echo → noise")
    click_button(page, "noise → echo")
    page.reload()
    directions = page.get_by_role("group", name="Stated directions").get_by_role("listitem")
    expect(directions).to_have_text(["noise → echo×"])
    rerun = submit_form(page, service, "Run again")
    assert rerun.request.knowledge.forbidden == (("echo", "noise"),)
    assert (rerun.request.variables, rerun.sites) == (job.request.variables, job.sites)
    expect(get_region(page, "Request")).to_contain_text("Forbiddenecho → noise")
    expect(get_region(page, "Methods")).to_contain_text("echo → noise forbidden")

    page.locator('.edge[aria-label^="noise → echo"]').press("Enter")
    expect(page.get_by_role("complementary")).to_contain_text("Prior knowledge rules out")
    click_button(page, "Estimate the effect of noise on echo")
    page.get_by_label("Confounders", exact=True).select_option("manual")
    page.get_by_label("Adjust for age").check()
    effect = service.client.wait(submit_form(page, service).id)
    assert (effect.treatment, effect.outcome, effect.adjusted_for) == ("noise", "echo", ["age"])


def test_effect_page_shows_estimates_and_tables_without_overflow(page, service):
    job, effect = run_job(service, **JOB_FIELDS["effect"])
    open_job(page, service, job)
    pooled = format_interval(effect.estimates["difference"].pooled, Measure.DIFFERENCE)
    expect(get_region(page, "Estimate")).to_contain_text(pooled)
    forest = get_region(page, "Forest plot")
    row_names = [INTERVENED_SITE, BASELINE_SITE, "Pooled"]
    expect(forest.get_by_role("rowheader")).to_contain_text(row_names)
    expect(forest.get_by_role("img", name=pooled).first).to_be_visible()
    expect(get_region(page, "Table 1")).to_contain_text("age, mean (SD)")
    expect(get_region(page, "Table 1").get_by_role("img", name="age: ")).to_be_visible()
    expect(get_region(page, "Diagnostics")).to_contain_text("heterogeneity")
    expect(get_region(page, "Methods")).to_contain_text("adjusted for site and age")
    assert "random_effects" in download_export(page, "Estimates (CSV)").path().read_text()
    page.set_viewport_size(PHONE_VIEWPORT)
    assert get_document_width(page) == PHONE_VIEWPORT["width"]

    page.set_viewport_size(DESKTOP_VIEWPORT)
    name_cells = forest.locator("th").filter(has_not_text="Weight")
    name_cells.evaluate_all("cells => cells.forEach(cell => cell.append('_long'.repeat(12)))")
    assert forest.locator(".scroll").evaluate("e => e.scrollWidth - e.clientWidth") == 0
    expect(forest.get_by_role("columnheader", name="Weight")).to_have_css("white-space", "nowrap")


def test_causes_page_names_no_cause_and_lists_excluded_sites_when_unstable(page, service):
    job, result = run_job(service, **JOB_FIELDS["causes"], knowledge={"roots": ["age"]})
    open_job(page, service, job)
    role = get_region(page, "Adjacent to bmi").get_by_role("cell").first
    expect(role).to_have_text("Cause")
    expect(page.locator(".verdict")).to_have_text(result.message)
    expect(get_region(page, "Methods")).to_contain_text("Gaussian process")
    assert "age" in download_export(page, "Table (CSV)").path().read_text()

    note = Note(kind="no_outcome", site="fourth", columns=["bmi"], message="", remedy="")
    changes = {"verdict": Verdict.UNSTABLE, "causes": [], "findings": [note]}
    unstable = result.model_copy(update=changes | {"rows": result.rows | {"third": 50}})
    page.route("**/view", lambda route: route.fulfill(json=build_view_model(unstable)), times=1)
    page.reload()
    expect(role).to_have_text("Unconfirmed candidate")
    expect(page.locator(".state")).to_have_class(["state unstable"])
    excluded_sites = re.compile("bmi: fourth.*stability.*: third")
    expect(get_region(page, "Verdict")).to_contain_text(excluded_sites)


@pytest.mark.parametrize("kind", JOB_FIELDS)
def test_download_menu_lists_every_format_that_export_route_serves(service, kind):
    job, result = run_job(service, **JOB_FIELDS[kind])
    path = f"/v1/jobs/{job.id}"
    groups = service.client.request("GET", f"{path}/view").json()["downloads"]
    formats = {name: group["is_per_site"] for group in groups for name in group["formats"]}
    assert formats == list_formats(result)
    for name in formats:
        assert service.client.request("GET", f"{path}/export/{name}").content


def test_job_error_names_form_field_instead_of_flag(page, service):
    job = submit_waiting_job(service, **JOB_FIELDS["effect"])
    error = {"code": "invalid_input", "message": "Name a level.", "options": ["treated", "control"]}
    failed_job = job.model_dump(mode="json") | {"state": "failed", "error": error}
    page.route(f"**/v1/jobs/{job.id}", lambda route: route.fulfill(json=failed_job), times=1)
    open_job(page, service, job)
    expected = "Name a level. Use “Treated level” and “Control level” in the form."
    expect(page.get_by_role("status")).to_have_text(expected)


def test_effect_caution_names_form_field_instead_of_flag(page, service):
    job, result = run_job(service, **JOB_FIELDS["effect"])
    note = Note(kind="time", site=None, columns=[], message="A.", remedy="B.", options=["time"])
    view = build_view_model(result.model_copy(update={"cautions": [note]}))
    page.route("**/view", lambda route: route.fulfill(json=view), times=1)
    open_job(page, service, job)
    expect(page.get_by_role("note")).to_have_text(
        "Caution. A. B. Use “Follow-up time” in the form."
    )


def test_form_sends_and_labels_every_job_request_field(page, service):
    page.goto(service.url)
    list_fields = """async request => {
        const { KIND_LABELS, FIELD_LABELS, buildRequestBody } =
            await import("./static/page/job-request.js");
        const bodies = Object.keys(KIND_LABELS).map(kind => buildRequestBody({ ...request, kind }));
        return [bodies.flatMap(Object.keys), Object.keys(FIELD_LABELS)];
    }"""
    sent, labelled = page.evaluate(list_fields, dict.fromkeys(JobRequest.model_fields, 0))
    assert set(sent) == set(labelled) == set(JobRequest.model_fields)


def test_edit_and_run_again_preserves_request(page, service):
    knowledge = {
        "tiers": [["age"], ["bmi", "sbp"]],
        "roots": ["age"],
        "required": [["age", "sbp"]],
        "forbidden": [["sbp", "bmi"]],
    }
    job = submit_waiting_job(
        service,
        exclude=["glucose"],
        knowledge=knowledge,
        stability=7,
        wait_seconds=7200,
        purpose="Again",
    )
    open_job(page, service, job)
    for expected in ["Excludedglucose", "Tier 2bmi, sbp", "age → sbp", "7 resamples", "2 hours"]:
        expect(get_region(page, "Request")).to_contain_text(expected)
    click_button(page, "Edit and run again")
    expect(page.get_by_label("Hours to wait")).to_have_value("2")
    assert submit_form(page, service).request == job.request


def test_edit_and_run_again_keeps_study_and_offers_its_variables(page, service):
    variables = {"age": {}, "obese": {"derive": "bmi >= 30"}}
    study = {"name": "adults", "variables": variables, "include": ["age >= 18"]}
    job = submit_waiting_job(service, study=study)
    open_job(page, service, job)
    expect(get_region(page, "Request")).to_contain_text("adults, on the patients with age >= 18")
    click_button(page, "Edit and run again")
    expect(get_region(page, "Variables")).to_contain_text("obese")
    assert submit_form(page, service).request == job.request


def test_draft_persists_after_reload_and_site_pause(page, service, configure_site):
    open_form(page, service)
    page.get_by_role("checkbox", name="glucose", exact=True).uncheck()
    page.get_by_label("Tier of age").select_option("1")
    select_option(page, "From", "sbp")
    select_option(page, "To", "bmi")
    click_button(page, "Add")
    page.get_by_label("Purpose").fill("Kept\there")
    configure_site(paused=True)
    warning = f"{RESTRICTED_SITE} is paused, and will refuse"
    expect(get_region(page, "Sites")).to_contain_text(warning)
    expect(page.get_by_label("Purpose")).to_be_focused()
    page.reload()
    request = submit_form(page, service).request
    assert (request.purpose, request.knowledge.tiers) == ("Kept here", (("age",),))
    assert request.knowledge.forbidden == (("sbp", "bmi"),)
    assert RESTRICTED_SITE in request.sites
    # A list of the other variables would include the constant column, and the job would fail.
    assert (request.variables, request.exclude) == (None, ("glucose",))


def test_form_defaults_to_dataset_that_most_sites_have(page, service, configure_site):
    config = SiteStateDirectory(service.agents[RESTRICTED_SITE].directory).load_config()
    [(name, dataset)] = config.datasets.items()
    configure_site(datasets={"archive": dataset, name: dataset})
    open_form(page, service)
    expect(page.get_by_label("Dataset")).to_have_value(name)
    page.get_by_label("Dataset").select_option("archive")
    click_button(page, "Start job")
    expected = f"no dataset archive at {INTERVENED_SITE} and"
    expect(page.get_by_role("alert")).to_contain_text(expected)


def test_variable_filter_counts_hidden_rows_and_limits_bulk_actions(page, service):
    open_form(page, service)
    page.get_by_label("Filter variables").fill("b")
    summary = page.locator(".selection-summary")
    expect(summary).to_contain_text("10 of 10 variables (7 hidden by the filter)")
    click_button(page, "Select only these")
    expect(summary).to_have_text("3 of 10 variables at 3 sites")
    page.get_by_label("Tier of these").select_option("4")
    request = submit_form(page, service).request
    assert (request.variables,) == request.knowledge.tiers == (("bmi", "hba1c", "sbp"),)


def test_form_validates_only_fields_of_selected_kind(page, service):
    open_form(page, service)
    click_button(page, "Select none")
    click_button(page, "Start job")
    expect(page.get_by_role("alert")).to_have_text("Choose at least two variables.")
    page.get_by_label("Resamples").fill("5000")
    click_button(page, "Start job")
    expected = f"Resamples must be an integer from 0 to {MAX_RESAMPLES:,}, not “5000”."
    expect(page.get_by_role("alert")).to_have_text(expected)
    page.get_by_label("Find").select_option("causes")
    page.get_by_text("More settings").click()
    page.get_by_label("Significance").fill("2")
    page.get_by_text("More settings").click()
    click_button(page, "Start job")
    expect(page.get_by_label("Significance")).to_be_focused()
    page.get_by_label("Significance").fill("")

    # The outcome is studied, with its tier, although it is unchecked.
    page.get_by_role("checkbox", name=RESTRICTED_SITE).uncheck()
    page.get_by_role("checkbox", name="age", exact=True).check()
    page.get_by_label("Tier of age").select_option("1")
    page.get_by_label("Tier of bmi").select_option("2")
    select_option(page, "Outcome", "bmi")
    assert submit_form(page, service).request.knowledge.tiers == (("age",), ("bmi",))
    expect(page.get_by_role("heading", level=1)).to_have_text("Causes of bmi")


def test_page_retries_after_network_outage_and_cancels_job(page, service):
    job = submit_waiting_job(service)
    sign_in(page, service)
    expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")
    for route, button in [("new", "Start job"), (f"jobs/{job.id}", "Cancel job")]:
        page.context.set_offline(True)
        page.evaluate(f"location.hash = '#/{route}'")
        expect(page.get_by_role("alert")).to_contain_text("not responding. Retrying")
        page.context.set_offline(False)
        expect(page.get_by_role("button", name=button)).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text(f"Waiting for {RESTRICTED_SITE} to approve")

    page.context.set_offline(True)
    click_button(page, "Cancel job")
    expect(page.get_by_text("The job was not cancelled.")).to_be_visible()
    page.context.set_offline(False)
    click_button(page, "Cancel job")
    expect(page.get_by_role("status")).to_contain_text("was cancelled")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert service.client.job(job.id).state == "cancelled"


def test_job_screen_reports_deletion_of_waiting_job(page, service):
    job = submit_waiting_job(service)
    open_job(page, service, job)
    expect(page.get_by_role("progressbar")).to_be_visible()
    service.client.delete(job.id)
    expect(page.get_by_role("status")).to_contain_text("was deleted")
    expect(page.get_by_role("progressbar")).to_have_count(0)


@pytest.mark.parametrize(
    ("seconds", "expected"), [(0.5, "0.5 seconds"), (3600, "1 hour"), (72 * 3600, "3 days")]
)
def test_timeout_error_uses_largest_fitting_unit(seconds, expected):
    assert f"was offline for {expected}." in str(build_timeout_error("north", "offline", seconds))


def test_demo_url_signs_in_and_opens_result(page, tmp_path):
    for site, table in list(TABLES.items())[:2]:
        table.write_csv(tmp_path / f"{site}.csv")
    command = [sys.executable, "-m", "orion_cli", "demo", tmp_path, "--serve"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            page.goto(next(line for line in demo.stdout if "http://127.0.0.1:" in line).strip())
            expect(page.locator(".edge").first).to_be_attached()
            assert "token" not in page.url
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0


def test_page_reports_invalid_token_unknown_job_and_revoked_token(page, service):
    sign_in(page, service, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("token")

    token = create_token(service, "leaver", [])
    sign_in(page, service, token["secret"])
    expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")
    page.goto(f"{service.url}/#/jobs/absent")
    expect(page.get_by_role("alert")).to_contain_text("no job 'absent'")

    service.client.request("DELETE", f"/v1/tokens/{token['id']}")
    click_link(page, "Sites")
    expect(page.get_by_role("alert")).to_contain_text("no longer valid")


def test_content_security_policy_forbids_inline_and_foreign_scripts(service):
    policy = service.client.request("GET", "/").headers["Content-Security-Policy"]
    assert "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self';" in policy


def test_static_file_returns_304_when_etag_matches(service):
    path = "/static/view/vendor/plot.js"
    headers = {"If-None-Match": send_request(service, "GET", path).headers["ETag"]}
    assert send_request(service, "GET", path, headers=headers).status_code == 304
