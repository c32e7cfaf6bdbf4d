"""Conversion between units of measurement, with Pint."""

import re
from functools import cache
from typing import Any

lazy import pint

# Pint evaluates arithmetic in a unit, so only products of names with small powers reach it.
_TERM = r"(?:[^\W\d]\w{0,30}|°[CFK]?|%|‰)(?:(?:\^|\*\*)-?\d)?"
_UNIT = re.compile(rf"(?:1 ?/ ?|/)?{_TERM}(?:(?: ?[*/] ?| ){_TERM}){{0,5}}")
# The slope is measured over a long interval, since an offset such as 273.15 costs digits.
_SPAN = 2.0**30


@cache
def _load_registry() -> Any:
    return pint.UnitRegistry()


@cache
def compute_conversion(source: str, target: str) -> tuple[float, float]:
    """Return (factor, offset), with which a value in `source` × factor + offset is in `target`.

    Raises ValueError, with the cause as a clause, if there is no such conversion.
    """
    if source == target:
        return 1.0, 0.0
    source_unit, target_unit = _parse_unit(source), _parse_unit(target)
    try:
        offset, middle, end = (
            float(_load_registry().convert(value, source_unit, target_unit))
            for value in (0.0, _SPAN / 2, _SPAN)
        )
    except pint.PintError, ArithmeticError, ValueError:
        raise ValueError(f"{source!r} and {target!r} measure different quantities") from None
    if not abs(2 * middle - offset - end) <= 1e-9 * abs(end):
        raise ValueError(f"the conversion from {source!r} to {target!r} is not linear")
    return (end - offset) / _SPAN, offset


def _parse_unit(text: str) -> Any:
    if _UNIT.fullmatch(text):
        try:
            return _load_registry().parse_units(f"1{text}" if text.startswith("/") else text)
        except pint.PintError, ValueError, TypeError, AssertionError:
            pass
    raise ValueError(f"the unit {text!r} is unknown")
