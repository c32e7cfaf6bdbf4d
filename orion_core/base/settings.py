"""The settings of each kind of job, shared by the library, the CLI and the REST API."""

from collections.abc import Mapping
from os import PathLike
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from orion_core.base.constants import (
    DEFAULT_SIGNIFICANCE,
    MAX_LEVELS,
    MAX_NAME_LENGTH,
    MAX_RESAMPLES,
    Method,
    TargetPopulation,
)
from orion_core.base.documents import validate_model
from orion_core.base.files import FilePath
from orion_core.base.knowledge import Knowledge
from orion_core.base.study import StudyDefinition
from orion_core.base.study_validation import validate_study

KnowledgeSource = Knowledge | Mapping[str, Any] | FilePath | None
StudySource = StudyDefinition | Mapping[str, Any] | FilePath | None


class BaseSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    variables: tuple[str, ...] | None = Field(
        default=None, description="The columns to analyse. By default, all usable ones."
    )
    exclude: tuple[str, ...] = Field(default=(), description="The columns to exclude.")
    study: StudyDefinition | None = Field(
        default=None, description="The variables and the cohort, as in a study file."
    )
    knowledge: Knowledge = Field(
        default=Knowledge(), validate_default=True, description="Added to the study's knowledge."
    )

    @field_validator("knowledge")
    @classmethod
    def _add_study_knowledge(cls, knowledge: Knowledge, info: ValidationInfo) -> Knowledge:
        study = info.data.get("study")
        return knowledge.merge(study.knowledge) if study else knowledge

    @classmethod
    def from_arguments(
        cls, knowledge: KnowledgeSource = None, study: StudySource = None, **arguments: Any
    ) -> Self:
        """Validate a user's arguments, loading those that are paths. Raises InputError."""
        if isinstance(knowledge, str | PathLike):
            knowledge = Knowledge.load(knowledge)
        if isinstance(study, str | PathLike):
            study = StudyDefinition.load(study)
        elif study is not None:
            study = validate_model(StudyDefinition, study, "The study")
        arguments |= {"study": study, "knowledge": knowledge or {}}
        settings = validate_model(cls, arguments, "The job")
        settings.validate_submission()
        return settings

    def validate_submission(self) -> None:
        """Raise InputError for an invalid study or contradictory knowledge.

        This is not part of the model's validation, so that every stored job and result loads.
        """
        if self.study:
            validate_study(self.study)
        self.knowledge.validate_consistency()


class Settings(BaseSettings):
    method: Method = Method.REFINED
    stability: int = Field(default=0, ge=0, le=MAX_RESAMPLES, description="The resample count.")


class CodebookSettings(BaseSettings):
    """The selection of variables to describe. The knowledge has no effect."""


class CausesSettings(BaseSettings):
    outcome: str = Field(min_length=1, description="The column whose direct causes to find.")
    significance: float = Field(
        default=DEFAULT_SIGNIFICANCE, gt=0, lt=1, description="The level of the invariance test."
    )

    def to_graph_settings(self) -> Settings:
        """Return the settings of the graph search that identifies the outcome's descendants."""
        variables = None if self.variables is None else (*self.variables, self.outcome)
        return Settings(
            variables=variables, exclude=self.exclude, study=self.study, knowledge=self.knowledge
        )


def _coerce_label(value: object) -> object:
    return str(value).lower() if isinstance(value, int | float) else value


LevelLabel = Annotated[str, Field(max_length=MAX_NAME_LENGTH), BeforeValidator(_coerce_label)]
Horizon = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class EffectSettings(BaseSettings):
    treatment: str = Field(min_length=1)
    outcome: str = Field(min_length=1)
    treated: LevelLabel | None = Field(default=None, description="The treatment's index level.")
    control: LevelLabel | None = Field(default=None, description="The treatment's reference level.")
    event: LevelLabel | None = Field(default=None, description="The outcome's event level.")
    time: str | None = Field(default=None, description="The outcome's follow-up time.")
    adjust: tuple[str, ...] | None = Field(
        default=None, description="The adjustment set. By default, it is selected from the data."
    )
    by: str | None = Field(default=None, description="A baseline variable that defines subgroups.")
    linear: bool = Field(default=False, description="Adjust by linear terms, without splines.")
    estimand: TargetPopulation = Field(
        default=TargetPopulation.ALL, description="Among all patients, or among the treated."
    )
    horizon: Horizon | None = Field(default=None, description="The time at which to compare risks.")
    competing: tuple[LevelLabel, ...] = Field(
        default=(), max_length=MAX_LEVELS, description="Outcome levels that preclude the event."
    )
    entry: str | None = Field(default=None, description="The time at which follow-up starts.")
    person_time: str | None = Field(default=None, description="The exposure time of a count.")
    cluster: str | None = Field(default=None, description="Groups of correlated patients.")
    crude: bool = Field(default=False, description="Adjust for no covariate.")

    @property
    def named_columns(self) -> tuple[str, ...]:
        """The columns that the estimand and the adjustment set name."""
        design = self.time, self.entry, self.person_time, self.cluster, self.by
        names = (self.treatment, self.outcome, *design, *(self.adjust or ()))
        return tuple(name for name in names if name is not None)
