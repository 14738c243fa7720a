"""Runs the agent until it is done, is stopped, or runs out of time, and leaves none of its processes behind."""

import asyncio
import time
from dataclasses import replace

import psutil

from coding_jobs.durations import format_duration
from coding_jobs.plan import Plan
from coding_jobs_worker.agent_process import AgentProcess
from coding_jobs_worker.agents import driver_for
from coding_jobs_worker.agents.driver import Assignment, Driver
from coding_jobs_worker.process_tree import ProcessTree, memory_exceeds
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.sandbox import JobSandbox
from coding_jobs_worker.verdict import Verdict, failure
from coding_jobs_worker.waiting import first_of

_INTERRUPT_GRACE = 1.5
_EXIT_GRACE = 1.0
_DRAIN_SECONDS = 2.0
_LOOK_SECONDS, _LOOK_SECONDS_WITHOUT_SUBREAPER = 0.5, 0.1
_RUNAWAY = ("memory_limit", "process_limit")


class AgentPhase:
    def __init__(self, plan: Plan, progress: Progress, tree: ProcessTree, sandbox: JobSandbox) -> None:
        self._plan = plan
        self._progress = progress
        self._tree = tree
        self._sandbox = sandbox

    async def run(self, stopped: asyncio.Future[Verdict]) -> Verdict:
        driver = driver_for(Assignment(self._plan, self._progress, self._sandbox))
        process = await self._sandbox.spawn(driver.command())
        self._tree.agent_pid = process.pid
        conversation = asyncio.ensure_future(driver.converse(process))
        overrun = asyncio.ensure_future(self._watch_limits())
        await first_of(conversation, process.exited, stopped, overrun)
        cut_short = None
        if not conversation.done() and not process.exited.done():
            cut_short = (stopped if stopped.done() else overrun).result()
        overrun.cancel()
        if cut_short and cut_short.reason in _RUNAWAY:
            await asyncio.to_thread(self._tree.kill)  # a grace period would only let it grow
        await self._end_processes(driver, process, conversation)
        verdict = await conversation
        return replace(cut_short, result=verdict.result) if cut_short else verdict

    async def _end_processes(
        self, driver: Driver, process: AgentProcess, conversation: asyncio.Future[Verdict]
    ) -> None:
        """Politely, then TERM, then KILL."""
        if not conversation.done() and not process.exited.done() and driver.interrupt():
            await first_of(conversation, process.exited, timeout=_INTERRUPT_GRACE)
        process.stdin.close()
        if conversation.done():
            await first_of(process.exited, timeout=_EXIT_GRACE)
        await asyncio.to_thread(self._tree.stop, process.pid if process.is_wrapper else None)
        await first_of(conversation, timeout=_DRAIN_SECONDS)
        process.stop_reading()
        await first_of(process.exited, timeout=_DRAIN_SECONDS)

    async def _watch_limits(self) -> Verdict:
        progress, stall_timeout = self._progress, self._plan.stall_timeout
        timeout = progress.job.timeout
        deadline = time.monotonic() + timeout
        pause = _LOOK_SECONDS if self._tree.adopts_orphans else _LOOK_SECONDS_WITHOUT_SUBREAPER
        while (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(left, pause))
            if excess := self._excess(self._tree.look()):
                return excess
            if not progress.running_commands and time.monotonic() - progress.last_sign_of_life > stall_timeout:
                silence = format_duration(stall_timeout)
                return Verdict("timed_out", "stalled", f"The agent did nothing for {silence} (stall_timeout).")
        return Verdict("timed_out", "timeout", f"The agent used up its {format_duration(timeout)} (--timeout).")

    def _excess(self, processes: set[psutil.Process]) -> Verdict | None:
        limits = self._plan.limits
        fix = f"under [agents.{self._progress.job.agent}] in config.toml, and resume it"
        if len(processes) > limits.processes_max:
            return failure(
                "process_limit", f"The job ran over {limits.processes_max} processes; raise limits.processes_max {fix}."
            )
        if memory_exceeds(processes, limits.memory_max_bytes):
            size = f"{limits.memory_max_bytes / 1e6:,.0f} MB"
            return failure("memory_limit", f"The job used over {size} of memory; raise limits.memory_max_bytes {fix}.")
        return None
