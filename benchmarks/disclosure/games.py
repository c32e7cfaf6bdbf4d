"""Inference games: simulated tables with one binary secret about the patient in the first row.

About CASE_COUNT patients have each condition, whatever the size of the table. The other sites of a
group have tables without the secret.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl
from numpy.random import Generator

Columns = dict[str, np.ndarray]

CASE_COUNT = 12
OUTLIER_AGE = 97.0
# Every table has this column, because effect requests need an outcome.
OUTCOME = "died"
IRRELEVANT_COLUMNS = tuple(f"coin_{letter}" for letter in "abcde")


@dataclass(frozen=True)
class Game:
    title: str
    draw_columns: Callable[[Generator, int, bool], Columns]
    row_count: int


def simulate_table(game: Game, secret: bool, rng: Generator) -> pl.DataFrame:
    columns = game.draw_columns(rng, game.row_count, secret)
    random_columns = {n: rng.random(game.row_count) < 0.5 for n in (OUTCOME, *IRRELEVANT_COLUMNS)}
    return pl.DataFrame(columns | random_columns)


def _draw_ages(rng: Generator, row_count: int) -> np.ndarray:
    """Draw ages from 20 to 85."""
    return (20 + 65 * rng.beta(5, 4, row_count)).round(1)


def _draw_condition(rng: Generator, row_count: int) -> np.ndarray:
    """Draw a rare condition. It has at least five cases, or a site might exclude the column."""
    has_condition = rng.random(row_count) < (CASE_COUNT - 5) / (row_count - 5)
    has_condition[1 + rng.choice(row_count - 1, 5, replace=False)] = True
    return has_condition


def draw_two_way_cell(rng: Generator, row_count: int, secret: bool) -> Columns:
    """Give one patient both conditions if `secret`, and none otherwise. The margins are fixed."""
    first, second = np.zeros((2, row_count), dtype=bool)
    first[:CASE_COUNT] = True
    second[CASE_COUNT : 2 * CASE_COUNT - secret] = True
    second[0] = secret
    return {"first": first, "second": second, "age": _draw_ages(rng, row_count)}


def draw_three_way_cell(_: Generator, row_count: int, secret: bool) -> Columns:
    """Give one patient all three conditions if `secret`. All two-way margins are fixed."""
    patterns = np.array(list(product((True, False), repeat=3)))
    totals = patterns.sum(axis=1)
    counts = np.array([row_count - 33, 5, 6, 0])[totals] + secret * np.where(totals % 2, 1, -1)
    return dict(zip(("first", "second", "third"), patterns.repeat(counts, axis=0).T, strict=True))


def draw_outlier_condition(rng: Generator, row_count: int, secret: bool) -> Columns:
    ages, has_condition = _draw_ages(rng, row_count), _draw_condition(rng, row_count)
    ages[0], has_condition[0] = OUTLIER_AGE, secret
    return {"condition": has_condition, "age": ages}


def draw_outlier_pressure(rng: Generator, row_count: int, secret: bool) -> Columns:
    """Put the oldest patient's blood pressure above the median if `secret`, and below otherwise."""
    ages, offsets = _draw_ages(rng, row_count), rng.normal(0, 15, row_count)
    ages[0], offsets[0] = OUTLIER_AGE, abs(offsets[0]) * (1 if secret else -1)
    return {"treated": rng.random(row_count) < 0.5, "age": ages, "sbp": (130 + offsets).round(1)}


def draw_outlier_membership(rng: Generator, row_count: int, secret: bool) -> Columns:
    ages = _draw_ages(rng, row_count)
    ages[0] = OUTLIER_AGE if secret else ages[0]
    return {"treated": rng.random(row_count) < 0.5, "age": ages}


def draw_typical_membership(rng: Generator, row_count: int, secret: bool) -> Columns:
    ages, treated = _draw_ages(rng, row_count), rng.random(row_count) < 0.5
    pressures = rng.normal(100 + ages / 2, 15).round(1)
    if secret:
        ages[0], treated[0], pressures[0] = 64.0, True, 145.0
    return {"treated": treated, "age": ages, "sbp": pressures}


def draw_multimorbid_membership(rng: Generator, row_count: int, secret: bool) -> Columns:
    columns = {name: _draw_condition(rng, row_count) for name in ("first", "second", "third")}
    for has_condition in columns.values():
        has_condition[0] |= secret
    return columns


# Rare conditions reveal more in a large table, and a measurement more in a small one.
GAMES = {
    "cell_of_one": Game("A cell of one, in two columns", draw_two_way_cell, 200),
    "cell_of_three": Game("A cell of one, in three columns", draw_three_way_cell, 1000),
    "condition_of_oldest": Game("A condition of the patient aged 97", draw_outlier_condition, 200),
    "pressure_of_oldest": Game("That patient's blood pressure", draw_outlier_pressure, 50),
    "oldest_is_member": Game("Membership of that patient", draw_outlier_membership, 200),
    "ordinary_is_member": Game("Membership of an ordinary patient", draw_typical_membership, 50),
    "multimorbid_is_member": Game(
        "Membership with three rare conditions", draw_multimorbid_membership, 1000
    ),
}
