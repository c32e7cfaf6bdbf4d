"""Fair-share scheduling of jobs, within limits on their number and total memory."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime

from coordinator.errors import JobAbortedError
from coordinator.models import ErrorCode, JobError, JobRequest, Site
from orion_core.base.names import fold_name

GB = 10**9

# A search scores three or four families per ordered pair of variables, and about two per variable
# in each resample. Each family takes a few Python objects, and its costs one array entry per site.
_BASE_BYTES = 16 * 10**6
_BYTES_PER_PAIR = 800
_BYTES_PER_PAIR_AND_SITE = 400


def estimate_memory(request: JobRequest, sites: Sequence[str], registry: Iterable[Site]) -> int:
    """Estimate a job's memory in bytes, for admission only: a running job's memory is measured."""
    if not request.searches_graph:
        return _BASE_BYTES
    dataset_columns = (
        dataset.columns
        for site in registry
        if site.name in sites
        for dataset in site.datasets
        if request.dataset in (None, dataset.name)
    )
    excluded = set(map(fold_name, request.exclude))
    name_lists = [request.variables] if request.variables else dataset_columns
    width = max((len(set(map(fold_name, names)) - excluded) for names in name_lists), default=0)
    pair_count = width * (width + 2 * request.stability)
    return _BASE_BYTES + pair_count * (_BYTES_PER_PAIR + _BYTES_PER_PAIR_AND_SITE * len(sites))


@dataclass(eq=False)
class Reservation:
    """A job's request for one slot and `memory` bytes."""

    analyst: str
    submitted_at: datetime
    memory: int
    # Set for a job that was running during several crashes. Only one such job runs at a time, so
    # that the next crash is not attributed to the others.
    is_quarantined: bool
    # Notifies the job that it must release its slot at its next round.
    on_preempt: Callable[[], None]
    is_preempted: bool = False
    is_backfilled: bool = False
    granted: asyncio.Event = field(default_factory=asyncio.Event)


class JobScheduler:
    def __init__(self, slot_count: int, memory_limit: int) -> None:
        self.memory_limit = memory_limit
        self._slot_count = slot_count
        self._running: set[Reservation] = set()
        self._queued: set[Reservation] = set()

    @property
    def _free_memory(self) -> int:
        return self.memory_limit - sum(reservation.memory for reservation in self._running)

    def check_memory(self, required: int) -> None:
        """Raise JobAbortedError if a job of `required` bytes could not run even by itself."""
        if required > self.memory_limit:
            message = (
                f"The job needs about {required / GB:.3g} GB of memory or more, and the "
                f"coordinator's limit is {self.memory_limit / GB:.3g} GB. Use fewer variables or "
                "resamples, or have the admin raise `job_memory_gb`."
            )
            raise JobAbortedError(JobError(code=ErrorCode.TOO_LARGE, message=message))

    @asynccontextmanager
    async def acquire_slot(self, reservation: Reservation) -> AsyncGenerator[None]:
        self._queued.add(reservation)
        try:
            self._grant_slots()
            await reservation.granted.wait()
            yield
        finally:
            self._queued.discard(reservation)
            self._running.discard(reservation)
            self._grant_slots()

    def try_extend(self, reservation: Reservation, used_bytes: int) -> bool:
        """Extend `reservation` to `used_bytes`. Return False if too little memory is free."""
        if used_bytes - reservation.memory > self._free_memory:
            return False
        reservation.memory = max(reservation.memory, used_bytes)
        return True

    def _grant_slots(self) -> None:
        """Repeatedly grant a slot to the oldest job of the analysts who hold the fewest.

        When a job lacks memory, later jobs may start within the memory that it would leave free,
        so that they cannot delay it (EASY backfilling).
        """
        slot_counts = Counter(reservation.analyst for reservation in self._running)

        def get_rank(reservation: Reservation) -> tuple[int, datetime]:
            return slot_counts[reservation.analyst], reservation.submitted_at

        candidates, blocked = set(self._queued), None
        while candidates:
            candidate = min(candidates, key=get_rank)
            candidates.remove(candidate)
            if candidate.is_quarantined and any(other.is_quarantined for other in self._running):
                continue
            if len(self._running) >= self._slot_count:
                # Preempt the newest job of the largest share, if that makes the shares more even.
                newest = max(self._running, key=get_rank)
                is_uneven = slot_counts[newest.analyst] > slot_counts[candidate.analyst] + 1
                if is_uneven and not any(other.is_preempted for other in self._running):
                    newest.is_preempted = True
                    newest.on_preempt()
                return
            available = self._free_memory
            if blocked:
                backfilled = sum(other.memory for other in self._running if other.is_backfilled)
                available = min(available, self.memory_limit - blocked.memory - backfilled)
            if candidate.memory > available:
                blocked = blocked or candidate
                continue
            candidate.is_backfilled = blocked is not None
            slot_counts[candidate.analyst] += 1
            self._queued.remove(candidate)
            self._running.add(candidate)
            candidate.granted.set()
