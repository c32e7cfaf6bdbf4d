"""The methods section of an effect result."""

from collections.abc import Iterator

from orion_core.base.constants import TargetPopulation
from orion_core.base.names import fold_name
from orion_core.base.text import format_count, format_list
from orion_core.results.effect import CovariateRole, EffectResult, Measure, OutcomeModelKind
from orion_core.views.effect_text import describe_order
from orion_core.views.survival_tables import describe_curves

_MODEL_NAMES = {
    OutcomeModelKind.LINEAR: "linear regression",
    OutcomeModelKind.LOGISTIC: "logistic regression",
    OutcomeModelKind.PROPORTIONAL_ODDS: "proportional odds regression",
    OutcomeModelKind.POISSON: "Poisson regression with the log of person-time as an offset",
    OutcomeModelKind.COX: "Cox regression (Efron's method for ties)",
}
_SITE_SPECIFIC_METHODS = (
    "Each site fitted its own models. Odds and hazard ratios were estimated by summing the sites' "
    "profile likelihoods, and other measures by doubly robust estimation with ten-fold "
    "cross-fitting. Any missing covariates were imputed once."
)
_ASSUMPTIONS = (
    "A causal interpretation assumes no unmeasured confounding within a site, positivity, that the "
    "treatment affects no variable in the adjustment set, and that values are missing at "
    "random{censoring}. The pooled estimate applies to the patients at these sites."
)


def describe_methods(result: EffectResult) -> list[str]:
    estimand = result.question[:1].lower() + result.question[1:]
    if not result.estimates and not result.dose_response:
        opening = f"ORION {result.version} gave no estimate of the {estimand}."
        return [" ".join([opening, *_describe_excluded_sites(result)])]
    censoring = ", with censoring independent given the confounders" if result.time else ""
    return [
        " ".join([*_describe_data(result, estimand), *_describe_excluded_sites(result)]),
        " ".join(_describe_covariates(result)),
        " ".join(_describe_estimators(result)),
        " ".join(_describe_diagnostics(result)),
        _ASSUMPTIONS.format(censoring=censoring),
    ]


def _describe_data(result: EffectResult, estimand: str) -> Iterator[str]:
    sites = result.included_sites
    yield (
        f"The {estimand} was estimated from {format_count(result.row_count, 'patient')} at "
        f"{format_count(len(sites), 'site')} ({format_list(sites)}) with ORION {result.version}. "
        "Only summary statistics left the sites."
    )
    if missing_count := result.missing or sum(result.sites[name].missing or 0 for name in sites):
        yield f"Rows with a missing treatment, outcome or time ({missing_count:,}) were excluded."
    elif result.model and result.missing is None:
        yield "Any rows with a missing treatment, outcome or time were excluded."
    if result.imputed:
        yield (
            f"Missing values of {format_list(result.imputed)} were imputed {result.imputations} "
            "times by chained equations, from pooled models that included the treatment and the "
            "outcome. Estimates were combined by Rubin's rules."
        )


def _describe_excluded_sites(result: EffectResult) -> list[str]:
    sites = result.sites.items()
    return [f"Site {name} was excluded: {site.left_out}." for name, site in sites if site.left_out]


def _describe_covariates(result: EffectResult) -> Iterator[str]:
    settings = result.settings
    if result.adjusted_for:
        yield f"Estimates were adjusted for {format_list(['site', *result.adjusted_for])}."
    else:
        yield "Estimates are crude: they were stratified by site, with no covariates."
    yield describe_order(result)
    for note in result.findings:
        if note.kind == "not_adjusted":
            yield f"Site {note.site} was not adjusted for {format_list(note.columns)} (unmeasured)."
    if fold_name(result.treatment) in map(fold_name, settings.knowledge.roots):
        yield "The treatment was taken as randomised."
    if settings.adjust is not None:
        yield "The analyst specified the covariates."
    elif not settings.crude:
        yield (
            "Variables known to precede the treatment were included if they predicted it or the "
            "outcome (p < 0.01 in score tests over all sites)."
        )
        if result.model is None:
            yield "A causal graph estimated from the data ordered the other variables."
    if instruments := [c.variable for c in result.covariates if c.role is CovariateRole.INSTRUMENT]:
        yield f"Taken as instruments, which predict only the treatment: {format_list(instruments)}."
    if result.adjusted_for and settings.linear:
        yield "Each covariate entered as a linear term, or as indicators of its levels."
    elif result.adjusted_for:
        yield "Continuous covariates entered as splines where the sample size allowed."


