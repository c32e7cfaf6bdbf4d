"""The wording of an edge's sign, strength and curve, which all views share."""

from orion_core.base.text import round_significant
from orion_core.results.graph import Edge, ResponseCurve, Sign

SIGN_SYMBOLS = {
    Sign.POSITIVE: "+",
    Sign.NEGATIVE: "−",
    Sign.NON_MONOTONE: "±",
    Sign.CATEGORICAL: "#",
}
SIGN_LABELS = {
    Sign.POSITIVE: "positive",
    Sign.NEGATIVE: "negative",
    Sign.NON_MONOTONE: "non-monotone",
    Sign.CATEGORICAL: "categorical",
}
_MEASURE_LABELS = {"difference": "difference", "odds_ratio": "OR", "hazard_ratio": "HR"}
_SELF_EVIDENT_LEVELS = (None, "1", "yes")


def format_number(value: float, digit_count: int = 3) -> str:
    return f"{round_significant(value, digit_count):,.12g}"


def format_strength(edge: Edge) -> str:
    """Return ASCII text such as "OR 1.52 (1.41 to 1.64) per 10", or "" without a strength."""
    if (strength := edge.strength) is None:
        return ""
    values = strength.estimate, strength.low, strength.high
    digit_count = next((n for n in (3, 4) if len({format_number(v, n) for v in values}) == 3), 5)
    estimate, low, high = (format_number(value, digit_count) for value in values)
    text = f"{_MEASURE_LABELS[strength.measure]} {estimate} ({low} to {high})"
    if strength.level not in _SELF_EVIDENT_LEVELS:
        text += f" of {strength.level}"
    if strength.label is not None:
        text += f" for {strength.label} vs {strength.reference}"
    else:
        text += f" per {format_number(strength.per)}"
    return f"{text} on average" if edge.sign is Sign.NON_MONOTONE else text


def format_curve_title(curve: ResponseCurve) -> str:
    """Return what the values of `curve` are."""
    if curve.measure == "hazard_ratio":
        return f"Hazard ratio of {curve.effect}"
    if curve.level is None:
        return curve.effect
    return f"Probability that {curve.effect} is {curve.level}"
