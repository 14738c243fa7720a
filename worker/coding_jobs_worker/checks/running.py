"""Runs what an agent may have written (setup, verify, hooks): confined like its job, without its credentials."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from coding_jobs.agents.environment import agent_environment
from coding_jobs.durations import format_duration
from coding_jobs.home import Home
from coding_jobs.models import Check, Job
from coding_jobs.plan import COMMAND_DRIVER, Launch, Plan
from coding_jobs_worker.agent_process import AgentProcess, read_text
from coding_jobs_worker.checks.strict_shell import strict_script
from coding_jobs_worker.limits import excess
from coding_jobs_worker.process_tree import ProcessTree
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.sandbox import Command, JobSandbox
from coding_jobs_worker.sandbox.registries import Project
from coding_jobs_worker.verdict import Stop, Verdict
from coding_jobs_worker.waiting import first_of

_TAIL_CHARACTERS = 8000
_LOOK_SECONDS, _DRAIN_SECONDS = 0.2, 2.0
_IN_FOLDER = ("/bin/sh", "-c", 'cd "./$0" && exec bash -c "$1" 2>&1')


class Red(NamedTuple):
    """A command that failed."""

    command: str
    how: str
    tail: str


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
        self, label: str, job: Job, check: Check, variables: Mapping[str, str] = {}, writable: Sequence[Path] = ()
    ) -> Red | None:
        """Raises Stop if the job is stopped meanwhile."""
        where = "" if check.folder == "." else f" (in {check.folder})"
        self._progress.say("tool", f"{label}{where}: $ {check.command}", {"tool": label})
        launch = Launch(
            driver=COMMAND_DRIVER,
            argv=[*_IN_FOLDER, check.folder, strict_script(check.command)],
            environment={**self.environment, **variables},
        )
        access = self._plan.access.model_copy(update={"writable": [*self._plan.access.writable, *map(str, writable)]})
        plan = self._plan.model_copy(update={"launch": launch, "access": access})
        with closing(JobSandbox(self._home, plan, self._progress, self._project, job)) as sandbox:
            process = await sandbox.spawn(Command(launch.argv, launch.environment))
            self._tree.agent_pid = process.pid
            process.stdin.close()
            relay = asyncio.ensure_future(self._relay(process, sandbox))
            try:
                how = await self._wait(process)
            finally:
                await asyncio.to_thread(self._tree.stop, sandbox.wrappers)
                await first_of(relay, timeout=_DRAIN_SECONDS)
                process.stop_reading()
            tail = await relay
        return Red(check.command, how, tail) if how else None

    async def _wait(self, process: AgentProcess) -> str | None:
        """How the command failed, if it did."""
        deadline = time.monotonic() + self._plan.check_timeout
        while True:
            await first_of(process.exited, self._stopped, timeout=_LOOK_SECONDS)
            if process.exited.done():
                return f"exit code {code}" if (code := process.exited.result()) else None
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
