"""Studies through real agents that joined with the default policy."""

# ruff: noqa: F811 - tests take the imported fixture as a parameter

import json
import math

import polars as pl
import pytest
import statsmodels.formula.api as smf

from coordinator.client import JobFailedError
from orion_cli.demo.federation import LoopbackFederation
from orion_cli.demo.processes import ServerProcess
from orion_core import OrionError, StudyDefinition
from orion_core.base.declarations import Declarations
from orion_core.base.study_errors import StudyError, StudyFaultCode
from orion_core.simulation.exports import simulate_admissions, write_exports
from orion_core.site.tables.allowlisted_source import AllowlistedSource
from site_agent.policy.studies import build_fault
from site_agent.state import SiteStateDirectory
from tests.service.conftest import run_cli  # noqa: F401
from tests.service.fixtures import wait_until
from tests.service.support import read_audit_records, submit_job, wait_until_finished
from tests.studies.samples import EXPORTS_STUDY, select_cohort

ROW_COUNT = 600
CONFOUNDERS = ["age", "sex", "creatinine", "temperature"]
EFFECT = {"kind": "effect", "treatment": "catheter", "outcome": "death30"}
EFFECT |= {"adjust": CONFOUNDERS, "linear": True}


@pytest.fixture(scope="module")
def _started_federation(tmp_path_factory):
    with LoopbackFederation(tmp_path_factory.mktemp("studies")) as federation:
        federation.start_coordinator()
        yield federation


@pytest.fixture
def hospitals(_started_federation, run_cli):
    """Return a federation of the three exports, which joined by `orion site join`."""
    federation, root = _started_federation, _started_federation.directory
    if not federation.agents:
        write_exports(root / "exports", ROW_COUNT)
        for site in ("east", "north", "west"):
            code, table = federation.invite_site(site), root / "exports" / f"{site}.csv"
            joined = run_cli("site", "join", code, table, "--dir", root / site, "--analyst", "*")
            assert joined.code == 0, joined.err
            federation.agents[site] = ServerProcess("site", root / site)
            federation.agents[site].start()
        federation.wait_for_agents()
    return federation


@pytest.fixture
def run_approved(hospitals, run_cli):
    """Return a function that submits a job under a new study, approves it and awaits its end."""

    def run_job(study, sites=("east",), **fields):
        job = submit_job(hospitals, *sites, study=study, **fields)
        wait_until(
            lambda: len(hospitals.client.job(job.id).waiting_for) == len(sites), "the requests"
        )
        reviews = {
            site: run_cli("site", "approve", "--all", "--dir", hospitals.agents[site].directory).out
            for site in sites
        }
        return wait_until_finished(hospitals, job), reviews

    return run_job


def test_study_is_approved_once_and_can_be_revoked(hospitals, run_approved, run_cli):
    client, north = hospitals.client, hospitals.agents["north"]
    study = StudyDefinition(**EXPORTS_STUDY)
    job, reviews = run_approved(study, list(hospitals.agents), **EFFECT)
    cohorts = {site: select_cohort(t) for site, t in simulate_admissions(ROW_COUNT).items()}
    for expected in (study.digest, "Geburtsdatum: born", f"{cohorts['north'].height}", "female ("):
        assert expected in reviews["north"]

    result = client.result(job.id)
    pooled = pl.concat(c.with_columns(site=pl.lit(site)) for site, c in cohorts.items())
    formula = f"death30 ~ catheter + site + {' + '.join(CONFOUNDERS)}"
    expected = smf.logit(formula, pooled.to_pandas()).fit(disp=0).params["catheter"]
    assert result.estimates["odds_ratio"].pooled.estimate == pytest.approx(math.exp(expected), 0.02)
    assert [step.patients for step in result.attrition] == [3 * ROW_COUNT, *[pooled.height] * 2]
    requests = [r["asked"] for r in read_audit_records(north) if r["event"] == "answer"]
    assert sum("study" in request["job"] for request in requests) == 1 < len(requests)
    released = json.dumps([r.get("released") for r in read_audit_records(north)])
    assert "Aufnahme" not in released

    north.kill()
    north.start()
    graph = client.discover(study=EXPORTS_STUDY, exclude=["temperature"])
    assert graph.variables == ["age", "catheter", "creatinine", "death30", "sex"]
    assert read_audit_records(north)[-1]["asked"]["job"]["exclude"] == ["temperature"]

    study_id = f"study-{study.digest[:12]}"
    run_cli("site", "decline", study_id, "--dir", north.directory)
    with pytest.raises(JobFailedError, match=r"'north'.*revoked"):
        client.discover(study=study)
    assert run_cli("site", "approve", study_id, "--dir", north.directory).code == 0


