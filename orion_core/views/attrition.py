"""The attrition table as text, and as a paragraph of a methods section."""

from collections.abc import Iterator

from orion_core.base.text import format_table
from orion_core.results.attrition import AttritionStep
from orion_core.results.result import BaseResult

_WITHHELD = "withheld"
_MAX_SITE_COLUMNS = 5  # A short summary shows only the totals of more sites.


def format_attrition(steps: list[AttritionStep], full: bool) -> Iterator[str]:
    """Yield the table's lines, or none if no step selects patients."""
    if len(steps) < 2:
        return
    sites = list(steps[0].sites) if full or len(steps[0].sites) <= _MAX_SITE_COLUMNS else []
    has_unknown = any(step.unknown for step in steps)
    rows = [
        ["Attrition (patients left)", "all", *sites, *["lost to a missing value"] * has_unknown]
    ]
    for step in steps:
        counts = [step.patients, *map(step.sites.get, sites), *[step.unknown] * has_unknown]
        rows.append([f"  {' '.join(step.step.split())}", *map(_format_patients, counts)])
    yield from format_table(rows)


def describe_cohort(result: BaseResult) -> list[str]:
    """Return the paragraph on the study and the patients left after each step, if any."""
    study, steps = result.study, result.attrition
    if study is None:
        return []
    sentences = [f"Every site applied the study “{study.name}” (SHA-256 {study.digest[:12]})."]
    for step in steps:
        count = "a withheld number of" if step.patients is None else f"{step.patients:,}"
        match step.kind:
            case "source":
                sentence = f"The sources held {count} patients"
            case "include":
                sentence = f"The criterion “{' '.join(step.step.split())}” left {count} patients"
            case "index_row":
                sentence = f"{step.step} was used for each of {count} patients"
            case "analysed":
                sentence = f"The cohort, without empty or duplicate rows, had {count} patients"
        unknown = f", and excluded {step.unknown:,} for a missing value" if step.unknown else ""
        sentences.append(f"{sentence}{unknown}.")
    if any(step.patients is None for step in steps):
        sentences.append("Counts were withheld where subtraction would reveal a few patients.")
    return [" ".join(sentences)]


def _format_patients(count: int | None) -> str:
    return _WITHHELD if count is None else f"{count:,}"
