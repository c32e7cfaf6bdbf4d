"""Enrolment with a coordinator. The site generates its private key, and never sends it."""

import secrets
import ssl
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from pydantic import BaseModel, ValidationError

from orion_core.base.documents import validate_model
from orion_core.base.errors import InputError, OrionError
from orion_core.base.files import make_private_directory, path_exists
from orion_core.messages.findings import EFFECT_ONLY_KINDS, FindingKind
from orion_core.site.tables.harmonisation.dates import is_time_name
from orion_core.site.tables.table import Table
from orion_protos.credentials import decode_invitation, encode_key, generate_key
from orion_protos.v1.agent_pb2 import InvitationToken
from site_agent.config import DEFAULT_RELEASES, DEFAULT_RENEWAL_DAYS, SiteConfig
from site_agent.state import SiteStateDirectory

HTTP_TIMEOUT_SECONDS = 30

_PLACEHOLDER_ADDRESSES = ("unknown:0",)


class EnrolmentGrant(BaseModel):
    certificate: str
    addresses: list[str]
    analysts: list[str]


def parse_invitation(code: str) -> InvitationToken:
    try:
        return decode_invitation(code)
    except ValueError as error:
        raise InputError(
            f"{error} Copy the whole invitation, from `orion1_` to its end."
        ) from error


def find_system_proxy(invitation: InvitationToken) -> str | None:
    """Return the proxy URL that the system settings select for the coordinator, if any."""
    host = urlsplit(invitation.url).hostname or ""
    proxy = getproxies().get("https")
    if not proxy or host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def select_default_columns(table: Table) -> tuple[str, ...]:
    """Return the usable, constant and follow-up columns. Identifiers, dates and text are not."""
    names = [column.name for column in table.columns]
    names += [finding.columns[0] for finding in table.findings if finding.kind in EFFECT_ONLY_KINDS]
    # A small site can model few columns alone, but adds all of them to its group's totals.
    recorded = (column for column in table.recorded.columns if not column.is_grouping)
    names += [column.name for column in recorded if 2 * column.observed_count >= table.row_count]
    sources = {source for name in names for source in table.source_columns.get(name, [name])}
    return tuple(sorted(sources, key=str.casefold))


def select_date_columns(table: Table) -> tuple[str, ...]:
    """Return the columns that hold dates, including one that orders a patient's visits."""
    return tuple(
        finding.columns[0]
        for finding in table.findings
        if finding.kind is FindingKind.DATE
        or (finding.kind is FindingKind.ORDER_OF_VISITS and is_time_name(finding.columns[0]))
    )


def build_draft_config(**settings: object) -> SiteConfig:
    """Validate `settings` before the invitation is redeemed. `join_federation` adds the rest."""
    defaults = {
        "coordinator": _PLACEHOLDER_ADDRESSES,
        "seed": secrets.randbits(63),
        "budget_renewal_days": DEFAULT_RENEWAL_DAYS,
    }
    draft = {**defaults, **dict.fromkeys(DEFAULT_RELEASES, True), **settings}
    return validate_model(SiteConfig, draft, "The site's config")


def join_federation(
    state: SiteStateDirectory, invitation: InvitationToken, draft: SiteConfig
) -> EnrolmentGrant:
    """Enrol a new key, and save `draft` as the config unless the site already has one."""
    try:
        make_private_directory(state.directory)
        state.secret  # noqa: B018 - tests write access before the invitation is redeemed
    except OSError as error:
        raise InputError(f"Cannot write in {state.directory}: {error.strerror}.") from error
    key = generate_key()
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    signing_request = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    grant = _redeem_invitation(invitation, signing_request.decode(), draft.proxy)

    state.authority_file.write_text(ssl.DER_cert_to_PEM_cert(invitation.authority))
    state.save_identity(grant.certificate, encode_key(key))
    if not path_exists(state.config_file):
        updates = {"analysts": draft.analysts or tuple(grant.analysts)}
        if draft.coordinator == _PLACEHOLDER_ADDRESSES:
            updates["coordinator"] = tuple(grant.addresses)
        draft.model_copy(update=updates).save(state.config_file)
    return grant


def _redeem_invitation(
    invitation: InvitationToken, signing_request: str, proxy: str | None
) -> EnrolmentGrant:
    ssl_context = ssl.create_default_context(cadata=invitation.authority)
    if invitation.public_certificate:
        ssl_context.load_default_certs()
    try:
        response = httpx.post(
            f"{invitation.url}/v1/enrolments",
            json={"secret": invitation.secret, "signing_request": signing_request},
            verify=ssl_context,
            proxy=proxy,
            trust_env=False,
            timeout=HTTP_TIMEOUT_SECONDS,
        )
    except httpx.RequestError as error:
        hint = (
            "That server did not issue this invitation, or a proxy intercepts TLS."
            if "CERTIFICATE_VERIFY_FAILED" in str(error)
            else "Check that the coordinator is running, and whether you need --proxy."
        )
        raise OrionError(f"Cannot reach {invitation.url}: {error}. {hint}") from error
    if response.headers.get("Content-Type") == "application/problem+json":
        error_type = InputError if response.is_client_error else OrionError
        raise error_type(response.json()["detail"])
    try:
        return EnrolmentGrant.model_validate_json(response.content)
    except ValidationError as error:
        raise OrionError(
            f"{invitation.url} returned HTTP {response.status_code} without a valid enrolment "
            "response. Notify the coordinator's admin."
        ) from error
