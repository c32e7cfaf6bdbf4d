"""The notes of an effect result: cautions, which precede all numbers, and findings."""

from collections.abc import Iterator, Mapping

from orion_core.analysis import thresholds
from orion_core.analysis.regression.fit import FitStatus
from orion_core.analysis.study import build_note
from orion_core.analysis.tasks.effect.analysis import CohortAnalysis
from orion_core.analysis.tasks.effect.dose_response import needs_dose_response
from orion_core.analysis.tasks.effect.plan import BASELINE_ROLES
from orion_core.analysis.tasks.effect.report import EffectReport
from orion_core.base.names import format_names
from orion_core.base.text import format_count
from orion_core.messages.findings import CONSTANT_KINDS, FindingKind
from orion_core.results.base import Note
from orion_core.results.effect import CovariateBalance, CovariateRole, SiteEffect

# With fewer events per coefficient, a ratio is too far from 1 (Vittinghoff and McCulloch, 2007).
_MIN_EVENTS_PER_COEFFICIENT = 5
_SELECTION_KIND = "selected_by_outcome"  # This note of a study is a caution.
_FAILURE_REASONS = {
    FitStatus.NO_DATA: "the outcome does not vary within any included site",
    FitStatus.WITHHELD: "the sites have too few patients or events for their policies",
    FitStatus.TOO_STEEP: "the model needs steeper coefficients than the sites' policies allow",
    FitStatus.NOT_CONVERGED: "the model did not converge",
    FitStatus.CONVERGED: "too few patients or events distinguish the treatment from the covariates",
}


def list_cautions(report: EffectReport) -> Iterator[Note]:
    """Yield everything that limits a causal interpretation of the estimates, the gravest first."""
    roles, main = report.roles, report.analyses.main
    treatment, outcome = pair = roles.treatment, roles.outcome
    if conflict := report.sign_conflict:
        directions = ("raises", "lowers") if conflict.is_minority_positive else ("lowers", "raises")
        message = (
            f"The sites disagree: {treatment!r} clearly {directions[0]} {outcome!r} at "
            f"{format_names(conflict.minority)}, and {directions[1]} it at "
            f"{format_names(conflict.majority)}. No single effect describes them."
        )
        hint = f"Check how {format_names(conflict.minority)} codes the treatment and the outcome."
        yield build_note("sites_disagree", pair, message, hint)
    if (curve := report.analyses.dose_response) and curve.is_nonlinear:
        message = (
            f"The effect of {treatment!r} is clearly not a straight line, so no slope per unit "
            "describes it."
        )
        yield build_note("nonlinear", pair, message, "Read the dose-response curve.")
    if not (main.estimates or main.one_sided or curve):
        yield _explain_missing_estimate(report)
    elif main.design.propensity_terms and main.weighting.is_partial:
        yield _describe_partial_overlap(report)
    if (names := report.analyses.unimputed) and main.estimates:
        message = (
            f"Too few values of {format_names(names)} are known to impute the others, so the "
            "estimate is only partly adjusted."
        )
        hint = "Add sites, or include only the patients whose confounders are recorded."
        yield build_note("not_imputed", names, message, hint)
    if names := _list_omitted_confounders(report, is_settled=True):
        message = (
            f"The estimate is not adjusted for {format_names(names)}, which came before "
            f"{treatment!r}, and predicted both it and {outcome!r}."
        )
        hint = "Add each to the confounders, unless it has no effect on the outcome."
        yield build_note("omitted_confounders", names, message, hint, option="adjust")
    yield from (note for note in report.study.notes if note.kind == _SELECTION_KIND)
    likely = (n.columns for n in report.study.notes if n.kind == FindingKind.LIKELY_FOLLOW_UP)
    time = next((time for event, time in likely if event == outcome), None)
    if time and not (roles.time or roles.person_time):
        message = (
            f"{time!r} looks like the follow-up time of {outcome!r}. Without it, an arm with "
            "longer follow-up appears to have a higher risk."
        )
        hint = f"For a hazard ratio, specify {time!r} as the follow-up time."
        yield build_note("follow_up_ignored", [outcome, time], message, hint, option="time")


