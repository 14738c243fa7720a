"""Runs the agent until it is done, is stopped, or runs out of time, and leaves none of its processes behind."""

import asyncio
import time
from dataclasses import replace

from coding_jobs.durations import format_duration
from coding_jobs_worker.agent_process import AgentProcess
from coding_jobs_worker.agents import driver_for
from coding_jobs_worker.agents.driver import Assignment, Driver
from coding_jobs_worker.conversation import Conversation
from coding_jobs_worker.limits import RUNAWAY, excess
from coding_jobs_worker.process_tree import ProcessTree
from coding_jobs_worker.verdict import CUT_OFF, LOST, Verdict, failure
from coding_jobs_worker.waiting import first_of

_INTERRUPT_GRACE = 1.5
_EXIT_GRACE = 1.0
_DRAIN_SECONDS = 2.0
_LOOK_SECONDS, _LOOK_SECONDS_WITHOUT_SUBREAPER = 0.5, 0.1
_DIED_WAITING = failure("agent_crashed", "The agent ended while its request was open.")


class AgentPhase:
    def __init__(self, assignment: Assignment, tree: ProcessTree) -> None:
        self._assignment = assignment
        self._plan = assignment.plan
        self._progress = assignment.progress
        self._control = assignment.control
        self._tree = tree
        self._seconds = self._progress.job.attempts[-1].agent_seconds

    async def run(self) -> Verdict:
        stopped = self._control.stopped
        await self._control.inbox.catch_up(self._progress.job.orders_accepted)
        driver = driver_for(self._assignment)
        process = await self._assignment.sandbox.spawn(driver.command())
        self._tree.agent_pid = process.pid
        conversation = asyncio.ensure_future(Conversation(driver, process, self._assignment).run())
        watch = asyncio.ensure_future(self._watch_limits())
        await first_of(conversation, process.exited, stopped)
        cut_short = stopped.result() if stopped.done() and not conversation.done() else None
        watch.cancel()
        if not cut_short:
            await self._assignment.sandbox.withdraw_questions()
        if cut_short and cut_short.reason in (*RUNAWAY, CUT_OFF.reason, LOST.reason):
            await asyncio.to_thread(self._tree.kill)  # in a grace period it would grow, or overlap with its successor
        await self._end_processes(driver, process, conversation)
        verdict = await conversation
        self._progress.running_commands.clear()
        self._progress.job.attempts = self._progress.attempts_with(agent_seconds=round(self._seconds, 1))
        return replace(cut_short, result=verdict.result) if cut_short else verdict

    async def _end_processes(
        self, driver: Driver, process: AgentProcess, conversation: asyncio.Future[Verdict]
    ) -> None:
        """Politely, then TERM, then KILL."""
        if not conversation.done():
            self._control.inbox.on_steer = None
            is_asked = not process.exited.done() and driver.interrupt()
            if self._control.stopped.done() or self._control.requests.is_waiting:
                self._control.stop(_DIED_WAITING)
                self._control.requests.withdraw()
            if is_asked:
                await first_of(conversation, process.exited, timeout=_INTERRUPT_GRACE)
        driver.finish()
        process.stdin.close()
        if conversation.done():
            await first_of(process.exited, timeout=_EXIT_GRACE)
        self._assignment.sandbox.end_commands()
        await asyncio.to_thread(self._tree.stop, self._assignment.sandbox.wrappers)
        await first_of(conversation, timeout=_DRAIN_SECONDS)
        process.stop_reading()
        await first_of(process.exited, timeout=_DRAIN_SECONDS)

    async def _watch_limits(self) -> None:
        """The clock stands still while the job waits for a person."""
        progress, job = self._progress, self._progress.job
        allowed = job.timeout - sum(attempt.agent_seconds for attempt in job.attempts[:-1])
        pause = _LOOK_SECONDS if self._tree.adopts_orphans else _LOOK_SECONDS_WITHOUT_SUBREAPER
        while self._seconds < allowed:
            before = time.monotonic()
            await asyncio.sleep(min(allowed - self._seconds, pause))
            if self._control.requests.is_waiting:
                progress.alive()
            else:
                self._seconds += time.monotonic() - before
                job.attempts[-1].agent_seconds = round(self._seconds, 1)  # a failover's checkpoint takes it along
            if verdict := excess(self._tree, self._plan.limits, job.agent) or self._stall():
                return self._control.stop(verdict)
        return self._control.stop(
            Verdict("timed_out", "timeout", f"The agent used up its {format_duration(job.timeout)} (--timeout).")
        )

    def _stall(self) -> Verdict | None:
        limit = self._plan.stall_timeout
        if self._progress.running_commands or time.monotonic() - self._progress.last_sign_of_life <= limit:
            return None
        return Verdict("timed_out", "stalled", f"The agent did nothing for {format_duration(limit)} (stall_timeout).")
