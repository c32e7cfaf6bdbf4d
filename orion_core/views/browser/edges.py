"""The view models of the edges and confounded pairs of a graph, and of their response curves."""

from collections.abc import Mapping, Sequence

from orion_core.base.text import format_count, format_list
from orion_core.results.discovery import Result
from orion_core.results.graph import ConfoundedPair, Edge, EdgeState, ResponseCurve
from orion_core.views.browser.common import ViewModel, format_bits, format_reasons
from orion_core.views.browser.differences import format_sites
from orion_core.views.graph_strengths import (
    SIGN_LABELS,
    SIGN_SYMBOLS,
    format_curve_title,
    format_number,
    format_strength,
)

type SitesByState = Mapping[EdgeState, Sequence[str]]

REASON_SYMBOLS = {
    "knowledge": "K",
    "collider": "C",
    "shape": "Sh",
    "sites": "Si",
    "intervention": "I",
    "score": "B",
}
STATE_TITLES = {
    EdgeState.REMOVED: "Lost at",
    EdgeState.ABSENT: "Absent at",
    EdgeState.UNASSESSED: "Not assessable at",
}
_REASON_TEMPLATES = {
    "knowledge": "Prior knowledge rules out the reverse, or requires this edge.",
    "collider": "The edge is part of a collider, whose two causes are independent until their "
    "effect is conditioned on, or its direction follows from other directed edges.",
    "shape": "Additive noise test: the regression of {effect} on {cause} fits clearly better "
    "than the reverse, and has less residual dependence.",
    "sites": "Invariance test: at sites where {cause} varies more, so does {effect}, while its "
    "residual variance stays the same. The reverse does not hold.",
    "intervention": "One site lacks this strong edge, which a latent confounder would not "
    "explain, and the reverse fits worse by {bits}.",
    "score": "The reverse fits worse by {bits}. No orientation test was run.",
}
_UNDECIDED_EXPLANATION = "The variables are dependent, but the data do not identify the direction."
_NO_GAIN_NOTE = (
    "This edge has no positive score gain. It is kept because prior knowledge requires it, or "
    "because it improves the agreement between sites."
)


def build_pair_view(pair: ConfoundedPair) -> ViewModel:
    """Return the view model of a confounded pair, which is drawn like an edge."""
    name, evidence = " ↔ ".join(pair.variables), format_bits(pair.evidence_bits)
    return {
        "kind": "confounded",
        "name": name,
        "description": f"{name}, {evidence}, latent confounder",
        "sign": "",
        "reasons": [],
        "explanation": "An unmeasured common cause explains this pair better than an edge does. "
        "A direct effect may also exist, but the dependence is no evidence of one.",
        "facts": [("Evidence", evidence)],
        "note": "If the sites record a possible common cause, add it to the study.",
    }


def build_edge_view(
    result: Result, edge: Edge, sites_by_state: SitesByState, curve: ResponseCurve | None
) -> ViewModel:
    """Return the view model of `edge`, given the names of the sites at which it has each state."""
    cause, effect = edge.variables
    name, evidence = f"{cause} {'→' if edge.decided else '—'} {effect}", format_bits(edge.gain_bits)
    sign = SIGN_LABELS[edge.sign] if edge.sign else ""
    facts = [
        ("Sign", sign.capitalize()),
        ("Strength (95% CI)" if edge.decided else "Association (95% CI)", format_strength(edge)),
        ("Evidence", evidence),
    ]
    if edge.stability is not None:
        direction = f"{edge.direction_stability or 0:.0%} in this direction"
        facts.append(("Stability", f"{edge.stability:.0%} of resamples, {direction}"))
    present_count = len(sites_by_state[EdgeState.PRESENT])
    facts.append(("Holds at", f"{present_count} of {format_count(len(result.sites), 'site')}"))
    facts += [(title, format_list(sites_by_state[state])) for state, title in STATE_TITLES.items()]
    values = {"cause": cause, "effect": effect, "bits": format_bits(edge.direction_bits)}
    curve_view = _build_curve_view(result, curve, sites_by_state) if curve else None
    if curve_view is None:
        curve_note = (
            "This edge has no curve. The sites' policies must allow it, and they need enough rows "
            f"to fit {effect} on all its neighbours."
        )
    elif edge.decided:
        curve_note = f"{effect} as a function of {cause}, with its other causes held fixed."
    else:
        curve_note = f"{effect} against {cause}. The choice of axes implies no causal direction."
    return {
        "kind": "directed" if edge.decided else "undecided",
        "name": name,
        "description": ", ".join(
            filter(None, [name, sign, evidence, format_reasons(edge.decided_by).lower()])
        ),
        "sign": SIGN_SYMBOLS[edge.sign] if edge.sign else "",
        "reasons": [
            {
                "symbol": REASON_SYMBOLS[reason],
                "style": "reason",
                "text": _REASON_TEMPLATES[reason].format_map(values),
            }
            for reason in edge.decided_by
        ],
        "explanation": None if edge.decided else _UNDECIDED_EXPLANATION,
        "facts": [(term, value) for term, value in facts if value],
        "note": _NO_GAIN_NOTE if edge.gain_bits <= 0 else "",
        "curve_note": curve_note,
        "curve": curve_view,
    }


def _build_curve_view(
    result: Result, curve: ResponseCurve, sites_by_state: SitesByState
) -> ViewModel | None:
    """Return the view model that curves.js draws, or None if the curve has no points."""
    released = [name for name in result.sites if set(curve.sites.get(name, ())) - {None}]
    if not (released or curve.pooled):
        return None
    title, categories = format_curve_title(curve), curve.labels
    # An integer level is ambiguous without the name of its variable.
    if categories and all(map(str.isdecimal, categories)):
        categories = [f"{curve.cause} = {label}" for label in categories]
    omitted = [name for name in result.sites if name not in released]
    suffixes = dict.fromkeys(sites_by_state[EdgeState.REMOVED], " (lost)")
    suffixes |= dict.fromkeys(sites_by_state[EdgeState.ABSENT], " (absent)")
    return {
        "cause": curve.cause,
        "effect": curve.effect,
        "title": f"{title}, by {curve.cause}" if categories else title,
        "is_probability": curve.level is not None and curve.measure != "hazard_ratio",
        "pooled": {"values": curve.pooled, "low": curve.low, "high": curve.high}
        if curve.pooled
        else None,
        "grid": curve.grid,
        "categories": categories,
        "point_labels": curve.labels or [format_number(x, 4) for x in curve.grid],
        "series": [
            {
                "site": name,
                "site_index": index,
                "label": name + suffixes.get(name, ""),
                "values": curve.sites[name],
            }
            for index, name in enumerate(result.sites)
            if name in released
        ],
        "unit_notes": [_describe_units(result, released, v) for v in (curve.cause, curve.effect)],
        "omitted_note": f"No curve from {format_sites(omitted)}." if omitted and released else "",
    }


def _describe_units(result: Result, sites: Sequence[str], variable: str) -> str:
    """Return a note on the `sites` whose `variable` 0.2.0 rescaled to the shared unit, or ""."""
    conversions = [
        f"divided by {format_number(shift.size, 4)} at {name}"
        if shift.size > 1
        else f"multiplied by {format_number(1 / shift.size, 3)} at {name}"
        for name in sites
        for shift in result.sites[name].shift_details
        if shift.kind == "units" and shift.variable == variable and shift.size
    ]
    text = f"{variable} is drawn {format_list(conversions)}, where it seems to be in other units."
    return text if conversions else ""
