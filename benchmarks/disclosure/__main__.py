"""Run some of the disclosure attacks and print their table, without storing it."""

from enum import StrEnum
from typing import Annotated

import typer

from benchmarks.disclosure.attack import TITLES, AttackPlan, render_markdown
from benchmarks.disclosure.releases import RELEASES
from benchmarks.disclosure.trials import SETTINGS

GameKey = StrEnum("GameKey", list(TITLES))
ReleaseKey = StrEnum("ReleaseKey", list(RELEASES))
SettingKey = StrEnum("SettingKey", list(SETTINGS))
_REPEATABLE = typer.Option(description="Repeatable.", show_default="all")


def print_attacks(
    game: Annotated[list[GameKey] | None, _REPEATABLE] = None,
    release: Annotated[list[ReleaseKey] | None, _REPEATABLE] = None,
    sites: Annotated[list[SettingKey] | None, _REPEATABLE] = None,
    tables: Annotated[int, typer.Option(ge=8, description="Tables per game.")] = 300,
    rows: Annotated[int | None, typer.Option(ge=50, show_default="each game's own")] = None,
    seed: int = 0,
) -> None:
    """Print the percentage of secrets that the attacks infer."""
    releases, settings = [*map(str, release or RELEASES)], [*map(str, sites or SETTINGS)]
    plan = AttackPlan(tables, releases, settings, rows, seed)
    typer.echo(render_markdown(dict(plan.measure_games([*map(str, game or TITLES)]))))


if __name__ == "__main__":
    typer.run(print_attacks)
