"""The federation's certificate authority."""

import hashlib
import ipaddress
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import structlog
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from coordinator.config import CoordinatorConfig, CoordinatorStateDirectory
from orion_core.base.errors import InputError
from orion_core.base.files import path_exists, write_private_file
from orion_protos import credentials

log = structlog.get_logger()

CA_LIFETIME = timedelta(days=20 * 365)
# Certificates are backdated, so that peers with slow clocks accept them.
MAX_CLOCK_SKEW = timedelta(minutes=10)
_CLIENT_AUTH = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
_SERVER_AUTH = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])

PublicKey = ec.EllipticCurvePublicKey
_GeneralNames = Sequence[x509.GeneralName]


def hash_public_key(key: PublicKey) -> str:
    """Return the SHA-256 hash that identifies a site across certificate renewals."""
    return hashlib.sha256(credentials.encode_public_key(key)).hexdigest()


def parse_signing_request(signing_request: str) -> PublicKey:
    """Return the request's public key. Its subject is ignored: the invitation names the site."""
    try:
        request = x509.load_pem_x509_csr(signing_request.encode())
        key = request.public_key()
        if request.is_signature_valid and isinstance(key, PublicKey) and key.key_size == 256:
            return key
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion) as error:
        raise InputError("The signing request is not PKCS #10 in PEM.") from error
    raise InputError("The signing request must be signed by its own P-256 key.")


def create_authority(directory: CoordinatorStateDirectory) -> None:
    key = credentials.generate_key()
    name = f"ORION authority {hash_public_key(key.public_key())[:12]}"
    certificate = (
        _build_certificate(name, key.public_key(), CA_LIFETIME, is_ca=True)
        .issuer_name(_build_subject(name))
        .sign(key, hashes.SHA256())
    )
    write_private_file(directory.ca_key_file, credentials.encode_key(key))
    directory.ca_certificate_file.write_bytes(credentials.encode_certificate(certificate))


class CertificateAuthority:
    def __init__(self, directory: CoordinatorStateDirectory, config: CoordinatorConfig) -> None:
        self._server_file = directory.server_identity_file
        self._browser_file = directory.browser_certificate_file
        self._hosts = [_parse_host(host) for host in config.hosts]
        self._public_file = directory.public_identity_file
        self._public_hosts = [_parse_host(host) for host in config.public_hosts]
        self._lifetime = timedelta(days=config.certificate_days)
        try:
            key = serialization.load_pem_private_key(directory.ca_key_file.read_bytes(), None)
            self.pem = directory.ca_certificate_file.read_bytes()
            self.certificate = x509.load_pem_x509_certificate(self.pem)
        except (OSError, ValueError) as error:
            message = f"Cannot read ca.key and ca.pem in {directory.path}. Restore a backup."
            raise InputError(message) from error
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key = key

    def issue_site_certificate(self, site: str, key: PublicKey) -> str:
        names = [credentials.build_site_uri(site)]
        return self._issue_leaf("ORION site", key, names, _CLIENT_AUTH).decode()

    def refresh_certificates(self) -> None:
        """Reissue the server and browser certificates if they no longer match the config."""
        self.ensure_server_identity()
        if self._public_hosts != self._hosts:
            self._ensure_identity(self._public_file, self._public_hosts)
        file, names = self._browser_file, _build_name_constraints(self._public_hosts)
        with suppress(OSError, ValueError, x509.ExtensionNotFound):
            existing = x509.load_pem_x509_certificate(file.read_bytes())
            constraints = existing.extensions.get_extension_for_class(x509.NameConstraints).value
            if constraints == names and existing.public_key() == self._key.public_key():
                return
        try:
            file.write_bytes(self._issue_browser_ca(names))
        except OSError as error:
            log.error("cannot write the browser certificate", cause=error.strerror)

    def ensure_server_identity(self) -> bytes:
        """Return the server's certificate and key as PEM, reissued if due or `hosts` changed."""
        return self._ensure_identity(self._server_file, self._hosts)

    def _ensure_identity(self, file: Path, hosts: _GeneralNames) -> bytes:
        current = None
        if path_exists(file):
            identity = file.read_bytes()
            certificate = x509.load_pem_x509_certificate(identity)
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
            current = identity if list(names.value) == hosts else None
            if current and not credentials.is_renewal_due(certificate):
                return current
        key = credentials.generate_key()
        identity = self._issue_leaf("ORION coordinator", key.public_key(), hosts, _SERVER_AUTH)
        identity += credentials.encode_key(key)
        try:
            write_private_file(file, identity)
        except OSError as error:
            if current is None:
                raise InputError(f"Cannot write {file}: {error.strerror}.") from error
            log.error("cannot renew the server certificate", cause=error.strerror)
            return current
        return identity

    def _issue_browser_ca(self, names: x509.NameConstraints) -> bytes:
        """Return a CA certificate that is valid only for TLS servers within `names`.

        It has the CA's subject and key, so the server certificate chains to either form.
        """
        (name,) = self.certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        lifetime = self.certificate.not_valid_after_utc - datetime.now(UTC)
        return credentials.encode_certificate(
            _build_certificate(str(name.value), self._key.public_key(), lifetime, is_ca=True)
            .issuer_name(self.certificate.subject)
            .add_extension(names, critical=True)
            .add_extension(_SERVER_AUTH, critical=False)
            .sign(self._key, hashes.SHA256())
        )

    def _issue_leaf(
        self, subject: str, key: PublicKey, names: _GeneralNames, usage: x509.ExtendedKeyUsage
    ) -> bytes:
        issuer_key = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return credentials.encode_certificate(
            _build_certificate(subject, key, self._lifetime, is_ca=False)
            .issuer_name(self.certificate.subject)
            .add_extension(issuer_key, critical=False)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(usage, critical=False)
            .sign(self._key, hashes.SHA256())
        )


def _build_certificate(
    subject: str, key: PublicKey, lifetime: timedelta, *, is_ca: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    constraints = x509.BasicConstraints(is_ca, 0 if is_ca else None)
    return (
        x509.CertificateBuilder()
        .subject_name(_build_subject(subject))
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - min(MAX_CLOCK_SKEW, lifetime / 10))
        .not_valid_after(now + lifetime)
        .add_extension(constraints, critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _build_name_constraints(hosts: _GeneralNames) -> x509.NameConstraints:
    """Constrain both DNS names and IP addresses: an unlisted type is unrestricted (RFC 5280)."""
    names = [host for host in hosts if isinstance(host, x509.DNSName)]
    addresses = [host.value for host in hosts if isinstance(host, x509.IPAddress)]
    addresses = addresses or [ipaddress.IPv4Address(0)]
    networks = [x509.IPAddress(ipaddress.ip_network(address)) for address in addresses]
    return x509.NameConstraints([*(names or [x509.DNSName("invalid")]), *networks], None)


def _build_subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _parse_host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
