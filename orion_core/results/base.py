"""The building blocks that all kinds of result share."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field

from orion_core.base.errors import append_options


class ResultKind(StrEnum):
    DISCOVER = "discover"
    CAUSES = "causes"
    EFFECT = "effect"
    CODEBOOK = "codebook"


class ResultModel(BaseModel):
    """An immutable model without row-level data. It ignores fields that later releases add."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Note(ResultModel):
    """A finding about the data or the analysis, with a hint in `remedy`."""

    kind: str
    site: str | None
    columns: list[str]
    message: str
    remedy: str
    options: list[str] = Field(default=[], description="The job settings that `remedy` refers to.")

    @property
    def text(self) -> str:
        """The message, the hint and the command-line options, as text views show them."""
        return append_options(f"{self.message} {self.remedy}".rstrip(), self.options)
