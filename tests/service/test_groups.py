"""Secure aggregation through real agents with the default policy."""

import shutil

import numpy as np
import pytest

import orion_core
from coordinator.store.store import open_store
from orion_cli.demo.federation import LoopbackFederation
from orion_core.simulation.hospitals import simulate_hospitals
from orion_protos.shares import decode_share
from orion_protos.v1.agent_pb2 import ResponseBatch
from site_agent.policy.approvals import ApprovalStore
from site_agent.policy.groups import GroupGuard, build_group_terms, list_risks
from site_agent.state import SiteStateDirectory
from tests.service.fixtures import wait_until
from tests.service.support import (
    drop_timing,
    read_audit_records,
    run_failing_job,
    submit_job,
    update_site_config,
    wait_until_blocked,
    wait_until_finished,
)

_FULL = simulate_hospitals(rows=400).tables
TABLES = {site: table.select("age", "bmi", "glucose", "sbp") for site, table in _FULL.items()}
TABLES["tiny"] = TABLES.pop("west").head(4)


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    """Yield a federation whose sites have pinned their group in a first job, with its `result`."""
    with LoopbackFederation(tmp_path_factory.mktemp("group")) as federation:
        federation.start_coordinator()
        for site, table in TABLES.items():
            federation.enrol_dataframe(site, table).start()
        federation.result = federation.client.discover()
        yield federation


def wait_for_pending_group(agent):
    store = ApprovalStore(SiteStateDirectory(agent.directory).approval_directory)
    return wait_until(
        lambda: next((a for a in store.list_approvals() if a.decision == "pending"), None),
        "a pending group",
    )


def test_first_job_needs_no_approval_and_equals_local_rehearsal(group):
    assert group.result.edges
    assert drop_timing(group.result) == drop_timing(
        orion_core.discover(TABLES, default_policy=True)
    )


def test_small_site_contributes_only_masked_shares(group):
    records = [r for r in read_audit_records(group.agents["tiny"]) if r["event"] == "answer"]
    shares = [record for record in records if "contributed" in record]
    assert any(np.any(record["contributed"]) for record in shares)
    assert {record["question"] for record in records if record not in shares} == {"describe"}
    assert "row_count" not in records[0]["released"]["body"]["describe"]
    assert group.result.sites["tiny"].rows is None


def test_coordinator_stores_only_random_shares(group):
    job = submit_job(group, stability=200)
    with open_store(group.state_directory, group.config) as store:

        def load_shares():
            rounds = (store.jobs.load_round(job.id, number) for number in range(6))
            batches = [ResponseBatch.FromString(r.payload) for by in rounds for r in by.values()]
            return [r.share for batch in batches for r in batch.responses if r.share]

        shares = wait_until(load_shares, "stored shares")
    group.client.cancel(job.id)
    magnitudes = np.abs(np.concatenate(list(map(decode_share, shares))).view(np.int64))
    assert np.quantile(magnitudes, 0.01) > 2**48


def test_other_group_waits_for_approval_that_names_isolated_site(group, run_cli):
    sites = ("east", "north", "south")
    job = wait_until_blocked(group, submit_job(group, *sites))
    assert job.waiting_for[0].reason == "approval"
    for site in sites:
        approval = wait_for_pending_group(group.agents[site])
        assert "could isolate 'tiny'" in approval.remarks[0]
        run = run_cli("site", "approve", "--all", "--dir", group.agents[site].directory)
        assert approval.terms.fingerprints["north"] in run.out + run.err
    assert wait_until_finished(group, job).state == "succeeded"


def test_declined_group_refuses_job(group, run_cli):
    job, agent = submit_job(group, "east"), group.agents["east"]
    run_cli("site", "decline", wait_for_pending_group(agent).terms.id, "--dir", agent.directory)
    assert wait_until_finished(group, job).error.rule == "approve_groups"


def test_small_site_refuses_without_pooling(group):
    tiny = group.agents["tiny"]
    update_site_config(tiny, pool_small_counts=False, approve_groups=False)
    try:
        assert "pool_small_counts: true" in run_failing_job(group, *TABLES).error.message
        assert run_failing_job(group, "tiny").error.rule == "min_rows"
    finally:
        update_site_config(tiny, pool_small_counts=True, approve_groups=True)


def test_changed_key_is_noticed(group, run_cli):
    south = group.agents["south"]
    south.stop()
    assert run_cli("site", "join", group.invite_site("south"), "--dir", south.directory).code == 0
    south.start()
    job = submit_job(group)
    assert "key of 'south' has CHANGED" in wait_for_pending_group(group.agents["east"]).remarks[0]
    for agent in group.agents.values():
        terms = wait_for_pending_group(agent).terms
        run_cli("site", "approve", terms.id, "--dir", agent.directory)
    assert wait_until_finished(group, job).state == "succeeded"


def build_terms(sites):
    return build_group_terms({site: f"key of {site}" for site in sites})


@pytest.mark.parametrize(
    ("known", "sites", "expected"),
    [
        (["abcd"], "ab", "'c' and 'd' together"),
        (["abcd", "ab"], "ac", "'b' and 'd' together"),
        (["abcd", "ab", "ac"], "ad", "could isolate 'a', 'b', 'c' and 'd'"),
        (["abc"], "abcd", "could isolate 'd'"),
    ],
)
def test_approval_names_what_subtraction_reveals(known, sites, expected):
    assert expected in " ".join(list_risks(build_terms(sites), list(map(build_terms, known))))


def test_codebook_job_equals_local_rehearsal(group):
    expected = orion_core.build_codebook(TABLES, default_policy=True)
    assert expected.variables[0].sites["tiny"] is None
    assert drop_timing(group.client.codebook()) == drop_timing(expected)


def test_lost_pin_does_not_admit_another_group(tmp_path):
    state = SiteStateDirectory(tmp_path)
    guard = GroupGuard(state, ApprovalStore(state.approval_directory))
    assert guard.request_decision(build_terms("abc"), "ada") == "approved"
    guard.pin_first_group(build_terms("abc"), state.open_audit_log())
    shutil.rmtree(state.quota_directory)
    assert guard.request_decision(build_terms("ab"), "ada") == "pending"


def test_job_error_carries_its_question(group):
    with pytest.raises(orion_core.InputError) as raised:
        group.client.effect("bmi", "sbp", adjust=["age"], event="high")
    [question] = raised.value.questions
    assert (question.kind, question.columns, question.options) == ("level", ("sbp",), ("event",))
