"""A site's part in secure aggregation: its introduction to a group, and its masked shares."""

import hashlib
from functools import lru_cache
from typing import Any, NamedTuple

from orion_core.base.arrays import Ints
from orion_core.messages.aggregation import MIN_POOLING_SITES, SumRequest, SupportRequest
from orion_protos.codecs.registry import encode_request
from orion_protos.shares import assemble_groups
from orion_protos.v1.agent_pb2 import JobTerms, SiteRequest
from orion_protos.v1.aggregation_pb2 import Group, Introduction
from site_agent.aggregation.keys import GroupError, PairSecrets, SiteKeys
from site_agent.aggregation.session import GroupSession, build_introduction
from site_agent.datasets import DatasetSnapshot

# The groups of concurrent jobs, each of which repeats its group in every request.
_CACHED_GROUP_COUNT = 16


class MaskedShare(NamedTuple):
    """`contribution` is the share before masking, which only the site's audit log receives."""

    data: bytes
    contribution: Ints


class AggregationMember:
    """Every method raises GroupError if a request's group fails verification."""

    def __init__(self, keys: SiteKeys) -> None:
        self.keys = keys
        self._agree_secrets = lru_cache(_CACHED_GROUP_COUNT)(self._parse_keys)
        self._sessions: dict[tuple[bytes, str], GroupSession] = {}

    def verify_keys(self, group: Group) -> PairSecrets:
        """Return the secrets of `group`. An empty group is this site alone."""
        return self._agree_secrets(
            Group(keys=group.keys or [self.keys.member_key]).SerializeToString()
        )

    def introduce_site(self, group: Group, snapshot: DatasetSnapshot) -> Introduction:
        pairs, member = self.verify_keys(group), snapshot.site.membership
        return build_introduction(self.keys, pairs, member, snapshot.version)

    def open_session(self, group: Group, snapshot: DatasetSnapshot) -> GroupSession:
        key = group.SerializeToString(), snapshot.version
        if key not in self._sessions:
            site, pairs = self.keys.site, self.verify_keys(group)
            own = self.introduce_site(group, snapshot)
            group = group if group.keys else assemble_groups({site: own})[site]
            session, index = GroupSession(site, pairs, group), list(pairs.secrets).index(site)
            # A stale greeting would make two versions of the dataset share their masks.
            if group.greetings[index].sealed_facts != own.sealed_facts[index]:
                raise GroupError("this site's greeting is for another version of its dataset")
            if len(self._sessions) >= _CACHED_GROUP_COUNT:
                del self._sessions[next(iter(self._sessions))]
            self._sessions[key] = session
        return self._sessions[key]

    def compute_share(
        self, message: SiteRequest, request: SumRequest | SupportRequest, snapshot: DatasetSnapshot
    ) -> MaskedShare:
        """Return the share for `request`, which is the decoded body of `message`."""
        session, site = self.open_session(message.group, snapshot), snapshot.site
        if isinstance(request, SupportRequest):
            counts = site.compute_support_share(request, session.group)
            label = _label_request(message.job, *encode_request(request))
            return MaskedShare(session.mask_support_share(counts, label), counts)
        support_total = None
        if (support := request.support) and len(session.group.members) >= MIN_POOLING_SITES:
            label = _label_request(message.job, *encode_request(support))
            total = message.body.support_total
            support_total = session.unmask_support_total(total, label, support.total_length)
        values = site.compute_share(request, session.group, support_total)
        label = _label_request(message.job, message.body)
        return MaskedShare(session.mask_share(values, label), values)

    def _parse_keys(self, serialised_group: bytes) -> PairSecrets:
        return self.keys.agree_secrets(Group.FromString(serialised_group).keys)


def _label_request(job: JobTerms, *parts: Any) -> bytes:
    """Bind the masks to the cohort, or varying it at one site only would isolate that site."""
    digest = hashlib.sha256(ascii((job.id, job.dataset, job.study_digest)).encode())
    for part in parts:
        digest.update(part.SerializeToString(deterministic=True))
    return digest.digest()
