"""Lets workers reach the dispatcher's private Redis on its own port, under its TLS. Redis asks for the password."""

import asyncio
from pathlib import Path

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from coding_jobs.transport import notice_cuts


class _Pipe(asyncio.Protocol):
    """One end of a relayed connection. It reads only as fast as the other end writes."""

    def __init__(self, other: asyncio.Transport) -> None:
        self._other = other

    def data_received(self, data: bytes) -> None:
        self._other.write(data)

    def pause_writing(self) -> None:
        self._other.pause_reading()

    def resume_writing(self) -> None:
        self._other.resume_reading()

    def connection_lost(self, error: Exception | None) -> None:
        self._other.close()


def with_redis_relay(redis_socket: Path) -> type[asyncio.Protocol]:
    class HttpOrRedis(HttpToolsProtocol):
        _is_http = False
        _relaying: asyncio.Task[None] | None = None
        _waiting = b""

        def data_received(self, data: bytes | memoryview) -> None:
            """A Redis command starts with an asterisk, and no HTTP request does."""
            self._is_http = self._is_http or not (self._relaying or data[:1] == b"*")
            if self._is_http:
                return super().data_received(data)
            self._waiting += data
            if not self._relaying:
                self._unset_keepalive_if_required()
                self.connections.discard(self)
                self.transport.pause_reading()
                self._relaying = self.loop.create_task(self._relay(self.transport))
            return None

        async def _relay(self, client: asyncio.Transport) -> None:
            try:
                server, _ = await self.loop.create_unix_connection(lambda: _Pipe(client), str(redis_socket))
            except OSError:
                return client.close()
            if client.is_closing():
                return server.close()
            # A machine that vanishes closes nothing, and would keep its connections for good.
            notice_cuts(client.get_extra_info("socket"))
            client.set_protocol(_Pipe(server))
            server.write(self._waiting)
            return client.resume_reading()

    return HttpOrRedis
