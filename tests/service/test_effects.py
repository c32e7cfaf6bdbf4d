"""Effect estimation through a real coordinator and real agents."""

import json
import re

import numpy as np
import polars as pl
import pytest

from coordinator.client import JobFailedError
from orion_core import estimate_effect
from orion_core.messages.cohort import Cohort
from orion_core.messages.design import LevelTerm, NumericTerm
from orion_core.messages.effect import BaselineRequest
from orion_core.messages.regression import Model, ModelFamily
from orion_protos.codecs.registry import encode_request
from orion_protos.v1.agent_pb2 import MALFORMED_REQUEST, Refusal
from site_agent.state import SiteStateDirectory
from tests.service.peers import connect_agent  # noqa: F401
from tests.service.support import read_audit_records, send_request, update_site_config

KNOWLEDGE = {"tiers": [["age", "ward"], ["drug"], ["sbp", "died", "days"]]}


def simulate_patients(seed, row_count=400):
    rng = np.random.default_rng(seed)
    age, ward = rng.normal(60, 10, row_count), rng.choice(["heart", "lung"], row_count)
    drug = rng.random(row_count) < 1 / (1 + np.exp(-(age - 60) / 10))
    survival_days = rng.exponential(400 * np.exp(0.5 * drug - (age - 60) / 20))
    return pl.DataFrame(
        {
            "age": age,
            "ward": ward,
            "drug": np.where(drug, "yes", "no"),
            "sbp": 90 + age - 5 * drug + rng.normal(0, 8, row_count),
            "died": (survival_days < 365).astype(int),
            "days": np.minimum(survival_days, 365).round(),
        }
    )


def run_failing_effect_job(federation, site, **settings):
    """Return the JobError of an effect job that must fail."""
    with pytest.raises(JobFailedError) as raised:
        federation.client.effect("drug", "sbp", [site], knowledge=KNOWLEDGE, **settings)
    return raised.value.job.error


def build_baseline_request(outcome="sbp", variables=(), **fields):
    arms = LevelTerm("drug", ("yes", "no"))
    treatment, fields = LevelTerm("drug", ("yes",)), {"subset": (arms,)} | fields
    model = Model(ModelFamily.LINEAR, NumericTerm(outcome), (treatment,), **fields)
    cohort = Cohort(model, "no", tuple(map(NumericTerm, variables)))
    return encode_request(BaselineRequest(cohort, ("any",)))[0]


def test_federated_effect_matches_local_effect(shared_federation, create_site, run_cli, tmp_path):
    federation, declarations = shared_federation, {"follow_up": {"died": "days"}}
    tables = {}
    for table in map(simulate_patients, (1, 2)):
        table = table.with_columns(age=pl.when(pl.int_range(pl.len()) >= 20).then("age"))
        dataset = {"source": "table.parquet", "columns": table.columns}
        site, _ = create_site(table, datasets={"main": dataset | {"declarations": declarations}})
        tables[site] = table
    for outcome, settings in [
        ("sbp", {"by": "ward", "knowledge": KNOWLEDGE}),
        ("died", {"variables": ["age"], "adjust": ["age"], "horizon": 300}),
    ]:
        remote = federation.client.effect("drug", outcome, list(tables), **settings)
        local = estimate_effect("drug", outcome, tables, declarations=declarations, **settings)
        assert remote.estimates
        assert remote.imputed == ["age"]
        actual, expected = (result.estimates[result.measure] for result in (remote, local))
        tolerance = (expected.pooled.high - expected.pooled.low) / 8
        assert actual.pooled.estimate == pytest.approx(expected.pooled.estimate, abs=tolerance)
        assert (actual.pooled.rows, actual.sites.keys()) == (800, tables.keys())
        assert (remote.arm_rows, remote.arm_events) == (local.arm_rows, local.arm_events)
    assert "rmst_difference" in remote.estimates
    assert [arm.at_risk[0] for arm in remote.curves.arms] == local.arm_rows
    for arm, exact in zip(remote.curves.arms, local.curves.arms, strict=True):
        assert arm.crude_at_horizon.risk == pytest.approx(exact.crude_at_horizon.risk, abs=0.015)
        expected_risk = pytest.approx(
            exact.adjusted_at_horizon.risk, abs=0.08
        )  # Weights are noisy.
        assert arm.adjusted_at_horizon.risk == expected_risk

    token, output_file = federation.admin_token, tmp_path / "effect.json"
    access = ["--url", federation.url, "--token", token, "--ca", federation.ca]
    sites = [f"--site={site}" for site in tables]
    estimand = ["--effect", "drug", "died", "--adjust", "age", "--out", output_file]
    assert "hazard ratio" in run_cli("job", "submit", *estimand, *sites, *access).out.lower()
    assert json.loads(output_file.read_text())["adjusted_for"] == ["age"]
    export_path = f"/v1/jobs/{next(federation.client.jobs()).id}/export"
    assert "hazard_ratio" in send_request(federation, "GET", f"{export_path}/csv", token).text
    assert send_request(federation, "GET", f"{export_path}/dot", token).status_code == 409


