"""Benchmark Causal GP on the two experiments of its paper, and time it against scikit-learn."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import typer
from scipy.stats import gennorm, norm

from benchmarks.causal_gp.simulation import NOISE_SAMPLERS, OUTCOME, TransferCase, simulate_sites
from benchmarks.markdown import format_table
from orion_core.api import find_causes
from orion_core.site.gp.fit import fit_gaussian_process
lazy from benchmarks.causal_gp.pairs import print_pair_results
lazy from benchmarks.causal_gp.speed import print_timings

app = typer.Typer(description=__doc__, add_completion=False)


@app.command("causes")
def measure_causes(runs: int = 10, first_seed: int = 0, rows: int = 1000, effects: int = 0) -> None:
    """Find 2 to 6 causes among 8 variables, and 10 among 50, then predict at an unseen site.

    There are three source sites. The runs cycle through four noise distributions.
    """
    table_rows = []
    for cause_count, variable_count in [*((count, 8) for count in range(2, 7)), (10, 50)]:
        if cause_count + effects >= variable_count:
            continue
        draw_case = partial(simulate_sites, cause_count, variable_count, effect_count=effects)
        seeds, noises = range(first_seed, first_seed + runs), list(NOISE_SAMPLERS)
        cases = (draw_case(row_count=rows, noise=noises[s % len(noises)], seed=s) for s in seeds)
        exact_rate, coverage, *log_densities = np.mean(list(map(_evaluate_case, cases)), axis=0)
        row = [cause_count, variable_count, f"{exact_rate * runs:.0f} of {runs}", f"{coverage:.1%}"]
        table_rows.append(row + [f"{density:.1f}" for density in log_densities])
    models = ["Saved model", "GP on causes", "GP on all"]
    print(format_table(["Causes", "Variables", "Exact", "Coverage", *models], table_rows))


def _evaluate_case(case: TransferCase) -> list[float]:
    """Return exact recovery of the causes, interval coverage, and three target log densities."""
    result = find_causes(OUTCOME, case.sources)
    assert result.model
    mean, low, high = result.model.predict(case.target).select("prediction", "low", "high")
    power = result.model.noise.power
    scale = (high - low) / 2 / gennorm.ppf(0.95, power)
    return [
        result.causes == case.causes,
        case.target[OUTCOME].is_between(low, high).to_numpy().mean(),
        gennorm.logpdf(case.target[OUTCOME].to_numpy(), power, mean, scale).sum(),
        _compute_pooled_log_density(case, result.sets[0].causes),
        _compute_pooled_log_density(case, case.target.drop(OUTCOME).columns),
    ]


def _compute_pooled_log_density(case: TransferCase, inputs: list[str]) -> float:
    """Return the target's log density under a Gaussian process fitted to the pooled sources."""
    pooled = pl.concat(case.sources.values()).sample(fraction=1, shuffle=True, seed=0)
    source, target = (table.select(*inputs, OUTCOME).to_numpy() for table in (pooled, case.target))
    means, stds = source.mean(axis=0), source.std(axis=0)
    source, target = (source - means) / stds, (target - means) / stds
    fit = fit_gaussian_process(source[:, :-1], np.arange(len(inputs)), source[:, -1:])
    predicted, predictive_std = fit.predict(target[:, :-1])
    log_density = norm.logpdf(target[:, -1], predicted[:, 0], predictive_std).sum()
    return float(log_density - len(target) * np.log(stds[-1]))


@app.command("pairs")
def measure_pairs(directory: Path, runs: int = 10) -> None:
    """Compare with LiNGAM on the Tübingen cause-effect pairs (Mooij et al., 2016).

    DIRECTORY contains truth.csv and pairs/*.csv.
    """
    print_pair_results(directory, runs)


@app.command("speed")
def measure_speed(
    every_set: Annotated[
        bool,
        typer.Option(description="Time scikit-learn on every candidate set, not one per size."),
    ] = False,
) -> None:
    """Time a search among seven candidate causes at two sites of 1,000 rows."""
    print_timings(every_set)


if __name__ == "__main__":
    app()
