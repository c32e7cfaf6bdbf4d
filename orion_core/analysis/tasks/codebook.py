"""The codebook job, which fits nothing and reports conflicts instead of stopping for them."""

from collections.abc import Iterator
from importlib.metadata import version
from time import perf_counter

from orion_core.analysis.codebook.comparison import STRUCTURAL_KINDS
from orion_core.analysis.codebook.conflicts import Conflict, merge_study_lines
from orion_core.analysis.codebook.opening import describe_sites
from orion_core.analysis.codebook.variables import Variable, build_variable
from orion_core.analysis.study import Study, build_note
from orion_core.base.names import format_names
from orion_core.base.progress import ProgressCallback
from orion_core.base.settings import CodebookSettings
from orion_core.base.study import VariableDefinition
from orion_core.base.text import round_significant
from orion_core.messages.describe import ColumnKind
from orion_core.messages.federation import Federation
from orion_core.results.base import Note
from orion_core.results.codebook import (
    CodebookResult,
    CodebookVariable,
    ConflictScope,
    Distribution,
    LevelShare,
    SiteConflict,
)


def run_codebook(
    federation: Federation, settings: CodebookSettings, on_progress: ProgressCallback | None = None
) -> CodebookResult:
    """Describe each variable at each site, in at most three round trips."""
    start_time = perf_counter()
    summaries = describe_sites(federation, settings, on_progress, pools_all=True)
    study = Study(summaries, settings)
    conflict_notes = [conflict.to_note() for conflict in study.conflicts]
    return CodebookResult(
        rows=study.row_counts,
        total_rows=study.released_row_count,
        variables=[
            _build_entry(study, variable, settings)
            for variable in study.entries.values()
            if variable.is_summarised or variable.site_values or variable.name in study.variables
        ],
        conflicts=list(map(_build_conflict, study.conflicts)),
        study_lines=merge_study_lines(c.lines for c in study.conflicts if c.is_certain),
        findings=[*_list_withheld(study), *(n for n in study.notes if n not in conflict_notes)],
        attrition=study.attrition,
        settings=settings,
        version=version("orion-causal"),
        rounds=federation.round_count,
        seconds=round(perf_counter() - start_time, 4),
    )


def _build_entry(study: Study, variable: Variable, settings: CodebookSettings) -> CodebookVariable:
    name = variable.name
    definition = settings.study.get_variable(name) if settings.study else None
    sites: dict[str, Distribution | None] = dict.fromkeys(variable.sites)
    for site, values in variable.site_values.items():
        alone = build_variable(name, {site: values.kind}, {site: values}, None, definition)
        sites[site] = _build_distribution(study, alone, definition)
    return CodebookVariable(
        name=name,
        type=variable.kind,
        observed=variable.observed_count,
        pooled=_build_distribution(study, variable, definition) if variable.is_summarised else None,
        sites=sites,
    )


def _build_distribution(
    study: Study, variable: Variable, definition: VariableDefinition | None
) -> Distribution:
    low = centre = high = spread = None
    if variable.kind is ColumnKind.NUMERIC and variable.quantiles:
        low, centre, high = variable.compute_quantiles([0.1, 0.5, 0.9]).tolist()
        spread = round_significant(variable.spread, 2) if high > low else None
    units = {values.unit for values in variable.site_values.values()} - {""}
    units = {definition.unit} if definition and definition.unit else units
    row_count = sum(map(study.estimate_row_count, variable.sites))
    shares = zip(variable.levels, variable.level_shares, strict=True)
    return Distribution(
        type=variable.kind,
        unit=units.pop() if len(units) == 1 else None,
        levels=[LevelShare(label=label, share=round(share, 3)) for label, share in shares],
        other_values=variable.has_other_values,
        centre=centre,
        spread=spread,
        low=low,
        high=high,
        missing_share=round(max(1 - variable.rough_observed_count / row_count, 0), 3),
    )


def _build_conflict(conflict: Conflict) -> SiteConflict:
    scope = ConflictScope.EVERY_JOB if conflict.kind in STRUCTURAL_KINDS else ConflictScope.EFFECTS
    return SiteConflict(
        **conflict.to_note().model_dump(exclude={"site"}),
        site=conflict.site or None,
        stops=scope if conflict.is_certain else ConflictScope.NONE,
        study_lines=conflict.lines,
    )


def _list_withheld(study: Study) -> Iterator[Note]:
    sites = study.descriptions
    if names := [site for site in sites if not sites[site].releases_codebook]:
        message = f"The values at {format_names(names)} were not compared with the other sites'."
        yield build_note("no_codebook", [], message, "Ask for `release_codebook: true` there.")
    elif names := [site for site in sites if sites[site].row_count is None]:
        is_pooled = study.summaries.pooled_row_count is not None
        message = f"{format_names(names)} released no figures of their own, for too few rows."
        hint = (
            "They count in the pooled figures."
            if is_pooled
            else "Pooling takes three sites with `pool_small_counts: true`."
        )
        yield build_note("small_sites", [], message, hint)
