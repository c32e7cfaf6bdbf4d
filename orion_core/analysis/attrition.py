"""The attrition table of a job, and the warning about a cohort that depends on the outcome."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from orion_core.base.expressions import Node, parse_expression
from orion_core.base.names import fold_name
from orion_core.base.study import StudyDefinition
from orion_core.messages.attrition import AttritionCounts, AttritionRequest
from orion_core.results.attrition import AttritionStep
from orion_core.results.base import Note

_ANALYSED = "In the cohort"


def build_attrition_request(study: StudyDefinition, sites: Sequence[str]) -> AttritionRequest:
    return AttritionRequest(len(study.include) + bool(study.index_row) + 2, tuple(sites))


def build_attrition(
    study: StudyDefinition | None,
    counts: AttritionCounts | None,
    row_counts: Mapping[str, int | None],
    total: int | None,
) -> list[AttritionStep]:
    """Return the table. `row_counts` and their `total` are those of the sites' descriptions.

    Without a study there is no selection, so the table has one step.
    """
    last = AttritionStep(kind="analysed", step=_ANALYSED, patients=total, sites=dict(row_counts))
    if study is None or counts is None:
        return [last]
    labels = [("source", "In the source"), *(("include", line) for line in study.include)]
    if index_row := study.index_row:
        end = "first" if index_row.first else "last"
        labels.append(("index_row", f"The {end} row by {index_row.column}"))
    steps = [
        AttritionStep.model_validate(
            {
                "kind": kind,
                "step": label,
                "patients": counts.remaining[index],
                "unknown": counts.unknown[index],
                "sites": {site: own[index] for site, own in counts.remaining_by_site.items()},
            }
        )
        for index, (kind, label) in enumerate([*labels, ("analysed", _ANALYSED)])
    ]
    # The last step removes only empty and duplicate rows, so it usually repeats the one before.
    is_repeated = (steps[-2].patients, steps[-2].sites) == (steps[-1].patients, steps[-1].sites)
    return steps[:-1] if is_repeated else steps


def find_outcome_selection(
    study: StudyDefinition | None, outcome: str, time: str | None = None
) -> list[Note]:
    """Return a note for each step of `study` that selects by `outcome` or its follow-up `time`."""
    if study is None:
        return []
    sections = (study, *study.sites.values())
    declared = (
        t for s in sections for e, t in s.follow_up.items() if fold_name(e) == fold_name(outcome)
    )
    events = _find_inputs(study, [outcome], _list_end_columns)
    times = _find_inputs(study, [*filter(None, [time]), *declared], _list_end_columns)
    # Start-stop rows are in the order of their times, so an index row may use those.
    steps = [
        (f"criterion {line!r}", parse_expression(line).columns, events | times)
        for line in study.include
    ]
    if index_row := study.index_row:
        steps.append((f"index row by {index_row.column!r}", [index_row.column], events))
    return [
        Note(
            kind="selected_by_outcome",
            site=None,
            columns=[outcome],
            message=f"The study's {step} selects patients by the outcome {outcome!r}, by its "
            "follow-up time, or by a column that defines them. This can bias every estimate.",
            remedy="Unless the design requires it, select only by what was known before treatment.",
        )
        for step, columns, outcomes in steps
        if not outcomes.isdisjoint(_find_inputs(study, columns, lambda node: node.columns))
    ]


def _find_inputs(
    study: StudyDefinition, names: Iterable[str], list_columns: Callable[[Node], Iterable[str]]
) -> set[str]:
    """Return the folded `names`, and the columns from which any site derives them."""
    lines = [(name, v.derive) for name, v in study.variables.items() if v.derive]
    lines += [pair for site in (study, *study.sites.values()) for pair in site.derive.items()]
    found = pending = set(map(fold_name, names))
    while pending:
        trees = (parse_expression(line) for name, line in lines if fold_name(name) in pending)
        pending = {fold_name(column) for tree in trees for column in list_columns(tree)} - found
        found = found | pending
    return found


def _list_end_columns(node: Node) -> Iterator[str]:
    """Yield the columns of `node`, except the start of an interval or a change: that is a baseline.

    A start is subtracted, as in `died - admitted`, or shifted, as in `died <= admitted + 30`.
    """
    operands = node.operands
    if node.operator == "column":
        yield str(node.value)
    elif node.operator == "sub" and operands[0].columns:
        operands = operands[:1]
    elif node.operator == "datediff":
        operands = operands[1:]
    elif node.operator in ("lt", "lte", "gt", "gte") and all(side.columns for side in operands):
        operands = tuple(side for side in operands if side.operator != "add")
    for operand in operands:
        yield from _list_end_columns(operand)
