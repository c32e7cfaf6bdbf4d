"""A site's key for secure aggregation, and the secrets that it shares with each other site."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from orion_core.base.constants import MAX_SITES
from orion_protos.credentials import encode_public_key
from orion_protos.v1.aggregation_pb2 import MemberKey

_SIGNATURE_ALGORITHM = ec.ECDSA(hashes.SHA256())


class GroupError(ValueError):
    """A key, greeting or support total failed verification."""


def derive_key(secret: bytes, *context: object) -> bytes:
    """Return 32 bytes that are independent for each repr of `context`."""
    return HKDF(hashes.SHA256(), 32, salt=None, info=ascii(context).encode()).derive(secret)


def format_fingerprint(identity_key: bytes) -> str:
    """Return the first 128 bits of the key's SHA-256 hash, for people to compare."""
    return hashlib.sha256(identity_key).digest()[:16].hex(" ", 2)


class PairSecrets(NamedTuple):
    """A verified group: each member's key fingerprint, and the secret shared with it, by site."""

    fingerprints: dict[str, str]
    secrets: dict[str, bytes]


class SiteKeys:
    """The exchange key is derived from the identity key, so one backup holds both."""

    def __init__(self, site: str, key_pem: bytes) -> None:
        identity = serialization.load_pem_private_key(key_pem, password=None)
        assert isinstance(identity, ec.EllipticCurvePrivateKey)
        self.site = site
        self.secret = derive_key(identity.private_numbers().private_value.to_bytes(32), "secret")
        self._exchange = x25519.X25519PrivateKey.from_private_bytes(derive_key(self.secret, "key"))
        exchange_key = self._exchange.public_key().public_bytes_raw()
        self.member_key = MemberKey(
            site=site,
            identity_key=encode_public_key(identity.public_key()),
            exchange_key=exchange_key,
            signature=identity.sign(_encode_claim(site, exchange_key), _SIGNATURE_ALGORITHM),
        )
        self._exchange_secret = lru_cache(MAX_SITES)(self._verify_and_exchange)

    def agree_secrets(self, keys: Sequence[MemberKey]) -> PairSecrets:
        """Return secrets bound to the whole list `keys`. Raise GroupError if it is invalid."""
        sites, own = [key.site for key in keys], self.member_key
        members = [(key.site, key.identity_key, key.exchange_key) for key in keys]
        if sites != sorted(set(sites)) or len(sites) > MAX_SITES:
            raise GroupError("the sites are not distinct and sorted")
        if (own.site, own.identity_key, own.exchange_key) not in members:
            raise GroupError("this site's key is not in the group")
        if len({key.exchange_key for key in keys}) < len(keys):
            raise GroupError("two sites have the same key")
        digest = hashlib.sha256(ascii(members).encode()).digest()
        secrets = {
            key.site: derive_key(self._exchange_secret(*member, key.signature), digest)
            for key, member in zip(keys, members, strict=True)
        }
        return PairSecrets({k.site: format_fingerprint(k.identity_key) for k in keys}, secrets)

    def _verify_and_exchange(
        self, site: str, identity_key: bytes, exchange_key: bytes, signature: bytes
    ) -> bytes:
        try:
            identity = serialization.load_der_public_key(identity_key)
            if not isinstance(identity, ec.EllipticCurvePublicKey):
                raise InvalidSignature
            identity.verify(signature, _encode_claim(site, exchange_key), _SIGNATURE_ALGORITHM)
            return self._exchange.exchange(x25519.X25519PublicKey.from_public_bytes(exchange_key))
        except InvalidSignature, UnsupportedAlgorithm, ValueError:
            raise GroupError("an exchange key is not signed by its site") from None


def _encode_claim(site: str, exchange_key: bytes) -> bytes:
    return b"ORION exchange key\0" + exchange_key + site.encode()
