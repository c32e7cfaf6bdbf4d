"""The cryptography of secure aggregation, without a network."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from orion_core.messages.aggregation import GroupMember
from orion_core.site.local import LocalSite
from orion_core.site.tables.reader import read_table
from orion_protos.codecs.registry import decode_request
from orion_protos.credentials import encode_key, generate_key
from orion_protos.shares import CHECK_LENGTH, assemble_groups, decode_share
from orion_protos.v1.agent_pb2 import SiteRequest
from orion_protos.v1.aggregation_pb2 import Group
from site_agent.aggregation.keys import GroupError, SiteKeys
from site_agent.aggregation.member import AggregationMember
from site_agent.aggregation.session import GroupSession, build_introduction
from tests.service.peers import build_score_request
from tests.service.support import TABLE


def create_keys(site):
    return SiteKeys(site, encode_key(generate_key()))


KEYS = {site: create_keys(site) for site in "abcd"}
TRIO = {site: KEYS[site] for site in "abc"}


def introduce_sites(keys, version="v1"):
    """Return each site's pair secrets and the Group that the coordinator would send it."""
    listed = [site_keys.member_key for site_keys in keys.values()]
    pairs = {site: keys[site].agree_secrets(listed) for site in keys}
    introductions = {
        site: build_introduction(
            keys[site], pairs[site], GroupMember(site, frozenset({"age", site}), 7, 5), version
        )
        for site in keys
    }
    return pairs, assemble_groups(introductions)


def open_sessions(keys=TRIO, version="v1"):
    pairs, groups = introduce_sites(keys, version)
    return [GroupSession(site, pairs[site], groups[site]) for site in keys]


def add_shares(shares):
    return np.sum([decode_share(share) for share in shares], axis=0)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 4), st.integers(0, 40), st.integers(0, 2**32))
def test_masks_cancel_in_total(site_count, length, seed):
    sessions = open_sessions(dict(list(KEYS.items())[:site_count]))
    values = np.random.default_rng(seed).integers(-(2**60), 2**60, (site_count, length))
    total = add_shares(s.mask_share(v, b"request") for s, v in zip(sessions, values, strict=True))
    assert total.view(np.int64).tolist() == [*values.sum(axis=0), *[0] * CHECK_LENGTH]


def test_share_and_partial_total_are_uniform():
    shares = [s.mask_share(np.zeros(20_000, np.int64), b"request") for s in open_sessions()]
    for observed in (*shares, add_shares(shares[:2]).tobytes()):
        byte_counts = np.bincount(np.frombuffer(observed, np.uint8))
        assert stats.chisquare(byte_counts).pvalue > 1e-9


def test_share_is_identical_after_restart():
    values = np.arange(9)
    first, second = (open_sessions()[0].mask_share(values, b"request") for _ in range(2))
    assert first == second


@pytest.mark.parametrize(
    ("keys", "version", "label"),
    [
        (TRIO, "v1", b"other request"),
        (TRIO, "v2", b"request"),
        (KEYS, "v1", b"request"),
        (TRIO | {"a": create_keys("a")}, "v1", b"request"),
    ],
    ids=["request", "version", "group", "key"],
)
def test_foreign_share_fails_check_values(keys, version, label):
    values = np.zeros(3, np.int64)
    foreign = open_sessions(keys, version)[0].mask_share(values, label)
    others = [session.mask_share(values, b"request") for session in open_sessions()[1:]]
    assert add_shares([foreign, *others]).all()


def test_members_learn_row_counts_and_columns():
    members = open_sessions()[0].group.members
    assert members[2] == GroupMember("c", frozenset({"age", "c"}), 7, 5)


@pytest.mark.parametrize("field", ["exchange_key", "identity_key", "site"])
def test_substituted_key_is_rejected(field):
    listed = [
        type(k.member_key).FromString(k.member_key.SerializeToString()) for k in TRIO.values()
    ]
    setattr(listed[2], field, getattr(KEYS["d"].member_key, field))
    with pytest.raises(GroupError, match="not signed"):
        KEYS["a"].agree_secrets(listed)


def test_altered_columns_or_foreign_greeting_are_rejected():
    pairs, groups = introduce_sites(TRIO)
    with pytest.raises(GroupError):
        GroupSession("a", pairs["a"], groups["b"])
    groups["a"].column_lists[1].names.append("a")
    with pytest.raises(GroupError):
        GroupSession("a", pairs["a"], groups["a"])


def test_support_total_is_readable_only_by_members_and_cannot_be_altered():
    sessions, counts = open_sessions(), np.array([0, 1, 40])
    total = add_shares(session.mask_support_share(counts, b"support") for session in sessions)
    assert total.min() > 2**20
    for session in sessions:
        assert session.unmask_support_total(total.tobytes(), b"support", 3).tolist() == [0, 3, 120]
    for offset in (5, 2**63):
        altered = total + np.uint64(offset) * (np.arange(len(total)) == 1)
        with pytest.raises(GroupError, match="altered"):
            sessions[0].unmask_support_total(altered.tobytes(), b"support", 3)


@pytest.mark.parametrize("field", ["id", "dataset", "study_digest"])
def test_masks_do_not_cancel_when_one_site_gets_other_job_terms(field):
    members = {site: AggregationMember(keys) for site, keys in TRIO.items()}
    snapshots = {
        site: SimpleNamespace(version="v1", site=LocalSite(read_table(site, TABLE)))
        for site in TRIO
    }
    listed = Group(keys=[keys.member_key for keys in TRIO.values()])
    groups = assemble_groups({s: members[s].introduce_site(listed, snapshots[s]) for s in TRIO})
    body = build_score_request(["age"], [0], [[-1]])

    def compute_share(site, **terms):
        message = SiteRequest(job=terms, body=body, group=groups[site])
        return members[site].compute_share(message, decode_request(body), snapshots[site]).data

    others = [compute_share("b"), compute_share("c")]
    assert not add_shares([compute_share("a"), *others])[-CHECK_LENGTH:].any()
    assert add_shares([compute_share("a", **{field: "other"}), *others]).all()
