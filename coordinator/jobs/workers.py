"""The worker processes in which searches run.

A separate process keeps a search from blocking the event loop, lets its memory be measured and
reclaimed, and isolates the coordinator from its crashes.
"""

import asyncio
import gc
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import traceback
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn

import psutil

from coordinator.jobs.messages import (
    LENGTH_PREFIX,
    JobOutcome,
    Payloads,
    RoundRequest,
    encode_frame,
)
from coordinator.jobs.search import run_worker
from coordinator.models import Job
from orion_core.analysis.structure.order_search import warm_up_search

WorkerMessage = RoundRequest | JobOutcome

# Python retains much of the memory that it frees, so a worker that grew by more is not reused.
MAX_REUSABLE_BYTES = 32 * 1024**2
# REST and the agents' streams take priority when CPU is scarce.
NICENESS = 10


class WorkerDiedError(Exception):
    """A worker process exited or closed its socket."""


class SearchWorker:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._process: psutil.Process | None = None
        self._initial_rss = 0
        self._is_busy = True
        self._is_awaiting_responses = False

    @property
    def used_bytes(self) -> int:
        """The growth in resident memory since start. The rest is shared with the coordinator."""
        with suppress(psutil.Error):
            if self._process:
                return int(self._process.memory_info().rss) - self._initial_rss
        return 0

    @property
    def is_reusable(self) -> bool:
        return not (self._is_busy or self._reader.at_eof() or self.used_bytes > MAX_REUSABLE_BYTES)

    async def receive_pid(self) -> None:
        try:
            self._process = psutil.Process(await self._receive_message())
        except psutil.Error:
            raise WorkerDiedError from None
        self._initial_rss = self.used_bytes
        self._is_busy = False

    async def exchange_message(self, message: Job | Payloads) -> WorkerMessage:
        """Send a job or a round's responses, and return the next round or the outcome."""
        self._is_busy = True
        self._writer.write(encode_frame(message))
        received: WorkerMessage = await self._receive_message()
        self._is_busy, self._is_awaiting_responses = False, isinstance(received, RoundRequest)
        return received

    def abandon_job(self) -> None:
        if self._is_awaiting_responses:
            self._is_awaiting_responses = False
            self._writer.write(encode_frame(None))

    def kill(self) -> None:
        self._writer.transport.abort()
        with suppress(psutil.Error):
            if self._process:
                self._process.kill()

    async def _receive_message(self) -> Any:
        try:
            (length,) = LENGTH_PREFIX.unpack(await self._reader.readexactly(LENGTH_PREFIX.size))
            return pickle.loads(await self._reader.readexactly(length))
        except EOFError, ConnectionError:
            raise WorkerDiedError from None


class SearchWorkerPool:
    """A pool that forks, so it must precede any thread, database connection or gRPC server."""

    def __init__(self) -> None:
        warm_up_search()
        self._idle: list[SearchWorker] = []
        self._fork_server = _start_fork_server() if sys.platform == "linux" else None

    @asynccontextmanager
    async def acquire_worker(self) -> AsyncGenerator[SearchWorker]:
        while self._idle and not self._idle[-1].is_reusable:
            self._idle.pop().kill()
        is_new = not self._idle
        worker = await self._start_worker() if is_new else self._idle.pop()
        try:
            if is_new:
                await worker.receive_pid()
            yield worker
        finally:
            if worker.is_reusable and len(self._idle) < (os.cpu_count() or 1):
                worker.abandon_job()
                self._idle.append(worker)
            else:
                worker.kill()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()
        if self._fork_server:
            self._fork_server.close()

    async def _start_worker(self) -> SearchWorker:
        parent_end, child_end = socket.socketpair()
        with child_end:
            if not self._try_fork(child_end):
                context = multiprocessing.get_context("spawn")
                context.Process(target=run_worker, args=(child_end,), daemon=True).start()
        return SearchWorker(*await asyncio.open_connection(sock=parent_end))

    def _try_fork(self, connection: socket.socket) -> bool:
        """Return False if the platform cannot fork safely or the fork server has died."""
        with suppress(ConnectionError):
            if self._fork_server:
                return bool(socket.send_fds(self._fork_server, [b"."], [connection.fileno()]))
        return False


def _start_fork_server() -> socket.socket:
    """Fork a copy of this process that forks a worker for each socket sent to the returned one.

    The fork server of `multiprocessing` would repeat all imports at every coordinator start.
    """
    parent_end, child_end = socket.socketpair()
    gc.freeze()  # Keeps garbage collection from copying the shared pages.
    if os.fork() == 0:
        parent_end.close()
        _run_fork_server(child_end)
    child_end.close()
    return parent_end


def _run_fork_server(control_socket: socket.socket) -> NoReturn:
    os.setpgid(0, 0)
    try:
        os.nice(NICENESS)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while descriptors := socket.recv_fds(control_socket, 1, 1)[1]:
            # If the fork fails, closing the socket notifies the coordinator.
            with socket.socket(fileno=descriptors[0]) as connection, suppress(OSError):
                if os.fork() == 0:
                    control_socket.close()
                    _run_forked_worker(connection)
    finally:
        # The coordinator has exited, cleanly or not, so kill this process and all workers.
        os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)


def _run_forked_worker(connection: socket.socket) -> NoReturn:
    try:
        run_worker(connection)
    except Exception:  # noqa: BLE001 - must not unwind into frames inherited from the parent
        traceback.print_exc()
    finally:
        os._exit(0)
