"""The agent phase of a job whose agent is another installation. It ends with nothing of the job running there."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from coding_jobs.errors import BadInput, CodingJobsError, Refused, Unauthorized, Unreachable
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.plan import CONTINUE, Plan
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.peer.connection import Connection
from coding_jobs_worker.agents.peer.options import sender_of
from coding_jobs_worker.agents.peer.relay import LEFT_TO_THE_NEXT, Relay
from coding_jobs_worker.agents.peer.turns import Turns, sender
from coding_jobs_worker.inbox import Prompt
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.verdict import API_FAULT, LOGIN_FAILED, Stop, Verdict, failure
from coding_jobs_worker.waiting import first_of

_STOP_SECONDS = 20


class PeerPhase:
    _turns: Turns

    def __init__(self, home: Home, assignment: Assignment) -> None:
        self._home = home
        self._plan, self._progress, self._control = assignment.plan, assignment.progress, assignment.control
        self._job, self._message = assignment.job, assignment.message
        self._peer = Connection(home, self._plan, self._progress)
        self._is_open = False

    async def run(self) -> Verdict:
        stopped = self._control.stopped
        await self._control.inbox.catch_up(self._job.orders_accepted)
        work = asyncio.ensure_future(self._outcome())
        await first_of(work, stopped)
        cut_short = None if work.done() else stopped.result()
        is_left = cut_short in LEFT_TO_THE_NEXT
        await first_of(work, timeout=0 if is_left else _STOP_SECONDS)
        work.cancel()
        await first_of(work)
        verdict = stopped.result() if work.cancelled() else work.result()
        if self._is_open and not is_left:
            _warn_of_open_turn(self._progress, self._peer)
        return replace(cut_short, result=verdict.result) if cut_short else verdict

    async def _outcome(self) -> Verdict:
        name = self._peer.name
        try:
            self._turns = Turns(self._home, self._plan, self._progress, self._peer, await self._peer.greet())
            return await self._take_turns()
        except Stop as stop:
            self._is_open = False
            return stop.verdict
        except Unreachable as error:
            return failure("peer_unreachable" if self._peer.api.transport.has_answered else API_FAULT, str(error))
        except Unauthorized:
            fix = f"put one from `coding-jobs token create` there into api_key under [agents.{name}]"
            return failure(LOGIN_FAILED, f"The peer {self._peer.url} does not take the token; {fix}.")
        except (CodingJobsError, ValueError) as error:
            if self._is_open:
                with suppress(CodingJobsError, ValueError):
                    if theirs := await self._turns.find_open():
                        await self._turns.stop(theirs)
                    self._is_open = False
            return failure(
                "peer_refused" if isinstance(error, BadInput | Refused) else "peer_error", f"{name}: {error}"
            )

    async def _take_turns(self) -> Verdict:
        inbox, stopped = self._control.inbox, self._control.stopped
        first: Prompt | None = Prompt(self._message, self._progress.prompt_delivered)
        verdict = Verdict("succeeded")
        while not stopped.done():
            if prompt := inbox.take(first):
                steers: asyncio.Queue[Prompt] = asyncio.Queue()
                inbox.on_steer = steers.put_nowait
                try:
                    theirs, is_followed = await self._turn(prompt, steers)
                finally:
                    inbox.on_steer = None
                if not is_followed:
                    if first:  # a runner that died may not have recorded that the peer has had its prompt
                        first.text = first.text.removeprefix(f"{theirs.prompt}\n\n")
                    continue
                verdict, first = self._verdict(theirs), None
                if verdict.status != "succeeded" or self._turns.state.is_command:
                    return verdict
            elif await inbox.close():
                return verdict
        return replace(stopped.result(), result=verdict.result)

    async def _turn(self, prompt: Prompt, steers: asyncio.Queue[Prompt]) -> tuple[Job, bool]:
        """False if it only wound up a turn that an earlier attempt had left, so that `prompt` is still to be sent."""
        turns, self._is_open = self._turns, True
        theirs = await turns.open(prompt.text, self._control.stopped)
        if turns.state.is_command:
            self._progress.say("note", "", steerable=False)
        is_ours = sender(theirs) == sender_of(self._job, self._plan)
        if takes_over := is_ours or self._takes_over(theirs):
            heard = prompt if is_ours else Prompt("", self._progress.prompt_delivered)
            await Relay(self._progress, self._control, self._peer, turns, theirs).run(heard, steers)
        theirs = await turns.stop(await turns.show(theirs.id))
        self._is_open = False
        await turns.close(theirs)
        return theirs, takes_over

    def _takes_over(self, left: Job) -> bool:
        """Following it to its end is what keeps it from running twice."""
        if left.cancel_requested or left.status == "cancelled":
            return False
        if sender(left).job_id == self._job.id:
            return True
        is_unchanged = self._message in (CONTINUE, left.prompt) and left.permission_level == self._job.permission_level
        return is_unchanged and (not left.ended or left.status == "succeeded")

    def _verdict(self, theirs: Job) -> Verdict:
        name = self._peer.name
        error = theirs.error or (None if theirs.status == "succeeded" else f"{theirs.id} was {theirs.status} there.")
        if theirs.warnings:
            warnings = [self._progress.redact(f"{name}: {warning}") for warning in theirs.warnings]
            self._progress.say("note", "", warnings=list(dict.fromkeys([*self._job.warnings, *warnings])))
        return Verdict(
            theirs.status, theirs.reason, error and f"{name}: {error}", theirs.result, theirs.exit_code, theirs.output
        )


def _warn_of_open_turn(progress: Progress, peer: Connection) -> None:
    job = progress.job
    progress.warn(
        f"{peer.url} has not confirmed that {(job.peer and job.peer.job_id) or 'the job'} has stopped; "
        f"cancel it there, or take it over with `coding-jobs resume {job.id}`."
    )


def stop_abandoned_turn(home: Home, plan: Plan, progress: Progress) -> None:
    """For a runner that died. The turn stays open, so that a resume takes its result if it had just succeeded."""
    peer = Connection(home, plan, progress)

    async def stop() -> None:
        turns = Turns(home, plan, progress, peer, await peer.greet())
        if theirs := await turns.find_open():
            turns.adopt(theirs := await turns.stop(theirs))
            turns.count_usage(theirs)
            await turns.code.bring_back(theirs)

    try:
        asyncio.run(asyncio.wait_for(stop(), _STOP_SECONDS))
    except CodingJobsError, OSError, ValueError:
        _warn_of_open_turn(progress, peer)
