"""Policy enforcement by a real agent whose coordinator ignores the policy."""

# ruff: noqa: F811 - tests take the imported fixture as a parameter

import hashlib
import struct

import numpy as np
import polars as pl

from orion_core.messages.residuals import ResidualTest
from orion_core.messages.score import Scorer
from orion_protos.codecs.families import ScoreCodec
from orion_protos.v1 import agent_pb2 as pb
from orion_protos.v1.requests_pb2 import AnyRequest
from site_agent.audit_values import to_json_value
from tests.service.peers import (
    ALLOWLIST,
    DESCRIBE_REQUEST,
    build_family_request,
    build_gp_request,
    build_independence_request,
    build_score_request,
    connect_agent,  # noqa: F401
)
from tests.service.support import TABLE, read_audit_records, update_site_config

# The fields that docs/privacy.md lists as leaving a site, except shares and own figures.
ALLOWED_STRINGS = {
    *(f"hello.key.{name}" for name in ("site", "identity_key", "exchange_key", "signature")),
    "hello.status.datasets.name",
    "hello.status.datasets.columns",
    "hello.version",
    *(f"status.datasets.{name}" for name in ("name", "columns", "quotas")),
    "response.dataset_version",
    "response.version_date",
    "response.body.describe.columns.name",
    "response.body.describe.columns.kind",
    "response.body.describe.findings.kind",
    "response.body.describe.findings.columns",
    "response.refusal.rule",
    "response.failure",
}
ALLOWED_INTEGERS = {
    "audit_length",
    "hello.protocol_version",
    "response.body.describe.row_count",
    "response.body.describe.max_parents",
    "response.body.describe.seed_digest",
    *(f"response.body.describe.releases_{name}" for name in ("codebook", "regression")),
    "response.body.describe.controls_disclosure",
    "response.body.describe.pools_small_counts",
    "response.body.describe.columns.observed_count",
    "response.body.describe.findings.count",
}


def flatten_json(value, path=()):
    """Return (dotted path, scalar) for every leaf of `value`."""
    if isinstance(value, dict):
        return [leaf for key, item in value.items() for leaf in flatten_json(item, (*path, key))]
    if isinstance(value, list):
        return [leaf for item in value for leaf in flatten_json(item, path)]
    return [(".".join(path), value)]


def test_agent_sends_only_documented_fields(connect_agent):
    rng = np.random.default_rng(0)
    table = TABLE.with_columns(
        lab=rng.normal(7654321, 999, TABLE.height),
        ward=rng.choice(["oncology", "psychiatry", "maternity"], TABLE.height),
        note=pl.format("Seen by Dr Secret, visit {}", pl.int_range(pl.len())),
    )
    coordinator, agent = connect_agent(table, table.columns)
    columns = ["age", "lab", "ward"]
    families = (columns, [1, 2], [[0, 2], [1, -1]])
    requests = [
        DESCRIBE_REQUEST,
        build_score_request(*families, scorer=Scorer.PAPER),
        build_score_request(*families, scorer=Scorer.REFINED),
        build_independence_request(*families),
        build_family_request("residual_test", columns, [0, 1], [[2], [-1]], test=ResidualTest(1)),
        build_gp_request(columns, [1], [[0]]),
        build_score_request(["age", "note"], [0], [[1]]),
    ]
    responses = [coordinator.send_request(request, outcome="lab") for request in requests]
    kinds = [response.WhichOneof("kind") for response in responses]
    assert kinds == ["body", *["share"] * 6]
    # A column that the site cannot use is absent, so its family is that of the child alone.
    alone = coordinator.send_request(build_score_request(["age"], [0], [[-1]]), outcome="lab")
    assert alone.share == responses[-1].share

    leaves = flatten_json(
        [to_json_value(pb.SiteMessage.FromString(m)) for m in coordinator.received]
    )
    leaves = [(path, value) for path, value in leaves if path != "response.share"]
    assert {path for path, value in leaves if isinstance(value, str)} <= ALLOWED_STRINGS
    assert {path for path, value in leaves if not isinstance(value, str)} <= ALLOWED_INTEGERS
    assert all(type(value) in (str, int, bool) for _, value in leaves)
    output = b"".join(coordinator.received) + agent.log_file.read_bytes()
    assert not any(word in output.lower() for word in (b"secret", b"oncology", b"psychiatry"))
    assert not any(struct.pack("<d", value) in output for value in table["lab"])

    audited = [record for record in read_audit_records(agent) if "asked" in record]
    assert audited[0]["released"] == to_json_value(responses[0])
    digests = [hashlib.sha256(response.share).hexdigest() for response in [*responses[1:], alone]]
    assert [record["share_sha256"] for record in audited[1:]] == digests


