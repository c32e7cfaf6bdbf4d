"""A loopback TCP relay that injects latency, a slow link, resets and packet loss."""

import asyncio
import math
import ssl
import threading
from contextlib import suppress
from typing import Self


class TcpRelay:
    """Forward connections to `target_port` on 127.0.0.1, adding `delay` seconds per round trip."""

    def __init__(self, target_port: int, delay: float = 0, tls: ssl.SSLContext | None = None):
        self.target_port = target_port
        self.delay = delay
        self.bytes_per_second = math.inf
        # While true, all data is discarded and the connections stay open, as in a partition.
        self.is_partitioned = False
        self._writers: set[asyncio.StreamWriter] = set()
        self._started = threading.Event()
        server = self._run_server(tls)
        self._thread = threading.Thread(target=asyncio.run, args=(server,), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._started.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def reset_connections(self) -> None:
        """Reset every open connection. New connections are still accepted."""
        self._loop.call_soon_threadsafe(self._abort_transports)

    def _abort_transports(self) -> None:
        for writer in list(self._writers):
            writer.transport.abort()

    async def _run_server(self, tls: ssl.SSLContext | None) -> None:
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._handle_client, "127.0.0.1", 0, ssl=tls)
        self.port = server.sockets[0].getsockname()[1]
        self._started.set()
        await self._closing.wait()
        server.close()
        self._abort_transports()

    async def _handle_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        with suppress(OSError, asyncio.CancelledError):
            source, sink = await asyncio.open_connection("127.0.0.1", self.target_port)
            await asyncio.gather(self._copy_stream(reader, sink), self._copy_stream(source, writer))
        writer.close()

    async def _copy_stream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        # Each item is (delivery time, data). Empty data marks the end of the stream.
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def deliver_chunks() -> None:
            while (chunk := await in_flight.get())[1]:
                await asyncio.sleep(chunk[0] - self._loop.time())
                await asyncio.sleep(len(chunk[1]) / self.bytes_per_second)
                if not writer.is_closing():
                    writer.write(chunk[1])

        self._writers.add(writer)
        delivery_task = asyncio.create_task(deliver_chunks())
        with suppress(OSError):
            while data := await reader.read(int(min(1 << 16, self.bytes_per_second / 10))):
                if not self.is_partitioned:
                    in_flight.put_nowait((self._loop.time() + self.delay / 2, data))
        in_flight.put_nowait((0, b""))
        await delivery_task
        self._writers.discard(writer)
        writer.close()
