"""The formatted tables of an effect, shared by the summary, the report and the web page."""

from collections import defaultdict
from collections.abc import Iterator

from orion_core.base.text import format_count
from orion_core.results.effect import (
    ArmStatistic,
    DoseResponse,
    EffectResult,
    Estimate,
    Measure,
    OutcomeModelKind,
    SensitivityRange,
    SubgroupAnalysis,
)
from orion_core.views.effect_text import (
    NOT_ESTIMABLE,
    describe_adjustment,
    describe_arm_counts,
    describe_crude_sites,
    format_arm_counts,
    format_interval,
    format_measure,
    format_numbers,
    get_analysis_label,
)
from orion_core.views.survival_tables import tabulate_horizon
from orion_core.views.tables import ResultTable, format_p_value

_COEFFICIENT_SCALES = {
    OutcomeModelKind.LINEAR: "differences in the mean",
    OutcomeModelKind.LOGISTIC: "log odds ratios",
    OutcomeModelKind.PROPORTIONAL_ODDS: "log odds ratios of a higher level",
    OutcomeModelKind.POISSON: "log rate ratios",
    OutcomeModelKind.COX: "log hazard ratios",
}


def build_tables(result: EffectResult) -> list[ResultTable]:
    """Return the non-empty tables in display order. In a result of 0.2.0, two repeat by site."""
    curve = _tabulate_dose_response(result, result.dose_response) if result.dose_response else None
    leading = [_tabulate_pooled(result), _tabulate_sites(result)]
    tables = [
        *(reversed(leading) if result.sites_disagree else leading),
        tabulate_horizon(result),
        result.subgroups and _tabulate_subgroups(result, result.subgroups),
        _tabulate_diagnostics(result),
        result.range and _tabulate_sensitivity(result.range),
        _tabulate_covariates(result),
        _tabulate_coefficients(result),
        *(_tabulate_baseline(result, site) for site in (None, *result.sites)),
        *(_tabulate_balance(result, site) for site in (None, *result.sites)),
    ]
    tables.insert(len(leading) if curve and curve.is_detail else 0, curve)
    return [table for table in tables if table and table.rows]


def _format_estimate(
    estimates: dict[Measure, Estimate], measure: Measure, site: str | None = None
) -> str:
    if (estimate := estimates.get(measure)) is None:
        return ""
    return format_interval(estimate.pooled if site is None else estimate.sites.get(site), measure)


def _tabulate_pooled(result: EffectResult) -> ResultTable:
    header, note = ["", get_analysis_label(result), "p"], describe_adjustment(result)
    rows = [
        [
            format_measure(result, measure),
            format_interval(estimate.pooled, measure),
            format_p_value(estimate.pooled.p_value),
        ]
        for measure, estimate in result.estimates.items()
    ]
    if result.adjusted_for:
        header.append("crude")
        note += " The crude estimate is stratified by site only."
        note += describe_crude_sites(result)
        for row, measure in zip(rows, result.estimates, strict=True):
            row.append(_format_estimate(result.crude, measure))
    if result.clusters:
        note += f" Intervals allow for {format_count(result.clusters, 'cluster')}."
    title = f"{'Random-effects mean' if result.sites_disagree else 'Pooled'}, with 95% intervals"
    return ResultTable("pooled", title, header, rows, note)


