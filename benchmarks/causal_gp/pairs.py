"""The paper's first experiment: two source sites, and 10% of the rows as a noisy target site."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
import polars as pl

from orion_core.api import find_causes
from orion_core.base.arrays import Floats
from orion_core.base.errors import InputError

PAPER_PAIRS = ("pair0001", "pair0002", "pair0025", "pair0033")
TARGET_NOISE_RATIO = 0.1


@dataclass(frozen=True)
class PairSplit:
    """Source and target rows as (cause, effect). The column `names` are assigned at random."""

    source: Floats
    target: Floats
    names: tuple[str, str]

    @classmethod
    def from_csv(cls, directory: Path, pair: str, cause: str, run: int) -> Self:
        table = pl.read_csv(directory / "pairs" / f"{pair}.csv", infer_schema_length=None)
        rng = np.random.default_rng([run, *pair.encode()])
        rows = rng.permutation(table.select(cause, pl.exclude(cause)).to_numpy().astype(float))
        target, source = np.split(rows, [len(rows) // 10])
        target[:, 1] += rng.normal(0, TARGET_NOISE_RATIO * source[:, 1].std(), len(target))
        return cls(source, target, ("a", "b") if rng.random() < 0.5 else ("b", "a"))

    def compute_error(self, predicted: Floats) -> float:
        """Return the mean squared error at the target, divided by the variance of the effect."""
        return float(np.mean((self.target[:, 1] - predicted) ** 2) / self.source[:, 1].var())

    def build_table(self, rows: Floats) -> pl.DataFrame:
        return pl.DataFrame(rows, schema=self.names, orient="row")


def print_pair_results(directory: Path, run_count: int) -> None:
    truth = pl.read_csv(directory / "truth.csv").rows_by_key("pair", unique=True)
    splits = {
        (pair, run): PairSplit.from_csv(directory, pair, cause, run)
        for pair, (cause, _) in truth.items()
        for run in range(run_count if pair in PAPER_PAIRS else 1)
    }
    metrics = {
        key: [*_evaluate_orion(split), *_evaluate_lingam(split, adjacency)]
        for (key, split), adjacency in zip(splits.items(), _fit_lingam(splits), strict=True)
    }
    print("| Pair | Correct | Oriented | Relative MSE | LiNGAM correct | LiNGAM relative MSE |")
    print("|---|---|---|---|---|---|")
    for pair in PAPER_PAIRS:
        means = np.mean([metrics[pair, run] for run in range(run_count)], axis=0)
        print("| {} | {:.0%} | {:.0%} | {:.3f} | {:.0%} | {:.3f} |".format(pair, *means))
    weights = [weight for _, weight in truth.values()]
    correct, oriented, _, lingam, _ = np.average([metrics[pair, 0] for pair in truth], 0, weights)
    print(f"| All {len(truth)}, weighted | {correct:.0%} | {oriented:.0%} | | {lingam:.0%} | |")


def _evaluate_orion(split: PairSplit) -> tuple[bool, bool, float]:
    """Return whether the best set is the cause, whether the edge is oriented, and the error."""
    cause, effect = split.names
    first, second = map(split.build_table, np.array_split(split.source, 2))
    try:
        result = find_causes(effect, {"site0": first, "site1": second})
    except InputError:  # A column was rejected as an identifier or as a function of the other.
        return False, False, np.nan
    error = np.nan
    if result.model and result.model.design.child.is_numeric:
        predictions = result.model.predict(split.build_table(split.target))
        error = split.compute_error(predictions["prediction"].to_numpy())
    is_oriented = bool(result.neighbours) and not result.undecided
    return result.sets[0].causes == [cause], is_oriented, error


def _evaluate_lingam(split: PairSplit, adjacency: Floats) -> tuple[bool, float]:
    means, slope = split.source.mean(axis=0), adjacency[1, 0]
    return slope != 0, split.compute_error(means[1] + slope * (split.target[:, 0] - means[0]))


def _fit_lingam(splits: dict[tuple[str, int], PairSplit]) -> list[Floats]:
    """Fit the source rows of each split in a separate environment. Return adjacency matrices."""
    with TemporaryDirectory() as directory:
        paths = Path(directory, "input.npz"), Path(directory, "output.npz")
        np.savez(paths[0], *(split.source for split in splits.values()))
        script = Path(__file__).with_name("fit_lingam.py")
        subprocess.run(["uv", "run", "--quiet", "--script", script, *paths], check=True)
        with np.load(paths[1]) as adjacencies:
            return list(adjacencies.values())
