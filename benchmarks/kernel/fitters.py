"""Three implementations of MARS with two-way interactions, each with its default settings."""

import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
lazy from pyearth import Earth

from orion_core.base.arrays import Floats
from orion_core.messages.score import pack_parents
from orion_core.site.mars.fit import PRODUCTS, evaluate_terms, fit_families
from orion_core.site.preparation.encoding import FeatureEncoder
from orion_core.site.tables.reader import read_table


@dataclass(frozen=True)
class RegressionProblem:
    """The response is column 0 of `rows`. Rows after the first `training_count` are held out."""

    rows: Floats
    training_count: int

    @property
    def training_rows(self) -> Floats:
        return self.rows[: self.training_count]

    @property
    def held_out_rows(self) -> Floats:
        return self.rows[self.training_count :]

    def compute_error(self, predicted: Floats) -> float:
        return float(np.mean(np.square(self.held_out_rows[:, 0] - predicted)))


@dataclass(frozen=True)
class BaselineFits:
    """A baseline's version, and its fit time and held-out predictions for each problem."""

    version: str
    seconds: list[float]
    predictions: list[Floats]


def predict_with_orion(problem: RegressionProblem) -> Floats:
    training = problem.training_rows.T
    columns = read_table("site", pl.DataFrame(problem.training_rows)).columns
    encoder = FeatureEncoder(columns, training, refined=False)
    basis = encoder.build_basis(encoder.encode_features(training))
    inputs = pack_parents([tuple(range(1, len(training)))])
    fits = fit_families(basis, encoder.response_factors[0], inputs, PRODUCTS, keep_terms=True)
    values = evaluate_terms(basis.factors, fits.terms[0], encoder.encode_features(problem.rows.T))
    fitted, predicted = np.split(values, [problem.training_count])
    return training[0].mean() + training[0].std() * (predicted - fitted.mean())


def fit_py_earth(problems: Sequence[RegressionProblem]) -> BaselineFits:
    fits = BaselineFits(version("py-earth2"), [], [])
    for problem in problems:
        training, held_out = problem.training_rows, problem.held_out_rows
        model = Earth(max_degree=2)  # Resolves the lazy import before the timer starts.
        start = time.perf_counter()
        model.fit(training[:, 1:], training[:, 0])
        fits.seconds.append(time.perf_counter() - start)
        fits.predictions.append(model.predict(held_out[:, 1:]) if len(held_out) else np.empty(0))
    return fits


def has_r_earth() -> bool:
    if not shutil.which("Rscript"):
        return False
    return subprocess.run(["Rscript", "-e", "library(earth)"], capture_output=True).returncode == 0


def fit_r_earth(problems: Sequence[RegressionProblem]) -> BaselineFits:
    with TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.csv") for index in range(len(problems))]
        for path, problem in zip(paths, problems, strict=True):
            is_held_out = np.arange(len(problem.rows)) >= problem.training_count
            pl.DataFrame(np.column_stack([is_held_out, problem.rows])).write_csv(path)
        command = ["Rscript", Path(__file__).with_name("earth.R"), directory]
        earth_version = subprocess.check_output(command, text=True)
        outputs = [np.loadtxt(path.with_suffix(".out"), ndmin=1) for path in paths]
    seconds = [float(output[0]) for output in outputs]
    return BaselineFits(earth_version, seconds, [output[1:] for output in outputs])
