"""A Causal GP job, from the first request to the result."""

from collections.abc import Iterator, Sequence, Set
from importlib.metadata import version
from itertools import compress
from time import perf_counter

from orion_core.analysis.client import SiteClient
from orion_core.analysis.codebook.opening import open_study
from orion_core.analysis.constraints import Constraints
from orion_core.analysis.families import FamilyClient
from orion_core.analysis.mechanisms.outcome_model import fit_outcome_model
from orion_core.analysis.problem import SearchProblem
from orion_core.analysis.study import build_note
from orion_core.analysis.tasks.causes.fits import Causes, OutcomeFitter
from orion_core.analysis.tasks.causes.search import OutcomeNeighbourhood, ScoredSet, rank_cause_sets
from orion_core.analysis.tasks.causes.verdict import (
    compute_detectable_effect,
    decide_verdict,
    describe_detection_limits,
    find_candidate_causes,
)
from orion_core.analysis.tasks.discover import learn_graph
from orion_core.base.names import format_names
from orion_core.base.progress import ProgressCallback
from orion_core.base.settings import CausesSettings
from orion_core.messages.federation import Federation
from orion_core.messages.gaussian_process import MIN_GP_ROWS
from orion_core.results.base import Note
from orion_core.results.causes import (
    CauseSet,
    CausesResult,
    Neighbour,
    ScaleInvarianceTest,
    Verdict,
)
from orion_core.results.graph import OrientationReason


def run_causes(
    federation: Federation, settings: CausesSettings, on_progress: ProgressCallback | None = None
) -> CausesResult:
    """Find the outcome's direct causes. Apart from `seconds`, only the responses determine them."""
    start_time, graph_settings = perf_counter(), settings.to_graph_settings()
    study = open_study(federation, graph_settings, on_progress, [settings.outcome])
    client = SiteClient(federation, study, on_progress)
    outcome, index = study.get_variable(settings.outcome), study.get_index(settings.outcome)
    constraints = Constraints.from_knowledge(settings.knowledge, study)
    masks = (
        constraints.allowed[:, index],
        constraints.required[:, index],
        ~(constraints.allowed | constraints.presumed)[index],
    )
    allowed, required, non_effects = (frozenset(compress(study.variables, m)) for m in masks)
    families, problem = FamilyClient(client), SearchProblem.from_study(study, constraints)
    fitter = OutcomeFitter(families, outcome)
    global_graph = learn_graph(families, problem)
    graph = OutcomeNeighbourhood(global_graph, outcome)

    client.stage = "fitting Gaussian processes"
    is_log_scale = fitter.prefers_log_scale(graph.parents)
    ranked = rank_cause_sets(fitter, graph, allowed, required, is_log_scale)
    sets, withholding = _summarise_sets(fitter, ranked, is_log_scale, settings.significance)
    causes, times = ranked[0].causes, set(compress(study.variables, constraints.presumed[:, index]))
    neighbours = list(_list_neighbours(graph, ranked[0], non_effects, times))
    undecided = [neighbour.variable for neighbour in neighbours if not neighbour.decided]
    verdict, message = decide_verdict(outcome, sets[0], undecided, sorted(graph.confounded))

    client.stage = "testing the other variables"
    others = allowed - causes - graph.descendants - graph.confounded
    candidates = find_candidate_causes(families, problem, outcome, causes, others)
    detectable = compute_detectable_effect(families, problem, index)

    client.stage = "pooling the model"
    is_stable = sets[0].stability is None or sets[0].stability.stable
    model, model_notes = fit_outcome_model(
        client, outcome, sorted(causes), is_log_scale=is_log_scale, is_stable=is_stable
    )
    site_notes = _describe_site_limits(fitter, causes, withholding)
    return CausesResult(
        outcome=outcome,
        causes=[] if verdict is Verdict.UNSTABLE else sets[0].causes,
        verdict=verdict,
        message=f"{message} {describe_detection_limits(detectable, candidates, len(others))}",
        undecided=undecided,
        confounded=sorted(graph.confounded),
        candidates=candidates,
        smallest_detectable=detectable,
        neighbours=neighbours,
        sets=sets,
        downstream=sorted(graph.downstream),
        screened_out=sorted(others.difference(graph.downstream, *(s.causes for s in ranked))),
        logarithmic=is_log_scale,
        rows={site: n for site, n in fitter.fitted_counts.items() if study.row_counts[site]},
        model=model,
        findings=[*global_graph.findings, *site_notes, *model_notes, *study.notes],
        attrition=study.attrition,
        settings=settings,
        version=version("orion-causal"),
        rounds=client.round_count,
        seconds=round(perf_counter() - start_time, 4),
    )