def _explain_missing_estimate(report: EffectReport) -> Note:
    main, treatment = report.analyses.main, report.roles.treatment
    confounders, exclusions = report.plan.adjusted_for, report.list_exclusions(main)
    is_empty = len(exclusions) == len(report.study.sites)
    if confounders and not is_empty and main.is_complete and not main.weighting.has_overlap:
        message = (
            f"There is no estimate, because the arms do not overlap: {treatment!r} is determined "
            f"by {format_names(confounders)}, so no treated patient has a comparable control."
        )
        hint = (
            "Study a population in which either treatment could have been given. If a column only "
            "restates the treatment, exclude it."
        )
        return build_note("no_overlap", [treatment, *confounders], message, hint, option="exclude")
    message = f"There is no estimate: {_describe_failure(main)}."
    if is_empty:
        message = "There is no estimate: every site is left out, for the reasons given."
    hint = "Add sites or rows, or adjust for fewer confounders, which all sites have."
    return build_note(
        "no_estimate", [treatment, report.roles.outcome], message, hint, option="adjust"
    )


def _describe_failure(analysis: CohortAnalysis) -> str:
    if not analysis.is_complete:
        return _FAILURE_REASONS[FitStatus.WITHHELD]
    if analysis.fits.is_converged and not analysis.weighting.has_overlap:
        return "the covariates determine the treatment"
    failed = (fit.status for fit in analysis.fits.fits if not fit.is_converged)
    return _FAILURE_REASONS[next(failed, FitStatus.CONVERGED)]


def _describe_partial_overlap(report: EffectReport) -> Note:
    main = report.analyses.main
    associations = report.plan.screening.associations
    candidates = associations.keys() & report.plan.adjusted_for
    strongest = sorted(candidates, key=lambda name: (associations[name].treatment_p, name))[:1]
    population = "treated" if main.design.is_among_treated else "patients"
    message = (
        f"About {main.weighting.extreme_fraction:.0%} of the {population} have almost no "
        "counterpart in the other arm."
    )
    message += "".join(f" The strongest predictor of treatment is {name!r}." for name in strongest)
    if main.trimmed_row_count:
        message += " Differences and risk ratios apply to the others."
    hint = "The data say little about the effect in such patients. Consider excluding them."
    return build_note("partial_overlap", [report.roles.treatment, *strongest], message, hint)


def _list_omitted_confounders(report: EffectReport, *, is_settled: bool) -> list[str]:
    """Return the unnamed covariates, baseline or unordered, that predict treatment and outcome."""
    plan, role = report.plan, CovariateRole.CONFOUNDER if is_settled else CovariateRole.LATER
    return [
        name
        for name, test in plan.screening.associations.items()
        if (covariate := plan.covariates[name]).role is role
        and covariate.settled == is_settled
        and not covariate.used
        and max(test.treatment_p, test.outcome_p) < thresholds.SCREENING_LEVEL
    ]


def list_findings(
    report: EffectReport,
    sites: Mapping[str, SiteEffect],
    balance: list[CovariateBalance],
) -> Iterator[Note]:
    roles, main = report.roles, report.analyses.main
    pair = roles.treatment, roles.outcome
    yield from roles.findings
    yield from _list_covariate_findings(report)
    for site, summary in sites.items():
        yield from _list_site_findings(report, site, summary)
    if (count := main.baseline.missing_count) != 0:
        rows = "a few rows" if count is None else format_count(count, "row")
        message = f"Left out {rows} with a missing or invalid treatment, outcome or time."
        hint = "These are never imputed. If they differ from the rest, the estimate may be biased."
        yield build_note("missing_rows", pair, message, hint)
    for level, analysis in report.analyses.subgroups.items():
        subgroup, lost = f"The subgroup {roles.by} = {level}", report.list_exclusions(analysis)
        if not (analysis.estimates or analysis.one_sided):
            message = f"{subgroup} has no estimate: {_describe_failure(analysis)}."
        elif names := [site for site in lost if not sites[site].left_out]:
            message = f"{subgroup} excludes {format_names(names)}, where it has too few patients."
        else:
            continue
        hint = "Merge small levels to include them."
        yield build_note("subgroup_left_out", [str(roles.by)], message, hint)
    has_curve = report.analyses.dose_response is not None
    dose = report.study.get_entry(roles.treatment)
    if main.estimates and not has_curve and needs_dose_response(main.design, dose):
        message = f"No dose-response curve could be fitted to check the slope of {dose.name!r}."
        hint = "The slope assumes a straight line. To check that, compare groups of its values."
        yield build_note("linearity_unchecked", pair, message, hint)
    if (p_value := main.proportional_hazards_p) is not None and p_value < thresholds.NOMINAL_LEVEL:
        message = f"The hazard ratio changes during follow-up (p = {p_value:.2g})."
        hint = "Interpret it as an average over this follow-up, or compare the risks at a horizon."
        option = None if report.settings.horizon else "horizon"
        yield build_note("hazards_not_proportional", pair, message, hint, option=option)
    if names := [b.variable for b in balance if b.after > thresholds.MAX_STANDARDISED_DIFFERENCE]:
        message = f"After weighting, the arms still differ in {format_names(names)}."
        hint = "The estimate depends on the outcome model. Check the balance table."
        yield build_note("imbalance", names, message, hint)
    yield from _filter_study_notes(report)


