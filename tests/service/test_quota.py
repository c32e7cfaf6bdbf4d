"""Quota ledgers, and the keys by which they count distinct fits."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orion_core.messages.describe import DescribeRequest
from orion_core.messages.gaussian_process import GaussianProcessRequest
from orion_core.messages.independence import IndependenceRequest
from orion_core.messages.residuals import ResidualTest, ResidualTestRequest
from orion_core.messages.score import Scorer, ScoreRequest, pack_parents
from orion_protos.codecs.registry import CODECS, SUM_CODECS
from orion_protos.v1.agent_pb2 import JobTerms
from site_agent.config import SiteConfig
from site_agent.policy.job_rules import JobPolicy
from site_agent.policy.quota import CohortQuota, QuotaLedger, hash_families
from site_agent.policy.request_rules import REQUEST_RULES, QuotaMeter
from site_agent.policy.usage import QuotaLimits

SECRET = b"s" * 32
NAMES = ("a", "b", "c", "d")

key_lists = st.lists(st.integers(0, 40) | st.integers(0, 2**64 - 1), max_size=30)
# A fit is a family, with its child first, and a variant.
fits = st.tuples(st.permutations(NAMES), st.integers(1, 4), st.integers(0, 2)).map(
    lambda drawn: (tuple(drawn[0][: drawn[1]]), drawn[2])
)

# Existing ledgers hold keys like these. If one changes, sites count old fits a second time.
FAMILIES = (("a", "b"), np.array([0, 1], np.int32), np.array([[1], [0]], np.int32))
STORED_KEYS = {
    DescribeRequest(): [0x770ADE1FDAEADC03],
    ScoreRequest(Scorer.REFINED, *FAMILIES): [0xD5A6190613A2B9E0, 0xF6DF05B26BC8B4CB],
    IndependenceRequest(*FAMILIES): [0x0EC3104FB9246BCC, 0x245DB13E3C2FBE5B],
    ResidualTestRequest(ResidualTest(1), *FAMILIES): [0x563D92A188D67D2A, 0xA6A9A530F6DF3C4D],
    GaussianProcessRequest(*FAMILIES, FAMILIES[1]): [0x63B309A3D462B3E7, 0xF8D968874ADD706B],
}


@given(st.lists(st.tuples(key_lists, st.booleans()), max_size=12))
def test_ledger_behaves_as_set_across_crashes(batches):
    with tempfile.TemporaryDirectory() as directory:
        file, expected = Path(directory, "ledger"), set()
        ledger = QuotaLedger(file)
        for keys, has_crashed in batches:
            new_keys = ledger.find_new_keys(np.array(keys, np.uint64))
            assert new_keys.tolist() == sorted(set(keys) - expected)
            ledger.add_keys(new_keys)
            expected.update(keys)
            if has_crashed:
                file.write_bytes(file.read_bytes() + b"partial")
                ledger = QuotaLedger(file)
            assert len(ledger) == len(expected)


def compute_keys(batch, columns, scorer=Scorer.REFINED):
    families = [tuple(map(columns.index, family)) for family, _ in batch]
    children = np.array([family[0] for family in families], np.int32)
    parents = pack_parents([family[1:] for family in families])
    variants = np.array([variant for _, variant in batch], np.int32)
    return hash_families(columns, children, parents, scorer, variants, SECRET).tolist()


@given(st.lists(fits, min_size=1, max_size=40), st.permutations(NAMES))
def test_hash_families_is_unique_per_fit_and_ignores_batching(batch, column_order):
    keys = compute_keys(batch, NAMES)
    assert keys == [compute_keys([fit], tuple(column_order))[0] for fit in batch]
    assert len(set(keys)) == len(set(batch))
    assert not set(keys) & set(compute_keys(batch, NAMES, Scorer.PAPER))


@pytest.mark.parametrize("site_request", STORED_KEYS, ids=lambda request: type(request).__name__)
def test_quota_meter_reproduces_stored_keys(tmp_path, site_request):
    datasets = {"main": {"source": "a.csv", "columns": ["a", "b"]}}
    config = SiteConfig(coordinator=["host:1"], seed=1, analysts=["*"], datasets=datasets)
    policy = JobPolicy(JobTerms(variables=["b", "a"]), config)
    table = SimpleNamespace(row_count=100, column_indices={"a": 0, "b": 1})
    limits = QuotaLimits.from_config(config, 100, 2)
    meter = QuotaMeter(policy, table, CohortQuota(tmp_path, "quota"), SECRET, limits)
    usage = REQUEST_RULES[type(site_request)].measure_usage(meter, site_request)
    assert usage.new_keys.tolist() == STORED_KEYS[site_request]


def test_request_rules_cover_every_codec():
    assert set(REQUEST_RULES) == {codec.request_type for codec in (CODECS | SUM_CODECS).values()}
