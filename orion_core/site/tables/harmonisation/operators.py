"""Evaluation of a parsed expression on columns, with SQL's three-valued logic.

A value is a series of numbers (Float64), labels (String), truth values (Boolean) or dates
(Datetime). A constant has length 1. A result that is not finite, such as x / 0, is null.
"""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import polars as pl

from orion_core.base.expressions import Node
from orion_core.base.labels import parse_yes_no
from orion_core.base.names import fold_name
from orion_core.site.tables.cell_text import normalize_label

DATETIME = pl.Datetime("us")
_MICROSECONDS = {"second": 10**6, "minute": 60 * 10**6, "hour": 3600 * 10**6}
_MICROSECONDS |= {"day": 24 * _MICROSECONDS["hour"], "week": 168 * _MICROSECONDS["hour"]}
_MAX_SHIFT_DAYS = 1000 * 366  # Keeps a shifted date within the range of Datetime.

type Operator = Callable[..., pl.Expr]
_COMPARISONS: dict[str, Operator] = {
    "eq": operator.eq,
    "neq": operator.ne,
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
    "between": lambda x, low, high: (x >= low) & (x <= high),
    "nullsafeeq": pl.Expr.eq_missing,
    "nullsafeneq": pl.Expr.ne_missing,
    "is": pl.Expr.eq_missing,
    "in": lambda x, *items: reduce(operator.or_, (x == item for item in items), pl.lit(False)),
    "nullif": lambda x, y: pl.when(x.ne_missing(y)).then(x),
    "coalesce": pl.coalesce,
    "least": pl.min_horizontal,
    "greatest": pl.max_horizontal,
}
_ORDERED = frozenset({"lt", "lte", "gt", "gte", "between", "least", "greatest"})
_LOGIC: dict[str, Operator] = {
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "boolean": lambda x: x,
}
_ARITHMETIC: dict[str, Operator] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "pow", "neg", "abs")},
    **{name: getattr(pl.Expr, name) for name in ("sqrt", "exp", "floor", "ceil")},
    "div": operator.truediv,
    "mod": lambda x, y: x.sign() * (x.abs() % y.abs()),
    "ln": pl.Expr.log,
    "log": lambda base, x: x.log10() / base.log10(),
    "round": lambda x, digits=0.0: (x * 10**digits).round(0, "half_away_from_zero") / 10**digits,
    "number": lambda x: x,
}
_DATE_PARTS: dict[str, Operator] = {
    "year": lambda x: x.dt.year().cast(pl.Float64),
    "month": lambda x: x.dt.month().cast(pl.Float64),
    "date": lambda x: x.dt.truncate("1d"),
    "timestamp": lambda x: x,
}


class TypeMismatchError(Exception):
    """An operand's type does not suit its operator."""


def format_label(text: str) -> str:
    """Return `text` as expressions see it. A code keeps its zeros, as in 038.90, for LIKE."""
    return fold_name(text) if text.strip()[:1].isdigit() else normalize_label(text)


def evaluate_expression(node: Node, columns: Mapping[str, pl.Series]) -> pl.Series:
    """Return the value of `node`, given `columns` by folded name. Raises TypeMismatchError.

    Whether it raises depends only on the columns' types, so empty columns suffice to check it.
    """
    name = node.operator
    if name == "column":
        return columns[fold_name(str(node.value))]
    if name == "literal":
        return pl.Series([format_label(node.value) if isinstance(node.value, str) else node.value])
    if name in ("add", "sub") and any(child.operator == "interval" for child in node.operands):
        return _add_interval(node, columns)

    values = [evaluate_expression(child, columns) for child in node.operands]

    def convert_operands(dtype: pl.DataType | type[pl.DataType]) -> list[pl.Series]:
        return [_convert_value(*pair, dtype) for pair in zip(node.operands, values, strict=True)]

    if name in ("add", "sub", "like", "left") and any(v.dtype == pl.Null for v in values):
        return pl.Series([None])
    has_date = any(value.dtype == DATETIME for value in values)
    if name in _COMPARISONS:
        dtype = _find_common_type(node.operands, values)
        if dtype == pl.String and name in _ORDERED:
            raise TypeMismatchError
        return _apply_operator(_COMPARISONS[name], convert_operands(dtype))
    if name in _LOGIC:
        return _apply_operator(_LOGIC[name], convert_operands(pl.Boolean))
    if name in _DATE_PARTS:
        return _apply_operator(_DATE_PARTS[name], convert_operands(DATETIME))
    if name == "datediff":
        return _apply_operator(
            lambda *dates: _count_periods(str(node.value), *dates), convert_operands(DATETIME)
        )
    if name == "sub" and has_date and values[1].dtype != pl.Float64:
        elapsed = _apply_operator(operator.sub, convert_operands(DATETIME)).dt.total_microseconds()
        return elapsed / _MICROSECONDS["day"]
    if name in ("add", "sub") and has_date:
        date, days = values if values[0].dtype == DATETIME or name == "sub" else values[::-1]
        if date.dtype != DATETIME or days.dtype != pl.Float64:
            raise TypeMismatchError
        return _shift_date(date, days if name == "add" else -days, "day")
    if name in _ARITHMETIC:
        result = _apply_operator(_ARITHMETIC[name], convert_operands(pl.Float64))
        return result.set(~result.is_finite().fill_null(True), None)
    if name == "if":
        return _select_branch(node.operands, values)
    if name == "like" and isinstance(pattern := node.operands[1].value, str):
        parts = [pl.escape_regex(part) for part in re.split("([%_])", fold_name(pattern))]
        regex = "".join({"%": ".*", "_": "."}.get(part, part) for part in parts)
        return _format_codes(values[0]).str.contains(f"^{regex}$")
    if name == "left":
        return _format_codes(values[0]).str.head(int(values[1][0]))
    raise TypeMismatchError


