"""The table of all attacks, in every game, setting and release."""

from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace

from benchmarks.disclosure.games import GAMES
from benchmarks.disclosure.reconstruction import ROW_COUNT, measure_reconstruction_rates
from benchmarks.disclosure.releases import RELEASES
from benchmarks.disclosure.shadow import ALL_RELEASES, measure_success_rates
from benchmarks.disclosure.trials import SETTINGS, UNPROTECTED
from benchmarks.markdown import format_table, join_paragraphs
from benchmarks.measurements import Measurement, Measurements, MeasurementStream
from benchmarks.options import BenchmarkOptions
from orion_core.site.workers import get_cpu_count

RECONSTRUCTION = "reconstruction"
TITLES = {key: game.title for key, game in GAMES.items()}
TITLES[RECONSTRUCTION] = "A condition of a patient who is unique on three others"
TABLES_PER_SEED, TRIAL_TABLE_COUNT = 30, 8
# An attack is valid if it reaches the first rate without protection, and fails up to the second.
MIN_UNPROTECTED_RATE, MAX_PROTECTED_RATE = 0.85, 0.62


@dataclass(frozen=True)
class AttackPlan:
    table_count: int
    releases: Sequence[str] = tuple(RELEASES)
    settings: Sequence[str] = tuple(SETTINGS)
    row_count: int | None = None  # per site, instead of each game's own
    seed: int = 0

    def measure_games(self, keys: Sequence[str]) -> MeasurementStream:
        """Yield each game's measurement. Several games run in parallel processes."""
        if len(keys) < 2:
            yield from zip(keys, map(self._measure_game, keys), strict=True)
            return
        with ProcessPoolExecutor(get_cpu_count()) as pool:
            yield from zip(keys, pool.map(self._measure_game, keys), strict=True)

    def _measure_game(self, key: str) -> Measurement:
        if key == RECONSTRUCTION:
            rates = measure_reconstruction_rates(self.table_count, self.settings, self.seed)
            return {"tables": self.table_count, "rows": ROW_COUNT, "rates": rates}
        game = replace(GAMES[key], row_count=self.row_count or GAMES[key].row_count)
        options = self.table_count, self.releases, self.settings, self.seed
        rates = measure_success_rates(game, *options)
        return {"tables": self.table_count, "rows": game.row_count, "rates": rates}


def run_benchmark(options: BenchmarkOptions) -> MeasurementStream:
    seeds, keys = options.catalogue.seeds, options.select_names(TITLES)
    if options.is_trial:
        return AttackPlan(TRIAL_TABLE_COUNT, settings=["1"]).measure_games(keys[:1])
    return AttackPlan(TABLES_PER_SEED * len(seeds), seed=seeds.start).measure_games(keys)


def render_markdown(measurements: Measurements) -> str:
    headings = {key: release.heading for key, release in RELEASES.items()}
    headings[ALL_RELEASES] = "All together"
    rows = []
    for key in filter(measurements.__contains__, TITLES):
        title = f"{TITLES[key]}, in {measurements[key]['rows']:,} rows"
        for setting, rates in measurements[key]["rates"].items():
            cells = (_format_rate(rates.get(release), setting) for release in headings)
            rows.append((title, SETTINGS[setting].heading, *cells))
            title = ""
    table_count = min((measurement["tables"] for measurement in measurements.values()), default=1)
    legend = (
        f"With {table_count} tables, guessing gets 50 ± {98 / table_count**0.5:.0f}. A rate in "
        f"brackets is under {MIN_UNPROTECTED_RATE:.0%} even without protection, so the rates below "
        f"it show little. A rate in bold is over the target of {MAX_PROTECTED_RATE:.0%}."
    )
    return join_paragraphs(format_table(("Secret", "Sites", *headings.values()), rows), legend)


def _format_rate(rate: float | None, setting: str) -> str | None:
    if rate is None:
        return None
    percentage = round(100 * rate)
    if setting == UNPROTECTED:
        return f"({percentage})" if rate < MIN_UNPROTECTED_RATE else str(percentage)
    return f"**{percentage}**" if percentage > 100 * MAX_PROTECTED_RATE else str(percentage)
