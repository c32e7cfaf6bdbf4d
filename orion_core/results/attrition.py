"""The attrition table: the patients left after each step that selects the cohort."""

from typing import Literal

from pydantic import Field

from orion_core.results.base import ResultModel


class AttritionStep(ResultModel):
    """Every count is exact, or null if it is withheld."""

    kind: Literal["source", "include", "index_row", "analysed"]
    step: str = Field(description="The criterion, or else a description of the step.")
    patients: int | None = Field(description="The patients left, over all sites.")
    unknown: int | None = Field(
        default=0, description="Those excluded because a value was missing."
    )
    sites: dict[str, int | None] = Field(description="The patients left at each site.")
