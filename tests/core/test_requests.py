"""Request validation at a site, and the invariance of its responses."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest

from orion_core import InputError
from orion_core.messages.federation import Request
from orion_core.messages.limits import SiteLimits
from orion_core.messages.score import NO_PARENT, Scorer
from orion_core.site.local import LocalSite
from orion_core.site.tables.reader import read_table
from tests.core.samples import build_score_request, simulate_clinic
from tests.core.site_requests import build_independence_request, compute_share

FRAME = pl.DataFrame(simulate_clinic(np.random.default_rng(0), 400), nan_to_null=True)
NAMES = FRAME.columns
FAMILIES = [(child, [name for name in NAMES if name != child][:3]) for child in NAMES]
REQUEST_BUILDERS = {
    "paper": partial(build_score_request, Scorer.PAPER),
    "refined": partial(build_score_request, Scorer.REFINED),
    "independence": build_independence_request,
}


@pytest.fixture(scope="module")
def table():
    return read_table("north", FRAME)


@pytest.fixture(scope="module")
def site(table):
    return LocalSite(table, SiteLimits(max_parents=3))


@pytest.fixture(params=REQUEST_BUILDERS)
def build_request(request):
    return REQUEST_BUILDERS[request.param]


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("columns", (*NAMES, "AGE"), "names a column twice"),
        ("columns", (), "out of range"),
        ("children", [6], "out of range"),
        ("children", [-1], "out of range"),
        ("children", [1, 2], "one row of parents for each child"),
        ("parents", [0], "one row of parents for each child"),
        ("parents", [[0, 2**31 - 1]], "out of range"),
        ("parents", [[0, -2]], "out of range"),
        ("parents", [[0, 1]], "same column twice"),
        ("parents", [[0, 0]], "same column twice"),
        ("parents", [[-1, 0]], "padding must come after"),
        ("parents", [[0, 2, 3, 4]], "more than 3 parents"),
    ],
)
def test_site_rejects_malformed_batch(site, build_request, field, value, message):
    request = build_request(NAMES, [("crp", ["age", "smoker"])])
    value = value if field == "columns" else np.array(value, np.int32)
    with pytest.raises(InputError, match=message):
        compute_share(site, replace(request, **{field: value}))


def test_site_rejects_independence_test_without_parent(site):
    with pytest.raises(InputError, match="needs a parent"):
        compute_share(site, build_independence_request(NAMES, [("crp", [])]))


def test_site_rejects_unsupported_request_type(site):
    with pytest.raises(InputError, match="Unsupported request type: Request"):
        site.handle_request(Request())


def test_response_is_empty_when_batch_is_empty(site, build_request):
    assert compute_share(site, build_request(NAMES, [])).tolist() == []


@pytest.mark.parametrize("width", [0, 1, 100])
def test_scores_are_independent_of_padding(site, width):
    request = build_score_request(Scorer.REFINED, NAMES, [("crp", []), ("ward", [])])
    padded = replace(request, parents=np.full((2, width), NO_PARENT, dtype=np.int32))
    expected = compute_share(site, request).tolist()
    assert compute_share(site, padded).tolist() == expected


def test_response_is_independent_of_batching_and_threads(table, site, build_request):
    expected = compute_share(site, build_request(NAMES, FAMILIES)).tolist()
    new_site = LocalSite(table, SiteLimits(max_parents=3), threads=3)
    requests = [build_request(NAMES[::-1], [family]) for family in FAMILIES]
    with ThreadPoolExecutor(4) as pool:
        responses = pool.map(partial(compute_share, new_site), requests)
    assert [response[0].tolist() for response in responses] == expected


def test_scores_are_independent_of_seed(table):
    request = build_score_request(Scorer.REFINED, NAMES, FAMILIES)
    first, second = (compute_share(LocalSite(table, seed=seed), request) for seed in (1, 2**200))
    assert first.tolist() == second.tolist()


def test_site_reads_table_only_for_first_request(table):
    partition = Mock(wraps=table.partitions[0], row_count=table.row_count)
    site = LocalSite(replace(table, partitions=(partition,)))
    compute_share(site, build_score_request(Scorer.REFINED, NAMES, [("crp", ["age", "smoker"])]))
    partition.read_columns.assert_called()
    partition.read_columns.reset_mock()
    compute_share(site, build_score_request(Scorer.REFINED, NAMES, FAMILIES))
    partition.read_columns.assert_not_called()
