"""The limits that a site's policy sets on its fits, and estimates of a job's quota usage."""

import math
from dataclasses import dataclass

from orion_core.base.settings import CausesSettings, Settings

MAX_PARENTS = 12
# Computations that need individual rows use a sample of at most this size.
MAX_SAMPLE_ROWS = 16_384


@dataclass(frozen=True)
class EffectLimits:
    """The defaults are those of a local run, which holds all rows and so suppresses no site."""

    min_arm_rows: int = 2
    min_effect_cell: int = 1


@dataclass(frozen=True)
class SiteLimits:
    """The defaults are those of a local run, which holds all rows and so withholds nothing."""

    min_rows: int = 1
    min_category: int = 5
    max_parents: int = MAX_PARENTS
    terms_per_row: float = 0.2
    controls_disclosure: bool = False
    pools_small_counts: bool = True
    releases_codebook: bool = True
    releases_regression: bool = True
    releases_sums: bool = True
    min_rows_per_basis: int = 10
    effects: EffectLimits = EffectLimits()

    @property
    def min_cell_count(self) -> int:
        """The count below which no fit may use a cell, or 0 without disclosure control."""
        return self.min_category if self.controls_disclosure else 0

    def compute_max_terms(self, row_count: int) -> int:
        return max(1, int(self.terms_per_row * row_count))


# The limits of the config that `orion site join` writes.
DEFAULT_POLICY = SiteLimits(
    min_rows=50, controls_disclosure=True, releases_sums=False, effects=EffectLimits(10, 5)
)


def estimate_fits(variable_count: int, settings: Settings) -> int:
    """Return an upper estimate of the distinct fits that a graph search requests from each site.

    It covers every pair, about a dozen neighbourhoods per variable, and the residual tests.
    Resamples share most fits, so each tenfold increase in their number adds the base count once.
    """
    return round(16 * variable_count**2 * (1 + math.log10(1 + settings.stability)))


def estimate_causes_fits(variable_count: int, settings: CausesSettings) -> int:
    """Return `estimate_fits`, plus the tests of each variable and of the candidate cause sets."""
    return estimate_fits(variable_count, settings.to_graph_settings()) + 8 * variable_count
