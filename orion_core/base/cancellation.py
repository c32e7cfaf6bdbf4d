"""Cancellation of blocking calls, which Python cannot interrupt from another thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, wait
from contextvars import ContextVar, copy_context
lazy import asyncio

from orion_core.base.errors import InputError

_POLL_SECONDS = 0.1
_cancellation = ContextVar[threading.Event]("cancellation")


async def run_cancellable[Result](
    executor: Executor | None, function: Callable[..., Result], *arguments: object
) -> Result:
    """Await `function` on `executor`. Cancelling the task also ends its `call_interruptibly`."""
    cancellation, context = threading.Event(), copy_context()
    context.run(_cancellation.set, cancellation)
    loop = asyncio.get_running_loop()
    try:
        return await loop.run_in_executor(executor, context.run, function, *arguments)
    finally:
        cancellation.set()


def call_interruptibly[Result](
    function: Callable[[], Result], interrupt: Callable[[], object]
) -> Result:
    """Return `function()`, or raise InputError once the enclosing `run_cancellable` is cancelled.

    After a cancellation or KeyboardInterrupt, `interrupt` should make `function` return. Both run
    on daemon threads, so the caller and the process can exit even if they block indefinitely.
    """
    future, cancellation = Future[Result](), _cancellation.get(threading.Event())

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except BaseException as error:  # noqa: BLE001 - raised again by `future.result`
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    try:
        while not wait([future], _POLL_SECONDS).done:
            if cancellation.is_set():
                raise InputError("reading was cancelled.")
        return future.result()
    finally:
        if not future.done():
            threading.Thread(target=interrupt, daemon=True).start()
            wait([future], 10 * _POLL_SECONDS)
