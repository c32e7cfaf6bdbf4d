"""Parsing of a study's SQL expressions into a tree of allowlisted operators.

No SQL engine runs them. A site evaluates the tree itself, one column operation for each node.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

lazy import sqlglot

from orion_core.base.names import clean_name

# The parser backtracks, so its time can grow exponentially with the nesting of parentheses.
MAX_NESTING = 8
MAX_TREE_DEPTH = 100
TIME_UNITS = ("year", "month", "week", "day", "hour", "minute", "second")

_BINARY = ("this", "expression")
# The allowlist: the operands of each node type, by sqlglot's names for both.
_OPERANDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("and", "or", "eq", "neq", "lt", "lte", "gt", "gte", "is", "like"), _BINARY),
    **dict.fromkeys(("nullsafeeq", "nullsafeneq", "nullif", "left"), _BINARY),
    **dict.fromkeys(("add", "sub", "mul", "div", "mod", "pow", "log"), _BINARY),
    **dict.fromkeys(("not", "neg", "abs", "sqrt", "exp", "ln", "floor", "ceil"), ("this",)),
    **dict.fromkeys(("year", "month", "date", "paren", "lower", "upper", "trim"), ("this",)),
    **dict.fromkeys(("in", "coalesce", "least", "greatest"), ("this", "expressions")),
    "between": ("this", "low", "high"),
    "round": ("this", "decimals"),
    "if": ("this", "true", "false"),
    "case": ("this", "ifs", "default"),
    "cast": ("this", "to"),
    "extract": _BINARY,
    "interval": ("this", "unit"),
    "datediff": ("this", "expression", "unit"),
    "column": ("this",),
    **dict.fromkeys(("literal", "boolean", "null"), ()),
}
# Labels are compared without case or surrounding spaces, so the last three change nothing.
_IDENTITIES = frozenset({"paren", "lower", "upper", "trim"})
_CASTS = {"DATE": "date", "INT": "round", "BIGINT": "round", "BOOLEAN": "boolean"}
_CASTS |= dict.fromkeys(("FLOAT", "DOUBLE", "DECIMAL"), "number")
_CASTS |= dict.fromkeys(("TIMESTAMP", "TIMESTAMPNTZ", "DATETIME"), "timestamp")
_FORBIDDEN_TOKENS = frozenset({"SELECT", "WITH", "SEMICOLON", "L_BRACKET", "L_BRACE", "COMMAND"})


class Node(NamedTuple):
    """`value` is a column's name, a literal's value or a unit of time."""

    operator: str
    operands: tuple[Node, ...] = ()
    value: str | float | bool | None = None

    def walk_nodes(self) -> Iterator[Node]:
        yield self
        for operand in self.operands:
            yield from operand.walk_nodes()

    @property
    def columns(self) -> list[str]:
        """The distinct column names, in order of appearance."""
        names = (str(node.value) for node in self.walk_nodes() if node.operator == "column")
        return list(dict.fromkeys(names))


NULL = Node("literal")


@lru_cache(maxsize=4096)
def parse_expression(text: str) -> Node:
    """Return the tree of `text`. Raise ValueError, with the cause as a clause, if it is invalid."""
    try:
        _validate_tokens(text)
        return _convert_node(sqlglot.parse_one(f"({text}\n)", dialect="duckdb"), depth=0)
    except sqlglot.errors.SqlglotError as error:
        details = getattr(error, "errors", None) or [{}]
        position = f" near {near!r}" if (near := details[0].get("highlight", "").strip(")")) else ""
        raise ValueError(f"it is not a SQL expression{position}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply. Split it into several variables") from None


def _validate_tokens(text: str) -> None:
    nesting = 0
    for token in sqlglot.tokenize(text, dialect="duckdb"):
        if token.token_type.name in _FORBIDDEN_TOKENS:
            raise ValueError(f"{token.text!r} is not allowed")
        nesting += {"L_PAREN": 1, "R_PAREN": -1}.get(token.token_type.name, 0)
        if not 0 <= nesting <= MAX_NESTING:
            raise ValueError(f"its parentheses are unbalanced, or nested over {MAX_NESTING} deep")


def _convert_node(node: Any, depth: int) -> Node:
    if depth > MAX_TREE_DEPTH:
        raise RecursionError
    _validate_node(node)

    def convert_child(child: Any) -> Node:
        return NULL if child is None else _convert_node(child, depth + 1)

    match node.key:
        case key if key in _IDENTITIES:
            return convert_child(node.this)
        case "column":
            return Node("column", value=clean_name(node.name))
        case "literal":
            return Node("literal", value=node.this if node.is_string else _parse_number(node.this))
        case "boolean" | "null":
            return Node("literal", value=node.args.get("this"))
        case "neg" if node.this.is_number and node.this.key == "literal":
            return Node("literal", value=-_parse_number(node.this.this))
        case "cast" if operator := _CASTS.get(node.to.this.name):
            return Node(operator, (convert_child(node.this),))
        case "extract" if node.name.lower() in ("year", "month"):
            return Node(node.name.lower(), (convert_child(node.expression),))
        case "cast" | "extract":
            raise ValueError(f"{node.sql(dialect='duckdb')!r} is not allowed")
        case "interval":
            return Node("interval", (convert_child(node.this),), _parse_time_unit(node))
        case "datediff":
            operands = convert_child(node.expression), convert_child(node.this)
            return Node("datediff", operands, _parse_time_unit(node))
        case "case":
            branches = []
            for branch in node.args["ifs"]:
                condition = convert_child(branch.this)
                if node.this is not None:
                    condition = Node("eq", (convert_child(node.this), condition))
                branches += [condition, convert_child(branch.args["true"])]
            return Node("if", (*branches, convert_child(node.args.get("default"))))
        case "if":
            return Node("if", tuple(convert_child(node.args.get(name)) for name in _OPERANDS["if"]))
    children = [node.args.get(name) for name in _OPERANDS[node.key]]
    flattened = [c for child in children for c in (child if isinstance(child, list) else [child])]
    converted = Node(
        node.key, tuple(convert_child(child) for child in flattened if child is not None)
    )
    _validate_operands(converted)
    return Node("not", (converted,)) if node.args.get("negate") else converted


def _validate_node(node: Any) -> None:
    """Reject a node whose type, or any of whose children, is not in the allowlist."""
    operands = _OPERANDS.get(node.key)
    children = (name for name, child in node.args.items() if hasattr(child, "key"))
    is_plain_column = node.key != "column" or node.this.key == "identifier"
    if operands is None or not is_plain_column or not set(children) <= set(operands):
        name = node.name if node.key == "anonymous" else node.sql(dialect="duckdb")
        raise ValueError(f"{name!r} is not among the allowed operators and functions")


def _validate_operands(node: Node) -> None:
    if node.operator == "log" and len(node.operands) == 1:
        raise ValueError("the base of LOG differs between databases. Use LN or LOG10")
    takes_literals = node.operator in ("in", "is", "like", "left", "round")
    if takes_literals and any(operand.operator != "literal" for operand in node.operands[1:]):
        raise ValueError(f"{node.operator.upper()} accepts only constants after its first operand")
    if node.operator in ("left", "round") and node.operands[1:]:
        count = node.operands[1].value
        if not (isinstance(count, float) and count.is_integer() and abs(count) <= 100):
            raise ValueError(f"{node.operator.upper()} needs a whole number of at most 100")


def _parse_number(text: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not a finite number")


def _parse_time_unit(node: Any) -> str:
    if (unit := str(node.text("unit")).lower().removesuffix("s")) not in TIME_UNITS:
        raise ValueError(f"the unit of time must be one of {', '.join(TIME_UNITS)}")
    return unit
