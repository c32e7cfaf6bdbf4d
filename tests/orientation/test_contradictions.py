"""Findings on background knowledge that the data contradict."""

import numpy as np
import pytest

from orion_core import discover
from tests.core.samples import draw_binary, simulate_sites


def find_contradictions(tables, knowledge):
    findings = discover(tables, knowledge=knowledge).findings
    return [finding.columns for finding in findings if finding.kind == "knowledge_contradicted"]


def simulate_trial(selection_strength):
    def draw_columns(rng, _):
        severity, noise = rng.normal(size=(2, 600))
        drug = draw_binary(rng, selection_strength * severity)
        return {"severity": severity, "drug": drug, "stay": severity - (drug == "yes") + noise}

    return simulate_sites(draw_columns)


@pytest.mark.parametrize(
    "knowledge",
    [
        {"roots": ["drug", "severity"]},
        {"roots": ["drug"], "tiers": [["severity"], ["drug"], ["stay"]]},
        {"forbidden": [["drug", "severity"], ["severity", "drug"]]},
    ],
)
def test_failed_randomisation_is_reported(knowledge):
    assert find_contradictions(simulate_trial(0.6), knowledge) == [["drug", "severity"]]
    assert find_contradictions(simulate_trial(0), knowledge) == []


def test_root_is_reported_when_it_tests_as_collider():
    def draw_columns(rng, _):
        age, severity = rng.normal(size=(2, 600))
        return {"age": age, "severity": severity, "drug": draw_binary(rng, 2 * (age + severity))}

    [[cause, _]] = find_contradictions(simulate_sites(draw_columns), {"roots": ["drug"]})
    assert cause == "drug"


def test_tiers_are_reported_when_invariance_test_contradicts_them():
    def draw_columns(rng, site_index):
        dose = rng.normal(0, 0.5 + 0.4 * site_index, 800)
        return {"dose": dose, "level": 0.8 * dose + rng.normal(size=800)}

    tables = simulate_sites(draw_columns, 4)
    assert find_contradictions(tables, {"tiers": [["level"], ["dose"]]}) == [["level", "dose"]]
    assert find_contradictions(tables, {"tiers": [["dose"], ["level"]]}) == []


def test_root_is_reported_when_only_reverse_model_fits():
    def draw_columns(rng, _):
        severity, noise = rng.normal(size=(2, 600))
        return {"severity": severity, "dose": np.abs(severity) + 0.3 * noise}

    tables = simulate_sites(draw_columns)
    assert find_contradictions(tables, {"roots": ["dose"]}) == [["dose", "severity"]]
    assert find_contradictions(tables, {"roots": ["severity"]}) == []


def test_constraints_from_table_structure_are_not_reported():
    def draw_columns(rng, _):
        risk = np.exp(rng.normal(size=500))
        times = rng.exponential(size=(2, 500)) / risk
        events = dict(zip(("death", "relapse"), times < 1, strict=True))
        return events | dict(zip("ab", times.clip(max=1), strict=True))

    declarations = {"follow_up": {"death": "a", "relapse": "b"}}
    findings = discover(simulate_sites(draw_columns), declarations=declarations).findings
    assert "knowledge_contradicted" not in {finding.kind for finding in findings}