def test_agent_refuses_requests_outside_policy(connect_agent):
    coordinator, _ = connect_agent(max_parents=1)
    valid = ["age", "bmi"], [0], [[1]]
    for rule, request, terms in [
        (pb.Refusal.MAX_PARENTS, build_score_request(ALLOWLIST, [0], [[1, 2]]), {}),
        (pb.Refusal.MAX_PARENTS, build_independence_request(ALLOWLIST, [0], [[1, 2]]), {}),
        (pb.Refusal.JOB_TERMS, build_score_request(*valid), {"variables": ["age", "sbp"]}),
        (pb.Refusal.JOB_TERMS, build_independence_request(*valid), {"variables": ["age", "sbp"]}),
        (pb.Refusal.JOB_TERMS, build_gp_request(*valid), {}),
        (
            pb.Refusal.JOB_TERMS,
            build_family_request("score", *valid, scorer=2, includes_model_cost=True),
            {},
        ),
        (pb.Refusal.DATASETS, build_score_request(*valid), {"dataset": "../other"}),
    ]:
        assert coordinator.send_request(request, **terms).refusal.rule == rule
    request = build_score_request(*valid)
    assert coordinator.send_request(request).HasField("share")
    # A column that is not allowlisted looks the same as one that does not exist.
    for name in ("glucose", "no such column"):
        share = coordinator.send_request(build_score_request([name, "age"], [0], [[1]])).share
        assert not any(share)
    assert coordinator.send_request(request, version="another").failure == pb.DATA_CHANGED


def test_agent_rejects_malformed_requests_and_keeps_serving(connect_agent):
    coordinator, agent = connect_agent()
    truncated = build_score_request(ALLOWLIST, [0, 1], [[1], [2]])
    truncated.score.families.parents.data = b"\0"
    oversized_count = ScoreCodec.max_part_fits + 1
    requests = [
        AnyRequest(),
        truncated,
        build_score_request(ALLOWLIST, [7], [[0]]),
        build_score_request(ALLOWLIST, [0], [[-5]]),
        build_score_request(ALLOWLIST, [0], [[0]]),
        build_score_request(ALLOWLIST, [0], [[1]], scorer=3),
        build_score_request(ALLOWLIST, [0], [[1]], scorer=9),
        build_score_request(ALLOWLIST, [0] * oversized_count, [[1]] * oversized_count),
        build_independence_request(ALLOWLIST, [0], [[-1]]),
        build_family_request("residual_test", ALLOWLIST, [0], [[1]], test=ResidualTest.DEPENDENCE),
    ]
    for request in requests:
        assert coordinator.send_request(request).failure == pb.MALFORMED_REQUEST
    assert coordinator.send_request(DESCRIBE_REQUEST).body.describe.row_count == TABLE.height
    assert sum("asked" in record for record in read_audit_records(agent)) == len(requests) + 1


def test_agent_enforces_quotas_when_coordinator_skips_describe(connect_agent):
    coordinator, _ = connect_agent(budget=2)
    send = coordinator.send_request
    assert send(build_score_request(ALLOWLIST, [0, 0, 1], [[1], [1], [2]])).HasField("share")
    assert send(build_score_request(["sbp", "bmi"], [1], [[0, -1]])).HasField("share")
    assert send(build_score_request(ALLOWLIST, [2], [[0]])).refusal.rule == pb.Refusal.BUDGET


def test_fit_quota_counts_independence_tests_separately_from_scores(connect_agent):
    send = connect_agent(budget=3)[0].send_request
    assert send(build_score_request(ALLOWLIST, [0], [[1]])).HasField("share")
    for _ in range(2):
        assert send(build_independence_request(ALLOWLIST, [0], [[1]])).HasField("share")
    # The last parent is the tested one, so each order of the parents is a distinct test.
    refusal = send(build_independence_request(ALLOWLIST, [0, 0], [[1, 2], [2, 1]])).refusal
    assert (refusal.rule, refusal.allowed, refusal.needed) == (pb.Refusal.BUDGET, 1, 2)


def test_approval_covers_only_reviewed_terms(connect_agent, run_cli):
    coordinator, agent = connect_agent(approve_jobs=True)
    assert coordinator.send_request(DESCRIBE_REQUEST, variables=["age", "bmi"]).HasField("pending")
    run_cli("site", "approve", "job1", "--dir", agent.directory)
    assert coordinator.receive_response().HasField("body")
    assert coordinator.send_request(DESCRIBE_REQUEST).refusal.rule == pb.Refusal.APPROVE_JOBS


def test_agent_drops_requests_of_cancelled_job(connect_agent):
    coordinator, agent = connect_agent(approve_jobs=True)
    assert coordinator.send_request(DESCRIBE_REQUEST, id="cancelled").HasField("pending")
    job = pb.JobTerms(id="cancelled", analyst="admin")
    coordinator.send_message(request=pb.SiteRequest(job=job, body=DESCRIBE_REQUEST))
    coordinator.send_message(cancel=pb.Cancel(job_id="cancelled"))
    assert coordinator.send_request(DESCRIBE_REQUEST, id="active").HasField("pending")
    update_site_config(agent, approve_jobs=False)
    assert coordinator.receive_response().HasField("body")
    assert [r["job"] for r in read_audit_records(agent) if r["event"] == "answer"] == ["active"]


def test_agent_releases_nothing_when_audit_log_is_unwritable(connect_agent):
    coordinator, agent = connect_agent()
    assert coordinator.send_request(DESCRIBE_REQUEST).HasField("body")
    (agent.directory / "audit.jsonl").unlink()
    (agent.directory / "audit.jsonl").mkdir()
    assert coordinator.send_request(DESCRIBE_REQUEST).failure == pb.CANNOT_WRITE
