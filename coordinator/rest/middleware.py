"""ASGI middleware that limits the body size, sets default headers and records latency."""

import time

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coordinator.metrics import CoordinatorMetrics

MAX_BODY_MIB = 2


class RequestMiddleware:
    def __init__(self, app: ASGIApp, metrics: CoordinatorMetrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started_at, received_bytes = time.perf_counter(), 0

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > MAX_BODY_MIB * 1024**2:
                raise HTTPException(413, f"The body exceeds the limit of {MAX_BODY_MIB} MiB.")
            return message

        async def send_and_measure(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.setdefault("Cache-Control", "no-store")
                headers.setdefault("X-Content-Type-Options", "nosniff")
                operation = getattr(scope.get("route"), "name", "other")
                histogram = self._metrics.request_seconds.labels(operation, message["status"])
                histogram.observe(time.perf_counter() - started_at)
            await send(message)

        await self._app(scope, receive_within_limit, send_and_measure)
