"""A disagreement between sites, and the study lines that would resolve it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

lazy import yaml

from orion_core.base.errors import InputError, Question, QuestionKind
from orion_core.base.text import format_count
from orion_core.results.base import Note

type StudyLines = dict[str, Any]

_MAX_EXPLAINED_CONFLICTS = 4


@dataclass(frozen=True)
class Conflict:
    """`site` records `columns` differently from the other sites. `lines` is part of a study.

    Unless `is_certain`, a real difference between the sites could explain it, and it stops no job.
    """

    kind: QuestionKind
    site: str
    columns: tuple[str, ...]
    message: str
    hint: str
    lines: StudyLines = field(default_factory=dict)
    is_certain: bool = True

    def to_note(self) -> Note:
        remedy = f"{self.hint} {format_study_lines(self.lines)}".rstrip()
        columns = list(self.columns)
        return Note(
            kind=self.kind.value, site=None, columns=columns, message=self.message, remedy=remedy
        )

    def to_question(self) -> Question:
        text = f"{self.message} {self.hint}"
        sites = (self.site,) if self.site else ()
        return Question(self.kind, text, self.columns, sites, study=self.lines)


def build_site_lines(site: str, key: str, entries: Mapping[str, Any]) -> StudyLines:
    return {"sites": {site: {key: dict(entries)}}}


def merge_study_lines(parts: Iterable[Mapping[str, Any]]) -> StudyLines:
    """Merge nested mappings into a new one. The earlier of two values for one key is kept."""
    merged: StudyLines = {}
    for part in parts:
        for key, value in part.items():
            if isinstance(value, Mapping) and isinstance(merged.get(key, {}), Mapping):
                merged[key] = merge_study_lines([merged.get(key, {}), value])
            else:
                merged.setdefault(key, value)
    return merged


def format_study_lines(lines: StudyLines) -> str:
    """Return a sentence with `lines` as YAML on one line, or "" if there are none."""
    if not lines:
        return ""
    text = yaml.safe_dump(
        lines, default_flow_style=True, allow_unicode=True, sort_keys=False, width=2**30
    ).strip()
    return f"Study lines: `{text[1:-1] if len(lines) == 1 else text}`."


def build_conflict_error(stopping: Sequence[Conflict], others: Sequence[Conflict]) -> InputError:
    """Explain the first few conflicts, with one set of study lines that resolves them all."""
    conflicts = [*stopping, *(c for c in others if c.is_certain and c not in stopping)]
    explained, omitted = conflicts[:_MAX_EXPLAINED_CONFLICTS], conflicts[_MAX_EXPLAINED_CONFLICTS:]
    sentences = [conflict.message for conflict in explained]
    if omitted:
        columns = ", ".join(map(_format_subject, omitted[:20]))
        sentences.append(
            f"The codebook lists {format_count(len(omitted), 'more such difference')}: {columns}."
        )
    sentences += dict.fromkeys(conflict.hint for conflict in stopping)
    sentences.append(format_study_lines(merge_study_lines(c.lines for c in conflicts)))
    questions = [conflict.to_question() for conflict in conflicts]
    return InputError(" ".join(filter(None, sentences)), questions=questions)


def _format_subject(conflict: Conflict) -> str:
    """A duplicate table has no column, and a conflict among small sites has no `site`."""
    subject = repr(conflict.columns[0]) if conflict.columns else "the table"
    return f"{subject} at {conflict.site!r}" if conflict.site else subject
