"""The round trips that open a job: the sites' own descriptions, and then the group's."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched

from orion_core.analysis.attrition import build_attrition_request
from orion_core.analysis.codebook.variables import Variable, build_variable
from orion_core.base.labels import parse_numbers
from orion_core.base.names import fold_name
from orion_core.base.study import StudyDefinition
from orion_core.messages.aggregation import MIN_POOLING_SITES, SumRequest
from orion_core.messages.attrition import AttritionCounts, AttritionRequest
from orion_core.messages.codebook import (
    MAX_QUERIES,
    CodebookRequest,
    ColumnQuery,
    TableTagRequest,
    TableTags,
)
from orion_core.messages.describe import (
    ColumnKind,
    DescribeRequest,
    DescribeResponse,
    PooledSummary,
    RoleColumns,
    ValueFlag,
    ValueSummary,
)
from orion_core.messages.federation import Federation
from orion_core.messages.findings import CONSTANT_KINDS, FindingKind


@dataclass(frozen=True)
class SiteSummaries:
    """All that the sites release before any fit. `pooled` is keyed by folded name."""

    descriptions: Mapping[str, DescribeResponse]
    pooled: Mapping[str, PooledSummary] = field(default_factory=dict)
    pooled_row_count: int | None = None
    table_tags: Mapping[str, TableTags] = field(default_factory=dict)
    attrition_counts: AttritionCounts | None = None
    roles: RoleColumns = field(default_factory=RoleColumns)

    @cached_property
    def names(self) -> dict[str, str]:
        """Maps each folded name to its most frequent local name. Lower case wins a tie."""
        votes: Counter[str] = Counter()
        for site in self.descriptions.values():
            votes.update(set(site.kinds).union(*(finding.columns for finding in site.findings)))
        return {fold_name(n): n for n in sorted(votes, key=lambda name: (votes[name], name))}

    def build_variables(self, study: StudyDefinition | None = None) -> dict[str, Variable]:
        """Return every recorded column by canonical name, in name order."""
        kinds: defaultdict[str, dict[str, ColumnKind]] = defaultdict(dict)
        values: defaultdict[str, dict[str, ValueSummary]] = defaultdict(dict)
        for site, description in sorted(self.descriptions.items()):
            for finding in description.findings:
                if finding.kind is FindingKind.FOLLOW_UP:
                    kinds[fold_name(finding.columns[0])][site] = ColumnKind.NUMERIC
                elif finding.kind in CONSTANT_KINDS:
                    kinds[fold_name(finding.columns[0])][site] = ColumnKind.BINARY
            for name, kind in description.kinds.items():
                kinds[fold_name(name)][site] = kind
            for summary in description.values:
                values[fold_name(summary.name)][site] = summary
        variables = {}
        for key in sorted(kinds, key=self.names.__getitem__):
            name, definition = self.names[key], study.get_variable(key) if study else None
            pooled = self.pooled.get(key)
            variables[name] = build_variable(name, kinds[key], values[key], pooled, definition)
        return variables


def fetch_summaries(
    federation: Federation,
    request: DescribeRequest,
    study: StudyDefinition | None,
    *,
    pools_all: bool,
) -> SiteSummaries:
    """Describe the sites in one round trip, and their group in up to two more.

    The group's summary covers the columns of sites that withheld their own. With `pools_all` it
    covers every column whose figures are rough, since a label may be rare at each site.
    """
    descriptions = federation.send_requests(dict.fromkeys(federation.sites, request))
    roles = _add_declared_times(request.roles, descriptions)
    summaries = SiteSummaries(dict(sorted(descriptions.items())), roles=roles)
    requests: list[SumRequest] = [*_build_codebook_requests(summaries, request, pools_all)]
    if sites := _list_possible_copies(summaries.descriptions, pools_all):
        requests.append(TableTagRequest(sites))
    if study:
        requests.append(build_attrition_request(study, federation.sites))
    totals = federation.fetch_totals(requests) if requests else []
    for sent, total in zip(requests, totals, strict=True):
        match sent:
            case CodebookRequest():
                row_count, released = sent.decode_total(total)
                pooled = {**summaries.pooled, **{fold_name(s.name): s for s in released}}
                summaries = replace(summaries, pooled=pooled, pooled_row_count=row_count)
            case TableTagRequest():
                summaries = replace(summaries, table_tags=sent.decode_total(total))
            case AttritionRequest():
                summaries = replace(summaries, attrition_counts=sent.decode_total(total))
    return summaries


def _build_codebook_requests(
    summaries: SiteSummaries, request: DescribeRequest, pools_all: bool
) -> list[CodebookRequest]:
    sites = summaries.descriptions.values()
    is_allowed = all(site.releases_codebook and site.pools_small_counts for site in sites)
    has_small_site = any(site.row_count is None for site in sites)
    if not is_allowed or len(sites) < MIN_POOLING_SITES or not (pools_all or has_small_site):
        return []
    roles = summaries.roles
    selected = set(map(fold_name, request.variables or summaries.names))
    selected = selected.union(map(fold_name, roles.names)) - set(map(fold_name, request.excluded))
    queries = []
    for name, variable in summaries.build_variables().items():
        own = variable.site_values.values()
        is_rough = any(summary.observed_count is None for summary in own)
        is_needed = not variable.is_summarised or (pools_all and is_rough)
        if is_needed and fold_name(name) in selected and len(variable.sites) >= MIN_POOLING_SITES:
            is_numeric = set(variable.site_kinds.values()) == {ColumnKind.NUMERIC}
            is_numeric &= parse_numbers(variable.levels) is not None
            has_levels = not any(ValueFlag.MANY_VALUES in summary.flags for summary in own)
            has_quantiles = is_numeric and not variable.is_summarised
            queries.append(ColumnQuery(name, has_levels, has_quantiles))
    batches = list(batched(queries, MAX_QUERIES, strict=False)) or [()] * has_small_site
    return [CodebookRequest(batch, roles) for batch in batches]


def _add_declared_times(
    roles: RoleColumns, descriptions: Mapping[str, DescribeResponse]
) -> RoleColumns:
    times = {
        finding.columns[0]
        for description in descriptions.values()
        for finding in description.findings
        if finding.kind is FindingKind.FOLLOW_UP
        and fold_name(finding.columns[-1]) == fold_name(roles.outcome)
    }
    return replace(roles, times=tuple(sorted(times.union(roles.times))))


def _list_possible_copies(
    descriptions: Mapping[str, DescribeResponse], compares_all: bool
) -> tuple[str, ...]:
    """Return the sites to tag. Unless `compares_all`, those whose exact figures equal another's."""
    if not all(description.releases_codebook for description in descriptions.values()):
        return ()
    sites = defaultdict(list)
    for site, description in descriptions.items():
        exact = [v for v in description.values if v.observed_count is not None]
        figures = sorted((v.quantiles, v.rough_level_counts) for v in exact)
        sites[() if compares_all else (description.row_count, *figures)].append(site)
    return tuple(sorted(site for group in sites.values() if group[1:] for site in group))
