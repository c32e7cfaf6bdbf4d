"""Compare effect estimates with the true effects and with DoubleML. See docs/effects.md."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from time import process_time
from typing import Annotated

import numpy as np
import polars as pl
import typer
lazy from doubleml import DoubleMLData, DoubleMLIRM
lazy from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from benchmarks.effects import studies
from benchmarks.effects.censoring import FOLLOW_UP, simulate_censoring
from benchmarks.effects.coverage import assess_study
from benchmarks.markdown import format_table
from orion_core import discover, warm_up
from orion_core.site.workers import get_cpu_count

app = typer.Typer(description=__doc__, add_completion=False)


@app.command("coverage")
def measure_coverage(
    only: Annotated[list[str] | None, typer.Option()] = None,
    runs: int = 500,
    first_seed: int = 0,
    local: bool = False,
) -> None:
    """Measure how often the pooled 95% interval contains the true effect, by default agents."""
    for name in only or studies.STUDIES:
        with ProcessPoolExecutor(get_cpu_count()) as pool:
            seeds = range(first_seed, first_seed + runs)
            trials = list(pool.map(partial(assess_study, name, not local), seeds))
        rows, cpu_seconds = [], float(np.median([trial.cpu_seconds for trial in trials]))
        for measure in trials[0].intervals:
            is_covered, errors = np.array([*filter(None, (t.intervals[measure] for t in trials))]).T
            summary = f"{is_covered.mean():.1%}", f"{errors.mean():.2f}", f"{errors.std():.2f}"
            rows.append((name, measure, len(errors), *summary, cpu_seconds))
        header = ["Study", "Measure", "Estimates", "Coverage", "Mean z", "SD of z", "CPU seconds"]
        print(format_table(header, rows), flush=True)


@app.command("doubleml")
def compare_with_doubleml(runs: int = 20, rows: int = 1000) -> None:
    """Compare error and CPU time. DoubleML gets the pooled rows, the site and the confounders."""

    def estimate_with_doubleml(study: studies.EffectStudy) -> float:
        tables = (table.with_columns(site=i) for i, table in enumerate(study.tables.values()))
        covariates = [*studies.CONFOUNDERS, "site"]
        data = DoubleMLData(pl.concat(tables).to_pandas(), "outcome", "drug", covariates)
        forest = {"min_samples_leaf": 20, "random_state": 0}
        model = DoubleMLIRM(data, RandomForestRegressor(**forest), RandomForestClassifier(**forest))
        return float(model.fit().coef[0])

    def estimate_with_orion(study: studies.EffectStudy) -> float:
        return study.estimate_effect().estimates["difference"].pooled.estimate

    np.random.seed(0)
    table_rows = []
    for name, estimate in (("ORION", estimate_with_orion), ("DoubleML", estimate_with_doubleml)):
        estimate(studies.simulate_mediation(runs, row_count=100))  # Warm-up.
        start = process_time()
        cases = (studies.simulate_mediation(seed, row_count=rows) for seed in range(runs))
        errors = [estimate(case) - case.truth["difference"] for case in cases]
        cpu_seconds = (process_time() - start) / runs
        table_rows.append((name, np.sqrt(np.mean(np.square(errors))), cpu_seconds))
    print(format_table(["", "Root mean squared error", "CPU seconds per study"], table_rows))


@app.command("censored")
def measure_censored_parents(runs: int = 10) -> None:
    """Count the parents, shifts and targets that `discover` reports for censored variables."""
    rows = []
    for label, follow_up_varies in (("equal", False), ("differs by site", True)):
        counts = Counter[str]()
        for seed in range(runs):
            tables, expected = simulate_censoring(seed, follow_up_varies)
            result = discover(tables, declarations={"follow_up": FOLLOW_UP})
            edges = {(edge.cause, edge.effect) for edge in result.edges if edge.effect in FOLLOW_UP}
            changes = [v for site in result.sites.values() for v in site.targets + site.shifts]
            counts.update(correct=len(edges & expected), false=len(edges - expected))
            counts.update(missed=len(expected - edges), changes=sum(map(changes.count, FOLLOW_UP)))
        correct, false, missed = counts["correct"], counts["false"], counts["missed"]
        f1 = 2 * correct / (2 * correct + false + missed)
        rows.append((label, correct, false, missed, f1, counts["changes"]))
    header = ["Follow-up", "Correct", "False", "Missed", "F1", "False shifts and targets"]
    print(format_table(header, rows))


if __name__ == "__main__":
    warm_up()
    app()
