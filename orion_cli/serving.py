"""Logging and signal handling for a process that runs a coordinator or an agent."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import structlog

# Suppress the unstructured log lines of gRPC's C core, which reads this variable on import.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")


def run_service(service: Coroutine[Any, Any, None]) -> None:
    """Run `service` until SIGINT or SIGTERM has stopped it cleanly."""
    _configure_logging()
    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(_run_until_signal(service))


async def _run_until_signal(service: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(service)

    def cancel_once() -> None:
        if not task.cancelling():
            task.cancel()

    with suppress(NotImplementedError):  # On Windows, asyncio itself cancels on Ctrl-C.
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, cancel_once)
    await task


class _BestEffortLogger(structlog.WriteLogger):
    """A logger that drops lines on a write error, so that a full disk cannot stop the service."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = exception = msg


def _configure_logging() -> None:
    """Log to standard error as JSON lines, or as text on a terminal, never with local variables."""
    chain: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.format_exc_info,
    ]
    renderer: structlog.typing.Processor = (
        structlog.dev.ConsoleRenderer(
            repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
        )
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    logger = _BestEffortLogger(sys.stderr)
    structlog.configure([*chain, renderer], logger_factory=lambda *_: logger)
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=chain))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
