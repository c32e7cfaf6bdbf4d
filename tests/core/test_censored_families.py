"""A censored variable is scored and tested by its partial likelihood."""

import numpy as np
import polars as pl
import pytest
from statsmodels.duration.hazard_regression import PHReg

from orion_core import discover, find_causes
from orion_core.analysis.client import SiteClient
from orion_core.analysis.codebook.opening import open_study
from orion_core.analysis.families import FamilyClient
from orion_core.base.declarations import Declarations
from orion_core.base.settings import Settings
from orion_core.messages.limits import DEFAULT_POLICY, MAX_SAMPLE_ROWS, SiteLimits
from orion_core.messages.score import pack_parents
from orion_core.site.federation import LocalFederation
from orion_core.site.preparation.rows import PreparedTable
from orion_core.site.scoring.scorer import FamilyScorer, ParallelScorer
from orion_core.site.tables.reader import read_sites
from orion_core.site.workers import ThreadExecutor
from tests.core.samples import METHODS, simulate_sites

DECLARATIONS = {"follow_up": {"death": "days"}}
AGE, DEATH, DRUG = range(3)


def simulate_cohort(hazard, drug_effect=0.0, row_counts=(400, 400, 400), age_effect=np.zeros_like):
    """Older patients get the drug more often, and most of them leave follow-up early."""

    def draw_columns(rng, site_index):
        count = row_counts[site_index]
        age = rng.uniform(-2, 2, count)
        drug = 1 * (rng.logistic(size=count) < age)
        event_time = rng.exponential(1 / hazard / np.exp(drug_effect * drug + age_effect(age)))
        end = np.where(rng.logistic(size=count) < 3 * age, rng.uniform(20, 150, count), 365)
        days, death = np.ceil(np.minimum(event_time, end)), 1 * (event_time <= end)
        return {"age": (60 + 10 * age).round(1), "drug": drug, "days": days, "death": death}

    return simulate_sites(draw_columns, len(row_counts))


def load_tables(frames):
    return read_sites(frames, declarations=Declarations.model_validate(DECLARATIONS))


def score_families(frame, parents, limits):
    rows = PreparedTable(load_tables({"site": frame})["site"], limits.min_cell_count)
    scorer = ParallelScorer(rows, limits, True, ThreadExecutor(1))
    children = np.full(len(parents), DEATH, np.int32)
    return scorer.run_batch(FamilyScorer.score_families, children, pack_parents(parents))


def build_oracle(frame, columns, **options):
    days, death = frame["days"].to_numpy(), frame["death"].to_numpy()
    return PHReg(days, frame.select(columns).to_numpy(), death, ties="efron", **options)


def get_parents(result):
    return {edge.cause for edge in result.edges if edge.effect == "death"}


@pytest.mark.parametrize("default_policy", [False, True])
@pytest.mark.parametrize(("hazard", "event_rate"), [(1e-4, 0.02), (4.7e-4, 0.1), (1.7e-3, 0.3)])
def test_predictor_of_follow_up_is_not_cause(hazard, event_rate, default_policy):
    frames = simulate_cohort(hazard)
    assert pl.concat(frames.values())["death"].mean() == pytest.approx(event_rate, rel=0.35)
    result = discover(frames, declarations=DECLARATIONS, default_policy=default_policy)
    assert "death" in result.variables
    assert (get_parents(result), result.weak_edges, result.confounded) == (set(), [], [])


@pytest.mark.parametrize("row_counts", [(400, 400, 400), tuple(range(4, 25)) * 2])
def test_true_cause_is_found_without_predictor_of_follow_up(row_counts):
    frames = simulate_cohort(1e-3, 1.2, row_counts)
    result = find_causes("death", frames, declarations=DECLARATIONS, default_policy=True)
    assert result.causes == ["drug"]


def test_u_shaped_hazard_is_found():
    frames = simulate_cohort(5e-4, age_effect=lambda age: 1.2 * np.abs(age + 0.5))
    assert get_parents(discover(frames, declarations=DECLARATIONS)) == {"age"}


def test_paper_method_and_missing_values_use_partial_likelihood():
    is_missing = pl.int_range(pl.len()) % 5
    frames = {
        site: frame.with_columns(
            age=pl.when(is_missing != 0).then("age"), days=pl.when(is_missing != 1).then("days")
        )
        for site, frame in simulate_cohort(1e-3, 1.5).items()
    }
    for method in METHODS:
        assert get_parents(discover(frames, declarations=DECLARATIONS, method=method)) == {"drug"}


def test_table_larger_than_sample_uses_partial_likelihood():
    frames = simulate_cohort(1e-4, 0.7, [2 * MAX_SAMPLE_ROWS])
    assert get_parents(discover(frames, declarations=DECLARATIONS)) == {"drug"}


def test_code_length_is_partial_likelihood():
    [frame] = simulate_cohort(1e-3, 0.8, [800]).values()
    oracle = build_oracle(frame, ["age", "drug"])
    expected = [oracle.loglike(np.zeros(2)), oracle.loglike(oracle.fit().params)]
    scores = score_families(frame, [(), (AGE, DRUG)], SiteLimits())
    assert -np.log(2) * scores["residual_bits"] == pytest.approx(expected, abs=0.05)


def test_signed_test_is_stratified_score_test_at_tiny_sites():
    frames = simulate_cohort(1e-3, 0.8, tuple(range(4, 25)))
    with LocalFederation(load_tables(frames)) as federation:
        study = open_study(federation, Settings(), None)
        client = FamilyClient(SiteClient(federation, study, None))
        [test] = client.run_pooled_tests([(DEATH, (DRUG,))]).values()
    strata = np.arange(len(frames)).repeat([frame.height for frame in frames.values()])
    oracle = build_oracle(pl.concat(frames.values()), ["drug"], strata=strata)
    score, information = oracle.score(np.zeros(1)).item(), -oracle.hessian(np.zeros(1)).item()
    # The 1 is the continuity correction.
    assert test.signed.statistic == pytest.approx(score**2 / (information + 1), rel=0.02)


def test_score_ignores_group_with_few_events_under_disclosure_control():
    [frame] = simulate_cohort(1e-3, row_counts=[400]).values()
    rank = pl.int_range(pl.len()).over("death")
    frame = frame.with_columns(drug=(rank < 8 - 5 * pl.col("death")).cast(int))
    exact, protected = (
        score_families(frame, [(), (DRUG,)], limits)["residual_bits"]
        for limits in (SiteLimits(), DEFAULT_POLICY)
    )
    assert exact[1] < exact[0]
    assert protected[1] == protected[0]


@pytest.mark.parametrize("name", ["rfstime", "time", "death_days"])
def test_undeclared_follow_up_time_is_not_cause(name):
    frames = {site: f.rename({"days": name}) for site, f in simulate_cohort(2e-3, 1).items()}
    result = find_causes("death", frames)
    assert name not in {*result.causes, *result.undecided, *(c.variable for c in result.candidates)}
    assert [n.columns for n in result.findings if n.kind == "presumed_follow_up"] == [[name]]


def test_presumed_follow_up_time_has_undirected_edges_unless_knowledge_exempts_it():
    frames = simulate_cohort(2e-3)
    edges = [edge for edge in discover(frames).edges if "days" in (edge.cause, edge.effect)]
    assert {(edge.effect, edge.decided) for edge in edges} == {("days", False)}
    assert "days" in get_parents(discover(frames, knowledge={"tiers": [["days"], ["death"]]}))
