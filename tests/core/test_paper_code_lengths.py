"""The paper's code lengths, compared with values calculated from its formulas."""

import numpy as np
import pytest

from orion_core.messages import code_lengths
from orion_core.messages.score import Scorer
from tests.core.samples import simulate_sites
from tests.core.site_requests import score_families

# L_N(z) = log 2.865064 + log z + log log z + ...
L1 = 1.5186
L2 = L1 + 1
L3 = L1 + 1.5850 + 0.6644
L4 = L1 + 2 + 1
L5 = L1 + 2.3219 + 1.2153 + 0.2813
L16 = L1 + 4 + 2 + 1
L100 = L1 + 6.6439 + 2.7320 + 1.4500 + 0.5360
L256 = L1 + 8 + 3 + 1.5850 + 0.6644
L1000 = L1 + 9.9658 + 3.3170 + 1.7299 + 0.7907


def approximate_bits(bits):
    return pytest.approx(bits, abs=1e-3)


def test_integer_bits_match_universal_code():
    integers = [1, 2, 3, 4, 5, 16, 100, 256, 1000]
    assert code_lengths.compute_integer_bits(integers).tolist() == approximate_bits(
        [L1, L2, L3, L4, L5, L16, L100, L256, L1000]
    )


def test_integer_code_satisfies_kraft_inequality():
    assert 0.75 < np.sum(2 ** -code_lengths.compute_integer_bits(np.arange(1, 100_000))) < 1


def test_parent_set_bits_sum_to_graph_code_length():
    # Four variables, with 0, 0, 1 and 2 parents: C(4, 1) = 4 and C(4, 2) = 6.
    expected = L1 + L1 + (L2 + 2) + (L3 + 2.5850)
    assert sum(
        code_lengths.compute_parent_set_bits(4, count) for count in (0, 0, 1, 2)
    ) == approximate_bits(expected)


@pytest.mark.parametrize(
    ("parents", "kept", "bits"), [(4, 0, 2), (4, 2, 2 + 2.5850), (4, 4, 0), (1, 0, 0), (0, 0, 0)]
)
def test_kept_parents_bits_match_formula(parents, kept, bits):
    assert code_lengths.compute_kept_parents_bits(parents, kept) == approximate_bits(bits)


@pytest.mark.parametrize(
    ("theta", "precision", "bits"),
    [
        (0.256, 2, 1 + L4 + L256),  # z = 3, encoded as z + 1
        (-0.256, 2, 1 + L4 + L256),
        (2.551, 2, 1 + L3 + L256),  # 255.1 is rounded up
        (256, 2, 1 + L1 + L256),  # z = 0
        (25_600, 2, 1 + L3 + 1 + L256),  # z = −2, and a bit for its sign
        (0.1, 2, 1 + L4 + L100),
        (0.1, 3, 1 + L5 + L1000),
    ],
)
def test_parameter_bits_match_formula(theta, precision, bits):
    assert code_lengths.compute_parameter_bits(theta, precision) == approximate_bits(bits)


def test_parameter_bits_are_finite_at_zero():
    assert 0 < code_lengths.compute_parameter_bits(0.0) < 40


def test_term_bits_match_formula():
    hinges, parents = np.array([1, 1, 2]), np.array([1, 4, 3])
    bits = [L1, L1 + 2, L2 + 2.5850]  # C(3 + 2 − 1, 2) = 6
    assert code_lengths.compute_term_bits(hinges, parents).tolist() == approximate_bits(bits)
    assert code_lengths.compute_term_bits(hinges, parents, 8).tolist() == approximate_bits(
        list(bits + 3 * hinges)
    )
    assert code_lengths.compute_term_count_bits([0, 3]).tolist() == approximate_bits([L1, L4])


def test_site_score_equals_sum_of_code_lengths():
    # Standardised, y = 0.8 x + 0.6 noise exactly. A binary x has no knots.
    x, noise = np.tile([1, -1], 200), np.tile([1, 1, -1, -1], 100)
    table = simulate_sites(lambda *_: {"x": x, "y": 0.8 * x + 0.6 * noise}, 1)["s0"]
    scores = score_families(table.to_dict(), [("y", ""), ("y", "x")], Scorer.PAPER)

    l8000 = L1 + 12.9658 + 3.6966 + 1.8862 + 0.9155
    model_bits = [L1, L2 + L1 + (1 + L5 + l8000)]
    # n/2 · (1/ln 2 + log 2πσ²), for σ² = 1 and 0.36
    residual_bits = [200 * (1.44270 + 2.65150), 200 * (1.44270 + 1.17756)]
    assert scores.model == pytest.approx(model_bits, abs=0.04)
    assert scores.residual == pytest.approx(residual_bits, abs=0.04)
    assert scores.active_mask.tolist() == [0, 1]
