"""The view model of a search for the causes of one outcome."""

from collections.abc import Iterator

from orion_core.base.text import format_count, format_list
from orion_core.results.causes import CausesResult, Neighbour, ScaleInvarianceTest, Verdict
from orion_core.views.browser import common
from orion_core.views.browser.common import ViewModel
from orion_core.views.causes import format_p_clause

_MAX_VISIBLE_SETS = 10
_VERDICT_LABELS = {
    Verdict.STABLE: "Stable across sites",
    Verdict.NOISE_DIFFERS: "Noise differs by site",
    Verdict.UNTESTED: "Stability not tested",
    Verdict.UNDECIDED: "Undecided",
    Verdict.UNSTABLE: "Unstable: no causes reported",
}


def build_causes_view(result: CausesResult) -> ViewModel:
    """Return the view model that causes-result.js draws."""
    notes = [" ".join(_describe_sample(result))]
    if names := format_list(result.downstream):
        notes.append(f"Excluded as possible descendants of the outcome: {names}.")
    if names := format_list(result.screened_out):
        notes.append(f"Excluded for having no edge to the outcome: {names}.")
    return {
        "verdict": result.verdict,
        "verdict_label": _VERDICT_LABELS[result.verdict],
        "message": result.message,
        "notes": notes,
        "tables": [table for table in _build_tables(result) if table["rows"]],
        "findings": common.build_findings(result.findings),
        "downloads": common.build_downloads("The variables", {"csv": "Table (CSV)"}),
    }


def _describe_sample(result: CausesResult) -> Iterator[str]:
    """Yield sentences on the rows and sites behind the verdict, and on the excluded sites."""
    row_count, site_count = sum(result.rows.values()), len(result.rows)
    yield f"From {format_count(row_count, 'row')} at {format_count(site_count, 'site')}."
    if unfitted := [n.site for n in result.findings if n.site and n.kind == "no_outcome"]:
        yield f"Sites excluded for too few values of {result.outcome}: {format_list(unfitted)}."
    test = result.sets[0].stability
    is_listed = test and len(test.spreads) == test.site_count
    if test and is_listed and (untested := [s for s in result.rows if s not in test.spreads]):
        yield f"Excluded from the stability test for a missing cause: {format_list(untested)}."
    yield "An unmeasured confounder can make a variable appear to be a cause."


def _build_tables(result: CausesResult) -> Iterator[ViewModel]:
    def build_action(variable: str) -> ViewModel:
        return {"text": f"Estimate the effect of {variable}", "target": [variable, result.outcome]}

    neighbours, candidates = result.neighbours, result.candidates
    columns: dict[str, list[object]] = {
        "Variable": [neighbour.variable for neighbour in neighbours],
        "Role": [_describe_role(neighbour, result) for neighbour in neighbours],
        "Direction": [
            common.format_reasons(n.decided_by) if n.decided else "Undecided" for n in neighbours
        ],
        "": [
            "" if n.decided and n.role == "effect" else build_action(n.variable) for n in neighbours
        ],
    }
    yield common.build_table(f"Adjacent to {result.outcome}", "", columns)

    note = "These unconfirmed candidates pass one uncorrected 5% test, possibly by chance."
    columns = {
        "Variable": [candidate.variable for candidate in candidates],
        "Test": [format_p_clause(candidate.p_value) for candidate in candidates],
        "": [build_action(candidate.variable) for candidate in candidates],
    }
    yield common.build_table("Other candidates", note, columns)

    # A single set has a weight of 100%, which would suggest certainty.
    sets = result.sets[:_MAX_VISIBLE_SETS] if len(result.sets) > 1 else []
    note = (
        f"The best of {format_count(len(result.sets), 'set')}. A set is stable if its residuals "
        "have the same scale at every site. Weight is its posterior probability among all the sets."
    )
    columns = {
        "Causes": [", ".join(cause_set.causes) or "None" for cause_set in sets],
        "Weight": [{"text": f"{s.weight:.0%}", "fraction": s.weight} for s in sets],
        "Gain": [common.format_bits(cause_set.gain_bits) for cause_set in sets],
        "Across sites": [_format_invariance_test(cause_set.stability) for cause_set in sets],
    }
    yield common.build_table("Candidate sets of causes", note, columns)


def _describe_role(neighbour: Neighbour, result: CausesResult) -> str:
    """Return the role of `neighbour`, which is "Cause" only if `result.causes` lists it."""
    if not neighbour.decided:
        return "Cause or effect"
    if neighbour.role == "effect":
        return "Effect"
    return "Cause" if neighbour.variable in result.causes else "Unconfirmed candidate"


def _format_invariance_test(test: ScaleInvarianceTest | None) -> str:
    if test is None:
        return "Not tested"
    return f"{'Stable' if test.stable else 'Differs'}, {format_p_clause(test.p_value)}"