def _summarise_sets(
    fitter: OutcomeFitter, ranked: Sequence[ScoredSet], is_log_scale: bool, significance: float
) -> tuple[list[CauseSet], list[str]]:
    """Return each set with its weight and invariance test, and the sites that withhold a scale.

    The sites release their own residual scales only for the best set.
    """
    fits = fitter.fetch_fits([scored.causes for scored in ranked], is_log_scale)
    scales = fitter.fetch_scales(ranked[0].causes, is_log_scale) if fits[0].invariance else {}
    odds, sets = [2 ** (scored.log_posterior - ranked[0].log_posterior) for scored in ranked], []
    for rank, (causes, gain_bits, _) in enumerate(ranked):
        invariance = None
        if test := fits[rank].invariance:
            invariance = ScaleInvarianceTest(
                stable=test.p_value >= significance,
                p_value=test.p_value,
                statistic=test.statistic,
                spreads={site: scale for site, scale in scales.items() if scale and not rank},
                sites=round(test.dof) + 1,
            )
        weight = odds[rank] / sum(odds)
        sets.append(
            CauseSet(
                causes=sorted(causes), weight=weight, gain_bits=gain_bits, stability=invariance
            )
        )
    return sets, [site for site, scale in scales.items() if scale is None]


def _list_neighbours(
    graph: OutcomeNeighbourhood, best: ScoredSet, non_effects: Causes, times: Set[str]
) -> Iterator[Neighbour]:
    """Yield causes and effects, oriented as in `discover`. Only knowledge orients a weak edge.

    The presumed follow-up `times` are neither.
    """
    for name in sorted(best.causes | (graph.children - times)):
        edge, is_cause = graph.edges.get(name), name in best.causes
        reasons: list[OrientationReason] = ["knowledge"] if name in non_effects else []
        reasons = edge.decided_by if edge else reasons
        score = edge.direction_bits * (1 if is_cause else -1) if edge else 0.0
        yield Neighbour(
            variable=name,
            role="cause" if is_cause else "effect",
            decided=bool(reasons),
            decided_by=reasons,
            direction_bits=None if "knowledge" in reasons else score,
        )


def _describe_site_limits(
    fitter: OutcomeFitter, causes: Causes, withholding: Sequence[str]
) -> Iterator[Note]:
    name, study, limit = fitter.outcome, fitter.study, fitter.study.max_parents
    small = [s for s in study.sites if not study.row_counts[s] and study.get_column(s, name)]
    for site in study.sites:
        if site not in fitter.observed_counts and site not in small:
            message = f"{name!r} is unmeasured, constant or has under {MIN_GP_ROWS} values here."
            hint = "This site contributed only to the graph around the outcome."
            yield build_note("no_outcome", [name], message, hint, site)
    if small:
        message = (
            f"The row counts and the invariance test omit {format_names(small)}: a site below its "
            "`min_rows` releases no figures of its own."
        )
        hint = f"It counts towards the graph, and from {MIN_GP_ROWS} rows towards the ranking."
        yield build_note("sites_not_assessed", [name], message, hint)
    if withholding:
        message = (
            f"The residual scale at {format_names(withholding)} is withheld: the quota for a "
            "site's own figures is used up. The invariance test includes it."
        )
        yield build_note(
            "sites_not_assessed", [name], message, "The site can raise `site_figures_budget`."
        )
    if len(causes) == limit:
        message = f"The sites fit at most {limit} causes at once, so {name!r} may have more."
        hint = "Study fewer variables, or have the site with the lowest limit raise it."
        yield build_note("cause_limit", [name], message, hint)
