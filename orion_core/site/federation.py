"""A federation whose sites all run in this process."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any, Self

import numpy as np

from orion_core.base.arrays import Ints
from orion_core.base.blas import single_threaded_blas
from orion_core.base.errors import InputError
from orion_core.messages.aggregation import MIN_POOLING_SITES, SiteGroup, SumRequest, SupportRequest
from orion_core.messages.federation import Request
from orion_core.messages.limits import SiteLimits
from orion_core.site.local import LocalSite
from orion_core.site.tables.table import Table
from orion_core.site.workers import DaskExecutor, get_cpu_count

# Passes × rows per site. Smaller batches mostly hold the GIL, so threads would slow them down.
MIN_PARALLEL_WORK = 120_000


class LocalFederation:
    """Runs the sites concurrently. As a context manager, it limits BLAS to one thread."""

    def __init__(
        self,
        tables: Mapping[str, Table],
        limits: SiteLimits | Mapping[str, SiteLimits] = SiteLimits(),  # noqa: B008
        seed: int = 0,
        scheduler: str | None = None,
    ) -> None:
        self._cluster = DaskExecutor(scheduler) if scheduler else None
        limits_by_site = dict.fromkeys(tables, limits) if isinstance(limits, SiteLimits) else limits
        total_row_count = sum(table.row_count for table in tables.values())
        self._sites: dict[str, LocalSite] = {}
        for name, table in sorted(tables.items()):
            # Threads are proportional to rows, so that one large site does not run on one CPU.
            thread_count = -(-get_cpu_count() * table.row_count // total_row_count)
            self._sites[name] = LocalSite(
                table, limits_by_site[name], seed, thread_count, self._cluster
            )
        self._group = SiteGroup(tuple(site.membership for site in self._sites.values()))
        _check_row_counts(self._group, limits_by_site)
        self._support_totals: dict[SupportRequest | None, Ints | None] = {None: None}
        self.round_count = 0
        # The extra thread prevents the last site from running alone while other CPUs are idle.
        self._pool = ThreadPoolExecutor(get_cpu_count() + 1)

    @property
    def sites(self) -> Sequence[str]:
        return list(self._sites)

    def send_requests[T](self, requests: Mapping[str, Request[T]]) -> dict[str, T]:
        """Return each site's response to its request."""
        passes = {name: request.estimated_passes for name, request in requests.items()}
        responses = self._run_round(lambda n, site: site.handle_request(requests[n]), passes)
        return dict(zip(requests, responses, strict=True))

    def fetch_totals(self, requests: Sequence[SumRequest]) -> list[Ints]:
        """Return the sum of the sites' shares for each request. One process needs no masks."""
        group, known = self._group, self._support_totals
        supports = list(dict.fromkeys(r.support for r in requests if r.support not in known))
        if supports and len(group.members) >= MIN_POOLING_SITES:
            totals = self._sum_shares(supports, lambda s, r: s.compute_support_share(r, group))
            known.update(zip(supports, totals, strict=True))
        return self._sum_shares(
            requests, lambda s, r: s.compute_share(r, group, known.get(r.support))
        )

    def _sum_shares(
        self, requests: Sequence[Any], compute_share: Callable[[LocalSite, Any], Ints]
    ) -> list[Ints]:
        passes = dict.fromkeys(self._sites, sum(request.estimated_passes for request in requests))
        shares = self._run_round(lambda _, s: [compute_share(s, r) for r in requests], passes)
        return [reduce(np.add, site_shares) for site_shares in zip(*shares, strict=True)]

    def _run_round[T](
        self, call: Callable[[str, LocalSite], T], passes: Mapping[str, int]
    ) -> list[T]:
        """Apply `call` to each site in `passes`, in threads if it makes enough passes over rows."""
        self.round_count += 1
        work = sum(self._sites[name].table.row_count * count for name, count in passes.items())
        map_sites = self._pool.map if work >= MIN_PARALLEL_WORK * len(passes) else map
        return list(map_sites(lambda name: call(name, self._sites[name]), passes))

    def __enter__(self) -> Self:
        single_threaded_blas.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        single_threaded_blas.__exit__()
        if self._cluster:
            self._cluster.close()


def _check_row_counts(group: SiteGroup, limits: Mapping[str, SiteLimits]) -> None:
    """Raise InputError for a site whose agent would refuse the job for having too few rows."""
    total = sum(member.row_count for member in group.members)
    for member in group.members:
        site_limits = limits[member.site]
        is_pooled = site_limits.pools_small_counts and len(group.members) >= MIN_POOLING_SITES
        if (total if is_pooled else member.row_count) < site_limits.min_rows:
            raise InputError(
                f"Site {member.site!r} has fewer than {site_limits.min_rows} rows. Under its "
                "policy it contributes only among three or more sites that have as many in total."
            )