def _list_covariate_findings(report: EffectReport) -> Iterator[Note]:
    treatment, fit = report.roles.treatment, report.analyses.main.fits.first
    for name, covariate in report.plan.covariates.items():
        if covariate.used and (role := covariate.role) not in BASELINE_ROLES:
            message = (
                f"{name!r} comes after the treatment. Adjusting for it biases the total effect of "
                f"{treatment!r}."
            )
            hint = "Omit it, or if it preceded the treatment, correct the knowledge."
            yield build_note(f"adjusted_for_{role}", [name], message, hint, option="knowledge")
    if names := _list_omitted_confounders(report, is_settled=False):
        message = (
            f"Not adjusted for {format_names(names)}, which predicted {treatment!r} and the "
            "outcome, and whose order in time is not given."
        )
        hint = "That is right for what follows the treatment. Add any that precedes it."
        yield build_note("unordered_covariates", names, message, hint, option="adjust")
    if names := report.analyses.imputed:
        count = len(report.analyses.main.design.imputations)
        message = f"Missing values of {format_names(names)} were imputed {count} times."
        hint = "The intervals allow for this, if the values are missing at random."
        yield build_note("filled_confounders", names, message, hint)
    event_count, width = (
        min(fit.event_count, fit.row_count - fit.event_count * (not fit.model.time)),
        fit.model.width,
    )
    if fit.is_converged and width > 1 and 0 < event_count < _MIN_EVENTS_PER_COEFFICIENT * width:
        message = f"There are under {_MIN_EVENTS_PER_COEFFICIENT} events per coefficient."
        hint = "The ratio may be too far from 1. Adjust for fewer covariates, or add sites."
        yield build_note("few_events", [report.roles.outcome], message, hint, option="adjust")


def _list_site_findings(report: EffectReport, site: str, summary: SiteEffect) -> Iterator[Note]:
    study, pair = report.study, (report.roles.treatment, report.roles.outcome)
    if summary.left_out:
        message = f"Left out of the estimate: {summary.left_out}."
        hint = "The pooled estimate applies to the patients of the other sites."
        if site in report.analyses.main.baseline.suppressions:
            hint = (
                "Excluding sites by their counts can cause bias. With three sites that set "
                "`pool_small_counts: true`, the minimum applies to their total."
            )
        yield build_note("left_out", pair, message, hint, site)
        return
    own_values = study.get_entry(pair[0]).site_values.get(site)
    if 0 in summary.arm_rows or (own_values and len(own_values.levels) == 1):
        message = f"All or nearly all of its patients have the same {pair[0]!r}."
        hint = "They inform the adjustment, but hardly the comparison of treatments."
        yield build_note("single_arm", pair[:1], message, hint, site)
    if absent := [n for n in report.plan.adjusted_for if site not in study.get_entry(n).sites]:
        message = f"Pooled without {format_names(absent)}: a root treatment is not confounded."
        hint = "No action is needed if the treatment was randomised at this site."
        yield build_note("not_adjusted", absent, message, hint, site)


def _filter_study_notes(report: EffectReport) -> Iterator[Note]:
    """Yield the study's notes, without those on what a site cannot model alone."""
    for note in report.study.notes:
        is_follow_up = set(note.columns) == {report.roles.outcome, report.roles.time}
        is_resolved = is_follow_up and note.kind == FindingKind.LIKELY_FOLLOW_UP
        if not is_resolved and note.kind not in {
            *CONSTANT_KINDS,
            FindingKind.RARE_LEVELS,
            _SELECTION_KIND,
        }:
            yield note