def test_approval_covers_similar_cohorts_which_share_a_quota(hospitals, run_approved):
    def rename_with_limit(name, limit):
        variables = {name: {"derive": "temperature"}, "creatinine": {}}
        return {"variables": variables, "include": [f"creatinine < {limit}"]}

    east = hospitals.agents["east"].directory
    first = rename_with_limit("a", 1.2)
    first_id = f"study-{StudyDefinition(**first).digest[:12]}"
    largest = simulate_admissions(ROW_COUNT)["east"]["creatinine"].max()
    for study, expected in (
        (first, None),
        (rename_with_limit("b", 1.23), f"from that of {first_id}"),
        (rename_with_limit("c", largest), "by only 1 patient from the whole table"),
    ):
        job, reviews = run_approved(study)
        review = " ".join(reviews["east"].split())
        assert job.state == "succeeded"
        assert expected in review if expected else "WARNING" not in review
    assert hospitals.client.discover(["east"], variables=["creatinine", "temperature"]).variables
    quota_directory = SiteStateDirectory(east).quota_directory
    assert len(list(quota_directory.glob("*.fits"))) == 1


def test_study_cannot_use_a_column_outside_the_allowlist(run_approved):
    job, reviews = run_approved(EXPORTS_STUDY | {"include": ["patient_id = 123456"]})
    assert job.error.code == "invalid_input"
    expected = "Site 'east' cannot apply the study's line 'patient_id = 123456': the site has no"
    assert expected in job.error.message
    assert "Choose from" not in job.error.message
    assert "There is no preview" in reviews["east"]


@pytest.mark.parametrize(
    "fields",
    [
        {"study": {"include": ["read_text('a') = 'b'"]}},
        {"study": {"sites": {"nort": {}}}},
        {"knowledge": {"required": [["a", "b"], ["b", "a"]]}},
    ],
)
def test_invalid_job_is_refused_at_submission(hospitals, fields):
    job_count = len(list(hospitals.client.jobs()))
    with pytest.raises(OrionError):
        hospitals.client.request("POST", "/v1/jobs", json=fields)
    assert len(list(hospitals.client.jobs())) == job_count


def read_at_agent(study):
    frame = simulate_admissions(60)["east"].with_columns(hiv=pl.col("died"))
    columns = ["sex", "creatinine", "temperature"]
    source = AllowlistedSource.from_source("east", frame, Declarations(), columns, ["born"])
    return source.build_study_table(StudyDefinition(**study), min_category=5)


@pytest.mark.parametrize(
    "study",
    [
        {"rename": {"hiv": "sex", "sex": "other"}},
        {"rename": {"patient_id": "number"}, "variables": {"number": "numeric", "sex": {}}},
        {"variables": {"born": {}, "copy": {"derive": "born"}, "sex": {}}},
    ],
)
def test_renaming_reaches_no_other_column(study):
    columns = {c.name: c.levels for c in read_at_agent(study).recorded.columns}
    assert not columns.keys() & {"number", "born", "copy"}
    assert set().union(*columns.values()) == {"female", "male"}


@pytest.mark.parametrize(
    "study",
    [
        {"derive": {"x": "hiv"}},
        {"patient": "hiv"},
        {"index_row": {"first": "hiv"}},
        {"variables": {"x": {"derive": "born * 1"}}, "units": {"born": 2}},
    ],
)
def test_study_that_needs_another_column_fails(study):
    with pytest.raises(StudyError):
        read_at_agent(study)


def test_fault_quotes_only_the_study():
    error = StudyError("east", StudyFaultCode.NOT_NUMERIC, "age > 1", "secret", "cell")
    fault = build_fault(error, StudyDefinition(include=["age > 1"]))
    assert (fault.line, fault.column) == ("age > 1", "")
