"""Sample tables, and helpers that drive a running federation."""

import json
import ssl

import httpx
import pytest

from coordinator.client import Client, JobFailedError
from coordinator.models import JobRequest
from coordinator.store.store import open_store
from orion_core.simulation.hospitals import simulate_hospitals
from site_agent.audit import AuditLog
from site_agent.audit_values import decode_record
from site_agent.config import SiteConfig
from site_agent.state import SiteStateDirectory
from tests.service.fixtures import wait_until

TABLES = {
    site: table.select("age", "bmi", "glucose", "sbp")
    for site, table in simulate_hospitals(rows=300).tables.items()
}
TABLE = TABLES["north"]


def drop_timing(result):
    return result.model_dump(exclude={"seconds", "data_versions"})


def submit_job(federation, *sites, **fields):
    return federation.client.submit(JobRequest(sites=sites or None, **fields))


def wait_until_finished(federation, job):
    return wait_until(
        lambda: (current := federation.client.job(job.id, wait=5)).state.is_finished and current,
        f"job {job.id} to finish",
    )


def wait_until_blocked(federation, job):
    return wait_until(
        lambda: (current := federation.client.job(job.id)).waiting_for and current,
        f"job {job.id} to block on a site",
    )


def run_failing_job(federation, *sites, **fields):
    """Run a discovery job, assert that it does not succeed, and return it."""
    with pytest.raises(JobFailedError) as raised:
        federation.client.discover(sites, **fields)
    return raised.value.job


def get_site_state(federation, name):
    return next(site.state for site in federation.client.sites() if site.name == name)


def create_analyst(federation, name, *sites):
    """Create an analyst token for `sites`, and return it with a client that uses it."""
    body = {"name": name, "sites": sites}
    token = federation.client.request("POST", "/v1/tokens", json=body).json()
    return token, Client(federation.url, token["secret"], ca=federation.ca)


def send_request(federation, method, path, token=None, **options):
    """Send a raw HTTP request, and return the response without checking its status."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    headers |= options.pop("headers", {})
    with httpx.Client(
        verify=create_ssl_context(federation.ca), trust_env=False, timeout=60
    ) as http:
        return http.request(method, federation.url + path, headers=headers, **options)


def create_ssl_context(ca):
    return ssl.create_default_context(cafile=ca)


def update_site_config(agent, **changes):
    directory = SiteStateDirectory(agent.directory)
    SiteConfig.model_validate(dict(directory.load_config()) | changes).save(directory.config_file)


def read_audit_records(agent):
    audit_log = AuditLog(SiteStateDirectory(agent.directory).audit_file)
    return [decode_record(record) for record, _ in audit_log.read_records()]


def read_log_events(server):
    return [json.loads(line) for line in server.log_file.read_text().splitlines()]


def get_stored_sites(federation, job, round_number=0):
    """Return the sites whose responses the coordinator has stored for a round."""
    with open_store(federation.state_directory, federation.config) as store:
        return set(store.jobs.load_round(job.id, round_number))