def evaluate_predicate(node: Node, columns: Mapping[str, pl.Series]) -> pl.Series:
    """Return the truth value of `node`. A number other than 0 and 1 is null."""
    return _convert_value(node, evaluate_expression(node, columns), pl.Boolean)


def _apply_operator(function: Operator, values: Sequence[pl.Series]) -> pl.Series:
    operands = (pl.lit(value).first() if len(value) == 1 else pl.lit(value) for value in values)
    return pl.select(function(*operands).alias("value")).to_series()


def _find_common_type(nodes: Sequence[Node], values: Sequence[pl.Series]) -> pl.DataType:
    """Return the operands' type. A text constant, such as '2020-01-31', adapts to the others."""
    pairs = zip(nodes, values, strict=True)
    dtypes = [
        value.dtype
        for node, value in pairs
        if node.operator != "literal" or value.dtype != pl.String
    ]
    candidates = (DATETIME, pl.Float64(), pl.Boolean(), pl.String())
    if all(value.dtype == pl.Null for value in values):
        return pl.Float64()
    return next((dtype for dtype in candidates if dtype in dtypes), pl.String())


def _convert_value(
    node: Node, value: pl.Series, dtype: pl.DataType | type[pl.DataType]
) -> pl.Series:
    if value.dtype in (dtype, pl.Null) or (value.dtype == pl.Boolean and dtype == pl.Float64):
        return value.cast(dtype)
    if value.dtype == pl.Float64 and dtype == pl.Boolean:
        return value.replace_strict({0.0: False, 1.0: True}, default=None, return_dtype=pl.Boolean)
    if node.operator == "literal" and isinstance(node.value, str):
        if dtype == DATETIME and re.fullmatch(
            r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?", node.value
        ):
            text = f"{node.value[:10]} {node.value[11:]}{'00:00:00'[len(node.value[11:]) :]}"
            converted = pl.Series([text]).str.to_datetime("%F %T", time_unit="us", strict=False)
        elif dtype != DATETIME and (answer := parse_yes_no(value[0])):
            converted = pl.Series([answer == "yes"]).cast(dtype)
        else:
            converted = value.cast(pl.Float64, strict=False)
        if converted.dtype == dtype and not converted.has_nulls():
            return converted
    raise TypeMismatchError


def _format_codes(codes: pl.Series) -> pl.Series:
    """Return text. A site's codes are numbers if none of them has a letter or a leading zero."""
    if codes.dtype not in (pl.String, pl.Float64):
        raise TypeMismatchError
    return codes.cast(pl.String).str.strip_suffix(".0") if codes.dtype.is_float() else codes


def _select_branch(nodes: Sequence[Node], values: Sequence[pl.Series]) -> pl.Series:
    """Evaluate CASE, whose operands are pairs of a condition and a result, and then the default."""
    results = [*range(1, len(nodes), 2), len(nodes) - 1]
    dtype = _find_common_type([nodes[i] for i in results], [values[i] for i in results])
    selected = _convert_value(nodes[-1], values[-1], dtype)
    for index in reversed(results[:-1]):
        condition = _convert_value(nodes[index - 1], values[index - 1], pl.Boolean)
        branch = [condition, _convert_value(nodes[index], values[index], dtype), selected]
        selected = _apply_operator(
            lambda when, then, other: pl.when(when).then(then).otherwise(other), branch
        )
    return selected


def _add_interval(node: Node, columns: Mapping[str, pl.Series]) -> pl.Series:
    is_reversed = node.operator == "add" and node.operands[0].operator == "interval"
    start, interval = node.operands[::-1] if is_reversed else node.operands
    date = _convert_value(start, evaluate_expression(start, columns), DATETIME)
    [count] = interval.operands
    amount = _convert_value(count, evaluate_expression(count, columns), pl.Float64)
    return _shift_date(date, amount if node.operator == "add" else -amount, str(interval.value))


def _shift_date(date: pl.Series, amount: pl.Series, unit: str) -> pl.Series:
    def shift_date(start: pl.Expr, count: pl.Expr) -> pl.Expr:
        if unit in _MICROSECONDS:
            step = count * _MICROSECONDS[unit]
            step = pl.when(step.abs() <= _MAX_SHIFT_DAYS * _MICROSECONDS["day"]).then(step)
            return start + pl.duration(microseconds=step.round().cast(pl.Int64))
        months = count * (12 if unit == "year" else 1)
        months = pl.when(months.abs() * 31 <= _MAX_SHIFT_DAYS, months % 1 == 0).then(months)
        return start.dt.offset_by(pl.format("{}mo", months.cast(pl.Int64)))

    return _apply_operator(shift_date, [date, amount])


def _count_periods(unit: str, start: pl.Expr, end: pl.Expr) -> pl.Expr:
    """Return the completed periods. For days and longer periods, the time of day is ignored."""
    if unit not in ("hour", "minute", "second"):
        start, end = start.dt.truncate("1d"), end.dt.truncate("1d")
    if unit in _MICROSECONDS:
        periods = (end - start).dt.total_microseconds() / _MICROSECONDS[unit]
    else:
        months = 12 * (end.dt.year() - start.dt.year()) + end.dt.month() - start.dt.month()
        periods = (months + (end.dt.day() - start.dt.day()) / 32) / (12 if unit == "year" else 1)
    return periods.sign() * periods.abs().floor()
