"""Tests of the DAGitty export, with R's dagitty as the oracle."""

import json
import random
import shutil
import subprocess
from itertools import combinations, product

import networkx as nx
import pytest

from orion_core.results.graph import ConfoundedPair
from tests.views.samples import (
    SPECIAL_NAMES,
    make_clinic_result,
    make_edge,
    make_result,
    make_site_result,
    make_special_names_result,
)

SKIP_REASON = (
    "needs R's dagitty: micromamba create -n dagitty -c conda-forge r-dagitty, and activate it"
)
R_SCRIPT = """
if (!requireNamespace("dagitty", quietly = TRUE)) quit(status = 3)
read <- function(model) {
  graph <- dagitty::dagitty(model)
  sets <- if (all(c("x", "y") %in% names(graph))) dagitty::adjustmentSets(graph, "x", "y")
  list(names = names(graph), edges = dagitty::edges(graph), sets = unname(lapply(sets, unlist)))
}
cat(jsonlite::toJSON(lapply(jsonlite::fromJSON(file("stdin")), read), null = "list"))
"""
RESERVED_NAMES = ["node", "_node", "graph", "constructor", "__proto__", "toString", "valueOf"]


def make_partially_directed_result(seed):
    rng = random.Random(seed)
    names = rng.sample("abcd", 4)
    names.insert(rng.randint(1, 3), "x")
    pairs = rng.sample([*combinations([*names, "y"], 2)], 8)
    edges = [make_edge(*pair, decided=rng.random() < 0.7) for pair in pairs[1:]]
    return make_result(
        "abcdxy", edges, confounded=[ConfoundedPair(variables=pairs[0], evidence_bits=9)]
    )


def make_result_from_edges(*edges):
    return make_result("abxyz", [make_edge(a, b, decided=mark == ">") for a, mark, b in edges])


def make_unmeasured_confounder_result():
    edges = [make_edge(*pair) for pair in ["zx", "zy", "xy"]]
    return make_result("xyz", edges, {"north": make_site_result(edges[2:], not_measured=["z"])})


CASES = {
    "unmeasured": make_unmeasured_confounder_result(),
    "clinic": make_clinic_result(),
    "names": make_special_names_result([*RESERVED_NAMES, *SPECIAL_NAMES[:8], "%a"]),
    # Given a `pdag`, DAGitty would orient z as a mediator and return the empty adjustment set.
    "mediator or confounder": make_result_from_edges("a>x", "x-z", "z>y", "x>y"),
    "collider or not": make_result_from_edges("a>x", "a>z", "z-b", "b>y", "x>y"),
    **{seed: make_partially_directed_result(seed) for seed in range(40)},
}


@pytest.fixture(scope="module")
def parsed_models():
    if not shutil.which("Rscript"):
        pytest.skip(SKIP_REASON)
    models = json.dumps(
        [
            result.to_dagitty(min(result.sites) if case == "unmeasured" else None)
            for case, result in CASES.items()
        ]
    )
    process = subprocess.run(
        ["Rscript", "-e", R_SCRIPT], input=models, capture_output=True, text=True
    )
    if process.returncode == 3:
        pytest.skip(SKIP_REASON)
    assert process.returncode == 0, process.stderr
    return dict(zip(CASES, json.loads(process.stdout), strict=True))


def enumerate_dags(result):
    undecided = [(e.cause, e.effect) for e in result.edges if not e.decided]
    for steps in product([1, -1], repeat=len(undecided)):
        dag = result.to_networkx()
        dag.remove_edges_from(pair[::step] for pair, step in zip(undecided, steps, strict=True))
        if nx.is_directed_acyclic_graph(dag):
            yield dag


def is_valid_adjustment_set(dag, covariates):
    """Apply the adjustment criterion (Shpitser, VanderWeele and Robins, UAI 2010) to x and y."""
    causal = nx.descendants(dag, "x") & (nx.ancestors(dag, "y") | {"y"})
    forbidden = causal.union(*(nx.descendants(dag, name) for name in causal))
    dag.remove_edges_from([("x", name) for name in causal])
    return not covariates & forbidden and nx.is_d_separator(dag, {"x"}, {"y"}, covariates)


def test_adjustment_sets_are_valid_for_every_orientation(parsed_models):
    for case, result in CASES.items():
        for covariates in parsed_models[case]["sets"]:
            assert all(
                is_valid_adjustment_set(dag, set(covariates)) for dag in enumerate_dags(result)
            ), case
    assert parsed_models["mediator or confounder"]["sets"] == []
    assert ["a"] in parsed_models["collider or not"]["sets"]
    assert sum(bool(case["sets"]) for case in parsed_models.values()) >= 10


def test_site_graph_keeps_unmeasured_confounder_as_latent(parsed_models):
    assert (len(parsed_models["unmeasured"]["edges"]), parsed_models["unmeasured"]["sets"]) == (
        3,
        [],
    )
    graph = CASES["unmeasured"].to_networkx("north")
    assert (set(graph["z"]), graph.nodes["z"]) == ({"x", "y"}, {"observed": "no"})


def test_confounded_pair_is_bidirected(parsed_models):
    assert [(e["v"], e["w"]) for e in parsed_models["clinic"]["edges"] if e["e"] == "<->"] == [
        ("age", "stroke")
    ]


def test_reserved_name_gets_underscore_prefix(parsed_models):
    renamed = ["__node", "_node", "_graph", "_constructor", "___proto__", "_toString", "_valueOf"]
    assert set(parsed_models["names"]["names"]) == {*renamed, *SPECIAL_NAMES[:8], "%a"}
    assert len(parsed_models["names"]["edges"]) == len(CASES["names"].edges)
