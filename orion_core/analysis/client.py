"""The only path from the analysis to the sites: round trips, caching and progress."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from orion_core.analysis.codebook.opening import DESCRIBE_STAGE
from orion_core.analysis.study import Study
from orion_core.base.arrays import Ints
from orion_core.base.progress import Progress, ProgressCallback
from orion_core.messages.aggregation import SumRequest
from orion_core.messages.federation import Federation, Request


class SiteClient:
    """Sends one job's requests. Each call takes one round trip, or none if nothing is new.

    `stage` labels the progress reports.
    """

    def __init__(
        self, federation: Federation, study: Study, on_progress: ProgressCallback | None = None
    ) -> None:
        self._federation, self.study, self._on_progress = federation, study, on_progress
        self.stage = DESCRIBE_STAGE
        self._fit_count = 0
        self._site_caches: defaultdict[str, dict[Any, Any]] = defaultdict(dict)

    @property
    def round_count(self) -> int:
        return self._federation.round_count

    def send_requests[Response](
        self, requests: Mapping[str, Request[Response]]
    ) -> dict[str, Response]:
        """Send one request to each named site, without caching."""
        if not requests:
            return {}
        self._report_progress()
        responses = self._federation.send_requests(requests)
        self._fit_count += sum(request.fit_count for request in requests.values())
        return responses

    def fetch_totals(self, requests: Sequence[SumRequest]) -> list[Ints]:
        """Return the sum of all sites' shares for each request, without caching."""
        if not requests:
            return []
        self._report_progress()
        totals = self._federation.fetch_totals(requests)
        self._fit_count += len(self.study.sites) * sum(request.fit_count for request in requests)
        return totals

    def _report_progress(self) -> None:
        if self._on_progress:
            self._on_progress(Progress(self.stage, self.round_count, self._fit_count))

    def fetch_cached[Key: Hashable, Response, Value](
        self,
        keys_by_site: Mapping[str, Iterable[Key]],
        build_request: Callable[[str, list[Key]], Request[Response]],
        split_response: Callable[[str, Response], Iterable[Value]],
    ) -> dict[str, dict[Key, Value]]:
        """Return the value of each key at each site, and request only the uncached ones.

        `split_response` gives one value for each key that `build_request` received. Keys of
        different request types must never compare equal.
        """
        caches = self._site_caches
        requested = {site: dict.fromkeys(keys) for site, keys in keys_by_site.items()}
        uncached = {
            site: [key for key in keys if key not in caches[site]]
            for site, keys in requested.items()
        }
        requests = {site: build_request(site, keys) for site, keys in uncached.items() if keys}
        for site, response in self.send_requests(requests).items():
            caches[site].update(zip(uncached[site], split_response(site, response), strict=True))
        return {site: {key: caches[site][key] for key in keys} for site, keys in requested.items()}
