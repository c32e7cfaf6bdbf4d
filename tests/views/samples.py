"""Results with fixed content, against which the views are tested."""

import csv
import io
import random
from itertools import combinations, pairwise

from orion_core import CausesResult, CausesSettings, Result, Settings
from orion_core.results.base import Note
from orion_core.results.graph import (
    ConfoundedPair,
    Edge,
    Intervention,
    ResponseCurve,
    Shift,
    SiteResult,
    WeakEdge,
)
from orion_core.views.dispatch import render_result

SPECIAL_NAMES = [
    "blood pressure",
    'say "ah"',
    "it's",
    "âge à l’entrée",
    "<script>window.injected = true</script>",
    "</script><img src=x onerror=window.injected=true>",
    "=SUM(A1:A9)",
    "$x^2$ & {y}",
    "a\\Nb",
    "a -> b; c: d",
    "[bold]node",
    "constructor",
    "__proto__",
]
BASELINE_SITE, INTERVENED_SITE, RESTRICTED_SITE = (
    'St. Mary\'s "Nord" é',
    "=<script>east",
    "cautious",
)
EGFR, DOSE = "<img src=x onerror=window.injected=true>", '=dose "µg"'
PHONE_VIEWPORT = {"width": 390, "height": 800}
RENAMED_COLUMNS = {"egfr": EGFR, "dose": DOSE}


def read_csv_rows(result):
    return list(csv.DictReader(io.StringIO(render_result(result, "csv").decode("utf-8-sig"))))


def make_edge(cause, effect, gain=100.0, direction=50.0, decided=True, **fields):
    return Edge(
        cause=cause,
        effect=effect,
        gain_bits=gain,
        direction_bits=direction,
        decided=decided,
        **{"decided_by": ["score"] if decided else []} | fields,
    )


def make_site_result(edges, rows=500, lost=(), interventions=(), shifts=(), **fields):
    return SiteResult(
        rows=rows,
        edges=[(e.cause, e.effect) for e in edges if (e.cause, e.effect) not in lost],
        targets=[target.variable for target in interventions],
        interventions=list(interventions),
        shifts=None if shifts is None else [shift.variable for shift in shifts],
        shift_details=list(shifts or ()),
        **fields,
    )


def make_intervention(variable, kind, lost_parents, **fields):
    return Intervention(
        variable=variable, kind=kind, lost_parents=lost_parents, evidence_bits=75.0, **fields
    )


def make_result(variables, edges, sites=None, settings=None, **fields):
    return Result(
        variables=sorted(variables),
        edges=sorted(edges, key=lambda e: (e.cause, e.effect)),
        sites=sites or {"only": make_site_result(edges)},
        settings=settings or Settings(),
        version="0.1.0",
        rounds=9,
        seconds=0.25,
        **fields,
    )


def make_clinic_result():
    """Return a result that has every kind of edge, site state, shift and finding."""
    frequencies = {"stability": 1.0, "direction_stability": 0.95}
    edges = [
        make_edge(
            "age",
            "sbp",
            412.5,
            412.5,
            decided_by=["knowledge"],
            directed_by_knowledge=True,
            **frequencies,
        ),
        make_edge("bmi", "glucose", 60.0, 3.0, False, stability=0.8, direction_stability=0.45),
        make_edge("dose", "sbp", 1250.0, 38.0, decided_by=["collider", "sites"], **frequencies),
        make_edge("sbp", "stroke", 95.0, 44.0, **frequencies),
    ]
    level_shift = Shift(
        variable="dose",
        kind="level",
        size=1.5,
        description="higher by 1.5 standard deviations",
        evidence_bits=80.0,
        agrees_with=[],
    )
    sites = {
        "east": make_site_result(
            edges,
            rows=300,
            lost=[("bmi", "glucose")],
            shifts=None,
            not_measured=["glucose"],
            constant=["sex"],
        ),
        "north": make_site_result(
            edges, 1200, [("bmi", "glucose"), ("sbp", "stroke")], too_rare=["stroke"]
        ),
        "south": make_site_result(
            edges,
            rows=450,
            lost=[("dose", "sbp")],
            interventions=[make_intervention("sbp", "soft", ["dose"], stability=0.9)],
            shifts=[level_shift],
        ),
    }
    curves = {"north": [150.0, 140.0, 135.0], "south": [145.0, 145.0, None]}
    return make_result(
        ["age", "bmi", "dose", "glucose", "sbp", "sex", "stroke"],
        edges,
        sites,
        Settings(stability=20, knowledge={"roots": ["age"]}),
        confounded=[ConfoundedPair(variables=("age", "stroke"), evidence_bits=61.0)],
        weak_edges=[WeakEdge(cause="bmi", effect="stroke", evidence_bits=14.0)],
        curves=[ResponseCurve(cause="dose", effect="sbp", grid=[0.0, 10.0, 20.0], sites=curves)],
        findings=[
            Note(
                kind="identifier",
                site="north",
                columns=["patient"],
                message="'patient' is an identifier and was excluded.",
                remedy="No action is needed.",
            )
        ],
    )


