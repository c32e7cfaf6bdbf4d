"""A benchmark case: one table per site, and the ground truth."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import polars as pl
import yaml
from pydantic import BaseModel

from orion_core.base.knowledge import Knowledge

Pair = tuple[str, str]
InterventionKind = Literal["cut", "shift", "none"]

MAX_CSV_ROWS = 50_000


class GroundTruth(BaseModel):
    """The schema of truth.json. Edges are (cause, effect).

    `targets` and `cut_edges` (the edges that an intervention removes) are keyed by site. Each
    `confounded` pair has a latent common cause. Real patient data has a `timeline` and no edges.
    """

    variables: list[str]
    edges: list[Pair]
    intervention: InterventionKind = "none"
    targets: dict[str, list[str]] = {}
    cut_edges: dict[str, list[Pair]] = {}
    confounded: list[Pair] = []
    timeline: Knowledge | None = None


@dataclass(frozen=True)
class BenchmarkCase:
    tables: dict[str, pl.DataFrame]
    truth: GroundTruth
    knowledge: Knowledge | None = None

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read the CSV or Parquet files in sites/, and truth.json or else knowledge.yaml."""
        tables = {
            path.stem: pl.read_parquet(path)
            if path.suffix == ".parquet"
            else pl.read_csv(path, infer_schema_length=None)
            for path in sorted((directory / "sites").iterdir())
        }
        if (truth_path := directory / "truth.json").exists():
            return cls(tables, GroundTruth.model_validate_json(truth_path.read_text()))
        variables = sorted({name for table in tables.values() for name in table.columns})
        timeline = yaml.safe_load((directory / "knowledge.yaml").read_text())
        return cls(tables, GroundTruth(variables=variables, edges=[], timeline=timeline))

    @classmethod
    def from_pair(cls, table: pl.DataFrame, cause: str, is_swapped: bool) -> Self:
        """Build one site with columns "a" and "b", where the cause is "b" if `is_swapped`."""
        edge = ("b", "a") if is_swapped else ("a", "b")
        renamed = table.select(pl.col(cause).alias(edge[0]), pl.exclude(cause).alias(edge[1]))
        truth = GroundTruth(variables=["a", "b"], edges=[edge])
        return cls({"site": renamed.select("a", "b")}, truth)

    @property
    def size_label(self) -> str:
        """The size as "variables × sites × mean rows per site"."""
        mean_row_count = sum(map(len, self.tables.values())) // len(self.tables)
        return f"{len(self.truth.variables)} × {len(self.tables)} × {mean_row_count:,}"

    def write_directory(self, directory: Path) -> Path:
        """Write the layout that `from_directory` reads, and return the directory of the tables."""
        sites_directory = directory / "sites"
        sites_directory.mkdir(parents=True)
        (directory / "truth.json").write_text(self.truth.model_dump_json())
        for site, table in self.tables.items():
            if table.height > MAX_CSV_ROWS:
                table.write_parquet(sites_directory / f"{site}.parquet")
            else:
                table.write_csv(sites_directory / f"{site}.csv", float_precision=6)
        return sites_directory
