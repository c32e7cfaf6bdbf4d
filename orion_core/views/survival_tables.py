"""The text and the rows that describe an effect's cumulative incidence curves."""

from collections.abc import Iterator
from typing import Any

from orion_core.base.constants import TargetPopulation
from orion_core.base.text import format_list
from orion_core.results.effect import EffectResult, Measure
from orion_core.views.tables import ResultTable


def describe_curves(result: EffectResult) -> str:
    """Return the method behind `result.curves`, or "" if there are none."""
    if (curves := result.curves) is None:
        return ""
    settings, text = result.settings, "Cumulative incidence is one minus the Kaplan-Meier estimate."
    if settings.competing:
        events = f"{result.outcome} = {format_list(list(settings.competing))}"
        text = f"Cumulative incidence is the Aalen-Johansen estimate, with {events} competing."
    if curves.arms[0].adjusted:
        target = "the treated" if settings.estimand is TargetPopulation.TREATED else "all patients"
        text += f" Adjusted curves are weighted to {target} by the propensity score."
    text += " Bands are pointwise 95% intervals."
    is_withheld = any(None in arm.at_risk for arm in curves.arms)
    return text + " * is a number at risk that is withheld." * is_withheld


def tabulate_horizon(result: EffectResult) -> ResultTable | None:
    """Return each arm's risk and restricted mean, if the job has a horizon."""
    if result.curves is None or Measure.DIFFERENCE not in result.estimates:
        return None
    rows = [
        [
            f"{result.treatment} = {name}, {analysis}",
            f"{summary.risk:.3f}",
            f"{summary.restricted_mean:,.4g}",
        ]
        for name, arm in zip(result.arms, result.curves.arms, strict=True)
        for analysis, summary in (
            ("adjusted", arm.adjusted_at_horizon),
            ("crude", arm.crude_at_horizon),
        )
        if summary
    ]
    title = f"At {result.time} = {result.settings.horizon:g}"
    note = "The restricted mean is the time without the event. Crude figures ignore the site."
    return ResultTable("horizon", title, ["", "risk", "restricted mean"], rows, note)


def iter_curve_rows(result: EffectResult) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield "crude" or "adjusted" with each point of each curve, and each number at risk."""
    if (curves := result.curves) is None:
        return
    for name, arm in zip(result.arms, curves.arms, strict=True):
        for analysis, curve in (("adjusted", arm.adjusted), ("crude", arm.crude)):
            points = (
                zip(curve.times, curve.risk, curve.low, curve.high, strict=True) if curve else ()
            )
            for time, estimate, low, high in points:
                labels = {
                    "measure": "cumulative_incidence",
                    "scope": "curve",
                    "arm": name,
                    "time": time,
                }
                yield (
                    analysis,
                    labels | {"estimate": estimate, "low": low, "high": high, "rows": result.rows},
                )
        for time, count in zip(curves.at_risk_times, arm.at_risk, strict=True):
            yield (
                "crude",
                {"measure": "at_risk", "scope": "curve", "arm": name, "time": time, "rows": count},
            )
