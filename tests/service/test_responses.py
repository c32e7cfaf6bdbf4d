"""Response validation, by the codecs and by a real coordinator with a scripted agent."""

from dataclasses import fields

import numpy as np
import pytest

from coordinator.jobs.execution import MAX_RESTARTS
from orion_core.messages.independence import IndependenceRequest
from orion_core.messages.own_figures import EdgeFigures, EdgeFiguresRequest
from orion_core.messages.score import Scorer, ScoreRequest
from orion_core.messages.signed import ColumnCoding, PairCountSupport, SignedTestRequest
from orion_protos.arrays import encode_array
from orion_protos.codecs.registry import (
    CODECS,
    SUM_CODECS,
    decode_request,
    decode_response,
    encode_request,
)
from orion_protos.transport import MAX_MESSAGE_BYTES
from orion_protos.v1.agent_pb2 import Refusal, SiteResponse
from orion_protos.v1.requests_pb2 import AnyRequest, AnyResponse
from tests.service.peers import build_describe_response, load_identity, run_scripted_agent
from tests.service.support import send_request, submit_job, wait_until_finished


def build_figures_response(size, dtype=np.float64, **values):
    """Return `send_response` arguments whose arrays hold `values`, or zeros by default."""
    names = (field.name for field in fields(EdgeFigures))
    arrays = {name: encode_array(np.full(size, values.get(name, 0)), dtype) for name in names}
    return {"body": AnyResponse(edge_figures=arrays)}


INVALID_DESCRIPTIONS = {
    "empty": {},
    "no rows": build_describe_response(row_count=0),
    "more values than rows": build_describe_response(row_count=50),
    "duplicate name": build_describe_response(names=("a", "A")),
    "control characters": build_describe_response(names=("a", "b\x1b[2J")),
    "unknown column kind": build_describe_response(kind="row"),
    "unknown finding kind": build_describe_response(findings=[{"kind": "Mr Smith"}]),
    "finding without column": build_describe_response(findings=[{"kind": "constant"}]),
    "no dataset version": build_describe_response() | {"version": ""},
    "wrong response kind": build_figures_response(2),
    "unknown refusal rule": {"refusal": Refusal(rule=99)},
}
INVALID_FIGURES = {
    "short arrays": (build_figures_response(1), "shape"),
    "integers": (build_figures_response(2, np.int64), "dtype"),
    "not a number": (build_figures_response(2, gain=np.nan), "gain"),
    "negative dof": (build_figures_response(2, dof=-1), "dof"),
    "wrong kind": (build_describe_response(), "requested kind"),
}
FIGURES_REQUEST = EdgeFiguresRequest(
    Scorer.REFINED, ("a", "b"), np.array([0, 1], np.int32), np.array([[1], [0]], np.int32)
)


@pytest.fixture
def started_job(shared_federation, create_site):
    """Yield a scripted agent, a job on its site, and the job's first request."""
    name, agent = create_site(start=False)
    with run_scripted_agent(shared_federation, load_identity(agent)) as site:
        yield site, submit_job(shared_federation, name), site.receive_request()


def assert_site_error(federation, job, code="bad_reply"):
    """Assert that `job` fails without a result and names its site. Return the error message."""
    job = wait_until_finished(federation, job)
    assert (job.state, job.error.code, [job.error.site]) == ("failed", code, job.sites)
    response = send_request(federation, "GET", f"/v1/jobs/{job.id}/result", federation.admin_token)
    assert response.status_code == 409
    return job.error.message


@pytest.mark.parametrize("response", INVALID_DESCRIPTIONS.values(), ids=INVALID_DESCRIPTIONS)
def test_job_fails_when_describe_response_is_invalid(shared_federation, started_job, response):
    site, job, request = started_job
    site.send_response(request, **response)
    assert_site_error(shared_federation, job)


def test_job_fails_when_share_has_wrong_length(shared_federation, started_job):
    site, job, request = started_job
    site.send_response(request, **build_describe_response())
    site.send_response(site.receive_request(), share=bytes(8))
    assert_site_error(shared_federation, job)


@pytest.mark.parametrize("case", INVALID_FIGURES.values(), ids=INVALID_FIGURES)
def test_decode_response_rejects_invalid_figures(case):
    response, expected_text = case
    with pytest.raises(ValueError, match=expected_text):
        decode_response(FIGURES_REQUEST, [SiteResponse(**response)])


def test_refused_figures_decode_as_withheld():
    refusal = Refusal(rule=Refusal.SITE_FIGURES_BUDGET)
    assert decode_response(FIGURES_REQUEST, [SiteResponse(refusal=refusal)]) is None


def test_job_fails_when_message_cannot_be_decoded(shared_federation, started_job):
    site, job, _ = started_job
    site.send_bytes(b"\xff\xff\xff")
    assert_site_error(shared_federation, job)


def test_job_fails_when_dataset_version_keeps_changing(shared_federation, started_job):
    site, job, request = started_job
    for restart_count in range(MAX_RESTARTS + 1):
        while request.dataset_version:  # Skip the other parts of the abandoned round.
            request = site.receive_request(skip_cancellations=True)
        site.send_response(request, version=f"v{restart_count}", **build_describe_response())
        request = site.receive_request(skip_cancellations=True)
        assert request.dataset_version == f"v{restart_count}"
        site.send_response(request, version="other", share=bytes(8))
    assert_site_error(shared_federation, job, "data_changed")


def test_cancel_notifies_site_and_ignores_late_response(shared_federation, started_job):
    site, job, request = started_job
    assert shared_federation.client.cancel(job.id).state == "cancelled"
    assert site.receive_cancellation().job_id == job.id
    site.send_response(request, **build_describe_response())
    assert shared_federation.client.cancel(job.id).state == "cancelled"


def test_codecs_cover_every_request_kind():
    kinds = {field.name for field in AnyRequest.DESCRIPTOR.oneofs_by_name["kind"].fields}
    retired = {"gram", "screen", "effect"}  # Only old audit logs hold these.
    assert {*CODECS, *SUM_CODECS} == kinds - retired
    assert set(CODECS) == set(AnyResponse.DESCRIPTOR.fields_by_name) - retired - set(SUM_CODECS)


BATCH_BUILDERS = {
    "score": lambda *batch: ScoreRequest(Scorer.REFINED, *batch, includes_model_cost=True),
    "independence": IndependenceRequest,
    "signed_test": lambda columns, *batch: SignedTestRequest(
        PairCountSupport(tuple(ColumnCoding(name, False, tuple("abcdef")) for name in columns)),
        *batch,
    ),
}


@pytest.mark.parametrize("kind", BATCH_BUILDERS)
@pytest.mark.parametrize(("size", "width"), [(1, 1), (50_000, 12), (50_001, 3)])
def test_batch_round_trips_in_parts_below_message_limit(kind, size, width):
    children = np.random.default_rng(size).integers(100, size=size, dtype=np.int32)
    parents = (children[:, None] + np.arange(1, width + 1, dtype=np.int32)) % 100
    request = BATCH_BUILDERS[kind](tuple(f"variable {k}" for k in range(100)), children, parents)
    messages = encode_request(request)
    parts = list(map(decode_request, messages))
    assert max(message.ByteSize() for message in messages) < MAX_MESSAGE_BYTES
    assert max(8 * part.total_length for part in parts) < MAX_MESSAGE_BYTES
    assert sum(part.total_length for part in parts) == request.total_length
    assert np.array_equal(np.vstack([part.parents for part in parts]), parents)
