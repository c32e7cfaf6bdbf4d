"""Keys, site certificates and invitation codes, in the formats that both ends use."""

import base64
import zlib
from datetime import UTC, datetime
from urllib.parse import quote, unquote

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf.message import DecodeError

from orion_protos.v1.agent_pb2 import InvitationToken

_SITE_SCHEME = "orion-site:"
_CODE_PREFIX = "orion1_"


def generate_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def encode_key(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def encode_public_key(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def encode_certificate(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def build_site_uri(site: str) -> x509.UniformResourceIdentifier:
    """Return the site name as a URI, since a certificate's common name is limited to 64 bytes."""
    return x509.UniformResourceIdentifier(_SITE_SCHEME + quote(site, safe=""))


def get_site_name(certificate: x509.Certificate) -> str:
    """Return the site that `certificate` was issued to, or "" if it is not a site certificate."""
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    uris = names.get_values_for_type(x509.UniformResourceIdentifier)
    return unquote(uris[0].removeprefix(_SITE_SCHEME)) if uris else ""


def is_renewal_due(certificate: x509.Certificate) -> bool:
    """Return whether a third of the validity period has passed. The rest allows for downtime."""
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return datetime.now(UTC) > start + (end - start) / 3


def encode_invitation(invitation: InvitationToken) -> str:
    # zlib's checksum detects a code that was truncated in an email.
    packed = zlib.compress(invitation.SerializeToString())
    return _CODE_PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")


def decode_invitation(code: str) -> InvitationToken:
    """Decode `code`, ignoring whitespace. Raise ValueError if it is truncated or corrupt."""
    try:
        packed = base64.urlsafe_b64decode("".join(code.split()).removeprefix(_CODE_PREFIX) + "==")
        return InvitationToken.FromString(zlib.decompress(packed))
    except (ValueError, zlib.error, DecodeError) as error:
        raise ValueError("The invitation code is truncated or corrupt.") from error
