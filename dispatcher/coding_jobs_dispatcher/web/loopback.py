"""The local stack's port for the page. It is shut until someone asks, and then stays the same across restarts."""

import asyncio
import logging
import socket
from contextlib import AbstractContextManager, nullcontext

import uvicorn
from starlette.types import ASGIApp

from coding_jobs.errors import Refused
from coding_jobs.home import Home

_PORT_FILE = "web-port"
_log = logging.getLogger(__name__)


class _SecondServer(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # they are the main server's


class LoopbackPort:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._file = home.state / _PORT_FILE
        self._serving: tuple[int, uvicorn.Server, asyncio.Task[None]] | None = None

    def reopen(self, app: ASGIApp) -> None:
        try:
            if self._file.exists():
                self.open(app, int(self._file.read_text()))
        except (Refused, ValueError) as error:
            _log.warning("The page's port stays shut: %s", error)

    def open(self, app: ASGIApp, port: int | None) -> int:
        if self._serving and port in (None, self._serving[0]):
            return self._serving[0]
        try:
            listening = socket.create_server(("127.0.0.1", port or 0))
        except OSError as error:
            cause = error.strerror and error.strerror.partition(" (")[0]
            raise Refused(f"Cannot listen on port {port} ({cause}); choose another with --port.") from None
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stop()
        port = int(listening.getsockname()[1])
        self._home.save(_PORT_FILE, str(port))
        options = uvicorn.Config(app, lifespan="off", log_config=None, access_log=False, timeout_graceful_shutdown=1)
        server = _SecondServer(options)
        self._serving = port, server, asyncio.create_task(server.serve([listening]))
        return port

    def stop(self) -> asyncio.Task[None] | None:
        """Returns what to wait for."""
        if not self._serving:
            return None
        (_, server, task), self._serving = self._serving, None
        server.should_exit = True
        return task

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)
