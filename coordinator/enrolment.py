"""Site enrolment: an admin creates an invitation, and the site redeems it for a certificate."""

from datetime import UTC, datetime, timedelta

from cryptography.hazmat.primitives.serialization import Encoding

from coordinator.authority import CertificateAuthority, hash_public_key, parse_signing_request
from coordinator.config import CoordinatorConfig
from coordinator.models import EnrolmentRequest, EnrolmentResponse, Invitation, InvitationRequest
from coordinator.store.store import CoordinatorStore
from orion_protos.credentials import encode_invitation
from orion_protos.v1.agent_pb2 import InvitationToken


class SiteRegistrar:
    def __init__(
        self, config: CoordinatorConfig, store: CoordinatorStore, authority: CertificateAuthority
    ) -> None:
        self._config = config
        self._store = store
        self._authority = authority

    def create_invitation(self, request: InvitationRequest) -> Invitation:
        expires_at = datetime.now(UTC) + timedelta(hours=request.hours)
        token = InvitationToken(
            site=request.site,
            url=self._config.url,
            secret=self._store.sites.create_invitation(request.site, expires_at),
            authority=self._authority.certificate.public_bytes(Encoding.DER),
            public_certificate=bool(self._config.certificate or self._config.public_url),
        )
        return Invitation(site=request.site, code=encode_invitation(token), expires_at=expires_at)

    def enrol_site(self, request: EnrolmentRequest) -> EnrolmentResponse:
        key = parse_signing_request(request.signing_request)
        site = self._store.sites.redeem_invitation(request.secret, hash_public_key(key))
        tokens = self._store.tokens.list_tokens()
        return EnrolmentResponse(
            certificate=self._authority.issue_site_certificate(site, key),
            addresses=self._config.advertised_addresses,
            analysts=sorted({token.name for token in tokens if token.can_use_site(site)}),
        )
