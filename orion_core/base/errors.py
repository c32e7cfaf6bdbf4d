"""Exceptions with user-facing messages."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class QuestionKind(StrEnum):
    # The sites disagree.
    DUPLICATE_SITE = "duplicate_site"
    SIMILAR_NAMES = "similar_names"
    DIFFERENT_LEVELS = "different_levels"
    DIFFERENT_UNITS = "different_units"
    MIXED_KINDS = "mixed_kinds"
    # A role of an effect is ambiguous.
    ARMS = "arms"
    EVENT = "event"
    LEVEL = "level"
    THIRD_VALUE = "third_value"
    MISSING_CODE = "missing_code"
    MISSING_TIME = "missing_time"
    INDEX_ROW = "index_row"
    ORDER_IN_TIME = "order_in_time"
    CLUSTER = "cluster"


@dataclass(frozen=True)
class Question:
    """One decision that a job needs, in a form that an interface can present alone.

    Setting `options` to some of `choices` answers it. So does merging `study`, which is the
    likeliest answer, into the job's study.
    """

    kind: QuestionKind
    text: str
    columns: tuple[str, ...] = ()
    sites: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    study: dict[str, Any] = field(default_factory=dict)


def append_options(message: str, options: Sequence[str]) -> str:
    """Return `message`, followed by the command-line spelling of each setting in `options`."""
    flags = " and ".join(f"--{option.replace('_', '-')}" for option in options)
    return f"{message} Use {flags}." if options else message


class OrionError(Exception):
    """An error whose `message` states the cause and how to resolve it.

    `options` are the names of the job settings that would resolve it, such as "event". Each
    interface shows them in its own terms, and `str` appends them as command-line options.
    `questions` holds what the message asks, if the job needs a decision.
    """

    def __init__(
        self, message: str = "", options: Sequence[str] = (), questions: Sequence[Question] = ()
    ) -> None:
        super().__init__(message)
        self.message, self.options, self.questions = message, tuple(options), tuple(questions)

    def __str__(self) -> str:
        return append_options(self.message, self.options)


class InputError(OrionError, ValueError):
    """A table, name or setting is invalid."""
