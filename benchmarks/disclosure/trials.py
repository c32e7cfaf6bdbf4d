"""The federations of one trial, in which only the first site's table depends on the secret."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from numpy.random import Generator

from orion_core.messages.federation import Federation
from orion_core.messages.limits import DEFAULT_POLICY, SiteLimits
from orion_core.site.federation import LocalFederation
from orion_core.site.tables.table import Table


class Setting(NamedTuple):
    """With `is_subtracted`, the sites have also approved the group without the first site."""

    heading: str
    site_count: int
    limits: SiteLimits = DEFAULT_POLICY
    is_subtracted: bool = False


UNPROTECTED = "off"
SETTINGS = {
    UNPROTECTED: Setting("1, unprotected", 1, SiteLimits()),
    "1": Setting("1", 1),
    "3": Setting("3", 3),
    "5": Setting("5", 5),
    "subtracted": Setting("5 less 4", 5, is_subtracted=True),
}
OTHER_TABLE_COUNT = 40  # from which each trial draws its other sites, since reading is slow


def count_other_tables(settings: Sequence[str]) -> int:
    return OTHER_TABLE_COUNT * any(SETTINGS[key].site_count > 1 for key in settings)


def run_trial[Observation](
    first: Table,
    others: Sequence[Table],
    settings: Sequence[str],
    observe: Callable[[Federation], Observation],
    rng: Generator,
) -> dict[str, list[Observation]]:
    """Return, for each setting, the observation of its group and of any subtracted group."""
    tables, seed = [first, *(others[i] for i in rng.permutation(len(others)))], rng.integers(2**63)

    @cache
    def observe_group(indices: range, limits: SiteLimits) -> Observation:
        sites = {f"site{i}": replace(tables[i], site=f"site{i}") for i in indices}
        with LocalFederation(sites, limits, int(seed)) as federation:
            return observe(federation)

    return {
        key: [observe_group(range(start, count), limits) for start in range(1 + is_subtracted)]
        for key, (_, count, limits, is_subtracted) in SETTINGS.items()
        if key in settings
    }
