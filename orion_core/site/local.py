"""A site whose table this process can read. Agents and local runs both use it."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from orion_core.base.arrays import Bools, Ints
from orion_core.base.errors import InputError
from orion_core.base.names import fold_name
from orion_core.messages.aggregation import GroupMember, SiteGroup, SumRequest, SupportRequest
from orion_core.messages.attrition import AttritionRequest, AttritionSupport
from orion_core.messages.codebook import CodebookRequest, CodebookSupport, TableTagRequest
from orion_core.messages.cohort import CohortSupport
from orion_core.messages.describe import DescribeRequest
from orion_core.messages.effect import EffectSumRequest, SiteEffectRequest
from orion_core.messages.federation import Request
from orion_core.messages.limits import SiteLimits
from orion_core.messages.model_support import ModelSupport
from orion_core.messages.own_figures import EdgeFiguresRequest, ResidualScaleRequest
from orion_core.messages.regression_sums import DerivativesRequest
from orion_core.messages.score import FamilySumRequest
from orion_core.messages.shifts import PooledModelRequest
from orion_core.messages.signed import PairCountSupport, SignedTestRequest
from orion_core.messages.survival import CurvesRequest, CurvesSupport, HazardTrendRequest
from orion_core.site.attrition import compute_attrition_share, count_attrition_support
from orion_core.site.codebook.handler import CodebookHandler
from orion_core.site.effects.handler import EffectHandler
from orion_core.site.families.handler import FamilyHandler
from orion_core.site.families.kernels import FamilyKernels
from orion_core.site.preparation.rows import PreparedTable
from orion_core.site.regression.handler import RegressionHandler
from orion_core.site.scoring.scorer import ParallelScorer
from orion_core.site.shares import KeyedNoise, ShareContext
from orion_core.site.shifts.handler import compute_site_figures
from orion_core.site.signed.handler import SignedTestHandler
from orion_core.site.survival.curves import compute_curves_share, count_curves_support
from orion_core.site.survival.trend import compute_trend_share
from orion_core.site.tables.fingerprint import compute_fingerprint
from orion_core.site.tables.table import Table
from orion_core.site.workers import DaskExecutor, ThreadExecutor, get_shared_executor


class LocalSite:
    """A thread-safe request handler that caches its prepared table across jobs.

    `seed` keys the noise and seeds the coordinator's resamples. `scheduler` is a Dask executor or
    the address of a Dask scheduler.
    """

    def __init__(
        self,
        table: Table,
        limits: SiteLimits = SiteLimits(),  # noqa: B008
        seed: int = 0,
        threads: int | None = None,
        scheduler: str | DaskExecutor | None = None,
    ) -> None:
        self.table, self._limits, self._seed = table, limits, seed
        self._column_indices, self._threads = table.column_indices, ThreadExecutor(threads)
        cluster = get_shared_executor(scheduler) if isinstance(scheduler, str) else scheduler
        self._executor = cluster or self._threads
        self._cache: dict[str, Any] = {}
        self._lock = threading.RLock()
        self.kernels = FamilyKernels(lambda: self.rows, self._get_scorer, self._threads)
        self._signed_tests = SignedTestHandler(table, lambda: self.rows)
        self._families = FamilyHandler(table, self.kernels)
        self._regression = RegressionHandler(table.recorded, limits.controls_disclosure)
        self._effects = EffectHandler(table.site, self._regression)

    @property
    def rows(self) -> PreparedTable:
        """The imputed and shuffled rows that the graph's fits use."""
        min_count = self._limits.min_cell_count
        return self._get_cached("rows", lambda: PreparedTable(self.table, min_count))

    def handle_request[Response](self, request: Request[Response]) -> Response:
        """Return the response to `request`. Raise InputError if it is malformed or unsupported."""
        return cast(Response, self._dispatch_request(request))

    def _dispatch_request(self, request: object) -> object:
        match request:
            case EdgeFiguresRequest() | ResidualScaleRequest():
                context = self._build_context(SiteGroup((self.membership,)))
                return self._families.compute_own_figures(request, context)
            case DescribeRequest():
                return self._get_codebook().describe_table(request)
            case PooledModelRequest():
                context = self._build_context(SiteGroup((self.membership,)))
                return compute_site_figures(self._regression, request, context)
            case SiteEffectRequest():
                context = self._build_context(SiteGroup((self.membership,)))
                return self._effects.estimate_own_effects(request, context)
        raise InputError(f"Unsupported request type: {type(request).__name__}.")

    @property
    def membership(self) -> GroupMember:
        """What the other sites of a group learn of this one."""
        modelled = frozenset(map(fold_name, self._column_indices))
        columns = modelled.union(map(fold_name, self.table.recorded.column_indices))
        counts = self.table.row_count, self._limits.min_category
        return GroupMember(self.table.site, columns, *counts, columns - modelled)

    def compute_share(
        self, request: SumRequest, group: SiteGroup, support_total: Ints | None = None
    ) -> Ints:
        """Return this site's share, given the sum of `compute_support_share` over `group`."""
        context = self._build_context(group)
        if support := request.support:
            is_pooled = _find_pooled_counts(support, context)
            total = 0 if support_total is None else support_total
            counts = np.where(is_pooled, total, self._count_support(support))
            context = replace(context, support=counts)
        return self._dispatch_sum_request(request, context)

    def compute_support_share(self, request: SupportRequest, group: SiteGroup) -> Ints:
        """Return the site's counts, with zeros in the blocks that `group` does not pool."""
        is_pooled = _find_pooled_counts(request, self._build_context(group))
        return np.where(is_pooled, self._count_support(request), 0)

    def _dispatch_sum_request(self, request: SumRequest, context: ShareContext) -> Ints:
        if isinstance(request, CodebookRequest | TableTagRequest):
            return self._get_codebook().compute_share(request, context)
        match request:
            case SignedTestRequest():
                return self._signed_tests.compute_share(request, context)
            case FamilySumRequest():
                return self._families.compute_share(request, context)
            case AttritionRequest():
                return compute_attrition_share(request, self.table, context)
            case EffectSumRequest():
                return self._effects.compute_share(request, context)
            case HazardTrendRequest():
                return compute_trend_share(self._regression, request, context)
            case CurvesRequest():
                return compute_curves_share(self._regression, request, context)
            case DerivativesRequest():
                return self._regression.compute_share(request, context)
        raise InputError(f"Unsupported request type: {type(request).__name__}.")

    def _count_support(self, request: SupportRequest) -> Ints:
        if isinstance(request, CohortSupport):
            return self._effects.count_support(request.cohort)
        if isinstance(request, PairCountSupport):
            return self._signed_tests.count_support(request)
        if isinstance(request, CurvesSupport):
            return count_curves_support(self._regression, request)
        if isinstance(request, ModelSupport):
            return self._regression.count_support(request)
        if isinstance(request, AttritionSupport):
            return count_attrition_support(request, self.table, self._limits)
        if isinstance(request, CodebookSupport):
            return self._get_codebook().count_support(request)
        raise InputError(f"Unsupported request type: {type(request).__name__}.")

    def _build_context(self, group: SiteGroup) -> ShareContext:
        noise = None
        if self._limits.controls_disclosure:
            fingerprint = self._get_cached("fingerprint", lambda: compute_fingerprint(self.table))
            names = [member.site for member in group.members]
            key_material = ascii((self._seed, self.table.site, names)).encode() + fingerprint
            noise = KeyedNoise(hashlib.sha256(key_material).digest())
        return ShareContext(self._limits, self.table.row_count, group, noise)

    def _get_cached[Value](self, key: str, create: Callable[[], Value]) -> Value:
        with self._lock:
            if key not in self._cache:
                self._cache[key] = create()
            return cast(Value, self._cache[key])

    def _get_scorer(self, is_refined: bool = True) -> ParallelScorer:
        arguments = self.rows, self._limits, is_refined, self._executor
        return self._get_cached(f"scorer, {is_refined=}", lambda: ParallelScorer(*arguments))

    def _get_codebook(self) -> CodebookHandler:
        def get_ranks() -> list[Ints]:
            return [partition.ranks for partition in self.rows.partitions]

        arguments = self.table, self._limits, self._seed, get_ranks
        return self._get_cached("codebook", lambda: CodebookHandler(*arguments))


def _find_pooled_counts(request: SupportRequest, context: ShareContext) -> Bools:
    is_pooled = [context.is_pooled(block.columns) for block in request.blocks]
    return np.repeat(np.array(is_pooled, bool), [block.length for block in request.blocks])
