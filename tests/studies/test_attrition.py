"""The attrition table is exact or withheld, and no subtraction reveals a small count."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest

from orion_core import discover, estimate_effect, find_causes, load_result
from orion_core.analysis.attrition import build_attrition_request, find_outcome_selection
from orion_core.base.study import StudyDefinition
from orion_core.messages.limits import DEFAULT_POLICY
from orion_core.site.federation import LocalFederation
from orion_core.views.dispatch import describe_methods
from tests.studies.samples import EXPORTS_STUDY, read_with_study

CRITERIA = ["step <> 1", "step <> 2 AND known = 1", "step <> 3"]


def simulate_site(seed, kept_count, excluded_counts, unknown_count=0):
    """Return a table in which criterion k excludes `excluded_counts[k]` patients."""
    rng = np.random.default_rng(seed)
    steps = np.repeat([0, 1, 2, 3, 4], [kept_count, *excluded_counts, unknown_count])
    x = rng.normal(size=len(steps))
    columns = {"step": steps, "known": np.where(steps == 4, np.nan, 1), "x": x}
    return pl.DataFrame(
        columns | {"t": rng.integers(0, 2, len(x)), "y": x + rng.normal(size=len(x))}
    )


def fetch_counts(*sites):
    frames = {f"s{seed}": simulate_site(seed, *site) for seed, site in enumerate(sites)}
    study = {"variables": ["x", "t", "y"], "include": CRITERIA}
    tables = read_with_study(frames, study)
    request = build_attrition_request(StudyDefinition(**study), list(tables))
    with LocalFederation(tables, DEFAULT_POLICY) as federation:
        [total] = federation.fetch_totals([request])
    true_counts = {site: table.cohort.remaining_counts for site, table in tables.items()}
    return request.decode_total(total), true_counts


def test_large_counts_are_released():
    counts, true_counts = fetch_counts((60, [9, 5, 0], 6), (70, [5, 0, 0]), (80, [0, 7, 0]))
    assert counts.remaining == (242, 228, 210, 210, 210)
    assert counts.unknown == (0, 0, 6, 0, 0)
    assert counts.remaining_by_site == true_counts


def test_small_difference_at_one_site_withholds_that_step_at_all_sites():
    counts, _ = fetch_counts((60, [2, 10, 10], 1), (70, [9, 10, 10]), (80, [9, 10, 10]))
    assert counts.remaining == (291, 271, 240, 210, 210)
    assert counts.unknown[2] is None
    assert counts.remaining_by_site["s1"] == (None, 90, 80, 70, 70)


def test_small_site_releases_nothing_of_its_own():
    counts, _ = fetch_counts((20, [10, 10, 10]), (70, [10, 10, 10]), (80, [10, 10, 10]))
    assert counts.remaining == (260, 230, 200, 170, 170)
    assert counts.remaining_by_site["s0"] == (None,) * 5
    assert counts.remaining_by_site["s1"] == (None, None, None, None, 70)


@pytest.mark.parametrize("seed", range(12))
def test_no_small_difference_is_derivable(seed):
    rng = np.random.default_rng(seed)
    sites = [(60, rng.choice([0, 1, 3, 4, 8], 3)) for _ in range(1 + seed % 4)]
    counts, true_counts = fetch_counts(*sites)
    truth = np.array(list(true_counts.values()))
    own = np.array(list(counts.remaining_by_site.values()), float)
    pooled = np.array(counts.remaining, float)
    for step in np.flatnonzero(~np.isnan(pooled)):
        is_withheld = np.isnan(own[:, step])
        assert is_withheld.all() or not is_withheld.any()
    for released, actual in zip([*own, pooled], [*truth, truth.sum(axis=0)], strict=True):
        known = ~np.isnan(released)
        assert known[-1]
        assert (released[known] == actual[known]).all()
        assert not any(0 < a - b < 5 for a, b in combinations(released[known], 2))


def test_every_kind_of_result_has_attrition(tmp_path):
    frames = {f"s{seed}": simulate_site(seed, 100, [10, 3, 0], 2) for seed in range(2)}
    study = {"name": "trial", "variables": ["x", "t", "y"], "include": CRITERIA[:2]}
    results = [
        discover(frames, study=study),
        find_causes("y", frames, study=study),
        estimate_effect("t", "y", frames, study=study, adjust=["x"]),
    ]
    for result in results:
        result.save(tmp_path / "result.json")
        steps = load_result(tmp_path / "result.json").attrition
        assert [(s.step, s.patients, s.unknown, s.sites["s0"]) for s in steps] == [
            ("In the source", 230, 0, 115),
            (CRITERIA[0], 210, 0, 105),
            (CRITERIA[1], 200, 4, 100),
        ]
        assert CRITERIA[1] in result.summary()
        sentence = "left 200 patients, and excluded 4 for a missing value"
        assert sentence in describe_methods(result)[0]
    assert [step.patients for step in discover(frames, variables=["x", "y"]).attrition] == [230]


@pytest.mark.parametrize(
    ("change", "is_reported"),
    [
        ({}, False),
        ({"include": ["admitted >= '2022-01-01'", "creatinine IS NOT NULL"]}, False),
        ({"include": ["death30 = 1 OR age > 60"]}, True),
        ({"include": ["died IS NOT NULL"]}, True),
        ({"include": ["stay > 2"], "derive": {"stay": "last_seen - admitted"}}, True),
        ({"index_row": {"last": "died"}}, True),
    ],
)
def test_selection_by_outcome_is_reported(change, is_reported):
    notes = find_outcome_selection(StudyDefinition(**EXPORTS_STUDY | change), "death30")
    assert bool(notes) == is_reported


def test_effect_shows_selection_by_outcome():
    frames = {f"s{seed}": simulate_site(seed, 100, [0, 0, 0]) for seed in range(2)}
    result = estimate_effect("t", "y", frames, study={"include": "y > -1"}, adjust=["x"])
    assert "selects patients by the outcome" in " ".join(result.summary().split())
