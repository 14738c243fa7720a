"""While a turn runs on the peer: its events and requests come here, and steers and answers go there."""

import asyncio
import re
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from coding_jobs.api import Json
from coding_jobs.errors import Refused
from coding_jobs.models import Event, Job, Request
from coding_jobs_worker.agents.peer.connection import Connection
from coding_jobs_worker.agents.peer.turns import Turns
from coding_jobs_worker.control import Control
from coding_jobs_worker.inbox import Prompt
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.requests import DECLINED
from coding_jobs_worker.verdict import CUT_OFF, LOST

_LOOK_SECONDS = 10
_RELAYED_DATA = ("tool", "subagent", "stream", "failed")
# Another attempt may already be following the turn, and a cancel would end that one too.
LEFT_TO_THE_NEXT = (CUT_OFF, LOST)


class Relay:
    def __init__(self, progress: Progress, control: Control, peer: Connection, turns: Turns, theirs: Job) -> None:
        self._progress, self._control, self._peer, self._turns = progress, control, peer, turns
        self._theirs = theirs
        self._receipts: dict[str, Prompt] = {}
        self._steering = asyncio.Lock()  # so that a steer's receipt is known before its delivery is
        self._requests: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self, prompt: Prompt, steers: asyncio.Queue[Prompt]) -> None:
        """Until the job has ended there. A stop of this job cancels it."""
        for work in (self._send_steers(steers), self._cancel_when_stopped(), self._watch()):
            self._start(work)
        if self._theirs.request:
            self._take_request(self._theirs.request)
        if self._theirs.prompt_delivered:
            prompt.delivered()
        try:
            done, _ = await asyncio.wait(
                [self._start(self._follow(prompt)), self._failure], return_when="FIRST_COMPLETED"
            )
            done.pop().result()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def report(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) and not self._failure.done():
                self._failure.set_exception(error)

        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(report)
        return task

    async def _cancel_when_stopped(self) -> None:
        verdict = await asyncio.shield(self._control.stopped)
        self._control.requests.withdraw()
        if verdict not in LEFT_TO_THE_NEXT:
            await self._peer.call(partial(self._peer.api.cancel, self._theirs.id))

    async def _watch(self) -> None:
        """A stream reconnects without a word, and no event says why a job is still queued."""
        said = None
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            theirs = await self._turns.show(self._theirs.id)
            if theirs.waiting_for not in (None, said) and not theirs.request:
                said = theirs.waiting_for
                self._progress.say("note", f"{self._peer.name}: {said}")

    async def _follow(self, prompt: Prompt) -> None:
        events = None

        def next_event() -> Json | None:
            nonlocal events
            attend = self._theirs.permission_level == "full"
            stream, events = events or self._peer.api.events(self._theirs.id, follow=True, attend=attend), None
            event, events = next(stream, None), stream  # a stream that has failed is opened anew
            return event

        while event := await self._peer.call(next_event):
            if event["seq"] > self._turns.state.seq:
                await self._on_event(Event.model_construct(**event), prompt)

    async def _on_event(self, event: Event, prompt: Prompt) -> None:
        progress, line = self._progress, f"{self._peer.name}: {event.text}"
        state = self._turns.record(seq=event.seq)
        data = {name: value for name, value in event.data.items() if name in _RELAYED_DATA}
        match event.kind, event.data:
            case "session", {"prompt_delivered": True}:
                prompt.delivered()
            case "session", {"session_id": str(session_id)} if re.fullmatch(r"[\w-]{1,100}", session_id):
                progress.session(session_id)
            case "steer", {"id": str(receipt)}:
                async with self._steering:
                    if steer := self._receipts.pop(receipt, None):
                        steer.delivered()
                    elif event.text:
                        progress.say("note", line, peer=state)
            case "usage", _:
                self._turns.count_usage(await self._turns.show(self._theirs.id))
            case "denied", _ if event.text.removeprefix("denied: ") not in progress.job.denied:
                progress.denied(event.text.removeprefix("denied: "))
            case _, {"request_id": str(request_id)}:
                if request := await self._peer.call(partial(self._peer.api.open_request, request_id)):
                    self._take_request(Request.model_validate(request))
            case "status", {"status": status}:
                if status != "waiting":  # so its request has had an answer, perhaps from someone there
                    for task in self._requests.values():
                        task.cancel()
                    self._requests.clear()
                if status in ("queued", "running"):
                    progress.say("note", line, peer=state)
            case "message" | "tool", _:
                progress.say(event.kind, event.text, data, peer=state)
            case "output", _:
                progress.output(event.text, data, peer=state)
            case "note", _ if event.text:
                progress.say("note", line, peer=state)

    async def _send_steers(self, steers: asyncio.Queue[Prompt]) -> None:
        """One that the peer refuses as too late opens the next turn."""
        while steer := await steers.get():
            async with self._steering:
                with suppress(Refused):
                    receipt = await self._tell(f"/jobs/{self._theirs.id}/steer", steer.text, steer.id)
                    self._receipts[receipt["id"]] = steer

    def _take_request(self, request: Request) -> None:
        if request.id not in self._requests:
            self._requests[request.id] = self._start(self._pass_on(request))

    async def _pass_on(self, request: Request) -> None:
        requests = self._control.requests
        if request.kind == "question":
            answer, response = await requests.ask(request.title, request.options), "answer"
        else:
            answer, response = await requests.approve(request.title, request.detail), "approve"
        if not self._control.stopped.done():
            path = f"/requests/{request.id}/{response if answer.granted else 'deny'}"
            with suppress(Refused):  # someone there was first
                await self._tell(path, answer.text.removeprefix(DECLINED).strip(), request.id)

    async def _tell(self, path: str, text: str, once: str) -> Json:
        body = {"text": text, "request_id": once}
        return dict(await self._peer.call(partial(self._peer.api.transport.request, "POST", path, body)))
