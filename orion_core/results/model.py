"""The fitted mechanism of an outcome, for prediction at sites that were not part of the fit."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator
lazy import polars as pl

from orion_core.base.constants import DEFAULT_LEVEL
from orion_core.base.files import FilePath, write_file
from orion_core.results.base import ResultModel
from orion_core.results.model_basis import FamilyBasis
lazy from orion_core.results.loading import load_outcome_model
lazy from orion_core.site.prediction import predict_outcome

NO_MODEL = "no_model"  # the kind of the finding that explains a missing model


class NoiseDistribution(ResultModel):
    """A generalised normal distribution, in the outcome's standard units."""

    deviation: PositiveFloat
    power: PositiveFloat = Field(description="The shape: 1 is Laplace, 2 Gaussian, ∞ uniform.")
    widening: list[float] = Field(
        description="Coefficients of a multiplier of the variance (format 1: of `deviation`)."
    )


class OutcomeModel(ResultModel):
    """A regression on a fixed basis. It holds pooled sufficient statistics and no rows.

    A discrete outcome has logistic regressions, or in format 1 linear ones.
    """

    format: Literal[1, 2] = 1
    outcome: str
    sites: list[str] = Field(description="The sites that contributed sufficient statistics.")
    design: FamilyBasis
    coefficients: list[list[float]] = Field(
        description="One vector for a continuous or binary outcome, and otherwise one per level. "
        "Format 1 omits the first level."
    )
    products: list[list[float]] = Field(description="The Gram matrix of the design's terms.")
    ridge: list[PositiveFloat] = Field(description="The noise variance over each prior variance.")
    bending: float = Field(ge=0, description="The variance of the change in slope per unit.")
    noise: NoiseDistribution
    cautions: list[str] = Field(description="Reasons why the intervals may undercover.")

    @model_validator(mode="after")
    def _validate_shapes(self) -> Self:
        child = self.design.child
        vectors = [*self.coefficients, *self.products, self.ridge, self.noise.widening]
        lengths = {len(self.products), *map(len, vectors)}
        response_count = 1 if child.is_numeric else child.term_count
        response_count += self.format > 1 and len(child.labels) > 2
        if lengths != {self.design.term_count} or len(self.coefficients) != response_count:
            raise ValueError("the shapes of the coefficients do not match `design`")
        return self

    @property
    def causes(self) -> list[str]:
        return list(self.design.parents)

    def predict(
        self,
        table: Any,
        *,
        level: float = DEFAULT_LEVEL,
        keep: Sequence[str] = (),
        declarations: Any = None,
    ) -> pl.DataFrame:
        """Predict the outcome for each row of `table`, a pandas or Polars frame or a path.

        A continuous outcome gets `prediction` and the prediction interval `low` to `high`, with
        coverage `level`. A discrete outcome gets its most probable level and the probability of
        each level. The columns in `keep`, such as an identifier, are copied to the output.
        """
        return predict_outcome(self, table, level, keep, declarations)

    def save(self, path: FilePath) -> None:
        write_file(path, f"{self.model_dump_json()}\n".encode())

    @classmethod
    def load(cls, path: FilePath) -> OutcomeModel:
        """Read a saved model, or the model of a saved causes result."""
        return load_outcome_model(path)
