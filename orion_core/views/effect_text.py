"""The numbers and sentences that every view of an effect shares."""

from collections.abc import Sequence
from math import floor, log10

from orion_core.base.constants import TargetPopulation
from orion_core.base.text import format_count, format_list
from orion_core.results.effect import EffectResult, Interval, Measure, SiteEffect

NOT_ESTIMABLE = Interval(estimate=None, low=None, high=None)


def format_numbers(*values: float, is_ratio: bool = False) -> list[str]:
    """Format `values` with the same decimals, enough for two or three digits of their range."""
    value_range = max(values) - min(values) or abs(values[0]) or 1
    decimals = max(0, 1 - floor(log10(value_range / 4)))
    is_wide = is_ratio and max(values) >= 1e5 * min(values)
    if is_ratio and not is_wide:
        decimals = max(2, 1 - floor(log10(value_range)), -floor(log10(min(values))))
    if is_wide or decimals > 8 or max(map(abs, values)) >= 1e9:
        return [f"{value:.3g}" for value in values]
    return [f"{value:z,.{decimals}f}" for value in values]


def format_interval(interval: Interval | None, measure: Measure) -> str:
    if interval is None:
        return ""
    estimate, low, high = interval.estimate, interval.low, interval.high
    if estimate is not None and low is not None and high is not None:
        numbers = format_numbers(estimate, low, high, is_ratio=measure.is_ratio)
        return "{} ({} to {})".format(*numbers)
    if low is None and high is None:
        return "not estimable"
    return f"above {low:.3g}" if high is None else f"below {high:.3g}"


def format_arm_counts(counts: SiteEffect | EffectResult) -> list[str]:
    """Return "events/rows" for each arm, or the rows alone if the outcome has no events."""
    rows = _format_counts(counts.arm_rows)
    events = _format_counts(counts.arm_events)
    return [f"{e}/{n}" for e, n in zip(events, rows, strict=True)] if events else rows


def _format_counts(counts: Sequence[int | None]) -> list[str]:
    return ["*" if count is None else f"{count:,}" for count in counts]


def describe_arm_counts(result: EffectResult) -> str:
    """Return the legend of `format_arm_counts`."""
    sources: list[SiteEffect | EffectResult] = [result, *result.sites.values()]
    has_events = any(source.arm_events for source in sources)
    is_withheld = any(None in (*source.arm_rows, *source.arm_events) for source in sources)
    legend = f"Arms show {'events/patients' if has_events else 'patients'}"
    return legend + ("; * is a small count that is withheld." if is_withheld else ".")


def format_measure(result: EffectResult, measure: Measure) -> str:
    """Return the name of `measure` for this kind of outcome, with any horizon and population."""
    label, settings = measure.label, result.settings
    if measure is Measure.DIFFERENCE:
        label = "difference in means" if result.event is None else "risk difference"
    elif measure is Measure.ODDS_RATIO and result.event is None:
        label = "common odds ratio"
    elif measure is Measure.HAZARD_RATIO and settings.competing:
        label = "cause-specific hazard ratio"
    if measure.is_marginal and settings.horizon:
        label += f" at {settings.horizon:g}"
    if measure.is_marginal and settings.estimand is TargetPopulation.TREATED:
        label += " among the treated"
    return label[0].upper() + label[1:]


def get_analysis_label(result: EffectResult) -> str:
    """Return the label of `result.estimates`, which are crude if no covariate was used."""
    return "adjusted" if result.adjusted_for else "crude"


def describe_sample(result: EffectResult) -> str:
    included = result.included_sites
    text = f"From {format_count(result.row_count, 'patient')} at {format_list(included)}."
    excluded = [name for name in result.sites if name not in included]
    return text + (f" Left out: {format_list(excluded)}." if excluded else "")


def describe_adjustment(result: EffectResult) -> str:
    if not result.adjusted_for:
        return "Crude: stratified by site, with no covariates."
    return f"Adjusted for {format_list(['site', *result.adjusted_for])}."


def describe_order(result: EffectResult) -> str:
    """Return the order in time that the analyst gave."""
    knowledge, named = result.settings.knowledge, result.settings.adjust
    clauses = [" → ".join(f"[{', '.join(tier)}]" for tier in knowledge.tiers)]
    clauses += [f"{cause} → {effect}" for cause, effect in knowledge.required]
    if knowledge.roots:
        clauses.append(f"nothing causes {format_list(knowledge.roots)}")
    if named:
        clauses.append(f"the named confounders precede {result.treatment}")
    text = "; ".join(filter(None, clauses))
    return f"Order in time given: {text}." if text else "No order in time was given."


def describe_provenance(result: EffectResult) -> str:
    """Return the patients, the adjustment and the order in time behind the estimates."""
    return " ".join([describe_sample(result), describe_adjustment(result), describe_order(result)])


def list_crude_only_sites(result: EffectResult) -> list[str]:
    """Return the sites that could not be adjusted but are in the crude estimate."""
    crude = result.crude.get(result.measure)
    return [
        name
        for name, site in result.sites.items()
        if site.crude_only or (site.left_out and crude and name in crude.sites)
    ]


def describe_crude_sites(result: EffectResult) -> str:
    names = list_crude_only_sites(result)
    return f" Only the crude estimate includes {format_list(names)}." if names else ""