def make_special_names_result(names=SPECIAL_NAMES):
    """Return a chain graph over `names`, with one site of each name."""
    edges = [make_edge(cause, effect) for cause, effect in pairwise(names)]
    sites = {names[0]: make_site_result(edges)}
    for cause, effect in pairwise(names):
        target = make_intervention(effect, "hard", [cause])
        sites[effect] = make_site_result(edges, lost=[(cause, effect)], interventions=[target])
    curves = {name: [1.0, 2.0] for name in names}
    note = Note(kind="text", site=names[0], columns=names, message=" ".join(names), remedy="")
    return make_result(
        names,
        edges,
        sites,
        Settings(knowledge={"tiers": [[name] for name in names]}),
        curves=[
            ResponseCurve(
                cause=e.cause, effect=e.effect, grid=[0, 1], labels=names[:2], sites=curves
            )
            for e in edges
        ],
        findings=[note],
    )


def make_random_result(variable_count, edge_count, seed=0):
    rng = random.Random(seed)
    names = rng.sample([f"x{i:02}" for i in range(variable_count)], variable_count)
    pairs = rng.sample(list(combinations(names, 2)), edge_count)
    return make_result(names, [make_edge(*pair, gain=10 ** rng.uniform(1, 3.5)) for pair in pairs])


def make_causes_result(outcome="sbp", names=("age", "bmi", "stroke", "salt", "stress", "height")):
    """Return a result with one variable in each role, in the order of `names`."""
    cause, undecided, effect, candidate, confounded, screened_out = names
    test = {"stable": True, "p_value": 0.4, "statistic": 0.7, "spreads": {"north": 5, "south": 5.2}}
    oriented = {"decided": True, "decided_by": ["collider"], "direction_bits": 20}
    return CausesResult(
        outcome=outcome,
        causes=[cause, undecided],
        verdict="undecided",
        message=f"The direction between {undecided} and {outcome} is undecided.",
        undecided=[undecided],
        confounded=[confounded],
        candidates=[{"variable": candidate, "p_value": 0.02}],
        neighbours=[
            {"variable": cause, "role": "cause", **oriented},
            {"variable": undecided, "role": "cause", "decided": False, "direction_bits": 1},
            {"variable": effect, "role": "effect", **oriented},
        ],
        sets=[
            {"causes": [cause, undecided], "weight": 0.9, "gain_bits": 400, "stability": test},
            {"causes": [], "weight": 0.1, "gain_bits": 0, "stability": None},
        ],
        downstream=[effect],
        screened_out=[candidate, screened_out],
        logarithmic=False,
        rows={"north": 1200, "south": 450},
        model=None,
        findings=[
            Note(
                kind="follow_up",
                site="north",
                columns=[cause],
                message=f"{cause} looks like a follow-up time.",
                remedy="Exclude it.",
                options=["exclude"],
            )
        ],
        settings=CausesSettings(outcome=outcome),
        version="0.3.0",
        rounds=9,
        seconds=0.25,
    )
