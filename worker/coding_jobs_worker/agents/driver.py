"""What a driver is given, and what it must be able to do."""

import asyncio
from typing import Protocol

from coding_jobs.plan import Plan
from coding_jobs.text import one_line, shorten
from coding_jobs_worker.agent_process import AgentProcess, read_text
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.sandbox import Command, JobSandbox
from coding_jobs_worker.verdict import Verdict, failure
from coding_jobs_worker.waiting import first_of

_TOOL_OUTPUT_CHARACTERS = 2000
_STDERR_CHARACTERS = 2000


class Driver(Protocol):
    def command(self) -> Command: ...

    async def converse(self, process: AgentProcess) -> Verdict:
        """Returns as soon as the outcome is known, whether or not the process exits."""

    def interrupt(self) -> bool:
        """Ask the agent to stop, so that `converse` returns. False if there is no way to ask."""


class Assignment:
    def __init__(self, plan: Plan, progress: Progress, sandbox: JobSandbox) -> None:
        self.plan = plan
        self.launch = plan.launch
        self.job = progress.job
        self.progress = progress
        self.sandbox = sandbox
        self.files = sandbox.files
        self.message = plan.message

    def lose_session(self) -> None:
        """The job's own session cannot be continued, so the next one starts with a recap."""
        if self.plan.recap and self.message != self.plan.recap:
            self.message = self.plan.recap
            self.progress.warn("The earlier session cannot be resumed, so a new one starts with a recap.")

    def trusts(self, names: list[str]) -> list[str]:
        """Hooks, allow rules and MCP servers that config.toml names. Under safe, none."""
        return names if self.files.may_write else []

    def tool_output(self, text: str, data: dict[str, object]) -> None:
        self.sandbox.spot_blocks(shorten(text, 200_000))
        if text.strip():
            self.progress.output(shorten(self.progress.redact(text.rstrip()), _TOOL_OUTPUT_CHARACTERS), data)

    def relative(self, path: object) -> str:
        return str(path).removeprefix(f"{self.files.worktree}/")


class Stderr:
    """Keeps the end of a CLI's stderr, which is all that explains a start that failed."""

    def __init__(self, process: AgentProcess, progress: Progress) -> None:
        self._process = process
        self._tail = ""
        self._reading = asyncio.ensure_future(self._read(progress))

    async def _read(self, progress: Progress) -> None:
        async for text in read_text(self._process.stderr, progress.redact):
            self._tail = (self._tail + text)[-_STDERR_CHARACTERS:]

    async def early_exit(self, agent: str, result: str | None) -> Verdict:
        for end in (self._process.exited, self._reading):
            await first_of(end, timeout=1)
        code = self._process.exited.result() if self._process.exited.done() else None
        said = f": {one_line(self._tail[-600:], 600)}" if self._tail.strip() else "."
        return failure("agent_crashed", f"{agent} ended without a result (exit code {code}){said}", result, code)
