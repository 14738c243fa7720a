"""Approvals and questions: what is decided at once, and what parks the job until a person answers."""

import asyncio
import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from coding_jobs.models import Blocked, Job, Order, Request, now
from coding_jobs.plan import Plan
from coding_jobs.store import OUTAGES
from coding_jobs.text import one_line, shorten
from coding_jobs_worker.answer import Answer
from coding_jobs_worker.inbox import Inbox
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.verdict import Verdict
from coding_jobs_worker.waiting import first_of

_MAX_DETAIL_CHARACTERS = 200_000
_LOOK_SECONDS = 1.0
DECLINED = "The user declined."
_UNANSWERED = Verdict("waiting", "unanswered")


_NOBODY_THERE = Answer(False, "This job may not do that. Go on without it, and say so in your answer.")
_WITHDRAWN = Answer(False, "The job is being stopped before the user could answer.")


def _remedy(job: Job, title: str) -> Blocked | None:
    """For a file tool. Its title has a whole path only if that is outside the worktree."""
    tool, _, subject = title.partition(" ")
    if job.permission_level != "edit" or tool == "$" or not subject.startswith(("/", "../")):
        return None
    path = os.path.normpath(os.path.join(job.worktree_path or "", subject))
    if tool.lower() in ("read", "grep", "glob"):
        return Blocked(setting="readable", entry=path)
    return Blocked(setting="writable", entry=os.path.dirname(path))


