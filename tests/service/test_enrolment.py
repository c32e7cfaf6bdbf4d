"""Site enrolment, authentication, revocation, withdrawal and certificate renewal."""

import ssl
from datetime import UTC, datetime

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from benchmarks.relay import TcpRelay
from coordinator.authority import CertificateAuthority, create_authority
from coordinator.config import CoordinatorConfig, CoordinatorStateDirectory
from orion_core.base.errors import InputError, OrionError
from orion_protos.credentials import build_site_uri, encode_key, generate_key, get_site_name
from orion_protos.transport import PROTOCOL_VERSION
from site_agent.enrolment import build_draft_config, join_federation, parse_invitation
from site_agent.state import SiteStateDirectory
from tests.service.fixtures import wait_until
from tests.service.peers import load_identity, run_scripted_agent
from tests.service.support import (
    TABLE,
    TABLES,
    get_site_state,
    get_stored_sites,
    send_request,
    submit_job,
    wait_until_blocked,
    wait_until_finished,
)


@pytest.fixture
def untrusted_authority(tmp_path):
    state = CoordinatorStateDirectory(tmp_path)
    create_authority(state)
    return CertificateAuthority(state, CoordinatorConfig())


def join_with_defaults(directory, invitation):
    join_federation(SiteStateDirectory(directory), invitation, build_draft_config())


def assert_rejected(federation, identity_pem, status_name, **options):
    """Assert that a connection fails with the gRPC status `status_name`, and return its details."""
    with (
        pytest.raises(grpc.RpcError) as raised,
        run_scripted_agent(federation, identity_pem, **options),
    ):
        pass
    assert raised.value.code().name == status_name
    return raised.value.details()


def test_join_rejects_reused_invitation(shared_federation, tmp_path):
    invitation = parse_invitation(shared_federation.invite_site("once"))
    assert get_site_state(shared_federation, "once") == "invited"
    join_with_defaults(tmp_path / "first", invitation)
    assert SiteStateDirectory(tmp_path / "first").load_identity().site == "once"
    with pytest.raises(InputError, match="already used"):
        join_with_defaults(tmp_path / "second", invitation)
    assert not SiteStateDirectory(tmp_path / "second").config_file.exists()


def test_join_rejects_expired_invitation(shared_federation, tmp_path):
    body = {"site": "late", "hours": 1e-9}
    code = shared_federation.client.request("POST", "/v1/invitations", json=body).json()["code"]
    with pytest.raises(InputError, match="expired"):
        join_with_defaults(tmp_path, parse_invitation(code))


def test_parse_invitation_ignores_whitespace_and_rejects_truncation(shared_federation):
    code = shared_federation.invite_site("mailed")
    assert parse_invitation(f" {code[:70]}\r\n{code[70:]}\n").site == "mailed"
    # Four consecutive lengths include one that is invalid in Base64.
    for invalid_code in (*(code[:-count] for count in range(9, 13)), code[1:], "", "é"):
        with pytest.raises(InputError, match=r"truncated or corrupt\. Copy the whole invitation"):
            parse_invitation(invalid_code)


def test_join_rejects_server_without_pinned_authority(
    shared_federation, untrusted_authority, tmp_path
):
    invitation = parse_invitation(shared_federation.invite_site("pinned"))
    invitation.authority = ssl.PEM_cert_to_DER_cert(untrusted_authority.pem.decode())
    with pytest.raises(OrionError, match="did not issue this invitation"):
        join_with_defaults(tmp_path / "site", invitation)
    assert get_site_state(shared_federation, "pinned") == "invited"


def test_connect_rejects_untrusted_certificate(shared_federation, create_site, untrusted_authority):
    name, agent = create_site(start=False)
    identity = SiteStateDirectory(agent.directory).load_identity()
    forged = untrusted_authority.issue_site_certificate(name, identity.certificate.public_key())
    assert_rejected(shared_federation, forged.encode() + identity.key_pem, "UNAVAILABLE")
    assert_rejected(shared_federation, None, "UNAVAILABLE")
    assert get_site_state(shared_federation, name) == "offline"


