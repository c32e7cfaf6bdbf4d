"""Executors for a site's tasks: a local thread pool or a Dask cluster."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cache
from typing import Any, cast
lazy from importlib.metadata import version

lazy from distributed import Client
lazy from distributed.comm.core import CommClosedError
lazy from distributed.utils import LoopRunner

from orion_core.base.errors import InputError, OrionError

# A task fails if the cluster has no workers at two consecutive polls.
WORKER_POLL_SECONDS = 15.0
CONNECT_SECONDS = 10
_DISTRIBUTION = "orion-causal"
_NO_WORKERS = "The Dask cluster has no workers. Start a worker and retry."

type TaskExecutor = ThreadExecutor | DaskExecutor
type Calls = Sequence[tuple[Any, ...]]


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use."""
    return os.process_cpu_count() or 1


class ThreadExecutor:
    """Runs tasks on `concurrency` threads, by default one per CPU."""

    def __init__(self, concurrency: int | None = None) -> None:
        self.concurrency = concurrency or get_cpu_count()

    def share_value(self, value: Any) -> Any:
        """Return a handle to pass in place of a large argument that many tasks take."""
        return value

    def map_tasks[Result](self, task: Callable[..., Result], calls: Calls) -> Iterator[Result]:
        """Yield the result of `task` for each tuple of arguments in `calls`, in order."""
        if min(self.concurrency, len(calls)) <= 1:
            yield from (task(*arguments) for arguments in calls)
            return
        with ThreadPoolExecutor(self.concurrency) as pool:
            yield from pool.map(task, *zip(*calls, strict=True))


class DaskExecutor:
    """Runs tasks on a Dask cluster. Its workers read rows, so it must be inside the site.

    It connects on first use, and again after the cluster restarts. It is thread-safe.
    """

    def __init__(self, address: str) -> None:
        self._address = address
        self._client: Any = None
        self._lock = threading.RLock()

    @property
    def concurrency(self) -> int:
        return max(1, sum(self._call_cluster(lambda client: client.nthreads()).values()))

    def share_value(self, value: Any) -> Any:
        return _SharedValue(value)

    def map_tasks[Result](self, task: Callable[..., Result], calls: Calls) -> Iterator[Result]:
        pending, futures = deque(calls), deque[Any]()

        def fetch_next_result(client: Any) -> Result:
            if not futures or futures[0].client is not client:
                futures.clear()
                futures.extend(self._submit_task(client, task, arguments) for arguments in pending)
            return cast(Result, _wait_for_result(futures[0]))

        while pending:
            yield self._call_cluster(fetch_next_result)
            del pending[0], futures[0]

    def check_workers(self) -> int:
        """Return the number of workers. Raise OrionError unless all run this release of ORION."""
        expected = version(_DISTRIBUTION)
        versions = self._call_cluster(lambda c: c.run(version, _DISTRIBUTION, on_error="return"))
        if not versions:
            raise OrionError(_NO_WORKERS)
        for worker in sorted(worker for worker in versions if versions[worker] != expected):
            raise OrionError(f"The Dask worker {worker} lacks ORION {expected}. Install it there.")
        return len(versions)

    def close(self) -> None:
        with self._lock:
            if self._client:
                self._client.close()
            self._client = None

    def _connect_client(self) -> Any:
        with self._lock:
            if self._client and self._client.status == "running":
                return self._client
            self.close()
            try:
                self._client = Client(  # type: ignore[no-untyped-call]
                    self._address, _get_event_loop(), CONNECT_SECONDS, set_as_default=False
                )
            except ImportError as error:
                message = '`scheduler` requires the `dask` extra: pip install ".[dask]".'
                raise InputError(message) from error
            except (OSError, ValueError) as error:
                raise OrionError(
                    f"Cannot connect to the Dask scheduler at {self._address}. Check the address, "
                    "and that the scheduler is running."
                ) from error
            return self._client

    def _call_cluster[Result](self, call: Callable[[Any], Result]) -> Result:
        """Return `call(client)`, retrying once on a new client if the cluster has restarted."""
        for _ in range(2):
            client = self._connect_client()
            try:
                return call(client)
            except Exception as error:
                is_lost = isinstance(error, CancelledError | CommClosedError)
                if not is_lost and client.status == "running":
                    raise
            with self._lock:
                if client is self._client:
                    self.close()
        raise OrionError(f"Lost the Dask scheduler at {self._address} twice. Check it and retry.")

    def _submit_task(self, client: Any, task: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        with self._lock:
            values = [a.get_future(client) if isinstance(a, _SharedValue) else a for a in arguments]
        return client.submit(task, *values, pure=False)


@cache
def get_shared_executor(address: str) -> DaskExecutor:
    """Return this process's executor for `address`, whose connection outlives any one table."""
    return DaskExecutor(address)


@cache
def _get_event_loop() -> Any:
    """Return the loop of all clients. A client that loses its scheduler would leak its own loop."""
    runner: Any = LoopRunner()
    runner.start()
    return runner.loop


def _wait_for_result(future: Any) -> Any:
    """Raise OrionError if the cluster has no workers, where Dask would block indefinitely."""
    empty_poll_count = 0
    while empty_poll_count < 2:
        try:
            return future.result(timeout=WORKER_POLL_SECONDS)
        except TimeoutError:
            if future.done():
                raise
        empty_poll_count = 0 if future.client.nthreads() else empty_poll_count + 1
    raise OrionError(_NO_WORKERS)


class _SharedValue:
    """An argument that is sent to the cluster once per connection."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._future: Any = None

    def get_future(self, client: Any) -> Any:
        if self._future is None or self._future.client is not client or self._future.cancelled():
            # Dask can recompute a task's result after its worker dies, but not scattered data.
            self._future = client.submit(_OpaqueValue(self._value), pure=False)
        return self._future


class _OpaqueValue:
    """A callable wrapper, which stops Dask from searching the value for keys and tasks."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __call__(self) -> Any:
        return self._value
