"""The comparison of the sites' codebooks.

A job stops if a conflict could change a number that it reports, and otherwise reports a finding.
A graph is scored on each site's own labels and scale, so only a table that is counted twice and
variables that are split between two names change it. An effect pools the values of its roles and
covariates, so any conflict in those columns changes it.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations

from orion_core.analysis.codebook.conflicts import Conflict
from orion_core.analysis.codebook.levels import (
    find_level_conflicts,
    find_swapped_codes,
    find_type_conflict,
)
from orion_core.analysis.codebook.names import find_aliases
from orion_core.analysis.codebook.scales import declares_unit, find_scale_conflicts
from orion_core.analysis.codebook.summaries import SiteSummaries
from orion_core.analysis.codebook.variables import Variable
from orion_core.base.errors import QuestionKind
from orion_core.base.names import fold_name, format_names
from orion_core.base.study import StudyDefinition
from orion_core.messages.codebook import ROW_TAG_COUNT
from orion_core.messages.describe import ValueFlag

# The kinds that stop every job.
STRUCTURAL_KINDS = frozenset({QuestionKind.DUPLICATE_SITE, QuestionKind.SIMILAR_NAMES})
_MIN_SHARED_FRACTION = 0.65
# A table that is smaller by more than this has too few of the larger one's row tags to tell.
_MIN_SIZE_RATIO = 0.15


def find_conflicts(
    summaries: SiteSummaries,
    variables: Mapping[str, Variable],
    study: StudyDefinition,
    named: frozenset[str],
) -> list[Conflict]:
    """Return the conflicts among `variables`. `named` ones are never taken for aliases."""
    conflicts = list(_list_duplicate_sites(summaries))
    # A data dictionary states that its variables are distinct.
    aliases = [] if study.variables else find_aliases(variables, named)
    conflicts += aliases
    site_values = {name: dict(variable.site_values) for name, variable in variables.items()}
    for conflict in aliases:
        name, alias = conflict.columns
        if summary := site_values[alias].pop(conflict.site, None):
            site_values[name][conflict.site] = summary
    uncertain = {(c.site, c.columns[0]) for c in aliases if not c.is_certain}
    for name, values in site_values.items():
        found = [
            *find_level_conflicts(name, values, study),
            *find_scale_conflicts(name, values, study, has_role=name in summaries.roles),
        ]
        found += filter(None, [find_type_conflict(variables[name])])
        if not found and name in summaries.roles:
            is_outcome = fold_name(name) == fold_name(summaries.roles.outcome)
            found += find_swapped_codes(name, values, study, is_outcome=is_outcome)
        if not found:
            found += _list_small_site_conflicts(variables[name], summaries, study)
        conflicts += [c for c in found if (c.site, name) not in uncertain]
    return conflicts


def _list_duplicate_sites(summaries: SiteSummaries) -> Iterator[Conflict]:
    """Yield each site whose table equals an earlier one, or shares most rows of the smaller."""
    tags, copies = summaries.table_tags, set[str]()
    for first, second in combinations(tags, 2):
        is_equal = tags[first].table == tags[second].table != 0
        if second not in copies and (is_equal or _share_most_rows(summaries, first, second)):
            copies.update([second] * is_equal)
            what = "the same table" if is_equal else "largely the same rows"
            message = f"The sites {first!r} and {second!r} have {what}, which would count twice."
            yield Conflict(
                QuestionKind.DUPLICATE_SITE, second, (), message, "Keep only one of them."
            )


def _share_most_rows(summaries: SiteSummaries, *sites: str) -> bool:
    """Return whether the tags show that the larger table contains most rows of the smaller."""
    first, second = map(summaries.table_tags.__getitem__, sites)
    smaller, larger = sorted(summaries.descriptions[site].row_count or 1 for site in sites)
    is_unique = first.has_unique_rows and second.has_unique_rows
    fraction = max(smaller / larger, _MIN_SIZE_RATIO) if is_unique else 1
    return len(first.rows & second.rows) >= _MIN_SHARED_FRACTION * fraction * ROW_TAG_COUNT


def _list_small_site_conflicts(
    variable: Variable, summaries: SiteSummaries, study: StudyDefinition
) -> Iterator[Conflict]:
    if ValueFlag.DISCORDANT_SCALE not in variable.flags:
        return
    name = variable.name
    sites = [site for site in variable.sites if summaries.descriptions[site].row_count is None]
    is_confirmed = any(declares_unit(study, site, name) for site in sites)
    yield Conflict(
        QuestionKind.DIFFERENT_UNITS,
        sites[0] if len(sites) == 1 else "",
        (name,),
        f"All values of {name!r} are far from the other sites' at one of the sites that are too "
        f"small to release their own: {format_names(sites)}.",
        "Ask them to check the unit, and give it under that site's `units`. A factor of 1 confirms "
        "that it is the same.",
        is_certain=not is_confirmed,
    )
