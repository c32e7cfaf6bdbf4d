"""The methods section of a discovery result."""

from collections.abc import Iterator

from orion_core.base.constants import Method
from orion_core.base.knowledge import Knowledge
from orion_core.base.text import format_count, format_list
from orion_core.results.discovery import LegacyMethod, Result

_ASSUMPTIONS = (
    "A causal interpretation assumes no unmeasured confounders other than those reported; no "
    "feedback cycles; the causal Markov condition and faithfulness; mechanisms that a few hinge "
    "functions approximate, with noise that is additive {noise}; low noise on edges that no "
    "collider orients; and, for each variable, at least one site without an intervention on it. "
    "Clinical data rarely include every confounder, so an edge is a hypothesis for further study. "
    "Bits measure the strength of evidence, not effect size."
)
_REFERENCE = (
    "Mian, Kamp and Vreeken, “Information-Theoretic Causal Discovery and Intervention Detection "
    "over Multiple Environments”, AAAI 2023"
)


def describe_methods(result: Result) -> list[str]:
    """Return three paragraphs: the procedure, its assumptions and the row counts."""
    knowledge = describe_knowledge(result.settings.knowledge)
    procedure = " ".join([*_describe_search(result), knowledge, *_describe_assessments(result)])
    noise = "and Gaussian" if result.settings.method is Method.PAPER else "or scaled by the causes"
    row_counts = "; ".join(
        f"{name}: {'withheld' if site.rows is None else f'{site.rows:,}'}"
        for name, site in result.sites.items()
    )
    return [procedure, _ASSUMPTIONS.format(noise=noise), f"Rows used at {row_counts}."]


def _describe_search(result: Result) -> Iterator[str]:
    yield (
        f"A causal graph over {format_count(len(result.variables), 'variable')} was estimated from "
        f"{format_count(result.row_count, 'row')} at {format_count(len(result.sites), 'site')} "
        f"with ORION {result.version} (result format {result.format}). Each variable was regressed "
        "on candidate causes by multivariate adaptive regression splines, separately at each site, "
        "and the graph was selected by minimum description length."
    )
    is_refined = result.settings.method is Method.REFINED
    if is_refined and LegacyMethod.SPLINES_FOR_DISCRETE not in result.legacy_methods:
        yield "A discrete variable with only discrete causes was scored by its contingency table."
    yield "Incomplete rows were retained, with single imputation within each site."
    yield "Extreme values were winsorized within each site."
    if is_refined:
        bits = result.retired_fields.get("settings.row_charge")
        penalty = "a misspecification penalty" if bits is None else f"{bits:g} bits per row"
        yield (
            f"The method was “refined”, which extends {_REFERENCE}; an edge's score gain had to "
            f"exceed its complexity penalty plus {penalty}."
        )
    else:
        yield f"The score and the search were those of {_REFERENCE} (method “paper”)."
    if LegacyMethod.ORIENTATION_BY_SCORE in result.legacy_methods:
        yield "A direction is reported as undecided if the reversed edge scored nearly as well."
    else:
        yield (
            "A direction is reported only if prior knowledge, a collider test, an additive noise "
            "model test or an invariance test across sites identified it, or if one site lacked a "
            "strong edge and the score clearly favoured one direction. A pair is reported as "
            "confounded if a latent confounder explained it better than an edge."
        )
    yield "A variable is reported as an intervention target at a site that lacked an edge into it."


def describe_knowledge(knowledge: Knowledge) -> str:
    parts = []
    if knowledge.tiers:
        tiers = [f"({', '.join(tier)})" for tier in knowledge.tiers]
        parts.append(f"the temporal order {' before '.join(tiers)}")
    if knowledge.roots:
        parts.append(f"no causes of {format_list(knowledge.roots)}")
    for status, edges in (("required", knowledge.required), ("forbidden", knowledge.forbidden)):
        if edges:
            parts.append(f"{format_list([' → '.join(edge) for edge in edges])} {status}")
    return f"Prior knowledge: {'; '.join(parts)}." if parts else "No prior knowledge was imposed."


def _describe_assessments(result: Result) -> Iterator[str]:
    if any(edge.sign for edge in result.edges):
        yield (
            "Signs, strengths and curves come from one regression of each variable on all its "
            "parents in the graph, fitted to the complete rows of all sites and "
            "stratified by site: linear with robust standard errors, logistic, proportional odds "
            "or Cox, with restricted cubic splines. A strength is the linear trend in one cause. "
            "Its 95% interval does not allow for the selection of the graph."
        )
    if resample_count := result.settings.stability:
        sampling = (
            "drawn without replacement within each site"
            if LegacyMethod.SUBSAMPLING in result.legacy_methods
            else "simulated from each site's full-sample scores by a parametric bootstrap"
        )
        resamples = format_count(resample_count, "resample")
        yield f"Stability is the selection frequency in {resamples} of half the rows, {sampling}."
    else:
        yield "Stability under resampling was not assessed."
    assessed_count = sum(site.shifts is not None for site in result.sites.values())
    scope = f"assessed at {assessed_count} of {format_count(len(result.sites), 'site')}"
    yield f"Shifts that remove no edge were {scope if assessed_count else 'not assessed'}."
