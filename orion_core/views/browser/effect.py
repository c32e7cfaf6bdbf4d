"""The view model of an estimated effect."""

from collections.abc import Iterator
from dataclasses import asdict

from orion_core.results.effect import DoseResponse, EffectResult, Measure
from orion_core.results.survival import RiskCurve
from orion_core.views.browser import common
from orion_core.views.browser.common import ViewModel
from orion_core.views.effect_tables import build_tables
from orion_core.views.effect_text import (
    describe_provenance,
    describe_sample,
    format_interval,
    format_measure,
    get_analysis_label,
)
lazy from orion_core.views import effect_rows

# The conventional upper limit of the standardised mean difference between balanced arms.
_BALANCE_THRESHOLD = 0.1
_MAX_NARROW_COLUMNS = 4


def build_effect_view(result: EffectResult) -> ViewModel:
    """Return the view model that effect-result.js draws."""
    tables = build_tables(result)
    card_tables = [asdict(table) for table in tables if table.id not in ("table_one", "balance")]
    largest_site = max(result.sites, key=lambda name: result.sites[name].rows or 0)
    curve = result.dose_response
    has_single_effect = not (result.sites_disagree or (curve and curve.is_nonlinear))
    measures = sorted(result.estimates, key=lambda measure: measure is not result.measure)
    labels = common.label_figure_formats(
        "Dose-response curve" if curve and curve.is_nonlinear else "Forest plot"
    ) | {"csv": "Estimates (CSV)"}
    return {
        "estimand": f"{result.question}.",
        "cautions": [
            {"text": f"{note.message} {note.remedy}", "options": note.options}
            for note in result.cautions
        ],
        "totals": [
            [format_measure(result, m), format_interval(result.estimates[m].pooled, m)]
            for m in measures
            if has_single_effect
        ],
        "note": _describe_estimates(result, has_single_effect),
        "dose_response": curve and _build_dose_response(result, curve),
        "curves": list(_build_risk_curves(result)),
        "forests": [_build_forest(result, measure) for measure in result.estimates],
        "narrow_tables": [t for t in card_tables if len(t["header"]) <= _MAX_NARROW_COLUMNS],
        "wide_tables": [t for t in card_tables if len(t["header"]) > _MAX_NARROW_COLUMNS],
        "baselines": [
            {
                "title": table.site or "All sites",
                "is_default": table.site in (None, largest_site),
                "table": asdict(table),
                "balance": _build_love_plot(result, table.site),
            }
            for table in tables
            if table.id == "table_one"
        ],
        "findings": common.build_findings(result.findings),
        "downloads": common.build_downloads("The estimates", labels),
    }


def _describe_estimates(result: EffectResult, has_single_effect: bool) -> str:
    if not has_single_effect:
        return f"No single figure describes this effect. {describe_sample(result)}"
    if not result.estimates:
        return "No estimate can be given."
    return f"Pooled and {get_analysis_label(result)}, with 95% intervals. {describe_sample(result)}"


def _build_dose_response(result: EffectResult, curve: DoseResponse) -> ViewModel:
    return {
        "title": f"{format_measure(result, curve.measure)} against {curve.reference:g}",
        "axis_title": result.treatment,
        "is_ratio": curve.measure.is_ratio,
        "note": f"The band is a pointwise 95% interval. {describe_provenance(result)}",
        "points": [
            dict(point)
            | {"description": f"{point.dose:g}: {format_interval(point, curve.measure)}"}
            for point in curve.points
        ],
    }


def _build_risk_curves(result: EffectResult) -> Iterator[ViewModel]:
    """Yield the adjusted and then the crude cumulative incidence, if each arm has one."""
    arms = result.curves.arms if result.curves else []
    variants: dict[str, tuple[list[RiskCurve | None], str]] = {
        "Adjusted": ([arm.adjusted for arm in arms], describe_provenance(result)),
        "Crude": ([arm.crude for arm in arms], describe_sample(result)),
    }
    for title, (curves, provenance) in variants.items():
        if curves and None not in curves:
            labels = [f"{result.treatment} = {arm}" for arm in result.arms]
            pairs = zip(labels, filter(None, curves), strict=True)
            yield {
                "title": title,
                "is_default": title == "Adjusted",
                "axis_title": result.time,
                "note": f"{title} risks, with pointwise 95% bands. {provenance}",
                "arms": [{"label": label, **dict(curve)} for label, curve in pairs],
            }


def _build_forest(result: EffectResult, measure: Measure) -> ViewModel:
    rows = effect_rows.build_forest_rows(result, measure)
    arm_prefix = "" if result.treated is None else f"{result.treatment} = "
    return {
        "title": format_measure(result, measure),
        "is_default": measure is result.measure,
        "is_ratio": measure.is_ratio,
        "arms": [arm_prefix + arm for arm in result.arms],
        "limits": effect_rows.compute_axis_limits(rows, measure),
        "note": effect_rows.format_footnote(result, measure),
        "rows": [
            row._asdict()
            | {"interval": row.interval and dict(row.interval), "cells": row.format_cells(measure)}
            for row in rows
        ],
    }


def _build_love_plot(result: EffectResult, site: str | None) -> ViewModel | None:
    """Return the covariate balance, pooled or at `site`, largest imbalance first, or None."""
    balance = (result if site is None else result.sites[site]).balance
    rows = [
        row.model_dump()
        | {"description": f"{row.variable}: {row.before:.2f} before, {row.after:.2f} after"}
        for row in sorted(balance, key=lambda row: -row.before)
    ]
    if not rows:
        return None
    is_continuous = result.treated is None
    return {
        "title": "Balance" if site is None else f"Balance at {site}",
        "axis_title": (
            "Correlation with the treatment" if is_continuous else "Standardised mean difference"
        ),
        "note": f"○ before and ● after adjustment. Under {_BALANCE_THRESHOLD} counts as balanced.",
        "threshold": _BALANCE_THRESHOLD,
        "rows": rows,
    }