def test_enrolment_prevents_site_impersonation(shared_federation, create_site):
    victim, _ = create_site(start=False)
    key = generate_key()
    signing_request = (
        x509.CertificateSigningRequestBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={victim}"))
        .add_extension(x509.SubjectAlternativeName([build_site_uri(victim)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    body = {
        "secret": parse_invitation(shared_federation.invite_site("impostor")).secret,
        "signing_request": signing_request.public_bytes(serialization.Encoding.PEM).decode(),
    }
    response = send_request(shared_federation, "POST", "/v1/enrolments", json=body)
    certificate = response.json()["certificate"].encode()
    assert get_site_name(x509.load_pem_x509_certificate(certificate)) == "impostor"
    with run_scripted_agent(shared_federation, certificate + encode_key(key)):
        assert get_site_state(shared_federation, "impostor") == "online"
        assert get_site_state(shared_federation, victim) == "offline"

    # A valid certificate in the victim's name is rejected too, since its key is not enrolled.
    authority = CertificateAuthority(shared_federation.state_directory, shared_federation.config)
    misissued = authority.issue_site_certificate(victim, key.public_key()).encode()
    assert_rejected(shared_federation, misissued + encode_key(key), "PERMISSION_DENIED")


@pytest.mark.parametrize("version", [PROTOCOL_VERSION - 1, 99])
def test_connect_reports_protocol_version_mismatch(shared_federation, create_site, version):
    identity = load_identity(create_site(start=False)[1])
    details = assert_rejected(shared_federation, identity, "FAILED_PRECONDITION", version=version)
    assert f"protocol version {version}" in details


@pytest.mark.parametrize("interface", ["rest", "cli"])
def test_revocation_closes_stream_and_blocks_site(
    shared_federation, create_site, run_cli, interface
):
    name, agent = create_site(approve_jobs=True)
    job = wait_until_blocked(shared_federation, submit_job(shared_federation, name))
    if interface == "rest":
        shared_federation.client.request("DELETE", f"/v1/sites/{name}")
    else:
        directory = shared_federation.state_directory.path
        assert run_cli("coordinator", "revoke", name, "--dir", directory).code == 0

    wait_until(lambda: not agent.is_running, "the agent to exit")
    assert "revoked" in agent.describe_exit()
    assert get_site_state(shared_federation, name) == "revoked"
    error = wait_until_finished(shared_federation, job).error
    assert (error.code, error.site) == ("site_left", name)
    assert_rejected(shared_federation, load_identity(agent), "PERMISSION_DENIED")
    with pytest.raises(InputError, match="revoked"):
        submit_job(shared_federation, name)


def test_rejoin_keeps_config_and_invalidates_old_key(shared_federation, create_site, run_cli):
    name, agent = create_site(start=False, min_rows=77)
    old_identity = load_identity(agent)
    code = shared_federation.invite_site(name)
    assert run_cli("site", "join", code, "--dir", agent.directory).code == 0
    assert SiteStateDirectory(agent.directory).load_config().min_rows == 77
    assert_rejected(shared_federation, old_identity, "PERMISSION_DENIED")
    with run_scripted_agent(shared_federation, load_identity(agent)):
        assert get_site_state(shared_federation, name) == "online"


def test_withdraw_deletes_stored_responses(shared_federation, create_site, run_cli):
    name, agent = create_site()
    with TcpRelay(shared_federation.config.agent_port, delay=0.2) as relay:
        slow_name, _ = create_site(TABLES["south"], coordinator=[relay.address])
        job = submit_job(shared_federation, name, slow_name)
        wait_until(lambda: get_stored_sites(shared_federation, job) == {name, slow_name}, "round 0")
        relay.is_partitioned = True
        assert run_cli("site", "withdraw", "--yes", "--dir", agent.directory).code == 0
    assert not get_stored_sites(shared_federation, job)
    assert get_site_state(shared_federation, name) == "withdrawn"
    wait_until(lambda: not agent.is_running, "the agent to exit")


def test_certificates_renew_before_expiry(create_federation):
    federation = create_federation(certificate_days=6 / 86400)
    agent = federation.enrol_dataframe("north", TABLE)
    agent.start()
    expiry = SiteStateDirectory(agent.directory).load_identity().certificate.not_valid_after_utc
    wait_until(lambda: datetime.now(UTC) > expiry, "the first certificate to expire")

    # A new connection, on either port, succeeds only if both ends have renewed.
    agent.kill()
    agent.start()
    assert send_request(federation, "GET", "/readyz").status_code == 200
    assert federation.client.discover(wait_seconds=30).edges
