"""The job's turns on the peer. One is open from its start until its work is in the worktree here."""

import asyncio
import sys
from contextlib import suppress
from functools import partial

from coding_jobs.agents import CLIS
from coding_jobs.agents.peer import Sender
from coding_jobs.errors import BadInput, NotFound
from coding_jobs.home import Home
from coding_jobs.models import Job, PeerJob, Usage
from coding_jobs.plan import CONTINUE, Plan
from coding_jobs.states import UNFINISHED
from coding_jobs_worker.agents.peer.code import Code
from coding_jobs_worker.agents.peer.connection import Connection
from coding_jobs_worker.agents.peer.options import first_job, follow_up
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.verdict import Stop, Verdict

_MOST_UNHEARD_JOBS = 20


def sender(theirs: Job) -> Sender:
    return Sender.parse(theirs.via[-1] if theirs.via else "")


class Turns:
    def __init__(self, home: Home, plan: Plan, progress: Progress, peer: Connection, user: str) -> None:
        self._plan, self._progress, self._job, self._peer = plan, progress, progress.job, peer
        self._api = peer.api
        self.code = Code(home, progress.job, plan, peer, user)
        self.state = self._job.peer or PeerJob(url=peer.url)

    @property
    def _key(self) -> str:
        return f"peer:{self._job.first_id}:{self.state.turns}"

    def record(self, **changes: object) -> PeerJob:
        """Returns the new state, which the caller stores with an event."""
        self.state = self.state.model_copy(update=changes)
        return self.state

    async def show(self, job_id: str) -> Job:
        return Job.model_validate(await self._peer.call(partial(self._api.show, job_id)))

    async def _latest(self) -> Job | None:
        with suppress(NotFound):
            if self.state.job_id:
                return Job.model_validate(await self._peer.call(partial(self._api.worktree, self.state.job_id)))
        return None

    async def find_open(self) -> Job | None:
        """Also one that a runner started just before it died, and never recorded."""
        if latest := await self._latest():
            return latest if latest.key == self._key else None
        running = await self._peer.call(lambda: list(self._api.jobs(UNFINISHED, sys.maxsize)))
        return next((Job.model_validate(job) for job in running if job["key"] == self._key), None)

    async def open(self, message: str, stopped: asyncio.Future[Verdict]) -> Job:
        """The open turn, which is a new one with this message unless an earlier attempt has left one."""
        latest = await self._latest()
        if latest and latest.key == self._key:
            return self.adopt(latest)
        if not latest:
            if self.state.job_id:
                message = self._with_recap(message)
                self.record(job_id=None, turns=self.state.turns + 1)
                self._progress.warn(f"{self._peer.name} no longer has the earlier job, so it starts a new one.")
            options = follow_up(self._job, self._plan, self.code.machine, self._job.permission_level)
            path, body = "/jobs", first_job(self._plan, options, await self.code.send()) | {"prompt": message}
        else:
            # The worktree here lacks that job's work after a failover, or if someone resumed it on the peer.
            if sender(latest).job_id == self._job.id or latest.id != self.state.job_id:
                await self.code.bring_back(latest)
            await self.code.hand_over(latest)
            level = "safe" if self._job.permission_level == "safe" else "edit"
            options = follow_up(self._job, self._plan, self.code.machine, level)
            path, body = f"/jobs/{latest.id}/resume", options | {"prompt": await self._news(message, latest)}
        if stopped.done():  # while the code was on its way
            raise Stop(stopped.result())
        submit = partial(self._api.transport.request, "POST", path, body | {"key": self._key})
        return self.adopt(Job.model_validate(await self._peer.call(submit)))

    def adopt(self, theirs: Job) -> Job:
        if theirs.id != self.state.job_id:
            is_command = theirs.agent not in CLIS and not theirs.steerable
            state = self.record(url=self._peer.url, job_id=theirs.id, seq=0, usage=Usage(), is_command=is_command)
            self._progress.say("note", f"handed to {self._peer.url} as {theirs.id}", peer=state)
        return theirs

    def _with_recap(self, message: str) -> str:
        if self.state.is_command:  # which would run the recap
            if message == CONTINUE:
                raise BadInput("It no longer has the earlier job's command; resume the job with one.")
            return message
        told = self._plan.recap or self._plan.message
        return told if message in (self._plan.message, CONTINUE) else f"{told}\n\n{message}"

    async def _news(self, message: str, latest: Job) -> str | None:
        """Without what the peer has accepted and its agent never heard, which a resume there takes along itself."""
        message, job_id = f"\n\n{message}\n\n", latest.id
        for _ in range(_MOST_UNHEARD_JOBS):
            shown = await self._peer.call(partial(self._api.show, job_id))
            unheard = [steer["text"] for steer in shown["steers"] if steer["state"] != "delivered"]
            for text in [*([] if shown["prompt_delivered"] else [shown["prompt"]]), *unheard]:
                message = message.replace(f"\n\n{text}\n\n", "\n\n", 1)
            if shown["prompt_delivered"] or not (job_id := shown["resumed_from"]):
                break
        return None if message.strip() in ("", CONTINUE) else message[2:-2]

    def count_usage(self, theirs: Job) -> None:
        total, counted = theirs.spent, self.state.usage
        if total != counted:
            more = Usage(
                input_tokens=total.input_tokens - counted.input_tokens,
                output_tokens=total.output_tokens - counted.output_tokens,
                cost_usd=total.cost_usd and total.cost_usd - (counted.cost_usd or 0),
            )
            self._progress.usage(self._job.attempts[-1].usage + more, peer=self.record(usage=total))

    async def stop(self, theirs: Job) -> Job:
        if not theirs.ended:
            await self._peer.call(partial(self._api.cancel, theirs.id))
            await self._peer.call(partial(self._api.wait_for, theirs.id))
        return await self.show(theirs.id)

    async def close(self, theirs: Job) -> None:
        """It must have ended."""
        self.count_usage(theirs)
        await self.code.bring_back(theirs)
        seconds = self._job.attempts[-1].agent_seconds + sum(attempt.agent_seconds for attempt in theirs.attempts)
        attempts = self._progress.attempts_with(agent_seconds=seconds)
        self._progress.say("note", "", peer=self.record(turns=self.state.turns + 1), attempts=attempts)
