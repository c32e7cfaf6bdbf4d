from itertools import count

import numpy as np
import pytest

from benchmarks import metrics
from benchmarks.baselines import adapters, compare
from benchmarks.cases.case import GroundTruth
from benchmarks.kernel.fitters import RegressionProblem, predict_with_orion
from benchmarks.metrics import average_metric, compute_f1, evaluate_graph
from benchmarks.timing.targets import SpeedTarget
from orion_core.base.knowledge import Knowledge

CHAIN = GroundTruth(variables=list("abc"), edges=[("a", "b"), ("b", "c")], targets={"north": ["b"]})


def test_graph_metrics_match_analytic_values():
    edges, targets = [("a", "b"), ("c", "b"), ("a", "c")], {("north", "b"), ("south", "b")}
    assert metrics.compute_shd(CHAIN.edges, edges) == 2
    assert compute_f1(CHAIN.edges, edges) == pytest.approx(2 / 5)
    assert metrics.compute_sid(CHAIN, CHAIN.edges) == 0
    # Without adjustment, the three effects of a variable on an ancestor are estimated incorrectly.
    assert metrics.compute_sid(CHAIN, []) == pytest.approx(3 / 6)
    assert metrics.compute_target_f1(CHAIN, targets) == pytest.approx(2 / 3)


def test_average_metric_ignores_undefined_values():
    assert average_metric([{"f1": compute_f1([], [])}, {"f1": 0.0}, {"f1": 1.0}], "f1") == 0.5
    assert average_metric([{"f1": None}], "f1") is None


def test_oriented_edge_is_incorrect_only_without_directed_path():
    edges = [("a", "b"), ("a", "c"), ("c", "b")]
    run = evaluate_graph(CHAIN, edges, edges, [("c", "a")])
    assert [run[key] for key in ("right_arrows", "wrong_arrows", "skeleton")] == [1, 1, 1]
    assert run["wrong_confounded"] == 1
    assert average_metric([run, evaluate_graph(CHAIN, [], edges[:1], [])], "wrong_share") == 1 / 4


def test_evaluate_graph_uses_temporal_order_when_truth_has_timeline():
    timeline = Knowledge(roots=["a", "r"], tiers=[["a"], ["b", "c", "r"], ["d"]])
    truth = GroundTruth(variables=list("abcdr"), edges=[], timeline=timeline)
    edges = [("r", "b"), ("b", "d"), ("b", "c"), ("d", "c"), ("a", "r")]
    run = evaluate_graph(truth, edges, edges, [])
    assert (run["right_arrows"], run["wrong_arrows"]) == (2, 2)


def test_predict_with_orion_returns_predictions_in_response_units():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (900, 2))
    problem = RegressionProblem(np.column_stack([rng.normal(500 + x[:, 0] * x[:, 1], 2), x]), 600)
    assert problem.compute_error(predict_with_orion(problem)) == pytest.approx(4, rel=0.25)


def test_list_edges_returns_undirected_edge_once():
    adjacency = np.array([[0, 1, 0], [1, 0, 0], [0, 1, 0]], dtype=bool)
    assert adapters._list_edges(adjacency) == [[0, 1], [2, 1]]


def test_run_family_stops_after_timeout(tmp_path):
    for name in ("0", "1"):
        np.savez(tmp_path / name, np.zeros((2, 2)))
    outputs = adapters.run_family(lambda _: all(x + 1 for x in count()), tmp_path, 0.01)
    assert list(outputs) == [{"failure": "over 0.01 s"}]


def test_baseline_table_marks_best_value_and_failure(tmp_path):
    runs = {
        "ORION": [{"shd": 3, "seconds": 0.1}, {"shd": 2, "seconds": 0.1}],
        "TOPIC": [{"shd": 1, "seconds": 9.0}, {"shd": 1, "seconds": 9.0}],
        "LINC": [{"shd": 0, "seconds": 9.0}, {"failure": "over 30 s"}],
        "Empty graph": [{"shd": 7}, {"shd": 7}],
    }
    families = {"cut": {"requirements": {}, "runs": runs}}
    assert "| `cut` | 2 | 2.5 | **1** | over 30 s | 7 |" in compare.render_markdown(families)
    compare.save_plot(families, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_merge_measurements_keeps_other_methods_when_origin_matches():
    stored = {"origin": "stored", "requirements": {}, "runs": {"ORION": [1], "BOSS": [2]}}
    new = stored | {"runs": {"ORION": [3]}}
    assert compare.merge_measurements(stored, new)["runs"] == {"ORION": [3], "BOSS": [2]}
    assert compare.merge_measurements(stored, new | {"origin": "seeds 5:9"})["runs"] == new["runs"]


@pytest.mark.parametrize("violation", [{"seconds": 5.1}, {"bytes": 2.1e9}, {"shd": 11}])
def test_speed_target_is_not_met_when_any_limit_is_exceeded(violation):
    target = SpeedTarget("workload", 1 / 2, max_gigabytes=2, max_shd=10)
    run = {"yardstick": 10, "seconds": 5, "bytes": 2e9, "shd": 10}
    assert target.is_met(run)
    assert not target.is_met(run | violation)
