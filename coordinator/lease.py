"""The lease that makes a coordinator active for as long as the database confirms its lock."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from coordinator.store.active_lock import create_active_lock
from coordinator.store.database import Database

# The rest of `takeover_seconds` is left for stepping down before the database releases the lock.
_DURATION_FRACTION = 2 / 3


class Lease:
    def __init__(self, database: Database, takeover_seconds: float) -> None:
        self._database = database
        self._lock = create_active_lock(database, takeover_seconds)
        # A file lock cannot be taken from a live process, so it never expires.
        self._duration = math.inf if database.sqlite_file else _DURATION_FRACTION * takeover_seconds
        self._expires_at = -math.inf
        self._executor = ThreadPoolExecutor(1)

    @property
    def is_held(self) -> bool:
        """Whether the lease is unexpired. A frozen process sees the expiry as soon as it wakes."""
        return time.monotonic() < self._expires_at

    async def try_acquire(self) -> bool:
        return await self._confirm_lock(self._lock.try_acquire, self._duration)

    async def try_renew(self) -> bool:
        remaining = self._expires_at - time.monotonic()
        return remaining > 0 and await self._confirm_lock(self._lock.is_held, remaining)

    def release(self) -> None:
        """Release the lock, and abort running queries, which must not commit after a takeover."""
        self._expires_at = -math.inf
        self._database.abort_connections()
        self._executor.submit(self._lock.release)

    async def _confirm_lock(self, check_lock: Callable[[], bool], timeout: float) -> bool:
        started_at, loop = time.monotonic(), asyncio.get_running_loop()
        try:
            async with asyncio.timeout(timeout if timeout < math.inf else None):
                is_locked = await loop.run_in_executor(self._executor, check_lock)
        except TimeoutError:
            self.release()
            return False
        self._expires_at = started_at + self._duration if is_locked else -math.inf
        return self.is_held