class Requests:
    def __init__(
        self,
        plan: Plan,
        progress: Progress,
        inbox: Inbox,
        stop: Callable[[Verdict], None],
        is_slot_wanted: Callable[[], bool],
    ) -> None:
        self._plan = plan
        self._progress = progress
        self._inbox = inbox
        self._stop = stop
        self._is_slot_wanted = is_slot_wanted
        self._one_at_a_time = asyncio.Lock()
        self._open: tuple[str, asyncio.Future[Order | None]] | None = None
        self._granted_once: list[str] = []
        self._granted_always: set[str] = set()
        self._hosts: set[str] = set()  # the titles of requests that only one connection waits for
        self._is_withdrawn = False
        self._more_follow = False
        self._held: list[Order] = []  # answers that the agent gets only with that to its last question

    @property
    def is_waiting(self) -> bool:
        return self._open is not None

    async def approve(self, title: str, detail: str = "") -> Answer:
        """`title` is the command, or the tool and its file. `detail` is the rest, such as a diff."""
        job = self._progress.job
        if job.permission_level == "full":
            return Answer(True)
        answer = _NOBODY_THERE
        if job.ask and job.permission_level != "safe":
            answer = await self._park("approval", title, detail, [])
        if not answer.granted and answer is not _WITHDRAWN:
            blocked = _remedy(job, title) if answer is _NOBODY_THERE else None
            how = f"; to allow it, add its folder to {blocked.setting} in config.toml" if blocked else ""
            self._progress.denied(title + how, blocked)
        return answer

    async def opens(self, destination: str) -> Answer:
        """Whether a person lets the job reach a host that is not listed."""
        job = self._progress.job
        if not job.ask or job.permission_level == "safe" or job.by_member:
            return Answer(False)
        self._hosts.add(title := f"network access to {destination}")
        return await self._park("approval", title, "", [])

    async def ask(self, question: str, options: list[str], more_follow: bool = False) -> Answer:
        return await self._park("question", question, "", options, more_follow)

    def ask_after_turn(self, questions: list[tuple[str, list[str]]]) -> None:
        """Kept on the job, since the turn may end in a suspension. Several become one request, without options."""
        earlier, redact = self._progress.job.open_question, self._progress.redact
        titles, options = zip(*filter(None, [earlier, *questions]), strict=True)
        title = shorten(redact("\n".join(titles)), _MAX_DETAIL_CHARACTERS)
        self._progress.say("note", "", open_question=(title, [] if titles[1:] else list(map(redact, options[0]))))

    async def ask_open_question(self) -> Answer | None:
        if not (question := self._progress.job.open_question):
            return None
        self._progress.say("note", "", open_question=None)
        return await self.ask(*question)

    def receive(self, order: Order) -> None:
        """An answer to the open request, or to one that an earlier attempt was suspended on."""
        assert order.request
        if order.always:
            self._granted_always.add(order.request.fingerprint)
        if self._open and self._open[0] == order.request.id and not self._is_withdrawn:
            self._held.append(order)
            if not (order.granted and self._more_follow):
                for heard in self._held if order.granted else [order]:
                    self._inbox.mark_delivered(heard)
                self._held = []
            self._open[1].set_result(order)
        elif order.granted and order.id not in self._progress.job.orders_delivered:
            self._granted_once.append(order.request.fingerprint)

    def withdraw(self) -> None:
        """The agent is being stopped. The request stays open on the job, in case this is a suspension."""
        self._is_withdrawn = True
        if self._open and not self._open[1].done():
            self._open[1].set_result(None)

    async def _park(
        self, kind: Literal["approval", "question"], title: str, detail: str, options: list[str], more: bool = False
    ) -> Answer:
        fingerprint = hashlib.sha256(repr((kind, title, detail)).encode()).hexdigest()
        async with self._one_at_a_time:
            if self._is_withdrawn:
                return _WITHDRAWN
            if kind == "approval" and self._uses_a_grant(fingerprint):
                return Answer(True)
            request = self._request(kind, title, detail, options, fingerprint)
            answered: asyncio.Future[Order | None] = asyncio.get_running_loop().create_future()
            self._open, self._more_follow = (request.id, answered), more
            try:
                line = f"waiting: {kind} {request.id}: {one_line(request.title, 300)}"
                self._progress.set_status("waiting", line, {"request_id": request.id}, request=request)
                order = await self._wait_for(answered, title in self._hosts)
            finally:
                self._open = None
                if not self._is_withdrawn and not answered.done():  # the agent took its request back
                    self._progress.set_status("running", f"running: {request.id} was withdrawn", request=None)
            if not order:
                return _WITHDRAWN
            outcome = "denied" if not order.granted else "approved" if kind == "approval" else "answered"
            self._progress.set_status("running", f"running: {request.id} {outcome} {order.text}".strip(), request=None)
            return Answer(order.granted, order.text if order.granted else f"{DECLINED} {order.text}".strip())

    def _uses_a_grant(self, fingerprint: str) -> bool:
        if fingerprint in self._granted_once:
            self._granted_once.remove(fingerprint)
            return True
        return fingerprint in self._granted_always

    def _request(
        self, kind: Literal["approval", "question"], title: str, detail: str, options: list[str], fingerprint: str
    ) -> Request:
        job_id, redact = self._progress.job.id, self._progress.redact
        return Request(
            id=f"rq_{job_id.removeprefix('cj_')}{os.urandom(3).hex()}",
            job_id=job_id,
            kind=kind,
            title=shorten(redact(title), _MAX_DETAIL_CHARACTERS),
            detail=shorten(redact(detail), _MAX_DETAIL_CHARACTERS),
            options=[one_line(redact(option), 200) for option in options[:20]],
            fingerprint=fingerprint,
            created_at=now(),
        )

    async def _wait_for(self, answered: asyncio.Future[Order | None], is_for_a_host: bool) -> Order | None:
        since = time.monotonic()
        while not answered.done():
            await first_of(answered, timeout=_LOOK_SECONDS)
            waited = time.monotonic() - since
            must_yield = waited >= self._plan.suspend_after
            with suppress(*OUTAGES):
                if not must_yield and waited >= self._plan.suspend_after_when_busy:
                    must_yield = await asyncio.to_thread(self._is_slot_wanted)
            if must_yield and not answered.done():
                if is_for_a_host and self._progress.last_event > since + waited / 2:
                    raise asyncio.CancelledError  # the agent has gone on without it, and is not to be stopped
                self._is_withdrawn = True  # an answer from now on is for the next attempt
                self._stop(_UNANSWERED)
        return answered.result()
