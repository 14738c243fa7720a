"""Serves a job's tools to its agent, from the runner, at an address that only that agent is told."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import wraps
from typing import Any

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from coding_jobs.errors import CodingJobsError
from coding_jobs.home import Home
from coding_jobs.plan import JOB_SERVER
from coding_jobs.store import OUTAGES, Store
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.tools.delegation import Delegation
from coding_jobs_worker.tools.simple import SimpleTools


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the runner's."""
        yield


def _with_plain_errors(tool: Callable[..., Awaitable[str]]) -> Callable[..., Awaitable[str]]:
    @wraps(tool)
    async def guarded(**arguments: Any) -> str:
        try:
            return await tool(**arguments)
        except (CodingJobsError, *OUTAGES) as error:
            raise ToolError(str(error)) from None

    return guarded


@asynccontextmanager
async def serve_tools(home: Home, store: Store, assignment: Assignment) -> AsyncIterator[None]:
    server, simple = MCPServer(JOB_SERVER, log_level="ERROR"), SimpleTools(store, assignment)
    for name in assignment.job.tools:
        tool = Delegation(home, assignment).delegate if name == "delegate" else getattr(simple, name)
        server.add_tool(_with_plain_errors(tool), name, structured_output=False)
    secret_path, listener = f"/{os.urandom(16).hex()}", socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    assignment.sandbox.open_port(port)
    assignment.tools_url = f"http://127.0.0.1:{port}{secret_path}"
    app = server.streamable_http_app(streamable_http_path=secret_path, stateless_http=True)
    http = _Server(uvicorn.Config(app, log_level="critical", access_log=False, timeout_graceful_shutdown=0))
    serving = asyncio.ensure_future(http.serve([listener]))
    try:
        yield
    finally:
        http.should_exit = True
        await serving
