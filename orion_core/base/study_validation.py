"""The checks of a study that need no data. They run at submission, and again at each site."""

from collections.abc import Callable, Collection, Mapping
from graphlib import CycleError, TopologicalSorter

from orion_core.base.declarations import ColumnType
from orion_core.base.errors import InputError
from orion_core.base.expressions import Node, parse_expression
from orion_core.base.names import fold_name, format_names, suggest_name
from orion_core.base.study import SiteHarmonisation, StudyDefinition
from orion_core.base.units import compute_conversion

# Each node costs one operation on a column, so this bounds the work per row.
MAX_STUDY_NODES = 20_000
# The ordinal levels that meet each comparison, given the ranks of its constants.
_LEVEL_RANGES: dict[str, Callable[..., slice]] = {
    "lt": lambda rank: slice(rank),
    "lte": lambda rank: slice(rank + 1),
    "gt": lambda rank: slice(rank + 1, None),
    "gte": lambda rank: slice(rank, None),
    "between": lambda low, high: slice(low, high + 1),
}


def validate_study(study: StudyDefinition) -> None:
    """Raise InputError for an invalid expression or unit, or for derivations in a cycle."""
    sections = [study, *study.sites.values()]
    lines = {*study.include, *(v.derive for v in study.variables.values() if v.derive)}
    node_count = 0
    for line in sorted(lines.union(*(section.derive.values() for section in sections))):
        try:
            nodes = list(parse_expression(line).walk_nodes())
            for node in nodes:
                _validate_labels(node, study)
        except ValueError as error:
            raise InputError(f"The study's line {line!r} is invalid: {error}.") from None
        if (node_count := node_count + len(nodes)) > MAX_STUDY_NODES:
            raise InputError(
                f"The study's expressions exceed the limit of {MAX_STUDY_NODES:,} operators and "
                "operands. Shorten them."
            )
    for section in sections:
        if section is study or section.derive:
            sort_derivations(study, study.derive | section.derive)
        for name in section.units:
            resolve_conversion(study, section, name)


def validate_site_names(
    study: StudyDefinition, sites: Collection[str], known_sites: Collection[str] = ()
) -> None:
    """Raise InputError for an entry that may be a misspelling of one of the job's `sites`."""
    if unlisted := set(sites) - study.sites.keys():
        for name in sorted(study.sites.keys() - {*sites, *known_sites}):
            raise InputError(
                f"The study refers to an unknown site, {name!r}. {suggest_name(name, unlisted)} If "
                f"{name!r} is only absent from this job, list every site under `sites`."
            )


def sort_derivations(study: StudyDefinition, overrides: Mapping[str, str]) -> dict[str, str]:
    """Map each derived name to its expression, with inputs first. Raise InputError for a cycle.

    An expression that names its own variable reads the site's column of that name.
    """
    lines = [(name, v.derive) for name, v in study.variables.items() if v.derive]
    by_key = {fold_name(name): (name, line) for name, line in [*lines, *overrides.items()]}
    inputs = {
        key: sorted((by_key.keys() - {key}) & set(map(fold_name, parse_expression(line).columns)))
        for key, (_, line) in sorted(by_key.items())
    }
    try:
        return dict(by_key[key] for key in TopologicalSorter(inputs).static_order())
    except CycleError as error:
        names = format_names(by_key[key][0] for key in error.args[1][1:])
        raise InputError(f"The study derives {names} from each other. Remove one.") from None


def resolve_expression(study: StudyDefinition, line: str) -> Node:
    """Parse `line`, and rewrite a comparison such as `grade >= 'moderate'` as a list of levels."""

    def rewrite_node(node: Node) -> Node:
        node = node._replace(operands=tuple(map(rewrite_node, node.operands)))
        if node.operator not in _LEVEL_RANGES or node.operands[0].operator != "column":
            return node
        column, *bounds = node.operands
        variable = study.get_variable(str(column.value))
        is_ordinal = variable and variable.type is ColumnType.ORDINAL
        keys = list(map(fold_name, variable.levels)) if variable and is_ordinal else []
        labels = [b.value for b in bounds if b.operator == "literal" and isinstance(b.value, str)]
        if len(labels) < len(bounds) or not set(map(fold_name, labels)) <= set(keys):
            return node
        selected = _LEVEL_RANGES[node.operator](*(keys.index(fold_name(x)) for x in labels))
        levels = variable.levels[selected] if variable else ()
        if not levels:
            return Node("neq", (column, column))
        return Node("in", (column, *(Node("literal", value=level) for level in levels)))

    return rewrite_node(parse_expression(line))


def resolve_conversion(
    study: StudyDefinition, section: SiteHarmonisation, name: str
) -> tuple[float, float]:
    """Return the (factor, offset) of `section.units[name]`. Raise InputError if there is none."""
    conversion = section.units[name]
    if conversion.unit is None:
        return conversion.factor, conversion.offset
    variable = study.get_variable(name) or study.get_variable(section.get_study_name(name))
    try:
        if not (variable and variable.unit):
            raise ValueError("the variable has no `unit` under `variables`")
        return compute_conversion(conversion.unit, variable.unit)
    except ValueError as error:
        raise InputError(
            f"The study cannot convert {name!r} from {conversion.unit!r}: {error}. Correct the "
            "units, or give the conversion as {factor: ...}."
        ) from None


def _validate_labels(node: Node, study: StudyDefinition) -> None:
    """Reject a comparison of a variable with text that is not one of its levels."""
    if node.operator not in ("eq", "neq", "in"):
        return
    columns = [str(operand.value) for operand in node.operands if operand.operator == "column"]
    variable = study.get_variable(columns[0]) if len(columns) == 1 else None
    if variable is None or variable.derive or not any(map(str.isalpha, "".join(variable.levels))):
        return
    for operand in node.operands:
        is_text = operand.operator == "literal" and isinstance(operand.value, str)
        if is_text and fold_name(str(operand.value)) not in map(fold_name, variable.levels):
            raise ValueError(
                f"{operand.value!r} is not a level of {columns[0]!r}, which has "
                f"{format_names(variable.levels)}"
            )
