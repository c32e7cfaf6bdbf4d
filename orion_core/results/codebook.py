"""The codebook across sites: what each variable looks like at each site, and where they differ."""

from enum import StrEnum
from typing import Any, Literal

from pydantic import Field

from orion_core.base.settings import CodebookSettings
from orion_core.messages.describe import ColumnKind
from orion_core.results.base import Note, ResultKind, ResultModel
from orion_core.results.result import BaseResult


class LevelShare(ResultModel):
    label: str
    share: float = Field(description="Of the observed values.")


class Distribution(ResultModel):
    """Every figure is rough. Levels that are too rare to release are omitted."""

    type: ColumnKind
    unit: str | None
    levels: list[LevelShare]
    other_values: bool = Field(description="Whether more values are known to exist than `levels`.")
    centre: float | None = Field(description="The median.")
    spread: float | None = Field(description="A robust standard deviation.")
    low: float | None = Field(description="The 10th percentile.")
    high: float | None = Field(description="The 90th percentile.")
    missing_share: float | None


class CodebookVariable(ResultModel):
    name: str
    type: ColumnKind
    observed: int | None = Field(description="The exact count over all sites. Null if withheld.")
    pooled: Distribution | None = Field(description="Null unless it covers every site.")
    sites: dict[str, Distribution | None] = Field(
        description="Each site that has the column. Null if it releases no figures of its own."
    )


class ConflictScope(StrEnum):
    """The jobs that a conflict stops."""

    EVERY_JOB = "every_job"
    EFFECTS = "effects"  # Those that use its column.
    NONE = "none"


class SiteConflict(Note):
    """`site` differs from the others. It is null if the site is one of several small ones."""

    stops: ConflictScope
    study_lines: dict[str, Any] = Field(
        description="The study lines that would probably resolve it."
    )


class CodebookResult(BaseResult):
    kind: Literal[ResultKind.CODEBOOK] = ResultKind.CODEBOOK
    rows: dict[str, int | None] = Field(description="By site. Null below the site's `min_rows`.")
    total_rows: int | None
    variables: list[CodebookVariable]
    conflicts: list[SiteConflict]
    study_lines: dict[str, Any] = Field(
        description="The lines of all the conflicts that stop a job."
    )
    settings: CodebookSettings
