from dataclasses import replace

import numpy as np
import pytest

from benchmarks.disclosure.attack import render_markdown
from benchmarks.disclosure.games import GAMES, simulate_table
from benchmarks.disclosure.reconstruction import measure_reconstruction_rates
from benchmarks.disclosure.shadow import measure_success_rates


def test_shadow_attack_succeeds_only_without_protection():
    game = replace(GAMES["cell_of_three"], row_count=200)
    rates = measure_success_rates(game, 40, ["scores"], ["off", "1"])
    assert rates["off"]["scores"] > 0.85
    assert rates["1"]["scores"] < 0.7


def test_reconstruction_succeeds_without_protection():
    assert measure_reconstruction_rates(10, ["off"])["off"]["scores"] >= 0.8


def test_table_marks_invalid_attacks_and_leaks():
    rates = {"off": {"scores": 0.99, "paper": 0.6}, "3": {"scores": 0.7, "paper": 0.5}}
    table = render_markdown({"cell_of_one": {"tables": 300, "rows": 200, "rates": rates}})
    assert "| 1, unprotected | – | 99 | – | (60) |" in table
    assert "| 3 | – | **70** | – | 50 |" in table


@pytest.mark.parametrize(("key", "column_count"), [("cell_of_one", 2), ("cell_of_three", 3)])
def test_cell_game_changes_secret_cell_and_preserves_margins(key, column_count):
    game = replace(GAMES[key], row_count=50)
    tables = (simulate_table(game, secret, np.random.default_rng(0)) for secret in (False, True))
    absent, present = (table[:, :column_count].to_numpy().astype(int) for table in tables)
    assert (absent.prod(axis=1).sum(), present.prod(axis=1).sum()) == (0, 1)
    assert absent.shape == present.shape == (50, column_count)
    margin_mask = np.eye(2) if column_count == 2 else 1
    assert (margin_mask * (absent.T @ absent) == margin_mask * (present.T @ present)).all()
