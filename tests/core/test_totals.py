"""Totals of family requests under the default policy: their noise, and what they hide of a site."""

import numpy as np
import polars as pl
import pytest

from orion_core import discover, find_causes
from orion_core.analysis.tasks.discover import run_discovery
from orion_core.base.settings import Settings
from orion_core.messages.aggregation import GroupMember
from orion_core.messages.limits import DEFAULT_POLICY, SiteLimits
from orion_core.messages.own_figures import EdgeFiguresRequest
from orion_core.messages.score import NOISE_BITS, Scorer
from orion_core.site.families.membership import find_contributed_columns
from orion_core.site.federation import LocalFederation
from orion_core.site.local import LocalSite
from orion_core.site.tables.reader import read_sites, read_table
from tests.core.samples import build_score_request, get_edges, get_skeleton
from tests.core.site_requests import build_independence_request

NAMES = "abcdefgh"
PAIRS = [(child, [parent]) for child in NAMES for parent in NAMES if parent != child]


def simulate_frames(row_counts, seed=0):
    """Return sites with a → b → c, and independent other columns."""
    rng, frames = np.random.default_rng(seed), {}
    for index, row_count in enumerate(row_counts):
        columns = dict(zip(NAMES, rng.normal(size=(len(NAMES), row_count)), strict=True))
        columns["b"] += 1.5 * columns["a"]
        columns["c"] += columns["b"]
        frames[f"s{index:02}"] = pl.DataFrame(columns)
    return frames


def fetch_total(frames, request, limits=DEFAULT_POLICY):
    with LocalFederation(read_sites(frames), limits) as federation:
        return request.decode_total(*federation.fetch_totals([request]))


@pytest.mark.parametrize("site_count", [1, 5])
def test_noise_on_total_is_independent_of_site_count(site_count):
    frames, request = simulate_frames([300] * site_count), build_independence_request(NAMES, PAIRS)
    with LocalFederation(read_sites(frames), DEFAULT_POLICY, seed=1) as federation:
        other_key = request.decode_total(*federation.fetch_totals([request]))
    differences = (fetch_total(frames, request) - other_key)[:, 0]
    assert differences.std() == pytest.approx(np.sqrt(2) * NOISE_BITS, rel=0.3)


def test_child_offset_hides_cost_and_cancels_in_gains():
    frames = simulate_frames([300])
    families = [(child, parents) for child in NAMES[1:] for parents in ("", "a")]
    request = build_score_request(Scorer.REFINED, NAMES, families)
    noise = (fetch_total(frames, request) - fetch_total(frames, request, SiteLimits()))[:, 0]
    assert noise[::2].std() > 3 * NOISE_BITS > np.std(noise[::2] - noise[1::2])


def test_equivalent_requests_get_same_noise():
    families = [("c", "ab"), ("c", "ba"), ("c", ["a", "absent", "b"])]
    frames = simulate_frames([100] * 3)
    total = fetch_total(frames, build_score_request(Scorer.REFINED, [*NAMES, "absent"], families))
    renamed = fetch_total(frames, build_score_request(Scorer.REFINED, "CBA", [("C", "AB")]))
    assert (total == renamed).all()


def test_column_of_one_small_site_changes_no_total():
    frames = simulate_frames([200, 200, 30])
    frames["s02"] = frames["s02"].with_columns(private=pl.col("c") * 2 + pl.col("d"))
    names, families = [*NAMES, "private"], [("c", ["private"]), ("private", ["c"])]
    scores = fetch_total(frames, build_score_request(Scorer.REFINED, names, [("c", []), *families]))
    assert scores[1].tolist() == scores[0].tolist()
    assert not scores[2].any()
    tests = build_independence_request(names, [*families, ("c", ["private", "b"])])
    assert not fetch_total(frames, tests).any()


def test_small_site_contributes_one_set_of_columns_that_three_sites_hold():
    held = {"small": "abxy", "p": "abx", "q": "abx", "r": "aby", "s": "aby"}
    members = [
        GroupMember(site, frozenset(columns), 20 if site == "small" else 100, 5)
        for site, columns in held.items()
    ]
    is_contributed = find_contributed_columns(members, DEFAULT_POLICY, "abxy")
    assert is_contributed[0].tolist() == [True, True, True, False]
    assert is_contributed[1:].sum() == 12
    unpooled = SiteLimits(min_rows=50, pools_small_counts=False)
    assert not find_contributed_columns(members, unpooled, "abxy")[0].any()


def test_own_figures_are_coarse_and_withheld_at_small_site():
    batch = build_independence_request(NAMES, [("b", "a"), ("c", "b"), ("e", "d")])
    request = EdgeFiguresRequest(Scorer.REFINED, batch.columns, batch.children, batch.parents)
    large, small = (
        LocalSite(read_table(site, frame), DEFAULT_POLICY).handle_request(request)
        for site, frame in simulate_frames([400, 49]).items()
    )
    assert small is None
    # The expected gain is −n/2 log₂(1 − R²): 340 and 417 bits, and none.
    assert large.gain.tolist() == [pytest.approx(384, abs=128), pytest.approx(384, abs=128), 0]
    values = np.concatenate([*vars(large).values()])
    assert (np.log2(values[values > 0]) % 1 == 0).all()


@pytest.mark.parametrize("row_counts", [[400], [300, 300], [*range(4, 34, 3)]])
def test_graph_and_causes_work_under_default_policy(row_counts):
    frames, is_small = simulate_frames(row_counts), max(row_counts) < 50
    options = {"variables": list("abcd"), "default_policy": True}
    result = discover(frames, stability=3, **options)
    assert get_skeleton(get_edges(result)) == get_skeleton(["ab", "bc"])
    assert all(edge.stability == 1 for edge in result.edges)
    assert result.row_count == sum(row_counts)
    assert all(
        (s.rows is None, s.assessed) == (is_small, not is_small) for s in result.sites.values()
    )
    assert any(note.kind == "sites_not_assessed" for note in result.findings) == is_small
    causes = find_causes("c", frames, knowledge={"tiers": [list("abd"), ["c"]]}, **options)
    assert causes.causes == ["b"]
    assert causes.summary()


def test_job_continues_when_site_has_no_quota_for_own_figures():
    class RefusingFederation(LocalFederation):
        def send_requests(self, requests):
            is_refused = isinstance(requests.get("s00"), EdgeFiguresRequest)
            return super().send_requests(requests) | ({"s00": None} if is_refused else {})

    with RefusingFederation(read_sites(simulate_frames([200] * 3)), DEFAULT_POLICY) as federation:
        result = run_discovery(federation, Settings(variables=tuple("abc")))
    assert [site.assessed for site in result.sites.values()] == [False, True, True]
    [note] = (note for note in result.findings if note.kind == "sites_not_assessed")
    assert "'s00'" in note.message
    assert "site_figures_budget" in note.remedy
