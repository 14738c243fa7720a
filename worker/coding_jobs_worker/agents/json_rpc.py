"""The client's side of JSON-RPC over an agent's pipes."""

import asyncio
from collections.abc import Callable
from itertools import count
from typing import Any

from coding_jobs_worker.agent_process import AgentGone, AgentProcess, Message
from coding_jobs_worker.agents.driver import AgentError
from coding_jobs_worker.waiting import first_of


class RpcError(AgentError):
    def __init__(self, error: Message) -> None:
        super().__init__(error.get("message"))
        self.code = error.get("code")
        self.data = error.get("data")


class JsonRpc:
    def __init__(self, process: AgentProcess, on_message: Callable[[Message], None]) -> None:
        """`on_message` gets the agent's notifications and requests, in order."""
        self._process = process
        self._ids = count(1)
        self._calls: dict[object, asyncio.Future[Any]] = {}
        self._reading = asyncio.ensure_future(self._read(on_message))

    async def call(self, method: str, params: Message) -> Any:
        request_id = next(self._ids)
        self._calls[request_id] = answer = asyncio.get_running_loop().create_future()
        self._process.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        return await self.wait_for(answer)

    async def wait_for(self, outcome: asyncio.Future[Any]) -> Any:
        """Raises AgentGone if the agent's output ends first."""
        await first_of(outcome, self._reading)
        if not outcome.done():
            self._reading.result()
            raise AgentGone
        return outcome.result()

    def notify(self, method: str, params: Message | None = None) -> None:
        self._process.send({"jsonrpc": "2.0", "method": method, **({} if params is None else {"params": params})})

    def answer(self, request: Message, result: Message | None) -> None:
        """None says that we do not know the method."""
        body = {"error": {"code": -32601, "message": "not supported"}} if result is None else {"result": result}
        self._process.send({"jsonrpc": "2.0", "id": request["id"], **body})

    async def _read(self, on_message: Callable[[Message], None]) -> None:
        async for message in self._process.messages():
            if "method" in message:  # the agent numbers its own requests, so an id alone does not mark a response
                on_message(message)
            elif answer := self._calls.pop(message.get("id"), None):
                if "error" in message:
                    answer.set_exception(RpcError(message["error"]))
                else:
                    answer.set_result(message.get("result"))
