"""An effect job: screen the covariates, fit the pooled models, and compare the sites."""

from importlib.metadata import version
from time import perf_counter

from orion_core.analysis.client import SiteClient
from orion_core.analysis.constraints import Constraints
from orion_core.analysis.regression.rounds import gather_pair, run_rounds
from orion_core.analysis.study import Study
from orion_core.analysis.tasks.effect import design_checks
from orion_core.analysis.tasks.effect.analyses import AnalysisPlanner
from orion_core.analysis.tasks.effect.estimand import EffectRoles, OutcomeKind, open_effect_study
from orion_core.analysis.tasks.effect.notes import list_cautions, list_findings
from orion_core.analysis.tasks.effect.order import Position, TemporalOrder
from orion_core.analysis.tasks.effect.plan import AdjustmentPlan, locate_covariates, plan_adjustment
from orion_core.analysis.tasks.effect.report import EffectReport, list_own_analyses
from orion_core.analysis.tasks.effect.screening import screen_covariates
from orion_core.analysis.tasks.effect.terms import build_cohort
from orion_core.base.progress import ProgressCallback
from orion_core.base.settings import EffectSettings
from orion_core.messages.cohort import Cohort
from orion_core.messages.effect import SiteEffectRequest
from orion_core.messages.federation import Federation
from orion_core.results.effect import EffectResult, OutcomeModelKind

_MODEL_KINDS = {
    OutcomeKind.CONTINUOUS: OutcomeModelKind.LINEAR,
    OutcomeKind.BINARY: OutcomeModelKind.LOGISTIC,
    OutcomeKind.ORDINAL: OutcomeModelKind.PROPORTIONAL_ODDS,
    OutcomeKind.COUNT: OutcomeModelKind.POISSON,
    OutcomeKind.TIME_TO_EVENT: OutcomeModelKind.COX,
}


def run_effect(
    federation: Federation, settings: EffectSettings, on_progress: ProgressCallback | None = None
) -> EffectResult:
    """Estimate a treatment effect. Apart from `seconds`, only the responses determine it."""
    start_time = perf_counter()
    study, roles = open_effect_study(federation, settings, on_progress)
    client, cohort = SiteClient(federation, study, on_progress), build_cohort(study, roles)
    design_checks.validate_design(study, settings, cohort)

    client.stage = "screening for confounders"
    plan = _select_covariates(client, roles, settings, cohort)

    client.stage = "estimating the effect"
    planner = AnalysisPlanner(study, roles, settings, plan, cohort)
    analyses = run_rounds(client.fetch_totals, planner.run_analyses())

    client.stage = "comparing the sites"
    request = SiteEffectRequest(tuple(a.models for a in list_own_analyses(analyses)))
    sites = [site for site in study.sites if request.analyses and site not in roles.excluded_sites]
    responses = client.send_requests(dict.fromkeys(sites, request))
    report = EffectReport(study, roles, settings, plan, analyses, responses)
    return _build_result(report, client.round_count, perf_counter() - start_time)


def _select_covariates(
    client: SiteClient, roles: EffectRoles, settings: EffectSettings, cohort: Cohort
) -> AdjustmentPlan:
    """Raise InputError if the order in time or a cluster must be given."""
    study = client.study
    Constraints.from_knowledge(settings.knowledge, study)  # Rejects unknown names.
    order = TemporalOrder(settings.knowledge, study, roles)
    positions = locate_covariates(study, roles, settings, order)
    candidates = [] if settings.crude else [n for n, p in positions.items() if p.may_be_baseline]
    baseline = [name for name in candidates if positions[name] is Position.BASELINE]
    if settings.adjust is None:
        study.reject_conflicts(baseline)
    _, screening = run_rounds(
        client.fetch_totals,
        gather_pair(
            design_checks.check_clustering(study, roles, settings, positions),
            screen_covariates(
                cohort, *([*map(study.get_entry, n)] for n in (candidates, baseline))
            ),
        ),
    )
    return plan_adjustment(study, settings, order, positions, screening)


def _build_result(report: EffectReport, round_count: int, seconds: float) -> EffectResult:
    roles, plan, main = report.roles, report.plan, report.analyses.main
    sites, baseline, weighting = report.summarise_sites(), main.baseline, main.weighting
    has_model, has_rows = bool(main.estimates or main.one_sided), main.row_count > 0
    balance = list(baseline.build_balance(plan.adjusted_for, weighting.overlap, weighting.balance))
    balance = balance if has_model else []
    return EffectResult(
        treatment=roles.treatment,
        outcome=roles.outcome,
        time=roles.time,
        treated=roles.treated,
        control=roles.control,
        event=roles.event,
        question=_describe_estimand(report.study, roles, is_curve=report.withholds_slope),
        cautions=list(list_cautions(report)),
        adjusted_for=plan.adjusted_for,
        measure=report.measure,
        estimates=report.compute_adjusted(),
        crude=report.compute_crude(),
        range=report.compute_sensitivity_range(),
        subgroups=report.compute_subgroups(),
        proportional_hazards_p=main.proportional_hazards_p,
        curves=main.survival.curves,
        covariates=list(plan.covariates.values()),
        arms=[roles.treated, roles.control] if roles.treated and roles.control else ["all"],
        sites=sites,
        arm_rows=baseline.arm_rows,
        arm_events=baseline.arm_events,
        missing=baseline.missing_count,
        rows=main.row_count,
        model=_MODEL_KINDS[roles.outcome_kind],
        coefficients=list(main.fits.tabulate_coefficients()) if has_model else [],
        dose_response=report.analyses.dose_response,
        sites_disagree=report.sign_conflict is not None,
        imputed=report.analyses.imputed,
        imputations=len(main.design.imputations) if report.analyses.imputed else 0,
        clusters=main.fits.first.cluster_count if roles.cluster else None,
        overlap=round(weighting.overlap.overlap, 2) if has_rows and plan.adjusted_for else None,
        table_one=list(baseline.build_table_one()) if has_rows else [],
        balance=balance,
        findings=[
            *list_findings(report, sites, balance),
            *main.survival.list_findings(roles.outcome),
        ],
        settings=report.settings,
        attrition=report.study.attrition,
        version=version("orion-causal"),
        rounds=round_count,
        seconds=round(seconds, 4),
    )


def _describe_estimand(study: Study, roles: EffectRoles, *, is_curve: bool) -> str:
    change = roles.treatment if is_curve else f"one unit more of {roles.treatment}"
    if roles.treated is not None:
        change = f"{roles.treatment} = {roles.treated} against {roles.control}"
    event = roles.outcome if roles.event is None else f"{roles.outcome} = {roles.event}"
    levels = " < ".join(study.get_entry(roles.outcome).levels)
    outcomes = {
        OutcomeKind.CONTINUOUS: f"mean of {event}",
        OutcomeKind.BINARY: f"risk of {event}",
        OutcomeKind.ORDINAL: f"odds of a higher {event} ({levels})",
        OutcomeKind.COUNT: f"rate of {event} per {roles.person_time}",
        OutcomeKind.TIME_TO_EVENT: f"hazard of {event} over {roles.time}",
    }
    return f"Effect of {change} on the {outcomes[roles.outcome_kind]}"
