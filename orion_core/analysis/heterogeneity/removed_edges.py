"""Detection of the edges that a site has removed, and of events that are too rare to tell.

A parent may be inactive at a site only because the site is small. An edge counts as removed where
the other sites predict a detectable effect and none is found. A weaker effect is not a removal.
"""

import math
from collections.abc import Mapping
from statistics import NormalDist, median
from typing import NamedTuple

import numpy as np

from orion_core.analysis import thresholds
from orion_core.analysis.families import FamilyClient
from orion_core.analysis.inference import compute_evidence_bits, compute_tolerance
from orion_core.analysis.problem import Pair, SearchProblem
from orion_core.analysis.structure.search_result import SearchResult
from orion_core.analysis.study import build_note
from orion_core.base.arrays import Bools, Floats
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT
from orion_core.base.names import format_names
from orion_core.messages.own_figures import MIN_RELEASED_BITS, EdgeFigures
from orion_core.messages.score import Scorer
from orion_core.results.base import Note


class SiteComparison(NamedTuple):
    """The sites' own figures on each edge, with one entry per site. They are 0 if withheld."""

    figures: Mapping[Pair, EdgeFigures]
    unassessed_sites: list[str]
    findings: list[Note]


def compare_edges(client: FamilyClient, graph: SearchResult) -> SiteComparison:
    """Fetch each site's figures on the edges of `graph`, in at most one round trip."""
    sites, row_counts = client.study.sites, client.study.row_counts
    if len(sites) < 2 or not graph.edges:
        return SiteComparison({}, [], [])
    large = [site for site in sites if row_counts[site] is not None]
    families = [graph.get_test_family(*edge) for edge in graph.edges]
    responses = client.fetch_edge_figures(large if large[1:] else [], families)
    released = {site: response for site, response in responses.items() if response}
    values = np.zeros((len(families), 4, len(sites)))
    for site, response in released.items():
        values[..., sites.index(site)] = np.transpose([*vars(response).values()])
    assessed = released.keys() if len(released) > 1 else set[str]()
    refused = responses.keys() - released.keys()
    reasons = (
        (
            [site for site in sites if site not in large],
            "a site below its `min_rows` releases no figures of its own",
            "Its rows still count towards the global graph.",
        ),
        (
            sorted(refused),
            "the quota for a site's own figures is used up",
            "The site can raise `site_figures_budget`.",
        ),
        (
            sorted(set(large) - assessed - refused),
            "no other site released figures to compare with",
            "Its rows still count towards the global graph.",
        ),
    )
    findings = [
        build_note(
            "sites_not_assessed",
            [],
            f"Local graphs and targets were not assessed at {format_names(names)}: {reason}.",
            hint,
        )
        for names, reason, hint in reasons
        if names
    ]
    figures = {edge: EdgeFigures(*rows) for edge, rows in zip(graph.edges, values, strict=True)}
    return SiteComparison(figures, [site for site in sites if site not in assessed], findings)


def mark_removed_edges(
    problem: SearchProblem, graph: SearchResult, figures: Mapping[Pair, EdgeFigures], scorer: Scorer
) -> SearchResult:
    """Return `graph` with the removals that `figures` support. Other edges have none."""
    removals = {
        edge: _find_removals(problem, graph, edge, figures[edge])
        if scorer is Scorer.REFINED
        else _find_unused_parents(problem, figures[edge])
        for edge in graph.edges
        if edge in figures
    }
    return graph.with_removals(removals)


def find_rare_events(client: FamilyClient, problem: SearchProblem) -> Bools:
    """Return the (sites, variables) mask of columns that appear constant for lack of events."""
    study = client.study
    is_rare, is_constant = (
        np.array([np.isin(study.variables, list_names(site)) for site in study.sites])
        for list_names in (study.list_nearly_constant, study.list_constant)
    )
    events = np.flatnonzero(problem.is_binary & is_constant.any(axis=0)).tolist()
    min_events = np.where(
        is_rare, thresholds.MIN_EXPECTED_EVENTS_IF_OBSERVED, thresholds.MIN_EXPECTED_EVENTS
    )
    for event, rate in zip(events, client.estimate_event_rates(problem, events), strict=True):
        has_few_events = rate * problem.row_counts < min_events[:, event]
        is_rare[:, event] = is_constant[:, event] & has_few_events
    return is_rare


