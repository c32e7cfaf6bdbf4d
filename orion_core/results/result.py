"""The base class of results, which the library, the CLI and the REST API all return."""

from datetime import date
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from orion_core.base.errors import InputError
from orion_core.base.files import FilePath, write_file
from orion_core.base.settings import BaseSettings
from orion_core.base.study import StudyDefinition
from orion_core.results.attrition import AttritionStep
from orion_core.results.base import Note, ResultKind, ResultModel
lazy from orion_core.results.loading import load_result
lazy from orion_core.views.dispatch import render_result, summarize_result


class DataVersion(ResultModel):
    """The version of a site's table that a job used."""

    id: str
    first_served: date
    is_complete: bool = Field(
        description="False if the site held back rows to hide a small change."
    )


class BaseResult(ResultModel):
    format: Literal[1] = 1
    kind: ResultKind
    version: str = Field(description="The release of ORION that produced the result.")
    rounds: int = Field(description="The number of round trips to the sites.")
    seconds: float
    attrition: list[AttritionStep] = Field(
        default=[], description="The patients left after each step that selects the cohort."
    )
    data_versions: dict[str, DataVersion] = Field(
        default={},
        exclude_if=lambda versions: not versions,
        description="By site, in a federation.",
    )
    findings: list[Note] = []
    retired_fields: dict[str, float] = Field(
        default={},
        exclude_if=lambda values: not values,
        description="Stored values of fields that this release has removed, by dotted path.",
    )

    @property
    def study(self) -> StudyDefinition | None:
        """The study under which the job ran."""
        settings: BaseSettings | None = getattr(self, "settings", None)
        return settings.study if settings else None

    def summary(self, *, full: bool = False) -> str:
        """Return the result as plain text. Long lists are abbreviated unless `full` is set."""
        return summarize_result(self, full)

    def __str__(self) -> str:
        return self.summary()

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(self.summary())

    def to_json(self) -> str:
        return f"{self.model_dump_json(indent=2)}\n"

    def export(self, path: FilePath, *, format: str | None = None, site: str | None = None) -> None:
        """Write a report, figure, table or graph file. `format` defaults to the path's suffix."""
        write_file(path, render_result(self, format or Path(path).suffix[1:], site=site))

    def save(self, path: FilePath) -> None:
        """Write the result as JSON, which `load` reads."""
        write_file(path, self.to_json().encode())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a saved result. Raises InputError if it is invalid or of another kind."""
        if isinstance(result := load_result(path), cls):
            return result
        raise InputError(
            f"{path} holds a result of kind '{result.kind}', which {cls.__name__} cannot load. "
            f"Use {type(result).__name__}.load or load_result."
        )
