import gzip
from dataclasses import replace
from itertools import combinations

import networkx as nx
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.cases import data_quality
from benchmarks.cases.case import BenchmarkCase
from benchmarks.cases.catalogue import DERIVED_FAMILIES, CaseCatalogue
from benchmarks.cases.mechanisms import EdgeFunction
from benchmarks.cases.simulation import SIMULATED_FAMILIES, SimulationSpec, simulate_case

BIF_NETWORK = """network unknown {
}
variable age {
  type discrete [ 2 ] { <65, 65+ };
}
variable pain {
  type discrete [ 2 ] { none, some };
}
probability ( age ) {
  table 0.4, 0.6;
}
probability ( pain | age ) {
  (65+) 0.3, 0.7;
  (<65) 0.9, 0.1;
}
"""


@pytest.mark.parametrize("name", list(CaseCatalogue([], range(1))))
def test_ground_truth_is_acyclic_and_matches_tables(name):
    case = CaseCatalogue([], range(1), is_trial=True).get_first_case(name)
    truth = case.truth
    assert nx.is_directed_acyclic_graph(nx.DiGraph(truth.edges))
    assert set().union(*(table.columns for table in case.tables.values())) == set(truth.variables)
    assert set(truth.targets) <= set(case.tables)
    assert all(set(removed) <= set(truth.edges) for removed in truth.cut_edges.values())


@pytest.mark.parametrize("name", ["cut", "clinical", "shift"])
def test_ground_truth_is_independent_of_row_count_and_batch(name):
    small, large = (replace(SIMULATED_FAMILIES[name], row_count=count) for count in (50, 90))
    first, second = simulate_case(small, 3), simulate_case(small, 3, batch=1)
    assert first.truth == second.truth == simulate_case(large, 3).truth
    assert first.truth != simulate_case(small, 4).truth
    assert not first.tables["site00"].equals(second.tables["site00"])


def test_removed_edges_have_zero_slope_at_intervened_site():
    case = simulate_case(SimulationSpec(is_linear=True, row_count=20_000), 0)
    assert sum(map(len, case.truth.targets.values())) == 4
    for site, removed_edges in case.truth.cut_edges.items():
        table, [target] = case.tables[site], case.truth.targets[site]
        parents = [cause for cause, effect in case.truth.edges if effect == target]
        design = np.column_stack([table.select(parents).to_numpy(), np.ones(table.height)])
        slopes = np.linalg.lstsq(design, table[target].to_numpy())[0][:-1]
        inactive_edges = {(parents[index], target) for index in np.flatnonzero(abs(slopes) < 0.05)}
        assert inactive_edges == set(removed_edges)


@pytest.mark.parametrize("seed", range(8))
def test_edge_function_has_zero_mean_and_std_of_effect_size(seed):
    rng = np.random.default_rng(seed)
    function = EdgeFunction.from_rng(rng, is_linear=False)
    values = function(rng.standard_normal(50_000))
    assert (values.mean(), values.std()) == pytest.approx((0, abs(function.effect_size)), abs=0.02)


def test_data_quality_families_alter_expected_values():
    case = simulate_case(SIMULATED_FAMILIES["cut"], 0)
    variants = [case, *(DERIVED_FAMILIES[name](case) for name in ("rounded", "piled", "mistyped"))]
    clean, rounded, floored, mistyped = (item.tables["site00"].to_numpy() for item in variants)
    assert set(rounded[:, ::2].flat) == set(range(6))
    assert np.mean((floored == floored.min(axis=0))[:, ::2]) == pytest.approx(0.3, abs=0.1)
    assert np.array_equal(floored[:, 1::2], clean[:, 1::2])
    assert np.argwhere(mistyped != clean).tolist() == [[0, 0], [0, 1]]
    incomplete = data_quality.simulate_incomplete_mediator(0, 2000).tables["site0"]
    assert incomplete.null_count().row(0) == pytest.approx((0, 0, 600), abs=70)


def test_stored_family_overrides_simulated_family(tmp_path):
    case = simulate_case(replace(SIMULATED_FAMILIES["clinical"], row_count=40), 7)
    case.write_directory(tmp_path / "nested" / "cut-7")
    catalogue = CaseCatalogue([tmp_path], range(3))
    [stored] = catalogue.iter_cases("cut")
    assert stored.truth == case.truth
    assert_frame_equal(stored.tables["site00"], case.tables["site00"], abs_tol=1e-6)
    assert list(map(catalogue.describe_origin, ["piled", "null"])) == ["stored", "seeds 0:3"]


@pytest.mark.parametrize("is_swapped", [False, True])
def test_from_pair_tracks_cause_column(is_swapped):
    table = data_quality.simulate_incomplete_mediator(0, 20).tables["site0"].select("x", "y")
    case = BenchmarkCase.from_pair(table, "y", is_swapped)
    [(cause, _)] = case.truth.edges
    assert case.tables["site"][cause].to_list() == table["y"].to_list()
    assert case.tables["site"].columns.index(cause) == is_swapped


def test_children_of_latent_variable_are_confounded():
    spec = replace(SIMULATED_FAMILIES["hidden"], row_count=20)
    full, observed = (simulate_case(replace(spec, latent_count=n), 1).truth for n in (0, 1))
    [latent] = set(full.variables) - set(observed.variables)
    assert observed.confounded == list(combinations(sorted(nx.DiGraph(full.edges)[latent]), 2))


def test_network_sample_matches_bif_probabilities(tmp_path):
    (tmp_path / "alarm.bif.gz").write_bytes(gzip.compress(BIF_NETWORK.encode()))
    catalogue, names = CaseCatalogue([tmp_path], range(1)), ["alarm", "alarm_20_sites", "alarm_cut"]
    five_sites, twenty_sites, intervened = map(catalogue.get_first_case, names)
    assert five_sites.truth.edges == [("age", "pain")]
    pooled = pl.concat(five_sites.tables.values())
    assert pooled.equals(pl.concat(twenty_sites.tables.values()))

    def compute_risks(table):
        risks = table.group_by("age").agg((pl.col("pain") == "level 1").mean())
        return risks.sort("age")["pain"].to_list()

    assert compute_risks(pooled) == pytest.approx([0.1, 0.7], abs=0.03)
    assert intervened.truth.cut_edges == {"site01": [("age", "pain")]}
    assert compute_risks(intervened.tables["site01"]) == pytest.approx([0.46, 0.46], abs=0.07)