def _tabulate_sites(result: EffectResult) -> ResultTable | None:
    measure = result.measure
    if not result.estimates and result.dose_response:
        return None
    weights = result.estimates[measure].weights if measure in result.estimates else {}
    sites = {name: site for name, site in result.sites.items() if not site.withheld}
    counts = [format_arm_counts(site) or [""] * len(result.arms) for site in sites.values()]
    columns = [(arm, [cells[k] for cells in counts]) for k, arm in enumerate(result.arms)]
    estimates = [
        "excluded" if site.left_out else _format_estimate(result.estimates, measure, name)
        for name, site in sites.items()
    ]
    has_crude = result.adjusted_for and result.estimates
    columns += [
        (get_analysis_label(result), estimates),
        ("weight", [f"{weights[name]:.0%}" if name in weights else "" for name in sites]),
        ("crude", [_format_estimate(result.crude, measure, n) if has_crude else "" for n in sites]),
        ("overlap", ["" if s.overlap is None else f"{s.overlap:.2f}" for s in sites.values()]),
    ]
    columns = [("", list(sites)), *(column for column in columns if any(column[1]))]
    notes = [describe_arm_counts(result)] if any(map(any, counts)) else []
    if any(site.overlap is not None for site in sites.values()):
        notes.append("Overlap is 1 in a trial, and 0 if the confounders determine the treatment.")
    if withheld_count := len(result.sites) - len(sites):
        notes.append(f"Pooled, but with no own estimate: {format_count(withheld_count, 'site')}.")
    header, cells = zip(*columns, strict=True)
    rows = list(map(list, zip(*cells, strict=True)))
    title = f"{measure.label.capitalize()} by site"
    return ResultTable("sites", title, list(header), rows, " ".join(notes))


def _tabulate_dose_response(result: EffectResult, curve: DoseResponse) -> ResultTable:
    rows = [
        [
            f"{p.dose:g}",
            "reference" if p.dose == curve.reference else format_interval(p, curve.measure),
        ]
        for p in curve.points
    ]
    note = (
        f"{describe_adjustment(result)} Tests of any effect: p {format_p_value(curve.p_value)}; "
        f"of nonlinearity: p {format_p_value(curve.nonlinearity_p)}."
    )
    title, header = (
        f"Dose-response: {result.treatment}",
        ["", format_measure(result, curve.measure)],
    )
    return ResultTable("dose_response", title, header, rows, note, is_detail=not curve.is_nonlinear)


def _tabulate_subgroups(result: EffectResult, subgroups: SubgroupAnalysis) -> ResultTable:
    measures = [m for m in result.estimates if any(m in e for e in subgroups.levels.values())]
    rows = []
    for level, estimates in subgroups.levels.items():
        intervals = [estimates[m].pooled if m in estimates else NOT_ESTIMABLE for m in measures]
        row_count = estimates[result.measure].pooled.rows if result.measure in estimates else None
        count = "" if row_count is None else f"{row_count:,}"
        rows.append([level, count, *map(format_interval, intervals, measures, strict=True)])
    p_values = map(subgroups.interaction_p.get, measures)
    rows.append(["p for interaction", "", *map(format_p_value, p_values)])
    header = ["", "patients", *(measure.label for measure in measures)]
    return ResultTable("subgroups", f"By {subgroups.variable}", header, rows)


def _tabulate_diagnostics(result: EffectResult) -> ResultTable:
    columns = [dict(_format_diagnostics(result, measure)) for measure in result.estimates]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
    header = ["", *(measure.label for measure in result.estimates)]
    return ResultTable("diagnostics", "Diagnostics", header, rows)


def _format_diagnostics(result: EffectResult, measure: Measure) -> Iterator[tuple[str, str]]:
    estimate = result.estimates[measure]
    if test := estimate.heterogeneity:
        yield "random effects", format_interval(estimate.random_effects, measure)
        yield "heterogeneity: I2 (p)", f"{test.i_squared:.0%} ({format_p_value(test.p_value)})"
    if e_value := estimate.e_value:
        contrast = f", for {e_value.per:g} more {result.treatment}" if e_value.per else ""
        yield (
            f"E-value (of the interval){contrast}",
            f"{e_value.estimate:,.2f} ({e_value.limit:,.2f})",
        )
    if size := estimate.detectable:
        sizes = format_numbers(1 / size, size, is_ratio=True) if measure.is_ratio else None
        yield "detectable with 80% power", " or ".join(sizes or format_numbers(size))
    if measure is result.measure and result.overlap is not None:
        yield "overlap", f"{result.overlap:.2f}"
    if measure is Measure.HAZARD_RATIO and result.proportional_hazards_p is not None:
        yield "proportional hazards: p", format_p_value(result.proportional_hazards_p)


