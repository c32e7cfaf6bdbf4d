"""Small simulated federations with a known graph."""

import numpy as np
import polars as pl

from orion_core.analysis.client import SiteClient
from orion_core.analysis.codebook.opening import open_study
from orion_core.analysis.structure.search_result import EdgeScore, SearchResult
from orion_core.analysis.tasks.graph_estimates import estimate_graph
from orion_core.base.settings import Settings
from orion_core.messages.limits import SiteLimits
from orion_core.site.federation import LocalFederation
from orion_core.site.tables.reader import read_sites

CHAIN = {"age": (), "dose": ("age",), "sbp": ("dose",)}


def build_federation(frames, limits=SiteLimits(), declarations=None):  # noqa: B008
    """`limits` applies to all sites, or maps some sites to their own."""
    if isinstance(limits, dict):
        limits = dict.fromkeys(frames, SiteLimits()) | limits
    return LocalFederation(read_sites(frames, declarations=declarations), limits)


def run_assessment(sites, graph=CHAIN, *, removed_edges=()):
    """Estimate edges and shifts under `graph`. `sites` is a federation, or frames by site name.

    `removed_edges` lists (site, cause, effect) triples.
    """
    federation = build_federation(sites) if isinstance(sites, dict) else sites
    study = open_study(federation, Settings(variables=tuple(graph)))
    scores = {
        (study.get_index(cause), study.get_index(effect)): EdgeScore(100, 100)._replace(
            removals={study.sites.index(s): 9 for s, *e in removed_edges if e == [cause, effect]}
        )
        for effect, causes in graph.items()
        for cause in causes
    }
    is_rare = np.zeros((len(study.sites), len(graph)), bool)
    client, searched = SiteClient(federation, study), SearchResult(len(graph), scores)
    return estimate_graph(client, searched, is_rare, may_withdraw=True)


def collect_shifts(assessment):
    """Return the set of (site, variable, kind) triples in `assessment`."""
    return {
        (site, shift.variable, shift.kind)
        for site, shifts in assessment.shifts.items()
        for shift in shifts
    }


def list_unassessed(assessment):
    notes = assessment.findings
    return [(note.site, note.columns) for note in notes if note.kind == "shift_not_assessed"]


def compute_mean_dose(age):
    return 50 + 12 * np.tanh((age - 60) / 10)


def simulate_patients(seed, row_count=1000, *, age=60, level=0, slope=1, noise=1):
    """Simulate age → dose → sbp. `age` is the mean age, and the rest alter the dose mechanism."""
    rng = np.random.default_rng(seed)
    ages = rng.normal(age, 10, row_count)
    dose = 50 + slope * (compute_mean_dose(ages) - 50) + level + rng.normal(0, 5 * noise, row_count)
    sbp = 150 - 0.6 * dose + 4 * np.cos(dose / 8) + rng.normal(0, 4, row_count)
    return pl.DataFrame({"age": ages, "dose": dose, "sbp": sbp})


def simulate_chain(sites="abcd", row_count=1000, **overrides):
    """Return a frame per site. `overrides` maps a site to its `simulate_patients` arguments."""
    return {
        site: simulate_patients([0, index], row_count, **overrides.get(site, {}))
        for index, site in enumerate(sites)
    }


def simulate_frames(sites, draw_columns, row_count=1000):
    """Return a frame per site, with the columns of `draw_columns(site, rng, row_count)`."""
    return {
        site: pl.DataFrame(draw_columns(site, np.random.default_rng(index), row_count))
        for index, site in enumerate(sites)
    }
