"""The views of a causes result: tables, summary, methods, HTML report and CSV."""

from dataclasses import replace
from typing import Any

lazy import polars as pl

from orion_core.base.text import format_count, wrap_text
from orion_core.results.causes import CauseSet, CausesResult, Neighbour
from orion_core.views.findings import format_findings
from orion_core.views.graph_methods import describe_knowledge
from orion_core.views.tables import ResultTable, encode_csv, join_sections, render_static_report

_MAX_SUMMARY_SETS = 5


def build_tables(result: CausesResult) -> list[ResultTable]:
    """Return the non-empty tables among "neighbours", "sets" and "other_variables"."""
    candidates = [f"{c.variable} ({format_p_clause(c.p_value)})" for c in result.candidates]
    others = {
        "confounded with the outcome": result.confounded,
        "associated (uncorrected p)": candidates,
        "downstream": sorted(set(result.downstream) - {n.variable for n in result.neighbours}),
        "screened out": sorted(set(result.screened_out) - {c.variable for c in result.candidates}),
    }
    tables = [
        ResultTable(
            "neighbours",
            f"Neighbours of {result.outcome}",
            ["edge", "decided by"],
            [_format_neighbour(neighbour, result.outcome) for neighbour in result.neighbours],
        ),
        ResultTable(
            "sets",
            f"Best of {format_count(len(result.sets), 'set')}",
            ["causes", "weight", "gain (bits)", "stability"],
            # A weight of 1 without a competing set would be mistaken for certainty.
            list(map(_format_set, result.sets)) if len(result.sets) > 1 else [],
        ),
        ResultTable(
            "other_variables",
            "Other variables",
            ["status", "variables"],
            [[status, ", ".join(names)] for status, names in others.items() if names],
            is_prose=True,
        ),
    ]
    return [table for table in tables if table.rows]


def format_p_clause(p_value: float) -> str:
    return f"p = {p_value:.3f}" if p_value >= 0.001 else "p < 0.001"


def _format_neighbour(neighbour: Neighbour, outcome: str) -> list[str]:
    ends = [neighbour.variable, outcome][:: -1 if neighbour.role == "effect" else 1]
    if not neighbour.decided:
        return [" -- ".join(ends), "undecided"]
    return [" -> ".join(ends), ", ".join(neighbour.decided_by)]


def _format_set(cause_set: CauseSet) -> list[str]:
    stability = "not tested"
    if test := cause_set.stability:
        stability = f"{'stable' if test.stable else 'unstable'}, {format_p_clause(test.p_value)}"
    names = ", ".join(cause_set.causes) or "(no causes)"
    return [names, f"{cause_set.weight:.3f}", f"{cause_set.gain_bits:,.0f}", stability]


def summarize_causes(result: CausesResult, full: bool) -> str:
    run_details = (
        f"({format_count(len(result.rows), 'site')}, "
        f"{format_count(sum(result.rows.values()), 'row')}"
        f"{', log-transformed outcome' * result.logarithmic}, "
        f"{format_count(result.rounds, 'round')}, {result.seconds:.2f} s)"
    )
    tables = [
        table if full or table.id != "sets" else replace(table, rows=table.rows[:_MAX_SUMMARY_SETS])
        for table in build_tables(result)
    ]
    return join_sections(
        [*wrap_text(result.message, 0), run_details],
        *(table.format_lines() for table in tables),
        format_findings(result.findings, full),
    )


def to_html(result: CausesResult, title: str = "") -> str:
    causes = [name + " (undecided)" * (name in result.undecided) for name in result.causes]
    rows = [["verdict", result.verdict.replace("_", " ")], ["causes", ", ".join(causes) or "none"]]
    tables = [ResultTable("verdict", "Verdict", [], rows, is_prose=True), *build_tables(result)]
    title = title or f"Direct causes of {result.outcome}"
    return render_static_report(result, title, [result.message], tables, describe_methods(result))


def to_csv(result: CausesResult) -> bytes:
    """Return one row for the outcome and one for each other variable, with its role."""
    rows: dict[str, dict[str, Any]] = {result.outcome: {"role": "outcome"}}
    for neighbour in result.neighbours:
        role = neighbour.role if neighbour.decided else "undecided"
        rows[neighbour.variable] = neighbour.model_dump() | {"role": role}
    for candidate in result.candidates:
        rows.setdefault(candidate.variable, {"role": "candidate"})["p_value"] = candidate.p_value
    for field in ("confounded", "downstream", "screened_out"):
        for name in getattr(result, field):
            rows.setdefault(name, {"role": field})
    schema: dict[str, Any] = dict.fromkeys(("variable", "role", "verdict"), pl.String)
    schema |= {"in_causes": pl.Boolean, "decided_by": pl.List(pl.String)}
    schema |= dict.fromkeys(("direction_bits", "p_value"), pl.Float64)
    records = [
        row | {"variable": name, "verdict": str(result.verdict), "in_causes": name in result.causes}
        for name, row in rows.items()
    ]
    return encode_csv(pl.DataFrame(records, schema=schema))


def describe_methods(result: CausesResult) -> list[str]:
    """Return three paragraphs: the procedure, its assumptions and the row counts."""
    invariance = "Invariance across sites was not tested."
    if test := result.sets[0].stability:
        invariance = (
            "The best set's mean absolute residuals were compared across "
            f"{format_count(test.site_count, 'site')} by Cochran's Q test at significance level "
            f"{result.settings.significance:g}."
        )
    return [
        f"The direct causes of {result.outcome} were estimated from "
        f"{format_count(sum(result.rows.values()), 'row')} at "
        f"{format_count(len(result.rows), 'site')} with ORION {result.version}. A graph search "
        "first excluded possible descendants of the outcome. Each site fitted a Gaussian process "
        f"to the {'log-transformed ' * result.logarithmic}outcome for "
        f"{format_count(len(result.sets), 'set')} of candidate causes. Sets were ranked by their "
        "log marginal likelihood, summed over sites, minus a penalty for each cause. "
        f"{invariance} {describe_knowledge(result.settings.knowledge)}",
        "A causal interpretation assumes no unmeasured confounder of the outcome and a candidate, "
        "and no feedback cycles. A variable that is not reported may still be a cause whose effect "
        "is too small to detect in these data.",
        f"Rows used at {'; '.join(f'{site}: {count:,}' for site, count in result.rows.items())}.",
    ]
