"""The summary, HTML report and CSV of an effect result."""

from collections.abc import Iterator
from typing import Any

lazy import polars as pl

from orion_core.base.text import format_count, wrap_text
from orion_core.results.effect import EffectResult, Estimate, Interval, Measure
from orion_core.views.effect_methods import describe_methods
from orion_core.views.effect_tables import build_tables
from orion_core.views.effect_text import (
    describe_order,
    describe_sample,
    get_analysis_label,
    list_crude_only_sites,
)
from orion_core.views.findings import format_findings
from orion_core.views.survival_tables import iter_curve_rows
from orion_core.views.tables import encode_csv, join_sections, render_static_report

_FULL_HINT = (
    "For Table 1, the balance and the coefficients, add --full, or call summary(full=True)."
)


def summarize_effect(result: EffectResult, full: bool) -> str:
    """Return the estimand, then the cautions, and only then the estimates."""
    run_details = (
        f"({len(result.included_sites):,} of {format_count(len(result.sites), 'site')}, "
        f"{format_count(result.row_count, 'row')}, "
        f"{format_count(result.rounds, 'round')}, {result.seconds:.2f} s)"
    )
    cautions = [line for note in result.cautions for line in wrap_text(f"Caution: {note.text}", 0)]
    return join_sections(
        wrap_text(result.question, 0),
        [*cautions, run_details],
        *(table.format_lines() for table in build_tables(result) if full or not table.is_detail),
        wrap_text(f"{describe_sample(result)} {describe_order(result)}", 0) if full else [],
        format_findings(result.findings, full),
        [] if full else [_FULL_HINT],
    )


def to_html(result: EffectResult, title: str = "") -> str:
    title, introduction = (title, [f"{result.question}."]) if title else (result.question, [])
    tables, methods = build_tables(result), describe_methods(result)
    figures = {}
    if result.curves:
        figures["Cumulative incidence"] = result.plot("curves").to_bytes("svg")
    if result.dose_response:
        figures["Dose-response curve"] = result.plot("dose_response").to_bytes("svg")
    if result.measure in result.estimates:
        figures["Forest plot"] = result.plot(result.measure).to_bytes("svg")
    cautions = result.cautions
    return render_static_report(result, title, introduction, tables, methods, cautions, figures)


def to_csv(result: EffectResult) -> bytes:
    return encode_csv(build_interval_table(result))


def build_interval_table(result: EffectResult) -> pl.DataFrame:
    """Return one row per interval, each with its provenance and the result's cautions."""
    analysis = get_analysis_label(result)
    rows = list(_build_rows(result, result.estimates, analysis))
    if result.adjusted_for or not result.estimates:
        rows += _build_rows(result, result.crude, "crude")
    if subgroups := result.subgroups:
        for level, estimates in subgroups.levels.items():
            rows += _build_rows(result, estimates, analysis, f"{subgroups.variable} = {level}")
    if curve := result.dose_response:
        labels = _label_row(result, curve.measure, analysis) | {"rows": result.rows}
        rows += (labels | {"scope": "dose_response"} | dict(point) for point in curve.points)
    for curve_analysis, point in iter_curve_rows(result):
        rows.append(_label_row(result, result.measure, curve_analysis) | point)
    shared = {
        "order_in_time": describe_order(result),
        "cautions": " ".join(note.message for note in result.cautions) or None,
    }
    schema = {
        **dict.fromkeys(("measure", "analysis", "subgroup", "scope", "site", "arm"), pl.String),
        **dict.fromkeys((*Interval.model_fields, "weight", "dose", "time"), pl.Float64),
        "rows": pl.Int64,
        **dict.fromkeys(("sites", "adjusted_for", *shared), pl.String),
    }
    return pl.DataFrame([row | shared for row in rows or [{}]], schema=schema)


def _label_row(result: EffectResult, measure: Measure, analysis: str) -> dict[str, Any]:
    covariates = result.adjusted_for if analysis == "adjusted" else []
    extra_sites = [] if covariates else list_crude_only_sites(result)
    return {
        "measure": measure.value,
        "analysis": analysis,
        "sites": " | ".join(sorted(result.included_sites + extra_sites)),
        "adjusted_for": " | ".join(covariates) or None,
    }


def _build_rows(
    result: EffectResult,
    estimates: dict[Measure, Estimate],
    analysis: str,
    subgroup: str | None = None,
) -> Iterator[dict[str, Any]]:
    for measure, estimate in estimates.items():
        labels = _label_row(result, measure, analysis) | {"subgroup": subgroup}
        if not result.sites_disagree:
            yield labels | {"scope": "pooled"} | dict(estimate.pooled)
        if interval := estimate.random_effects:
            sites = " | ".join(estimate.sites)
            yield labels | {"scope": "random_effects", "sites": sites} | dict(interval)
        for site, interval in estimate.sites.items():
            counts = result.sites[site].arm_rows if site in result.sites and not subgroup else []
            own = {"site": site, "sites": site, "weight": estimate.weights.get(site)}
            yield labels | own | {"scope": "site", "rows": sum(counts) or None} | dict(interval)
