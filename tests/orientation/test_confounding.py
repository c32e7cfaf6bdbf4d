"""Detection of pairs with a latent common cause."""

import numpy as np

from orion_core import discover
from tests.core.samples import simulate_sites
from tests.orientation.test_rules import get_pairs, get_reasons


def draw_confounded_pair(rng, _):
    """Draw z → x ← latent → y."""
    z, latent, x_noise, noise = rng.normal(size=(4, 800))
    return {
        "z": z,
        "x": 2 * np.sin(2 * z) + latent + 0.3 * x_noise,
        "y": latent**2 + latent + noise,
    }


TIERS = {"tiers": [["z"], ["x"], ["y"]]}


def test_confounded_pair_is_dropped_from_edges():
    result = discover(simulate_sites(draw_confounded_pair), knowledge=TIERS, stability=5)
    assert [pair.variables for pair in result.confounded] == [("x", "y")]
    assert get_pairs(result) == {"xz"}
    assert not any(curve.effect == "y" for curve in result.curves)


def test_pair_is_not_confounded_when_required_rooted_or_method_is_paper():
    tables = simulate_sites(draw_confounded_pair)
    required = discover(tables, knowledge=TIERS | {"required": [["x", "y"]]})
    assert (get_reasons(required)["x", "y"], required.confounded) == (["knowledge"], [])
    rooted = discover(tables, knowledge={"roots": ["x"]})
    assert not any("x" in pair.variables for pair in rooted.confounded)
    assert discover(tables, method="paper").confounded == []


def draw_sensor_readings(rng, site_index):
    """Draw four noisy functions of one latent variable. At the first site, `a` is pure noise."""
    light, *noise = rng.normal(size=(5, 1000))
    curves = light, np.tanh(2 * light), np.logaddexp(0, 2 * light), light + np.sin(2 * light)
    columns = {
        name: curve + 0.4 * error for name, curve, error in zip("abcd", curves, noise, strict=True)
    }
    return columns | ({"a": noise[0]} if site_index == 0 else {})


def test_effects_of_one_latent_cause_get_no_orientations_or_targets():
    result = discover(simulate_sites(draw_sensor_readings, 4))
    assert get_reasons(result) == {}
    assert result.confounded
    assert not any(site.targets for site in result.sites.values())
