"""The rounds of one job, which are replayed from the store if possible and otherwise sent."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import Any

from coordinator.errors import JobInterruptedError, SiteError
from coordinator.jobs.exchange import SiteExchange, WaitReason
from coordinator.jobs.failures import combine_refusals
from coordinator.jobs.messages import Payloads, RoundRequest
from coordinator.jobs.resources import JobResources
from coordinator.models import Job, JobProgress, SiteWait
from coordinator.store.jobs import StoredResponse
from orion_core.base.names import fold_name
from orion_core.base.settings import EffectSettings
from orion_protos.v1 import agent_pb2 as pb
from orion_protos.v1.aggregation_pb2 import Group
from orion_protos.v1.requests_pb2 import AnyRequest

SLOW_ROUND_SECONDS = 5
REFUSAL_GRACE_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.02


class RoundExecutor:
    """Calls `on_wait` whenever `waits` may have changed."""

    def __init__(self, job: Job, resources: JobResources, on_wait: Callable[[], None]) -> None:
        self.progress = job.progress
        self._terms = _build_job_terms(job)
        self._opening_terms = pb.JobTerms(
            study=study.canonical_json if (study := job.request.study) else ""
        )
        self._opening_terms.MergeFrom(self._terms)
        self._resources = resources
        self._on_wait = on_wait
        self._timeouts: dict[WaitReason, float] = {
            "offline": job.request.wait_seconds,
            "approval": resources.config.approval_hours * 3600,
            "working": resources.config.reply_hours * 3600,
        }
        self._exchanges: list[SiteExchange] = []
        self._round_start_time = math.inf

    @property
    def waits(self) -> list[SiteWait]:
        return [exchange.wait for exchange in self._exchanges if exchange.wait]

    @property
    def slow_sites(self) -> list[str]:
        if time.monotonic() - self._round_start_time < SLOW_ROUND_SECONDS:
            return []
        return [exchange.site for exchange in self._exchanges if exchange.is_working]

    async def replay_round(self, round_: RoundRequest) -> Payloads | None:
        """Return the stored payloads, or None if there are none or the requests have changed."""
        if round_.number >= self.progress.rounds:
            return None
        load = partial(self._resources.store.jobs.load_round, self._terms.id, round_.number)
        stored = await self._resources.store_client.call_with_retry(self._terms.id, load)
        if {site: entry.request_hash for site, entry in stored.items()} != round_.request_hashes:
            return None
        return {site: entry.payload for site, entry in stored.items()}

    async def send_round(self, round_: RoundRequest) -> Payloads:
        """Return every site's payload. Cancellation or one site's failure cancels all requests."""
        self.progress = self.progress.model_copy(update={"stage": round_.stage})
        self._exchanges, registry = self._build_exchanges(round_), self._resources.connections
        try:
            if not round_.number:  # The sites need each other's keys to introduce themselves.
                keys = await _gather_tasks(e.fetch_member_key(registry) for e in self._exchanges)
                for exchange in self._exchanges:
                    exchange.attach_group(Group(keys=keys))
            with self._resources.metrics.round_seconds.time():
                self._round_start_time = time.monotonic()
                batches = await _gather_tasks(map(self._fetch_responses, self._exchanges))
            return {
                exchange.site: pb.ResponseBatch(responses=responses).SerializeToString()
                for exchange, responses in zip(self._exchanges, batches, strict=True)
            }
        finally:
            self._exchanges, self._round_start_time = [], math.inf

    async def save_round(self, round_: RoundRequest, payloads: Payloads) -> None:
        """Store `payloads`, retrying until that succeeds so that no request is sent twice."""
        hashes, job_id = round_.request_hashes, self._terms.id
        stored = {site: StoredResponse(hashes[site], payload) for site, payload in payloads.items()}
        progress = JobProgress(stage=round_.stage, rounds=round_.number + 1, fits=round_.fit_count)
        save = partial(
            self._resources.store.jobs.save_round, job_id, round_.number, stored, progress
        )
        if not await self._resources.store_client.call_with_retry(job_id, save):
            raise JobInterruptedError
        self.progress = progress

    async def _fetch_responses(self, exchange: SiteExchange) -> list[pb.SiteResponse]:
        """After a refusal, give the other sites time to refuse too, so that one error names all."""
        try:
            return await exchange.fetch_responses(self._resources.connections)
        except SiteError:
            if not exchange.refusal:
                raise
        deadline = time.monotonic() + REFUSAL_GRACE_SECONDS
        while any(other.is_working for other in self._exchanges) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        raise combine_refusals([other.refusal for other in self._exchanges if other.refusal])

    def _build_exchanges(self, round_: RoundRequest) -> list[SiteExchange]:
        bodies = {
            request_hash: list(map(AnyRequest.FromString, parts))
            for request_hash, parts in round_.parts_by_hash.items()
        }
        exchanges = []
        for site, request_hash in sorted(round_.request_hashes.items()):
            version = round_.dataset_versions.get(site, "")
            # The site stores the study, so later requests need only its digest.
            terms = self._terms if version else self._opening_terms
            build_part = partial(pb.SiteRequest, job=terms, dataset_version=version)
            parts = [build_part(body=body) for body in bodies[request_hash]]
            exchanges.append(SiteExchange(site, parts, self._timeouts, self._on_wait))
            if site in round_.groups:
                exchanges[-1].attach_group(Group.FromString(round_.groups[site]))
        return exchanges


async def _gather_tasks[T](coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run `coroutines` concurrently. Cancellation or the first exception cancels them all."""
    tasks = list(map(asyncio.create_task, coroutines))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _build_job_terms(job: Job) -> pb.JobTerms:
    """Return the description of `job` that sites approve, audit and enforce."""
    settings = job.request.settings
    named_columns = settings.named_columns if isinstance(settings, EffectSettings) else ()
    named_keys = set(map(fold_name, [*named_columns, job.request.outcome or ""]))
    return pb.JobTerms(
        id=job.id,
        analyst=job.analyst,
        purpose=job.request.purpose,
        dataset=job.request.dataset or "",
        variables=settings.variables and (*settings.variables, *named_columns),
        resamples=job.request.stability,
        outcome=job.request.outcome or "",
        treatment=job.request.treatment or "",
        study_digest=settings.study.digest if settings.study else "",
        exclude=[name for name in settings.exclude if fold_name(name) not in named_keys],
        skips_graph_search=not job.request.searches_graph,
    )
