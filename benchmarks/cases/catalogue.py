"""Lookup of case families by name. A stored family overrides a simulated one of the same name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.cases import data_quality
from benchmarks.cases.case import BenchmarkCase
from benchmarks.cases.networks import NETWORK_FAMILIES, find_network_files, sample_network
from benchmarks.cases.simulation import SIMULATED_FAMILIES, SimulationSpec, simulate_case

# These families transform the cases of the family "cut".
DERIVED_FAMILIES = {
    "rounded": data_quality.round_to_levels,
    "piled": data_quality.apply_detection_limit,
    "mistyped": data_quality.insert_entry_errors,
}
FIXED_GRAPH_FAMILIES = {
    "weak_treatment": data_quality.simulate_weak_treatment,
    "chain_with_gaps": data_quality.simulate_incomplete_mediator,
    "chain_lacking_middle": data_quality.simulate_unmeasured_mediator,
}
TRIAL_VARIABLES, TRIAL_ROWS = 4, 200
MAX_NETWORK_CASES = 5


class CaseCatalogue:
    """An iterable of family names. If `is_trial`, each has one case, and simulations are small."""

    def __init__(self, directories: Sequence[Path], seeds: range, is_trial: bool = False) -> None:
        self.seeds = seeds[:1] if is_trial else seeds
        self._is_trial = is_trial
        self._stored: dict[str, list[Path]] = {}
        self._networks: dict[str, Path] = {}
        self.pairs_directory: Path | None = None
        for directory in directories:
            self._stored |= _find_stored_families(directory)
            self._networks |= find_network_files(directory)
            for path in directory.glob("**/truth.csv"):
                self.pairs_directory = path.parent

    def __iter__(self) -> Iterator[str]:
        networks = [name for name, spec in NETWORK_FAMILIES.items() if spec[0] in self._networks]
        simulated = [*SIMULATED_FAMILIES, *DERIVED_FAMILIES, *FIXED_GRAPH_FAMILIES]
        return iter(dict.fromkeys([*simulated, *networks, *self._stored]))

    def iter_cases(self, name: str) -> Iterator[BenchmarkCase]:
        """Simulate or read the cases lazily. An unavailable family has no cases."""
        if name in self._stored:
            directories = self._stored[name][: 1 if self._is_trial else None]
            yield from map(BenchmarkCase.from_directory, directories)
        elif name in SIMULATED_FAMILIES:
            spec = self.limit_size(SIMULATED_FAMILIES[name])
            yield from (simulate_case(spec, seed) for seed in self.seeds)
        elif name in DERIVED_FAMILIES:
            yield from map(DERIVED_FAMILIES[name], self.iter_cases("cut"))
        elif name in FIXED_GRAPH_FAMILIES:
            size = {"row_count": TRIAL_ROWS} if self._is_trial else {}
            yield from (FIXED_GRAPH_FAMILIES[name](seed, **size) for seed in self.seeds)
        elif name in self:
            network, *layout = NETWORK_FAMILIES[name]
            for seed in self._get_seeds(name):
                yield sample_network(self._networks[network], *layout, seed)

    def get_first_case(self, name: str) -> BenchmarkCase:
        return next(self.iter_cases(name))

    def simulate_spec(self, spec: SimulationSpec, batch: int = 0) -> BenchmarkCase:
        """Simulate one case from the first seed."""
        return simulate_case(self.limit_size(spec), self.seeds[0], batch)

    def limit_size(self, spec: SimulationSpec) -> SimulationSpec:
        if not self._is_trial:
            return spec
        spec = replace(spec, variable_count=TRIAL_VARIABLES, site_count=min(spec.site_count, 2))
        return replace(spec, row_count=min(spec.row_count, TRIAL_ROWS))

    def describe_origin(self, name: str) -> str:
        """Return "stored", or the seed range of the family's cases."""
        if name in self._stored or (name in DERIVED_FAMILIES and "cut" in self._stored):
            return "stored"
        return f"seeds {self.seeds.start}:{self._get_seeds(name).stop}"

    def _get_seeds(self, name: str) -> range:
        return self.seeds[:MAX_NETWORK_CASES] if name in NETWORK_FAMILIES else self.seeds


def _find_stored_families(directory: Path) -> dict[str, list[Path]]:
    """Group cases by directory name up to the first hyphen, or as "patients" without truth.json."""
    families = defaultdict(list)
    for path in sorted(directory.glob("**/truth.json")):
        families[path.parent.name.partition("-")[0]].append(path.parent)
    for path in sorted(directory.glob("**/knowledge.yaml")):
        if not path.with_name("truth.json").exists():
            families["patients"].append(path.parent)
    # Sorting by the numeric suffix interleaves a family's variants, so any prefix has a mix.
    return {name: sorted(cases, key=_parse_suffix) for name, cases in families.items()}


def _parse_suffix(case_directory: Path) -> int:
    suffix = case_directory.name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else 0
