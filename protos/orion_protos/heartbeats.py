"""The detection of a dead stream, at both ends, on links of any speed.

gRPC's pings cannot do it: on a slow link they wait behind megabytes of data.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from orion_protos.v1.agent_pb2 import CoordinatorMessage, Heartbeat, SiteMessage

# Each end sends a heartbeat after this idle time, and one before each large message.
HEARTBEAT_SECONDS = 5
LARGE_MESSAGE_BYTES = 32 * 1024
# A stream is dead after this silence, plus the time for an announced message at the lowest rate.
SILENCE_TIMEOUT_SECONDS = 20
MIN_BYTES_PER_SECOND = 4000


async def add_heartbeats[Message: (CoordinatorMessage, SiteMessage)](
    outbox: asyncio.Queue[Message], message_type: type[Message]
) -> AsyncIterator[Message]:
    """Yield the messages to write, without end."""
    while True:
        try:
            message = await asyncio.wait_for(outbox.get(), HEARTBEAT_SECONDS)
        except TimeoutError:
            message = message_type(heartbeat=Heartbeat())
        if (size := message.ByteSize()) > LARGE_MESSAGE_BYTES:
            yield message_type(heartbeat=Heartbeat(next_message_bytes=size))
        yield message


async def read_until_silent[Message: (CoordinatorMessage, SiteMessage)](
    read: Callable[[], Awaitable[Any]], message_type: type[Message]
) -> AsyncIterator[Message]:
    """Yield messages until the stream ends. Raise TimeoutError if it falls silent."""
    timeout: float = SILENCE_TIMEOUT_SECONDS
    while isinstance(message := await asyncio.wait_for(read(), timeout), message_type):
        transfer_seconds = message.heartbeat.next_message_bytes / MIN_BYTES_PER_SECOND
        timeout = SILENCE_TIMEOUT_SECONDS + transfer_seconds
        yield message