def _find_unused_parents(problem: SearchProblem, figures: EdgeFigures) -> dict[int, float]:
    """Return the sites whose fit omits the cause, as in the paper, each with its expected gain."""
    is_active, row_counts = figures.gain >= MIN_RELEASED_BITS, problem.row_counts
    # Only a required edge can be inactive at every site, which is not an intervention.
    is_removed = (figures.dof > 0) & ~is_active & is_active.any()
    gain_per_row = figures.gain @ is_active / max(1.0, float(row_counts @ is_active))
    return {site: gain_per_row * row_counts[site] for site in np.flatnonzero(is_removed).tolist()}


def _find_removals(
    problem: SearchProblem, graph: SearchResult, edge: Pair, figures: EdgeFigures
) -> dict[int, float]:
    """Return the sites that lack `edge`, each with its shortfall from the expected gain in bits."""
    excess, family_gain = figures.gain, figures.family_gain
    parents, null_mean = graph.parents[edge[1]], figures.dof / CHI_SQUARE_PER_BIT
    # The information in a row is proportional to p(1 − p) for each binary end of the edge.
    information = problem.row_counts * problem.compute_overlap(*edge) * figures.event_variance
    strengths = np.sqrt(excess.clip(0) / information.clip(1e-9))
    is_tested = (null_mean > 0) & ~problem.is_unmeasured[:, edge].any(axis=1)
    min_strong = (thresholds.STRONG_EDGE_FRACTION * family_gain).clip(thresholds.STRONG_EDGE_BITS)
    # Where another parent is unusable, this one may be acting as its proxy.
    is_strong = (excess > min_strong) & problem.is_usable[:, parents].all(axis=1)
    is_null = compute_evidence_bits(null_mean, null_mean + excess) <= thresholds.INDEPENDENCE_BITS
    min_odds = max(thresholds.MIN_REMOVAL_ODDS_BITS, math.log2(len(graph.edges)))

    removals = {}
    for site in np.flatnonzero(is_tested).tolist():
        others = is_tested & (np.arange(problem.site_count) != site)
        if not others.any():
            continue
        expected = _estimate_strength(strengths[others], is_strong[others]) ** 2 * information[site]
        is_censored = bool(problem.noise_bits and not excess[site])
        if (
            (is_null[site] or excess[site] < thresholds.REMOVED_EDGE_STRENGTH**2 * expected)
            and _compute_removal_odds(excess[site], expected, null_mean[site], is_censored)
            > min_odds
            and expected > compute_tolerance(family_gain[site])
        ):
            removals[site] = float(expected - excess[site])
    return removals


def _estimate_strength(strengths: Floats, is_strong: Bools) -> float:
    """Return the typical strength, over the strong sites only if most sites lack the edge too.

    A mean cancels the rounding of the sites' figures, which a median would keep. It is at most the
    interquartile mean, so one unusually strong site does not raise it.
    """
    intact = median(strengths[is_strong].tolist()) if is_strong.any() else 0.0
    if median(strengths.tolist()) < 2 * thresholds.REMOVED_EDGE_STRENGTH * intact:
        return float(intact)
    trimmed_count = (len(strengths) + 1) // 4
    central = np.sort(strengths)[trimmed_count : len(strengths) - trimmed_count]
    return float(min(strengths.mean(), central.mean()))


def _compute_removal_odds(
    excess: float, expected: float, null_mean: float, is_censored: bool
) -> float:
    """Return the log2 likelihood ratio of a removal against an edge of about the expected gain.

    Under both hypotheses the square root of the χ² is Gaussian (Fisher's approximation). If
    `is_censored`, the gain is known only to be below MIN_RELEASED_BITS.
    """
    observed, intact_mean, removed_mean = (
        math.sqrt(CHI_SQUARE_PER_BIT * max(0.0, bits + null_mean))
        for bits in (MIN_RELEASED_BITS if is_censored else excess, expected, 0)
    )
    observed, noncentrality = max(observed, removed_mean), CHI_SQUARE_PER_BIT * expected
    if observed >= intact_mean:
        return -math.inf
    intact_std = math.sqrt(1 + thresholds.EDGE_STRENGTH_VARIATION**2 * noncentrality)
    removed_std = math.sqrt(0.5 + thresholds.REMOVED_EDGE_STRENGTH**2 * noncentrality)
    intact_z, removed_z = (
        (observed - intact_mean) / intact_std,
        (observed - removed_mean) / removed_std,
    )
    if is_censored:  # both z-scores are bounded, since the SDs grow with the means
        return math.log2(NormalDist().cdf(removed_z) / NormalDist().cdf(intact_z))
    deviance = intact_z**2 - removed_z**2 + 2 * math.log(intact_std / removed_std)
    return deviance / CHI_SQUARE_PER_BIT
