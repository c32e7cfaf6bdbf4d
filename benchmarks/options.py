"""The options of one benchmark run."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.cases.case import BenchmarkCase
from benchmarks.cases.catalogue import CaseCatalogue

DEFAULT_PEER_CASES = 5
DEFAULT_PEER_SECONDS = 1800.0


@dataclass(frozen=True)
class BenchmarkOptions:
    catalogue: CaseCatalogue
    temporary_directory: Path
    selected_names: tuple[str, ...] = ()  # Empty selects every measurement.
    baselines: tuple[str, ...] = ()
    baseline_case_count: int = DEFAULT_PEER_CASES
    baseline_timeout: float = DEFAULT_PEER_SECONDS
    is_trial: bool = False

    def select_names(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.selected_names or name in self.selected_names]

    def limit_repeats(self, repeat_count: int) -> int:
        return 1 if self.is_trial else repeat_count

    def write_case(self, case: BenchmarkCase) -> Path:
        """Write `case` to a new temporary directory, and return the directory of its tables."""
        return case.write_directory(Path(mkdtemp(dir=self.temporary_directory)))
