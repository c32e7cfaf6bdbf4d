import pytest

from coordinator.client import Client, JobFailedError, UnreachableError
from coordinator.models import JobError, JobRequest, JobState
from orion_core import CausesResult, InputError, OrionError, discover
from tests.service.support import drop_timing
from tests.views.samples import DOSE, RESTRICTED_SITE


def test_discover_returns_same_result_as_library(service, tmp_path):
    knowledge = tmp_path / "knowledge.yaml"
    knowledge.write_text("roots: [age]")
    updates = []
    remote = service.client.discover(
        list(service.tables), knowledge=knowledge, on_progress=updates.append
    )
    local = discover(service.tables, knowledge=knowledge, default_policy=True)
    assert drop_timing(remote) == drop_timing(local)
    assert updates[-1].state is JobState.SUCCEEDED
    assert service.client.result(updates[-1].id) == remote
    assert next(service.client.jobs()) == updates[-1]


def test_causes_returns_causes_result(service):
    result = service.client.causes("bmi", list(service.tables), variables=["age", "bmi"])
    assert isinstance(result, CausesResult)
    assert service.client.wait(next(service.client.jobs()).id) == result


def test_client_raises_input_error_naming_invalid_argument(service):
    sites = list(service.tables)
    with pytest.raises(InputError, match="stabilty"):
        service.client.discover(sites, stabilty=5)
    with pytest.raises(InputError, match="atlantis"):
        service.client.discover(["atlantis"])
    with pytest.raises(InputError, match="height"):
        service.client.discover(sites, variables=[DOSE, "height"])
    with pytest.raises(InputError, match="no job 'absent'"):
        service.client.result("absent")


def test_job_error_keeps_options_of_failed_job(service):
    job = service.client.cancel(service.client.submit(JobRequest(sites=[RESTRICTED_SITE])).id)
    job_error = JobError(code="invalid_input", message="Name the event.", options=["event"])
    error = JobFailedError(job.model_copy(update={"error": job_error}))
    assert (error.options, str(error)) == (("event",), "Name the event. Use --event.")


def test_wait_raises_on_timeout_and_after_cancellation(service):
    request = JobRequest(sites=[RESTRICTED_SITE])
    job = service.client.submit(request, idempotency_key="once")
    assert service.client.submit(request, idempotency_key="once").id == job.id
    with pytest.raises(TimeoutError, match=job.id):
        service.client.wait(job.id, timeout=0)
    service.client.cancel(job.id)
    with pytest.raises(JobFailedError, match="cancelled") as raised:
        service.client.wait(job.id)
    assert raised.value.job.state is JobState.CANCELLED


def test_discover_cancels_job_on_keyboard_interrupt(service):
    def raise_interrupt(job):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        service.client.discover([RESTRICTED_SITE], on_progress=raise_interrupt)
    assert next(service.client.jobs()).state is JobState.CANCELLED


def test_wait_raises_after_retry_timeout(service):
    job = service.client.submit(JobRequest(sites=[RESTRICTED_SITE]))
    with (
        Client(service.url, service.admin_token, ca=service.ca, patience=0) as client,
        pytest.raises(UnreachableError, match=f"Job {job.id} was not cancelled"),
    ):
        client.wait(job.id, on_progress=lambda _: service.coordinator.kill())
    service.start_coordinator()
    service.client.cancel(job.id)
    service.wait_for_agents()


def test_wait_resumes_after_coordinator_restart(service):
    job = service.client.submit(JobRequest(sites=[RESTRICTED_SITE]))

    def cancel_and_restart(update):
        if not restarts:
            restarts.append(update)
            service.client.cancel(job.id)
            service.coordinator.kill()
            service.coordinator.start()

    restarts = []
    with pytest.raises(JobFailedError, match="cancelled"):
        service.client.wait(job.id, on_progress=cancel_and_restart)
    service.wait_for_agents()


def test_client_bypasses_proxy_for_loopback_address(service, monkeypatch):
    # The agent port is not a proxy, so a request that is sent there fails.
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{service.config.agent_port}")
    monkeypatch.setenv("no_proxy", "")
    with Client(service.url, service.admin_token, ca=service.ca) as client:
        assert client.me().role == "admin"


def test_client_rejects_invalid_token_certificate_and_url(service, tmp_path):
    with Client(service.url, "wrong", ca=service.ca) as client, pytest.raises(InputError):
        client.me()
    with Client(service.url, "any") as client, pytest.raises(OrionError, match=r"browser\.pem"):
        client.me()
    with pytest.raises(InputError, match="Cannot read a certificate"):
        Client(service.url, "any", ca=tmp_path / "absent.pem")
    with pytest.raises(InputError, match="printable ASCII"):
        Client(service.url, "tökén")
    with pytest.raises(InputError, match="https://"):
        Client(service.url.removeprefix("https://"), "any")