def _tabulate_sensitivity(sensitivity: SensitivityRange) -> ResultTable:
    measure, rows = sensitivity.measure, []
    for alternative in sensitivity.alternatives:
        changes = (("with", alternative.added), ("without", alternative.removed))
        label = "; ".join(f"{change} {', '.join(names)}" for change, names in changes if names)
        rows.append([label, format_interval(alternative.pooled, measure)])
    low, high = format_numbers(sensitivity.low, sensitivity.high, is_ratio=measure.is_ratio)
    title, header = "Sensitivity to the covariates", ["", measure.label]
    note = f"The range is {low} to {high}. {sensitivity.remedy}"
    return ResultTable("sensitivity", title, header, rows, note, is_detail=not sensitivity.hangs_on)


def _tabulate_covariates(result: EffectResult) -> ResultTable:
    groups = defaultdict(list)
    for covariate in sorted(result.covariates, key=lambda covariate: not covariate.used):
        status = "used" if covariate.used else "not used"
        role = covariate.role + "?" * (not covariate.settled)
        groups[status, role, covariate.reason].append(covariate.variable)
    rows = [[*key, f"{', '.join(names)}: {reason}"] for (*key, reason), names in groups.items()]
    header = ["", "role", "variables and reason"]
    return ResultTable("covariates", "Covariates", header, rows, is_prose=True)


def _tabulate_coefficients(result: EffectResult) -> ResultTable | None:
    if result.model is None:
        return None
    rows = [
        [row.term, format_interval(row, Measure.DIFFERENCE), format_p_value(row.p_value)]
        for row in result.coefficients
    ]
    note = (
        f"Coefficients are {_COEFFICIENT_SCALES[result.model]}. Only that of {result.treatment} "
        "estimates a causal effect."
    )
    header = ["", "coefficient (95% interval)", "p"]
    return ResultTable("coefficients", "Outcome model", header, rows, note, is_detail=True)


def _tabulate_balance(result: EffectResult, site: str | None) -> ResultTable:
    balance = (result if site is None else result.sites[site]).balance
    rows = [[row.variable, f"{row.before:.2f}", f"{row.after:.2f}"] for row in balance]
    note = (
        "Correlations with the treatment, and with its residual given the confounders."
        if result.treated is None
        else "Standardised mean differences, before and after propensity score weighting."
    )
    title, header = "Balance" if site is None else f"Balance: {site}", ["", "before", "after"]
    return ResultTable("balance", title, header, rows, note, site=site, is_detail=True)


def _tabulate_baseline(result: EffectResult, site: str | None) -> ResultTable:
    source = result if site is None else result.sites[site]
    rows = []
    for row in source.table_one:
        suffix = ", mean (SD)" if row.level is None else f" = {row.level}"
        label = row.variable + (", missing" if row.is_missing else suffix)
        rows.append([label, *map(_format_statistic, row.arms, source.arm_rows, strict=True)])
    arms = [
        arm if count is None else f"{arm} (n = {count:,})"
        for arm, count in zip(result.arms, source.arm_rows, strict=False)
    ]
    title, header = "Table 1" if site is None else f"Table 1: {site}", [result.treatment, *arms]
    return ResultTable("table_one", title, header, rows, site=site, is_detail=True)


def _format_statistic(statistic: ArmStatistic, row_count: int | None) -> str:
    count, mean, sd = statistic.count, statistic.mean, statistic.sd
    if count is not None:
        return f"{count:,} ({count / row_count:.0%})" if row_count else f"{count:,}"
    return "withheld" if mean is None or sd is None else f"{mean:,.12g} ({sd:,.12g})"