def test_site_config_limits_effect_release(shared_federation, create_site):
    client = shared_federation.client
    site, agent = create_site(simulate_patients(1))
    assert client.effect("drug", "sbp", [site], knowledge=KNOWLEDGE).estimates
    update_site_config(agent, effects_budget=1)
    assert client.effect("drug", "sbp", [site], knowledge=KNOWLEDGE).estimates
    error = run_failing_effect_job(shared_federation, site, by="ward")
    assert error.rule == "effects_budget"
    record = next(r for r in read_audit_records(agent) if r.get("question") == "site_effect")
    assert record["released"]["body"]["site_effect"].keys() == {"analyses"}

    update_site_config(agent, min_arm_rows=300, effects_budget=20)
    result = client.effect("drug", "sbp", [site], knowledge=KNOWLEDGE)
    assert not result.estimates
    assert "min_arm_rows" in result.sites[site].left_out

    update_site_config(agent, release_regression=False)
    assert "release_regression" in run_failing_effect_job(shared_federation, site).message

    config_file = SiteStateDirectory(agent.directory).config_file
    text, match_count = re.subn("(?m)^release_effects: true$", "", config_file.read_text())
    assert match_count
    config_file.write_text(text)
    assert run_failing_effect_job(shared_federation, site).rule == "release_effects"


def test_job_error_carries_options_separately_from_message(shared_federation, create_site):
    drugs = np.random.default_rng(0).choice(["alpha", "beta", "gamma"], 400)
    site, _ = create_site(simulate_patients(1).with_columns(drug=drugs))
    error = run_failing_effect_job(shared_federation, site)
    assert (error.code, "treated" in error.options) == ("invalid_input", True)
    assert "--" not in error.message


def test_agent_refuses_cohort_outside_job_terms(connect_agent):  # noqa: F811
    coordinator, _ = connect_agent(simulate_patients(1), ["age", "ward", "drug", "sbp"])
    job = {"treatment": "drug", "outcome": "sbp"}
    for fields, terms in [
        ({}, {}),
        ({"outcome": "age"}, job),
        ({"variables": ["age"]}, job | {"variables": ["drug"]}),
    ]:
        response = coordinator.send_request(build_baseline_request(**fields), **terms)
        assert response.refusal.rule == Refusal.JOB_TERMS
    subgroup = LevelTerm("drug", ("yes", "no")), LevelTerm("ward", ("lung",))
    for fields in (
        {"required": ("age",)},
        {"variables": ["sbp"]},
        {"subset": subgroup, "variables": ["age"]},
    ):
        response = coordinator.send_request(build_baseline_request(**fields), **job)
        assert response.failure == MALFORMED_REQUEST