def _describe_estimators(result: EffectResult) -> Iterator[str]:
    if result.model is None:
        yield _SITE_SPECIFIC_METHODS
        return
    settings = result.settings
    yield (
        f"The outcome was modelled by {_MODEL_NAMES[result.model]}, stratified by site and fitted "
        "to all patients by Newton's method on sums over the sites. Intervals are 95% Wald "
        "intervals."
    )
    if settings.entry:
        yield f"Patients entered the risk set at {settings.entry}."
    if settings.competing:
        yield (
            f"{result.outcome} = {format_list(settings.competing)} was a competing event, so the "
            "hazard ratio is cause-specific, and risks are cumulative incidences."
        )
    marginal = [measure for measure in result.estimates if measure.is_marginal]
    if marginal and not result.time:
        yield _describe_marginal_estimator(result)
    if result.curves:
        yield describe_curves(result)
    if marginal and result.time:
        yield (
            f"Risks and restricted mean times at {settings.horizon:g} were read from curves "
            "weighted by the inverse probability of treatment, with influence-function intervals. "
            "Censoring was assumed to be independent of the event within each arm."
        )
    if curve := result.dose_response:
        yield (
            f"The dose-response curve is a restricted cubic spline of {result.treatment}, with "
            f"{curve.reference:g} as the reference. Nonlinearity was assessed by a Wald test."
        )
    if result.clusters:
        yield (
            f"Standard errors are robust to correlation within each of the {result.clusters:,} "
            f"values of {settings.cluster}, with a t distribution for their number."
        )


def _describe_marginal_estimator(result: EffectResult) -> str:
    if result.treated is None:
        return "The difference per unit is the treatment's slope in a linear regression."
    subject = "The difference was" if result.event is None else "Risks and their contrasts were"
    is_att = result.settings.estimand is TargetPopulation.TREATED
    is_trimmed = any(note.kind == "partial_overlap" for note in result.cautions)
    return (
        f"{subject} estimated among {'the treated' if is_att else 'all patients'}"
        f"{', less those with extreme propensity scores,' if is_trimmed else ''} by augmented "
        "inverse probability weighting, with leave-one-out cross-fitting of the pooled treatment "
        "and outcome models. Those intervals were derived from the influence function."
    )


def _describe_diagnostics(result: EffectResult) -> Iterator[str]:
    if any(estimate.heterogeneity for estimate in result.estimates.values()):
        yield (
            "Heterogeneity between the sites' own estimates was assessed by Cochran's Q and I². "
            "The random-effects interval uses the DerSimonian–Laird variance with the modified "
            "Knapp–Hartung method."
        )
    if result.sites_disagree:
        yield "Sites disagreed in the sign of the effect, so only that interval is reported."
    if subgroups := result.subgroups:
        yield f"The effect was estimated in each level of {subgroups.variable}, and compared."
    if result.measure is Measure.HAZARD_RATIO and result.proportional_hazards_p is not None:
        test = "a score test for a trend in time" if result.model else "scaled Schoenfeld residuals"
        yield f"Proportional hazards were assessed by {test}."
    yield (
        "E-values follow VanderWeele and Ding. The detectable effect has 80% power at the "
        "two-sided 5% level, given the observed standard error. Small counts are withheld."
    )
