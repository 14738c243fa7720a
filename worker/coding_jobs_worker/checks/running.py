"""Runs what an agent may have written (setup, verify, hooks): confined like its job, without its credentials."""

import asyncio
import math
import os
import shutil
import signal
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from coding_jobs.agents.environment import agent_environment
from coding_jobs.durations import format_duration
from coding_jobs.home import Home
from coding_jobs.models import Check, Job
from coding_jobs.plan import COMMAND_DRIVER, Launch, Plan
from coding_jobs.workspace.workspace import Workspace
from coding_jobs_worker.agent_process import AgentProcess, read_text
from coding_jobs_worker.checks.read_watch import ReadWatch
from coding_jobs_worker.checks.strict_shell import strict_script
from coding_jobs_worker.limits import excess
from coding_jobs_worker.process_tree import ProcessTree
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.sandbox import Command, JobSandbox
from coding_jobs_worker.sandbox.published_ports import publish_ports
from coding_jobs_worker.sandbox.registries import Project
from coding_jobs_worker.verdict import Stop, Verdict
from coding_jobs_worker.waiting import first_of

_TAIL_CHARACTERS = 8000
_LOOK_SECONDS, _DRAIN_SECONDS = 0.2, 2.0
_IN_FOLDER = ("/bin/sh", "-c", 'cd "$0" && exec "$@" 2>&1')
_CLOSED_PIPE = " (a pipe was closed early, as by `head` or `grep -q`)"
_WITH_STREAMS = 'exec "$@" <&{0} >&{1} 2>&{2} {0}<&- {1}>&- {2}>&-'


class Red(NamedTuple):
    """A command that failed."""

    command: str
    how: str
    tail: str


def _in_short(command: str) -> str:
    """For a sentence."""
    lines = [line.strip() for line in command.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    return f"{lines[0]} …" if lines[1:] else "".join(lines)


def passed_to_checks(plan: Plan) -> dict[str, str]:
    return {name: value for name, value in plan.passed_variables.items() if name not in plan.launch.hidden_variables}


class Checks:
    def __init__(
        self,
        home: Home,
        plan: Plan,
        progress: Progress,
        tree: ProcessTree,
        project: Project,
        stopped: asyncio.Future[Verdict],
    ) -> None:
        self._home = home
        self._plan = plan
        self._progress = progress
        self._tree = tree
        self._project = project
        self._stopped = stopped
        self.environment = {**agent_environment(plan.host_environment), **passed_to_checks(plan)}

    async def run_all(self, label: str, job: Job, checks: Sequence[Check]) -> Red | None:
        for check in checks:
            if red := await self.run(label, job, check):
                return red
        return None

    async def run(
        self,
        label: str,
        job: Job,
        check: Check,
        variables: Mapping[str, str] = {},
        reading: ReadWatch | None = None,
        then: str = "",
        installs: bool = False,
    ) -> Red | None:
        """`then` is a line of ours that follows the command. Raises Stop if the job is stopped meanwhile."""
        where = "" if check.folder == "." else f" (in {check.folder})"
        self._progress.say("tool", f"{label}{where}: $ {check.command}", {"tool": label})
        script = strict_script(f"{check.command}; {then}" if then else check.command, self._bash())
        folder = Workspace(self._home, job, {}).path / check.folder
        command = Command(
            [*_IN_FOLDER, str(folder), self._bash(), "-c", script, "bash"], {**self.environment, **variables}
        )
        command.installs = installs
        if reading:  # once more when the sandbox is laid out, for which we read the checkout ourselves
            reading.begin()
            command.arrange = lambda layout: reading.begin()
        async with self._started(job, command, folder) as (process, sandbox):
            relay = asyncio.ensure_future(self._relay(process, sandbox))
            try:
                how = await self._wait(process, self._plan.check_timeout)
            finally:
                await asyncio.to_thread(self._tree.stop, sandbox.wrappers)
                if reading:
                    reading.end()
                await first_of(relay, timeout=_DRAIN_SECONDS)
        return Red(_in_short(check.command), how, await relay) if how else None

    async def run_for_user(self, job: Job, argv: Sequence[str], streams: list[int]) -> int:
        """With their input and output, for as long as it takes. Returns its exit code."""
        words = [self._bash(), "-c", _WITH_STREAMS.format(*streams), "coding-jobs", *argv]
        terminal = {name: os.environ[name] for name in ("TERM", "COLORTERM", "NO_COLOR") if name in os.environ}
        async with self._started(job, Command(words, self.environment | terminal, inherited=streams)) as started:
            process, sandbox = started
            say = partial(self._progress.say, "note")
            publishing = sandbox.network and asyncio.ensure_future(publish_ports(*sandbox.network, say))
            try:
                await self._wait(process, math.inf)
            finally:
                if publishing:
                    publishing.cancel()
                await asyncio.to_thread(self._tree.stop, sandbox.wrappers)
        return code if (code := process.exited.result()) >= 0 else 128 - code

    def _bash(self) -> str:
        """By its whole path, since the worktree's own programs come first in the sandbox."""
        return shutil.which("bash", path=self.environment["PATH"]) or "/bin/bash"

    @asynccontextmanager
    async def _started(
        self, job: Job, command: Command, folder: Path | None = None
    ) -> AsyncIterator[tuple[AgentProcess, JobSandbox]]:
        launch = Launch(driver=COMMAND_DRIVER, argv=[self._bash()], environment=command.environment)
        plan = self._plan.model_copy(update={"launch": launch})
        with closing(JobSandbox(self._home, plan, self._progress, self._project, job, folder=folder)) as sandbox:
            process = await sandbox.spawn(command)
            self._tree.agent_pid = process.pid
            process.stdin.close()
            try:
                yield process, sandbox
            finally:
                process.stop_reading()

    async def _wait(self, process: AgentProcess, seconds: float) -> str | None:
        """How the command failed, if it did."""
        deadline = time.monotonic() + seconds
        while True:
            await first_of(process.exited, self._stopped, timeout=_LOOK_SECONDS)
            if process.exited.done():
                code = process.exited.result()
                return f"exit code {code}{_CLOSED_PIPE * (code == 128 + signal.SIGPIPE)}" if code else None
            if self._stopped.done():
                raise Stop(self._stopped.result())
            if verdict := excess(self._tree, self._plan.limits, self._progress.job.agent):
                self._tree.kill()
                raise Stop(verdict)
            if time.monotonic() > deadline:
                return f"no end after {format_duration(self._plan.check_timeout)} (check_timeout)"

    async def _relay(self, process: AgentProcess, sandbox: JobSandbox) -> str:
        tail = ""
        async for text in read_text(process.stdout, self._progress.redact):
            self._progress.output(text.removesuffix("\n"))
            sandbox.spot_blocks(text)
            tail = (tail + text)[-_TAIL_CHARACTERS:]
        return tail.rstrip()
