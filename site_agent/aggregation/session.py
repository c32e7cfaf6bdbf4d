"""The masks of one group of sites, for one version of each member's dataset.

Each pair of sites expands its secret into a mask, which one adds and the other subtracts, modulo
2⁶⁴ (Bonawitz et al., 2017). A job needs every site, so there is no recovery from a dropout. Masks
are deterministic, which lets a job resume after a crash. They depend on everything that a share
depends on, so no mask ever covers two different shares.
"""

import hashlib
from collections.abc import Sequence
from itertools import compress

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from orion_core.base.arrays import Ints
from orion_core.messages.aggregation import GroupMember, SiteGroup
from orion_protos.shares import CHECK_LENGTH, SHARE_DTYPE, Share, decode_share
from orion_protos.v1.aggregation_pb2 import Group, Introduction, MemberFacts
from site_agent.aggregation.keys import GroupError, PairSecrets, SiteKeys, derive_key

# AES-GCM-SIV with a fixed nonce reveals only whether two plaintexts are equal (RFC 8452).
_NONCE = bytes(12)
MAX_SUPPORT_COUNT = 2**52


def build_introduction(
    keys: SiteKeys, pairs: PairSecrets, member: GroupMember, dataset_version: str
) -> Introduction:
    """Seal this site's row count and its part of the group's secret for each member."""
    columns = sorted(member.columns)
    facts = MemberFacts(
        seed=derive_key(keys.secret, "seed", pairs.fingerprints, dataset_version),
        row_count=member.row_count,
        min_category=member.min_category,
        is_unmodelled=bytes(name in member.unmodelled_columns for name in columns),
    ).SerializeToString(deterministic=True)
    header = _encode_header(keys.site, columns)
    sealed = [_build_cipher(s).encrypt(_NONCE, facts, header) for s in pairs.secrets.values()]
    return Introduction(key=keys.member_key, columns=columns, sealed_facts=sealed)


class GroupSession:
    """Construction raises GroupError unless every member sealed its greeting for this group.

    A `label` identifies a request. All members must use the same one.
    """

    def __init__(self, site: str, pairs: PairSecrets, message: Group) -> None:
        self._site, self._pairs = site, pairs
        members, transcript = [], hashlib.sha256()
        try:
            for sender, greeting in zip(pairs.secrets, message.greetings, strict=True):
                columns = message.column_lists[greeting.column_list].names
                cipher = _build_cipher(pairs.secrets[sender])
                header = _encode_header(sender, columns)
                plaintext = cipher.decrypt(_NONCE, greeting.sealed_facts, header)
                transcript.update(header + plaintext)
                facts = MemberFacts.FromString(plaintext)
                counts = facts.row_count, facts.min_category
                unmodelled = frozenset(compress(columns, facts.is_unmodelled))
                members.append(GroupMember(sender, frozenset(columns), *counts, unmodelled))
        except InvalidTag, IndexError, ValueError:
            raise GroupError("a greeting was not sealed by its site for this group") from None
        # Every member knows this, and the coordinator does not.
        self._group_secret = transcript.digest()
        self.group = SiteGroup(tuple(members), derive_key(self._group_secret, "handlers"))

    def mask_share(self, values: Ints, label: bytes) -> bytes:
        return self._add_masks(np.pad(values, (0, CHECK_LENGTH)).astype(SHARE_DTYPE), label)

    def mask_support_share(self, counts: Ints, label: bytes) -> bytes:
        """Return a share whose total is authenticated, and that only the members can unmask."""
        values = counts.astype(SHARE_DTYPE)
        share = np.concatenate([values, self._compute_tags(values, label)])
        if self._site == self.group.members[0].site:
            share += self._expand_group_secret("support", label, len(share))
        return self._add_masks(share, label)

    def unmask_support_total(self, total: bytes, label: bytes, length: int) -> Ints:
        """Return the `length` pooled counts. Raise GroupError if the total is not the true sum."""
        if len(total) != (length + CHECK_LENGTH) * SHARE_DTYPE.itemsize:
            raise GroupError("the support total has the wrong length")
        mask = self._expand_group_secret("support", label, length + CHECK_LENGTH)
        counts, tags = np.split(decode_share(total) - mask, [length])
        # A change that keeps the counts in range passes each tag with a probability under 2⁻¹².
        if np.any(counts >= MAX_SUPPORT_COUNT) or np.any(tags != self._compute_tags(counts, label)):
            raise GroupError("the support total was altered")
        return np.array(counts, np.int64)

    def _compute_tags(self, counts: Share, label: bytes) -> Share:
        """Return secret linear combinations, so that the shares' tags add up to the total's."""
        weights = self._expand_group_secret("tags", label, CHECK_LENGTH * len(counts))
        tags: Share = weights.reshape(CHECK_LENGTH, len(counts)) @ counts
        return tags

    def _add_masks(self, share: Share, label: bytes) -> bytes:
        for site, secret in self._pairs.secrets.items():
            if site != self._site:
                mask = _expand_key(derive_key(secret, self._group_secret, label), len(share))
                (np.add if self._site < site else np.subtract)(share, mask, out=share)
        return share.tobytes()

    def _expand_group_secret(self, purpose: str, label: bytes, length: int) -> Share:
        return _expand_key(derive_key(self._group_secret, purpose, label), length)


def _expand_key(key: bytes, length: int) -> Share:
    """Return `length` pseudorandom integers, from AES in counter mode."""
    cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(cipher.update(bytes(length * SHARE_DTYPE.itemsize)), SHARE_DTYPE)


def _build_cipher(pair_secret: bytes) -> AESGCMSIV:
    return AESGCMSIV(derive_key(pair_secret, "greeting"))


def _encode_header(sender: str, columns: Sequence[str]) -> bytes:
    return hashlib.sha256(ascii((sender, list(columns))).encode()).digest()
